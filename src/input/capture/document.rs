//! One JSON or YAML document of a file, with the objects in it.
//!
//! The items of a list are pruned as they stream in, so that a large dump is never held as one JSON tree.

use std::fmt;
use std::marker::PhantomData;
use std::path::Path;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::item::Item;
use super::list_reading::{InParallel, InTurn, ListReading};
use super::shallow::Shallow;
use super::stream;

#[derive(Default)]
pub(super) struct Document {
    /// The document's `items`, or its elements if it is an array.
    pub items: Option<Vec<Item>>,
    /// The document's other top-level fields.
    pub rest: Map<String, Value>,
    /// Something in `rest` was nested too deep to be read.
    pub is_cut: bool,
}

impl Document {
    pub fn all_in(path: &Path) -> anyhow::Result<Vec<Self>> {
        stream::documents::<Parsed<InParallel>, Parsed<InTurn>, Self>(path)
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_none() && self.rest.is_empty()
    }
}

/// A document, with the [`ListReading`] that reads its `items`.
struct Parsed<L>(Document, PhantomData<L>);

impl<L> From<Parsed<L>> for Document {
    fn from(parsed: Parsed<L>) -> Self {
        parsed.0
    }
}

impl<L> stream::Append for Parsed<L> {
    fn append(&mut self, Self(next_part, _): Self) {
        self.0.items.get_or_insert_default().extend(next_part.items.into_iter().flatten());
        self.0.rest.extend(next_part.rest);
        self.0.is_cut |= next_part.is_cut;
    }
}

/// The value of `items`.
struct Items<L>(Vec<Item>, PhantomData<L>);

impl<'de, L: ListReading> Deserialize<'de> for Parsed<L> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Document::default(), PhantomData))
    }
}

impl<'de, L: ListReading> Visitor<'de> for Parsed<L> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("objects; save them with `kubectl get -o yaml` or `-o json`")
    }

    /// The default error would quote the whole file.
    fn visit_str<E: serde::de::Error>(self, _: &str) -> Result<Self, E> {
        Err(E::invalid_type(serde::de::Unexpected::Other("plain text"), &self))
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, elements: A) -> Result<Self, A::Error> {
        self.0.items = Some(L::read(elements)?);
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            match key.as_str() {
                "items" => {
                    let items: Option<Items<L>> = fields.next_value()?;
                    self.0.items = Some(items.map(|items| items.0).unwrap_or_default());
                }
                _ => {
                    let Shallow { value, is_cut } = fields.next_value()?;
                    self.0.is_cut |= is_cut;
                    self.0.rest.insert(key, value);
                }
            }
        }
        Ok(self)
    }
}

impl<'de, L: ListReading> Deserialize<'de> for Items<L> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new(), PhantomData))
    }
}

impl<'de, L: ListReading> Visitor<'de> for Items<L> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a sequence")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, elements: A) -> Result<Self, A::Error> {
        Ok(Self(L::read(elements)?, PhantomData))
    }
}
