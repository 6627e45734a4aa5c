//! When to scan: on an interval, and soon after something happens that a scan would act on.

use std::time::Duration;

use crate::model::{ScanTrigger, Time};
use crate::planner::settings::PlannerSettings;
use crate::planner::types::Outbox;

/// A burst of pods is gathered until it pauses for this long, but no longer than `MAX_BATCH_TIME`.
const BATCH_PAUSE: Duration = Duration::from_millis(150);
const MAX_BATCH_TIME: Duration = Duration::from_secs(1);
/// A scan that takes longer than this is followed by as long a pause, up to `MAX_PAUSE`, so that reads can be answered
/// and acted on while they are fresh.
const SLOW_SCAN: Duration = Duration::from_millis(400);
const MAX_PAUSE: Duration = Duration::from_secs(10);

/// How much a scan does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    /// The scan finds room for pending pods, and leaves scale-down as it was.
    PendingPods,
    /// The scan also looks for nodes to remove or replace.
    Full,
}

/// Tells the planner when its next scan is due.
#[derive(Clone)]
pub(super) struct Schedule {
    interval: Duration,
    /// Whether events bring a scan forward.
    reacts_to_events: bool,
    next_full: Time,
    /// When the scan that an event has asked for is due.
    next_triggered: Option<Time>,
    /// The latest that further events can put that scan off to.
    batch_ends: Option<Time>,
    paused_until: Time,
}

impl Schedule {
    pub fn new(settings: &PlannerSettings) -> Self {
        let interval = settings.scan_interval.max(BATCH_PAUSE);
        Self {
            interval,
            reacts_to_events: settings.frequent_loops,
            next_full: Time::default(),
            next_triggered: None,
            batch_ends: None,
            paused_until: Time::default(),
        }
    }

    pub fn interval(&self) -> Duration {
        self.interval
    }

    pub fn trigger(&mut self, trigger: ScanTrigger, now: Time) {
        if self.reacts_to_events {
            let ends = *self.batch_ends.get_or_insert(now + MAX_BATCH_TIME);
            self.next_triggered = match trigger {
                ScanTrigger::Demand => Some(ends.min(now + BATCH_PAUSE)),
                ScanTrigger::Supply => self.next_triggered.or(Some(ends)),
            };
        }
    }

    /// Brings the next full scan forward, for when a removal may now start.
    pub fn make_full_scan_due_soon(&mut self, now: Time) {
        if self.reacts_to_events {
            self.next_full = self.next_full.min(now + MAX_BATCH_TIME);
        }
    }

    pub fn make_full_scan_due(&mut self, now: Time) {
        self.next_full = now;
        self.next_triggered = None;
    }

    pub fn on_scan_ended(&mut self, took: Duration, now: Time) {
        if took > SLOW_SCAN {
            self.paused_until = now + took.min(MAX_PAUSE);
        }
    }

    /// Returns the scan that is due now, if any, and schedules the one after it.
    pub fn take_due(&mut self, out: &mut Outbox) -> Option<Depth> {
        self.take_rescan_request(out);
        // A scheduled scan waits for a burst that is being gathered, rather than cut it in two.
        if self.next_scan() > out.now {
            return None;
        }
        self.next_triggered = None;
        self.batch_ends = None;
        if self.next_full > out.now {
            return Some(Depth::PendingPods);
        }
        self.next_full = out.now + self.interval;
        Some(Depth::Full)
    }

    /// Has the planner woken for the next scan. If that is due already, it is woken at once only if the next poll
    /// `may_scan`.
    pub fn set_alarm(&mut self, may_scan: bool, out: &mut Outbox) {
        self.take_rescan_request(out);
        if out.reached(self.next_scan()) && may_scan {
            out.wake = Some(out.now);
        }
    }

    fn next_scan(&self) -> Time {
        self.next_triggered.unwrap_or(self.next_full).max(self.paused_until)
    }

    fn take_rescan_request(&mut self, out: &mut Outbox) {
        if std::mem::take(&mut out.rescan) {
            self.trigger(ScanTrigger::Demand, out.now);
        }
    }
}
