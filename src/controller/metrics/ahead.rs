//! Reservations, signals, the forecast and Spot risk. A feature that is off has no series.

use prometheus_client::registry::Registry;
use tideline_core::model::Request;
use tideline_core::planner::{ControlState, Report};

use super::{FloatGauges, Labels, labels, register_gauges};

const GAUGES: [(&str, &str); 9] = [
    ("reservations", "Reservations that are not over, by whether the groups can meet them"),
    ("signal_total", "The total that a signal has in force, in cores, bytes or GPUs"),
    ("signal_failing", "1 while a signal's last reading is of no use"),
    ("forecast_score", "By what share the forecast's error is below that of assuming no change"),
    ("forecast_trusted", "1 while the forecast may hold room"),
    ("forecast_rise_cores", "The rise in requests that the forecast holds room for"),
    ("spot_interruptions_per_node_hour", "A group's own rate of Spot interruptions"),
    ("spot_placement_score", "A group's Spot placement score, from 1 to 10"),
    ("spot_group_avoided", "1 while a group is asked for nodes only after the others"),
];

/// These metrics are Tideline's own, and carry its prefix. They are in the order of [`GAUGES`].
pub(super) struct Ahead([FloatGauges; 9]);

impl Ahead {
    pub fn new(registry: &mut Registry) -> Self {
        Self(register_gauges(registry, GAUGES))
    }

    pub fn on_report(&self, report: &Report) {
        self.0.iter().for_each(FloatGauges::clear);
        let [reservations, total, failing, score, trusted, rise, rate, placement_score, avoided] = &self.0;
        let set = |family: &FloatGauges, labels: &Labels, value: Option<f64>| {
            if let Some(value) = value {
                family.get_or_create(labels).set(value);
            }
        };
        for entry in report.controls.iter().filter(|entry| !entry.state.is_over()) {
            if entry.control.as_ref().is_some_and(|control| matches!(control.request, Request::Reserve(_))) {
                let state = if entry.state == ControlState::Blocked { "blocked" } else { "in_force" };
                reservations.get_or_create(&labels([("state", state)])).inc();
            }
        }
        for state in &report.signals {
            let signal = &state.signal;
            let group = signal.group.as_ref().map_or("", |group| report.group_names.resolve(group));
            let number = signal.number.to_string();
            let labels = labels([("signal", &number), ("resource", signal.resource.name()), ("node_group", group)]);
            set(total, &labels, state.total.map(|total| total.amount as f64 / total.resource.amount_of_a_unit()));
            set(failing, &labels, Some(state.problem.is_some().into()));
        }
        if let Some(forecast) = &report.forecast {
            set(score, &Labels::new(), forecast.score);
            set(trusted, &Labels::new(), Some(forecast.is_trusted.into()));
            set(rise, &Labels::new(), Some(forecast.rise));
        }
        for (group, risk) in report.groups.iter().filter_map(|group| Some((group, group.spot_risk?))) {
            let labels = labels([("node_group", &group.name)]);
            set(rate, &labels, Some(risk.interruptions_per_node_hour));
            set(placement_score, &labels, risk.placement_score.map(f64::from));
            set(avoided, &labels, Some(risk.avoidance.is_some().into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_alerts_and_the_dashboard_read_these_gauges_by_their_names() {
        let queries = [
            include_str!("../../../deploy/chart/files/alerts.yaml"),
            include_str!("../../../deploy/chart/files/dashboard.json"),
        ];
        let is_read = |name: &&str| queries.iter().any(|text| text.contains(&format!("tideline_{name}")));
        assert_eq!(
            Vec::from_iter(GAUGES.into_iter().map(|(name, _)| name).filter(is_read)),
            ["reservations", "signal_total", "signal_failing", "forecast_score", "spot_interruptions_per_node_hour"]
        );
    }
}
