//! Reads a scenario, and what it is played with.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use tideline_input::files::scheduler_config::SchedulerConfig;
use tideline_input::flags::Invocation;
use tideline_simulator::{Scenario, Setup};

/// Also returns the command line with the scenario's flags.
pub fn read(path: &Path, command_line: &Invocation) -> Result<(Scenario, Invocation)> {
    let scenario = Scenario::read(path, crate::cloud::read)?;
    let invocation = command_line.with_base_flags(&scenario.flags);
    Ok((scenario, invocation.with_context(|| format!("{}: `flags`", path.display()))?))
}

/// Reads the files that the flags name.
pub fn setup<'a>(scenario: &Scenario, invocation: &'a Invocation) -> Result<Setup<'a>> {
    let settings = &invocation.settings.planner;
    ensure!(!settings.dry_run, "a simulation changes nothing real; leave --dry-run out");
    let overlays = settings.pricing.overlay_file.as_deref().map(tideline_input::files::overlays::read);
    let overlays = overlays.transpose().context("--overlay-file")?.unwrap_or_default();
    let profile = match settings.scheduler_config_file.as_deref() {
        Some(file) => SchedulerConfig::read(Some(file))?.with_warnings_logged().profile,
        None => scenario.scheduler.profile.clone(),
    };
    Ok(Setup { settings: &invocation.settings, profile, overlays })
}
