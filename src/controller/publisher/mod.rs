//! Turns what the planner says into what operators read: the log, events, metrics, the status ConfigMap and the page.

mod command_keys;
mod history;
mod log;

use std::sync::Arc;
use std::time::Duration;

use tideline_core::decode::Decoded;
use tideline_core::explain::Explainer;
use tideline_core::model::{CONTROLS_REPORT_KEY, Cluster, GroupNames, Time};
use tideline_core::planner::{Notice, Planner, PublishedControls, Report};
use tideline_input::flags::{Invocation, Output};
use tideline_output::Printout;
use tokio::sync::watch;
use tracing::{info, warn};

pub use self::command_keys::CommandKeys;
use self::log::DecisionLog;
use super::analysis::dry_run::{DryRunComparison, Outcome};
use super::analysis::scale_up_latency::LatencyTracker;
use super::events::Recorder;
use super::metrics::Metrics;
use super::page::{Decisions, PageData, Query, Reply, Sources};
use super::status::{StatusContents, StatusTracker};
use crate::history::SharedHistory;

/// An unchanged status is still rewritten this often, since its time is how monitors tell that we are alive.
const STATUS_HEARTBEAT: Duration = Duration::from_secs(9);
const VERDICT_JSON_VERSION: u32 = 1;

/// Hands each of the planner's notices and reports to every kind of output.
pub struct Publisher {
    pub metrics: Arc<Metrics>,
    pub events: Recorder,
    pub status: watch::Sender<StatusContents>,
    pub recorder: crate::history::Recorder,
    history_encoded_at: Time,
    pub command_keys: CommandKeys,
    log: DecisionLog,
    status_tracker: StatusTracker,
    latency: LatencyTracker,
    dry_run: DryRunComparison,
    decisions: Decisions,
    last_report: Option<Report>,
    /// When the status was last written, unless it is known to be out of date.
    status_written_at: Option<Time>,
}

impl Publisher {
    pub fn new(
        metrics: Arc<Metrics>,
        events: Recorder,
        status: watch::Sender<StatusContents>,
        history: SharedHistory,
        command_keys: CommandKeys,
        latency: LatencyTracker,
    ) -> Self {
        Self {
            metrics,
            events,
            status,
            recorder: crate::history::Recorder::new(history),
            history_encoded_at: Time::default(),
            command_keys,
            log: DecisionLog::default(),
            status_tracker: StatusTracker::default(),
            latency,
            dry_run: DryRunComparison::default(),
            decisions: Decisions::default(),
            last_report: None,
            status_written_at: None,
        }
    }

    /// This must be called before the object is applied to the cluster.
    pub fn on_object(&mut self, object: &Decoded, cluster: &Cluster, planner: &Planner, now: Time) {
        if let Some(durations) = self.latency.on_object(object, cluster, planner, now) {
            self.metrics.on_pod_ready(&durations);
        }
    }

    pub fn on_notice(&mut self, notice: &Notice, names: &GroupNames, cluster: &Cluster, planner: &Planner, now: Time) {
        // An interruption must be in the saved state before its message is acknowledged, so the status is due now.
        if matches!(notice, Notice::Interrupted { .. }) {
            self.status_written_at = None;
        }
        let shown = &notice.with_short_name(names);
        self.log.on_notice(notice, shown);
        self.events.on_notice(notice, shown, cluster, now);
        self.metrics.on_notice(notice, planner, now);
        self.latency.on_notice(shown, cluster, now);
        self.decisions.on_notice(shown, now);
        self.recorder.on_notice(notice, cluster, planner, now);
    }

    pub fn on_report(&mut self, mut report: Report, cluster: &Cluster, planner: &Planner) {
        self.log.on_report(&report);
        self.recorder.on_report(&report, cluster, planner);
        self.events.announce_set_aside(cluster, &report, planner.settings().dry_run);
        if planner.settings().dry_run {
            self.compare_dry_run(&report, cluster);
        } else {
            self.events.on_report(Explainer { cluster, planner, report: &report });
        }
        for line in self.latency.finish_scale_ups(cluster, report.at) {
            info!("{line}");
            self.decisions.add(line, report.at);
        }
        self.metrics.on_report(&report, cluster, self.latency.longest_wait(cluster, report.at));

        let mut before = self.last_report.take().unwrap_or_default();
        report.spend = report.spend.take().or(before.spend.take());
        self.update_status(&before, &report, cluster, planner);
        self.last_report = Some(report);
    }

