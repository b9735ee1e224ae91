//! Oldest kubelet → HostedControlPlane → HostedCluster.

use crate::harness::*;

fn walk_the_chain(world: &World, cluster: &Cluster) {
    assert_eq!(
        cluster.expect(SATISFIED, "False/KubeletTooOld"),
        "1 of 2 nodes runs a kubelet below 1.32.0: old (1.30.4). Upgrade it or lower the minimum."
    );
    cluster.expect(VALID, "False/InvalidConfiguration");
    assert_eq!(cluster.oldest(), "1.30.4");
    let hcp = cluster.control_plane();
    assert_eq!(hcp["spec"]["configuration"]["node"]["minimumKubeletVersion"], "1.32.0");
    assert_eq!(hcp["status"]["oldestKubeletVersion"], "1.30.4");
    assert_eq!(
        hcp["status"]["kubelets"]["apiServer"],
        world.guest.api().get("/version").unwrap()["gitVersion"].as_str().unwrap()[1..]
    );
    assert_eq!(cluster.expect_event("KubeletTooOld")["type"], "Warning");

    world.set_kubelet("old", "v1.32.0-rc.1");
    cluster.expect(SATISFIED, "True/AsExpected");
    assert_eq!(cluster.oldest(), "1.32.0");
    cluster.expect_event("AsExpected");

    world.set_kubelet("new", "v1.31.9");
    cluster.expect_saying(SATISFIED, "False/KubeletTooOld", "new (1.31.9)");
    assert_contains(
        text(&cluster.expect_event("OldestKubeletWentBackwards")["message"]),
        "from 1.32.0 back to 1.31.9",
    );

    // A violation does not block its cure.
    cluster.set_floor("v1.31");
    cluster.expect(VALID, "True/AsExpected");
    becomes(
        || cluster.control_plane()["spec"]["configuration"]["node"]["minimumKubeletVersion"].clone(),
        "v1.31",
    );
}

fn mixed_world() -> (World, Cluster) {
    let world = World::new();
    world.nodes(&[("old", "v1.30.4+k3s1"), ("new", "v1.33.1")]);
    let cluster = world.cluster("a", Some("1.32.0"));
    (world, cluster)
}

#[test]
fn in_one_process() {
    let (world, cluster) = mixed_world();
    let manager = world.reporting_manager(&[]);
    walk_the_chain(&world, &cluster);
    manager.stop();
}

#[test]
fn with_an_external_hcco() {
    let (world, cluster) = mixed_world();
    world.api().delete(&cluster.secret_path()).unwrap();
    let manager = world.manager_for_hccos(&[]);
    cluster.expect(SATISFIED, "Unknown/WaitingForCensus");
    let hcco = world.hcco(&cluster, &[]);
    walk_the_chain(&world, &cluster);
    hcco.stop();
    manager.stop();
}

#[test]
fn the_five_upstream_cases() {
    let world = World::new();
    world.nodes(&[("node", "v1.30.0")]);
    let _manager = world.reporting_manager(&[]);
    assert_eq!(
        world.cluster("no-node-object", None).expect(VALID, "True/AsExpected"),
        "Configuration passes validation"
    );

    let unset = world.cluster("not-set", None);
    unset.patch_spec(json!({"configuration": {"node": {}}}));
    unset.expect(VALID, "True/AsExpected");
    unset.expect(SATISFIED, "True/NoMinimum");

    let bogus = world.handle("bogus-with-no-census");
    bogus.create(Some("bogus"));
    bogus.expect_saying(VALID, "False/InvalidConfiguration", "\"bogus\"");
    bogus.expect(SATISFIED, "False/InvalidMinimum");

    let floored = world.cluster("floored", Some("1.30.0"));
    floored.expect(VALID, "True/AsExpected");
    world.set_kubelet("node", "v1.29.0");
    floored.expect_saying(VALID, "False/InvalidConfiguration", "below 1.30.0: node (1.29.0)");
}

#[test]
fn a_cluster_scaled_to_zero_loses_its_oldest_version() {
    let (world, cluster) = mixed_world();
    let _manager = world.reporting_manager(&[]);
    cluster.expect(SATISFIED, "False/KubeletTooOld");
    world.guest.api().delete("/api/v1/nodes").unwrap();
    cluster.expect(SATISFIED, "True/NoNodes");
    assert_eq!(
        (cluster.oldest(), cluster.control_plane()["status"]["oldestKubeletVersion"].clone()),
        (Value::Null, Value::Null)
    );
}

