//! The time that the planner is given.

use tideline_core::model::Time;
use tokio::time::Instant;

/// Wall-clock time that never jumps, so that setting the system's clock cannot expire a timer.
#[derive(Clone, Copy)]
pub struct Clock {
    start_instant: Instant,
    start_time: Time,
}

impl Clock {
    pub fn start() -> Self {
        Self { start_instant: Instant::now(), start_time: jiff::Timestamp::now().into() }
    }

    pub fn now(self) -> Time {
        self.start_time + self.start_instant.elapsed()
    }

    /// The instant at which this clock shows `time`.
    pub fn instant(self, time: Time) -> Instant {
        self.start_instant + (time - self.start_time)
    }
}
