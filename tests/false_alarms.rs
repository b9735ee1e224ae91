//! A healthy life cycle causes no Warning, and no verdict that sends someone looking for a fault.

use crate::harness::hypershift::Crds;
use crate::harness::*;

/// The cluster's Events as `Type/Reason`, once the last of them has the reason `last`.
#[track_caller]
fn events_up_to(world: &World, last: &str) -> Vec<String> {
    eventually(&format!("the Event {last}"), || {
        let events = world.api().list(&format!("/api/v1/namespaces/{}/events", world.namespace))?;
        ensure!(events.last().is_some_and(|event| text(&event["message"]).contains(last)), "{events:?}");
        Ok(events
            .iter()
            .map(|event| format!("{}/{}", text(&event["type"]), text(&event["reason"])))
            .collect())
    })
}

#[track_caller]
fn assert_no_warning_up_to(world: &World, last: &str) {
    let events = events_up_to(world, last);
    assert!(events.iter().all(|event| event.starts_with("Normal/")), "{events:?}");
}

#[test]
fn from_no_nodes_through_a_raised_floor_and_a_pause() {
    let world = World::new();
    let cluster = world.cluster("a", Some("1.32"));
    let _manager = world.manager(&[]);
    cluster.expect(ENFORCED, "False/WaitingForNodes");
    world.nodes(&[("node", "v1.34.0")]);
    cluster.expect(ENFORCED, "True/AsExpected");
    cluster.patch_spec(json!({"pausedUntil": "true"}));
    cluster.expect(ENFORCED, "Unknown/ReconciliationPaused");
    cluster.patch_spec(json!({"pausedUntil": null}));
    cluster.expect(ENFORCED, "True/AsExpected");
    cluster.annotate("exclude-nodes", "virtual");
    cluster.set_floor("1.33");
    assert_no_warning_up_to(&world, "refuses nodes that join below 1.33.0");
}

#[test]
fn a_cluster_that_is_being_deleted_is_quiet_and_left_out_of_a_check() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    let [leaving, staying] = ["leaving", "staying"].map(|name| world.cluster(name, Some("1.32")));
    let _manager = world.manager(&[]);
    leaving.expect(ENFORCED, "True/AsExpected");

    world.api().patch(&leaving.path(), &json!({"metadata": {"finalizers": ["example.com/hold"]}})).unwrap();
    leaving.delete();
    world.api().delete(&leaving.secret_path()).unwrap();
    leaving.expect(SATISFIED, "Unknown/InvalidKubeconfig");
    world.api().delete(&leaving.control_plane_path()).unwrap();
    leaving.expect(SATISFIED, "Unknown/WaitingForCensus");
    staying.set_floor("1.33");
    staying.expect_saying(ENFORCED, "True/AsExpected", "1.33.0");

    assert_contains(
        world.cli("check --minimum-kubelet-version 1.32").exits(0),
        "deletion has begun: 1 cluster",
    );
    world.cli("check leaving --minimum-kubelet-version 1.32").exits(3);
    let warnings = format!("/api/v1/namespaces/{}/events?fieldSelector=type=Warning", world.namespace);
    assert_eq!(world.api().list(&warnings).unwrap(), [Value::Null; 0]);
}

#[test]
fn another_policy_that_refuses_the_probe_is_no_lack_of_support() {
    let world = World::new();
    world.nodes(&[("node", "v1.33.0")]);
    // An API server names only one refusal. With this many, it is hardly ever ours.
    for name in (0..8).map(|n| format!("labelled-{n}")) {
        let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["nodes"]});
        let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "has(object.metadata.labels)"}]});
        let binding = json!({"policyName": name, "validationActions": ["Deny"]});
        world.guest.api().create(&object("ValidatingAdmissionPolicy", spec)).unwrap();
        world.guest.api().create(&object("ValidatingAdmissionPolicyBinding", binding)).unwrap();
    }
    let cluster = world.cluster("a", Some("1.32"));
    let _manager = world.manager(&[]);
    cluster.expect(ENFORCED, "True/AsExpected");
    assert_no_warning_up_to(&world, "refuses nodes");
}

