//! A cluster's settings, parsed. Each error is a sentence that quotes the value and says what to write.

use std::collections::BTreeMap;

use http::Uri;
use plimsoll_api::Version;
use plimsoll_api::annotations::{
    CLUSTER_UID, ENFORCEMENT, EXCLUDE_NODES, GUEST_FEATURES, KUBECONFIG_SECRET, LAST_PAUSE,
    MINIMUM_KUBELET_VERSION, RELEASE_CAPABILITIES, RELEASE_FEATURE_SET, RELEASE_PROFILE, SERVER, SKEW_POLICY,
};

use crate::guest::kubeconfig::https_url;
use crate::k8s::{Key, Selector};
use crate::kubelet::{SkewPolicy, floor};
use crate::text::{printable, quote};

type Annotations = BTreeMap<String, String>;

const MAX_VALUE_BYTES: usize = 2048;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub floor: Result<Option<Version>, String>,
    pub guest: Result<GuestSettings, String>,
    pub skew_policy: Result<Option<SkewPolicy>, String>,
    pub enforcement: Result<Option<Enforcement>, String>,
    pub release: Result<Option<ReleaseSettings>, String>,
    /// The known names in the list, whatever else it holds: one typing error must not withdraw the rest.
    guest_features: Vec<&'static str>,
    guest_features_error: Option<String>,
}

/// The settings that standalone mode keeps in a spec. Beside HyperShift, none of these is ours.
#[derive(Default)]
pub(super) struct Fields<'a> {
    pub floor: Option<&'a str>,
    pub release_image: &'a str,
    pub pull_secret: &'a str,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReleaseSettings {
    pub image: String,
    pub pull_secret: Option<String>,
    pub profile: Option<String>,
    pub feature_set: &'static str,
    pub capabilities: Vec<String>,
}

/// OpenShift's feature sets, by which a payload's documents are chosen.
pub const FEATURE_SETS: [&str; 5] =
    ["Default", "TechPreviewNoUpgrade", "DevPreviewNoUpgrade", "CustomNoUpgrade", "OKD"];

pub fn feature_set(name: &str) -> Result<&'static str, String> {
    FEATURE_SETS
        .into_iter()
        .find(|known| *known == name)
        .ok_or_else(|| format!("use one of {}", FEATURE_SETS.join(", ")))
}

impl ReleaseSettings {
    fn parse(fields: &Fields, annotations: &Annotations) -> Result<Option<Self>, String> {
        let names = |list: &str| Ok(items(list).map(Into::into).collect());
        let settings = Self {
            image: printable(fields.release_image, 1024),
            pull_secret: Some(printable(fields.pull_secret, 253)).filter(|name| !name.is_empty()),
            profile: setting(annotations, RELEASE_PROFILE, |name| Ok(name.to_owned()))?,
            feature_set: setting(annotations, RELEASE_FEATURE_SET, feature_set)?.unwrap_or(FEATURE_SETS[0]),
            capabilities: setting(annotations, RELEASE_CAPABILITIES, names)?.unwrap_or_default(),
        };
        Ok((!settings.image.is_empty()).then_some(settings))
    }
}

/// What happens to a node that joins below the floor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Enforcement {
    Deny,
    Warn,
    Off,
}

impl Enforcement {
    pub fn name(self) -> &'static str {
        match self {
            Self::Deny => "Deny",
            Self::Warn => "Warn",
            Self::Off => "Off",
        }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let known = [Self::Deny, Self::Warn, Self::Off]
            .into_iter()
            .find(|action| action.name().eq_ignore_ascii_case(text));
        known.ok_or("use Deny, Warn or Off".into())
    }
}

/// How to reach the guest, and which of its nodes count.
#[derive(Clone, Debug, PartialEq)]
pub struct GuestSettings {
    /// A name, and perhaps a key.
    pub secret: Option<(String, Option<String>)>,
    pub server: Option<Uri>,
    pub exclude: Option<Selector>,
}

impl Settings {
    pub(super) fn parse(fields: &Fields, annotations: &Annotations) -> Self {
        let typed = [fields.floor, annotations.get(MINIMUM_KUBELET_VERSION).map(String::as_str)];
        let floor =
            typed.into_iter().flatten().find(|text| !text.trim().is_empty()).map(floor::parse).transpose();
        Self {
            floor: floor.map_err(|error| format!("The minimum kubelet version {error}")),
            release: ReleaseSettings::parse(fields, annotations),
            guest_features: OPT_INS
                .into_iter()
                .filter(|name| {
                    annotations.get(GUEST_FEATURES).is_some_and(|list| items(list).any(|item| item == *name))
                })
                .collect(),
            guest_features_error: setting(annotations, GUEST_FEATURES, check_opt_ins).err(),
            guest: GuestSettings::parse(annotations),
            skew_policy: setting(annotations, SKEW_POLICY, str::parse),
            enforcement: setting(annotations, ENFORCEMENT, Enforcement::parse),
        }
    }

