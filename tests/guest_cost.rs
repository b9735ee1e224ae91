//! What one guest can cost the manager, and the manager a guest.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::harness::front::{Answer, Front, Request, node_event, node_table};
use crate::harness::*;

fn is_node_read(request: &Request) -> bool {
    request.method == "GET" && request.path.starts_with("/api/v1/nodes?")
}

fn passes(manager: &Daemon) -> f64 {
    let page = manager.get("/metrics").unwrap();
    let counters =
        page.lines().filter(|line| line.starts_with("plimsoll_reconcile_total") && !line.contains("lease"));
    counters.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn an_enforcing_guest_that_answers_errors_makes_no_loop_spin() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let (cluster, front) = world.cluster_behind_front("a", Some("1.32"));
    let manager = world.manager(&["--guest-grace-period=4s"]);
    for code in [503, 401, 429] {
        front.forward_all();
        cluster.expect(ENFORCED, "True/AsExpected");
        front.answer_with(move |_| Answer::Reply(code, "{}".into()));
        front.disconnect();
        cluster.expect_saying(ENFORCED, "Unknown/GuestUnreachable", &code.to_string());

        // The Node watch's retries, each after one to two seconds, are the clock.
        let enough = front.count(is_node_read) + 3;
        let before = passes(&manager);
        becomes(|| front.count(is_node_read) >= enough, true);
        assert!(passes(&manager) - before < 40.0, "{code}: {} passes", passes(&manager) - before);
    }
}

/// A guest of this many nodes that sends these events, and is otherwise the world's.
fn with_nodes(
    front: &Front,
    nodes: usize,
    events: impl Fn() -> Box<dyn Iterator<Item = String>> + Send + Sync + 'static,
) {
    let list = node_table((0..nodes).map(|n| (format!("node-{n}"), "v1.33.0".into()))).to_string();
    front.answer_with(move |request| match is_node_read(request) {
        true if request.is_watch() => Answer::Stream(events()),
        true => Answer::Reply(200, list.clone()),
        false => Answer::Forward,
    });
}

#[test]
fn a_flood_of_changes_in_a_huge_guest_holds_up_no_other() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let neighbour = world.cluster("neighbour", Some("1.32"));
    let (huge, front) = world.cluster_behind_front("huge", Some("1.32"));
    let sent = Arc::new(AtomicUsize::new(0));
    let counter = sent.clone();
    with_nodes(&front, 99_000, move || {
        let counter = counter.clone();
        Box::new(std::iter::repeat_with(move || {
            let n = counter.fetch_add(1, Ordering::Relaxed);
            node_event("MODIFIED", &format!("node-{}", n % 1000), &format!("v1.33.{}", n / 1000 % 2))
        }))
    });
    let manager = world.manager(&[]);
    huge.expect(SATISFIED, "True/AsExpected");
    becomes(|| sent.load(Ordering::Relaxed) > 50_000, true);

    for (version, code) in [("v1.30.0", 1), ("v1.33.0", 0)].repeat(3) {
        world.set_kubelet("node", version);
        becomes(|| neighbour.oldest(), &version[1..]);
        world.cli("check neighbour --minimum-kubelet-version 1.32").exits(code);
    }
    assert_eq!(manager.metric(&["plimsoll_reconcile_errors_total", "lease"]), Some(0.0));
}

