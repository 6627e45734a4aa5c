//! Which node belongs to which group, and what state each is in.

mod concerns;
mod readiness;

use std::sync::Arc;

use tideline_cloudprovider::InstanceState;

pub(super) use self::concerns::concerns;
use self::readiness::ReadinessCheck;
pub(super) use self::readiness::has_published_storage;
use crate::model::{Cluster, HashMap, Node, NodeId, Readiness, Time};
use crate::planner::groups::{Group, History, Machine, judge_ownership};
use crate::planner::settings::{HealthSettings, PlannerSettings};
use crate::planner::types::{Failure, NodeCounts, Outbox};

/// The node of each instance, by the instance's id.
type NodesByInstance<'a> = HashMap<&'a str, (NodeId, &'a Arc<Node>)>;

/// The state of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    Starting,
    Unready,
    /// The node is unready only because its GPUs have not appeared.
    LacksDevices,
    Suspended,
    BeingDeleted,
    /// The instance is in standby or a warm pool, so its node counts neither as capacity nor as unhealthy.
    Parked,
}

/// The state of every node and instance at the start of a scan. The rest of the scan works from it.
pub(super) struct Census {
    /// These are in the order of the groups.
    pub groups: Vec<GroupCensus>,
    pub counts: NodeCounts,
    /// Each node's state, and the index of its group if it is an active member of one. The index is the [`NodeId`].
    pub nodes: Vec<Option<(State, Option<usize>)>>,
    /// When the newest node that no group lists was created.
    pub newest_unmatched_node: Option<Time>,
}

/// One group's part of the [`Census`].
#[derive(Default)]
pub(super) struct GroupCensus {
    pub counts: NodeCounts,
    pub members: Vec<Member>,
    /// The positions of the instances whose node is still to come.
    pub booting: Vec<usize>,
    /// The positions of the instances that have failed to launch, or have been without a node for too long.
    pub overdue: Vec<usize>,
    /// Unready nodes that we saw launched and never ready. They are their group's failure, not the cluster's.
    never_ready: u32,
}

/// The node of an active instance.
pub(super) struct Member {
    pub id: NodeId,
    pub node: Arc<Node>,
    /// The instance's position in its group.
    pub instance: usize,
    pub state: State,
    /// The node is starting, and has not yet taken too long.
    pub upcoming: bool,
}

impl NodeCounts {
    fn count(&mut self, state: State) {
        match state {
            State::Ready => self.ready += 1,
            State::Starting => self.not_started += 1,
            State::Unready => self.unready += 1,
            State::LacksDevices => {
                self.unready += 1;
                self.resource_unready += 1;
            }
            State::Suspended => self.suspended += 1,
            State::BeingDeleted => self.being_deleted += 1,
            State::Parked => {}
        }
    }

    /// Whether the unready nodes are within `--ok-total-unready-count` or `--max-total-unready-percentage`.
    pub(super) fn are_healthy(&self, health: &HealthSettings) -> bool {
        self.unready <= health.ok_unready_count
            || f64::from(self.unready) <= health.max_unready_percentage / 100.0 * f64::from(self.registered())
    }
}

impl Census {
    /// Matches nodes to instances and classifies them. On the way it updates each instance's history, and puts a group
    /// whose nodes are overdue in backoff.
    pub fn take(cluster: &Cluster, groups: &mut [Group], settings: &PlannerSettings, out: &mut Outbox) -> Self {
        let by_instance = nodes_by_instance(cluster);
        judge_ownership(groups, |instance| by_instance.contains_key(instance), out);
        let check = ReadinessCheck::new(cluster, settings);
        let mut census = Self {
            groups: Vec::with_capacity(groups.len()),
            counts: NodeCounts::default(),
            nodes: vec![None; cluster.slots().len()],
            newest_unmatched_node: None,
        };
        for group in groups {
            census.add_group(group, &by_instance, check, out);
        }
        for (id, node) in cluster.nodes() {
            let state = match census.nodes[id] {
                Some((state, _)) => state,
                None => census.add_unmatched_node(id, node, check, out.now),
            };
            census.counts.count(state);
        }
        census
    }

    fn add_group(&mut self, group: &mut Group, by_instance: &NodesByInstance, check: ReadinessCheck, out: &mut Outbox) {
        let group_index = self.groups.len();
        let mut census = GroupCensus::default();
        for position in 0..group.cloud.instances.len() {
            let instance = &group.cloud.instances[position];
            let node = by_instance.get(instance.id.as_str()).copied();
            group.histories[position].node_is_alive =
                node.is_some_and(|(_, node)| node.readiness != Readiness::Unreachable);
            let Some((id, node)) = node else {
                if instance.state == InstanceState::Active && !group.is_another_clusters() {
                    census.add_instance_without_node(group, position, &check.settings.health, out);
                }
                continue;
            };
            group.histories[position].capacity_type = node.capacity_type();
            self.nodes[id] = Some(match instance.state {
                InstanceState::Active => (census.add_member(group, position, id, node, check, out), Some(group_index)),
                InstanceState::Terminating => {
                    census.counts.count(State::BeingDeleted);
                    (State::BeingDeleted, None)
                }
                _ if node.readiness == Readiness::Ready => (State::Ready, None),
                _ => (State::Parked, None),
            });
        }
        census.counts.unregistered += group.awaited();
        self.counts.unregistered += census.counts.unregistered;
        self.counts.long_unregistered += census.counts.long_unregistered;
        self.groups.push(census);
    }

