//! Serving every pending pod in one scan.
//!
//! Pods first take free room on nodes that are ready or coming. Then, round by round: each group says what it could
//! do for those left, the expanders pick one, its nodes are added, and the rest look for room again, which a new zone
//! or a new neighbour may have opened up.

mod balance;
mod estimate;
mod market;
mod promises;
mod trials;

use std::sync::Arc;

use rand_chacha::ChaCha8Rng;
use tideline_expanders::Remark;

pub(super) use promises::Promises;
pub(super) use trials::Trial;

use self::market::Market;
use self::trials::Standings;
use super::census::Census;
use super::demand::Pending;
use super::groups::{Group, Order};
use super::supply::{Berth, Supply};
use super::templates::Template;
use super::{Gpu, Notice, Outbox, PodRef, Unhelped};
use crate::fit::{Blueprint, Packer, Query, Sandbox};
use crate::model::{Cluster, HashMap, NodeId, Pod, Time};
use crate::settings::PlannerSettings;

/// A plan that opens new zones is made again with those zones counted from the start, at most this often.
const MOST_REPLANS: usize = 2;

/// What a scale-up reads.
#[derive(Clone, Copy)]
pub(super) struct Situation<'s, 'a> {
    pub cluster: &'a Cluster,
    pub census: &'s Census,
    pub supply: &'s Supply<'a>,
    pub templates: &'a [Option<Template>],
    pub settings: &'a PlannerSettings,
    pub now: Time,
}

/// Pending pods that the filters cannot tell apart.
struct Class<'a> {
    query: Query,
    pods: Vec<&'a Pod>,
    /// The first so many have a place.
    served: usize,
    may_buy: bool,
}

impl<'a> Class<'a> {
    fn unserved(&self) -> &[&'a Pod] {
        &self.pods[self.served..]
    }

    fn wants_nodes(&self) -> bool {
        self.may_buy && self.served < self.pods.len()
    }

    /// Whether its fit depends on where other pods are.
    fn is_topological(&self) -> bool {
        let needs = &self.pods[0].needs;
        !(needs.spread.is_empty() && needs.affinity.is_empty() && needs.anti_affinity.is_empty())
    }
}

/// One node to be bought.
#[derive(Clone, Copy)]
struct Purchase<'a> {
    berth: Berth,
    blueprint: &'a Blueprint,
    weight: u32,
    gamble: bool,
}

/// Where the pods went.
#[derive(Default)]
struct Seating<'a> {
    classes: Vec<Class<'a>>,
    packer: Packer,
    /// In the order made.
    places: Vec<(&'a Pod, Query, NodeId)>,
    purchases: Vec<Purchase<'a>>,
}

impl<'a> Seating<'a> {
    fn new(
        sandbox: &mut Sandbox<'a>,
        pending: &[(Pending<'a>, Query)],
        promises: &Promises,
        groups: &[Group],
        situation: Situation,
    ) -> Self {
        let Supply { open, coming, .. } = situation.supply;
        let nodes = open.iter().copied().chain(coming.iter().map(|berth| berth.node));
        let mut seating = Self { packer: Packer::over(nodes.collect()), ..Self::default() };
        let kept = promises.keep(sandbox, pending, coming, groups, &mut seating.places);
        let mut positions = HashMap::default();
        for (Pending { pod, may_buy }, query) in pending.iter().filter(|(pending, _)| !kept.contains(&pending.pod.uid))
        {
            let at = *positions.entry((*query, *may_buy)).or_insert_with(|| {
                seating.classes.push(Class { query: *query, pods: Vec::new(), served: 0, may_buy: *may_buy });
                seating.classes.len() - 1
            });
            seating.classes[at].pods.push(pod);
        }
        seating.fill(sandbox);
        seating
    }

    /// Places all that can be placed without buying.
    fn fill(&mut self, sandbox: &mut Sandbox<'a>) {
        loop {
            let before = self.places.len();
            for class in &mut self.classes {
                while let Some(pod) = class.unserved().first().copied() {
                    let Some(node) = self.packer.place(sandbox, pod, class.query) else { break };
                    self.places.push((pod, class.query, node));
                    class.served += 1;
                }
            }
            if self.places.len() == before {
                return;
            }
        }
    }
}

/// Leaves the pods placed in the sandbox, orders the nodes, and returns the pods that get none.
pub(super) fn scale_up<'a>(
    sandbox: &mut Sandbox<'a>,
    situation: Situation<'_, 'a>,
    (pending, trial_pods): (&[Pending<'a>], &'a [Arc<Pod>]),
    (groups, promises): (&mut [Group], &mut Promises),
    rng: &mut ChaCha8Rng,
    out: &mut Outbox,
) -> Vec<Unhelped> {
    let pending: Vec<_> = pending.iter().map(|pending| (*pending, sandbox.query(pending.pod))).collect();
    let standings = Standings::review(sandbox, groups, trial_pods, situation);
    let spreads = pending.iter().any(|(pending, _)| !pending.pod.needs.spread.is_empty());
    let mut replans = 0;
    let (mut seating, mut market) = loop {
        let (start, domains) = (sandbox.mark(), sandbox.wide_domains());
        let mut seating = Seating::new(sandbox, &pending, promises, groups, situation);
        let mut market = Market::open(groups, &standings, situation);
        while market.buy(sandbox, &mut seating, rng) {
            seating.fill(sandbox);
        }
        // The nodes will arrive together, so a zone opened last limits the skew from the first pod on.
        if !spreads || sandbox.wide_domains() == domains || replans == MOST_REPLANS {
            break (seating, market);
        }
        sandbox.revert(start);
        seating.purchases.sort_by_key(|purchase| (purchase.berth.group, purchase.berth.zone));
        seating.purchases.dedup_by_key(|purchase| (purchase.berth.group, purchase.berth.zone));
        seating.purchases.iter().for_each(|purchase| sandbox.add_domains_of(purchase.blueprint));
        replans += 1;
    };
    let unhelped = market.explain(sandbox, &seating.classes);
    if situation.settings.scale_up.enforce_min_size {
        market.top_up(sandbox, &mut seating);
    }
    let remarks: Vec<Remark> = market.into_remarks();
    remarks.into_iter().for_each(|remark| out.note(Notice::Expander(remark)));

    let berths = situation.supply.coming.iter().chain(seating.purchases.iter().map(|purchase| &purchase.berth));
    *promises = Promises::new(&seating.places, berths, groups);
    place_orders(&seating, groups, &standings, situation);
    unhelped
}

fn place_orders(seating: &Seating, groups: &mut [Group], standings: &Standings, situation: Situation) {
    let mut orders = std::collections::BTreeMap::<usize, Order>::new();
    let mut bought = HashMap::default();
    for purchase in &seating.purchases {
        let Berth { node, group, zone } = purchase.berth;
        let order = orders.entry(group).or_default();
        order.units += purchase.weight;
        order.zones.extend(situation.templates[group].as_ref().map(|template| template.zones[zone].clone()));
        groups[group].gpu = Gpu::of(&purchase.blueprint.node);
        bought.insert(node, purchase);
    }
    let buyers: Vec<_> =
        seating.places.iter().filter_map(|(pod, query, node)| Some((*pod, *query, *bought.get(node)?))).collect();
    for (pod, _, purchase) in buyers.iter().filter(|(pod, ..)| pod.node().is_none()) {
        orders.entry(purchase.berth.group).or_default().pods.push(PodRef::from(*pod));
    }
    standings.record(&buyers, groups, situation);
    for (group, order) in orders {
        groups[group].order(order, situation.now);
    }
}
