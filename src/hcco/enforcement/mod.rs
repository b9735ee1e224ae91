//! Keeps an admission policy in the guest that refuses nodes joining below the floor.

mod arming;
mod policy;

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use plimsoll_api::Version;
use plimsoll_api::census::{EnforcementReport, KubeletCensus};
use plimsoll_api::conditions::reasons;
use serde::de::IgnoredAny;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use self::policy::{MAX_NAME_BYTES, Policy};
use super::{Context, GuestController};
use crate::k8s::apply::{Applier, Outcome, Tenure};
use crate::k8s::decode::Revisions;
use crate::k8s::{Change, Client, Error, Key, Pacer, Selector, Timing, Watcher, path};
use crate::mode::{ENFORCEMENT_CONTROLLER, Enforcement, is_same_guest};
use crate::text::sha256;

const NAME: &str = ENFORCEMENT_CONTROLLER;
const FIELD_MANAGER: &str = "plimsoll-enforcement";
/// An API server loads policies once a second.
const PROBE_INTERVAL: Duration = Duration::from_millis(600);
const PROBES: usize = 25;
/// Each change of the names makes the API server compile the policy again.
const MIN_UPDATE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Enforcer {
    pub default: Enforcement,
}

impl GuestController for Enforcer {
    fn name(&self) -> &'static str {
        NAME
    }

    fn run(&self, context: Context) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(async move {
            let guard = Guard {
                name: policy::name_for(&context.cluster),
                context,
                seen: RefCell::default(),
                drifted: Notify::new(),
            };
            let (mut context, mut last) = (guard.context.clone(), None);
            let mut request = self.next_request(&mut context, None).await;
            loop {
                request = tokio::select! {
                    biased;
                    next = self.next_request(&mut context, Some(&request)) => next,
                    never = Box::pin(guard.serve(request.as_ref(), &mut last)) => return never,
                };
            }
        })
    }

    fn withdraw<'a>(&'a self, guest: &'a Client, cluster: &'a Key) -> LocalBoxFuture<'a, Result<(), Error>> {
        Box::pin(async { remove(guest, &policy::name_for(cluster)).await })
    }
}

#[derive(Clone, PartialEq)]
struct Request {
    floor: Version,
    action: Enforcement,
    exclude: Option<Selector>,
}

impl Enforcer {
    /// Waits for usable settings that differ from `current`. `None` asks for no policy.
    async fn next_request(
        &self,
        context: &mut Context,
        current: Option<&Option<Request>>,
    ) -> Option<Request> {
        let mode = context.mode;
        let request = context.hcp.until(|hcp| {
            let settings = mode.control_plane_settings(&hcp?.object);
            let request = match settings.enforcement.ok()?.unwrap_or(self.default) {
                // Before the floor is read: Off must work even while that is invalid.
                Enforcement::Off => None,
                action => {
                    let exclude = settings.guest.ok()?.exclude;
                    settings.floor.ok()?.map(|floor| Request { floor, action, exclude })
                }
            };
            (Some(&request) != current).then_some(request)
        });
        request.await
    }
}

async fn remove(guest: &Client, name: &str) -> Result<(), Error> {
    for path in policy::collections().map(|collection| path::member(&collection, name)) {
        // Look first: a credential that could never write has nothing to delete.
        if guest.find_metadata::<IgnoredAny>(&path).await?.is_some() {
            guest.delete(&path, None).await?;
        }
    }
    Ok(())
}

struct Guard {
    context: Context,
    name: String,
    /// The resourceVersions of the policy and its binding, as we left them.
    seen: RefCell<[Option<String>; 2]>,
    drifted: Notify,
}

impl Guard {
    /// `last` carries the report from one request to the next, whether or not it has been stored yet.
    async fn serve(&self, request: Option<&Request>, last: &mut Option<EnforcementReport>) -> Infallible {
        let mut context = self.context.clone();
        let Some(request) = request else {
            *last = None;
            context.report(|report| &mut report.enforcement, Some(None));
            return context.keep_withdrawn(NAME, || remove(&self.context.guest, &self.name)).await;
        };
        let is_armed = Notify::new();
        let watch_for_drift = async {
            is_armed.notified().await;
            let [policies, bindings] = policy::collections();
            futures::future::select(Box::pin(self.watch(0, &policies)), Box::pin(self.watch(1, &bindings)))
                .await
                .factor_first()
                .0
        };
        tokio::select! {
            biased;
            never = self.reconcile(request, last, &is_armed) => never,
            never = watch_for_drift => never,
        }
    }

