//! Carries all calls and watch events between the planner and the world. Tests inject faults by implementing
//! [`Network`].

use std::time::Duration;

use tideline_core::model::{Kind, Time};
use tideline_core::planner::{Action, Outcome};

use crate::world::World;

const ONE_WAY_DELAY: Duration = Duration::from_millis(20);

/// How calls, answers and watch events travel. The defaults are quick and faultless.
pub trait Network {
    /// Whether the autoscaler may restart. If not, the simulation skips saving the planner's state, which takes time.
    fn may_crash(&self) -> bool {
        true
    }

    /// How long the call takes to arrive.
    fn send(&mut self, _action: &Action, _now: Time) -> Duration {
        ONE_WAY_DELAY
    }

    /// Answers a call that has arrived, whether or not by carrying it out, and says how long the answer takes.
    fn serve(&mut self, action: Action, world: &mut World) -> (Outcome, Duration) {
        (world.perform(action), ONE_WAY_DELAY)
    }

    /// How long a change takes to reach the planner's view. Changes of one kind never overtake each other.
    fn watch_lag(&mut self, _kind: Kind, _now: Time) -> Duration {
        ONE_WAY_DELAY
    }

    /// How long the scan that has just begun takes. The autoscaler does nothing else meanwhile.
    fn scan_time(&mut self, _now: Time) -> Duration {
        Duration::ZERO
    }

    /// Whether the autoscaler dies just after sending this call. Calls already sent still arrive.
    fn crash_after(&mut self, _action: &Action, _now: Time) -> Option<Crash> {
        None
    }
}

/// The end of the autoscaler's process, and how its successor starts.
#[derive(Clone, Copy, Debug)]
pub struct Crash {
    pub downtime: Duration,
    /// Whether the successor restores the state that the planner last saved.
    pub keeps_state: bool,
}

/// The network of `tideline simulate`, on which nothing fails and the autoscaler never restarts.
pub struct Faultless;

impl Network for Faultless {
    fn may_crash(&self) -> bool {
        false
    }
}
