//! Takes one step for a SharedVolume, on its PersistentVolume or its claim.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Resource, ResourceExt};
use plimsoll_api::shared_volumes::SharedVolume;
use serde_json::json;

use super::decide::{self, Action, Refusal};
use super::{FIELD_MANAGER, objects};
use crate::k8s::{Client, Error, Key, path, write};

/// Decides again from live objects, because the caches can be stale and hold only what has our label.
pub async fn act(guest: &Client, shared: &SharedVolume) -> Result<Action, Error> {
    let owner = Key::of(&shared.metadata);
    let VolumeLookup { volume, free_name } = find_volume(guest, &owner).await?;
    let claim: Option<PersistentVolumeClaim> =
        guest.find(&path::object::<PersistentVolumeClaim>(&objects::claim_key(&owner))).await?;
    let action = decide::next_action(shared, volume.as_ref(), claim.as_ref());
    let own_claim = claim.as_ref().filter(|claim| objects::is_owned_by(&claim.metadata, &owner));
    if matches!(action, Action::ReplaceClaim | Action::Remove) && would_delete_data(guest, own_claim).await? {
        return Ok(Action::Refuse(Refusal::WouldDeleteData));
    }
    match (&action, &volume) {
        (Action::CreateVolume, _) => {
            let Some(name) = free_name else { return Ok(Action::Refuse(Refusal::VolumeNamesTaken)) };
            let volume = objects::volume(&name, &owner, &shared.spec, own_claim);
            guest.create(&path::collection::<PersistentVolume>(""), FIELD_MANAGER, &volume).await?;
        }
        (Action::CreateClaim, Some(volume)) => {
            let claims = path::collection::<PersistentVolumeClaim>(&owner.namespace);
            guest.create(&claims, FIELD_MANAGER, &objects::claim(&owner, &volume.name_any())).await?;
        }
        (Action::ClearStaleClaimRef, Some(volume)) => {
            let patch = json!({
                "metadata": {"resourceVersion": volume.resource_version()},
                "spec": {"claimRef": {"uid": null, "resourceVersion": null}},
            });
            guest.merge_patch(&volume_path(&volume.name_any()), FIELD_MANAGER, &patch).await?;
        }
        (Action::ReplaceClaim, _) => delete(guest, own_claim).await?,
        (Action::Remove, _) => {
            delete(guest, own_claim).await?;
            delete(guest, volume.as_ref()).await?;
        }
        _ => {}
    }
    Ok(action)
}

fn volume_path(name: &str) -> String {
    path::object::<PersistentVolume>(&Key::new("", name))
}

#[derive(Default)]
struct VolumeLookup {
    /// The owner's.
    volume: Option<PersistentVolume>,
    /// The first of the owner's volume names that is not taken.
    free_name: Option<String>,
}

async fn find_volume(guest: &Client, owner: &Key) -> Result<VolumeLookup, Error> {
    let mut lookup = VolumeLookup::default();
    // In reverse, so that the preferred name wins.
    for name in objects::volume_names(owner).into_iter().rev() {
        match guest.find::<PersistentVolume>(&volume_path(&name)).await? {
            Some(found) if objects::is_owned_by(&found.metadata, owner) => lookup.volume = Some(found),
            Some(_) => {}
            None => lookup.free_name = Some(name),
        }
    }
    Ok(lookup)
}

/// A claim that was restored from elsewhere may be bound to a volume that would be deleted with it.
async fn would_delete_data(guest: &Client, claim: Option<&PersistentVolumeClaim>) -> Result<bool, Error> {
    let Some(name) = claim.and_then(objects::volume_name_of) else { return Ok(false) };
    let bound: Option<PersistentVolume> = guest.find(&volume_path(name)).await?;
    Ok(bound.is_some_and(|bound| !objects::is_retained(&bound)))
}

async fn delete<K: Resource<DynamicType = ()>>(guest: &Client, object: Option<&K>) -> Result<(), Error> {
    let Some(object) = object else { return Ok(()) };
    write::delete(guest, object).await
}
