//! YAML and JSON files, as kubectl reads them.

use serde_json::Value;

use crate::text::printable;

/// Every document that is neither null nor empty. The error gives a position, and never a snippet.
pub fn documents(text: &str) -> Result<Vec<Value>, String> {
    let text = text.trim_start_matches('\u{feff}');
    // A JSON stream needs no separators. What only looks like one may still be flow-style YAML.
    let as_json = text
        .trim_start()
        .starts_with('{')
        .then(|| serde_json::Deserializer::from_str(text).into_iter().collect());
    let mut documents: Vec<Value> = match as_json {
        Some(Ok(documents)) => documents,
        Some(Err::<_, serde_json::Error>(error)) => {
            from_yaml(text).map_err(|_| format!("invalid JSON: {error}"))?
        }
        None => from_yaml(text)?,
    };
    documents.retain(|document| {
        !document.is_null() && document.as_object().is_none_or(|fields| !fields.is_empty())
    });
    Ok(documents)
}

fn from_yaml(text: &str) -> Result<Vec<Value>, String> {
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
    documents.map_err(|error| format!("invalid YAML: {}", printable(&error.to_string(), 200)))
}
