//! The snapshot file. Every later release must read every version that was released.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tideline_cloudprovider::{LaunchFailure, NodeGroup, Price};

use super::Capture;
use super::autoscaler::selects_groups;
use crate::cli::{Invocation, portable_flags};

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
}

/// All but the `items`, which follow one to a line.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head {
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
}

/// Judged by how it begins.
pub fn is_snapshot(path: &Path) -> bool {
    let mut start = Vec::new();
    let reader = std::fs::File::open(path).map(encoding_rs_io::DecodeReaderBytes::new);
    reader.and_then(|reader| reader.take(256).read_to_end(&mut start)).is_ok()
        && String::from_utf8_lossy(&start).contains(KIND)
}

impl Capture {
    pub fn save(&self, invocation: &Invocation, out: &mut dyn Write) -> Result<()> {
        let head = serde_json::to_string(&Head {
            kind: KIND.into(),
            version: VERSION,
            taken_at: self.at.timestamp(),
            // The groups are in it, with their bounds.
            flags: portable_flags(invocation.flags())?.into_iter().filter(|flag| !selects_groups(flag)).collect(),
            groups: self.groups.clone(),
            cloud: self.cloud.clone(),
            state: self.memory.clone(),
        })?;
        write!(out, "{},\"items\":[", &head[..head.len() - 1])?;
        for (at, object) in self.objects.values().enumerate() {
            write!(out, "{}\n{}", if at == 0 { "" } else { "," }, object.get())?;
        }
        writeln!(out, "\n]}}")?;
        Ok(out.flush()?)
    }

    /// Returns its flags.
    pub(super) fn restore(&mut self, head: Map<String, Value>) -> Result<Vec<String>> {
        let head = Value::from(head);
        ensure!(
            head["version"] == VERSION,
            "the snapshot has format version {}, and this release reads version {VERSION}; use a newer Tideline",
            head["version"]
        );
        let head: Head = serde_path_to_error::deserialize(head)?;
        (self.at, self.groups, self.cloud, self.memory) = (head.taken_at.into(), head.groups, head.cloud, head.state);
        Ok(portable_flags(&head.flags)?)
    }
}
