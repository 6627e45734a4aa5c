//! Removing instances that never joined the cluster.
//!
//! There is no node to drain, so it must be certain that the instance is this cluster's and really has no node. The
//! nodes are listed afresh just before a termination. Nothing is terminated while a node whose `providerID` names no
//! known instance may run pods, as that node could be this instance.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::model::{Cluster, Name, Node, NodeId, Readiness, Time, keys};
use crate::planner::census::Census;
use crate::planner::groups::{Group, Groups, Machine, Minimum, Occupancy, Progress, Termination, Write};
use crate::planner::read_age::{AgeLimit, Replies};
use crate::planner::safeguard::Safeguard;
use crate::planner::settings::HealthSettings;
use crate::planner::types::{Action, Notice, Outbox};

/// The oldest list of nodes that a termination may be based on.
const MAX_LIST_AGE: AgeLimit = AgeLimit { usual: Duration::from_secs(3), from_a_slow_server: Duration::from_secs(20) };
/// Tideline may first see an instance this long after its launch, by when its node may already exist.
const MAX_DISCOVERY_LAG: Duration = Duration::from_mins(2);
const RETRY_DELAY: Duration = Duration::from_secs(30);

/// The instances that have had no node for too long, and the progress of their termination.
#[derive(Clone, Default)]
pub(super) struct UnregisteredNodes {
    /// The instances that the last scan chose to terminate.
    wanted: BTreeSet<Unregistered>,
    /// The instances whose termination has been sent.
    sent: BTreeSet<Unregistered>,
    /// How many nodes the last scan saw that name no known instance.
    nodes_without_instance: usize,
    /// When the list of nodes that is on its way was asked for.
    listing: Option<Time>,
    /// Whether the last list confirms all that is `wanted`.
    is_listed: bool,
    replies: Replies,
    not_before: Time,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Unregistered {
    group: Name,
    instance: Name,
    zone: Name,
}

/// The nodes that could be any instance's.
fn unknown_nodes(cluster: &Cluster, groups: &Groups) -> Vec<NodeId> {
    let is_unknown = |node: &Node| {
        groups.is_unknown_id(&node.instance) && Machine::of(node, cluster.provider().matching) != Machine::Elsewhere
    };
    cluster.nodes().filter(|(_, node)| is_unknown(node)).map(|(id, _)| id).collect()
}

/// What the cluster shows of an instance that no node names.
fn occupancy(group: &Group, position: usize, unknown_nodes: &[NodeId], cluster: &Cluster) -> Occupancy {
    let history = &group.histories[position];
    let has_failed = group.details.failed_instances.contains_key(&group.cloud.instances[position].id);
    // Only an instance that Tideline ordered is known to have been launched about when it was first seen.
    let is_older = |node: &Node| history.ordered_by_us && node.created + MAX_DISCOVERY_LAG < history.first_seen;
    let may_hold_work = |id: NodeId, node: &Node| {
        let takes_pods = node.readiness == Readiness::Ready && node.taint(keys::UNINITIALIZED_TAINT).is_none();
        takes_pods || cluster.pods_on(id).any(|pod| !pod.belongs_to_node())
    };
    let unknown = unknown_nodes.iter().filter_map(|id| Some((*id, cluster.slots()[*id].node.as_deref()?)));
    let unknown = unknown.filter(|(_, node)| !has_failed && !is_older(node));
    let possible_nodes = unknown.filter(|(id, node)| may_hold_work(*id, node)).map(|(_, node)| &node.name);
    Occupancy::NoNode {
        // Instances that somebody else ordered, and that have not joined either, suggest that they all join elsewhere.
        ordered_by_us: group.was_all_ordered_by_us(),
        possible_node: possible_nodes.min().cloned(),
    }
}

impl UnregisteredNodes {
    /// Chooses which of the census's overdue instances to terminate.
    pub fn review(
        &mut self,
        cluster: &Cluster,
        census: &Census,
        groups: &mut Groups,
        health: &HealthSettings,
        out: &mut Outbox,
    ) {
        let wanted_before = std::mem::take(&mut self.wanted);
        if census.groups.iter().all(|members| members.overdue.is_empty()) {
            return;
        }
        self.nodes_without_instance = cluster.nodes().filter(|(_, node)| groups.is_unknown_id(&node.instance)).count();
        let unknown_nodes = unknown_nodes(cluster, groups);
        for (group, members) in groups.all.iter_mut().zip(&census.groups) {
            if group.scale_down_blocker().is_some() {
                continue;
            }
            let mut units_above_minimum = group.units_above_minimum(group.filled);
            for position in &members.overdue {
                let instance = group.cloud.instances[*position].clone();
                let id = Name::new(&instance.id);
                let occupancy = occupancy(group, *position, &unknown_nodes, cluster);
                // Checking now saves listing the nodes, and warns the operator even if the minimum keeps the instance.
                let write = Write::Terminate { instance: id.clone(), decrement: 0, occupancy };
                if group.check_write(&write, cluster, out).is_err() {
                    break;
                }
                let minimum_allows = instance.weight <= units_above_minimum || health.force_delete_unregistered;
                if minimum_allows && !group.would_be_uneven_without(&instance) {
                    units_above_minimum = units_above_minimum.saturating_sub(instance.weight);
                    let zone = Name::new(&instance.zone);
                    self.wanted.insert(Unregistered { group: group.name.clone(), instance: id, zone });
                }
            }
        }
        if !self.wanted.is_subset(&wanted_before) {
            self.is_listed = false;
        }
    }

