//! The controllers that create and delete a workload's pods. A Deployment is simulated as its one ReplicaSet.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tideline_core::decode::{DELETION_COST, decode_template};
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
    replicas: u32,
    pods: BTreeMap<Uid, PodSlot>,
    /// How many pods it has ever created.
    created: u32,
    pub succeeded: u32,
}

/// What a pod stands for in its workload: any replica, a StatefulSet's ordinal, or a DaemonSet's node.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum PodSlot {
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
        json!([{"apiVersion": api_version, "kind": kind, "name": id.key.name, "controller": true}])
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

impl Kube {
    /// Creates or replaces a workload. Pods that exist keep the template that they were made from.
    pub(super) fn apply_workload(&mut self, manifest: &Manifest) {
        let Manifest { id, role: Role::Workload(kind), json, timings } = manifest.clone() else { return };
        let (pods, created, succeeded) =
            self.workloads.remove(&id).map(|old| (old.pods, old.created, old.succeeded)).unwrap_or_default();
        let replicas = manifest.replicas();
        self.workloads.insert(id.clone(), Workload { kind, json, timings, replicas, pods, created, succeeded });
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
            self.remove(workload.kind, &id.key);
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
        self.publish_workload(id, &workload);
        match workload.kind {
            Kind::DaemonSet => self.reconcile_daemons(id, &mut workload),
            Kind::StatefulSet => self.reconcile_ordinals(id, &mut workload),
            _ => self.reconcile_replicas(id, &mut workload),
        }
        self.workloads.insert(id.clone(), workload);
    }

    fn publish_workload(&mut self, id: &ObjectId, workload: &Workload) {
        let mut metadata = json!({"name": id.key.name, "namespace": id.key.namespace});
        if id.kind == "Deployment" {
            metadata["ownerReferences"] =
                json!([{"apiVersion": "apps/v1", "kind": id.kind, "name": id.key.name, "controller": true}]);
        }
        let json = match workload.kind {
            Kind::DaemonSet => json!({"metadata": metadata, "spec": workload.json["spec"]}),
            Kind::Job => json!({"metadata": metadata}),
            _ => {
                let active = self.active(workload);
                let mut status = json!({"replicas": active.len()});
                if self.publishes_readiness {
                    status["readyReplicas"] = active.iter().filter(|uid| self.is_ready(**uid)).count().into();
                }
                json!({"metadata": metadata, "spec": {"replicas": workload.replicas}, "status": status})
            }
        };
        self.put(workload.kind, id.key.clone(), json);
    }

    fn phase(&self, uid: &Uid) -> Option<Phase> {
        self.pods.get(uid).map(|pod| pod.phase)
    }

    fn active(&self, workload: &Workload) -> Vec<Uid> {
        workload
            .pods
            .keys()
            .filter(|uid| self.phase(uid).is_some_and(|phase| phase != Phase::Terminating))
            .copied()
            .collect()
    }

    fn reconcile_replicas(&mut self, id: &ObjectId, workload: &mut Workload) {
        let mut active = self.active(workload);
        let wanted = workload.wanted();
        for _ in active.len()..wanted {
            self.spawn(id, workload, PodSlot::Any, |_| {});
        }
        // A Job without a count of completions lets the others finish once one has succeeded.
        let kept = if workload.succeeded > 0 { workload.replicas as usize } else { wanted };
        let excess = active.len().saturating_sub(kept);
        if excess > 0 {
            let mut pods_per_node = BTreeMap::<_, u32>::new();
            active.iter().for_each(|uid| *pods_per_node.entry(self.pods[uid].node.clone()).or_default() += 1);
            // As the ReplicaSet controller does, delete first the pods that have not started, then those with the
            // lowest deletion cost, then those on the nodes with the most replicas, then the newest.
            active.sort_by_cached_key(|uid| {
                let pod = &self.pods[uid];
                let cost = text(&pod.json["metadata"]["annotations"][DELETION_COST]).parse().unwrap_or(0i32);
                (pod.phase, cost, Reverse(pods_per_node[&pod.node]), Reverse(*uid))
            });
            active[..excess].iter().for_each(|uid| self.delete_pod(*uid, None));
        }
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
    fn spawn(&mut self, id: &ObjectId, workload: &mut Workload, slot: PodSlot, adapt: impl FnOnce(&mut Value)) {
        workload.created += 1;
        let number = if let PodSlot::Ordinal(ordinal) = slot { ordinal } else { workload.created };
        let mut pod = workload.json["spec"]["template"].clone();
        pod["metadata"]["name"] = format!("{}-{number}", id.key.name).into();
        pod["metadata"]["namespace"] = id.key.namespace.as_str().into();
        pod["metadata"]["ownerReferences"] = workload.as_owner(id);
        adapt(&mut pod);
        workload.pods.insert(self.create_pod(pod, Some(id.clone()), workload.timings), slot);
    }
}
