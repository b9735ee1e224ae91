//! Takes one step for a SharedVolume, on its PersistentVolume or its claim.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Resource, ResourceExt};
use plimsoll_api::shared_volumes::SharedVolume;
use serde_json::json;

use super::decide::{self, Need};
use super::{FIELD_MANAGER, objects};
use crate::k8s::{Client, Error, Key, path, write};

/// Decides again from live objects, because the caches lag and see only what carries our label.
pub async fn act(guest: &Client, shared: &SharedVolume) -> Result<Need, Error> {
    let owner = Key::of(&shared.metadata);
    let (volume, free_name) = own_volume(guest, &owner).await?;
    let claim: Option<PersistentVolumeClaim> =
        guest.find(&path::object::<PersistentVolumeClaim>(&objects::claim_key(&owner))).await?;
    let need = decide::need(shared, volume.as_ref(), claim.as_ref());
    let claim = claim.filter(|claim| objects::owner_of(&claim.metadata).as_ref() == Some(&owner));
    if matches!(need, Need::ReplaceClaim | Need::Remove) && holds_on_to_data(guest, claim.as_ref()).await? {
        return Ok(Need::Refuse(decide::WOULD_DELETE_DATA.into()));
    }
    match (&need, &volume) {
        (Need::CreateVolume, _) => {
            let Some(name) = free_name else {
                return Ok(Need::Refuse("Both names for its PersistentVolume are taken.".into()));
            };
            let volume = objects::volume(&name, &owner, &shared.spec, claim.as_ref());
            guest.create(&path::collection::<PersistentVolume>(""), FIELD_MANAGER, &volume).await?;
        }
        (Need::CreateClaim, Some(volume)) => {
            let claims = path::collection::<PersistentVolumeClaim>(&owner.namespace);
            guest.create(&claims, FIELD_MANAGER, &objects::claim(&owner, &volume.name_any())).await?;
        }
        (Need::ClearStaleClaimRef, Some(volume)) => {
            let patch = json!({
                "metadata": {"resourceVersion": volume.resource_version()},
                "spec": {"claimRef": {"uid": null, "resourceVersion": null}},
            });
            guest.merge_patch(&volume_path(&volume.name_any()), FIELD_MANAGER, &patch).await?;
        }
        (Need::ReplaceClaim, _) => delete(guest, claim.as_ref()).await?,
        (Need::Remove, _) => {
            delete(guest, claim.as_ref()).await?;
            delete(guest, volume.as_ref()).await?;
        }
        _ => {}
    }
    Ok(need)
}

fn volume_path(name: &str) -> String {
    path::object::<PersistentVolume>(&Key::new("", name))
}

/// The owner's volume, and the best of its names that nobody has.
async fn own_volume(
    guest: &Client,
    owner: &Key,
) -> Result<(Option<PersistentVolume>, Option<String>), Error> {
    let (mut volume, mut free_name) = (None, None);
    for name in objects::volume_names(owner).into_iter().rev() {
        match guest.find::<PersistentVolume>(&volume_path(&name)).await? {
            Some(found) if objects::owner_of(&found.metadata).as_ref() == Some(owner) => volume = Some(found),
            Some(_) => {}
            None => free_name = Some(name),
        }
    }
    Ok((volume, free_name))
}

/// A claim that was restored from elsewhere may be bound to a volume that would be deleted with it.
async fn holds_on_to_data(guest: &Client, claim: Option<&PersistentVolumeClaim>) -> Result<bool, Error> {
    let Some(name) = claim.and_then(|claim| claim.spec.as_ref()?.volume_name.as_ref()) else {
        return Ok(false);
    };
    let bound: Option<PersistentVolume> = guest.find(&volume_path(name)).await?;
    Ok(bound
        .and_then(|bound| bound.spec?.persistent_volume_reclaim_policy)
        .is_some_and(|policy| policy != "Retain"))
}

async fn delete<K: Resource<DynamicType = ()>>(guest: &Client, object: Option<&K>) -> Result<(), Error> {
    let Some(object) = object else { return Ok(()) };
    write::delete(guest, object).await
}
