//! The workloads of a scenario, decoded, with what the options need to know of each.

use std::collections::BTreeMap;

use serde_json::json;
use tideline_core::decode::{decode, decode_template, healthy_pods_needed};
use tideline_core::model::{Key, Kind, Node, Object, Pod, Resources};
use tideline_simulator::{Change, Manifest, ObjectId, Role, Scenario};

use crate::inventory::{Controller, Inventory};

/// Everything that ever has pods in the scenario.
pub struct Workloads {
    /// A workload whose template changes is listed once for each.
    pub all: Vec<Workload>,
    /// How many pods each PodDisruptionBudget lets be evicted at the start, and which workloads it selects.
    pub budgets: BTreeMap<Key, (u32, Vec<ObjectId>)>,
    controllers: BTreeMap<ObjectId, Controller>,
}

pub struct Workload {
    pub id: ObjectId,
    pub controller: Controller,
    /// A pod as the workload would create it.
    pub pod: Pod,
    /// The fewest replicas that it has while it has any.
    pub fewest: u32,
}

impl Workload {
    pub fn is_a_daemon_set(&self) -> bool {
        self.id.kind == "DaemonSet"
    }

    /// Whether the node's labels and taints let the pod run there.
    pub fn may_run_on(&self, node: &Node) -> bool {
        let rules = &self.pod.needs.rules;
        rules.selects(node) && rules.untolerated(node).is_none()
    }
}

impl Workloads {
    pub(super) fn of(scenario: &Scenario, inventory: &Inventory) -> Self {
        let changes = || scenario.timeline.iter().flat_map(|step| &step.changes);
        let applied =
            changes().filter_map(|change| if let Change::Apply(manifest) = change { Some(manifest) } else { None });
        let manifests = Vec::from_iter(scenario.workloads.iter().chain(applied));

        let scaled =
            changes().filter_map(|change| if let Change::Scale(id, to) = change { Some((id, *to)) } else { None });
        let stated = manifests.iter().map(|manifest| (&manifest.id, manifest.replicas()));
        let mut fewest_replicas = BTreeMap::<&ObjectId, u32>::new();
        for (id, replicas) in stated.chain(scaled).filter(|(_, replicas)| *replicas > 0) {
            fewest_replicas.entry(id).and_modify(|fewest| *fewest = replicas.min(*fewest)).or_insert(replicas);
        }

        let workload = |manifest: &&Manifest| {
            let ObjectId { kind, key } = &manifest.id;
            let fewest = *fewest_replicas.get(&manifest.id)?;
            let controller = inventory.controllers.parent_or_self(Controller::new(&key.namespace, kind, &key.name));
            Some(Workload { id: manifest.id.clone(), controller, pod: pod_of(manifest)?, fewest })
        };
        let all = Vec::from_iter(manifests.iter().filter_map(workload));
        Self {
            budgets: budgets(&manifests, &all),
            controllers: all.iter().map(|workload| (workload.id.clone(), workload.controller.clone())).collect(),
            all,
        }
    }

    pub fn controller_of(&self, id: &ObjectId) -> Option<&Controller> {
        self.controllers.get(id)
    }

    /// Everything but the DaemonSets and the static pods.
    pub fn applications(&self) -> impl Iterator<Item = &Workload> {
        self.all.iter().filter(|workload| !workload.is_a_daemon_set() && !workload.pod.traits.mirror)
    }

    /// What the DaemonSets request on any of these nodes.
    pub fn daemons_on(&self, nodes: &[&Node]) -> Resources {
        let mut by_name = BTreeMap::new();
        for daemon in self.all.iter().filter(|workload| workload.is_a_daemon_set()) {
            if nodes.iter().any(|node| daemon.may_run_on(node)) {
                by_name.insert(&daemon.id, &daemon.pod.needs.requests);
            }
        }
        let mut requested = Resources::default();
        by_name.into_values().for_each(|requests| requested.add(requests));
        requested
    }
}

pub(super) fn pod_of(manifest: &Manifest) -> Option<Pod> {
    let Key { namespace, name } = &manifest.id.key;
    let as_workload =
        json!({"metadata": {"name": name, "namespace": namespace}, "spec": {"template": manifest.pod()?}});
    decode_template(as_workload.to_string().as_bytes()).ok()
}

fn budgets(manifests: &[&Manifest], workloads: &[Workload]) -> BTreeMap<Key, (u32, Vec<ObjectId>)> {
    let budget = |manifest: &&Manifest| {
        let decoded = decode(Kind::PodDisruptionBudget, manifest.json.to_string().as_bytes()).ok()?;
        let Object::Budget(budget) = decoded.object? else { return None };
        let key = &manifest.id.key;
        let selects = |workload: &&Workload| {
            workload.id.key.namespace == key.namespace && budget.pods.labels.matches(&workload.pod.identity.labels)
        };
        let selected = BTreeMap::from_iter(workloads.iter().filter(selects).map(|it| (it.id.clone(), it.fewest)));
        let pods = selected.values().sum();
        let allowed = pods - healthy_pods_needed(&manifest.json["spec"], pods).unwrap_or(0).min(pods);
        Some((key.clone(), (allowed, selected.into_keys().collect())))
    };
    manifests
        .iter()
        .filter(|manifest| manifest.role == Role::Plain(Kind::PodDisruptionBudget))
        .filter_map(budget)
        .collect()
}
