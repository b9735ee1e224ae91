//! Which HostedControlPlane is a cluster's, if any. No I/O.

use std::rc::Rc;

use kube::ResourceExt;
use plimsoll_api::annotations::{CLUSTER_UID, MANAGED_BY, PLIMSOLL};
use plimsoll_api::{HostedCluster, HostedControlPlane};

use crate::k8s::{Key, Observed};
use crate::mode::{Mode, cluster_of, control_plane_of};

pub type ControlPlane = Rc<Observed<HostedControlPlane>>;

pub enum Placement {
    Found(ControlPlane),
    /// None yet. In standalone mode, we are to create it.
    Absent,
    /// There can be none, for the reason in this sentence.
    Unusable(String),
}

/// `neighbours` are the control planes in the namespace that the cluster maps to.
pub fn find(mode: Mode, hc: &Observed<HostedCluster>, neighbours: &[ControlPlane]) -> Placement {
    let cluster = Key::of(&hc.metadata);
    let place = control_plane_of(&cluster);
    if let Some(flaw) = &hc.flaw {
        return Placement::Unusable(format!("The HostedCluster cannot be decoded: {flaw}."));
    }
    if !Key::is_namespace(&place.namespace) {
        return Placement::Unusable(format!(
            "The control plane's namespace would be {}, which is longer than 63 characters. Recreate the \
             HostedCluster with a shorter name.",
            place.namespace
        ));
    }
    let in_place = neighbours.iter().find(|hcp| hcp.name_any() == place.name);
    // Creation times are whole seconds, so without the first term a latecomer could displace a working cluster.
    let first = neighbours
        .iter()
        .min_by_key(|hcp| (hcp.status.kubelets.is_none(), hcp.creation_timestamp(), hcp.name_any()));
    match (mode, in_place) {
        (Mode::Hypershift, Some(hcp)) if cluster_of(hcp).as_ref() == Some(&cluster) => {
            Placement::Found(hcp.clone())
        }
        (Mode::Hypershift, Some(_)) => Placement::Unusable(format!(
            "The HostedControlPlane {place} is not this cluster's: its hypershift.openshift.io/cluster annotation \
             should be {cluster}."
        )),
        (Mode::Hypershift, None) => Placement::Absent,
        (Mode::Standalone, Some(hcp)) if creator(hcp).is_none() => Placement::Unusable(format!(
            "The HostedControlPlane {place} exists, and Plimsoll did not create it. Delete it, or recreate the \
             HostedCluster with another name."
        )),
        (Mode::Standalone, _) => match first.filter(|first| first.name_any() != place.name) {
            Some(first) => Placement::Unusable(format!(
                "The namespace {} already holds the control plane of {}. Recreate one of the two HostedClusters \
                 with another name.",
                place.namespace,
                cluster_of(first).map_or(first.name_any(), |other| other.to_string())
            )),
            None => {
                in_place.filter(|hcp| serves(hcp, hc)).cloned().map_or(Placement::Absent, Placement::Found)
            }
        },
    }
}

/// The cluster for which we created this control plane.
pub fn creator(hcp: &HostedControlPlane) -> Option<Key> {
    let marked = hcp.labels().get(MANAGED_BY).is_some_and(|value| value == PLIMSOLL)
        && hcp.annotations().contains_key(CLUSTER_UID);
    cluster_of(hcp).filter(|_| marked)
}

/// Whether the control plane carries the settings of this very cluster, and not of an earlier namesake.
pub fn serves(hcp: &HostedControlPlane, hc: &HostedCluster) -> bool {
    hcp.annotations().get(CLUSTER_UID) == hc.metadata.uid.as_ref()
        && cluster_of(hcp) == Some(Key::of(&hc.metadata))
}
