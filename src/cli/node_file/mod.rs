//! Reads what `kubectl get nodes` printed, as people really save it.
//!
//! Anything that is not understood is an error: a line skipped could be the one old node.

mod table;

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::guest::SlimNode;
use crate::k8s::yaml;
use crate::message::quote;

const MAX_BYTES: u64 = 1 << 30;

pub fn read(input: impl Read) -> Result<Vec<SlimNode>> {
    let mut bytes = Vec::new();
    ensure!(input.take(MAX_BYTES).read_to_end(&mut bytes)? as u64 != MAX_BYTES, "it is larger than 1 GiB");
    // Everything that decides a verdict is ASCII, so a legacy code page does no harm.
    let (text, is_malformed) = yaml::decode_lossy(&bytes);
    ensure!(!(is_malformed && bytes.contains(&0)), "it is not text, or its UTF-16 is cut off");
    // Removing escapes would also remove these, and hide the gap that a crash can leave in a file.
    ensure!(!text.contains('\0'), "it holds NUL bytes, so it is damaged or is not text");
    let text = without_colours(&text)?;
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{feff}', "");
    // Blanked and not removed, so that errors give the file's own line numbers.
    let text: String =
        text.split_inclusive('\n').map(|line| if is_terminal_litter(line) { "\n" } else { line }).collect();

    let first = text
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with('#'))
        .context("it is empty")?;
    let is_structured = first.starts_with(['{', '[', '-', '%'])
        || first.split(' ').next().is_some_and(|word| word.ends_with(':'));
    let nodes = if is_structured { from_documents(&text)? } else { table::parse(&text)? };
    ensure!(!nodes.is_empty(), "it holds no nodes");

    let mut by_name: BTreeMap<String, SlimNode> = BTreeMap::new();
    for node in nodes {
        let name = node.name().to_owned();
        let info = node.status.node_info.clone();
        let earlier = by_name.insert(name.clone(), node);
        ensure!(
            earlier.is_none_or(|earlier| earlier.status.node_info == info),
            "it has node {} twice, with different versions",
            quote(&name)
        );
    }
    Ok(by_name.into_values().collect())
}

/// Drops the colour codes of kubecolor and of terminal recordings.
fn without_colours(text: &str) -> Result<String> {
    // Other kinds of escape can swallow any amount of what follows them, rows included.
    let has_other_escapes = text.split('\x1b').skip(1).any(|rest| !rest.starts_with('['));
    ensure!(!has_other_escapes, "it holds terminal escapes other than colours");
    Ok(anstream::adapter::strip_str(text).to_string())
}

/// A prompt, with or without the command, or a Markdown fence.
fn is_terminal_litter(line: &str) -> bool {
    let words: Vec<&str> = line.split_whitespace().collect();
    let is_program = |word: &&str| {
        ["kubectl", "kubectl.exe", "oc", "oc.exe", "k"]
            .contains(&word.rsplit(['$', '#', '>', '%', '/', '\\']).next().unwrap_or(word))
    };
    let is_command = words.iter().position(is_program).is_some_and(|at| words[at..].contains(&"get"));
    // Without the spaces that JSON and YAML indent by, or the `key: ` that YAML starts with.
    let stands_alone = !line.starts_with([' ', '\t', '{', '"'])
        && words.first().is_some_and(|word| *word != "-" && !word.ends_with(':'));
    let is_prompt =
        words.len() <= 4 && line.trim_end().ends_with(['$', '#', '>', '%', '❯']) && !line.contains("<none>");
    (line.starts_with("```") || stands_alone && (is_command || is_prompt))
        && !words.iter().any(|word| table::is_status(word))
}

