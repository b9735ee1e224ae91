//! What one SharedVolume needs next. No I/O.

use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume, PersistentVolumeClaim};
use plimsoll_api::shared_volumes::{SharedVolume, SharedVolumeSpec};

use super::objects::{claim_key, ids_of, is_owned_by, is_retained, volume_name_of};
use crate::k8s::Key;
use crate::message::quote;

#[derive(Debug, PartialEq)]
pub enum Action {
    /// The volume and the claim both exist. The text is for the status, and empty if all is well.
    Nothing(&'static str),
    CreateVolume,
    CreateClaim,
    /// The volume is still bound to a deleted claim of the same name.
    ClearStaleClaimRef,
    /// The claim names another volume.
    ReplaceClaim,
    /// The CRD let an edit of the IDs through. A volume's source is immutable, so the edit is undone.
    RevertSpec(SharedVolumeSpec),
    Remove,
    Refuse(Refusal),
}

/// Each message is shown in the SharedVolume's status.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("spec.{field} is {}, and must be {prefix} and 8 to 40 hex digits.", quote(.id))]
    InvalidId { field: &'static str, prefix: &'static str, id: String },
    #[error(
        "Its PersistentVolume's reclaim policy is not Retain, so removing the claim could delete data. Set it to Retain."
    )]
    WouldDeleteData,
    #[error(
        "The PersistentVolume of an earlier SharedVolume of this name has other IDs. This one starts once that has gone."
    )]
    LeftoverVolume,
    #[error("The claim {0} exists, and is not this SharedVolume's. Delete it, or choose another name.")]
    ForeignClaim(String),
    #[error("Its PersistentVolume is reserved for another claim.")]
    VolumeReserved,
    #[error("Both names for its PersistentVolume are taken.")]
    VolumeNamesTaken,
}

/// `volume` is this SharedVolume's own. `claim` is whatever has its claim's name.
pub fn next_action(
    shared: &SharedVolume,
    volume: Option<&PersistentVolume>,
    claim: Option<&PersistentVolumeClaim>,
) -> Action {
    let owner = Key::of(&shared.metadata);
    if shared.metadata.deletion_timestamp.is_some() {
        if volume.is_none_or(is_retained) {
            return Action::Remove;
        }
        return Action::Refuse(Refusal::WouldDeleteData);
    }
    if let Some(ids) = volume.and_then(ids_of)
        && ids != shared.spec
    {
        // With no claim in the status, this is no edit: an earlier SharedVolume left the volume behind.
        return match shared.status.claim_ref {
            Some(_) => Action::RevertSpec(ids),
            None => Action::Refuse(Refusal::LeftoverVolume),
        };
    }
    let wanted_claim = claim_key(&owner);
    if claim.is_some_and(|claim| !is_owned_by(&claim.metadata, &owner)) {
        return Action::Refuse(Refusal::ForeignClaim(wanted_claim.name));
    }
    if let Some(volume) = volume {
        return binding_action(volume, claim, &wanted_claim);
    }
    match validate_ids(&shared.spec) {
        Ok(()) => Action::CreateVolume,
        Err(cause) => Action::Refuse(cause),
    }
}

/// What it takes to bind our volume to our claim.
fn binding_action(
    volume: &PersistentVolume,
    claim: Option<&PersistentVolumeClaim>,
    wanted_claim: &Key,
) -> Action {
    let claim_ref = volume.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref());
    if claim_ref.is_some_and(|claim_ref| names_another_claim(claim_ref, wanted_claim)) {
        return Action::Refuse(Refusal::VolumeReserved);
    }
    if volume.metadata.deletion_timestamp.is_some() {
        return Action::Nothing("Its PersistentVolume is being deleted, and is made again once it has gone.");
    }
    let Some(claim) = claim else { return Action::CreateClaim };
    if claim.metadata.deletion_timestamp.is_some() {
        return Action::Nothing("The claim is being deleted, and is made again once it has gone.");
    }
    if volume_name_of(claim) != volume.metadata.name.as_deref() {
        return Action::ReplaceClaim;
    }
    if claim_ref.is_some_and(|claim_ref| claim_ref.uid.is_some() && claim_ref.uid != claim.metadata.uid) {
        return Action::ClearStaleClaimRef;
    }
    match claim.status.as_ref().and_then(|status| status.phase.as_deref()) {
        Some("Bound") => Action::Nothing(""),
        _ => Action::Nothing("The claim is not bound yet."),
    }
}

fn names_another_claim(claim_ref: &ObjectReference, ours: &Key) -> bool {
    let Some(name) = &claim_ref.name else { return false };
    *name != ours.name || claim_ref.namespace.as_ref() != Some(&ours.namespace)
}

fn validate_ids(spec: &SharedVolumeSpec) -> Result<(), Refusal> {
    validate_id("fileSystemID", "fs-", &spec.file_system_id)?;
    validate_id("accessPointID", "fsap-", &spec.access_point_id)
}

