//! Cluster API, Kamaji and k0smotron.

use super::kinds::*;
use super::*;
use crate::harness::front::Answer;
use crate::harness::hypershift::Crds;
use crate::harness::pools::{pool, pooled_node};

const UNVERSIONED: Kind = Kind(CONTROL_PLANES, "v1", "UnversionedControlPlane");
const TOPOLOGY_OWNED: &str = "topology.cluster.x-k8s.io/owned";

#[test]
#[ignore = "needs helm and ../shared/data"]
fn upstream_data_each_kind_is_refused_until_its_nodes_and_pools_are_upgraded() {
    let world = own_world();
    WITH_REAL_CRDS.iter().for_each(|kind| kind.install(&world, Crds::Upstream));
    Crds::Upstream.install_pool_kind(world.api(), "MachineDeployment", "v1beta2");
    world.nodes(&[("old-node", "v1.31.5")]);
    let clusters = WITH_REAL_CRDS.map(|kind| {
        let cluster = world.cluster(&format!("{}-{}", kind.2, kind.0.len()).to_lowercase(), None);
        (kind, kind.create(&world, &cluster), cluster)
    });
    let set_pools = |kubelet| {
        for (.., cluster) in &clusters {
            let name = format!("{}-pool", cluster.name);
            world.api().apply(&pool(cluster, "MachineDeployment", "v1beta2", &name, Some(kubelet))).unwrap();
        }
    };
    set_pools("1.31.2");
    let _manager = install(&world, &["mode=standalone", "upgradeGuard.defaultAction=Deny"]).run_pod();
    // k0smotron's limit holds although this HostedCluster was written by hand.
    expect(&world, &clusters[5].1, &K0SMOTRON.on("v1.35.0"), &["refused", "allow 1.32 at most"]);

    for (kind, path, cluster) in &clusters {
        cluster.annotate("skew-policy", "kubernetes");
        let blockers = [
            "refused",
            "allow 1.34 at most",
            "node old-node (1.31.5); pool ",
            "-pool (1.31.2)",
            "allow-upgrade-to=1.35",
        ];
        for version in ["v1.35.0", "v1.35.0-k0s.0", "v1.35.1+k0s.1"] {
            expect(&world, path, &kind.on(version), &blockers);
        }
        let raise = kind.on("v1.35.0");
        assert_outcomes(
            &world,
            path,
            [
                (kind.on("v1.34.9"), "admitted"),
                (kind.on("v1.33.0"), "admitted"),
                (json!({"metadata": {"labels": {"a": "b"}}}), "admitted"),
                (annotated(raise.clone(), "allow-upgrade-to", "1.35"), "admitted"),
                (annotated(raise.clone(), "allow-upgrade-to", "1.36"), "refused"),
                (annotated(kind.on("v1.36.0"), "allow-upgrade-to", "1.35"), "refused"),
                (annotated(raise.clone(), "upgrade-guard", "Off"), "refused"),
                (json!({"metadata": {"ownerReferences": null}, "spec": raise["spec"]}), "refused"),
                (json!({"metadata": {"labels": {TOPOLOGY_OWNED: ""}}, "spec": raise["spec"]}), "refused"),
            ],
        );
    }

    world.set_kubelet("old-node", "v1.33.0");
    expect(&world, &clusters[0].1, &CLUSTER.on("v1.35.0"), &["refused", "newer: pool "]);
    set_pools("1.33.0");
    for (kind, path, _) in &clusters {
        expect(&world, path, &kind.on("v1.35.0"), &["admitted"]);
        let jump: &[&str] =
            if *kind == CLUSTER { &["admitted"] } else { &["refused", "one minor at a time", "1.35 first"] };
        expect(&world, path, &kind.on("v1.36.0"), jump);
        expect(&world, path, &kind.on("v1.37.0"), &["refused", "allow 1.36 at most", "old-node"]);
        world.api().delete(path).unwrap();
    }
}

