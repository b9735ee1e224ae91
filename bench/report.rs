//! The CPU that `plimsoll report -A` takes for a fleet.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use plimsoll_testbed::wait_within;
use serde_json::{Value, json};

use crate::bed::{Bed, in_parallel};
use crate::median;
use crate::subject::children_cpu_millis;

const NAMESPACE: &str = "report";
const ROUNDS: usize = 5;

pub fn run(bed: &Bed, clusters: usize, nodes: usize) -> Result<()> {
    let guest = bed.guest("report", nodes)?;
    in_parallel(clusters, 4, |n| bed.cluster(NAMESPACE, &format!("c{n}"), &guest, json!({})))?;
    let manager = bed.manager(NAMESPACE, &["--default-enforcement=Off"])?;
    let report = |format: &str| {
        let mut command = Command::new(&bed.plimsoll);
        let ran = command
            .args(["report", "-A", "--to=1.37", "-o", format, "--kubeconfig"])
            .arg(&bed.kubeconfig)
            .output()?;
        ensure!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
        Ok(ran.stdout)
    };
    wait_within(Duration::from_secs(600), "every cluster's pools", || {
        std::thread::sleep(Duration::from_secs(2));
        let report: Value = serde_json::from_slice(&report("json")?)?;
        let entries = report["clusters"].as_array().into_iter().flatten();
        ensure!(entries.filter(|entry| entry["pools"][0]["name"].is_string()).count() == clusters);
        Ok(())
    })?;

    println!("\n## A report on {clusters} clusters\n\n| Format | CPU, ms |\n|---|---|");
    for format in ["markdown", "html", "csv", "json"] {
        let round = |_| {
            let before = children_cpu_millis()?;
            report(format)?;
            Ok(children_cpu_millis()? - before)
        };
        println!("| {format} | {:.0} |", median((0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?));
    }
    manager.stop()
}
