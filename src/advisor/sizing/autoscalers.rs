//! What HorizontalPodAutoscalers and VerticalPodAutoscalers say about each workload.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tideline_core::decode::quantity_in;
use tideline_core::model::{Key, Name, Time, in_hours};
use tideline_input::capture::pod_autoscalers::{HORIZONTAL, VERTICAL};

use super::rule::{MIN_HOURS, Wanted};
use crate::inventory::{Controller, Inventory};
use crate::prometheus::UsageHistory;

pub(super) struct Autoscalers<'i> {
    /// Each utilization target: its workload, its resource, and its container if it is about only one.
    targets: BTreeSet<(Controller, Name, Option<Name>)>,
    has_hpas: bool,
    vpas: BTreeMap<Controller, Vec<&'i Value>>,
    now: Time,
}

impl<'i> Autoscalers<'i> {
    pub fn of(inventory: &'i Inventory, history: Option<&UsageHistory>) -> Self {
        let objects = &inventory.capture.pod_autoscalers;
        let from_prometheus = history.iter().flat_map(|history| &history.utilization_targets);
        let mut targets =
            BTreeSet::from_iter(from_prometheus.map(|(workload, resource)| (workload.clone(), resource.clone(), None)));
        for (key, hpa) in objects.of_kind(HORIZONTAL) {
            let workload = target_of(key, &hpa["spec"]["scaleTargetRef"]);
            targets.extend(utilization_targets(hpa).into_iter().map(|(resource, of)| (workload.clone(), resource, of)));
        }
        let mut vpas = BTreeMap::<_, Vec<_>>::new();
        for (key, vpa) in objects.of_kind(VERTICAL) {
            vpas.entry(target_of(key, &vpa["spec"]["targetRef"])).or_default().push(vpa);
        }
        let has_hpas = !targets.is_empty() || objects.of_kind(HORIZONTAL).next().is_some();
        Self { targets, has_hpas, vpas, now: inventory.capture.at }
    }

    pub fn has_hpas(&self) -> bool {
        self.has_hpas
    }

    pub fn has_vpas(&self) -> bool {
        !self.vpas.is_empty()
    }

    /// Such a target is a share of the request, so a lower request would only add replicas.
    pub fn has_utilization_target(&self, workload: &Controller, container: &Name, resource: &str) -> bool {
        let has = |of| self.targets.contains(&(workload.clone(), resource.into(), of));
        has(None) || has(Some(container.clone()))
    }

    /// A VerticalPodAutoscaler without an update mode applies its recommendations.
    pub fn is_resized_by_a_vpa(&self, workload: &Controller) -> bool {
        // YAML 1.1 reads a bare `Off` as false.
        let is_off = |mode: &Value| mode == "Off" || mode == false;
        self.vpas.get(workload).into_iter().flatten().any(|vpa| !is_off(&vpa["spec"]["updatePolicy"]["updateMode"]))
    }

    /// Returns `None` if no VerticalPodAutoscaler has a recommendation for the container.
    pub fn recommendation(&self, workload: &Controller, container: &str) -> Option<Result<Wanted, String>> {
        self.vpas.get(workload)?.iter().find_map(|vpa| {
            let status = &vpa["status"];
            let mut recommendations = status["recommendation"]["containerRecommendations"].as_array()?.iter();
            let target = &recommendations.find(|recommended| recommended["containerName"] == container)?["target"];
            let mut conditions = status["conditions"].as_array().into_iter().flatten();
            let provided = conditions.find(|condition| condition["type"] == "RecommendationProvided");
            if provided.is_some_and(|condition| condition["status"] == "False") {
                return None;
            }
            // A VerticalPodAutoscaler recommends from its first minute on.
            let since = provided.and_then(|it| it["lastTransitionTime"].as_str()?.parse::<jiff::Timestamp>().ok());
            if since.map(Time::from).is_some_and(|since| since <= self.now && in_hours(self.now - since) < MIN_HOURS) {
                return Some(Err(format!(
                    "its VerticalPodAutoscaler has too little data: less than {MIN_HOURS} hours"
                )));
            }
            let amount = |resource| Some(quantity_in(&target[resource])?.amount_of(resource)).filter(|it| *it > 0);
            Some(Ok(Wanted { cpu: amount("cpu"), memory: amount("memory") }))
        })
    }
}

fn target_of(autoscaler: &Key, reference: &Value) -> Controller {
    let [kind, name] = ["kind", "name"].map(|field| reference[field].as_str().unwrap_or_default());
    Controller::new(&autoscaler.namespace, kind, name)
}

/// Returns each resource of which the autoscaler has a utilization target, with the container if it names one.
fn utilization_targets(hpa: &Value) -> Vec<(Name, Option<Name>)> {
    // Without metrics, as in autoscaling/v1, the target is for CPU.
    let Some(metrics) = hpa["spec"]["metrics"].as_array().filter(|metrics| !metrics.is_empty()) else {
        return vec![("cpu".into(), None)];
    };
    let sources = metrics.iter().flat_map(|metric| [&metric["resource"], &metric["containerResource"]]);
    let of_utilization = sources.filter(|source| source["target"]["averageValue"].is_null());
    let target = |source: &Value| Some((source["name"].as_str()?.into(), source["container"].as_str().map(Name::new)));
    of_utilization.filter_map(target).collect()
}
