//! Whether a Module applies to a node, and whether its pods may run there. No I/O.

use plimsoll_api::kernel_modules::{Module, Toleration};

use crate::guest::{SlimNode, Taint};

const ALWAYS_TOLERATED: [&str; 3] = [
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/pid-pressure",
];

pub fn kernel_of(node: &SlimNode) -> &str {
    let reported = &node.status.node_info.kernel_version;
    reported.strip_suffix('+').unwrap_or(reported)
}

pub fn selects(module: &Module, node: &SlimNode) -> bool {
    module.spec.selector.iter().all(|(key, value)| node.label(key) == Some(value.as_str()))
}

/// A cordon counts as its taint at once, before the node controller has added that taint.
pub fn is_schedulable(node: &SlimNode, tolerations: &[Toleration]) -> bool {
    let cordon = node.spec.unschedulable.then(|| Taint {
        key: "node.kubernetes.io/unschedulable".into(),
        effect: "NoSchedule".into(),
        ..Taint::default()
    });
    node.spec.taints.iter().chain(&cordon).all(|taint| {
        taint.effect == "PreferNoSchedule"
            || ALWAYS_TOLERATED.contains(&taint.key.as_str())
            || tolerations.iter().any(|toleration| tolerates(toleration, taint))
    })
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let effect_matches = toleration.effect.is_empty() || toleration.effect == taint.effect;
    let key_matches = toleration.key.is_empty() || toleration.key == taint.key;
    let value_matches =
        toleration.operator == "Exists" || (!toleration.key.is_empty() && toleration.value == taint.value);
    effect_matches && key_matches && value_matches
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_node_is_schedulable_when_every_taint_is_tolerated() {
        let tainted =
            |key: &str, effect: &str| json!({"taints": [{"key": key, "value": "v", "effect": effect}]});
        for (spec, tolerations, expected) in [
            (json!({}), json!([]), true),
            (json!({"unschedulable": true}), json!([]), false),
            (json!({"unschedulable": true}), json!([{"operator": "Exists"}]), true),
            (tainted("k", "PreferNoSchedule"), json!([]), true),
            (tainted("node.kubernetes.io/disk-pressure", "NoSchedule"), json!([]), true),
            (tainted("k", "NoSchedule"), json!([{"key": "k", "value": "v"}]), true),
            (tainted("k", "NoSchedule"), json!([{"key": "k", "value": "other"}]), false),
            (tainted("k", "NoSchedule"), json!([{"value": "v"}]), false),
            (tainted("k", "NoSchedule"), json!([{"operator": "Exists", "effect": "NoExecute"}]), false),
        ] {
            let node: SlimNode = from_value(json!({"spec": spec})).unwrap();
            let tolerations: Vec<Toleration> = from_value(tolerations).unwrap();
            assert_eq!(is_schedulable(&node, &tolerations), expected, "{spec} {tolerations:?}");
        }
    }
}
