//! The adapter between standalone mode and a stock HyperShift: where each fact is kept.

mod detect;
mod pause;
mod settings;

use kube::ResourceExt;
use plimsoll_api::annotations::{
    self, CLUSTER, CLUSTER_UID, KUBELET_CENSUS, LAST_PAUSE, OLDEST_KUBELET_VERSION, PAUSED_UNTIL,
};
use plimsoll_api::census::KubeletCensus;
use plimsoll_api::{HostedCluster, HostedControlPlane, Version, control_plane_namespace};

pub use detect::{Choice, Undetected, detect};
pub use pause::Pause;
use settings::Fields;
pub use settings::{
    Enforcement, FEATURE_SETS, GuestSettings, ReleaseSettings, Settings, census_settings, feature_set,
    is_same_guest,
};

use crate::guest::SecretRef;
use crate::k8s::Key;
use crate::k8s::write::set_entry;

/// HyperShift's kubeconfig for clients inside the management cluster.
pub const SERVICE_NETWORK_SECRET: &str = "service-network-admin-kubeconfig";
/// The Secret that a HyperShift control plane's status names by default.
pub const ADMIN_SECRET: &str = "admin-kubeconfig";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Our CRDs, with fields for everything.
    Standalone,
    /// HyperShift's CRDs and operator, which erase unknown fields but keep annotations and conditions.
    Hypershift,
}

pub fn control_plane_of(cluster: &Key) -> Key {
    Key::new(control_plane_namespace(&cluster.namespace, &cluster.name), &cluster.name)
}

/// The cluster that a control plane claims, if it is where that cluster's would be.
pub fn cluster_of(hcp: &HostedControlPlane) -> Option<Key> {
    Key::parse(hcp.annotations().get(CLUSTER)?)
        .filter(|cluster| control_plane_of(cluster) == Key::of(&hcp.metadata))
}

/// The name under which the admission policy is recorded in [`installed`].
pub const ENFORCEMENT_CONTROLLER: &str = "Enforcement";

/// The controllers that have something in the guest.
pub fn installed(hcp: &HostedControlPlane) -> std::collections::BTreeSet<&str> {
    hcp.annotations()
        .get(annotations::INSTALLED)
        .into_iter()
        .flat_map(|list| list.split_terminator(','))
        .collect()
}

impl Mode {
    pub fn cluster_settings(self, hc: &HostedCluster) -> Settings {
        let floor = hc.spec.configuration.node.minimum_kubelet_version.as_deref();
        self.settings(
            Fields { floor, release_image: &hc.spec.release.image, pull_secret: &hc.spec.pull_secret.name },
            hc.annotations(),
        )
    }

    pub fn control_plane_settings(self, hcp: &HostedControlPlane) -> Settings {
        let floor = hcp.spec.configuration.node.minimum_kubelet_version.as_deref();
        let pull_secret = hcp.spec.pull_secret.as_ref().map_or("", |secret| &secret.name);
        self.settings(
            Fields { floor, release_image: &hcp.spec.release_image, pull_secret },
            hcp.annotations(),
        )
    }

    fn settings(self, fields: Fields, annotations: &std::collections::BTreeMap<String, String>) -> Settings {
        Settings::parse(&if self == Self::Standalone { fields } else { Fields::default() }, annotations)
    }

    /// `hcp` with the settings of `hc`. `paused` is whether `hc` is paused now.
    pub fn with_settings(
        self,
        hcp: &HostedControlPlane,
        hc: &HostedCluster,
        paused: bool,
    ) -> HostedControlPlane {
        let mut hcp = hcp.clone();
        let entries = hcp.annotations_mut();
        for key in annotations::SETTINGS {
            set_entry(entries, key, hc.annotations().get(*key));
        }
        set_entry(entries, CLUSTER_UID, hc.uid());
        if paused {
            entries.insert(LAST_PAUSE.into(), hc.metadata.generation.unwrap_or_default().to_string());
        }
        match self {
            Self::Hypershift => set_entry(entries, PAUSED_UNTIL, hc.spec.paused_until.as_ref()),
            Self::Standalone => {
                hcp.spec.paused_until = hc.spec.paused_until.clone();
                hcp.spec.release_image = hc.spec.release.image.clone();
                hcp.spec.pull_secret =
                    Some(hc.spec.pull_secret.clone()).filter(|secret| !secret.name.is_empty());
                hcp.spec.configuration = hc.spec.configuration.clone();
            }
        }
        hcp
    }

