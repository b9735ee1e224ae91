//! One KubeletPolicy for many clusters.

use std::sync::Arc;

use crate::harness::front::{Answer, Front};
use crate::harness::hypershift::{Crds, on_both_crds};
use crate::harness::policies::{POLICY_GATE, install_policy_crd, policy};
use crate::harness::*;

const SKEW: &str = "KubeletVersionSkewSupported";

fn set_label(world: &World, cluster: &Cluster, value: Value) {
    world.api().patch(&cluster.path(), &json!({"metadata": {"labels": {"env": value}}})).unwrap();
}

fn counts(world: &World, policy: &str) -> Value {
    let status = &world.api().get(policy).unwrap()["status"];
    Value::from_iter(
        ["clusters", "satisfied", "belowMinimum", "unknown", "due"].map(|count| status[count].clone()),
    )
}

fn two_policies_reach_a_cluster(world: &World, cluster: &Cluster) {
    install_policy_crd(world.api());
    world.nodes(&[("node", "v1.32.4")]);
    set_label(world, cluster, json!("prod"));
    let prod = json!({"matchLabels": {"env": "prod"}});
    let strict = world.policy(
        "strict",
        json!({"clusterSelector": prod, "minimumKubeletVersion": "1.33", "skewPolicy": "1"}),
    );
    let lax = world
        .policy("lax", json!({"minimumKubeletVersion": "1.32.2", "skewPolicy": "3", "enforcement": "Deny"}));
    let flags = [POLICY_GATE, "--default-enforcement=Off"];
    let replicas = [world.manager(&flags), world.manager(&flags)];

    cluster.expect_saying(
        SATISFIED,
        "False/KubeletTooOld",
        &format!("the KubeletPolicy {}-strict", world.namespace),
    );
    cluster.expect(SKEW, "False/KubeletTooOld");
    becomes(|| world.cli("check --to 1.34").code, 1);
    becomes(|| counts(world, &strict), json!([1, 0, 1, 0, 0]));
    cluster.annotate("skew-policy", "kubernetes");
    cluster.expect(SKEW, "True/AsExpected");

    set_label(world, cluster, Value::Null);
    cluster.expect_saying(ENFORCED, "True/AsExpected", "below 1.32.2");
    becomes(
        || [&strict, &lax].map(|policy| counts(world, policy)),
        [json!([0, 0, 0, 0, 0]), json!([1, 1, 0, 0, 0])],
    );
    assert_eq!(condition(&world.api().get(&lax).unwrap(), "Ready")["status"], "True");
    becomes(|| world.cli("status").stdout().contains(&format!(" {}-lax ", world.namespace)), true);

    cluster.await_copy_for_viewers();
    replicas.into_iter().for_each(Daemon::stop);
    // Other tests' policies come and go on this server.
    let is_own = |write: &String| {
        !write.contains("/kubeletpolicies/") || write.contains(&format!("/{}-", world.namespace))
    };
    let own_writes = || Vec::from_iter(world.writes().into_iter().filter(is_own));
    let writes = own_writes();
    let restarted = world.manager(&flags);
    becomes(|| restarted.metric(&["plimsoll_reconcile_total", "\"policy\""]) >= Some(2.0), true);
    becomes(|| world.cli("check --to 1.34").code, 0);
    assert_eq!(own_writes(), writes);

    cluster.annotate("enforcement", "Off");
    cluster.expect(ENFORCED, "False/EnforcementOff");
    world.api().delete(&lax).unwrap();
    cluster.expect_saying(SATISFIED, "True/AsExpected", "above 1.32.0");
}

#[test]
fn in_standalone_mode() {
    let world = World::new();
    two_policies_reach_a_cluster(&world, &world.cluster("a", Some("1.32")));
}

on_both_crds!(beside_hypershift);

fn beside_hypershift(crds: Crds) {
    let world = crds.world();
    let cluster = crds.cluster(&world, "a");
    two_policies_reach_a_cluster(&world, &cluster);
    assert!(condition(&cluster.get(), "Ready").is_null());
}