    /// Takes the instance ids of a fresh list of nodes, and spares those instances. The list confirms nothing if it has
    /// more nodes without an instance than the scan saw.
    pub fn on_listed(&mut self, result: Result<Vec<Name>, String>, groups: &Groups, now: Time) {
        let Some(asked) = self.listing.take() else { return };
        match result {
            Ok(instances)
                if instances.iter().filter(|id| groups.is_unknown_id(id)).count() <= self.nodes_without_instance =>
            {
                let before = self.wanted.len();
                self.wanted.retain(|unregistered| !instances.contains(&unregistered.instance));
                self.is_listed = true;
                self.replies.note(asked, MAX_LIST_AGE, now);
                if self.wanted.len() < before {
                    self.not_before = now + RETRY_DELAY;
                }
            }
            _ => self.not_before = now + RETRY_DELAY,
        }
    }

    pub fn advance(&mut self, cluster: &Cluster, groups: &mut Groups, health: &HealthSettings, out: &mut Outbox) {
        let unknown_nodes = if self.wanted.is_empty() { Vec::new() } else { unknown_nodes(cluster, groups) };
        for unregistered in self.wanted.union(&self.sent).cloned().collect::<Vec<_>>() {
            if let Some(group) = groups.get_mut(&unregistered.group) {
                let Unregistered { group: name, instance, zone } = unregistered.clone();
                let provider_id = group.provider.matching.provider_id(&instance, &zone);
                match group.termination_progress(&instance, out) {
                    Progress::Pending => continue,
                    Progress::Idle if self.wanted.contains(&unregistered) => {
                        self.try_to_terminate(unregistered, group, &unknown_nodes, cluster, health, out);
                        continue;
                    }
                    Progress::Done if self.sent.contains(&unregistered) => {
                        out.note(Notice::UnregisteredRemoved { group: name, instance, zone, provider_id });
                        out.rescan = true;
                    }
                    Progress::Failed(error) => {
                        out.note(Notice::UnregisteredRemovalFailed { group: name, instance, provider_id, error });
                        self.not_before = out.now + RETRY_DELAY;
                    }
                    Progress::Idle | Progress::Done => {}
                }
            }
            self.wanted.remove(&unregistered);
            self.sent.remove(&unregistered);
        }
    }

    /// Terminates the instance once both its group and the list of nodes have been read afresh.
    fn try_to_terminate(
        &mut self,
        unregistered: Unregistered,
        group: &mut Group,
        unknown_nodes: &[NodeId],
        cluster: &Cluster,
        health: &HealthSettings,
        out: &mut Outbox,
    ) {
        if group.pauses.scale_down.is_some() {
            return;
        }
        if !out.reached(self.not_before) || !group.is_fresh(out.now) || !self.ensure_fresh_list(out) {
            return;
        }
        let instance = &unregistered.instance;
        let Some(position) = group.position(instance) else { return };
        let has_joined = cluster.nodes().any(|(_, node)| node.instance == *instance);
        let termination = if has_joined {
            Termination::NotInService
        } else {
            let minimum = if health.force_delete_unregistered { Minimum::Ignore } else { Minimum::Keep };
            group.terminate(instance, minimum, Some(occupancy(group, position, unknown_nodes, cluster)), cluster, out)
        };
        match termination {
            Termination::Sent => {
                self.sent.insert(unregistered);
            }
            Termination::NotYet => {}
            Termination::AtMinimum
            | Termination::Uneven
            | Termination::NotInService
            | Termination::Blocked(_)
            | Termination::Refused(_) => {
                self.wanted.remove(&unregistered);
                self.not_before = out.now + RETRY_DELAY;
            }
        }
    }

    /// Returns whether a fresh list of nodes confirms the wanted instances, and requests one if not.
    fn ensure_fresh_list(&mut self, out: &mut Outbox) -> bool {
        let fresh = (self.is_listed && self.replies.last_is_fresh(MAX_LIST_AGE, out.now))
            || !Safeguard::ListNodesBeforeTerminating.holds();
        if !fresh && self.listing.is_none() {
            self.listing = Some(out.now);
            out.act(Action::ListNodes);
        }
        fresh
    }
}
