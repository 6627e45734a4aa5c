//! The node groups: what the cloud last said of each, corrected by what we know that we did since.
//!
//! On most clouds neither of the two writes takes a precondition, and a read may lag behind either. So all writes to a
//! group pass through here, one at a time, each after a fresh read and a last check in [`gate`].

mod backoff;
mod blockers;
mod evidence;
mod gate;
mod group;
mod held_size;
mod history;
mod launch_failures;
mod launches;
mod learned;
mod machine;
mod minimum;
mod observe;
mod omissions;
mod owed;
mod ownership;
mod pauses;
mod prices;
mod protection;
mod reads;
mod renames;
mod resize;
mod saved;
mod terminate;
mod termination_choice;
mod trial;
mod unfinished;
mod zone_launches;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(super) use backoff::Backoff;
pub(super) use evidence::{LastRefusal, has_ended, is_at_work};
pub(super) use gate::{Occupancy, Write};
pub(super) use group::Group;
pub(super) use history::History;
pub(super) use learned::{LabelChanges, Learned, LearnedSize, LearningInput, fill_in};
pub use machine::Machine;
pub(super) use minimum::Minimum;
pub(super) use ownership::{Ownership, judge_ownership};
pub(super) use pauses::Pauses;
pub(super) use prices::{GroupPrices, PriceFacts, Rate};
pub(super) use resize::Order;
pub(super) use saved::{MAX_TIMER_GAP, SavedGroup, clamp_timers, none_if_damaged};
pub(super) use terminate::{Progress, Termination};
use tideline_cloudprovider::{Blocker, Capabilities, CloudError, FailedLaunches, Launch};
pub(super) use trial::{Trial, TrialVerdict};

use self::held_size::HeldSize;
use self::launch_failures::FailurePolls;
use self::reads::Reader;
use crate::model::{Cluster, GroupNames, Name, Node, Readiness, Time};
use crate::planner::settings::{HealthSettings, PlannerSettings};
use crate::planner::types::Outbox;

/// How long after a planner's last write to the cloud another may take over and trust what it reads.
pub const HAND_OVER_DELAY: Duration = Duration::from_secs(10);

/// All the node groups. The planner hands it every reply from the cloud about them.
#[derive(Clone, Default)]
pub(super) struct Groups {
    /// The groups that the cloud lists, in name order.
    pub all: Vec<Group>,
    /// What is known of the groups that are not in `all`: from a previous leader, or from before they went missing.
    pub remembered: BTreeMap<Name, SavedGroup>,
    /// The groups that exist and could not be read. One that could be read before is in `all` too.
    pub unreadable: BTreeMap<String, Blocker>,
    provider: Arc<Capabilities>,
    listing: Reader,
    by_name: Reader,
    /// The number of reads that have been asked for. Each read carries its number.
    serial: u64,
    last_listed: Option<Time>,
    error: Option<CloudError>,
    failure_polls: FailurePolls,
}

pub(super) fn names_of(groups: &[Group]) -> GroupNames {
    GroupNames::new(groups.iter().map(|group| (group.name.as_str(), group.details.short_name.as_deref())))
}

