//! Cluster Autoscaler's metrics, under its names and labels, so that dashboards and alerts keep working.

mod ahead;
mod controls;
mod cost;
mod counters;
mod custom;
mod gauges;
mod group_trouble;
mod removal_latency;
mod replica;
mod spend;
mod waits;
mod writes;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets_range};
use prometheus_client::registry::Registry;
use tideline_core::model::{Cluster, Time};
use tideline_core::planner::{Notice, Planner, Report};
use tideline_input::settings::{Provider, Settings};

use self::ahead::Ahead;
use self::controls::Controls;
use self::cost::Cost;
use self::counters::Counters;
use self::custom::CustomMetrics;
use self::gauges::Gauges;
use self::group_trouble::GroupTrouble;
use self::removal_latency::RemovalLatency;
use self::replica::Replica;
use self::waits::Waits;
use self::writes::Writes;
use super::analysis::dry_run::Observation;
use super::analysis::scale_up_latency::StageDurations;

const PREFIX: &str = "cluster_autoscaler";

type Labels = Vec<(&'static str, String)>;
type Histograms = Family<Labels, Histogram>;
type FloatGauges = Family<Labels, Gauge<f64, AtomicU64>>;

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}

/// Registers a family of gauges for each name and its help, and returns them in that order.
fn register_gauges<const N: usize>(registry: &mut Registry, gauges: [(&str, &str); N]) -> [FloatGauges; N] {
    gauges.map(|(name, help)| {
        let family = FloatGauges::default();
        registry.register(name, help, family.clone());
        family
    })
}

/// Every metric. The leader's loop updates them, and the HTTP server renders them.
pub struct Metrics {
    /// Only the leader's figures mean anything, and sums over replicas must not count a standby's.
    leading: AtomicBool,
    replica: Replica,
    durations: Histograms,
    cloud_calls: Histograms,
    /// These are under one lock, so that a scrape never sees half a scan.
    state: Mutex<State>,
}

struct State {
    registry: Registry,
    gauges: Gauges,
    counters: Counters,
    custom: CustomMetrics,
    cost: Cost,
    waits: Waits,
    writes: Writes,
    trouble: GroupTrouble,
    controls: Controls,
    ahead: Ahead,
    removal_latency: Option<RemovalLatency>,
}

