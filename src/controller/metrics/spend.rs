//! Counters of what the nodes have cost, and of what has been saved.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;
use tideline_cloudprovider::CapacityType;
use tideline_core::model::{Time, in_hours};
use tideline_core::planner::{Notice, Planner, Report};

use super::{Labels, labels};
use crate::controller::analysis::savings::{SavingCause, Savings};

type Money = Counter<f64, AtomicU64>;
type Counters = Family<Labels, Money>;

pub(super) struct SpendCounters {
    spend: Counters,
    saved: Counters,
    savings: Savings,
    /// Each counter's hourly rate as of the last report that had prices, and that report's time.
    rates: Vec<(Money, f64)>,
    rates_since: Time,
}

impl SpendCounters {
    pub fn new(registry: &mut Registry) -> Self {
        let (spend, saved) = (Counters::default(), Counters::default());
        registry.register("spend", "What the group's instances have cost", spend.clone());
        registry.register("savings", "What has been saved, by its cause", saved.clone());
        Self { spend, saved, savings: Savings::default(), rates: Vec::new(), rates_since: Time::default() }
    }

    pub fn on_notice(&mut self, notice: &Notice, planner: &Planner, now: Time) {
        match notice {
            Notice::ScaledUp { resize, purpose, .. } => {
                self.savings.on_scaled_up(*purpose, planner.cost_of(resize).unwrap_or(0.0), now);
            }
            Notice::NodeRemoved { removal, .. } => {
                let price = planner.known_instance(&removal.instance).and_then(|known| known.price_per_hour);
                self.savings.on_removed(removal.reason, price.unwrap_or(0.0), now);
            }
            _ => {}
        }
    }

    pub fn on_report(&mut self, report: &Report) {
        let Some(spend) = &report.spend else { return };
        let rates = &mut self.rates;
        let hours = in_hours(report.at - std::mem::replace(&mut self.rates_since, report.at));
        for (counter, per_hour) in rates.drain(..) {
            counter.inc_by(per_hour.max(0.0) * hours);
        }
        for ((group, total), on_spot) in report.groups.iter().zip(&spend.by_group).zip(&spend.on_spot_by_group) {
            let parts = [(CapacityType::OnDemand, total - on_spot), (CapacityType::Spot, *on_spot)];
            for (capacity_type, per_hour) in parts.into_iter().filter(|(_, per_hour)| *per_hour > 0.0) {
                let labels = labels([("node_group", &group.name), ("capacity_type", capacity_type.name())]);
                rates.push((self.spend.get_or_create(&labels).clone(), per_hour));
            }
        }
        for (cause, per_hour) in [
            ("spot", spend.saved_by_spot),
            ("discount", spend.saved_by_discounts),
            ("scale-down", self.savings.per_hour(SavingCause::ScaleDown, report.at)),
            ("consolidation", self.savings.per_hour(SavingCause::Consolidation, report.at)),
        ] {
            rates.push((self.saved.get_or_create(&labels([("cause", cause)])).clone(), per_hour));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tideline_core::planner::{GroupReport, Spend};

    use super::*;

    #[test]
    fn each_rate_counts_until_the_next_report() {
        let mut registry = Registry::default();
        let mut counters = SpendCounters::new(&mut registry);
        let group = GroupReport {
            name: "mixed".into(),
            min: 0,
            max: 9,
            target: 3,
            nodes: Default::default(),
            healthy: true,
            scaling_up: false,
            backoff: None,
            unneeded: 0,
            spot_risk: None,
        };
        for (minutes, total) in [(0, 3.0), (30, 5.0), (90, 100.0)] {
            let spend =
                Spend { by_group: vec![total], on_spot_by_group: vec![1.0], saved_by_spot: 2.0, ..Spend::default() };
            let at = Time::from_seconds(1_800_000_000) + Duration::from_mins(minutes);
            counters.on_report(&Report { at, groups: vec![group.clone()], spend: Some(spend), ..Report::default() });
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        for line in [
            r#"spend_total{node_group="mixed",capacity_type="on-demand"} 5.0"#,
            r#"spend_total{node_group="mixed",capacity_type="spot"} 1.5"#,
            r#"savings_total{cause="spot"} 3.0"#,
        ] {
            assert!(text.contains(line), "{text}");
        }
    }
}
