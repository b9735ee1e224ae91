//! Which HostedControlPlane is a cluster's, if any. No I/O.

use std::rc::Rc;

use kube::ResourceExt;
use plimsoll_api::annotations::CLUSTER_UID;
use plimsoll_api::{HostedCluster, HostedControlPlane};

use crate::k8s::{Index, Key, Observed};
use crate::mode::{Mode, cluster_of, control_plane_of, creator};
use crate::settings::SourceRecord;

pub type ControlPlane = Rc<Observed<HostedControlPlane>>;

pub enum Placement {
    Found(ControlPlane),
    /// None yet. In standalone mode, we are to create it there.
    Absent(Key),
    Unusable(NoPlacement),
}

impl Placement {
    pub fn place(&self) -> Option<Key> {
        match self {
            Self::Found(hcp) => Some(Key::of(&hcp.metadata)),
            Self::Absent(place) => Some(place.clone()),
            Self::Unusable(_) => None,
        }
    }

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
        "The HostedControlPlane {place} is that of {other}. Recreate one of the two clusters with another name."
    )]
    NameTaken { place: Key, other: Key },
    #[error(
        "The namespace {namespace} already holds the control plane of {other}. Recreate one of the two \
         HostedClusters with another name."
    )]
    NamespaceTaken { namespace: String, other: String },
}

/// Where the cluster's control plane is, or is to be. One that exists stays where it is, whatever is edited.
pub fn place_of(mode: Mode, hc: &HostedCluster, control_planes: &Index<HostedControlPlane>) -> Key {
    let beside = Key::of(&hc.metadata);
    let apart = control_plane_of(&beside);
    let is_at = |place: &Key| control_planes.get(place).is_some_and(|hcp| serves(&hcp, hc));
    let is_beside =
        mode.discovers_clusters() && (is_at(&beside) || !is_at(&apart) && SourceRecord::of(hc).is_some());
    if is_beside { beside } else { apart }
}

pub fn find(
    mode: Mode,
    hc: &Observed<HostedCluster>,
    control_planes: &Index<HostedControlPlane>,
) -> Placement {
    let place = place_of(mode, hc, control_planes);
    match locate(mode, hc, &place, control_planes) {
        Ok(Some(hcp)) => Placement::Found(hcp),
        Ok(None) => Placement::Absent(place),
        Err(cause) => Placement::Unusable(cause),
    }
}

fn locate(
    mode: Mode,
    hc: &Observed<HostedCluster>,
    place: &Key,
    control_planes: &Index<HostedControlPlane>,
) -> Result<Option<ControlPlane>, NoPlacement> {
    let cluster = Key::of(&hc.metadata);
    if let Some(error) = &hc.decode_error {
        return Err(NoPlacement::Undecodable(error.clone()));
    }
    if !Key::is_namespace(&place.namespace) {
        return Err(NoPlacement::NameTooLong(place.namespace.clone()));
    }
    let in_place = control_planes.get(place);
    if !mode.creates_control_planes() {
        let is_linked = in_place.as_ref().is_none_or(|hcp| cluster_of(hcp).as_ref() == Some(&cluster));
        return if is_linked {
            Ok(in_place)
        } else {
            Err(NoPlacement::NotLinked { place: place.clone(), cluster })
        };
    }
    match in_place.as_ref().map(|hcp| creator(hcp)) {
        Some(None) => return Err(NoPlacement::NotOurs(place.clone())),
        Some(Some(other)) if other != cluster => {
            return Err(NoPlacement::NameTaken { place: place.clone(), other });
        }
        _ => {}
    }
    if *place != cluster {
        check_alone_in_namespace(place, control_planes)?;
    }
    Ok(in_place.filter(|hcp| serves(hcp, hc)))
}

/// Control planes that are beside their clusters do not count.
fn check_alone_in_namespace(
    place: &Key,
    control_planes: &Index<HostedControlPlane>,
) -> Result<(), NoPlacement> {
    let mut neighbours = control_planes.all(&place.namespace);
    neighbours.retain(|hcp| creator(hcp) != Some(Key::of(&hcp.metadata)));
    // Creation times are whole seconds, so without the first term a latecomer could displace a working cluster.
    let first = neighbours
        .iter()
        .min_by_key(|hcp| (hcp.status.kubelets.is_none(), hcp.creation_timestamp(), hcp.name_any()));
    if let Some(first) = first.filter(|first| first.name_any() != place.name) {
        let other = cluster_of(first).map_or(first.name_any(), |other| other.to_string());
        return Err(NoPlacement::NamespaceTaken { namespace: place.namespace.clone(), other });
    }
    Ok(())
}

/// Whether the control plane carries the settings of this very cluster, and not of an earlier namesake.
pub fn serves(hcp: &HostedControlPlane, hc: &HostedCluster) -> bool {
    serves_uid(hcp, &Key::of(&hc.metadata), hc.metadata.uid.as_ref())
}

pub fn serves_uid(hcp: &HostedControlPlane, cluster: &Key, uid: Option<&String>) -> bool {
    hcp.annotations().get(CLUSTER_UID) == uid && cluster_of(hcp).as_ref() == Some(cluster)
}

#[cfg(test)]
mod tests {
    use plimsoll_api::annotations::{CLUSTER, MANAGED_BY, PLIMSOLL, SOURCE};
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
            let shown = shown(mode, json!({"namespace": "ns", "name": name, "uid": "uid"}), &neighbours);
            assert!(shown.contains(expected), "{expected}: {shown}");
        }
    }

    fn shown(mode: Mode, metadata: serde_json::Value, control_planes: &[ControlPlane]) -> String {
        let index = Index::new();
        index.absorb(
            "",
            crate::k8s::Change::Listed(control_planes.iter().map(|hcp| (**hcp).clone()).collect()),
        );
        match find(
            mode,
            &Observed::decode(json!({"metadata": metadata}).to_string().as_bytes()).unwrap(),
            &index,
        ) {
            Placement::Found(hcp) => format!("found {}", Key::of(&hcp.metadata)),
            Placement::Absent(place) => format!("absent {place}"),
            Placement::Unusable(cause) => cause.to_string(),
        }
    }

    #[test]
    fn a_discovered_clusters_control_plane_is_beside_it_and_none_ever_moves() {
        let record = json!({SOURCE: r#"{"provider":"secret","uid":"u","kubeconfigSecret":"s"}"#});
        let beside = |name: &str| {
            let mut hcp = (*control_plane(name, "", "uid", PLIMSOLL)).clone();
            hcp.object.annotations_mut().insert(CLUSTER.into(), format!("ns-a-b/{name}"));
            Rc::new(hcp)
        };
        let apart = || control_plane("a.b", "a.b", "uid", PLIMSOLL);
        for (cluster, annotations, control_planes, expected) in [
            ("ns-a-b/x", &record, vec![apart(), beside("y")], "absent ns-a-b/x"),
            ("ns-a-b/x", &json!({}), vec![beside("x")], "found ns-a-b/x"),
            ("ns/a.b", &record, vec![beside("0"), apart()], "found ns-a-b/a.b"),
            ("ns-a-b/a.b", &record, vec![apart()], "is that of ns/a.b"),
            ("ns/a.b", &json!({}), vec![beside("a.b")], "is that of ns-a-b/a.b"),
        ] {
            let Key { namespace, name } = Key::parse(cluster).unwrap();
            let metadata =
                json!({"namespace": namespace, "name": name, "uid": "uid", "annotations": annotations});
            let shown = shown(Mode::Standalone, metadata, &control_planes);
            assert!(shown.contains(expected), "{expected}: {shown}");
        }
    }
}
