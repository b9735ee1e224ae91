//! Kernel modules on a real API server. The test plays the kubelet, and no worker runs.

use plimsoll_api::kernel_modules::labels;

use crate::harness::features::FeatureBed;
use crate::harness::os_agents::{Host, ROLLOUT, is_taken, os};
use crate::harness::*;

const MANAGED: &str = "KernelModulesManaged";
const MODULE: &str = "/apis/kmm.sigs.x-k8s.io/v1beta1/namespaces/drivers/modules/gpu.x";
const UPSTREAM_CRDS: [&str; 2] =
    ["kmm/kmm.sigs.x-k8s.io_modules.yaml", "kmm/kmm.sigs.x-k8s.io_nodemodulesconfigs.yaml"];

fn container(version: Option<&str>) -> Value {
    let image = format!("example.com/gpu:{}-${{KERNEL_FULL_VERSION}}", version.unwrap_or("any"));
    json!({"version": version, "modprobe": {"moduleName": "gpu"}, "kernelMappings": [{"regexp": "^6[.]", "containerImage": image}]})
}

fn add_module(bed: &FeatureBed, container: Value) {
    bed.in_guest().apply(&objects::namespace("drivers")).unwrap();
    bed.in_guest().apply(&objects::default_account("drivers")).unwrap();
    let spec = json!({"selector": {}, "moduleLoader": {"container": container}});
    bed.create(&json!({"apiVersion": "kmm.sigs.x-k8s.io/v1beta1", "kind": "Module", "metadata": {"namespace": "drivers", "name": "gpu.x"}, "spec": spec}));
}

/// `ready` and `version.ready`, as `ready`, `ready=v1` or nothing.
fn shown(node: &Value) -> String {
    let label = |key: String| node["metadata"]["labels"][key].as_str().map(str::to_owned);
    let ready = label(labels::ready("drivers", "gpu.x")).map_or("", |_| "ready");
    format!(
        "{ready}{}",
        label(labels::version_ready("drivers", "gpu.x"))
            .map(|version| format!("={version}"))
            .unwrap_or_default()
    )
}

fn workers(bed: &FeatureBed, node: &str) -> Vec<Value> {
    bed.in_guest().list(&format!("/api/v1/pods?fieldSelector=spec.nodeName={node}")).unwrap()
}

/// Waits for the node's worker to be one that does `action` with `tag`.
#[track_caller]
fn worker(bed: &FeatureBed, node: &str, action: &str, tag: &str) -> Value {
    eventually(&format!("a worker to {action} {tag} on {node}"), || {
        let is_it = |pod: &Value| {
            pod["spec"]["containers"][0]["args"][2] == action
                && pod["spec"]["initContainers"][0]["image"] == format!("example.com/gpu:{tag}")
        };
        workers(bed, node)
            .into_iter()
            .find(|pod| is_it(pod) && pod["status"]["phase"] == "Pending")
            .context("there is none")
    })
}

fn finish(bed: &FeatureBed, pod: &Value, phase: &str) {
    set_status(bed, pod, json!({"phase": phase}));
}

fn set_status(bed: &FeatureBed, pod: &Value, status: Value) {
    let path = format!(
        "/api/v1/namespaces/{}/pods/{}/status",
        text(&pod["metadata"]["namespace"]),
        text(&pod["metadata"]["name"])
    );
    bed.in_guest().patch(&path, &json!({"status": status})).unwrap();
}

