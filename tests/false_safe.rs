//! Ways in which a stored True, or an exit code of 0, could outlive its evidence.

use crate::harness::front::{Answer, Front, node_table};
use crate::harness::webhook::HangingWebhook;
use crate::harness::*;

const UPGRADE: &str = "KubeletsAllowUpgrade";
const GRACE: &str = "--guest-grace-period=6s";

fn safe_clusters(world: &World) -> usize {
    let outcome: Value =
        serde_json::from_str(&world.cli("check --control-plane-version 1.35 -o json").out).unwrap();
    outcome["clusters"].as_array().unwrap().iter().filter(|cluster| cluster["verdict"] == "safe").count()
}

/// Reroutes the manager and the commands.
fn management_behind_front(world: &World) -> Front {
    let front = Front::to(&world.management);
    std::fs::write(
        &world.kubeconfig,
        front.reroute(serde_json::from_str(&read(&world.kubeconfig)).unwrap()).to_string(),
    )
    .unwrap();
    front
}

fn ignore_writes_to_control_plane(front: &Front, cluster: &Cluster) {
    let unchanged = cluster.control_plane();
    front.answer_with(move |request| match request.method.as_str() {
        "PATCH" if request.path.contains("/hostedcontrolplanes/") => Answer::json(unchanged.clone()),
        _ => Answer::Forward,
    });
}

/// Three times as many clusters as may be written at once, so most of the writes are only queued.
fn check_stops_saying_safe_while_writes_hang(resources: &[&str], object: fn(&Cluster) -> String) {
    let world = World::on(new_management().into(), None);
    world.nodes(&[("node", "v1.33.0")]);
    let clusters = Vec::from_iter((0..24).map(|n| world.cluster(&format!("c{n}"), None)));
    // Far longer than the test, so that only the deadline for a write can end a confirmation.
    let manager = world.manager(&["--guest-grace-period=1h"]);
    becomes(|| safe_clusters(&world), clusters.len());
    let unconfirmed =
        || manager.get("/metrics").unwrap().matches("plimsoll_hostedcluster_unconfirmed{").count();
    becomes(unconfirmed, 0);

    let webhook = HangingWebhook::install(&world.management, resources, &object(&clusters[0]));
    world.set_kubelet("node", "v1.28.0");
    becomes(|| safe_clusters(&world), 0);
    becomes(unconfirmed, clusters.len());

    drop(webhook);
    world.set_kubelet("node", "v1.33.1");
    becomes(|| (safe_clusters(&world), unconfirmed()), (clusters.len(), 0));
}

#[test]
fn while_writes_to_control_planes_hang() {
    check_stops_saying_safe_while_writes_hang(&["hostedcontrolplanes/*"], Cluster::control_plane_path);
}

#[test]
fn while_writes_to_clusters_hang() {
    check_stops_saying_safe_while_writes_hang(&["hostedclusters/*"], Cluster::path);
}

#[test]
fn while_a_write_is_accepted_and_has_no_effect() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let cluster = world.cluster("a", None);
    let front = management_behind_front(&world);
    let _manager = world.manager(&["--guest-grace-period=1h"]);
    cluster.expect(ENFORCED, "False/NoMinimum");
    becomes(|| safe_clusters(&world), 1);

    ignore_writes_to_control_plane(&front, &cluster);
    world.set_kubelet("node", "v1.28.0");
    cluster.expect_saying(UPGRADE, "Unknown/WaitingForCensus", "has not been written");
    assert_eq!(safe_clusters(&world), 0);
}

/// A topology's limit depends on the pool of such a node, though no verdict on the nodes changes.
#[test]
fn while_a_node_of_a_known_version_cannot_be_recorded() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let cluster = world.cluster("a", None);
    let front = management_behind_front(&world);
    let _manager = world.manager(&[GRACE]);
    cluster.expect(ENFORCED, "False/NoMinimum");
    becomes(|| safe_clusters(&world), 1);
    let join = |node| {
        world.nodes(&[(node, "v1.33.0")]);
        cluster.expect_saying(UPGRADE, "Unknown/WaitingForCensus", "has not been written");
        assert_eq!(safe_clusters(&world), 0);
        front.forward_all();
        becomes(|| safe_clusters(&world), 1);
    };

    front.forbid("PATCH", "/hostedcontrolplanes/");
    join("refused");
    ignore_writes_to_control_plane(&front, &cluster);
    join("ignored");
}

#[test]
fn while_a_watch_on_the_management_cluster_is_silent() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let cluster = world.cluster("a", None);
    let front = management_behind_front(&world);
    let _manager = world.manager(&[GRACE]);
    becomes(|| safe_clusters(&world), 1);

    front.answer_with(
        |request| if request.path.contains("/secrets?") { Answer::silence() } else { Answer::Forward },
    );
    cluster.expect_saying(UPGRADE, "Unknown/WaitingForCensus", "cannot follow the management cluster");
    assert_eq!(safe_clusters(&world), 0);
}