    /// The first unusable setting, the floor aside.
    pub fn first_error(&self) -> Option<&String> {
        let Self { guest, skew_policy, enforcement, release, .. } = self;
        [guest.as_ref().err(), skew_policy.as_ref().err(), enforcement.as_ref().err(), release.as_ref().err()]
            .into_iter()
            .flatten()
            .chain(&self.guest_features_error)
            .next()
    }

    pub fn opts_in_to(&self, feature: &str) -> bool {
        self.guest_features.contains(&feature)
    }
}

impl GuestSettings {
    fn parse(annotations: &Annotations) -> Result<Self, String> {
        Ok(Self {
            secret: setting(annotations, KUBECONFIG_SECRET, secret_and_key)?,
            server: setting(annotations, SERVER, |text| https_url(text).ok_or("use an https URL".into()))?,
            exclude: setting(annotations, EXCLUDE_NODES, Selector::parse)?.flatten(),
        })
    }
}

/// An empty value is the same as none.
fn setting<T>(
    annotations: &Annotations,
    key: &str,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let Some(value) = annotations.get(key).filter(|value| !value.trim().is_empty()) else { return Ok(None) };
    let parsed = if value.len() > MAX_VALUE_BYTES {
        Err("it is longer than 2,048 bytes".into())
    } else {
        parse(value.trim())
    };
    parsed
        .map(Some)
        .map_err(|advice| format!("The annotation {key} is {}, which is invalid: {advice}.", quote(value)))
}

const OPT_INS: [&str; 3] = ["OSRollout", "KernelModules", "SharedVolumes"];

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn check_opt_ins(list: &str) -> Result<(), String> {
    items(list)
        .all(|item| OPT_INS.contains(&item))
        .then_some(())
        .ok_or_else(|| format!("use any of {}", OPT_INS.join(", ")))
}

fn secret_and_key(text: &str) -> Result<(String, Option<String>), String> {
    let (name, key) = text.split_once('/').map_or((text, None), |(name, key)| (name, Some(key)));
    let is_key = |key: &str| {
        !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let valid = Key::is_name(name) && key.is_none_or(is_key);
    valid
        .then(|| (name.into(), key.map(Into::into)))
        .ok_or("use NAME or NAME/KEY, of a Secret in the cluster's own namespace".into())
}

/// The annotations of a control plane on which its census depends.
pub fn census_settings(annotations: &Annotations) -> Annotations {
    let keys = [CLUSTER_UID, LAST_PAUSE, KUBECONFIG_SECRET, SERVER, EXCLUDE_NODES];
    keys.into_iter()
        .filter_map(|key| Some((key.into(), printable(annotations.get(key)?, MAX_VALUE_BYTES * 2))))
        .collect()
}

/// Whether two sets of a control plane's annotations lead to the same guest, as far as they can show.
pub fn is_same_guest(a: &Annotations, b: &Annotations) -> bool {
    [CLUSTER_UID, KUBECONFIG_SECRET, SERVER].iter().all(|key| a.get(*key) == b.get(*key))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(field: Option<&str>, key: &str, value: &str) -> Settings {
        Settings::parse(
            &Fields { floor: field, ..Fields::default() },
            &BTreeMap::from([(key.into(), value.into())]),
        )
    }

    #[test]
    fn the_field_outranks_the_annotation_unless_it_is_empty() {
        assert_eq!(
            parse(Some("1.31"), MINIMUM_KUBELET_VERSION, "1.30").floor,
            Ok(Some(Version::new(1, 31, 0)))
        );
        assert_eq!(parse(Some(""), MINIMUM_KUBELET_VERSION, "1.30").floor, Ok(Some(Version::new(1, 30, 0))));
    }

    #[test]
    fn a_bad_value_is_quoted_with_its_key() {
        for (key, value) in [
            (KUBECONFIG_SECRET, "other/ns/key"),
            (KUBECONFIG_SECRET, "../x"),
            (SERVER, "http://x"),
            (EXCLUDE_NODES, "a b"),
            (SKEW_POLICY, "-1"),
            (ENFORCEMENT, "false"),
            (GUEST_FEATURES, "OSRollout,Typo"),
        ] {
            let error = parse(None, key, value).first_error().cloned().unwrap();
            assert!(error.contains(key) && error.contains(&format!("\"{value}\"")), "{error}");
        }
    }
}