fn ordered_upgrade(crds: &[&str]) {
    let bed = FeatureBed::new("KernelModules", crds);
    let (mut manager, nodes) = (bed.start(&[]), ["a", "b", "c"]);
    let want = |node, version: &str| {
        bed.patch_node(
            node,
            json!({"metadata": {"labels": {labels::version_module("drivers", "gpu.x"): version}}}),
        )
    };
    nodes.iter().for_each(|node| bed.add_node(node));
    let from = text(&bed.object("/api/v1/nodes")["metadata"]["resourceVersion"]);
    add_module(&bed, container(Some("v1")));
    for node in nodes {
        want(node, "v1");
        let pod = worker(&bed, node, "load", "v1-6.1.0");
        assert_eq!(
            (
                &*shown(&bed.node(node)),
                &pod["metadata"]["annotations"]["kmm.node.kubernetes.io/worker-module-version"]
            ),
            ("", &json!("v1"))
        );
        finish(&bed, &pod, "Succeeded");
        becomes(|| shown(&bed.node(node)), "ready=v1");
    }
    bed.in_guest()
        .patch(MODULE, &json!({"spec": {"moduleLoader": {"container": container(Some("v2"))}}}))
        .unwrap();
    for (index, node) in nodes.into_iter().enumerate() {
        want(node, "v2");
        let unloader = worker(&bed, node, "unload", "v1-6.1.0");
        assert!(nodes[index..].iter().all(|node| shown(&bed.node(node)) == "ready=v1"));
        manager.process.signal(Signal::KILL).unwrap();
        finish(&bed, &unloader, "Succeeded");
        manager = bed.start(&[]);
        let loader = worker(&bed, node, "load", "v2-6.1.0");
        assert_eq!(shown(&bed.node(node)), "");
        finish(&bed, &loader, "Succeeded");
        becomes(|| (shown(&bed.node(node)), workers(&bed, node).len()), ("ready=v2".to_owned(), 0));
    }
    becomes(
        || bed.object(MODULE)["status"]["moduleLoader"].take(),
        json!({"nodesMatchingSelectorNumber": 3, "desiredNumber": 3, "availableNumber": 3}),
    );
    becomes(|| manager.metric(&["plimsoll_kernel_module_nodes", "drivers/gpu.x", "v2"]), Some(3.0));
    assert!(
        bed.cli("nodes a -o wide").stdout().lines().nth(1).unwrap().ends_with("6.1.0    drivers/gpu.x=v2")
    );
    bed.expect_guest_event("ModuleLoaded", "drivers/gpu.x");

    let history = bed
        .in_guest()
        .watch(&format!(
            "/api/v1/nodes?watch=true&timeoutSeconds=1&fieldSelector=metadata.name=b&resourceVersion={from}"
        ))
        .unwrap();
    let mut states: Vec<String> = history.map(|event| shown(&event["object"])).collect();
    states.dedup();
    assert_eq!(states, ["", "ready=v1", "", "ready=v2"]);
    bed.assert_restart_is_quiet(manager, "kernel-modules");
}

#[test]
fn an_ordered_upgrade_on_our_crds() {
    ordered_upgrade(&[]);
}

#[test]
#[ignore = "needs ../shared/data"]
fn upstream_data_an_ordered_upgrade_on_kmm_crds() {
    ordered_upgrade(&UPSTREAM_CRDS);
}

fn loaded_on(bed: &FeatureBed, node: &str, tag: &str) {
    finish(bed, &worker(bed, node, "load", tag), "Succeeded");
    becomes(|| (shown(&bed.node(node)), workers(bed, node).len()), ("ready".to_owned(), 0));
}

