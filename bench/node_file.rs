//! The CPU that `plimsoll check` takes for a large node file, in each of kubectl's formats.

use std::fs::File;
use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use plimsoll_testbed::Scratch;

use crate::bed::{Bed, MARKER};
use crate::subject::{Subject, children_cpu_millis};

/// Each format, with the text before the first item, between two, and after the last.
const FORMATS: [[&str; 4]; 2] =
    [["json", "\"items\": [\n", ",\n", "\n    ],\n    \"kind\""], ["yaml", "items:\n", "\n", "\nkind: List"]];

/// The file is what kubectl prints for `nodes` nodes, with its items repeated under other names.
pub fn run(bed: &Bed, nodes: usize, copies: usize) -> Result<()> {
    let (guest, scratch) = (bed.guest("file", nodes)?, Scratch::new()?);
    println!("\n## `check` on a file of {} nodes\n", nodes * copies);
    println!("| Format | Size, MiB | CPU, s | Peak RSS, MiB |\n|---|---|---|---|");
    for [format, before, between, after] in FORMATS {
        let mut kubectl = Command::new(bed.etcd.programs().path("kubectl")?);
        kubectl.args(["get", "nodes", "-o", format, "--cache-dir"]).arg(scratch.path());
        let printed =
            String::from_utf8(kubectl.env("KUBECONFIG", guest.kubeconfig_file("file")?).output()?.stdout)?;
        let (head, rest) = printed.split_once(before).context("kubectl printed no items")?;
        let (items, tail) = rest.rsplit_once(after).context("kubectl's list has no end")?;

        let path = scratch.path().join("nodes");
        let mut file = File::create(&path)?;
        write!(file, "{head}{before}{items}")?;
        for copy in 1..copies {
            let items =
                items.replace("node-", &format!("node-{copy}-")).replace(MARKER, &format!("{MARKER}-{copy}"));
            write!(file, "{between}{items}")?;
        }
        write!(file, "{after}{tail}")?;

        let cpu_before = children_cpu_millis()?;
        let mut check = Command::new(&bed.plimsoll);
        check.args(["check", "--minimum-kubelet-version=1.32", "--nodes"]).arg(&path);
        let ended = Subject::start(&mut check)?.run_to_end()?;
        ensure!(ended.output.contains(&(nodes * copies).to_string()), "{}", ended.output);
        let cpu = (children_cpu_millis()? - cpu_before) / 1e3;
        println!("| {format} | {} | {cpu:.1} | {:.0} |", file.metadata()?.len() >> 20, ended.peak_memory);
    }
    Ok(())
}
