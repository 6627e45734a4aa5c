//! The controllers that create and delete a workload's pods. A Deployment stands for its ReplicaSets too.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tideline_core::decode::{TEMPLATE_HASH_LABEL, decode_template};
use tideline_core::model::{Key, Kind, Name, NodeId, Pod, Resource, Scalable, Uid};

use super::{Kube, Phase, append, items, text};
use crate::scenario::{Manifest, ObjectId, PodTimings, Role};

/// The `node.kubernetes.io/` taints for which the DaemonSet controller gives its pods a toleration.
const DAEMON_SET_TOLERATIONS: [&str; 4] = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"];

/// A ReplicaSet, StatefulSet, DaemonSet or Job, with its controller's state.
pub(super) struct Workload {
    kind: Kind,
    pub json: Value,
    pub timings: PodTimings,
    /// For a Job, this is its parallelism.
    pub replicas: u32,
    pub pods: BTreeMap<Uid, PodSlot>,
    /// How many rollouts it has begun.
    pub revision: u32,
    /// The pods that a rollout has yet to replace, each with its revision.
    pub outdated: BTreeMap<Uid, u32>,
    /// How many pods it has ever created.
    created: u32,
    pub succeeded: u32,
}

/// What a pod stands for in its workload: any replica, a StatefulSet's ordinal, or a DaemonSet's node.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PodSlot {
    Any,
    Ordinal(u32),
    Node(Name),
}

impl Workload {
    /// Returns the replicas of its `scale` subresource, if it has one.
    pub fn scale(&self) -> Option<u32> {
        (!matches!(self.kind, Kind::Job | Kind::DaemonSet)).then_some(self.replicas)
    }

    /// Returns the `ownerReferences` of its pods.
    fn as_owner(&self, id: &ObjectId) -> Value {
        let Resource { api_version, name: kind, .. } = Resource::of(self.kind);
        json!([{"apiVersion": api_version, "kind": kind, "name": controller_name(id, self.revision), "controller": true}])
    }

    /// Returns how many pods should be active now.
    fn wanted(&self) -> usize {
        let replicas = self.replicas as usize;
        if self.kind != Kind::Job {
            return replicas;
        }
        if self.json["spec"]["suspend"] == true {
            return 0;
        }
        match self.json["spec"]["completions"].as_u64() {
            Some(completions) => replicas.min(completions.saturating_sub(self.succeeded.into()) as usize),
            None if self.succeeded > 0 => 0,
            None => replicas,
        }
    }
}

/// The name of the object that controls the pods of one revision. A Deployment's first ReplicaSet has its own name.
pub(super) fn controller_name(id: &ObjectId, revision: u32) -> Name {
    if id.kind == "Deployment" && revision > 0 {
        format!("{}-r{revision}", id.key.name).into()
    } else {
        id.key.name.clone()
    }
}

impl Kube {
    /// Creates or replaces a workload. A new template begins a rollout.
    pub(super) fn apply_workload(&mut self, manifest: &Manifest) {
        let Manifest { id, role: Role::Workload(kind), json, timings } = manifest.clone() else { return };
        let replicas = manifest.replicas();
        let workload = match self.workloads.remove(&id) {
            Some(mut old) => {
                if old.json["spec"]["template"] != json["spec"]["template"] {
                    old.begin_rollout(&id);
                }
                Workload { json, timings, replicas, ..old }
            }
            None => Workload {
                kind,
                json,
                timings,
                replicas,
                pods: BTreeMap::new(),
                revision: 0,
                outdated: BTreeMap::new(),
                created: 0,
                succeeded: 0,
            },
        };
        self.workloads.insert(id.clone(), workload);
        self.budget_counts.on_scaled(&id);
        self.dirty_workloads.insert(id);
    }

    /// Creates the workload's pods, and binds each in turn to the node given for it, if there is one.
    pub fn place_initial_pods(&mut self, id: &ObjectId, nodes: &[Option<Name>]) {
        self.reconcile(id);
        let pods =
            Vec::from_iter(self.workloads.get(id).into_iter().flat_map(|workload| workload.pods.keys().copied()));
        for (pod, node) in pods.into_iter().zip(nodes).filter_map(|(pod, node)| Some((pod, node.as_ref()?))) {
            self.bind_pod(pod, node);
        }
    }

    /// Sets the number of replicas and returns the previous one, or `None` if there is no such workload.
    pub fn scale(&mut self, id: &ObjectId, replicas: u32) -> Option<u32> {
        self.budget_counts.on_scaled(id);
        self.dirty_workloads.insert(id.clone());
        self.workloads.get_mut(id).map(|workload| std::mem::replace(&mut workload.replicas, replicas))
    }

