//! What a planner hands to its successor. Losing it costs only relearning and restarted timers.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Planner;
use super::groups::Backoff;
use super::interruptions::Warning;
use super::removal::EvictionLog;
use super::templates::Learned;
use crate::model::{Name, Time};

const VERSION: u32 = 1;
/// It shares a ConfigMap, which holds 1 MiB, with the status.
const LARGEST: usize = 384 * 1024;
/// Timers claim that a node has been idle without a break, which a longer gap would leave unproven.
const LONGEST_GAP: Duration = Duration::from_secs(5 * 60);

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Memory {
    version: u32,
    saved_at: Time,
    groups: BTreeMap<Name, GroupMemory>,
    unneeded_since: BTreeMap<Name, Time>,
    #[serde(skip_serializing_if = "EvictionLog::is_empty")]
    evictions: EvictionLog,
    /// By instance.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    interruptions: BTreeMap<Name, Warning>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct GroupMemory {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learned: Option<Learned>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff: Option<Backoff>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_raised: Option<Time>,
    pub written_off: u32,
    /// The desired size that our last write left, and one that a write without an answer may yet leave, each with the
    /// time until which a read may not show it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<(u32, Time)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<(u32, Time)>,
    /// Instances without a node, and since when.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unregistered: BTreeMap<Name, Time>,
}

#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error("it has format version {0}, and this release reads version {VERSION}")]
    UnknownVersion(u32),
}

impl Planner {
    /// The planner's lasting state as JSON, or `None` until the groups have been read.
    pub fn memory(&self, now: Time) -> Option<String> {
        self.groups.last_listed()?;
        let groups = self.groups.all.iter().map(|group| (group.name.clone(), group.memory()));
        let mut memory = Memory {
            version: VERSION,
            saved_at: now,
            groups: groups.filter(|(_, memory)| *memory != GroupMemory::default()).collect(),
            unneeded_since: self.scale_down.unneeded.clone(),
            evictions: self.removals.evictions.clone(),
            interruptions: self.interruptions.warnings.clone(),
        };
        // First to go is what live nodes will teach again.
        let mut expendable: Vec<_> = self.groups.all.iter().collect();
        expendable.sort_by_key(|group| group.filled > 0);
        loop {
            let text = serde_json::to_string(&memory).ok()?;
            if text.len() <= LARGEST {
                return Some(text);
            }
            let shed = expendable.split_off(expendable.len() * 3 / 4);
            if shed.is_empty() {
                memory.unneeded_since = memory.unneeded_since.into_iter().skip(1).step_by(2).collect();
                memory.interruptions = memory.interruptions.into_iter().skip(1).step_by(2).collect();
            }
            memory.groups.retain(|name, _| !shed.iter().any(|group| group.name == *name));
        }
    }

    /// Takes up a predecessor's [`Self::memory`]. Must come before the first poll.
    pub fn recall(&mut self, text: &str, now: Time) -> Result<(), MemoryError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Versioned { version } = serde_json::from_str(text)?;
        if version != VERSION {
            return Err(MemoryError::UnknownVersion(version));
        }
        let mut memory: Memory = serde_json::from_str(text)?;
        if now - memory.saved_at <= LONGEST_GAP {
            self.scale_down.unneeded = memory.unneeded_since;
        } else {
            for group in memory.groups.values_mut() {
                (group.written_off, group.unregistered) = Default::default();
            }
        }
        (self.groups.remembered, self.removals.evictions) = (memory.groups, memory.evictions);
        if self.settings.reads_interruptions {
            self.interruptions.warnings = memory.interruptions;
        }
        Ok(())
    }
}
