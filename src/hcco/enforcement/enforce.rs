//! Carries out a request for a floor as the nodes change, and reports what became of it.

use std::convert::Infallible;

use kube::ResourceExt;
use plimsoll_api::Version;
use plimsoll_api::census::{EnforcementReport, KubeletCensus};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::arming::{self, Arming};
use super::exemptions::{Exemptions, Refresh};
use super::installation::{Installation, Probe};
use super::policy::Policy;
use super::{CONTROLLER, Request};
use crate::hcco::Context;
use crate::k8s::apply::Outcome;
use crate::k8s::{Action, Driver, Error, Reconciler};
use crate::kubelet::Minor;
use crate::message::Reason;
use crate::mode::ENFORCEMENT_CONTROLLER;
use crate::settings::{Enforcement, is_same_guest};

const TOO_OLD: &str = "The guest does not serve ValidatingAdmissionPolicy v1, which needs Kubernetes 1.30.";
const NOT_ALLOWED: &str = "The guest's credential may not manage ValidatingAdmissionPolicies and their bindings, \
                           or create Nodes for a dry run. Grant that, or set plimsoll.dev/enforcement=Off.";
const NOT_APPLIED: &str = "The guest stores the admission policy but does not apply it. Enable its ValidatingAdmissionPolicy plugin.";
const TOO_MANY_NAMES: &str = "The names of the guest's nodes exceed the 1 MiB that a policy can exempt.";
const RESTORED: &str = "Someone changed the admission policy. It has been restored, and is being tried.";
const BLOCKED_BY_WEBHOOK: &str = "The admission policy is installed, but cannot be tried: an admission webhook in the \
                                  guest refuses the dry run. Let it admit Nodes named plimsoll-minimum-kubelet-*.";
const MASKED: &str =
    " Another policy refuses the dry run first, which shows only that the guest applies policies.";

/// What is carried from one request to the next, for as long as the connection lasts.
#[derive(Default)]
pub struct State {
    /// The last report, whether or not it has been stored yet.
    last: Option<EnforcementReport>,
    /// `last` comes from the control plane, and the Secret may lead to another guest by now.
    is_unverified: bool,
    /// The Node watch's recoveries at the last proof. An API server that has restarted may have lost its plugin.
    proven_at: u32,
    exemptions: Exemptions,
}

impl State {
    pub fn inherited(context: &Context) -> Self {
        let last = context.hcp.peek().and_then(|hcp| {
            let census = context.mode.census(&hcp)?;
            census.enforcement.filter(|_| is_same_guest(&census.settings, hcp.annotations()))
        });
        Self {
            is_unverified: last.as_ref().is_some_and(|last| last.armed.is_some()),
            last,
            ..Self::default()
        }
    }

    fn armed(&self) -> Option<Version> {
        self.last.as_ref()?.armed
    }

    fn reason(&self) -> Option<Reason> {
        Reason::parse(&self.last.as_ref()?.reason)
    }
}

/// The work on one request.
pub struct Enforcing<'a> {
    context: Context,
    request: &'a Request,
    state: &'a mut State,
    installation: &'a Installation,
    is_armed: &'a Notify,
    drifted: &'a Notify,
    /// The decision that was last carried out, and the recoveries then. Most node changes alter
    /// neither, and so cost no request.
    applied: Option<(Arming, u32)>,
    /// When a guest that could not enforce, or could not be probed, is tried again.
    recheck_at: Option<Instant>,
}

impl Reconciler for Enforcing<'_> {
    type Error = Error;

    async fn reconcile(&mut self) -> Result<Action, Error> {
        let Some(census) = self.usable_census() else { return Ok(Action::await_change()) };
        if self.recheck_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.applied = None;
        }
        let action = match self.enforce(&census).await {
            Ok(action) => action,
            Err(error) => self.handle(error, &census)?,
        };
        let reason = self.state.reason();
        if matches!(reason, Some(Reason::Unsupported | Reason::WaitingForCensus)) {
            self.recheck_at.get_or_insert(Instant::now() + self.context.grace);
        }
        if self.state.armed().is_some() && reason != Some(Reason::Unsupported) {
            self.is_armed.notify_one();
        }
        Ok(action.requeue_at(self.recheck_at))
    }

    async fn changed(&mut self) {
        tokio::select! {
            biased;
            () = self.drifted.notified() => self.applied = None,
            () = self.context.nodes_changed() => {}
        }
    }
}

