//! Takes in a read of one group, corrected by what we know that we did since, and says whether it is still fresh.

use std::time::Duration;

use tideline_cloudprovider::{GroupDetails, NodeGroup};

use super::Group;
use crate::model::Time;
use crate::planner::read_age::AgeLimit;
use crate::planner::safeguard::Safeguard;
use crate::planner::types::{GroupRead, Notice, Outbox};

const REBALANCE_WARNING: &str = "it spans zones with AZRebalance active, so AWS may terminate its instances without \
    a drain; only removals that keep its zones even are made. Suspend that process, or use one group per zone";

/// The oldest read of a group that a write may be based on.
const MAX_READ_AGE: AgeLimit = AgeLimit { usual: Duration::from_secs(5), from_a_slow_server: Duration::from_secs(20) };

impl Group {
    /// Takes in what a reply says of this group, unless the reply is out of date or the cluster contradicts it.
    pub(super) fn observe(&mut self, mut cloud: NodeGroup, details: GroupDetails, read: &GroupRead, out: &mut Outbox) {
        self.note_terminating_instances(&mut cloud, out.now);
        if read.serial < self.read_serial {
            return;
        }
        self.read_serial = read.serial;
        // A read that overlaps a write cannot say whether it shows it. The write's outcome will.
        if self.is_writing() || read.serial <= self.written_serial {
            return;
        }
        cloud.instances.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        out.rescan |= self.follow_renames(&details.former_ids);
        if self.is_contradicted(&cloud, read, out) {
            self.resizing.note_size(cloud.desired, read.asked, out.now + self.provider.read_lag);
            return;
        }
        self.read_asked = read.asked;
        if read.names.is_some() {
            self.fresh_at = Some(out.now);
            self.read_due = None;
            self.replies.note(read.asked, MAX_READ_AGE, out.now);
        }
        self.replace_details(details, out);
        self.announce_new_warnings(&mut cloud, out);
        self.correct_read(&mut cloud, read.asked, out.now);
        self.replace_last_read(cloud, out);
    }

    fn replace_details(&mut self, mut details: GroupDetails, out: &mut Outbox) {
        let before = &self.details;
        out.rescan |= before.scale_down_blocker != details.scale_down_blocker
            || !before.failed_instances.keys().eq(details.failed_instances.keys());
        if before.unfinished_terminations != details.unfinished_terminations {
            self.unfinished.since = out.now;
        }
        details.former_ids.clear();
        self.details = details;
    }

    fn announce_new_warnings(&self, cloud: &mut NodeGroup, out: &mut Outbox) {
        if cloud.rebalances_zones && !self.details.drains_its_nodes {
            cloud.warnings.push(REBALANCE_WARNING.into());
        }
        for warning in cloud.warnings.iter().filter(|warning| !self.cloud.warnings.contains(warning)) {
            out.note(Notice::GroupWarning { group: self.name.clone(), warning: warning.clone() });
        }
    }

    /// Adds to a read what we know and the cloud does not show: whose group it is, and our own recent writes.
    fn correct_read(&mut self, cloud: &mut NodeGroup, asked: Time, now: Time) {
        if self.is_another_clusters() {
            cloud.cannot_launch.clone_from(&self.cloud.cannot_launch);
        }
        if !Safeguard::RespectBounds.holds() {
            cloud.min = 0;
            cloud.max = u32::from(u16::MAX);
        }
        self.correct_for_terminations(cloud, asked, now);
        self.floor = self.floor.filter(|floor| asked < floor.until && Safeguard::TrustOwnWrites.holds());
        if let Some(floor) = self.floor {
            cloud.desired = cloud.desired.max(floor.size);
        }
    }

    /// Makes a corrected read the current one, and acts on how it differs from the last.
    fn replace_last_read(&mut self, cloud: NodeGroup, out: &mut Outbox) {
        let filled_before = self.filled;
        let missing_before = self.missing_units();
        let before = std::mem::replace(&mut self.cloud, cloud);
        let is_first_read = before.name.is_empty();
        if revision(&before) != revision(&self.cloud) {
            self.trials.clear();
        }
        self.filled = self.active().map(|(_, instance)| instance.weight).sum();
        let arrivals = self.carry_histories(&before.instances, out.now);
        self.correct_for_protection();
        self.on_desired_read(before.desired, out);
        if !is_first_read {
            self.on_arrivals(&arrivals, out);
        }
        self.on_instances_read(filled_before, missing_before, out.now);
        if !is_first_read && !arrivals.is_empty() {
            self.owed.end_shortfall();
        }
        self.track_owed(out);
        out.rescan |= differs_for_a_scan(&before, &self.cloud) || filled_before != self.filled;
    }

    /// Whether the last read is fresh enough to base a write on. If it is not, this asks for another.
    pub fn is_fresh(&mut self, now: Time) -> bool {
        let is_fresh = self.fresh_at.is_some() && self.replies.last_is_fresh(MAX_READ_AGE, now);
        if !is_fresh {
            self.read_soon(now);
        }
        is_fresh
    }

    pub fn was_read_since(&self, time: Time) -> bool {
        self.read_asked >= time
    }

    /// Makes a read of this group due at `time`, unless one is due sooner.
    pub fn read_soon(&mut self, time: Time) {
        self.read_due = Some(self.read_due.map_or(time, |due| due.min(time)));
    }
}

fn revision(cloud: &NodeGroup) -> Option<&str> {
    cloud.template.as_ref().map(|template| template.revision.as_str())
}

/// Whether a group's configuration has changed in a way that a scan would act on.
fn differs_for_a_scan(before: &NodeGroup, after: &NodeGroup) -> bool {
    before.desired != after.desired
        || before.min != after.min
        || before.max != after.max
        || before.cannot_launch.is_some() != after.cannot_launch.is_some()
        || revision(before) != revision(after)
}
