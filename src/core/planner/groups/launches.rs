//! Watching capacity that has been asked for until it is delivered, fails or times out.
//!
//! Capacity that fails is *written off*: it stays in the desired size, where the cloud may still deliver it, but we
//! stop counting on it. From then on it is [owed](super::owed).

use std::collections::BTreeSet;
use std::time::Duration;

use tideline_cloudprovider::LaunchFailure;
use tideline_cloudprovider::notation::format_duration;

use super::Group;
use super::launch_failures::FailurePoll;
use crate::model::{Name, Time};
use crate::planner::safeguard::Safeguard;
use crate::planner::settings::HealthSettings;
use crate::planner::types::{Failure, FailureKind, Outbox};

pub(super) const MIN_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// An instance that was listed before it existed is read at least this often until it has a node.
const MAX_BOOT_POLL_INTERVAL: Duration = Duration::from_secs(15);
/// The cloud dates its answers in whole seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(1);
/// A shortfall that we did not cause may be this much older than our first sight of it.
const MAX_UNSEEN_SHORTFALL: Duration = Duration::from_secs(5 * 60);

/// The state of the capacity that a group has been asked for and has not delivered.
#[derive(Clone, Default)]
pub(super) struct Launches {
    /// The part of the missing capacity that we no longer expect.
    pub written_off: u32,
    /// The part of the missing capacity that we asked for ourselves.
    pub ordered_by_us: u32,
    pub wait: Option<Wait>,
    /// The zones in which the instances that are not yet listed are expected.
    zones: Vec<Name>,
    pub failure_poll: FailurePoll,
    /// The cloud's id of the last failure for which capacity was written off.
    pub last_failure_id: Option<String>,
    /// When the cloud will take the last of the group's Spot instances that it has warned of.
    pub reclaimed_at: Time,
}

/// One spell of waiting for capacity, which may span several raises.
#[derive(Clone)]
pub(super) struct Wait {
    /// When the desired size last rose.
    since: Time,
    /// Failures from this time on are about this wait.
    pub failures_from: Time,
    pub next_poll: Time,
    pub suspected: Option<SuspectedFailure>,
    pub last_delivery: Time,
    /// The zones in which a launch has failed during this wait.
    pub failed_zones: BTreeSet<String>,
    /// When a launch failed in the zone that was last added to `failed_zones`.
    pub last_zone_failed: Time,
}

/// A failure that the cloud has reported. It counts once a later read shows that nothing more is arriving.
#[derive(Clone)]
pub(super) struct SuspectedFailure {
    pub failure: LaunchFailure,
    pub read_at: Time,
}

impl Launches {
    /// Starts to wait for `units` that we have asked for, as nodes in these `zones`.
    pub fn begin(&mut self, units: u32, zones: impl Iterator<Item = Name>, now: Time) {
        self.ordered_by_us = self.ordered_by_us.saturating_add(units);
        self.zones.extend(zones);
        self.wait_from(now - CLOCK_SLACK, now);
    }

    /// Stops expecting one node: one in this zone if there is any, or else the first.
    fn on_delivered(&mut self, zone: &str) {
        if !self.zones.is_empty() {
            self.zones.remove(self.zones.iter().position(|expected| expected == zone).unwrap_or(0));
        }
    }

    fn end_wait(&mut self) {
        self.wait = None;
        self.failure_poll.wanted_since = None;
        self.zones.clear();
    }

    fn wait_from(&mut self, failures_from: Time, now: Time) {
        let fresh = Wait {
            since: now,
            failures_from,
            next_poll: now + MIN_POLL_INTERVAL,
            suspected: None,
            last_delivery: now,
            failed_zones: BTreeSet::new(),
            last_zone_failed: now,
        };
        // A stream of raises must not put off the polls that would show them failing.
        self.wait = Some(self.wait.take().map_or(fresh, |wait| Wait { since: now, ..wait }));
    }
}

impl Group {
    /// The capacity units in the desired size that no instance fills yet, and that we still expect.
    pub(super) fn launching(&self) -> u32 {
        self.missing_units().saturating_sub(self.launches.written_off)
    }

    /// Where the awaited nodes are expected, as far as we placed the orders.
    pub fn awaited_zones(&self) -> impl Iterator<Item = &Name> {
        self.launches.zones.iter().chain(self.resizing.queued_zones())
    }

