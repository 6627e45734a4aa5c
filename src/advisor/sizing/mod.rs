//! Works out what each container should request, from Prometheus or else from a VerticalPodAutoscaler.

mod autoscalers;
mod observed;
mod rule;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;
use tideline_core::decode::quantity_in;
use tideline_core::model::{Kind, Name, Pod};

use self::autoscalers::Autoscalers;
use self::observed::Observed;
pub use self::rule::Adjustment;
use self::rule::Stated;
use crate::inventory::{Controller, Inventory};
use crate::prometheus::Prometheus;

/// Webhooks add these containers to pods, so a workload's template does not have them.
const INJECTED_CONTAINERS: [&str; 5] = ["consul-dataplane", "daprd", "istio-proxy", "linkerd-proxy", "vault-agent"];

/// The changes to requests, and why other containers get none.
#[derive(Default)]
pub struct Sizing {
    pub resizes: Vec<Resize>,
    pub left_alone: Vec<LeftAlone>,
    /// Some of the advice rests on less than six days of usage.
    pub has_short_history: bool,
    /// Whether any HorizontalPodAutoscaler was seen. If none was, they may just not have been in the input.
    pub has_seen_hpas: bool,
}

/// New requests for one container of a workload.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Resize {
    #[serde(flatten)]
    pub workload: Controller,
    pub container: Name,
    /// The field of the pod's spec that has the container. A sidecar is among the init containers.
    #[serde(skip)]
    pub list: &'static str,
    pub cpu: Option<Adjustment>,
    pub memory: Option<Adjustment>,
    /// `prometheus` or `vpa`.
    pub source: &'static str,
    pub was_oom_killed: bool,
}

/// A container, or one of its resources, that gets no advice.
#[derive(Serialize)]
pub struct LeftAlone {
    #[serde(flatten)]
    pub workload: Controller,
    pub container: Name,
    pub reason: String,
}

/// One container of a workload's newest pod.
struct Container {
    name: Name,
    list: &'static str,
    cpu: Stated,
    memory: Stated,
}

/// What all the evidence is drawn from.
struct Evidence<'i> {
    observed: Option<Observed>,
    autoscalers: Autoscalers<'i>,
    /// The containers whose pods' statuses show an OOM kill.
    oom_kills: BTreeSet<(Controller, Name)>,
}

impl Sizing {
    pub fn of(inventory: &Inventory, prometheus: Option<&Prometheus>, notes: &mut Vec<String>) -> Self {
        let history = prometheus.and_then(|prometheus| {
            let history = prometheus.usage_history();
            history.map_err(|error| notes.push(format!("requests are not compared with usage: {error}"))).ok()
        });
        let autoscalers = Autoscalers::of(inventory, history.as_ref());
        if history.is_none() && !autoscalers.has_vpas() {
            if prometheus.is_none() {
                notes.push("for advice on requests, give --prometheus-url, or create VerticalPodAutoscalers".into());
            }
            return Self::default();
        }
        if history.as_ref().is_some_and(|history| history.owners.is_empty()) {
            notes.push(
                "Prometheus has no series of kube_pod_owner, so pods that are gone are matched by their names, and \
                 their OOM kills are not seen; it should scrape kube-state-metrics"
                    .into(),
            );
        }
        let pods = pods_by_workload(inventory);
        let observed = history.map(|history| Observed::of(&history, &pods, inventory));
        let mut sizing = Self { has_seen_hpas: autoscalers.has_hpas(), ..Self::default() };
        let evidence = Evidence { observed, autoscalers, oom_kills: oom_kills(&pods, inventory) };
        for (workload, pods) in &pods {
            let Some(newest) = pods.iter().max_by_key(|pod| (pod.created, &pod.name)) else { continue };
            let spec = &inventory.capture.object(Kind::Pod, &newest.key())["spec"];
            for container in containers(spec) {
                let outcome = if spec["resources"]["requests"].is_object() {
                    Err("its pod has requests of its own".into())
                } else {
                    sizing.advise(workload, &container, &evidence)
                };
                if let Err(reason) = outcome {
                    sizing.left_alone.push(LeftAlone { workload: workload.clone(), container: container.name, reason });
                }
            }
        }
        sizing
    }

