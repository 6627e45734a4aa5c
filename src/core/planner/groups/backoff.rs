//! Backoff: after a scale-up has failed, its group is not scaled up again for a while.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Group;
use crate::model::Time;
use crate::planner::settings::HealthSettings;
use crate::planner::types::{Failure, Notice, Outbox};

/// A group's last failure, and the backoff that followed it. Success does not shorten the next backoff.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::planner) struct Backoff {
    pub failure: Failure,
    pub failed_at: Time,
    pub until: Time,
}

impl Backoff {
    /// The backoff for a new failure. It is twice the `previous` one if that has ended and has not been reset.
    fn after(previous: Option<&Self>, failure: Failure, settings: &HealthSettings, now: Time) -> Self {
        let duration = match previous.filter(|previous| now < previous.failed_at + settings.backoff_reset) {
            None => settings.initial_backoff,
            Some(previous) if now < previous.until => previous.duration(),
            Some(previous) => {
                previous.duration().saturating_mul(2).max(settings.initial_backoff).min(settings.max_backoff)
            }
        };
        Self { failure, failed_at: now, until: now + duration }
    }

    /// How long the backoff lasts.
    pub fn duration(&self) -> Duration {
        self.until - self.failed_at
    }
}

impl Group {
    /// Puts the group in backoff, so that the next scan turns to another.
    pub fn fail(&mut self, nodes: u32, failure: Failure, health: &HealthSettings, out: &mut Outbox) {
        let backoff = Backoff::after(self.backoff.as_ref(), failure.clone(), health, out.now);
        let group = self.name.clone();
        out.note(Notice::ScaleUpFailed {
            group,
            nodes,
            failure,
            backoff_duration: backoff.duration(),
            gpu: self.gpu.clone(),
        });
        out.rescan = true;
        self.backoff = Some(backoff);
        for trial in &mut self.trials {
            trial.on_launch_failed();
        }
    }

    /// The backoff that the group is in now, if any.
    pub fn backed_off(&self, now: Time) -> Option<&Backoff> {
        self.backoff.as_ref().filter(|backoff| now < backoff.until)
    }

    /// When the group last failed, unless its backoff has been reset since.
    pub fn last_failure(&self, health: &HealthSettings, now: Time) -> Option<Time> {
        let failed_at = self.backoff.as_ref()?.failed_at;
        (now < failed_at + health.backoff_reset).then_some(failed_at)
    }

    /// When the group last failed, unless its backoff has been reset or it has delivered a ready node since.
    pub fn unresolved_failure(&self, health: &HealthSettings, now: Time) -> Option<Time> {
        let failed_at = self.last_failure(health, now)?;
        let has_delivered =
            self.histories.iter().any(|history| history.launch_was_seen && history.first_ready > Some(failed_at));
        if has_delivered { None } else { Some(failed_at) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::types::FailureKind;

    #[test]
    fn the_backoff_doubles_up_to_its_ceiling_and_is_forgotten_after_a_quiet_spell() {
        let settings = HealthSettings {
            initial_backoff: Duration::from_mins(5),
            max_backoff: Duration::from_mins(30),
            backoff_reset: Duration::from_hours(3),
            ..HealthSettings::default()
        };
        let mut last = None;
        let minutes = [0, 2, 8, 20, 45, 80, 261].map(|minute| {
            let failure = Failure::new(FailureKind::Timeout, String::new());
            let backoff = Backoff::after(last.as_ref(), failure, &settings, Time::from_seconds(minute * 60));
            last.insert(backoff).duration().as_secs() / 60
        });
        assert_eq!(minutes, [5, 5, 10, 20, 30, 30, 5]);
    }
}
