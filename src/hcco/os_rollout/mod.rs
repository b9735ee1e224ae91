//! Hands nodes to their agents, a few at a time. All progress is in the objects.

mod planner;
mod window;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::Node;
use plimsoll_api::conditions::{ConditionStatus, NODE_ROLLOUT_SUCCEEDING, reasons};
use plimsoll_api::os_rollout::{
    ACTIVATED, AWAITED_MODULES, CONFIG, CONFIGURING, FAILURE, INSTANCE_NAMESPACE, Os, OsInstance, SERIAL,
    UPGRADING,
};
use serde::de::IgnoredAny;

use self::planner::Member;
use super::feature::{Feature, Turn};
use super::{Context, GuestController};
use crate::guest::NodePatch;
use crate::k8s::events::{Notice, Outbox};
use crate::k8s::{Error, Key, Mirror, Observed, path};
use crate::mode::Settings;
use crate::telemetry::series::{Gauge, Series};
use crate::text::{count, printable, some_of};

const FIELD_MANAGER: &str = "plimsoll-os-rollout";
const FEATURE: Feature = Feature {
    name: "OSRollout",
    condition: NODE_ROLLOUT_SUCCEEDING,
    definitions: plimsoll_api::crds::os_rollout,
    upstream: &["upgrade-operator"],
};
static NODES: Gauge = Gauge {
    name: "plimsoll_os_rollout_nodes",
    help: "Nodes in OS rollouts: done, pending, in_progress or failed.",
    labels: &["state"],
};

pub struct OsRollout {
    pub module_patience: Duration,
    pub reboot_patience: Duration,
}

impl GuestController for OsRollout {
    fn name(&self) -> &'static str {
        FEATURE.name
    }

    fn is_wanted(&self, settings: &Settings) -> bool {
        settings.opts_in_to(FEATURE.name)
    }

    fn needs_node_details(&self) -> bool {
        true
    }

    fn condition_types(&self) -> &'static [&'static str] {
        &[FEATURE.condition]
    }

    fn run(&self, context: Context) -> LocalBoxFuture<'_, Infallible> {
        Box::pin(async move {
            let (outbox, courier) = Outbox::new();
            let guest = Guest {
                module_patience: TimeDelta::from_std(self.module_patience).unwrap_or_default(),
                reboot_patience: self.reboot_patience,
                rollouts: Mirror::of(path::collection::<Os>("")),
                instances: Mirror::of(path::collection::<OsInstance>(INSTANCE_NAMESPACE)),
                series: Series::new(&context.cluster.namespace, &context.cluster.name),
                context,
                outbox,
            };
            let mut last = None;
            let pass = async |turn: &mut Turn| guest.pass(turn, &mut last).await;
            let mirrors = [&guest.rollouts as _, &guest.instances as _];
            tokio::join!(FEATURE.drive(&guest.context, &mirrors, pass), courier).0
        })
    }
}

struct Guest {
    context: Context,
    module_patience: TimeDelta,
    reboot_patience: Duration,
    rollouts: Mirror<Os>,
    instances: Mirror<OsInstance>,
    outbox: Outbox,
    series: Series,
}

/// Node names by state.
#[derive(Default)]
struct Progress {
    done: BTreeSet<String>,
    pending: BTreeSet<String>,
    in_progress: BTreeSet<String>,
    failed: BTreeSet<String>,
}

impl Guest {
    async fn pass(&self, turn: &mut Turn, last: &mut Option<Progress>) {
        let (nodes, rollouts, instances) =
            (self.context.view.borrow().nodes.clone(), self.rollouts.all(), self.instances.all());
        let name_of = |instance: &Observed<OsInstance>| instance.metadata.name.clone().unwrap_or_default();
        let by_name: std::collections::BTreeMap<String, &OsInstance> =
            instances.iter().map(|instance| (name_of(instance), &instance.object)).collect();
        let members: Vec<Member> =
            nodes.values().map(|node| Member { node, instance: by_name.get(node.name()).copied() }).collect();

        for (name, instance) in by_name.iter().filter(|(name, _)| !nodes.contains_key(*name)) {
            turn.note(self.forget_node(name, instance).await);
        }
        let all: Vec<&Os> = rollouts.iter().map(|os| &os.object).collect();
        for member in &members {
            let tidied = self.tidy(*member, &all, turn).await;
            turn.note(tidied);
        }

        let (mut progress, mut objection) = (Progress::default(), None);
        for os in &rollouts {
            let own: Vec<Member> = members.iter().filter(|member| member.belongs_to(os)).copied().collect();
            own.iter().for_each(|member| self.record(os, *member, &mut progress, last.as_ref()));
            match os.flaw.clone().or_else(|| planner::objection(os, &all)) {
                Some(cause) => {
                    objection =
                        objection.or(Some(format!("OS {} cannot run: {cause}.", Key::of(&os.metadata))))
                }
                None => self.advance(os, &own, turn).await,
            }
        }
        turn.verdict = progress.verdict(&members, objection);
        let states = [
            ("done", &progress.done),
            ("pending", &progress.pending),
            ("in_progress", &progress.in_progress),
            ("failed", &progress.failed),
        ];
        self.series.replace(states.map(|(state, names)| NODES.sample(&[state], names.len() as f64)));
        *last = Some(progress);
    }

