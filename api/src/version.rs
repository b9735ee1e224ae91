//! Kubernetes versions.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A bare `x.y.z`. Distributions' suffixes say nothing about compatibility, so there are none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    /// The `x`.
    pub major: u32,
    /// The `y`.
    pub minor: u32,
    /// The `z`.
    pub patch: u32,
}

/// The text is not a bare `x.y.z`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a version of the form x.y.z")]
#[non_exhaustive]
pub struct InvalidVersion;

impl Version {
    /// `major.minor.patch`.
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }

    /// The leading `x.y.z` of what a component reports, after an optional `v`.
    ///
    /// `0.0.0` is what an unstamped build reports, so it is no version.
    ///
    /// ```
    /// use plimsoll_api::Version;
    ///
    /// assert_eq!(Version::from_reported("v1.30.0-rc.1"), Some(Version::new(1, 30, 0)));
    /// assert_eq!(Version::from_reported("kwok-v0.8.0"), None);
    /// ```
    pub fn from_reported(text: &str) -> Option<Self> {
        let (version, _suffix) = Self::split(text.strip_prefix('v').unwrap_or(text))?;
        (version != Self::default()).then_some(version)
    }

    fn split(text: &str) -> Option<(Self, &str)> {
        let (major, rest) = leading_number(text)?;
        let (minor, rest) = leading_number(rest.strip_prefix('.')?)?;
        let (patch, rest) = leading_number(rest.strip_prefix('.')?)?;
        Some((Self { major, minor, patch }, rest))
    }
}

/// At most nine digits, which both a `u32` and the admission policy's CEL can hold.
fn leading_number(text: &str) -> Option<(u32, &str)> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (number, rest) = text.split_at(digits);
    (digits <= 9).then_some((number.parse().ok()?, rest))
}

impl FromStr for Version {
    type Err = InvalidVersion;

    fn from_str(text: &str) -> Result<Self, InvalidVersion> {
        match Self::split(text) {
            Some((version, "")) => Ok(version),
            _ => Err(InvalidVersion),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl JsonSchema for Version {
    fn schema_name() -> Cow<'static, str> {
        "Version".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": "^[0-9]{1,9}[.][0-9]{1,9}[.][0-9]{1,9}$"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_are_ignored() {
        for text in ["v1.30.4", "1.30.4", "v1.30.4-eks-1", "v1.30.4+k3s1", "v1.30.4-vk-N/A", "v1.030.4.9"] {
            assert_eq!(Version::from_reported(text), Some(Version::new(1, 30, 4)), "{text}");
        }
    }

    #[test]
    fn anything_else_is_unparsable() {
        for text in [
            "",
            "v",
            "fake",
            "v1.30",
            "vv1.30.0",
            " v1.30.0",
            "v0.0.0-master",
            "1.+3.0",
            "1.2.9999999999",
            "١.٢.٣",
        ] {
            assert_eq!(Version::from_reported(text), None, "{text}");
        }
    }

    #[test]
    fn order_is_numeric() {
        assert!("1.9.0".parse::<Version>().unwrap() < "1.100.10".parse().unwrap());
    }
}