#[test]
fn a_scheduled_floor_is_announced_and_starts_by_itself_in_an_external_hcco() {
    let world = World::new();
    install_policy_crd(world.api());
    world.nodes(&[("node", "v1.32.4")]);
    let cluster = world.cluster("a", None);
    let at =
        |floor, from: chrono::DateTime<chrono::Utc>| json!({"minimumKubeletVersion": floor, "from": from});
    let far = at("1.33", "2099-03-01T00:00:00Z".parse().unwrap());
    let path = world.policy("p", json!({"schedule": [far]}));
    let _manager = world.manager_for_hccos(&[POLICY_GATE]);
    let _hcco = world.hcco(&cluster, &[]);
    becomes(|| counts(&world, &path), json!([1, 1, 0, 0, 1]));
    becomes(|| world.cli("status").stdout().contains(" 2099-03-01"), true);
    assert_contains(world.cli("status -o wide").stdout(), "1.33.0");
    assert_contains(
        world.cli("report").stdout(),
        "raises the minimum to 1.33.0 on 2099-03-01: 1 node in 1 cluster",
    );

    let soon = chrono::Utc::now() + chrono::TimeDelta::seconds(4);
    world.policy("p", json!({"schedule": [at("1.32.1", soon)]}));
    cluster.expect_saying(ENFORCED, "True/AsExpected", "below 1.32.1");
    assert!(chrono::Utc::now() >= soon);
}

#[test]
fn policies_that_cannot_be_listed_or_sent_down_withdraw_nothing_and_are_never_safe() {
    let world = World::on(Arc::new(new_management()), None);
    world.nodes(&[("node", "v1.32.4")]);
    let (cluster, front) = (world.cluster("a", None), Front::to(&world.management));
    let manager = world.manager_behind(&front, &[POLICY_GATE]);
    cluster.expect(SATISFIED, "True/NoMinimum");
    install_policy_crd(world.api());
    let path = world.policy("p", json!({"minimumKubeletVersion": "1.32"}));
    cluster.expect(ENFORCED, "True/AsExpected");
    manager.stop();

    // Not even a lost control plane may make it read as having no floor.
    let refuse = |method: &'static str, part: &'static str| {
        front.answer_with(move |request| match request.method == method && request.path.contains(part) {
            true => Answer::Reply(403, "{}".into()),
            false => Answer::Forward,
        })
    };
    refuse("GET", "/kubeletpolicies");
    world.api().delete(&cluster.control_plane_path()).unwrap();
    let history = cluster.history();
    let _manager = world.manager_behind(&front, &[POLICY_GATE]);
    cluster.expect_saying(SATISFIED, "Unknown/PoliciesUnknown", "403 Forbidden");
    becomes(|| cluster.control_plane()["status"]["oldestKubeletVersion"].clone(), "1.32.4");
    world.cli("check --to 1.34").exits(3);
    front.forward_all();
    let reasons = history.map(|hc| text(&condition(&hc, SATISFIED)["reason"]));
    assert!(reasons.take_while(|reason| reason != "AsExpected").all(|reason| reason != "NoMinimum"));
    cluster.expect(ENFORCED, "True/AsExpected");
    assert!(
        !world.guest.writes_by(&world.namespace).unwrap().iter().any(|write| write.starts_with("delete"))
    );

    becomes(|| world.cli("check --to 1.34").code, 0);
    refuse("PATCH", "/hostedcontrolplanes/");
    world.policy("p", json!({"minimumKubeletVersion": "1.32", "skewPolicy": "1"}));
    cluster.expect(SKEW, "False/KubeletTooOld");
    becomes(|| world.cli("check --to 1.34").code, 3);
    front.forward_all();
    world.api().delete(&path).unwrap();
    cluster.expect(ENFORCED, "False/NoMinimum");
}

#[test]
fn the_crd_refuses_what_is_malformed() {
    let management = shared_management();
    install_policy_crd(management.api());
    let try_out = |policy: &Value| {
        management.api().post(&format!("{}?dryRun=All", objects::collection_path(policy)), policy)
    };
    try_out(&objects::from_yaml(&read(repository("deploy/examples/kubelet-policy.yaml"))).unwrap()[0])
        .unwrap();
    for (spec, field) in [
        (json!({"minimumKubeletVersion": "4.17"}), "minimumKubeletVersion"),
        (json!({"minimumKubeletVersion": 1.3}), "minimumKubeletVersion"),
        (json!({"schedule": [{"minimumKubeletVersion": "1.33", "from": "2027-03-01"}]}), "from"),
        (json!({"schedule": [{"minimumKubeletVersion": "1.33", "from": "2027-02-30T00:00:00Z"}]}), "from"),
        (json!({"skewPolicy": "256"}), "skewPolicy"),
        (json!({"enforcement": "deny"}), "enforcement"),
        (json!({"upgradeGuard": true}), "upgradeGuard"),
        (json!({"namespaces": []}), "namespaces"),
        (json!({"clusterSelector": {"matchExpressions": [{"key": "k", "operator": "In"}]}}), "need values"),
    ] {
        assert_contains(format!("{:#}", try_out(&policy("p", spec)).unwrap_err()), field);
    }
}

