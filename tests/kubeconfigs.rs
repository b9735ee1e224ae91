//! Secrets that are missing, garbled, unsafe or rotated.

use crate::harness::*;

#[test]
fn each_bad_secret_is_named_and_heals_without_a_restart() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let (cluster, manager) =
        (world.handle("a"), world.reporting_manager(&["--guest-grace-period=6s", "--log-level=debug"]));
    cluster.create(Some("1.32"));
    cluster.expect_saying(SATISFIED, "Unknown/InvalidKubeconfig", "a-admin-kubeconfig does not exist");
    cluster.expect(VALID, "Unknown/InvalidKubeconfig");

    cluster.set_secret("a-admin-kubeconfig", "other", "hunter2");
    cluster.expect_saying(SATISFIED, "Unknown/InvalidKubeconfig", "no key \"kubeconfig\"");
    cluster.set_secret("a-admin-kubeconfig", "kubeconfig", "token: hunter2\n\t- [");
    cluster.expect_saying(SATISFIED, "Unknown/InvalidKubeconfig", "not valid YAML");

    let with_user = |user: Value| {
        let mut kubeconfig = world.guest_kubeconfig();
        kubeconfig["users"][0]["user"] = user;
        cluster.set_kubeconfig(&kubeconfig);
    };
    let marker = world.scratch.path().join("ran");
    with_user(
        json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [marker]}}),
    );
    cluster.expect_saying(SATISFIED, "Unknown/InvalidKubeconfig", "it uses exec");
    assert!(!marker.exists());
    with_user(json!({"client-certificate-data": "aHVudGVyMg==", "client-key-data": "aHVudGVyMg=="}));
    cluster.expect_saying(
        SATISFIED,
        "Unknown/InvalidKubeconfig",
        "client certificate is not a certificate in PEM",
    );
    with_user(json!({"token": "hunter2"}));
    cluster.expect_saying(SATISFIED, "Unknown/GuestUnreachable", "401 Unauthorized");

    cluster.set_kubeconfig(&world.guest_kubeconfig());
    cluster.expect(SATISFIED, "True/AsExpected");
    world.api().delete(&cluster.secret_path()).unwrap();
    cluster.expect_saying(SATISFIED, "Unknown/InvalidKubeconfig", "does not exist");
    assert_eq!(cluster.oldest(), "1.33.0");

    let events = world.api().text(&format!("/api/v1/namespaces/{}/events", world.namespace)).unwrap();
    assert!(!(manager.process.log() + &events).contains("hunter2"));
}

#[test]
fn a_rotated_secret_is_used_without_a_flap() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let (cluster, _manager) = (world.cluster("a", Some("1.32")), world.reporting_manager(&[]));
    cluster.expect(SATISFIED, "True/AsExpected");
    let history = cluster.history();

    let user = format!("{}-rotated", world.namespace);
    cluster.set_kubeconfig(&world.guest.kubeconfig(&user, "system:masters").unwrap());
    becomes(
        || {
            world
                .guest
                .requests_by(&user)
                .unwrap()
                .iter()
                .any(|request| request.starts_with("watch /api/v1/nodes"))
        },
        true,
    );
    world.set_kubelet("node", "v1.33.1");
    for hc in history.take_while(|hc| hc["status"]["oldestKubeletVersion"] != "1.33.1") {
        assert_eq!(condition(&hc, SATISFIED)["status"], "True");
    }
}

#[test]
fn a_server_override_is_still_verified_against_the_original_name() {
    let world = World::new();
    let (cluster, _manager) =
        (world.cluster("a", Some("1.32")), world.reporting_manager(&["--guest-grace-period=6s"]));
    cluster.annotate("server", world.guest.url());
    cluster.expect(SATISFIED, "True/NoNodes");
    let mut kubeconfig = world.guest_kubeconfig();
    kubeconfig["clusters"][0]["cluster"]["server"] = json!("https://not-in-the-certificate.invalid");
    cluster.set_kubeconfig(&kubeconfig);
    cluster.expect_saying(SATISFIED, "Unknown/GuestUnreachable", "TLS certificate");
}
