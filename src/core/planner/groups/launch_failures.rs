//! Asks the cloud why a group's launches fail, so that a scale-up can be given up long before it would time out.

use std::time::Duration;

use tideline_cloudprovider::{CloudError, CloudErrorKind, FailedLaunches, FailureCause};

use super::Group;
use super::launches::{MIN_POLL_INTERVAL, SuspectedFailure};
use crate::model::Time;
use crate::planner::types::{Action, Notice, Outbox};

/// The cloud retries ever more slowly, so once nothing has come for this long, an older failure still explains it.
const STALLED_AFTER: Duration = Duration::from_secs(60);
/// A failure that is older than this does not explain a stall.
const MAX_FAILURE_AGE: Duration = Duration::from_hours(1);
/// After a launch has failed in one zone, the cloud is given this long to try the next.
const NEXT_ZONE_WAIT: Duration = Duration::from_secs(30);
/// All groups together ask why their launches fail no more often than this, after a first burst.
const FAILURE_POLL_INTERVAL: Duration = Duration::from_millis(500);
const FAILURE_POLL_BURST: u32 = 5;

/// The state of one group's question.
#[derive(Clone, Default)]
pub(super) struct FailurePoll {
    /// Since when the group has been waiting for its turn to ask.
    pub wanted_since: Option<Time>,
    in_flight: bool,
    /// We lack the permission to ask, and do not try again until capacity has been written off.
    pub is_denied: bool,
}

impl FailurePoll {
    /// Queues the group for a turn to ask.
    pub fn request(&mut self, now: Time) {
        if !self.in_flight && !self.is_denied {
            self.wanted_since.get_or_insert(now);
        }
    }
}

/// The rate limit that all groups share for these questions. It keeps the cloud's own limit free for resizes.
#[derive(Clone, Default)]
pub(super) struct FailurePolls {
    /// When the polls so far would have ended, had they been sent at the steady rate.
    used_until: Time,
}

impl FailurePolls {
    /// Sends as many of the requested polls as the limit allows. The group that has waited longest asks first.
    pub fn ask(&mut self, groups: &mut [Group], out: &mut Outbox) {
        while let Some(index) = longest_waiting(groups) {
            let is_resizing = groups.iter().any(|group| group.resizing.in_flight.is_some());
            let burst = if is_resizing { Duration::ZERO } else { FAILURE_POLL_INTERVAL * (FAILURE_POLL_BURST - 1) };
            if !out.reached(self.used_until - burst) {
                return;
            }
            self.used_until = self.used_until.max(out.now) + FAILURE_POLL_INTERVAL;
            let group = &mut groups[index];
            group.launches.failure_poll.wanted_since = None;
            group.launches.failure_poll.in_flight = true;
            out.act(Action::ReadLaunchFailure { group: group.name.clone() });
        }
    }
}

fn longest_waiting(groups: &[Group]) -> Option<usize> {
    let waiting =
        groups.iter().enumerate().filter_map(|(index, group)| Some((group.launches.failure_poll.wanted_since?, index)));
    waiting.min().map(|(_, index)| index)
}

impl Group {
    /// Takes note that the cloud will take one of the group's Spot instances at that time.
    pub fn on_spot_warning(&mut self, reclaimed_at: Time) {
        self.launches.reclaimed_at = self.launches.reclaimed_at.max(reclaimed_at);
    }

    /// Whether the cloud is about to take one of the group's Spot instances. The pods on it cannot wait while the cloud
    /// tries zone after zone, so the first failure counts. The order is not cancelled, as another zone may yet fill it.
    pub(super) fn is_under_spot_warning(&self, now: Time) -> bool {
        now < self.launches.reclaimed_at
    }

    pub(super) fn on_launch_failure(&mut self, result: Result<Option<FailedLaunches>, CloudError>, out: &mut Outbox) {
        self.launches.failure_poll.in_flight = false;
        match result {
            Ok(Some(failed)) => self.consider_failed_launches(failed, out.now),
            Err(error) if error.kind == CloudErrorKind::Denied => {
                self.launches.failure_poll.is_denied = true;
                let warning = format!("its failed launches are noticed only at --max-node-provision-time: {error}");
                out.note(Notice::GroupWarning { group: self.name.clone(), warning });
            }
            Ok(None) | Err(_) => {}
        }
    }

    /// Takes the latest failure as the suspected cause of the wait, unless it is old or another zone may yet deliver.
    fn consider_failed_launches(&mut self, failed: FailedLaunches, now: Time) {
        let is_under_spot_warning = self.is_under_spot_warning(now);
        let Some(wait) = &mut self.launches.wait else { return };
        let FailedLaunches { latest: failure, age_by_zone, .. } = failed;
        for (zone, age) in age_by_zone {
            if now - age >= wait.failures_from && wait.failed_zones.insert(zone) {
                wait.last_zone_failed = now - age;
            }
        }
        let mut zones = self.cloud.template.iter().flat_map(|template| &template.zones);
        let another_zone_may_deliver = self.details.tries_other_zones
            && matches!(failure.cause, FailureCause::NoCapacity | FailureCause::SubnetAddresses)
            && !wait.failed_zones.is_empty()
            && zones.any(|zone| !wait.failed_zones.contains(&zone.name))
            && now < wait.last_zone_failed.max(wait.last_delivery) + NEXT_ZONE_WAIT;
        let waits_for_another_zone = another_zone_may_deliver && !is_under_spot_warning;
        let is_new =
            now - failure.age >= wait.failures_from && self.launches.last_failure_id.as_ref() != Some(&failure.id);
        let explains_a_stall = now - wait.last_delivery >= STALLED_AFTER && failure.age < MAX_FAILURE_AGE;
        if (is_new || explains_a_stall) && !waits_for_another_zone {
            wait.suspected = Some(SuspectedFailure { failure, read_at: now });
            wait.next_poll = now + MIN_POLL_INTERVAL;
        }
    }
}
