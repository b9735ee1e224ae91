//! Label selectors, in kubectl's syntax. kube can evaluate them but not parse them.

use std::collections::BTreeMap;

use super::Key;
use crate::text::quote;

#[derive(Clone, Debug, PartialEq)]
pub struct Requirement {
    pub key: String,
    /// The label must have one of these values. With `None`, any.
    pub values: Option<Vec<String>>,
    pub negated: bool,
}

/// All requirements must hold. Keys and values hold only letters, digits and `-_./`.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector(pub Vec<Requirement>);

impl Selector {
    /// `None` for an empty selector, whose meaning is the caller's to choose.
    pub fn parse(text: &str) -> Result<Option<Self>, String> {
        if text.trim().is_empty() {
            return Ok(None);
        }
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let parse = |term: &str| {
            requirement(term.trim())
                .ok_or_else(|| format!("{} is not a label requirement", quote(term.trim())))
        };
        terms.map(parse).collect::<Result<_, _>>().map(|requirements| Some(Self(requirements)))
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|Requirement { key, values, negated }| {
            let found = labels
                .get(key)
                .is_some_and(|value| values.as_ref().is_none_or(|values| values.contains(value)));
            found != *negated
        })
    }

    pub fn is_label_value(text: &str) -> bool {
        let inner = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        inner && text.len() <= 63 && text.trim_matches(['-', '_', '.']) == text
    }

    pub fn is_label_key(text: &str) -> bool {
        let (prefix, name) = text.split_once('/').unwrap_or(("none", text));
        Key::is_name(prefix) && !name.is_empty() && Self::is_label_value(name)
    }
}

fn requirement(term: &str) -> Option<Requirement> {
    let (key, values, negated) = if let Some((head, set)) = term.split_once('(') {
        let (key, operator) = head.trim_end().rsplit_once(char::is_whitespace)?;
        let set = set
            .strip_suffix(')')
            .filter(|set| !set.trim().is_empty() && ["in", "notin"].contains(&operator))?;
        (key, Some(set.split(',').collect()), operator == "notin")
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Some(vec![value]), true)
    } else if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
        (key, Some(vec![value]), false)
    } else {
        (term.strip_prefix('!').unwrap_or(term), None, term.starts_with('!'))
    };
    let values: Option<Vec<String>> =
        values.map(|values| values.iter().map(|value| value.trim().to_owned()).collect());
    let valid = Selector::is_label_key(key.trim())
        && values.iter().flatten().all(|value| Selector::is_label_value(value));
    valid.then(|| Requirement { key: key.trim().to_owned(), values, negated })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operator_means_what_it_does_to_kubectl() {
        let labels =
            BTreeMap::from([("type".into(), "virtual".into()), ("a.io/empty".into(), String::new())]);
        let matches = |text| Selector::parse(text).unwrap().unwrap().matches(&labels);
        for text in [
            "type=virtual",
            " type == virtual ",
            "type",
            "!x",
            "x!=y",
            "a.io/empty=",
            "type in (a, virtual),x notin (b)",
        ] {
            assert!(matches(text), "{text}");
        }
        for text in ["type!=virtual", "x", "!type", "x=", "type notin(a,virtual)", "type,x"] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in [
            "=",
            "a=b=c",
            "a,",
            ",",
            "a in b",
            "a in ()",
            "a in (b",
            "a b",
            "a='b'",
            "!a=b",
            "a>1",
            "/a",
            "a=b\"||true",
        ] {
            assert!(Selector::parse(text).is_err(), "{text}");
        }
        assert_eq!(Selector::parse(" "), Ok(None));
    }
}
