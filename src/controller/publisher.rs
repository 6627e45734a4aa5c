//! Turns what the planner says into what operators read: the log, events, metrics and the status ConfigMap.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::events::Recorder;
use super::journal::Journal;
use super::metrics::Metrics;
use super::status::{Contents, Tracker};
use crate::model::{Cluster, Time};
use crate::planner::{Notice, Planner, Report};

/// An unchanged status is still rewritten this often, since its time is how monitors tell that we are alive.
const HEARTBEAT: Duration = Duration::from_secs(9);

pub struct Publisher {
    pub metrics: Arc<Metrics>,
    pub events: Recorder,
    pub status: watch::Sender<Contents>,
    max_nodes: Option<u32>,
    journal: Journal,
    tracker: Tracker,
    /// The report behind the status as last written.
    written: Option<Report>,
}

impl Publisher {
    pub fn new(
        metrics: Arc<Metrics>,
        events: Recorder,
        status: watch::Sender<Contents>,
        max_nodes: Option<u32>,
    ) -> Self {
        Self {
            metrics,
            events,
            status,
            max_nodes,
            journal: Journal::default(),
            tracker: Tracker::default(),
            written: None,
        }
    }

    pub fn on_notice(&mut self, notice: &Notice, now: Time) {
        // What the queue said must be saved before it is acknowledged.
        self.written.take_if(|_| matches!(notice, Notice::Interrupted { .. }));
        self.journal.on_notice(notice);
        self.events.on_notice(notice, now);
        self.metrics.on_notice(notice);
    }

    pub fn on_report(&mut self, report: Report, cluster: &Cluster, planner: &Planner) {
        self.journal.on_report(&report);
        self.events.on_report(&report, self.max_nodes);
        self.metrics.on_report(&report, cluster);
        let up_to_date = self.written.as_ref().is_some_and(|written| {
            (written.halt, written.nodes, &written.groups) == (report.halt, report.nodes, &report.groups)
                && report.at - written.at < HEARTBEAT
        });
        if !up_to_date && !self.status.is_closed() {
            self.status
                .send_replace(Contents { status: self.tracker.document(&report), memory: planner.memory(report.at) });
            self.written = Some(Report { unhelped: Vec::new(), scale_down: Arc::default(), ..report });
        }
    }
}