    async fn forget_node(&self, name: &str, instance: &OsInstance) -> Result<bool, Error> {
        // The instance's watch may be ahead of the nodes'.
        if self
            .context
            .guest
            .find_metadata::<IgnoredAny>(&path::object::<Node>(&Key::new("", name)))
            .await?
            .is_some()
        {
            return Ok(false);
        }
        self.context
            .guest
            .delete(
                &path::object::<OsInstance>(&Key::of(&instance.metadata)),
                instance.metadata.uid.as_deref(),
            )
            .await
            .map(|()| true)
    }

    /// Finishes what a crash, a deleted OS or a finished node has left on one member.
    async fn tidy(&self, member: Member<'_>, rollouts: &[&Os], turn: &mut Turn) -> Result<bool, Error> {
        let (guest, now, patch) = (&self.context.guest, Utc::now(), NodePatch::to(member.node));
        let os = rollouts.iter().find(|os| {
            member.belongs_to(os) && member.assigned_to().is_none_or(|key| key == Key::of(&os.metadata))
        });
        let update = async |read: &OsInstance, wanted: OsInstance| {
            self.instances.update(guest, FIELD_MANAGER, read, &wanted).await
        };
        // An image that does not boot takes the agent with it, so this deadline has to be ours.
        let rebooting =
            member.instance.filter(|instance| instance.is_assigned() && instance.mark(FAILURE).is_none());
        if let Some((instance, (since, _, boot))) =
            rebooting.and_then(|instance| Some((instance, instance.activation()?)))
        {
            let Some(left) =
                self.reboot_patience.checked_sub((now - since).abs().to_std().unwrap_or_default())
            else {
                return update(
                    instance,
                    instance
                        .marked(ACTIVATED, None)
                        .marked(FAILURE, Some("it did not come back from its reboot in time")),
                )
                .await;
            };
            turn.again_in(left);
            if boot == member.node.status.node_info.boot_id {
                return Ok(false);
            }
        }
        match (member.instance, os) {
            (Some(instance), None)
                if member.assigned_to().is_some()
                    || member.mark(FAILURE).or(member.mark(AWAITED_MODULES)).is_some() =>
            {
                update(instance, instance.released(now).marked(AWAITED_MODULES, None)).await
            }
            (Some(instance), _) if instance.is_assigned() && !member.is_labelled() => {
                // A finished node looks the same, for as long as its instance's watch lags.
                let live: OsInstance =
                    guest.get(&path::object::<OsInstance>(&Key::of(&instance.metadata))).await?;
                patch
                    .label(label_for(instance), live.is_assigned().then_some(""))
                    .send(guest, FIELD_MANAGER)
                    .await
            }
            (Some(instance), _) if instance.is_assigned() => Ok(false),
            (Some(instance), _) if member.mark(AWAITED_MODULES).is_some() && !member.is_labelled() => {
                match member.wait_for_modules(self.module_patience, now) {
                    Ok(Some(left)) => {
                        turn.again_in(left.to_std().unwrap_or_default());
                        Ok(false)
                    }
                    ended => {
                        update(
                            instance,
                            instance.marked(AWAITED_MODULES, None).marked(FAILURE, ended.err().as_deref()),
                        )
                        .await
                    }
                }
            }
            _ => {
                let stays_in_batch =
                    os.is_some_and(|os| member.is_outdated(&os.spec) && os.spec.executionmode == "serial");
                patch
                    .release()
                    .label(SERIAL, member.node.label(SERIAL).filter(|_| stays_in_batch))
                    .send(guest, FIELD_MANAGER)
                    .await
            }
        }
    }

