//! Simulates what kubelets and the node controller do to Nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tideline_cloudprovider::{Capabilities, Instance, Machine, ResourceList, Taint};
use tideline_core::decode::Decoded;
use tideline_core::model::{Effect, Key, Kind, Name, Node, Time, Uid, keys};
use tideline_core::planner::Reading;

use super::{Job, Kube, Phase, append, read};
use crate::ledger::{Event, Loss, TerminationCause};
use crate::scenario::Group;

const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";
/// How long every pod tolerates an unreachable node.
const UNREACHABLE_TOLERATION: Duration = Duration::from_secs(5 * 60);

/// A Node's JSON, and the true state of its machine.
pub struct LiveNode {
    pub json: Value,
    /// This is empty for a node that is in no group.
    pub group: Name,
    pub ready: bool,
    pub kubelet: Kubelet,
    /// The extended resources that the node reports once its device plugins run.
    devices: ResourceList,
}

/// The true state of a node's kubelet, which the Node object shows only after a delay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kubelet {
    Working,
    /// The node's pods run on, but none starts or stops.
    Stuck,
    /// The instance has been terminated.
    Off,
}

impl Kube {
    /// Creates the Node and the CSINode of a new instance. The node is not ready yet, and reports no devices.
    pub fn register_node(&mut self, group: &Group, name: &Name, instance: &Instance, provider_id: &str, at: Time) {
        let template = &group.template;
        let Some(machine) = template.machines.iter().find(|machine| machine.instance_type == instance.instance_type)
        else {
            return;
        };
        let mut labels = labels_of(group, machine, &instance.zone);
        labels.insert(keys::HOSTNAME, name);
        let taints = template.taints.iter().chain(&group.real.taints).chain(&group.real.startup_taints);
        let mut taints: Vec<_> = taints.map(taint).collect();
        taints.push(json!({"key": keys::NOT_READY_TAINT, "effect": "NoSchedule"}));

        let (devices, allocatable): (ResourceList, ResourceList) =
            group.offered(machine).into_iter().partition(|(name, _)| name.contains('/'));
        let capacity = |(name, amount): (&String, &i64)| {
            (name.clone(), machine.capacity.get(name).map_or(*amount, |advertised| *advertised.max(amount)))
        };
        let json = json!({
            "metadata": {"name": name, "creationTimestamp": at.to_string(), "labels": labels},
            "spec": {"providerID": provider_id, "taints": taints},
            "status": {
                "capacity": quantities(&allocatable.iter().map(capacity).collect()),
                "allocatable": quantities(&allocatable),
                "declaredFeatures": tideline_core::model::Features::ALL,
                "conditions": readiness("False", at),
            },
        });
        let node = LiveNode { json, group: group.name.clone(), ready: false, kubelet: Kubelet::Working, devices };
        self.nodes.insert(name.clone(), node);
        self.edit_node(name, |_| true);

        let driver = |(name, count)| json!({"name": name, "allocatable": {"count": count}});
        let drivers: Vec<_> = machine.volume_limits.iter().map(driver).collect();
        self.put(Kind::CsiNode, Key::global(name), json!({"metadata": {"name": name}, "spec": {"drivers": drivers}}));
    }

    /// Adds a node that is running already, such as one from a snapshot.
    pub fn adopt_node(&mut self, group: Name, json: Value) {
        let name = Name::new(super::text(&json["metadata"]["name"]));
        let mut conditions = super::items(&json["status"]["conditions"]).iter();
        let ready = conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
        let node = LiveNode { json, group, ready, kubelet: Kubelet::Working, devices: ResourceList::new() };
        self.nodes.insert(name.clone(), node);
        self.edit_node(&name, |_| true);
    }

    /// Takes a registered node through the rest of its start at once.
    pub fn finish_starting(&mut self, group: &Group, name: &Name, at: Time) {
        self.report_devices(name);
        self.remove_startup_taints(group, name);
        self.ready_node(name, at);
    }

