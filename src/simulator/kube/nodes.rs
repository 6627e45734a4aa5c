//! Nodes, as their kubelets and the node controller keep them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tideline_cloudprovider::{ResourceList, Taint};
use tideline_core::decode::Decoded;
use tideline_core::model::{Effect, Key, Kind, Name, Time, Uid, keys};
use tideline_core::planner::Reading;

use super::{Job, Kube, Phase, append, read};
use crate::cloud::Server;
use crate::ledger::{Event, Loss, TerminationCause};
use crate::scenario::Group;

const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";
/// The toleration that every pod is given for a silent node.
const UNREACHABLE_TOLERATION: Duration = Duration::from_secs(5 * 60);

pub struct LiveNode {
    pub json: Value,
    pub group: Name,
    pub ready: bool,
    pub kubelet: Kubelet,
    /// What it will report once its device plugins run.
    devices: ResourceList,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kubelet {
    Working,
    /// Its pods run on, but none starts or stops.
    Stuck,
    Off,
}

impl Kube {
    pub fn register_node(&mut self, group: &Group, server: &Server, at: Time) {
        let (template, instance, name) = (&group.template, &server.instance, &server.node);
        let Some(machine) = template.machines.iter().find(|m| m.instance_type == instance.instance_type) else {
            return;
        };
        let zone = template.zones.iter().filter(|zone| zone.name == instance.zone).flat_map(|zone| &zone.labels);
        let labels = machine.labels.iter().chain(zone).chain(&template.labels).chain(&group.real.labels);
        let mut labels: BTreeMap<_, _> = labels.map(|(key, value)| (key.as_str(), value.as_str())).collect();
        labels.insert(keys::HOSTNAME, name);
        let taints = template.taints.iter().chain(&group.real.taints).chain(&group.real.startup_taints);
        let mut taints: Vec<_> = taints.map(taint).collect();
        taints.push(json!({"key": keys::NOT_READY_TAINT, "effect": "NoSchedule"}));

        let offered: ResourceList =
            machine.allocatable.clone().into_iter().chain(group.real.allocatable.clone()).collect();
        let (devices, allocatable): (ResourceList, ResourceList) =
            offered.into_iter().partition(|(name, _)| name.contains('/'));
        let capacity = |(name, amount): (&String, &i64)| {
            (name.clone(), machine.capacity.get(name).map_or(*amount, |advertised| *advertised.max(amount)))
        };
        let json = json!({
            "metadata": {"name": name, "creationTimestamp": at.to_string(), "labels": labels},
            "spec": {"providerID": server.provider_id, "taints": taints},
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

    /// One that runs already.
    pub fn adopt_node(&mut self, group: Name, json: Value) {
        let name = Name::new(super::text(&json["metadata"]["name"]));
        let mut conditions = super::items(&json["status"]["conditions"]).iter();
        let ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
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

    pub fn ready_node(&mut self, name: &Name, at: Time) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        (node.ready, node.kubelet) = (true, Kubelet::Working);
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

    /// The kubelet no longer reports.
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

    /// Its instance is terminated, and whatever runs there dies.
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

    /// `edit` returns whether it changed anything.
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

    /// The node and its pods, as the API server has them now.
    pub fn read_node(&self, name: &str) -> Reading {
        Ok(self.model.node(name).map(|node| {
            let pods = self.pods_on(name).into_iter().filter_map(|uid| self.model.pod(uid).cloned());
            (Box::new((**node).clone()), pods.collect())
        }))
    }

    /// Oldest first.
    pub fn pods_on(&self, node: &str) -> Vec<Uid> {
        let pods = self.model.node_id(node).into_iter().flat_map(|id| self.model.pods_on(id));
        let mut uids: Vec<_> = pods.map(|pod| pod.uid).collect();
        uids.sort_unstable();
        uids
    }
}

fn readiness(status: &str, since: Time) -> Value {
    json!([{"type": "Ready", "status": status, "lastTransitionTime": since.to_string()}])
}

fn taint(taint: &Taint) -> Value {
    let effect: Effect = tideline_core::model::Taint::from(taint).effect;
    json!({"key": taint.key, "value": taint.value, "effect": effect})
}

/// Returns whether there were any.
fn remove_taints(node: &mut Value, unwanted: impl Fn(&str) -> bool) -> bool {
    let Some(taints) = node["spec"]["taints"].as_array_mut() else { return false };
    taints.extract_if(.., |taint| unwanted(super::text(&taint["key"]))).count() > 0
}

fn quantities(amounts: &ResourceList) -> BTreeMap<String, String> {
    let unit = |name: &str| if name == "cpu" { "m" } else { "" };
    amounts.iter().map(|(name, amount)| (name.clone(), format!("{amount}{}", unit(name)))).collect()
}