#[test]
fn churn_rewrites_the_policy_seldom_and_delays_neither_a_lower_floor_nor_off() {
    let world = World::new();
    let (cluster, front) = world.cluster_behind_front("a", Some("1.32"));
    let replaced = Arc::new(AtomicUsize::new(0));
    let counter = replaced.clone();
    with_nodes(&front, 100, move || {
        let counter = counter.clone();
        Box::new(std::iter::repeat_with(move || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            let n = counter.fetch_add(1, Ordering::Relaxed);
            node_event("ADDED", &format!("node-{}", 100 + n), "v1.33.0")
                + &node_event("DELETED", &format!("node-{n}"), "v1.33.0")
        }))
    });
    let _manager = world.manager(&[]);
    let writes = || {
        front.count(|request| request.method == "PATCH" && request.path.starts_with(&format!("{POLICIES}/")))
    };
    cluster.expect(ENFORCED, "True/AsExpected");
    becomes(|| replaced.load(Ordering::Relaxed) > 120, true);
    // The first, a burst of three, and on a slow machine one more.
    assert!(writes() <= 5, "{} writes", writes());

    cluster.set_floor("1.30");
    cluster.expect_saying(ENFORCED, "True/AsExpected", "1.30.0");
    cluster.annotate("enforcement", "Off");
    cluster.expect(ENFORCED, "False/EnforcementOff");
    assert!(world.guest.api().list(POLICIES).unwrap().is_empty());
}

#[test]
#[cfg(target_os = "linux")]
fn no_reply_within_the_wire_limits_exhausts_the_managers_memory_under_any_gate() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let neighbour = world.cluster("neighbour", Some("1.32"));
    let gates = "--feature-gates=OSRollout=true,KernelModules=true,SharedVolumes=true";
    let manager = world.manager(&[gates, "--guest-grace-period=30s"]);

    let many = |count: usize| vec![r#"{"a":0}"#; count].join(",");
    let huge_object = format!(
        r#"{{"metadata":{{"resourceVersion":"1"}},"status":{{"conditions":[{}]}}}}"#,
        many(1_000_000)
    );
    let taints = move |n| {
        format!(r#"{{"metadata":{{"name":"n{n}"}},"spec":{{"taints":[{}]}}}}"#, vec!["{}"; 50_000].join(","))
    };
    let owners = move |n| {
        format!(r#"{{"metadata":{{"name":"n{n}","ownerReferences":[{}]}}}}"#, vec!["{}"; 50_000].join(","))
    };
    let list = |item: Arc<dyn Fn(usize) -> String + Send + Sync>| {
        let head = r#"{"kind":"NodeList","metadata":{"resourceVersion":"1"},"items":["#.to_owned();
        Answer::Stream(Box::new([head].into_iter().chain((0..5000).map(move |n| item(n) + ","))))
    };
    type Fault = Box<dyn Fn(&Request) -> Answer + Send + Sync>;
    let cases: [(&str, &str, &str, Fault); 3] = [
        (
            "policy",
            ENFORCED,
            "48 MiB of memory",
            Box::new(move |request| {
                if request.path.starts_with(&format!("{POLICIES}/")) {
                    Answer::Reply(200, huge_object.clone())
                } else {
                    Answer::Forward
                }
            }),
        ),
        (
            "nodes",
            SATISFIED,
            "128 MiB of memory",
            Box::new(
                move |request| {
                    if is_node_read(request) { list(Arc::new(taints)) } else { Answer::Forward }
                },
            ),
        ),
        (
            "features",
            "SharedVolumesManaged",
            "128 MiB of memory",
            Box::new(move |request| {
                let is_core =
                    is_node_read(request) || request.path.contains("admission") || request.path == "/version";
                if is_core { Answer::Forward } else { list(Arc::new(owners)) }
            }),
        ),
    ];
    for (name, type_, limit, fault) in cases {
        let front = Front::to(&world.guest);
        front.answer_with(fault);
        let cluster = world.handle(name);
        cluster.create(Some("1.32"));
        if name != "policy" {
            cluster.annotate("guest-features", "OSRollout,KernelModules,SharedVolumes");
        }
        cluster.set_kubeconfig(&front.reroute(world.guest_kubeconfig()));
        becomes(|| text(&condition(&cluster.get(), type_)["message"]).contains(limit), true);
        front.forward_all();
        world.api().delete(&cluster.secret_path()).unwrap();
    }
    neighbour.expect(ENFORCED, "True/AsExpected");
    let status = read(format!("/proc/{}/status", manager.process.id()));
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    assert!(peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() < 384 << 10, "{peak}");
}
