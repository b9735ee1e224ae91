//! The `NodePools` gate: pools' templates in the conditions, in arming and in the commands.

use std::sync::Arc;

use crate::discovery::world_with_providers;
use crate::harness::front::Front;
use crate::harness::hypershift::{Crds, on_both_crds};
use crate::harness::pools::{CLUSTER_API, POOL_GATE, POOLS, pool, pooled_node};
use crate::harness::*;

const UPGRADE: &str = "KubeletsAllowUpgrade";

on_both_crds!(beside_hypershift, cluster_api_v1beta2, cluster_api_v1beta1);

fn beside_hypershift(crds: Crds) {
    let world = crds.world();
    crds.install_pool_kind(world.api(), "NodePool", "v1beta1");
    an_empty_pool_blocks_until_it_is_dealt_with(
        &world,
        &crds.cluster(&world, "a"),
        "v1beta1",
        &["NodePool"; 3],
    );
}

fn cluster_api_v1beta2(crds: Crds) {
    cluster_api(crds, "v1beta2");
}

fn cluster_api_v1beta1(crds: Crds) {
    cluster_api(crds, "v1beta1");
}

fn cluster_api(crds: Crds, version: &str) {
    let world = own_world();
    let kinds = ["MachineDeployment", "MachinePool", "MachineSet"];
    kinds.iter().for_each(|kind| crds.install_pool_kind(world.api(), kind, version));
    an_empty_pool_blocks_until_it_is_dealt_with(&world, &world.cluster("a", Some("1.32")), version, &kinds);
}

fn own_world() -> World {
    World::on(Arc::new(new_management()), None)
}

/// The first kind is updated, the second deleted and the third excluded.
fn an_empty_pool_blocks_until_it_is_dealt_with(
    world: &World,
    cluster: &Cluster,
    version: &str,
    kinds: &[&str; 3],
) {
    world.nodes(&[("node", "v1.34.0")]);
    let at = |n: usize, kubelet| pool(cluster, kinds[n], version, &format!("pool-{n}"), Some(kubelet));
    (0..3).for_each(|n| _ = world.api().apply(&at(n, "1.31.2")).unwrap());
    world.api().apply(&pool(&world.handle("other"), kinds[0], version, "not-ours", Some("1.20.0"))).unwrap();
    let manager = world.manager(&[POOL_GATE]);

    let is_blocked_by = |names: &str| {
        cluster.expect_saying(
            POOLS,
            "False/PoolTooOld",
            &format!("{names} would start a kubelet below 1.32.0"),
        );
        cluster.expect_saying(UPGRADE, "False/PoolTooOld", "pool-2 (1.31");
        cluster.expect_saying(ENFORCED, "False/WaitingForPools", "pool-2 (1.31");
        cluster.expect(SATISFIED, "True/AsExpected");
        becomes(|| world.cli("check --to next").code, 1);
        world.guest.api().post("/api/v1/nodes?dryRun=All", &objects::node("first", "v1.31.2")).unwrap();
    };
    is_blocked_by("3 pools");
    assert_eq!(manager.metric(&["plimsoll_nodepool_template_info", "pool-0", "version=\"1.31"]), Some(1.0));
    world.api().apply(&at(0, "1.33.0")).unwrap();
    is_blocked_by("2 pools");
    world.api().delete(&objects::path(&at(1, "1.31.2"))).unwrap();
    is_blocked_by("1 pool");
    cluster.annotate("exclude-pools", "gone, pool-2");
    for type_ in [POOLS, UPGRADE, ENFORCED] {
        cluster.expect(type_, "True/AsExpected");
    }
    becomes(|| world.cli("check --to next").code, 0);

    world.api().apply(&at(0, "1.31.2")).unwrap();
    cluster.expect(POOLS, "False/PoolTooOld");
    cluster.expect(ENFORCED, "True/AsExpected");

    cluster.await_copy_for_viewers();
    manager.stop();
    let writes = world.writes();
    let restarted = world.manager(&[POOL_GATE]);
    becomes(|| world.cli("check --to next").code, 1);
    restarted.stop();
    assert_eq!(world.writes(), writes);

    let _gate_off = world.manager(&[]);
    cluster.expect(UPGRADE, "True/AsExpected");
    becomes(|| cluster.control_plane()["metadata"]["annotations"]["plimsoll.dev/node-pools"].is_null(), true);
    assert!(condition(&cluster.get(), POOLS).is_null());
}

