//! Picks the pods that get a deletion cost.
//!
//! A ReplicaSet deletes marked pods without regard for their spread. So the pods are picked such that deleting *any* of
//! them, in any order, keeps each spread within its skew, or at least makes it no worse. With 9, 9 and 8 replicas in
//! three zones and a `maxSkew` of 1, that allows one mark in each of the first two zones. A larger scale-in goes on in
//! Kubernetes' own order.

use std::collections::BTreeMap;

use crate::model::{Cluster, DeletionCost, HashMap, Kind, Name, NodeId, Pod, PodSelector, keys};
use crate::planner::context::ScanContext;
use crate::planner::safeguard::Safeguard;
use crate::planner::types::ExitOrder;
use crate::scheduler::{DEFAULT_HOST_SKEW, DEFAULT_ZONE_SKEW};

/// A ReplicaSet with fewer pods is left alone.
const MIN_REPLICAS: usize = 3;
/// A ReplicaSet with more `ScheduleAnyway` constraints is left alone, as they would take too long to check.
const MAX_PREFERRED_SPREADS: usize = 32;
/// At most one pod in this many is marked, which covers the usual step of a HorizontalPodAutoscaler.
const REPLICAS_PER_MARK: usize = 3;

/// A deletion cost to set, or with `None` to remove.
pub(super) struct Change<'a> {
    pub pod: &'a Pod,
    pub cost: Option<i32>,
}

/// A pod of a ReplicaSet that has a node.
#[derive(Clone, Copy)]
struct Replica<'a> {
    pod: &'a Pod,
    node: NodeId,
    /// The cost that its node's place in the exit order calls for, which is negative.
    wanted: Option<i32>,
    /// The cost that this autoscaler has given it.
    present: Option<i32>,
}

/// A spread that must survive a scale-in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SpreadRule<'a> {
    counted: Counted<'a>,
    topology_key: &'a str,
    max_skew: u32,
}

/// The pods that a spread counts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Counted<'a> {
    Selected(&'a PodSelector),
    /// The pods of the ReplicaSet with this namespace and name.
    Siblings(&'a Name, &'a Name),
}

/// How many more pods may be marked in each topology domain of one spread.
type Allowance<'a> = HashMap<Option<&'a Name>, u32>;

/// Returns the changes that remove every mark.
pub(super) fn removal_of_all<'a>(context: ScanContext<'_, 'a>) -> Vec<Change<'a>> {
    let cluster = context.cluster;
    let pods = cluster.nodes().filter(|(id, _)| is_managed(*id, context)).flat_map(|(id, _)| cluster.pods_on(id));
    pods.filter(|pod| own_cost(pod).is_some() && pod.deleted.is_none()).map(|pod| Change { pod, cost: None }).collect()
}

/// Returns the changes that bring the marks in line with the exit order. While a ReplicaSet has a mark to remove, or a
/// pod that `is_being_written`, it gets no new mark, since old and new marks together may be too many.
pub(super) fn changes<'a>(
    context: ScanContext<'_, 'a>,
    exit_order: &ExitOrder,
    is_being_written: impl Fn(&Pod) -> bool,
) -> Vec<Change<'a>> {
    let mut changes = Vec::new();
    let mut allowances = HashMap::default();
    for (name, replicas) in by_replica_set(context, exit_order, &mut changes) {
        let costs = choose(name, &replicas, &mut allowances, context.cluster);
        let outdated = || replicas.iter().zip(&costs).filter(|(replica, cost)| replica.present != **cost);
        let must_wait =
            outdated().any(|(_, cost)| cost.is_none()) || replicas.iter().any(|replica| is_being_written(replica.pod));
        let due = outdated().filter(|(replica, _)| replica.present.is_some() || !must_wait);
        changes.extend(due.map(|(replica, cost)| Change { pod: replica.pod, cost: *cost }));
    }
    changes
}

/// Gathers the pods of each ReplicaSet, with those to mark first. The marks of pods that have left their ReplicaSet are
/// added to `changes` for removal.
fn by_replica_set<'a>(
    context: ScanContext<'_, 'a>,
    exit_order: &ExitOrder,
    changes: &mut Vec<Change<'a>>,
) -> BTreeMap<(&'a Name, &'a Name), Vec<Replica<'a>>> {
    let mut replica_sets = HashMap::<_, Vec<_>>::default();
    for (id, node) in context.cluster.nodes() {
        let taints = exit_order.get(&node.name).map_or(0, |place| place.taints);
        let wanted = (taints > 0).then(|| -i32::from(taints));
        let is_managed = is_managed(id, context);
        for pod in context.cluster.pods_on(id).filter(|pod| pod.deleted.is_none()) {
            let present = own_cost(pod).filter(|_| is_managed);
            match pod.traits.owner.as_ref().filter(|owner| owner.built_in == Some(Kind::ReplicaSet)) {
                Some(owner) => {
                    let replica = Replica { pod, node: id, wanted, present };
                    replica_sets.entry((pod.namespace(), &owner.name)).or_default().push(replica);
                }
                None => changes.extend(present.map(|_| Change { pod, cost: None })),
            }
        }
    }
    replica_sets.retain(|_, replicas| replicas.iter().any(|replica| replica.wanted.or(replica.present).is_some()));
    for replicas in replica_sets.values_mut() {
        // Of equal pods, one that is marked already stays so, which saves two writes.
        replicas
            .sort_unstable_by_key(|replica| (replica.wanted.unwrap_or(0), replica.present.is_none(), replica.pod.uid));
    }
    replica_sets.into_iter().collect()
}

