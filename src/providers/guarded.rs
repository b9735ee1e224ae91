//! The fields that hold a provider's versions. The upgrade guard's admission policies are made from these.

use std::fmt;

use crate::k8s::Json;

/// Cluster API puts it on the objects that it writes for a topology.
pub const TOPOLOGY_OWNED: &str = "topology.cluster.x-k8s.io/owned";
pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
/// In the place of a kind and its plural: every other kind of the group.
pub const ANY_KIND: &str = "*";

/// Each provider must say one of these.
pub enum Guards {
    Kinds(&'static [GuardedKind]),
    /// Its control planes follow Cluster API's contract, which that provider's file covers.
    ThroughClusterApi,
    /// No object in the management cluster holds its clusters' versions.
    Nothing,
}

impl Guards {
    /// A provider is a static, so an empty list fails to compile.
    pub const fn of(kinds: &'static [GuardedKind]) -> Self {
        assert!(!kinds.is_empty(), "name the fields that hold this provider's versions");
        Self::Kinds(kinds)
    }

    pub fn kinds(&self) -> &'static [GuardedKind] {
        if let Self::Kinds(kinds) = self { kinds } else { &[] }
    }
}

#[cfg_attr(not(any(test, feature = "demo")), expect(dead_code, reason = "the guard's policies read it"))]
pub struct GuardedKind {
    pub group: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub holds: Holds,
    /// The first that is set counts.
    pub fields: &'static [Field],
    pub format: Format,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holds {
    ControlPlane,
    /// The control plane's version, and that of the workers that move with it.
    Topology,
    /// It names its cluster in `spec.clusterName`, or in Cluster API's label.
    Pool,
}

#[cfg_attr(not(any(test, feature = "demo")), expect(dead_code, reason = "the guard's policies read it"))]
pub enum Field {
    /// Such as `spec.version`.
    Path(&'static str),
    /// For what no path can reach. The object is `o`.
    Cel(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Kubernetes,
    OpenShift,
    /// An OpenShift release image.
    Image,
}

impl GuardedKind {
    /// `name` is the group, the kind and the plural.
    pub const fn new(name: [&'static str; 3], holds: Holds, fields: &'static [Field]) -> Self {
        let [group, kind, plural] = name;
        Self { group, kind, plural, holds, fields, format: Format::Kubernetes }
    }

    pub const fn written_as(self, format: Format) -> Self {
        Self { format, ..self }
    }

    pub fn object(&self, name: &str) -> VersionObject {
        VersionObject { group: self.group.into(), kind: self.kind.into(), name: name.into() }
    }
}

/// An object in a cluster's namespace that sets its control plane's version.
#[derive(Clone, Debug, PartialEq)]
pub struct VersionObject {
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl VersionObject {
    /// From an object reference, with either `apiGroup` or `apiVersion`.
    pub(super) fn referred_to(reference: Json) -> Option<Self> {
        let group = reference.at("apiGroup").parse().unwrap_or_else(|| reference.at("apiVersion").text());
        let group = group.split('/').next()?.into();
        Some(Self { group, kind: reference.at("kind").parse()?, name: reference.at("name").parse()? })
    }
}

impl fmt::Display for VersionObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}/{}", self.kind, self.group, self.name)
    }
}
