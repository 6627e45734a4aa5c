//! When to scan: on an interval, and soon after something happens that a scan would act on.

use std::time::Duration;

use crate::model::{ScanTrigger, Time};
use crate::planner::settings::PlannerSettings;
use crate::planner::types::Outbox;

/// A burst of pods is gathered until it pauses for this long, but no longer than `MAX_BATCH`.
const BATCH_PAUSE: Duration = Duration::from_millis(150);
const MAX_BATCH: Duration = Duration::from_secs(1);
/// A scan that takes longer than this is followed by as long a pause, so that reads can be answered and acted on while
/// they are fresh.
const SLOW_SCAN: Duration = Duration::from_millis(400);
const MAX_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    /// Serves pending pods, and leaves scale-down as it was.
    Demand,
    Full,
}

pub(super) struct Schedule {
    interval: Duration,
    eager: bool,
    next_full: Time,
    next_quick: Option<Time>,
    batch_ends: Option<Time>,
    paused_until: Time,
}

impl Schedule {
    pub fn new(settings: &PlannerSettings) -> Self {
        let interval = settings.scan_interval.max(BATCH_PAUSE);
        Self {
            interval,
            eager: settings.frequent_loops,
            next_full: Time::default(),
            next_quick: None,
            batch_ends: None,
            paused_until: Time::default(),
        }
    }

    pub fn interval(&self) -> Duration {
        self.interval
    }

    pub fn trigger(&mut self, trigger: ScanTrigger, now: Time) {
        if self.eager {
            let ends = *self.batch_ends.get_or_insert(now + MAX_BATCH);
            self.next_quick = match trigger {
                ScanTrigger::Demand => Some(ends.min(now + BATCH_PAUSE)),
                ScanTrigger::Supply => self.next_quick.or(Some(ends)),
            };
        }
    }

    /// A removal has ended, so another may start.
    pub fn look_again(&mut self, now: Time) {
        if self.eager {
            self.next_full = self.next_full.min(now + MAX_BATCH);
        }
    }

    pub fn on_scan_ended(&mut self, took: Duration, now: Time) {
        if took > SLOW_SCAN {
            self.paused_until = now + took.min(MAX_PAUSE);
        }
    }

    pub fn take_due(&mut self, out: &mut Outbox) -> Option<Depth> {
        self.heed_rescan(out);
        // A scheduled scan waits for a burst that is being gathered, rather than cut it in two.
        if self.next_scan() > out.now {
            return None;
        }
        (self.next_quick, self.batch_ends) = (None, None);
        if self.next_full > out.now {
            return Some(Depth::Demand);
        }
        self.next_full = out.now + self.interval;
        Some(Depth::Full)
    }

    /// `may_scan` says whether a scan that is due already would be made by the next poll.
    pub fn set_alarm(&mut self, may_scan: bool, out: &mut Outbox) {
        self.heed_rescan(out);
        if out.reached(self.next_scan()) && may_scan {
            out.wake = Some(out.now);
        }
    }

    fn next_scan(&self) -> Time {
        self.next_quick.unwrap_or(self.next_full).max(self.paused_until)
    }

    fn heed_rescan(&mut self, out: &mut Outbox) {
        if std::mem::take(&mut out.rescan) {
            self.trigger(ScanTrigger::Demand, out.now);
        }
    }
}
