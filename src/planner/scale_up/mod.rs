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
mod seating;
mod sequence;
mod trials;

use std::sync::Arc;

use rand_chacha::ChaCha8Rng;
use tideline_expanders::Remark;

pub(super) use promises::Promises;
pub(super) use trials::Trial;

use self::market::Market;
use self::seating::{Class, Purchase, Seating};
use self::trials::Standings;
use super::census::Census;
use super::demand::Pending;
use super::groups::{Group, Order};
use super::supply::{Berth, Supply};
use super::templates::Template;
use super::{Gpu, Notice, Outbox, PodRef, Unhelped};
use crate::fit::Sandbox;
use crate::model::{Cluster, HashMap, Pod, Time};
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
        market.serve(sandbox, &mut seating, rng);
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
