//! Follows the sequences for one cluster's task.

use std::collections::BTreeMap;
use std::rc::Rc;

use chrono::Utc;
use tokio::time::Instant;

use super::cluster_waves::ClusterWaves;
use super::sequence::Sequence;
use crate::k8s::optional::{Followed, View};
use crate::kubelet::Minor;

pub struct FollowedWaves<'a> {
    sequences: Followed<Rc<Sequence>>,
    scope: &'a str,
    labels: BTreeMap<String, String>,
    running: Option<Minor>,
    last: ClusterWaves,
}

impl<'a> FollowedWaves<'a> {
    pub fn new(sequences: Followed<Rc<Sequence>>, scope: &'a str) -> Self {
        Self { sequences, scope, labels: BTreeMap::new(), running: None, last: ClusterWaves::default() }
    }

    /// The cluster's waves now, and when they turn stale unless they are renewed.
    pub fn read(
        &mut self,
        labels: &BTreeMap<String, String>,
        running: Option<Minor>,
    ) -> (ClusterWaves, Option<Instant>) {
        self.labels.clone_from(labels);
        self.running = running;
        let view = self.sequences.read();
        self.last = self.resolve(&view);
        let ends = view.objects.iter().filter_map(|sequence| sequence.status().valid_until);
        let time_left = ends.filter_map(|end| (end - Utc::now()).to_std().ok()).min();
        (self.last.clone(), time_left.and_then(|left| Instant::now().checked_add(left)))
    }

    fn resolve(&self, view: &View<Rc<Sequence>>) -> ClusterWaves {
        ClusterWaves::resolve(view, self.scope, &self.labels, self.running, Utc::now())
    }

    /// A renewal, or progress in a later wave, must not reconcile the whole fleet. `None` never changes.
    pub async fn changed(followed: &mut Option<Self>) {
        let Some(followed) = followed else { return std::future::pending().await };
        loop {
            followed.sequences.next_change().await;
            let view = followed.sequences.read();
            if is_news(&view, &followed.resolve(&view), &followed.last) {
                return;
            }
        }
    }
}

/// After an edit, a new message alone waits for the sequence's status, which would change it again.
/// Each message costs every cluster two writes.
fn is_news(sequences: &View<Rc<Sequence>>, waves: &ClusterWaves, last: &ClusterWaves) -> bool {
    let is_ours = |sequence: &Sequence| waves.0.iter().any(|wave| wave.sequence == sequence.name());
    match sequences.objects.iter().any(|sequence| sequence.is_edited() && is_ours(sequence)) {
        true => !waves.allows_the_same_as(last),
        false => waves != last,
    }
}

#[test]
fn an_edit_that_closes_a_wave_is_news_at_once_and_a_message_once_it_is_judged() {
    use serde_json::json;

    let waves = |open_up_to: &str, message: &str| {
        let wave = json!({"sequence": "fleet", "openUpTo": open_up_to, "message": message});
        ClusterWaves(vec![serde_json::from_value(wave).unwrap()])
    };
    for (name, observed_generation, next, expected) in [
        ("fleet", 0, waves("1.34", "a"), true),
        ("fleet", 0, waves("1.35", "b"), false),
        ("another", 0, waves("1.35", "b"), true),
        ("fleet", 1, waves("1.35", "b"), true),
        ("fleet", 1, waves("1.35", "a"), false),
    ] {
        let mut sequence = super::sequence::tests::sequence(json!([{"name": "dev"}]));
        sequence.object.metadata.name = Some(name.into());
        sequence.object.status.observed_generation = observed_generation;
        let sequences = View::of(vec![Rc::new(sequence)]);
        assert_eq!(is_news(&sequences, &next, &waves("1.35", "a")), expected, "{next:?}");
    }
}
