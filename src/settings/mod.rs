//! One cluster's settings, resolved from its fields and annotations. No I/O.

mod annotation;
mod duration;
mod guest;
mod notices;
mod pause;
mod release;

use plimsoll_api::Version;
use plimsoll_api::annotations::{
    ENFORCEMENT, EXCLUDE_POOLS, GUEST_FEATURES, MINIMUM_KUBELET_VERSION, SKEW_POLICY,
};

pub use self::annotation::{Annotations, InvalidSetting};
use self::annotation::{InvalidValue, items, setting};
pub use self::duration::period;
pub use self::guest::{GuestSettings, census_settings, is_same_guest};
pub use self::notices::Notice;
pub use self::pause::Pause;
pub use self::release::{ReleaseSettings, feature_set};
use crate::kubelet::{SkewPolicy, floor};

const OPT_INS: &[&str] = &["OSRollout", "KernelModules", "SharedVolumes"];

/// Each part fails alone, so that one typing error leaves the others usable.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub floor: Result<Option<Version>, InvalidSetting>,
    pub guest: Result<GuestSettings, InvalidSetting>,
    pub skew_policy: Result<Option<SkewPolicy>, InvalidSetting>,
    pub enforcement: Result<Option<Enforcement>, InvalidSetting>,
    pub release: Result<Option<ReleaseSettings>, InvalidSetting>,
    /// The known names in the list, whatever else it holds: one typing error must not withdraw the rest.
    guest_features: Vec<&'static str>,
    guest_features_error: Option<InvalidSetting>,
}

/// The settings that standalone mode keeps in a spec. Beside HyperShift, none of these is ours.
#[derive(Default)]
pub struct Fields<'a> {
    pub floor: Option<&'a str>,
    pub release_image: &'a str,
    pub pull_secret: &'a str,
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

    pub fn parse(text: &str) -> Result<Self, InvalidValue> {
        let mut all = [Self::Deny, Self::Warn, Self::Off].into_iter();
        all.find(|action| action.name().eq_ignore_ascii_case(text))
            .ok_or(InvalidValue::Expected("Deny, Warn or Off"))
    }
}

impl Settings {
    pub fn parse(fields: &Fields, annotations: &Annotations) -> Self {
        let floors = [fields.floor, annotations.get(MINIMUM_KUBELET_VERSION).map(String::as_str)];
        let floor = floors.into_iter().flatten().find(|text| !text.trim().is_empty());
        let features = annotations.get(GUEST_FEATURES).map_or("", String::as_str);
        let is_listed = |name: &&str| items(features).any(|item| item == *name);
        Self {
            floor: floor.map(floor::parse).transpose().map_err(InvalidSetting::Floor),
            guest: GuestSettings::parse(annotations),
            skew_policy: setting(annotations, SKEW_POLICY, |text| Ok(text.parse()?)),
            enforcement: setting(annotations, ENFORCEMENT, Enforcement::parse),
            release: ReleaseSettings::parse(fields, annotations),
            guest_features: OPT_INS.iter().copied().filter(is_listed).collect(),
            guest_features_error: setting(annotations, GUEST_FEATURES, check_opt_ins).err(),
        }
    }

    /// The floor, if one is set and valid.
    pub fn valid_floor(&self) -> Option<Version> {
        *self.floor.as_ref().ok()?
    }

    /// The first unusable setting, the floor aside.
    pub fn first_error(&self) -> Option<&InvalidSetting> {
        let errors = [
            self.guest.as_ref().err(),
            self.skew_policy.as_ref().err(),
            self.enforcement.as_ref().err(),
            self.release.as_ref().err(),
            self.guest_features_error.as_ref(),
        ];
        errors.into_iter().flatten().next()
    }

    pub fn opts_in_to(&self, feature: &str) -> bool {
        self.guest_features.contains(&feature)
    }
}

/// Any text is a valid list. Past the limit on a setting's length, no pool is excluded.
pub fn excluded_pools(annotations: &Annotations) -> Vec<String> {
    let names = setting(annotations, EXCLUDE_POOLS, |list| Ok(items(list).map(Into::into).collect()));
    names.ok().flatten().unwrap_or_default()
}

fn check_opt_ins(list: &str) -> Result<(), InvalidValue> {
    if items(list).all(|item| OPT_INS.contains(&item)) {
        Ok(())
    } else {
        Err(InvalidValue::NotAnyOf(OPT_INS))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use plimsoll_api::annotations::{EXCLUDE_NODES, KUBECONFIG_SECRET, RELEASE_FEATURE_SET, SERVER};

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
            (RELEASE_FEATURE_SET, "Preview"),
            (ENFORCEMENT, "false"),
            (GUEST_FEATURES, "OSRollout,Typo"),
        ] {
            let error = parse(None, key, value).first_error().unwrap().to_string();
            assert!(error.contains(key) && error.contains(&format!("\"{value}\"")), "{error}");
        }
    }
}
