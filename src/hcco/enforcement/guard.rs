//! Carries out a request for a floor as the nodes change, and reports what became of it.

use std::convert::Infallible;
use std::time::Duration;

use kube::ResourceExt;
use plimsoll_api::Version;
use plimsoll_api::census::{EnforcementReport, KubeletCensus};
use plimsoll_api::conditions::reasons::{AS_EXPECTED, UNSUPPORTED, WAITING_FOR_CENSUS, WARN_ONLY};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Request;
use super::arming::{self, Arming};
use super::installation::Installation;
use super::policy::{MAX_NAME_BYTES, Policy};
use crate::hcco::Context;
use crate::k8s::apply::Outcome;
use crate::k8s::{Error, Key, Pacer};
use crate::mode::{ENFORCEMENT_CONTROLLER, Enforcement, is_same_guest};
use crate::text::sha256;

/// Each change of the names makes the API server compile the policy again.
const MIN_UPDATE_INTERVAL: Duration = Duration::from_secs(1);

const TOO_OLD: &str = "The guest does not serve ValidatingAdmissionPolicy v1, which needs Kubernetes 1.30.";
const NOT_ALLOWED: &str = "The guest's credential may not manage ValidatingAdmissionPolicies and their bindings, \
                           or create Nodes for a dry run. Grant that, or set plimsoll.dev/enforcement=Off.";
const NOT_APPLIED: &str = "The guest stores the admission policy but does not apply it. Enable its ValidatingAdmissionPolicy plugin.";
const TOO_MANY_NAMES: &str = "The names of the guest's nodes exceed the 1 MiB that a policy can exempt.";
const RESTORED: &str = "Someone changed the admission policy. It has been restored, and is being tried.";

pub struct Guard {
    context: Context,
    installation: Installation,
    /// Carried from one request to the next, whether or not it has been stored yet.
    last: Option<EnforcementReport>,
    /// The view's recoveries at the last proof. An API server that has restarted may have lost its plugin.
    proven_at: u32,
}

impl Guard {
    pub fn new(context: Context) -> Self {
        Self {
            installation: Installation::of(&context.cluster, &context.guest),
            context,
            last: None,
            proven_at: 0,
        }
    }

    /// With no request, it keeps the policy out of the guest.
    pub async fn serve(&mut self, request: Option<&Request>) -> Infallible {
        let Self { context, installation, last, proven_at } = self;
        let Some(request) = request else {
            *last = None;
            context.report(|report| &mut report.enforcement, Some(None));
            return context.keep_withdrawn(ENFORCEMENT_CONTROLLER, || installation.remove()).await;
        };
        let (is_armed, drifted, grace) = (Notify::new(), Notify::new(), context.grace);
        let watch_for_drift = async {
            is_armed.notified().await;
            installation.watch(grace, &drifted).await
        };
        let mut errand = Errand { context, installation, request, last, proven_at, done: None };
        tokio::select! {
            biased;
            never = Box::pin(errand.run(&is_armed, &drifted)) => never,
            never = watch_for_drift => never,
        }
    }
}

/// The work on one request.
struct Errand<'a> {
    context: &'a mut Context,
    installation: &'a Installation,
    request: &'a Request,
    last: &'a mut Option<EnforcementReport>,
    proven_at: &'a mut u32,
    /// A digest of the last decision that was carried out, so that most node changes cost no request.
    done: Option<String>,
}

