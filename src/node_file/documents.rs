//! JSON and YAML, one document at a time.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use anyhow::{Result, ensure};
use serde::de::{DeserializeSeed, IgnoredAny};
use serde_saphyr::DuplicateKeyPolicy;

use super::collector::Collector;
use super::fields::DocumentReader;
use super::images::Images;
use super::lines::{HEAD_BYTES, MAX_PART_BYTES};
use super::terminal;
use crate::k8s::yaml::{self, InvalidFile};

const COMMENT: &str = "has a comment, which JSON does not allow: remove it";

pub fn read(text: impl BufRead, nodes: &mut Collector) -> Result<()> {
    let mut splitter = Splitter::new(text);
    while !splitter.is_at_end {
        let lines_before = splitter.start_document();
        let mut head = Vec::new();
        splitter.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        if !splitter.has_content && head.len() < HEAD_BYTES as usize {
            continue;
        }
        let syntax = syntax_of(&head);
        if let Syntax::FlowYamlOrBadJson(error) = &syntax {
            // As YAML it would parse, with the comment as part of a key.
            ensure!(!is_at_comment(&head, error), "line {} {COMMENT}", lines_before + error.line() as u64);
        }
        let mut reader = DocumentReader::new(nodes, matches!(syntax, Syntax::Json));
        let input = BufReader::new(Cursor::new(head).chain(&mut splitter));
        let outcome = match syntax {
            Syntax::Json => {
                read_json(input, &mut reader).map_err(|error| InvalidFile::json(&error, lines_before))
            }
            Syntax::Yaml => {
                read_yaml(input, &mut reader).map_err(|error| InvalidFile::yaml(&error, lines_before))
            }
            Syntax::FlowYamlOrBadJson(error) => {
                let as_yaml = read_yaml(input, &mut reader);
                // It is far more often damaged JSON.
                reader.failure = None;
                as_yaml.map_err(|_| InvalidFile::json(&error, lines_before))
            }
        };
        // The parsers know neither of these causes, and report only that they were stopped.
        if let Some(cause) = splitter.failure.take().map(Into::into).or(reader.failure) {
            return Err(cause);
        }
        outcome?;
    }
    Ok(())
}

enum Syntax {
    Json,
    Yaml,
    FlowYamlOrBadJson(serde_json::Error),
}

fn syntax_of(head: &[u8]) -> Syntax {
    if !matches!(head.trim_ascii_start().first(), Some(b'{' | b'[')) {
        return Syntax::Yaml;
    }
    let mut values = serde_json::Deserializer::from_slice(head).into_iter::<IgnoredAny>();
    match values.find_map(Result::err) {
        Some(error) if !error.is_eof() => Syntax::FlowYamlOrBadJson(error),
        _ => Syntax::Json,
    }
}

fn is_at_comment(head: &[u8], error: &serde_json::Error) -> bool {
    let line = head.split(|byte| *byte == b'\n').nth(error.line().saturating_sub(1)).unwrap_or_default();
    line.get(error.column().saturating_sub(1)) == Some(&b'/')
}

/// JSON values need nothing between them.
fn read_json(input: impl Read, reader: &mut DocumentReader) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_reader(input);
    loop {
        reader.deserialize(&mut parser)?;
        match parser.end() {
            Err(error) if error.is_syntax() => {}
            end => return end,
        }
    }
}

fn read_yaml(input: impl Read, reader: &mut DocumentReader) -> Result<(), serde_saphyr::Error> {
    let mut options = yaml::options(u32::MAX as usize, u32::MAX as usize);
    // To let the last value win, the parser would have to hold the whole list.
    options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
    serde_saphyr::with_deserializer_from_reader_with_options(input, options, |parser| {
        reader.deserialize(parser)
    })
}

/// Ends at each `---`, because the YAML parser streams only a single document. It also drops prompts and images.
struct Splitter<R> {
    text: R,
    part: Cursor<Vec<u8>>,
    is_mid_line: bool,
    lines: u64,
    /// The document has more than comments and directives.
    has_content: bool,
    /// `part` is the first line of the next document.
    is_between_documents: bool,
    is_at_end: bool,
    images: Images,
    failure: Option<io::Error>,
}

impl<R: BufRead> Splitter<R> {
    fn new(text: R) -> Self {
        Self {
            text,
            part: Cursor::default(),
            is_mid_line: false,
            lines: 0,
            has_content: false,
            is_between_documents: false,
            is_at_end: false,
            images: Images::default(),
            failure: None,
        }
    }

    /// Returns how many lines came before it.
    fn start_document(&mut self) -> u64 {
        self.is_between_documents = false;
        self.has_content = is_content(self.part.get_ref());
        self.lines.saturating_sub(1)
    }

    fn next_part(&mut self) -> io::Result<()> {
        let mut part = std::mem::take(self.part.get_mut());
        part.clear();
        self.is_at_end = self.text.by_ref().take(MAX_PART_BYTES as u64).read_until(b'\n', &mut part)? == 0;
        let starts_line = !self.is_mid_line;
        self.is_mid_line = !part.ends_with(b"\n");
        if starts_line {
            self.lines += 1;
            check_line(self.lines, &part, self.has_content)?;
            // An empty line keeps the numbers in messages right.
            if self.images.can_skip(&part) && !self.is_mid_line {
                part.splice(.., *b"\n");
            }
            if !part.starts_with(b" ") && terminal::is_outside_document(&String::from_utf8_lossy(&part)) {
                part = b"\n".into();
            }
            if part.trim_ascii_end() == b"..." {
                part = b"---\n".into();
            }
            let is_separator = part
                .strip_prefix(b"---")
                .is_some_and(|rest| rest.first().is_none_or(u8::is_ascii_whitespace));
            self.is_between_documents = is_separator && self.has_content;
            if is_separator && part.trim_ascii_end() == b"---" && self.is_between_documents {
                part = b"\n".into();
            }
            self.has_content |= is_content(&part);
        }
        self.part = Cursor::new(part);
        Ok(())
    }
}

/// Either would change what the rest means, and the parsers would then name something else.
fn check_line(number: u64, line: &[u8], is_inside: bool) -> io::Result<()> {
    const NO_BREAK_SPACE: &[u8] = "\u{a0}".as_bytes();
    let text = line.trim_ascii_start();
    let key = text.strip_prefix(b"- ").unwrap_or(text);
    let after_key =
        &key[key.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"-\"".contains(byte)).count()..];
    // Further in, it could be the text of an annotation.
    let is_comment = !is_inside && (text.starts_with(b"//") || text.starts_with(b"/*"));
    let cause = match after_key.strip_prefix(b":").unwrap_or(after_key).starts_with(NO_BREAK_SPACE) {
        true if line.len() - text.len() <= 6 => {
            "has a no-break space, as text from a web page does: replace each with a space"
        }
        _ if is_comment => COMMENT,
        _ => return Ok(()),
    };
    Err(io::Error::other(format!("line {number} {cause}")))
}

fn is_content(line: &[u8]) -> bool {
    let line = line.strip_prefix(b"---").unwrap_or(line);
    !matches!(line.trim_ascii_start().first(), None | Some(b'#' | b'%'))
}

impl<R: BufRead> Read for Splitter<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.is_between_documents && !self.is_at_end && self.part.fill_buf()?.is_empty() {
            self.next_part().inspect_err(|error| self.failure = Some(io::Error::other(error.to_string())))?;
        }
        if self.is_between_documents { Ok(0) } else { self.part.read(buffer) }
    }
}
