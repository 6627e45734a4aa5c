//! Turns what the planner says into what operators read: the log, events, metrics, the status ConfigMap and the page.

use std::sync::Arc;
use std::time::Duration;

use tideline_core::decode::Decoded;
use tideline_core::explain::Explainer;
use tideline_core::model::{Cluster, Time};
use tideline_core::planner::{Notice, Planner, Report};
use tokio::sync::watch;
use tracing::{info, warn};

use super::events::Recorder;
use super::journal::Journal;
use super::metrics::Metrics;
use super::page::{Board, Decisions, Query};
use super::shadow::{Outcome, Shadow};
use super::stages::Stages;
use super::status::{Contents, Tracker};

/// An unchanged status is still rewritten this often, since its time is how monitors tell that we are alive.
const HEARTBEAT: Duration = Duration::from_secs(9);

pub struct Publisher {
    pub metrics: Arc<Metrics>,
    pub events: Recorder,
    pub status: watch::Sender<Contents>,
    journal: Journal,
    tracker: Tracker,
    stages: Stages,
    shadow: Shadow,
    decisions: Decisions,
    latest: Option<Report>,
    /// When the status was last written, unless it is known to be out of date.
    written_at: Option<Time>,
}

impl Publisher {
    pub fn new(metrics: Arc<Metrics>, events: Recorder, status: watch::Sender<Contents>) -> Self {
        let (journal, tracker, stages, shadow, decisions, latest, written_at) = Default::default();
        Self { metrics, events, status, journal, tracker, stages, shadow, decisions, latest, written_at }
    }

    /// Before it is applied to the cluster.
    pub fn on_object(&mut self, object: &Decoded, cluster: &Cluster, planner: &Planner, now: Time) {
        if let Some(journey) = self.stages.on_object(object, cluster, planner, now) {
            self.metrics.on_journey(&journey);
        }
    }

    pub fn on_notice(&mut self, notice: &Notice, cluster: &Cluster, now: Time) {
        // What the queue said must be saved before it is acknowledged.
        self.written_at.take_if(|_| matches!(notice, Notice::Interrupted { .. }));
        self.journal.on_notice(notice);
        self.events.on_notice(notice, now);
        self.metrics.on_notice(notice);
        self.stages.on_notice(notice, cluster, now);
        self.decisions.on_notice(notice, now);
    }

    pub fn on_report(&mut self, mut report: Report, cluster: &Cluster, planner: &Planner) {
        self.journal.on_report(&report);
        self.events.announce_set_aside(cluster, &report, planner.settings().dry_run);
        if planner.settings().dry_run {
            self.compare(&report, cluster);
        } else {
            self.events.on_report(Explainer { cluster, planner, report: &report });
        }
        for line in self.stages.settle(cluster, report.at) {
            info!("{line}");
            self.decisions.add(line, report.at);
        }
        self.metrics.on_report(&report, cluster, self.stages.longest_wait(cluster, report.at));

        let before = self.latest.take().unwrap_or_default();
        let up_to_date = (before.halt, before.nodes, &before.groups) == (report.halt, report.nodes, &report.groups)
            && before.concerns == report.concerns
            && self.written_at.is_some_and(|at| report.at - at < HEARTBEAT);
        if !up_to_date && !self.status.is_closed() {
            self.status
                .send_replace(Contents { status: self.tracker.document(&report), memory: planner.memory(report.at) });
            self.written_at = Some(report.at);
        }
        report.spend = report.spend.take().or(before.spend);
        self.latest = Some(report);
    }

    pub fn board(&self, query: &Query, cluster: &Cluster, planner: &Planner) -> Option<Board> {
        Some(Board::of(Explainer { cluster, planner, report: self.latest.as_ref()? }, &self.decisions, query))
    }

    fn compare(&mut self, report: &Report, cluster: &Cluster) {
        for remark in self.shadow.on_report(report, cluster) {
            let (action, outcome) = (remark.action, remark.outcome.name());
            match remark.outcome {
                Outcome::Intended | Outcome::Same => info!(action, outcome, "dry run: {}", remark.message),
                _ => warn!(action, outcome, "dry run: {}", remark.message),
            }
            self.metrics.on_remark(&remark);
            self.decisions.add(remark.message, report.at);
        }
    }
}
