//! The autoscaler's own ConfigMaps among the files: the priority expander's, and the one with what Tideline remembers.
//!
//! A tenant can make a ConfigMap of the same name or with the same key. The controller reads only those in its own
//! namespace, and which that is, is known only once the flags are.

use anyhow::{Result, bail};
use serde_json::Value;
use tideline_core::model::{Key, Kind, MEMORY_KEY, PRIORITIES_CONFIG_MAP};
use tideline_core::text::some_of;

use super::{Capture, Stored};

#[derive(Default)]
pub(super) struct OwnConfig(Vec<ConfigMap>);

struct ConfigMap {
    stored: Stored,
    memory: Option<String>,
    /// It holds in any namespace, since the user wrote it or a snapshot chose it.
    is_trusted: bool,
}

impl OwnConfig {
    pub fn wants(config_map: &Value) -> bool {
        config_map["data"][MEMORY_KEY].is_string() || config_map["metadata"]["name"] == PRIORITIES_CONFIG_MAP
    }

    pub fn take(&mut self, config_map: Value, is_trusted: bool) -> Result<()> {
        let memory = config_map["data"][MEMORY_KEY].as_str().map(Into::into);
        // An object from a cluster always names its namespace.
        let is_trusted = is_trusted || config_map["metadata"]["namespace"].is_null();
        self.0.push(ConfigMap { stored: Stored::new(Kind::Priorities, &config_map)?, memory, is_trusted });
        Ok(())
    }

    /// Of several that may hold, the last does.
    pub fn add_to(self, capture: &mut Capture, own_namespace: &str) -> Result<()> {
        let mut foreign = Vec::<Key>::new();
        for ConfigMap { stored, memory, is_trusted } in self.0 {
            if !is_trusted && stored.decoded.key.namespace != own_namespace {
                foreign.push(stored.decoded.key);
            } else if let Some(problem) = stored.problem() {
                bail!(problem);
            } else if memory.is_some() {
                capture.memory = memory;
            } else {
                capture.objects.retain(|(kind, _), _| *kind != Kind::Priorities);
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
