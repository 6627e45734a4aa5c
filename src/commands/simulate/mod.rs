//! `tideline simulate`: plays a scenario once, or beside a run with other flags or of another scenario, and shows the
//! result.

mod comparison;
mod report;

use std::path::Path;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tideline_input::flags::{self, Invocation, Output};
use tideline_simulator::{RunOutput, SAMPLES, Sample, Scenario};

use super::{report_file, scenario};

/// A shorter run shows no progress.
const PROGRESS_DELAY: std::time::Duration = std::time::Duration::from_secs(1);

/// One run of a scenario, with one set of flags.
struct Run {
    /// The prefix that tells two compared runs apart. It is empty for a single run.
    label: &'static str,
    /// The name of the scenario's file.
    file: String,
    flags: Vec<String>,
    /// Each group's name, and its types and sizes in words.
    groups: Vec<(String, String)>,
    has_own_prices: bool,
    account: RunOutput,
    samples: Vec<Sample>,
}

/// Plays the scenario, and returns what to print.
pub fn simulate(simulation: &flags::Simulation, invocation: &Invocation) -> Result<String> {
    let flags::Simulation { scenario: path, report, compare, other_scenario } = simulation;
    let (scenario, first) = scenario::read(path, invocation)?;
    let other = other_scenario.as_deref().map(|path| scenario::read(path, invocation)).transpose()?;
    let (second_scenario, second) = other.as_ref().map_or((&scenario, &first), |(scenario, flags)| (scenario, flags));
    let second = compare.as_ref().map(|flags| second.with_more_flags(flags).context("--compare")).transpose()?;
    report.as_deref().map(report_file::check).transpose()?;
    tideline_output::logging::start(second.as_ref().unwrap_or(&first));
    for warning in scenario.warnings.iter().chain(other.iter().flat_map(|(other, _)| &other.warnings)) {
        tracing::warn!("{warning}");
    }
    let runs = match &second {
        None => vec![Run::play("", path, &scenario, &first)?],
        Some(second) => vec![
            Run::play("A: ", path, &scenario, &first)?,
            Run::play("B: ", other_scenario.as_ref().unwrap_or(path), second_scenario, second)?,
        ],
    };
    if let Some(report) = report {
        report_file::write(report, &report::page(&runs))?;
    }
    render(&runs, invocation.output)
}

fn render(runs: &[Run], output: Output) -> Result<String> {
    let with_flags = |run: &Run| json!({"scenario": run.file, "flags": run.flags, "summary": run.account.summary});
    Ok(match (output, runs) {
        (Output::Json, [a, b]) => {
            format!(
                "{:#}\n",
                json!({"version": tideline_simulator::JSON_VERSION, "runs": [with_flags(a), with_flags(b)]})
            )
        }
        (Output::Json, _) => serde_json::to_string_pretty(&runs[0].account)? + "\n",
        (_, [a, b]) => comparison::side_by_side(a, b),
        _ => runs[0].account.to_string(),
    })
}

impl Run {
    fn play(label: &'static str, path: &Path, scenario: &Scenario, invocation: &Invocation) -> Result<Self> {
        let setup = scenario::setup(scenario, invocation)?;
        let missing_groups = invocation.missing_groups(|name| scenario.group(name).is_some());
        for warning in invocation.grpc_expander_warning().into_iter().chain(missing_groups) {
            tracing::warn!("{warning}");
        }

        // The bar is drawn only on a terminal.
        let style = ProgressStyle::with_template("{prefix}{wide_bar} {percent}%, {eta} left")?;
        let progress = ProgressBar::new(SAMPLES.into()).with_style(style);
        let (account, samples) = tideline_simulator::play(scenario, setup, |intervals| {
            if progress.elapsed() > PROGRESS_DELAY {
                progress.set_prefix(label);
                progress.set_position(intervals.into());
            }
        });
        progress.finish_and_clear();
        Ok(Self {
            label,
            file: path.file_name().unwrap_or_default().to_string_lossy().into(),
            flags: flags::portable_flags(invocation.flags())?,
            groups: scenario.groups.iter().map(|group| (group.name.to_string(), comparison::describe(group))).collect(),
            has_own_prices: scenario.prices.are_stated(),
            account,
            samples,
        })
    }

    fn describe_flags(&self) -> String {
        if self.flags.is_empty() {
            "the defaults".into()
        } else {
            tideline_core::text::printable(&self.flags.join(" "))
        }
    }
}
