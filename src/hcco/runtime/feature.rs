//! What the opt-in features share: their CRDs, staying out of an upstream operator's way, and the loop.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Resource, ResourceExt};
use plimsoll_api::conditions::ConditionStatus;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::sync::Notify;

use super::{Context, GuestController};
use crate::k8s::decode::{MetadataOf, Objects, Revisions};
use crate::k8s::events::EventRecorder;
use crate::k8s::{
    Action, AnyReflector, CacheState, Client, Driver, Error, Key, Reconciler, Reflector, Timing, Watcher,
    path, take_turns, write,
};
use crate::message::printable;
use crate::settings::{HostPaths, InvalidSetting, Settings};
use crate::telemetry::series::Series;
use crate::verdict::{Reason, Verdict};

/// A pass looks at every node, so a burst of events gets one.
const MIN_INTERVAL: Duration = Duration::from_millis(50);

/// A controller for resources that live in the guest. A cluster has to opt in to it.
pub trait Feature {
    /// As in the `plimsoll.dev/guest-features` annotation.
    const NAME: &str;
    /// As in the `controller` label of the process's metrics.
    const CONTROLLER: &str;
    const CONDITION: &str;
    /// The names of the upstream operator's Deployment, in any namespace.
    const UPSTREAM: &[&str];
    /// A label selector for that Deployment under any other name.
    const UPSTREAM_LABELS: Option<&str> = None;
    const NEEDS_NODE_DETAILS: bool;
    /// What its credential must be able to do, beyond what `plimsoll connect` grants.
    const RIGHTS: &str;

    fn definitions() -> Vec<Value>;

    /// Sets up its caches, and hands them to [`drive`].
    async fn serve(&self, context: Context, events: EventRecorder, series: Series) -> Infallible;

    /// Takes out of the guest what must not stay once the feature is off.
    async fn withdraw(_guest: &Client) -> Result<(), Error> {
        Ok(())
    }

    /// Takes back what would go stale while the upstream operator does the work. Returns whether it wrote.
    async fn yield_to_upstream(_context: &Context) -> Result<bool, Error> {
        Ok(false)
    }
}

impl<F: Feature> GuestController for F {
    fn name(&self) -> &'static str {
        F::NAME
    }

    fn is_wanted(&self, settings: &Settings) -> bool {
        settings.opts_in_to(F::NAME)
    }

    fn needs_node_details(&self) -> bool {
        F::NEEDS_NODE_DETAILS
    }

    fn condition_types(&self) -> &'static [&'static str] {
        &[F::CONDITION]
    }

    fn run(&self, context: Context) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(async move {
            let (events, sender) = EventRecorder::new();
            let series = Series::new(&context.cluster.namespace, &context.cluster.name);
            tokio::join!(self.serve(context, events, series), sender).0
        })
    }

    fn withdraw<'a>(&'a self, guest: &'a Client, _: &'a Key) -> LocalBoxFuture<'a, Result<(), Error>> {
        Box::pin(<F as Feature>::withdraw(guest))
    }
}

/// What a pass did and found. One object's error does not stop work on the others.
#[derive(Default)]
pub struct PassResult {
    action: Action,
    /// The first that was no race with a watch.
    error: Option<Error>,
    /// `None` leaves the condition as it is.
    pub verdict: Option<Verdict>,
}

impl PassResult {
    /// Takes note of a write. Returns whether the object is now as it was wanted.
    pub fn record(&mut self, written: Result<bool, Error>) -> bool {
        let is_done = written.is_ok();
        match written {
            Ok(wrote) => self.action = self.action.wrote(wrote),
            // The object has changed or gone, and the watch will say so in a moment.
            Err(error) if error.is_conflict() || error.is_not_found() => {
                self.requeue_after(Duration::from_secs(2))
            }
            Err(error) => _ = self.error.get_or_insert(error),
        }
        is_done
    }

    /// The value of a setting that the pass needs. Without it, the verdict says why nothing is done.
    pub fn require<T>(&mut self, setting: Option<Result<T, InvalidSetting>>) -> Option<T> {
        let invalid = |error: InvalidSetting| Verdict::unknown(Reason::InvalidSetting, error.to_string());
        setting?.map_err(|error| self.verdict = Some(invalid(error))).ok()
    }

    pub fn requeue_after(&mut self, delay: Duration) {
        self.action = self.action.requeue_after(delay.min(Duration::from_secs(3600)));
    }

    /// A failed request outranks all but a verdict that is False already.
    fn final_verdict(&mut self, rights: &str) -> Option<Verdict> {
        let verdict = self.verdict.take();
        let is_false = verdict.as_ref().is_some_and(|verdict| verdict.status == ConditionStatus::False);
        match &self.error {
            Some(error) if !error.is_conflict() && !is_false => {
                let mut message = format!("A request to the guest failed, and will be retried: {error}.");
                if error.is_forbidden() {
                    message +=
                        &format!(" This feature needs to {rights}. `plimsoll connect` grants none of that.");
                }
                Some(Verdict::unknown(Reason::GuestRequestFailed, message))
            }
            _ => verdict,
        }
    }
}

/// Calls `pass` whenever the nodes or a cache change, and only while all of them are current.
///
/// As with any watches, one cache may trail another.
pub async fn drive<F: Feature>(
    context: &Context,
    caches: &[&dyn AnyReflector],
    pass: impl AsyncFnMut(&mut PassResult),
) -> Infallible {
    let operators: Vec<Reflector<Operator>> = operator_paths::<F>().map(Reflector::of).collect();
    let caches: Vec<&dyn AnyReflector> =
        operators.iter().map(|cache| cache as _).chain(caches.iter().copied()).collect();
    let changed = Notify::new();
    let watches =
        caches.iter().map(|cache| cache.follow(&context.guest, Timing::guest(context.grace), &changed));
    let mut reconciler = FeatureReconciler {
        feature: PhantomData::<F>,
        context: context.clone(),
        operators: &operators,
        caches: &caches,
        changed: &changed,
        host_paths: None,
        pass,
    };
    tokio::select! {
        biased;
        never = take_turns(watches) => never,
        never = Driver::new(F::CONTROLLER).min_interval(MIN_INTERVAL).run(&mut reconciler) => never,
    }
}

