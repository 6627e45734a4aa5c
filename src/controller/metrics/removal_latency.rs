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
        for (node, due) in ended {
            let is_removed = self.removed.contains(&node);
            // A removal that begins on time counts with no latency. A node that is needed again by then was not late.
            if is_removed || due < *now {
                let labels = labels([("deleted", &is_removed.to_string())]);
                self.seconds.get_or_create(&labels).observe((*now - due).as_secs_f64());
            }
        }
        self.removed.clear();
    }
}

#[cfg(test)]
mod tests {
    use tideline_core::planner::ScaleDownReport;

    use super::*;

    /// The count and the sum for a node that is unneeded from second 0, and no longer at `end`.
    fn samples(end: i64, is_removed: bool) -> Vec<String> {
        let mut registry = Registry::default();
        let mut latency = RemovalLatency::new(&mut registry, Duration::from_secs(10));
        let scale_down = ScaleDownReport { unneeded: vec![("a".into(), Time::default())], ..Default::default() };
        latency.on_report(&Report { scale_down: scale_down.into(), ..Report::default() });
        latency.removed.extend(is_removed.then(|| "a".into()));
        latency.on_report(&Report { at: Time::from_seconds(end), ..Report::default() });

        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        let samples = text.lines().filter_map(|line| line.strip_prefix("node_removal_latency_seconds_"));
        samples.filter(|sample| !sample.starts_with("bucket")).map(Into::into).collect()
    }

    #[test]
    fn every_removal_is_timed_and_a_node_that_is_needed_again_only_if_it_was_overdue() {
        assert_eq!(samples(10, true), [r#"sum{deleted="true"} 0.0"#, r#"count{deleted="true"} 1"#]);
        assert_eq!(samples(12, true), [r#"sum{deleted="true"} 2.0"#, r#"count{deleted="true"} 1"#]);
        assert_eq!(samples(13, false), [r#"sum{deleted="false"} 3.0"#, r#"count{deleted="false"} 1"#]);
        assert_eq!(samples(10, false), [""; 0]);
    }
}
