//! Empties a node through the Eviction API, which honours disruption budgets.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::Instant;

use crate::k8s::decode::Objects;
use crate::k8s::{Backoff, Client, Error, Key, Observed, Watcher, path};

const CONCURRENT_EVICTIONS: usize = 5;

/// `Ok(false)` if it stopped because it is no longer wanted. The error names what was in the way.
pub async fn drain(
    client: &Client,
    node: &str,
    force: bool,
    timeout: Duration,
    is_wanted: impl AsyncFn() -> bool,
) -> Result<bool, String> {
    let pods = path::with(&path::collection::<Pod>(""), "fieldSelector", &format!("spec.nodeName={node}"));
    let (deadline, mut backoff) = (Instant::now() + timeout, Backoff::up_to(Duration::from_secs(5)));
    let mut found_at_first: Option<BTreeSet<Option<String>>> = None;
    while is_wanted().await {
        let blocker = match Watcher::list_once(client, pods.clone(), Objects::<Pod>::default()).await {
            Err(error) => format!("its pods cannot be listed: {error}"),
            Ok(mut pods) => {
                pods.retain(must_leave);
                let first_found =
                    found_at_first.get_or_insert_with(|| pods.iter().map(|pod| pod.uid()).collect());
                // An evicted pod that ignores cordons may come straight back, and would be chased for ever.
                pods.retain(|pod| first_found.contains(&pod.uid()) || !ignores_cordons(pod));
                if let Some((pod, loss)) =
                    pods.iter().filter(|_| !force).find_map(|pod| Some((pod, what_is_lost(pod)?)))
                {
                    return Err(format!("pod {} {loss}, and evictpodforce is false", Key::of(&pod.metadata)));
                }
                let Some(first) = pods.first() else { return Ok(true) };
                let staying = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
                let refusals: Vec<_> = stream::iter(staying)
                    .map(|pod| evict(client, pod))
                    .buffered(CONCURRENT_EVICTIONS)
                    .collect()
                    .await;
                refusals
                    .into_iter()
                    .find_map(Result::err)
                    .unwrap_or_else(|| format!("pod {} has not terminated", Key::of(&first.metadata)))
            }
        };
        if Instant::now() >= deadline {
            return Err(format!("its drain timed out: {blocker}"));
        }
        tokio::time::sleep_until(deadline.min(Instant::now() + backoff.delay())).await;
    }
    Ok(false)
}

fn controller(pod: &Pod) -> Option<&str> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true)).map(|owner| &*owner.kind)
}

fn must_leave(pod: &Observed<Pod>) -> bool {
    let has_finished = matches!(
        pod.status.as_ref().and_then(|status| status.phase.as_deref()),
        Some("Succeeded" | "Failed")
    );
    !has_finished
        // Both belong to this very node, and would only be made again.
        && !matches!(controller(pod), Some("DaemonSet" | "NodeModulesConfig"))
        && !pod.annotations().contains_key("kubernetes.io/config.mirror")
}

fn ignores_cordons(pod: &Pod) -> bool {
    let admits =
        |field: &Option<String>, value| field.as_deref().is_none_or(|set| set.is_empty() || set == value);
    let mut tolerations = pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten());
    tolerations.any(|toleration| {
        admits(&toleration.key, "node.kubernetes.io/unschedulable")
            && admits(&toleration.effect, "NoSchedule")
    })
}

fn what_is_lost(pod: &Pod) -> Option<&'static str> {
    let has_scratch = pod
        .spec
        .iter()
        .flat_map(|spec| spec.volumes.iter().flatten())
        .any(|volume| volume.empty_dir.is_some());
    match controller(pod) {
        _ if pod.metadata.deletion_timestamp.is_some() => None,
        None => Some("has no controller"),
        Some(_) => has_scratch.then_some("has an emptyDir"),
    }
}

async fn evict(client: &Client, pod: &Pod) -> Result<(), String> {
    let key = Key::of(&pod.metadata);
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": key.name}, "deleteOptions": {"preconditions": {"uid": pod.uid()}}});
    let refusal = client
        .create(&format!("{}/eviction", path::object::<Pod>(&key)), "plimsoll-agent", &eviction)
        .await
        .err();
    refusal
        .filter(|error: &Error| !error.is_not_found())
        .map_or(Ok(()), |error| Err(format!("pod {key} cannot be evicted: {error}")))
}
