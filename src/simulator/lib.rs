//! The real planner on an embedded cluster and cloud, in virtual time.
//!
//! This crate is internal to Tideline. Its API may change in any release.
//!
//! ```text
//! scenario ─► world (kube, cloud) ─ watch events ─► network ─► the planner's view ─► planner
//!               │        ▲                                                             │
//!               │        └────────────── actions ── network ◄──────────────────────────┘
//!               └─► ledger ─► timeline, summary ─► text, JSON or a report
//! ```
//!
//! The world is the ground truth, and the planner learns of it only through the network. The ledger records what
//! happened in the world. Nothing reads a clock or iterates in hash order, so a run repeats exactly.

mod agenda;
pub mod bench_rig;
mod capture;
mod clock;
mod cloud;
mod idle_cost;
mod kube;
mod ledger;
mod lower_bound;
mod measurement;
mod network;
mod output;
mod samples;
mod scenario;
mod simulation;
#[cfg(test)]
mod tests;
mod watches;
mod world;

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_core::model::{Key, Overlay, SchedulerProfile};
use tideline_input::capture::Capture;
use tideline_input::settings::Settings;

use self::clock::START;
pub use self::kube::new_node_of;
use self::lower_bound::LowerBound;
pub use self::measurement::{Measurement, PodsByGroup};
pub use self::output::{RunOutput, Seconds, VERSION as JSON_VERSION};
pub use self::samples::Sample;
pub use self::scenario::{Change, Group, Manifest, ObjectId, PodTimings, Role, Scenario, Step};
use self::simulation::Simulation;

/// A run is sampled in this many intervals, about one for each point of a chart's width.
pub const SAMPLES: u32 = 480;

/// What a scenario is played with, from the flags and the files that they name.
pub struct Setup<'a> {
    pub settings: &'a Settings,
    pub profile: SchedulerProfile,
    pub overlays: BTreeMap<Key, Overlay>,
}

impl Setup<'_> {
    fn start(self, scenario: &Scenario) -> Simulation<network::Faultless> {
        let mut simulation = Simulation::new(scenario, self.settings, self.profile, network::Faultless);
        simulation.world.kube.model.file_overlays = self.overlays;
        simulation
    }
}

/// Plays a scenario to its end. `on_progress` is told how many of the [`SAMPLES`] intervals have passed.
pub fn play(scenario: &Scenario, setup: Setup, mut on_progress: impl FnMut(u32)) -> (RunOutput, Vec<Sample>) {
    let mut simulation = setup.start(scenario);
    let mut lower_bound = LowerBound::new(&simulation.world);
    let mut samples = Vec::new();
    for interval in 0..=SAMPLES {
        simulation.run_until(START + scenario.duration * interval / SAMPLES);
        samples.push(Sample::of(&simulation.world, &mut lower_bound, samples.last()));
        on_progress(interval);
    }
    (RunOutput::of(&simulation.world, &simulation.report, &samples), samples)
}

/// Plays a scenario to its end, and measures the part of it after `from`.
pub fn measure(scenario: &Scenario, setup: Setup, from: Duration) -> Measurement {
    Measurement::of(setup.start(scenario), scenario, from.min(scenario.duration))
}

/// Plays a scenario, and returns the cluster and its groups as they are at the end.
pub fn capture_at_the_end(scenario: &Scenario, setup: Setup) -> anyhow::Result<Capture> {
    let mut simulation = setup.start(scenario);
    simulation.run_until(START + scenario.duration);
    Ok(Capture { scheduler: scenario.scheduler.clone(), ..capture::of(&simulation.world)? })
}
