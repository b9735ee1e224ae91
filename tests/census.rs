//! Which nodes count, and as what.

use crate::harness::*;

#[test]
fn excluded_nodes_do_not_count_but_always_show() {
    let world = World::new();
    world.nodes(&[("real", "v1.33.0"), ("virtual", "v1.15.2-vk-v0.0.2")]);
    let label = |value: Value| {
        world
            .guest
            .api()
            .patch("/api/v1/nodes/virtual", &json!({"metadata": {"labels": {"type": value}}}))
            .unwrap()
    };
    label(json!("virtual-kubelet"));
    let (cluster, _manager) = (world.cluster("a", Some("1.32")), world.reporting_manager(&[]));
    cluster.annotate("exclude-nodes", " ");
    cluster.expect(SATISFIED, "False/KubeletTooOld");

    cluster.annotate("exclude-nodes", "type in (virtual-kubelet)");
    cluster.expect_saying(SATISFIED, "True/AsExpected", "1 node excluded");
    assert_eq!(cluster.oldest(), "1.33.0");
    label(Value::Null);
    cluster.expect_saying(SATISFIED, "False/KubeletTooOld", "virtual (1.15.2)");

    cluster.annotate("exclude-nodes", "type is virtual");
    cluster.expect_saying(SATISFIED, "Unknown/InvalidSetting", "\"type is virtual\"");
    cluster.expect(VALID, "False/InvalidConfiguration");
}

#[test]
fn a_census_taken_with_other_settings_is_not_believed() {
    let world = World::new();
    world.nodes(&[("old", "v1.20.0")]);
    let (cluster, _manager) = (world.cluster("a", Some("1.32")), world.manager_for_hccos(&[]));
    cluster.annotate("exclude-nodes", "!real");
    let hcco = world.hcco(&cluster, &[]);
    cluster.expect_saying(SATISFIED, "Unknown/KubeletVersionUnknown", "Every node is excluded");
    world.cli("check a --minimum-kubelet-version 1.32").exits(3);
    hcco.process.signal(Signal::STOP).unwrap();
    cluster.annotate("exclude-nodes", Value::Null);
    cluster.expect_saying(SATISFIED, "Unknown/WaitingForCensus", "current settings");
    hcco.process.signal(Signal::CONT).unwrap();
    cluster.expect(SATISFIED, "False/KubeletTooOld");
}

#[test]
fn empty_huge_and_hostile_versions_never_read_as_safe() {
    let world = World::new();
    world.nodes(&[("odd", "")]);
    let (cluster, manager) = (world.cluster("a", Some("1.30")), world.reporting_manager(&[]));
    cluster.expect_saying(SATISFIED, "Unknown/KubeletVersionUnknown", "reported yet");
    world.nodes(&[("good", "v1.33.0")]);

    for version in ["v0.0.0", "v1.99999999999999999999.0", "\u{1b}[2J\"}\n{", &"9".repeat(500_000)] {
        world.set_kubelet("odd", "");
        cluster.expect(SATISFIED, "True/AsExpected");
        world.set_kubelet("odd", version);
        cluster.expect_saying(
            SATISFIED,
            "Unknown/KubeletVersionUnknown",
            "1 of 2 nodes does not parse: odd.",
        );
        assert_eq!(cluster.oldest(), "1.33.0");
    }
    world.set_kubelet("good", &format!("v1.29.0-{}", "x\n".repeat(100_000)));
    cluster.expect_saying(SATISFIED, "False/KubeletTooOld", "good (1.29.0)");
    assert_eq!(manager.metric(&["plimsoll_kubelet_nodes{", "unparsable"]), Some(1.0));
}

#[test]
fn many_versions_and_long_names_make_a_bounded_census() {
    let world = World::new();
    for patch in 0..40 {
        world.nodes(&[(&format!("{}{patch}", "n".repeat(250)), &format!("v1.29.{patch}"))]);
    }
    let (cluster, _manager) = (world.cluster("a", Some("1.30")), world.reporting_manager(&[]));
    let message = cluster.expect_saying(SATISFIED, "False/KubeletTooOld", "40 of 40 nodes");
    assert!(message.len() < 1024 && message.ends_with("lower the minimum."), "{message}");
    let census = &cluster.control_plane()["status"]["kubelets"];
    assert_eq!(
        (census["versions"].as_array().unwrap().len(), &census["other"], &census["newest"]),
        (32, &json!(8), &json!("1.29.39"))
    );
}

#[test]
fn an_invalid_floor_is_quoted_and_heals() {
    let world = World::new();
    let (cluster, _manager) = (world.cluster("a", Some("4.17.0")), world.reporting_manager(&[]));
    cluster.expect_saying(SATISFIED, "False/InvalidMinimum", "OpenShift 4.17 is Kubernetes 1.30");
    cluster.set_floor("1\n".repeat(50_000));
    assert!(cluster.expect_saying(SATISFIED, "False/InvalidMinimum", r#""1\n1\n"#).len() < 1024);
    cluster.set_floor(Value::Null);
    cluster.annotate("minimum-kubelet-version", " v1.30 ");
    cluster.expect(SATISFIED, "True/NoNodes");
}

#[test]
#[ignore = "needs ../shared/data"]
fn upstream_data_every_version_seen_in_the_wild() {
    let world = World::new();
    world.nodes(&[("node", "")]);
    let (cluster, _manager) = (world.cluster("a", Some("1.0")), world.reporting_manager(&[]));
    let table = read(shared_data("kubelet-versions.tsv"));
    assert!(table.lines().count() > 30);
    for row in table.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>()) {
        world.set_kubelet("node", "v9.9.9");
        becomes(|| cluster.oldest(), "9.9.9");
        world.set_kubelet("node", row[0]);
        match row[2] {
            "unparsable" => {
                drop(cluster.expect_saying(SATISFIED, "Unknown/KubeletVersionUnknown", "does not parse"))
            }
            expected => becomes(|| cluster.oldest(), expected),
        }
    }
}
