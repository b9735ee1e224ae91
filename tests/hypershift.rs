//! Beside a stock HyperShift: with a writer that behaves as its operator does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use plimsoll_testbed::{ApiServer, ServerOptions};

use crate::harness::hypershift::{Crds, on_both_crds, stock};
use crate::harness::proxy::Proxy;
use crate::harness::*;

on_both_crds!(
    both_sides_settle,
    the_service_network_kubeconfig_is_preferred_and_its_host_rewritten,
    only_the_linked_control_plane_is_used_and_none_is_brought_back,
);

fn oldest(cluster: &Cluster) -> Value {
    cluster.get()["metadata"]["annotations"]["plimsoll.dev/oldest-kubelet-version"].clone()
}

/// One pass of the operator: it reads each object, sets its own condition, and PUTs the whole.
fn operate(world: &World, cluster: &Cluster, message: &str) {
    for path in [cluster.path(), cluster.control_plane_path()] {
        let mut object = world.api().get(&path).unwrap();
        let own = json!({"type": VALID, "status": "True", "reason": "AsExpected", "message": message, "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let mut conditions = object["status"]["conditions"].as_array().cloned().unwrap_or_default();
        match conditions.iter_mut().find(|condition| condition["type"] == VALID) {
            Some(condition) => *condition = own,
            None => conditions.push(own),
        }
        object["status"]["conditions"] = json!(conditions);
        // It loses some races, as the real one does.
        _ = world
            .api()
            .put(&format!("{path}/status"), &object)
            .and_then(|written| world.api().put(&path, &written));
    }
}

fn both_sides_settle(crds: Crds) {
    let world = crds.world();
    world.nodes(&[("node", "v1.30.4")]);
    let cluster = crds.cluster(&world, "a");
    let generations =
        || [cluster.get(), cluster.control_plane()].map(|object| object["metadata"]["generation"].clone());
    let before = generations();
    let manager = world.reporting_manager(&[]);

    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..300)
                .take_while(|_| !done.load(Ordering::Relaxed))
                .for_each(|pass| operate(&world, &cluster, &pass.to_string()))
        });
        cluster.expect_saying(SATISFIED, "False/KubeletTooOld", "node (1.30.4)");
        becomes(|| oldest(&cluster), "1.30.4");
        done.store(true, Ordering::Relaxed);
    });

    let writes = world.writes().len();
    (0..10).for_each(|pass| operate(&world, &cluster, &format!("later {pass}")));

    world.set_kubelet("node", "v1.30.5");
    becomes(|| oldest(&cluster), "1.30.5");
    // The census, the conditions and the annotation, each after at most one lost race. None for the PUTs.
    assert!((3..=6).contains(&(world.writes().len() - writes)), "{:#?}", &world.writes()[writes..]);

    assert_eq!(condition(&cluster.get(), VALID)["message"], "later 9");
    assert_eq!(generations(), before);
    assert!(world.writes().iter().all(|write| write.starts_with("patch /apis/hypershift.openshift.io/")));

    manager.stop();
    let _gate_off = Daemon::start(world.manager_command().arg("--guest-grace-period=2s"));
    becomes(
        || (oldest(&cluster), cluster.get()["status"]["conditions"].as_array().unwrap().len()),
        (Value::Null, 1),
    );
    becomes(|| cluster.control_plane()["metadata"]["annotations"].as_object().unwrap().len(), 1);
}

fn the_service_network_kubeconfig_is_preferred_and_its_host_rewritten(crds: Crds) {
    let world = crds.world();
    let cluster = crds.cluster(&world, "a");
    let host = format!("kube-apiserver.{}.svc", cluster.control_plane_namespace());
    let internal =
        ApiServer::start(etcd(), &host, &ServerOptions { names: vec![host.clone()], ..Default::default() })
            .unwrap();
    internal.api().create(&objects::node("internal", "v1.30.0")).unwrap();
    let _manager = world.reporting_manager(&["--allow-guest-proxy-url"]);
    cluster.expect(SATISFIED, "True/NoNodes");

    // The tunnel stands in for the cluster's DNS.
    let tunnel = Proxy::tunnel(&format!("{host}:6443"), internal.port());
    let mut kubeconfig = internal.kubeconfig("plimsoll", "system:masters").unwrap();
    kubeconfig["clusters"][0]["cluster"]["server"] = json!("https://kube-apiserver:6443");
    kubeconfig["clusters"][0]["cluster"]["proxy-url"] = json!(tunnel.url().replace("https", "http"));
    let name = "service-network-admin-kubeconfig";
    world
        .api()
        .create(&objects::secret(
            &cluster.control_plane_namespace(),
            name,
            "kubeconfig",
            &kubeconfig.to_string(),
        ))
        .unwrap();
    cluster.expect_saying(SATISFIED, "False/KubeletTooOld", "internal");
}

fn only_the_linked_control_plane_is_used_and_none_is_brought_back(crds: Crds) {
    let world = crds.world();
    let cluster = crds.cluster(&world, "a");
    let link = |target: &str| {
        let patch = json!({"metadata": {"annotations": {"hypershift.openshift.io/cluster": target}}});
        world.api().patch(&cluster.control_plane_path(), &patch).unwrap()
    };
    let foreign = link("other/a");
    let manager = world.reporting_manager(&[]);
    cluster.expect_saying(SATISFIED, "Unknown/InvalidSetting", "is not this cluster's");
    assert_eq!(cluster.control_plane(), foreign);
    link(&format!("{}/a", world.namespace));
    cluster.expect(SATISFIED, "True/NoNodes");

    cluster.patch_spec(json!({"pausedUntil": "true"}));
    cluster.expect(SATISFIED, "Unknown/ReconciliationPaused");
    cluster.patch_spec(json!({"pausedUntil": null}));
    cluster.expect(SATISFIED, "True/NoNodes");

    world.api().delete(&cluster.control_plane_path()).unwrap();
    cluster.expect_saying(SATISFIED, "Unknown/WaitingForCensus", "does not exist");
    cluster.delete();
    becomes(|| manager.metric(&["name=\"a\""]), None);
    assert_eq!((cluster.control_plane(), world.api().find(&cluster.path()).unwrap()), (Value::Null, None));
    assert_contains(
        run(world.manager_command().args([GATE, "--mode=standalone", "--metrics-bind-address=0"])).exits(2),
        "not Plimsoll's",
    );
}

#[test]
#[ignore = "needs ../shared/data"]
fn upstream_data_crds_applied_over_ours_are_hypershifts_though_our_label_stays() {
    let world = World::on(Arc::new(new_management()), None);
    for file in ["hostedclusters.crd.yaml", "hostedcontrolplanes.crd.yaml"] {
        let path = format!("{}?fieldManager=hypershift&force=true", objects::path(&stock(file)));
        world
            .api()
            .send(
                "PATCH",
                &path,
                &[("Content-Type", "application/apply-patch+yaml")],
                stock(file).to_string().as_bytes(),
            )
            .unwrap();
    }
    world.reporting_manager(&[]).logs("mode=Hypershift");
}

#[test]
#[ignore = "needs ../shared/data"]
fn upstream_data_a_stock_manifest_applies_unchanged_to_our_crds() {
    let world = World::new();
    let mut hc = stock("hostedcluster.yaml");
    hc["metadata"]["namespace"] = json!(world.namespace);
    let stored =
        world.api().post(&format!("{}?fieldValidation=Strict", objects::collection_path(&hc)), &hc).unwrap();
    assert_eq!(stored["spec"], hc["spec"]);
}
