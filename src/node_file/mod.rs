//! Reads what `kubectl get nodes` printed, as people really save it, and as a stream.
//!
//! Whatever may be a node and is not understood is an error: it could be the one old node.

mod cell;
mod collector;
mod documents;
mod fields;
mod header;
mod images;
mod lines;
mod listed_node;
mod row;
mod table;
mod terminal;
#[cfg(test)]
mod tests;

use std::io::{BufReader, Cursor, Read};

use anyhow::{Result, bail, ensure};

use self::collector::Collector;
use self::header::Header;
pub use self::lines::check_size;
use self::lines::{CleanText, HEAD_BYTES};
pub use self::listed_node::{ListedNode, NodeRules};

/// The keys with which a Node or a list can start.
const FIRST_KEYS: [&str; 6] = ["apiVersion", "kind", "items", "metadata", "spec", "status"];

enum Format {
    /// With its first header, if it has one.
    Table(Option<Header>),
    Documents,
}

pub fn read(input: impl Read, rules: &NodeRules) -> Result<Vec<ListedNode>> {
    let mut text = CleanText::new(input)?;
    let mut nodes = Collector::new(rules, text.gap());
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let format = format_of(&String::from_utf8_lossy(&head))?;

    let text = BufReader::new(Cursor::new(head).chain(text));
    match format {
        Format::Table(header) => table::read(text, header, &mut nodes)?,
        Format::Documents => documents::read(text, &mut nodes)?,
    }
    nodes.finish()
}

/// A header makes it a table, unless a node in JSON or YAML comes first.
fn format_of(head: &str) -> Result<Format> {
    let lines = || {
        let is_content = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
        head.lines().filter(is_content).filter(|line| !terminal::is_outside_document(line))
    };
    if lines().next().is_none() && (head.len() as u64) < HEAD_BYTES {
        ensure!(
            !head.lines().any(|line| line.trim_start().starts_with('#')),
            "each of its lines is commented out with #"
        );
        bail!("it is empty");
    }
    let mut has_document = false;
    for line in lines() {
        has_document |= starts_document(line);
        if has_document && line.contains("kubeletVersion") {
            break;
        }
        // Inside a document, it could only be the text of an annotation.
        if let Some(header) = Header::parse(line).filter(|_| !has_document || !line.starts_with(['{', ' '])) {
            return Ok(Format::Table(Some(header)));
        }
    }
    if has_document {
        return Ok(Format::Documents);
    }
    let has_line = |start: &str| lines().any(|line| line.trim_start().starts_with(start));
    if has_line("Name: ") && has_line("Roles: ") {
        bail!("it is the output of `kubectl describe`: save the nodes with `kubectl get nodes -o json`");
    }

    let has_columns = lines().any(|line| cell::has_status(line) || header::is_all_titles(line));
    let looks_structured = lines().next().is_none_or(|first| {
        let word = first.split_whitespace().next().unwrap_or_default();
        word.starts_with(['[', '-', '%']) || word.ends_with(':')
    });
    Ok(if looks_structured && !has_columns { Format::Documents } else { Format::Table(None) })
}

fn starts_document(line: &str) -> bool {
    let line = line.trim_start_matches(|c: char| c == '-' || c.is_whitespace()).trim_end();
    let is_first_key = |(key, _): (&str, &str)| FIRST_KEYS.contains(&key.trim_matches(['"', '\'']));
    let is_array = |rest: &str| rest.is_empty() || rest.trim_start().starts_with(['{', ']']);
    line.starts_with('{')
        || line.strip_prefix('[').is_some_and(is_array)
        || line.split_once(':').is_some_and(is_first_key)
}
