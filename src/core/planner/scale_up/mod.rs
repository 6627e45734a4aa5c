//! Serving every pending pod in one scan.
//!
//! Pods first take free room on nodes that are ready or coming. Then, round by round: each group says what it could
//! do for those left, the expanders pick one, its nodes are added, and the rest look for room again, which a new zone
//! or a new neighbour may have opened up. Gangs and phantoms follow, party by party.

mod advice;
mod balance;
mod estimate;
mod explain;
mod large_orders;
mod market;
mod parties;
mod portion;
mod promises;
mod quotes;
mod replacements;
mod reserve;
mod seating;
mod sequence;
mod trials;

use std::sync::Arc;

pub(super) use estimate::Source;
pub(super) use promises::{Promises, SavedPromises};
use rand_chacha::ChaCha8Rng;
pub(super) use replacements::Replacements;
use tideline_expanders::Remark;

use self::market::Market;
use self::parties::Host;
use self::portion::Portion;
use self::seating::{Class, Purchase, Seating};
use self::trials::Standings;
use crate::model::{HashMap, NodeId, Pod, Uid};
use crate::planner::context::Situation;
use crate::planner::demand::{Lot, Party, Pending};
use crate::planner::groups::{Group, Order};
use crate::planner::headroom::Headroom;
use crate::planner::supply::Berth;
use crate::planner::types::{Gpu, Notice, Outbox, PodRef, Purpose, Seat, Unhelped};
use crate::scheduler::{Query, Sandbox};

/// A plan that opens new zones is made again with those zones counted from the start, at most this often.
const MOST_REPLANS: usize = 2;

/// What a scale-up leaves for the rest of the scan.
pub(super) struct Served<'a> {
    pub unhelped: Vec<Unhelped>,
    /// In the order of the parties.
    pub lots: Vec<Lot>,
    /// The pods that nodes were ordered for, other than those of nodes that are being replaced.
    pub bought_for: Vec<&'a Pod>,
    /// Where the pods of nodes that are on their way out have been given room.
    pub seats: HashMap<Uid, NodeId>,
    /// Only in a dry run: where all have.
    pub intended_seats: HashMap<Uid, Seat>,
    pub replacements: Replacements<'a>,
}

/// Leaves the pods placed in the sandbox, and orders the nodes.
pub(super) fn scale_up<'a>(
    sandbox: &mut Sandbox<'a>,
    situation: Situation<'_, 'a>,
    (pending, parties, trial_pods): (&[Pending<'a>], &[Party<'a>], &'a [Arc<Pod>]),
    (groups, promises, headroom): (&mut [Group], &mut Promises, &mut Headroom),
    rng: &mut ChaCha8Rng,
    out: &mut Outbox,
) -> Served<'a> {
    let pending: Vec<_> = pending.iter().map(|pending| (*pending, sandbox.query(pending.pod))).collect();
    let standings = Standings::review(sandbox, groups, trial_pods, situation);
    let buyer = Buyer { pending: &pending, promises, groups, standings: &standings, situation };
    let (mut seating, mut market) = buyer.best_plan(sandbox, rng);
    let unhelped = market.explain(sandbox, &seating.classes);
    let lots = Host { sandbox, market: &mut market, seating: &mut seating, promises, rng }.serve_all(parties);
    if situation.settings.scale_up.enforce_min_size {
        market.top_up(sandbox, &mut seating);
    }
    market.keep_headroom(sandbox, &mut seating, headroom, rng);
    let replacements = Replacements::after(&market);
    let remarks: Vec<Remark> = market.into_remarks();
    remarks.into_iter().for_each(|remark| out.note(Notice::Expander(remark)));

    let berths = situation.supply.coming.iter().chain(seating.purchases.iter().map(|purchase| &purchase.berth));
    *promises = Promises::new(&seating.places, berths, groups, situation.cluster);
    let seats = seating.places.iter().filter(|(pod, ..)| pod.node().is_some()).map(|(pod, _, node)| (pod.uid, *node));
    let intended_seats =
        if situation.settings.dry_run { name_seats(&seating, groups, situation) } else { HashMap::default() };
    let bought_for = place_orders(&seating, groups, &standings, situation);
    Served { unhelped, lots, seats: seats.collect(), intended_seats, bought_for, replacements }
}

fn name_seats(seating: &Seating, groups: &[Group], situation: Situation) -> HashMap<Uid, Seat> {
    let coming = situation.supply.coming.iter().map(|it| (it.node, Seat::Coming(groups[it.group].name.clone())));
    let new = seating.purchases.iter().map(|it| (it.berth.node, Seat::New(groups[it.berth.group].name.clone())));
    let berths: HashMap<_, _> = coming.chain(new).collect();
    let real = |id: NodeId| Some(Seat::Node(situation.cluster.slots().get(id)?.node.as_ref()?.name.clone()));
    seating
        .places
        .iter()
        .filter(|(pod, ..)| !pod.is_phantom())
        .filter_map(|(pod, _, id)| Some((pod.uid, berths.get(id).cloned().or_else(|| real(*id))?)))
        .collect()
}

/// Makes plans for the pending pods.
struct Buyer<'p, 's, 'a> {
    pending: &'p [(Pending<'a>, Query)],
    promises: &'p Promises,
    groups: &'s [Group],
    standings: &'s Standings,
    situation: Situation<'s, 'a>,
}

