//! The key `tideline-summary` of the status ConfigMap, which `tideline status` shows.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tideline_core::explain::Summary;

pub const SUMMARY_KEY: &str = "tideline-summary";
pub const VERSION: u32 = 1;
pub(super) const MAX_BYTES: usize = 16 * 1024;

/// Who wrote the summary, and when. Every version of the format has these fields.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Header {
    pub version: u32,
    pub written_at: Timestamp,
    /// The version of Tideline.
    pub release: String,
    /// The name under which the writer holds the Lease, and the Lease's name. Without an election there is neither.
    pub identity: Option<String>,
    pub lease: Option<String>,
    pub scan_interval_seconds: u64,
    /// When the groups under `tideline-groups` were last listed. That key changes only when they do.
    pub groups_read_at: Option<Timestamp>,
    /// The writer has stopped leading of its own accord, and this was its last write.
    pub has_stopped: bool,
}

/// The whole value of the key.
#[derive(Serialize, Deserialize)]
pub struct PublishedSummary {
    #[serde(flatten)]
    pub header: Header,
    pub summary: Summary,
}

impl PublishedSummary {
    /// Returns the JSON. If that would be too large, the longest lists lose their last entries.
    pub fn encode(mut self) -> String {
        loop {
            let text = serde_json::to_string(&self).unwrap_or_default();
            if text.len() <= MAX_BYTES || !self.summary.drop_an_entry() {
                return text;
            }
        }
    }

    pub fn decode(text: &str) -> Result<Self> {
        let damaged = || format!("the key {SUMMARY_KEY} is damaged; a running Tideline rewrites it within a minute");
        let Header { version, release, .. } = serde_json::from_str(text).with_context(damaged)?;
        ensure!(
            version <= VERSION,
            "Tideline {release} writes its summary in format version {version}, and this release reads version \
             {VERSION}; use a newer `tideline` command"
        );
        serde_json::from_str(text).with_context(damaged)
    }
}
