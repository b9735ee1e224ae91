//! Which pool a Node says that it is in.

/// HyperShift, Karpenter, EKS, eksctl, GKE, AKS and Gardener.
const POOL_LABELS: [&str; 8] = [
    "hypershift.openshift.io/nodePool",
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "worker.gardener.cloud/pool",
];
/// Cluster API's MachineSet, MachinePool or control plane.
pub const OWNER_ANNOTATION: &str = "cluster.x-k8s.io/owner-name";

/// `owner` is the node's [`OWNER_ANNOTATION`].
pub fn pool_of_node<'a>(label: impl Fn(&str) -> Option<&'a str>, owner: Option<&'a str>) -> Option<&'a str> {
    POOL_LABELS.into_iter().filter_map(label).chain(owner).find(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_comes_before_cluster_apis_owner() {
        for (key, value, expected) in
            [("agentpool", "a", "a"), ("agentpool", "", "owner"), ("team", "a", "owner")]
        {
            assert_eq!(
                pool_of_node(|wanted| (wanted == key).then_some(value), Some("owner")),
                Some(expected)
            );
        }
    }
}
