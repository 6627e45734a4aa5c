//! Reads `--scheduler-config-file`, which holds a KubeSchedulerConfiguration.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use tideline_core::decode::read_profile;
use tideline_core::model::SchedulerProfile;

use crate::files::source::Source;

/// The scheduler profile that Tideline simulates. The default is that of an unconfigured kube-scheduler.
#[derive(Clone, Default)]
pub struct SchedulerConfig {
    pub profile: SchedulerProfile,
    /// The parts of the file that the profile came from, which a snapshot saves. It is `None` if there was no file.
    pub document: Option<Value>,
    /// These name the parts of the configuration that Tideline does not simulate.
    pub warnings: Vec<String>,
}

impl SchedulerConfig {
    pub fn read(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let configuration = configuration_in(path).context("--scheduler-config-file")?;
        Self::of(&configuration).with_context(|| path.display().to_string()).context("--scheduler-config-file")
    }

    pub fn of(configuration: &Value) -> Result<Self> {
        let (profile, warnings) = read_profile(configuration).map_err(|why| anyhow!(why))?;
        // The other fields are left out because they may hold credentials.
        let document = json!({
            "apiVersion": configuration["apiVersion"],
            "kind": configuration["kind"],
            "profiles": configuration["profiles"],
        });
        let warnings = warnings.iter().map(|warning| format!("--scheduler-config-file: {warning}")).collect();
        Ok(Self { profile, document: Some(document), warnings })
    }

    /// Logs the warnings.
    pub fn with_warnings_logged(self) -> Self {
        for warning in &self.warnings {
            tracing::warn!("{warning}");
        }
        self
    }
}

/// Returns the file's first KubeSchedulerConfiguration, which may stand among other kinds. If there is none, it returns
/// the first document, for the decoder to reject.
fn configuration_in(path: &Path) -> Result<Value> {
    let documents = Source::read(path)?.documents()?.into_iter().map(|document| document.value);
    let first = documents.min_by_key(|document| document["kind"] != "KubeSchedulerConfiguration");
    first.with_context(|| format!("{} is empty", path.display()))
}