    /// Adds the container's resize, if it needs one. An error says why it, or one of its resources, is left alone.
    fn advise(&mut self, workload: &Controller, container: &Container, evidence: &Evidence) -> Result<(), String> {
        let Container { name, list, cpu, memory } = container;
        let Evidence { observed, autoscalers, oom_kills } = evidence;
        if INJECTED_CONTAINERS.contains(&name.as_str()) {
            return Err("a webhook injects it, and sets its requests".into());
        }
        if autoscalers.is_resized_by_a_vpa(workload) {
            return Err("a VerticalPodAutoscaler sets its requests".into());
        }
        let usage = observed.as_ref().map(|observed| observed.of_container(workload, name));
        let (source, wanted) = match (usage.map(rule::from_usage), autoscalers.recommendation(workload, name)) {
            (Some(Ok(wanted)), _) => ("prometheus", wanted),
            (_, Some(Ok(wanted))) => ("vpa", wanted),
            (Some(Err(reason)), _) | (_, Some(Err(reason))) => return Err(reason),
            (None, None) => return Err("no VerticalPodAutoscaler has a recommendation for it".into()),
        };
        let kill_in_status = oom_kills.contains(&(workload.clone(), name.clone())).then_some(memory.limit);
        let oom_kill = usage.and_then(|usage| usage.oom_kill).max(kill_in_status);
        let wanted_memory = match oom_kill {
            Some(limit) => Some(rule::after_oom_kill(wanted.memory, *memory, limit)),
            None => wanted.memory,
        };

        let mut held = Vec::new();
        let mut adjust = |resource, stated, wanted: Option<i64>| {
            let adjustment = Adjustment::new(resource, stated, wanted?)?;
            let is_held = autoscalers.has_utilization_target(workload, name, resource);
            held.extend(is_held.then_some(resource));
            (!is_held).then_some(adjustment)
        };
        let (cpu, memory) = (adjust("cpu", *cpu, wanted.cpu), adjust("memory", *memory, wanted_memory));
        if cpu.is_some() || memory.is_some() {
            self.has_short_history |= source == "prometheus" && usage.is_some_and(|usage| usage.is_short());
            let (workload, container, was_oom_killed) = (workload.clone(), name.clone(), oom_kill.is_some());
            self.resizes.push(Resize { workload, container, list, cpu, memory, source, was_oom_killed });
        }
        if held.is_empty() {
            return Ok(());
        }
        Err(format!("a HorizontalPodAutoscaler has a target for its {} utilization", held.join(" and ")))
    }
}

/// The pods of each workload that a patch could change.
fn pods_by_workload<'i>(inventory: &'i Inventory) -> BTreeMap<Controller, Vec<&'i Pod>> {
    let mut by_workload = BTreeMap::<_, Vec<_>>::new();
    for pod in inventory.cluster().pods().filter(|pod| !pod.traits.unreadable) {
        by_workload.entry(inventory.controllers.of_pod(pod)).or_default().push(pod);
    }
    by_workload.retain(|workload, _| workload.template_path().is_some());
    by_workload
}

/// The containers that run for the pod's whole life.
fn containers(spec: &Value) -> impl Iterator<Item = Container> {
    ["containers", "initContainers"].into_iter().flat_map(move |list| {
        let all = spec[list].as_array().into_iter().flatten();
        all.filter(move |container| list == "containers" || container["restartPolicy"] == "Always").map(
            move |container| {
                let stated = |resource| {
                    let amount =
                        |field: &str| Some(quantity_in(&container["resources"][field][resource])?.amount_of(resource));
                    Stated { request: amount("requests").or(amount("limits")).unwrap_or(0), limit: amount("limits") }
                };
                let name = container["name"].as_str().unwrap_or_default().into();
                Container { name, list, cpu: stated("cpu"), memory: stated("memory") }
            },
        )
    })
}

fn oom_kills(pods: &BTreeMap<Controller, Vec<&Pod>>, inventory: &Inventory) -> BTreeSet<(Controller, Name)> {
    let mut kills = BTreeSet::new();
    for (workload, pod) in pods.iter().flat_map(|(workload, pods)| pods.iter().map(move |pod| (workload, pod.key()))) {
        // Searching the text first saves parsing nearly every pod.
        if inventory.capture.objects.get(&(Kind::Pod, pod.clone())).is_some_and(|json| json.get().contains("OOMKilled"))
        {
            let status = &inventory.capture.object(Kind::Pod, &pod)["status"];
            let statuses = ["containerStatuses", "initContainerStatuses"].map(|list| status[list].as_array());
            let killed = statuses.into_iter().flatten().flatten();
            let killed = killed.filter(|status| status["lastState"]["terminated"]["reason"] == "OOMKilled");
            kills.extend(killed.filter_map(|status| Some((workload.clone(), status["name"].as_str()?.into()))));
        }
    }
    kills
}
