//! `--scheduler-config-file`.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use tideline_core::decode::read_profile;
use tideline_core::model::SchedulerProfile;

use crate::files::source::Source;

#[derive(Clone, Default)]
pub struct SchedulerConfig {
    pub profile: SchedulerProfile,
    /// The parts that gave the profile, for a snapshot. `None` for an unconfigured scheduler.
    pub document: Option<Value>,
    pub warnings: Vec<String>,
}

impl SchedulerConfig {
    pub fn read(path: Option<&Path>) -> Result<Self> {
        let read = |path| Self::of(&configuration_in(path)?).with_context(|| path.display().to_string());
        Ok(path.map(read).transpose().context("--scheduler-config-file")?.unwrap_or_default())
    }

    pub fn of(whole: &Value) -> Result<Self> {
        let (profile, warnings) = read_profile(whole).map_err(|why| anyhow!(why))?;
        // The rest may hold credentials.
        let document = json!({"apiVersion": whole["apiVersion"], "kind": whole["kind"], "profiles": whole["profiles"]});
        let warnings = warnings.iter().map(|warning| format!("--scheduler-config-file: {warning}")).collect();
        Ok(Self { profile, document: Some(document), warnings })
    }

    /// Logs the warnings.
    pub fn announced(self) -> Self {
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self
    }
}

/// The scheduler reads the first document of a file. Other kinds may stand beside it.
fn configuration_in(path: &Path) -> Result<Value> {
    let documents = Source::read(path)?.documents()?.into_iter().map(|document| document.value);
    let first = documents.min_by_key(|document| document["kind"] != "KubeSchedulerConfiguration");
    first.with_context(|| format!("{} is empty", path.display()))
}
