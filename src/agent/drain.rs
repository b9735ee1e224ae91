//! Empties a node through the Eviction API, which honours disruption budgets.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Pod, Toleration};
use kube::ResourceExt;
use serde_json::json;
use tokio::time::Instant;

use crate::k8s::decode::Objects;
use crate::k8s::{Backoff, Client, Error, Key, Watcher, path};

const CONCURRENT_EVICTIONS: usize = 5;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DrainError {
    #[error("pod {0} has no controller, and evictpodforce is false")]
    NoController(Key),
    #[error("pod {0} has an emptyDir, and evictpodforce is false")]
    EmptyDir(Key),
    #[error("its drain timed out: {0}")]
    Timeout(Blocker),
}

/// Why a drain has not finished yet.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Blocker {
    #[error("its pods cannot be listed: {0}")]
    ListFailed(Error),
    #[error("pod {pod} cannot be evicted: {error}")]
    EvictionFailed { pod: Key, error: Error },
    #[error("pod {0} has not terminated")]
    NotTerminated(Key),
}

type Uids = BTreeSet<Option<String>>;

/// `Ok(false)` if it stopped because it is no longer wanted.
pub async fn drain(
    client: &Client,
    node: &str,
    force: bool,
    timeout: Duration,
    is_wanted: impl AsyncFn() -> bool,
) -> Result<bool, DrainError> {
    let deadline = Instant::now() + timeout;
    let mut backoff = Backoff::up_to(Duration::from_secs(5));
    let mut first_seen = None;
    while is_wanted().await {
        let blocker = match list_pods(client, node).await {
            Err(error) => Blocker::ListFailed(error),
            Ok(pods) => {
                let pods = pods_to_evict(pods, &mut first_seen);
                let Some(first) = pods.first() else { return Ok(true) };
                if !force {
                    pods.iter().try_for_each(check_safe_to_evict)?;
                }
                match evict_all(client, &pods).await {
                    Ok(()) => Blocker::NotTerminated(Key::of(&first.metadata)),
                    Err(blocker) => blocker,
                }
            }
        };
        if Instant::now() >= deadline {
            return Err(DrainError::Timeout(blocker));
        }
        tokio::time::sleep_until(deadline.min(Instant::now() + backoff.delay())).await;
    }
    Ok(false)
}

async fn list_pods(client: &Client, node: &str) -> Result<Vec<Pod>, Error> {
    let on_node = path::with(&path::collection::<Pod>(""), "fieldSelector", &format!("spec.nodeName={node}"));
    let pods = Watcher::list_once(client, on_node, Objects::<Pod>::default()).await?;
    Ok(pods.into_iter().map(|pod| pod.object).collect())
}

/// Tries every pod, and returns the first failure.
async fn evict_all(client: &Client, pods: &[Pod]) -> Result<(), Blocker> {
    let running = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    let evictions = stream::iter(running).map(|pod| evict(client, pod));
    let results: Vec<_> = evictions.buffered(CONCURRENT_EVICTIONS).collect().await;
    results.into_iter().collect()
}

async fn evict(client: &Client, pod: &Pod) -> Result<(), Blocker> {
    let key = Key::of(&pod.metadata);
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": key.name},
        "deleteOptions": {"preconditions": {"uid": pod.uid()}},
    });
    let subresource = format!("{}/eviction", path::object::<Pod>(&key));
    match client.create(&subresource, "plimsoll-agent", &eviction).await {
        Err(error) if !error.is_not_found() => Err(Blocker::EvictionFailed { pod: key, error }),
        _ => Ok(()),
    }
}

/// A pod that tolerates the cordon can be replaced on this node for ever, so such a pod is evicted
/// only if it was in the drain's first list. The first call records that list in `first_seen`.
fn pods_to_evict(mut pods: Vec<Pod>, first_seen: &mut Option<Uids>) -> Vec<Pod> {
    pods.retain(must_leave);
    let first_seen = first_seen.get_or_insert_with(|| pods.iter().map(|pod| pod.uid()).collect());
    pods.retain(|pod| first_seen.contains(&pod.uid()) || !tolerates_cordon(pod));
    pods
}

fn controller_kind(pod: &Pod) -> Option<&str> {
    let controller = pod.owner_references().iter().find(|owner| owner.controller == Some(true))?;
    Some(controller.kind.as_str())
}

