//! Watching capacity that has been asked for until it is delivered, fails or times out.
//!
//! Capacity that fails is *written off*: it stays in the desired size, where the cloud may still deliver it, but we
//! stop counting on it. From then on it is [owed](super::owed).

use std::collections::BTreeSet;
use std::time::Duration;

use tideline_cloudprovider::notation::format_duration;
use tideline_cloudprovider::{CloudError, CloudErrorKind, FailedLaunches, FailureCause, LaunchFailure};

use super::Group;
use crate::model::{Name, Time};
use crate::planner::safeguard::Safeguard;
use crate::planner::settings::HealthSettings;
use crate::planner::types::{Action, Failure, FailureKind, Notice, Outbox};

const FIRST_POLL: Duration = Duration::from_secs(1);
const MAX_POLL: Duration = Duration::from_secs(5);
/// The cloud dates its answers in whole seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(1);
/// A shortfall that we did not cause may be this much older than our first sight of it.
const UNSEEN_START: Duration = Duration::from_secs(5 * 60);
/// The cloud retries ever more slowly, so once nothing has come for `STALLED`, an older failure still explains it.
const STALLED: Duration = Duration::from_secs(60);
const STILL_RELEVANT: Duration = Duration::from_secs(60 * 60);
/// After a launch has failed in one zone, how long the cloud is given to try the next.
const NEXT_ZONE_WAIT: Duration = Duration::from_secs(30);
/// All groups together ask why their launches fail no more often than this, after a first burst.
const BETWEEN_FAILURE_POLLS: Duration = Duration::from_millis(500);
const FAILURE_POLL_BURST: u32 = 5;

#[derive(Default)]
pub(super) struct Launches {
    pub written_off: u32,
    /// The part of the missing capacity that we asked for ourselves.
    pub ordered_by_us: u32,
    wait: Option<Wait>,
    /// Where the instances that are not yet listed are expected.
    zones: Vec<Name>,
    /// Since when it has been waiting for its turn to ask for failures.
    wants_to_ask: Option<Time>,
    asking: bool,
    denied: bool,
    last_failure_id: Option<String>,
}

struct Wait {
    /// The latest increase.
    since: Time,
    /// Failures from here on are about this wait.
    failures_from: Time,
    next_poll: Time,
    /// A failure, and when it was read. It stands once a later read shows that nothing more is arriving.
    suspected: Option<(LaunchFailure, Time)>,
    last_delivery: Time,
    /// The zones in which a launch has failed during this wait, and when we learned of the last of them.
    failed_zones: BTreeSet<String>,
    last_zone_failed: Time,
}

/// The one budget for asking why launches fail, which keeps the cloud's rate limit free for resizes.
#[derive(Default)]
pub(super) struct FailurePolls {
    /// When the polls so far will have been paid for.
    paid_until: Time,
}

impl FailurePolls {
    /// The group that has waited longest asks first.
    pub fn ask(&mut self, groups: &mut [Group], out: &mut Outbox) {
        while let Some((_, at)) = (0..groups.len()).filter_map(|at| Some((groups[at].launches.wants_to_ask?, at))).min()
        {
            let is_resizing = groups.iter().any(|group| group.resizing.in_flight.is_some());
            let burst = if is_resizing { Duration::ZERO } else { BETWEEN_FAILURE_POLLS * (FAILURE_POLL_BURST - 1) };
            if !out.reached(self.paid_until - burst) {
                return;
            }
            self.paid_until = self.paid_until.max(out.now) + BETWEEN_FAILURE_POLLS;
            (groups[at].launches.wants_to_ask, groups[at].launches.asking) = (None, true);
            out.act(Action::ReadLaunchFailure { group: groups[at].name.clone() });
        }
    }
}

impl Launches {
    pub fn begin(&mut self, units: u32, zones: impl Iterator<Item = Name>, now: Time) {
        self.ordered_by_us = self.ordered_by_us.saturating_add(units);
        self.zones.extend(zones);
        self.wait_from(now - CLOCK_SLACK, now);
    }

