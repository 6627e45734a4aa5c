//! The leader's loop: it feeds the planner the watches' updates and the calls' outcomes, and starts the actions that
//! the planner returns.

use std::time::Duration;

use anyhow::Context;
use tideline_cloudprovider::CloudErrorKind;
use tideline_core::model::Time;
use tideline_core::planner::{Action, Outcome, Phase, Planner};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::clock::Clock;
use crate::controller::actuator::Actuator;
use crate::controller::health::Health;
use crate::controller::page;
use crate::controller::publisher::Publisher;
use crate::controller::watch::{Update, Watches};

/// This keeps a flood of updates from delaying the planner.
const MAX_UPDATES_PER_STEP: usize = 256;

/// The planner and everything that it is connected to.
pub struct MainLoop {
    pub planner: Planner,
    pub publisher: Publisher,
    pub watches: Watches,
    pub page_requests: mpsc::Receiver<page::Request>,
    pub actuator: Actuator,
    pub health: Health,
    pub clock: Clock,
    pub scan_interval: Duration,
    pub state: LoopState,
}

/// What the loop carries from one step to the next.
#[derive(Default)]
pub struct LoopState {
    /// The actions that are in flight.
    calls: JoinSet<Outcome>,
    /// Nothing is lost if these are never answered, so a hand-over does not wait for them.
    long_reads: JoinSet<Outcome>,
    /// When the planner must be polled again, even if nothing happens.
    wake: Time,
    /// When the last scan ended, or was last found to be missing.
    last_loop: Option<Time>,
    pub last_cloud_write: Option<Instant>,
}

impl MainLoop {
    /// Waits for something to happen, and acts on it. Nothing is lost if this is cancelled.
    pub async fn step(&mut self) -> anyhow::Result<()> {
        tokio::select! {
            update = self.watches.next_update() => self.apply(update?),
            Some(outcome) = self.state.calls.join_next() => self.handle(outcome.context("a call failed unexpectedly")?),
            Some(outcome) = self.state.long_reads.join_next() => self.handle(outcome.context("a read failed unexpectedly")?),
            Some(page::Request { query, reply }) = self.page_requests.recv() => {
                let _ = reply.send(self.publisher.page_data(&query, &self.watches.view.cluster, &self.planner, self.clock.now()));
            }
            () = sleep_until(self.clock.instant(self.state.wake)) => {}
        }
        for _ in 0..MAX_UPDATES_PER_STEP {
            let Some(update) = self.watches.queued_update() else { break };
            self.apply(update);
        }
        let now = self.clock.now();
        self.state.wake = match self.watches.view.trusted_from() {
            Some(from) if from <= now => self.poll(now),
            Some(from) => from,
            None => now + self.scan_interval,
        };
        self.state.wake = self.state.wake.min(self.publisher.store_history(now));
        self.check_health(now);
        self.publisher.update_summary_if_due(&self.watches.view.cluster, &self.planner, now);
        Ok(())
    }

    /// Tells the planner to begin nothing new, and to finish or undo what is under way.
    pub fn wind_down(&mut self) {
        self.planner.wind_down();
        self.state.wake = self.clock.now();
    }

    /// Whether every call has been answered, and the planner has nothing left to finish or undo.
    pub fn is_at_rest(&self) -> bool {
        self.state.calls.is_empty() && self.planner.is_at_rest()
    }

    fn apply(&mut self, update: Update) {
        let now = self.clock.now();
        if let Update::Objects(objects) = &update {
            for object in objects {
                self.publisher.on_object(object, &self.watches.view.cluster, &self.planner, now);
            }
        }
        let is_watch_state = matches!(update, Update::WatchState(..));
        self.watches.view.apply(update, now, |trigger| self.planner.trigger_scan(trigger, now));
        if is_watch_state {
            self.publisher.command_keys.watch_problems = self.watches.view.problems();
        }
    }

