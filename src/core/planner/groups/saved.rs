//! A group's part of the planner's saved state, and how a restored one is made safe to use.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{Backoff, CLOUD_LAG, LastRefusal};
use crate::model::{Name, Time};
use crate::planner::settings::HealthSettings;
use crate::planner::templates::Learned;

/// A timer claims that something has held without a break. After a longer gap in watching, that is unproven.
pub(in crate::planner) const MAX_TIMER_GAP: Duration = Duration::from_mins(5);
/// A timer that began longer ago than this is taken for damage, since it would have something removed at once.
const MAX_TIMER_AGE: Duration = Duration::from_hours(365 * 24);

/// What is kept of a group across a restart, or while the cloud does not list it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::planner) struct SavedGroup {
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "none_if_damaged")]
    pub learned: Option<Learned>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "none_if_damaged")]
    pub backoff: Option<Backoff>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_raised: Option<Time>,
    pub written_off: u32,
    /// The desired size that our last write left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<(u32, Time)>,
    /// The desired size that a write without an answer may yet leave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<(u32, Time)>,
    /// The instances that have no node, and since when.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unregistered: BTreeMap<Name, Time>,
    /// One of the group's instances has had a node in this cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub joined: bool,
    /// The capacity that we ordered ourselves and that is still to come.
    #[serde(skip_serializing_if = "is_default")]
    pub ordered_units: u32,
    /// The instances that we ordered ourselves. They are saved only until the group has joined.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub ordered_instances: BTreeSet<Name>,
    /// Since when the group has been short of its desired size, with nothing delivered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub short_since: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_refusal: Option<LastRefusal>,
    /// Since when the cloud has not listed the group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_since: Option<Time>,
}

impl SavedGroup {
    /// Drops what is true only if the group has been watched without a break.
    pub fn drop_timers(&mut self) {
        self.written_off = 0;
        self.ordered_units = 0;
        self.unregistered.clear();
        self.short_since = None;
    }

    pub(super) fn without_stale_timers(mut self, now: Time) -> Self {
        if self.missing_since.is_some_and(|since| now - since > MAX_TIMER_GAP) {
            self.drop_timers();
        }
        self
    }

    /// Limits each time to what a previous leader could have meant by it.
    pub fn clamp_times(&mut self, health: &HealthSettings, now: Time) {
        for (_, until) in self.floor.iter_mut().chain(&mut self.doubt) {
            *until = (*until).min(now + CLOUD_LAG);
        }
        if let Some(backoff) = &mut self.backoff {
            let duration = backoff.pause().min(health.max_backoff.max(health.initial_backoff));
            backoff.failed_at = backoff.failed_at.min(now);
            backoff.until = backoff.failed_at + duration;
        }
        let announced = self.last_refusal.as_mut().map(|last| &mut last.announced);
        let past_times = [self.last_raised.as_mut(), self.short_since.as_mut(), self.missing_since.as_mut(), announced];
        for time in past_times.into_iter().flatten() {
            *time = (*time).min(now);
        }
        clamp_timers(&mut self.unregistered, now);
    }

    /// Returns only the record of the last writes. It keeps the next leader from writing a size that is based on a
    /// lagging read.
    pub fn last_writes(&self) -> Self {
        Self { floor: self.floor, doubt: self.doubt, ..Self::default() }
    }
}

/// Drops the restored timers that are too old to be true, and moves those that begin in the future back to `now`.
pub(in crate::planner) fn clamp_timers(timers: &mut BTreeMap<Name, Time>, now: Time) {
    timers.retain(|_, since| now - *since < MAX_TIMER_AGE);
    for since in timers.values_mut() {
        *since = (*since).min(now);
    }
}

/// Reads a damaged part of the saved state as `None`, so that it does not cost the record of the last writes beside it.
pub(in crate::planner) fn none_if_damaged<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Ok(serde_json::from_str(<&RawValue>::deserialize(deserializer)?.get()).ok())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
