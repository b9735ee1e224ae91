//! Runs a Job once for each release, although the cluster deletes it when it has finished.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::health;
use crate::k8s::apply::ObjectId;
use crate::k8s::{Client, Key, last_state};

/// How far each of one payload's Jobs with a `ttlSecondsAfterFinished` has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRuns {
    /// Its fingerprint.
    payload: String,
    runs: BTreeMap<String, Run>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Run {
    /// It had not finished at this resourceVersion.
    StartedAt(String),
    Succeeded,
    /// It is gone, and the API server no longer has its result.
    Unseen,
}

impl JobRuns {
    pub(super) fn get(&self, payload: &str, job: &ObjectId) -> Option<Run> {
        self.runs.get(&key(job)).filter(|_| self.payload == payload).cloned()
    }

    /// With `None`, the Job runs again once it is gone. The runs of any other payload are forgotten.
    pub(super) fn set(&mut self, payload: &str, job: &ObjectId, run: Option<Run>) {
        if self.payload != payload {
            *self = Self { payload: payload.into(), runs: BTreeMap::new() };
        }
        match run {
            Some(run) => self.runs.insert(key(job), run),
            None => self.runs.remove(&key(job)),
        };
    }
}

fn key(job: &ObjectId) -> String {
    Key::new(&job.namespace, &job.name).to_string()
}

impl Run {
    /// `None` if the Job has failed.
    pub fn of(job: &Value) -> Option<Self> {
        if health::has_succeeded(job) {
            return Some(Self::Succeeded);
        }
        let version = job["metadata"]["resourceVersion"].as_str().filter(|version| version.len() <= 64)?;
        (!health::has_ended(job)).then(|| Self::StartedAt(version.into()))
    }

    /// How the Job at `path`, which is gone, has ended. `None` if it failed, or was deleted unfinished.
    ///
    /// With a TTL of 0 no pass sees it finish, so only the API server's history can tell.
    pub async fn ended(self, client: &Client, path: &str) -> Option<Self> {
        let Self::StartedAt(version) = &self else { return Some(self) };
        match last_state(client, path, version).await {
            Some(job) => health::has_succeeded(&job).then_some(Self::Succeeded),
            None => Some(Self::Unseen),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_run_counts_only_for_its_payload_and_a_failed_one_not_at_all() {
        let job = |status| json!({"metadata": {"name": "a", "resourceVersion": "7"}, "status": status});
        assert_eq!(Run::of(&job(json!({"active": 1}))), Some(Run::StartedAt("7".into())));
        assert_eq!(Run::of(&job(json!({"succeeded": 1}))), Some(Run::Succeeded));
        assert_eq!(Run::of(&job(json!({"failed": 1}))), None);

        let (id, mut runs) = (ObjectId::of(&job(json!({}))), JobRuns::default());
        runs.set("one", &id, Some(Run::Succeeded));
        assert_eq!([runs.get("one", &id), runs.get("two", &id)], [Some(Run::Succeeded), None]);
    }
}
