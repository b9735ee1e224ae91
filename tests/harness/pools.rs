//! Providers' pools, on their real CRDs or on small ones. No provider's controller runs.

use plimsoll_testbed::Api;

use super::hypershift::{Crds, stock};
use super::*;

pub const POOL_GATE: &str = "--feature-gates=NodePools=true";
pub const POOLS: &str = "NodePoolVersionsSupported";
pub const CLUSTER_API: &str = "cluster.x-k8s.io";

impl Crds {
    pub fn install_pool_kind(self, api: &Api, kind: &str, version: &str) {
        self.install_kind(
            api,
            if kind == "NodePool" { "hypershift.openshift.io" } else { CLUSTER_API },
            kind,
            version,
        );
    }

    /// Serves the kind only in this version, as an installation of that age would.
    pub fn install_kind(self, api: &Api, group: &str, kind: &str, version: &str) {
        let mut definition = open_definition(group, kind);
        definition["spec"]["versions"][0]["name"] = json!(version);
        definition["spec"]["versions"][0]["subresources"] = json!({"status": {}});
        if let Self::Upstream = self {
            let file = format!("../providers/{group}_{}s.yaml", kind.to_lowercase());
            definition = stock(if kind == "NodePool" { "nodepools.crd.yaml" } else { &file });
            let versions = definition["spec"]["versions"].as_array_mut().unwrap();
            versions.retain(|served| served["name"] == version);
            versions[0]["storage"] = json!(true);
        }
        api.apply(&definition).unwrap();
    }
}

/// With no replicas. `kubelet` is such as `1.31.2`, and `None` gives a pool whose version cannot be told.
pub fn pool(cluster: &Cluster, kind: &str, version: &str, name: &str, kubelet: Option<&str>) -> Value {
    let metadata = json!({"namespace": cluster.namespace, "name": name});
    if kind == "NodePool" {
        let minor = kubelet.map(|kubelet| kubelet.split('.').nth(1).unwrap().parse::<u32>().unwrap());
        let reference =
            minor.map_or(format!("@sha256:{:064}", 0), |minor| format!(":4.{}.3-x86_64", minor - 13));
        let spec = json!({
            "clusterName": cluster.name, "replicas": 0, "release": {"image": format!("example.com/ocp{reference}")},
            "management": {"upgradeType": "InPlace"}, "platform": {"type": "None"},
        });
        return json!({"apiVersion": "hypershift.openshift.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec});
    }
    let reference = |kind: &str| match version {
        "v1beta1" => json!({"apiVersion": "example.com/v1", "kind": kind, "name": name}),
        _ => json!({"apiGroup": "example.com", "kind": kind, "name": name}),
    };
    let mut machine = json!({
        "clusterName": cluster.name, "infrastructureRef": reference("Machines"),
        "bootstrap": {"configRef": reference("KubeadmConfigTemplate")},
    });
    kubelet.inspect(|kubelet| machine["version"] = json!(format!("v{kubelet}")));
    let mut spec = json!({"clusterName": cluster.name, "replicas": 0, "template": {"spec": machine}});
    if kind != "MachinePool" {
        spec["selector"] = json!({"matchLabels": {"pool": name}});
    }
    json!({"apiVersion": format!("{CLUSTER_API}/{version}"), "kind": kind, "metadata": metadata, "spec": spec})
}

/// `pool` is the value of HyperShift's label.
pub fn pooled_node(name: &str, kubelet: &str, pool: &str) -> Value {
    let mut node = objects::node(name, kubelet);
    node["metadata"]["labels"] = json!({"hypershift.openshift.io/nodePool": pool});
    node["status"]["nodeInfo"]["containerRuntimeVersion"] = json!("containerd://1.7.27");
    node
}
