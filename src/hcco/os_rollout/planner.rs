//! Which nodes a rollout takes next. No I/O.

use chrono::{DateTime, TimeDelta, Utc};
use plimsoll_api::kernel_modules::{NODE_MODULES, NodeModules};
use plimsoll_api::os_rollout::{
    ASSIGNED_AT, AWAITED_MODULES, CONFIG, CONFIGURING, FAILURE, NODE_SELECTOR, NamespacedName, Os,
    OsInstance, OsSpec, RELEASED_AT, ROLLBACK, SERIAL, UPGRADE, UPGRADING,
};

use super::window::opens_in;
use crate::guest::SlimNode;
use crate::k8s::Key;
use crate::text::count;

const ALL: &str = "all-label";
const UNLABELLED: &str = "no-label";

/// A node, and its OSInstance once an agent has made one.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub node: &'a SlimNode,
    pub instance: Option<&'a OsInstance>,
}

impl<'a> Member<'a> {
    pub fn mark(&self, key: &str) -> Option<&'a str> {
        self.instance?.mark(key)
    }

    fn time(&self, key: &str) -> Option<DateTime<Utc>> {
        self.mark(key)?.parse().ok()
    }

    pub fn assigned_to(&self) -> Option<Key> {
        let os = self
            .instance
            .filter(|instance| instance.is_assigned())?
            .spec
            .namespacedname
            .clone()
            .unwrap_or_default();
        Some(Key::new(os.namespace, os.name))
    }

    pub fn is_labelled(&self) -> bool {
        self.node.label(UPGRADING).or(self.node.label(CONFIGURING)).is_some()
    }

    /// Any sign of work counts, since the two watches are never quite in step.
    pub fn holds_slot(&self) -> bool {
        self.assigned_to().is_some()
            || self.is_labelled()
            || self.mark(FAILURE).or(self.mark(AWAITED_MODULES)).is_some()
    }

    fn is_unavailable(&self) -> bool {
        self.holds_slot() || !self.node.is_ready() || self.node.spec.unschedulable
    }

    pub fn is_outdated(&self, spec: &OsSpec) -> bool {
        match spec.opstype.as_str() {
            CONFIG => self
                .instance
                .is_none_or(|instance| instance.status.sysconfigs.version != spec.sysconfigs.version),
            // A node that was released in mid-reboot has the image, and not yet its configuration.
            _ => {
                let is_unconfigured = self.instance.is_some_and(|instance| {
                    instance.spec.sysconfigs.version != instance.status.sysconfigs.version
                });
                self.node.status.node_info.os_image != spec.osversion || is_unconfigured
            }
        }
    }

    pub fn belongs_to(&self, os: &Os) -> bool {
        let is_selected = match selector(&os.spec) {
            _ if self.node.label("node-role.kubernetes.io/control-plane").is_some() => false,
            ALL => true,
            UNLABELLED => self.node.label(NODE_SELECTOR).is_none(),
            value => self.node.label(NODE_SELECTOR) == Some(value),
        };
        is_selected || self.assigned_to() == Some(Key::of(&os.metadata))
    }

    fn modules(&self) -> Option<NodeModules> {
        serde_json::from_str(self.node.annotation(NODE_MODULES)?).ok()
    }

    /// The instance once the node is given to `os`.
    pub fn assigned(&self, os: &Os, now: DateTime<Utc>) -> Option<OsInstance> {
        let is_config = os.spec.opstype == CONFIG;
        let loaded = self
            .modules()
            .map(|modules| modules.loaded.join(","))
            .filter(|list| !list.is_empty() && !is_config);
        let mut instance = self
            .instance?
            .marked(ASSIGNED_AT, Some(&now.to_rfc3339()))
            .marked(AWAITED_MODULES, loaded.as_deref());
        let Key { namespace, name } = Key::of(&os.metadata);
        instance.spec.namespacedname = Some(NamespacedName { namespace, name });
        instance.spec.nodestatus = if is_config { CONFIG } else { UPGRADE }.into();
        instance.spec.sysconfigs = os.spec.sysconfigs_for_node();
        if !is_config {
            instance.spec.upgradeconfigs = os.spec.upgradeconfigs.clone();
        }
        Some(instance)
    }

    /// For a released node that had modules before: how much longer to wait, nothing, or why it has failed.
    pub fn wait_for_modules(
        &self,
        patience: TimeDelta,
        not_before: DateTime<Utc>,
        now: DateTime<Utc>,
    ) -> Result<Option<TimeDelta>, String> {
        let (Some(awaited), Some(modules)) = (self.mark(AWAITED_MODULES), self.modules()) else {
            return Ok(None);
        };
        let (info, among) = (&self.node.status.node_info, |list: &[String]| {
            awaited.split(',').find(|name| list.iter().any(|other| other == name))
        });
        let pending = match modules.boot_id == info.boot_id {
            false => awaited,
            true => match (among(&modules.unmapped), among(&modules.pending)) {
                (Some(name), _) => {
                    return Err(format!(
                        "kernel module {name} has no mapping for kernel {}",
                        info.kernel_version
                    ));
                }
                (_, Some(name)) => name,
                _ => return Ok(None),
            },
        };
        // Someone else's cordon keeps loaders away, and counts against the budget by itself.
        if self.node.spec.unschedulable {
            return Ok(None);
        }
        let left = patience - (now - self.time(RELEASED_AT).unwrap_or_default().max(not_before)).abs();
        if left > TimeDelta::zero() {
            Ok(Some(left))
        } else {
            Err(format!("kernel module {pending} was not loaded again in time"))
        }
    }
}

