//! `spec.pausedUntil`.

use crate::harness::*;

#[test]
fn a_pause_stops_census_writes_and_its_old_census_is_not_believed_after() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let (cluster, manager) = (world.cluster("a", Some("1.32")), world.reporting_manager(&[]));
    cluster.expect(SATISFIED, "True/AsExpected");

    cluster.patch_spec(json!({"pausedUntil": "true"}));
    cluster.expect(SATISFIED, "Unknown/ReconciliationPaused");
    becomes(|| manager.metric(&["plimsoll_guest_up"]), None);
    world.set_kubelet("node", "v1.30.0");
    // Another cluster on the same guest shows that the change has been seen.
    world.cluster("witness", Some("1.32")).expect(SATISFIED, "False/KubeletTooOld");
    assert_eq!(
        (cluster.oldest(), cluster.control_plane()["status"]["oldestKubeletVersion"].clone()),
        (json!("1.33.0"), json!("1.33.0"))
    );

    let history = cluster.history();
    cluster.patch_spec(json!({"pausedUntil": null}));
    let mut verdicts = history.map(|hc| text(&condition(&hc, SATISFIED)["status"]));
    assert_eq!(verdicts.find(|status| status != "Unknown").unwrap(), "False");
}

#[test]
fn a_timed_pause_ends_by_itself() {
    let world = World::new();
    let (cluster, _manager) = (world.cluster("a", Some("1.32")), world.reporting_manager(&[]));
    cluster.patch_spec(json!({"pausedUntil": "2999-01-01T00:00:00Z"}));
    cluster.expect_saying(SATISFIED, "Unknown/ReconciliationPaused", "until 2999-01-01T00:00:00Z");
    cluster.patch_spec(json!({"pausedUntil": chrono::Utc::now() + chrono::TimeDelta::seconds(3)}));
    cluster.expect(SATISFIED, "True/NoNodes");
}