    pub fn template_of(&self, namespace: &Name, Scalable { kind, name }: &Scalable) -> Option<Box<Pod>> {
        let key = Key::new(namespace.clone(), name.clone());
        let (_, workload) = self.workloads.iter().find(|(id, _)| id.kind == kind && id.key == key)?;
        let json = json!({"metadata": {"name": name, "namespace": namespace}, "spec": workload.json["spec"]});
        decode_template(json.to_string().as_bytes()).ok().map(Box::new)
    }

    /// Makes a pod that has no controller one of the workload's replicas.
    pub(super) fn adopt(&mut self, id: &ObjectId, uid: Uid) {
        let Some(workload) = self.workloads.get_mut(id) else { return };
        workload.pods.insert(uid, PodSlot::Any);
        let owners = workload.as_owner(id);
        self.edit_pod(uid, |pod| {
            pod.owner = Some(id.clone());
            pod.json["metadata"]["ownerReferences"] = owners;
        });
    }

    pub(super) fn delete_workload(&mut self, id: &ObjectId) {
        if let Some(workload) = self.workloads.remove(id) {
            self.budget_counts.on_scaled(id);
            for revision in workload.outdated.values().chain([&workload.revision]) {
                self.remove(workload.kind, &Key::new(id.key.namespace.clone(), controller_name(id, *revision)));
            }
            workload.pods.into_keys().for_each(|uid| self.delete_pod(uid, None));
        }
    }

    /// Returns the node of each bound pod of this pod's controller that is not terminating.
    pub(super) fn nodes_of_siblings(&self, pod: &Pod) -> Vec<NodeId> {
        let is_sibling = |other: &&Pod| {
            other.traits.owner == pod.traits.owner && other.namespace() == pod.namespace() && other.deleted.is_none()
        };
        let node_of = |other: &Pod| self.model.node_id(other.node()?);
        match self.pods.get(&pod.uid).and_then(|pod| self.workloads.get(pod.owner.as_ref()?)) {
            Some(workload) => workload
                .pods
                .keys()
                .filter_map(|uid| self.model.pod(*uid))
                .filter(is_sibling)
                .filter_map(node_of)
                .collect(),
            // A pod's manifest may name a controller that is not simulated.
            None => self.model.pods().filter(is_sibling).filter_map(node_of).collect(),
        }
    }

    pub(super) fn requeue_daemon_sets(&mut self) {
        let daemon_sets = self.workloads.iter().filter(|(_, workload)| workload.kind == Kind::DaemonSet);
        self.dirty_workloads.extend(daemon_sets.map(|(id, _)| id.clone()));
    }

    pub(super) fn reconcile(&mut self, id: &ObjectId) {
        let Some(mut workload) = self.workloads.remove(id) else { return };
        workload.pods.retain(|uid, _| self.pods.contains_key(uid));
        for revision in BTreeSet::from_iter(workload.outdated.values().copied().chain([workload.revision])) {
            self.publish_controller(id, &workload, revision);
        }
        workload.outdated.retain(|uid, _| self.pods.contains_key(uid));
        match workload.kind {
            Kind::DaemonSet => self.reconcile_daemons(id, &mut workload),
            Kind::StatefulSet => self.reconcile_ordinals(id, &mut workload),
            _ if !workload.outdated.is_empty() => self.roll_deployment(id, &mut workload),
            _ => self.reconcile_replicas(id, &mut workload),
        }
        self.workloads.insert(id.clone(), workload);
    }

    /// Publishes the object that controls the pods of one revision.
    fn publish_controller(&mut self, id: &ObjectId, workload: &Workload, revision: u32) {
        let key = Key::new(id.key.namespace.clone(), controller_name(id, revision));
        let mut metadata = json!({"name": key.name, "namespace": key.namespace});
        if id.kind == "Deployment" {
            metadata["ownerReferences"] =
                json!([{"apiVersion": "apps/v1", "kind": id.kind, "name": id.key.name, "controller": true}]);
        }
        let json = match workload.kind {
            Kind::DaemonSet => json!({"metadata": metadata, "spec": workload.json["spec"]}),
            Kind::Job => json!({"metadata": metadata}),
            _ => {
                let mut active = self.active(workload);
                let mut replicas = workload.replicas as usize;
                if id.kind == "Deployment" && !workload.outdated.is_empty() {
                    active.retain(|uid| *workload.outdated.get(uid).unwrap_or(&workload.revision) == revision);
                    replicas = active.len();
                }
                let mut status = json!({"replicas": active.len()});
                if self.publishes_readiness {
                    status["readyReplicas"] = active.iter().filter(|uid| self.is_ready(**uid)).count().into();
                }
                json!({"metadata": metadata, "spec": {"replicas": replicas}, "status": status})
            }
        };
        self.put(workload.kind, key, json);
    }

    fn phase(&self, uid: &Uid) -> Option<Phase> {
        self.pods.get(uid).map(|pod| pod.phase)
    }

    pub(super) fn active(&self, workload: &Workload) -> Vec<Uid> {
        workload
            .pods
            .keys()
            .filter(|uid| self.phase(uid).is_some_and(|phase| phase != Phase::Terminating))
            .copied()
            .collect()
    }

