//! Counts the evictions of the last hour, for `--max-evictions-per-hour`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::Time;

const HOUR: Duration = Duration::from_hours(1);

/// Voluntary evictions, by the end of the minute in which they were made. This is stored in the cluster.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(in crate::planner) struct EvictionLog(BTreeMap<Time, u32>);

impl EvictionLog {
    pub fn record(&mut self, now: Time) {
        self.0.retain(|minute, _| now < *minute + HOUR);
        let count = self.0.entry(end_of_minute(now)).or_default();
        *count = count.saturating_add(1);
    }

    pub fn in_the_last_hour(&self, now: Time) -> u32 {
        let recent = self.0.iter().filter(|(minute, _)| now < **minute + HOUR);
        recent.fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    /// Moves to `now` the evictions that a previous leader with a fast clock dated later.
    pub fn limit_to(&mut self, now: Time) {
        let minute = end_of_minute(now);
        let later = self.0.split_off(&minute).into_values().fold(0, u32::saturating_add);
        if later > 0 {
            self.0.insert(minute, later);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn end_of_minute(time: Time) -> Time {
    Time::from_seconds((time.seconds() / 60 + 1) * 60)
}
