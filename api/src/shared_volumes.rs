//! The AWS EFS operator's API.
#![allow(missing_docs)]

use kube::core::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::resource::{is_default, resource};

/// An existing EFS access point, to be offered as a claim.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SharedVolume {
    pub metadata: ObjectMeta,
    pub spec: SharedVolumeSpec,
    pub status: SharedVolumeStatus,
}
resource!(
    SharedVolume { spec, status },
    NamespaceResourceScope,
    "aws-efs.managed.openshift.io",
    "v1alpha1",
    "SharedVolume",
    "sharedvolumes"
);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SharedVolumeSpec {
    /// fs-, and 8 to 40 hex digits.
    #[serde(rename = "fileSystemID")]
    pub file_system_id: String,
    /// fsap-, and 8 to 40 hex digits.
    #[serde(rename = "accessPointID")]
    pub access_point_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct SharedVolumeStatus {
    /// Pending, Ready, Failed or Deleting.
    #[serde(skip_serializing_if = "is_default")]
    pub phase: String,
    #[serde(skip_serializing_if = "is_default")]
    pub claim_ref: Option<ClaimReference>,
    /// Empty once the claim is bound and all is well.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimReference {
    pub api_group: String,
    pub kind: String,
    pub name: String,
}