#[test]
fn a_kind_that_is_absent_has_no_pools_and_one_that_cannot_be_read_is_unknown() {
    let world = own_world();
    world.nodes(&[("node", "v1.34.0")]);
    let (cluster, _manager) = (world.cluster("a", None), world.manager(&[POOL_GATE]));
    cluster.expect(POOLS, "True/NoPools");

    let definition =
        format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/machinepools.{CLUSTER_API}");
    Crds::Small.install_pool_kind(world.api(), "MachinePool", "v2");
    cluster.expect_saying(POOLS, "Unknown/PoolsUnreadable", "served only as v2");
    cluster.expect(UPGRADE, "Unknown/PoolsUnreadable");
    cluster.set_floor("1.32");
    cluster.expect(ENFORCED, "False/WaitingForPools");
    cluster.expect(SATISFIED, "True/AsExpected");
    assert_contains(world.cli("check --to 1.34").exits(3), "MachinePool objects cannot be listed");

    world.api().delete(&definition).unwrap();
    cluster.expect(POOLS, "True/NoPools");
    Crds::Small.install_pool_kind(world.api(), "MachinePool", "v1beta2");
    let pool = |kubelet| pool(&cluster, "MachinePool", "v1beta2", "gpu", kubelet);
    world.api().apply(&pool(None)).unwrap();
    cluster.expect_saying(POOLS, "Unknown/PoolVersionUnknown", "gpu");
    world.api().apply(&pool(Some("1.35.0"))).unwrap();
    cluster.expect_saying(POOLS, "False/PoolTooNew", "newer than a 1.34 control plane: gpu (1.35.0)");
}

#[test]
fn pools_that_are_forbidden_or_cannot_be_stored_are_never_safe() {
    let world = own_world();
    Crds::Small.install_pool_kind(world.api(), "NodePool", "v1beta1");
    world.nodes(&[("node", "v1.34.0")]);
    let (cluster, front) = (world.cluster("a", None), Front::to(&world.management));
    front.forbid("GET", "/nodepools");
    let _manager = world.manager_behind(&front, &[POOL_GATE]);
    cluster.expect_saying(POOLS, "Unknown/PoolsUnreadable", "403 Forbidden");

    front.forward_all();
    cluster.expect(POOLS, "True/NoPools");
    becomes(|| world.cli("check --to next").code, 0);
    front.forbid("PATCH", "/hostedcontrolplanes/");
    world.api().create(&pool(&cluster, "NodePool", "v1beta1", "old", Some("1.31.0"))).unwrap();
    cluster.expect_saying(UPGRADE, "Unknown/WaitingForCensus", "pools have not been stored");
    world.cli("check --to next").exits(3);

    front.forward_all();
    cluster.expect(UPGRADE, "False/PoolTooOld");
}

#[test]
fn a_patch_floor_waits_for_a_node_of_each_pool_that_is_known_by_its_minor() {
    let world = own_world();
    Crds::Small.install_pool_kind(world.api(), "NodePool", "v1beta1");
    // Neither a namesake under the user's own label, nor a node on another minor, shows the patch.
    let mut namesake = objects::node("node", "v1.33.5");
    namesake["metadata"]["labels"] = json!({"team": "gpu"});
    for node in [namesake, pooled_node("gpu-0", "v1.34.0", "gpu")] {
        world.guest.api().create(&node).unwrap();
    }
    let cluster = world.cluster("a", Some("1.33.5"));
    cluster.annotate("pool-label", "team");
    world.api().create(&pool(&cluster, "NodePool", "v1beta1", "gpu", Some("1.33.0"))).unwrap();
    let _manager = world.manager_for_hccos(&[POOL_GATE]);
    let _hcco = world.hcco(&cluster, &[]);
    cluster.expect_saying(POOLS, "Unknown/PoolVersionUnknown", "no node to show their patch: gpu");
    becomes(
        || cluster.control_plane()["metadata"]["annotations"]["plimsoll.dev/kubelet-pools"].is_string(),
        true,
    );
    cluster.expect_saying(ENFORCED, "False/WaitingForPools", "no node to show their patch: gpu");
    world.guest.api().create(&pooled_node("gpu-1", "v1.33.6", "gpu")).unwrap();
    cluster.expect(POOLS, "True/AsExpected");
    cluster.expect(ENFORCED, "True/AsExpected");
}