fn validate_id(field: &'static str, prefix: &'static str, id: &str) -> Result<(), Refusal> {
    let digits = id.strip_prefix(prefix).unwrap_or_default();
    let is_hex = digits.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    if is_hex && (8..=40).contains(&digits.len()) {
        return Ok(());
    }
    Err(Refusal::InvalidId { field, prefix, id: id.into() })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::hcco::shared_volumes::objects;

    fn ids() -> SharedVolumeSpec {
        SharedVolumeSpec { file_system_id: "fs-0123abcd".into(), access_point_id: "fsap-0123abcd".into() }
    }

    /// The action for a healthy SharedVolume, volume and claim, once the given fields are replaced.
    fn action_after(edits: Vec<(&str, Value)>) -> Action {
        let owner = Key::new("ns", "data");
        let mut all = json!({
            "shared": {
                "metadata": {"namespace": "ns", "name": "data"},
                "spec": ids(),
                "status": {"claimRef": {"name": "pvc-data"}},
            },
            "volume": objects::volume("pv-ns-data", &owner, &ids(), None),
            "claim": objects::claim(&owner, "pv-ns-data"),
        });
        all["claim"]["status"]["phase"] = json!("Bound");
        for (path, value) in edits {
            let mut field = &mut all;
            for key in path.split('.') {
                field = &mut field[key];
            }
            *field = value;
        }
        let shared: SharedVolume = from_value(all["shared"].take()).unwrap();
        let volume: Option<PersistentVolume> = from_value(all["volume"].take()).unwrap();
        let claim: Option<PersistentVolumeClaim> = from_value(all["claim"].take()).unwrap();
        next_action(&shared, volume.as_ref(), claim.as_ref())
    }

    #[test]
    fn each_kind_of_drift_has_its_action() {
        assert_eq!(action_after(Vec::new()), Action::Nothing(""));
        for (field, value, expected) in [
            ("volume", Value::Null, Action::CreateVolume),
            ("claim", Value::Null, Action::CreateClaim),
            ("claim.status.phase", json!("Pending"), Action::Nothing("The claim is not bound yet.")),
            ("claim.spec.volumeName", json!("other"), Action::ReplaceClaim),
            ("claim.metadata.labels", json!({}), Action::Refuse(Refusal::ForeignClaim("pvc-data".into()))),
            ("volume.spec.claimRef.uid", json!("earlier"), Action::ClearStaleClaimRef),
            ("volume.spec.claimRef.name", json!("other"), Action::Refuse(Refusal::VolumeReserved)),
            ("volume.spec.claimRef.namespace", json!("other"), Action::Refuse(Refusal::VolumeReserved)),
            ("shared.spec.fileSystemID", json!("fs-ffffffff"), Action::RevertSpec(ids())),
        ] {
            assert_eq!(action_after(vec![(field, value)]), expected, "{field}");
        }
    }

    #[test]
    fn an_object_that_is_being_deleted_is_waited_for() {
        for (field, start) in [
            ("volume.metadata.deletionTimestamp", "Its PersistentVolume is being deleted"),
            ("claim.metadata.deletionTimestamp", "The claim is being deleted"),
        ] {
            let action = action_after(vec![(field, json!("2026-01-01T00:00:00Z"))]);
            assert!(matches!(action, Action::Nothing(note) if note.starts_with(start)), "{action:?}");
        }
    }

    #[test]
    fn deletion_never_risks_data() {
        for (policy, expected) in
            [("Retain", Action::Remove), ("Delete", Action::Refuse(Refusal::WouldDeleteData))]
        {
            let edits = vec![
                ("shared.metadata.deletionTimestamp", json!("2026-01-01T00:00:00Z")),
                ("volume.spec.persistentVolumeReclaimPolicy", json!(policy)),
            ];
            assert_eq!(action_after(edits), expected);
        }
    }

    #[test]
    fn a_new_shared_volume_does_not_adopt_a_volume_with_other_ids() {
        let edits = vec![("shared.spec.fileSystemID", json!("fs-ffffffff")), ("shared.status", json!({}))];
        assert_eq!(action_after(edits), Action::Refuse(Refusal::LeftoverVolume));
    }

    #[test]
    fn no_volume_is_created_for_a_malformed_id() {
        for id in ["0123abcd", "fs-0123abc", "fs-0123ABCD"] {
            let edits = vec![("volume", Value::Null), ("shared.spec.fileSystemID", json!(id))];
            let Action::Refuse(cause) = action_after(edits) else { panic!("{id} is accepted") };
            let expected = format!("spec.fileSystemID is \"{id}\", and must be fs- and 8 to 40 hex digits.");
            assert_eq!(cause.to_string(), expected);
        }
    }
}
