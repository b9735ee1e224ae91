//! YAML and JSON files, as kubectl reads them.

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
use serde_json::Value;

use crate::message::printable;

/// It gives a position, and never a snippet.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidFile {
    #[error("it is not valid UTF-8 or UTF-16")]
    Encoding,
    #[error("invalid JSON: {0}")]
    Json(String),
    #[error("invalid YAML: {0}")]
    Yaml(String),
}

/// UTF-8, or the UTF-16 that PowerShell's `>` writes. Also says whether any bytes were malformed.
pub fn decode_lossy(bytes: &[u8]) -> (std::borrow::Cow<'_, str>, bool) {
    // A byte-order mark overrides this, which is YAML's own rule for files that have none.
    let encoding = match bytes {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, _, is_malformed) = encoding.decode(bytes);
    (text, is_malformed)
}

pub fn decode(bytes: &[u8]) -> Result<String, InvalidFile> {
    let (text, is_malformed) = decode_lossy(bytes);
    if is_malformed { Err(InvalidFile::Encoding) } else { Ok(text.into_owned()) }
}

/// Every document that is neither null nor empty.
pub fn documents(text: &str) -> Result<Vec<Value>, InvalidFile> {
    let text = text.trim_start_matches('\u{feff}');
    // A JSON stream needs no separators. What only looks like one may still be flow-style YAML.
    let as_json = text
        .trim_start()
        .starts_with('{')
        .then(|| serde_json::Deserializer::from_str(text).into_iter().collect());
    let mut documents: Vec<Value> = match as_json {
        Some(Ok(documents)) => documents,
        Some(Err::<_, serde_json::Error>(error)) => {
            from_yaml(text).map_err(|_| InvalidFile::Json(error.to_string()))?
        }
        None => from_yaml(text)?,
    };
    documents.retain(|document| {
        !document.is_null() && document.as_object().is_none_or(|fields| !fields.is_empty())
    });
    Ok(documents)
}

fn from_yaml(text: &str) -> Result<Vec<Value>, InvalidFile> {
    // Limits grow with the text, so that a big file passes and an alias bomb does not.
    let size = text.len() + 100_000;
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: 128,
            max_documents: size,
            max_nodes: size,
            max_events: size * 2,
            max_total_scalar_bytes: size * 4,
            max_reader_input_bytes: None,
        },
    };
    let documents = serde_saphyr::from_multiple_with_options(text, options);
    documents.map_err(|error| InvalidFile::Yaml(printable(&error.to_string(), 200)))
}