#[test]
fn labels_follow_cordons_taints_and_reboots_and_deletion_never_deadlocks() {
    let bed = FeatureBed::new("KernelModules", &[]);
    let _manager = bed.start(&["--module-unload-timeout=8s"]);
    ["a", "dead"].iter().for_each(|node| bed.add_node(node));
    add_module(&bed, container(None));
    let rejected = worker(&bed, "a", "load", "any-6.1.0");
    finish(&bed, &rejected, "Failed");
    ["a", "dead"].iter().for_each(|node| loaded_on(&bed, node, "any-6.1.0"));

    for (away, back) in [
        (json!({"unschedulable": true}), json!({"unschedulable": null})),
        (json!({"taints": [{"key": "k", "effect": "NoExecute"}]}), json!({"taints": null})),
    ] {
        bed.patch_node("a", json!({"spec": away}));
        becomes(|| shown(&bed.node("a")), "");
        bed.patch_node("a", json!({"spec": back}));
        becomes(|| shown(&bed.node("a")), "ready");
        assert!(workers(&bed, "a").is_empty());
    }
    bed.patch_node(
        "a",
        json!({"metadata": {"labels": {labels::version_ready("drivers", "gpu.x"): "stale"}}}),
    );
    becomes(|| shown(&bed.node("a")), "ready");
    bed.set_node_info("a", json!({"bootID": "second"}));
    becomes(|| shown(&bed.node("a")), "");
    loaded_on(&bed, "a", "any-6.1.0");

    // A namespace that is being deleted takes no unloader, and one node never runs its own.
    bed.in_guest().delete("/api/v1/namespaces/drivers").unwrap();
    bed.in_guest().delete(MODULE).unwrap();
    let unloader = worker(&bed, "a", "unload", "any-6.1.0");
    assert_eq!(unloader["metadata"]["namespace"], "kube-system");
    finish(&bed, &unloader, "Succeeded");
    becomes(|| bed.object(MODULE), Value::Null);
    assert!(
        ["a", "dead"].iter().all(|node| shown(&bed.node(node)).is_empty() && workers(&bed, node).is_empty())
    );
}

#[test]
fn a_new_image_without_a_version_reaches_one_node_at_a_time() {
    let bed = FeatureBed::new("KernelModules", &[]);
    let _manager = bed.start(&[]);
    ["a", "b"].iter().for_each(|node| bed.add_node(node));
    add_module(&bed, container(None));
    ["a", "b"].iter().for_each(|node| loaded_on(&bed, node, "any-6.1.0"));
    let set_image = |tag: &str| {
        let mut container = container(None);
        container["kernelMappings"][0]["containerImage"] = json!(format!("example.com/gpu:{tag}"));
        bed.in_guest().patch(MODULE, &json!({"spec": {"moduleLoader": {"container": container}}})).unwrap();
    };

    set_image("bad");
    finish(&bed, &worker(&bed, "a", "unload", "any-6.1.0"), "Succeeded");
    finish(&bed, &worker(&bed, "a", "load", "bad"), "Failed");
    bed.cluster.expect(MANAGED, "False/WorkerFailing");
    assert_eq!((&*shown(&bed.node("b")), workers(&bed, "b").len()), ("ready", 0));

    set_image("good");
    loaded_on(&bed, "a", "good");
    finish(&bed, &worker(&bed, "b", "unload", "any-6.1.0"), "Succeeded");
    loaded_on(&bed, "b", "good");
}

/// As AWS Neuron's operator writes it.
fn neuron_plugin() -> Value {
    json!({
        "serviceAccountName": "default",
        "container": {
            "image": "example.com/neuron-device-plugin:1",
            "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
            "volumeMounts": [{"name": "sys", "mountPath": "/sys"}],
        },
        "volumes": [{"name": "sys", "hostPath": {"path": "/sys", "type": "Directory"}}],
    })
}

