//! Cordoning a group's idle nodes for a moment, so that capacity which the cloud owes the group can be cancelled.
//!
//! A lower size may make the cloud terminate any unprotected instance. That kills no pod if every such instance is idle
//! and cannot take one. So the nodes are cordoned and read afresh, the size is lowered, and they are uncordoned once
//! the cloud has nothing left to terminate.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::{Cluster, Name, Node, Taint, Time, keys};
use crate::planner::census::{GroupCensus, State};
use crate::planner::groups::{Group, Groups, is_at_work};
use crate::planner::safeguard::Safeguard;
use crate::planner::types::{Action, NodeEdit, Notice, Outbox, Reading};

/// How long all nodes must have been idle, so that a pod which is about to be scheduled finds them open.
const MIN_IDLE_TIME: Duration = Duration::from_secs(10);
/// A pod that the scheduler chose the node for just before the cordon is bound within this time.
const BINDING_DELAY: Duration = Duration::from_secs(2);
/// A node that was read as idle is read again after this long.
const MAX_READ_AGE: Duration = Duration::from_secs(5);
/// A cancellation that has not succeeded by then is given up.
const CANCELLATION_TIMEOUT: Duration = Duration::from_secs(60);
/// The two limits above grow by this for each node, since calls to the API server are rate limited.
const TIME_PER_NODE: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_mins(5);

/// The cancellations of all groups. Each map is keyed by the group's name.
#[derive(Clone, Default)]
pub(super) struct Cancellations {
    under_way: BTreeMap<Name, Cancellation>,
    idle_since: BTreeMap<Name, Time>,
    not_before: BTreeMap<Name, Time>,
}

#[derive(Clone)]
struct Cancellation {
    nodes: BTreeMap<Name, CordonedNode>,
    gives_up_at: Time,
}

#[derive(Clone)]
struct CordonedNode {
    instance: Name,
    step: Step,
}

/// How far one node has come.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Cordoning,
    /// The node is cordoned, and is read at this time.
    ReadAt(Time),
    Reading {
        asked: Time,
    },
    /// A read that was requested at `as_of` showed the node cordoned and without work.
    Idle {
        as_of: Time,
    },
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

    /// Begins a cancellation for the group if one is due. `is_unused` says whether nothing counts on a node's room.
    pub fn consider(
        &mut self,
        group: &Group,
        members: &GroupCensus,
        cluster: &Cluster,
        is_unused: impl Fn(&Node) -> bool,
        out: &mut Outbox,
    ) {
        let now = out.now;
        let Some(nodes) = unprotected_idle_nodes(group, members, cluster, is_unused, now) else {
            self.idle_since.remove(&group.name);
            return;
        };
        let idle_since = *self.idle_since.entry(group.name.clone()).or_insert(now);
        let may_retry = self.not_before.get(&group.name).is_none_or(|time| now >= *time);
        let is_due = now >= idle_since + MIN_IDLE_TIME && may_retry;
        if !is_due || self.under_way.contains_key(&group.name) || some_workload_ignores_cordons(cluster) {
            return;
        }
        for node in nodes.keys() {
            out.act(Action::EditNode { node: node.clone(), edit: NodeEdit::Cordon });
        }
        out.note(Notice::CordonedToCancel { group: group.name.clone(), nodes: nodes.keys().cloned().collect() });
        let gives_up_at = now + CANCELLATION_TIMEOUT + TIME_PER_NODE * nodes.len() as u32;
        self.under_way.insert(group.name.clone(), Cancellation { nodes, gives_up_at });
    }

    pub fn on_cordoned(&mut self, node: &str, result: Result<(), String>, now: Time) {
        if let Some(node) = self.node_mut(node) {
            node.step = if result.is_ok() { Step::ReadAt(now + BINDING_DELAY) } else { Step::Failed };
        }
    }

    /// Returns false if no cancellation was waiting for this read.
    pub fn on_read(&mut self, node: &str, reading: &Reading, now: Time) -> bool {
        let Some(cordoned) = self.node_mut(node) else { return false };
        let Step::Reading { asked } = cordoned.step else { return false };
        cordoned.step = match reading {
            Ok(Some((node, pods)))
                if is_cordoned_and_removable(node) && !pods.iter().any(|pod| is_at_work(pod, now)) =>
            {
                Step::Idle { as_of: asked }
            }
            Ok(_) => Step::Failed,
            Err(_) => Step::ReadAt(now + BINDING_DELAY),
        };
        true
    }

    /// Moves each cancellation one step on, and returns the nodes of those that have ended.
    pub fn advance(
        &mut self,
        cluster: &Cluster,
        groups: &mut Groups,
        winding_down: bool,
        out: &mut Outbox,
    ) -> Vec<Released> {
        let mut released = Vec::new();
        self.under_way.retain(|name, cancellation| {
            let stays_cordoned =
                groups.get_mut(name).is_some_and(|group| cancellation.advance(group, cluster, winding_down, out));
            let continues = stays_cordoned || cancellation.awaits_a_reply();
            if !continues {
                self.not_before.insert(name.clone(), out.now + RETRY_DELAY);
                for (node, CordonedNode { instance, .. }) in std::mem::take(&mut cancellation.nodes) {
                    released.push(Released { node, group: name.clone(), instance });
                }
            }
            continues
        });
        released
    }

    fn node_mut(&mut self, name: &str) -> Option<&mut CordonedNode> {
        self.under_way.values_mut().find_map(|cancellation| cancellation.nodes.get_mut(name))
    }
}

