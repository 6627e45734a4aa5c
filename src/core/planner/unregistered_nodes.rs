//! Removing instances that never joined the cluster.
//!
//! There is no node to drain, so it must be certain that the instance is this cluster's and really has none. The list of
//! nodes is read afresh just before, and nothing is done while a node that names no instance could be the straggler's.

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
const LIST_AGE: AgeLimit = AgeLimit { usual: Duration::from_secs(3), from_a_slow_server: Duration::from_secs(20) };
/// We first see an instance up to a listing after its launch, by when its node may exist.
const UNSEEN_LAUNCH: Duration = Duration::from_mins(2);
const RETRY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct UnregisteredNodes {
    /// Group, instance and zone.
    wanted: BTreeSet<(Name, Name, Name)>,
    sent: BTreeSet<(Name, Name, Name)>,
    /// How many nodes the last scan saw that name no EC2 instance.
    nameless_nodes: usize,
    /// When the list of nodes that is on its way was asked for.
    listing: Option<Time>,
    /// Whether the last list confirms all that is `wanted`.
    is_listed: bool,
    replies: Replies,
    not_before: Time,
}

/// What the cluster shows of an instance that no node names.
fn occupancy(group: &Group, at: usize, cluster: &Cluster) -> Occupancy {
    let history = &group.histories[at];
    // Only of an instance that we ordered do we know that it is no older than our first sight of it.
    let is_older = |node: &Node| history.ordered_by_us && node.created + UNSEEN_LAUNCH < history.first_seen;
    let may_hold_work = |id: NodeId, node: &Node| {
        let takes_pods = node.readiness == Readiness::Ready && node.taint(keys::UNINITIALIZED_TAINT).is_none();
        takes_pods || cluster.pods_on(id).any(|pod| !pod.belongs_to_node())
    };
    let unknown = cluster.nodes().filter(|(_, node)| Machine::of(node) == Machine::Unknown && !is_older(node));
    let possible_nodes = unknown.filter(|(id, node)| may_hold_work(*id, node)).map(|(_, node)| &node.name);
    Occupancy::NoNode {
        // Instances that somebody else ordered, and that have not joined either, suggest that they all join elsewhere.
        ordered_by_us: group.was_all_ordered_by_us(),
        possible_node: possible_nodes.min().cloned(),
    }
}

impl UnregisteredNodes {
    pub fn review(
        &mut self,
        cluster: &Cluster,
        census: &Census,
        groups: &mut Groups,
        health: &HealthSettings,
        out: &mut Outbox,
    ) {
        let known = std::mem::take(&mut self.wanted);
        if census.groups.iter().all(|members| members.overdue.is_empty()) {
            return;
        }
        self.nameless_nodes = cluster.nodes().filter(|(_, node)| !node.instance.starts_with("i-")).count();
        for (group, members) in groups.all.iter_mut().zip(&census.groups) {
            let mut spare = group.units_above_minimum(group.filled);
            for at in &members.overdue {
                let instance = group.cloud.instances[*at].clone();
                let (id, occupancy) = (Name::new(&instance.id), occupancy(group, *at, cluster));
                // Asking now saves a list of the nodes, and tells the operator even where the minimum would keep it.
                let write = Write::Terminate { instance: id.clone(), decrement: 0, occupancy };
                if group.check_write(&write, cluster, out).is_err() {
                    break;
                }
                if !group.would_be_uneven_without(&instance)
                    && (instance.weight <= spare || health.force_delete_unregistered)
                {
                    spare = spare.saturating_sub(instance.weight);
                    self.wanted.insert((group.name.clone(), id, Name::new(&instance.zone)));
                }
            }
        }
        if !self.wanted.is_subset(&known) {
            self.is_listed = false;
        }
    }

    pub fn on_listed(&mut self, result: Result<Vec<Name>, String>, now: Time) {
        let Some(asked) = self.listing.take() else { return };
        match result {
            Ok(instances) if instances.iter().filter(|id| !id.starts_with("i-")).count() <= self.nameless_nodes => {
                let before = self.wanted.len();
                self.wanted.retain(|(_, id, _)| !instances.contains(id));
                self.is_listed = true;
                self.replies.note(asked, LIST_AGE, now);
                if self.wanted.len() < before {
                    self.not_before = now + RETRY;
                }
            }
            _ => self.not_before = now + RETRY,
        }
    }

    pub fn advance(&mut self, cluster: &Cluster, groups: &mut Groups, health: &HealthSettings, out: &mut Outbox) {
        for straggler in self.wanted.union(&self.sent).cloned().collect::<Vec<_>>() {
            let (name, instance, zone) = straggler.clone();
            let progress = groups.get_mut(&name).map(|group| (group.termination_progress(&instance, out), group));
            match progress {
                Some((Progress::Pending, _)) => continue,
                Some((Progress::Idle, group)) if self.wanted.contains(&straggler) => {
                    if !out.reached(self.not_before) || !group.is_fresh(out.now) || !self.is_confirmed(out) {
                        continue;
                    }
                    let minimum = if health.force_delete_unregistered { Minimum::Ignore } else { Minimum::Keep };
                    let Some(at) = group.position(&instance) else { continue };
                    let has_joined = cluster.nodes().any(|(_, node)| node.instance == instance);
                    let termination = match has_joined {
                        true => Termination::NotInService,
                        false => group.terminate(&instance, minimum, Some(occupancy(group, at, cluster)), cluster, out),
                    };
                    match termination {
                        Termination::Sent => drop(self.sent.insert(straggler)),
                        Termination::NotYet => {}
                        Termination::AtMinimum
                        | Termination::Uneven
                        | Termination::NotInService
                        | Termination::Refused(_) => {
                            self.wanted.remove(&straggler);
                            self.not_before = out.now + RETRY;
                        }
                    }
                    continue;
                }
                Some((Progress::Done, _)) if self.sent.contains(&straggler) => {
                    out.note(Notice::UnregisteredRemoved { group: name, instance, zone });
                    out.rescan = true;
                }
                Some((Progress::Failed(error), _)) => {
                    out.note(Notice::UnregisteredRemovalFailed { group: name, instance, zone, error });
                    self.not_before = out.now + RETRY;
                }
                _ => {}
            }
            self.wanted.remove(&straggler);
            self.sent.remove(&straggler);
        }
    }

    fn is_confirmed(&mut self, out: &mut Outbox) -> bool {
        let fresh = self.is_listed && self.replies.last_is_fresh(LIST_AGE, out.now)
            || !Safeguard::ListNodesBeforeTerminating.holds();
        if !fresh && self.listing.is_none() {
            self.listing = Some(out.now);
            out.act(Action::ListNodes);
        }
        fresh
    }
}
