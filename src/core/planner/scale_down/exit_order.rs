//! Implements `--exit-order`: ranks the nodes of each pool by what their pods request for their price, and says how
//! many soft taints each should have.
//!
//! kube-scheduler gives a new pod the emptiest node, so every node stays partly used. The taints reverse that: new pods
//! fill the best nodes, and the first in the order empty as their pods are replaced, scaled in or finished. The taints
//! are also the order's only memory, so a successor and a command find the same order.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::pools::{Pool, PoolNode};
use super::scan_state::ScanState;
use crate::model::{ClusterRevision, HashMap, Time, keys};
use crate::planner::drainability::Verdict;
use crate::planner::types::{BlockingPodReason, ExitOrder, ExitPlace, RemovalReason, UnremovableReason};

/// The first nodes are tainted until the others have room for only this share of what the pool's pods request. That is
/// more nodes than could go now, so that the next ones are already emptying when demand falls.
const UNTAINTED_SHARE: f64 = 0.7;
/// Each taint that a node has counts as so much less efficiency, so that two nodes swap only on a clear difference.
const HEAD_START_PER_TAINT: f64 = 0.04;
/// The order of an unchanged cluster is kept for this long. Prices, pauses and the ages of pods also bear on it.
const MAX_AGE: Duration = Duration::from_mins(5);

/// The last order, and what it was worked out from.
#[derive(Clone, Default)]
pub(super) struct LastExitOrder {
    order: Arc<ExitOrder>,
    /// This is `None` if the scan had planned pods or nodes, which the revision does not cover.
    revision: Option<ClusterRevision>,
    expires: Time,
}

/// A node with what decides its place.
struct RankedNode<'n, 'p> {
    node: &'n PoolNode<'p>,
    efficiency: f64,
    kept_by: Option<UnremovableReason>,
}

impl LastExitOrder {
    /// Returns the order for this scan. It must be called before any removal is simulated.
    pub fn update(&mut self, scan: &ScanState) -> Arc<ExitOrder> {
        let revision = scan.sandbox.equals_the_cluster().then(|| scan.context.cluster.revision());
        let is_current = revision.is_some() && revision == self.revision && scan.context.now < self.expires;
        if scan.context.settings.exit_order.enabled && !is_current {
            let order = Pool::all(scan).iter().flat_map(|pool| places(pool, scan)).collect();
            *self = Self { order: Arc::new(order), revision, expires: scan.context.now + MAX_AGE };
        }
        Arc::clone(&self.order)
    }
}

fn places(pool: &Pool, scan: &ScanState) -> ExitOrder {
    let ranked = rank(pool, scan);
    let tainted = count_tainted(pool, &ranked);
    let most_taints = keys::EXIT_TAINTS.len();
    let pool_size = pool.nodes.len();
    let place = |(index, RankedNode { node, efficiency, kept_by })| {
        // The tainted nodes are split evenly among the grades, so that a pod which must use one takes a later one.
        let taints = if index < tainted { most_taints - index * most_taints / tainted } else { 0 };
        let place = ExitPlace { position: index + 1, pool_size, efficiency, taints: taints as u8, kept_by };
        (node.member.node.name.clone(), place)
    };
    ranked.into_iter().enumerate().map(place).collect()
}

/// Returns the pool's nodes in the order in which they are meant to empty.
fn rank<'n, 'p>(pool: &'n Pool<'p>, scan: &ScanState<'p, '_>) -> Vec<RankedNode<'n, 'p>> {
    // Where a price is missing, all nodes are taken to cost in proportion to their room.
    let has_prices = pool.nodes.iter().all(|node| node.price.is_some_and(|price| price > 0.0));
    let price = |node: &PoolNode| node.price.filter(|_| has_prices).unwrap_or_else(|| node.room.work());
    let best_work_per_price = pool.nodes.iter().map(|node| node.room.work() / price(node)).fold(0.0, f64::max);
    let mut ranked = Vec::from_iter(pool.nodes.iter().map(|node| {
        let efficiency = node.requested.work() / price(node) / best_work_per_price;
        RankedNode {
            node,
            efficiency: if efficiency.is_finite() { efficiency } else { 0.0 },
            kept_by: kept_by(node, scan),
        }
    }));
    ranked.sort_by_cached_key(|ranked| {
        let node = &ranked.node.member.node;
        let score = ranked.efficiency - HEAD_START_PER_TAINT * f64::from(node.exit_taints());
        ((score * 1e6) as i64, Reverse(node.created), &node.name)
    });
    keep_minima(&mut ranked, scan);
    ranked.sort_by_key(|ranked| ranked.kept_by.is_some());
    alternate_zones(&mut ranked);
    ranked
}

