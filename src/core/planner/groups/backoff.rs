use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::Time;
use crate::planner::settings::HealthSettings;
use crate::planner::types::Failure;

/// A group's last failure, and the pause that it earned. Success does not shorten the next one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::planner) struct Backoff {
    pub failure: Failure,
    pub failed_at: Time,
    pub until: Time,
}

impl Backoff {
    pub fn after(previous: Option<&Self>, failure: Failure, settings: &HealthSettings, now: Time) -> Self {
        let pause = match previous.filter(|previous| now < previous.failed_at + settings.backoff_reset) {
            None => settings.initial_backoff,
            Some(previous) if now < previous.until => previous.pause(),
            Some(previous) => {
                previous.pause().saturating_mul(2).max(settings.initial_backoff).min(settings.max_backoff)
            }
        };
        Self { failure, failed_at: now, until: now + pause }
    }

    pub fn pause(&self) -> Duration {
        self.until - self.failed_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::types::FailureKind;

    #[test]
    fn the_pause_doubles_up_to_its_ceiling_and_is_forgotten_after_a_quiet_spell() {
        let settings = HealthSettings {
            initial_backoff: Duration::from_mins(5),
            max_backoff: Duration::from_mins(30),
            backoff_reset: Duration::from_hours(3),
            ..HealthSettings::default()
        };
        let mut last = None;
        let pauses = [0, 2, 8, 20, 45, 80, 261].map(|minute| {
            let failure = Failure { kind: FailureKind::Timeout, message: String::new() };
            let backoff = Backoff::after(last.as_ref(), failure, &settings, Time::from_seconds(minute * 60));
            last.insert(backoff).pause().as_secs() / 60
        });
        assert_eq!(pauses, [5, 5, 10, 20, 30, 30, 5]);
    }
}
