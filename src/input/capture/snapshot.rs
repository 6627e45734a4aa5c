//! Writes and reads the snapshot file. Every later release must read every version that was released.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tideline_cloudprovider::NodeGroup;

use super::autoscaler::selects_groups;
use super::contents::{Capture, CloudFacts};
use super::installation::Installation;
use super::stream;
use crate::files::scheduler_config::SchedulerConfig;
use crate::flags::{Invocation, portable_flags};

pub(super) const KIND: &str = "TidelineSnapshot";
const VERSION: u32 = 1;

/// Every field of a snapshot but `items`, which follows with one object on each line.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    kind: String,
    version: u32,
    taken_at: jiff::Timestamp,
    #[serde(default)]
    flags: Vec<String>,
    groups: Vec<NodeGroup>,
    #[serde(default)]
    cloud: CloudFacts,
    /// The planner's saved state, which has a version of its own.
    state: Option<String>,
    /// The configuration from `--scheduler-config-file`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    scheduler: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    installation: Option<Installation>,
}

/// What a file is, by the `kind` of its documents.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Snapshot,
    /// The file has a snapshot and other documents, such as manifests that the user appended.
    SnapshotAndMore,
    Other,
}

impl FileKind {
    /// A file that cannot be parsed is not a snapshot. Nor is a pipe, because reading it here would consume it.
    pub fn of(path: &Path) -> Self {
        #[derive(Deserialize)]
        struct Document {
            kind: Option<String>,
        }
        impl stream::Append for Document {
            fn append(&mut self, next_part: Self) {
                self.kind = self.kind.take().or(next_part.kind);
            }
        }
        let documents = if path.is_file() {
            stream::documents::<Document, Document, Document>(path).unwrap_or_default()
        } else {
            Vec::new()
        };
        if !documents.iter().any(|document| document.kind.as_deref() == Some(KIND)) {
            Self::Other
        } else if documents.len() == 1 {
            Self::Snapshot
        } else {
            Self::SnapshotAndMore
        }
    }
}

/// Writes a snapshot in pieces, so that the caller need not hold all objects at once.
pub struct SnapshotWriter<W> {
    pub out: W,
    is_empty: bool,
}

impl<W: Write> SnapshotWriter<W> {
    /// Writes everything in the capture except its objects.
    pub fn begin(capture: &Capture, invocation: &Invocation, mut out: W) -> Result<Self> {
        let header = serde_json::to_string(&Header {
            kind: KIND.into(),
            version: VERSION,
            taken_at: capture.at.timestamp(),
            // The flags that select groups are left out, because the snapshot holds the groups with their bounds.
            flags: portable_flags(invocation.flags())?.into_iter().filter(|flag| !selects_groups(flag)).collect(),
            groups: capture.groups.clone(),
            cloud: capture.cloud.clone(),
            state: capture.saved_state.clone(),
            scheduler: capture.scheduler.document.clone(),
            installation: capture.installation.clone(),
        })?;
        // The header's closing brace is dropped, so that `items` becomes its last field.
        write!(out, "{},\"items\":[", &header[..header.len() - 1])?;
        Ok(Self { out, is_empty: true })
    }

    /// Writes the capture's objects.
    pub fn add(&mut self, capture: &Capture) -> Result<()> {
        let pod_autoscalers = capture.pod_autoscalers.all().map(serde_json::value::to_raw_value);
        let pod_autoscalers = pod_autoscalers.collect::<Result<Vec<_>, _>>()?;
        for object in capture.objects.values().chain(&pod_autoscalers) {
            let separator = if self.is_empty { "" } else { "," };
            self.is_empty = false;
            write!(self.out, "{separator}\n{}", object.get())?;
        }
        Ok(())
    }

    pub fn end(mut self) -> Result<W> {
        writeln!(self.out, "\n]}}")?;
        self.out.flush()?;
        Ok(self.out)
    }
}

impl Capture {
    /// Writes the whole capture as a snapshot.
    pub fn save(&self, invocation: &Invocation, out: &mut dyn Write) -> Result<()> {
        let mut writer = SnapshotWriter::begin(self, invocation, out)?;
        writer.add(self)?;
        writer.end().map(drop)
    }

    /// Fills in the capture from a snapshot's header, and returns the snapshot's flags.
    pub(super) fn read_snapshot_header(&mut self, header: Map<String, Value>) -> Result<Vec<String>> {
        let header = Value::from(header);
        ensure!(header["version"].is_u64(), "the snapshot's `version` must be a whole number, such as {VERSION}");
        ensure!(
            header["version"] == VERSION,
            "the snapshot has format version {}, and this release reads version {VERSION}; use a newer Tideline",
            header["version"]
        );
        let header: Header = serde_path_to_error::deserialize(header)?;
        self.at = header.taken_at.into();
        self.groups = header.groups;
        self.cloud = header.cloud;
        self.recover_short_names();
        self.saved_state = header.state;
        ensure!(
            header.installation.as_ref().is_none_or(Installation::is_well_formed),
            "the snapshot's `installation` has a name or an image that is not valid; correct it, or remove the field"
        );
        self.installation = header.installation;
        self.scheduler = match &header.scheduler {
            Some(configuration) => SchedulerConfig::of(configuration).context("scheduler")?,
            None => SchedulerConfig::default(),
        };
        Ok(portable_flags(&header.flags)?)
    }
}
