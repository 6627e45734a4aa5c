//! Reads an object down to a fixed depth.
//!
//! A few fields, such as the parameters of a ResourceClaim, can hold any JSON that a tenant writes. No decision reads
//! them, and they must not keep the rest of the cluster from being read.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// An object of this depth is still within the JSON parser's own limit when it is inside a list.
pub(super) const MAX_DEPTH: usize = 120;

/// A value with null in place of whatever lay deeper than [`MAX_DEPTH`].
pub(super) struct Shallow {
    pub value: Value,
    /// Something was replaced by null.
    pub is_cut: bool,
}

impl<'de> Deserialize<'de> for Shallow {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let is_cut = Cell::new(false);
        let value = DepthLimited { left: MAX_DEPTH, is_cut: &is_cut }.deserialize(deserializer)?;
        Ok(Self { value, is_cut: is_cut.get() })
    }
}

/// Reads an object from the API server, which passes free-form fields on as they were written. A part that no `Value`
/// can hold, such as the number `1e999`, becomes null.
pub fn object_from_server(json: &[u8]) -> Value {
    fn read(json: &[u8], left: usize) -> Value {
        let levels = DepthLimited { left, is_cut: &Cell::new(false) };
        levels.deserialize(&mut serde_json::Deserializer::from_slice(json)).unwrap_or_else(|_| {
            let read_part = |part: &RawValue| read(part.get().as_bytes(), left - 1);
            if left == 0 {
                Value::Null
            } else if let Ok(fields) = serde_json::from_slice::<BTreeMap<String, &RawValue>>(json) {
                fields.into_iter().map(|(key, field)| (key, read_part(field))).collect()
            } else if let Ok(items) = serde_json::from_slice::<Vec<&RawValue>>(json) {
                items.into_iter().map(read_part).collect()
            } else {
                Value::Null
            }
        })
    }
    read(json, MAX_DEPTH)
}

/// Deserializes a value with at most `left` more levels of nesting, and sets `is_cut` if it had more.
#[derive(Clone, Copy)]
struct DepthLimited<'c> {
    left: usize,
    is_cut: &'c Cell<bool>,
}

impl DepthLimited<'_> {
    fn one_level_down(self) -> Self {
        Self { left: self.left - 1, ..self }
    }
}

impl<'de> DeserializeSeed<'de> for DepthLimited<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.left > 0 {
            return deserializer.deserialize_any(self);
        }
        self.is_cut.set(true);
        IgnoredAny::deserialize(deserializer).map(|_| Value::Null)
    }
}

impl<'de> Visitor<'de> for DepthLimited<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self.one_level_down()).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = fields.next_key()? {
            object.insert(key, fields.next_value_seed(self.one_level_down())?);
        }
        Ok(object.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_part_that_cannot_be_held_costs_only_itself() {
        let deep = "[".repeat(5000) + &"]".repeat(5000);
        let json = format!(r#"{{"deep": {deep}, "odd": [1e999, "\ud800", {{"\ud800": 1}}, 2.5], "name": "a"}}"#);
        let object = object_from_server(json.as_bytes());
        assert_eq!((&object["name"], &object["odd"]), (&json!("a"), &json!([null, null, null, 2.5])));
        assert_eq!(object["deep"].to_string().matches('[').count(), MAX_DEPTH - 1);
    }
}
