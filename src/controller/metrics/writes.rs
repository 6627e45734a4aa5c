//! The writes to the cloud that were refused, and the capacity that the cloud owes.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tideline_core::planner::{Concern, ConcernKind, Notice, Report, WriteRefusal};

use super::{Labels, labels};

/// These metrics are Tideline's own, and carry its prefix.
#[derive(Default)]
pub(super) struct Writes {
    refused: Family<Labels, Counter>,
    owed_units: Family<Labels, Gauge>,
    longest_owed: Gauge,
}

impl Writes {
    pub fn new(registry: &mut Registry) -> Self {
        let writes = Self::default();
        registry.register("refused_writes", "Writes to the cloud that the last check stopped", writes.refused.clone());
        registry.register(
            "owed_capacity",
            "Capacity units that the cloud has failed to launch",
            writes.owed_units.clone(),
        );
        registry.register(
            "longest_owed_capacity_seconds",
            "For how long such a group has launched nothing",
            writes.longest_owed.clone(),
        );
        // An increase can only be seen in a series that was there before.
        for reason in WriteRefusal::REASONS {
            writes.refused.get_or_create(&labels([("reason", reason)])).inc_by(0);
        }
        writes
    }

    pub fn on_notice(&self, notice: &Notice) {
        if let Notice::WriteRefused { refusal, .. } = notice {
            self.refused.get_or_create(&labels([("reason", refusal.reason())])).inc();
        }
    }

    pub fn on_report(&self, report: &Report) {
        self.owed_units.clear();
        let mut oldest = report.at;
        for Concern { group, kind } in &report.concerns {
            if let ConcernKind::CapacityOwed { units, since, .. } = kind {
                self.owed_units.get_or_create(&labels([("node_group", group)])).set((*units).into());
                oldest = oldest.min(*since);
            }
        }
        self.longest_owed.set((report.at - oldest).as_secs() as i64);
    }
}
