//! Which pool a Node says that it is in. No I/O.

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

/// `own_label` is the user's choice, and comes first. `owner` is the node's [`OWNER_ANNOTATION`].
pub fn pool_of_node<'a>(
    own_label: Option<&str>,
    label: impl Fn(&str) -> Option<&'a str>,
    owner: Option<&'a str>,
) -> Option<&'a str> {
    let values = own_label.into_iter().chain(POOL_LABELS).filter_map(label).chain(owner);
    values.into_iter().find(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_label_comes_first_and_cluster_apis_owner_last() {
        for (own_label, labels, expected) in [
            (Some("team"), &[("team", "a"), ("agentpool", "b")][..], "a"),
            (Some("team"), &[("team", ""), ("agentpool", "b")], "b"),
            (None, &[("team", "a")], "owner"),
        ] {
            let label = |key: &str| labels.iter().find(|(name, _)| *name == key).map(|(_, value)| *value);
            assert_eq!(pool_of_node(own_label, label, Some("owner")), Some(expected));
        }
    }
}
