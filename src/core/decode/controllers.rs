//! Decodes the objects that govern pods: their controllers, PodDisruptionBudgets, namespaces and Services, and the
//! priority expander's ConfigMap.

use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::budget_rule::keeps_only_a_lone_replica;
use super::pod::Pod;
use super::selectors::LabelSelector;
use super::wire::{Condition, Document, List, Meta, OrDefault, Standard};
use crate::model::{
    self, Effect, Kind, Name, Object, OwnerRef, Placement, PodSelector, Scalable, Selector, Test, Toleration,
    TolerationTest, keys,
};

#[derive(Deserialize)]
pub(super) struct Namespace {
    metadata: Meta,
}

impl Document for Namespace {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let labels = self.metadata.labels.clone();
        (self.metadata, Some(Object::Namespace(labels)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Service {
    metadata: Meta,
    spec: OrDefault<ServiceSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceSpec {
    r#type: OrDefault<Name>,
}

impl Document for Service {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let balanced = matches!(self.spec.r#type.as_str(), "LoadBalancer" | "NodePort");
        (self.metadata, balanced.then_some(Object::BalancedService))
    }
}

/// A ReplicaSet, ReplicationController, StatefulSet or Job.
pub(super) type Owner = Standard<OwnerSpec, OwnerStatus>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct OwnerSpec {
    #[serde(alias = "parallelism")]
    replicas: Option<u32>,
    completions: Option<u32>,
    suspend: OrDefault<bool>,
    pod_management_policy: OrDefault<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct OwnerStatus {
    replicas: Option<u32>,
    ready_replicas: OrDefault<u32>,
    active: OrDefault<u32>,
    succeeded: OrDefault<u32>,
    conditions: List<Condition>,
}

impl Owner {
    /// How many pods the controller creates without waiting for any of them.
    fn pods_created_at_once(&self, kind: Kind, replicas: u32) -> u32 {
        let Self { metadata, spec, status } = self;
        // Any true condition means that the controller has ended, is ending, or cannot create its pods.
        let is_stopped = *spec.suspend || status.conditions.iter().any(|condition| condition.status == "True");
        if is_stopped || metadata.deletion_timestamp.is_some() {
            return 0;
        }
        match (kind, spec.completions) {
            (Kind::StatefulSet, _) if *spec.pod_management_policy != "Parallel" => 0,
            (Kind::Job, Some(completions)) => completions.saturating_sub(*status.succeeded).min(replicas),
            (Kind::Job, None) if *status.succeeded > 0 => 0,
            _ => replicas,
        }
    }
}

impl Document for Owner {
    fn reduce(self, kind: Kind) -> (Meta, Option<Object>) {
        let replicas = self.spec.replicas.unwrap_or(1);
        let created = self.status.replicas.unwrap_or(replicas);
        let at_once = self.pods_created_at_once(kind, replicas);
        let present = if kind == Kind::Job { *self.status.active } else { created };
        let parent = self.metadata.controller().map(|owner| Scalable::from(owner.reduce()));
        let is_in_deployment =
            kind == Kind::ReplicaSet && parent.as_ref().is_some_and(|parent| parent.kind == "Deployment");
        let owner = model::Owner {
            replicas,
            missing: replicas.saturating_sub(created),
            growing_to: if present < at_once { at_once } else { 0 },
            ready_in_deployment: if is_in_deployment { *self.status.ready_replicas } else { 0 },
            parent: parent.as_ref().map_or(0, Scalable::digest),
        };
        (self.metadata, Some(Object::Owner(kind, owner)))
    }
}

/// The pod that a workload would create.
pub fn decode_template(json: &[u8]) -> Result<model::Pod, serde_json::Error> {
    let Standard::<Templated, IgnoredAny> { metadata, spec, .. } = serde_json::from_slice(json)?;
    let mut pod = spec.0.template.0.template_of(&metadata).model();
    super::limits::enforce_on_pod(&mut pod);
    Ok(pod)
}

pub(super) type DaemonSet = Standard<Templated, IgnoredAny>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Templated {
    template: OrDefault<Pod>,
}

impl Document for DaemonSet {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let meta = self.metadata;
        let template = self.spec.0.template.0.template_of(&meta);
        let mut pod = template.model();
        let traits = Arc::make_mut(&mut pod.traits);
        traits.daemon = true;
        traits.owner =
            Some(OwnerRef { kind: "DaemonSet".into(), name: meta.name.clone(), built_in: Some(Kind::DaemonSet) });
        let rules = Arc::make_mut(&mut Arc::make_mut(&mut pod.needs).rules);
        rules.tolerations.extend(daemon_tolerations(*template.spec.host_network));
        // A `nodeName` in the template limits the DaemonSet to that node, so it becomes part of the node affinity.
        if let Placement::Bound(node) = std::mem::take(&mut pod.placement) {
            let anywhere = model::NodeTerm { labels: Selector::default(), name: Vec::new() };
            for term in &mut rules.affinity.get_or_insert(model::NodeSelector(vec![anywhere])).0 {
                term.name.push(Test::In([node.clone()].into()));
            }
        }
        (meta, Some(Object::DaemonSet(model::DaemonSet { pod })))
    }
}

/// The tolerations that the DaemonSet controller adds to every pod.
fn daemon_tolerations(host_network: bool) -> impl Iterator<Item = Toleration> {
    let always = [
        (keys::NOT_READY_TAINT, Effect::NoExecute),
        ("node.kubernetes.io/unreachable", Effect::NoExecute),
        (keys::DISK_PRESSURE_TAINT, Effect::NoSchedule),
        ("node.kubernetes.io/memory-pressure", Effect::NoSchedule),
        ("node.kubernetes.io/pid-pressure", Effect::NoSchedule),
        (keys::UNSCHEDULABLE_TAINT, Effect::NoSchedule),
    ];
    let on_host = host_network.then_some((keys::NETWORK_UNAVAILABLE_TAINT, Effect::NoSchedule));
    always.into_iter().chain(on_host).map(|(key, effect)| Toleration {
        key: Name::new_static(key),
        test: TolerationTest::Exists,
        effect: Some(effect),
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Budget {
    metadata: Meta,
    spec: OrDefault<BudgetSpec>,
    status: OrDefault<BudgetStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetSpec {
    selector: Option<LabelSelector>,
    min_available: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    disruptions_allowed: OrDefault<i32>,
}

impl Document for Budget {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let labels = LabelSelector::reduce_nullable(self.spec.selector.as_ref());
        let pods = PodSelector::in_namespace(&self.metadata.namespace, labels);
        let disruptions_allowed = self.status.disruptions_allowed.0.max(0) as u32;
        let keeps_only_a_lone_replica = keeps_only_a_lone_replica(&self.spec.min_available);
        (self.metadata, Some(Object::Budget(model::Budget { pods, disruptions_allowed, keeps_only_a_lone_replica })))
    }
}

/// The stand-in for a PodDisruptionBudget that cannot be decoded. It allows no eviction in its namespace.
pub(super) fn unreadable_budget(meta: &Meta) -> Object {
    let pods = PodSelector::in_namespace(&meta.namespace, Selector::default());
    Object::Budget(model::Budget { pods, disruptions_allowed: 0, keeps_only_a_lone_replica: false })
}

/// The priority expander's ConfigMap.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Priorities {
    metadata: Meta,
    data: OrDefault<PrioritiesData>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PrioritiesData {
    priorities: Option<String>,
}

impl Document for Priorities {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let priorities = tideline_expanders::Priorities::parse(self.data.priorities.as_deref());
        (self.metadata, Some(Object::Priorities(priorities)))
    }
}