    /// Makes the node ready, and lets its kubelet catch up on the pods that it should start or stop.
    pub fn ready_node(&mut self, name: &Name, at: Time) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        node.ready = true;
        node.kubelet = Kubelet::Working;
        if at == self.now {
            self.ledger.note(at, Event::NodeReady { group: node.group.clone(), node: name.clone() });
        }
        self.edit_node(name, |json| {
            json["status"]["conditions"] = readiness("True", at);
            remove_taints(json, |key| key == keys::NOT_READY_TAINT || key == UNREACHABLE_TAINT);
            true
        });
        for uid in self.pods_on(name) {
            let job = if self.pods[&uid].phase == Phase::Terminating { Job::StopPod(uid) } else { Job::StartPod(uid) };
            self.agenda.add(self.now, job);
            self.publish_readiness(uid);
        }
    }

    pub fn report_devices(&mut self, name: &Name) {
        let Some(devices) = self.nodes.get(name).map(|node| quantities(&node.devices)) else { return };
        self.edit_node(name, |json| {
            for (resource, amount) in &devices {
                json["status"]["capacity"][resource] = amount.as_str().into();
                json["status"]["allocatable"][resource] = amount.as_str().into();
            }
            !devices.is_empty()
        });
    }

    pub fn remove_startup_taints(&mut self, group: &Group, name: &Name) {
        let taints = &group.real.startup_taints;
        self.edit_node(name, |json| remove_taints(json, |key| taints.iter().any(|taint| taint.key == key)));
    }

    /// Stops the kubelet's reports, so that the node becomes unreachable.
    pub fn silence_node(&mut self, name: &Name) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        node.ready = false;
        if node.kubelet == Kubelet::Working {
            node.kubelet = Kubelet::Stuck;
        }
        let now = self.now;
        self.edit_node(name, |json| {
            json["status"]["conditions"] = readiness("Unknown", now);
            remove_taints(json, |key| key == UNREACHABLE_TAINT);
            append(&mut json["spec"]["taints"], json!({"key": UNREACHABLE_TAINT, "effect": "NoSchedule"}));
            true
        });
        self.pods_on(name).into_iter().for_each(|uid| self.publish_readiness(uid));
        self.agenda.add(now + UNREACHABLE_TOLERATION, Job::EvictFromUnreachableNode(name.clone(), now));
    }

    pub(super) fn evict_from_unreachable_node(&mut self, name: &Name, since: Time) {
        if self.nodes.get(name).is_none_or(|node| node.json["status"]["conditions"] != readiness("Unknown", since)) {
            return;
        }
        for uid in self.pods_on(name) {
            if self.model.pod(uid).is_some_and(|pod| !pod.belongs_to_node()) {
                self.delete_pod(uid, None);
            }
        }
    }

    /// Powers the node's instance off, and records the pods that die with it.
    pub fn power_off(&mut self, name: &Name, cause: TerminationCause) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        node.kubelet = Kubelet::Off;
        for uid in self.pods_on(name) {
            let Some(pod) = self.model.pod(uid).filter(|pod| !pod.belongs_to_node()) else { continue };
            let loss = Loss { pod: pod.key(), node: name.clone(), cause };
            match pod.deleted {
                None => {
                    self.ledger.note(self.now, Event::Lost(loss.clone()));
                    self.ledger.losses.push(loss);
                }
                Some(grace_ends) if self.now < grace_ends => self.ledger.cut_short.push(loss),
                Some(_) => {}
            }
        }
    }

    pub fn delete_node(&mut self, name: &Name) {
        for uid in self.pods_on(name) {
            self.remove_pod(uid);
        }
        let Some(node) = self.nodes.remove(name) else { return };
        self.publish(read(Kind::Node, &node.json).map(Decoded::deleted));
        self.remove(Kind::CsiNode, &Key::global(name));
        self.requeue_daemon_sets();
    }

    /// Applies `edit`, which returns whether it changed anything, and keeps the unschedulable taint in step with the
    /// cordon.
    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut Value) -> bool) {
        let Some(json) = self.nodes.get_mut(name).map(|node| &mut node.json) else { return };
        if !edit(json) {
            return;
        }
        remove_taints(json, |key| key == keys::UNSCHEDULABLE_TAINT);
        if json["spec"]["unschedulable"] == true {
            append(&mut json["spec"]["taints"], json!({"key": keys::UNSCHEDULABLE_TAINT, "effect": "NoSchedule"}));
        }
        let change = read(Kind::Node, json);
        self.publish(change);
        self.requeue_daemon_sets();
    }

    /// Returns the node and its pods, as the API server has them now.
    pub fn read_node(&self, name: &str) -> Reading {
        Ok(self.model.node(name).map(|node| {
            let pods = self.pods_on(name).into_iter().filter_map(|uid| self.model.pod(uid).cloned());
            (Box::new((**node).clone()), pods.collect())
        }))
    }

    /// Returns the node's pods, oldest first.
    pub fn pods_on(&self, node: &str) -> Vec<Uid> {
        let pods = self.model.node_id(node).into_iter().flat_map(|id| self.model.pods_on(id));
        let mut uids: Vec<_> = pods.map(|pod| pod.uid).collect();
        uids.sort_unstable();
        uids
    }
}

/// Returns what a node of this group and machine is like once it has started in the group's first zone.
pub fn new_node_of(group: &Group, machine: &Machine) -> Node {
    let zone = group.template.zones.first().map_or("", |zone| &zone.name);
    let mut node = Node {
        labels: labels_of(group, machine, zone).into_iter().collect(),
        taints: group.template.taints.iter().chain(&group.real.taints).map(Into::into).collect(),
        allocatable: (&group.offered(machine)).into(),
        ..Node::default()
    };
    node.identify(&Capabilities::default());
    node
}

fn labels_of<'g>(group: &'g Group, machine: &'g Machine, zone: &str) -> BTreeMap<&'g str, &'g str> {
    let template = &group.template;
    let of_zone = template.zones.iter().filter(|known| known.name == zone).flat_map(|zone| &zone.labels);
    let labels = machine.labels.iter().chain(of_zone).chain(&template.labels).chain(&group.real.labels);
    labels.map(|(key, value)| (key.as_str(), value.as_str())).collect()
}

fn readiness(status: &str, since: Time) -> Value {
    json!([{"type": "Ready", "status": status, "lastTransitionTime": since.to_string()}])
}

fn taint(taint: &Taint) -> Value {
    let effect: Effect = tideline_core::model::Taint::from(taint).effect;
    json!({"key": taint.key, "value": taint.value, "effect": effect})
}

/// Removes the taints with an unwanted key, and returns whether there were any.
fn remove_taints(node: &mut Value, unwanted: impl Fn(&str) -> bool) -> bool {
    let Some(taints) = node["spec"]["taints"].as_array_mut() else { return false };
    taints.extract_if(.., |taint| unwanted(super::text(&taint["key"]))).count() > 0
}

fn quantities(amounts: &ResourceList) -> BTreeMap<String, String> {
    let unit = |name: &str| if name == "cpu" { "m" } else { "" };
    amounts.iter().map(|(name, amount)| (name.clone(), format!("{amount}{}", unit(name)))).collect()
}
