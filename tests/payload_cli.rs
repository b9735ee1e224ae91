//! `plimsoll payload`, on directories.

use crate::harness::*;
use crate::releases::config_map;

fn payload(world: &World, args: &str) -> Ran {
    let kubeconfig = world.guest.kubeconfig_file(&world.namespace).unwrap();
    run(plimsoll()
        .arg("payload")
        .args(args.split(' '))
        .arg("--kubeconfig")
        .arg(kubeconfig)
        .current_dir(world.scratch.path()))
}

fn write(world: &World, files: &[(&str, Value)]) {
    files.iter().for_each(|(name, object)| _ = world.scratch.write(name, object.to_string()).unwrap());
}

#[test]
fn apply_converges_and_prunes_only_with_an_inventory() {
    let world = World::on(shared_management(), Some(new_server()));
    let secret = |value| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": value}});
    let mut seed = config_map("default", "seed", json!({"v": "1"}));
    seed["metadata"]["annotations"] = json!({"release.openshift.io/create-only": "true"});
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "all", "namespace": "stray"}, "rules": [],
        "aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"a": "b"}}]},
    });
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": {"size": 1}});
    let definition = open_definition("example.com", "Widget");
    write(
        &world,
        &[
            ("1/a", widget),
            ("1/b", definition),
            ("1/c", secret("hunter2")),
            ("1/d", seed),
            ("1/e", role),
            ("2/c", secret("hunter3")),
        ],
    );

    assert_contains(payload(&world, "diff 1").exits(1), "+kind: Widget");
    assert_contains(payload(&world, "apply 1 --inventory x").stdout(), "[2 of 5] Widget w created");
    let api = world.guest.api();
    api.patch("/api/v1/namespaces/default/configmaps/seed", &json!({"data": {"v": "theirs"}})).unwrap();
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    api.patch("/apis/rbac.authorization.k8s.io/v1/clusterroles/all", &rules).unwrap();
    let writes = world.guest.writes_by(&world.namespace).unwrap();
    assert_eq!(payload(&world, "diff 1 --inventory x").stdout(), "");
    assert_eq!(payload(&world, "apply 1 --inventory x").stdout().matches("unchanged").count(), 5);
    assert_eq!(world.guest.writes_by(&world.namespace).unwrap(), writes);

    api.patch("/apis/example.com/v1/namespaces/default/widgets/w", &json!({"spec": {"size": null}})).unwrap();
    assert_contains(payload(&world, "apply 1").stdout(), "Widget w configured");

    let shown = payload(&world, "diff 2 --inventory x").exits(1);
    assert!(
        shown.contains("(hidden, after)")
            && shown.contains("-kind: Widget")
            && !shown.contains("aHVudGVy")
            && !shown.contains("hunter"),
        "{shown}"
    );
    assert!(!payload(&world, "apply 2").stdout().contains("pruned"));
    assert_eq!(payload(&world, "apply 2 --inventory x").stdout().matches("pruned").count(), 3);
    api.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com").unwrap();
    api.get("/api/v1/namespaces/default/secrets/s").unwrap();
}

#[test]
fn a_bad_payload_applies_nothing_and_a_refusal_stops_the_rest() {
    let world = World::new();
    let map = |name: &str| config_map("default", &format!("{}-{name}", world.namespace), json!({}));
    write(
        &world,
        &[
            ("twice/a", map("a")),
            ("twice/b", map("a")),
            ("link/a", map("a")),
            ("refused/a", map("Not_A_Name")),
            ("refused/b", map("b")),
        ],
    );
    std::os::unix::fs::symlink(&world.kubeconfig, world.scratch.path().join("link/b")).unwrap();
    assert_contains(payload(&world, "apply twice").exits(2), "(b, document 1) repeats");
    assert_contains(payload(&world, "apply link").exits(2), "not followed");
    assert_contains(payload(&world, "apply typo").exits(2), "no such directory");
    assert_contains(payload(&world, "apply link --profile typo").exits(2), "cannot load");
    assert!(world.guest.writes_by(&world.namespace).unwrap().is_empty());
    assert_contains(payload(&world, "apply refused").exits(1), "RFC 1123");
    assert_eq!(world.guest.api().find(&objects::path(&map("b"))).unwrap(), None);
}

