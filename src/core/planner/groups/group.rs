use std::collections::BTreeMap;
use std::time::Duration;

use tideline_cloudprovider::{GroupDetails, Instance, InstanceState, NodeGroup};

use super::launches::Launches;
use super::omissions::Omissions;
use super::owed::Owed;
use super::protection::{Protection, ProtectionCall};
use super::resize::Resizing;
use super::terminate::Terminating;
use super::{Backoff, CLOUD_LAG, LastRefusal, Ownership, SavedGroup, Trial};
use crate::model::{Name, Taint, Time};
use crate::planner::pricing::GroupPrices;
use crate::planner::read_age::{AgeLimit, Replies};
use crate::planner::safeguard::Safeguard;
use crate::planner::settings::HealthSettings;
use crate::planner::templates::Learned;
use crate::planner::types::{Failure, Gpu, GroupRead, Notice, Outbox};

const REBALANCE_WARNING: &str = "it spans zones with AZRebalance active, so AWS may terminate its instances without \
    a drain; only removals that keep its zones even are made. Suspend that process, or use one group per zone";

/// The oldest read of a group that a write may be based on.
const READ_AGE: AgeLimit = AgeLimit { usual: Duration::from_secs(5), from_a_slow_server: CLOUD_LAG };
/// For this long after it is first ready, the node of a late arrival goes as soon as it is unneeded.
const LATE_ARRIVAL_TIME: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(in crate::planner) struct Group {
    pub name: Name,
    /// The last read, with our own writes applied. Instances are in id order.
    pub cloud: NodeGroup,
    pub details: GroupDetails,
    pub ownership: Ownership,
    /// One of its instances has had a node in this cluster.
    pub(super) has_joined: bool,
    pub last_refusal: Option<LastRefusal>,
    /// By position in `cloud.instances`.
    pub histories: Vec<History>,
    /// Capacity units of the instances that are launching or in service.
    pub filled: u32,
    pub backoff: Option<Backoff>,
    pub learned: Option<Learned>,
    pub trials: Vec<Trial>,
    pub prices: GroupPrices,
    /// Of the nodes last ordered, for the metrics.
    pub gpu: Option<Gpu>,
    pub last_raised: Option<Time>,
    /// Instances that were launched from the first time on are of no use to what they were for, until the second.
    disowned: Option<(Time, Time)>,
    pub(super) launches: Launches,
    pub(super) resizing: Resizing,
    pub(super) terminating: Terminating,
    pub(super) owed: Owed,
    pub(super) omissions: Omissions,
    pub(super) protection: Protection,
    pub(super) read_due: Option<Time>,
    /// Keeps a reply that is set aside from being asked for again at once.
    pub(super) read_not_before: Time,
    pub(super) first_read: Time,
    replies: Replies,
    pub(super) read_serial: u64,
    pub(super) read_asked: Time,
    /// Reads up to this serial were asked for before our last write ended.
    pub(super) written_serial: u64,
    /// When the last read by name arrived, unless we have set the desired size since.
    pub(super) fresh_at: Option<Time>,
    /// The desired size that our last write left. Until the time given, a lower reading is taken to be stale.
    pub(super) floor: Option<(u32, Time)>,
}

/// What we have seen of one instance.
#[derive(Clone, Debug, Default)]
pub(in crate::planner) struct History {
    pub first_seen: Time,
    /// It was launched under our eyes.
    pub witnessed: bool,
    /// It was launched because we raised the group.
    pub ordered_by_us: bool,
    /// It was launched after its capacity had been written off.
    pub late: bool,
    /// It was not of the group's template even then, so what we know of that may be out of date.
    pub born_drifted: bool,
    pub had_node: bool,
    /// At the last scan, it had a node whose kubelet was reporting.
    pub node_is_alive: bool,
    pub without_node_since: Option<Time>,
    pub first_ready: Option<Time>,
    /// What its node carried when it was first ready.
    pub first_taints: Vec<Taint>,
    pub overdue: bool,
    pub protection: ProtectionCall,
}