fn from_documents(text: &str) -> Result<Vec<SlimNode>> {
    let mut nodes = Vec::new();
    for mut document in yaml::documents(text)? {
        let kind = document["kind"].as_str().map(str::to_owned);
        let items = match kind.as_deref() {
            Some("Node") => vec![document],
            Some("List" | "NodeList") => {
                ensure!(
                    document["metadata"]["continue"].as_str().is_none_or(str::is_empty),
                    "it is only one page of a list"
                );
                serde_json::from_value(document["items"].take()).context("its list has no items")?
            }
            Some(other) => bail!("it holds a {}, not Nodes", quote(other)),
            None => match document {
                Value::Array(items) => items,
                // kubectl prints `kind` after the items.
                _ => bail!("it has no kind, so it is cut off or is not kubectl's output"),
            },
        };
        for (index, item) in items.iter().enumerate() {
            let is_node =
                item["kind"] == "Node" || item["kind"].is_null() && kind.as_deref() == Some("NodeList");
            ensure!(
                is_node,
                "item {} is a {}, not a Node",
                index + 1,
                quote(item["kind"].as_str().unwrap_or("?"))
            );
            let node: SlimNode = serde_path_to_error::deserialize(item).map_err(|error| {
                anyhow::anyhow!("item {} has a bad {}", index + 1, quote(&error.path().to_string()))
            })?;
            ensure!(!node.name().is_empty(), "item {} has no name", index + 1);
            // The API server always sends this field, even when it is empty.
            ensure!(
                item["status"]["nodeInfo"]["kubeletVersion"].is_string(),
                "node {} has no status.nodeInfo.kubeletVersion, so the file is cut off or edited",
                quote(node.name())
            );
            nodes.push(node);
        }
    }
    Ok(nodes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "NAME   STATUS                     ROLES    AGE   VERSION\n\
                         a      Ready,SchedulingDisabled   <none>   3d    v1.30.4\n\
                         b      NotReady                   worker   5m2s  \n";
    const YAML: &str = "apiVersion: v1\nitems:\n- kind: Node\n  metadata:\n    name: a\n  status:\n    nodeInfo:\n      kubeletVersion: v1.30.4\n\
                        - kind: Node\n  metadata:\n    name: b\n  status:\n    nodeInfo:\n      kubeletVersion: \"\"\nkind: List\n";

    fn versions(bytes: &[u8]) -> Result<Vec<String>> {
        Ok(read(bytes)?
            .iter()
            .map(|node| format!("{}={}", node.name(), node.status.node_info.kubelet_version))
            .collect())
    }

    #[test]
    fn a_file_as_people_save_it_reads_as_a_clean_one() {
        let json = serde_json::to_string_pretty(&yaml::documents(YAML).unwrap()[0]).unwrap() + "\n";
        for clean in [TABLE, TABLE.split_once('\n').unwrap().1, YAML, &json] {
            let utf16 = |order: fn(u16) -> [u8; 2]| {
                format!("\u{feff}{clean}").encode_utf16().flat_map(order).collect::<Vec<u8>>()
            };
            for saved in [
                clean.into(),
                format!("\x1b[1;32m{}", clean.replace('\n', "\x1b[0m\n")).into(),
                clean.replace('\n', "\r\n").into(),
                format!("\u{feff}\n\n{}", clean.replace('\n', "\n\n")).into(),
                format!("me@host:~$ kubectl get nodes -o wide\n{clean}me@host:~$ ").into(),
                format!("```\nPS C:\\Users\\me> oc.exe get no\n{clean}PS C:\\Users\\me>\n```").into(),
                utf16(u16::to_le_bytes),
                utf16(u16::to_be_bytes),
                utf16(u16::to_le_bytes)[2..].to_vec(),
            ] {
                assert_eq!(
                    versions(&saved).unwrap(),
                    ["a=v1.30.4", "b="],
                    "{}",
                    String::from_utf8_lossy(&saved)
                );
            }
        }
    }

    #[test]
    fn a_table_may_stand_between_any_prompts() {
        assert_eq!(versions(format!("  me@h:~$ kgno\n{TABLE}➜  ~").as_bytes()).unwrap(), ["a=v1.30.4", "b="]);
    }

    #[test]
    fn an_address_in_a_wide_table_is_no_version() {
        assert_eq!(
            versions(b"b Ready <none> 3d 10.32.0.1 <none> Linux 6.1 containerd://2\n").unwrap(),
            ["b="]
        );
    }

    #[test]
    fn what_is_not_a_whole_list_of_nodes_is_refused_with_its_cause() {
        for (text, cause) in [
            (" \n", "it is empty"),
            ("NAME STATUS ROLES AGE VERSION\n", "no nodes"),
            ("NAME READY STATUS RESTARTS AGE\nweb 1/1 Running 0 3d\n", "line 1"),
            ("a Ready <none> 3d v1.33.0\nError from server: timeout\n", "line 2"),
            ("a Ready <none> 3d v1.33.0\nb Ready <none> 3d\n", "cut off"),
            ("a Ready <none> 3d v1.33.0 b Unknown <none> 3d v1.20.0\n", "more than one node"),
            ("```a Ready <none> 3d v1.20.0\nb Ready <none> 3d v1.33.0\n", "line 1"),
            ("a Ready <none> 3d <none> v1.20.0\n", "which column"),
            ("NAME STATUS ROLES AGE VERSION APP\na Ready <none> 3d 1.40.0\n", "which column"),
            ("a Ready <none> 3d v1.33.0\n# b Ready <none> 3d v1.20.0\n", "line 2"),
            ("a Ready <none> 3d v1.33.0\na Ready <none> 3d v1.20.0\n", "twice"),
            (YAML.trim_end_matches("kind: List\n"), "cut off"),
            (r#"{"kind":"List","items":[{"kind":"Pod"}]}"#, "not a Node"),
            (r#"{"kind":"List","items":[]}"#, "no nodes"),
            (r#"{"kind":"List","items":["#, "invalid JSON"),
            (r#"{"kind":"NodeList","metadata":{"continue":"x"},"items":[]}"#, "one page"),
            ("just: 1\n---\n7", "no kind"),
        ] {
            let error = format!("{:#}", versions(text.as_bytes()).unwrap_err());
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