type Operator = MetadataOf<Deployment>;

/// The lists in which the upstream operator would appear.
fn operator_paths<F: Feature>() -> impl Iterator<Item = String> {
    let all = path::collection::<Deployment>("");
    let by_labels = F::UPSTREAM_LABELS.map(|labels| path::with(&all, "labelSelector", labels));
    F::UPSTREAM.iter().map(move |name| path::named(&all, name)).chain(by_labels)
}

/// While it is, the finalizers that share its names are its own.
pub async fn is_upstream_present<F: Feature>(guest: &Client) -> Result<bool, Error> {
    for path in operator_paths::<F>() {
        if !Watcher::list_once(guest, path, Revisions).await?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

struct FeatureReconciler<'a, F, P> {
    feature: PhantomData<F>,
    context: Context,
    operators: &'a [Reflector<Operator>],
    caches: &'a [&'a dyn AnyReflector],
    changed: &'a Notify,
    /// As of the last pass.
    host_paths: Option<HostPaths>,
    pass: P,
}

impl<F: Feature, P: AsyncFnMut(&mut PassResult)> Reconciler for FeatureReconciler<'_, F, P> {
    type Error = Error;

    async fn reconcile(&mut self) -> Result<Action, Error> {
        let has_nodes = self.context.node_state.borrow_and_update().live_census().is_some();
        self.host_paths = self.context.host_paths();
        let states: Vec<CacheState> = self.caches.iter().map(|cache| cache.state()).collect();
        let failure = states.iter().find_map(|state| match state {
            CacheState::Failed(error) => Some(error.clone()),
            CacheState::Listing | CacheState::Current => None,
        });
        let is_current = has_nodes && states.iter().all(|state| *state == CacheState::Current);

        let mut result = PassResult::default();
        match (self.operators.iter().flat_map(Reflector::all).next(), failure) {
            (Some(operator), _) => {
                result.verdict = Some(upstream_is_present(&operator));
                result.record(F::yield_to_upstream(&self.context).await);
            }
            (None, Some(error)) if error.is_not_found() => {
                match install(&self.context.guest, F::definitions()).await {
                    Ok(wrote) => result.action = result.action.wrote(wrote),
                    Err(error) => result.error = Some(error),
                }
            }
            (None, Some(error)) => result.error = Some(error),
            (None, None) if is_current => (self.pass)(&mut result).await,
            (None, None) => {}
        }
        if let Some(verdict) = result.final_verdict(F::RIGHTS) {
            self.context.set_condition(F::CONDITION, &verdict);
        }
        result.error.map_or(Ok(result.action), Err)
    }

    async fn changed(&mut self) {
        let (mode, mut hcp) = (self.context.mode, self.context.hcp.clone());
        let paths_changed = hcp.until(|hcp| {
            (Some(mode.control_plane_settings(&hcp?.object).host_paths) != self.host_paths).then_some(())
        });
        tokio::select! {
            () = paths_changed => {}
            () = self.changed.notified() => {}
            () = self.context.nodes_changed() => {}
        }
    }
}

fn upstream_is_present(operator: &Operator) -> Verdict {
    let name = printable(&Key::of(&operator.metadata).to_string(), 320);
    let message = format!(
        "The upstream operator runs in the guest, as Deployment {name}, so Plimsoll stays out. Remove it to hand over."
    );
    Verdict::unknown(Reason::UpstreamOperatorPresent, message)
}

/// Only where they are absent: an existing CRD is someone else's, and may hold more than ours.
async fn install(guest: &Client, definitions: Vec<Value>) -> Result<bool, Error> {
    let mut wrote = false;
    for definition in definitions {
        let name = definition["metadata"]["name"].as_str().unwrap_or_default();
        if guest.find_metadata::<IgnoredAny>(&path::member(path::DEFINITIONS, name)).await?.is_none() {
            guest.create(path::DEFINITIONS, "plimsoll", &definition).await?;
            tracing::info!(name, "installed a CRD in the guest");
            wrote = true;
        }
    }
    Ok(wrote)
}

/// A copy of `object` with or without a finalizer.
pub fn with_finalizer<K: Resource + Clone>(object: &K, finalizer: &str, is_wanted: bool) -> K {
    let mut copy = object.clone();
    match (object.finalizers().iter().any(|name| name == finalizer), is_wanted) {
        (false, true) => copy.finalizers_mut().push(finalizer.into()),
        (true, false) => copy.finalizers_mut().retain(|name| name != finalizer),
        _ => {}
    }
    copy
}

/// Takes a finalizer off everything at `path`, so that nothing waits for a controller that is off.
pub async fn withdraw_finalizer<K>(guest: &Client, path: String, finalizer: &str) -> Result<(), Error>
where
    K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + PartialEq + Clone,
{
    let objects = match Watcher::list_once(guest, path, Objects::<K>::default()).await {
        Err(error) if error.is_not_found() => return Ok(()),
        listed => listed?,
    };
    for object in objects {
        write::if_changed(
            guest,
            "plimsoll",
            &object.object,
            &with_finalizer(&object.object, finalizer, false),
        )
        .await?;
    }
    Ok(())
}
