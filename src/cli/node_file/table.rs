//! Tables of nodes: any that has NAME and VERSION columns, or kubectl's own without its header.

use std::io::{BufRead, Read};
use std::net::IpAddr;

use anyhow::{Result, bail, ensure};
use plimsoll_api::Version;

use super::collector::Collector;
use super::header::{Header, STANDARD};
use super::lines::{MAX_PART_BYTES, kubectl_failed};
use super::terminal;
use crate::cli::listed_node::ListedNode;
use crate::guest::{FAKE_OS_IMAGE, SlimNode};
use crate::k8s::Key;
use crate::message::quote;

struct Row {
    name: String,
    /// Empty if the node has not reported one.
    version: String,
    ready: Option<bool>,
    /// The line stops at the AGE, with none of kubectl's padding. As the last one, it was cut off.
    ends_early: bool,
}

/// Each continues "line 3 …".
#[derive(Debug, PartialEq, thiserror::Error)]
enum NoRow {
    #[error("is not a row of `kubectl get nodes`")]
    Other,
    #[error("holds more than one node")]
    SeveralNodes,
    #[error("does not show which column is its VERSION: save the nodes with -o json")]
    Ambiguous,
    #[error("has a VERSION that is not one of Kubernetes")]
    ForeignVersion,
}

/// `header` is the file's first. It also applies to rows above it, where `sort` puts some.
pub fn read(mut text: impl BufRead, mut header: Option<Header>, nodes: &mut Collector) -> Result<()> {
    let mut is_above_header = header.is_some();
    let mut short_line = None;
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        if text.by_ref().take(MAX_PART_BYTES as u64).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        ensure!(bytes.len() < MAX_PART_BYTES, "line {number} is longer than the limit of 1 MiB");
        let line = &*String::from_utf8_lossy(&bytes);
        if is_skipped(number, line, header.as_ref())? {
            continue;
        }
        if let Some(new) = Header::parse(line) {
            ensure!(!new.holds_a_row(), "line {number} holds both the header and a row");
            ensure!(!new.has_two_versions(), "line {number} has two VERSION columns");
            (header, is_above_header) = (Some(new), false);
            continue;
        }
        match row(line, header.as_ref()) {
            Ok(row)
                if is_above_header && !looks_like_row(line, header.as_ref()) && !is_version(&row.version) => {
            }
            Ok(row) => {
                short_line = row.ends_early.then_some(number);
                add(nodes, row, line, number)?;
            }
            Err(_) if is_above_header && !looks_like_row(line, header.as_ref()) => {}
            Err(cause) => bail!("line {number} {cause}: {}", quote(line.trim())),
        }
    }
    match short_line {
        Some(number) => bail!("line {number} ends before its VERSION, so the file is cut off"),
        None => Ok(()),
    }
}

fn is_skipped(number: u64, line: &str, header: Option<&Header>) -> Result<bool> {
    let line = line.trim_start();
    // A pasted table may be indented, and a log gives each line a prefix.
    let after_prefix = line.split_once(' ').map_or("", |(_, rest)| rest.trim_start());
    ensure!(
        !terminal::is_kubectl_error(line) && !terminal::is_kubectl_error(after_prefix),
        kubectl_failed(number, line)
    );
    let is_remark = line.starts_with('#') && !has_status(line) || terminal::is_prompt(line);
    // Where rows have no status, only their version tells them from a remark.
    let may_be_row = header.is_some_and(|header| !header.is_standard)
        && terminal::has_version(line)
        && !terminal::is_command(line);
    Ok(line.is_empty() || terminal::is_kubectl_warning(line) || is_remark && !may_be_row)
}

fn looks_like_row(line: &str, header: Option<&Header>) -> bool {
    let words = || line.split_whitespace();
    if has_status(line) && (words().any(is_age) || terminal::has_version(line)) {
        return true;
    }
    let is_sentence = words().any(|word| word.ends_with(':'));
    header.is_some_and(|header| !header.is_standard) && words().any(is_prefixed_version) && !is_sentence
}

fn row(line: &str, header: Option<&Header>) -> Result<Row, NoRow> {
    let Some(header) = header else {
        return standard_row(line, None)
            .and_then(|row| Key::is_name(&row.name).then_some(row).ok_or(NoRow::Other));
    };
    let mut row = match header.aligned_cells(line).and_then(|cells| from_cells(&cells, header).ok()) {
        Some(row) if !header.is_standard || row.ready.is_some() && !holds_second_node(line) => row,
        _ if header.is_standard => standard_row(line, Some(header))?,
        _ => unaligned_row(line, header)?,
    };
    row.name = row.name.strip_prefix("node/").unwrap_or(&row.name).to_owned();
    // `oc get clusteroperators` has these columns too, and its 4.15 would pass any floor.
    let is_foreign = Version::from_reported(&row.version).is_some_and(|version| version.major != 1);
    match &row.name {
        name if name.is_empty() || name.contains('/') || name.ends_with(':') => Err(NoRow::Other),
        name if is_prefixed_version(name) => Err(NoRow::Ambiguous),
        _ if is_foreign && !header.is_standard => Err(NoRow::ForeignVersion),
        _ => Ok(row),
    }
}

fn from_cells(cells: &[impl AsRef<str>], header: &Header) -> Result<Row, NoRow> {
    let cell = |column: Option<usize>| Some(cells.get(column?)?.as_ref());
    let name = cell(header.name_column()).ok_or(NoRow::Other)?;
    let has_log_prefix = header.column("NAME").is_none();
    let name = name.rsplit_once(' ').filter(|_| has_log_prefix).map_or(name, |(_, name)| name);
    let version = cell(header.column("VERSION")).ok_or(NoRow::Other)?;
    if name.contains(' ') || version.contains(' ') {
        return Err(NoRow::Ambiguous);
    }
    Ok(Row {
        name: name.into(),
        version: if version == "<none>" { String::new() } else { version.into() },
        ready: cell(header.column("STATUS")).and_then(readiness),
        ends_early: false,
    })
}