impl Errand<'_> {
    async fn run(&mut self, is_armed: &Notify, drifted: &Notify) -> Infallible {
        let mut pacer = Pacer::new("enforcement");
        loop {
            pacer.begin().await;
            let (mut recheck_at, mut pause) = (None, None);
            let census = self.context.view.borrow_and_update().census();
            if let Some(census) = census {
                let outcome = Box::pin(self.pass(census)).await;
                pacer.end(&outcome);
                pause = (outcome == Ok(true)).then_some(MIN_UPDATE_INTERVAL);
                match &self.last {
                    Some(last) if last.reason == UNSUPPORTED => {
                        recheck_at = Some(Instant::now() + self.context.grace)
                    }
                    Some(last) if last.armed.is_some() => is_armed.notify_one(),
                    _ => {}
                }
            }
            let nodes_changed = async {
                if let Some(pause) = pause {
                    sleep(pause).await;
                }
                self.context.view_changed().await
            };
            tokio::select! {
                () = nodes_changed => {}
                () = drifted.notified() => self.done = None,
                () = pacer.due(recheck_at) => self.done = None,
            }
        }
    }

    /// Returns whether it changed the guest.
    async fn pass(&mut self, census: KubeletCensus) -> Result<bool, Error> {
        if self.last.is_none() {
            *self.last = self.stored_report();
        }
        let arming = arming::decide(self.request.floor, self.request.action, &census, self.last.as_ref());
        let names = if arming.armed.is_some() { self.node_names() } else { Vec::new() };
        let recoveries = self.context.view.borrow().recoveries;
        let digest = Some(sha256(format!("{arming:?}{names:?}{recoveries}")));
        if self.done == digest {
            self.context.report(|report| &mut report.enforcement, Some(self.last.clone()));
            return Ok(false);
        }
        self.done = None;

        // Until the guest has accepted a floor, only the one that it held before is on record.
        let mut armed = arming.armed.min(self.last.as_ref().and_then(|last| last.armed));
        let outcome = self.carry_out(arming, &names, &mut armed).await;
        match &outcome {
            Ok(_) => *self.proven_at = recoveries,
            Err(error) if error.is_not_found() => self.report(armed, UNSUPPORTED, TOO_OLD),
            Err(error) if error.is_forbidden() => self.report(armed, UNSUPPORTED, NOT_ALLOWED),
            Err(error) => {
                self.report(
                    armed,
                    WAITING_FOR_CENSUS,
                    format!("The admission policy cannot be checked: {error}."),
                );
                return outcome;
            }
        }
        self.done = digest;
        Ok(outcome == Ok(true))
    }

    /// Sets `armed` as soon as the guest holds the floor, whatever fails after that.
    async fn carry_out(
        &mut self,
        arming: Arming,
        names: &[String],
        armed: &mut Option<Version>,
    ) -> Result<bool, Error> {
        let (installation, request) = (self.installation, self.request);
        let fits = names.iter().map(|name| name.len() + 5).sum::<usize>() <= MAX_NAME_BYTES;
        let Some(floor) = arming.armed.filter(|_| fits) else {
            if installation.exists().await? {
                installation.remove().await?;
            }
            let (reason, message) =
                arming.held_back.filter(|_| fits).unwrap_or((UNSUPPORTED, TOO_MANY_NAMES.into()));
            self.report(None, reason, message);
            return Ok(false);
        };
        if !self.context.is_installed(ENFORCEMENT_CONTROLLER) {
            // A credential that cannot even look must not leave a mark that it could never withdraw.
            installation.exists().await?;
        }
        self.context.mark_installed(ENFORCEMENT_CONTROLLER).await;
        let existing: Vec<&str> = names.iter().map(String::as_str).collect();
        let policy = Policy {
            name: &installation.name,
            floor,
            action: request.action,
            exclude: request.exclude.as_ref(),
            existing: &existing,
        };
        let outcomes = installation.install(&policy).await?;
        *armed = Some(floor);

        let (reason, message) = match arming.held_back {
            Some(held_back) => held_back,
            None if request.action == Enforcement::Warn => {
                (WARN_ONLY, format!("A node that joins below {floor} gets a warning, and is let in."))
            }
            None if self.is_in_force(&policy, outcomes).await? => {
                let name = policy.name;
                (
                    AS_EXPECTED,
                    format!(
                        "The guest refuses nodes that join below {floor}, by ValidatingAdmissionPolicy {name}."
                    ),
                )
            }
            None => (UNSUPPORTED, NOT_APPLIED.into()),
        };
        self.report(*armed, reason, message);
        Ok(outcomes != [Outcome::Unchanged; 2])
    }

    /// An earlier proof holds while the floor, the objects and the API server are the same.
    async fn is_in_force(&mut self, policy: &Policy<'_>, outcomes: [Outcome; 2]) -> Result<bool, Error> {
        let was_proven =
            self.last.as_ref().is_some_and(|last| last.reason == AS_EXPECTED && last.minimum == policy.floor);
        let was_intact =
            outcomes.iter().all(|outcome| matches!(outcome, Outcome::Unchanged | Outcome::Updated));
        if was_proven && !was_intact {
            self.report(Some(policy.floor), WAITING_FOR_CENSUS, RESTORED);
        }
        let is_same_server = *self.proven_at == self.context.view.borrow().recoveries;
        Ok(was_proven && was_intact && is_same_server || self.installation.refuses_a_join(policy).await?)
    }

    fn stored_report(&mut self) -> Option<EnforcementReport> {
        let hcp = self.context.hcp.read()?;
        let census = self.context.mode.census(&hcp)?;
        census.enforcement.filter(|_| is_same_guest(&census.settings, hcp.annotations()))
    }

    fn node_names(&self) -> Vec<String> {
        let view = self.context.view.borrow();
        let mut names: Vec<String> =
            view.tally.names().filter(|name| Key::is_name(name)).map(Into::into).collect();
        names.sort();
        names
    }

    fn report(&mut self, armed: Option<Version>, reason: &str, message: impl Into<String>) {
        let mut report = EnforcementReport::default();
        report.minimum = self.request.floor;
        report.action = self.request.action.name().into();
        report.armed = armed;
        report.reason = reason.into();
        report.message = message.into();
        *self.last = Some(report);
        self.context.report(|report| &mut report.enforcement, Some(self.last.clone()));
    }
}
