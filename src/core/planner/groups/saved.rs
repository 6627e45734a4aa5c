//! A group's part of the planner's saved state, and how a restored one is made safe to use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use tideline_cloudprovider::{Capabilities, GroupDetails, NodeGroup};

use super::zone_launches::ZoneLaunches;
use super::{Backoff, Group, HeldSize, History, LastRefusal, Learned};
use crate::model::{Name, Time};
use crate::planner::settings::PlannerSettings;
use crate::planner::types::{GroupRead, Notice, Outbox};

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
    pub floor: Option<HeldSize>,
    /// The desired size that a write without an answer may yet leave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub doubt: Option<HeldSize>,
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
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "none_if_damaged")]
    pub zone_launches: Option<ZoneLaunches>,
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

    fn without_stale_timers(mut self, now: Time) -> Self {
        if self.missing_since.is_some_and(|since| now - since > MAX_TIMER_GAP) {
            self.drop_timers();
        }
        self
    }

    /// Limits each time to what a previous leader could have meant by it.
    pub fn clamp_times(&mut self, settings: &PlannerSettings, now: Time) {
        let PlannerSettings { health, provider, .. } = settings;
        for held in self.floor.iter_mut().chain(&mut self.doubt) {
            held.until = held.until.min(now + provider.write_lag.max(provider.read_lag));
        }
        if let Some(backoff) = &mut self.backoff {
            let duration = backoff.duration().min(health.max_backoff.max(health.initial_backoff));
            backoff.failed_at = backoff.failed_at.min(now);
            backoff.until = backoff.failed_at + duration;
        }
        if let Some(zone_launches) = &mut self.zone_launches {
            zone_launches.clamp_times(health, now);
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

impl Group {
    /// Makes a group from its first read and what was saved of it. For a group never seen before, `saved` is empty.
    pub(super) fn restore(
        saved: SavedGroup,
        provider: Arc<Capabilities>,
        cloud: NodeGroup,
        details: GroupDetails,
        read: &GroupRead,
        out: &mut Outbox,
    ) -> Self {
        let name = Name::new(&cloud.name);
        out.note(Notice::GroupFound { group: name.clone(), min: cloud.min, max: cloud.max, desired: cloud.desired });
        let saved = saved.without_stale_timers(out.now);
        let mut group = Self {
            name,
            provider,
            learned: saved.learned,
            backoff: saved.backoff,
            last_raised: saved.last_raised,
            // We never write a size above the maximum, so such a record is damaged.
            floor: saved.floor.filter(|floor| floor.size <= cloud.max),
            has_joined: saved.joined,
            last_refusal: saved.last_refusal,
            zone_launches: saved.zone_launches.unwrap_or_default(),
            first_read: read.asked,
            ..Self::default()
        };
        group.resizing.doubt = saved.doubt;
        group.launches.written_off = saved.written_off;
        group.owed.since = saved.short_since;
        group.observe(cloud, details, read, out);
        group.launches.ordered_by_us = saved.ordered_units.min(group.missing_units());
        for (instance, history) in group.cloud.instances.iter().zip(&mut group.histories) {
            let without_node_since = saved.unregistered.get(instance.id.as_str()).copied();
            *history = History {
                first_seen: without_node_since.unwrap_or(out.now),
                without_node_since,
                ordered_by_us: saved.ordered_instances.contains(instance.id.as_str()),
                ..History::default()
            };
        }
        group
    }

    pub fn save(&self) -> SavedGroup {
        let active = || self.active().map(|(position, instance)| (Name::new(&instance.id), &self.histories[position]));
        let ordered_before_joining = active().filter(|(_, history)| history.ordered_by_us && !self.has_joined);
        SavedGroup {
            learned: self.learned.clone(),
            backoff: self.backoff.clone(),
            last_raised: self.last_raised,
            // A successor does not know whose the group is until it has scanned, and would cancel this capacity.
            written_off: if self.is_another_clusters() { 0 } else { self.launches.written_off },
            floor: self.floor,
            doubt: self.resizing.doubt.filter(|doubt| self.read_asked < doubt.until),
            unregistered: active().filter_map(|(id, history)| Some((id, history.without_node_since?))).collect(),
            joined: self.has_joined,
            ordered_units: self.launches.ordered_by_us,
            ordered_instances: ordered_before_joining.map(|(id, _)| id).collect(),
            short_since: self.owed.since,
            last_refusal: self.last_refusal.clone().filter(|last| last.is_current(self.read_asked)),
            zone_launches: self.zone_launches.still_in_force(self.read_asked),
            missing_since: None,
        }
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
