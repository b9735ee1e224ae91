//! Counts and lists in English.

use std::fmt::Write;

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_is_singular() {
        assert_eq!([0, 1, 2].map(|number| count(number, "node")), ["0 nodes", "1 node", "2 nodes"]);
    }

    #[test]
    fn a_list_says_how_many_it_leaves_out() {
        assert_eq!(some_of(["a", "b"].map(String::from), 2), "a, b");
        assert_eq!(some_of(std::iter::repeat_n("a".to_owned(), 9), 40), "a, a, a, a, a and 35 more");
    }
}
