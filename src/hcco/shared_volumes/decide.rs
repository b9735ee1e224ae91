//! What one SharedVolume needs next. No I/O.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use plimsoll_api::shared_volumes::{SharedVolume, SharedVolumeSpec};

use super::objects::{check_ids, claim_key, ids_of, owner_of};
use crate::k8s::Key;

pub const WOULD_DELETE_DATA: &str = "Its PersistentVolume's reclaim policy is not Retain, so removing the claim could delete data. Set it to Retain.";

#[derive(Debug, PartialEq)]
pub enum Need {
    /// Both exist. The text is for the status, and empty if all is well.
    Nothing(&'static str),
    CreateVolume,
    CreateClaim,
    /// The volume is still tied to a claim of the same name that has been deleted.
    ClearStaleClaimRef,
    /// The claim names a volume that is not this one's.
    ReplaceClaim,
    /// The CRD let an edit through. A volume's source never changes, so the edit goes.
    RevertSpec(SharedVolumeSpec),
    Remove,
    Refuse(String),
}

/// `volume` is this SharedVolume's own. `claim` is whatever has its claim's name.
pub fn need(
    shared: &SharedVolume,
    volume: Option<&PersistentVolume>,
    claim: Option<&PersistentVolumeClaim>,
) -> Need {
    let (owner, spec) = (Key::of(&shared.metadata), volume.and_then(|volume| volume.spec.as_ref()));
    if shared.metadata.deletion_timestamp.is_some() {
        return match spec.and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref()) {
            None | Some("Retain") => Need::Remove,
            Some(_) => Need::Refuse(WOULD_DELETE_DATA.into()),
        };
    }
    if let Some(ids) = volume.and_then(ids_of).filter(|ids| *ids != shared.spec) {
        // With no claim on record, the volume is an earlier namesake's, and nobody has edited anything.
        return match shared.status.claim_ref {
            Some(_) => Need::RevertSpec(ids),
            None => Need::Refuse("The PersistentVolume of an earlier SharedVolume of this name has other IDs. This one starts once that has gone.".into()),
        };
    }
    let wanted_claim = claim_key(&owner);
    if claim.is_some_and(|claim| owner_of(&claim.metadata).as_ref() != Some(&owner)) {
        return Need::Refuse(format!(
            "The claim {} exists, and is not this SharedVolume's. Delete it, or choose another name.",
            wanted_claim.name
        ));
    }
    let Some(volume) = volume else {
        return check_ids(&shared.spec).map_or_else(Need::Refuse, |()| Need::CreateVolume);
    };
    let reserved = spec.and_then(|spec| spec.claim_ref.clone()).unwrap_or_default();
    let is_reserved_for_us = (reserved.namespace, reserved.name.as_ref())
        == (Some(wanted_claim.namespace), Some(&wanted_claim.name));
    match claim {
        _ if reserved.name.is_some() && !is_reserved_for_us => {
            Need::Refuse("Its PersistentVolume is reserved for another claim.".into())
        }
        _ if volume.metadata.deletion_timestamp.is_some() => {
            Need::Nothing("Its PersistentVolume is being deleted, and is made again once it has gone.")
        }
        None => Need::CreateClaim,
        Some(claim) if claim.metadata.deletion_timestamp.is_some() => {
            Need::Nothing("The claim is being deleted, and is made again once it has gone.")
        }
        Some(claim)
            if claim.spec.as_ref().and_then(|spec| spec.volume_name.as_ref())
                != volume.metadata.name.as_ref() =>
        {
            Need::ReplaceClaim
        }
        Some(claim) if reserved.uid.is_some() && reserved.uid != claim.uid() => Need::ClearStaleClaimRef,
        Some(claim) if claim.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Bound") => {
            Need::Nothing("")
        }
        Some(_) => Need::Nothing("The claim is not bound yet."),
    }
}
