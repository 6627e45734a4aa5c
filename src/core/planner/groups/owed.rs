//! Capacity that the cloud owes: part of the desired size that it has failed to launch, and keeps trying to.
//!
//! Lowering the size is the only way to cancel it. If a launch succeeds at that moment, the cloud terminates an
//! instance of its own choosing instead. So the size is lowered only when that cannot cost any work.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Group;
use super::gate::Occupancy;
use crate::model::{Cluster, Name, Time};
use crate::planner::safeguard::Safeguard;
use crate::planner::types::{Notice, Outbox};

/// AWS may suspend a group whose launches have all failed for a day.
const FIRST_WARNING_AFTER: Duration = Duration::from_hours(1);
const WARNING_INTERVAL: Duration = Duration::from_hours(6);
/// The longest that the cloud is given to terminate an instance that a lower size has made one too many.
const SCALE_IN_TIMEOUT: Duration = Duration::from_mins(2);
const SCALE_IN_POLL_INTERVAL: Duration = Duration::from_secs(5);

/// The state of a group's shortfall, and of our attempts to cancel it.
#[derive(Clone, Default)]
pub(super) struct Owed {
    /// Since when the group has been short of its desired size, with nothing delivered.
    pub since: Option<Time>,
    warned: Option<Time>,
    /// Since when reads have shown that the cloud launches nothing.
    launches_suspended_since: Option<Time>,
    /// The instances whose nodes are cordoned, and were found idle after that.
    vacant: BTreeSet<Name>,
    /// By when our last call to lower the size has landed, if it ever does.
    pub lowered_by: Option<Time>,
}

impl Owed {
    pub fn end_shortfall(&mut self) {
        self.since = None;
        self.warned = None;
    }
}

/// How many capacity units the cloud owes a group, and since when.
pub(in crate::planner) struct OwedCapacity {
    pub units: u32,
    pub since: Time,
}

impl Group {
    pub fn owed(&self) -> Option<OwedCapacity> {
        if self.launches.written_off == 0 || self.is_another_clusters() {
            return None;
        }
        Some(OwedCapacity { units: self.launches.written_off, since: self.owed.since? })
    }

    /// The desired size without what is owed, unless that is no lower, more capacity is wanted now, or scale-down is
    /// paused or blocked.
    pub fn size_without_owed(&self) -> Option<u32> {
        let size = self.cloud.desired.saturating_sub(self.launches.written_off).max(self.cloud.min);
        let is_wanted = self.resizing.queued() > 0;
        let may_be_lowered =
            self.pauses.scale_down.is_none() && self.size_blocker().is_none() && !self.is_another_clusters();
        (size < self.cloud.desired && !is_wanted && may_be_lowered).then_some(size)
    }

    /// An instance that the cloud could pick if the size were lowered, and that is not known to be idle.
    pub fn instance_at_risk(&self, cluster: &Cluster, now: Time) -> Option<Name> {
        if let Some(omitted) = self.omissions.possibly_present(cluster, self.provider.read_lag, now) {
            return Some(omitted.clone());
        }
        // Without a launch, the group cannot come to be over its new size.
        let cannot_launch =
            self.owed.launches_suspended_since.is_some_and(|since| self.read_asked >= since + self.provider.read_lag);
        if cannot_launch || !Safeguard::LowerOnlyWithNothingToPick.holds() {
            return None;
        }
        let is_vacant =
            |id: &str| self.owed.vacant.contains(id) && Self::occupancy(id, cluster, now) == Occupancy::Idle;
        let mut pickable = self.active().map(|(_, instance)| instance).filter(|instance| !instance.protected);
        pickable.find(|instance| !is_vacant(&instance.id)).map(|instance| Name::new(&instance.id))
    }

    /// Says which instances are cordoned and idle, and so may be left for the cloud to pick.
    pub fn set_vacant(&mut self, instances: BTreeSet<Name>) {
        self.owed.vacant = instances;
    }

    /// Whether the cloud may yet terminate an instance because we lowered the size. If so, this asks for the read that
    /// will tell.
    pub fn may_still_scale_in(&mut self, now: Time) -> bool {
        if self.resizing.is_lowering() {
            return true;
        }
        let Some(lowered_by) = self.owed.lowered_by.filter(|lowered| now < *lowered + SCALE_IN_TIMEOUT) else {
            return false;
        };
        let is_unsettled = self.read_asked < lowered_by + self.provider.read_lag || self.filled > self.cloud.desired;
        if is_unsettled {
            self.read_soon((lowered_by + self.provider.read_lag).max(self.read_asked + SCALE_IN_POLL_INTERVAL));
        }
        is_unsettled
    }

    /// Times the shortfall, and warns of one that lasts. It must follow each read that is taken in.
    pub(super) fn track_owed(&mut self, out: &mut Outbox) {
        let now = out.now;
        if self.filled >= self.cloud.desired {
            self.owed.end_shortfall();
        } else {
            self.owed.since.get_or_insert(now);
        }
        let suspended_since = self.owed.launches_suspended_since.unwrap_or(now);
        self.owed.launches_suspended_since = self.details.launches_suspended.then_some(suspended_since);

        let Some(OwedCapacity { units, since }) = self.owed() else { return };
        if self.details.launches_suspended && self.read_asked < suspended_since + self.provider.read_lag {
            self.read_soon(suspended_since + self.provider.read_lag);
        }
        let due = self.owed.warned.map_or(since + FIRST_WARNING_AFTER, |warned| warned + WARNING_INTERVAL);
        if now >= due && self.cloud.cannot_launch.is_none() {
            self.owed.warned = Some(now);
            out.note(Notice::CapacityOwed {
                group: self.name.clone(),
                units,
                waited: now - since,
                words: self.provider.words,
            });
        }
    }
}