/// Returns what keeps the node for the foreseeable future. A job that may not be evicted does not, since it ends.
fn kept_by<'p>(node: &PoolNode<'p>, scan: &ScanState<'p, '_>) -> Option<UnremovableReason> {
    if let Err(reason) = scan.check_state_for(RemovalReason::Empty, node.group, node.member) {
        return Some(reason);
    }
    // Every rollout uses a budget up for a moment, so one counts only if it has stopped the node's removal.
    let has_failed = scan.nodes.unremovable_reason(&node.member.node.name).is_some();
    let replicas =
        scan.context.cluster.pods_on(node.member.id).filter(|pod| pod.is_a_replica() && pod.deleted.is_none());
    let blocking = replicas.filter_map(|pod| match scan.drainability.judge(pod) {
        Verdict::Blocks(BlockingPodReason::Budget(_) | BlockingPodReason::BudgetSetAside(_)) if !has_failed => None,
        Verdict::Blocks(reason) => Some((pod.key(), reason)),
        _ => None,
    });
    let (pod, reason) = blocking.min_by(|one, other| one.0.cmp(&other.0))?;
    Some(UnremovableReason::Blocked(pod, reason))
}

/// Marks as kept the last nodes of each group, as many as its minimum needs.
fn keep_minima(ranked: &mut [RankedNode], scan: &ScanState) {
    let mut spare_units = HashMap::default();
    for RankedNode { node, kept_by, .. } in ranked.iter_mut().filter(|ranked| ranked.kept_by.is_none()) {
        let group = &scan.groups[node.group];
        let spare = spare_units.entry(node.group).or_insert_with(|| group.units_above_minimum(group.filled));
        match spare.checked_sub(group.cloud.instances[node.member.instance].weight) {
            Some(left) => *spare = left,
            None => *kept_by = Some(UnremovableReason::GroupAtMinimum),
        }
    }
}

/// Lets the zones take turns, in proportion to their nodes. A taint outweighs a pod's preference for spread, so without
/// this, new pods could be steered out of a whole zone.
fn alternate_zones(ranked: &mut Vec<RankedNode>) {
    let zone = |ranked: &RankedNode| ranked.node.member.node.labels.get(keys::ZONE).cloned();
    let mut sizes = HashMap::<_, usize>::default();
    for node in ranked.iter() {
        *sizes.entry(zone(node)).or_default() += 1;
    }
    let mut taken = HashMap::<_, usize>::default();
    let total = ranked.len();
    let mut with_turns = Vec::from_iter(ranked.drain(..).map(|node| {
        let ahead = taken.entry(zone(&node)).or_default();
        let turn = *ahead * total / sizes[&zone(&node)];
        *ahead += 1;
        (turn, node)
    }));
    with_turns.sort_by_key(|(turn, node)| (node.kept_by.is_some(), *turn));
    ranked.extend(with_turns.into_iter().map(|(_, node)| node));
}

/// Returns how many of the first nodes get taints. The last node gets none, since taints only work by comparison.
fn count_tainted(pool: &Pool, ranked: &[RankedNode]) -> usize {
    let mut untainted_room = pool.room.clone();
    let mut tainted = 0;
    for RankedNode { node, .. } in ranked[..ranked.len() - 1].iter().take_while(|ranked| ranked.kept_by.is_none()) {
        untainted_room.subtract(&node.room);
        tainted += 1;
        let mut requests = pool.requested.iter();
        if requests.any(|(name, amount)| (untainted_room.get(&name) as f64) < UNTAINTED_SHARE * amount as f64) {
            break;
        }
    }
    tainted
}
