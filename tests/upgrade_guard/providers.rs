//! Cluster API, Kamaji and k0smotron.

use std::sync::Arc;

use super::*;
use crate::harness::front::Answer;
use crate::harness::hypershift::Crds;
use crate::harness::pools::pool;

const CONTROL_PLANES: &str = "controlplane.cluster.x-k8s.io";

/// A kind that holds a control plane's version.
#[derive(Clone, Copy, Debug)]
pub struct Kind(&'static str, &'static str, &'static str);

const CLUSTER: Kind = Kind("cluster.x-k8s.io", "v1beta2", "Cluster");
const KUBEADM: Kind = Kind(CONTROL_PLANES, "v1beta2", "KubeadmControlPlane");
pub const KAMAJI: Kind = Kind("kamaji.clastix.io", "v1alpha1", "TenantControlPlane");
const K0SMOTRON: Kind = Kind("k0smotron.io", "v1beta2", "Cluster");
const KINDS: [Kind; 6] = [
    CLUSTER,
    KUBEADM,
    Kind(CONTROL_PLANES, "v1alpha2", "KamajiControlPlane"),
    Kind(CONTROL_PLANES, "v1beta1", "K0smotronControlPlane"),
    KAMAJI,
    K0SMOTRON,
];

impl Kind {
    pub fn install(self, world: &World, crds: Crds) {
        crds.install_kind(world.api(), self.0, self.2, self.1);
    }

    /// A patch that asks for this version.
    pub fn on(self, version: &str) -> Value {
        json!({"spec": match self.0 {
            "cluster.x-k8s.io" => json!({"topology": {"classRef": {"name": "class"}, "version": version}}),
            "kamaji.clastix.io" => json!({"kubernetes": {"version": version, "kubelet": {}}}),
            _ => json!({"version": version}),
        }})
    }

    fn object(self, cluster: &Cluster, version: &str) -> Value {
        let mut object = self.on(version);
        object["apiVersion"] = json!(format!("{}/{}", self.0, self.1));
        object["kind"] = json!(self.2);
        object["metadata"] = json!({"namespace": cluster.namespace, "name": cluster.name});
        let machines = json!({"apiGroup": "example.com", "kind": "Machines", "name": "m"});
        match self.2 {
            "TenantControlPlane" => {
                object["spec"]["controlPlane"] = json!({"service": {"serviceType": "ClusterIP"}});
                object["spec"]["networkProfile"] = json!({});
            }
            "KubeadmControlPlane" => {
                object["spec"]["machineTemplate"] = json!({"spec": {"infrastructureRef": machines}})
            }
            _ => {}
        }
        if self.0 == CONTROL_PLANES {
            object["metadata"]["name"] = json!(format!("control-plane-of-{}", cluster.name));
            object["metadata"]["ownerReferences"] =
                owner("cluster.x-k8s.io/v1beta2", "Cluster", &cluster.name);
        }
        object
    }

    /// Creates the cluster's object on 1.34, and returns its path.
    pub fn create(self, world: &World, cluster: &Cluster) -> String {
        objects::path(&world.api().apply(&self.object(cluster, "v1.34.1")).unwrap())
    }
}

fn owner(api_version: &str, kind: &str, name: &str) -> Value {
    json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": "u", "controller": true}])
}

pub fn own_world() -> World {
    World::on(Arc::new(new_management()), None)
}

#[test]
#[ignore = "needs helm and ../shared/data"]
fn upstream_data_each_kind_is_refused_until_its_nodes_and_pools_are_upgraded() {
    let world = own_world();
    KINDS.iter().for_each(|kind| kind.install(&world, Crds::Upstream));
    Crds::Upstream.install_pool_kind(world.api(), "MachineDeployment", "v1beta2");
    world.nodes(&[("old-node", "v1.31.5+k0s")]);
    let _manager = install(&world, &["mode=standalone", "upgradeGuard.defaultAction=Deny"]).run_pod();
    let cluster = world.cluster("a", None);
    let set_pool = |kubelet| {
        world.api().apply(&pool(&cluster, "MachineDeployment", "v1beta2", "old-pool", Some(kubelet))).unwrap()
    };
    set_pool("1.31.2");
    let paths = KINDS.map(|kind| (kind, kind.create(&world, &cluster)));
    // One of them is k0smotron's, whose limit holds although this HostedCluster was written by hand.
    expect(&world, &paths[0].1, &CLUSTER.on("v1.35.0"), &["refused", "allow 1.32 at most"]);
    cluster.annotate("skew-policy", "kubernetes");

    for (kind, path) in &paths {
        let blockers = ["refused", "node old-node (1.31.5); pool old-pool (1.31.2)", "allow-upgrade-to=1.35"];
        for version in ["v1.35.0", "v1.35.0-k0s.0", "v1.35.1+k0s.1"] {
            expect(&world, path, &kind.on(version), &blockers);
        }
        let raise = kind.on("v1.35.0");
        for (patch, outcome) in [
            (kind.on("v1.34.9"), "admitted"),
            (kind.on("v1.33.0"), "admitted"),
            (json!({"metadata": {"labels": {"a": "b"}}}), "admitted"),
            (annotated(raise.clone(), "allow-upgrade-to", "1.35"), "admitted"),
            (annotated(raise.clone(), "allow-upgrade-to", "1.36"), "refused"),
            (annotated(kind.on("v1.36.0"), "allow-upgrade-to", "1.35"), "refused"),
            (annotated(raise.clone(), "upgrade-guard", "Off"), "refused"),
            (json!({"metadata": {"ownerReferences": null}, "spec": raise["spec"]}), "refused"),
            (
                json!({"metadata": {"labels": {"topology.cluster.x-k8s.io/owned": ""}}, "spec": raise["spec"]}),
                "refused",
            ),
        ] {
            let answer = try_patch(&world, path, &patch);
            assert!(answer.starts_with(outcome), "{kind:?} {patch}: {answer}");
        }
        let apply = format!("{path}?dryRun=All&fieldManager=gitops&force=true");
        assert_contains(
            try_as(&world, "application/apply-patch+yaml", &apply, &kind.object(&cluster, "v1.35.0")),
            "refused",
        );
    }

    world.set_kubelet("old-node", "v1.32.0");
    expect(&world, &paths[0].1, &CLUSTER.on("v1.35.0"), &["refused", "newer: pool old-pool"]);
    set_pool("1.33.0");
    for (kind, path) in &paths {
        expect(&world, path, &kind.on("v1.35.0"), &["admitted"]);
        // Cluster API moves the workers between the hops of a topology.
        let jump: &[&str] =
            if kind.0 == CLUSTER.0 { &["admitted"] } else { &["refused", "allow 1.35 at most", "old-node"] };
        expect(&world, path, &kind.on("v1.36.0"), jump);
        world.api().delete(path).unwrap();
    }
}

#[test]
#[ignore = "needs helm"]
fn each_object_is_judged_by_its_own_cluster_and_only_at_its_parent() {
    let world = own_world();
    [CLUSTER, KUBEADM, KAMAJI, K0SMOTRON].iter().for_each(|kind| kind.install(&world, Crds::Small));
    world.nodes(&[("old", "v1.31.5"), ("new", "v1.34.0")]);
    world.guest.api().patch("/api/v1/nodes/old", &json!({"metadata": {"labels": {"old": "true"}}})).unwrap();
    let _manager =
        install(&world, &["featureGates.ClusterDiscovery=true", "discover={cluster-api}"]).run_pod();
    world.policy("p", json!({"upgradeGuard": "Deny"}));

    let discovered = world.handle("discovered");
    discovered.set_secret("discovered-kubeconfig", "value", &world.guest_kubeconfig().to_string());
    let parent = CLUSTER.create(&world, &discovered);
    let up = json!({"status": {"initialization": {"controlPlaneInitialized": true}}});
    world.api().patch(&format!("{parent}/status"), &up).unwrap();
    let [blocked, free] = ["blocked", "free"].map(|name| world.cluster(name, None));
    // As a manifest that was copied from HyperShift has.
    blocked.patch_spec(json!({"platform": {"type": "None"}}));
    free.annotate("exclude-nodes", "old");

    let topology = json!({"labels": {"topology.cluster.x-k8s.io/owned": ""}});
    let controlled =
        |kind| json!({"ownerReferences": owner("controlplane.cluster.x-k8s.io/v1beta1", kind, "p")});
    for (kind, cluster, metadata, outcome) in [
        (CLUSTER, &discovered, topology.clone(), &["refused", "node old"][..]),
        (KUBEADM, &discovered, json!({}), &["refused"]),
        (KUBEADM, &discovered, topology, &["admitted"]),
        (KAMAJI, &discovered, json!({}), &["admitted"]),
        (KAMAJI, &blocked, json!({}), &["refused", "node old"]),
        (KAMAJI, &free, json!({}), &["admitted"]),
        (KAMAJI, &world.handle("without-one"), json!({}), &["admitted"]),
        (KAMAJI, &blocked, controlled("KamajiControlPlane"), &["admitted"]),
        (K0SMOTRON, &blocked, controlled("K0smotronControlPlane"), &["admitted"]),
    ] {
        let path = kind.create(&world, cluster);
        world.api().patch(&path, &json!({"metadata": metadata})).unwrap();
        expect(&world, &path, &kind.on("v1.35.0"), outcome);
    }
}

#[test]
#[ignore = "needs helm"]
fn no_fault_opens_a_way_round_or_blocks_another_edit() {
    let world = own_world();
    KAMAJI.install(&world, Crds::Small);
    world.nodes(&[("node", "v1.33.0")]);
    let release = install(&world, &["mode=standalone", "guestGracePeriod=4s"]);
    let manager = release.run_pod();
    let (cluster, front) = world.cluster_behind_front("a", None);
    let path = KAMAJI.create(&world, &cluster);
    let raise = |parts: &[&str]| _ = expect(&world, &path, &KAMAJI.on("v1.35.0"), parts);

    expect(&world, &path, &KAMAJI.on("v1.37.0"), &["warned", "allow 1.36 at most"]);
    assert_eq!(guard_in_status(&world, "a"), "Warn");
    cluster.annotate("upgrade-guard", "Deny");
    expect(&world, &path, &KAMAJI.on("latest"), &["refused", "cannot be told", "allow-upgrade-to=latest"]);
    cluster.patch_spec(json!({"pausedUntil": "true"}));
    raise(&["refused", "cannot be judged", "paused"]);
    cluster.patch_spec(json!({"pausedUntil": null}));
    raise(&["admitted"]);

    // A restart that finds the same facts writes nothing.
    manager.stop();
    let before = cluster.get();
    let manager = release.run_pod();
    becomes(|| world.cli("check a --to next").code, 0);
    assert_eq!(cluster.get(), before);

    front.answer_with(|_| Answer::Reply(503, "{}".into()));
    raise(&["refused", "cannot be judged", "unreadable"]);
    world.api().patch(&path, &KAMAJI.on("v1.33.0")).unwrap();
    assert_eq!(
        try_patch(&world, &path, &KAMAJI.on("v1.34.1")),
        "admitted",
        "a return to the running version"
    );

    manager.stop();
    cluster.annotate("upgrade-guard", "Off");
    raise(&["admitted"]);
    cluster.annotate("upgrade-guard", "Deny");
    raise(&["refused"]);
    assert_eq!(guard_in_status(&world, "a"), "Deny");

    // This also takes away the permission to remove the annotations.
    release.helm("upgrade", &["mode=standalone", "defaultEnforcement=Off"]);
    raise(&["admitted"]);
    assert_eq!(guard_in_status(&world, "a"), "NotInstalled");
    front.forward_all();
    let manager = release.run_pod();
    becomes(|| world.cli("check a --to next").code, 0);
    manager.stop();
}
