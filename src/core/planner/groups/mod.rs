//! The node groups: what the cloud last said of each, corrected by what we know that we did since.
//!
//! Neither of the cloud's two writes takes a precondition, and a read may lag behind either. So all writes to a group
//! pass through here, one at a time, each after a fresh read and a last check in [`gate`].

mod backoff;
mod evidence;
mod gate;
mod group;
mod launches;
mod minimum;
mod omissions;
mod owed;
mod ownership;
mod protection;
mod resize;
mod saved;
mod terminate;
mod trial;

use std::collections::BTreeMap;
use std::time::Duration;

pub(super) use backoff::Backoff;
pub(super) use evidence::{LastRefusal, has_ended, is_at_work};
pub(super) use gate::{Occupancy, Write};
pub(super) use group::{Group, History};
pub(super) use minimum::Minimum;
pub use ownership::Machine;
pub(super) use ownership::{Ownership, judge_ownership};
pub(super) use resize::Order;
pub(super) use saved::{MAX_TIMER_GAP, SavedGroup, clamp_timers, none_if_damaged};
pub(super) use terminate::{Progress, Termination};
use tideline_cloudprovider::{CloudError, FailedLaunches};
pub(super) use trial::{Trial, TrialVerdict};

use self::launches::FailurePolls;
use crate::model::{Cluster, Name, Node, Readiness, Time};
use crate::planner::settings::{HealthSettings, PlannerSettings};
use crate::planner::types::{Action, GroupRead, GroupsReply, Notice, Outbox};

/// The longest that a read is taken to lag behind a write, or a write that timed out to still be on its way.
pub(super) const CLOUD_LAG: Duration = Duration::from_secs(20);
/// How long after a planner's last write to the cloud another may take over and trust what it reads.
pub const HAND_OVER_DELAY: Duration = Duration::from_secs(10);
const LISTING_INTERVAL: Duration = Duration::from_secs(60);
const MIN_LISTING_INTERVAL: Duration = Duration::from_secs(10);
/// What was learned of a group is kept for this long after it has gone, since its tags may only have been rewritten.
const GONE_GROUP_REMEMBERED: Duration = Duration::from_hours(24);

/// One kind of read, of which one is in flight at a time.
#[derive(Default)]
struct Reader {
    in_flight: bool,
    not_before: Time,
    failures: u32,
}

#[derive(Default)]
pub(super) struct Groups {
    /// In name order.
    pub all: Vec<Group>,
    /// What is known of the groups that are not in `all`: from a predecessor, or from before they went missing.
    pub remembered: BTreeMap<Name, SavedGroup>,
    listing: Reader,
    by_name: Reader,
    serial: u64,
    last_listed: Option<Time>,
    error: Option<CloudError>,
    failure_polls: FailurePolls,
}

impl Groups {
    pub fn get_mut(&mut self, name: &str) -> Option<&mut Group> {
        self.position(name).ok().map(|at| &mut self.all[at])
    }

    pub fn position(&self, name: &str) -> Result<usize, usize> {
        self.all.binary_search_by(|group| group.name.as_str().cmp(name))
    }

    /// When the last good listing of all groups was asked for.
    pub fn last_listed(&self) -> Option<Time> {
        self.last_listed
    }

    pub fn read_error(&self) -> Option<&CloudError> {
        self.error.as_ref()
    }

    /// A node that no group lists may mean that one has changed.
    pub fn list_soon(&mut self) {
        if let Some(listed) = self.last_listed.filter(|_| self.listing.failures == 0) {
            self.listing.not_before = self.listing.not_before.min(listed + MIN_LISTING_INTERVAL);
        }
    }

    /// Puts off the first listing, and with it every decision.
    pub fn list_no_sooner_than(&mut self, at: Time) {
        self.listing.not_before = at;
    }

    pub fn advance(&mut self, cluster: &Cluster, settings: &PlannerSettings, out: &mut Outbox) {
        self.watch_launches(&settings.health, out);
        for at in 0..self.all.len() {
            let cancel_to = self.safe_size_without_owed(&self.all[at], cluster, out.now);
            self.all[at].resize(cancel_to, cluster, &settings.health, out);
            if settings.protects_instances {
                self.all[at].protect_instances(cluster, out);
            }
        }
    }

    /// The part of [`Self::advance`] that writes nothing.
    pub fn watch_launches(&mut self, health: &HealthSettings, out: &mut Outbox) {
        self.all.iter_mut().for_each(|group| group.watch_launches(health, out));
        self.failure_polls.ask(&mut self.all, out);
    }

