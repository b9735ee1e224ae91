//! Changes to a Node, sent as one patch.

use k8s_openapi::api::core::v1::Node;
use plimsoll_api::os_rollout::{CONFIGURING, CORDONED, UPGRADING};
use serde_json::{Value, json};

use super::SlimNode;
use crate::k8s::{Client, Error, Key, path};

/// Holds only what differs from the node that it was made for.
pub struct NodePatch<'a> {
    node: &'a SlimNode,
    patch: Value,
}

impl<'a> NodePatch<'a> {
    pub fn to(node: &'a SlimNode) -> Self {
        Self { node, patch: Value::Null }
    }

    pub fn label(mut self, key: &str, value: Option<&str>) -> Self {
        if self.node.label(key) != value {
            self.patch["metadata"]["labels"][key] = json!(value);
        }
        self
    }

    pub fn annotation(mut self, key: &str, value: Option<&str>) -> Self {
        if self.node.annotation(key) != value {
            self.patch["metadata"]["annotations"][key] = json!(value);
        }
        self
    }

    /// A node that someone else has cordoned is left as it is, and unmarked.
    pub fn cordon(mut self) -> Self {
        if self.node.spec.unschedulable {
            return self;
        }
        self.patch["spec"]["unschedulable"] = json!(true);
        self.annotation(CORDONED, Some("true"))
    }

    pub fn lift_own_cordon(mut self) -> Self {
        if self.node.annotation(CORDONED).is_some() {
            self.patch["spec"]["unschedulable"] = Value::Null;
        }
        self.annotation(CORDONED, None)
    }

    /// Undoes all that an OS rollout does to a Node.
    pub fn release(self) -> Self {
        self.lift_own_cordon().label(UPGRADING, None).label(CONFIGURING, None)
    }

    pub fn is_empty(&self) -> bool {
        self.patch.is_null()
    }

    /// A node that was read on its own is only patched as it was read. One from the Node watch has no
    /// resourceVersion, which every heartbeat changes, and is held to its UID.
    pub async fn send(mut self, client: &Client, manager: &str) -> Result<bool, Error> {
        if self.is_empty() {
            return Ok(false);
        }
        let metadata = &self.node.metadata;
        let (field, value) = if metadata.resource_version.is_empty() {
            ("uid", &metadata.uid)
        } else {
            ("resourceVersion", &metadata.resource_version)
        };
        self.patch["metadata"][field] = json!(value);
        client
            .merge_patch(&path::object::<Node>(&Key::new("", self.node.name())), manager, &self.patch)
            .await
            .map(|_| true)
    }
}
