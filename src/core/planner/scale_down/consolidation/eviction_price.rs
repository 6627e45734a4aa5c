//! Implements `--eviction-price`: weighs what a move is expected to save against what its evictions cost.
//!
//! A saving has two parts. One comes from having less room, and ends when demand grows back, or when the nodes would
//! have emptied anyway. The other comes from having the same room on a cheaper type, and lasts much longer.

use std::time::Duration;

use super::priced_node::PricedNode;
use crate::model::{HashMap, Name, NodeId, Pod, Resources, Time, in_hours};
use crate::planner::context::ScanContext;
use crate::planner::scale_down::pools::{Pool, room_of};
use crate::planner::scale_down::scan_state::ScanState;
use crate::planner::settings::EvictionPrice;
use crate::planner::types::Appraisal;

/// How long a saving from less room is expected to last, in a pool that runs no jobs.
const HOURS_FOR_LESS_ROOM: f64 = 3.0;
/// How long a saving from a cheaper type is expected to last.
const HOURS_FOR_A_CHEAPER_TYPE: f64 = 9.0;
/// A pool that has not grown for this long has no daily cycle. A saving there is expected to last for as long as the
/// pool has been steady, so that every move which saves enough is made in the end.
const STEADY_AFTER: Duration = Duration::from_hours(24);
/// A pod that requests less still costs as much to evict as one of this many cores.
const MIN_POD_WORK: f64 = 0.1;

/// Appraises the moves of one search.
pub(super) struct Appraiser {
    price: EvictionPrice,
    pools: Vec<PoolOutlook>,
    /// The index of each node's pool.
    pool_of: HashMap<NodeId, usize>,
}

/// What an appraisal needs to know of a pool.
struct PoolOutlook {
    /// The resource of which the largest share is requested. It decides how many nodes the pool needs.
    scarce_resource: Name,
    /// What the pool pays per hour for one unit of that resource.
    unit_price: f64,
    /// How long a saving from less room is expected to last here.
    hours_for_less_room: f64,
    /// For how many hours the pool has been steady, or zero if it is not.
    steady_hours: f64,
}

/// The nodes that take the place of those which a move removes.
pub(super) struct NewRoom<'r> {
    pub group: &'r Name,
    pub nodes: usize,
    /// The room for pods on each.
    pub room: &'r Resources,
    /// The hourly cost of all.
    pub cost: f64,
}

impl PoolOutlook {
    fn of(pool: &Pool, scan: &ScanState) -> Self {
        let shares =
            pool.requested.iter().map(|(name, amount)| (amount as f64 / pool.room.get(&name).max(1) as f64, name));
        let scarcest = shares.max_by(|one, other| one.0.total_cmp(&other.0));
        let scarce_resource = scarcest.map_or(Name::new_static("cpu"), |(_, name)| name);
        let price: f64 = pool.nodes.iter().filter_map(|node| node.price).sum();
        let growths =
            pool.nodes.iter().map(|node| scan.groups[node.group].last_raised.unwrap_or(node.member.node.created));
        let steady_for = scan.context.now - growths.max().unwrap_or(Time::NEVER);
        Self {
            unit_price: price / pool.room.get(&scarce_resource).max(1) as f64,
            scarce_resource,
            hours_for_less_room: hours_for_less_room(pool, scan.context),
            steady_hours: if steady_for >= STEADY_AFTER { in_hours(steady_for) } else { 0.0 },
        }
    }
}

impl Appraiser {
    pub fn new(price: EvictionPrice, scan: &ScanState) -> Self {
        let pools = Pool::all(scan);
        let nodes = pools
            .iter()
            .enumerate()
            .flat_map(|(index, pool)| pool.nodes.iter().map(move |node| (node.member.id, index)));
        Self { price, pool_of: nodes.collect(), pools: pools.iter().map(|pool| PoolOutlook::of(pool, scan)).collect() }
    }

