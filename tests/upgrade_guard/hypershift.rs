//! HyperShift's HostedCluster, whose version is an image.

use super::*;
use crate::harness::hypershift::Crds;

fn tagged(version: &str) -> String {
    format!("registry.example.com:5000/ocp-release:{version}-x86_64")
}

fn digest(number: u8) -> String {
    format!("registry.example.com/ocp-release@sha256:{number:064}")
}

fn release(image: &str) -> Value {
    json!({"spec": {"release": {"image": image}}})
}

fn control_plane_release(image: &str) -> Value {
    json!({"spec": {"controlPlaneRelease": {"image": image}}})
}

/// On 4.21, which is the guest's 1.34, with an update to 4.21.9 and to 4.22 on offer.
fn running_cluster(world: &World) -> Cluster {
    let cluster = Crds::Upstream.cluster(world, "a");
    cluster.annotate("minimum-kubelet-version", Value::Null);
    world
        .api()
        .patch(&cluster.path(), &annotated(release(&digest(1)), "allow-upgrade-to", digest(1)))
        .unwrap();
    cluster.annotate("allow-upgrade-to", Value::Null);
    let time = "2026-01-01T00:00:00Z";
    let version = json!({
        "desired": {"image": digest(1), "version": "4.21.0"}, "observedGeneration": 1,
        "history": [{"image": digest(1), "version": "4.21.0", "state": "Completed", "verified": true, "startedTime": time, "completionTime": time}],
        "availableUpdates": [{"image": digest(2), "version": "4.21.9"}, {"image": digest(3), "version": "4.22.0"}],
    });
    world
        .api()
        .patch(&format!("{}/status", cluster.path()), &json!({"status": {"version": version}}))
        .unwrap();
    cluster
}

#[test]
#[ignore = "needs helm and ../shared/data"]
fn upstream_data_a_release_is_judged_by_its_tag_or_the_status() {
    let world = Crds::Upstream.world();
    world.nodes(&[("node", "v1.31.5")]);
    let chart = install(&world, &["admissionWarnings.enabled=true"]);
    let manager = chart.run_pod();
    let cluster = running_cluster(&world);
    let path = cluster.path();
    let raise = release(&tagged("4.22.1"));
    let warning =
        expect(&world, &path, &raise, &["warned", "Kubernetes 1.35 is unsafe", "node node (1.31.5)"]);
    assert_eq!(warning.matches("warned").count(), 1, "{warning}");

    cluster.annotate("upgrade-guard", "Deny");
    let in_same_write = |name, value: Value| annotated(raise.clone(), name, value);
    for (patch, outcome) in [
        (raise.clone(), "refused"),
        (release(&digest(3)), "refused"),
        (release(&format!("mirror.example.com/ocp:4.21.0@sha256:{:064}", 3)), "refused"),
        (release(&digest(9)), "refused"),
        (control_plane_release(&tagged("5.0.0")), "refused"),
        (in_same_write("upgrade-guard", json!("Off")), "refused"),
        (in_same_write("upgrade-limit", json!("none")), "refused"),
        (in_same_write("running-minor", json!("1.35")), "refused"),
        (json!({"metadata": {"annotations": null}, "spec": raise["spec"]}), "refused"),
        (in_same_write("allow-upgrade-to", json!(tagged("4.22.0"))), "refused"),
        (in_same_write("allow-upgrade-to", json!(tagged("4.22.1"))), "admitted"),
        (in_same_write("allow-upgrade-to", json!("1.35")), "admitted"),
        (release(&digest(2)), "admitted"),
        (release(&tagged("4.21.4")), "admitted"),
        (release(&tagged("4.20.4")), "admitted"),
        (
            json!({"spec": {"release": raise["spec"]["release"], "controlPlaneRelease": {"image": digest(1)}}}),
            "admitted",
        ),
        (json!({"spec": {"pausedUntil": "true"}}), "admitted"),
    ] {
        let answer = try_patch(&world, &path, &patch);
        assert!(answer.starts_with(outcome), "{patch}: {answer}");
    }

    world.set_kubelet("node", "v1.32.0");
    expect(&world, &path, &raise, &["admitted"]);
    expect(&world, &path, &release(&tagged("4.23.0")), &["refused", "allow 1.35 at most"]);
    expect(&world, &path, &release(&digest(9)), &["warned", "cannot be told"]);

    // An image of unknown version is rolling out, the lists are null, and the cluster is paused.
    cluster.patch_spec(json!({"release": {"image": digest(9)}, "pausedUntil": "true"}));
    let no_updates = json!([{"op": "replace", "path": "/status/version/availableUpdates", "value": null}]);
    assert_eq!(
        try_as(&world, "application/json-patch+json", &format!("{path}/status"), &no_updates),
        "admitted"
    );
    expect(&world, &path, &raise, &["refused", "paused"]);
    assert_eq!(try_patch(&world, &path, &release(&digest(1))), "admitted");
    assert_eq!(guard_in_status(&world, "a"), "Deny");

    manager.stop();
    chart.helm("uninstall", &[]);
    expect(&world, &path, &raise, &["admitted"]);
    let _manager = world.reporting_manager(&[]);
    becomes(|| cluster.get()["metadata"]["annotations"]["plimsoll.dev/upgrade-limit"].clone(), Value::Null);
}

#[test]
#[ignore = "needs helm and ../shared/data"]
fn upstream_data_the_warnings_alone_miss_no_raise_and_spare_every_patch() {
    let world = Crds::Upstream.world();
    world.nodes(&[("node", "v1.31.5")]);
    let chart = install(&world, &["admissionWarnings.enabled=true", "upgradeGuard.enabled=false"]);
    let manager = chart.run_pod();
    let cluster = running_cluster(&world);
    let path = cluster.path();
    expect(&world, &path, &control_plane_release(&tagged("4.22.0")), &["warned", "is False: 1 of 1"]);
    for harmless in [tagged("4.21.7"), tagged("4.20.0"), digest(2)] {
        assert_eq!(try_patch(&world, &path, &release(&harmless)), "admitted");
    }
    world.set_kubelet("node", "v1.32.0");
    cluster.expect(UPGRADE, "True/AsExpected");
    expect(&world, &path, &release(&tagged("4.22.0")), &["admitted"]);
    expect(&world, &path, &release(&tagged("4.23.0")), &["warned", "allow 1.35 at most"]);
    cluster.patch_spec(json!({"pausedUntil": "true"}));
    expect(&world, &path, &release(&tagged("4.22.0")), &["warned", "paused"]);
    assert_eq!(guard_in_status(&world, "a"), "NotInstalled");
    manager.stop();
    chart.helm("uninstall", &[]);
}
