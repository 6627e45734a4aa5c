//! Serving every pending pod in one scan.
//!
//! Pods first take free room on nodes that are ready or coming. Then, round by round: each group says what it could
//! do for those left, the expanders pick one, its nodes are added, and the rest look for room again, which a new zone
//! or a new neighbour may have opened up.

mod balance;
mod estimate;
mod explain;
mod market;
mod promises;
mod quotes;
mod trials;

use std::cmp::Reverse;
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
use crate::model::{Cluster, HashMap, HashSet, NodeId, Pod, PodTerm, Time, keys};
use crate::settings::PlannerSettings;

/// A plan that opens new zones is made again with those zones counted from the start, at most this often.
const MOST_REPLANS: usize = 2;
/// 4 GiB to a core, as in general-purpose machines.
const BYTES_PER_MILLICORE: i64 = (4 << 30) / 1000;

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
    /// It waits its turn behind pods that have less choice.
    deferred: bool,
    /// The market's lines that have been chosen for some of them.
    suppliers: Vec<usize>,
}

impl<'a> Class<'a> {
    fn unserved(&self) -> &[&'a Pod] {
        &self.pods[self.served..]
    }

    fn wants_nodes(&self) -> bool {
        self.may_buy && !self.deferred && self.served < self.pods.len()
    }

    /// How many nodes it needs if no two of its pods can share one, and otherwise none. Such pods are placed first, so
    /// that others fill the nodes that they need anyway.
    fn nodes_of_its_own(&self) -> usize {
        let needs = &self.pods[0].needs;
        let shuns_itself = |term: &Arc<PodTerm>| {
            term.topology_key == keys::HOSTNAME && term.pods.labels.matches(&self.pods[0].identity.labels)
        };
        if needs.anti_affinity.iter().any(shuns_itself) || !needs.ports.is_empty() { self.unserved().len() } else { 0 }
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
    /// Nodes expected of groups that have delivered none since they failed, each with the time of that failure.
    doubtful: HashMap<NodeId, Time>,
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
        coming.iter().for_each(|berth| seating.expect(*berth, groups, situation));
        let kept = promises.keep(sandbox, pending, situation, groups, &mut seating.places);
        let mut positions = HashMap::default();
        for (Pending { pod, may_buy }, query) in pending.iter().filter(|(pending, _)| !kept.contains(&pending.pod.uid))
        {
            let at = *positions.entry((*query, *may_buy)).or_insert_with(|| {
                let (pods, served, deferred, suppliers) = Default::default();
                seating.classes.push(Class { query: *query, pods, served, may_buy: *may_buy, deferred, suppliers });
                seating.classes.len() - 1
            });
            seating.classes[at].pods.push(pod);
        }
        // Largest first, as the nodes were bought, so that a successor without promises finds room for all.
        seating.classes.sort_by_key(|class| {
            let (pod, requests) = (class.pods[0], &class.pods[0].needs.requests);
            Reverse((
                pod.traits.priority,
                class.nodes_of_its_own(),
                requests.cpu.saturating_add(requests.memory / BYTES_PER_MILLICORE),
            ))
        });
        seating.fill(sandbox);
        seating
    }

    fn expect(&mut self, berth: Berth, groups: &[Group], situation: Situation) {
        let failed_at = groups[berth.group].standing_failure(&situation.settings.health, situation.now);
        self.doubtful.extend(failed_at.map(|at| (berth.node, at)));
    }

    /// A spread that counts on a group that has already failed it buys no more until that node has come, since nodes
    /// in the other zones would be of no use without it.
    fn hold_back(&mut self) {
        if self.doubtful.is_empty() {
            return;
        }
        let at_risk = |(pod, _, node): &&(&Pod, Query, NodeId)| {
            pod.needs.spread.iter().any(|spread| spread.term.topology_key != keys::HOSTNAME)
                && self.doubtful.get(node).is_some_and(|failed_at| pod.created <= *failed_at)
        };
        let held: HashSet<_> = self.places.iter().filter(at_risk).map(|(_, query, _)| *query).collect();
        self.classes.iter_mut().for_each(|class| class.may_buy &= !held.contains(&class.query));
    }

    /// Places all that can be placed without buying.
    fn fill(&mut self, sandbox: &mut Sandbox<'a>) {
        loop {
            let before = self.places.len();
            for class in self.classes.iter_mut().filter(|class| class.served < class.pods.len()) {
                while let Some(pod) = class.unserved().first().copied() {
                    let Some(node) = self.packer.place(sandbox, pod, class.query) else { break };
                    self.places.push((pod, class.query, node));
                    class.served += 1;
                }
            }
            if self.places.len() == before {
                return self.hold_back();
            }
        }
    }
}

/// Leaves the pods placed in the sandbox, orders the nodes, and returns the pods that get none and those that do.
pub(super) fn scale_up<'a>(
    sandbox: &mut Sandbox<'a>,
    situation: Situation<'_, 'a>,
    (pending, trial_pods): (&[Pending<'a>], &'a [Arc<Pod>]),
    (groups, promises): (&mut [Group], &mut Promises),
    rng: &mut ChaCha8Rng,
    out: &mut Outbox,
) -> (Vec<Unhelped>, Vec<&'a Pod>) {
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
        seating.purchases.retain(|purchase| !seating.doubtful.contains_key(&purchase.berth.node));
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
    *promises = Promises::new(&seating.places, berths, groups, situation.cluster);
    (unhelped, place_orders(&seating, groups, &standings, situation))
}

/// Returns the pods that they are for.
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
    buyers.into_iter().map(|(pod, ..)| pod).collect()
}
