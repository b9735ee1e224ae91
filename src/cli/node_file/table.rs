//! kubectl's plain and wide tables. They are read by word, since pasting rarely keeps the columns.

use std::net::IpAddr;

use anyhow::{Result, bail, ensure};

use crate::guest::{NodeCondition, SlimNode};
use crate::k8s::Key;
use crate::text::quote;

const HEADER: [&str; 5] = ["NAME", "STATUS", "ROLES", "AGE", "VERSION"];

pub fn parse(text: &str) -> Result<Vec<SlimNode>> {
    let mut nodes = Vec::new();
    for (index, line) in text.split_inclusive('\n').enumerate() {
        let words: Vec<&str> = line.split_whitespace().collect();
        let is_header = words.len() >= HEADER.len()
            && words.iter().zip(HEADER).all(|(word, title)| word.eq_ignore_ascii_case(title));
        let is_comment = line.trim_start().starts_with('#') && !words.iter().any(|word| is_status(word));
        match words[..] {
            [] => {}
            _ if is_header || is_comment => {}
            [name, status, _roles, age, ref rest @ ..]
                if Key::is_name(name) && is_status(status) && is_age(age) =>
            {
                ensure!(
                    !rest.is_empty() || line.ends_with('\n'),
                    "line {} ends before its VERSION, so the file is cut off",
                    index + 1
                );
                // Two rows on one line would hide the second.
                ensure!(
                    !rest.iter().skip(1).any(|word| is_status(word) && *word != "Unknown"),
                    "line {} holds more than one node",
                    index + 1
                );
                nodes.push(node(name, status, rest));
            }
            _ => bail!(
                "line {} is not a row of `kubectl get nodes` ({}): {}",
                index + 1,
                HEADER.join(" "),
                quote(line.trim())
            ),
        }
    }
    Ok(nodes)
}

pub fn is_status(word: &str) -> bool {
    ["Ready", "NotReady", "Unknown"].contains(&word.strip_suffix(",SchedulingDisabled").unwrap_or(word))
}

fn is_age(word: &str) -> bool {
    let is_span = word.starts_with(|c: char| c.is_ascii_digit())
        && word.chars().all(|c| c.is_ascii_digit() || "ydhms".contains(c));
    is_span || ["<unknown>", "<invalid>"].contains(&word)
}

/// `rest` starts at the VERSION column.
fn node(name: &str, status: &str, rest: &[&str]) -> SlimNode {
    let mut node = SlimNode::default();
    node.metadata.name = name.into();
    let ready =
        status.split(',').next().map(|word| word.replace("NotReady", "False").replace("Ready", "True"));
    node.status.conditions.push(NodeCondition {
        r#type: "Ready".into(),
        status: ready.unwrap_or_default(),
        last_transition_time: None,
    });

    // An empty VERSION lets the next column slide into its place, and 10.32.0.1 would pass for a version.
    let is_version =
        |word: &&&str| **word != "<none>" && !word.contains('=') && word.parse::<IpAddr>().is_err();
    node.status.node_info.kubelet_version =
        rest.first().filter(is_version).map(ToString::to_string).unwrap_or_default();
    // What --show-labels adds.
    let labels =
        rest.last().into_iter().flat_map(|word| word.split(',')).filter_map(|pair| pair.split_once('='));
    node.metadata.labels = labels.map(|(key, value)| (key.into(), value.into())).collect();
    node
}
