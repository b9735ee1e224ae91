//! What public manifests do to an update: new annotations, Jobs that vanish, and fields that no schema has.

use crate::harness::*;
use crate::payload_cli::{object, payload, write};
use crate::releases::{config_map, release};

fn write_release(world: &World, version: &str, manifests: &[(&str, Value)]) {
    for (path, content) in release(version, "1.34.0", json!({}), manifests) {
        world.scratch.write(&format!("{version}/{path}"), content).unwrap();
    }
}

#[test]
fn an_object_that_gains_a_filter_is_never_pruned() {
    let world = World::on(shared_management(), Some(new_server()));
    let map = |name: &str, version: &str, mut annotations: Value| {
        annotations["include.release.openshift.io/p"] = json!("true");
        let mut map = config_map("default", name, json!({"v": version}));
        map["metadata"]["annotations"] = annotations;
        map
    };
    let needs = |capability| json!({"capability.openshift.io/name": capability});
    let preview = json!({"release.openshift.io/feature-set": "TechPreviewNoUpgrade"});
    write_release(
        &world,
        "1.0.0",
        &[("10_a", map("registry", "1", json!({}))), ("10_b", map("gated", "1", json!({})))],
    );
    let second = [
        ("10_a", map("registry", "2", needs("ImageRegistry"))),
        ("10_b", map("gated", "2", preview)),
        ("10_c", map("console", "2", needs("Console"))),
    ];
    write_release(&world, "2.0.0", &second);
    write_release(&world, "3.0.0", &[("10_a", map("renamed", "3", needs("ImageRegistry")))]);
    let apply = |version| {
        payload(&world, &format!("apply {version} --profile p --inventory x --capabilities Later")).exits(0)
    };
    let versions = || {
        let find = |name| world.guest.api().find(&objects::path(&map(name, "", json!({})))).unwrap();
        ["registry", "gated", "console", "renamed"]
            .map(|name| find(name).map_or("-".into(), |map| text(&map["data"]["v"])))
            .concat()
    };

    assert_contains(apply("1.0.0"), "No document names these capabilities yet");
    assert!(!payload(&world, "diff 2.0.0 --profile p --inventory x").exits(1).contains("-kind"));
    let output = apply("2.0.0");
    assert_contains(
        &output,
        "enabled implicitly, because the cluster runs objects that need them: \"ImageRegistry\"",
    );
    assert_contains(&output, "no longer updated: ConfigMap default/gated");
    assert_eq!(versions(), "21--");
    apply("3.0.0");
    assert_eq!(versions(), "---3");
}

#[test]
fn a_job_that_vanishes_runs_once_for_each_release_unless_it_failed() {
    let world = World::on(shared_management(), Some(new_server()));
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": "i"}]}});
    let spec = json!({"template": pod, "ttlSecondsAfterFinished": 0});
    let job = object("batch/v1", "Job", "hook", json!({"metadata": {"namespace": "default"}, "spec": spec}));
    for version in ["1", "2"] {
        let last = config_map("default", "last", json!({"v": version}));
        write(&world, &[(&format!("{version}/a"), job.clone()), (&format!("{version}/b"), last)]);
    }
    let (api, path) = (world.guest.api(), objects::path(&job));
    let end = |status: &str| {
        eventually("the Job", || api.patch(&format!("{path}/status"), &json!({"status": {status: 1}})));
        api.delete(&format!("{path}?propagationPolicy=Background")).unwrap();
    };
    let apply = |version| payload(&world, &format!("apply {version} --inventory x --update --timeout 0s"));

    assert_contains(apply(1).exits(1), "has not finished");
    end("failed");
    assert_contains(apply(1).exits(1), "it failed or was deleted");
    assert_contains(apply(1).exits(1), "has not finished");
    end("succeeded");
    for _ in 0..2 {
        assert!(!apply(1).exits(0).contains("warning"));
        assert_eq!(api.find(&path).unwrap(), None);
    }
    assert_contains(apply(2).exits(1), "has not finished");
    end("succeeded");

    // With no inventory, one command still remembers what it has run.
    std::thread::scope(|scope| {
        scope.spawn(|| end("succeeded"));
        assert_eq!(
            payload(&world, "apply 2 --update").exits(0).matches("Job default/hook created").count(),
            1
        );
    });
}

#[test]
fn a_release_drops_fields_that_the_schema_lacks_and_a_plain_payload_names_them() {
    let world = World::on(shared_management(), Some(new_server()));
    let fields =
        json!({"roleRef": {"kind": "ClusterRole", "name": "view"}, "userNames": ["a"], "groupNames": ["b"]});
    let binding = object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "tuning", fields);
    let mut workload = deployment("app");
    workload["spec"]["template"]["spec"]["containers"][0]["typo"] = json!(1);
    write(&world, &[("plain/a", workload.clone())]);
    assert_contains(
        payload(&world, "apply plain").exits(1),
        "its kind has no field .spec.template.spec.containers[].typo",
    );

    write_release(&world, "1.0.0", &[("10_a", binding), ("10_b", workload)]);
    assert_contains(payload(&world, "apply 1.0.0").exits(0), "is applied without .groupNames, .userNames");
    let writes = world.guest.writes_by(&world.namespace).unwrap();
    assert_contains(payload(&world, "apply 1.0.0").exits(0), "is applied without .spec.template");
    payload(&world, "diff 1.0.0").exits(0);
    assert_eq!(world.guest.writes_by(&world.namespace).unwrap(), writes);
}

#[test]
fn a_folder_installs_although_its_namespace_sorts_last_and_it_has_a_readme() {
    let world = World::new();
    let map = config_map(&format!("{}-new", world.namespace), "a", json!({}));
    write(
        &world,
        &[
            ("p/a.yaml", map.clone()),
            ("p/setup/z.yaml", objects::namespace(&text(&map["metadata"]["namespace"]))),
        ],
    );
    for other in ["p/README.md", "p/docs/images/deep/notes.txt"] {
        world.scratch.write(other, "# Notes\n\nApply: this: folder.\n").unwrap();
    }
    assert_eq!(payload(&world, "apply p").stdout().matches("created").count(), 2);
}
