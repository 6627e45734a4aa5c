//! `tideline simulate`: the real planner on an embedded cluster and cloud, in virtual time.
//!
//! ```text
//! scenario ─► world (kube, cloud) ─ watch events ─► network ─► the planner's view ─► planner
//!               │        ▲                                                             │
//!               │        └────────────── actions ── network ◄──────────────────────────┘
//!               └─► ledger ─► timeline, summary ─► text or JSON
//! ```
//!
//! The world is the ground truth, and the planner learns of it only through the network. Nothing reads a clock or
//! iterates in hash order, so a run repeats exactly.

mod agenda;
mod cloud;
mod kube;
mod ledger;
mod network;
mod output;
mod scenario;
mod simulation;
#[cfg(test)]
mod tests;
mod world;

use std::path::Path;

use anyhow::Context;

use self::output::Account;
use self::scenario::Scenario;
use self::simulation::Simulation;
use crate::cli::{Invocation, Output};
use crate::model::Time;

/// When every scenario begins: the start of 2030.
const START: Time = Time::from_seconds(1_893_456_000);

/// Plays the scenario, and returns what to print.
pub fn simulate(path: &Path, invocation: &Invocation) -> anyhow::Result<String> {
    let mut scenario = Scenario::read(path)?;
    let invocation =
        invocation.with_base_flags(&scenario.flags).with_context(|| format!("{}: `flags`", path.display()))?;
    if let Some(file) = &invocation.settings.planner.pricing.overlay_file {
        scenario.overlays = crate::overlay_file::read(file).context("--overlay-file")?;
    }
    crate::start_logging(&invocation);
    for warning in &scenario.warnings {
        tracing::warn!("{warning}");
    }
    let mut simulation = Simulation::new(&scenario, &invocation.settings, network::Faultless);
    simulation.run_until(START + scenario.duration);
    let account = Account::of(&simulation.world, &simulation.report);
    Ok(match invocation.output {
        Output::Text => account.to_string(),
        Output::Json => serde_json::to_string_pretty(&account)? + "\n",
    })
}
