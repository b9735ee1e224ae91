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
    pub status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    /// Taken out by the feed's decoder.
    pub(super) resource_version: String,
    pub labels: BTreeMap<String, String>,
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
