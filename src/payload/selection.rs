//! Which of a payload's documents a cluster gets. No I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::identity::reject_duplicates;
use super::{Document, Payload};
use crate::message::quote;

const FEATURE_GATE: (&str, &str) = ("config.openshift.io", "FeatureGate");
const CAPABILITY: &str = "capability.openshift.io/name";
const FEATURE_SET: &str = "release.openshift.io/feature-set";

#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    /// Without one, nothing is filtered.
    pub profile: Option<String>,
    pub feature_set: &'static str,
    pub capabilities: Vec<String>,
}

impl Selection {
    /// OpenShift's feature sets. A document that names any other is left out.
    pub const FEATURE_SETS: [&'static str; 5] =
        ["Default", "TechPreviewNoUpgrade", "DevPreviewNoUpgrade", "CustomNoUpgrade", "OKD"];

    pub fn of(&self, payload: &Payload) -> Result<Vec<Arc<Document>>> {
        let mut documents = payload.documents.clone();
        if let Some(profile) = &self.profile {
            let major = payload.version.as_ref().map(|version| version.major.to_string());
            let gates = self.enabled_gates(payload, profile, major.as_deref());
            documents.retain(|document| self.includes(document, profile, major.as_deref(), &gates));
            // A misspelt profile must not prune a whole cluster.
            ensure!(!documents.is_empty(), "no document is annotated for the profile {}", quote(profile));
        }
        match reject_duplicates(&documents) {
            Ok(()) => Ok(documents),
            Err(error) if self.profile.is_none() => bail!("{error}. If they are variants, choose a profile"),
            Err(error) => Err(error),
        }
    }

    /// Call before anything may be pruned: a misspelt capability would prune the real one's workloads.
    pub fn check_capabilities(&self, payload: &Payload) -> Result<()> {
        let named: BTreeSet<&str> = payload
            .documents
            .iter()
            .flat_map(|document| annotation_items(document, CAPABILITY, '+'))
            .collect();
        match self.capabilities.iter().find(|name| !named.contains(name.as_str())) {
            Some(name) => bail!("none of its documents names the capability {}", quote(name)),
            None => Ok(()),
        }
    }

    /// The gates that the payload's FeatureGate documents turn on for this profile and feature set.
    fn enabled_gates<'a>(
        &self,
        payload: &'a Payload,
        profile: &str,
        major: Option<&str>,
    ) -> BTreeSet<&'a str> {
        let candidates = payload.documents.iter().filter(|document| {
            document.id.group_kind() == FEATURE_GATE
                && !document.status.is_null()
                && self.is_in_feature_set(document)
                && is_for_major(document, major)
        });
        // The profile's own, or failing that the first.
        match candidates.min_by_key(|document| profile_annotation(document, profile).is_none()) {
            Some(document) => enabled_in(&document.status),
            None => BTreeSet::new(),
        }
    }

    fn includes(
        &self,
        document: &Document,
        profile: &str,
        major: Option<&str>,
        gates: &BTreeSet<&str>,
    ) -> bool {
        profile_annotation(document, profile) == Some("true")
            && self.is_in_feature_set(document)
            && passes_gates(document, gates)
            && is_for_major(document, major)
            && self.has_capabilities_for(document)
    }

    fn is_in_feature_set(&self, document: &Document) -> bool {
        let sets = annotation_items(document, FEATURE_SET, ',');
        let are_known = sets.iter().all(|set| Self::FEATURE_SETS.contains(set));
        sets.is_empty() || (are_known && sets.contains(&self.feature_set))
    }

    fn has_capabilities_for(&self, document: &Document) -> bool {
        let needed = annotation_items(document, CAPABILITY, '+');
        needed.iter().all(|name| self.capabilities.iter().any(|enabled| enabled == name))
    }
}

fn profile_annotation<'a>(document: &'a Document, profile: &str) -> Option<&'a str> {
    document.annotation(&format!("include.release.openshift.io/{profile}"))
}

/// Empty if the annotation is missing.
fn annotation_items<'a>(document: &'a Document, annotation: &str, separator: char) -> Vec<&'a str> {
    let text = document.annotation(annotation).unwrap_or_default();
    text.split(separator).map(str::trim).filter(|item| !item.is_empty()).collect()
}

/// The gates that a FeatureGate's status lists as enabled, in any version.
fn enabled_in(status: &Value) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    for version in status["featureGates"].as_array().into_iter().flatten() {
        let gates = version["enabled"].as_array().into_iter().flatten();
        names.extend(gates.filter_map(|gate| gate["name"].as_str()));
    }
    names
}

/// Each named gate must be on, or with a `-` off. A document that names a feature set too is left out.
fn passes_gates(document: &Document, enabled: &BTreeSet<&str>) -> bool {
    let requirements = annotation_items(document, "release.openshift.io/feature-gate", ',');
    if requirements.is_empty() {
        return true;
    }
    let are_met = requirements.into_iter().all(|requirement| match requirement.strip_prefix('-') {
        Some(gate) => !enabled.contains(gate),
        None => enabled.contains(requirement),
    });
    are_met && document.annotation(FEATURE_SET).is_none()
}

