//! Which HostedControlPlane is a cluster's, if any. No I/O.

use std::rc::Rc;

use kube::ResourceExt;
use plimsoll_api::annotations::CLUSTER_UID;
use plimsoll_api::{HostedCluster, HostedControlPlane};

use crate::k8s::{Key, Observed};
use crate::mode::{Mode, cluster_of, control_plane_of, creator};

pub type ControlPlane = Rc<Observed<HostedControlPlane>>;

pub enum Placement {
    Found(ControlPlane),
    /// None yet. In standalone mode, we are to create it.
    Absent,
    Unusable(NoPlacement),
}

impl Placement {
    /// The control plane, unless it is being deleted.
    pub fn live(&self) -> Option<&HostedControlPlane> {
        match self {
            Self::Found(hcp) if hcp.metadata.deletion_timestamp.is_none() => Some(hcp),
            _ => None,
        }
    }
}

/// Why a cluster can have no control plane.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoPlacement {
    #[error("The HostedCluster cannot be decoded: {0}.")]
    Undecodable(String),
    #[error(
        "The control plane's namespace would be {0}, which is longer than 63 characters. Recreate the \
         HostedCluster with a shorter name."
    )]
    NameTooLong(String),
    #[error(
        "The HostedControlPlane {place} is not this cluster's: its hypershift.openshift.io/cluster annotation \
         should be {cluster}."
    )]
    NotLinked { place: Key, cluster: Key },
    #[error(
        "The HostedControlPlane {0} exists, and Plimsoll did not create it. Delete it, or recreate the \
         HostedCluster with another name."
    )]
    NotOurs(Key),
    #[error(
        "The namespace {namespace} already holds the control plane of {other}. Recreate one of the two \
         HostedClusters with another name."
    )]
    NamespaceTaken { namespace: String, other: String },
}

/// `neighbours` are the control planes in the namespace that the cluster maps to.
pub fn find(mode: Mode, hc: &Observed<HostedCluster>, neighbours: &[ControlPlane]) -> Placement {
    match locate(mode, hc, neighbours) {
        Ok(Some(hcp)) => Placement::Found(hcp.clone()),
        Ok(None) => Placement::Absent,
        Err(cause) => Placement::Unusable(cause),
    }
}

fn locate<'a>(
    mode: Mode,
    hc: &Observed<HostedCluster>,
    neighbours: &'a [ControlPlane],
) -> Result<Option<&'a ControlPlane>, NoPlacement> {
    let cluster = Key::of(&hc.metadata);
    let place = control_plane_of(&cluster);
    if let Some(error) = &hc.decode_error {
        return Err(NoPlacement::Undecodable(error.clone()));
    }
    if !Key::is_namespace(&place.namespace) {
        return Err(NoPlacement::NameTooLong(place.namespace));
    }
    let in_place = neighbours.iter().find(|hcp| hcp.name_any() == place.name);
    if !mode.creates_control_planes() {
        let is_linked = in_place.is_none_or(|hcp| cluster_of(hcp).as_ref() == Some(&cluster));
        return if is_linked { Ok(in_place) } else { Err(NoPlacement::NotLinked { place, cluster }) };
    }
    if in_place.is_some_and(|hcp| creator(hcp).is_none()) {
        return Err(NoPlacement::NotOurs(place));
    }
    // Creation times are whole seconds, so without the first term a latecomer could displace a working cluster.
    let first = neighbours
        .iter()
        .min_by_key(|hcp| (hcp.status.kubelets.is_none(), hcp.creation_timestamp(), hcp.name_any()));
    if let Some(first) = first.filter(|first| first.name_any() != place.name) {
        let other = cluster_of(first).map_or(first.name_any(), |other| other.to_string());
        return Err(NoPlacement::NamespaceTaken { namespace: place.namespace, other });
    }
    Ok(in_place.filter(|hcp| serves(hcp, hc)))
}

/// Whether the control plane carries the settings of this very cluster, and not of an earlier namesake.
pub fn serves(hcp: &HostedControlPlane, hc: &HostedCluster) -> bool {
    hcp.annotations().get(CLUSTER_UID) == hc.metadata.uid.as_ref()
        && cluster_of(hcp) == Some(Key::of(&hc.metadata))
}

#[cfg(test)]
mod tests {
    use plimsoll_api::annotations::{CLUSTER, MANAGED_BY, PLIMSOLL};
    use serde_json::json;

    use super::*;

    /// In the namespace of both `ns/a.b` and `ns/a-b`.
    fn control_plane(name: &str, linked_to: &str, uid: &str, manager: &str) -> ControlPlane {
        let annotations = json!({CLUSTER: format!("ns/{linked_to}"), CLUSTER_UID: uid});
        let metadata = json!({"namespace": "ns-a-b", "name": name, "labels": {MANAGED_BY: manager}, "annotations": annotations});
        Rc::new(Observed::decode(json!({"metadata": metadata}).to_string().as_bytes()).unwrap())
    }

    #[test]
    fn a_control_plane_is_the_clusters_only_if_it_is_linked_to_it() {
        let ours = || control_plane("a.b", "a.b", "uid", PLIMSOLL);
        let long_name = "n".repeat(61);
        for (mode, name, neighbours, expected) in [
            (Mode::Standalone, "a.b", vec![ours()], "found"),
            (Mode::Standalone, "a.b", vec![], "absent"),
            (Mode::Standalone, "a.b", vec![control_plane("a.b", "a.b", "earlier", PLIMSOLL)], "absent"),
            (Mode::Standalone, "a.b", vec![control_plane("a.b", "a.b", "uid", "other")], "did not create it"),
            (
                Mode::Standalone,
                "a.b",
                vec![ours(), control_plane("a-b", "a-b", "x", PLIMSOLL)],
                "plane of ns/a-b",
            ),
            (Mode::Standalone, &long_name, vec![], "longer than 63"),
            (Mode::Hypershift, "a.b", vec![control_plane("a.b", "a.b", "", "")], "found"),
            (Mode::Hypershift, "a.b", vec![control_plane("a.b", "other", "", "")], "is not this cluster's"),
        ] {
            let hc = json!({"metadata": {"namespace": "ns", "name": name, "uid": "uid"}});
            let shown = match find(mode, &Observed::decode(hc.to_string().as_bytes()).unwrap(), &neighbours) {
                Placement::Found(_) => "found".into(),
                Placement::Absent => "absent".into(),
                Placement::Unusable(cause) => cause.to_string(),
            };
            assert!(shown.contains(expected), "{expected}: {shown}");
        }
    }
}
