//! SharedVolumes, with the real binder of kube-controller-manager.

use crate::harness::features::FeatureBed;
use crate::harness::*;

const MANAGED: &str = "SharedVolumesManaged";
const DAEMON_SET: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/efs-csi-node";
const UPSTREAM_CRD: [&str; 1] = ["efs/sharedvolumes.crd.yaml"];

pub fn shared(namespace: &str, name: &str, access_point: &str) -> Value {
    let spec = json!({"fileSystemID": "fs-0123abcd", "accessPointID": access_point});
    json!({"apiVersion": "aws-efs.managed.openshift.io/v1alpha1", "kind": "SharedVolume", "metadata": {"namespace": namespace, "name": name}, "spec": spec})
}

fn claim_path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/pvc-{name}")
}

/// Waits until the claim is Bound and the status says so, and returns the volume.
#[track_caller]
fn bound(bed: &FeatureBed, namespace: &str, name: &str) -> Value {
    let status = json!({"phase": "Ready", "claimRef": {"apiGroup": "", "kind": "PersistentVolumeClaim", "name": format!("pvc-{name}")}});
    eventually("the claim to be bound", || {
        let (claim, shared) = (
            bed.object(&claim_path(namespace, name)),
            bed.object(&objects::path(&shared(namespace, name, ""))),
        );
        let volume = bed.object(&format!(
            "/api/v1/persistentvolumes/{}",
            claim["spec"]["volumeName"].as_str().context("no claim")?
        ));
        ensure!(
            claim["status"]["phase"] == "Bound"
                && volume["spec"]["claimRef"]["uid"] == claim["metadata"]["uid"],
            "{claim}"
        );
        ensure!(claim["metadata"]["deletionTimestamp"].is_null() && shared["status"] == status, "{shared}");
        Ok(volume)
    })
}

fn volumes_bind_heal_and_stay_apart(crds: &[&str]) {
    let bed = FeatureBed::new("SharedVolumes", crds).with_controller_manager();
    let manager = bed.start(&[]);
    let [first, second] = [("a-b", "c", "fsap-11111111"), ("a", "b-c", "fsap-22222222")].map(
        |(namespace, name, access_point)| {
            bed.create(&objects::namespace(namespace));
            bed.create(&shared(namespace, name, access_point));
            let volume = bound(&bed, namespace, name);
            assert_eq!(volume["spec"]["csi"]["volumeHandle"], format!("fs-0123abcd::{access_point}"));
            volume
        },
    );
    assert_eq!(first["metadata"]["name"], "pv-a-b-c");

    bed.in_guest().delete(&claim_path("a-b", "c")).unwrap();
    assert_eq!(bound(&bed, "a-b", "c")["metadata"]["uid"], first["metadata"]["uid"]);
    bed.in_guest().delete(&objects::path(&second)).unwrap();
    bed.in_guest().delete(&claim_path("a", "b-c")).unwrap();
    let second = bound(&bed, "a", "b-c");

    let intact = bed.object(DAEMON_SET)["spec"].take();
    let mut drifted = bed.object(DAEMON_SET);
    let pod = &mut drifted["spec"]["template"]["spec"];
    (pod["hostNetwork"], pod["containers"][0]["image"]) = (json!(false), json!("other:1"));
    pod["containers"].as_array_mut().unwrap().pop();
    bed.in_guest().put(DAEMON_SET, &drifted).unwrap();
    becomes(|| bed.object(DAEMON_SET)["spec"].take(), intact);

    bed.in_guest().delete(&objects::path(&shared("a", "b-c", ""))).unwrap();
    becomes(
        || [objects::path(&second), claim_path("a", "b-c")].map(|path| bed.object(&path).is_null()),
        [true; 2],
    );
    assert_eq!(bound(&bed, "a-b", "c")["metadata"]["uid"], first["metadata"]["uid"]);
    becomes(|| manager.metric(&["plimsoll_shared_volumes", "Ready"]), Some(1.0));
    bed.assert_restart_is_quiet(manager, "shared-volumes").stop();

    let _gate_off = bed.reporting_manager(&[]);
    becomes(
        || bed.object(&objects::path(&shared("a-b", "c", "")))["metadata"]["finalizers"].take(),
        Value::Null,
    );
    bound(&bed, "a-b", "c");
}

#[test]
#[ignore = "needs kube-controller-manager"]
fn on_our_crd() {
    volumes_bind_heal_and_stay_apart(&[]);
}

#[test]
#[ignore = "needs kube-controller-manager and ../shared/data"]
fn upstream_data_on_the_efs_operators_crd() {
    volumes_bind_heal_and_stay_apart(&UPSTREAM_CRD);
}

