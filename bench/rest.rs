//! What many quiet guests cost a manager with the chart's settings, and one that does not serve them.

use std::time::Duration;

use anyhow::Result;
use plimsoll_testbed::objects;
use serde_json::{Value, json};

use crate::bed::{Bed, in_parallel, is_true, writes};
use crate::stand_in;

const SLICES: usize = 24;

/// Long enough for every periodic cost to have set in. The first half is left out of the mean.
pub fn serving(bed: &Bed, guests: usize, nodes: usize, span: Duration) -> Result<()> {
    let annotations = json!({"plimsoll.dev/server": stand_in::start(&bed.etcd, nodes)?});
    let enforcing = |from: usize, to: usize| {
        // The kubeconfig only lends its authority.
        in_parallel(to - from, 4, |n| {
            bed.cluster("rest", &format!("c{}", from + n), &bed.management, annotations.clone())
        })?;
        let (mut seen, manager) = (bed.follow("rest", None)?, bed.manager("rest", &[])?);
        seen.until(to, |hc| is_true(hc, "MinimumKubeletVersionEnforced"))?;
        bed.wait_for_quiet(&[])?;
        manager.stop()?;
        bed.restart("rest", to, &[])
    };
    let slice = span / SLICES as u32;
    let few = enforcing(0, guests / 10)?;
    std::thread::sleep(slice / 10);
    let few_rss = few.memory("VmRSS")?;
    few.stop()?;

    let manager = enforcing(guests / 10, guests)?;
    let before = writes(&[&bed.management])?;
    println!("\n## {guests} stand-in guests at rest for {} s, enforcing\n", span.as_secs());
    let mut percents = Vec::new();
    for _ in 0..SLICES {
        let cpu = manager.cpu()?;
        std::thread::sleep(slice);
        let percent = (manager.cpu()? - cpu).as_secs_f64() / slice.as_secs_f64() * 100.0;
        println!("- {percent:.2}% of a core, {:.1} MiB", manager.memory("VmRSS")?);
        percents.push(percent);
    }
    let settled = &percents[SLICES / 2..];
    println!(
        "\nThe second half: {:.2}% of a core. RSS per added guest: {:.0} KiB, from {few_rss:.1} MiB for a tenth. Writes: {}.",
        settled.iter().sum::<f64>() / settled.len() as f64,
        (manager.memory("VmRSS")? - few_rss) * 1024.0 / (guests - guests / 10) as f64,
        writes(&[&bed.management])? - before
    );
    manager.stop()
}

pub fn not_serving(bed: &Bed, clusters: usize) -> Result<()> {
    let api = bed.management.api();
    api.create(&objects::namespace("others"))?;
    let rss_with = |from: usize, to: usize| {
        in_parallel(to - from, 4, |n| {
            let name = format!("c{}", from + n);
            api.create(&objects::namespace(&format!("others-{name}")))?;
            for (kind, namespace, conditions) in
                [("HostedCluster", "others".into(), 48), ("HostedControlPlane", format!("others-{name}"), 24)]
            {
                let object = hypershift_sized(kind, &namespace, &name, conditions);
                api.create(&object)?;
                api.patch(
                    &format!("{}/status", objects::path(&object)),
                    &json!({"status": object["status"]}),
                )?;
            }
            Ok(())
        })?;
        // It can get no Lease in a namespace that does not exist, and so serves nothing.
        let manager =
            bed.start_until("others", &["--lease-namespace=absent"], |api| api.text("/readyz").map(drop))?;
        let rss = manager.memory("VmRSS")?;
        manager.stop().map(|()| rss)
    };
    let (few, many) = (rss_with(0, clusters / 5)?, rss_with(clusters / 5, clusters)?);
    println!(
        "\n## {clusters} clusters that another replica serves\n\n{many:.1} MiB. RSS per added cluster: {:.1} KiB.",
        (many - few) * 1024.0 / (clusters - clusters / 5) as f64
    );
    Ok(())
}

/// With as many conditions as HyperShift and Plimsoll write together. Random text compresses worse than theirs.
fn hypershift_sized(kind: &str, namespace: &str, name: &str, conditions: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(0);
    let mut word = |length| (0..length).map(|_| random.lowercase()).collect::<String>();
    let condition = |_| {
        json!({
            "type": format!("Valid{}Configuration", word(10)), "status": "True", "reason": "AsExpected",
            "message": format!("The configuration passes validation: {}", word(20)),
            "observedGeneration": 3, "lastTransitionTime": "2026-01-01T00:00:00Z",
        })
    };
    json!({
        "apiVersion": "hypershift.openshift.io/v1beta1", "kind": kind,
        "metadata": {"namespace": namespace, "name": name, "annotations": {"hypershift.openshift.io/cluster": format!("others/{name}")}},
        "status": {"conditions": (0..conditions).map(condition).collect::<Value>()},
    })
}