impl Enforcing<'_> {
    pub async fn run(context: Context, request: &Request, state: &mut State) -> Infallible {
        let grace = context.grace;
        let installation = &Installation::of(&context.cluster, &context.guest);
        let [is_armed, drifted] = &[Notify::new(), Notify::new()];
        let watch_for_drift = async {
            is_armed.notified().await;
            installation.watch(grace, drifted).await
        };
        let mut enforcing = Enforcing {
            context,
            request,
            state,
            installation,
            is_armed,
            drifted,
            applied: None,
            recheck_at: None,
        };
        tokio::select! {
            biased;
            never = Driver::new(CONTROLLER).run(&mut enforcing) => never,
            never = watch_for_drift => never,
        }
    }

    /// While the Node watch is down, the last census is good enough only for lowering the floor.
    fn usable_census(&mut self) -> Option<KubeletCensus> {
        let nodes = self.context.node_state.borrow_and_update();
        if self.state.armed() > Some(self.request.floor) { nodes.census() } else { nodes.live_census() }
    }

    fn decide(&self, census: &KubeletCensus) -> (Arming, u32) {
        let Request { floor, action, pools, .. } = self.request;
        let nodes = self.context.node_state.borrow();
        let pool_obstacle = || pools.obstacle(|| nodes.pools_on(Minor::of(*floor)));
        (arming::decide(*floor, *action, census, pool_obstacle, self.state.last.as_ref()), nodes.recoveries)
    }

    async fn enforce(&mut self, census: &KubeletCensus) -> Result<Action, Error> {
        if self.state.is_unverified {
            if self.applied == Some(self.decide(census)) {
                // It could not be verified, and the next try is not due yet.
                return Ok(Action::await_change());
            }
            self.verify_inherited().await?;
        }
        let decision = self.decide(census);
        let names = self.refresh_exemptions(decision.0.armed);
        let action = match names {
            Refresh::PostponedUntil(at) => Action::await_change().requeue_at(at),
            Refresh::Changed | Refresh::Unchanged => Action::await_change(),
        };
        if self.applied.as_ref() == Some(&decision) && names != Refresh::Changed {
            return Ok(action);
        }
        self.applied = None;
        let wrote = self.carry_out(&decision.0).await?;
        self.state.proven_at = decision.1;
        self.applied = Some(decision);
        Ok(action.wrote(wrote))
    }

    /// An armed floor is inherited only as far as this guest's own policy holds it.
    async fn verify_inherited(&mut self) -> Result<(), Error> {
        let held = self.installation.floor().await?;
        self.state.is_unverified = false;
        if held < self.state.armed() {
            let armed = held.min(self.carried_floor());
            self.report(armed, Reason::WaitingForCensus, "The guest does not hold the floor that was armed.");
        }
        Ok(())
    }

    fn carried_floor(&self) -> Option<Version> {
        arming::carried_floor(self.request.floor, self.request.action, self.state.last.as_ref())
    }

    fn refresh_exemptions(&mut self, armed: Option<Version>) -> Refresh {
        let nodes = &self.context.node_state.borrow().counts;
        let is_new_floor = armed != self.state.armed() && self.state.reason() != Some(Reason::Unsupported);
        match armed {
            None => Refresh::Unchanged,
            Some(_) if is_new_floor || self.state.exemptions.is_unset() => {
                self.state.exemptions.refresh_now(nodes);
                Refresh::Changed
            }
            Some(_) => self.state.exemptions.refresh(nodes),
        }
    }

    /// Reports a failed pass. Only what may pass by itself is left to the driver's backoff.
    fn handle(&mut self, error: Error, census: &KubeletCensus) -> Result<Action, Error> {
        let armed = self.carried_floor();
        if error.is_not_found() || error.is_forbidden() {
            self.report(armed, Reason::Unsupported, if error.is_not_found() { TOO_OLD } else { NOT_ALLOWED });
            self.applied = Some(self.decide(census));
            return Ok(Action::await_change());
        }
        // While the whole guest is away, its verdicts stand for the grace period, this one too.
        if !self.context.node_state.borrow().is_interrupted {
            self.report(
                armed,
                Reason::WaitingForCensus,
                format!("The admission policy cannot be checked: {error}."),
            );
        }
        Err(error)
    }

    /// Returns whether it changed the guest.
    async fn carry_out(&mut self, arming: &Arming) -> Result<bool, Error> {
        let installation = self.installation;
        let (Some(floor), Some(names)) = (arming.armed, self.state.exemptions.names()) else {
            let exists = installation.exists().await?;
            if exists {
                installation.remove().await?;
            }
            match arming.held_back.as_ref().filter(|_| arming.armed.is_none()) {
                Some((reason, message)) => self.report(None, *reason, message),
                None => self.report(None, Reason::Unsupported, TOO_MANY_NAMES),
            }
            return Ok(exists);
        };
        if !self.context.is_installed(ENFORCEMENT_CONTROLLER) {
            // Fails first if the credential may not read policies, since it could never clear the annotation.
            installation.exists().await?;
        }
        self.context.mark_installed(ENFORCEMENT_CONTROLLER).await;
        let request = self.request;
        let policy = Policy {
            name: &installation.name,
            floor,
            action: request.action,
            exclude: request.exclude.as_ref(),
            existing: &names,
        };
        let outcomes = installation.install(&policy).await?;

        let (reason, message) = match &arming.held_back {
            Some(held_back) => held_back.clone(),
            None if request.action == Enforcement::Warn => {
                (Reason::WarnOnly, format!("A node that joins below {floor} gets a warning, and is let in."))
            }
            None => self.prove(&policy, outcomes).await?,
        };
        self.report(Some(floor), reason, message);
        Ok(outcomes != [Outcome::Unchanged; 2])
    }

    /// An earlier proof holds while the floor, the objects and the API server are the same.
    async fn prove(
        &mut self,
        policy: &Policy<'_>,
        outcomes: [Outcome; 2],
    ) -> Result<(Reason, String), Error> {
        let floor = policy.floor;
        let is_proof = |last: &&EnforcementReport| {
            last.minimum == floor && self.state.reason() == Some(Reason::AsExpected)
        };
        let proof = self.state.last.as_ref().filter(is_proof).map(|last| last.message.clone());
        let was_intact =
            outcomes.iter().all(|outcome| matches!(outcome, Outcome::Unchanged | Outcome::Updated));
        let is_same_server = self.state.proven_at == self.context.node_state.borrow().recoveries;
        match proof {
            Some(message) if was_intact && is_same_server => return Ok((Reason::AsExpected, message)),
            Some(_) if !was_intact => self.report(Some(floor), Reason::WaitingForCensus, RESTORED),
            Some(_) => {}
            // The guest holds the floor from here on, whatever becomes of the probe.
            None => {
                self.remember(Some(floor), Reason::WaitingForCensus, "The admission policy is being tried.")
            }
        }
        let refuses = format!(
            "The guest refuses nodes that join below {floor}, by ValidatingAdmissionPolicy {}.",
            policy.name
        );
        Ok(match self.installation.probe(policy).await? {
            Probe::Refused => (Reason::AsExpected, refuses),
            Probe::RefusedByOtherPolicy => (Reason::AsExpected, refuses + MASKED),
            Probe::RefusedByWebhook => (Reason::WaitingForCensus, BLOCKED_BY_WEBHOOK.into()),
            Probe::Admitted => (Reason::Unsupported, NOT_APPLIED.into()),
        })
    }

    fn remember(&mut self, armed: Option<Version>, reason: Reason, message: impl Into<String>) {
        let mut report = EnforcementReport::default();
        report.minimum = self.request.floor;
        report.action = self.request.action.name().into();
        report.armed = armed;
        report.reason = reason.as_str().into();
        report.message = message.into();
        self.state.last = Some(report);
    }

    fn report(&mut self, armed: Option<Version>, reason: Reason, message: impl Into<String>) {
        self.remember(armed, reason, message);
        self.context.reporter.set(|report| &mut report.enforcement, Some(self.state.last.clone()));
    }
}