fn selector(spec: &OsSpec) -> &str {
    if spec.nodeselector.is_empty() { UNLABELLED } else { &spec.nodeselector }
}

/// Why `os` cannot run. `all` holds it too.
pub fn objection(os: &Os, all: &[&Os]) -> Option<String> {
    let (spec, key) = (&os.spec, Key::of(&os.metadata));
    let overlaps = |other: &&&Os| {
        Key::of(&other.metadata) != key
            && (selector(spec) == selector(&other.spec) || [spec, &other.spec].map(selector).contains(&ALL))
    };
    if let Some(other) = all.iter().find(overlaps) {
        return Some(format!("OS {} selects the same nodes", Key::of(&other.metadata)));
    }
    let image = if spec.imagetype == "disk" { &spec.imageurl } else { &spec.containerimage };
    let cause = match spec.opstype.as_str() {
        _ if spec.maxunavailable < 1 => "its maxunavailable is below 1",
        _ if spec.osversion.is_empty() => "it has no osversion",
        UPGRADE if spec.imagetype.is_empty() || image.is_empty() => "it names no image for its imagetype",
        _ if [&spec.sysconfigs, &spec.upgradeconfigs]
            .iter()
            .any(|set| set.version.is_empty() && !set.configs.is_empty()) =>
        {
            "it has configs with no version, which would never be applied"
        }
        UPGRADE | ROLLBACK | CONFIG => opens_in(spec.timewindow.as_ref(), DateTime::UNIX_EPOCH).err()?,
        _ => "its opstype is not upgrade, config or rollback",
    };
    Some(cause.into())
}

/// Why a rollout that still has nodes to take never will.
pub fn missed_window(spec: &OsSpec, members: &[Member], now: DateTime<Utc>) -> Option<String> {
    let left = members.iter().filter(|member| member.is_outdated(spec) && !member.holds_slot()).count();
    (left > 0 && opens_in(spec.timewindow.as_ref(), now) == Ok(None))
        .then(|| format!("its timewindow has ended, with {} still to do", count(left, "node")))
}

#[derive(Default)]
pub struct Plan<'a> {
    pub assign: Vec<Member<'a>>,
    /// Serial mode: the nodes of a new batch.
    pub enlist: Vec<Member<'a>>,
    /// When waiting will change the plan.
    pub review_in: Option<TimeDelta>,
}