#[test]
fn a_cluster_that_uses_no_enabled_feature_is_not_unconfirmed() {
    let world = World::new();
    let _idle = world.cluster("idle", None);
    let user = world.cluster("user", None);
    user.annotate("guest-features", "SharedVolumes");
    user.set_secret("user-admin-kubeconfig", "kubeconfig", "garbled");
    let manager = Daemon::start(world.manager_command().arg("--feature-gates=SharedVolumes=true"));
    user.expect("SharedVolumesManaged", "Unknown/InvalidKubeconfig");
    // The series are brought up to date whenever the Leases are.
    let lease_passes = || manager.metric(&["plimsoll_reconcile_total", "lease"]).unwrap_or_default();
    let later = lease_passes() + 40.0;
    becomes(|| lease_passes() > later, true);
    becomes(|| manager.metric(&["plimsoll_hostedcluster_unconfirmed"]), None);
}

#[test]
fn only_our_own_secrets_are_listed_so_the_number_of_others_does_not_matter() {
    let world = World::new();
    let cluster = world.cluster("a", Some("1.32"));
    (0..5).for_each(|n| cluster.set_secret(&format!("unrelated-{n}"), "key", "value"));
    let _manager = world.manager(&[]);
    cluster.expect(SATISFIED, "True/NoNodes");
    world.api().delete(&cluster.secret_path()).unwrap();
    cluster.expect(SATISFIED, "Unknown/InvalidKubeconfig");

    let mut lists = world.management.requests_by(&world.user()).unwrap();
    lists.retain(|request| request.starts_with("list ") && request.contains("/secrets"));
    let all = format!("list /api/v1/namespaces/{}/secrets?", world.namespace);
    lists.retain(|request| {
        !request.starts_with(&all) || !request.contains("labelSelector=plimsoll.dev%2Fguest-credential")
    });
    assert_eq!(lists, [format!("{all}limit=1")]);
}

#[test]
fn a_new_hypershift_cluster_waits_quietly_for_its_secret() {
    let world = Crds::Small.world();
    world.nodes(&[("node", "v1.33.0")]);
    let cluster = Crds::Small.cluster(&world, "a");
    let path = format!("/api/v1/namespaces/{}/secrets/admin-kubeconfig", cluster.control_plane_namespace());
    let mut secret = world.api().get(&path).unwrap();
    world.api().delete(&path).unwrap();
    let _manager = world.manager(&[]);
    cluster.expect_saying(SATISFIED, "Unknown/WaitingForCensus", "being provisioned");

    secret["metadata"]["resourceVersion"].take();
    world.api().create(&secret).unwrap();
    assert_no_warning_up_to(&world, "refuses nodes");

    world.api().delete(&path).unwrap();
    cluster.expect(SATISFIED, "Unknown/InvalidKubeconfig");
}

#[test]
fn a_pause_on_the_control_plane_alone_names_the_control_plane() {
    let world = Crds::Small.world();
    let cluster = Crds::Small.cluster(&world, "a");
    world.api().patch(&cluster.control_plane_path(), &json!({"spec": {"pausedUntil": "true"}})).unwrap();
    let _manager = world.manager(&[]);
    let place = format!("from the HostedControlPlane {}/a", cluster.control_plane_namespace());
    cluster.expect_saying(SATISFIED, "Unknown/ReconciliationPaused", &place);
}

#[test]
fn counts_and_names_do_not_wake_hypershifts_operators() {
    let world = Crds::Small.world();
    world.nodes(&[("node", "v1.33.0")]);
    let cluster = Crds::Small.cluster(&world, "a");
    let _manager = world.manager(&[]);
    cluster.expect(ENFORCED, "True/AsExpected");
    let census = || text(&cluster.control_plane()["metadata"]["annotations"]["plimsoll.dev/kubelet-census"]);
    cluster.await_copy_for_viewers();
    let before = world.writes().len();

    // Each join waits for its exemption, so together they span several of standalone mode's intervals.
    for name in ["b", "c", "d", "e"] {
        world.nodes(&[(name, "v1.33.0")]);
        becomes(
            || {
                world
                    .guest
                    .api()
                    .post("/api/v1/nodes?dryRun=All", &objects::node(name, "v1.20.0"))
                    .unwrap_err()
                    .root_cause()
                    .to_string()
                    .contains("409")
            },
            true,
        );
        world.cli("check a --minimum-kubelet-version 1.32").exits(0);
    }
    becomes(|| census().contains("\"count\":5"), true);
    cluster.await_copy_for_viewers();
    assert!(world.writes().len() - before <= 2, "{:#?}", &world.writes()[before..]);
}
