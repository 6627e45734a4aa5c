//! The snapshot file. Every later release must read every version that was released.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tideline_cloudprovider::{GroupDetails, LaunchFailure, NodeGroup, Price};

use super::autoscaler::selects_groups;
use super::{Capture, stream};
use crate::files::scheduler_config::SchedulerConfig;
use crate::flags::{Invocation, portable_flags};

pub(super) const KIND: &str = "TidelineSnapshot";
const VERSION: u32 = 1;

/// The cloud's answers to what a planner may ask besides the groups.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CloudFacts {
    pub on_demand_prices: Vec<Price>,
    pub spot_prices: Vec<Price>,
    /// By group.
    pub launch_failures: BTreeMap<String, LaunchFailure>,
    pub refreshing_groups: BTreeSet<String>,
    /// By group.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<String, GroupDetails>,
}

/// All but the `items`, which follow one to a line.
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
    /// The planner's memory, which has a version of its own.
    state: Option<String>,
    /// From `--scheduler-config-file`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    scheduler: Option<Value>,
}

/// What a file is, by the `kind` of its documents.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    Snapshot,
    /// Manifests may have been added to it.
    SnapshotAndMore,
    Other,
}

impl FileKind {
    /// A file that cannot be parsed is no snapshot. A pipe is none either, since asking would use it up.
    pub fn of(path: &Path) -> Self {
        #[derive(Deserialize)]
        struct Document {
            kind: Option<String>,
        }
        let documents =
            if path.is_file() { stream::documents::<Document>(path).unwrap_or_default() } else { Vec::new() };
        match documents.iter().any(|document| document.kind.as_deref() == Some(KIND)) {
            true if documents.len() == 1 => Self::Snapshot,
            true => Self::SnapshotAndMore,
            false => Self::Other,
        }
    }
}

pub struct SnapshotWriter<W> {
    pub out: W,
    is_empty: bool,
}

impl<W: Write> SnapshotWriter<W> {
    /// Writes all of the capture but its objects.
    pub fn begin(capture: &Capture, invocation: &Invocation, mut out: W) -> Result<Self> {
        let header = serde_json::to_string(&Header {
            kind: KIND.into(),
            version: VERSION,
            taken_at: capture.at.timestamp(),
            // The groups are in it, with their bounds.
            flags: portable_flags(invocation.flags())?.into_iter().filter(|flag| !selects_groups(flag)).collect(),
            groups: capture.groups.clone(),
            cloud: capture.cloud.clone(),
            state: capture.memory.clone(),
            scheduler: capture.scheduler.document.clone(),
        })?;
        write!(out, "{},\"items\":[", &header[..header.len() - 1])?;
        Ok(Self { out, is_empty: true })
    }

    pub fn add(&mut self, capture: &Capture) -> Result<()> {
        for object in capture.objects.values() {
            write!(self.out, "{}\n{}", if std::mem::take(&mut self.is_empty) { "" } else { "," }, object.get())?;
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
    pub fn save(&self, invocation: &Invocation, out: &mut dyn Write) -> Result<()> {
        let mut writer = SnapshotWriter::begin(self, invocation, out)?;
        writer.add(self)?;
        writer.end().map(drop)
    }

    /// Returns its flags.
    pub(super) fn restore(&mut self, header: Map<String, Value>) -> Result<Vec<String>> {
        let header = Value::from(header);
        ensure!(header["version"].is_u64(), "the snapshot's `version` must be a whole number, such as {VERSION}");
        ensure!(
            header["version"] == VERSION,
            "the snapshot has format version {}, and this release reads version {VERSION}; use a newer Tideline",
            header["version"]
        );
        let header: Header = serde_path_to_error::deserialize(header)?;
        (self.at, self.groups, self.cloud, self.memory) =
            (header.taken_at.into(), header.groups, header.cloud, header.state);
        self.scheduler =
            header.scheduler.as_ref().map(SchedulerConfig::of).transpose().context("scheduler")?.unwrap_or_default();
        Ok(portable_flags(&header.flags)?)
    }
}