impl Groups {
    pub fn new(provider: Arc<Capabilities>) -> Self {
        Self { provider, ..Self::default() }
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut Group> {
        self.position(name).ok().map(|index| &mut self.all[index])
    }

    /// Returns the index of a group in `all`, or else the index at which it belongs.
    pub fn position(&self, name: &str) -> Result<usize, usize> {
        self.all.binary_search_by(|group| group.name.as_str().cmp(name))
    }

    /// The group that has this instance.
    pub fn of_instance(&self, instance: &str) -> Option<&Group> {
        self.all.iter().find(|group| group.instance(instance).is_some())
    }

    pub fn names(&self) -> GroupNames {
        names_of(&self.all)
    }

    /// Whether a node with this instance id could be that of any instance, for all that the id says.
    pub fn is_unknown_id(&self, instance: &str) -> bool {
        !self.provider.matching.recognises(instance).unwrap_or_else(|| self.of_instance(instance).is_some())
    }

    /// Watches the launches under way, and sends the writes that are due, other than terminations.
    pub fn advance(&mut self, cluster: &Cluster, settings: &PlannerSettings, out: &mut Outbox) {
        self.watch_launches(&settings.health, out);
        for index in 0..self.all.len() {
            let cancel_to = self.safe_size_without_owed(&self.all[index], cluster, out.now);
            let group = &mut self.all[index];
            group.resize(cancel_to, cluster, &settings.health, out);
            group.abandon_unfinished_terminations(out);
            if settings.protects_instances {
                group.protect_instances(cluster, out);
            }
        }
    }

    /// Does the part of [`Self::advance`] that writes nothing.
    pub fn watch_launches(&mut self, health: &HealthSettings, out: &mut Outbox) {
        for group in &mut self.all {
            group.watch_launches(health, out);
        }
        self.failure_polls.ask(&mut self.all, out);
    }

    /// The size to which the group can be lowered now, to cancel the capacity that it is owed.
    fn safe_size_without_owed(&self, group: &Group, cluster: &Cluster, now: Time) -> Option<u32> {
        let size = group.size_without_owed()?;
        if group.instance_at_risk(cluster, now).is_some() || group.is_under_spot_warning(now) {
            return None;
        }
        // A node that no group lists could be this group's, if a read lags behind it or the first reply left it out.
        let is_barely_known = group.read_asked <= group.first_read + self.provider.read_lag;
        let could_be_unlisted = |node: &Node| {
            let may_be_left_out = is_barely_known && node.readiness != Readiness::Unreachable;
            let is_new = now <= node.created + 2 * self.provider.read_lag;
            (may_be_left_out || is_new)
                && Machine::of(node, self.provider.matching) != Machine::Elsewhere
                && self.all.iter().all(|group| group.instance(&node.instance).is_none())
        };
        if cluster.nodes().any(|(_, node)| could_be_unlisted(node)) { None } else { Some(size) }
    }

    pub fn on_launch_failure(
        &mut self,
        group: &str,
        result: Result<Option<FailedLaunches>, CloudError>,
        out: &mut Outbox,
    ) {
        if let Some(group) = self.get_mut(group) {
            group.on_launch_failure(result, out);
        }
    }

    pub fn on_protected(&mut self, group: &str, result: Result<(), CloudError>, out: &mut Outbox) {
        if let Some(group) = self.get_mut(group) {
            group.on_protected(result, out);
        }
    }

    pub fn on_desired_set(
        &mut self,
        group: &str,
        result: Result<(), CloudError>,
        health: &HealthSettings,
        out: &mut Outbox,
    ) {
        if let Some(group) = self.end_write(group) {
            group.on_desired_set(result, health, out);
        }
    }

    pub fn on_launched(
        &mut self,
        group: &str,
        result: Result<Launch, CloudError>,
        health: &HealthSettings,
        out: &mut Outbox,
    ) {
        if let Some(group) = self.end_write(group) {
            group.on_launched(result, health, out);
        }
    }

    pub fn on_terminated(&mut self, group: &str, result: Result<(), CloudError>, out: &mut Outbox) {
        if let Some(group) = self.end_write(group) {
            group.on_terminated(result, out.now);
        }
    }

    pub fn on_abandoned(&mut self, group: &str, result: Result<(), CloudError>, out: &mut Outbox) {
        if let Some(group) = self.end_write(group) {
            group.on_abandoned(result, out);
        }
    }

    /// Returns the group whose write has just ended, and marks the reads so far as overlapping that write.
    fn end_write(&mut self, name: &str) -> Option<&mut Group> {
        let serial = self.serial;
        let group = self.get_mut(name)?;
        group.written_serial = serial;
        Some(group)
    }
}

/// The delay after so many failures in a row. It starts at one second and doubles up to eight.
pub(super) fn retry_delay(failures: u32) -> Duration {
    Duration::from_secs(1 << failures.saturating_sub(1).min(3))
}
