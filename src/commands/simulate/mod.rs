//! `tideline simulate`: plays a scenario once, or twice with different flags, and shows the result.

mod report;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tideline_input::files::scheduler_config::SchedulerConfig;
use tideline_input::flags::{self, Invocation, Output};
use tideline_simulator::{RunOutput, SAMPLES, Sample, Scenario, Setup};

use crate::output::table::Table;

/// A shorter run shows no progress.
const PROGRESS_DELAY: std::time::Duration = std::time::Duration::from_secs(1);

/// One run of a scenario, with one set of flags.
struct Run {
    /// The prefix that tells two compared runs apart. It is empty for a single run.
    label: &'static str,
    flags: Vec<String>,
    account: RunOutput,
    samples: Vec<Sample>,
}

/// Plays the scenario, and returns what to print.
pub fn simulate(simulation: &flags::Simulation, invocation: &Invocation) -> Result<String> {
    let flags::Simulation { scenario: path, report, compare } = simulation;
    let scenario = Scenario::read(path, crate::cloud::read)?;
    let first = invocation.with_base_flags(&scenario.flags).with_context(|| format!("{}: `flags`", path.display()))?;
    let second = compare.as_ref().map(|flags| first.with_more_flags(flags).context("--compare")).transpose()?;
    if let Some(report) = report {
        check_report_path(report).with_context(|| format!("cannot write the report to {}", report.display()))?;
    }
    crate::output::logging::start(second.as_ref().unwrap_or(&first));
    for warning in &scenario.warnings {
        tracing::warn!("{warning}");
    }
    let runs = match &second {
        None => vec![Run::play("", &scenario, &first)?],
        Some(second) => vec![Run::play("A: ", &scenario, &first)?, Run::play("B: ", &scenario, second)?],
    };
    if let Some(report) = report {
        let page = report::page(&path.file_name().unwrap_or_default().to_string_lossy(), &runs);
        std::fs::write(report, page).with_context(|| format!("cannot write the report to {}", report.display()))?;
    }
    render(&runs, invocation.output)
}

fn render(runs: &[Run], output: Output) -> Result<String> {
    let with_flags = |run: &Run| json!({"flags": run.flags, "summary": run.account.summary});
    Ok(match (output, runs) {
        (Output::Text, [a, b]) => side_by_side(a, b),
        (Output::Text, _) => runs[0].account.to_string(),
        (Output::Json, [a, b]) => {
            format!(
                "{:#}\n",
                json!({"version": tideline_simulator::JSON_VERSION, "runs": [with_flags(a), with_flags(b)]})
            )
        }
        (Output::Json, _) => serde_json::to_string_pretty(&runs[0].account)? + "\n",
    })
}

/// Fails before a long run rather than after it, and keeps a mistyped name from overwriting the scenario itself.
fn check_report_path(path: &std::path::Path) -> Result<()> {
    ensure!(
        path.parent().is_none_or(|folder| folder.as_os_str().is_empty() || folder.is_dir()),
        "there is no such folder"
    );
    let is_page = path.extension().is_some_and(|ending| ending == "html" || ending == "htm");
    ensure!(
        !path.is_dir() && (is_page || !path.is_file()),
        "something that is no page is there; give a name that ends in .html"
    );
    Ok(())
}

impl Run {
    fn play(label: &'static str, scenario: &Scenario, invocation: &Invocation) -> Result<Self> {
        ensure!(!invocation.settings.planner.dry_run, "a simulation changes nothing real; leave --dry-run out");
        let file = invocation.settings.planner.pricing.overlay_file.as_deref();
        let overlays =
            file.map(tideline_input::files::overlays::read).transpose().context("--overlay-file")?.unwrap_or_default();
        let profile = match invocation.settings.planner.scheduler_config_file.as_deref() {
            Some(file) => SchedulerConfig::read(Some(file))?.with_warnings_logged().profile,
            None => scenario.scheduler.profile.clone(),
        };
        let missing_groups = invocation.missing_groups(|name| scenario.group(name).is_some());
        for warning in invocation.grpc_expander_warning().into_iter().chain(missing_groups) {
            tracing::warn!("{warning}");
        }
        let setup = Setup { settings: &invocation.settings, profile, overlays };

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
        Ok(Self { label, flags: flags::portable_flags(invocation.flags())?, account, samples })
    }

    fn describe_flags(&self) -> String {
        if self.flags.is_empty() {
            "the defaults".into()
        } else {
            tideline_core::text::printable(&self.flags.join(" "))
        }
    }
}

fn side_by_side(a: &Run, b: &Run) -> String {
    let mut table = Table::new(["", "A", "B"]);
    for ((name, of_a), (_, of_b)) in a.account.summary.figures().into_iter().zip(b.account.summary.figures()) {
        table.row([&name, &of_a, &of_b]);
    }
    format!("A: {}\nB: {}\n\nAfter {}\n{table}", a.describe_flags(), b.describe_flags(), a.account.duration_seconds)
}