    fn delivered(&mut self, zone: &str) {
        if !self.zones.is_empty() {
            self.zones.remove(self.zones.iter().position(|expected| expected == zone).unwrap_or(0));
        }
    }

    fn wait_from(&mut self, failures_from: Time, now: Time) {
        let fresh = Wait {
            since: now,
            failures_from,
            next_poll: now + FIRST_POLL,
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
    /// Capacity units in the desired size that no instance fills yet, and that we still expect.
    pub(super) fn launching(&self) -> u32 {
        self.cloud.desired.saturating_sub(self.filled).saturating_sub(self.launches.written_off)
    }

    /// Where the awaited nodes are expected, as far as we placed the orders.
    pub fn awaited_zones(&self) -> impl Iterator<Item = &Name> {
        self.launches.zones.iter().chain(self.resizing.queued_zones())
    }

    /// Sets instances that have newly entered service against what was ordered. It comes before `on_instances_read`.
    pub(super) fn on_arrivals(&mut self, arrivals: &[usize], out: &mut Outbox) {
        let missing = self.cloud.desired.saturating_sub(self.filled);
        let arrived: u32 = arrivals.iter().map(|at| self.cloud.instances[*at].weight).sum();
        let delivered_late = self.launches.written_off.saturating_sub(missing).min(arrived);
        // If somebody else has asked for capacity too, there is no telling whose these instances are.
        let overshoot = arrivals.iter().map(|at| self.cloud.instances[*at].weight).max().unwrap_or(0);
        let are_all_ours = self.launches.ordered_by_us.saturating_add(overshoot) > missing.saturating_add(arrived);
        let mut still_late = delivered_late;
        for at in arrivals {
            let (instance, history) = (&self.cloud.instances[*at], &mut self.histories[*at]);
            self.launches.delivered(&instance.zone);
            (history.ordered_by_us, history.late) = (are_all_ours && self.launches.ordered_by_us > 0, still_late > 0);
            self.launches.ordered_by_us = self.launches.ordered_by_us.saturating_sub(instance.weight);
            still_late = still_late.saturating_sub(instance.weight);
        }
        if delivered_late == 0 {
            return;
        }
        // The scan that queued a raise did not count on these instances.
        self.resizing.reduce_order(delivered_late);
        // The group has shown that it can launch again. Whether its nodes join is another matter.
        let is_about_launches = |kind| !matches!(kind, FailureKind::Timeout | FailureKind::Resize);
        if let Some(backoff) = self.backoff.as_mut().filter(|it| missing == 0 && is_about_launches(it.failure.kind)) {
            backoff.until = backoff.until.min(out.now);
        }
    }

    pub(super) fn on_instances_read(&mut self, filled_before: u32, missing_before: u32, now: Time) {
        let missing = self.cloud.desired.saturating_sub(self.filled);
        self.launches.ordered_by_us = self.launches.ordered_by_us.min(missing);
        self.launches.written_off = match self.cloud.cannot_launch {
            Some(_) => missing,
            None => self.launches.written_off.min(missing),
        };
        if missing > missing_before && self.launching() > 0 {
            self.launches.wait_from(now - UNSEEN_START, now);
        }
        if let Some(wait) = self.launches.wait.as_mut().filter(|_| self.filled > filled_before) {
            wait.last_delivery = now;
        }
    }

    pub(super) fn watch_launches(&mut self, health: &HealthSettings, out: &mut Outbox) {
        if self.launching() == 0 {
            (self.launches.wait, self.launches.wants_to_ask) = (None, None);
            return self.launches.zones.clear();
        }
        let (now, limit) = (out.now, self.provision_time(health));
        if self.launches.wait.is_none() {
            self.launches.wait_from(now - UNSEEN_START, now);
        }
        let Some(wait) = &mut self.launches.wait else { return };
        let confirmed =
            |(_, at): &mut (LaunchFailure, Time)| self.read_asked >= (*at).max(wait.last_delivery) + FIRST_POLL;
        if let Some((failure, _)) = wait.suspected.take_if(confirmed) {
            self.launches.last_failure_id = Some(failure.id);
            self.write_off(Failure { kind: failure.cause.into(), message: failure.message }, health, out);
        } else if out.reached(wait.since + limit) {
            self.write_off(Failure::timeout(&self.name, limit), health, out);
        } else if out.reached(wait.next_poll) {
            wait.next_poll = now + ((now - wait.since) / 4).clamp(FIRST_POLL, MAX_POLL);
            out.reached(wait.next_poll);
            // The first poll mostly finds the instances listed, which leaves nothing to ask.
            let unexplained = wait.suspected.is_none() && self.read_asked > wait.last_delivery;
            if unexplained && !self.launches.asking && !self.launches.denied {
                self.launches.wants_to_ask.get_or_insert(now);
            }
            self.read_soon(now);
        }
    }

    pub(super) fn on_launch_failure(&mut self, result: Result<Option<FailedLaunches>, CloudError>, out: &mut Outbox) {
        self.launches.asking = false;
        match (result, &mut self.launches.wait) {
            (Ok(Some(FailedLaunches { latest: failure, age_by_zone, .. })), Some(wait)) => {
                for (zone, age) in age_by_zone {
                    if out.now - age >= wait.failures_from && wait.failed_zones.insert(zone) {
                        wait.last_zone_failed = out.now - age;
                    }
                }
                let mut zones = self.cloud.template.iter().flat_map(|template| &template.zones);
                let another_zone_may_deliver = self.details.tries_other_zones
                    && matches!(failure.cause, FailureCause::NoCapacity | FailureCause::SubnetAddresses)
                    && !wait.failed_zones.is_empty()
                    && zones.any(|zone| !wait.failed_zones.contains(&zone.name))
                    && out.now < wait.last_zone_failed.max(wait.last_delivery) + NEXT_ZONE_WAIT;
                let is_new = out.now - failure.age >= wait.failures_from
                    && self.launches.last_failure_id.as_ref() != Some(&failure.id);
                let explains_a_stall = out.now - wait.last_delivery >= STALLED && failure.age < STILL_RELEVANT;
                if (is_new || explains_a_stall) && !another_zone_may_deliver {
                    wait.suspected = Some((failure, out.now));
                    wait.next_poll = out.now + FIRST_POLL;
                }
            }
            (Err(error), _) if error.kind == CloudErrorKind::Denied => {
                self.launches.denied = true;
                let warning = format!("its failed launches are noticed only at --max-node-provision-time: {error}");
                out.note(Notice::GroupWarning { group: self.name.clone(), warning });
            }
            _ => {}
        }
    }

    fn write_off(&mut self, failure: Failure, health: &HealthSettings, out: &mut Outbox) {
        let units = self.launching();
        let weights = self.cloud.template.iter().flat_map(|template| &template.machines).map(|machine| machine.weight);
        let nodes = units.div_ceil(weights.min().unwrap_or(1).max(1));
        self.launches.written_off += if Safeguard::WriteOffFailedLaunches.holds() { units } else { 0 };
        (self.launches.wait, self.launches.wants_to_ask, self.launches.denied) = (None, None, false);
        self.launches.zones.clear();
        self.fail(nodes, failure, health, out);
    }
}

impl Failure {
    pub(in crate::planner) fn timeout(group: &str, limit: Duration) -> Self {
        let message = format!("Nodes added to group {group} failed to register within {}", format_duration(limit));
        Self { kind: FailureKind::Timeout, message }
    }

    pub(in crate::planner) fn never_ready(group: &str) -> Self {
        Self {
            kind: FailureKind::Timeout,
            message: format!("Nodes added to group {group} did not become ready in time"),
        }
    }
}
