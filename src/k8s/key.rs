//! The name of an object.

use std::fmt;

use kube::core::ObjectMeta;

/// `namespace` is empty for an object that has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn of(metadata: &ObjectMeta) -> Self {
        Self::new(metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default())
    }

    /// Reads `namespace/name`.
    pub fn parse(text: &str) -> Option<Self> {
        let (namespace, name) = text.split_once('/')?;
        (Self::is_namespace(namespace) && Self::is_name(name)).then(|| Self::new(namespace, name))
    }

    /// An RFC 1123 label.
    pub fn is_namespace(text: &str) -> bool {
        text.len() <= 63 && is_dns_part(text)
    }

    /// An RFC 1123 subdomain, as most kinds require.
    pub fn is_name(text: &str) -> bool {
        text.len() <= 253 && text.split('.').all(is_dns_part)
    }
}

fn is_dns_part(text: &str) -> bool {
    let has_valid_bytes =
        text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    has_valid_bytes && !text.is_empty() && !text.starts_with('-') && !text.ends_with('-')
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(f, "{}/", self.namespace)?;
        }
        f.write_str(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_needs_a_valid_namespace_and_name() {
        for (text, expected) in [
            ("ns/name", Some(Key::new("ns", "name"))),
            ("ns-1/a.b", Some(Key::new("ns-1", "a.b"))),
            ("name", None),
            ("/name", None),
            ("ns/", None),
            ("a.b/name", None),
            ("ns/a/b", None),
        ] {
            assert_eq!(Key::parse(text), expected, "{text}");
        }
    }

    #[test]
    fn names_follow_rfc_1123() {
        for (text, is_namespace, is_name) in [
            ("a-1", true, true),
            ("a.b", false, true),
            ("", false, false),
            ("-a", false, false),
            ("a-", false, false),
            ("a..b", false, false),
            ("a_b", false, false),
            ("A", false, false),
        ] {
            assert_eq!(Key::is_namespace(text), is_namespace, "{text}");
            assert_eq!(Key::is_name(text), is_name, "{text}");
        }
    }

    #[test]
    fn names_have_a_maximum_length() {
        assert!(Key::is_namespace(&"a".repeat(63)));
        assert!(!Key::is_namespace(&"a".repeat(64)));
        assert!(Key::is_name(&"a".repeat(253)));
        assert!(!Key::is_name(&"a".repeat(254)));
    }

    #[test]
    fn a_key_shows_its_namespace_only_if_it_has_one() {
        let cluster_scoped = ObjectMeta { name: Some("a".into()), ..ObjectMeta::default() };
        assert_eq!(Key::of(&cluster_scoped).to_string(), "a");
        assert_eq!(Key::new("ns", "a").to_string(), "ns/a");
    }
}