#[test]
fn while_a_task_panics() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let [victim, neighbour] = ["victim", "neighbour"].map(|name| world.cluster(name, None));
    let manager = world.manager(&["--panic-on-annotation=plimsoll.dev/panic"]).allowing_panics();
    becomes(|| safe_clusters(&world), 2);

    victim.annotate("panic", "true");
    becomes(|| world.cli("check victim --control-plane-version 1.35").code, 3);
    becomes(|| manager.metric(&["plimsoll_hostedcluster_unconfirmed", "victim"]), Some(1.0));
    world.set_kubelet("node", "v1.33.1");
    becomes(|| neighbour.oldest(), "1.33.1");
    assert_eq!(safe_clusters(&world), 1);

    victim.annotate("panic", Value::Null);
    becomes(|| safe_clusters(&world), 2);
}

#[test]
fn an_api_servers_version_is_not_taken_from_before_a_restart_a_pause_or_an_outage() {
    let world = World::new();
    world.nodes(&[("node", "v1.31.0")]);
    let (cluster, front) = world.cluster_behind_front("a", None);
    let mut manager = world.manager(&[]);
    let answer_version = |answer: fn() -> Answer| {
        front.answer_with(move |request| if request.path == "/version" { answer() } else { Answer::Forward });
    };
    for interruption in ["restart", "pause", "outage"] {
        answer_version(|| Answer::json(json!({"gitVersion": "v1.33.4"})));
        front.disconnect();
        cluster.expect(UPGRADE, "True/AsExpected");

        // The real server is on 1.34, which does not allow this kubelet another minor.
        answer_version(if interruption == "pause" {
            || Answer::Reply(500, String::new())
        } else {
            Answer::silence
        });
        let mut history = cluster.history().map(|hc| condition(&hc, UPGRADE).clone());
        match interruption {
            "restart" => {
                manager.stop();
                manager = world.manager(&[]);
            }
            "pause" => {
                cluster.patch_spec(json!({"pausedUntil": "true"}));
                cluster.expect(UPGRADE, "Unknown/ReconciliationPaused");
                cluster.patch_spec(json!({"pausedUntil": null}));
            }
            _ => front.disconnect(),
        }
        let mut since_interruption = history.by_ref().skip_while(|upgrade| upgrade["status"] == "True");
        let last = since_interruption
            .find(|upgrade| upgrade["status"] == "True" || text(&upgrade["message"]).contains("/version"));
        assert_eq!(last.unwrap()["status"], "Unknown", "{interruption}");
    }
}

#[test]
fn a_raised_compatibility_version_narrows_the_skew() {
    let world = World::new();
    world.nodes(&[("node", "v1.31.0")]);
    let (cluster, front) = world.cluster_behind_front("a", None);
    let version =
        json!({"gitVersion": "v1.34.3", "minCompatibilityMajor": "1", "minCompatibilityMinor": "34"});
    front.answer_with(move |request| {
        if request.path == "/version" { Answer::json(version.clone()) } else { Answer::Forward }
    });
    let _manager = world.manager(&[]);
    cluster.expect_saying("KubeletVersionSkewSupported", "False/KubeletTooOld", "to 1.32 or newer");
    world.cli("check a --control-plane-version 1.34").exits(1);
    world.cli("check a --control-plane-version 1.34 --skew-policy 5").exits(1);
    assert_contains(world.cli("nodes a --blocking").stdout(), "skew");

    let direct = world.scratch.write("direct", front.reroute(world.guest_kubeconfig()).to_string()).unwrap();
    run(plimsoll().args(["check", "--control-plane-version=1.34", "--guest-kubeconfig"]).arg(direct))
        .exits(1);
}

#[test]
fn a_list_from_a_lagging_cache_is_never_used() {
    let world = World::new();
    world.nodes(&[("node", "v1.30.0")]);
    let (cluster, front) = world.cluster_behind_front("a", Some("1.32"));
    front.answer_with(|request| {
        match request.path.contains("/nodes?") && request.path.contains("resourceVersion=") {
            true if request.is_watch() => Answer::silence(),
            true => Answer::json(node_table([("node".into(), "v1.33.0".into())])),
            false => Answer::Forward,
        }
    });
    let mut statuses = cluster.history().map(|hc| condition(&hc, SATISFIED)["status"].clone());
    let _manager = world.manager(&[]);
    assert_eq!(statuses.find(|status| status == "True" || status == "False").unwrap(), "False");
}

/// The old node is on the last page.
fn world_of_two_pages() -> World {
    let world = World::on(shared_management(), Some(new_server()));
    (0..260).for_each(|n| world.nodes(&[(&format!("node-{n}"), "v1.33.0")]));
    world.nodes(&[("old", "v1.30.0")]);
    world
}

fn hang_where(front: &Front, part: &'static str) {
    front.answer_with(move |request| {
        while request.path.contains(part) {
            std::thread::park();
        }
        Answer::Forward
    });
}