    /// The size to which the group can be lowered now, to cancel the capacity that it is owed.
    fn safe_size_without_owed(&self, group: &Group, cluster: &Cluster, now: Time) -> Option<u32> {
        let size = group.size_without_owed().filter(|_| group.instance_at_risk(cluster, now).is_none())?;
        // A node that no group lists could be this group's, if a read lags behind it or the first reply left it out.
        let is_barely_known = group.read_asked <= group.first_read + CLOUD_LAG;
        let could_be_unlisted = |node: &Node| {
            let is_in_doubt = is_barely_known && node.readiness != Readiness::Unreachable;
            (is_in_doubt || now <= node.created + 2 * CLOUD_LAG)
                && Machine::of(node) != Machine::Elsewhere
                && self.all.iter().all(|group| group.instance(&node.instance).is_none())
        };
        (!cluster.nodes().any(|(_, node)| could_be_unlisted(node))).then_some(size)
    }

    pub fn read_if_due(&mut self, out: &mut Outbox) {
        let mut ask = |reader: &mut Reader, names, out: &mut Outbox| {
            reader.in_flight = true;
            self.serial += 1;
            out.act(Action::ReadGroups(GroupRead { names, asked: out.now, serial: self.serial }));
        };
        if !self.listing.in_flight && out.reached(self.listing.not_before) {
            ask(&mut self.listing, None, out);
        }
        if !self.by_name.in_flight && out.reached(self.by_name.not_before) {
            let due = self.all.iter().filter(|group| {
                !group.is_writing() && group.read_due.is_some_and(|at| out.reached(at.max(group.read_not_before)))
            });
            let names: Vec<String> = due.map(|group| group.name.to_string()).collect();
            if !names.is_empty() {
                ask(&mut self.by_name, Some(names), out);
            }
        }
    }

    pub fn on_read(&mut self, read: &GroupRead, result: Result<GroupsReply, CloudError>, out: &mut Outbox) {
        let reader = if read.names.is_some() { &mut self.by_name } else { &mut self.listing };
        reader.in_flight = false;
        let GroupsReply { groups: found, mut details } = match result {
            Ok(reply) => reply,
            Err(error) => {
                reader.failures += 1;
                reader.not_before = out.now + retry_delay(reader.failures);
                if self.error.as_ref().is_none_or(|known| known.kind != error.kind) {
                    out.note(Notice::CloudUnreadable(error.clone()));
                }
                self.error = Some(error);
                return;
            }
        };
        reader.failures = 0;
        if read.names.is_none() {
            // Nothing would show that the first listing has left a group out, so a second follows soon.
            reader.not_before =
                out.now + if self.last_listed.is_some() { LISTING_INTERVAL } else { MIN_LISTING_INTERVAL };
            self.last_listed = Some(read.asked);
        }
        if self.error.take().is_some() {
            out.note(Notice::CloudReadable);
        }
        for cloud in found {
            let details = details.remove(&cloud.name).unwrap_or_default();
            match self.position(&cloud.name) {
                Ok(at) => self.all[at].observe(cloud, details, read, out),
                Err(at) => {
                    let memory = self.remembered.remove(cloud.name.as_str()).unwrap_or_default();
                    self.all.insert(at, Group::new(cloud, details, read, memory, out));
                }
            }
        }
        self.forget_missing_groups(read, out);
    }

    fn forget_missing_groups(&mut self, read: &GroupRead, out: &mut Outbox) {
        self.all.retain_mut(|group| {
            let asked_for = read.names.as_ref().is_none_or(|names| names.iter().any(|name| *name == group.name));
            let is_missing = asked_for && group.read_serial < read.serial && !group.is_writing();
            let is_lost = is_missing && group.on_missing(read, out);
            if is_lost {
                self.remembered.insert(group.name.clone(), group.save());
                out.note(Notice::GroupLost { group: group.name.clone() });
                out.rescan = true;
            }
            !is_lost
        });
        self.remembered
            .retain(|_, memory| out.now < *memory.missing_since.get_or_insert(out.now) + GONE_GROUP_REMEMBERED);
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
        if let Some(group) = self.written(group) {
            group.on_desired_set(result, health, out);
        }
    }

    pub fn on_terminated(&mut self, group: &str, result: Result<(), CloudError>, out: &mut Outbox) {
        if let Some(group) = self.written(group) {
            group.on_terminated(result, out.now);
        }
    }

    fn written(&mut self, name: &str) -> Option<&mut Group> {
        let serial = self.serial;
        let group = self.get_mut(name)?;
        group.written_serial = serial;
        Some(group)
    }
}

/// One second, doubling to eight.
pub(super) fn retry_delay(failures: u32) -> Duration {
    Duration::from_secs(1 << failures.saturating_sub(1).min(3))
}
