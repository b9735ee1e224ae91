//! The files that people keep beside their manifests. No I/O.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::budget::Budget;
use super::files::{Files, has_manifest_extension};
use crate::k8s::yaml;
use crate::message::quote;

/// Whether the file is to be loaded. A broken manifest is, because skipping it would prune its objects.
pub(super) fn could_be_manifest(files: &Files, path: &str) -> bool {
    let Some(Some(bytes)) = files.entries.get(path).filter(|_| !has_manifest_extension(path)) else {
        return true;
    };
    let (text, ..) = yaml::encoding_of(bytes).decode(bytes);
    starts_as_manifest(&text) || parses_as_manifest(&text)
}

/// A README or a script may quote a manifest, but does not start as one.
fn starts_as_manifest(text: &str) -> bool {
    // A manifest that was pasted with its Markdown fence is a broken one.
    let fence = usize::from(text.trim_start().starts_with("```"));
    let mut lines = text.trim_start().lines().skip(fence).map(|line| line.trim_start_matches("---").trim());
    let first = lines.find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or_default();
    let is_json = first.starts_with('{') && !first.starts_with("{{");
    is_json
        || ["apiVersion:", "kind:", "metadata:", "spec:", "data:"].iter().any(|key| first.starts_with(key))
}

fn parses_as_manifest(text: &str) -> bool {
    let Ok(documents) = Budget::new().parse(text) else { return false };
    documents.iter().any(|document| ["apiVersion", "kind"].iter().any(|key| document.get(key).is_some()))
}

/// Kustomize's file says how to build the manifests, and the files beside it may be mere patches.
pub(super) fn reject_kustomization(files: &Files, path: &str) -> Result<()> {
    let name = path.rsplit('/').next().unwrap_or(path);
    if !["kustomization.yaml", "kustomization.yml", "Kustomization"].contains(&name) {
        return Ok(());
    }
    // Flux has a resource of this name, which is a manifest like any other.
    let is_kustomize = |document: &Value| {
        document["apiVersion"].as_str().is_none_or(|version| version.starts_with("kustomize.config.k8s.io/"))
    };
    let documents = files.text(path).ok().and_then(|text| Budget::new().parse(&text).ok());
    ensure!(
        !documents.unwrap_or_default().iter().any(is_kustomize),
        "{} is for Kustomize, which Plimsoll does not run. Build the payload with \
         `mkdir built && kubectl kustomize FOLDER -o built`, and use that folder",
        quote(path)
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::payload::load::tests::{object, payload};

    #[test]
    fn only_what_is_plainly_no_manifest_is_skipped() {
        let manifest = object("v1", "ConfigMap", "b");
        let flux = object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "b");
        for (path, text, expected) in [
            ("README.md", format!("# Use\n\nApply this:\n\n```yaml\n{manifest}```\n"), Ok(1)),
            ("apply.sh", format!("#!/bin/sh\ncat <<END\n{manifest}END\n"), Ok(1)),
            ("OWNERS", "approvers: [a]".into(), Ok(1)),
            ("docs/images/logo.png", "\0\u{1}".into(), Ok(1)),
            ("b", manifest.clone(), Ok(2)),
            ("b.txt", format!("note: {}\n{manifest}", "x".repeat(100_000)), Ok(2)),
            ("b", format!("# A comment\n---\n{manifest}a: ["), Err("b: invalid YAML")),
            ("b", format!("```yaml\n{manifest}```\n"), Err("b: invalid YAML")),
            ("README.md", format!("# Use\n\n```yaml\n{manifest}```\n"), Ok(1)),
            ("values.yaml", "replicas: 1".into(), Err("values.yaml: document 1: it has no apiVersion")),
            ("kustomization.yaml", flux, Ok(2)),
            ("z/kustomization.yaml", "resources: [a.yaml]".into(), Err("kubectl kustomize")),
            ("Kustomization", "apiVersion: kustomize.config.k8s.io/v1beta1".into(), Err("for Kustomize")),
        ] {
            match (payload(&[("a.yaml", &object("v1", "ConfigMap", "a")), (path, &text)]), expected) {
                (Ok(loaded), Ok(count)) => assert_eq!(loaded.documents.len(), count, "{path}"),
                (Err(error), Err(cause)) => assert!(format!("{error:#}").contains(cause), "{error:#}"),
                (outcome, _) => panic!("{path}: {outcome:?}"),
            }
        }
    }
}