impl Group {
    pub(super) fn new(
        cloud: NodeGroup,
        details: GroupDetails,
        read: &GroupRead,
        memory: SavedGroup,
        out: &mut Outbox,
    ) -> Self {
        let name = Name::new(&cloud.name);
        out.note(Notice::GroupFound { group: name.clone(), min: cloud.min, max: cloud.max, desired: cloud.desired });
        let memory = memory.without_stale_timers(out.now);
        let mut group = Self {
            name,
            learned: memory.learned,
            backoff: memory.backoff,
            last_raised: memory.last_raised,
            // We never write a size above the maximum, so such a record is damaged.
            floor: memory.floor.filter(|(size, _)| *size <= cloud.max),
            has_joined: memory.joined,
            last_refusal: memory.last_refusal,
            first_read: read.asked,
            ..Self::default()
        };
        group.resizing.doubt = memory.doubt;
        group.launches.written_off = memory.written_off;
        group.owed.since = memory.short_since;
        group.observe(cloud, details, read, out);
        group.launches.ordered_by_us = memory.ordered_units.min(group.cloud.desired.saturating_sub(group.filled));
        for (instance, history) in group.cloud.instances.iter().zip(&mut group.histories) {
            let since = memory.unregistered.get(instance.id.as_str()).copied();
            *history = History {
                first_seen: since.unwrap_or(out.now),
                without_node_since: since,
                ordered_by_us: memory.ordered_instances.contains(instance.id.as_str()),
                ..History::default()
            };
        }
        group
    }

    pub fn save(&self) -> SavedGroup {
        let active = || self.active().map(|(at, instance)| (Name::new(&instance.id), &self.histories[at]));
        let unproven = active().filter(|(_, history)| history.ordered_by_us && !self.has_joined);
        SavedGroup {
            learned: self.learned.clone(),
            backoff: self.backoff.clone(),
            last_raised: self.last_raised,
            written_off: self.launches.written_off,
            floor: self.floor,
            doubt: self.resizing.doubt.filter(|_| self.resizing.is_in_doubt(self.read_asked)),
            unregistered: active().filter_map(|(id, history)| Some((id, history.without_node_since?))).collect(),
            joined: self.has_joined,
            ordered_units: self.launches.ordered_by_us,
            ordered_instances: unproven.map(|(id, _)| id).collect(),
            short_since: self.owed.since,
            last_refusal: self.last_refusal.clone().filter(|last| last.stands(self.read_asked)),
            missing_since: None,
        }
    }

