//! Sizing a large order for the scheduler, which spreads pods out where a packer fills one node after another.
//!
//! Spreading mixes the pods on each node, which can take fewer nodes than packing. It also splits the free room into
//! gaps too small for the pods that come last, which would then wait for a second order.

use rand_chacha::ChaCha8Rng;

use super::binpacker::Binpacker;
use super::packing_order::pod_groups_as_queued;
use super::strategies::{ScaleUpPlan, ScaleUpPlanner};
use super::{PlacedPod, Placements, PodEquivalenceGroup};
use crate::model::{HashMap, HashSet};
use crate::planner::demand::Pending;
use crate::planner::types::Purpose;
use crate::scheduler::{Query, Sandbox, place_as_scheduler};

/// An order is large from this many nodes on. In a smaller one, one node is more than the whole margin.
pub(super) const MIN_LARGE_ORDER: usize = 50;
/// The scheduler breaks ties by chance and scores only some of the nodes, so one node in this many is added.
const NODES_PER_MARGIN_NODE: usize = 50;
/// At most one node in this many is added to a tight packing. Pods are spread over whatever is added, so it stays on
/// the bill, and beyond this a second order costs less.
const NODES_PER_EXTRA_NODE: usize = 10;
/// How often the scheduler is simulated again after nodes were added for the pods that it left over.
const MAX_TOP_UPS: usize = 4;
/// The limit on pod groups times nodes. A larger simulation would hold the order up.
const MAX_SIMULATION_SIZE: usize = 1_000_000;
/// The limit is lower where the simulation is repeated for several numbers of nodes.
const MAX_SIMULATION_SIZE_IN_SEARCH: usize = MAX_SIMULATION_SIZE / 10;

/// One order is preferred to two unless it costs more than this many times as much.
const MAX_COST_OF_ONE_ORDER: f64 = 1.03;

/// Whether the pods are of several kinds, and of few enough to simulate the scheduler on so many nodes.
pub(super) fn can_simulate_the_scheduler(pending: &[(Pending, Query)], nodes: usize) -> bool {
    let kinds = HashSet::from_iter(pending.iter().map(|(_, query)| *query)).len();
    (2..=MAX_SIMULATION_SIZE / nodes.max(1)).contains(&kinds)
}

/// What the new nodes of a plan come to.
#[derive(Clone, Copy)]
pub(super) struct OrderSize {
    placed_pods: usize,
    /// Their CPU and memory as one number, which stands in for the cost if a node has no price.
    work: f64,
    cost: Option<f64>,
}

impl OrderSize {
    fn is_as_good_as(self, two_orders: Self) -> bool {
        let (own, other) = self.cost.zip(two_orders.cost).unwrap_or((self.work, two_orders.work));
        self.placed_pods >= two_orders.placed_pods && own <= other * MAX_COST_OF_ONE_ORDER
    }
}

