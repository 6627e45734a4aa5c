//! What a planner hands to its successor. Losing it costs only relearning and restarted timers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::model::{Name, Time};
use crate::planner::Planner;
use crate::planner::groups::{Backoff, CLOUD_LAG, LastRefusal};
use crate::planner::interruptions::Warning;
use crate::planner::removal::EvictionLog;
use crate::planner::scale_down::SavedScaleDown;
use crate::planner::scale_up::SavedHints;
use crate::planner::settings::HealthSettings;
use crate::planner::templates::Learned;

const VERSION: u32 = 1;
/// It shares a ConfigMap, which holds 1 MiB, with the status.
const LARGEST: usize = 384 * 1024;
/// Timers claim that a node has been idle without a break, which a longer gap would leave unproven.
const MAX_GAP: Duration = Duration::from_secs(5 * 60);
/// Clocks may differ by this much. A state from further in the future was saved by a clock that cannot be trusted.
const CLOCK_SKEW: Duration = Duration::from_secs(60);
/// A timer that began longer ago than this is taken for damage, since it would have something removed at once.
const OLDEST_TIMER: Duration = Duration::from_hours(365 * 24);

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Memory {
    version: u32,
    saved_at: Time,
    groups: BTreeMap<Name, GroupMemory>,
    unneeded_since: BTreeMap<Name, Time>,
    #[serde(skip_serializing_if = "SavedScaleDown::is_empty")]
    scale_down: SavedScaleDown,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "none_if_damaged")]
    #[serde(rename = "promises")]
    hints: Option<SavedHints>,
    #[serde(skip_serializing_if = "EvictionLog::is_empty")]
    evictions: EvictionLog,
    /// By instance.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    interruptions: BTreeMap<Name, Warning>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct GroupMemory {
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "none_if_damaged")]
    pub learned: Option<Learned>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "none_if_damaged")]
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
    /// One of its instances has had a node in this cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub joined: bool,
    /// What we ordered ourselves: the capacity that is still to come, and the instances of a group that has not joined.
    #[serde(skip_serializing_if = "is_default")]
    pub ordered_units: u32,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub ordered_instances: BTreeSet<Name>,
    /// Since when it has been short of its desired size, with nothing delivered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub short_since: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_refusal: Option<LastRefusal>,
    /// Since when the cloud has not listed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_since: Option<Time>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// One damaged part must not cost the record of the last writes beside it.
fn none_if_damaged<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Option<T>, D::Error> {
    Ok(serde_json::from_str(<&RawValue>::deserialize(from)?.get()).ok())
}

impl GroupMemory {
    /// Drops what is true only if the group has been watched without a break.
    fn drop_timers(&mut self) {
        (self.written_off, self.ordered_units, self.unregistered, self.short_since) = Default::default();
    }

    pub fn without_stale_timers(mut self, now: Time) -> Self {
        if self.missing_since.is_some_and(|since| now - since > MAX_GAP) {
            self.drop_timers();
        }
        self
    }

    /// Limits each time to what a predecessor could have meant by it.
    fn make_sensible(&mut self, health: &HealthSettings, now: Time) {
        for (_, until) in self.floor.iter_mut().chain(&mut self.doubt) {
            *until = (*until).min(now + CLOUD_LAG);
        }
        if let Some(backoff) = &mut self.backoff {
            let pause = backoff.pause().min(health.max_backoff.max(health.initial_backoff));
            backoff.failed_at = backoff.failed_at.min(now);
            backoff.until = backoff.failed_at + pause;
        }
        let announced = self.last_refusal.as_mut().map(|last| &mut last.announced);
        let past = [self.last_raised.as_mut(), self.short_since.as_mut(), self.missing_since.as_mut(), announced];
        past.into_iter().flatten().for_each(|time| *time = (*time).min(now));
        keep_sensible_timers(&mut self.unregistered, now);
    }

    /// All that keeps a successor from writing a size that a lagging read has misled it into.
    fn last_writes(&self) -> Self {
        Self { floor: self.floor, doubt: self.doubt, ..Self::default() }
    }
}