#[test]
#[ignore = "needs kube-controller-manager"]
fn an_old_volume_sees_no_write_and_what_is_not_ours_stays() {
    let bed = FeatureBed::new("SharedVolumes", &[]).with_controller_manager();
    bed.create(&json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": {"name": "efs.csi.aws.com"}, "spec": {}}));
    let label = |suffix| format!("openshift.io/aws-efs-operator-{suffix}");
    let labels = json!({label("owned"): "true", label("shared-volume-owner-namespace"): "default", label("shared-volume-owner-name"): "old"});
    let spec = json!({
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteMany"], "storageClassName": "efs-sc", "persistentVolumeReclaimPolicy": "Retain",
        "mountOptions": ["tls", "accesspoint=fsap-11111111"], "csi": {"driver": "efs.csi.aws.com", "volumeHandle": "fs-0123abcd"},
    });
    let old = objects::path(&bed.create(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "pv-default-old", "labels": labels}, "spec": spec})));
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    bed.create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": "default", "name": "pvc-taken"}, "spec": spec}));

    let _manager = bed.start(&[]);
    let [of_old, taken] =
        ["old", "taken"].map(|name| objects::path(&bed.create(&shared("default", name, "fsap-11111111"))));
    assert_eq!(bound(&bed, "default", "old")["spec"]["csi"]["volumeHandle"], "fs-0123abcd");
    bed.expect_guest_event("Failed", "is not this SharedVolume's");
    bed.cluster.expect_saying(MANAGED, "False/VolumeFailed", "only volumes are managed");
    assert_eq!(bed.object(DAEMON_SET), Value::Null);
    assert!(
        !bed.guest
            .writes_by(&bed.namespace)
            .unwrap()
            .iter()
            .any(|write| write.contains("/persistentvolumes/") || write.contains("/persistentvolumes?"))
    );

    bed.in_guest().delete(&taken).unwrap();
    bed.cluster.expect(MANAGED, "True/AsExpected");
    assert!(
        bed.object(&claim_path("default", "taken"))["metadata"]["deletionTimestamp"].is_null()
            && !bed.object(&claim_path("default", "taken")).is_null()
    );
    bed.create(&shared("default", "twin", "fsap-11111111"));
    bed.expect_guest_event("Ready", "has the same IDs");

    let refusal = |outcome: anyhow::Result<Value>| format!("{:#}", outcome.unwrap_err());
    assert_contains(
        refusal(bed.in_guest().patch(&of_old, &json!({"spec": {"accessPointID": "fsap-22222222"}}))),
        "cannot change",
    );
    assert_contains(refusal(bed.in_guest().patch(&of_old, &json!({"spec": null}))), "Required");
    assert_contains(refusal(bed.in_guest().create(&shared("default", "bad", "fsap-1"))), "accessPointID");

    let set_policy = |policy| {
        bed.in_guest().patch(&old, &json!({"spec": {"persistentVolumeReclaimPolicy": policy}})).unwrap()
    };
    set_policy("Delete");
    bed.in_guest().delete(&of_old).unwrap();
    bed.expect_guest_event("Failed", "could delete data");
    set_policy("Retain");
    becomes(|| [&old, &of_old].map(|path| bed.object(path).is_null()), [true; 2]);
}

#[test]
#[ignore = "needs kube-controller-manager and ../shared/data"]
fn upstream_data_what_the_operators_crd_lets_through_is_refused_by_the_controller() {
    let bed = FeatureBed::new("SharedVolumes", &UPSTREAM_CRD).with_controller_manager();
    bed.in_guest()
        .apply(&{
            let mut definition = open_definition("security.openshift.io", "SecurityContextConstraint");
            (definition["spec"]["scope"], definition["spec"]["names"]["kind"]) =
                (json!("Cluster"), json!("SecurityContextConstraints"));
            definition
        })
        .unwrap();
    let _manager = bed.start(&[]);
    becomes(
        || {
            bed.object("/apis/security.openshift.io/v1/securitycontextconstraints/efs-csi-scc")["allowHostNetwork"].take()
        },
        true,
    );
    let path = objects::path(&bed.create(&shared("default", "v", "fsap-1")));
    bed.expect_guest_event("Failed", "spec.accessPointID is \"fsap-1\"");
    let edit = |id| bed.in_guest().patch(&path, &json!({"spec": {"accessPointID": id}})).unwrap();
    edit("fsap-11111111");
    bound(&bed, "default", "v");
    edit("fsap-22222222");
    bed.expect_guest_event("EditReverted", "cannot change");
    becomes(|| bed.object(&path)["spec"]["accessPointID"].take(), "fsap-11111111");

    // A namesake must not inherit the IDs of a volume that is slow to go.
    let hold = |finalizers: Value| {
        bed.in_guest()
            .patch("/api/v1/persistentvolumes/pv-default-v", &json!({"metadata": {"finalizers": finalizers}}))
            .unwrap()
    };
    hold(json!(["example.com/hold"]));
    bed.in_guest().delete(&path).unwrap();
    bed.create(&shared("default", "v", "fsap-33333333"));
    bed.expect_guest_event("Failed", "earlier SharedVolume");
    hold(Value::Null);
    assert_eq!(bound(&bed, "default", "v")["spec"]["csi"]["volumeHandle"], "fs-0123abcd::fsap-33333333");
}

#[test]
fn a_driver_that_is_not_ready_shows_and_the_kubelets_root_is_a_setting() {
    let bed = FeatureBed::new("SharedVolumes", &[]);
    let _manager = bed.start(&[]);
    let ready_on = |nodes: u32| {
        let status = json!({"status": {"desiredNumberScheduled": 2, "numberReady": nodes}});
        eventually("the DaemonSet", || bed.in_guest().patch(&format!("{DAEMON_SET}/status"), &status))
    };
    assert_contains(
        ready_on(0)["spec"]["template"]["spec"]["affinity"].to_string(),
        r#"["fargate","hybrid"]"#,
    );
    bed.cluster.expect_saying(MANAGED, "False/DriverNotReady", "plimsoll.dev/kubelet-root-dir");

    bed.cluster.annotate("kubelet-root-dir", "k0s");
    bed.cluster.expect_saying(MANAGED, "Unknown/InvalidSetting", "an absolute path");
    bed.cluster.annotate("kubelet-root-dir", "/var/lib/k0s/kubelet");
    let mentions = |path| bed.object(DAEMON_SET)["spec"].to_string().matches(path).count();
    becomes(|| (mentions("/var/lib/k0s/kubelet"), mentions("/var/lib/kubelet")), (5, 0));
    ready_on(2);
    bed.cluster.expect(MANAGED, "True/AsExpected");
}
