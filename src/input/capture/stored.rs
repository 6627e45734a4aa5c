//! One Kubernetes object in the form in which a capture stores it.

use anyhow::{Context, Result};
use serde_json::Value;
use serde_json::value::RawValue;
use tideline_core::decode::{Decoded, decode, locate_problem, prune};
use tideline_core::model::{Kind, Resource};

/// An object that has been pruned to the fields that decisions read, both as one line of JSON and decoded.
pub struct Stored {
    pub(super) json: Box<RawValue>,
    pub decoded: Decoded,
}

impl Stored {
    /// Fails if the object has no name. For any other mistake in it, see [`Self::problem`].
    pub fn new(kind: Kind, object: &Value) -> Result<Self> {
        let resource = Resource::of(kind);
        let mut pruned = prune(kind, object);
        let name = pruned["metadata"]["name"].as_str().filter(|name| !name.is_empty());
        name.with_context(|| format!("a {} needs a `metadata.name`, as text", resource.name))?;
        pruned["kind"] = resource.name.into();
        pruned["apiVersion"] = resource.api_version.into();
        if let Some(metadata) = pruned["metadata"].as_object_mut() {
            let lacks_namespace =
                metadata.get("namespace").is_none_or(|namespace| namespace.is_null() || namespace == "");
            if !resource.namespaced {
                metadata.remove("namespace");
            } else if lacks_namespace {
                metadata.insert("namespace".into(), "default".into());
            }
        }
        let json = serde_json::value::to_raw_value(&pruned)?;
        Ok(Self { decoded: decode(kind, json.get().as_bytes())?, json })
    }

    /// If the object could not be decoded, returns a message that names the object and the field at fault.
    pub fn problem(&self) -> Option<String> {
        self.problem_for_kind(Resource::of(self.decoded.kind).name)
    }

    /// Like [`Self::problem`], for an object that was decoded as another kind than its own.
    pub(super) fn problem_for_kind(&self, kind_name: &str) -> Option<String> {
        // Finding the field decodes the object again, so it is done only when there is a problem.
        self.decoded.problem.as_ref()?;
        let problem = locate_problem(self.decoded.kind, self.json.get())?;
        Some(format!("{kind_name} {}: {problem}", self.decoded.key))
    }
}