    /// `hcp` as it is left with every gate off. Beside HyperShift, that is without a trace of us.
    pub fn without_settings(self, hcp: &HostedControlPlane) -> HostedControlPlane {
        let mut hcp = hcp.clone();
        if self == Self::Hypershift {
            let is_ours = |key: &str| {
                annotations::SETTINGS.contains(&key) || [CLUSTER_UID, LAST_PAUSE, PAUSED_UNTIL].contains(&key)
            };
            hcp.annotations_mut().retain(|key, _| !is_ours(key));
        }
        hcp
    }

    pub fn census(self, hcp: &HostedControlPlane) -> Option<KubeletCensus> {
        match self {
            Self::Standalone => hcp.status.kubelets.clone(),
            Self::Hypershift => serde_json::from_str(hcp.annotations().get(KUBELET_CENSUS)?).ok(),
        }
    }

    pub fn set_census(self, hcp: &mut HostedControlPlane, census: Option<KubeletCensus>) {
        match self {
            Self::Standalone => {
                hcp.status.oldest_kubelet_version = census.as_ref().and_then(|census| census.oldest);
                hcp.status.kubelets = census;
            }
            Self::Hypershift => {
                set_entry(
                    hcp.annotations_mut(),
                    KUBELET_CENSUS,
                    census.and_then(|census| serde_json::to_string(&census).ok()),
                );
            }
        }
    }

    pub fn oldest(self, hc: &HostedCluster) -> Option<Version> {
        match self {
            Self::Standalone => hc.status.oldest_kubelet_version,
            Self::Hypershift => hc.annotations().get(OLDEST_KUBELET_VERSION)?.parse().ok(),
        }
    }

    pub fn set_oldest(self, hc: &mut HostedCluster, oldest: Option<Version>) {
        match self {
            Self::Standalone => hc.status.oldest_kubelet_version = oldest,
            Self::Hypershift => set_entry(
                hc.annotations_mut(),
                OLDEST_KUBELET_VERSION,
                oldest.map(|oldest| oldest.to_string()),
            ),
        }
    }

    /// Where the guest's kubeconfig may be, best first.
    pub fn kubeconfig_secrets(
        self,
        cluster: &Key,
        hcp: &HostedControlPlane,
        settings: &GuestSettings,
    ) -> Vec<SecretRef> {
        let place = |namespace: &str, name: &str, key: Option<&String>| SecretRef {
            secret: Key::new(namespace, name),
            key: key.filter(|key| !key.is_empty()).cloned(),
            service_network: false,
        };
        match (&settings.secret, self) {
            (Some((name, key)), _) => vec![place(&cluster.namespace, name, key.as_ref())],
            (None, Self::Standalone) => {
                vec![place(&cluster.namespace, &format!("{}-admin-kubeconfig", cluster.name), None)]
            }
            (None, Self::Hypershift) => {
                let namespace = control_plane_of(cluster).namespace;
                let internal =
                    SecretRef { service_network: true, ..place(&namespace, SERVICE_NETWORK_SECRET, None) };
                let named = hcp.status.kube_config.as_ref().filter(|named| Key::is_name(&named.name));
                [internal]
                    .into_iter()
                    .chain(named.map(|named| place(&namespace, &named.name, Some(&named.key))))
                    .collect()
            }
        }
    }
}
