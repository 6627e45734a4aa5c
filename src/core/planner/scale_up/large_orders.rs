//! Sizing a large order for the scheduler, which spreads pods out where a packer fills one node after another.
//!
//! Spreading mixes the pods on each node, which can take fewer nodes than packing. It also splits the free room into
//! gaps too small for the pods that come last, which would then wait for a second order.

use rand_chacha::ChaCha8Rng;

use super::estimate::Estimate;
use super::market::Market;
use super::sequence::by_seniority;
use super::{Buyer, Class, Seating};
use crate::model::HashSet;
use crate::planner::types::Purpose;
use crate::scheduler::{Sandbox, scatter};

/// In nodes. In a smaller order, one node is more than the whole margin.
pub(super) const LARGE_ORDER: usize = 50;
/// The scheduler breaks ties by chance and scores only some of the nodes, so one node in this many is added.
const MARGIN: usize = 50;
/// At most one node in this many is added to a tight packing. Pods are spread over whatever is bought, so it stays on
/// the bill, and beyond this a second order is the better deal.
const MOST_ADDED: usize = 10;
const MOST_TOP_UPS: usize = 4;
/// Kinds of pod times nodes. A larger rehearsal would hold the order up.
const LARGEST_REHEARSAL: usize = 1_000_000;

impl<'a> Estimate<'a> {
    /// What `pack` makes of it, unless that is a large order of mixed pods that can go on any of its nodes. Then it has
    /// the nodes that the scheduler needs.
    pub fn for_the_scheduler(
        self,
        sandbox: &mut Sandbox<'a>,
        (classes, among): (&[Class<'a>], &[usize]),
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
            let estimate = self.clone().grow_by(sandbox, nodes as u32, Purpose::Pods).scatter(sandbox, classes, &order);
            (estimate.places.len() == pods).then_some(estimate)
        };
        let sizes = Vec::from_iter(nodes * 3 / 4..=nodes + nodes / MOST_ADDED);
        let fewest = sizes.get(sizes.partition_point(|nodes| attempt(sandbox, *nodes).is_none()));
        fewest.and_then(|nodes| attempt(sandbox, nodes + nodes / MARGIN)).unwrap_or_else(|| {
            sandbox.revert(start);
            pack(self.clone(), sandbox)
        })
    }

    fn scatter(mut self, sandbox: &mut Sandbox<'a>, classes: &[Class<'a>], order: &[usize]) -> Self {
        let nodes = Vec::from_iter(self.purchases.iter().map(|purchase| purchase.berth.node));
        for at in order {
            let (query, pods) = (classes[*at].query, classes[*at].unserved());
            for (node, pod) in scatter(sandbox, query, pods, &nodes).into_iter().zip(pods) {
                self.places.push((*at, node));
                self.requested = self.requested.plus(pod.needs.requests.size());
            }
        }
        self
    }
}

impl<'s, 'a> Buyer<'_, 's, 'a> {
    pub(super) fn is_worth_rehearsing(&self, seating: &Seating) -> bool {
        let (supply, kinds) = (self.situation.supply, HashSet::from_iter(self.pending.iter().map(|it| it.1)).len());
        let new = supply.coming.len() + seating.purchases.len();
        !seating.purchases.is_empty()
            && new >= LARGE_ORDER
            && (2..=LARGEST_REHEARSAL / (supply.open.len() + new)).contains(&kinds)
            && seating.doubtful.is_empty()
            && !seating.purchases.iter().any(|purchase| purchase.gamble)
    }

    /// Adds nodes for the pods that the scheduler would leave over. The tight places stand, so that pods which come
    /// later use those nodes up. Returns `None`, with the sandbox in disarray, if it takes too many.
    pub(super) fn top_up_for_the_scheduler(
        &self,
        sandbox: &mut Sandbox<'a>,
        (mut seating, mut market): (Seating<'a>, Market<'s, 'a>),
        rng: &mut ChaCha8Rng,
    ) -> Option<(Seating<'a>, Market<'s, 'a>)> {
        let (places, classes) = (seating.places.clone(), std::mem::take(&mut seating.classes));
        let used = HashSet::from_iter(places.iter().map(|(.., node)| *node));
        let new = self.situation.supply.coming.iter().chain(seating.purchases.iter().map(|it| &it.berth));
        let needed = new.filter(|berth| used.contains(&berth.node)).count();
        let most = (needed + needed / MOST_ADDED).saturating_sub(self.situation.supply.coming.len());
        for _ in 0..MOST_TOP_UPS {
            let before = seating.purchases.len();
            seating = seating.into_scheduled(sandbox, self.pending, needed / MARGIN, self.groups, self.situation);
            market.serve(sandbox, &mut seating, rng);
            if seating.places.len() < places.len() || seating.purchases.len() > most {
                return None;
            }
            if seating.purchases.len() == before {
                break;
            }
        }
        seating.places.iter().rev().for_each(|(pod, _, node)| sandbox.lift(pod, *node));
        places.iter().for_each(|(pod, _, node)| sandbox.place(pod, *node));
        Some((Seating { places, classes, ..seating }, market))
    }
}