/// A row of any other table that has lost its padding. An empty cell, or one of two words, shifts the rest.
fn unaligned_row(line: &str, header: &Header) -> Result<Row, NoRow> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let column = header.column("VERSION").ok_or(NoRow::Other)?;
    let versions = words.iter().filter(|word| is_prefixed_version(word)).count();
    let is_at = |at: usize| words.get(at).is_some_and(|word| is_prefixed_version(word));
    match words.len().checked_sub(header.width()) {
        Some(0) if is_at(column) || header.width() == 2 => from_cells(&words, header),
        Some(0) if words[column] == "<none>" && versions == 0 => from_cells(&words, header),
        // The extra words are all before the VERSION, or all after it.
        Some(extra) if versions == 1 && header.name_column() == Some(0) && header.width() > 2 => {
            let at = [column, column + extra].into_iter().find(|at| is_at(*at)).ok_or(NoRow::Ambiguous)?;
            let row = from_cells(&words, header)?;
            Ok(Row { version: words[at].into(), ..row })
        }
        _ if terminal::has_version(line) => Err(NoRow::Ambiguous),
        _ => Err(NoRow::Other),
    }
}

/// kubectl's own columns. They are read by word, since pasting rarely keeps the padding.
fn standard_row(line: &str, header: Option<&Header>) -> Result<Row, NoRow> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let [name, status, _roles, age, ref rest @ ..] = words[..] else { return Err(NoRow::Other) };
    let ready = readiness(status).ok_or(NoRow::Other)?;
    let is_masked_age = header.is_some() && rest.first().is_some_and(|word| is_prefixed_version(word));
    if !is_age(age) && !is_masked_age {
        return Err(NoRow::Other);
    }
    if holds_second_node(line) {
        return Err(NoRow::SeveralNodes);
    }
    // An empty VERSION lets the next column slide into its place, and 10.32.0.1 would pass for a version.
    let may_be_version =
        |word: &&str| *word != "<none>" && !word.contains('=') && word.parse::<IpAddr>().is_err();
    let version = rest.first().copied().filter(may_be_version).unwrap_or_default();

    let width = header.map_or(STANDARD.len(), Header::width);
    let next_may_be_version = header
        .is_some_and(|header| width > STANDARD.len() && header.column("INTERNAL-IP") != Some(STANDARD.len()));
    // A kubelet that has made its node Ready has also reported its version.
    let may_have_slid = next_may_be_version && words.len() < width && !ready;
    let is_clear = match version {
        "" => !rest.iter().any(|word| is_prefixed_version(word)),
        _ if !is_version(version) => true,
        _ if version.starts_with('v') => !may_have_slid,
        _ => width == STANDARD.len(),
    };
    if !is_clear {
        return Err(NoRow::Ambiguous);
    }
    let ends_early = rest.is_empty() && !line.ends_with(" \n");
    Ok(Row { name: name.into(), version: version.into(), ready: Some(ready), ends_early })
}

fn holds_second_node(line: &str) -> bool {
    let rest: Vec<&str> = line.split_whitespace().skip(STANDARD.len() - 1).collect();
    rest.windows(3).any(|words| readiness(words[0]).is_some() && is_age(words[2]))
}

fn add(nodes: &mut Collector, row: Row, line: &str, number: u64) -> Result<()> {
    let mut node = SlimNode::default();
    node.metadata.name = row.name;
    node.status.node_info.kubelet_version = row.version;
    if Vec::from_iter(line.split_whitespace()).join(" ").contains(FAKE_OS_IMAGE) {
        node.status.node_info.os_image = FAKE_OS_IMAGE.into();
    }
    // What --show-labels adds.
    let pairs = line.split_whitespace().last().into_iter().flat_map(|word| word.split(','));
    node.metadata.labels = pairs
        .filter_map(|pair| pair.split_once('='))
        .map(|(key, value)| (key.into(), value.into()))
        .collect();

    let node = ListedNode { ready: row.ready, ..nodes.listed(node) };
    if is_masked(&node.name) { nodes.add_masked(node, number) } else { nodes.add(node) }
}

/// Such as `<redacted>`, `node-***` or `ip-10-x-x-x`.
fn is_masked(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_mask = |part: &str| part.chars().all(|c| c == 'x') || part.contains("xxx") || part == "redacted";
    !Key::is_name(&name) || name.split(['-', '.']).any(is_mask)
}

fn readiness(status: &str) -> Option<bool> {
    match status.strip_suffix(",SchedulingDisabled").unwrap_or(status) {
        "Ready" => Some(true),
        "NotReady" | "Unknown" => Some(false),
        _ => None,
    }
}

pub fn has_status(line: &str) -> bool {
    line.split_whitespace().any(|word| readiness(word).is_some())
}

fn is_version(word: &str) -> bool {
    Version::from_reported(word).is_some()
}

/// As kubelets report it. Addresses and kernels have no `v`.
fn is_prefixed_version(word: &str) -> bool {
    word.starts_with('v') && is_version(word)
}

pub fn is_age(word: &str) -> bool {
    let is_span = word.starts_with(|c: char| c.is_ascii_digit())
        && word.chars().all(|c| c.is_ascii_digit() || "ydhms".contains(c));
    is_span || ["<unknown>", "<invalid>"].contains(&word)
}
