//! Which of a payload's documents a cluster gets. No I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::identity::reject_duplicates;
use super::{Document, Payload};
use crate::mode::FEATURE_SETS;
use crate::text::quote;

const FEATURE_GATE: (&str, &str) = ("config.openshift.io", "FeatureGate");

#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    /// Without one, nothing is filtered.
    pub profile: Option<String>,
    pub feature_set: &'static str,
    pub capabilities: Vec<String>,
}

impl Selection {
    pub fn of(&self, payload: &Payload) -> Result<Vec<Arc<Document>>> {
        let mut documents = payload.documents.clone();
        if let Some(profile) = &self.profile {
            let major = payload.version.as_ref().map(|version| version.major.to_string());
            let gates = self.gates(payload, profile, major.as_deref());
            documents.retain(|document| self.includes(document, profile, major.as_deref(), &gates));
            // A misspelt profile must not prune a whole cluster.
            ensure!(!documents.is_empty(), "no document is annotated for the profile {}", quote(profile));
        }
        reject_duplicates(&documents).map_err(|error| match self.profile {
            None => anyhow::anyhow!("{error}. If they are variants, choose a profile"),
            Some(_) => error,
        })?;
        Ok(documents)
    }

    /// Call before anything may be pruned: a misspelt capability would cost the real one's workloads.
    pub fn check_capabilities(&self, payload: &Payload) -> Result<()> {
        let named = payload
            .documents
            .iter()
            .filter_map(|document| list(document, "capability.openshift.io/name", '+'));
        let named: BTreeSet<&str> = named.flatten().collect();
        match self.capabilities.iter().find(|name| !named.contains(name.as_str())) {
            Some(name) => bail!("none of its documents names the capability {}", quote(name)),
            None => Ok(()),
        }
    }

    /// The gates that the payload's FeatureGate documents turn on for this profile and feature set.
    fn gates<'a>(&self, payload: &'a Payload, profile: &str, major: Option<&str>) -> BTreeSet<&'a str> {
        let lists = payload.documents.iter().filter(|document| {
            document.id.group_kind() == FEATURE_GATE
                && !document.status.is_null()
                && self.is_in_feature_set(document)
                && is_for_major(document, major)
        });
        // The profile's own list, or failing that the first.
        let lists = lists
            .min_by_key(|document| {
                document.annotation(&format!("include.release.openshift.io/{profile}")).is_none()
            })
            .into_iter();
        let versions = lists.filter_map(|document| document.status["featureGates"].as_array()).flatten();
        versions
            .filter_map(|version| version["enabled"].as_array())
            .flatten()
            .filter_map(|gate| gate["name"].as_str())
            .collect()
    }

    fn includes(
        &self,
        document: &Document,
        profile: &str,
        major: Option<&str>,
        gates: &BTreeSet<&str>,
    ) -> bool {
        let gates_hold = list(document, "release.openshift.io/feature-gate", ',').is_none_or(|names| {
            let holds = |name: &&str| {
                name.strip_prefix('-').map_or(gates.contains(name), |name| !gates.contains(name))
            };
            document.annotation("release.openshift.io/feature-set").is_none() && names.iter().all(holds)
        });
        let needed = list(document, "capability.openshift.io/name", '+').unwrap_or_default();
        document.annotation(&format!("include.release.openshift.io/{profile}")) == Some("true")
            && self.is_in_feature_set(document)
            && gates_hold
            && is_for_major(document, major)
            && needed.iter().all(|name| self.capabilities.iter().any(|enabled| enabled == name))
    }

    fn is_in_feature_set(&self, document: &Document) -> bool {
        let sets = list(document, "release.openshift.io/feature-set", ',');
        sets.is_none_or(|sets| {
            sets.contains(&self.feature_set) && sets.iter().all(|set| FEATURE_SETS.contains(set))
        })
    }
}

fn list<'a>(document: &'a Document, annotation: &str, separator: char) -> Option<Vec<&'a str>> {
    let items: Vec<&str> = document
        .annotation(annotation)?
        .split(separator)
        .map(str::trim)
        .filter(|item| !item.is_empty())
        .collect();
    (!items.is_empty()).then_some(items)
}

fn is_for_major(document: &Document, major: Option<&str>) -> bool {
    let Some(majors) = list(document, "release.openshift.io/major-version", ',') else { return true };
    let (refused, wanted): (Vec<&str>, Vec<&str>) =
        majors.into_iter().partition(|item| item.starts_with('-'));
    let matches = |major: &str| {
        (wanted.is_empty() || wanted.contains(&major)) && !refused.iter().any(|item| &item[1..] == major)
    };
    (document.id.is_definition() || document.id.group_kind() == FEATURE_GATE) && major.is_none_or(matches)
}