impl<'a> Binpacker<'a> {
    /// Returns the result of `pack`, unless that is a large order of mixed pods that can go on any of its nodes. In
    /// that case the result has as many nodes as the scheduler needs.
    pub fn sized_for_the_scheduler(
        self,
        sandbox: &mut Sandbox<'a>,
        pod_groups: &[PodEquivalenceGroup<'a>],
        indexes: &[usize],
        pack: impl Fn(Self, &mut Sandbox<'a>) -> Self,
    ) -> Self {
        let start = sandbox.mark();
        let packed = pack(self.clone(), sandbox);
        let order =
            pod_groups_as_queued(pod_groups, indexes.iter().copied().filter(|index| pod_groups[*index].wants_nodes()));
        let nodes = packed.new_nodes.len();
        let pods = order.iter().map(|index| pod_groups[*index].unplaced().len()).sum();
        let fits_any_node =
            |index: &usize| !pod_groups[*index].is_topological() && pod_groups[*index].nodes_of_its_own() == 0;
        if nodes < MIN_LARGE_ORDER
            || !(2..=MAX_SIMULATION_SIZE_IN_SEARCH / nodes).contains(&order.len())
            || packed.assignments.len() < pods
            || !order.iter().all(fits_any_node)
        {
            return packed;
        }
        let attempt = |sandbox: &mut Sandbox<'a>, nodes: usize| {
            sandbox.revert(start);
            let binpacker = self
                .clone()
                .grow_by(sandbox, nodes as u32, Purpose::Pods)
                .place_as_scheduler(sandbox, pod_groups, &order);
            (binpacker.assignments.len() == pods).then_some(binpacker)
        };
        // A binary search finds the fewest nodes over which the scheduler can spread all the pods.
        let sizes = Vec::from_iter(nodes * 3 / 4..=nodes + nodes / NODES_PER_EXTRA_NODE);
        let fewest = sizes.get(sizes.partition_point(|nodes| attempt(sandbox, *nodes).is_none()));
        fewest.and_then(|nodes| attempt(sandbox, nodes + nodes / NODES_PER_MARGIN_NODE)).unwrap_or_else(|| {
            sandbox.revert(start);
            pack(self.clone(), sandbox)
        })
    }

    /// Spreads the pod groups over the new nodes as kube-scheduler would, in the given order.
    fn place_as_scheduler(
        mut self,
        sandbox: &mut Sandbox<'a>,
        pod_groups: &[PodEquivalenceGroup<'a>],
        order: &[usize],
    ) -> Self {
        let nodes = Vec::from_iter(self.new_nodes.iter().map(|new_node| new_node.upcoming.node));
        for index in order {
            let pods = pod_groups[*index].unplaced();
            let query = pod_groups[*index].query;
            for (node, pod) in place_as_scheduler(sandbox, query, pods, &nodes).into_iter().zip(pods) {
                self.assignments.push((*index, node));
                self.requested = self.requested.plus(pod.needs.requests.size());
            }
        }
        self
    }
}

impl<'s, 'a> ScaleUpPlanner<'_, 's, 'a> {
    /// Whether the plan is a large order of mixed pods, small enough to simulate, whose nodes can all be counted on.
    pub(super) fn is_worth_simulating_the_scheduler(&self, placements: &Placements) -> bool {
        let supply = self.context.supply;
        let future_nodes = supply.upcoming.len() + placements.new_nodes.len();
        !placements.new_nodes.is_empty()
            && future_nodes >= MIN_LARGE_ORDER
            && can_simulate_the_scheduler(self.pending, supply.schedulable.len() + future_nodes)
            && placements.doubtful_nodes.is_empty()
            && !placements.new_nodes.iter().any(|new_node| new_node.is_speculative)
    }

    /// Adds nodes for the pods that the scheduler would leave over. The pods keep their tightly packed places, so that
    /// pods which come later use those nodes up.
    ///
    /// It fails if that takes too many nodes, or costs more than the `alternative` if there is one. The caller must
    /// then revert the sandbox. The error says what the packing and a second order would come to, if that is known.
    pub(super) fn top_up_for_the_scheduler(
        &self,
        sandbox: &mut Sandbox<'a>,
        packed: ScaleUpPlan<'s, 'a>,
        alternative: Option<OrderSize>,
        rng: &mut ChaCha8Rng,
    ) -> Result<ScaleUpPlan<'s, 'a>, Option<OrderSize>> {
        let ScaleUpPlan { mut placements, mut orchestrator } = packed;
        let mut packed_pods = placements.placed_pods.clone();
        let pod_groups = std::mem::take(&mut placements.pod_groups);
        let used = HashSet::from_iter(packed_pods.iter().map(|placed| placed.node));
        let needed =
            placements.upcoming_and_new(self.context.supply).filter(|upcoming| used.contains(&upcoming.node)).count();
        let max_new_nodes = (needed + needed / NODES_PER_EXTRA_NODE).saturating_sub(self.context.supply.upcoming.len());
        let margin = needed / NODES_PER_MARGIN_NODE;

        let mut two_orders = None;
        for _ in 0..MAX_TOP_UPS {
            let before = placements.new_nodes.len();
            placements = placements.into_scheduled(sandbox, self.pending, margin, self.groups, self.context);
            orchestrator.add_nodes(sandbox, &mut placements, rng);
            if placements.placed_pods.len() < packed_pods.len() {
                return Err(two_orders);
            }
            let size = self.size_of(&placements);
            two_orders.get_or_insert(size);
            let is_too_large = match alternative {
                Some(alternative) => !size.is_as_good_as(alternative),
                None => placements.new_nodes.len() > max_new_nodes,
            };
            if is_too_large {
                return Err(two_orders);
            }
            if placements.new_nodes.len() == before {
                break;
            }
        }
        placements.remove_pods_from(sandbox);
        for placed in &packed_pods {
            sandbox.place(placed.pod, placed.node);
        }
        move_pods_to_unused_groups(sandbox, &mut packed_pods, &placements);
        Ok(ScaleUpPlan { placements: Placements { placed_pods: packed_pods, pod_groups, ..placements }, orchestrator })
    }

    fn size_of(&self, placements: &Placements) -> OrderSize {
        let work = placements.new_nodes.iter().map(|new_node| new_node.template_node.node.capacity.size().work()).sum();
        OrderSize { placed_pods: placements.placed_pods.len(), work, cost: self.cost(placements) }
    }
}

/// A group that only the top-up has added nodes to gets the pods that those were added for, so that its order can name
/// them.
fn move_pods_to_unused_groups<'a>(sandbox: &mut Sandbox<'a>, packed: &mut [PlacedPod<'a>], scheduled: &Placements) {
    let group_of: HashMap<_, _> =
        scheduled.new_nodes.iter().map(|new_node| (new_node.upcoming.node, new_node.upcoming.group)).collect();
    let used_groups: HashSet<_> = packed.iter().filter_map(|placed| group_of.get(&placed.node)).collect();
    let is_in_unused_group =
        |placed: &&PlacedPod| group_of.get(&placed.node).is_some_and(|group| !used_groups.contains(group));
    let destinations: HashMap<_, _> =
        scheduled.placed_pods.iter().filter(is_in_unused_group).map(|placed| (placed.pod.uid, placed.node)).collect();
    for placed in packed {
        let Some(&destination) = destinations.get(&placed.pod.uid) else { continue };
        sandbox.remove_pod(placed.pod, placed.node);
        if sandbox.check(placed.query, destination).is_ok() {
            placed.node = destination;
        }
        sandbox.place(placed.pod, placed.node);
    }
}
