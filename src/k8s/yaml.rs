//! YAML and JSON files, as kubectl reads them.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, MessageFormatter, UserMessageFormatter};

use crate::message::printable;

/// It gives a position, and never a snippet.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidFile {
    #[error("it is not valid UTF-8 or UTF-16")]
    Encoding,
    #[error("invalid JSON at line {line}: {cause}")]
    Json { line: u64, cause: String },
    #[error("invalid YAML at line {line}: {cause}")]
    Yaml { line: u64, cause: String },
    #[error("at line {line}, it has too many values, nests too deeply, or its aliases expand too far")]
    TooLarge { line: u64 },
}

impl InvalidFile {
    /// `lines_before` is how much of the file came before the parser's input.
    pub fn json(error: &serde_json::Error, lines_before: u64) -> Self {
        let text = error.to_string();
        let cause = text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause);
        Self::Json { line: lines_before + error.line() as u64, cause: printable(cause, 200) }
    }

    pub fn yaml(error: &serde_saphyr::Error, lines_before: u64) -> Self {
        let line = lines_before + error.location().map_or(1, |location| location.line());
        let mut error = error.without_snippet();
        while let serde_saphyr::Error::AliasError { error: cause, .. } = error {
            error = cause;
        }
        match error {
            serde_saphyr::Error::Budget { .. } => Self::TooLarge { line },
            error => Self::Yaml { line, cause: printable(&UserMessageFormatter.format_message(error), 200) },
        }
    }
}

/// UTF-8, or the UTF-16 that PowerShell's `>` writes. With no byte-order mark, YAML's own rule applies.
pub fn encoding_of(start: &[u8]) -> &'static Encoding {
    match start {
        [0xFF, 0xFE, ..] | [1..=255, 0, ..] => UTF_16LE,
        [0xFE, 0xFF, ..] | [0, 1..=255, ..] => UTF_16BE,
        _ => UTF_8,
    }
}

pub fn decode(bytes: &[u8]) -> Result<String, InvalidFile> {
    let (text, _, is_malformed) = encoding_of(bytes).decode(bytes);
    if is_malformed { Err(InvalidFile::Encoding) } else { Ok(text.into_owned()) }
}

/// Every document that is neither null nor empty.
pub fn documents(text: &str) -> Result<Vec<Value>, InvalidFile> {
    // The limit grows with the text, so that a big file passes and an alias bomb does not.
    documents_within(text, text.len() + 100_000)
}

/// `max_values` counts YAML's values, with aliases expanded.
pub fn documents_within(text: &str, max_values: usize) -> Result<Vec<Value>, InvalidFile> {
    let mut documents: Vec<Value> = documents_as(text, max_values)?;
    documents.retain(|document| {
        !document.is_null() && document.as_object().is_none_or(|fields| !fields.is_empty())
    });
    Ok(documents)
}

/// Every document, as a `T`.
pub fn documents_as<T: DeserializeOwned>(text: &str, max_values: usize) -> Result<Vec<T>, InvalidFile> {
    let text = text.trim_start_matches('\u{feff}');
    let as_yaml = || serde_saphyr::from_multiple_with_options(text, options(max_values, text.len()));
    if text.trim_start().starts_with('{') {
        // A JSON stream needs no separators. What only looks like one may still be flow-style YAML.
        let as_json: Result<_, _> = serde_json::Deserializer::from_str(text).into_iter().collect();
        as_json.or_else(|error| as_yaml().map_err(|_| InvalidFile::json(&error, 0)))
    } else {
        as_yaml().map_err(|error| InvalidFile::yaml(&error, 0))
    }
}

pub fn options(max_values: usize, bytes: usize) -> serde_saphyr::Options {
    serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        emit_comments: false,
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: 128,
            max_documents: max_values,
            max_nodes: max_values,
            max_events: max_values * 2,
            max_total_scalar_bytes: (bytes + 100_000) * 4,
            max_reader_input_bytes: None,
            enforce_alias_anchor_ratio: false,
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_kubectl_reads_is_read() {
        let comments = "# a licence\n".repeat(500);
        for text in [
            "a: 0\na: [1]",
            r#"{"a": 0, "a": [1]}"#,
            "{a: [1]}",
            "---\n---\na: [1]\n---\n# nothing\n",
            &format!("{comments}a:\n{comments}- 1\n{comments}"),
        ] {
            assert_eq!(documents(text), Ok(vec![json!({"a": [1]})]), "{text}");
        }
    }

    #[test]
    fn an_error_has_a_line_and_names_no_option_of_the_parser() {
        let bomb = (1..12).fold("a0: &a0 [x]\n".to_owned(), |text, n| {
            text + &format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","))
        });
        for (text, start) in [
            ("a: 1\nb: ]", "invalid YAML at line 2"),
            ("{\n\"a\": ", "invalid JSON at line 2"),
            ("a: .inf", "invalid YAML at line 1"),
            (&bomb, "at line"),
            (&"[".repeat(200), "invalid YAML"),
        ] {
            let error = documents(text).unwrap_err().to_string();
            assert!(error.starts_with(start) && !error.contains('_') && !error.contains("Policy"), "{error}");
        }
    }
}
