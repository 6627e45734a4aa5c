//! Which group a failed scale-up, a refused write or owed capacity belongs to, so that an alert can name it.
//!
//! Events are exported as times and not as counts. A count would have to start at zero for every group and reason,
//! or Prometheus would miss its first increase.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tideline_core::model::Time;
use tideline_core::planner::{Concern, ConcernKind, Notice, Report};

use super::{Labels, labels};
use crate::controller::status::failure_code;

type Values = Family<Labels, Gauge>;

/// These metrics are Tideline's own, and carry its prefix.
pub(super) struct GroupTrouble {
    last_failed_scale_up: Values,
    last_refused_write: Values,
    owed_for: Values,
}

impl GroupTrouble {
    pub fn new(registry: &mut Registry) -> Self {
        let [last_failed_scale_up, last_refused_write, owed_for] = [
            ("node_group_last_failed_scale_up_timestamp_seconds", "When a scale-up of the group last failed"),
            ("node_group_last_refused_write_timestamp_seconds", "When a write to the group was last refused"),
            ("node_group_owed_capacity_seconds", "For how long a group that is owed capacity has launched nothing"),
        ]
        .map(|(name, help)| {
            let family = Values::default();
            registry.register(name, help, family.clone());
            family
        });
        Self { last_failed_scale_up, last_refused_write, owed_for }
    }

    pub fn on_notice(&self, notice: &Notice, now: Time) {
        let (values, group, reason) = match notice {
            Notice::ScaleUpFailed { group, failure, .. } => (&self.last_failed_scale_up, group, failure_code(failure)),
            Notice::WriteRefused { group, refusal } => (&self.last_refused_write, group, refusal.reason()),
            _ => return,
        };
        values.get_or_create(&labels([("node_group", group), ("reason", reason)])).set(now.seconds());
    }

    pub fn on_report(&self, report: &Report) {
        self.owed_for.clear();
        for Concern { group, kind } in &report.concerns {
            if let ConcernKind::CapacityOwed { since, .. } = kind {
                let seconds = (report.at - *since).as_secs() as i64;
                self.owed_for.get_or_create(&labels([("node_group", group)])).set(seconds);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use prometheus_client::encoding::prometheus_text;
    use tideline_core::planner::{Failure, FailureKind, WriteRefusal};

    use super::*;

    #[test]
    fn each_series_names_its_group_and_has_an_alert() {
        let mut registry = Registry::with_prefix("tideline");
        let trouble = GroupTrouble::new(&mut registry);
        let samples = || {
            let mut text = String::new();
            prometheus_text::encode(&mut text, &registry).unwrap();
            Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')).map(String::from))
        };
        let failure = Failure::new(FailureKind::Timeout, String::new());
        let failed =
            Notice::ScaleUpFailed { group: "a".into(), nodes: 1, failure, backoff_duration: Duration::ZERO, gpu: None };
        let refusal = WriteRefusal::OtherCluster { cluster: "other".into() };
        let kind = ConcernKind::CapacityOwed {
            units: 1,
            since: Time::from_seconds(10),
            words: tideline_cloudprovider::Capabilities::default().words,
        };
        let concerns = vec![Concern { group: r#"c "quoted""#.into(), kind }];
        trouble.on_notice(&failed, Time::from_seconds(20));
        trouble.on_notice(&Notice::WriteRefused { group: "b".into(), refusal }, Time::from_seconds(30));
        trouble.on_report(&Report { at: Time::from_seconds(50), concerns, ..Report::default() });
        let expected = [
            r#"tideline_node_group_last_failed_scale_up_timestamp_seconds{node_group="a",reason="timeout"} 20"#,
            r#"tideline_node_group_last_refused_write_timestamp_seconds{node_group="b",reason="other_cluster"} 30"#,
            r#"tideline_node_group_owed_capacity_seconds{node_group="c \"quoted\""} 40"#,
        ];
        assert_eq!(samples(), expected);

        let alerts = include_str!("../../../deploy/chart/files/alerts.yaml");
        for (name, _) in expected.iter().filter_map(|sample| sample.split_once('{')) {
            assert!(alerts.contains(name), "no alert reads {name}");
        }

        trouble.on_report(&Report::default());
        assert_eq!(samples(), expected[..2], "capacity that has launched is no longer owed");
    }
}