#[test]
fn nothing_is_written_across_a_thousand_heartbeats_and_a_restart() {
    let (world, cluster) = mixed_world();
    let manager = world.reporting_manager(&[]);
    cluster.expect(SATISFIED, "False/KubeletTooOld");

    let before = world.writes().len();

    for beat in 0..1000 {
        let ready = json!({"type": "Ready", "status": if beat % 7 == 0 { "False" } else { "True" }, "message": beat.to_string()});
        world
            .guest
            .api()
            .patch("/api/v1/nodes/old/status", &json!({"status": {"conditions": [ready]}}))
            .unwrap();
    }
    // Events come in order, so once this one shows, every heartbeat has been handled.
    world.set_kubelet("old", "v1.30.5");
    becomes(|| cluster.oldest(), "1.30.5");
    assert_eq!(world.writes()[before..].len(), 2, "{:#?}", world.writes());

    manager.stop();
    let manager = world.reporting_manager(&[]);
    becomes(|| manager.metric(&["plimsoll_guest_up"]), Some(1.0));
    world.set_kubelet("old", "v1.30.6");
    becomes(|| cluster.oldest(), "1.30.6");
    assert_eq!(world.writes()[before..].len(), 4, "{:#?}", world.writes());
    assert_eq!(world.guest.writes_by(&world.namespace).unwrap(), [""; 0]);
}

#[test]
fn status_that_someone_removes_comes_back_and_theirs_survives() {
    let (world, cluster) = mixed_world();
    let _manager = world.reporting_manager(&[]);
    cluster.expect(SATISFIED, "False/KubeletTooOld");

    let theirs = json!({"type": "Theirs", "status": "True", "reason": "R", "message": "", "lastTransitionTime": "2026-01-01T00:00:00.5Z"});
    world.api().patch(&format!("{}/status", cluster.control_plane_path()), &json!({"status": null})).unwrap();
    let wipe = json!({"status": {"oldestKubeletVersion": null, "conditions": [theirs]}});
    world.api().patch(&format!("{}/status", cluster.path()), &wipe).unwrap();
    cluster.expect(SATISFIED, "False/KubeletTooOld");
    becomes(|| cluster.control_plane()["status"]["oldestKubeletVersion"].clone(), "1.30.4");
    assert_eq!((cluster.oldest(), condition(&cluster.get(), "Theirs")), (json!("1.30.4"), &theirs));
}

#[test]
fn series_follow_the_cluster_and_vanish_with_it() {
    let (world, cluster) = mixed_world();
    let manager = world.reporting_manager(&["--log-format=json"]);
    cluster.expect(SATISFIED, "False/KubeletTooOld");
    for series in [
        &["plimsoll_kubelet_oldest_version_info", "version=\"1.30.4\""][..],
        &["plimsoll_kubelet_minimum_version_info", "version=\"1.32.0\""],
        &["plimsoll_kubelet_nodes{", "version=\"1.33.1\""],
        &["plimsoll_kubelet_nodes_below_minimum{name=\"a\",namespace="],
        &["plimsoll_hostedcluster_condition", SATISFIED, "status=\"False\""],
        &["plimsoll_guest_up"],
        &["plimsoll_feature_enabled", "MinimumKubeletVersion"],
        &["plimsoll_build_info"],
    ] {
        assert_eq!(manager.metric(series), Some(1.0), "{series:?}");
    }
    for series in ["plimsoll_guest_last_contact", "plimsoll_reconcile_total", "plimsoll_api_requests_total"] {
        assert!(manager.metric(&[series]) > Some(0.0), "{series}");
    }
    assert_eq!(manager.metric(&["process_resident_memory_bytes"]).is_some(), cfg!(target_os = "linux"));
    assert_eq!([manager.get("/healthz").unwrap(), manager.get("/readyz").unwrap()], ["ok\n", "ok\n"]);

    cluster.delete();
    becomes(|| manager.metric(&["name=\"a\""]), None);
    assert!(
        manager
            .process
            .log()
            .lines()
            .all(|line| serde_json::from_str::<Value>(line).unwrap()["level"].is_string())
    );
}

#[test]
fn with_the_gate_off_it_only_withdraws() {
    let (world, cluster) = mixed_world();
    let manager = world.reporting_manager(&[]);
    cluster.expect(SATISFIED, "False/KubeletTooOld");
    manager.stop();
    let untouched = world.cluster("untouched", Some("1.32.0"));
    let requests = || world.management.requests_by(&world.user()).unwrap();
    let (before, guest_before) = (requests().len(), world.guest.requests_by(&world.namespace).unwrap());

    let manager = Daemon::start(&mut world.manager_command());
    manager.logs("--feature-gates MinimumKubeletVersion=true");
    becomes(|| cluster.get()["status"].clone(), json!({"conditions": [], "observedGeneration": -1}));
    becomes(|| cluster.control_plane()["status"]["kubelets"].clone(), Value::Null);
    manager.stop();

    let unexpected = |request: &&String| {
        request.starts_with("watch") || request.contains("untouched") || request.starts_with("create")
    };
    assert_eq!(requests()[before..].iter().find(unexpected), None);
    assert_eq!(untouched.get()["status"], json!({"observedGeneration": -1}));
    assert_eq!(untouched.control_plane(), Value::Null);
    assert_eq!(world.guest.requests_by(&world.namespace).unwrap(), guest_before);
}