fn must_leave(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let has_finished = matches!(phase, Some("Succeeded" | "Failed"));
    // These would only be recreated on the same node.
    let is_tied_to_node = matches!(controller_kind(pod), Some("DaemonSet" | "NodeModulesConfig"))
        || pod.annotations().contains_key("kubernetes.io/config.mirror");
    !has_finished && !is_tied_to_node
}

fn tolerates_cordon(pod: &Pod) -> bool {
    let mut tolerations = pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten());
    tolerations.any(matches_cordon)
}

/// An empty key or effect matches any.
fn matches_cordon(toleration: &Toleration) -> bool {
    matches!(toleration.key.as_deref(), None | Some("" | "node.kubernetes.io/unschedulable"))
        && matches!(toleration.effect.as_deref(), None | Some("" | "NoSchedule"))
}

/// Refuses a pod that nothing would recreate, or whose local data would be lost.
fn check_safe_to_evict(pod: &Pod) -> Result<(), DrainError> {
    if pod.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    if controller_kind(pod).is_none() {
        return Err(DrainError::NoController(Key::of(&pod.metadata)));
    }
    let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    if volumes.any(|volume| volume.empty_dir.is_some()) {
        return Err(DrainError::EmptyDir(Key::of(&pod.metadata)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;

    /// The pod `ns/p`, with `fields` and the given kind of controller.
    fn pod(controller: Option<&str>, mut fields: Value) -> Pod {
        fields["metadata"]["namespace"] = json!("ns");
        fields["metadata"]["name"] = json!("p");
        if let Some(kind) = controller {
            fields["metadata"]["ownerReferences"] =
                json!([{"apiVersion": "v1", "kind": kind, "name": "o", "uid": "o", "controller": true}]);
        }
        from_value(fields).unwrap()
    }

    fn tolerating(uid: &str, tolerations: Value) -> Pod {
        pod(None, json!({"metadata": {"uid": uid}, "spec": {"containers": [], "tolerations": tolerations}}))
    }

    #[test]
    fn finished_pods_and_those_tied_to_the_node_may_stay() {
        for (controller, fields, expected) in [
            (Some("ReplicaSet"), json!({"status": {"phase": "Running"}}), true),
            (None, json!({}), true),
            (Some("Job"), json!({"status": {"phase": "Succeeded"}}), false),
            (Some("Job"), json!({"status": {"phase": "Failed"}}), false),
            (Some("DaemonSet"), json!({}), false),
            (Some("NodeModulesConfig"), json!({}), false),
            (None, json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}), false),
        ] {
            assert_eq!(must_leave(&pod(controller, fields.clone())), expected, "{controller:?} {fields}");
        }
    }

    #[test]
    fn a_toleration_covers_the_cordon_by_its_key_and_effect() {
        for (toleration, expected) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": "", "effect": "NoSchedule"}), true),
            (json!({"key": "node.kubernetes.io/unschedulable"}), true),
            (json!({"key": "node.kubernetes.io/not-ready"}), false),
            (json!({"operator": "Exists", "effect": "NoExecute"}), false),
        ] {
            assert_eq!(tolerates_cordon(&tolerating("a", json!([toleration]))), expected, "{toleration}");
        }
    }

    #[test]
    fn a_replacement_that_tolerates_the_cordon_is_not_evicted() {
        let original = tolerating("original", json!([{"operator": "Exists"}]));
        let replacement = tolerating("replacement", json!([{"operator": "Exists"}]));
        let latecomer = tolerating("latecomer", json!([]));
        let mut first_seen = None;
        assert_eq!(pods_to_evict(vec![original.clone()], &mut first_seen).len(), 1);
        let listed = vec![original.clone(), replacement, latecomer.clone()];
        assert_eq!(pods_to_evict(listed, &mut first_seen), [original, latecomer]);
    }

    #[test]
    fn a_pod_that_would_be_lost_or_lose_data_needs_force() {
        let scratch = json!({"spec": {"containers": [], "volumes": [{"name": "v", "emptyDir": {}}]}});
        for (controller, fields, expected) in [
            (Some("ReplicaSet"), json!({}), None),
            (Some("ReplicaSet"), scratch, Some("pod ns/p has an emptyDir, and evictpodforce is false")),
            (None, json!({}), Some("pod ns/p has no controller, and evictpodforce is false")),
            (None, json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}), None),
        ] {
            let refusal = check_safe_to_evict(&pod(controller, fields)).err().map(|error| error.to_string());
            assert_eq!(refusal.as_deref(), expected);
        }
    }
}
