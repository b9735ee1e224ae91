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
    let plain = text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    plain && !text.is_empty() && !text.starts_with('-') && !text.ends_with('-')
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(f, "{}/", self.namespace)?;
        }
        f.write_str(&self.name)
    }
}
