//! One node group and its sizes. The other files of this module add its behaviour, one subject each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tideline_cloudprovider::{Blocker, Capabilities, GroupDetails, Instance, InstanceState, NodeGroup};

use super::history::UnwantedLaunches;
use super::launches::Launches;
use super::omissions::Omissions;
use super::owed::Owed;
use super::protection::Protection;
use super::resize::Resizing;
use super::terminate::Terminating;
use super::unfinished::Unfinished;
use super::zone_launches::ZoneLaunches;
use super::{Backoff, GroupPrices, HeldSize, History, LastRefusal, Learned, LearningInput, Ownership, Pauses, Trial};
use crate::model::{Name, Time};
use crate::planner::read_age::Replies;
use crate::planner::settings::HealthSettings;
use crate::planner::types::{Gpu, SpotRisk};

/// All that the planner knows of one node group. Sizes are in capacity units, of which each instance counts for its
/// weight. An instance's *position* is its index in `cloud.instances`.
#[derive(Clone, Default)]
pub(in crate::planner) struct Group {
    pub name: Name,
    /// The last read, with our own writes applied. Instances are in id order.
    pub cloud: NodeGroup,
    pub details: GroupDetails,
    pub provider: Arc<Capabilities>,
    /// Why the last read has left the group out, if the provider has said.
    pub(super) unreadable: Option<Blocker>,
    pub ownership: Ownership,
    /// One of the group's instances has had a node in this cluster.
    pub(super) has_joined: bool,
    pub last_refusal: Option<LastRefusal>,
    /// The history of each instance, by its position.
    pub histories: Vec<History>,
    /// The capacity units of the instances that are launching or in service.
    pub filled: u32,
    pub backoff: Option<Backoff>,
    pub pauses: Pauses,
    pub learned: Option<Learned>,
    /// What `learned` was last updated from, if another update from the same input would change nothing.
    pub learned_from: Option<LearningInput>,
    pub trials: Vec<Trial>,
    pub prices: GroupPrices,
    pub spot_risk: Option<SpotRisk>,
    /// The GPU of the nodes that were last ordered, for the metrics.
    pub gpu: Option<Gpu>,
    pub last_raised: Option<Time>,
    pub(super) unwanted: Option<UnwantedLaunches>,
    pub(super) launches: Launches,
    pub(super) resizing: Resizing,
    pub(super) terminating: Terminating,
    pub(super) unfinished: Unfinished,
    pub(super) zone_launches: ZoneLaunches,
    pub(super) owed: Owed,
    pub(super) omissions: Omissions,
    pub(super) protection: Protection,
    /// When the group is next to be read by name.
    pub(super) read_due: Option<Time>,
    /// This keeps a reply that is set aside from being asked for again at once.
    pub(super) read_not_before: Time,
    /// When the read that first showed the group was asked for.
    pub(super) first_read: Time,
    pub(super) replies: Replies,
    /// The serial of the newest read that listed the group.
    pub(super) read_serial: u64,
    /// When the read that `cloud` holds was asked for.
    pub(super) read_asked: Time,
    /// Reads up to this serial were asked for before our last write ended.
    pub(super) written_serial: u64,
    /// When the last read by name arrived, unless we have set the desired size since.
    pub(super) fresh_at: Option<Time>,
    /// The desired size that our last write left. While it is held, a lower reading is taken to be stale.
    pub(super) floor: Option<HeldSize>,
}

impl Group {
    pub fn instance(&self, id: &str) -> Option<&Instance> {
        self.position(id).map(|position| &self.cloud.instances[position])
    }

    pub fn position(&self, id: &str) -> Option<usize> {
        position_in(&self.cloud, id)
    }

    /// The instances that are launching or in service, each with its position.
    pub fn active(&self) -> impl Iterator<Item = (usize, &Instance)> {
        self.cloud.instances.iter().enumerate().filter(|(_, instance)| instance.state == InstanceState::Active)
    }

    /// The capacity units of the active instances by zone, with every zone of the group present.
    pub fn zone_counts(&self) -> BTreeMap<&str, u32> {
        let zones = self.cloud.template.iter().flat_map(|template| &template.zones);
        let mut counts: BTreeMap<_, _> = zones.map(|zone| (zone.name.as_str(), 0)).collect();
        for (_, instance) in self.active() {
            *counts.entry(&instance.zone).or_default() += instance.weight;
        }
        counts
    }

    /// The capacity units in the desired size that no instance fills.
    pub(super) fn missing_units(&self) -> u32 {
        self.cloud.desired.saturating_sub(self.filled)
    }

    /// The capacity units that are asked for, or about to be, and that we still expect.
    pub fn awaited(&self) -> u32 {
        self.launching() + self.resizing.queued()
    }

    /// The capacity that we count on.
    pub fn target(&self) -> u32 {
        self.filled + self.awaited()
    }

    /// The group's `--max-node-provision-time`.
    pub fn provision_time(&self, health: &HealthSettings) -> Duration {
        self.cloud.overrides.max_node_provision_time.unwrap_or(health.max_node_provision_time)
    }

    /// Whether other groups are asked for nodes first, because of this one's Spot risk.
    pub fn is_avoided(&self) -> bool {
        self.spot_risk.is_some_and(|risk| risk.avoidance.is_some())
    }

    /// Adds what the group's interruptions cost to one of its prices.
    pub fn with_spot_risk(&self, price: f64) -> f64 {
        price * (1.0 + self.spot_risk.map_or(0.0, |risk| risk.surcharge))
    }

    pub(super) fn is_writing(&self) -> bool {
        self.resizing.in_flight.is_some() || self.terminating.in_flight.is_some() || self.unfinished.in_flight
    }

    /// Records the desired size that a write of ours is known to have left.
    pub(super) fn record_written_size(&mut self, desired: u32, now: Time) {
        self.cloud.desired = desired;
        self.floor = Some(HeldSize::new(desired, now + self.provider.read_lag));
    }
}

/// Finds an instance in a read whose instances are in id order.
pub(super) fn position_in(cloud: &NodeGroup, id: &str) -> Option<usize> {
    cloud.instances.binary_search_by(|instance| instance.id.as_str().cmp(id)).ok()
}