    /// Sets instances that have newly entered service against what was ordered. It comes before `on_instances_read`.
    pub(super) fn on_arrivals(&mut self, arrivals: &[usize], out: &mut Outbox) {
        let missing = self.missing_units();
        let weights = || arrivals.iter().map(|position| self.cloud.instances[*position].weight);
        let arrived: u32 = weights().sum();
        let delivered_late = self.launches.written_off.saturating_sub(missing).min(arrived);
        // If somebody else has asked for capacity too, there is no telling whose these instances are.
        let overshoot = weights().max().unwrap_or(0);
        let are_all_ours = self.launches.ordered_by_us.saturating_add(overshoot) > missing.saturating_add(arrived);
        let mut still_late = delivered_late;
        for position in arrivals {
            let instance = &self.cloud.instances[*position];
            let history = &mut self.histories[*position];
            history.ordered_by_us = are_all_ours && self.launches.ordered_by_us > 0;
            history.late = still_late > 0;
            self.launches.on_delivered(&instance.zone);
            self.launches.ordered_by_us = self.launches.ordered_by_us.saturating_sub(instance.weight);
            still_late = still_late.saturating_sub(instance.weight);
        }
        if delivered_late == 0 {
            return;
        }
        // The scan that queued a raise did not count on these instances.
        self.resizing.reduce_order(delivered_late);
        // The group has shown that it can launch again. Whether its nodes join is another matter.
        if missing == 0
            && let Some(backoff) = &mut self.backoff
            && !matches!(backoff.failure.kind, FailureKind::Timeout | FailureKind::Resize)
        {
            backoff.until = backoff.until.min(out.now);
        }
    }

    /// Brings the launches up to date with a new read, given the filled and missing units of the last one.
    pub(super) fn on_instances_read(&mut self, filled_before: u32, missing_before: u32, now: Time) {
        let missing = self.missing_units();
        self.launches.ordered_by_us = self.launches.ordered_by_us.min(missing);
        self.launches.written_off = match self.cloud.cannot_launch {
            Some(_) => missing,
            None => self.launches.written_off.min(missing),
        };
        if missing > missing_before && self.launching() > 0 {
            self.launches.wait_from(now - MAX_UNSEEN_SHORTFALL, now);
        }
        if self.filled > filled_before
            && let Some(wait) = &mut self.launches.wait
        {
            wait.last_delivery = now;
        }
    }

    /// Polls while capacity is awaited, and writes it off once it has failed or timed out.
    pub(super) fn watch_launches(&mut self, health: &HealthSettings, out: &mut Outbox) {
        if self.launching() == 0 {
            self.launches.end_wait();
            return;
        }
        let now = out.now;
        let timeout = self.provision_time(health);
        if self.launches.wait.is_none() {
            self.launches.wait_from(now - MAX_UNSEEN_SHORTFALL, now);
        }
        let Some(wait) = &mut self.launches.wait else { return };
        let is_confirmed = |suspected: &mut SuspectedFailure| {
            self.read_asked >= suspected.read_at.max(wait.last_delivery) + MIN_POLL_INTERVAL
        };
        if let Some(SuspectedFailure { failure, .. }) = wait.suspected.take_if(is_confirmed) {
            self.launches.last_failure_id = Some(failure.id);
            self.write_off(Failure::new(failure.cause.into(), failure.message), health, out);
        } else if out.reached(wait.since + timeout) {
            self.write_off(Failure::timeout(&self.name, timeout), health, out);
        } else if out.reached(wait.next_poll) {
            wait.next_poll = now + ((now - wait.since) / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
            out.reached(wait.next_poll);
            // The first poll mostly finds the instances listed, which leaves nothing to ask.
            if wait.suspected.is_none() && self.read_asked > wait.last_delivery {
                self.launches.failure_poll.request(now);
            }
            self.read_soon(now);
        }
    }

    /// Keeps reading the group while an instance that has had no node `since` then may still fail or get its id.
    pub fn watch_instance_without_node(&mut self, since: Time, now: Time) {
        if self.provider.lists_instances_early {
            self.read_soon(self.read_asked + ((now - since) / 4).clamp(MIN_POLL_INTERVAL, MAX_BOOT_POLL_INTERVAL));
        }
    }

    /// Reads the group at once if a node that no group lists was `created` after the last read, and could be that of an
    /// instance which had no provider id then.
    pub fn look_for_new_node(&mut self, created: Time, now: Time) {
        if self.provider.lists_instances_early && self.read_asked <= created + CLOCK_SLACK {
            self.read_soon(now.max(self.read_asked + MIN_POLL_INTERVAL));
        }
    }

    fn write_off(&mut self, failure: Failure, health: &HealthSettings, out: &mut Outbox) {
        let units = self.launching();
        let weights = self.cloud.template.iter().flat_map(|template| &template.machines).map(|machine| machine.weight);
        let nodes = units.div_ceil(weights.min().unwrap_or(1).max(1));
        if Safeguard::WriteOffFailedLaunches.holds() {
            self.launches.written_off += units;
        }
        self.launches.end_wait();
        self.launches.failure_poll.is_denied = false;
        self.fail(nodes, failure, health, out);
    }
}

impl Failure {
    pub(in crate::planner) fn timeout(group: &str, limit: Duration) -> Self {
        let message = format!("Nodes added to group {group} failed to register within {}", format_duration(limit));
        Self::new(FailureKind::Timeout, message)
    }

    pub(in crate::planner) fn never_ready(group: &str) -> Self {
        Self::new(FailureKind::Timeout, format!("Nodes added to group {group} did not become ready in time"))
    }
}