/// `members` are those that belong to a rollout with no objection.
pub fn plan<'a>(spec: &OsSpec, members: &[Member<'a>], now: DateTime<Utc>) -> Plan<'a> {
    let is_free = |member: &&Member| {
        member.instance.is_some()
            && member.is_outdated(spec)
            && !member.holds_slot()
            && member.node.is_ready()
    };
    let mut candidates: Vec<Member> = members.iter().filter(is_free).copied().collect();
    let window = opens_in(spec.timewindow.as_ref(), now).ok().flatten();
    let Some(closed_for) = window
        .filter(|_| !candidates.is_empty() && members.iter().all(|member| member.mark(FAILURE).is_none()))
    else {
        return Plan::default();
    };
    let budget = usize::try_from(spec.maxunavailable).unwrap_or(0);
    let (mut busy, mut unavailable) = (
        members.iter().filter(|m| m.holds_slot()).count(),
        members.iter().filter(|m| m.is_unavailable()).count(),
    );
    let is_serial = spec.executionmode == "serial";
    let is_in_batch = |member: &Member| member.node.label(SERIAL).is_some();

    // A time in the future is a wrong clock, and must not stall the rollout.
    let last = members
        .iter()
        .filter_map(|member| member.time(if is_serial { RELEASED_AT } else { ASSIGNED_AT }))
        .filter(|time| *time <= now)
        .max();
    let interval = TimeDelta::seconds(spec.timeinterval.unwrap_or(15).clamp(0, 30 * 86_400));
    let resting_for =
        last.filter(|_| !(is_serial && candidates.iter().any(is_in_batch))).map(|last| last + interval - now);
    let wait = closed_for.max(resting_for.unwrap_or_default());
    if wait > TimeDelta::zero() {
        return Plan { review_in: Some(wait), ..Plan::default() };
    }
    if is_serial && !candidates.iter().any(is_in_batch) {
        candidates.truncate(if busy == 0 { budget } else { 0 });
        return Plan { enlist: candidates, ..Plan::default() };
    }
    candidates.retain(|member| {
        // Taking a node that is already cordoned makes no more unavailable.
        let after = unavailable + usize::from(!member.is_unavailable());
        let fits =
            after <= budget && if is_serial { busy == 0 && is_in_batch(member) } else { busy < budget };
        if fits {
            (busy, unavailable) = (busy + 1, after);
        }
        fits
    });
    Plan { assign: candidates, ..Plan::default() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    /// Ready, cordoned, outdated, assigned, labelled, in the batch, failed.
    fn member(
        index: usize,
        [ready, cordoned, outdated, assigned, labelled, batched, failed]: [bool; 7],
    ) -> (SlimNode, OsInstance) {
        let marks = |pairs: &[(bool, &str)]| {
            pairs
                .iter()
                .filter(|(on, _)| *on)
                .map(|(_, key)| (key.to_string(), json!("")))
                .collect::<serde_json::Map<_, _>>()
        };
        let node = json!({
            "metadata": {"name": index.to_string(), "labels": marks(&[(labelled, UPGRADING), (batched, SERIAL)])},
            "spec": {"unschedulable": cordoned},
            "status": {"nodeInfo": {"osImage": if outdated { "old" } else { "" }}, "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]},
        });
        let instance = json!({"metadata": {"annotations": marks(&[(failed, FAILURE)])}, "spec": {"nodestatus": if assigned { "upgrade" } else { "idle" }}});
        (serde_json::from_value(node).unwrap(), serde_json::from_value(instance).unwrap())
    }

    #[test]
    fn the_wait_for_modules_spares_a_cordoned_node_and_counts_no_downtime() {
        let minute = |n| DateTime::UNIX_EPOCH + TimeDelta::minutes(n);
        let wait = |cordoned: bool, started| {
            let summary = json!({"bootID": "", "pending": ["ns/gpu"]}).to_string();
            let node = json!({"metadata": {"annotations": {NODE_MODULES: summary}}, "spec": {"unschedulable": cordoned}});
            let instance = OsInstance::default().released(minute(0)).marked(AWAITED_MODULES, Some("ns/gpu"));
            let member = Member { node: &serde_json::from_value(node).unwrap(), instance: Some(&instance) };
            member.wait_for_modules(TimeDelta::minutes(10), minute(started), minute(60))
        };
        assert!(wait(false, 0).unwrap_err().contains("not loaded again in time"));
        assert_eq!(wait(false, 59), Ok(Some(TimeDelta::minutes(9))));
        assert_eq!(wait(true, 0), Ok(None));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_budget_is_never_exceeded_and_never_left_idle(
            states in prop::collection::vec([0.9, 0.1, 0.7, 0.1, 0.1, 0.3, 0.02].map(prop::bool::weighted), 0..12),
            budget in 1..5usize,
            serial: bool,
        ) {
            let objects: Vec<_> = states.iter().enumerate().map(|(index, state)| member(index, *state)).collect();
            let members: Vec<Member> = objects.iter().map(|(node, instance)| Member { node, instance: Some(instance) }).collect();
            let spec = serde_json::from_value(json!({"maxunavailable": budget, "executionmode": if serial { "serial" } else { "" }})).unwrap();
            let planned = plan(&spec, &members, DateTime::UNIX_EPOCH);
            let taken: Vec<usize> = planned.assign.iter().map(|member| member.node.name().parse().unwrap()).collect();

            let is_busy = |[.., assigned, labelled, _, failed]: [bool; 7]| assigned || labelled || failed;
            let busy = states.iter().filter(|state| is_busy(**state)).count() + taken.len();
            let down = states.iter().enumerate().filter(|(n, state)| taken.contains(n) || is_busy(**state) || !state[0] || state[1]).count();
            let (is_halted, is_free) = (states.iter().any(|state| state[6]), |state: [bool; 7]| state[0] && state[2] && !is_busy(state));
            if !taken.is_empty() {
                let at_once = if serial { 1 } else { budget };
                prop_assert!(down <= budget && busy <= at_once && !is_halted && taken.iter().all(|n| is_free(states[*n])));
            } else if !serial && !is_halted && down < budget {
                prop_assert!(!states.iter().any(|state| is_free(*state)));
            }
            prop_assert!(planned.enlist.len() <= budget);
        }
    }
}
