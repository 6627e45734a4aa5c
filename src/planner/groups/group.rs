use std::collections::BTreeMap;
use std::time::Duration;

use tideline_cloudprovider::{Instance, InstanceState, NodeGroup};

use super::launches::Launches;
use super::resize::Resizing;
use super::terminate::Terminating;
use super::{Backoff, CLOUD_LAG};
use crate::model::{Name, Taint, Time};
use crate::planner::action::GroupRead;
use crate::planner::memory::GroupMemory;
use crate::planner::pricing::Tariff;
use crate::planner::scale_up::Trial;
use crate::planner::templates::Learned;
use crate::planner::{Failure, Gpu, Notice, Outbox, Safeguard};
use crate::settings::HealthSettings;

const REBALANCE_WARNING: &str = "it spans zones with AZRebalance active, so AWS may terminate its instances without \
    a drain; only removals that keep its zones even are made. Suspend that process, or use one group per zone";

#[derive(Default)]
pub(in crate::planner) struct Group {
    pub name: Name,
    /// The last read, with our own writes applied. Instances are in id order.
    pub cloud: NodeGroup,
    /// By position in `cloud.instances`.
    pub histories: Vec<History>,
    /// Capacity units of the instances that are launching or in service.
    pub filled: u32,
    pub backoff: Option<Backoff>,
    pub learned: Option<Learned>,
    pub trials: Vec<Trial>,
    pub tariff: Tariff,
    /// Of the nodes last ordered, for the metrics.
    pub gpu: Option<Gpu>,
    pub last_raised: Option<Time>,
    /// Instances that were launched from the first time on are of no use to what they were for, until the second.
    disowned: Option<(Time, Time)>,
    pub(super) launches: Launches,
    pub(super) resizing: Resizing,
    pub(super) terminating: Terminating,
    pub(super) read_due: Option<Time>,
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
    /// It was not of the group's template even then, so what we know of that may be out of date.
    pub born_drifted: bool,
    pub had_node: bool,
    pub without_node_since: Option<Time>,
    pub first_ready: Option<Time>,
    /// What its node carried when it was first ready.
    pub first_taints: Vec<Taint>,
    pub overdue: bool,
}

impl Group {
    pub(super) fn new(cloud: NodeGroup, read: &GroupRead, memory: GroupMemory, out: &mut Outbox) -> Self {
        let name = Name::new(&cloud.name);
        out.note(Notice::GroupFound { group: name.clone(), min: cloud.min, max: cloud.max, desired: cloud.desired });
        let GroupMemory { learned, backoff, last_raised, written_off, floor, doubt, unregistered } = memory;
        let mut group = Self { name, learned, backoff, last_raised, floor, ..Self::default() };
        group.resizing.doubt = doubt;
        group.launches.written_off = written_off;
        group.observe(cloud, read, out);
        for (instance, history) in group.cloud.instances.iter().zip(&mut group.histories) {
            let since = unregistered.get(instance.id.as_str()).copied();
            *history =
                History { first_seen: since.unwrap_or(out.now), without_node_since: since, ..History::default() };
        }
        group
    }

    pub fn memory(&self) -> GroupMemory {
        let active =
            self.active().filter_map(|(at, instance)| Some((&instance.id, self.histories[at].without_node_since?)));
        GroupMemory {
            learned: self.learned.clone(),
            backoff: self.backoff.clone(),
            last_raised: self.last_raised,
            written_off: self.launches.written_off,
            floor: self.floor,
            doubt: self.resizing.doubt.filter(|_| self.resizing.is_in_doubt(self.read_asked)),
            unregistered: active.map(|(id, since)| (Name::new(id), since)).collect(),
        }
    }

    pub(super) fn observe(&mut self, mut cloud: NodeGroup, read: &GroupRead, out: &mut Outbox) {
        self.heed_departures(&mut cloud, out.now);
        if read.serial < self.read_serial {
            return;
        }
        self.read_serial = read.serial;
        // A read that overlaps a write cannot say whether it shows it. The write's outcome will.
        if self.is_writing() || read.serial <= self.written_serial {
            return;
        }
        self.read_asked = read.asked;
        if read.names.is_some() {
            (self.fresh_at, self.read_due) = (Some(out.now), None);
        }
        if cloud.rebalances_zones {
            cloud.warnings.push(REBALANCE_WARNING.into());
        }
        for warning in cloud.warnings.iter().filter(|warning| !self.cloud.warnings.contains(warning)) {
            out.note(Notice::GroupWarning { group: self.name.clone(), warning: warning.clone() });
        }
        cloud.instances.sort_unstable_by(|a, b| a.id.cmp(&b.id));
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
        self.carry_histories(&before.instances, out.now);
        self.on_desired_read(before.desired, out);
        self.on_instances_read(filled_before, missing_before, out.now);
        let outline =
            |cloud: &NodeGroup| (cloud.desired, cloud.min, cloud.max, cloud.cannot_launch.is_some(), revision(cloud));
        out.rescan |= outline(&before) != outline(&self.cloud) || filled_before != self.filled;
    }

    fn carry_histories(&mut self, before: &[Instance], now: Time) {
        let mut known: BTreeMap<&str, History> =
            before.iter().map(|i| i.id.as_str()).zip(self.histories.drain(..)).collect();
        for instance in &self.cloud.instances {
            self.histories.push(known.remove(instance.id.as_str()).unwrap_or_else(|| {
                self.launches.delivered(&instance.zone);
                History { first_seen: now, witnessed: true, born_drifted: instance.drifted, ..History::default() }
            }));
        }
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