fn keep_sensible_timers(timers: &mut BTreeMap<Name, Time>, now: Time) {
    timers.retain(|_, since| now - *since < OLDEST_TIMER);
    timers.values_mut().for_each(|since| *since = (*since).min(now));
}

impl Memory {
    /// Drops a part of what is easiest to do without. Returns false if only the last writes to the groups are left.
    /// `has_nodes` says whether a group has nodes, from which its shape can be learned again.
    fn shrink(&mut self, has_nodes: impl Fn(&Name) -> bool) -> bool {
        let mut with_shapes = Vec::from_iter(self.groups.iter_mut().filter(|(_, group)| group.learned.is_some()));
        if self.hints.take().is_some() || self.scale_down.drop_progress() {
            return true;
        } else if !with_shapes.is_empty() {
            with_shapes.sort_by_key(|(name, group)| (group.missing_since.is_some(), has_nodes(name)));
            let kept = with_shapes.len() * 3 / 4;
            with_shapes[kept..].iter_mut().for_each(|(_, group)| group.learned = None);
        } else if !self.unneeded_since.is_empty() {
            halve(&mut self.unneeded_since);
        } else if !self.scale_down.is_empty() {
            self.scale_down = SavedScaleDown::default();
        } else if self.groups.values().any(|group| *group != group.last_writes()) {
            let with_more = self.groups.values_mut().filter(|group| **group != group.last_writes());
            with_more.step_by(2).for_each(|group| *group = group.last_writes());
        } else if !self.interruptions.is_empty() {
            halve(&mut self.interruptions);
        } else {
            return false;
        }
        self.groups.retain(|_, group| *group != GroupMemory::default());
        true
    }
}

fn halve<T>(map: &mut BTreeMap<Name, T>) {
    *map = std::mem::take(map).into_iter().skip(1).step_by(2).collect();
}

#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error("it has format version {0}, and this release reads version {VERSION}")]
    UnknownVersion(u32),
}

impl Planner {
    /// The planner's lasting state as JSON. It is `None` until the groups have been read, and if even the last writes
    /// to them do not fit.
    pub fn memory(&self, now: Time) -> Option<String> {
        self.groups.last_listed()?;
        let groups = self.groups.all.iter().map(|group| (group.name.clone(), group.memory()));
        let groups = groups.chain(self.groups.remembered.clone());
        let mut memory = Memory {
            version: VERSION,
            saved_at: now,
            groups: groups.filter(|(_, memory)| *memory != GroupMemory::default()).collect(),
            unneeded_since: self.scale_down.unneeded.clone(),
            scale_down: self.scale_down.save(),
            hints: self.hints.save(),
            evictions: self.removals.evictions.clone(),
            interruptions: self.interruptions.warnings.clone(),
        };
        let has_nodes = |name: &Name| self.groups.position(name).is_ok_and(|at| self.groups.all[at].filled > 0);
        loop {
            let text = serde_json::to_string(&memory).ok()?;
            if text.len() <= LARGEST {
                return Some(text);
            }
            if !memory.shrink(has_nodes) {
                return None;
            }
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
        let is_recent = (now - MAX_GAP..=now + CLOCK_SKEW).contains(&memory.saved_at);
        self.scale_down.recall(memory.scale_down, is_recent, &self.settings, now);
        self.hints = memory.hints.filter(|_| self.follows_a_controller()).unwrap_or_default().into();
        if is_recent {
            keep_sensible_timers(&mut memory.unneeded_since, now);
            self.scale_down.unneeded = memory.unneeded_since;
        } else {
            memory.groups.values_mut().for_each(GroupMemory::drop_timers);
        }
        memory.groups.values_mut().for_each(|group| group.make_sensible(&self.settings.health, now));
        memory.evictions.limit_to(now);
        memory.interruptions.values_mut().for_each(|warning| warning.limit_to(now));
        (self.groups.remembered, self.removals.evictions) = (memory.groups, memory.evictions);
        if self.settings.reads_interruptions {
            self.interruptions.warnings = memory.interruptions;
        }
        Ok(())
    }
}