    fn handle(&mut self, outcome: Outcome) {
        if outcome.is_of_a_group_write() {
            self.state.last_cloud_write = Some(Instant::now());
        }
        self.publisher.command_keys.on_outcome(&outcome);
        self.planner.handle(outcome, self.clock.now());
    }

    /// Polls the planner, starts its actions and publishes what it says. Returns when to poll it next.
    fn poll(&mut self, now: Time) -> Time {
        let started = Instant::now();
        let mut phases = Vec::new();
        let plan =
            self.planner.poll(&self.watches.view.cluster, now, &mut |phase| phases.push((phase, Instant::now())));
        let planned = Instant::now();
        for action in plan.actions {
            if action.written_group().is_some() {
                self.state.last_cloud_write = Some(planned);
            }
            let is_long_read = matches!(
                action,
                Action::ReadInterruptions
                    | Action::ReadPrices { .. }
                    | Action::ReadSignal { .. }
                    | Action::ReadPlacementScore { .. }
            );
            let calls = if is_long_read { &mut self.state.long_reads } else { &mut self.state.calls };
            calls.spawn(self.actuator.clone().perform(action));
        }
        if !plan.notices.is_empty() {
            let names = self.planner.group_names();
            for notice in &plan.notices {
                self.publisher.on_notice(notice, &names, &self.watches.view.cluster, &self.planner, now);
            }
        }
        if let Some(report) = plan.report {
            self.publisher.on_report(report, &self.watches.view.cluster, &self.planner);
            self.record_scan(now, started, &phases, planned);
        }
        plan.wake
    }

    /// Records how long each phase of a scan took, under the names of Cluster Autoscaler's functions.
    fn record_scan(&mut self, now: Time, started: Instant, phases: &[(Phase, Instant)], planned: Instant) {
        let metrics = &self.publisher.metrics;
        let ends = phases.iter().skip(1).map(|(_, next)| *next).chain([planned]);
        for ((phase, start), end) in phases.iter().zip(ends) {
            let (function, activity) = match phase {
                Phase::Census => ("updateClusterState", None),
                Phase::FitPending => ("filterOutSchedulable", Some("autoscaling")),
                Phase::ScaleUp => ("scaleUp", Some("scaleUp")),
                Phase::FindUnneeded => ("findUnneeded", None),
                Phase::ScaleDown => ("scaleDown", Some("scaleDown")),
            };
            metrics.time(function, end - *start);
            if let Some(activity) = activity {
                metrics.record_activity(activity, now);
            }
        }
        if let Some(last) = self.state.last_loop.replace(self.clock.now()) {
            metrics.time("loopWait", now - last);
        }
        metrics.time("main", started.elapsed());
        self.record_loop(self.planner.cloud_error().map(|_| "cloudProviderError"), now);
    }

    /// Reports missing permissions, and counts a failed loop when an error has kept a scan from running.
    fn check_health(&mut self, now: Time) {
        let denial = self.planner.cloud_error().filter(|error| error.kind == CloudErrorKind::Denied);
        self.health.set_problem(self.watches.view.missing_permissions().or_else(|| denial.map(ToString::to_string)));
        let failure = if self.watches.view.is_failing() {
            "apiCallError"
        } else if self.planner.cloud_error().is_some() {
            "cloudProviderError"
        } else {
            return;
        };
        // Starting up is no failure until it has taken a few intervals.
        if now - *self.state.last_loop.get_or_insert(now) >= 2 * self.scan_interval {
            self.state.last_loop = Some(now - self.scan_interval);
            self.record_loop(Some(failure), now);
        }
    }

    fn record_loop(&self, failure: Option<&str>, now: Time) {
        let metrics = &self.publisher.metrics;
        metrics.record_activity("main", now);
        match failure {
            Some(kind) => metrics.record_error(kind),
            None => metrics.record_activity("mainSuccessful", now),
        }
        self.health.record_loop(failure.is_none());
    }
}
