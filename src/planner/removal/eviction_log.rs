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
        *self.0.entry(Time::from_seconds((now.seconds() / 60 + 1) * 60)).or_default() += 1;
    }

    pub fn in_the_last_hour(&self, now: Time) -> u32 {
        self.0.iter().filter(|(minute, _)| now < **minute + HOUR).fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
