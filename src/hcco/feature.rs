//! What the opt-in features share: their CRDs, staying out of an upstream operator's way, and the loop.

use std::convert::Infallible;
use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use kube::{Resource, ResourceExt};
use plimsoll_api::conditions::{ConditionStatus, reasons};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Context;
use crate::k8s::decode::Objects;
use crate::k8s::{Client, Error, Key, Mirror, Mirrored, Pacer, Timing, Watcher, path, write};
use crate::text::printable;

/// A pass looks at every node, so a burst of events gets one.
const SPACING: Duration = Duration::from_millis(50);

pub struct Feature {
    /// As in the `plimsoll.dev/guest-features` annotation.
    pub name: &'static str,
    pub condition: &'static str,
    pub definitions: fn() -> Vec<Value>,
    /// The names of the upstream operator's Deployment, in any namespace.
    pub upstream: &'static [&'static str],
}

/// What a pass did and found. One object's error does not stop work on the others.
pub struct Turn {
    outcome: Result<bool, Error>,
    pub verdict: (ConditionStatus, &'static str, String),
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

    pub fn again_in(&mut self, delay: Duration) {
        let at = Instant::now() + delay.min(Duration::from_secs(3600));
        self.again_at = Some(self.again_at.map_or(at, |earlier| earlier.min(at)));
    }
}

impl Feature {
    /// Calls `pass` whenever the nodes or a mirror change, and only while all of them are current.
    pub async fn drive(
        &self,
        context: &Context,
        mirrors: &[&dyn Mirrored],
        pass: impl AsyncFnMut(&mut Turn),
    ) -> Infallible {
        let named =
            |name: &&str| Mirror::<Deployment>::of(path::named(&path::collection::<Deployment>(""), name));
        let (operators, changed): (Vec<_>, _) = (self.upstream.iter().map(named).collect(), Notify::new());
        let mirrors: Vec<&dyn Mirrored> =
            operators.iter().map(|mirror| mirror as _).chain(mirrors.iter().copied()).collect();
        let follow = mirrors
            .iter()
            .map(|mirror| mirror.follow(&context.guest, Timing::guest(context.grace), &changed));
        tokio::select! {
            biased;
            (never, ..) = futures::future::select_all(follow) => never,
            never = self.reconcile(context.clone(), &operators, &mirrors, &changed, pass) => never,
        }
    }

    async fn reconcile(
        &self,
        mut context: Context,
        operators: &[Mirror<Deployment>],
        mirrors: &[&dyn Mirrored],
        changed: &Notify,
        mut pass: impl AsyncFnMut(&mut Turn),
    ) -> Infallible {
        let mut pacer = Pacer::new(self.name);
        loop {
            pacer.begin().await;
            let has_nodes = Some(context.view.borrow_and_update())
                .is_some_and(|view| view.is_current() && !view.is_interrupted);
            let mut turn = Turn {
                outcome: Ok(false),
                verdict: (ConditionStatus::Unknown, "", String::new()),
                again_at: None,
            };
            let states: Vec<_> = mirrors.iter().map(|mirror| mirror.state()).collect();
            match (
                operators.iter().flat_map(Mirror::all).next(),
                states.iter().flatten().find_map(|state| state.clone().err()),
            ) {
                (Some(operator), _) => {
                    let name = printable(&Key::of(&operator.metadata).to_string(), 320);
                    let message = format!(
                        "The upstream operator runs in the guest, as Deployment {name}, so Plimsoll stays out. Remove it to hand over."
                    );
                    turn.verdict = (ConditionStatus::Unknown, reasons::UPSTREAM_OPERATOR_PRESENT, message);
                }
                (_, Some(error)) if error.is_not_found() => {
                    turn.outcome = self.install_definitions(&context.guest).await
                }
                (_, Some(error)) => turn.outcome = Err(error),
                _ if has_nodes && states.iter().all(Option::is_some) => Box::pin(pass(&mut turn)).await,
                _ => {}
            }
            match (&turn.outcome, turn.verdict) {
                (Err(error), (ConditionStatus::True | ConditionStatus::Unknown, ..))
                    if !error.is_conflict() =>
                {
                    let message = format!("A request to the guest failed, and will be retried: {error}.");
                    context.set_condition(
                        self.condition,
                        ConditionStatus::Unknown,
                        reasons::GUEST_REQUEST_FAILED,
                        message,
                    );
                }
                (_, (_, "", _)) => {}
                (_, (status, reason, message)) => {
                    context.set_condition(self.condition, status, reason, message)
                }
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

    /// Only where they are absent: an existing CRD is someone else's, and may hold more than ours.
    async fn install_definitions(&self, guest: &Client) -> Result<bool, Error> {
        let mut wrote = false;
        for definition in (self.definitions)() {
            let name = definition["metadata"]["name"].as_str().unwrap_or_default();
            if guest.find_metadata::<IgnoredAny>(&path::member(path::DEFINITIONS, name)).await?.is_none() {
                guest.create(path::DEFINITIONS, "plimsoll", &definition).await?;
                tracing::info!(name, "installed a CRD in the guest");
                wrote = true;
            }
        }
        Ok(wrote)
    }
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
