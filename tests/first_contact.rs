//! The mistakes of a first try, and what is said about them.

use std::process::Command;

use crate::harness::*;

#[test]
fn a_plain_cluster_gets_the_command_that_reads_it() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let kubeconfig = world.scratch.write("my config", world.guest_kubeconfig().to_string()).unwrap();
    for (line, code) in [
        ("check -A --minimum-kubelet-version 1.32 --context testbed", 3),
        ("nodes", 2),
        ("nodes prod --skew-policy 2", 3),
        ("plan --to 1.35", 2),
    ] {
        let said = run(plimsoll().args(line.split(' ')).env("KUBECONFIG", &kubeconfig)).exits(code);
        assert_contains(&said, "has no HostedCluster API");
        let (_, advice) = said.lines().next().unwrap().split_once("run: plimsoll ").unwrap();
        let pasted = format!("\"$0\" {advice}");
        assert_contains(
            run(Command::new("sh").args(["-c", &pasted, env!("CARGO_BIN_EXE_plimsoll")])).exits(0),
            "Read 1 node",
        );
    }
}

#[test]
fn results_name_the_context_that_was_read() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let mut kubeconfig = world.guest_kubeconfig();
    kubeconfig["contexts"][0]["name"] = json!("lab");
    let file = world.scratch.write("guest", kubeconfig.to_string()).unwrap();
    for (line, field) in [
        ("check --minimum-kubelet-version 1.32", "/clusters/0/context"),
        ("nodes", "/0/context"),
        ("plan --to 1.35", "/context"),
    ] {
        let flags = ["-o", "json", "--context", "lab", "--guest-kubeconfig"];
        let printed = run(plimsoll().args(line.split(' ')).args(flags).arg(&file)).stdout();
        assert_eq!(serde_json::from_str::<Value>(&printed).unwrap().pointer(field), Some(&json!("lab")));
    }
}

#[test]
fn a_name_may_hold_its_namespace_and_useless_annotations_are_pointed_out() {
    let world = World::new();
    let (cluster, _manager) = (world.cluster("a", Some("1.32")), world.manager(&[]));
    cluster.annotate("skew-polcy", "2");
    cluster.annotate("minimum-kubelet-version", "1.33");
    assert_contains(
        text(&cluster.expect_event("UnknownAnnotation")["message"]),
        "mean plimsoll.dev/skew-policy?",
    );
    assert_contains(text(&cluster.expect_event("AnnotationOverridden")["message"]), "\"1.33\"");
    cluster.expect(VALID, "True/AsExpected");

    let kubeconfig = world.management.kubeconfig_file(&unique("operator")).unwrap();
    let name = format!("{}/a", world.namespace);
    let status = run(plimsoll().args(["status", &name]).env("KUBECONFIG", kubeconfig));
    assert_contains(status.exits(0), &format!("Warning: {name}: The annotation \"plimsoll.dev/skew-polcy\""));
    let listed: Value = serde_json::from_str(&world.cli(&format!("status {name} -o json")).stdout()).unwrap();
    assert_eq!(listed[0]["warnings"].as_array().unwrap().len(), 2);
    assert_contains(world.cli("status other/a").exits(2), "the name is in namespace other");
}
