//! Whether a live object still holds what was applied, judged without a write or a dry run. No I/O.
//!
//! Values alone cannot say: the server defaults and normalises them, so `0.5` comes back as `500m`.
//! But whoever changes a field takes it from its manager. So a field holds if it is equal, or still ours.

use serde_json::{Map, Value};

fn managed_fields(live: &Value) -> impl Iterator<Item = &Value> {
    items_of(&live["metadata"]["managedFields"]).iter()
}

/// One field's part of each manager's `fieldsV1`. An empty map there means the field as a whole.
#[derive(Default)]
struct Owners<'a> {
    ours: Option<&'a Value>,
    theirs: Vec<&'a Value>,
}

fn is_whole(owned: &Value) -> bool {
    owned.as_object().is_some_and(Map::is_empty)
}

impl<'a> Owners<'a> {
    fn at(&self, step: &str) -> Self {
        Self {
            ours: self.ours.and_then(|owned| owned.get(step)),
            theirs: self.theirs.iter().filter_map(|owned| owned.get(step)).collect(),
        }
    }

    fn is_wholly_ours(&self) -> bool {
        self.ours.is_some_and(is_whole)
    }

    /// An atomic map or list changes hands as a whole, even when an entry is only added.
    fn was_taken(&self) -> bool {
        self.ours.is_none() && self.theirs.iter().copied().any(is_whole)
    }
}

pub fn holds(wanted: &Value, live: &Value, manager: &str) -> bool {
    let is_ours = |entry: &&Value| entry["manager"] == manager && entry["operation"] == "Apply";
    let owners = Owners {
        ours: managed_fields(live).find(is_ours).map(|entry| &entry["fieldsV1"]),
        theirs: managed_fields(live)
            .filter(|entry| !is_ours(entry))
            .map(|entry| &entry["fieldsV1"])
            .collect(),
    };
    let mut fields = wanted.as_object().into_iter().flatten().filter(|(name, _)| *name != "status");
    fields.all(|(name, value)| field_holds(value, &live[name], &owners.at(&format!("f:{name}"))))
}

pub fn has_foreign_spec(live: &Value, manager: &str) -> bool {
    managed_fields(live).any(|entry| entry["manager"] != manager && !entry["fieldsV1"]["f:spec"].is_null())
}

fn field_holds(wanted: &Value, live: &Value, owners: &Owners) -> bool {
    match wanted {
        _ if wanted.is_null() || wanted == live => true,
        _ if owners.was_taken() => false,
        Value::Object(fields) => {
            // A map whose every key was deleted is wholly ours too, so each key must still be there.
            let is_untouched = owners.is_wholly_ours() && owners.theirs.is_empty();
            fields.iter().all(|(name, value)| {
                (is_untouched && !live[name].is_null())
                    || field_holds(value, &live[name], &owners.at(&format!("f:{name}")))
            })
        }
        _ if owners.is_wholly_ours() => true,
        Value::Array(items) if owners.ours.is_some() => {
            items.iter().all(|item| item_holds(item, items_of(live), owners))
        }
        // An empty list may be a keyed one, to which others are free to add.
        Value::Array(items) => items.is_empty() || items_hold_in_order(items, items_of(live)),
        // The server leaves zero values out.
        _ => live.is_null() && (*wanted == false || *wanted == 0 || *wanted == ""),
    }
}

fn items_of(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn items_hold_in_order(wanted: &[Value], live: &[Value]) -> bool {
    wanted.len() == live.len()
        && wanted.iter().zip(live).all(|(wanted, live)| field_holds(wanted, live, &Owners::default()))
}

/// One item of a set, or of a list that is merged by key.
fn item_holds(wanted: &Value, live: &[Value], owners: &Owners) -> bool {
    let steps = owners.ours.and_then(Value::as_object).into_iter().flat_map(Map::keys);
    for step in steps {
        if let Some(key) = merge_key(step)
            && has_key(wanted, &key)
        {
            let owners = owners.at(step);
            return live.iter().any(|item| has_key(item, &key) && field_holds(wanted, item, &owners));
        }
    }
    live.iter().any(|item| field_holds(wanted, item, &Owners::default()))
}

/// Reads a `fieldsV1` step such as `k:{"name":"a"}`.
fn merge_key(step: &str) -> Option<Map<String, Value>> {
    serde_json::from_str(step.strip_prefix("k:")?).ok()
}

/// A missing field matches, because part of a key, such as a port's protocol, may have been defaulted.
fn has_key(item: &Value, key: &Map<String, Value>) -> bool {
    key.iter().all(|(name, value)| item[name].is_null() || item[name] == *value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn still_holds(spec: Value, owned: Value) -> bool {
        let wanted = json!({"spec": {"hostNetwork": false, "containers": [{"name": "a", "cpu": 0.5}]}});
        let ours = json!({"manager": "us", "operation": "Apply", "fieldsV1": {"f:spec": owned}});
        let theirs =
            json!({"manager": "them", "operation": "Update", "fieldsV1": {"f:spec": {"f:hostNetwork": {}}}});
        let managers = if spec["hostNetwork"].is_null() { json!([ours]) } else { json!([ours, theirs]) };
        holds(&wanted, &json!({"metadata": {"managedFields": managers}, "spec": spec}), "us")
    }

    #[test]
    fn normalised_values_and_foreign_items_are_no_drift() {
        let owned = json!({"f:containers": {r#"k:{"name":"a"}"#: {".": {}, "f:name": {}, "f:cpu": {}}}});
        assert!(still_holds(
            json!({"containers": [{"name": "sidecar"}, {"name": "a", "cpu": "500m"}]}),
            owned
        ));
    }

    #[test]
    fn a_field_taken_or_removed_is_drift() {
        let owned = json!({"f:containers": {r#"k:{"name":"a"}"#: {".": {}, "f:name": {}}}});
        assert!(!still_holds(json!({"containers": [{"name": "a", "cpu": "2"}]}), owned));
        assert!(!still_holds(json!({}), json!({})));
        assert!(!still_holds(
            json!({"hostNetwork": true, "containers": [{"name": "a", "cpu": 0.5}]}),
            json!({})
        ));
    }
}