/// The test also plays the DaemonSet controller.
#[test]
fn a_device_plugin_runs_where_its_module_is_ready_and_stops_before_each_unload() {
    const DAEMON_SETS: &str = "/apis/apps/v1/namespaces/drivers/daemonsets";
    const POD: &str = "/api/v1/namespaces/drivers/pods/plugin";
    let bed = FeatureBed::new("KernelModules", &[]);
    bed.cluster.annotate("kubelet-root-dir", "/var/lib/k0s/kubelet");
    let manager = bed.start(&[]);
    bed.add_node("a");
    let patch = |path: &str, patch: Value| bed.in_guest().patch(path, &patch).unwrap();
    let want = |version: &str| {
        let label = labels::version_module("drivers", "gpu.x");
        bed.patch_node("a", json!({"metadata": {"labels": {label: version}}}))
    };
    let has = |label: String| bed.node("a")["metadata"]["labels"][label].is_string();
    let daemon_sets = || bed.in_guest().list(DAEMON_SETS).unwrap();
    let daemon_set = |version: &str| {
        let label = labels::version_schedule_pod("drivers", "gpu.x");
        eventually("the version's DaemonSet", || {
            let is_it = |set: &Value| set["metadata"]["labels"][&label] == version;
            daemon_sets().into_iter().find(is_it).context("there is none")
        })
    };
    let selects = |set: &Value| {
        let (node, selector) = (bed.node("a"), &set["spec"]["template"]["spec"]["nodeSelector"]);
        selector.as_object().unwrap().iter().all(|(key, value)| node["metadata"]["labels"][key] == *value)
    };
    let load_and_run = |set: &Value, tag: &str| {
        let loader = worker(&bed, "a", "load", tag);
        assert!(!selects(set));
        finish(&bed, &loader, "Succeeded");
        becomes(|| (selects(set), workers(&bed, "a").len()), (true, 0));
        let template = &set["spec"]["template"];
        let metadata =
            json!({"namespace": "drivers", "name": "plugin", "labels": template["metadata"]["labels"]});
        let mut pod =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]});
        pod["spec"]["nodeName"] = json!("a");
        let running = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        set_status(&bed, &bed.create(&pod), running);
        becomes(|| has(labels::device_plugin_ready("drivers", "gpu.x")), true);
    };
    let stop_and_unload = |set: &Value, tag: &str| {
        becomes(|| (selects(set), has(labels::device_plugin_target("drivers", "gpu.x"))), (false, false));
        bed.in_guest().delete(POD).unwrap();
        // Only a later pass takes this label off, and it would have started the unloader too.
        let stray = labels::ready("drivers", "stray");
        for _ in 0..2 {
            bed.patch_node("a", json!({"metadata": {"labels": {stray.as_str(): ""}}}));
            becomes(|| has(stray.clone()), false);
        }
        assert_eq!(workers(&bed, "a").len(), 1, "only the plugin's terminating pod");
        bed.in_guest().delete(&format!("{POD}?gracePeriodSeconds=0")).unwrap();
        finish(&bed, &worker(&bed, "a", "unload", tag), "Succeeded");
    };

    add_module(&bed, container(Some("v1")));
    let tolerations =
        json!([{"key": "upgrade", "operator": "Equal", "value": "true", "effect": "NoExecute"}]);
    let spec = json!({"devicePlugin": neuron_plugin(), "imageRepoSecret": {"name": "pull"}, "tolerations": tolerations});
    patch(MODULE, json!({"spec": spec}));
    let v1 = daemon_set("v1");
    let pod = &v1["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["securityContext"]["privileged"], true);
    assert_eq!(pod["containers"][0]["env"][0]["name"], "NODE_NAME");
    assert_eq!(pod["volumes"][0]["hostPath"]["path"], "/var/lib/kubelet/device-plugins");
    assert_eq!(pod["volumes"][1], neuron_plugin()["volumes"][0]);
    assert_eq!(pod["imagePullSecrets"][0]["name"], "pull");
    assert_eq!(pod["tolerations"], tolerations);
    want("v1");
    load_and_run(&v1, "v1-6.1.0");

    let path = format!("{DAEMON_SETS}/{}", text(&v1["metadata"]["name"]));
    let drift = json!({"template": {"spec": {"hostPID": true}}});
    patch(&path, json!({"metadata": {"labels": null}, "spec": drift}));
    let stamp = || text(&bed.object(&path)["metadata"]["annotations"]["plimsoll.dev/applied"]);
    becomes(|| stamp().ends_with("/3"), true);
    assert_eq!(bed.object(&path)["spec"], v1["spec"]);
    patch(&format!("{path}/status"), json!({"status": {"numberAvailable": 1}}));
    becomes(
        || bed.object(MODULE)["status"]["devicePlugin"].take(),
        json!({"nodesMatchingSelectorNumber": 1, "desiredNumber": 1, "availableNumber": 1}),
    );
    let _manager = bed.assert_restart_is_quiet(manager, "kernel-modules");

    patch(MODULE, json!({"spec": {"moduleLoader": {"container": container(Some("v2"))}}}));
    let v2 = daemon_set("v2");
    assert!(selects(&v1) && daemon_sets().len() == 2);
    want("v2");
    stop_and_unload(&v1, "v1-6.1.0");
    load_and_run(&v2, "v2-6.1.0");
    becomes(|| daemon_sets().len(), 1);

    patch(MODULE, json!({"spec": {"selector": {"gpu": "yes"}}}));
    stop_and_unload(&v2, "v2-6.1.0");
    becomes(|| shown(&bed.node("a")), "");
    patch(MODULE, json!({"spec": {"selector": {"gpu": null}}}));
    load_and_run(&v2, "v2-6.1.0");

    bed.in_guest().delete(MODULE).unwrap();
    stop_and_unload(&v2, "v2-6.1.0");
    becomes(|| (bed.object(MODULE), daemon_sets().len()), (Value::Null, 0));
}

