//! One element of a list, or one document, sorted by what the reader must do with it.

use anyhow::Result;
use serde_json::Value;
use serde_json::value::RawValue;
use tideline_core::model::{Key, Kind, RESOURCES};

use super::autoscaler::Autoscaler;
use super::gaps::{Gaps, PodFacts};
use super::installation::PartialInstallation;
use super::omissions;
use super::own_config::OwnConfig;
use super::pod_autoscalers::PodAutoscalers;
use super::stored::Stored;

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

impl Item {
    pub fn of(value: Value) -> Self {
        let Some(kind_name) = value["kind"].as_str() else { return Self::Other(value) };
        let is_pod_autoscaler = PodAutoscalers::kind_of(&value).is_some();
        if Gaps::wants(&value) || is_pod_autoscaler || kind_name == "Deployment" || kind_name.ends_with("List") {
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