/// Returns the cost that each of a ReplicaSet's pods should have, and counts the marks against the `allowances`.
fn choose<'a>(
    name: (&'a Name, &'a Name),
    replicas: &[Replica<'a>],
    allowances: &mut HashMap<SpreadRule<'a>, Allowance<'a>>,
    cluster: &'a Cluster,
) -> Vec<Option<i32>> {
    // Whoever has given one of the pods a cost has an order of their own in mind, which any mark would change.
    let has_foreign_cost =
        |replica: &Replica| replica.pod.traits.deletion_cost != DeletionCost::Unset && replica.present.is_none();
    let is_not_understood = |replica: &Replica| {
        replica.pod.traits.set_aside.is_some() || replica.pod.traits.preferred_spread.len() > MAX_PREFERRED_SPREADS
    };
    if replicas.len() < MIN_REPLICAS
        || replicas.iter().any(|replica| has_foreign_cost(replica) || is_not_understood(replica))
    {
        return vec![None; replicas.len()];
    }
    let rules = if Safeguard::KeepSpreadAtScaleIn.holds() { spread_rules(replicas[0].pod, name) } else { Vec::new() };
    for rule in &rules {
        allowances.entry(*rule).or_insert_with(|| rule.allowance(replicas, cluster));
    }
    let mut marks_left = replicas.len().div_ceil(REPLICAS_PER_MARK);
    let choose_cost = |replica: &Replica| {
        let cost = replica.wanted.filter(|_| marks_left > 0)?;
        let domain = |rule: &SpreadRule| domain_of(replica.node, rule.topology_key, cluster);
        if !rules.iter().all(|rule| allowances[rule].get(&domain(rule)).is_some_and(|left| *left > 0)) {
            return None;
        }
        for rule in &rules {
            if let Some(left) = allowances.get_mut(rule).and_then(|allowance| allowance.get_mut(&domain(rule))) {
                *left = left.saturating_sub(1);
            }
        }
        marks_left -= 1;
        Some(cost)
    };
    replicas.iter().map(choose_cost).collect()
}

/// Returns the pod's topology spread constraints, or the scheduler's defaults if it has none.
fn spread_rules<'a>(pod: &'a Pod, (namespace, replica_set): (&'a Name, &'a Name)) -> Vec<SpreadRule<'a>> {
    let among_siblings = |topology_key, max_skew| SpreadRule {
        counted: Counted::Siblings(namespace, replica_set),
        topology_key,
        max_skew,
    };
    let required = pod.needs.spread.iter().map(|spread| SpreadRule {
        counted: Counted::Selected(&spread.term.pods),
        topology_key: &spread.term.topology_key,
        max_skew: spread.max_skew,
    });
    let preferred =
        pod.traits.preferred_spread.iter().map(|spread| among_siblings(&spread.topology_key, spread.max_skew));
    let defaults = [among_siblings(keys::ZONE, DEFAULT_ZONE_SKEW), among_siblings(keys::HOSTNAME, DEFAULT_HOST_SKEW)];
    required.chain(preferred).chain(defaults.into_iter().filter(|_| !pod.traits.declares_spread)).collect()
}

impl<'a> SpreadRule<'a> {
    /// Each domain keeps enough pods to stay within `max_skew` of the fullest. If the skew is larger already, each keeps
    /// as many as the emptiest has. A domain that is wider than a host also keeps its last pod.
    fn allowance(&self, siblings: &[Replica], cluster: &'a Cluster) -> Allowance<'a> {
        let mut counts = Allowance::default();
        let mut count = |node| *counts.entry(domain_of(node, self.topology_key, cluster)).or_default() += 1;
        match self.counted {
            Counted::Siblings(..) => siblings.iter().for_each(|replica| count(replica.node)),
            Counted::Selected(selector) => {
                cluster.visit_selected(selector, |pod, node| {
                    if pod.deleted.is_none() {
                        count(node);
                    }
                });
            }
        }
        let fullest = counts.values().copied().max().unwrap_or(0);
        let emptiest = counts.values().copied().min().unwrap_or(0);
        let needed_for_the_skew = fullest.saturating_sub(self.max_skew).min(emptiest);
        let always_kept = if self.topology_key == keys::HOSTNAME { 0 } else { 1 };
        let floor = needed_for_the_skew.max(always_kept);
        for count in counts.values_mut() {
            *count -= floor;
        }
        counts
    }
}

fn domain_of<'a>(node: NodeId, topology_key: &str, cluster: &'a Cluster) -> Option<&'a Name> {
    cluster.slots()[node].node.as_ref()?.labels.get(topology_key)
}

/// The marks on any other node may be those of an autoscaler that manages other groups.
fn is_managed(node: NodeId, context: ScanContext) -> bool {
    context.census.nodes[node].is_some_and(|(_, group)| group.is_some())
}

fn own_cost(pod: &Pod) -> Option<i32> {
    if let DeletionCost::SetByTideline(cost) = pod.traits.deletion_cost { Some(cost) } else { None }
}
