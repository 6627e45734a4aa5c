//! Cordoning a group's idle nodes for a moment, so that capacity which the cloud owes the group can be cancelled.
//!
//! A lower size may make the cloud terminate any unprotected instance. That costs no work if every such instance is idle
//! and cannot take a pod. So the nodes are cordoned and read afresh, the size is lowered, and they are uncordoned once
//! the cloud has nothing left to terminate.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::{Cluster, Name, Node, Taint, Time, keys};
use crate::planner::census::{GroupCensus, State};
use crate::planner::groups::{Group, Groups, is_at_work};
use crate::planner::safeguard::Safeguard;
use crate::planner::types::{Action, NodeEdit, Notice, Outbox, Reading};

/// How long all nodes must have been idle, so that a pod which is about to be scheduled finds them open.
const IDLE_FOR: Duration = Duration::from_secs(10);
/// A pod that the scheduler chose the node for just before the cordon is bound within this time.
const BINDING: Duration = Duration::from_secs(2);
/// These two limits grow by `TIME_PER_NODE` for each node, since calls to the API server are paced.
const READ_IS_GOOD_FOR: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(60);
const TIME_PER_NODE: Duration = Duration::from_secs(1);
const BETWEEN_ATTEMPTS: Duration = Duration::from_mins(5);

#[derive(Default)]
pub(super) struct Cancellations {
    /// These three are by group.
    under_way: BTreeMap<Name, Cancellation>,
    idle_since: BTreeMap<Name, Time>,
    not_before: BTreeMap<Name, Time>,
}

struct Cancellation {
    nodes: BTreeMap<Name, CordonedNode>,
    gives_up_at: Time,
}

struct CordonedNode {
    instance: Name,
    step: Step,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Cordoning,
    ReadAt(Time),
    Reading { asked: Time },
    Idle { as_of: Time },
    Failed,
}

/// A node that is to be uncordoned.
pub(super) struct Released {
    pub node: Name,
    pub group: Name,
    pub instance: Name,
}

impl Cancellations {
    pub fn involve(&self, node: &str) -> bool {
        self.under_way.values().any(|cancellation| cancellation.nodes.contains_key(node))
    }

    pub fn are_at_rest(&self) -> bool {
        self.under_way.is_empty()
    }

    /// Begins one for the group if that is due. `is_spare` says whether nothing counts on a node's room.
    pub fn consider(
        &mut self,
        group: &Group,
        members: &GroupCensus,
        cluster: &Cluster,
        is_spare: impl Fn(&Node) -> bool,
        out: &mut Outbox,
    ) {
        let now = out.now;
        let Some(nodes) = pickable_idle_nodes(group, members, cluster, is_spare, now) else {
            self.idle_since.remove(&group.name);
            return;
        };
        let is_due = now >= *self.idle_since.entry(group.name.clone()).or_insert(now) + IDLE_FOR
            && self.not_before.get(&group.name).is_none_or(|at| now >= *at);
        if !is_due || self.under_way.contains_key(&group.name) || some_workload_ignores_cordons(cluster) {
            return;
        }
        for node in nodes.keys() {
            out.act(Action::EditNode { node: node.clone(), edit: NodeEdit::Cordon });
        }
        out.note(Notice::CordonedToCancel { group: group.name.clone(), nodes: nodes.keys().cloned().collect() });
        let gives_up_at = now + PATIENCE + TIME_PER_NODE * nodes.len() as u32;
        self.under_way.insert(group.name.clone(), Cancellation { nodes, gives_up_at });
    }

    pub fn on_cordoned(&mut self, node: &str, result: Result<(), String>, now: Time) {
        if let Some(node) = self.node(node) {
            node.step = if result.is_ok() { Step::ReadAt(now + BINDING) } else { Step::Failed };
        }
    }

    /// Returns false if no cancellation was waiting for this read.
    pub fn on_read(&mut self, node: &str, reading: &Reading, now: Time) -> bool {
        let Some(cordoned) = self.node(node) else { return false };
        let Step::Reading { asked } = cordoned.step else { return false };
        cordoned.step = match reading {
            Ok(Some((node, pods))) if is_held(node) && !pods.iter().any(|pod| is_at_work(pod, now)) => {
                Step::Idle { as_of: asked }
            }
            Ok(_) => Step::Failed,
            Err(_) => Step::ReadAt(now + BINDING),
        };
        true
    }

