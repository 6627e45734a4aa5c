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
mod clock;
mod cloud;
mod idle_cost;
mod kube;
mod ledger;
mod lower_bound;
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

use tideline_core::model::{Key, Overlay, SchedulerProfile};
use tideline_input::settings::Settings;

use self::clock::START;
use self::lower_bound::LowerBound;
pub use self::output::{RunOutput, Seconds, VERSION as JSON_VERSION};
pub use self::samples::Sample;
pub use self::scenario::Scenario;
use self::simulation::Simulation;

/// A run is sampled in this many intervals, about one for each point of a chart's width.
pub const SAMPLES: u32 = 480;

/// What a scenario is played with, from the flags and the files that they name.
pub struct Setup<'a> {
    pub settings: &'a Settings,
    pub profile: SchedulerProfile,
    pub overlays: BTreeMap<Key, Overlay>,
}

/// Plays a scenario to its end. `on_progress` is told how many of the [`SAMPLES`] intervals have passed.
pub fn play(scenario: &Scenario, setup: Setup, mut on_progress: impl FnMut(u32)) -> (RunOutput, Vec<Sample>) {
    let mut simulation = Simulation::new(scenario, setup.settings, setup.profile, network::Faultless);
    simulation.world.kube.model.file_overlays = setup.overlays;
    let mut lower_bound = LowerBound::new(&simulation.world);
    let mut samples = Vec::new();
    for interval in 0..=SAMPLES {
        simulation.run_until(START + scenario.duration * interval / SAMPLES);
        samples.push(Sample::of(&simulation.world, &mut lower_bound, samples.last()));
        on_progress(interval);
    }
    (RunOutput::of(&simulation.world, &simulation.report, &samples), samples)
}