#[test]
fn a_cancelled_unloader_that_may_have_run_is_followed_by_a_load() {
    let bed = FeatureBed::new("KernelModules", &[]);
    let _manager = bed.start(&[]);
    bed.add_node("a");
    add_module(&bed, container(None));
    loaded_on(&bed, "a", "any-6.1.0");
    let select =
        |value: Value| bed.in_guest().patch(MODULE, &json!({"spec": {"selector": {"gpu": value}}})).unwrap();

    select(json!("yes"));
    worker(&bed, "a", "unload", "any-6.1.0");
    select(Value::Null);
    becomes(|| (shown(&bed.node("a")), workers(&bed, "a").len()), ("ready".to_owned(), 0));

    select(json!("yes"));
    let name = text(&worker(&bed, "a", "unload", "any-6.1.0")["metadata"]["name"]);
    let started = json!({"status": {"startTime": "2026-01-01T00:00:00Z"}});
    bed.in_guest().patch(&format!("/api/v1/namespaces/drivers/pods/{name}/status"), &started).unwrap();
    select(Value::Null);
    worker(&bed, "a", "load", "any-6.1.0");
    assert_eq!(shown(&bed.node("a")), "");

    // Beside KMM, nothing would keep the summary that OS rollouts wait on.
    let summary = || bed.node("a")["metadata"]["annotations"]["plimsoll.dev/modules"].is_string();
    assert!(summary());
    bed.create(&deployment("kmm-operator-controller"));
    becomes(summary, false);
}

#[test]
fn what_is_not_supported_is_refused_whole_and_the_gate_takes_its_finalizers_along() {
    let bed = FeatureBed::new("KernelModules", &[]);
    let manager = bed.start(&[]);
    bed.add_node("a");
    let mut untagged = container(None);
    untagged["kernelMappings"][0]["containerImage"] = json!("example.com/gpu");
    add_module(&bed, untagged);
    bed.expect_guest_event("InvalidModule", "needs a tag or digest");
    bed.cluster.expect(MANAGED, "False/InvalidModule");
    assert!(workers(&bed, "a").is_empty());

    bed.in_guest().patch(MODULE, &json!({"spec": {"moduleLoader": {"container": container(None)}}})).unwrap();
    worker(&bed, "a", "load", "any-6.1.0");
    manager.stop();
    let _gate_off = bed.reporting_manager(&[]);
    becomes(
        || {
            [bed.object(MODULE), workers(&bed, "a").remove(0)]
                .map(|object| object["metadata"]["finalizers"].is_null())
        },
        [true; 2],
    );
}