#[test]
fn a_crowded_install_reads_only_what_exists() {
    let world = World::new();
    let map = |n| config_map("default", &format!("{}-{n}", world.namespace), json!({"v": "1"}));
    (0..10).for_each(|n| write(&world, &[(&format!("p/{n}"), map(n))]));
    world.guest.api().create(&map(0)).unwrap();
    assert_eq!(payload(&world, "apply p").stdout().matches("created").count(), 9);
    let requests = world.guest.requests_by(&world.namespace).unwrap();
    assert_eq!(
        requests
            .iter()
            .filter(|request| request.starts_with("get /api/v1/namespaces/default/configmaps/"))
            .count(),
        1
    );
    assert_eq!(payload(&world, "apply p").stdout().matches("unchanged").count(), 10);
}

#[test]
fn a_delete_annotation_acts_only_in_an_update() {
    let world = World::new();
    let mut doomed = config_map("default", &world.namespace, json!({}));
    world.guest.api().create(&doomed).unwrap();
    doomed["metadata"]["annotations"] = json!({"release.openshift.io/delete": "true"});
    write(&world, &[("p/a", doomed.clone())]);
    assert_contains(payload(&world, "apply p").stdout(), "unchanged");
    // An install that has failed is still an install.
    write(&world, &[("q/a", config_map("default", "Not_A_Name", json!({})))]);
    payload(&world, &format!("apply q --inventory {}", world.namespace)).exits(1);
    assert!(
        !payload(&world, &format!("apply p --inventory {}", world.namespace)).stdout().contains("deleted")
    );
    assert_contains(payload(&world, "apply p --update").stdout(), "deleted");
    assert_eq!(world.guest.api().find(&objects::path(&doomed)).unwrap(), None);
}

#[test]
#[ignore = "needs kubectl"]
fn yaml_means_what_it_means_to_kubectl() {
    let world = World::on(shared_management(), Some(new_server()));
    world.guest.api().apply(&open_definition("example.com", "Widget")).unwrap();
    let spec = "spec:\n  values: [0644, 0o17, 0x1F, 1_000, 1e3, 1.10, +1, yes, No, on, y, ~, null, '0644', 2026-01-01, 12:30, 1.2.3, .5, '', NULL]\n  \
                base: &base {a: 1, b: 2}\n  merged: {<<: *base, b: 3}\n  1: number key\n  folded: >-\n    a\n    b\n";
    for (folder, name) in [("ours", "ours"), ("theirs", "theirs")] {
        world
            .scratch
            .write(
                &format!("{folder}/w.yaml"),
                format!("apiVersion: example.com/v1\nkind: Widget\nmetadata: {{name: {name}}}\n{spec}"),
            )
            .unwrap();
    }
    payload(&world, "apply ours").exits(0);
    run(kubectl(&world.guest)
        .args(["apply", "--server-side", "-f"])
        .arg(world.scratch.path().join("theirs")))
    .exits(0);
    let stored = |name| {
        world.guest.api().get(&format!("/apis/example.com/v1/namespaces/default/widgets/{name}")).unwrap()["spec"].take()
    };
    assert_eq!(stored("ours"), stored("theirs"));
}

#[test]
#[ignore = "needs ../shared/data"]
fn upstream_data_each_profile_includes_what_it_should() {
    for (profile, set, counts) in [
        ("ibm-cloud-managed", "Default", [34, 44]),
        ("ibm-cloud-managed", "TechPreviewNoUpgrade", [38, 48]),
        ("self-managed-high-availability", "Default", [48, 60]),
        ("self-managed-high-availability", "TechPreviewNoUpgrade", [55, 67]),
    ] {
        let count = |capabilities: &[&str]| {
            let listed = run(plimsoll()
                .args(["payload", "list", "-ojson", "--profile", profile, "--feature-set", set])
                .args(capabilities)
                .arg(shared_data("payload")));
            serde_json::from_str::<Vec<Value>>(&listed.stdout()).unwrap().len()
        };
        assert_eq!(
            [count(&[]), count(&["--capabilities=marketplace,MachineAPI"])],
            counts,
            "{profile} {set}"
        );
    }
}
