//! `plimsoll payload diff`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Selected, Target};
use crate::cli::output;
use crate::k8s::apply::{Applier, Discovery, HASH, ObjectId, Outcome, Tenure};
use crate::k8s::path;
use crate::payload::{Action, Document, FIELD_MANAGER, Inventory, Phase};

pub async fn run(selected: &Selected, target: &Target) -> Result<ExitCode> {
    let (discovery, mut kept, mut differs) = (Discovery::default(), BTreeSet::new(), false);
    for document in &selected.documents {
        let (before, after) =
            foresee(document, target, &discovery).await.with_context(|| document.to_string())?;
        kept.extend(before["metadata"]["uid"].as_str().map(str::to_owned));
        differs |= show(&document.id, before, after)?;
    }
    if let Some(inventory) = &target.inventory {
        let dropped = &target.recorded - &Inventory::entries(&selected.documents);
        for leftover in inventory.leftovers(&target.client, &discovery, &dropped, &kept).await? {
            differs |= show(leftover.id, leftover.live, Value::Null)?;
        }
    }
    Ok(ExitCode::from(u8::from(differs)))
}

/// The object now and after an apply. Null is no object.
async fn foresee(document: &Document, target: &Target, discovery: &Discovery) -> Result<(Value, Value)> {
    let location = discovery.locate(&target.client, &document.id).await?;
    let live: Option<Value> = match &location {
        Some(location) => target.client.find(&location.path).await?,
        None => None,
    };
    let (Some(location), Some(live)) = (location, live) else {
        // No dry run: its namespace or its CRD may not exist yet.
        return Ok((
            Value::Null,
            if document.action == Action::Delete { Value::Null } else { document.manifest.object().clone() },
        ));
    };
    let (applier, manifest) = (
        Applier { client: &target.client, manager: FIELD_MANAGER },
        document.manifest.in_namespace(&location.namespace),
    );
    let after = match document.action {
        Action::Delete if target.phase == Phase::Update => Value::Null,
        Action::Apply if applier.needed(&manifest, Some(&live), Tenure::Shared) != Outcome::Unchanged => {
            match applier.force(&path::with(&location.path, "dryRun", "All"), &manifest).await {
                Err(error) if document.needs_replacing(&error) => manifest.object().clone(),
                applied => applied?,
            }
        }
        _ => live.clone(),
    };
    Ok((live, after))
}

/// Returns whether there was a difference.
fn show(id: &ObjectId, mut before: Value, mut after: Value) -> Result<bool> {
    [&mut before, &mut after].into_iter().for_each(drop_bookkeeping);
    if before == after {
        return Ok(false);
    }
    if id.group_kind() == ("", "Secret") {
        let old = before.clone();
        hide(&mut before, &after, "before");
        hide(&mut after, &old, "after");
    }
    let text = |object: &Value| if object.is_null() { Ok(String::new()) } else { output::yaml(object) };
    let (before, after) = (text(&before)?, text(&after)?);
    let diff = similar::TextDiff::from_lines(&before, &after)
        .unified_diff()
        .header(&format!("live: {id}"), &format!("payload: {id}"))
        .to_string();
    output::print(&diff.lines().map(|line| output::safe(line) + "\n").collect::<String>())?;
    Ok(true)
}

fn drop_bookkeeping(object: &mut Value) {
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else { return };
    metadata.retain(|field, _| {
        !["managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"]
            .contains(&field.as_str())
    });
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        // The last can hold a whole Secret.
        annotations.retain(|key, _| {
            ![HASH, "kubectl.kubernetes.io/last-applied-configuration"].contains(&key.as_str())
        });
    }
    metadata.retain(|_, value| *value != json!({}));
}

fn hide(secret: &mut Value, other: &Value, side: &str) {
    for field in ["data", "stringData"] {
        match secret.get_mut(field) {
            Some(Value::Object(entries)) => entries.iter_mut().for_each(|(key, value)| {
                *value = if other[field][key] == *value {
                    json!("(hidden)")
                } else {
                    json!(format!("(hidden, {side})"))
                };
            }),
            Some(malformed) => *malformed = json!("(hidden)"),
            None => {}
        }
    }
}
