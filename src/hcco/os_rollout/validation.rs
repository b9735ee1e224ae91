//! Why a rollout cannot run. No I/O.

use chrono::{DateTime, Utc};
use plimsoll_api::os_rollout::{CONFIG, ConfigSet, Os, OsSpec, ROLLBACK, UPGRADE};

use super::member::{Member, SELECT_ALL, selector};
use super::window::{InvalidWindow, opens_in};
use crate::k8s::{Key, Observed};
use crate::message::count;

/// Each message continues "OS … cannot run: ".
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidRollout {
    #[error("{0}")]
    Undecodable(String),
    #[error("OS {0} selects the same nodes")]
    Overlaps(Key),
    #[error("its maxunavailable is below 1")]
    MaxUnavailable,
    #[error("it has no osversion")]
    NoOsVersion,
    #[error("it names no image for its imagetype")]
    NoImage,
    #[error("it has configs with no version, which would never be applied")]
    UnversionedConfigs,
    #[error("its opstype is not upgrade, config or rollback")]
    OpsType,
    #[error(transparent)]
    Window(#[from] InvalidWindow),
    #[error("its timewindow has ended, with {} still to do", count(*.nodes, "node"))]
    WindowEnded { nodes: usize },
}

/// `all` holds every rollout, including `os`. `members` are those that belong to `os`.
pub fn validate(
    os: &Observed<Os>,
    all: &[&Os],
    members: &[Member],
    now: DateTime<Utc>,
) -> Result<(), InvalidRollout> {
    if let Some(error) = &os.decode_error {
        return Err(InvalidRollout::Undecodable(error.clone()));
    }
    if let Some(other) = all.iter().find(|other| overlaps(os, other)) {
        return Err(InvalidRollout::Overlaps(Key::of(&other.metadata)));
    }
    let spec = &os.spec;
    validate_spec(spec)?;
    let has_window_ended = opens_in(spec.timewindow.as_ref(), now)?.is_none();
    let nodes = members.iter().filter(|member| member.is_outdated(spec) && !member.holds_slot()).count();
    if has_window_ended && nodes > 0 {
        return Err(InvalidRollout::WindowEnded { nodes });
    }
    Ok(())
}

fn overlaps(os: &Os, other: &Os) -> bool {
    let ours = selector(&os.spec);
    let theirs = selector(&other.spec);
    let selects_same_nodes = ours == theirs || ours == SELECT_ALL || theirs == SELECT_ALL;
    selects_same_nodes && Key::of(&os.metadata) != Key::of(&other.metadata)
}

fn validate_spec(spec: &OsSpec) -> Result<(), InvalidRollout> {
    if spec.maxunavailable < 1 {
        return Err(InvalidRollout::MaxUnavailable);
    }
    if spec.osversion.is_empty() {
        return Err(InvalidRollout::NoOsVersion);
    }
    let image = if spec.imagetype == "disk" { &spec.imageurl } else { &spec.containerimage };
    if spec.opstype == UPGRADE && (spec.imagetype.is_empty() || image.is_empty()) {
        return Err(InvalidRollout::NoImage);
    }
    if lacks_version(&spec.sysconfigs) || lacks_version(&spec.upgradeconfigs) {
        return Err(InvalidRollout::UnversionedConfigs);
    }
    if ![UPGRADE, ROLLBACK, CONFIG].contains(&spec.opstype.as_str()) {
        return Err(InvalidRollout::OpsType);
    }
    Ok(())
}

fn lacks_version(set: &ConfigSet) -> bool {
    set.version.is_empty() && !set.configs.is_empty()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::guest::SlimNode;

    /// A valid upgrade, but for one field.
    fn os(name: &str, field: &str, value: Value) -> Observed<Os> {
        let mut spec = json!({
            "opstype": "upgrade",
            "osversion": "new",
            "imagetype": "docker",
            "containerimage": "os:new",
            "maxunavailable": 1,
        });
        spec[field] = value;
        let os = json!({"metadata": {"namespace": "ns", "name": name}, "spec": spec});
        Observed::decode(os.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn an_invalid_rollout_is_refused_with_its_cause() {
        let node = SlimNode::default();
        let members = [Member { node: &node, instance: None }];
        let other = os("other", "nodeselector", json!("gpu"));
        let past = json!({"starttime": "1960-01-01 00:00:00", "endtime": "1960-01-02 00:00:00"});
        for (field, value, expected) in [
            ("opstype", json!("rollback"), None),
            ("opstype", json!("reinstall"), Some(InvalidRollout::OpsType)),
            ("nodeselector", json!("gpu"), Some(InvalidRollout::Overlaps(Key::new("ns", "other")))),
            ("nodeselector", json!("all-label"), Some(InvalidRollout::Overlaps(Key::new("ns", "other")))),
            ("maxunavailable", json!(0), Some(InvalidRollout::MaxUnavailable)),
            ("osversion", json!(""), Some(InvalidRollout::NoOsVersion)),
            ("imagetype", json!("disk"), Some(InvalidRollout::NoImage)),
            ("sysconfigs", json!({"configs": [{}]}), Some(InvalidRollout::UnversionedConfigs)),
            ("timewindow", json!({"starttime": "noon"}), Some(InvalidRollout::Window(InvalidWindow))),
            ("timewindow", past, Some(InvalidRollout::WindowEnded { nodes: 1 })),
        ] {
            let os = os("os", field, value);
            let validated = validate(&os, &[&os.object, &other.object], &members, DateTime::UNIX_EPOCH);
            assert_eq!(validated.err(), expected, "{field}");
        }
    }
}