#[test]
fn a_large_guest_is_judged_from_its_cache_once_that_has_caught_up() {
    let world = world_of_two_pages();
    let (cluster, front) = world.cluster_behind_front("a", Some("1.32"));
    hang_where(&front, "continue=");
    let _manager = world.manager(&[]);
    // With an old etcd, only a change shows the cache that it is current.
    let mut patches = 0..;
    let heartbeat_and_read = || {
        world.set_kubelet("node-0", &format!("v1.33.{}", patches.next().unwrap()));
        cluster.oldest()
    };
    becomes(heartbeat_and_read, "1.30.0");
}

#[test]
fn a_large_guest_is_judged_from_its_pages_while_its_cache_lags() {
    let world = world_of_two_pages();
    let (cluster, front) = world.cluster_behind_front("a", Some("1.32"));
    hang_where(&front, "NotOlderThan");
    let mut statuses = cluster.history().map(|hc| condition(&hc, SATISFIED)["status"].clone());
    let _manager = world.manager(&[]);
    assert_eq!(statuses.find(|status| status == "True" || status == "False").unwrap(), "False");
}

#[test]
fn stored_pool_names_do_not_stand_while_they_cannot_be_read_again() {
    let world = world_of_two_pages();
    let mut node = objects::node("pooled", "v1.33.0");
    node["metadata"]["labels"] = json!({"hypershift.openshift.io/nodePool": "workers"});
    world.guest.api().create(&node).unwrap();
    let (cluster, front) = world.cluster_behind_front("a", None);
    let has_names =
        || cluster.control_plane()["metadata"]["annotations"]["plimsoll.dev/kubelet-pools"].is_string();
    let manager = world.manager(&[GRACE]);
    cluster.expect(ENFORCED, "False/NoMinimum");
    becomes(has_names, true);
    manager.stop();

    front.answer_with(|request| {
        match request.path.contains("includeObject=Metadata") && !request.is_watch() {
            true => Answer::Reply(500, "{}".into()),
            false => Answer::Forward,
        }
    });
    let _manager = world.manager(&[GRACE]);
    becomes(has_names, false);
    front.forward_all();
    becomes(has_names, true);
}

#[test]
fn a_deleted_policy_is_restored_though_its_watch_is_silent() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let (cluster, front) = world.cluster_behind_front("a", Some("1.32"));
    let is_policy_watch =
        |request: &front::Request| request.is_watch() && request.path.contains("validatingadmission");
    front.answer_with(
        move |request| if is_policy_watch(request) { Answer::silence() } else { Answer::Forward },
    );
    let _manager = world.manager(&[GRACE]);
    cluster.expect(ENFORCED, "True/AsExpected");
    becomes(|| front.count(is_policy_watch) >= 2, true);

    world.guest.api().delete(POLICIES).unwrap();
    becomes(|| world.guest.api().list(POLICIES).unwrap().len(), 1);
}

#[test]
fn enforcement_is_off_only_once_the_guest_has_no_policy_though_its_record_is_lost() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let cluster = world.cluster("a", Some("1.32"));
    let manager = world.manager(&[]);
    cluster.expect(ENFORCED, "True/AsExpected");
    manager.stop();

    world.api().delete(&cluster.control_plane_path()).unwrap();
    cluster.annotate("enforcement", "Off");
    let _manager = world.manager(&[]);
    cluster.expect(ENFORCED, "False/EnforcementOff");
    assert_eq!([POLICIES, BINDINGS].map(|path| world.guest.api().list(path).unwrap().len()), [0, 0]);
}

#[test]
fn another_guest_behind_the_same_secret_must_earn_the_floor() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let cluster = world.cluster("a", Some("1.32"));
    let _manager = world.manager(&[]);
    cluster.expect(ENFORCED, "True/AsExpected");

    let other = World::new();
    other.nodes(&[("old", "v1.30.0")]);
    cluster.set_kubeconfig(&other.guest_kubeconfig());
    cluster.expect_saying(ENFORCED, "False/WaitingForNodes", "no floor is armed");
    assert!(other.guest.api().list(POLICIES).unwrap().is_empty());
}

#[test]
fn the_nodes_that_vcluster_invents_have_no_known_version() {
    let world = World::new();
    let mut fake = objects::node("fake", "v1.34.0");
    fake["metadata"]["labels"] = json!({"vcluster.loft.sh/fake-node": "true"});
    fake["status"]["nodeInfo"]["osImage"] = json!("Fake Kubernetes Image");
    world.guest.api().create(&fake).unwrap();
    let [from_table, from_nodes] = ["table", "nodes"].map(|name| world.cluster(name, Some("1.32")));
    from_nodes.annotate("exclude-nodes", "unrelated");
    let _manager = world.manager(&[]);
    for cluster in [from_table, from_nodes] {
        cluster.expect_saying(SATISFIED, "Unknown/KubeletVersionUnknown", "vCluster");
    }
    world.cli("check --control-plane-version 1.34").exits(3);
}