    pub(super) fn observe(&mut self, mut cloud: NodeGroup, details: GroupDetails, read: &GroupRead, out: &mut Outbox) {
        self.heed_departures(&mut cloud, out.now);
        if read.serial < self.read_serial {
            return;
        }
        self.read_serial = read.serial;
        // A read that overlaps a write cannot say whether it shows it. The write's outcome will.
        if self.is_writing() || read.serial <= self.written_serial {
            return;
        }
        cloud.instances.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        if self.is_contradicted(&cloud, read, out) {
            return self.resizing.note_size(cloud.desired, read.asked, out.now);
        }
        self.read_asked = read.asked;
        if read.names.is_some() {
            (self.fresh_at, self.read_due) = (Some(out.now), None);
            self.replies.note(read.asked, READ_AGE, out.now);
        }
        self.details = details;
        if cloud.rebalances_zones && !self.details.drains_its_nodes {
            cloud.warnings.push(REBALANCE_WARNING.into());
        }
        if self.is_another_clusters() {
            cloud.cannot_launch.clone_from(&self.cloud.cannot_launch);
        }
        for warning in cloud.warnings.iter().filter(|warning| !self.cloud.warnings.contains(warning)) {
            out.note(Notice::GroupWarning { group: self.name.clone(), warning: warning.clone() });
        }
        if !Safeguard::RespectBounds.holds() {
            (cloud.min, cloud.max) = (0, u32::from(u16::MAX));
        }
        self.correct_for_terminations(&mut cloud, read.asked, out.now);
        self.floor = self.floor.filter(|(_, until)| read.asked < *until && Safeguard::TrustOwnWrites.holds());
        cloud.desired = cloud.desired.max(self.floor.map_or(0, |(floor, _)| floor));

        let revision = |cloud: &NodeGroup| cloud.template.as_ref().map(|template| template.revision.clone());
        if revision(&cloud) != revision(&self.cloud) {
            self.trials.clear();
        }
        let before = std::mem::replace(&mut self.cloud, cloud);
        let (filled_before, missing_before) = (self.filled, before.desired.saturating_sub(self.filled));
        self.filled = self.active().map(|(_, instance)| instance.weight).sum();
        let arrivals = self.carry_histories(&before.instances, out.now);
        self.correct_for_protection();
        self.on_desired_read(before.desired, out);
        let is_first_read = before.name.is_empty();
        if !is_first_read {
            self.on_arrivals(&arrivals, out);
        }
        self.on_instances_read(filled_before, missing_before, out.now);
        self.track_owed(!is_first_read && !arrivals.is_empty(), out);
        let outline =
            |cloud: &NodeGroup| (cloud.desired, cloud.min, cloud.max, cloud.cannot_launch.is_some(), revision(cloud));
        out.rescan |= outline(&before) != outline(&self.cloud) || filled_before != self.filled;
    }

    /// Returns the positions of the instances that have newly entered service.
    fn carry_histories(&mut self, before: &[Instance], now: Time) -> Vec<usize> {
        let mut known: BTreeMap<&str, (InstanceState, History)> = (before.iter().zip(self.histories.drain(..)))
            .map(|(instance, history)| (instance.id.as_str(), (instance.state, history)))
            .collect();
        let mut arrivals = Vec::new();
        for (at, instance) in self.cloud.instances.iter().enumerate() {
            let (is_active, omitted) =
                (instance.state == InstanceState::Active, self.omissions.take_history(&instance.id));
            let history = match known.remove(instance.id.as_str()) {
                // One that leaves a warm pool starts afresh, whatever it did before.
                Some((InstanceState::Parked, history)) if is_active && !history.node_is_alive => None,
                Some((_, history)) => Some(history),
                None => omitted,
            };
            self.histories.push(history.unwrap_or_else(|| {
                arrivals.extend(is_active.then_some(at));
                History { first_seen: now, witnessed: true, born_drifted: instance.drifted, ..History::default() }
            }));
        }
        arrivals
    }

    /// Asks for a read unless the last one is fresh enough to base a write on.
    pub fn is_fresh(&mut self, now: Time) -> bool {
        let fresh = self.fresh_at.is_some() && self.replies.last_is_fresh(READ_AGE, now);
        if !fresh {
            self.read_soon(now);
        }
        fresh
    }

    /// Whether it has an instance that we did not order.
    pub fn has_instances_of_unknown_origin(&self) -> bool {
        self.active().any(|(at, _)| !self.histories[at].ordered_by_us)
    }

    /// Whether our own orders account for all of its desired size and all its instances, listed lately or not.
    pub fn was_all_ordered_by_us(&self) -> bool {
        let is_accounted_for = self.filled.saturating_add(self.launches.ordered_by_us) >= self.cloud.desired;
        is_accounted_for && !self.has_instances_of_unknown_origin() && self.omissions.were_all_ordered_by_us()
    }

    pub fn instance(&self, id: &str) -> Option<&Instance> {
        self.position(id).map(|at| &self.cloud.instances[at])
    }

    pub fn position(&self, id: &str) -> Option<usize> {
        self.cloud.instances.binary_search_by(|instance| instance.id.as_str().cmp(id)).ok()
    }

    pub fn active(&self) -> impl Iterator<Item = (usize, &Instance)> {
        self.cloud.instances.iter().enumerate().filter(|(_, instance)| instance.state == InstanceState::Active)
    }

