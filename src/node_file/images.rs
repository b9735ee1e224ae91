//! Finds the lines of `status.images` in YAML. They are most of a Node, and the parser is slow.

#[derive(Clone, Copy, Default)]
pub enum Images {
    #[default]
    Outside,
    /// The key is indented by this much.
    AfterKey(usize),
    InFirstImage(usize),
    PastFirstName(usize),
}

impl Images {
    /// Whether the next line can be left out.
    ///
    /// That holds only for a line just as kubectl prints it, which cannot hide a node or end a string.
    /// The first name stays, so that any line that is kept continues a valid list.
    pub fn can_skip(&mut self, line: &[u8]) -> bool {
        let text = line.trim_ascii_start();
        let (indent, text) = (line.len() - text.len(), text.trim_ascii_end());
        let starts_image = |key| indent == key && text == b"- names:";
        let has_word_after =
            |key, start: &[u8]| indent == key + 2 && text.strip_prefix(start).is_some_and(is_word);
        let (next, can_skip) = match *self {
            _ if text == b"images:" => (Self::AfterKey(indent), false),
            Self::AfterKey(key) if starts_image(key) => (Self::InFirstImage(key), false),
            Self::InFirstImage(key) if has_word_after(key, b"- ") => (Self::PastFirstName(key), false),
            Self::PastFirstName(key)
                if starts_image(key) || has_word_after(key, b"- ") || has_word_after(key, b"sizeBytes: ") =>
            {
                (*self, true)
            }
            _ => (Self::Outside, false),
        };
        *self = next;
        can_skip
    }
}

/// An image's name or size. Nothing in it has a meaning in YAML.
fn is_word(text: &[u8]) -> bool {
    let is_plain =
        |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'/' | b':' | b'@' | b'_' | b'-');
    let ends = text.first().zip(text.last());
    ends.is_some_and(|(first, last)| first.is_ascii_alphanumeric() && *last != b':')
        && text.iter().all(is_plain)
}

#[test]
fn only_plain_lines_after_the_first_name_are_skipped() {
    let lines = [
        ("  - names:", false),
        ("  images:", false),
        ("  - names:", false),
        ("    - example.com/a@sha256:00", false),
        ("    - example.com/a:v1\r", true),
        ("    sizeBytes: 5", true),
        ("  - names:", true),
    ];
    for last in [
        "    - '<none>'",
        "    - &anchor a",
        "    - a\"",
        "    - metadata:",
        "    - kind: Node",
        "- a",
        "  nodeInfo:",
    ] {
        let mut images = Images::default();
        for (line, expected) in lines.into_iter().chain([(last, false), ("    - a", false)]) {
            assert_eq!(images.can_skip(line.as_bytes()), expected, "{line} with {last}");
        }
    }
}
