//! How long pods wait and what for, and a dry run's findings. Cluster Autoscaler has no such metrics.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tideline_core::planner::Report;

use super::{Histograms, Labels, labels};
use crate::controller::analysis::dry_run::{Observation, Outcome, SCALE_DOWN, SCALE_UP};
use crate::controller::analysis::scale_up_latency::{STAGES, StageDurations};

/// The histograms' bucket bounds.
const SECONDS: [f64; 17] =
    [0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 15.0, 20.0, 30.0, 45.0, 60.0, 90.0, 120.0, 180.0, 300.0, 600.0, 1800.0];

/// These metrics are Tideline's own, and carry its prefix.
pub(super) struct Waits {
    pub registry: Registry,
    stages: Histograms,
    total: Histogram,
    longest: Gauge<f64, AtomicU64>,
    at_maximum: Family<Labels, Gauge>,
    would_add: Family<Labels, Gauge>,
    would_remove: Gauge,
    decisions: Family<Labels, Counter>,
}

impl Waits {
    pub fn new(dry_run: bool) -> Self {
        let mut waits = Self {
            registry: Registry::with_prefix("tideline"),
            stages: Histograms::new_with_constructor(|| Histogram::new(SECONDS)),
            total: Histogram::new(SECONDS),
            longest: Gauge::default(),
            at_maximum: Family::default(),
            would_add: Family::default(),
            would_remove: Gauge::default(),
            decisions: Family::default(),
        };
        waits.registry.register(
            "scale_up_stage_seconds",
            "For each pod that got a new node, the time to this event from the one before",
            waits.stages.clone(),
        );
        waits.registry.register(
            "scale_up_pod_seconds",
            "For the same pods, the time from creation to Ready",
            waits.total.clone(),
        );
        waits.registry.register(
            "longest_pending_seconds",
            "How long the longest-waiting pod has been unschedulable",
            waits.longest.clone(),
        );
        waits.registry.register(
            "node_group_at_maximum",
            "1 for each group that is at its maximum and not of a fixed size",
            waits.at_maximum.clone(),
        );
        // An increase can only be seen in a series that was there before.
        for stage in STAGES {
            drop(waits.stages.get_or_create(&labels([("stage", stage)])));
        }
        if dry_run {
            waits.registry.register(
                "dry_run_would_add_nodes",
                "Nodes that would be ordered now",
                waits.would_add.clone(),
            );
            waits.registry.register(
                "dry_run_would_remove_nodes",
                "Removals that would begin now",
                waits.would_remove.clone(),
            );
            waits.registry.register(
                "dry_run_decisions",
                "Tideline's, and how the other autoscaler's compare",
                waits.decisions.clone(),
            );
            for action in [SCALE_UP, SCALE_DOWN] {
                for outcome in
                    [Outcome::Intended, Outcome::Same, Outcome::Different, Outcome::OnlyTideline, Outcome::OnlyOther]
                {
                    drop(waits.decisions.get_or_create(&labels([("action", action), ("outcome", outcome.name())])));
                }
            }
        }
        waits
    }

    pub fn on_pod_ready(&self, durations: &StageDurations) {
        for (stage, took) in STAGES.iter().zip(durations) {
            self.stages.get_or_create(&labels([("stage", stage)])).observe(took.as_secs_f64());
        }
        self.total.observe(durations.iter().sum::<Duration>().as_secs_f64());
    }

    pub fn on_observation(&self, observation: &Observation) {
        self.decisions
            .get_or_create(&labels([("action", observation.action), ("outcome", observation.outcome.name())]))
            .inc();
    }

    pub fn on_report(&self, report: &Report, longest_wait: Duration) {
        self.longest.set(longest_wait.as_secs_f64());
        self.at_maximum.clear();
        for group in report.groups.iter().filter(|group| group.target >= group.max && group.min < group.max) {
            self.at_maximum.get_or_create(&labels([("node_group", &group.name)])).set(1);
        }
        self.would_add.clear();
        for raise in &report.dry_run.raises {
            self.would_add.get_or_create(&labels([("node_group", &raise.group)])).set(raise.nodes as i64);
        }
        // A scan that only serves new demand has not looked at removals.
        if report.spend.is_some() {
            self.would_remove.set(report.dry_run.removals.len() as i64);
        }
    }
}
