//! Picks the autoscaler's own ConfigMaps from the files: the priority expander's, the controls, and the one with the
//! saved state.
//!
//! A tenant can make a ConfigMap of the same name or with the same key. The controller reads only those in its own
//! namespace, and that namespace is not known until all files have been read, because the files can bring flags.

use anyhow::{Result, bail};
use serde_json::Value;
use tideline_core::model::{Key, Kind, Resource, SAVED_STATE_KEY};
use tideline_core::text::some_of;

use super::contents::Capture;
use super::stored::Stored;

/// The ConfigMaps that may be the autoscaler's own, in the order of the files.
#[derive(Default)]
pub(super) struct OwnConfig(Vec<ConfigMap>);

struct ConfigMap {
    stored: Stored,
    saved_state: Option<String>,
    /// The ConfigMap counts in any namespace, because the user wrote it or a snapshot chose it.
    is_trusted: bool,
}

impl OwnConfig {
    pub fn wants(config_map: &Value) -> bool {
        config_map["data"][SAVED_STATE_KEY].is_string() || kind_of(config_map).is_some()
    }

    pub fn add(&mut self, config_map: Value, is_trusted: bool) -> Result<()> {
        let saved_state = config_map["data"][SAVED_STATE_KEY].as_str().map(Into::into);
        // An object from a cluster always names its namespace, so the user wrote one that does not.
        let is_trusted = is_trusted || config_map["metadata"]["namespace"].is_null();
        let kind = kind_of(&config_map).unwrap_or(Kind::Priorities);
        self.0.push(ConfigMap { stored: Stored::new(kind, &config_map)?, saved_state, is_trusted });
        Ok(())
    }

    /// Adds the ConfigMaps that are trusted or in `own_namespace`. A later one replaces an earlier one with the same
    /// purpose.
    pub fn add_to(self, capture: &mut Capture, own_namespace: &str) -> Result<()> {
        let mut foreign = Vec::<Key>::new();
        for ConfigMap { stored, saved_state, is_trusted } in self.0 {
            if !is_trusted && stored.decoded.key.namespace != own_namespace {
                foreign.push(stored.decoded.key);
            } else if let Some(problem) = stored.problem() {
                bail!(problem);
            } else if saved_state.is_some() {
                capture.saved_state = saved_state;
            } else {
                capture.objects.retain(|(kind, _), _| *kind != stored.decoded.kind);
                capture.put(stored);
            }
        }
        if !foreign.is_empty() {
            capture.notes.push(format!(
                "ConfigMap {} is not read, as the autoscaler's namespace is {own_namespace}; --namespace gives another",
                some_of(foreign.iter())
            ));
        }
        Ok(())
    }
}

fn kind_of(config_map: &Value) -> Option<Kind> {
    Resource::kind_of_config_map(config_map["metadata"]["name"].as_str()?)
}
