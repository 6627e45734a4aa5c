//! A Kubernetes cluster: the API server's objects, and the controllers, scheduler and kubelets that act on them.
//!
//! Objects are kept as JSON. Every change goes through the real decoder, into this cluster's own [`Cluster`] and onto
//! the queue that the planner's view is fed from.

mod budget_counts;
mod budgets;
mod nodes;
mod pods;
mod rollouts;
mod scale_in;
mod scheduler;
mod scoring;
mod surge_pods;
mod usage;
mod volumes;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tideline_cloudprovider::Capabilities;
use tideline_core::decode::{Decoded, apply_status, decode};
use tideline_core::model::{Cluster, ClusterOptions, Key, Kind, Name, Resource, Time, Uid};
use tideline_core::planner::Status;

use self::budget_counts::BudgetCounts;
pub use self::nodes::{Kubelet, LiveNode, new_node_of};
pub use self::pods::{LivePod, Phase};
use self::scoring::NodeList;
use self::usage::Usage;
use self::workloads::Workload;
use crate::agenda::Agenda;
use crate::clock::START;
use crate::ledger::{Gauges, Ledger};
use crate::scenario::{Manifest, ObjectId, Role};

/// The simulated cluster. It also holds the run's clock and its ledger.
pub struct Kube {
    pub now: Time,
    /// The decoded form of every object. Unlike the planner's view, it never lags and no pod in it is expendable.
    pub model: Cluster,
    /// Uids are given out in order, so the oldest pod comes first.
    pub pods: BTreeMap<Uid, LivePod>,
    pub nodes: BTreeMap<Name, LiveNode>,
    /// Changes that no watch has taken yet.
    pub changes: Vec<Decoded>,
    pub ledger: Ledger,
    /// Whether watches are told when a pod becomes ready. Only surges depend on that, and it makes a run slower.
    pub publishes_readiness: bool,
    /// The objects other than pods and nodes that the planner reads.
    objects: BTreeMap<(Kind, Key), Value>,
    workloads: BTreeMap<ObjectId, Workload>,
    bare_pods: BTreeMap<ObjectId, Uid>,
    priority_classes: BTreeMap<Name, Value>,
    budget_counts: BudgetCounts,
    /// This has the pods that are bound and have not been told to stop, except those that belong to their node.
    usage: BTreeMap<Uid, Usage>,
    /// This is `None` if a node has changed since the scheduler last needed the list.
    node_list: Option<NodeList>,
    agenda: Agenda<Job>,
    /// The workloads to reconcile, because their pods or their settings have changed.
    dirty_workloads: BTreeSet<ObjectId>,
    /// Whether anything has changed since the scheduler and the disruption controller last ran.
    changed: bool,
    /// The longest wait of an unschedulable pod since every pod last had a node.
    longest_wait: Option<Duration>,
    /// No pod that could be preempted has ever had a lower priority, so a pod at or below this preempts none.
    lowest_priority: Option<i32>,
    /// The number in the latest pod's uid.
    serial: u64,
}

/// Something that a kubelet or a controller does at a set time.
enum Job {
    StartPod(Uid),
    CompletePod(Uid),
    StopPod(Uid),
    /// Deletes the node's pods if it has been unreachable ever since that time.
    EvictFromUnreachableNode(Name, Time),
}

impl Kube {
    pub fn new(provider: Arc<Capabilities>) -> Self {
        let everything_counts = ClusterOptions {
            provider,
            expendable_priority_cutoff: i64::MIN,
            bypassed_schedulers: Vec::new(),
            anticipates_replicas: false,
        };
        Self {
            now: START,
            model: Cluster::new(everything_counts),
            pods: BTreeMap::new(),
            nodes: BTreeMap::new(),
            changes: Vec::new(),
            ledger: Ledger::default(),
            publishes_readiness: false,
            objects: BTreeMap::new(),
            workloads: BTreeMap::new(),
            bare_pods: BTreeMap::new(),
            priority_classes: BTreeMap::new(),
            budget_counts: BudgetCounts::default(),
            usage: BTreeMap::new(),
            node_list: None,
            agenda: Agenda::default(),
            dirty_workloads: BTreeSet::new(),
            changed: false,
            longest_wait: None,
            lowest_priority: Some(i32::MAX),
            serial: 0,
        }
    }

    /// Creates the object, or replaces it.
    pub fn apply(&mut self, manifest: &Manifest) {
        let Manifest { id, role, json, timings } = manifest;
        let namespace = Key::global(&id.key.namespace);
        if !namespace.name.is_empty() && !self.objects.contains_key(&(Kind::Namespace, namespace.clone())) {
            self.put_namespace(namespace.clone(), json!({"metadata": {"name": namespace.name}}));
        }
        match *role {
            Role::Workload(_) => self.apply_workload(manifest),
            Role::Pod => {
                self.delete(id);
                let uid = self.create_pod(json.clone(), None, *timings);
                self.bare_pods.insert(id.clone(), uid);
            }
            Role::PriorityClass => {
                self.priority_classes.insert(id.key.name.clone(), json.clone());
            }
            Role::Plain(Kind::Namespace) => self.put_namespace(id.key.clone(), json.clone()),
            Role::Plain(Kind::PersistentVolume) => self.add_volume(id.key.clone(), json.clone()),
            Role::Plain(kind) => self.put(kind, id.key.clone(), json.clone()),
        }
    }

