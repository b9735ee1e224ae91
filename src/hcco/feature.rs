//! What the opt-in features share: their CRDs, staying out of an upstream operator's way, and the loop.

use std::convert::Infallible;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Resource, ResourceExt};
use plimsoll_api::conditions::{ConditionStatus, reasons};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Context, GuestController};
use crate::k8s::decode::Objects;
use crate::k8s::events::Outbox;
use crate::k8s::{Client, Error, Key, Mirror, Mirrored, Pacer, Timing, Watcher, path, write};
use crate::mode::Settings;
use crate::telemetry::series::Series;
use crate::text::printable;

/// A pass looks at every node, so a burst of events gets one.
const SPACING: Duration = Duration::from_millis(50);

/// A controller for resources that live in the guest. A cluster has to opt in to it.
pub trait Feature {
    /// As in the `plimsoll.dev/guest-features` annotation.
    const NAME: &str;
    /// As in the `controller` label of the process's metrics.
    const CONTROLLER: &str;
    const CONDITION: &str;
    /// The names of the upstream operator's Deployment, in any namespace.
    const UPSTREAM: &[&str];
    const NEEDS_NODE_DETAILS: bool;

    fn definitions() -> Vec<Value>;

    /// Sets up its mirrors, and hands them to [`drive`].
    async fn serve(&self, context: Context, outbox: Outbox, series: Series) -> Infallible;

    /// Takes out of the guest what must not stay once the feature is off.
    async fn withdraw(_guest: &Client) -> Result<(), Error> {
        Ok(())
    }

    /// Takes back what would go stale while the upstream operator does the work. Returns whether it wrote.
    async fn stand_aside(_context: &Context) -> Result<bool, Error> {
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
            let (outbox, courier) = Outbox::new();
            let series = Series::new(&context.cluster.namespace, &context.cluster.name);
            tokio::join!(self.serve(context, outbox, series), courier).0
        })
    }

    fn withdraw<'a>(&'a self, guest: &'a Client, _: &'a Key) -> LocalBoxFuture<'a, Result<(), Error>> {
        Box::pin(<F as Feature>::withdraw(guest))
    }
}

pub struct Verdict {
    pub status: ConditionStatus,
    pub reason: &'static str,
    pub message: String,
}

impl Verdict {
    pub fn new(status: ConditionStatus, reason: &'static str, message: impl Into<String>) -> Self {
        Self { status, reason, message: message.into() }
    }
}

/// What a pass did and found. One object's error does not stop work on the others.
pub struct Turn {
    outcome: Result<bool, Error>,
    /// `None` leaves the condition as it is.
    pub verdict: Option<Verdict>,
    again_at: Option<Instant>,
}

impl Turn {
    /// Takes note of a write. Returns whether the object is now as it was wanted.
    pub fn note(&mut self, written: Result<bool, Error>) -> bool {
        let is_done = written.is_ok();
        // An object that has gone will be missed by the watch in a moment.
        let is_race = |error: &Error| error.is_conflict() || error.is_not_found();
        match (&mut self.outcome, written) {
            (Ok(wrote), Ok(now)) => *wrote |= now,
            (_, Err(error)) if is_race(&error) => self.again_in(Duration::from_secs(2)),
            (Ok(_), Err(error)) => self.outcome = Err(error),
            (Err(_), _) => {}
        }
        is_done
    }

    /// A failed request outranks all but a verdict that is False already.
    fn final_verdict(&mut self) -> Option<Verdict> {
        let verdict = self.verdict.take();
        let is_false = verdict.as_ref().is_some_and(|verdict| verdict.status == ConditionStatus::False);
        match &self.outcome {
            Err(error) if !error.is_conflict() && !is_false => {
                let message = format!("A request to the guest failed, and will be retried: {error}.");
                Some(Verdict::new(ConditionStatus::Unknown, reasons::GUEST_REQUEST_FAILED, message))
            }
            _ => verdict,
        }
    }

    pub fn again_in(&mut self, delay: Duration) {
        let at = Instant::now() + delay.min(Duration::from_secs(3600));
        self.again_at = Some(self.again_at.map_or(at, |earlier| earlier.min(at)));
    }
}

/// Calls `pass` whenever the nodes or a mirror change, and only while all of them are current.
pub async fn drive<F: Feature>(
    context: &Context,
    mirrors: &[&dyn Mirrored],
    pass: impl AsyncFnMut(&mut Turn),
) -> Infallible {
    let named =
        |name: &&str| Mirror::<Deployment>::of(path::named(&path::collection::<Deployment>(""), name));
    let operators: Vec<_> = F::UPSTREAM.iter().map(named).collect();
    let mirrors: Vec<&dyn Mirrored> =
        operators.iter().map(|mirror| mirror as _).chain(mirrors.iter().copied()).collect();
    let changed = Notify::new();
    let follow =
        mirrors.iter().map(|mirror| mirror.follow(&context.guest, Timing::guest(context.grace), &changed));
    tokio::select! {
        biased;
        (never, ..) = futures::future::select_all(follow) => never,
        never = reconcile::<F>(context.clone(), &operators, &mirrors, &changed, pass) => never,
    }
}

async fn reconcile<F: Feature>(
    mut context: Context,
    operators: &[Mirror<Deployment>],
    mirrors: &[&dyn Mirrored],
    changed: &Notify,
    mut pass: impl AsyncFnMut(&mut Turn),
) -> Infallible {
    let mut pacer = Pacer::new(F::CONTROLLER);
    loop {
        pacer.begin().await;
        let has_nodes = Some(context.view.borrow_and_update())
            .is_some_and(|view| view.is_current() && !view.is_interrupted);
        let states: Vec<_> = mirrors.iter().map(|mirror| mirror.state()).collect();
        let failure = states.iter().flatten().find_map(|state| state.clone().err());
        let mut turn = Turn { outcome: Ok(false), verdict: None, again_at: None };
        match (operators.iter().flat_map(Mirror::all).next(), failure) {
            (Some(operator), _) => {
                turn.verdict = Some(staying_out_for(&operator));
                turn.note(F::stand_aside(&context).await);
            }
            (_, Some(error)) if error.is_not_found() => {
                turn.outcome = install(&context.guest, F::definitions()).await
            }
            (_, Some(error)) => turn.outcome = Err(error),
            _ if has_nodes && states.iter().all(Option::is_some) => Box::pin(pass(&mut turn)).await,
            _ => {}
        }
        if let Some(verdict) = turn.final_verdict() {
            context.set_condition(F::CONDITION, verdict.status, verdict.reason, verdict.message);
        }
        pacer.end(&turn.outcome);
        tokio::time::sleep(SPACING).await;
        tokio::select! {
            () = changed.notified() => {}
            () = context.view_changed() => {}
            () = pacer.due(turn.again_at) => {}
        }
    }
}

fn staying_out_for(operator: &Deployment) -> Verdict {
    let name = printable(&Key::of(&operator.metadata).to_string(), 320);
    let message = format!(
        "The upstream operator runs in the guest, as Deployment {name}, so Plimsoll stays out. Remove it to hand over."
    );
    Verdict::new(ConditionStatus::Unknown, reasons::UPSTREAM_OPERATOR_PRESENT, message)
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