impl Cancellation {
    fn awaits_a_reply(&self) -> bool {
        self.nodes.values().any(|node| matches!(node.step, Step::Cordoning | Step::Reading { .. }))
    }

    /// Tells the group which of its instances are safe to lose. Returns whether the nodes must stay cordoned.
    fn advance(&mut self, group: &mut Group, cluster: &Cluster, winding_down: bool, out: &mut Outbox) -> bool {
        let has_failed = self.nodes.values().any(|node| node.step == Step::Failed);
        if winding_down || has_failed || group.size_without_owed().is_none() {
            self.gives_up_at = out.now;
        }
        let mut vacant = BTreeSet::new();
        if out.reached(self.gives_up_at) {
            group.set_vacant(vacant);
            return group.may_still_scale_in(out.now);
        }
        let max_read_age = MAX_READ_AGE + TIME_PER_NODE * self.nodes.len() as u32;
        for (name, node) in &mut self.nodes {
            let read_at = match node.step {
                Step::ReadAt(time) => time,
                Step::Idle { as_of } => as_of + max_read_age,
                Step::Cordoning | Step::Reading { .. } | Step::Failed => Time::NEVER,
            };
            if out.reached(read_at) {
                node.step = Step::Reading { asked: out.now };
                out.act(Action::ReadNode { node: name.clone() });
            }
            let is_idle = matches!(node.step, Step::Idle { .. })
                && cluster.node(name).is_some_and(|node| is_cordoned_and_removable(node));
            if is_idle || !Safeguard::CordonBeforeCancelling.holds() {
                vacant.insert(node.instance.clone());
            }
        }
        group.set_vacant(vacant);
        true
    }
}

fn is_cordoned_and_removable(node: &Node) -> bool {
    node.unschedulable && !node.scale_down_disabled
}

/// The nodes that the cloud could terminate, if the group is owed capacity and all of them are idle.
fn unprotected_idle_nodes(
    group: &Group,
    members: &GroupCensus,
    cluster: &Cluster,
    is_unused: impl Fn(&Node) -> bool,
    now: Time,
) -> Option<BTreeMap<Name, CordonedNode>> {
    // Any other group loses its idle nodes one by one, and its owed capacity with the last.
    let keeps_idle_nodes =
        group.cloud.min > 0 || group.cloud.rebalances_zones || group.provider.terminates_only_when_full;
    if !keeps_idle_nodes || group.size_without_owed().is_none() || group.awaited() != 0 {
        return None;
    }
    // If no instance is at risk, the size can be lowered without a cordon.
    group.instance_at_risk(cluster, now)?;
    let mut nodes = BTreeMap::new();
    for member in members.members.iter().filter(|member| !group.cloud.instances[member.instance].protected) {
        let is_idle = !cluster.pods_on(member.id).any(|pod| is_at_work(pod, now));
        if member.state != State::Ready || !is_idle || !is_unused(&member.node) {
            return None;
        }
        let cordoned = CordonedNode { instance: member.node.instance.clone(), step: Step::Cordoning };
        nodes.insert(member.node.name.clone(), cordoned);
    }
    let unprotected = group.active().filter(|(_, instance)| !instance.protected).count();
    (unprotected > 0 && nodes.len() == unprotected).then_some(nodes)
}

fn some_workload_ignores_cordons(cluster: &Cluster) -> bool {
    let cordon = Taint::no_schedule(keys::UNSCHEDULABLE_TAINT);
    cluster.pods().any(|pod| !pod.belongs_to_node() && pod.needs.rules.tolerates(&cordon))
}
