//! The PersistentVolume and claim of a SharedVolume, and how to recognise them. No I/O.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::core::ObjectMeta;
use plimsoll_api::shared_volumes::SharedVolumeSpec;
use serde_json::{Value, json};

use crate::k8s::{Key, sha256};

pub const DRIVER: &str = "efs.csi.aws.com";
pub const CLASS: &str = "efs-sc";
pub const OWNED: &str = "openshift.io/aws-efs-operator-owned";
const OWNER_NAMESPACE: &str = "openshift.io/aws-efs-operator-shared-volume-owner-namespace";
/// Both a label and an annotation, because a label may be too short for the whole name.
const OWNER_NAME: &str = "openshift.io/aws-efs-operator-shared-volume-owner-name";

/// `text`, cut so that it fits in `limit` bytes with a hash of `owner` after it.
fn with_hash(text: &str, limit: usize, owner: &Key) -> String {
    let stem = text[..text.floor_char_boundary(limit - 11)].trim_end_matches(['.', '-']);
    let hash = sha256(owner.to_string());
    format!("{stem}-{}", &hash[..10])
}

fn fit(text: String, limit: usize, owner: &Key) -> String {
    if text.len() <= limit { text } else { with_hash(&text, limit, owner) }
}

/// The usual name, and the one for when that is taken: `a-b/c` and `a/b-c` share the first.
pub fn volume_names(owner: &Key) -> [String; 2] {
    let usual = format!("pv-{}-{}", owner.namespace, owner.name);
    [fit(usual.clone(), 253, owner), with_hash(&usual, 253, owner)]
}

pub fn claim_key(owner: &Key) -> Key {
    Key::new(&owner.namespace, fit(format!("pvc-{}", owner.name), 253, owner))
}

pub fn owner_of(metadata: &ObjectMeta) -> Option<Key> {
    let labels = metadata.labels.as_ref()?;
    if labels.get(OWNED)? != "true" {
        return None;
    }
    let full_name = metadata.annotations.as_ref().and_then(|annotations| annotations.get(OWNER_NAME));
    let name = full_name.or(labels.get(OWNER_NAME))?;
    Some(Key::new(labels.get(OWNER_NAMESPACE)?, name))
}

pub fn is_owned_by(metadata: &ObjectMeta, owner: &Key) -> bool {
    owner_of(metadata).as_ref() == Some(owner)
}

/// Whether the volume's data outlives its claim.
pub fn is_retained(volume: &PersistentVolume) -> bool {
    let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref());
    policy.is_none_or(|policy| policy == "Retain")
}

pub fn volume_name_of(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.spec.as_ref()?.volume_name.as_deref()
}

/// From either shape: `fs::accessPoint` in the handle, or the older `accesspoint=` mount option.
pub fn ids_of(volume: &PersistentVolume) -> Option<SharedVolumeSpec> {
    let spec = volume.spec.as_ref()?;
    let handle = &spec.csi.as_ref()?.volume_handle;
    let mut parts = handle.strip_prefix("efs:").unwrap_or(handle).split(':');
    let file_system = parts.next()?;
    let access_point = parts.nth(1).or_else(|| {
        spec.mount_options.iter().flatten().find_map(|option| option.strip_prefix("accesspoint="))
    })?;
    Some(SharedVolumeSpec { file_system_id: file_system.into(), access_point_id: access_point.into() })
}

fn metadata(name: &str, owner: &Key) -> Value {
    let labels = json!({
        OWNED: "true",
        OWNER_NAMESPACE: owner.namespace,
        OWNER_NAME: fit(owner.name.clone(), 63, owner),
    });
    json!({"name": name, "labels": labels, "annotations": {OWNER_NAME: owner.name}})
}

/// Reserved for its claim from the start, so that no other can take it. A claim that has lost its
/// volume binds again only to one that names its UID.
pub fn volume(
    name: &str,
    owner: &Key,
    ids: &SharedVolumeSpec,
    claim: Option<&PersistentVolumeClaim>,
) -> Value {
    let Key { namespace, name: claim_name } = claim_key(owner);
    let claim_uid = claim.and_then(|claim| claim.metadata.uid.as_ref());
    let handle = format!("{}::{}", ids.file_system_id, ids.access_point_id);
    json!({
        "metadata": metadata(name, owner),
        "spec": {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteMany"],
            "volumeMode": "Filesystem",
            "storageClassName": CLASS,
            "persistentVolumeReclaimPolicy": "Retain",
            "csi": {"driver": DRIVER, "volumeHandle": handle},
            "claimRef": {"namespace": namespace, "name": claim_name, "uid": claim_uid},
        },
    })
}

pub fn claim(owner: &Key, volume: &str) -> Value {
    json!({
        "metadata": metadata(&claim_key(owner).name, owner),
        "spec": {
            "resources": {"requests": {"storage": "1Gi"}},
            "accessModes": ["ReadWriteMany"],
            "volumeMode": "Filesystem",
            "storageClassName": CLASS,
            "volumeName": volume,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_fit_and_still_lead_to_their_owner() {
        let owner = Key::new("n".repeat(63), "a.".repeat(126) + "a");
        assert!(volume_names(&owner).iter().chain([&claim_key(&owner).name]).all(|name| Key::is_name(name)));
        let metadata: ObjectMeta = serde_json::from_value(metadata("x", &owner)).unwrap();
        assert!(
            metadata.labels.iter().flatten().all(|(_, value)| crate::k8s::Selector::is_label_value(value))
        );
        assert_eq!(owner_of(&metadata), Some(owner));
    }
}