    async fn reconcile(
        &self,
        request: &Request,
        last: &mut Option<EnforcementReport>,
        is_armed: &Notify,
    ) -> Infallible {
        let (mut context, mut pacer, mut done) = (self.context.clone(), Pacer::new("enforcement"), None);
        loop {
            pacer.begin().await;
            let (mut recheck_at, mut wrote) = (None, false);
            let census = context.view.borrow_and_update().census();
            if let Some(census) = census {
                if last.is_none() {
                    *last = context.hcp.read().and_then(|hcp| {
                        context
                            .mode
                            .census(&hcp)
                            .filter(|stored| is_same_guest(&stored.settings, hcp.annotations()))?
                            .enforcement
                    });
                }
                let outcome = Box::pin(self.pass(request, &census, last, &mut done)).await;
                wrote = outcome == Ok(true);
                pacer.end(&outcome);
                if last.as_ref().is_some_and(|report| report.reason == reasons::UNSUPPORTED) {
                    recheck_at = Some(Instant::now() + context.grace);
                } else if last.as_ref().is_some_and(|report| report.armed.is_some()) {
                    is_armed.notify_one();
                }
            }
            tokio::select! {
                () = async { if wrote { sleep(MIN_UPDATE_INTERVAL).await; } context.view_changed().await } => {}
                () = self.drifted.notified() => done = None,
                () = pacer.due(recheck_at) => done = None,
            }
        }
    }

    /// `done` is a digest of the last decision that was carried out, so that most node changes cost no request.
    async fn pass(
        &self,
        request: &Request,
        census: &KubeletCensus,
        last: &mut Option<EnforcementReport>,
        done: &mut Option<String>,
    ) -> Result<bool, Error> {
        let arming = arming::decide(request.floor, request.action, census, last.as_ref());
        let mut names: Vec<String> = Vec::new();
        if arming.armed.is_some() {
            names.extend(
                self.context.view.borrow().tally.names().filter(|name| Key::is_name(name)).map(Into::into),
            );
            names.sort();
        }
        let digest = Some(sha256(format!("{arming:?}{names:?}")));
        let was_proven = last
            .as_ref()
            .is_some_and(|last| last.reason == reasons::AS_EXPECTED && last.minimum == request.floor);
        if *done == digest {
            self.context.report(|report| &mut report.enforcement, Some(last.clone()));
            return Ok(false);
        }
        // Until the guest has accepted a floor, only the one that it held before is on record.
        let mut armed = arming.armed.min(last.as_ref().and_then(|last| last.armed));
        let mut report = |armed: Option<Version>, reason: &str, message: String| {
            let mut report = EnforcementReport::default();
            (report.minimum, report.action, report.armed) =
                (request.floor, request.action.name().into(), armed);
            (report.reason, report.message) = (reason.into(), message);
            self.context.report(|report| &mut report.enforcement, Some(Some(report.clone())));
            *last = Some(report);
        };

        let outcome = async {
            let fits = names.iter().map(|name| name.len() + 5).sum::<usize>() <= MAX_NAME_BYTES;
            let Some(floor) = arming.armed.filter(|_| fits) else {
                self.stand_down().await?;
                let too_many = (
                    reasons::UNSUPPORTED,
                    "The names of the guest's nodes exceed the 1 MiB that a policy can exempt.".into(),
                );
                let (reason, message) = arming.held_back.clone().filter(|_| fits).unwrap_or(too_many);
                report(None, reason, message);
                return Ok(false);
            };
            let existing: Vec<&str> = names.iter().map(String::as_str).collect();
            let policy = Policy {
                name: &self.name,
                floor,
                action: request.action,
                exclude: request.exclude.as_ref(),
                existing: &existing,
            };
            let outcomes = self.install(&policy).await?;
            armed = Some(floor);
            let (reason, message) = match arming.held_back.clone() {
                Some(held_back) => held_back,
                None if request.action == Enforcement::Warn => (
                    reasons::WARN_ONLY,
                    format!("A node that joins below {floor} gets a warning, and is let in."),
                ),
                None if was_proven
                    && outcomes
                        .iter()
                        .all(|outcome| matches!(outcome, Outcome::Unchanged | Outcome::Updated)) =>
                {
                    self.enforced(floor)
                }
                None => {
                    if was_proven {
                        report(
                            armed,
                            reasons::WAITING_FOR_CENSUS,
                            "Someone changed the admission policy. It has been restored, and is being tried."
                                .into(),
                        );
                    }
                    self.prove(&policy).await?
                }
            };
            report(armed, reason, message);
            Ok::<_, Error>(outcomes != [Outcome::Unchanged; 2])
        }
        .await;

        match &outcome {
            Ok(_) => {}
            Err(error) if error.is_not_found() => {
                report(
                    armed,
                    reasons::UNSUPPORTED,
                    "The guest does not serve ValidatingAdmissionPolicy v1, which needs Kubernetes 1.30."
                        .into(),
                );
            }
            Err(error) if error.is_forbidden() => {
                let advice = "The guest's credential may not manage ValidatingAdmissionPolicies and their bindings, or create \
                              Nodes for a dry run. Grant that, or set plimsoll.dev/enforcement=Off.";
                report(armed, reasons::UNSUPPORTED, advice.into());
            }

            Err(error) => {
                report(
                    armed,
                    reasons::WAITING_FOR_CENSUS,
                    format!("The admission policy cannot be checked: {error}."),
                );
                return outcome;
            }
        }
        *done = digest;
        Ok(outcome == Ok(true))
    }

