//! Usage errors, `crds` and `demo`.

use plimsoll_testbed::{Process, Scratch};

use crate::harness::*;

#[test]
fn bad_usage_exits_2_and_names_the_cause() {
    for (args, cause) in [
        (&["crds", "--feature-gates=Nope=true"][..], "known gates: MinimumKubeletVersion"),
        (&["crds", "--feature-set=Nope"], "known sets"),
        (&["manager", "--guest-grace-period=0s"], "between 2s and 24h"),
        (&["manager", "--namespaces=A"], "namespace name"),
        (&["manager", "--kubeconfig=/no/such/file"], "/no/such/file"),
    ] {
        assert_contains(run(plimsoll().args(args)).exits(2), cause);
    }
}

#[test]
fn the_feature_set_can_come_from_the_environment() {
    assert!(!run(plimsoll().arg("crds")).stdout().contains("oldestKubeletVersion"));
    assert_contains(
        run(plimsoll().arg("crds").env("HYPERSHIFT_FEATURESET", "TechPreviewNoUpgrade")).stdout(),
        "oldestKubeletVersion",
    );
}

#[test]
fn the_crds_take_stock_fields_refuse_a_misspelt_floor_and_print_the_verdict() {
    let world = World::new();
    world.nodes(&[("node", "v1.30.4")]);
    let (cluster, _manager) = (world.cluster("a", Some("1.32")), world.reporting_manager(&[]));
    let strictly = |spec| {
        world.api().patch(&format!("{}?fieldValidation=Strict", cluster.path()), &json!({"spec": spec}))
    };
    let kept = strictly(json!({"platform": {"type": "None"}, "configuration": {"ingress": {"domain": "x"}}}))
        .unwrap();
    assert_eq!(kept["spec"]["configuration"]["ingress"]["domain"], "x");
    let refusal =
        strictly(json!({"configuration": {"node": {"minimumKubeletVerison": "1.30"}}})).unwrap_err();
    assert_contains(format!("{refusal:#}"), "unknown field");

    cluster.expect(SATISFIED, "False/KubeletTooOld");
    let reply = world
        .api()
        .send("GET", &cluster.path(), &[("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io")], &[])
        .unwrap();
    let table: Value = serde_json::from_reader(reply.into_body().into_reader()).unwrap();
    assert_eq!(
        table["rows"][0]["cells"].as_array().unwrap()[..5],
        ["a", "1.30.4", "1.32.0", "False", "KubeletTooOld"]
    );
}

#[test]
#[cfg(feature = "demo")]
fn the_demo_walks_through_the_job_and_leaves_nothing_behind() {
    let scratch = Scratch::new().unwrap();
    let mut demo =
        Process::start(plimsoll().arg("demo").current_dir(scratch.path()), &scratch.path().join("log"))
            .unwrap();
    let log = scratch.path().join("log");
    for step in [
        "Three nodes register",
        "One KubeletPolicy",
        "plimsoll status",
        "UpgradeSequence",
        "raises prod",
        "dev is upgraded",
        "rolled back",
        "staging is open",
        "is approved",
        "get events",
    ] {
        demo.wait_until(step, || read(&log).contains(step).then_some(()).context("still walking")).unwrap();
    }
    let shown = read(&log);
    assert_contains(
        &shown,
        "False (KubeletTooOld)\n    1 of 3 nodes runs a kubelet below 1.32.0: worker-3 (1.30.4)",
    );
    assert_contains(&shown, "oldestKubeletVersion: 1.32.9\n    MinimumKubeletVersionSatisfied: True");

    assert_contains(&shown, "403 Kubelet 1.29.0 is below");
    assert_contains(&shown, "pool gpu: 1 node on 1.32 (worker-2)");
    assert_contains(
        &shown,
        "| clusters/reports | 1.34 to 1.35 | blocked | Move spark to 1.34 (at least 1.32)",
    );

    assert_contains(
        &shown,
        "403 Kubernetes 1.35 is unsafe: the nodes and pools allow 1.34 at most. For 1.35",
    );

    for part in [
        "403 Kubernetes 1.34 must wait. Wave prod of the UpgradeSequence fleet is closed for 1.34.",
        "1/1        soaking, ",
        "Wave dev must soak 1.34 again, because clusters/dev has rolled back to 1.33.",
        "Its approvedUpTo is 1.33: raise that to approve 1.34.",
        "prod      ████████████████████   1/1        finished",
    ] {
        assert_contains(&shown, part);
    }

    let kubeconfig = shown.lines().find_map(|line| line.trim().strip_prefix("export KUBECONFIG=")).unwrap();
    let server = text(&objects::from_yaml(&read(kubeconfig)).unwrap()[0]["clusters"][0]["cluster"]["server"]);
    let is_listening = || std::net::TcpStream::connect(server.trim_start_matches("https://")).is_ok();
    assert!(is_listening());
    demo.signal(Signal::INT).unwrap();
    assert_eq!(demo.wait().unwrap().code(), Some(0));
    becomes(|| (is_listening(), std::path::Path::new(kubeconfig).exists()), (false, false));
}
