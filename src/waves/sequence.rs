//! An UpgradeSequence, checked and ready to match clusters.

use std::collections::BTreeMap;
use std::rc::Rc;

use chrono::{DateTime, TimeDelta, Utc};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use plimsoll_api::sequence::{self as api, UpgradeSequence, UpgradeSequenceStatus, WaveStatus};

use crate::k8s::Json;
use crate::k8s::optional::{Kind, Object};
use crate::kubelet::Minor;
use crate::message::quote;

pub static UPGRADE_SEQUENCE: Kind<Rc<Sequence>> =
    Kind::new(["plimsoll.dev", "UpgradeSequence", "upgradesequences"], &["v1alpha1"], decode);

#[derive(Clone, Debug, PartialEq)]
pub struct Sequence {
    pub object: UpgradeSequence,
    /// The CRD refuses nearly all that is invalid. The error says what it has let through.
    pub waves: Result<Vec<Wave>, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wave {
    pub name: String,
    selector: Selector,
    pub soak: TimeDelta,
    max_unfinished: MaxUnfinished,
    pub approved_up_to: Option<Minor>,
    pub allow_empty: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum MaxUnfinished {
    Count(u32),
    Percent(u32),
}

fn decode(json: Json) -> Object<Rc<Sequence>> {
    let key = json.key();
    let mut object = UpgradeSequence::default();
    object.metadata.name = Some(key.name.clone());
    object.metadata.uid = json.at("metadata.uid").parse();
    object.metadata.generation = json.at("metadata.generation").number();
    object.metadata.resource_version = json.at("metadata.resourceVersion").parse();
    object.status = json.at("status").parse().unwrap_or_default();
    let sequence = match json.at("spec").parse() {
        Some(spec) => Sequence::new(UpgradeSequence { spec, ..object }),
        None => Sequence { object, waves: Err("its spec cannot be decoded".into()) },
    };
    Object { key, cluster: String::new(), facts: Rc::new(sequence) }
}

impl Sequence {
    pub fn new(object: UpgradeSequence) -> Self {
        Self { waves: object.spec.waves.iter().map(Wave::parse).collect(), object }
    }

    pub fn name(&self) -> String {
        self.object.name_any()
    }

    pub fn status(&self) -> &UpgradeSequenceStatus {
        &self.object.status
    }

    /// The position of the first wave that matches.
    pub fn wave_of(&self, labels: &BTreeMap<String, String>) -> Option<usize> {
        self.waves.iter().flatten().position(|wave| wave.selector.matches(labels))
    }

    /// Whether its status is for an earlier spec.
    pub fn is_edited(&self) -> bool {
        self.object.metadata.generation.unwrap_or_default() != self.status().observed_generation
    }

    pub fn is_stale(&self, now: DateTime<Utc>) -> bool {
        self.status().valid_until.is_none_or(|until| until <= now)
    }
}

impl Wave {
    /// A wave whose clusters all sleep is not skipped, or later waves would open every night.
    pub fn is_skipped(&self, status: &WaveStatus) -> bool {
        self.allow_empty && status.clusters == 0 && status.not_counted == 0
    }

    fn parse(wave: &api::Wave) -> Result<Self, String> {
        let invalid = |field: &str| format!("the {field} of its wave {} is invalid", quote(&wave.name));
        let soak = humantime::parse_duration(wave.soak.as_deref().unwrap_or("0s")).ok();
        let max_unfinished = match &wave.max_unfinished {
            None => Some(MaxUnfinished::Count(0)),
            Some(IntOrString::Int(count)) => u32::try_from(*count).ok().map(MaxUnfinished::Count),
            Some(IntOrString::String(share)) => {
                share.strip_suffix('%').and_then(|percent| percent.parse().ok()).map(MaxUnfinished::Percent)
            }
        };
        let approved = wave.approved_up_to.as_ref().map(|minor| minor.trim_start_matches('v').parse());
        Ok(Self {
            name: wave.name.clone(),
            selector: Selector::try_from(wave.cluster_selector.clone().unwrap_or_default())
                .map_err(|_| invalid("clusterSelector"))?,
            soak: soak.and_then(|soak| TimeDelta::from_std(soak).ok()).ok_or_else(|| invalid("soak"))?,
            max_unfinished: max_unfinished.ok_or_else(|| invalid("maxUnfinished"))?,
            approved_up_to: approved.transpose().map_err(|_| invalid("approvedUpTo"))?,
            allow_empty: wave.allow_empty,
        })
    }

    /// How many of its `clusters` must have finished for it to soak. It is never none.
    pub fn must_finish(&self, clusters: u32) -> u32 {
        let spared = match self.max_unfinished {
            MaxUnfinished::Count(count) => count,
            MaxUnfinished::Percent(percent) => clusters.saturating_mul(percent) / 100,
        };
        clusters.saturating_sub(spared).max(1)
    }

    /// By name, because an edit may have moved the wave.
    pub fn among<'a>(&self, statuses: &'a [WaveStatus]) -> Option<&'a WaveStatus> {
        statuses.iter().find(|status| status.name == self.name)
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Each wave selects the clusters whose label `env` is its name.
    pub fn sequence(mut waves: Value) -> Sequence {
        for wave in waves.as_array_mut().unwrap() {
            wave["clusterSelector"] = json!({"matchLabels": {"env": wave["name"]}});
        }
        let object = json!({"metadata": {"name": "fleet", "generation": 1}, "spec": {"waves": waves}});
        Rc::unwrap_or_clone(UPGRADE_SEQUENCE.read(&object).facts)
    }

    #[test]
    fn a_share_is_rounded_down_and_one_cluster_must_always_finish() {
        for (max_unfinished, clusters, expected) in [
            (json!(null), 4, 4),
            (json!(1), 4, 3),
            (json!(9), 4, 1),
            (json!("10%"), 9, 9),
            (json!("10%"), 10, 9),
            (json!("100%"), 10, 1),
            (json!(0), 0, 1),
        ] {
            let waves = sequence(json!([{"name": "dev", "maxUnfinished": max_unfinished}])).waves.unwrap();
            assert_eq!(waves[0].must_finish(clusters), expected, "{max_unfinished} of {clusters}");
        }
    }

    #[test]
    fn what_a_laxer_crd_lets_through_is_named() {
        for (field, value) in [("soak", "soon"), ("maxUnfinished", "ten"), ("approvedUpTo", "latest")] {
            let cause = sequence(json!([{"name": "dev", field: value}])).waves.unwrap_err();
            assert_eq!(cause, format!("the {field} of its wave \"dev\" is invalid"));
        }
    }
}
