//! In what order a payload's documents are applied. No I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Document;
use super::document::JOB;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// No release has ever completed here.
    Install,
    /// Another release has, and this one has not.
    Update,
    /// This one has.
    Reconcile,
}

/// Documents that go one after another. A failure ends its chain.
pub type Chain<'a> = Vec<&'a Document>;
/// Chains that go side by side. Stages follow one another, and in an update a failure ends them all.
pub type Stage<'a> = Vec<Chain<'a>>;

pub fn stages(documents: &[Arc<Document>], has_run_levels: bool, phase: Phase) -> Vec<Stage<'_>> {
    let mut documents: Vec<(&str, &Document)> = documents
        .iter()
        .scan("", |level, document| {
            *level = level_and_component(&document.file).map_or(level, |(level, _)| level);
            Some((*level, &**document))
        })
        .collect();
    if !has_run_levels {
        return vec![vec![documents.into_iter().map(|(_, document)| document).collect()]];
    }
    documents.sort_by_key(|(level, _)| level.parse::<u64>().unwrap_or(0));

    // Real payloads put resources at level 05 and their CRDs at 10, so what others need goes first.
    let (mut used, mut first, mut rest) = (BTreeSet::new(), Vec::new(), Vec::new());
    let all_kinds: BTreeSet<_> = documents.iter().map(|(_, document)| document.id.group_kind()).collect();
    for (level, document) in documents {
        let is_needed_early = match (phase, document.defines()) {
            _ if document.action == super::Action::Delete => false,
            (Phase::Update, kind) => kind.is_some_and(|kind| used.contains(&kind)),
            (_, kind) => {
                kind.is_some_and(|kind| all_kinds.contains(&kind))
                    || document.id.group_kind() == ("", "Namespace")
            }
        };
        used.insert(document.id.group_kind());
        if is_needed_early { first.push(vec![document]) } else { rest.push((level, document)) }
    }

    let is_job = |document: &Document| document.id.group_kind() == JOB;
    let stages = rest.chunk_by(|(a, before), (b, after)| {
        phase != Phase::Update || a == b && !is_job(before) && !is_job(after)
    });
    let stages = stages.map(|stage| {
        let chains =
            stage.chunk_by(|(_, a), (_, b)| level_and_component(&a.file) == level_and_component(&b.file));
        chains.map(|chain| chain.iter().map(|(_, document)| *document).collect()).collect()
    });
    [first].into_iter().chain(stages).collect()
}

/// From `0000_<level>_<component>_*`.
fn level_and_component(path: &str) -> Option<(&str, &str)> {
    let (level, rest) = path.rsplit('/').next()?.strip_prefix("0000_")?.split_once('_')?;
    let (component, _) = rest.split_once('_')?;
    let is_valid =
        level.parse::<u64>().is_ok() && component.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    is_valid.then_some((level, component))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::payload::load::tests::{object, payload};

    fn order(phase: Phase) -> String {
        let definition = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "crd")
            + "spec: {group: x.io, names: {kind: X}}";
        let loaded = payload(&[
            ("0000_05_a_1.yaml", &object("x.io/v1", "X", "x")),
            ("0000_10_a_1.yaml", &definition),
            ("0000_50_a_1.yaml", &object("v1", "ConfigMap", "a1")),
            ("0000_50_a_2.yaml", &object("v1", "ConfigMap", "a2")),
            ("0000_50_b_1.yaml", &object("v1", "ConfigMap", "b1")),
            ("0000_50_b_2.yaml", &object("batch/v1", "Job", "job")),
            ("0000_50_c_1.yaml", &object("v1", "ConfigMap", "c1")),
        ]);
        let names = |chain: &Chain| Vec::from_iter(chain.iter().map(|document| &*document.id.name)).join(">");
        let documents = loaded.unwrap().documents;
        Vec::from_iter(
            stages(&documents, true, phase)
                .iter()
                .map(|stage| Vec::from_iter(stage.iter().map(names)).join(" ")),
        )
        .join(" | ")
    }

    #[test]
    fn an_install_ignores_levels_and_an_update_follows_them_with_jobs_as_barriers() {
        assert_eq!(order(Phase::Install), "crd | x a1>a2 b1>job c1");
        assert_eq!(order(Phase::Update), "crd | x | a1>a2 b1 | job | c1");
    }
}
