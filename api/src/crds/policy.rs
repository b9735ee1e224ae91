//! The KubeletPolicy CRD. Its schema is written out, because nearly every field is validated.

use serde_json::{Value, json};

use super::{Definition, age_column, column, schema};
use crate::conditions::Condition;
use crate::policy::KubeletPolicy;

/// It is Plimsoll's alone, and so is safe to apply beside HyperShift.
pub fn kubelet_policy() -> Value {
    let count = |name: &str, field: &str| json!({"name": name, "type": "integer", "jsonPath": format!(".status.{field}")});
    let columns = vec![
        column("Minimum", ".spec.minimumKubeletVersion"),
        count("Clusters", "clusters"),
        count("Satisfied", "satisfied"),
        count("Below", "belowMinimum"),
        count("Unknown", "unknown"),
        count("Due", "due"),
        column("Ready", ".status.conditions[?(@.type==\"Ready\")].status"),
        age_column(),
    ];
    let properties = json!({"spec": spec(), "status": status()});
    Definition { scope: "Cluster", short_names: &["kpol"], properties, columns }.of::<KubeletPolicy>()
}

fn spec() -> Value {
    let text = |description: &str, pattern: &str| json!({"type": "string", "description": description, "pattern": pattern});
    let floor = text(
        "The lowest version that a kubelet may run, such as \"1.32.0\".",
        r"^v?1\.[0-9]{1,9}(\.[0-9]{1,9})?$",
    );
    let action = |description: &str| json!({"type": "string", "description": description, "enum": ["Deny", "Warn", "Off"]});
    let from = json!({"type": "string", "format": "date-time", "description": "When it starts, such as \"2027-03-01T00:00:00Z\"."});
    json!({
        "type": "object",
        "description": "Kubelet settings for every HostedCluster that the policy matches.",
        "properties": {
            "clusterSelector": selector(),
            "namespaces": {
                "type": "array", "minItems": 1, "description": "The HostedClusters' namespaces. Absent matches all.",
                "items": text("A namespace.", "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"),
            },
            "minimumKubeletVersion": floor,
            "schedule": {
                "type": "array", "maxItems": 32, "description": "Floors that start by themselves.",
                "items": {
                    "type": "object", "required": ["minimumKubeletVersion", "from"],
                    "properties": {"minimumKubeletVersion": floor, "from": from},
                },
            },
            "skewPolicy": text(
                "kubernetes, openshift or a number of minors, in quotes.",
                "^(kubernetes|openshift|1?[0-9]{1,2}|2[0-4][0-9]|25[0-5])$",
            ),
            "enforcement": action("What happens to a node that joins below the floor."),
            "upgradeGuard": action("What is to happen to an unsafe upgrade of the control plane."),
        },
    })
}

fn selector() -> Value {
    let text = json!({"type": "string"});
    let requirement = json!({
        "type": "object",
        "required": ["key", "operator"],
        "properties": {
            "key": text,
            "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
            "values": {"type": "array", "items": text},
        },
        "x-kubernetes-validations": [{
            "rule": "(self.operator == 'In' || self.operator == 'NotIn') == (has(self.values) && size(self.values) > 0)",
            "message": "In and NotIn need values, and the other operators take none",
        }],
    });
    json!({
        "type": "object",
        "description": "On the HostedClusters' labels. Absent matches all.",
        "properties": {
            "matchLabels": {"type": "object", "additionalProperties": text},
            "matchExpressions": {"type": "array", "maxItems": 64, "items": requirement},
        },
    })
}

fn status() -> Value {
    let count = |description: &str| json!({"type": "integer", "description": description});
    let mut condition = schema::of::<Condition>();
    condition["required"] = json!(["type"]);
    json!({
        "type": "object",
        "default": {"observedGeneration": -1},
        "properties": {
            "observedGeneration": {"type": "integer", "format": "int64"},
            "conditions": {
                "type": "array", "items": condition, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"],
            },
            "clusters": count("How many clusters it matches."),
            "satisfied": count("Those that meet their floor."),
            "belowMinimum": count("Those with a kubelet below their floor."),
            "unknown": count("The rest."),
            "due": count("Those with a kubelet below a floor of this policy that has yet to start."),
        },
    })
}
