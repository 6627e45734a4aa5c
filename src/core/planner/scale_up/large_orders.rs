//! Sizing a large order for the scheduler, which spreads pods out where a packer fills one node after another.
//!
//! Spreading mixes the pods on each node, which can take fewer nodes than packing. It also splits the free room into
//! gaps too small for the pods that come last, which would then wait for a second order.

use rand_chacha::ChaCha8Rng;

use super::binpacker::Binpacker;
use super::packing_order::by_seniority;
use super::strategies::{ScaleUpPlan, ScaleUpPlanner};
use super::{Placements, PodEquivalenceGroup};
use crate::model::HashSet;
use crate::planner::types::Purpose;
use crate::scheduler::{Sandbox, place_as_scheduler};

/// In nodes. In a smaller order, one node is more than the whole margin.
pub(super) const LARGE_ORDER: usize = 50;
/// The scheduler breaks ties by chance and scores only some of the nodes, so one node in this many is added.
const MARGIN: usize = 50;
/// At most one node in this many is added to a tight packing. Pods are spread over whatever is bought, so it stays on
/// the bill, and beyond this a second order is the better deal.
const MAX_ADDED: usize = 10;
const MAX_TOP_UPS: usize = 4;
/// Kinds of pod times nodes. A larger rehearsal would hold the order up.
const LARGEST_REHEARSAL: usize = 1_000_000;

impl<'a> Binpacker<'a> {
    /// What `pack` makes of it, unless that is a large order of mixed pods that can go on any of its nodes. Then it has
    /// the nodes that the scheduler needs.
    pub fn for_the_scheduler(
        self,
        sandbox: &mut Sandbox<'a>,
        classes: &[PodEquivalenceGroup<'a>],
        among: &[usize],
        pack: impl Fn(Self, &mut Sandbox<'a>) -> Self,
    ) -> Self {
        let start = sandbox.mark();
        let packed = pack(self.clone(), sandbox);
        let order = by_seniority(classes, among.iter().copied().filter(|at| classes[*at].wants_nodes()));
        let (nodes, pods) = (packed.purchases.len(), order.iter().map(|at| classes[*at].unserved().len()).sum());
        let is_free = |at: &usize| !classes[*at].is_topological() && classes[*at].nodes_of_its_own() == 0;
        if nodes < LARGE_ORDER
            || !(2..=LARGEST_REHEARSAL / 10 / nodes).contains(&order.len())
            || packed.places.len() < pods
            || !order.iter().all(is_free)
        {
            return packed;
        }
        let attempt = |sandbox: &mut Sandbox<'a>, nodes: usize| {
            sandbox.revert(start);
            let estimate =
                self.clone().grow_by(sandbox, nodes as u32, Purpose::Pods).place_as_scheduler(sandbox, classes, &order);
            (estimate.places.len() == pods).then_some(estimate)
        };
        let sizes = Vec::from_iter(nodes * 3 / 4..=nodes + nodes / MAX_ADDED);
        let fewest = sizes.get(sizes.partition_point(|nodes| attempt(sandbox, *nodes).is_none()));
        fewest.and_then(|nodes| attempt(sandbox, nodes + nodes / MARGIN)).unwrap_or_else(|| {
            sandbox.revert(start);
            pack(self.clone(), sandbox)
        })
    }

    fn place_as_scheduler(
        mut self,
        sandbox: &mut Sandbox<'a>,
        classes: &[PodEquivalenceGroup<'a>],
        order: &[usize],
    ) -> Self {
        let nodes = Vec::from_iter(self.purchases.iter().map(|purchase| purchase.berth.node));
        for at in order {
            let (query, pods) = (classes[*at].query, classes[*at].unserved());
            for (node, pod) in place_as_scheduler(sandbox, query, pods, &nodes).into_iter().zip(pods) {
                self.places.push((*at, node));
                self.requested = self.requested.plus(pod.needs.requests.size());
            }
        }
        self
    }
}

impl<'s, 'a> ScaleUpPlanner<'_, 's, 'a> {
    pub(super) fn is_worth_simulating_the_scheduler(&self, placements: &Placements) -> bool {
        let (supply, kinds) = (self.context.supply, HashSet::from_iter(self.pending.iter().map(|it| it.1)).len());
        let new = supply.upcoming.len() + placements.purchases.len();
        !placements.purchases.is_empty()
            && new >= LARGE_ORDER
            && (2..=LARGEST_REHEARSAL / (supply.schedulable.len() + new)).contains(&kinds)
            && placements.doubtful.is_empty()
            && !placements.purchases.iter().any(|purchase| purchase.is_speculative)
    }

    /// Adds nodes for the pods that the scheduler would leave over. The tight places stand, so that pods which come
    /// later use those nodes up. Returns `None`, with the sandbox in disarray, if it takes too many.
    pub(super) fn top_up_for_the_scheduler(
        &self,
        sandbox: &mut Sandbox<'a>,
        packed: ScaleUpPlan<'s, 'a>,
        rng: &mut ChaCha8Rng,
    ) -> Option<ScaleUpPlan<'s, 'a>> {
        let ScaleUpPlan { mut placements, mut orchestrator } = packed;
        let (places, classes) = (placements.places.clone(), std::mem::take(&mut placements.classes));
        let used = HashSet::from_iter(places.iter().map(|(.., node)| *node));
        let new = self.context.supply.upcoming.iter().chain(placements.purchases.iter().map(|it| &it.berth));
        let needed = new.filter(|berth| used.contains(&berth.node)).count();
        let most = (needed + needed / MAX_ADDED).saturating_sub(self.context.supply.upcoming.len());
        for _ in 0..MAX_TOP_UPS {
            let before = placements.purchases.len();
            placements = placements.into_scheduled(sandbox, self.pending, needed / MARGIN, self.groups, self.context);
            orchestrator.add_nodes(sandbox, &mut placements, rng);
            if placements.places.len() < places.len() || placements.purchases.len() > most {
                return None;
            }
            if placements.purchases.len() == before {
                break;
            }
        }
        placements.places.iter().rev().for_each(|(pod, _, node)| sandbox.remove_pod(pod, *node));
        places.iter().for_each(|(pod, _, node)| sandbox.place(pod, *node));
        Some(ScaleUpPlan { placements: Placements { places, classes, ..placements }, orchestrator })
    }
}
