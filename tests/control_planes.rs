//! The HostedControlPlanes that standalone mode creates and removes.

use std::sync::Arc;

use crate::harness::*;

fn uid(cluster: &Cluster) -> Value {
    cluster.control_plane()["metadata"]["uid"].clone()
}

#[test]
fn they_follow_their_clusters_even_while_the_manager_is_down() {
    let world = World::new();
    let manager = world.reporting_manager(&[]);
    let [deleted_live, deleted, recreated] =
        ["live", "deleted", "recreated"].map(|name| world.cluster(name, Some("1.32")));
    for cluster in [&deleted_live, &deleted, &recreated] {
        cluster.expect(SATISFIED, "True/NoNodes");
        assert_eq!(
            (&cluster.get()["metadata"]["finalizers"], &cluster.control_plane()["metadata"]["finalizers"]),
            (&Value::Null, &Value::Null)
        );
    }
    deleted_live.delete();
    becomes(|| deleted_live.control_plane(), Value::Null);

    manager.stop();
    let old = uid(&recreated);
    deleted.delete();
    recreated.delete();
    recreated.create(Some("1.32"));
    world.nodes(&[("old", "v1.30.0")]);
    let history = recreated.history();
    let _manager = world.reporting_manager(&[]);

    becomes(|| deleted.control_plane(), Value::Null);
    let mut verdicts = history.map(|hc| condition(&hc, SATISFIED)["status"].clone());
    assert_eq!(verdicts.find(|status| status == "True" || status == "False").unwrap(), "False");
    assert_ne!(uid(&recreated), old);
    let namespace =
        world.api().get(&format!("/api/v1/namespaces/{}", deleted.control_plane_namespace())).unwrap();
    assert_eq!(namespace["status"]["phase"], "Active");

    world.api().delete(&recreated.control_plane_path()).unwrap();
    becomes(|| recreated.control_plane()["status"]["oldestKubeletVersion"].clone(), "1.30.0");
}

#[test]
fn of_two_clusters_that_map_to_one_namespace_one_waits() {
    let world = World::new();
    let pair = ["a.b", "a-b"].map(|name| world.cluster(name, Some("1.32")));
    let _manager = world.reporting_manager(&[]);
    let winner = eventually("one to win", || {
        pair.iter()
            .position(|cluster| condition(&cluster.get(), SATISFIED)["status"] == "True")
            .context("neither has")
    });
    let (winner, loser) = (&pair[winner], &pair[1 - winner]);
    loser.expect_saying(
        VALID,
        "False/InvalidConfiguration",
        &format!("control plane of {}/{}", world.namespace, winner.name),
    );
    becomes(|| loser.control_plane(), Value::Null);
    winner.delete();
    loser.expect(SATISFIED, "True/NoNodes");
}

#[test]
fn a_name_too_long_for_a_namespace_is_reported() {
    let world = World::new();
    let (cluster, _manager) = (world.cluster(&"n".repeat(60), None), world.reporting_manager(&[]));
    cluster.expect_saying(VALID, "False/InvalidConfiguration", "longer than 63 characters");
}

#[test]
fn one_that_we_did_not_create_is_neither_adopted_nor_deleted() {
    let world = World::new();
    let cluster = world.cluster("a", Some("1.32"));
    world.api().create(&objects::namespace(&cluster.control_plane_namespace())).unwrap();
    let foreign = world.api().create(&json!({
        "apiVersion": "hypershift.openshift.io/v1beta1", "kind": "HostedControlPlane",
        "metadata": {"namespace": cluster.control_plane_namespace(), "name": "a",
                     "annotations": {"hypershift.openshift.io/cluster": format!("{}/a", world.namespace)}},
    }));
    let manager = world.reporting_manager(&[]);
    cluster.expect_saying(VALID, "False/InvalidConfiguration", "Plimsoll did not create it");
    cluster.delete();
    becomes(|| manager.metric(&["name=\"a\""]), None);
    assert_eq!(cluster.control_plane(), foreign.unwrap());

    cluster.create(Some("1.32"));
    world.api().delete(&cluster.control_plane_path()).unwrap();
    cluster.expect(SATISFIED, "True/NoNodes");
}

#[test]
fn a_cluster_that_does_not_decode_says_so_and_harms_no_other() {
    let world = World::on(Arc::new(new_management()), None);
    let path =
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/hostedclusters.hypershift.openshift.io";
    let mut definition = world.api().get(path).unwrap();
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["pausedUntil"] =
        json!({"x-kubernetes-preserve-unknown-fields": true});
    world.api().put(path, &definition).unwrap();
    let [bad, good] = ["bad", "good"].map(|name| world.cluster(name, Some("1.32")));
    eventually("the new schema", || world.api().patch(&bad.path(), &json!({"spec": {"pausedUntil": [1]}})));

    let _manager = world.reporting_manager(&[]);
    good.expect(SATISFIED, "True/NoNodes");
    bad.expect_saying(SATISFIED, "Unknown/InvalidSetting", "spec.pausedUntil");
    bad.patch_spec(json!({"pausedUntil": null}));
    bad.expect(SATISFIED, "True/NoNodes");
}