#[test]
fn a_rollouts_slot_waits_for_the_modules_and_its_uncordon_does_not() {
    let bed = FeatureBed::new("OSRollout,KernelModules", &[]);
    let _manager = bed.start(&["--module-reload-timeout=15s", crate::harness::os_agents::QUICK]);
    let hosts = ["a", "b", "c"].map(|name| Host::new(&bed, name, ""));
    add_module(&bed, container(None));
    ["a", "b", "c"].iter().for_each(|node| loaded_on(&bed, node, "any-6.1.0"));
    bed.create(&os(json!({"maxunavailable": 1})));
    let boot = |host: &Host, kernel| {
        host.reboot_when_asked(&bed, json!({"osImage": "OS 2", "bootID": "second", "kernelVersion": kernel}))
    };

    boot(&hosts[0], "6.2.0");
    worker(&bed, "a", "load", "any-6.2.0");
    becomes(|| is_taken(&bed.node("a")), false);
    assert!(!is_taken(&bed.node("b")));
    loaded_on(&bed, "a", "any-6.2.0");

    boot(&hosts[1], "7.0.0");
    bed.cluster.expect_saying(
        ROLLOUT,
        "False/NodeFailed",
        "Node b failed, which halts its rollout: kernel module drivers/gpu.x has no mapping for kernel 7.0.0",
    );
    bed.delete_node("b");
    boot(&hosts[2], "6.2.0");
    bed.cluster.expect_saying(
        ROLLOUT,
        "False/NodeFailed",
        "Node c failed, which halts its rollout: kernel module drivers/gpu.x was not loaded again in time",
    );
}

#[test]
fn a_failing_worker_is_named_until_its_module_is_loaded() {
    let bed = FeatureBed::new("KernelModules", &[]);
    let _manager = bed.start(&[]);
    bed.add_node("a");
    let mut built = container(None);
    built["kernelMappings"][0]["build"] = json!({"dockerfileConfigMap": {"name": "x"}});
    built["modprobe"]["firmwarePath"] = json!("/firmware");
    add_module(&bed, built);
    let pod = worker(&bed, "a", "load", "any-6.1.0");
    let status = |name: &str, state: Value| json!([{"name": name, "image": "", "imageID": "", "ready": false, "restartCount": 1, "state": state}]);

    let not_pulled = status("image-extractor", json!({"waiting": {"reason": "ImagePullBackOff"}}));
    set_status(&bed, &pod, json!({"initContainerStatuses": not_pulled}));
    bed.cluster.expect_saying(MANAGED, "False/WorkerFailing", "The Module asks for build or sign");
    bed.expect_guest_event(
        "WorkerFailing",
        "cannot be loaded on node a: its image example.com/gpu:any-6.1.0",
    );

    let crashed =
        status("worker", json!({"terminated": {"exitCode": 1, "message": "Read-only file system"}}));
    set_status(&bed, &pod, json!({"initContainerStatuses": null, "containerStatuses": crashed}));
    bed.cluster.expect_saying(MANAGED, "False/WorkerFailing", "Set plimsoll.dev/firmware-dir");
    bed.cluster.annotate("firmware-dir", "/var/lib/firmware");
    let firmware = || text(&json!(workers(&bed, "a"))[0]["spec"]["volumes"][4]["hostPath"]["path"]);
    becomes(firmware, "/var/lib/firmware");
    loaded_on(&bed, "a", "any-6.1.0");
    bed.cluster.expect(MANAGED, "True/AsExpected");
}

#[test]
fn opting_out_leaves_the_finalizers_of_upstream_operators_under_any_name() {
    let bed = FeatureBed::new("KernelModules,SharedVolumes", &[]);
    let _manager = bed.start(&[]);
    add_module(&bed, container(None));
    let volume = objects::path(&bed.create(&crate::shared_volumes::shared("default", "v", "fsap-11111111")));
    let held = || [MODULE, &volume].map(|path| bed.object(path)["metadata"]["finalizers"].is_array());
    becomes(held, [true; 2]);

    let mut kmm = deployment("amd-gpu-operator-kmm-controller");
    kmm["metadata"]["labels"] = json!({"app.kubernetes.io/component": "kmm", "control-plane": "controller"});
    bed.create(&kmm);
    bed.create(&deployment("aws-efs-operator"));
    bed.cluster.expect_saying(MANAGED, "Unknown/UpstreamOperatorPresent", "amd-gpu-operator-kmm-controller");
    bed.cluster.annotate("guest-features", "");
    let installed =
        || bed.cluster.control_plane()["metadata"]["annotations"]["plimsoll.dev/installed"].to_string();
    becomes(|| installed().contains("KernelModules") || installed().contains("SharedVolumes"), false);
    assert_eq!(held(), [true; 2]);
}
