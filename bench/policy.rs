//! How soon one edit of a KubeletPolicy has reached a fleet, beside the same writes with no controller.

use std::time::Instant;

use anyhow::Result;
use plimsoll_testbed::objects::{self, HYPERSHIFT};
use serde_json::json;

use crate::bed::{Bed, in_parallel, is_true};
use crate::fleet::BARE_WIDTH;

const NAMESPACE: &str = "policy";
const SATISFIED: &str = "MinimumKubeletVersionSatisfied";

pub fn run(bed: &Bed, clusters: usize, nodes: usize) -> Result<()> {
    let api = bed.management.api();
    let guest = bed.guest("policy", nodes)?;
    // Above the clusters' own floor, so that each edit changes every cluster's.
    guest.api().set_kubelet(crate::bed::MARKER, "v1.33.0")?;
    let set_floor = |floor: &str| {
        let spec = json!({"minimumKubeletVersion": floor});
        api.apply(&json!({"apiVersion": "plimsoll.dev/v1alpha1", "kind": "KubeletPolicy", "metadata": {"name": "fleet"}, "spec": spec}))
    };
    set_floor("1.32.1")?;
    in_parallel(clusters, 4, |n| bed.cluster(NAMESPACE, &format!("c{n}"), &guest, json!({})))?;
    let mut seen = bed.follow(NAMESPACE, None)?;
    let manager = bed.manager(NAMESPACE, &["--default-enforcement=Off"])?;
    seen.until(clusters, |hc| is_true(hc, "Ready"))?;
    bed.wait_for_quiet(&[])?;

    let started = Instant::now();
    set_floor("1.32.2")?;
    seen.until(clusters, |hc| {
        objects::condition(hc, SATISFIED)["message"].as_str().is_some_and(|text| text.contains("1.32.2"))
    })?;
    let control_plane = |n| format!("{HYPERSHIFT}/namespaces/{NAMESPACE}-c{n}/hostedcontrolplanes/c{n}");
    // The control planes are written beside the clusters, and must be done too.
    let is_sent = |hcp: &serde_json::Value| hcp["metadata"]["annotations"].to_string().contains("1.32.2");
    while !api.list(&format!("{HYPERSHIFT}/hostedcontrolplanes"))?.iter().all(is_sent) {}
    let ours = started.elapsed().as_secs_f64();
    manager.stop()?;

    let cluster = |n| format!("{HYPERSHIFT}/namespaces/{NAMESPACE}/hostedclusters/c{n}");
    let mut conditions = api.get(&cluster(0))?["status"]["conditions"].take();
    conditions[0]["message"] = json!("Written with no controller.");
    let started = Instant::now();
    in_parallel(clusters, BARE_WIDTH, |n| {
        api.patch(
            &control_plane(n),
            &json!({"metadata": {"annotations": {"plimsoll.dev/inherited-settings": "{}"}}}),
        )?;
        api.patch(&format!("{}/status", cluster(n)), &json!({"status": {"conditions": conditions}})).map(drop)
    })?;
    let bare = started.elapsed().as_secs_f64();
    println!(
        "\n## One policy edit, {clusters} clusters\n\nAll reached in {ours:.1} s. The same writes bare: {bare:.1} s. Ratio {:.2}.",
        ours / bare
    );
    Ok(())
}
