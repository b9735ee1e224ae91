//! Guests that refuse, hang, lie or never stop talking.

use std::io::Write;

use plimsoll_testbed::{ApiServer, ServerOptions};

use crate::harness::mock_guest::{MockGuest, OK, Reply, node_list};
use crate::harness::proxy::Proxy;
use crate::harness::*;

const GRACE: &str = "--guest-grace-period=6s";

#[test]
fn a_guest_that_goes_silent_mid_watch_keeps_its_field_and_heals() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let proxy = Proxy::to(&[world.guest.port()]);
    let (cluster, manager) = (world.cluster("a", Some("1.32")), world.manager(&[GRACE]));
    cluster.annotate("server", proxy.url());
    becomes(
        || cluster.control_plane()["status"]["kubelets"]["settings"]["plimsoll.dev/server"].clone(),
        proxy.url(),
    );
    cluster.expect(SATISFIED, "True/AsExpected");

    proxy.go_silent();
    let since = |message: String| message.split_once("since ").unwrap().1[..20].to_owned();
    let began = since(cluster.expect(SATISFIED, "Unknown/GuestUnreachable"));
    assert_eq!((cluster.oldest(), manager.metric(&["plimsoll_guest_up"])), (json!("1.33.0"), Some(0.0)));
    assert_eq!(manager.metric(&["plimsoll_kubelet_nodes_below_minimum"]), None);

    // Now the guest hangs from the first byte, and the outage keeps its start.
    manager.stop();
    let manager = world.manager(&[GRACE]);
    becomes(|| manager.metric(&["plimsoll_guest_up"]), Some(0.0));
    assert_eq!(since(cluster.expect(SATISFIED, "Unknown/GuestUnreachable")), began);

    world.set_kubelet("node", "v1.30.0");
    let history = cluster.history();
    proxy.heal();
    assert_eq!(
        history
            .map(|hc| text(&condition(&hc, SATISFIED)["status"]))
            .find(|status| status != "Unknown")
            .unwrap(),
        "False"
    );
}

#[test]
fn a_guest_that_refuses_connections_heals_when_it_is_back() {
    let (world, mut guest) = (World::new(), new_server());
    let (cluster, _manager) = (world.handle("a"), world.manager(&[GRACE]));
    cluster.set_kubeconfig(&guest.kubeconfig("plimsoll", "system:masters").unwrap());
    cluster.create(Some("1.32"));
    cluster.expect(SATISFIED, "True/NoNodes");
    guest.stop();
    cluster.expect_saying(SATISFIED, "Unknown/GuestUnreachable", "the connection was refused");
    guest.resume().unwrap();
    guest.api().create(&objects::node("old", "v1.30.0")).unwrap();
    cluster.expect(SATISFIED, "False/KubeletTooOld");
}

#[test]
fn a_server_that_has_lost_its_storage_is_not_believed() {
    let storage = Proxy::to(&[etcd().port()]);
    let flags = vec![format!("--etcd-servers-overrides=/nodes#{}", storage.url().replace("https", "http"))];
    let guest =
        ApiServer::start(etcd(), "lost-storage", &ServerOptions { flags, ..Default::default() }).unwrap();
    let world = World::on(shared_management(), Some(guest));
    let (cluster, _manager) = (world.cluster("a", Some("1.32")), world.manager(&[GRACE]));
    cluster.expect(SATISFIED, "True/NoNodes");
    storage.go_silent();
    let newcomer = world.cluster("newcomer", Some("1.32"));
    cluster.expect(SATISFIED, "Unknown/GuestUnreachable");
    newcomer.expect(SATISFIED, "Unknown/GuestUnreachable");
}

fn endless(out: &mut dyn Write, start: &str, piece: &str) -> std::io::Result<()> {
    write!(out, "{OK}{start}")?;
    let chunk = piece.repeat(1000);
    (0..100_000).try_for_each(|_| out.write_all(chunk.as_bytes()))
}

#[test]
fn bad_lists_are_named_harm_no_neighbour_and_heal() {
    const LIST: &str = r#"{"kind":"NodeList","metadata":{"resourceVersion":"1"},"items":["#;
    let faults: [(&str, Reply, &str); 7] = [
        (
            "throttled",
            |out| write!(out, "HTTP/1.1 429 x\r\nRetry-After: 9999\r\n\r\n{{\"message\":\"hunter2\"}}"),
            "429 Too Many Requests",
        ),
        ("expired", |out| write!(out, "HTTP/1.1 410 x\r\n\r\n"), "410 Gone"),
        ("oversized", |out| endless(out, &format!("{LIST}{{\"a\":\""), "hunter2 "), "8 MiB for one object"),
        ("endless", |out| endless(out, LIST, r#"{"metadata":{"name":"n"}},"#), "100,000 objects"),
        (
            "cut-short",
            |out| write!(out, "{OK}{LIST}{}", objects::node("new", "v1.34.0")),
            "not a complete list",
        ),
        (
            "no-list",
            |out| write!(out, r#"{OK}{{"metadata":{{"resourceVersion":"1"}}}}"#),
            "not a list of Nodes",
        ),
        ("html", |out| write!(out, "{OK}<html>hunter2</html>"), "not the JSON"),
    ];
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let (neighbour, manager) = (world.cluster("neighbour", Some("1.32")), world.manager(&[GRACE]));
    let guests = faults.map(|(name, reply, cause)| {
        let (mock, cluster) = (MockGuest::start(reply, None), world.handle(name));
        cluster.set_kubeconfig(&mock.reroute(world.guest_kubeconfig()));
        cluster.create(Some("1.32"));
        (mock, cluster, cause)
    });
    for (_, cluster, cause) in &guests {
        assert!(!cluster.expect_saying(SATISFIED, "Unknown/GuestUnreachable", cause).contains("hunter2"));
    }
    world.set_kubelet("node", "v1.30.0");
    neighbour.expect(SATISFIED, "False/KubeletTooOld");
    assert!(guests[0].0.request_count() < guests[1].0.request_count(), "Retry-After was ignored");
    assert!(!manager.process.log().contains("hunter2"));

    guests.iter().for_each(|(mock, ..)| mock.behave(|out| node_list(out, "v1.31.0"), None));
    for (_, cluster, _) in &guests {
        cluster.expect_saying(SATISFIED, "False/KubeletTooOld", "mock (1.31.0)");
    }
}

#[test]
fn a_broken_watch_leads_to_a_new_list() {
    let faults: [(&str, Reply); 4] = [
        ("expired", |out| {
            writeln!(out, "{OK}{}", json!({"type": "ERROR", "object": {"kind": "Status", "code": 410}}))
        }),
        ("endless", |out| endless(out, "{\"type\":\"", "12345678")),
        ("closed", |out| write!(out, "{OK}")),
        ("garbled", |out| writeln!(out, "{OK}{{\"type\":\"DELETED\",\"object\":7}}")),
    ];
    let world = World::new();
    let _manager = world.manager(&[GRACE]);
    for (name, watch) in faults {
        let (mock, cluster) =
            (MockGuest::start(|out| node_list(out, "v1.33.0"), Some(watch)), world.handle(name));
        cluster.set_kubeconfig(&mock.reroute(world.guest_kubeconfig()));
        cluster.create(Some("1.32"));
        cluster.expect(SATISFIED, "True/AsExpected");
        mock.behave(|out| node_list(out, "v1.31.0"), Some(watch));
        cluster.expect(SATISFIED, "False/KubeletTooOld");
    }
}