    /// Makes sure that there is no policy, and that there could be one.
    async fn stand_down(&self) -> Result<(), Error> {
        let [policies, _] = policy::collections();
        if !Watcher::list_once(&self.context.guest, path::named(&policies, &self.name), Revisions)
            .await?
            .is_empty()
        {
            remove(&self.context.guest, &self.name).await?;
        }
        self.seen.take();
        Ok(())
    }

    async fn install(&self, policy: &Policy<'_>) -> Result<[Outcome; 2], Error> {
        let (guest, collections) = (&self.context.guest, policy::collections());
        if !self.context.is_installed(NAME) {
            // A credential that cannot even look must not leave a mark that it could never withdraw.
            Watcher::list_once(guest, path::named(&collections[0], &self.name), Revisions).await?;
        }
        self.context.mark_installed(NAME).await;
        let (applier, mut outcomes) =
            (Applier { client: guest, manager: FIELD_MANAGER }, [Outcome::Unchanged; 2]);
        for (part, manifest) in policy.manifests().iter().enumerate() {
            let (outcome, live) =
                applier.apply(&path::member(&collections[part], &self.name), manifest, Tenure::Sole).await?;
            self.seen.borrow_mut()[part] = live["metadata"]["resourceVersion"].as_str().map(Into::into);
            outcomes[part] = outcome;
        }
        Ok(outcomes)
    }

    /// Tries to join an old node, as a dry run, until this policy refuses it.
    async fn prove(&self, policy: &Policy<'_>) -> Result<(&'static str, String), Error> {
        let nodes = path::with(&path::collection::<Node>(""), "dryRun", "All");
        for _ in 0..PROBES {
            sleep(PROBE_INTERVAL).await;
            match self.context.guest.create(&nodes, FIELD_MANAGER, &policy.probe()).await {
                Err(error)
                    if error.mentions(&self.name) && error.mentions(&format!("{}.", policy.complaint())) =>
                {
                    return Ok(self.enforced(policy.floor));
                }
                Err(error) if !error.mentions("ValidatingAdmissionPolicy") => return Err(error),
                _ => {}
            }
        }
        let message = "The guest stores the admission policy but does not apply it. Enable its ValidatingAdmissionPolicy plugin.";
        Ok((reasons::UNSUPPORTED, message.into()))
    }

    fn enforced(&self, floor: Version) -> (&'static str, String) {
        (
            reasons::AS_EXPECTED,
            format!(
                "The guest refuses nodes that join below {floor}, by ValidatingAdmissionPolicy {}.",
                self.name
            ),
        )
    }

    async fn watch(&self, part: usize, collection: &str) -> Infallible {
        let mut watcher = Watcher::new(
            &self.context.guest,
            path::named(collection, &self.name),
            Revisions,
            Timing::guest(self.context.grace),
        );
        loop {
            let revision = match watcher.next().await {
                Change::Listed(mut found) => found.pop(),
                Change::Applied(revision) => Some(revision),
                Change::Deleted(_) => None,
                // Whatever broke the watch may also keep us from mending the policy.
                Change::Failed(error) if error.code().is_some() => None,
                Change::Alive | Change::Failed(_) => continue,
            };
            if revision.map(|revision| revision.resource_version) != self.seen.borrow()[part] {
                self.drifted.notify_one();
            }
        }
    }
}
