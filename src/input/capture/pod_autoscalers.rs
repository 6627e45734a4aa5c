//! HorizontalPodAutoscalers and VerticalPodAutoscalers. No decision reads them, but advice on requests does.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tideline_core::model::Key;

pub const HORIZONTAL: &str = "HorizontalPodAutoscaler";
pub const VERTICAL: &str = "VerticalPodAutoscaler";

/// The objects of both kinds, each with only the fields that advice reads.
#[derive(Clone, Default)]
pub struct PodAutoscalers(BTreeMap<(&'static str, Key), Value>);

impl PodAutoscalers {
    pub(super) fn kind_of(object: &Value) -> Option<&'static str> {
        [HORIZONTAL, VERTICAL].into_iter().find(|kind| object["kind"] == *kind)
    }

    /// Adds an object of [`HORIZONTAL`] or [`VERTICAL`] kind, or replaces the one of the same name.
    pub fn add(&mut self, kind: &'static str, object: &Value) {
        let Value::Object(_) = object["metadata"] else { return };
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let namespace = object["metadata"]["namespace"].as_str().filter(|name| !name.is_empty()).unwrap_or("default");
        let (spec, status) = (&object["spec"], &object["status"]);
        let mut kept = json!({"kind": kind, "metadata": {"name": name, "namespace": namespace}});
        if kind == HORIZONTAL {
            // The selectors of other metrics are left out, as they can hold anything.
            let metric = |metric: &Value| json!({"resource": metric["resource"], "containerResource": metric["containerResource"]});
            let metrics = spec["metrics"].as_array().map(|metrics| Vec::from_iter(metrics.iter().map(metric)));
            kept["spec"] = json!({"scaleTargetRef": spec["scaleTargetRef"], "metrics": metrics});
        } else {
            let condition = |condition: &Value| {
                let fields = ["type", "status", "lastTransitionTime"];
                Value::from_iter(fields.map(|field| (field, condition[field].clone())))
            };
            let conditions = Vec::from_iter(status["conditions"].as_array().into_iter().flatten().map(condition));
            kept["spec"] = json!({"targetRef": spec["targetRef"], "updatePolicy": spec["updatePolicy"]});
            kept["status"] = json!({"recommendation": status["recommendation"], "conditions": conditions});
        }
        self.0.insert((kind, Key::new(namespace, name)), kept);
    }

    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = (&Key, &Value)> {
        self.0.iter().filter(move |((other, _), _)| *other == kind).map(|((_, key), object)| (key, object))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Value> {
        self.0.values()
    }
}
