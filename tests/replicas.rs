//! Replicas that share the guests, and observers that die.

use crate::harness::*;

fn owned(manager: &Daemon) -> Option<f64> {
    manager.metric(&["plimsoll_shards_owned"])
}

fn exports(manager: &Daemon, cluster: &Cluster) -> bool {
    manager.metric(&[&format!("name=\"{}\"", cluster.name)]).is_some()
}

#[test]
fn replicas_share_the_guests_and_hand_them_over_without_a_write() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let clusters: Vec<Cluster> = (0..8).map(|n| world.cluster(&format!("c{n}"), Some("1.32"))).collect();
    // No Lease can expire within this test, so every move is a hand-over.
    let start = || world.manager(&["--lease-duration=1h"]);
    let first = start();
    clusters.iter().for_each(|cluster| _ = cluster.expect(SATISFIED, "True/AsExpected"));
    let writes = world.writes();

    let second = start();
    becomes(|| (owned(&first), owned(&second)), (Some(8.0), Some(8.0)));
    for cluster in &clusters {
        becomes(|| exports(&first, cluster) != exports(&second, cluster), true);
    }
    first.stop();
    for cluster in &clusters {
        becomes(|| second.metric(&["plimsoll_guest_up", &format!("name=\"{}\"", cluster.name)]), Some(1.0));
    }
    assert_eq!(world.writes(), writes);
}

#[test]
fn a_dead_manager_makes_its_clusters_stale_until_another_takes_over() {
    const CHECK: &str = "check a --minimum-kubelet-version 1.32";
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let (cluster, manager) = (world.cluster("a", Some("1.32")), world.manager(&["--lease-duration=6s"]));
    cluster.expect(SATISFIED, "True/AsExpected");
    becomes(|| world.cli(CHECK).code, 0);

    manager.process.signal(Signal::KILL).unwrap();
    becomes(|| world.cli(CHECK).code, 3);
    assert_contains(world.cli(CHECK).exits(3), "No live manager");
    assert_contains(world.cli("status").stdout(), "Stale");

    world.set_kubelet("node", "v1.30.0");
    let _successor = world.manager(&["--lease-duration=6s"]);
    cluster.expect(SATISFIED, "False/KubeletTooOld");
    let members = format!(
        "/apis/coordination.k8s.io/v1/namespaces/{}/leases?labelSelector=plimsoll.dev/lease=member",
        world.namespace
    );
    becomes(|| world.api().list(&members).unwrap().len(), 1);
}

#[test]
fn a_dead_hcco_turns_the_verdicts_unknown_and_no_restart_turns_them_back() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let (cluster, manager) = (world.cluster("a", Some("1.32")), world.manager_for_hccos());
    let hcco = world.hcco(&cluster, &["--lease-duration=6s"]);
    cluster.expect(SATISFIED, "True/AsExpected");

    hcco.process.signal(Signal::KILL).unwrap();
    cluster.expect_saying(SATISFIED, "Unknown/WaitingForCensus", "No plimsoll hcco is renewing");
    world.cli("check a --minimum-kubelet-version 1.32").exits(3);

    world.set_kubelet("node", "v1.30.0");
    let history = cluster.history();
    manager.stop();
    let (_manager, _hcco) = (world.manager_for_hccos(), world.hcco(&cluster, &["--lease-duration=6s"]));
    assert_eq!(
        history
            .map(|hc| text(&condition(&hc, SATISFIED)["status"]))
            .find(|status| status != "Unknown")
            .unwrap(),
        "False"
    );
}