#[test]
fn an_edit_cannot_drop_the_scheduled_floor_in_force_by_accident() {
    let world = World::new();
    install_policy_crd(world.api());
    world.nodes(&[("node", "v1.34.0")]);
    let cluster = world.cluster("a", None);
    let entry = |floor, from: &str| json!({"minimumKubeletVersion": floor, "from": format!("{from}-01-01T00:00:00Z")});
    let (superseded, in_force, next) =
        (entry("1.32", "2020"), entry("v1.33.0", "2021"), entry("1.34.0", "2999"));
    let patches = json!({"minimumPatches": ["1.33.4"], "from": "2020-06-01T00:00:00Z"});
    let spec = json!({"minimumKubeletVersion": "1.31", "schedule": [superseded, patches, in_force, next]});
    let path = world.policy("fleet", spec);
    let _manager = world.reporting_manager(&[POLICY_GATE]);
    let floor = json!({"minimumKubeletVersion": "1.33.0", "minimumPatches": ["1.33.4"]});
    becomes(|| world.api().get(&path).unwrap()["status"]["floor"].clone(), floor.clone());
    becomes(|| cluster.get()["status"]["floor"].clone(), floor);
    for object in [["kubeletpolicy", path.rsplit('/').next().unwrap()], ["hostedcluster", "a"]] {
        let table = run(kubectl(&world.management).args(["get", "-n", &world.namespace]).args(object));
        assert_contains(table.stdout(), " 1.33.0 ");
    }

    for (spec, refusal) in [
        (json!({"schedule": [next]}), "lowers the floor"),
        (json!({"schedule": null}), "lowers the floor"),
        (json!({"schedule": [patches, entry("1.33.0", "2998")]}), "lowers the floor"),
        (json!({"schedule": [superseded, next], "allowLoweringTo": "1.31"}), "lowers the floor"),
        (json!({"schedule": [next], "allowLoweringTo": "none"}), "lowers the floor"),
        (json!({"schedule": [in_force]}), "lowers a patch floor"),
        (json!({"minimumPatches": ["1.33.4", "1.33.5"]}), "only one entry"),
        (json!({"schedule": [patches, in_force]}), ""),
        (json!({"schedule": [next], "minimumKubeletVersion": "1.33", "minimumPatches": ["1.33.5"]}), ""),
        (json!({"schedule": [next], "minimumKubeletVersion": "1.33.4"}), ""),
        (json!({"schedule": [next], "allowLoweringTo": "1.31.0"}), ""),
        (json!({"schedule": null, "minimumKubeletVersion": null, "allowLoweringTo": "none"}), ""),
        (json!({"minimumKubeletVersion": "1.20"}), ""),
    ] {
        match world.api().patch(&format!("{path}?dryRun=All"), &json!({"spec": spec})) {
            Ok(_) => assert_eq!(refusal, "", "{spec}"),
            Err(error) => {
                assert!(!refusal.is_empty() && format!("{error:#}").contains(refusal), "{spec}: {error:#}")
            }
        }
    }

    let without_floor = json!({"schedule": null, "minimumKubeletVersion": null, "allowLoweringTo": "none"});
    world.api().patch(&path, &json!({"spec": without_floor})).unwrap();
    becomes(|| world.api().get(&path).unwrap()["status"]["floor"].clone(), Value::Null);

    // The allowance is still in the spec when the next entry starts.
    let soon = (chrono::Utc::now() + chrono::TimeDelta::seconds(8)).to_rfc3339();
    let schedule = json!([{"minimumKubeletVersion": "1.34", "from": soon}]);
    world.api().patch(&path, &json!({"spec": {"schedule": schedule}})).unwrap();
    becomes(|| text(&world.api().get(&path).unwrap()["status"]["floor"]["minimumKubeletVersion"]), "1.34.0");
    assert!(world.api().patch(&path, &json!({"spec": {"schedule": null}})).is_err());
}
