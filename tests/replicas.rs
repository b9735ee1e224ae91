//! Replicas that share the guests, and observers that die.

use crate::harness::mock_guest::MockGuest;
use crate::harness::proxy::Proxy;
use crate::harness::webhook::webhook;
use crate::harness::*;

const CHECK: &str = "check a --minimum-kubelet-version 1.32";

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
    clusters.iter().for_each(|cluster| _ = cluster.expect(ENFORCED, "True/AsExpected"));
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
fn check_answers_throughout_a_rolling_update() {
    const CHECK_ALL: &str = "check --minimum-kubelet-version 1.32";
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let clusters: Vec<Cluster> = (0..8).map(|n| world.cluster(&format!("c{n}"), Some("1.32"))).collect();
    let first = world.manager(&[]);
    clusters.iter().for_each(|cluster| _ = cluster.expect(ENFORCED, "True/AsExpected"));
    becomes(|| world.cli(CHECK_ALL).code, 0);

    std::thread::scope(|scope| {
        let rollout = scope.spawn(|| {
            let mut current = first;
            for _ in 0..3 {
                let next = world.manager(&[]);
                becomes(|| owned(&next), Some(8.0));
                std::mem::replace(&mut current, next).stop();
                becomes(|| owned(&current), Some(16.0));
            }
            current
        });
        while !rollout.is_finished() {
            world.cli(CHECK_ALL).exits(0);
        }
        let _last = rollout.join().unwrap();
        world.cli(CHECK_ALL).exits(0);
    });
}

#[test]
fn a_dead_manager_makes_its_clusters_stale_until_another_takes_over() {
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
    let (cluster, manager) = (world.cluster("a", Some("1.32")), world.manager_for_hccos(&[]));
    let hcco = world.hcco(&cluster, &["--lease-duration=6s"]);
    cluster.expect(SATISFIED, "True/AsExpected");

    hcco.process.signal(Signal::KILL).unwrap();
    cluster.expect_saying(SATISFIED, "Unknown/WaitingForCensus", "No plimsoll hcco is renewing");
    world.cli(CHECK).exits(3);

    world.set_kubelet("node", "v1.30.0");
    let history = cluster.history();
    manager.stop();
    let (_manager, _hcco) = (world.manager_for_hccos(&[]), world.hcco(&cluster, &["--lease-duration=6s"]));
    assert_eq!(
        history
            .map(|hc| text(&condition(&hc, SATISFIED)["status"]))
            .find(|status| status != "Unknown")
            .unwrap(),
        "False"
    );
}

#[test]
fn a_thawed_hcco_does_not_confirm_what_it_saw_before() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let (cluster, _manager) = (world.cluster("a", Some("1.32")), world.manager_for_hccos(&[]));
    let hcco = world.hcco(&cluster, &["--lease-duration=4s"]);
    cluster.expect(SATISFIED, "True/AsExpected");
    hcco.process.signal(Signal::STOP).unwrap();
    cluster.expect(SATISFIED, "Unknown/WaitingForCensus");

    world.set_kubelet("node", "v1.30.0");
    let mut statuses = cluster.history().map(|hc| text(&condition(&hc, SATISFIED)["status"]));
    hcco.process.signal(Signal::CONT).unwrap();
    assert_eq!(statuses.find(|status| status != "Unknown").unwrap(), "False");
}

#[test]
fn after_a_long_outage_check_waits_for_the_guest_to_be_read() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let (cluster, route) = (world.cluster("a", Some("1.32")), Proxy::to(&[world.guest.port()]));
    cluster.set_kubeconfig(&route.reroute(world.guest_kubeconfig()));
    let manager = world.manager(&[]);
    becomes(|| world.cli(CHECK).code, 0);
    manager.stop();
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", world.namespace);
    for lease in world.api().list(&leases).unwrap() {
        let long_ago = json!({"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}});
        world.api().patch(&format!("{leases}/{}", text(&lease["metadata"]["name"])), &long_ago).unwrap();
    }

    world.set_kubelet("node", "v1.30.0");
    route.go_silent();
    let _manager = world.manager(&["--guest-grace-period=20s"]);
    becomes(|| world.cli(CHECK).exits(3).contains("No live manager"), false);
    route.heal();
    let code =
        eventually("an answer", || Some(world.cli(CHECK).code).filter(|code| *code != 3).context("none yet"));
    assert_eq!(code, 1);
}

#[test]
fn a_manager_that_cannot_write_says_so_on_its_lease() {
    let world = World::on(new_management().into(), None);
    world.nodes(&[("node", "v1.33.0")]);
    let (_cluster, _manager) = (world.cluster("a", Some("1.32")), world.manager(&[]));
    becomes(|| world.cli(CHECK).code, 0);

    // It refuses every write: nothing listens there.
    let url = format!("https://127.0.0.1:{}", plimsoll_testbed::free_port().unwrap());
    let hook = webhook(&url, "UPDATE", &["*/*"]);
    world.api().create(&hook).unwrap();
    let status = format!("{}/status?dryRun=All", world.handle("a").path());
    becomes(
        || world.api().patch(&status, &json!({"status": {"oldestKubeletVersion": "1.0.0"}})).is_err(),
        true,
    );
    world.set_kubelet("node", "v1.30.0");
    becomes(|| world.cli(CHECK).out.contains("has not confirmed"), true);
    world.cli(CHECK).exits(3);

    world.api().delete(&objects::path(&hook)).unwrap();
    becomes(|| world.cli(CHECK).code, 1);
}

#[test]
fn a_changed_verdict_overtakes_a_backlog_of_bounded_width() {
    let world = World::on(new_management().into(), None);
    world.nodes(&[("node", "v1.33.0")]);
    let (cluster, _manager) = (world.cluster("a", Some("1.32")), world.manager(&[]));
    cluster.expect(ENFORCED, "True/AsExpected");

    // It takes each new control plane's creation, and never answers.
    let hanging = MockGuest::start(
        |_| loop {
            std::thread::park()
        },
        None,
    );
    world.api().create(&webhook(&format!("{}/nodes", hanging.url), "CREATE", &["*/*"])).unwrap();
    let mut newcomers = 0..;
    let mut add_one = || world.handle(&format!("new{}", newcomers.next().unwrap())).create(None);
    becomes(
        || {
            add_one();
            hanging.request_count() > 0
        },
        true,
    );
    (0..30).for_each(|_| add_one());
    becomes(|| hanging.request_count() % 8, 0);

    world.set_kubelet("node", "v1.30.0");
    cluster.expect(SATISFIED, "False/KubeletTooOld");
    assert!(hanging.request_count() < 30, "the verdict waited for the backlog");
}
