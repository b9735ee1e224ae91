//! The few fields of a Node that anything here reads. A heartbeat changes none of them.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Deserialize;

use crate::k8s::Selector;
use crate::kubelet::Bucket;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SlimNode {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    /// Taken out by the feed's decoder.
    pub(super) resource_version: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    /// The feed's decoder keeps only ours.
    pub(super) annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub node_info: NodeInfo,
    pub conditions: Vec<NodeCondition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    pub kubelet_version: String,
    pub os_image: String,
    pub kernel_version: String,
    #[serde(rename = "bootID")]
    pub boot_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeCondition {
    pub r#type: String,
    pub status: String,
    pub last_transition_time: Option<DateTime<Utc>>,
}

impl SlimNode {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key).map(String::as_str)
    }

    pub fn as_owner(&self) -> serde_json::Value {
        serde_json::json!({"apiVersion": "v1", "kind": "Node", "name": self.name(), "uid": self.metadata.uid})
    }

    pub fn is_ready(&self) -> bool {
        self.readiness().is_some_and(|ready| ready.status == "True")
    }

    /// Drops what nothing reads, before the node is kept.
    pub(super) fn trim(&mut self) {
        self.metadata.annotations.retain(|key, _| key.starts_with("plimsoll.dev/"));
        self.status.conditions.retain(|condition| condition.r#type == "Ready");
    }

    pub fn bucket(&self, exclude: Option<&Selector>) -> Bucket {
        match exclude.is_some_and(|selector| selector.matches(&self.metadata.labels)) {
            true => Bucket::Excluded,
            false => Bucket::of(&self.status.node_info.kubelet_version),
        }
    }

    pub fn readiness(&self) -> Option<&NodeCondition> {
        self.status.conditions.iter().find(|condition| condition.r#type == "Ready")
    }
}
