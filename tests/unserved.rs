//! Discovery never loses sight of a cluster in silence, and no one object or API group stops it.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::discovery::{CLUSTER_API, DISCOVERY_GATE, KAMAJI, discovered, world_with_providers};
use crate::harness::front::{Answer, Front};
use crate::harness::pools::{POOL_GATE, POOLS, pool};
use crate::harness::*;

const SERIES: &str = "plimsoll_discovery_unserved";

/// The names of the clusters that `check -o json` does not call safe.
fn not_safe(check: Ran) -> Vec<String> {
    let outcome: Value = serde_json::from_str(&check.out).expect(&check.err);
    let clusters = outcome["clusters"].as_array().unwrap().iter();
    clusters.filter(|cluster| cluster["verdict"] != "safe").map(|cluster| text(&cluster["cluster"])).collect()
}

#[test]
fn a_viewer_sees_each_cluster_that_discovery_has_missed_until_it_is_served() {
    let world = world_with_providers();
    world.nodes(&[("node", "v1.34.0")]);
    let role = world.api().get("/apis/rbac.authorization.k8s.io/v1/clusterroles/plimsoll-viewer").unwrap();
    let user = unique("viewer");
    grant(world.api(), &user, &user, role["rules"].clone());
    let kubeconfig = world.management.kubeconfig(&user, "people").unwrap();
    let kubeconfig = world.scratch.write("viewer", kubeconfig.to_string()).unwrap();
    let viewer = |line: &str| run(world.cli_command(line).env("KUBECONFIG", &kubeconfig));

    let healthy = world.cluster("healthy", None);
    KAMAJI.create_up(&world, "missed", json!({}));
    let front = Front::to(&world.management);
    front.forbid("GET", "/tenantcontrolplanes");
    let manager = world.manager_behind(&front, &[DISCOVERY_GATE]);
    healthy.expect(SATISFIED, "True/NoMinimum");

    let is_unserved = |name: &str, reason: &str, advice: &str| {
        becomes(|| not_safe(viewer("check --to next -o json")), [format!("{}/{name}", world.namespace)]);
        let check = viewer("check --to next").exits(3);
        for output in [check, viewer("status -o wide").stdout(), viewer("report -o json").stdout()] {
            assert_contains(&output, name);
            assert_contains(&output, advice);
        }
        becomes(|| manager.metric(&[SERIES, &format!("reason=\"{reason}\"")]), Some(1.0));
        viewer("check healthy --to next").exits(0);
    };
    let all_are_served = || {
        becomes(|| viewer("check --to next").code, 0);
        becomes(|| manager.metric(&[SERIES]), None);
    };

    is_unserved("kamaji:*", "Unlisted", "take kamaji out of --discover");
    front.forbid("POST", "/hostedclusters");
    is_unserved("missed", "NoHostedCluster", "has no HostedCluster");
    viewer("check missed --to next").exits(3);
    front.forward_all();
    all_are_served();

    let namesake = CLUSTER_API.create_up(&world, "missed", json!({}));
    is_unserved("cluster-api:missed", "NameTaken", "by hand under another name");
    assert_eq!(world.handle("missed").expect_event("HostedClusterExists")["type"], "Warning");
    world
        .api()
        .patch(&namesake, &json!({"metadata": {"labels": {"plimsoll.dev/discovery": "false"}}}))
        .unwrap();
    all_are_served();
}

#[test]
fn a_list_that_is_cut_short_may_hide_the_namesake_of_any_cluster() {
    let world = World::new();
    world.nodes(&[("node", "v1.34.0")]);
    let _cluster = world.cluster("prod", None);
    let _manager = world.manager(&[]);
    becomes(|| world.cli("check prod --to next").code, 0);

    // Another installation's, since it would take thousands of sources to fill a real one.
    let too_many = json!([{"namespace": "", "name": "", "provider": "", "cause": "TooMany"}]);
    let now = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Micros, true);
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {
            "namespace": world.namespace, "name": "full", "labels": {"plimsoll.dev/lease": "shard"},
            "annotations": {"plimsoll.dev/namespaces": world.namespace, "plimsoll.dev/unserved": too_many.to_string()},
        },
        "spec": {"holderIdentity": "another", "leaseDurationSeconds": 600, "renewTime": now},
    });
    let lease = world.api().create(&lease).unwrap();
    let check = world.cli("check prod --to next");
    world.api().delete(&objects::path(&lease)).unwrap();
    assert_contains(check.exits(3), "than can be named");
}

#[test]
fn neither_a_hanging_api_group_nor_a_deep_object_holds_up_another_cluster() {
    const HANGING: &str = "/apis/kamaji.clastix.io/v1alpha1";
    const LATE: &str = "/apis/cluster.x-k8s.io/v1beta2";
    /// The manager's, for one request.
    const DEADLINE: Duration = Duration::from_secs(15);
    let world = world_with_providers();
    world.nodes(&[("node", "v1.34.0")]);
    // The reply is deeper than this client could decode, too.
    let nest = |path: &str, mut patch: Value| {
        patch["spec"]["variable"] = (0..150).fold(json!(1), |inner, _| json!({"v": inner}));
        let headers = [("Content-Type", "application/merge-patch+json")];
        world.api().send("PATCH", path, &headers, patch.to_string().as_bytes()).unwrap();
    };
    nest(&CLUSTER_API.create_up(&world, "deep", json!({})), json!({}));
    CLUSTER_API.create_up(&world, "plain", json!({}));

    // Neither group is there at the start, so the manager keeps asking for both.
    let front = Front::to(&world.management);
    let absent = || Answer::Reply(404, "{}".into());
    front.answer_with(move |request| match request.path.as_str() {
        HANGING | LATE => absent(),
        _ => Answer::Forward,
    });
    let manager = world.manager_behind(&front, &[DISCOVERY_GATE, POOL_GATE, "--guest-grace-period=10s"]);
    eventually("the readiness probe", || manager.get("/readyz"));

    let hangs_since = Arc::new(OnceLock::new());
    let since = hangs_since.clone();
    front.answer_with(move |request| match request.path.as_str() {
        HANGING => {
            since.get_or_init(Instant::now);
            Answer::silence()
        }
        LATE if since.get().is_none() => absent(),
        _ => Answer::Forward,
    });
    let [plain, deep] = ["plain", "deep"].map(|name| discovered(&world, name));
    assert!(hangs_since.get().unwrap().elapsed() < DEADLINE, "it waited for the group that hangs");

    // The first deep object came in a list, and this one comes in a watch.
    let workers =
        world.api().create(&pool(&deep, "MachineDeployment", "v1beta2", "workers", Some("1.34.0"))).unwrap();
    deep.expect(POOLS, "True/AsExpected");
    nest(&objects::path(&workers), json!({"spec": {"template": {"spec": {"version": "v1.30.2"}}}}));
    deep.expect_saying(POOLS, "False/PoolTooOld", "workers (1.30.2)");
    plain.expect(POOLS, "True/NoPools");
    becomes(
        || not_safe(world.cli("check --to next -o json")),
        ["deep", "kamaji:*"].map(|name| format!("{}/{name}", world.namespace)),
    );
}
