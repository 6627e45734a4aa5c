//! Which node belongs to which group, and what state each is in.

mod concerns;
mod readiness;

use std::sync::Arc;

use tideline_cloudprovider::InstanceState;

pub(super) use self::concerns::concerns;
use self::readiness::Judge;
use crate::model::{Cluster, HashMap, Node, NodeId, Readiness, Time};
use crate::planner::groups::{Group, History, judge_ownership};
use crate::planner::settings::{HealthSettings, PlannerSettings};
use crate::planner::types::{Failure, NodeCounts, Outbox};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    Starting,
    Unready,
    /// Unready only for want of its GPUs.
    LacksDevices,
    Suspended,
    BeingDeleted,
    /// In standby or a warm pool: neither capacity nor ill health.
    Parked,
}

pub(super) struct Census {
    /// In the order of the groups.
    pub groups: Vec<GroupCensus>,
    pub counts: NodeCounts,
    /// By [`NodeId`]: the node's state, and its group if it is an active member of one.
    pub nodes: Vec<Option<(State, Option<usize>)>>,
    /// When the newest node that no group lists was created.
    pub newest_stranger: Option<Time>,
}

#[derive(Default)]
pub(super) struct GroupCensus {
    pub counts: NodeCounts,
    pub members: Vec<Member>,
    /// Positions of the instances whose node is still to come, and of those whose node is overdue.
    pub booting: Vec<usize>,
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
    /// It is starting, and has not yet taken too long.
    pub upcoming: bool,
}

impl NodeCounts {
    fn count(&mut self, state: State) {
        match state {
            State::Ready => self.ready += 1,
            State::Starting => self.not_started += 1,
            State::Unready => self.unready += 1,
            State::LacksDevices => {
                (self.unready, self.resource_unready) = (self.unready + 1, self.resource_unready + 1)
            }
            State::Suspended => self.suspended += 1,
            State::BeingDeleted => self.being_deleted += 1,
            State::Parked => {}
        }
    }

    pub(super) fn are_healthy(&self, health: &HealthSettings) -> bool {
        self.unready <= health.ok_unready_count
            || f64::from(self.unready) <= health.max_unready_percentage / 100.0 * f64::from(self.registered())
    }
}

