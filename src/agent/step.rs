//! What a node's agent does next. It follows from the objects alone, so a restart changes nothing. No I/O.

use chrono::{DateTime, TimeDelta, Utc};
use plimsoll_api::os_rollout::{
    CONFIG, CONFIGURING, FAILURE, OsInstance, OsSpec, STAGED, UPGRADE, UPGRADING,
};

use super::host::image_request;
use crate::guest::{NodePatch, SlimNode};
use crate::text::{quote, sha256};

#[derive(Debug, PartialEq)]
pub enum Step {
    Rest,
    /// Lift our cordon, go idle, and drop the label.
    Release,
    ApplyUpgradeConfigs,
    Stage,
    Cordon,
    DrainAndActivate,
    /// The host has been told to reboot, or was about to be. This much time is left.
    AwaitReboot(TimeDelta),
    RecopySysConfigs,
    ApplySysConfigs,
    Fail(String),
}

/// Names a request in a boot: what was staged in another boot, or for another image, does not count.
pub fn attempt(node: &SlimNode, os: &OsSpec) -> String {
    format!("{} {}", request_digest(os), node.status.node_info.boot_id)
}

/// Whether the drain that allowed a reboot was for this very request, and still holds.
pub fn is_still_asked_to_reboot(node: &SlimNode, instance: &OsInstance, os: &OsSpec) -> bool {
    instance.activation().is_some_and(|(_, request, _)| request == request_digest(os))
        && node.spec.unschedulable
}

fn request_digest(os: &OsSpec) -> String {
    sha256(format!("{} {}", os.opstype, image_request(os)))[..16].to_owned()
}

/// `os` is the one that the instance names, if it exists.
pub fn next(
    node: &SlimNode,
    instance: &OsInstance,
    os: Option<&OsSpec>,
    reboot_patience: TimeDelta,
    now: DateTime<Utc>,
) -> Step {
    // An idle instance holds no configuration, so acting on a label alone would reboot unconfigured.
    if !instance.is_assigned() {
        return if NodePatch::to(node).release().is_empty() { Step::Rest } else { Step::Release };
    }
    let (spec, status, running) = (&instance.spec, &instance.status, &node.status.node_info.os_image);
    let is_config = spec.nodestatus == CONFIG;
    // A node that is going down keeps its cordon and its slot, even if its OS has been deleted.
    let going_down = instance
        .activation()
        .filter(|(_, _, boot)| *boot == node.status.node_info.boot_id && instance.mark(FAILURE).is_none());
    if let Some((time, ..)) = going_down {
        let left = reboot_patience - (now - time).abs();
        return if left > TimeDelta::zero() {
            Step::AwaitReboot(left)
        } else {
            Step::Fail("it did not reboot in time".into())
        };
    }
    let Some(os) = os else { return Step::Release };
    if instance.mark(FAILURE).is_some()
        || node.label(if is_config { CONFIGURING } else { UPGRADING }).is_none()
    {
        return Step::Rest;
    }
    if instance.activation().is_some_and(|(_, request, _)| request == request_digest(os))
        && *running != os.osversion
    {
        return Step::Fail(format!(
            "after its reboot it runs {}, not {}",
            quote(running),
            quote(&os.osversion)
        ));
    }
    match *running == os.osversion {
        _ if is_config != (os.opstype == CONFIG) => Step::Release,
        true if spec.sysconfigs.version != os.sysconfigs.version => {
            if is_config {
                Step::Release
            } else {
                Step::RecopySysConfigs
            }
        }
        true if spec.sysconfigs.version != status.sysconfigs.version => Step::ApplySysConfigs,
        true => Step::Release,
        false if is_config => Step::Fail(format!(
            "it runs {}, and the configuration is for {}",
            quote(running),
            quote(&os.osversion)
        )),
        false if spec.upgradeconfigs.version != os.upgradeconfigs.version => Step::Release,
        false if spec.upgradeconfigs.version != status.upgradeconfigs.version => Step::ApplyUpgradeConfigs,
        false if os.opstype == UPGRADE && instance.mark(STAGED) != Some(&attempt(node, os)) => Step::Stage,
        false if !node.spec.unschedulable => Step::Cordon,
        false => Step::DrainAndActivate,
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_api::os_rollout::ACTIVATED;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_label_on_an_idle_instance_only_releases() {
        let node = from_value(json!({"metadata": {"labels": {UPGRADING: ""}}})).unwrap();
        let os = from_value(json!({"opstype": "upgrade", "osversion": "new"})).unwrap();
        for (named, os) in [(json!({"namespace": "a", "name": "b"}), Some(&os)), (json!(null), None)] {
            let instance =
                from_value(json!({"spec": {"nodestatus": "idle", "namespacedname": named}})).unwrap();
            assert_eq!(next(&node, &instance, os, TimeDelta::zero(), DateTime::UNIX_EPOCH), Step::Release);
        }
    }

    #[test]
    fn a_reboot_that_never_comes_is_a_failure() {
        let node = from_value(
            json!({"metadata": {"labels": {UPGRADING: ""}}, "status": {"nodeInfo": {"bootID": "1"}}}),
        )
        .unwrap();
        let os = from_value(json!({"opstype": "upgrade", "osversion": "new"})).unwrap();
        let mark = format!("1970-01-01T00:00:00Z {}", attempt(&node, &os));
        let instance = from_value(
            json!({"metadata": {"annotations": {ACTIVATED: mark}}, "spec": {"nodestatus": "upgrade"}}),
        )
        .unwrap();
        let after = |minutes| {
            next(
                &node,
                &instance,
                Some(&os),
                TimeDelta::minutes(15),
                DateTime::UNIX_EPOCH + TimeDelta::minutes(minutes),
            )
        };
        assert_eq!(
            [after(5), after(15)],
            [Step::AwaitReboot(TimeDelta::minutes(10)), Step::Fail("it did not reboot in time".into())]
        );
    }
}