#[test]
fn eks_pools_go_by_their_nodes_under_one_name_and_ranchers_by_their_control_plane() {
    let world = world_with_providers();
    let create = |api_version: &str, kind: &str, name: &str, spec: Value| {
        let metadata = json!({"namespace": world.namespace, "name": name});
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        objects::path(&world.api().create(&object).unwrap())
    };
    // A node has EKS's name for its pool at once, and Cluster API's only later.
    let join = |name: &str, pool: &str, is_claimed: bool| {
        let mut node = objects::node(name, "v1.33.2-eks-abcdef0");
        node["metadata"]["labels"] = json!({"eks.amazonaws.com/nodegroup": format!("team_{pool}")});
        if is_claimed {
            node["metadata"]["annotations"] =
                json!({"cluster.x-k8s.io/owner-kind": "MachinePool", "cluster.x-k8s.io/owner-name": pool});
        }
        world.guest.api().create(&node).unwrap();
    };
    let eks = world.cluster("eks", Some("1.33.1"));
    for (name, version) in [("patch-zero", Some("1.33.0")), ("unversioned", None)] {
        let mut pool = pool(&eks, "MachinePool", "v1beta2", name, version);
        pool["spec"]["template"]["spec"]["infrastructureRef"]["kind"] = json!("AWSManagedMachinePool");
        world.api().create(&pool).unwrap();
        let spec = json!({"eksNodegroupName": format!("team_{name}")});
        create("infrastructure.cluster.x-k8s.io/v1beta2", "AWSManagedMachinePool", name, spec);
    }
    join("first", "unversioned", true);
    let _manager = world.manager(&[POOL_GATE]);
    eks.expect_saying(POOLS, "Unknown/PoolVersionUnknown", "no node to show their patch: patch-zero");

    join("second", "patch-zero", true);
    join("third", "patch-zero", false);
    eks.expect(POOLS, "True/AsExpected");
    eks.expect(ENFORCED, "True/AsExpected");
    becomes(|| world.cli("check eks --to next").code, 0);
    let to_move = || {
        let report: Value =
            serde_json::from_str(&world.cli("report eks --to 1.37 -o json").stdout()).unwrap();
        let pools = report["clusters"][0]["pools"].as_array().into_iter().flatten();
        let mut pools =
            Vec::from_iter(pools.map(|pool| format!("{} {}", text(&pool["name"]), pool["nodes"])));
        pools.sort();
        pools
    };
    becomes(to_move, ["patch-zero 2", "unversioned 1"]);

    let rancher = world.cluster("rke", None);
    let mut workers = pool(&rancher, "MachineDeployment", "v1beta2", "workers", None);
    workers["spec"]["template"]["spec"]["bootstrap"]["configRef"]["kind"] = json!("RKEBootstrapTemplate");
    world.api().create(&workers).unwrap();
    rancher.expect_saying(POOLS, "Unknown/PoolVersionUnknown", "workers");
    let spec = json!({"clusterName": "rke", "kubernetesVersion": "v1.30.4+rke2r1"});
    let control_plane = create("rke.cattle.io/v1", "RKEControlPlane", "rke", spec);
    rancher.expect_saying(POOLS, "False/PoolTooOld", "workers (1.30.4)");
    world.api().patch(&control_plane, &json!({"spec": {"kubernetesVersion": "v1.33.4+rke2r1"}})).unwrap();
    rancher.expect(POOLS, "True/AsExpected");
    becomes(|| world.cli("check rke --to next").code, 0);
}

#[test]
fn a_pinned_auto_node_class_is_a_pool_and_a_node_pool_counts_as_what_was_applied() {
    let world = Crds::Small.world();
    Crds::Small.install_pool_kind(world.api(), "NodePool", "v1beta1");
    world.nodes(&[("node", "v1.34.0")]);
    let (guest, group, kind) =
        (world.guest.api(), "karpenter.hypershift.openshift.io", "OpenshiftEC2NodeClass");
    let mut definition = open_definition(group, kind);
    definition["metadata"]["name"] = json!(format!("openshiftec2nodeclasses.{group}"));
    definition["spec"]["names"]["plural"] = json!("openshiftec2nodeclasses");
    definition["spec"]["scope"] = json!("Cluster");
    guest.apply(&definition).unwrap();
    let class = json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": "gpu"}, "spec": {"version": "4.18.20"}});
    eventually("the class to be accepted", || guest.create(&class));

    let cluster = Crds::Small.cluster(&world, "a");
    let _manager = world.manager(&[POOL_GATE]);
    cluster.expect_saying(POOLS, "False/PoolTooOld", "gpu (1.31)");
    cluster.expect_saying(ENFORCED, "False/WaitingForPools", "gpu (1.31)");
    becomes(|| world.cli("check --to next").code, 1);
    guest.patch(&objects::path(&class), &json!({"spec": {"version": null}})).unwrap();
    cluster.expect(POOLS, "True/NoPools");
    becomes(|| world.cli("check --to next").code, 0);

    let path = objects::path(&world.api().create(&pool(&cluster, "NodePool", "v1beta1", "p", None)).unwrap());
    let set_applied = |version: &str| {
        world.api().patch(&format!("{path}/status"), &json!({"status": {"version": version}})).unwrap();
    };
    cluster.expect(POOLS, "Unknown/PoolVersionUnknown");
    set_applied("4.18.9");
    cluster.expect_saying(POOLS, "False/PoolTooOld", "p (1.31)");
    // The image that is asked for has not been rolled out, and may have been refused.
    world.api().patch(&path, &json!({"spec": {"release": {"image": "example.com/ocp:4.21.3"}}})).unwrap();
    cluster.expect_saying(POOLS, "False/PoolTooOld", "until its provider has rolled it out");
    set_applied("4.21.3");
    cluster.expect(POOLS, "True/AsExpected");

    // The guest goes on to other tests.
    guest.delete(&objects::path(&definition)).unwrap();
    becomes(|| guest.find(&objects::path(&definition)).unwrap().is_none(), true);
}

#[test]
fn the_gate_stays_off_without_the_census() {
    let world = World::new();
    let manager = Daemon::start(world.manager_command().arg(POOL_GATE));
    manager.logs("the NodePools gate stays off");
    becomes(|| manager.metric(&["plimsoll_feature_enabled", "NodePools"]), Some(0.0));
}