#[test]
#[ignore = "needs helm"]
fn each_cluster_is_guarded_where_users_edit_it_or_says_that_it_is_not() {
    let world = own_world();
    [CLUSTER, KUBEADM, KAMAJI, KAMAJI_PLANE].iter().for_each(|kind| kind.install(&world, Crds::Small));
    Crds::Small.install_pool_kind(world.api(), "MachineDeployment", "v1beta2");
    let mut closed = open_definition(UNVERSIONED.0, UNVERSIONED.2);
    closed["spec"]["versions"][0]["name"] = json!(UNVERSIONED.1);
    let spec = json!({"type": "object", "properties": {"release": {"type": "string"}}});
    closed["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": spec}});
    world.api().apply(&closed).unwrap();
    let mut node = pooled_node("old", "v1.32.5", "workers");
    node["metadata"]["annotations"] =
        json!({"cluster.x-k8s.io/owner-kind": "MachineSet", "cluster.x-k8s.io/owner-name": "workers"});
    world.guest.api().create(&node).unwrap();
    let manager =
        install(&world, &["featureGates.ClusterDiscovery=true", "discover={cluster-api}"]).run_pod();
    let policy = world.policy("p", json!({"upgradeGuard": "Deny"}));
    let set_metadata =
        |path: &str, metadata: Value| world.api().patch(path, &json!({"metadata": metadata})).unwrap();

    // A topology may jump as far as the nodes and pools allow that Cluster API does not move.
    let discovered = world.handle("discovered");
    discovered.set_secret("discovered-kubeconfig", "value", &world.guest_kubeconfig().to_string());
    let plane = KUBEADM.create(&world, &discovered);
    let parent = objects::path(&CLUSTER.object(&discovered, ""));
    world.api().patch(&parent, &CLUSTER.on("v1.34.1")).unwrap();
    let up = json!({"status": {"initialization": {"controlPlaneInitialized": true}}});
    world.api().patch(&format!("{parent}/status"), &up).unwrap();
    let workers = world
        .api()
        .create(&pool(&discovered, "MachineDeployment", "v1beta2", "workers", Some("1.32.5")))
        .unwrap();
    let jump = |parts: &[&str]| _ = expect(&world, &parent, &CLUSTER.on("v1.38.0"), parts);
    jump(&["refused", "allow 1.35 at most", "pool workers"]);
    expect(&world, &plane, &KUBEADM.on("v1.36.0"), &["refused"]);
    for path in [&plane, &objects::path(&workers)] {
        set_metadata(path, json!({"labels": {TOPOLOGY_OWNED: ""}}));
    }
    jump(&["admitted"]);
    expect(&world, &plane, &KUBEADM.on("v1.36.0"), &["admitted"]);
    let by_hand = world
        .api()
        .create(&pool(&discovered, "MachineDeployment", "v1beta2", "by-hand", Some("1.34.0")))
        .unwrap();
    jump(&["refused", "allow 1.37 at most", "would not move", "pool by-hand"]);
    world.api().delete(&objects::path(&by_hand)).unwrap();
    jump(&["admitted"]);
    discovered.annotate("skew-policy", "2");
    jump(&["refused", "allow 1.34 at most"]);
    discovered.annotate("skew-policy", Value::Null);
    jump(&["admitted"]);
    let deferred = json!([{"name": "workers", "metadata": {"annotations": {"topology.cluster.x-k8s.io/defer-upgrade": ""}}}]);
    let held =
        json!({"spec": {"topology": {"version": "v1.38.0", "workers": {"machineDeployments": deferred}}}});
    assert_outcomes(&world, &parent, [(held, "refused")]);

    let [blocked, free, owned] = ["blocked", "free", "owned"].map(|name| world.cluster(name, None));
    // As a manifest that was copied from HyperShift has.
    blocked.patch_spec(json!({"platform": {"type": "None"}}));
    [&blocked, &owned].iter().for_each(|cluster| cluster.annotate("skew-policy", "2"));
    let owner = json!([{"apiVersion": format!("{CONTROL_PLANES}/v1alpha2"), "kind": KAMAJI_PLANE.2, "name": "owned-control-plane", "uid": "u"}]);
    for (cluster, metadata, outcome) in [
        (&discovered, json!({}), &["admitted"][..]),
        (&blocked, json!({}), &["refused", "node old"]),
        (&free, json!({}), &["admitted"]),
        (&world.handle("without-one"), json!({}), &["admitted"]),
        (&owned, json!({}), &["refused"]),
        (&owned, json!({"ownerReferences": owner}), &["admitted"]),
    ] {
        let path = KAMAJI.create(&world, cluster);
        set_metadata(&path, metadata);
        expect(&world, &path, &KAMAJI.on("v1.35.0"), outcome);
    }
    let owners = world.api().create(&KAMAJI_PLANE.object(&owned, "v1.34.1")).unwrap();
    expect(&world, &objects::path(&owners), &KAMAJI_PLANE.on("v1.35.0"), &["refused"]);

    let is_guarded = || {
        let guarded = condition(&world.api().get(&policy).unwrap(), "UpgradeGuarded").clone();
        format!("{}/{}", text(&guarded["status"]), text(&guarded["reason"]))
    };
    becomes(is_guarded, "True/AsExpected");
    let imported = world.cluster("imported", None);
    let unversioned = world.cluster("unversioned", None);
    UNVERSIONED.create(&world, &unversioned);
    unversioned.expect_event("Unguarded");
    becomes(is_guarded, "False/Unguarded");
    assert_contains(text(&imported.expect_event("Unguarded")["message"]), "No object");
    becomes(|| ["imported", "blocked"].map(|name| guard_in_status(&world, name)), ["Unguarded", "Deny"]);
    becomes(|| manager.metric(&["plimsoll_upgrade_guard_info", "imported", "Deny", "Unguarded"]), Some(1.0));
}

