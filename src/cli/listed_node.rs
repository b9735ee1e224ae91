//! What the commands keep of a node. It is small, so that a list of any size fits in memory.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use plimsoll_api::kernel_modules::labels;

use crate::guest::SlimNode;
use crate::k8s::Selector;
use crate::kubelet::Bucket;

/// The labels that name a node's pool: HyperShift, Karpenter, EKS, eksctl, GKE and AKS.
const POOL_LABELS: [&str; 7] = [
    "hypershift.openshift.io/nodePool",
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
];

#[derive(Debug, PartialEq)]
pub struct ListedNode {
    pub name: String,
    /// As the kubelet reports it.
    pub version: String,
    pub bucket: Bucket,
    pub pool: Option<String>,
    pub has_labels: bool,
    /// `None` for a table that does not say.
    pub ready: Option<bool>,
    /// When that last changed.
    pub since: Option<DateTime<Utc>>,
    pub os_image: String,
    pub kernel: String,
    /// The loaded version of each versioned kernel module, by `namespace/name`.
    pub modules: Vec<(String, String)>,
}

impl ListedNode {
    pub fn new(node: SlimNode, exclude: Option<&Selector>) -> Self {
        Self {
            bucket: node.bucket(exclude),
            pool: POOL_LABELS.iter().find_map(|key| node.label(key)).map(Into::into),
            has_labels: !node.metadata.labels.is_empty(),
            ready: Some(node.is_ready()),
            since: node.readiness().and_then(|ready| ready.last_transition_time),
            modules: modules(&node.metadata.labels),
            name: node.metadata.name,
            version: node.status.node_info.kubelet_version,
            os_image: node.status.node_info.os_image,
            kernel: node.status.node_info.kernel_version,
        }
    }

    /// About how many bytes of memory it takes.
    pub fn size(&self) -> usize {
        let texts = [&self.name, &self.version, &self.os_image, &self.kernel].into_iter().chain(&self.pool);
        let modules = self.modules.iter().flat_map(|(module, version)| [module, version]);
        size_of::<Self>() + texts.chain(modules).map(|text| size_of::<String>() + text.len()).sum::<usize>()
    }
}

fn modules(node_labels: &BTreeMap<String, String>) -> Vec<(String, String)> {
    let module = |(key, version): (&String, &String)| {
        let (namespace, name) = labels::parse_version_ready(key)?;
        Some((format!("{namespace}/{name}"), version.clone()))
    };
    node_labels.iter().filter_map(module).collect()
}
