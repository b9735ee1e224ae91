//! One look at an object after it has been applied. No I/O.

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;

use super::document::{CLUSTER_OPERATOR, JOB};
use super::{Document, Obstacle, Phase};

const DEGRADED_PATIENCE: TimeDelta = TimeDelta::minutes(40);

fn condition<'a>(live: &'a Value, type_: &str) -> &'a Value {
    live["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| condition["type"] == type_)
        .unwrap_or(&Value::Null)
}

pub fn is(live: &Value, type_: &str, status: &str) -> bool {
    condition(live, type_)["status"] == status
}

/// Nothing in an obstacle is the guest's own text.
pub fn check(document: &Document, live: &Value, phase: Phase, now: DateTime<Utc>) -> Result<(), Obstacle> {
    let fail = |reason, cause: &str| Err(Obstacle::failure(reason, document, cause));
    let is_terminating = !live["metadata"]["deletionTimestamp"].is_null();
    let count = |field: &str| live["status"][field].as_u64().unwrap_or(0);
    match document.id.group_kind() {
        CLUSTER_OPERATOR => check_operator(document, live, phase, now),
        _ if document.id.is_definition() && !is(live, "Established", "True") => {
            fail("UpdatePayloadResourceInvalid", "it is not established")
        }
        _ if phase == Phase::Install => Ok(()),
        ("apps", "Deployment" | "DaemonSet") if is_terminating => {
            fail("WorkloadNotAvailable", "it is being deleted")
        }
        ("apps", "Deployment") if is(live, "ReplicaFailure", "True") => {
            fail("WorkloadNotProgressing", "it cannot create its pods")
        }
        ("apps", "Deployment") if is(live, "Available", "False") && is(live, "Progressing", "False") => {
            fail("WorkloadNotAvailable", "it is neither available nor progressing")
        }
        ("apps", "Deployment") if condition(live, "Progressing")["reason"] == "ProgressDeadlineExceeded" => {
            fail("WorkloadNotProgressing", "it has exceeded its progress deadline")
        }
        JOB if is(live, "Complete", "True") => Ok(()),
        JOB if is(live, "Failed", "True")
            || count("active") + count("succeeded") == 0 && count("failed") > 0 =>
        {
            fail("WorkloadNotAvailable", "it has failed")
        }
        JOB if phase == Phase::Update
            && (count("active") > 0
                || count("succeeded") < live["spec"]["completions"].as_u64().unwrap_or(1)) =>
        {
            Err(Obstacle::wait(document, "it has not finished"))
        }
        _ => Ok(()),
    }
}

fn check_operator(
    document: &Document,
    live: &Value,
    phase: Phase,
    now: DateTime<Utc>,
) -> Result<(), Obstacle> {
    let Some(expected) = document.status["versions"].as_array().filter(|versions| !versions.is_empty())
    else {
        return Err(Obstacle::failure(
            "UpdatePayloadResourceInvalid",
            document,
            "its manifest has no status.versions",
        ));
    };
    let reported = live["status"]["versions"].as_array().map_or(&[][..], Vec::as_slice);
    let degraded_since = condition(live, "Degraded")["lastTransitionTime"]
        .as_str()
        .and_then(|time| time.parse::<DateTime<Utc>>().ok());
    match (is(live, "Available", "True"), is(live, "Degraded", "False")) {
        (false, _) => Err(Obstacle::failure("ClusterOperatorNotAvailable", document, "it is not available")),
        (true, is_sound) if phase == Phase::Install => {
            if !is_sound {
                tracing::warn!("{document} is degraded, which does not hold up an install");
            }
            Ok(())
        }
        (true, false) if degraded_since.is_some_and(|since| now - since > DEGRADED_PATIENCE) => {
            Err(Obstacle::failure(
                "ClusterOperatorDegraded",
                document,
                "it has been degraded for over 40 minutes",
            ))
        }
        (true, false) => Err(Obstacle::wait(document, "it is degraded")),
        _ if !expected.iter().all(|version| reported.contains(version)) => {
            Err(Obstacle::wait(document, "it does not report the release's versions yet"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn look(api_version: &str, kind: &str, status: Value) -> [&'static str; 3] {
        let manifest = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, "status": {"versions": [{"version": "2"}]}});
        let (document, now) =
            (Document::new("f", 1, manifest).unwrap(), "2026-01-01T01:00:00Z".parse().unwrap());
        [Phase::Install, Phase::Update, Phase::Reconcile].map(|phase| {
            match check(&document, &json!({"status": status}), phase, now) {
                Ok(()) => "ok",
                Err(obstacle) => obstacle.reason.unwrap_or("wait"),
            }
        })
    }

    #[test]
    fn only_an_update_waits_for_a_job() {
        assert_eq!(look("batch/v1", "Job", json!({"active": 1, "failed": 1})), ["ok", "wait", "ok"]);
        assert_eq!(
            look("batch/v1", "Job", json!({"failed": 1})),
            ["ok", "WorkloadNotAvailable", "WorkloadNotAvailable"]
        );
        assert_eq!(look("batch/v1", "Job", json!({"succeeded": 1})), ["ok"; 3]);
    }

    #[test]
    fn an_operator_must_be_available_and_after_an_install_also_sound_and_current() {
        let operator = |version: &str, degraded: &str, since: &str| {
            let degraded = json!({"type": "Degraded", "status": degraded, "lastTransitionTime": format!("2026-01-01T{since}:00Z")});
            let status = json!({"versions": [{"version": version}], "conditions": [{"type": "Available", "status": "True"}, degraded]});
            look("config.openshift.io/v1", "ClusterOperator", status)
        };
        assert_eq!(
            look("config.openshift.io/v1", "ClusterOperator", json!({})),
            ["ClusterOperatorNotAvailable"; 3]
        );
        assert_eq!(operator("2", "False", "00:00"), ["ok"; 3]);
        assert_eq!(operator("1", "False", "00:00"), ["ok", "wait", "wait"]);
        assert_eq!(operator("2", "True", "00:30"), ["ok", "wait", "wait"]);
        assert_eq!(operator("2", "True", "00:10")[1], "ClusterOperatorDegraded");
    }
}
