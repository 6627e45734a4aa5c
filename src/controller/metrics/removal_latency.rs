//! How long nodes stay after their unneeded time has run out.

use std::time::Duration;

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tideline_core::model::{HashMap, Name, Time};
use tideline_core::planner::{Notice, Report, UnremovableReason};

use super::{Histograms, labels};

/// Cluster Autoscaler's `node_removal_latency_seconds`.
pub(super) struct RemovalLatency {
    seconds: Histograms,
    /// The unneeded time that is assumed for a node that was never seen to wait for its timer.
    usual_wait: Duration,
    /// When each unneeded node's time runs out.
    due: HashMap<Name, Time>,
    /// The nodes whose removal has begun since the last report.
    removed: Vec<Name>,
}

impl RemovalLatency {
    pub fn new(registry: &mut Registry, usual_wait: Duration) -> Self {
        let seconds = Histograms::new_with_constructor(|| Histogram::new(exponential_buckets(1.0, 1.5, 19)));
        let help = "Time from the end of a node's unneeded time until its removal began, or it was needed again";
        registry.register("node_removal_latency_seconds", help, seconds.clone());
        Self { seconds, usual_wait, due: HashMap::default(), removed: Vec::new() }
    }

    pub fn on_notice(&mut self, notice: &Notice) {
        if let Notice::RemovalStarted { removal, .. } = notice {
            self.removed.push(removal.node.clone());
        }
    }

    pub fn on_report(&mut self, report: &Report) {
        let Report { at: now, scale_down, .. } = report;
        let mut ended = std::mem::take(&mut self.due);
        for (node, since) in &scale_down.unneeded {
            self.due.insert(node.clone(), ended.remove(node).unwrap_or(*since + self.usual_wait));
        }
        for (node, unremovable) in &scale_down.kept {
            if let UnremovableReason::NotUnneededLongEnough { until, .. } = unremovable {
                self.due.entry(node.clone()).and_modify(|due| *due = *until);
            }
        }
        for (node, due) in ended.into_iter().filter(|(_, due)| due < now) {
            let deleted = self.removed.contains(&node).to_string();
            self.seconds.get_or_create(&labels([("deleted", &deleted)])).observe((*now - due).as_secs_f64());
        }
        self.removed.clear();
    }
}