    pub fn delete(&mut self, id: &ObjectId) {
        match Role::of(id.kind) {
            Some(Role::Workload(_)) => self.delete_workload(id),
            Some(Role::Pod) => {
                if let Some(uid) = self.bare_pods.remove(id) {
                    self.delete_pod(uid, None);
                }
            }
            Some(Role::PriorityClass) => {
                self.priority_classes.remove(&id.key.name);
            }
            Some(Role::Plain(Kind::Priorities)) => {
                Resource::kind_of_config_map(&id.key.name).into_iter().for_each(|kind| self.remove(kind, &id.key))
            }
            Some(Role::Plain(kind)) => self.remove(kind, &id.key),
            None => {}
        }
    }

    pub fn write_status(&mut self, kind: Kind, key: Key, status: &Status) {
        let Some(mut json) = self.object(kind, &key).cloned() else { return };
        if apply_status(&mut json, status, self.now) {
            self.put(kind, key, json);
        }
    }

    pub fn next_due(&self) -> Option<Time> {
        if self.changed || !self.dirty_workloads.is_empty() { Some(self.now) } else { self.agenda.next() }
    }

    /// Does what is due, and lets the controllers and the scheduler react until nothing changes any more.
    pub fn advance(&mut self) {
        while self.next_due().is_some_and(|due| due <= self.now) {
            while let Some(job) = self.agenda.take_due(self.now) {
                match job {
                    Job::StartPod(uid) => self.start_pod(uid),
                    Job::CompletePod(uid) => self.complete_pod(uid),
                    Job::StopPod(uid) => self.stop_pod(uid),
                    Job::EvictFromUnreachableNode(node, since) => self.evict_from_unreachable_node(&node, since),
                }
            }
            while let Some(id) = self.dirty_workloads.pop_first() {
                self.reconcile(&id);
            }
            if std::mem::take(&mut self.changed) {
                self.bind_immediate_claims();
                self.schedule();
                self.update_budgets();
            }
        }
    }

    /// Returns every object, as a fresh listing would.
    pub fn list(&self) -> impl Iterator<Item = Decoded> {
        self.all_as_json().filter_map(|(kind, json)| read(kind, json))
    }

    pub fn all_as_json(&self) -> impl Iterator<Item = (Kind, &Value)> {
        let others = self.objects.iter().map(|((kind, _), json)| (*kind, json));
        let nodes = self.nodes.values().map(|node| (Kind::Node, &node.json));
        let pods = self.pods.values().map(|pod| (Kind::Pod, &pod.json));
        others.chain(nodes).chain(pods)
    }

    /// Returns the objects of a kind other than pods and nodes.
    pub fn list_kind(&self, kind: Kind) -> impl Iterator<Item = Decoded> {
        self.all(kind).filter_map(move |(_, json)| read(kind, json))
    }

    pub fn gauges(&self) -> Gauges {
        let nodes = self.nodes.values().filter(|node| node.ready && node.kubelet != Kubelet::Off).count();
        Gauges { nodes, pending: self.pending().count() }
    }

    /// Returns the pods that wait for a node, other than DaemonSet pods.
    pub fn pending(&self) -> impl Iterator<Item = &tideline_core::model::Pod> {
        self.model.unbound_pods().filter(|pod| !pod.belongs_to_node())
    }

    fn put_namespace(&mut self, key: Key, mut json: Value) {
        json["metadata"]["labels"]["kubernetes.io/metadata.name"] = key.name.as_str().into();
        self.put(Kind::Namespace, key, json);
    }

    /// Stores an object as it is, and publishes it if it has changed.
    pub fn put(&mut self, kind: Kind, key: Key, json: Value) {
        if self.objects.get(&(kind, key.clone())) != Some(&json) {
            self.publish(read(kind, &json));
            self.objects.insert((kind, key), json);
        }
    }

    fn remove(&mut self, kind: Kind, key: &Key) {
        let json = self.objects.remove(&(kind, key.clone()));
        self.publish(json.and_then(|json| read(kind, &json)).map(Decoded::deleted));
    }

    pub fn object(&self, kind: Kind, key: &Key) -> Option<&Value> {
        self.objects.get(&(kind, key.clone()))
    }

    fn all(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Value)> {
        let from_first = self.objects.range((kind, Key::default())..);
        from_first.take_while(move |((other, _), _)| *other == kind).map(|((_, key), json)| (key, json))
    }

    /// Applies a change to the model, and queues it for the watches.
    fn publish(&mut self, change: Option<Decoded>) {
        let Some(change) = change else { return };
        let selector_of = |model: &Cluster| model.budgets.get(&change.key).map(|budget| budget.pods.clone());
        let selector_before = (change.kind == Kind::PodDisruptionBudget).then(|| selector_of(&self.model));
        change.clone().apply(&mut self.model);
        match change.kind {
            Kind::Pod => {
                self.count_for_budgets(change.uid);
                if let Some(pod) = self.model.pod(change.uid).filter(|pod| !pod.belongs_to_node()) {
                    self.lowest_priority = self.lowest_priority.min(pod.traits.priority);
                }
            }
            Kind::Node => self.node_list = None,
            Kind::PodDisruptionBudget => {
                self.budget_counts.outdated.insert(change.key.clone());
                if selector_before != Some(selector_of(&self.model)) {
                    self.on_new_budget_selector(&change.key);
                }
            }
            _ => {}
        }
        self.changes.push(change);
        self.changed = true;
    }
}

fn read(kind: Kind, json: &Value) -> Option<Decoded> {
    decode(kind, json.to_string().as_bytes()).ok()
}

/// Adds to a list that may not exist yet.
fn append(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