    /// Hands the status to its writer if it has changed, or if a heartbeat is due.
    fn update_status(&mut self, before: &Report, report: &Report, cluster: &Cluster, planner: &Planner) {
        let is_unchanged = before.halt == report.halt
            && before.nodes == report.nodes
            && before.groups == report.groups
            && before.concerns == report.concerns
            && before.no_scale_ups.is_empty() == report.no_scale_ups.is_empty()
            && before.controls == report.controls;
        let is_recent = self.status_written_at.is_some_and(|written_at| report.at - written_at < STATUS_HEARTBEAT);
        if (is_unchanged && is_recent) || self.status.is_closed() {
            return;
        }
        let controls = PublishedControls { version: PublishedControls::VERSION, controls: report.controls.clone() };
        let summary = self.command_keys.summary(Some(report), cluster, planner);
        self.status.send_modify(|contents| {
            self.command_keys.update(contents, summary, planner, report.at);
            contents.status = self.status_tracker.document(report);
            contents.saved_state = planner.saved_state(report.at);
            contents.texts.extend(serde_json::to_string(&controls).map(|json| (CONTROLS_REPORT_KEY, json.into())));
        });
        self.status_written_at = Some(report.at);
    }

    /// A controller that cannot scan makes no report, and must still say so in its summary.
    pub fn update_summary_if_due(&mut self, cluster: &Cluster, planner: &Planner, now: Time) {
        if !self.status.is_closed() && self.command_keys.is_due(planner, STATUS_HEARTBEAT, now) {
            let summary = self.command_keys.summary(self.last_report.as_ref(), cluster, planner);
            self.status.send_modify(|contents| self.command_keys.update(contents, summary, planner, now));
        }
    }

    /// Returns what the status page shows.
    pub fn page_data(&self, query: &Query, cluster: &Cluster, planner: &Planner, now: Time) -> Reply {
        let summary = self.command_keys.summary(self.last_report.as_ref(), cluster, planner);
        let Some(report) = &self.last_report else { return Reply::NotScanned(Box::new(summary)) };
        let sources = Sources {
            explainer: Explainer { cluster, planner, report },
            summary,
            history: &self.recorder.history(),
            decisions: &self.decisions,
            trial: planner.settings().dry_run.then(|| self.dry_run.trial()),
            now,
        };
        Reply::Scanned(Box::new(PageData::of(sources, query)))
    }

    /// Prints the tally and the verdict to standard output, if this is a dry run.
    pub fn print_verdict(&self, invocation: &Invocation) -> anyhow::Result<()> {
        if !invocation.settings.planner.dry_run {
            return Ok(());
        }
        let trial = self.dry_run.trial();
        // A pod's log holds both streams, so a reader of JSON lines must find JSON here too.
        let text = if invocation.output == Output::Json || invocation.settings.logging.json {
            format!("{}\n", serde_json::json!({"version": VERDICT_JSON_VERSION, "trial": trial}))
        } else {
            format!("\n{}", invocation.program().reword(&trial.to_string()))
        };
        Printout::text(text).print().map(drop)
    }

    fn compare_dry_run(&mut self, report: &Report, cluster: &Cluster) {
        for observation in self.dry_run.on_report(report, cluster) {
            let action = observation.action;
            let outcome = observation.outcome.name();
            match observation.outcome {
                Outcome::Intended | Outcome::Same => info!(action, outcome, "dry run: {}", observation.message),
                _ => warn!(action, outcome, "dry run: {}", observation.message),
            }
            self.metrics.on_observation(&observation);
            self.decisions.add(observation.message, report.at);
        }
    }
}