/// Only a CRD or a FeatureGate may name major versions. One with a `-` is excluded.
fn is_for_major(document: &Document, major: Option<&str>) -> bool {
    let majors = annotation_items(document, "release.openshift.io/major-version", ',');
    if majors.is_empty() {
        return true;
    }
    if !document.id.is_definition() && document.id.group_kind() != FEATURE_GATE {
        return false;
    }
    let Some(major) = major else { return true };
    let is_excluded = majors.iter().any(|item| item.strip_prefix('-') == Some(major));
    let only_excludes = majors.iter().all(|item| item.starts_with('-'));
    !is_excluded && (only_excludes || majors.contains(&major))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const INCLUDE: &str = "include.release.openshift.io/hosted";
    const GATE: &str = "release.openshift.io/feature-gate";
    const MAJOR: &str = "release.openshift.io/major-version";
    const CONFIG_MAP: (&str, &str) = ("v1", "ConfigMap");
    const CRD: (&str, &str) = ("apiextensions.k8s.io/v1", "CustomResourceDefinition");

    fn selection() -> Selection {
        Selection {
            profile: Some("hosted".into()),
            feature_set: "Default",
            capabilities: vec!["Console".into()],
        }
    }

    /// An object named `a` that is in the profile, unless `annotations` say otherwise.
    fn document((api_version, kind): (&str, &str), annotations: &[(&str, &str)]) -> Arc<Document> {
        let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}});
        object["metadata"]["annotations"][INCLUDE] = json!("true");
        for &(name, value) in annotations {
            object["metadata"]["annotations"][name] = json!(value);
        }
        Arc::new(Document::new("f.yaml", 1, object).unwrap())
    }

    fn feature_gate(profile_annotation: &str, enabled: &str) -> Arc<Document> {
        let mut object = json!({"apiVersion": "config.openshift.io/v1", "kind": "FeatureGate"});
        object["metadata"]["name"] = json!("cluster");
        object["metadata"]["annotations"][profile_annotation] = json!("true");
        object["status"]["featureGates"] = json!([{"enabled": [{"name": enabled}]}]);
        Arc::new(Document::new("gates.yaml", 1, object).unwrap())
    }

    fn payload(documents: Vec<Arc<Document>>) -> Payload {
        Payload { version: Some(semver::Version::new(4, 21, 0)), documents, ..Payload::default() }
    }

    fn is_selected(document: Arc<Document>) -> bool {
        let other_profile = feature_gate("include.release.openshift.io/other", "Off");
        let payload = payload(vec![other_profile, feature_gate(INCLUDE, "On"), document]);
        selection().of(&payload).unwrap().iter().any(|selected| selected.id.name == "a")
    }

    #[test]
    fn each_annotation_filters() {
        for (kind, annotation, value, expected) in [
            (CONFIG_MAP, INCLUDE, "true", true),
            (CONFIG_MAP, INCLUDE, "false", false),
            (CONFIG_MAP, FEATURE_SET, "", true),
            (CONFIG_MAP, FEATURE_SET, "OKD, Default", true),
            (CONFIG_MAP, FEATURE_SET, "OKD", false),
            (CONFIG_MAP, FEATURE_SET, "Default,Unknown", false),
            (CONFIG_MAP, GATE, "On,-Off", true),
            (CONFIG_MAP, GATE, "On,Off", false),
            (CONFIG_MAP, GATE, "-On", false),
            (CONFIG_MAP, CAPABILITY, "Console", true),
            (CONFIG_MAP, CAPABILITY, "Console+Insights", false),
            (CONFIG_MAP, MAJOR, "4", false),
            (CRD, MAJOR, "4,5", true),
            (CRD, MAJOR, "5", false),
            (CRD, MAJOR, "-5", true),
            (CRD, MAJOR, "4,-4", false),
        ] {
            assert_eq!(is_selected(document(kind, &[(annotation, value)])), expected, "{annotation}={value}");
        }
    }

    #[test]
    fn a_document_may_not_name_both_a_gate_and_a_feature_set() {
        assert!(!is_selected(document(CONFIG_MAP, &[(GATE, "On"), (FEATURE_SET, "Default")])));
    }

    #[test]
    fn variants_need_a_profile_that_matches() {
        let variants = payload(vec![document(CONFIG_MAP, &[]), document(CONFIG_MAP, &[(INCLUDE, "false")])]);
        assert_eq!(selection().of(&variants).unwrap().len(), 1);
        for (profile, expected) in [
            (None, ". If they are variants, choose a profile"),
            (Some("typo"), "no document is annotated for the profile \"typo\""),
        ] {
            let other = Selection { profile: profile.map(str::to_owned), ..selection() };
            let error = other.of(&variants).unwrap_err().to_string();
            assert!(error.ends_with(expected), "{error}");
        }
    }

    #[test]
    fn a_capability_must_be_named_by_some_document() {
        let naming = |names: &str| payload(vec![document(CONFIG_MAP, &[(CAPABILITY, names)])]);
        assert!(selection().check_capabilities(&naming("Insights+Console")).is_ok());
        let error = selection().check_capabilities(&naming("Insights")).unwrap_err();
        assert_eq!(error.to_string(), "none of its documents names the capability \"Console\"");
    }
}