    /// Adds a node that no group lists, and returns its state.
    fn add_unmatched_node(&mut self, id: NodeId, node: &Node, check: ReadinessCheck, now: Time) -> State {
        if Machine::of(node, check.settings.provider.matching) == Machine::Instance {
            self.newest_unmatched_node = self.newest_unmatched_node.max(Some(node.created));
        }
        let is_young = now < node.created + check.settings.health.max_node_startup_time;
        let state = if node.is_marked_for_removal() { State::BeingDeleted } else { check.classify(node, is_young) };
        self.nodes[id] = Some((state, None));
        state
    }

    /// Only the groups' nodes count. Others, such as hybrid nodes behind a broken link, say nothing about the groups.
    pub fn is_healthy(&self, health: &HealthSettings) -> bool {
        let mut counts = NodeCounts::default();
        for group in &self.groups {
            let unready = group.counts.unready.saturating_sub(group.never_ready);
            counts.unready += unready;
            counts.ready += group.counts.registered() - group.counts.unready;
        }
        counts.are_healthy(health)
    }
}

impl GroupCensus {
    /// Whether a node is on its way, at any stage from queued to starting.
    pub fn has_upcoming(&self, group: &Group) -> bool {
        group.awaited() > 0 || !self.booting.is_empty() || self.members.iter().any(|member| member.upcoming)
    }

    /// Adds the node of the active instance at `position`, and returns its state.
    fn add_member(
        &mut self,
        group: &mut Group,
        position: usize,
        id: NodeId,
        node: &Arc<Node>,
        check: ReadinessCheck,
        out: &mut Outbox,
    ) -> State {
        let now = out.now;
        let health = &check.settings.health;
        let startup_time = group.cloud.overrides.max_node_startup_time.unwrap_or(health.max_node_startup_time);
        let is_young = now < node.created + startup_time && group.histories[position].first_ready.is_none();
        let mut state = check.classify(node, is_young);
        if state == State::Ready && is_young && check.is_incomplete(node, group, position, now) {
            state = State::Starting;
        }
        let deadline = group.histories[position].first_seen.min(node.created) + group.provision_time(health);
        let History { launch_was_seen, first_ready, .. } = group.histories[position];
        let never_ready =
            launch_was_seen && first_ready.is_none() && matches!(state, State::Unready | State::LacksDevices);
        self.never_ready += u32::from(never_ready);
        if never_ready || (state == State::Starting && now >= deadline) {
            note_overdue(group, position, Failure::never_ready(&group.name), health, out);
        }
        let history = &mut group.histories[position];
        history.had_node = true;
        history.without_node_since = None;
        if state == State::Ready && history.first_ready.is_none() {
            history.first_ready = Some(now);
            history.first_taints.clone_from(&node.taints);
        }
        self.counts.count(state);
        let upcoming = state == State::Starting && now < deadline;
        self.members.push(Member { id, node: Arc::clone(node), instance: position, state, upcoming });
        state
    }

    fn add_instance_without_node(
        &mut self,
        group: &mut Group,
        position: usize,
        health: &HealthSettings,
        out: &mut Outbox,
    ) {
        let History { had_node, first_seen, without_node_since, .. } = group.histories[position];
        if had_node && without_node_since.is_none() {
            // Most likely the instance has gone too, and a replacement is on its way.
            group.read_soon(out.now);
        }
        let since = without_node_since.unwrap_or(if had_node { out.now } else { first_seen });
        group.histories[position].without_node_since = Some(since);
        let failure = group.details.failed_instances.get(&group.cloud.instances[position].id).filter(|_| !had_node);
        if failure.is_none() && out.now < since + group.provision_time(health) {
            self.counts.unregistered += 1;
            group.watch_instance_without_node(since, out.now);
            // Until that read, the lost node stands for its replacement.
            if !had_node || !group.was_read_since(since) {
                self.booting.push(position);
            }
        } else {
            self.counts.long_unregistered += 1;
            self.overdue.push(position);
            if !had_node {
                let failure = match failure {
                    Some(failure) => Failure::new(failure.cause.into(), failure.message.clone()),
                    None => Failure::timeout(&group.name, group.provision_time(health)),
                };
                note_overdue(group, position, failure, health, out);
            }
        }
    }
}

/// Instances that time out together make one failure.
fn note_overdue(group: &mut Group, position: usize, failure: Failure, health: &HealthSettings, out: &mut Outbox) {
    let was_overdue = std::mem::replace(&mut group.histories[position].overdue, true);
    if !was_overdue && group.backed_off(out.now).is_none() {
        let nodes = group.active().filter(|(other, _)| group.histories[*other].first_ready.is_none()).count() as u32;
        group.fail(nodes, failure, health, out);
    }
}

/// An instance that registered twice is known by its live node, so that the stale one cannot get it terminated.
fn nodes_by_instance(cluster: &Cluster) -> NodesByInstance<'_> {
    let mut by_instance = NodesByInstance::default();
    by_instance.reserve(cluster.slots().len());
    let liveliness = |node: &Node| (node.readiness != Readiness::Unreachable, node.created);
    for (id, node) in cluster.nodes().filter(|(_, node)| !node.instance.is_empty()) {
        let known = by_instance.entry(&node.instance).or_insert((id, node));
        if liveliness(node) > liveliness(known.1) {
            *known = (id, node);
        }
    }
    by_instance
}