    /// Active instances by zone, with every zone of the group present.
    pub fn zone_counts(&self) -> BTreeMap<&str, u32> {
        let zones = self.cloud.template.iter().flat_map(|template| &template.zones);
        let mut counts: BTreeMap<_, _> = zones.map(|zone| (zone.name.as_str(), 0)).collect();
        self.active().for_each(|(_, instance)| *counts.entry(&instance.zone).or_default() += instance.weight);
        counts
    }

    /// Capacity units that are asked for, or about to be, and that we still expect.
    pub fn awaited(&self) -> u32 {
        self.launching() + self.resizing.queued()
    }

    /// The capacity that we count on.
    pub fn target(&self) -> u32 {
        self.filled + self.awaited()
    }

    pub fn backed_off(&self, now: Time) -> Option<&Backoff> {
        self.backoff.as_ref().filter(|backoff| now < backoff.until)
    }

    /// When it last failed, unless that is forgotten.
    pub fn last_failure(&self, health: &HealthSettings, now: Time) -> Option<Time> {
        self.backoff.as_ref().map(|backoff| backoff.failed_at).filter(|at| now < *at + health.backoff_reset)
    }

    /// The same, unless it has delivered a node since.
    pub fn standing_failure(&self, health: &HealthSettings, now: Time) -> Option<Time> {
        let failed_at = self.last_failure(health, now);
        failed_at.filter(|_| !self.histories.iter().any(|history| history.witnessed && history.first_ready > failed_at))
    }

    pub fn provision_time(&self, health: &HealthSettings) -> Duration {
        self.cloud.overrides.max_node_provision_time.unwrap_or(health.max_node_provision_time)
    }

    /// What it has been asked for since then, and may yet deliver, is no longer wanted.
    pub fn disown(&mut self, since: Time, health: &HealthSettings, now: Time) {
        let earlier = self.disowned.filter(|(_, until)| now < *until).map_or(since, |(earlier, _)| earlier);
        self.disowned = Some((earlier.min(since), now + self.provision_time(health)));
    }

    pub fn has_disowned(&self, instance: usize, now: Time) -> bool {
        let History { witnessed, first_seen, .. } = self.histories[instance];
        self.disowned.is_some_and(|(since, until)| witnessed && since <= first_seen && now < until)
    }

    /// Whether the instance's node has only just become ready, after its launch had been given up.
    pub fn is_late_arrival(&self, instance: usize, now: Time) -> bool {
        let History { witnessed, first_ready, late, overdue, .. } = self.histories[instance];
        witnessed && (late || overdue) && first_ready.is_some_and(|at| now < at + LATE_ARRIVAL_TIME)
    }

    pub fn was_read_since(&self, at: Time) -> bool {
        self.read_asked >= at
    }

    pub fn read_soon(&mut self, at: Time) {
        self.read_due = Some(self.read_due.map_or(at, |due| due.min(at)));
    }

    /// Pauses the group, so that the next scan turns to another.
    pub fn fail(&mut self, nodes: u32, failure: Failure, health: &HealthSettings, out: &mut Outbox) {
        let backoff = Backoff::after(self.backoff.as_ref(), failure.clone(), health, out.now);
        let (group, gpu) = (self.name.clone(), self.gpu.clone());
        out.note(Notice::ScaleUpFailed { group, nodes, failure, pause: backoff.pause(), gpu });
        out.rescan = true;
        self.backoff = Some(backoff);
        self.trials.iter_mut().for_each(Trial::on_launch_failed);
    }

    pub(super) fn is_writing(&self) -> bool {
        self.resizing.in_flight.is_some() || self.terminating.in_flight.is_some()
    }

    /// Records the desired size that a write of ours is known to have left.
    pub(super) fn wrote(&mut self, desired: u32, now: Time) {
        self.cloud.desired = desired;
        self.floor = Some((desired, now + CLOUD_LAG));
    }
}
