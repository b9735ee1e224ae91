//! kubectl's plain and wide tables. They are read by word, since pasting rarely keeps the columns.

use std::net::IpAddr;

use anyhow::{Result, bail, ensure};

use crate::guest::{FAKE_OS_IMAGE, NodeCondition, SlimNode};
use crate::k8s::Key;
use crate::message::quote;

const HEADER: [&str; 5] = ["NAME", "STATUS", "ROLES", "AGE", "VERSION"];

pub fn parse(text: &str) -> Result<Vec<SlimNode>> {
    let (mut nodes, mut has_more_columns) = (Vec::new(), false);
    let last_line = text.trim_end().lines().count();
    for (index, line) in text.split_inclusive('\n').enumerate() {
        let words: Vec<&str> = line.split_whitespace().collect();
        let is_header = words.len() >= HEADER.len()
            && words.iter().zip(HEADER).all(|(word, title)| word.eq_ignore_ascii_case(title));
        let is_comment = line.trim_start().starts_with('#') && !words.iter().any(|word| is_status(word));
        match words[..] {
            [] => {}
            _ if is_header => has_more_columns = words.len() > HEADER.len(),
            _ if is_comment || is_prompt(&words) => {}
            [name, status, _roles, age, ref rest @ ..]
                if Key::is_name(name) && is_status(status) && is_age(age) =>
            {
                let (node, number) = (node(name, status, rest), index + 1);
                // kubectl pads the row of a node that has no version yet.
                ensure!(
                    !rest.is_empty() || number < last_line || line.ends_with(" \n"),
                    "line {number} ends before its VERSION, so the file is cut off"
                );
                ensure!(
                    !rest.windows(3).any(|words| is_status(words[0]) && is_age(words[2])),
                    "line {number} holds more than one node"
                );
                let is_clear = match node.status.node_info.kubelet_version.as_str() {
                    "" => !rest.iter().any(|word| word.starts_with('v') && is_version(word)),
                    version => version.starts_with('v') || !has_more_columns || !is_version(version),
                };
                ensure!(
                    is_clear,
                    "line {number} does not show which column is its VERSION: save the nodes with -o json"
                );
                nodes.push(node);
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

fn is_version(word: &str) -> bool {
    plimsoll_api::Version::from_reported(word).is_some()
}

/// Any prompt and any alias, as long as nothing on the line could be part of a node.
fn is_prompt(words: &[&str]) -> bool {
    let has_sigil = words.iter().take(3).any(|word| word.ends_with(['$', '%', '❯', '➜']));
    has_sigil && !words.iter().any(|word| is_status(word) || is_version(word))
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
    let may_be_version =
        |word: &&&str| **word != "<none>" && !word.contains('=') && word.parse::<IpAddr>().is_err();
    node.status.node_info.kubelet_version =
        rest.first().filter(may_be_version).map(ToString::to_string).unwrap_or_default();
    if rest.join(" ").contains(FAKE_OS_IMAGE) {
        node.status.node_info.os_image = FAKE_OS_IMAGE.into();
    }
    // What --show-labels adds.
    let labels =
        rest.last().into_iter().flat_map(|word| word.split(',')).filter_map(|pair| pair.split_once('='));
    node.metadata.labels = labels.map(|(key, value)| (key.into(), value.into())).collect();
    node
}