    /// Moves each one step on, and returns the nodes of those that have ended.
    pub fn advance(&mut self, cluster: &Cluster, groups: &mut Groups, stops: bool, out: &mut Outbox) -> Vec<Released> {
        let mut released = Vec::new();
        self.under_way.retain(|name, cancellation| {
            let goes_on = groups.get_mut(name).is_some_and(|group| cancellation.advance(group, cluster, stops, out))
                || cancellation.nodes.values().any(|node| matches!(node.step, Step::Cordoning | Step::Reading { .. }));
            if !goes_on {
                self.not_before.insert(name.clone(), out.now + BETWEEN_ATTEMPTS);
                for (node, CordonedNode { instance, .. }) in std::mem::take(&mut cancellation.nodes) {
                    released.push(Released { node, group: name.clone(), instance });
                }
            }
            goes_on
        });
        released
    }

    fn node(&mut self, name: &str) -> Option<&mut CordonedNode> {
        self.under_way.values_mut().find_map(|cancellation| cancellation.nodes.get_mut(name))
    }
}

impl Cancellation {
    /// Returns whether the nodes must stay cordoned.
    fn advance(&mut self, group: &mut Group, cluster: &Cluster, stops: bool, out: &mut Outbox) -> bool {
        let has_failed = self.nodes.values().any(|node| node.step == Step::Failed);
        if stops || has_failed || group.size_without_owed().is_none() {
            self.gives_up_at = out.now;
        }
        let mut vacant = BTreeSet::new();
        if out.reached(self.gives_up_at) {
            group.set_vacant(vacant);
            return group.may_still_scale_in(out.now);
        }
        let good_for = READ_IS_GOOD_FOR + TIME_PER_NODE * self.nodes.len() as u32;
        for (name, node) in &mut self.nodes {
            let read_at = match node.step {
                Step::ReadAt(at) => at,
                Step::Idle { as_of } => as_of + good_for,
                Step::Cordoning | Step::Reading { .. } | Step::Failed => Time::NEVER,
            };
            if out.reached(read_at) {
                node.step = Step::Reading { asked: out.now };
                out.act(Action::ReadNode { node: name.clone() });
            }
            let is_idle = matches!(node.step, Step::Idle { .. }) && cluster.node(name).is_some_and(|it| is_held(it));
            if is_idle || !Safeguard::CordonBeforeCancelling.holds() {
                vacant.insert(node.instance.clone());
            }
        }
        group.set_vacant(vacant);
        true
    }
}

fn is_held(node: &Node) -> bool {
    node.unschedulable && !node.scale_down_disabled
}

/// The nodes that the cloud could pick, if the group is owed capacity and all of them are idle.
fn pickable_idle_nodes(
    group: &Group,
    members: &GroupCensus,
    cluster: &Cluster,
    is_spare: impl Fn(&Node) -> bool,
    now: Time,
) -> Option<BTreeMap<Name, CordonedNode>> {
    // Any other group loses its idle nodes one by one, and its owed capacity with the last.
    let keeps_idle_nodes = group.cloud.min > 0 || group.cloud.rebalances_zones;
    group.size_without_owed().filter(|_| keeps_idle_nodes && group.awaited() == 0)?;
    group.instance_at_risk(cluster, now)?;
    let mut nodes = BTreeMap::new();
    for member in members.members.iter().filter(|member| !group.cloud.instances[member.instance].protected) {
        let is_idle = !cluster.pods_on(member.id).any(|pod| is_at_work(pod, now));
        if member.state != State::Ready || !is_idle || !is_spare(&member.node) {
            return None;
        }
        let cordoned = CordonedNode { instance: member.node.instance.clone(), step: Step::Cordoning };
        nodes.insert(member.node.name.clone(), cordoned);
    }
    let pickable = group.active().filter(|(_, instance)| !instance.protected).count();
    (pickable > 0 && nodes.len() == pickable).then_some(nodes)
}

fn some_workload_ignores_cordons(cluster: &Cluster) -> bool {
    let cordon = Taint::no_schedule(keys::UNSCHEDULABLE_TAINT);
    cluster.pods().any(|pod| !pod.belongs_to_node() && pod.needs.rules.tolerates(&cordon))
}