    async fn advance(&self, os: &Os, members: &[Member<'_>], turn: &mut Turn) {
        let (guest, now) = (&self.context.guest, Utc::now());
        let plan = planner::plan(&os.spec, members, now);
        plan.review_in.into_iter().for_each(|wait| turn.again_in(wait.to_std().unwrap_or_default()));
        for member in plan.enlist {
            turn.note(NodePatch::to(member.node).label(SERIAL, Some("")).send(guest, FIELD_MANAGER).await);
        }
        for member in plan.assign {
            let Some((read, assigned)) = member.instance.zip(member.assigned(os, now)) else { continue };
            // The instance first: an agent must never see the label without its configuration.
            if !turn.note(self.instances.update(guest, FIELD_MANAGER, read, &assigned).await) {
                return;
            }
            turn.note(
                NodePatch::to(member.node)
                    .label(label_for(&assigned), Some(""))
                    .send(guest, FIELD_MANAGER)
                    .await,
            );
            self.outbox.post(
                guest,
                os,
                Notice::normal(
                    "NodeAssigned",
                    format!("Node {} starts its {}.", member.node.name(), os.spec.opstype),
                ),
            );
        }
    }

    /// Counts a member, and announces what has become of it since the `last` pass.
    fn record(&self, os: &Os, member: Member, progress: &mut Progress, last: Option<&Progress>) {
        let name = member.node.name();
        let (state, notice) = match member.mark(FAILURE) {
            Some(cause) => {
                let is_news = last.is_some_and(|last| !last.failed.contains(name));
                (
                    &mut progress.failed,
                    is_news.then(|| {
                        Notice::warning(
                            reasons::NODE_FAILED,
                            format!("Node {name} failed: {}.", printable(cause, 400)),
                        )
                    }),
                )
            }
            None if member.holds_slot() => (&mut progress.in_progress, None),
            None if member.is_outdated(&os.spec) => (&mut progress.pending, None),
            None => {
                let is_news = last.is_some_and(|last| last.in_progress.contains(name));
                (
                    &mut progress.done,
                    is_news.then(|| Notice::normal("NodeDone", format!("Node {name} is up to date."))),
                )
            }
        };
        state.insert(name.into());
        notice.into_iter().for_each(|notice| self.outbox.post(&self.context.guest, os, notice));
    }
}

fn label_for(instance: &OsInstance) -> &'static str {
    if instance.spec.nodestatus == CONFIG { CONFIGURING } else { UPGRADING }
}

impl Progress {
    fn verdict(
        &self,
        members: &[Member],
        objection: Option<String>,
    ) -> (ConditionStatus, &'static str, String) {
        let total = self.done.len() + self.pending.len() + self.in_progress.len();
        let names = |names: Vec<&str>| some_of(names.iter().map(|name| printable(name, 253)), names.len());
        let failed = members
            .iter()
            .filter(|member| self.failed.contains(member.node.name()))
            .find_map(|member| Some((member.node.name(), member.mark(FAILURE)?)));
        match (failed, objection) {
            (Some((name, cause)), _) => {
                let advice =
                    format!("Delete the node, or remove the {FAILURE} annotation from its OSInstance.");
                (
                    ConditionStatus::False,
                    reasons::NODE_FAILED,
                    format!(
                        "Node {name} failed, which halts its rollout: {}. {advice}",
                        printable(cause, 400)
                    ),
                )
            }
            (_, Some(objection)) => (ConditionStatus::False, reasons::INVALID_ROLLOUT, objection),
            _ if self.done.len() == total => {
                (ConditionStatus::True, reasons::AS_EXPECTED, "No node is waiting for a rollout.".into())
            }
            _ => {
                let mut message = format!(
                    "{} of {} done, {} in progress.",
                    self.done.len(),
                    count(total, "node"),
                    self.in_progress.len()
                );
                let waiting = members.iter().filter(|member| self.pending.contains(member.node.name()));
                let (no_agent, rest): (Vec<&Member>, Vec<_>) =
                    waiting.partition(|member| member.instance.is_none());
                if !no_agent.is_empty() {
                    message += &format!(
                        " No agent has run on {}.",
                        names(no_agent.iter().map(|member| member.node.name()).collect())
                    );
                }
                if self.in_progress.is_empty() && !rest.is_empty() {
                    message += " The next waits for the time window, the interval, or unavailable nodes.";
                }
                (ConditionStatus::True, reasons::PROGRESSING, message)
            }
        }
    }
}
