//! How much a payload may hold. Each file is measured before it is built. No I/O.
//!
//! Bytes do not bound memory: three of them make a value, and an alias repeats any number of values.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::k8s::yaml::{self, InvalidFile};

const TOO_MANY_VALUES: &str = "with it, the payload holds more than 500,000 values";

/// What is left for the payload's remaining files.
pub(super) struct Budget {
    values: usize,
    /// Each takes over 600 bytes, however little it holds.
    maps: usize,
    objects: usize,
}

impl Budget {
    pub fn new() -> Self {
        // So many objects that an inventory of two releases fits in a ConfigMap.
        Self { values: 500_000, maps: 200_000, objects: 4000 }
    }

    pub fn parse(&mut self, text: &str) -> Result<Vec<Value>> {
        ensure!(text.len() <= 8 << 20, "it exceeds 8 MiB: split it");
        // The parser counts keys too.
        let max_nodes = self.values * 2 + 1;
        let sizes: Vec<Size> = match yaml::documents_as(text, max_nodes) {
            Err(InvalidFile::TooLarge { .. }) => bail!("{TOO_MANY_VALUES}, or it nests too deeply"),
            sizes => sizes?,
        };
        let size = sizes.into_iter().fold(Size::default(), Size::plus);
        self.values = self.values.checked_sub(size.values).context(TOO_MANY_VALUES)?;
        self.maps =
            self.maps.checked_sub(size.maps).context("with it, the payload holds more than 200,000 maps")?;
        Ok(yaml::documents_within(text, max_nodes)?)
    }

    pub fn count_object(&mut self) -> Result<()> {
        self.objects =
            self.objects.checked_sub(1).context("with it, the payload holds more than 4,000 objects")?;
        Ok(())
    }
}

/// A document, of which nothing is kept but its size.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    maps: usize,
}

impl Size {
    const ONE: Self = Self { values: 1, maps: 0 };

    fn plus(self, other: Self) -> Self {
        Self { values: self.values + other.values, maps: self.maps + other.maps }
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::ONE)
    }
}

impl<'de> Visitor<'de> for Size {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    /// An alias repeats a long string for a few bytes.
    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self { values: 1 + text.len() / 256, maps: 0 })
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self = self.plus(item);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        self.maps += 1;
        while let Some((IgnoredAny, value)) = fields.next_entry()? {
            self = self.plus(value);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_maps_are_counted_alike_in_yaml_and_json() {
        for text in ["a: [1, 2.5, ~]\nb: {c: true}", r#"{"a": [1, 2.5, null], "b": {"c": true}}"#] {
            let parse =
                |values, maps| Budget { values, maps, objects: 0 }.parse(text).map_err(|e| e.to_string());
            assert!(parse(7, 2).is_ok());
            assert!(parse(6, 2).unwrap_err().contains("500,000 values"));
            assert!(parse(1, 2).unwrap_err().contains("500,000 values"));
            assert!(parse(7, 1).unwrap_err().contains("200,000 maps"));
        }
    }
}
