//! Hands nodes to their agents, a few at a time. All progress is in the objects.

mod planner;
mod progress;
mod window;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use plimsoll_api::conditions::NODE_ROLLOUT_SUCCEEDING;
use plimsoll_api::os_rollout::{
    ACTIVATED, AWAITED_MODULES, CONFIG, CONFIGURING, FAILURE, INSTANCE_NAMESPACE, Os, OsInstance, SERIAL,
    UPGRADING,
};
use serde::de::IgnoredAny;
use serde_json::Value;

use self::planner::Member;
use self::progress::Progress;
use super::Context;
use super::feature::{Feature, Turn, drive};
use crate::guest::NodePatch;
use crate::k8s::events::{Notice, Outbox};
use crate::k8s::{Error, Key, Mirror, path, write};
use crate::telemetry::series::{Gauge, Series};

const FIELD_MANAGER: &str = "plimsoll-os-rollout";
static NODES: Gauge = Gauge {
    name: "plimsoll_os_rollout_nodes",
    help: "Nodes in OS rollouts: done, pending, in_progress or failed.",
    labels: &["state"],
};

pub struct OsRollout {
    pub module_patience: Duration,
    pub reboot_patience: Duration,
}

impl Feature for OsRollout {
    const NAME: &str = "OSRollout";
    const CONTROLLER: &str = "os-rollout";
    const CONDITION: &str = NODE_ROLLOUT_SUCCEEDING;
    const UPSTREAM: &[&str] = &["upgrade-operator"];
    const NEEDS_NODE_DETAILS: bool = true;

    fn definitions() -> Vec<Value> {
        plimsoll_api::crds::os_rollout()
    }

    async fn serve(&self, context: Context, outbox: Outbox, series: Series) -> Infallible {
        let guest = Guest {
            started: Utc::now(),
            module_patience: TimeDelta::from_std(self.module_patience).unwrap_or_default(),
            reboot_patience: self.reboot_patience,
            rollouts: Mirror::of(path::collection::<Os>("")),
            instances: Mirror::of(path::collection::<OsInstance>(INSTANCE_NAMESPACE)),
            context,
            outbox,
            series,
        };
        let (mirrors, mut last) = ([&guest.rollouts as _, &guest.instances as _], None);
        drive::<Self>(&guest.context, &mirrors, async |turn| guest.pass(turn, &mut last).await).await
    }
}

struct Guest {
    context: Context,
    /// No module is loaded while the guest's controllers are not running.
    started: DateTime<Utc>,
    module_patience: TimeDelta,
    reboot_patience: Duration,
    rollouts: Mirror<Os>,
    instances: Mirror<OsInstance>,
    outbox: Outbox,
    series: Series,
}

impl Guest {
    async fn pass(&self, turn: &mut Turn, last: &mut Option<Progress>) {
        let (nodes, rollouts, instances) =
            (self.context.view.borrow().nodes.clone(), self.rollouts.all(), self.instances.all());
        let by_name: BTreeMap<String, &OsInstance> =
            instances.iter().map(|instance| (instance.name_any(), &instance.object)).collect();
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
            for notice in own.iter().filter_map(|member| progress.record(&os.spec, *member, last.as_ref())) {
                self.outbox.post(&self.context.guest, &os.object, notice);
            }
            let refusal = os.flaw.clone().or_else(|| planner::objection(os, &all));
            match refusal.or_else(|| planner::missed_window(&os.spec, &own, Utc::now())) {
                Some(cause) => {
                    _ = objection.get_or_insert(format!("OS {} cannot run: {cause}.", Key::of(&os.metadata)))
                }
                None => self.advance(os, &own, turn).await,
            }
        }
        turn.verdict = Some(progress.verdict(objection));
        self.series.replace(progress.counts().map(|(state, count)| NODES.sample(&[state], count as f64)));
        *last = Some(progress);
    }

    async fn forget_node(&self, name: &str, instance: &OsInstance) -> Result<bool, Error> {
        let guest = &self.context.guest;
        // The instance's watch may be ahead of the nodes'.
        if guest.find_metadata::<IgnoredAny>(&path::object::<Node>(&Key::new("", name))).await?.is_some() {
            return Ok(false);
        }
        write::delete(guest, instance).await.map(|()| true)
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
                match member.wait_for_modules(self.module_patience, self.started, now) {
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
}

fn label_for(instance: &OsInstance) -> &'static str {
    if instance.spec.nodestatus == CONFIG { CONFIGURING } else { UPGRADING }
}
