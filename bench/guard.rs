//! What the upgrade guard adds to an edit, in a namespace with many clusters.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plimsoll_testbed::{Api, objects, wait_within};
use serde_json::{Value, json};

use crate::bed::{Bed, in_parallel};
use crate::{median, millis};

const NAMESPACE: &str = "guard";
const TENANTS: &str = "/apis/kamaji.clastix.io/v1alpha1/namespaces/guard/tenantcontrolplanes";
const GUARD: &str = include_str!("../deploy/chart/files/upgrade-guard.yaml");

fn on(version: &str) -> Value {
    json!({"spec": {"kubernetes": {"version": version}}})
}

/// Kamaji's and the GuardHeartbeat's.
pub fn install_definitions(api: &Api) -> Result<()> {
    let mut definition = objects::open_definition("kamaji.clastix.io", "TenantControlPlane");
    definition["spec"]["versions"][0]["name"] = "v1alpha1".into();
    api.apply(&definition)?;
    api.apply(&plimsoll_api::crds::guard_heartbeat()).map(drop)
}

/// The chart's, for the heartbeats of the manager that is running.
pub fn install_policies(api: &Api) -> Result<()> {
    let heartbeat = wait_within(Duration::from_secs(120), "a heartbeat", || {
        api.list("/apis/plimsoll.dev/v1alpha1/guardheartbeats")?.pop().context("there is none")
    })?;
    let guard = objects::from_yaml(GUARD)?.remove(0);
    for mut object in guard["objects"].as_array().into_iter().flatten().cloned() {
        if let Some(selector) = object.pointer_mut("/spec/paramRef/selector/matchLabels") {
            selector.clone_from(&heartbeat["metadata"]["labels"]);
        }
        api.apply(&object)?;
    }
    Ok(())
}

pub fn tenant(namespace: &str, name: &str) -> Value {
    let (metadata, spec) = (json!({"namespace": namespace, "name": name}), &on("v1.34.1")["spec"]);
    json!({"apiVersion": "kamaji.clastix.io/v1alpha1", "kind": "TenantControlPlane", "metadata": metadata, "spec": spec})
}

pub fn run(bed: &Bed, clusters: usize, edits: usize) -> Result<()> {
    let api = bed.management.api();
    install_definitions(api)?;
    let guest = bed.guest("guard", 5)?;
    in_parallel(clusters, 4, |n| {
        bed.cluster(NAMESPACE, &format!("c{n}"), &guest, json!({}))?;
        api.create(&tenant(NAMESPACE, &format!("c{n}"))).map(drop)
    })?;
    let mut seen = bed.follow(NAMESPACE, None)?;
    let manager = bed.manager(
        NAMESPACE,
        &["--default-enforcement=Off", "--upgrade-guard", "--default-upgrade-guard=Deny"],
    )?;
    seen.until(clusters, |hc| hc["metadata"]["annotations"]["plimsoll.dev/upgrade-limit"] == "1.35")?;
    bed.wait_for_quiet(&[])?;

    let try_edit =
        |n: usize, patch: &Value| api.patch(&format!("{TENANTS}/c{}?dryRun=All", n % clusters), patch);
    let cases =
        [("A patch", on("v1.34.9")), ("A safe raise", on("v1.35.0")), ("An unsafe raise", on("v1.36.0"))];
    let measure = || {
        cases.each_ref().map(|(_, patch)| {
            median((0..edits).map(|n| {
                let started = Instant::now();
                _ = try_edit(n, patch);
                millis(started.elapsed())
            }))
        })
    };
    let bare = measure();

    install_policies(api)?;
    wait_within(Duration::from_secs(120), "the guard to refuse", || {
        try_edit(0, &cases[2].1).err().context("admitted")
    })?;
    let guarded = measure();
    ensure!(
        (0..clusters).all(|n| try_edit(n, &cases[1].1).is_ok() && try_edit(n, &cases[2].1).is_err()),
        "a wrong answer"
    );
    manager.stop()?;

    println!("\n## The upgrade guard, {clusters} clusters\n\n| | Without | With |\n|---|---|---|");
    for (((name, _), bare), guarded) in cases.iter().zip(bare).zip(guarded) {
        println!("| {name} | {bare:.1} ms | {guarded:.1} ms |");
    }
    Ok(())
}
