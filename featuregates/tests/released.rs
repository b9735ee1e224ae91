//! Uses every public item of release 0.1.0, as a crate that depends on it may.
//!
//! If this stops compiling or fails, the change breaks such crates. Mend the change, not this file.
#![allow(clippy::type_complexity, reason = "signatures are spelled out to pin them")]

use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::str::FromStr;

use plimsoll_featuregates::{FeatureGates, FeatureSet, Gate, ParseError, parse_go_bool};

macro_rules! implements {
    ($name:ident: $($bound:ident),+) => {{
        fn check<T: Send + Sync + Unpin $(+ $bound)+>() {}
        check::<$name>();
    }};
}

/// In their released order, which `Ord`, `as` and `Gate::ALL` all show.
const RELEASED: [(Gate, &str); 5] = [
    (Gate::MinimumKubeletVersion, "MinimumKubeletVersion"),
    (Gate::ReleasePayload, "ReleasePayload"),
    (Gate::OSRollout, "OSRollout"),
    (Gate::KernelModules, "KernelModules"),
    (Gate::SharedVolumes, "SharedVolumes"),
];

#[test]
fn gate() {
    implements!(Gate: Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display);
    const NAME: &str = Gate::OSRollout.name();
    assert_eq!(NAME, "OSRollout");

    let all: &'static [Gate] = Gate::ALL;
    let name_of: fn(Gate) -> &'static str = Gate::name;
    let parse: fn(&str) -> Result<Gate, ParseError> = Gate::from_str;
    for (position, (gate, name)) in RELEASED.into_iter().enumerate() {
        assert_eq!(all[position], gate);
        assert_eq!(gate as usize, position);
        assert_eq!(name_of(gate), name);
        assert_eq!(gate.to_string(), name);
        assert_eq!(parse(name), Ok(gate));
    }
}

#[test]
fn feature_set() {
    implements!(FeatureSet: Clone, Copy, Debug, Default, PartialEq, Eq);
    let parse: fn(&str) -> Result<FeatureSet, ParseError> = FeatureSet::from_str;
    assert_eq!(FeatureSet::default(), FeatureSet::Default);
    for name in ["", "Default", "CustomNoUpgrade"] {
        assert_eq!(parse(name), Ok(FeatureSet::Default));
    }
    assert_eq!(parse("TechPreviewNoUpgrade"), Ok(FeatureSet::TechPreviewNoUpgrade));
}

#[test]
fn parse_error() {
    implements!(ParseError: Clone, Debug, PartialEq, Eq, Display, Error);
    let parse = |list: &str| FeatureGates::parse(FeatureSet::Default, list);
    assert_eq!(parse("OSRollout"), Err(ParseError::MissingValue(String::from("OSRollout"))));
    assert_eq!(parse("OSRollout=yes"), Err(ParseError::InvalidValue(String::from("OSRollout=yes"))));
    assert_eq!(parse("Nope=true"), Err(ParseError::UnknownGate(String::from("Nope"))));
    assert_eq!(FeatureSet::from_str("Nope"), Err(ParseError::UnknownFeatureSet(String::from("Nope"))));
}

#[test]
fn feature_gates() {
    implements!(FeatureGates: Clone, Debug, Default, PartialEq, Eq, Display);
    let parse: fn(FeatureSet, &str) -> Result<FeatureGates, ParseError> = FeatureGates::parse;
    let is_enabled: fn(&FeatureGates, Gate) -> bool = FeatureGates::is_enabled;
    let gates: FeatureGates = [Gate::OSRollout, Gate::MinimumKubeletVersion].into_iter().collect();
    let enabled: Vec<Gate> = gates.enabled().collect();
    assert_eq!(enabled, [Gate::MinimumKubeletVersion, Gate::OSRollout]);
    assert!(is_enabled(&gates, Gate::OSRollout));
    assert!(!is_enabled(&FeatureGates::default(), Gate::OSRollout));
    assert_eq!(gates.to_string(), "MinimumKubeletVersion=true,OSRollout=true");
    assert_eq!(parse(FeatureSet::Default, "AllAlpha=false,AllBeta=false"), Ok(FeatureGates::default()));
    assert_eq!(parse(FeatureSet::TechPreviewNoUpgrade, "OSRollout=true"), Ok(gates));
}

#[test]
fn go_bool() {
    let parse: fn(&str) -> Option<bool> = parse_go_bool;
    assert_eq!(parse("T"), Some(true));
    assert_eq!(parse("0"), Some(false));
    assert_eq!(parse("yes"), None);
}
