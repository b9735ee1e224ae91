//! Other people's text, made safe to show, and the grammar of our own messages.

use std::fmt::Write;
use std::time::Duration;

/// Escapes whatever could move a cursor or fake a line, and cuts the result to `limit` bytes.
pub fn printable(text: &str, limit: usize) -> String {
    const ELLIPSIS: &str = "...";
    let mut shown = String::new();
    for c in text.chars() {
        let reorders_text =
            matches!(c, '\u{200e}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders_text {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
        if shown.len() > limit {
            shown.truncate(shown.floor_char_boundary(limit.saturating_sub(ELLIPSIS.len())));
            return shown + ELLIPSIS;
        }
    }
    shown
}

/// A value that someone typed, for a message about it.
pub fn quote(text: &str) -> String {
    format!("\"{}\"", printable(text, 120))
}

/// `1 node`, `2 nodes`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a, b, c and 4 more`, for `total` things of which the first few are named.
pub fn some_of(names: impl IntoIterator<Item = String>, total: usize) -> String {
    const MOST_NAMES: usize = 5;
    const MOST_BYTES: usize = 560;
    let mut shown: Vec<String> = Vec::new();
    for name in names.into_iter().take(MOST_NAMES) {
        if !shown.is_empty() && shown.iter().map(String::len).sum::<usize>() + name.len() > MOST_BYTES {
            break;
        }
        shown.push(name);
    }
    let mut list = shown.join(", ");
    if total > shown.len() {
        _ = write!(list, " and {} more", total - shown.len());
    }
    list
}

/// The SHA-256 of `bytes`, in hex. Unlike `DefaultHasher`, it is the same in every release.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex(ring::digest::digest(&ring::digest::SHA256, bytes.as_ref()).as_ref())
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// UTF-8, or the UTF-16 that PowerShell's `>` writes. A byte-order mark is dropped.
pub fn decode(bytes: &[u8]) -> anyhow::Result<String> {
    decode_with_mark(bytes).map(|text| text.strip_prefix('\u{feff}').map(Into::into).unwrap_or(text))
}

fn decode_with_mark(bytes: &[u8]) -> anyhow::Result<String> {
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => u16::from_be_bytes,
        _ => return Ok(String::from_utf8(bytes.to_vec())?),
    };
    let (pairs, []) = bytes.as_chunks() else { anyhow::bail!("its UTF-16 is cut off") };
    Ok(String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>())?)
}

/// A flag's value such as `60s`.
pub fn period(text: &str) -> Result<Duration, String> {
    let period = humantime::parse_duration(text).map_err(|error| format!("{error}"))?;
    let in_range = (Duration::from_secs(2)..=Duration::from_secs(24 * 3600)).contains(&period);
    in_range.then_some(period).ok_or("it must be between 2s and 24h".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_text() {
        assert_eq!(printable("a\n\u{1b}[2J\u{202e}é", 100), r"a\n\u{1b}[2J\u{202e}é");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(printable(&"é".repeat(100), 8), "éé...");
        assert_eq!(printable("12345678", 8), "12345678");
    }

    #[test]
    fn a_list_says_how_many_it_leaves_out() {
        assert_eq!(some_of(["a", "b"].map(String::from), 2), "a, b");
        assert_eq!(some_of(std::iter::repeat_n("a".to_owned(), 9), 40), "a, a, a, a, a and 35 more");
    }
}