impl Census {
    pub fn take(cluster: &Cluster, groups: &mut [Group], settings: &PlannerSettings, out: &mut Outbox) -> Self {
        let by_instance = nodes_by_instance(cluster);
        judge_ownership(groups, |instance| by_instance.contains_key(instance), out);
        let judge = Judge::new(cluster, settings);
        let mut nodes = vec![None; cluster.slots().len()];
        let mut counts = NodeCounts::default();
        let mut censuses = Vec::with_capacity(groups.len());
        for (at, group) in groups.iter_mut().enumerate() {
            let mut census = GroupCensus::default();
            for position in 0..group.cloud.instances.len() {
                let instance = &group.cloud.instances[position];
                let node = by_instance.get(instance.id.as_str());
                group.histories[position].node_is_alive =
                    node.is_some_and(|(_, node)| node.readiness != Readiness::Unreachable);
                match (instance.state, node) {
                    (_, None) if group.is_another_clusters() => {}
                    (InstanceState::Active, Some((id, node))) => {
                        let state = census.admit(group, position, *id, node, judge, out);
                        nodes[*id] = Some((state, Some(at)));
                    }
                    (InstanceState::Active, None) => census.miss(group, position, &settings.health, out),
                    (InstanceState::Terminating, Some((id, _))) => {
                        census.counts.count(State::BeingDeleted);
                        nodes[*id] = Some((State::BeingDeleted, None));
                    }
                    (_, Some((id, node))) => {
                        let works = node.readiness == Readiness::Ready;
                        nodes[*id] = Some((if works { State::Ready } else { State::Parked }, None));
                    }
                    (_, None) => {}
                }
            }
            census.counts.unregistered += group.awaited();
            counts.unregistered += census.counts.unregistered;
            counts.long_unregistered += census.counts.long_unregistered;
            censuses.push(census);
        }
        let mut newest_stranger = None;
        for (id, node) in cluster.nodes() {
            let (state, _) = *nodes[id].get_or_insert_with(|| {
                newest_stranger = newest_stranger.max(Some(node.created).filter(|_| node.instance.starts_with("i-")));
                let young = out.now < node.created + settings.health.max_node_startup_time;
                (if node.is_marked_for_removal() { State::BeingDeleted } else { judge.classify(node, young) }, None)
            });
            counts.count(state);
        }
        Self { groups: censuses, counts, nodes, newest_stranger }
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
    pub fn has_upcoming(&self, group: &Group) -> bool {
        group.awaited() > 0 || !self.booting.is_empty() || self.members.iter().any(|member| member.upcoming)
    }

    fn admit(
        &mut self,
        group: &mut Group,
        position: usize,
        id: NodeId,
        node: &Arc<Node>,
        judge: Judge,
        out: &mut Outbox,
    ) -> State {
        let (now, health) = (out.now, &judge.settings.health);
        let startup_time = group.cloud.overrides.max_node_startup_time.unwrap_or(health.max_node_startup_time);
        let young = now < node.created + startup_time && group.histories[position].first_ready.is_none();
        let mut state = judge.classify(node, young);
        if state == State::Ready && young && judge.is_incomplete(node, group, position, now) {
            state = State::Starting;
        }
        let deadline = group.histories[position].first_seen.min(node.created) + group.provision_time(health);
        let History { witnessed, first_ready, .. } = group.histories[position];
        let never_ready = witnessed && first_ready.is_none() && matches!(state, State::Unready | State::LacksDevices);
        self.never_ready += u32::from(never_ready);
        if never_ready || state == State::Starting && now >= deadline {
            note_overdue(group, position, Failure::never_ready(&group.name), health, out);
        }
        let history = &mut group.histories[position];
        (history.had_node, history.without_node_since) = (true, None);
        if state == State::Ready && history.first_ready.is_none() {
            (history.first_ready, history.first_taints) = (Some(now), node.taints.clone());
        }
        self.counts.count(state);
        let upcoming = state == State::Starting && now < deadline;
        self.members.push(Member { id, node: Arc::clone(node), instance: position, state, upcoming });
        state
    }

    fn miss(&mut self, group: &mut Group, position: usize, health: &HealthSettings, out: &mut Outbox) {
        let History { had_node, first_seen, without_node_since, .. } = group.histories[position];
        if had_node && without_node_since.is_none() {
            // Most likely the instance has gone too, and a replacement is on its way.
            group.read_soon(out.now);
        }
        let since = without_node_since.unwrap_or(if had_node { out.now } else { first_seen });
        group.histories[position].without_node_since = Some(since);
        if out.now < since + group.provision_time(health) {
            self.counts.unregistered += 1;
            // Until that read, the lost node stands for its replacement.
            self.booting.extend((!had_node || !group.was_read_since(since)).then_some(position));
        } else {
            self.counts.long_unregistered += 1;
            self.overdue.push(position);
            if !had_node {
                note_overdue(group, position, Failure::timeout(&group.name, group.provision_time(health)), health, out);
            }
        }
    }
}

/// Instances that time out together make one failure.
fn note_overdue(group: &mut Group, position: usize, failure: Failure, health: &HealthSettings, out: &mut Outbox) {
    if !std::mem::replace(&mut group.histories[position].overdue, true) && group.backed_off(out.now).is_none() {
        let nodes = group.active().filter(|(at, _)| group.histories[*at].first_ready.is_none()).count() as u32;
        group.fail(nodes, failure, health, out);
    }
}

/// An instance that registered twice is known by its live node, so that the stale one cannot get it terminated.
fn nodes_by_instance(cluster: &Cluster) -> HashMap<&str, (NodeId, &Arc<Node>)> {
    let mut by_instance = HashMap::<&str, (NodeId, &Arc<Node>)>::default();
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
