//! One JSON or YAML document of a file, with the objects in it.
//!
//! The items of a list are pruned as they stream in, so that a large dump is never held as one JSON tree.

use std::fmt;

use anyhow::Result;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use tideline_core::model::{Key, Kind, RESOURCES};

use super::autoscaler::Autoscaler;
use super::gaps::{Gaps, PodFacts};
use super::installation::PartialInstallation;
use super::omissions;
use super::own_config::OwnConfig;
use super::shallow::Shallow;
use super::stored::Stored;

#[derive(Default)]
pub(super) struct Document {
    /// The document's `items`, or its elements if it is an array.
    pub items: Option<Vec<Item>>,
    /// The document's other top-level fields.
    pub rest: Map<String, Value>,
    /// Something in `rest` was nested too deep to be read.
    pub is_cut: bool,
}

/// One value from a file, sorted by what the reader must do with it.
pub(super) enum Item {
    Object(Box<KnownObject>),
    /// The object is of a known kind, but has no usable name.
    Invalid(anyhow::Error),
    /// The reader must look at the whole value. It may be a nested list, a workload, one of the autoscaler's
    /// ConfigMaps, or a description from the cloud.
    Other(Value),
    /// No decision reads the object.
    Ignored,
}

/// An object of a kind that decisions read, with what the reader must know of it once its JSON tree is dropped.
pub(super) struct KnownObject {
    pub kind: Kind,
    pub key: Key,
    pub json: Box<RawValue>,
    /// Why the object could not be decoded.
    pub problem: Option<String>,
    /// Only the API server gives an object a `uid`, so it has accepted this one.
    pub has_uid: bool,
    /// The other kinds that a decision about this object depends on.
    pub needed_kinds: Vec<Kind>,
    pub pod: Option<PodFacts>,
    pub autoscaler: Option<Autoscaler>,
    /// A ReplicaSet shows one revision of its Deployment.
    pub revision: Option<PartialInstallation>,
}

impl Document {
    pub fn is_empty(&self) -> bool {
        self.items.is_none() && self.rest.is_empty()
    }
}

impl Item {
    pub fn of(value: Value) -> Self {
        let Some(kind_name) = value["kind"].as_str() else { return Self::Other(value) };
        if Gaps::wants(&value) || kind_name == "Deployment" || kind_name.ends_with("List") {
            return Self::Other(value);
        }
        match known_kind(kind_name, value["apiVersion"].as_str()) {
            Some(Kind::Priorities) if OwnConfig::wants(&value) => Self::Other(value),
            Some(Kind::Priorities) | None => Self::Ignored,
            Some(kind) => match KnownObject::new(kind, &value) {
                Ok(object) => Self::Object(Box::new(object)),
                Err(error) => Self::Invalid(error),
            },
        }
    }
}

/// Checks the API group too, if the object has one, because a custom resource may have the name of a built-in kind.
fn known_kind(kind_name: &str, api_version: Option<&str>) -> Option<Kind> {
    let api_group = api_version.map(|version| version.split_once('/').map_or("", |(group, _)| group));
    let resource = RESOURCES.iter().find(|resource| {
        resource.name == kind_name
            && api_group.is_none_or(|group| group == resource.api_group() || group == "extensions")
    });
    resource.map(|resource| resource.kind)
}

impl KnownObject {
    fn new(kind: Kind, value: &Value) -> Result<Self> {
        let stored = Stored::new(kind, value)?;
        Ok(Self {
            problem: stored.problem(),
            has_uid: value["metadata"]["uid"].is_string(),
            needed_kinds: omissions::kinds_needed_by(&stored.decoded),
            pod: PodFacts::of(&stored.decoded),
            autoscaler: if kind == Kind::Pod { Autoscaler::candidate_in(value) } else { None },
            revision: if kind == Kind::ReplicaSet { PartialInstallation::of(value) } else { None },
            kind,
            key: stored.decoded.key,
            json: stored.json,
        })
    }
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Shallow::deserialize(deserializer).map(|item| Self::of(item.value))
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Document {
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

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>()?;
        Ok(Self { items: Some(items), ..self })
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            match key.as_str() {
                "items" => self.items = Some(fields.next_value::<Option<_>>()?.unwrap_or_default()),
                _ => {
                    let Shallow { value, is_cut } = fields.next_value()?;
                    self.is_cut |= is_cut;
                    self.rest.insert(key, value);
                }
            }
        }
        Ok(self)
    }
}