    /// Appraises removing these nodes, with or without others in their place.
    pub fn appraise(&self, removed: &[PricedNode], replacement: Option<NewRoom>, scan: &ScanState) -> Appraisal {
        let before: f64 = removed.iter().map(|node| node.price).sum();
        let saving_per_hour = before - replacement.as_ref().map_or(0.0, |replacement| replacement.cost);
        let mut appraisal = Appraisal {
            nodes: removed.len(),
            saving_per_hour,
            hours: self.expected_hours(removed, replacement.as_ref(), saving_per_hour, scan),
            replacement_group: replacement.map(|replacement| replacement.group.clone()),
            evictions: 0,
            eviction_cost: 0.0,
            lost_work: 0.0,
        };
        for node in removed {
            let price_per_work =
                node.price / room_of(node.candidate.member, scan.context.cluster).work().max(MIN_POD_WORK);
            for pod in running_pods(node) {
                let pod_price = price_per_work * pod.needs.requests.work().max(MIN_POD_WORK);
                let lost_work =
                    if pod.is_a_replica() { 0.0 } else { pod_price * in_hours(scan.context.now - pod.created) };
                let eviction_price = match self.price {
                    EvictionPrice::Fixed(price) => price,
                    EvictionPrice::RunningTime(time) => pod_price * in_hours(time),
                };
                appraisal.evictions += 1;
                appraisal.lost_work += lost_work;
                appraisal.eviction_cost += lost_work + eviction_price;
            }
        }
        appraisal
    }

    /// Whether a move of these nodes is worth simulating, given that a replacement would cost at least this much.
    pub fn may_be_worthwhile(&self, removed: &[PricedNode], least_replacement_cost: f64, scan: &ScanState) -> bool {
        let removal = self.appraise(removed, None, scan);
        let hours = removal.hours.max(HOURS_FOR_A_CHEAPER_TYPE);
        removal.is_worthwhile() || (removal.saving_per_hour - least_replacement_cost) * hours > removal.eviction_cost
    }

    /// Returns how long the saving is expected to last, on average over its two parts.
    fn expected_hours(
        &self,
        removed: &[PricedNode],
        replacement: Option<&NewRoom>,
        saving_per_hour: f64,
        scan: &ScanState,
    ) -> f64 {
        let Some(pool) = self.pool_of.get(&removed[0].candidate.member.id).map(|index| &self.pools[*index]) else {
            return 0.0;
        };
        let share_from_less_room = replacement.map_or(1.0, |replacement| {
            let room = |node: &PricedNode| {
                room_of(node.candidate.member, scan.context.cluster).get(&pool.scarce_resource) as f64
            };
            let new_room = replacement.room.get(&pool.scarce_resource) as f64 * replacement.nodes as f64;
            let room_given_up = removed.iter().map(room).sum::<f64>() - new_room;
            (room_given_up * pool.unit_price / saving_per_hour.max(f64::EPSILON)).clamp(0.0, 1.0)
        });
        let hours =
            share_from_less_room * pool.hours_for_less_room + (1.0 - share_from_less_room) * HOURS_FOR_A_CHEAPER_TYPE;
        hours.max(pool.steady_hours).min(hours_to_empty(removed, scan.context.now))
    }
}

/// A tighter packing lasts no longer than the pods that it consists of, so short jobs shorten it by their share of the
/// pool's requests.
fn hours_for_less_room(pool: &Pool, context: ScanContext) -> f64 {
    let pods = pool.nodes.iter().flat_map(|node| context.cluster.pods_on(node.member.id));
    let jobs = pods.filter(|pod| !pod.is_a_replica() && context.cluster.needs_rescheduling(pod));
    let shortening =
        |job: &Pod| job.needs.requests.work() * (HOURS_FOR_LESS_ROOM - hours_left(job, context.now)).max(0.0);
    (HOURS_FOR_LESS_ROOM - jobs.map(shortening).sum::<f64>() / pool.requested.work().max(MIN_POD_WORK)).max(0.0)
}

/// How long the nodes would need to empty by themselves.
fn hours_to_empty(nodes: &[PricedNode], now: Time) -> f64 {
    nodes.iter().flat_map(running_pods).map(|pod| hours_left(pod, now)).fold(0.0, f64::max)
}

/// A replica runs for ever. A job's length is unknown, so it is taken to be half done.
fn hours_left(pod: &Pod, now: Time) -> f64 {
    if pod.is_a_replica() { f64::INFINITY } else { in_hours(now - pod.created) }
}

fn running_pods<'a>(node: &PricedNode<'_, 'a>) -> impl Iterator<Item = &'a Pod> {
    node.pods_to_move.iter().copied().filter(|pod| pod.deleted.is_none())
}
