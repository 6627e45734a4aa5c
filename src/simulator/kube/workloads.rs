//! The controllers that keep a workload's pods in being. A Deployment is its one ReplicaSet.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tideline_core::decode::decode_template;
use tideline_core::model::{Key, Kind, Name, Pod, Resource, Scalable, Uid};

use super::{Kube, Phase, append, items, text};
use crate::scenario::{Manifest, ObjectId, PodTimings, Role};

/// What the DaemonSet controller lets its pods schedule in spite of.
const DAEMON_SET_TOLERATIONS: [&str; 4] = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"];

pub(super) struct Workload {
    kind: Kind,
    json: Value,
    timings: PodTimings,
    /// A Job's parallelism.
    replicas: u32,
    /// Its pods, each with its ordinal or its node where it has one.
    pods: BTreeMap<Uid, PodSlot>,
    created: u32,
    pub succeeded: u32,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum PodSlot {
    Any,
    Ordinal(u32),
    Node(Name),
}

impl Workload {
    /// What its `scale` subresource says, if it has one.
    pub fn scale(&self) -> Option<u32> {
        (!matches!(self.kind, Kind::Job | Kind::DaemonSet)).then_some(self.replicas)
    }

    fn wanted(&self) -> usize {
        let left = match self.json["spec"]["completions"].as_u64() {
            _ if self.kind != Kind::Job => u64::MAX,
            _ if self.json["spec"]["suspend"] == true => 0,
            Some(completions) => completions.saturating_sub(self.succeeded.into()),
            None => {
                if self.succeeded > 0 {
                    0
                } else {
                    u64::MAX
                }
            }
        };
        left.min(self.replicas.into()) as usize
    }
}

impl Kube {
    /// Pods that exist keep the template that they were made from.
    pub(super) fn apply_workload(&mut self, manifest: &Manifest) {
        let Manifest { id, role: Role::Workload(kind), json, timings } = manifest.clone() else { return };
        let (pods, created, succeeded) =
            self.workloads.remove(&id).map(|old| (old.pods, old.created, old.succeeded)).unwrap_or_default();
        let replicas = manifest.replicas();
        self.workloads.insert(id.clone(), Workload { kind, json, timings, replicas, pods, created, succeeded });
        self.dirty_workloads.insert(id);
    }

    /// Creates its pods, and binds each in turn to the node given.
    pub fn place_initial_pods(&mut self, id: &ObjectId, nodes: &[Option<Name>]) {
        self.reconcile(id);
        let pods = Vec::from_iter(self.workloads.get(id).into_iter().flat_map(|it| it.pods.keys().copied()));
        for (pod, node) in pods.into_iter().zip(nodes).filter_map(|(pod, node)| Some((pod, node.as_ref()?))) {
            self.bind_pod(pod, node);
        }
    }

    /// Returns the number that it had.
    pub fn scale(&mut self, id: &ObjectId, replicas: u32) -> Option<u32> {
        self.dirty_workloads.insert(id.clone());
        self.workloads.get_mut(id).map(|workload| std::mem::replace(&mut workload.replicas, replicas))
    }

    pub fn template_of(&self, namespace: &Name, Scalable { kind, name }: &Scalable) -> Option<Box<Pod>> {
        let key = Key::new(namespace.clone(), name.clone());
        let (_, workload) = self.workloads.iter().find(|(id, _)| id.kind == kind && id.key == key)?;
        let json = json!({"metadata": {"name": name, "namespace": namespace}, "spec": workload.json["spec"]});
        decode_template(json.to_string().as_bytes()).ok().map(Box::new)
    }

    pub(super) fn delete_workload(&mut self, id: &ObjectId) {
        if let Some(workload) = self.workloads.remove(id) {
            self.remove(workload.kind, &id.key);
            workload.pods.into_keys().for_each(|uid| self.delete_pod(uid, None));
        }
    }

    pub(super) fn requeue_daemon_sets(&mut self) {
        self.dirty_workloads
            .extend(self.workloads.iter().filter(|(_, w)| w.kind == Kind::DaemonSet).map(|(id, _)| id.clone()));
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
                let status = json!({"replicas": self.active(workload).len()});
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
        let (mut active, wanted) = (self.active(workload), workload.wanted());
        for _ in active.len()..wanted {
            self.spawn(id, workload, PodSlot::Any, |_| {});
        }
        // A Job without a count of completions lets the others finish once one has succeeded.
        let excess =
            active.len().saturating_sub(if workload.succeeded > 0 { workload.replicas as usize } else { wanted });
        if excess > 0 {
            let mut crowding = BTreeMap::<_, u32>::new();
            active.iter().for_each(|uid| *crowding.entry(self.pods[uid].node.clone()).or_default() += 1);
            active.sort_by_key(|uid| (self.pods[uid].phase, Reverse(crowding[&self.pods[uid].node]), Reverse(*uid)));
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
        let lands = |name: &&Name| {
            !served.contains(&PodSlot::Node((*name).clone()))
                && self.model.node(name).is_some_and(|node| rules.selects(node) && rules.untolerated(node).is_none())
        };
        for node in self.nodes.keys().filter(lands).cloned().collect::<Vec<_>>() {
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

    fn spawn(&mut self, id: &ObjectId, workload: &mut Workload, slot: PodSlot, adapt: impl FnOnce(&mut Value)) {
        workload.created += 1;
        let number = if let PodSlot::Ordinal(ordinal) = slot { ordinal } else { workload.created };
        let Resource { api_version, name: kind, .. } = Resource::of(workload.kind);
        let mut pod = workload.json["spec"]["template"].clone();
        pod["metadata"]["name"] = format!("{}-{number}", id.key.name).into();
        pod["metadata"]["namespace"] = id.key.namespace.as_str().into();
        pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": api_version, "kind": kind, "name": id.key.name, "controller": true}]);
        adapt(&mut pod);
        workload.pods.insert(self.create_pod(pod, Some(id.clone()), workload.timings), slot);
    }
}
