//! What the nodes cost. Cluster Autoscaler has no such metrics, so these carry Tideline's own prefix.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tideline_cloudprovider::CapacityType;
use tideline_core::explain::rounded;
use tideline_core::planner::{InterruptionKind, Notice, Report};

use super::spend::SpendCounters;
use super::{FloatGauges, Labels, labels, register_gauges};

const GIB: f64 = (1u64 << 30) as f64;
const GAUGES: [(&str, &str); 6] = [
    ("node_group_cost_per_hour", "What the group's instances cost"),
    ("unrequested_cost_per_hour", "The part of the cost that pays for what no pod requests"),
    ("cost_per_requested_core_hour", "The whole cost, divided by the cores that pods request"),
    ("cost_per_requested_gib_hour", "The whole cost, divided by the GiB that pods request"),
    ("unpriced_instances", "Instances that the cost leaves out"),
    ("price_age_seconds", "How old the prices are, and where they are from"),
];

/// The metrics of cost and of interruptions.
pub(super) struct Cost {
    pub registry: Registry,
    pub spend: SpendCounters,
    gauges: [FloatGauges; GAUGES.len()],
    interruptions: Family<Labels, Counter>,
}

impl Cost {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("tideline");
        let interruptions = Family::default();
        registry.register("interruptions", "Nodes that AWS has said it will take away", interruptions.clone());
        let gauges = register_gauges(&mut registry, GAUGES);
        Self { spend: SpendCounters::new(&mut registry), registry, gauges, interruptions }
    }

    pub fn on_notice(&self, notice: &Notice) {
        let Notice::Interrupted { interruption, .. } = notice else { return };
        let cause = match interruption {
            InterruptionKind::Rebalance => "rebalance",
            InterruptionKind::Maintenance => "maintenance",
            InterruptionKind::Reclaimed => "spot",
            InterruptionKind::Terminating => "termination",
        };
        self.interruptions.get_or_create(&labels([("cause", cause)])).inc();
    }

    pub fn on_report(&mut self, report: &Report) {
        self.spend.on_report(report);
        let Some(spend) = &report.spend else { return };
        self.gauges.iter().for_each(FloatGauges::clear);
        let [by_group, unrequested, per_core, per_gib, unpriced, age] = &self.gauges;
        let set = |values: &FloatGauges, labels: Labels, value: f64| {
            if value.is_finite() {
                values.get_or_create(&labels).set(rounded(value));
            }
        };
        for (group, cost) in report.groups.iter().zip(&spend.by_group) {
            set(by_group, labels([("node_group", &group.name)]), *cost);
        }
        let total: f64 = spend.by_group.iter().sum();
        set(unrequested, labels([]), spend.unrequested);
        set(per_core, labels([]), total / (spend.requested.cpu_millis as f64 / 1000.0));
        set(per_gib, labels([]), total / (spend.requested.memory_bytes as f64 / GIB));
        set(unpriced, labels([]), spend.unpriced_instances as f64);
        for (capacity_type, source) in CapacityType::ALL.into_iter().zip(spend.sources) {
            let labels = labels([("capacity_type", capacity_type.name()), ("source", source.name())]);
            if let Some(dated) = source.dated() {
                set(age, labels, (report.at - dated).as_secs() as f64);
            }
        }
    }
}
