//! Whether a live object still holds what was applied, judged without a write or a dry run. No I/O.
//!
//! Values alone cannot say: the server defaults and normalises them, so `0.5` comes back as `500m`.
//! But whoever changes a field takes it from its manager. So a field holds if it is equal, or still ours.

use serde_json::{Map, Value};

fn entries(live: &Value) -> impl Iterator<Item = &Value> {
    live["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|entry| entry["subresource"].is_null())
}

pub fn holds(wanted: &Value, live: &Value, manager: &str) -> bool {
    let ours = entries(live).find(|entry| entry["manager"] == manager && entry["operation"] == "Apply");
    let owned = ours.map_or(&Value::Null, |entry| &entry["fieldsV1"]);
    let fields = wanted.as_object().into_iter().flatten().filter(|(name, _)| *name != "status");
    fields.into_iter().all(|(name, value)| field_holds(value, &live[name], &owned[format!("f:{name}")]))
}

pub fn has_foreign_spec(live: &Value, manager: &str) -> bool {
    entries(live).any(|entry| entry["manager"] != manager && !entry["fieldsV1"]["f:spec"].is_null())
}

/// `owned` is this field's part of our `fieldsV1`: null if not ours, and empty if ours as a whole.
fn field_holds(wanted: &Value, live: &Value, owned: &Value) -> bool {
    let is_wholly_ours = owned.as_object().is_some_and(Map::is_empty);
    match wanted {
        _ if wanted.is_null() || wanted == live => true,
        // Not `is_wholly_ours`: a map whose every key was taken from us looks the same.
        Value::Object(fields) => {
            fields.iter().all(|(name, value)| field_holds(value, &live[name], &owned[format!("f:{name}")]))
        }
        Value::Array(items) if owned.is_object() && !is_wholly_ours => {
            items.iter().all(|item| item_holds(item, live, owned))
        }
        Value::Array(items) if !is_wholly_ours => {
            let live = live.as_array().map_or(&[][..], Vec::as_slice);
            let same = |(wanted, live)| field_holds(wanted, live, &Value::Null);
            // An empty list may be a keyed one, to which others are free to add.
            items.is_empty() || items.len() == live.len() && items.iter().zip(live).all(same)
        }
        // The server leaves zero values out.
        _ => is_wholly_ours || live.is_null() && (*wanted == false || *wanted == 0 || *wanted == ""),
    }
}

/// One item of a set, or of a list that is merged by key.
fn item_holds(wanted: &Value, live: &Value, owned: &Value) -> bool {
    let live = live.as_array().map_or(&[][..], Vec::as_slice);
    let mut keyed = owned.as_object().into_iter().flatten().filter_map(|(name, owned)| {
        Some((serde_json::from_str::<Map<String, Value>>(name.strip_prefix("k:")?).ok()?, owned))
    });
    // A key such as a port's protocol may have been defaulted.
    let has = |item: &Value, key: &Map<String, Value>| {
        key.iter().all(|(name, value)| item[name].is_null() || item[name] == *value)
    };
    keyed.any(|(key, owned)| {
        has(wanted, &key) && live.iter().any(|item| has(item, &key) && field_holds(wanted, item, owned))
    }) || live.iter().any(|item| field_holds(wanted, item, &Value::Null))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn still_holds(spec: Value, owned: Value) -> bool {
        let wanted = json!({"spec": {"hostNetwork": false, "containers": [{"name": "a", "cpu": 0.5}]}});
        let entry = json!({"manager": "us", "operation": "Apply", "fieldsV1": {"f:spec": owned}});
        holds(&wanted, &json!({"metadata": {"managedFields": [entry]}, "spec": spec}), "us")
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
