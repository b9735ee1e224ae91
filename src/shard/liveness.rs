//! Whether the process that should be watching a cluster is alive.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

pub use super::holder::{duration_of, holder_of};
use super::replica::{NAMESPACES, shard_suffix};
use super::{ROLE, shard_of};
use crate::k8s::{Key, path};

/// Selects the Leases of one role, in `namespace` or with `""` in all.
pub fn leases_path(namespace: &str, role: &str) -> String {
    path::with(&path::collection::<Lease>(namespace), "labelSelector", &format!("{ROLE}={role}"))
}

/// The Lease of a control plane's own `plimsoll hcco`.
pub fn hcco_lease(control_plane: &Key) -> Key {
    Key::new(&control_plane.namespace, format!("plimsoll-hcco-{}", control_plane.name))
}

/// Whether this shard Lease shows a live manager for `cluster`.
///
/// One look cannot see a Lease change, so this has to trust clocks. A renewal in the future is as
/// suspect as an old one: a clock that is wrong either way makes the answer no.
pub fn shows_manager(lease: &Lease, cluster: &Key, now: Timestamp) -> bool {
    let covers =
        |list: &String| list.is_empty() || list.split(',').any(|namespace| namespace == cluster.namespace);
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    let age = renewed.map_or(Duration::MAX, |renewed| now.duration_since(renewed.0).unsigned_abs());
    holder_of(lease).is_some()
        && age < duration_of(lease)
        && lease.annotations().get(NAMESPACES).is_some_and(covers)
        && lease.name_any().ends_with(&shard_suffix(shard_of(cluster)))
}
