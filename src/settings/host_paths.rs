//! Folders on a guest's nodes that differ from one distribution to the next.

use plimsoll_api::annotations::{FIRMWARE_DIR, KUBELET_ROOT_DIR};

use super::annotation::{Annotations, InvalidSetting, InvalidValue, setting};

pub const DEFAULT_FIRMWARE_DIR: &str = "/lib/firmware";

#[derive(Clone, Debug, PartialEq)]
pub struct HostPaths {
    pub firmware: Result<String, InvalidSetting>,
    pub kubelet_root: Result<String, InvalidSetting>,
}

impl HostPaths {
    pub fn parse(annotations: &Annotations) -> Self {
        let folder =
            |key, default: &str| Ok(setting(annotations, key, host_folder)?.unwrap_or(default.into()));
        Self {
            firmware: folder(FIRMWARE_DIR, DEFAULT_FIRMWARE_DIR),
            kubelet_root: folder(KUBELET_ROOT_DIR, "/var/lib/kubelet"),
        }
    }
}

/// It goes into containers' arguments, where the kubelet would expand a `$`.
fn host_folder(text: &str) -> Result<String, InvalidValue> {
    let folder = text.trim_end_matches('/');
    let is_plain = folder.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte));
    if is_plain && folder.starts_with('/') && folder.split('/').all(|part| part != "..") {
        Ok(folder.into())
    } else {
        Err(InvalidValue::Expected("an absolute path of letters, digits, '.', '_' and '-'"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_absolute_and_plain() {
        assert_eq!(host_folder("/var/lib/k0s/kubelet/"), Ok("/var/lib/k0s/kubelet".into()));
        for text in ["/", "var/lib", "/var/../etc", "/var/$(HOME)"] {
            assert!(host_folder(text).is_err(), "{text}");
        }
    }
}