impl Metrics {
    pub fn new(settings: &Settings) -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let durations =
            Histograms::new_with_constructor(|| Histogram::new(exponential_buckets_range(0.1, 1800.0, 150)));
        let cloud_calls = Histograms::new_with_constructor(|| {
            Histogram::new([0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0])
        });
        registry.register("function_duration_seconds", "Time spent in each part of the loop", durations.clone());
        let (name, help) = match settings.cloud.provider {
            Provider::Aws => ("aws_request_duration_seconds", "Time spent in calls to AWS"),
            _ => ("provider_request_duration_seconds", "Time spent in calls to the cloud provider"),
        };
        registry.register(name, help, cloud_calls.clone());
        let gauges = Gauges::new(&mut registry, settings);
        let counters = Counters::new(&mut registry);
        let custom = CustomMetrics::new();
        let cost = Cost::new();
        let mut waits = Waits::new(settings.planner.dry_run);
        let writes = Writes::new(&mut waits.registry);
        let trouble = GroupTrouble::new(&mut waits.registry);
        let controls = Controls::new(&mut waits.registry);
        let ahead = Ahead::new(&mut waits.registry);
        let mut removal_latency = None;
        if settings.controller.removal_latency_metric {
            removal_latency = Some(RemovalLatency::new(&mut registry, settings.planner.scale_down.unneeded_time));
        }
        let state = State {
            registry,
            gauges,
            counters,
            custom,
            cost,
            waits,
            writes,
            trouble,
            controls,
            ahead,
            removal_latency,
        };
        let replica = Replica::new(settings.planner.dry_run);
        Self { leading: AtomicBool::new(false), replica, durations, cloud_calls, state: Mutex::new(state) }
    }

    pub fn begin_leading(&self) {
        self.leading.store(true, Ordering::Relaxed);
        self.replica.begin_leading();
    }

    /// Records how long a part of the loop took, under the name of Cluster Autoscaler's function.
    pub fn time(&self, function: &'static str, took: Duration) {
        self.durations.get_or_create(&labels([("function", function)])).observe(took.as_secs_f64());
        self.state().custom.time(function, took);
    }

    pub fn time_cloud_call(&self, endpoint: &str, status: &str, took: Duration) {
        self.cloud_calls
            .get_or_create(&labels([("endpoint", endpoint), ("status", status)]))
            .observe(took.as_secs_f64());
    }

    pub fn record_activity(&self, activity: &str, now: Time) {
        self.state().gauges.record_activity(activity, now);
    }

    /// Counts a loop that could not run.
    pub fn record_error(&self, kind: &str) {
        self.state().counters.record_error(kind);
    }

    pub fn on_notice(&self, notice: &Notice, planner: &Planner, now: Time) {
        if let Notice::NodeRemoved { took, .. } = notice {
            self.time("scaleDown:nodeDeletion", *took);
        }
        let mut state = self.state();
        state.counters.on_notice(notice);
        state.custom.on_notice(notice);
        state.cost.on_notice(notice);
        state.cost.spend.on_notice(notice, planner, now);
        state.writes.on_notice(notice);
        state.trouble.on_notice(notice, now);
        if let Some(latency) = &mut state.removal_latency {
            latency.on_notice(notice);
        }
    }

    pub fn on_pod_ready(&self, durations: &StageDurations) {
        self.state().waits.on_pod_ready(durations);
    }

    pub fn on_observation(&self, observation: &Observation) {
        self.state().waits.on_observation(observation);
    }

    pub fn on_report(&self, report: &Report, cluster: &Cluster, longest_wait: Duration) {
        let mut state = self.state();
        state.writes.on_report(report);
        state.trouble.on_report(report);
        state.controls.on_report(report);
        state.ahead.on_report(report);
        state.waits.on_report(report, longest_wait);
        state.gauges.on_report(report, cluster);
        state.custom.on_report(report);
        state.cost.on_report(report);
        if let Some(latency) = &mut state.removal_latency {
            latency.on_report(report);
        }
    }

    /// Renders Prometheus' text format. A standby has only the metrics of its build, its role and its process.
    pub fn render(&self) -> String {
        let mut text = String::new();
        let state = self.state();
        // Writing to a string cannot fail.
        if self.leading.load(Ordering::Relaxed) {
            let _ = prometheus_text::encode(&mut text, &state.registry);
            let _ = state.custom.encode(&mut text);
            let _ = prometheus_text::encode(&mut text, &state.cost.registry);
            let _ = prometheus_text::encode(&mut text, &state.waits.registry);
        }
        let _ = prometheus_text::encode(&mut text, &self.replica.registry);
        let _ = state.custom.encode_process(&mut text);
        text
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tideline_core::planner::{ScaleDownReport, UnremovableReason};

    use super::*;

    #[test]
    fn a_standby_a_leader_and_a_dry_run_can_be_told_apart() {
        for (dry_run, when_scanning) in [(false, 1), (true, 0)] {
            let settings = tideline_input::flags::settings_from(&[format!("--dry-run={dry_run}")]).unwrap();
            let metrics = Metrics::new(&settings);
            let leader = |value| format!("\ntideline_leader{{dry_run=\"{dry_run}\"}} {value}\n");
            assert!(metrics.render().contains(&leader(0)));
            assert!(metrics.render().contains("\ntideline_build_info{version="));
            metrics.begin_leading();
            assert!(metrics.render().contains(&leader(when_scanning)));
        }
    }

    #[test]
    fn reasons_keep_their_numbers_and_one_that_no_longer_occurs_is_dropped() {
        let metrics = Metrics::new(&tideline_input::flags::settings_from(&[""; 0]).unwrap());
        metrics.begin_leading();
        let series_for = |unremovable| {
            let scale_down =
                Arc::new(ScaleDownReport { kept: vec![("n".into(), unremovable)], ..ScaleDownReport::default() });
            metrics.on_report(&Report { scale_down, ..Report::default() }, &Cluster::default(), Duration::ZERO);
            let text = metrics.render();
            let series =
                text.lines().filter_map(|line| line.strip_prefix("cluster_autoscaler_unremovable_nodes_count"));
            Vec::from_iter(series.map(String::from))
        };
        assert_eq!(series_for(UnremovableReason::Annotated), [r#"{reason="1"} 1"#]);
        assert_eq!(series_for(UnremovableReason::GroupAtMinimum), [r#"{reason="6"} 1"#]);
    }
}
