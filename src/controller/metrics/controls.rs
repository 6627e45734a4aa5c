//! The operator's controls: the pauses in force, the drains that were asked for, and the entries that cannot be read.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tideline_core::model::Request;
use tideline_core::planner::{ControlState, Report};

use super::{Labels, labels};

/// These metrics are Tideline's own, and carry its prefix.
#[derive(Default)]
pub(super) struct Controls {
    paused: Family<Labels, Gauge>,
    drains: Gauge,
    blocked_drains: Gauge,
    malformed: Gauge,
}

impl Controls {
    pub fn new(registry: &mut Registry) -> Self {
        let controls = Self::default();
        registry.register("paused", "1 for each pause that is in force", controls.paused.clone());
        for (name, help, gauge) in [
            ("requested_drains", "Drains that an operator has asked for, and that are not over", &controls.drains),
            ("blocked_requested_drains", "Those of the requested drains that are blocked", &controls.blocked_drains),
            ("malformed_controls", "Entries of the ConfigMap of controls that cannot be read", &controls.malformed),
        ] {
            registry.register(name, help, gauge.clone());
        }
        controls
    }

    pub fn on_report(&self, report: &Report) {
        self.paused.clear();
        let (mut drains, mut blocked_drains, mut malformed) = (0, 0, 0);
        for entry in report.controls.iter().filter(|entry| !entry.state.is_over()) {
            let is_blocked = entry.state == ControlState::Blocked;
            malformed += i64::from(entry.state == ControlState::Malformed);
            match entry.control.as_ref().map(|control| &control.request) {
                Some(Request::Pause { scope, group, .. }) if !is_blocked => {
                    let group = group.as_ref().map_or("", |group| report.group_names.resolve(group));
                    self.paused.get_or_create(&labels([("scope", scope.name()), ("node_group", group)])).set(1);
                }
                Some(Request::Drain { .. }) => {
                    drains += 1;
                    blocked_drains += i64::from(is_blocked);
                }
                _ => {}
            }
        }
        self.drains.set(drains);
        self.blocked_drains.set(blocked_drains);
        self.malformed.set(malformed);
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::prometheus_text;
    use serde_json::json;
    use tideline_core::model::GroupNames;

    use super::*;

    #[test]
    fn only_the_controls_that_have_an_effect_are_counted() {
        let mut registry = Registry::with_prefix("tideline");
        let controls = Controls::new(&mut registry);
        let entries = json!([
            {"entry": "a", "state": "inForce", "control": {"pause": "scale-up", "group": "spot"}},
            {"entry": "b", "state": "malformed", "control": {"pause": "scale-down"}},
            {"entry": "c", "state": "expired", "control": {"pause": "all"}},
            {"entry": "d", "state": "blocked", "control": {"pause": "all", "group": "unknown"}},
            {"entry": "e", "state": "blocked", "control": {"drain": "node-1"}},
            {"entry": "f", "state": "inForce", "control": {"drain": "node-2"}},
            {"entry": "g", "state": "done", "control": {"drain": "node-3"}},
        ]);
        let group_names = GroupNames::new([("eks-spot-1", Some("spot"))].into_iter());
        controls.on_report(&Report {
            controls: serde_json::from_value(entries).unwrap(),
            group_names,
            ..Report::default()
        });

        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).unwrap();
        let mut samples = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')));
        samples.sort();
        let expected = [
            "tideline_blocked_requested_drains 1",
            "tideline_malformed_controls 1",
            r#"tideline_paused{scope="scale-down",node_group=""} 1"#,
            r#"tideline_paused{scope="scale-up",node_group="eks-spot-1"} 1"#,
            "tideline_requested_drains 2",
        ];
        assert_eq!(samples, expected);
        assert!(include_str!("../../../deploy/chart/files/alerts.yaml").contains("tideline_paused["));
    }
}
