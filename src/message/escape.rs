//! Other people's text, made safe to show.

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
}
