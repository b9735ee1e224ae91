//! Whether a node runs the image of an OS rollout. The controller and the agent share it. No I/O.
//!
//! A rebuilt bootc image has the same `osImage`, so such a host's agent reports what it has booted.

use plimsoll_api::os_rollout::{BOOTED_IMAGE, CONFIG, OsInstance, OsSpec, ROLLBACK};
use serde::{Deserialize, Serialize};

use super::SlimNode;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BootedImage {
    /// The Node's, when the host was asked.
    pub boot_id: String,
    /// The name under which it was pulled.
    pub image: String,
    /// Empty if the host cannot tell.
    pub digest: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ImageMatch {
    Same,
    Different,
    /// The host has not told what it runs in this boot.
    Unreported,
    /// The names agree, but the rollout has no digest to compare.
    SameName,
}

impl BootedImage {
    /// `None` for a host that is judged by `osImage` alone.
    pub fn of(instance: &OsInstance) -> Option<Self> {
        Some(serde_json::from_str(instance.mark(BOOTED_IMAGE)?).unwrap_or_default())
    }

    pub fn is_current(&self, node: &SlimNode) -> bool {
        self.boot_id == node.status.node_info.boot_id && !self.digest.is_empty()
    }
}

impl ImageMatch {
    pub fn of(node: &SlimNode, instance: Option<&OsInstance>, os: &OsSpec) -> Self {
        if node.status.node_info.os_image != os.osversion {
            return Self::Different;
        }
        let Some(booted) = instance.and_then(BootedImage::of).filter(|_| os.opstype != CONFIG) else {
            return Self::Same;
        };
        if !booted.is_current(node) {
            return Self::Unreported;
        }
        // The digest of a multi-architecture image is only in the name that it was pulled by.
        let is_booted =
            |hex: &str| [&booted.digest, &booted.image].iter().any(|text| hex_digest(text) == Some(hex));
        match wanted_digest(os) {
            // A rollback goes to the previous deployment, and its spec may still name the newer image.
            _ if os.opstype == ROLLBACK => Self::SameName,
            Some(hex) if is_booted(hex) => Self::Same,
            None if booted.image == os.containerimage => Self::SameName,
            _ => Self::Different,
        }
    }
}

fn wanted_digest(os: &OsSpec) -> Option<&str> {
    let checksum = os.checksum.trim_start_matches("sha256:");
    if checksum.is_empty() { hex_digest(&os.containerimage) } else { Some(checksum) }
}

/// From `sha256:HEX` or `NAME@sha256:HEX`.
fn hex_digest(text: &str) -> Option<&str> {
    text.rsplit('@').next()?.strip_prefix("sha256:")
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::ImageMatch::*;
    use super::*;

    #[test]
    fn a_host_that_reports_its_image_is_judged_by_it() {
        let node = from_value(json!({"status": {"nodeInfo": {"osImage": "OS", "bootID": "now"}}})).unwrap();
        let report = |boot: &str, image: &str, digest: &str| {
            Some(json!({"bootId": boot, "image": image, "digest": digest}).to_string())
        };
        let tagged = report("now", "r/os:1", "sha256:aa");
        for (report, opstype, version, image, checksum, expected) in [
            (&None, "upgrade", "OS", "r/os:1", "bb", Same),
            (&tagged, "upgrade", "OS", "r/os:1", "aa", Same),
            (&tagged, "upgrade", "OS", "r/os@sha256:aa", "", Same),
            (&tagged, "upgrade", "OS 2", "r/os:1", "aa", Different),
            (&tagged, "upgrade", "OS", "r/os:1", "sha256:bb", Different),
            (&tagged, "upgrade", "OS", "r/os:2", "", Different),
            (&tagged, "upgrade", "OS", "r/os:1", "", SameName),
            (&tagged, "rollback", "OS", "r/os:1", "aa", SameName),
            (&tagged, "config", "OS", "r/os:1", "bb", Same),
            (&report("now", "r/os@sha256:index", "sha256:aa"), "upgrade", "OS", "r/os:1", "index", Same),
            (&report("earlier", "r/os:1", "sha256:aa"), "upgrade", "OS", "r/os:1", "aa", Unreported),
            (&report("now", "", ""), "upgrade", "OS", "r/os:1", "aa", Unreported),
            (&Some("garbage".into()), "upgrade", "OS", "r/os:1", "aa", Unreported),
        ] {
            let instance = OsInstance::default().marked(BOOTED_IMAGE, report.as_deref());
            let os = json!({"opstype": opstype, "osversion": version, "containerimage": image, "checksum": checksum});
            assert_eq!(
                ImageMatch::of(&node, Some(&instance), &from_value(os.clone()).unwrap()),
                expected,
                "{report:?} {os}"
            );
        }
    }
}
