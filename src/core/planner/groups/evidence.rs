//! Gathers what the [gate](super::gate) judges a write by, and tells the operator of a refusal.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tideline_cloudprovider::InstanceState;

use super::Group;
use super::gate::{self, Evidence, Occupancy, Write};
use crate::model::{Cluster, Name, Node, NodeId, Pod, Readiness, Time};
use crate::planner::safeguard::Safeguard;
use crate::planner::types::{Notice, Outbox, WriteRefusal};

/// A refusal that goes on is announced again after this long.
const REANNOUNCE_INTERVAL: Duration = Duration::from_mins(30);

/// A group's latest refusal. It is stored in the cluster, so that `doctor` can name it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::planner) struct LastRefusal {
    pub reason: String,
    pub message: String,
    pub fix: String,
    pub announced: Time,
}

/// Whether a pod can be taken to have stopped, although its API object is still there.
pub(in crate::planner) fn has_ended(pod: &Pod, now: Time) -> bool {
    if Safeguard::AwaitGracePeriods.holds() { pod.is_long_terminating(now) } else { pod.deleted.is_some() }
}

/// Whether terminating the pod's instance would kill work.
pub(in crate::planner) fn is_at_work(pod: &Pod, now: Time) -> bool {
    !pod.belongs_to_node() && !has_ended(pod, now)
}

impl LastRefusal {
    /// Whether the refusal goes on. One that was not announced again when that was due is over.
    pub fn is_current(&self, now: Time) -> bool {
        now < self.announced + 2 * REANNOUNCE_INTERVAL
    }
}

impl Group {
    /// Every write to the cloud must pass here first.
    pub fn check_write(&mut self, write: &Write, cluster: &Cluster, out: &mut Outbox) -> Result<(), WriteRefusal> {
        let terminated = if let Write::Terminate { instance, .. } = write { Some(instance) } else { None };
        let evidence = Evidence {
            ownership: self.ownership.clone(),
            desired: self.cloud.desired.saturating_sub(self.terminations_in_doubt().decrement),
            live_weights: self.live_weights(cluster, terminated),
            instance_at_risk: self.instance_at_risk(cluster, out.now),
        };
        gate::check(write, &evidence).inspect_err(|refusal| self.announce(refusal, out))
    }

    /// What the watch shows on an instance whose node a read has just found idle.
    pub(super) fn occupancy(instance: &str, cluster: &Cluster, now: Time) -> Occupancy {
        let nodes: Vec<_> = cluster.nodes().filter(|(_, node)| node.instance == instance).collect();
        // An instance that registered twice leaves a silent node behind, whose pods no kubelet will ever end.
        let is_left_behind = |node: &Node| nodes.len() > 1 && node.readiness == Readiness::Unreachable;
        let working_pod =
            |id: NodeId| cluster.pods_on(id).filter(|pod| is_at_work(pod, now)).map(|pod| pod.key()).min();
        let current = nodes.iter().filter(|(_, node)| !is_left_behind(node));
        current.filter_map(|(id, _)| working_pod(*id)).min().map_or(Occupancy::Idle, Occupancy::Runs)
    }

    /// The weight of each instance that has a node and is to stay, once the instance `terminated` has gone.
    fn live_weights(&self, cluster: &Cluster, terminated: Option<&Name>) -> Vec<u32> {
        let mut by_instance = BTreeMap::new();
        for (_, node) in cluster.nodes() {
            let weight = match self.instance(&node.instance) {
                Some(listed) => (listed.state == InstanceState::Active).then_some(listed.weight),
                None if node.readiness == Readiness::Unreachable => None,
                None => self.omissions.weight_of(&node.instance),
            };
            let is_leaving = || terminated == Some(&node.instance) || self.has_been_told_to_terminate(&node.instance);
            if let Some(weight) = weight
                && !is_leaving()
            {
                by_instance.insert(&node.instance, weight);
            }
        }
        by_instance.into_values().collect()
    }

    fn announce(&mut self, refusal: &WriteRefusal, out: &mut Outbox) {
        let is_known =
            |last: &LastRefusal| last.reason == refusal.reason() && out.now < last.announced + REANNOUNCE_INTERVAL;
        if self.last_refusal.as_ref().is_some_and(is_known) {
            return;
        }
        self.last_refusal = Some(LastRefusal {
            reason: refusal.reason().into(),
            message: refusal.to_string(),
            fix: refusal.fix().into(),
            announced: out.now,
        });
        out.note(Notice::WriteRefused { group: self.name.clone(), refusal: refusal.clone() });
    }
}