    fn reconcile_replicas(&mut self, id: &ObjectId, workload: &mut Workload) {
        let active = self.active(workload);
        let wanted = workload.wanted();
        for _ in active.len()..wanted {
            self.spawn(id, workload, PodSlot::Any, |_| {});
        }
        // A Job without a count of completions lets the others finish once one has succeeded.
        let kept = if workload.succeeded > 0 { workload.replicas as usize } else { wanted };
        self.delete_first(active.len().saturating_sub(kept), active, workload.kind);
    }

    fn reconcile_ordinals(&mut self, id: &ObjectId, workload: &mut Workload) {
        let ordered = workload.json["spec"]["podManagementPolicy"] != "Parallel";
        let slots: BTreeMap<PodSlot, Uid> = workload.pods.iter().map(|(uid, slot)| (slot.clone(), *uid)).collect();
        for ordinal in 0..workload.replicas {
            let existing = slots.get(&PodSlot::Ordinal(ordinal));
            if existing.is_none() {
                let volumes = self.claim_volumes(id, workload, ordinal);
                self.spawn(id, workload, PodSlot::Ordinal(ordinal), |pod| {
                    pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] = pod["metadata"]["name"].clone();
                    volumes.into_iter().for_each(|volume| append(&mut pod["spec"]["volumes"], volume));
                });
            }
            if ordered && existing.is_none_or(|uid| !self.is_ready(*uid)) {
                return;
            }
        }
        let surplus =
            slots.range(PodSlot::Ordinal(workload.replicas)..).rev().take(if ordered { 1 } else { usize::MAX });
        surplus.for_each(|(_, uid)| self.delete_pod(*uid, None));
        self.roll_stateful_set(workload);
    }

    /// Creates the claims of a StatefulSet's pod, and returns the volumes that refer to them.
    fn claim_volumes(&mut self, id: &ObjectId, workload: &Workload, ordinal: u32) -> Vec<Value> {
        let volume = |template: &Value| {
            let name = text(&template["metadata"]["name"]);
            let claim = format!("{name}-{}-{ordinal}", id.key.name);
            self.create_claim(Key::new(id.key.namespace.clone(), &claim), &template["spec"], Value::Null);
            json!({"name": name, "persistentVolumeClaim": {"claimName": claim}})
        };
        items(&workload.json["spec"]["volumeClaimTemplates"]).iter().map(volume).collect()
    }

    fn reconcile_daemons(&mut self, id: &ObjectId, workload: &mut Workload) {
        let Some(rules) = self.model.daemon_sets.get(&id.key).map(|set| set.pod.needs.rules.clone()) else { return };
        let mut served = BTreeSet::new();
        for (uid, slot) in &workload.pods {
            match slot {
                PodSlot::Node(name) if self.model.node(name).is_some_and(|node| rules.selects(node)) => {}
                _ => self.delete_pod(*uid, None),
            }
            served.insert(slot.clone());
        }
        let needs_a_pod = |name: &&Name| {
            !served.contains(&PodSlot::Node((*name).clone()))
                && self.model.node(name).is_some_and(|node| rules.selects(node) && rules.untolerated(node).is_none())
        };
        for node in self.nodes.keys().filter(needs_a_pod).cloned().collect::<Vec<_>>() {
            let pinned = json!([{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]);
            self.spawn(id, workload, PodSlot::Node(node), |pod| {
                let spec = &mut pod["spec"];
                spec["affinity"]["nodeAffinity"] =
                    json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": pinned}});
                for taint in DAEMON_SET_TOLERATIONS {
                    append(
                        &mut spec["tolerations"],
                        json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists"}),
                    );
                }
            });
        }
    }

    /// Creates a pod from the workload's template, after `adapt` has edited it.
    pub(super) fn spawn(
        &mut self,
        id: &ObjectId,
        workload: &mut Workload,
        slot: PodSlot,
        adapt: impl FnOnce(&mut Value),
    ) {
        workload.created += 1;
        let number = if let PodSlot::Ordinal(ordinal) = slot { ordinal } else { workload.created };
        let mut pod = workload.json["spec"]["template"].clone();
        pod["metadata"]["name"] = format!("{}-{number}", id.key.name).into();
        pod["metadata"]["namespace"] = id.key.namespace.as_str().into();
        pod["metadata"]["ownerReferences"] = workload.as_owner(id);
        // A template from a snapshot has the real hash, which the selectors of its constraints may name.
        if id.kind == "Deployment" && pod["metadata"]["labels"][TEMPLATE_HASH_LABEL].is_null() {
            pod["metadata"]["labels"][TEMPLATE_HASH_LABEL] = controller_name(id, workload.revision).as_str().into();
        }
        adapt(&mut pod);
        workload.pods.insert(self.create_pod(pod, Some(id.clone()), workload.timings), slot);
    }
}