#[test]
#[ignore = "needs helm"]
fn no_fault_opens_a_way_round_or_blocks_another_edit() {
    let world = own_world();
    KAMAJI.install(&world, Crds::Small);
    world.nodes(&[("node", "v1.33.0")]);
    let (cluster, front) = world.cluster_behind_front("a", None);
    let path = KAMAJI.create(&world, &cluster);
    let release = install(&world, &["mode=standalone", "guestGracePeriod=4s"]);
    let manager = release.run_pod();
    let raise = |parts: &[&str]| _ = expect(&world, &path, &KAMAJI.on("v1.35.0"), parts);

    expect(&world, &path, &KAMAJI.on("v1.37.0"), &["warned", "allow 1.36 at most"]);
    becomes(|| guard_in_status(&world, "a"), "Warn");
    cluster.annotate("upgrade-guard", "Deny");
    expect(&world, &path, &KAMAJI.on("latest"), &["refused", "cannot be told", "allow-upgrade-to=latest"]);
    cluster.patch_spec(json!({"pausedUntil": "true"}));
    raise(&["refused", "cannot be judged", "paused"]);
    cluster.patch_spec(json!({"pausedUntil": null}));
    raise(&["admitted"]);

    // A restart that finds the same facts writes nothing.
    becomes(|| text(&cluster.get()["metadata"]["annotations"]["plimsoll.dev/upgrade-limit"]), "1.36");
    manager.stop();
    let before = cluster.get();
    let manager = release.run_pod();
    becomes(|| world.cli("check a --to next").code, 0);
    assert_eq!(cluster.get(), before);

    front.answer_with(|_| Answer::Reply(503, "{}".into()));
    raise(&["refused", "cannot be judged", "unreadable"]);
    world.api().patch(&path, &KAMAJI.on("v1.33.0")).unwrap();
    assert_outcomes(&world, &path, [(KAMAJI.on("v1.34.1"), "admitted")]);
    // The running minor was that of an earlier cluster of this name.
    world.api().delete(&path).unwrap();
    KAMAJI.create_on(&world, &cluster, "v1.33.0");
    expect(&world, &path, &KAMAJI.on("v1.34.1"), &["refused"]);
    cluster.annotate("upgrade-guard", "Off");
    raise(&["admitted"]);
    cluster.annotate("upgrade-guard", "Deny");
    raise(&["refused"]);
    becomes(|| guard_in_status(&world, "a"), "Deny");

    // This also takes away the permission to remove the annotations.
    manager.stop();
    release.helm("upgrade", &["mode=standalone", "defaultEnforcement=Off", "upgradeGuard.enabled=false"]);
    raise(&["admitted"]);
    assert_eq!(guard_in_status(&world, "a"), "NotInstalled");
    front.forward_all();
    let manager = release.run_pod();
    let policy = world.policy("p", json!({"upgradeGuard": "Deny"}));
    becomes(
        || condition(&world.api().get(&policy).unwrap(), "UpgradeGuarded")["reason"].clone(),
        json!("GuardNotInstalled"),
    );
    cluster.expect_event("GuardNotInstalled");
    becomes(|| world.cli("check a --to next").code, 0);
    manager.stop();
}
