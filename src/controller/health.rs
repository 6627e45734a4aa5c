//! The answer to `/health-check`.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tideline_cloudprovider::notation::format_duration;
use tideline_input::settings::LivenessSettings;
use tokio::time::Instant;

/// The liveness of this replica. The leader's loop and the election update it, and the HTTP server reads it.
#[derive(Clone)]
pub struct Health {
    limits: LivenessSettings,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// This is `None` on a standby.
    leading_since: Option<Instant>,
    last_activity: Option<Instant>,
    last_success: Option<Instant>,
    /// A failure that waiting will not fix, such as a missing permission.
    problem: Option<String>,
}

impl Health {
    pub fn new(limits: LivenessSettings) -> Self {
        Self { limits, state: Arc::default() }
    }

    pub fn begin_leading(&self) {
        self.state().leading_since = Some(Instant::now());
    }

    pub fn record_loop(&self, succeeded: bool) {
        let mut state = self.state();
        state.last_activity = Some(Instant::now());
        if succeeded {
            state.last_success = state.last_activity;
        }
    }

    pub fn set_problem(&self, problem: Option<String>) {
        self.state().problem = problem;
    }

    /// Fails with the response's body if the replica should be restarted.
    pub fn check(&self) -> Result<(), String> {
        let state = self.state();
        if let Some(problem) = &state.problem {
            return Err(format!("Error: {problem}"));
        }
        let Some(since) = state.leading_since else { return Ok(()) };
        let inactive = state.last_activity.unwrap_or(since).elapsed();
        let failing = state.last_success.unwrap_or(since).elapsed();
        let overdue = match state.last_success {
            None => failing > self.limits.max_startup_time,
            Some(_) => inactive > self.limits.max_inactivity || failing > self.limits.max_failing_time,
        };
        let [inactive, failing] = [inactive, failing].map(|time| format_duration(Duration::from_secs(time.as_secs())));
        if overdue {
            Err(format!("Error: last activity more {inactive} ago, last success more than {failing} ago"))
        } else {
            Ok(())
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn healthy_after(health: &Health, minutes: u64) -> bool {
        tokio::time::advance(Duration::from_secs(minutes * 60)).await;
        health.check().is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn each_limit_applies_in_its_own_phase() {
        let health = Health::new(tideline_input::flags::settings_from(&[""; 0]).unwrap().controller.liveness);
        assert!(healthy_after(&health, 60).await, "a standby");
        health.begin_leading();
        assert!(healthy_after(&health, 19).await, "starting");
        assert!(!healthy_after(&health, 2).await, "starting for too long");
        health.record_loop(true);
        assert!(healthy_after(&health, 9).await);
        assert!(!healthy_after(&health, 2).await, "inactive");
        health.record_loop(false);
        assert!(healthy_after(&health, 3).await);
        assert!(!healthy_after(&health, 2).await, "failing");
    }
}