impl<'s, 'a> Buyer<'_, 's, 'a> {
    /// By price, a mix of groups is tried too, and taken if it serves as many pods for less.
    fn best_plan(&self, sandbox: &mut Sandbox<'a>, rng: &mut ChaCha8Rng) -> (Seating<'a>, Market<'s, 'a>) {
        let (start, chance) = (sandbox.mark(), rng.clone());
        let whole = self.plan(sandbox, Portion::Whole, rng);
        let cost = self.cost(&whole.0).filter(|_| self.situation.settings.scale_up.expanders.uses_prices());
        let Some(cost) = cost.filter(|_| whole.0.places.len() > 1 && !whole.0.purchases.is_empty()) else {
            return whole;
        };
        sandbox.revert(start);
        let mixed = self.plan(sandbox, Portion::BestNodes, rng);
        if mixed.0.places.len() >= whole.0.places.len() && self.cost(&mixed.0).is_some_and(|mixed| mixed < cost * 0.999)
        {
            return mixed;
        }
        sandbox.revert(start);
        *rng = chance;
        self.plan(sandbox, Portion::Whole, rng)
    }

    fn plan(&self, sandbox: &mut Sandbox<'a>, portion: Portion, rng: &mut ChaCha8Rng) -> (Seating<'a>, Market<'s, 'a>) {
        let start = sandbox.mark();
        let tight = self.tight_plan(sandbox, portion, rng);
        if !self.is_worth_rehearsing(&tight.0) {
            return tight;
        }
        self.top_up_for_the_scheduler(sandbox, tight, rng).unwrap_or_else(|| {
            sandbox.revert(start);
            self.tight_plan(sandbox, portion, rng)
        })
    }

    fn tight_plan(
        &self,
        sandbox: &mut Sandbox<'a>,
        portion: Portion,
        rng: &mut ChaCha8Rng,
    ) -> (Seating<'a>, Market<'s, 'a>) {
        let Self { pending, promises, groups, standings, situation } = *self;
        let spreads = pending.iter().any(|(pending, _)| !pending.pod.needs.spread.is_empty());
        let mut replans = 0;
        loop {
            let (start, domains) = (sandbox.mark(), sandbox.wide_domains());
            let mut seating = Seating::new(sandbox, pending, promises, groups, situation);
            let mut market = Market::open(groups, standings, situation, portion);
            market.serve(sandbox, &mut seating, rng);
            // The nodes will arrive together, so a zone opened last limits the skew from the first pod on.
            if !spreads || sandbox.wide_domains() == domains || replans == MOST_REPLANS {
                return (seating, market);
            }
            sandbox.revert(start);
            seating.purchases.retain(|purchase| !seating.doubtful.contains_key(&purchase.berth.node));
            seating.purchases.sort_by_key(|purchase| (purchase.berth.group, purchase.berth.zone));
            seating.purchases.dedup_by_key(|purchase| (purchase.berth.group, purchase.berth.zone));
            seating.purchases.iter().for_each(|purchase| sandbox.add_domains_of(purchase.blueprint));
            replans += 1;
        }
    }

    fn cost(&self, seating: &Seating) -> Option<f64> {
        let price = |purchase: &Purchase| {
            let group = &self.groups[purchase.berth.group];
            Some(group.price_of_next_unit(group.target())? * f64::from(purchase.weight))
        };
        seating.purchases.iter().map(price).sum()
    }
}

/// Returns [`Served::bought_for`].
fn place_orders<'a>(
    seating: &Seating<'a>,
    groups: &mut [Group],
    standings: &Standings,
    situation: Situation,
) -> Vec<&'a Pod> {
    let mut orders = std::collections::BTreeMap::<usize, Order>::new();
    let mut bought = HashMap::default();
    for purchase in &seating.purchases {
        let Berth { node, group, zone } = purchase.berth;
        let order = orders.entry(group).or_default();
        order.units += purchase.weight;
        if purchase.purpose != Purpose::Pods {
            order.purpose = order.purpose.min(purchase.purpose);
        }
        order.zones.extend(situation.templates[group].as_ref().map(|template| template.zones[zone].clone()));
        groups[group].gpu = Gpu::of(&purchase.blueprint.node);
        bought.insert(node, purchase);
    }
    let mut buyers: Vec<_> =
        seating.places.iter().filter_map(|(pod, query, node)| Some((*pod, *query, *bought.get(node)?))).collect();
    for (pod, _, purchase) in buyers.iter().filter(|(pod, ..)| pod.node().is_none() && !pod.is_phantom()) {
        orders.entry(purchase.berth.group).or_default().pods.push(PodRef::from(*pod));
    }
    standings.record(&buyers, groups, situation);
    let is_replaced = |pod: &Pod| {
        let node = pod.node().and_then(|node| situation.cluster.node_id(node));
        node.is_some_and(|node| situation.supply.replaced.contains(&node))
    };
    buyers.retain(|(pod, ..)| !is_replaced(pod));
    for (.., purchase) in buyers.iter().filter(|(pod, ..)| !pod.is_phantom()) {
        orders.entry(purchase.berth.group).or_default().purpose = Purpose::Pods;
    }
    for (group, order) in orders {
        groups[group].order(order, situation.now);
    }
    buyers.into_iter().map(|(pod, ..)| pod).collect()
}
