//! A pod's life: admission, binding, starting, and stopping.

use std::time::Duration;

use serde_json::{Value, json};
use tideline_core::decode::Decoded;
use tideline_core::model::{Kind, Name, Time, Uid};

use super::{Job, Kube, Kubelet, read, text};
use crate::clock::START;
use crate::scenario::{ObjectId, PodTimings};

/// A pod's JSON, and what the simulated kubelet and controllers know about it.
pub struct LivePod {
    pub json: Value,
    pub owner: Option<ObjectId>,
    pub phase: Phase,
    pub node: Option<Name>,
    pub created: Time,
    /// When it began to run.
    pub(super) started: Option<Time>,
    pub(super) timings: PodTimings,
    /// Whether a scheduler has ever found no room for the pod.
    was_unschedulable: bool,
}

/// The stage of a pod's life. A workload that scales in deletes its pods in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Unbound,
    Starting,
    Running,
    Terminating,
}

impl Kube {
    pub(super) fn create_pod(&mut self, mut json: Value, owner: Option<ObjectId>, timings: PodTimings) -> Uid {
        self.serial += 1;
        let text_uid = format!("00000000-0000-4000-8000-{:012x}", self.serial);
        let uid = Uid::new(&text_uid);
        json["metadata"]["uid"] = text_uid.into();
        json["metadata"]["creationTimestamp"] = self.now.to_string().into();
        self.admit(&mut json["spec"]);
        self.create_ephemeral_claims(&json);
        let node = Some(Name::new(text(&json["spec"]["nodeName"]))).filter(|node| !node.is_empty());
        let pod = LivePod {
            json,
            owner,
            phase: Phase::Unbound,
            node: None,
            created: self.now,
            started: None,
            timings,
            was_unschedulable: false,
        };
        self.pods.insert(uid, pod);
        match node {
            Some(node) => self.bind_pod(uid, &node),
            None => self.edit_pod(uid, |_| {}),
        }
        uid
    }

    /// Fills in the priority and the preemption policy from the pod's PriorityClass, as admission does.
    fn admit(&self, spec: &mut Value) {
        let name = text(&spec["priorityClassName"]).to_owned();
        let class = match name.as_str() {
            "" => self.priority_classes.values().find(|class| class["globalDefault"] == true),
            name => self.priority_classes.get(name),
        };
        if spec["priority"].is_null() {
            spec["priority"] = match name.as_str() {
                "system-node-critical" => 2_000_001_000.into(),
                "system-cluster-critical" => 2_000_000_000.into(),
                _ => class.map_or(0.into(), |class| class["value"].clone()),
            };
        }
        if let Some(class) = class
            && spec["preemptionPolicy"].is_null()
        {
            spec["preemptionPolicy"] = class["preemptionPolicy"].clone();
        }
    }

    /// Binds the pod to the node, whether or not it fits.
    pub fn bind_pod(&mut self, uid: Uid, node: &Name) {
        self.end_wait(uid);
        self.bind_claims(uid, node);
        let Some(start_time) = self.pods.get(&uid).map(|pod| pod.timings.start_time) else { return };
        let now = self.now;
        self.edit_pod(uid, |pod| {
            pod.phase = Phase::Starting;
            pod.node = Some(node.clone());
            pod.json["spec"]["nodeName"] = node.as_str().into();
            pod.json["status"] = json!({"phase": "Pending", "startTime": now.to_string()});
        });
        self.begin_usage(uid);
        // The pods that a scenario begins with are running already.
        let starts_at = if now == START { START } else { now + start_time };
        self.agenda.add(starts_at, Job::StartPod(uid));
    }

    pub(super) fn mark_unschedulable(&mut self, uid: Uid, nominated: Option<&Name>) {
        let conditions = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
        let status = json!({"phase": "Pending", "conditions": conditions, "nominatedNodeName": nominated});
        self.edit_pod(uid, |pod| {
            pod.json["status"] = status;
            pod.was_unschedulable = true;
        });
    }

