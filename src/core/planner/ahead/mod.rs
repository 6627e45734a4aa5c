//! Room that is held before the pods for it exist, as reservations, signals and the forecast ask.
//!
//! None of them has a way of its own to add or keep a node. Room in the shape of pods becomes fake pods, and a total of
//! some resource becomes a scope of the headroom. So each is only a floor, and the limits and pauses hold for it.

mod forecast;
mod reservations;
mod signals;

use std::time::Duration;

pub(super) use self::forecast::SavedForecast;
pub(super) use self::signals::SavedSignals;
use self::{forecast::Forecast, reservations::Reservations, signals::Signals};
use crate::model::Cluster;
use crate::planner::census::Census;
use crate::planner::demand::{Demand, FakePodSets};
use crate::planner::groups::{Group, Groups};
use crate::planner::headroom::Headroom;
use crate::planner::settings::PlannerSettings;
use crate::planner::types::Outbox;

/// This applies until a launch has been seen.
const DEFAULT_BOOT_TIME: Duration = Duration::from_mins(2);

/// The planner's state for the three.
#[derive(Clone, Default)]
pub(super) struct Ahead {
    pub reservations: Reservations,
    pub signals: Signals,
    pub forecast: Forecast,
    /// The time from an instance's launch until its node is ready, as it was last measured.
    pub boot_time: Option<Duration>,
}

impl Ahead {
    pub fn new(settings: &PlannerSettings) -> Self {
        Self { signals: Signals::new(&settings.ahead.signals), ..Self::default() }
    }

    pub fn boot_time(&self) -> Duration {
        self.boot_time.unwrap_or(DEFAULT_BOOT_TIME)
    }

    /// Adds this scan's fake pods. The forecast's come last, as they are the least certain to be needed.
    pub fn inject(
        &mut self,
        cluster: &Cluster,
        groups: &[Group],
        demand: &Demand,
        settings: &PlannerSettings,
        fake_pod_sets: &mut FakePodSets,
        out: &mut Outbox,
    ) {
        if settings.ahead.forecast || !self.reservations.is_empty() {
            self.boot_time = median_boot_time(groups).or(self.boot_time);
        }
        let boot_time = self.boot_time();
        self.reservations.inject(cluster, boot_time, fake_pod_sets, out);
        if settings.ahead.forecast {
            self.forecast.inject(cluster, demand, boot_time + settings.scan_interval, fake_pod_sets, out.now);
        }
    }

    /// Adds the totals that are in force to the headroom.
    pub fn add_totals(&mut self, headroom: &mut Headroom, groups: &Groups, census: &Census, out: &mut Outbox) {
        self.reservations.add_totals(headroom, groups);
        self.signals.add_totals(headroom, groups, census, out);
    }

    /// Whether nodes may be kept for a total, and not for any pod.
    pub fn has_totals(&self) -> bool {
        self.reservations.has_totals() || self.signals.has_totals()
    }
}

/// Measures the running instances whose launch was seen.
fn median_boot_time(groups: &[Group]) -> Option<Duration> {
    let histories = groups.iter().flat_map(|group| &group.histories).filter(|history| history.launch_was_seen);
    let mut times = Vec::from_iter(histories.filter_map(|history| Some(history.first_ready? - history.first_seen)));
    times.sort_unstable();
    times.get(times.len() / 2).copied()
}
