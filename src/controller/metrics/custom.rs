//! The series that the library cannot express: a summary, counters not named `_total`, and the process's own.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::{self, Write};
use std::time::{Duration, Instant};

use tideline_core::planner::{NoScaleUpReason, Notice, Report};

use super::PREFIX;

const WINDOW: Duration = Duration::from_secs(60 * 60);
const MAX_SAMPLES: usize = 1024;
/// Linux reports CPU time in hundredths of a second on every architecture.
const TICKS_PER_SECOND: f64 = 100.0;

/// The series whose text is written here instead of by `prometheus_client`.
pub(super) struct CustomMetrics {
    started: jiff::Timestamp,
    summaries: BTreeMap<&'static str, Summary>,
    unregistered_removed: u64,
    /// Scans in which the limit on CPU, and on memory, stood in a pod's way.
    skipped: [u64; 2],
}

#[derive(Default)]
struct Summary {
    recent: VecDeque<(Instant, f64)>,
    sum: f64,
    count: u64,
}

impl CustomMetrics {
    pub fn new() -> Self {
        Self { started: jiff::Timestamp::now(), summaries: BTreeMap::new(), unregistered_removed: 0, skipped: [0; 2] }
    }

    pub fn time(&mut self, function: &'static str, took: Duration) {
        let summary = self.summaries.entry(function).or_default();
        if summary.recent.len() == MAX_SAMPLES {
            summary.recent.pop_front();
        }
        summary.recent.push_back((Instant::now(), took.as_secs_f64()));
        summary.sum += took.as_secs_f64();
        summary.count += 1;
    }

    pub fn on_notice(&mut self, notice: &Notice) {
        self.unregistered_removed += u64::from(matches!(notice, Notice::UnregisteredRemoved { .. }));
    }

    pub fn on_report(&mut self, report: &Report) {
        for (count, resource) in self.skipped.iter_mut().zip(["cpu", "memory"]) {
            let mut reasons = report.no_scale_ups.iter().flat_map(|no_scale_up| &no_scale_up.refusals);
            let is_limited = reasons.any(|(reason, _)| {
                matches!(reason, NoScaleUpReason::OverLimit(resources) if resources.iter().any(|name| name == resource))
            });
            *count += u64::from(is_limited);
        }
    }

    pub fn encode(&self, text: &mut String) -> fmt::Result {
        let name = describe(
            text,
            PREFIX,
            "function_duration_quantile_seconds",
            "summary",
            "Recent time spent in each part of the loop",
        )?;
        for (function, summary) in &self.summaries {
            let mut recent: Vec<_> = summary
                .recent
                .iter()
                .filter(|(sampled, _)| sampled.elapsed() < WINDOW)
                .map(|(_, took)| *took)
                .collect();
            recent.sort_by(f64::total_cmp);
            for quantile in [0.5, 0.9, 0.99] {
                let value = recent.get((recent.len() as f64 * quantile) as usize).unwrap_or(&f64::NAN);
                writeln!(text, "{name}{{function=\"{function}\",quantile=\"{quantile}\"}} {value}")?;
            }
            writeln!(text, "{name}_sum{{function=\"{function}\"}} {}", summary.sum)?;
            writeln!(text, "{name}_count{{function=\"{function}\"}} {}", summary.count)?;
        }
        let name = describe(
            text,
            PREFIX,
            "old_unregistered_nodes_removed_count",
            "counter",
            "Instances removed for never joining",
        )?;
        writeln!(text, "{name} {}", self.unregistered_removed)?;
        let name = describe(
            text,
            PREFIX,
            "skipped_scale_events_count",
            "counter",
            "Scans in which a limit held scaling back",
        )?;
        for (reason, up) in ["CpuResourceLimit", "MemoryResourceLimit"].into_iter().zip(self.skipped) {
            for (direction, count) in [("down", 0), ("up", up)] {
                writeln!(text, "{name}{{direction=\"{direction}\",reason=\"{reason}\"}} {count}")?;
            }
        }
        Ok(())
    }

    pub fn encode_process(&self, text: &mut String) -> fmt::Result {
        for (name, kind, help, value) in [
            (
                "start_time_seconds",
                "gauge",
                "When the process started, in Unix seconds",
                Some(self.started.as_second() as f64),
            ),
            ("cpu_seconds_total", "counter", "CPU time used", cpu_seconds()),
            ("resident_memory_bytes", "gauge", "Resident memory", resident_bytes()),
        ] {
            if let Some(value) = value {
                let name = describe(text, "process", name, kind, help)?;
                writeln!(text, "{name} {value}")?;
            }
        }
        Ok(())
    }
}

/// Writes a metric's HELP and TYPE lines, and returns its full name.
fn describe(text: &mut String, prefix: &str, name: &str, kind: &str, help: &str) -> Result<String, fmt::Error> {
    writeln!(text, "# HELP {prefix}_{name} {help}.\n# TYPE {prefix}_{name} {kind}")?;
    Ok(format!("{prefix}_{name}"))
}

fn cpu_seconds() -> Option<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(user_and_system.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_PER_SECOND)
}

fn resident_bytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<f64>().ok()? * 1024.0)
}