    pub(super) fn start_pod(&mut self, uid: Uid) {
        if self.kubelet_of(uid) != Some(Kubelet::Working) {
            return;
        }
        let Some(pod) = self.pods.get_mut(&uid).filter(|pod| pod.phase == Phase::Starting) else { return };
        pod.phase = Phase::Running;
        pod.started = Some(self.now);
        pod.json["status"]["phase"] = "Running".into();
        self.dirty_workloads.extend(pod.owner.clone());
        self.changed = true;
        if let Some(run_time) = pod.timings.run_time {
            self.agenda.add(self.now + run_time, Job::CompletePod(uid));
        }
        self.publish_readiness(uid);
    }

    /// Tells the budgets whether the pod is ready, and writes its `Ready` condition if the planner has a use for that.
    pub(super) fn publish_readiness(&mut self, uid: Uid) {
        self.count_for_budgets(uid);
        if self.publishes_readiness {
            let status = if self.is_ready(uid) { "True" } else { "False" };
            self.edit_pod(uid, |pod| pod.json["status"]["conditions"] = json!([{"type": "Ready", "status": status}]));
        }
    }

    pub(super) fn complete_pod(&mut self, uid: Uid) {
        if self.kubelet_of(uid) != Some(Kubelet::Working) {
            return;
        }
        let Some(pod) = self.pods.get(&uid).filter(|pod| pod.phase == Phase::Running) else { return };
        if let Some(workload) = pod.owner.as_ref().and_then(|owner| self.workloads.get_mut(owner)) {
            workload.succeeded += 1;
        }
        self.end_usage(uid);
        self.remove_pod(uid);
    }

    /// Asks the pod to stop, within `grace` or else its own grace period.
    pub fn delete_pod(&mut self, uid: Uid, grace: Option<Duration>) {
        let Some(pod) = self.pods.get(&uid).filter(|pod| pod.phase != Phase::Terminating) else { return };
        let grace = grace.or(self.model.pod(uid).map(|pod| pod.traits.grace)).unwrap_or_default();
        if self.kubelet_of(uid).is_none() || grace.is_zero() {
            return self.remove_pod(uid);
        }
        self.agenda.add(self.now + pod.timings.stop_time.min(grace), Job::StopPod(uid));
        self.interrupt_usage(uid);
        let grace_ends = self.now + grace;
        self.edit_pod(uid, |pod| {
            pod.phase = Phase::Terminating;
            pod.json["metadata"]["deletionTimestamp"] = grace_ends.to_string().into();
        });
    }

    pub(super) fn stop_pod(&mut self, uid: Uid) {
        if self.kubelet_of(uid) == Some(Kubelet::Working) {
            self.remove_pod(uid);
        }
    }

    pub(super) fn remove_pod(&mut self, uid: Uid) {
        self.end_wait(uid);
        self.interrupt_usage(uid);
        self.delete_ephemeral_claims(uid);
        let Some(pod) = self.pods.remove(&uid) else { return };
        self.publish(read(Kind::Pod, &pod.json).map(Decoded::deleted));
        self.dirty_workloads.extend(pod.owner);
        self.collect_surge_pods_of(uid);
    }

    pub fn edit_pod(&mut self, uid: Uid, edit: impl FnOnce(&mut LivePod)) {
        let Some(pod) = self.pods.get_mut(&uid) else { return };
        edit(pod);
        self.dirty_workloads.extend(pod.owner.clone());
        let change = read(Kind::Pod, &pod.json);
        self.publish(change);
    }

    /// Whether a PodDisruptionBudget counts the pod as healthy.
    pub fn is_ready(&self, uid: Uid) -> bool {
        let running = self.pods.get(&uid).filter(|pod| pod.phase == Phase::Running);
        running.and_then(|pod| self.nodes.get(pod.node.as_ref()?)).is_some_and(|node| node.ready)
    }

    fn kubelet_of(&self, uid: Uid) -> Option<Kubelet> {
        Some(self.nodes.get(self.pods.get(&uid)?.node.as_ref()?)?.kubelet)
    }

    /// Records how long the pod has waited for a node, if it is still waiting.
    fn end_wait(&mut self, uid: Uid) {
        let counts = self.now > START && self.model.pod(uid).is_some_and(|pod| !pod.belongs_to_node());
        let Some(pod) = self.pods.get(&uid) else { return };
        if counts && pod.phase == Phase::Unbound {
            let wait = self.now - pod.created;
            self.ledger.waits.push(wait);
            if pod.was_unschedulable {
                self.longest_wait = self.longest_wait.max(Some(wait));
            }
        }
    }
}
