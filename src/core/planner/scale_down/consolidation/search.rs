//! The best thing to do about one node: remove it, or replace it together with a few like it by something cheaper.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::saves_enough;
use crate::model::{Name, NodeId, Pod, Resources, keys};
use crate::planner::census::{Member, State};
use crate::planner::headroom::Load;
use crate::planner::scale_down::eligibility::Candidate;
use crate::planner::scale_down::limits::ScaleDownLimits;
use crate::planner::scale_down::scan_state::Pass;
use crate::planner::scale_down::drain_penalties::DrainPenalties;
use crate::planner::scale_down::relocation::as_scheduler::{Landing, land_in_any_order, left_over};
use crate::planner::scale_up::GrowableGroup;
use crate::planner::settings::ConsolidationSettings;
use crate::planner::types::RemovalReason;
use crate::scheduler::Query;

const MAX_REPLACED_TOGETHER: usize = 4;
/// Of the replacements that are large enough on paper, how many are rehearsed.
const MAX_REHEARSED: usize = 8;

#[derive(Clone)]
pub(super) struct Prospect<'p, 'a> {
    pub candidate: Candidate<'p>,
    /// What removing it saves.
    pub price: f64,
    /// Its group's, if the priority expander is in use.
    pub priority: Option<i64>,
    movers: Vec<&'a Pod>,
}

pub(super) struct Proposal<'p, 'a> {
    pub leavers: Vec<Prospect<'p, 'a>>,
    /// Idle nodes that would otherwise be removed.
    pub spares: Vec<Prospect<'p, 'a>>,
    /// A group, and a number of nodes.
    pub purchase: Option<(usize, u32)>,
    pub before: f64,
    pub after: f64,
}

/// A group as a supplier of replacements.
struct Seller<'p, 'a> {
    group: usize,
    priority: Option<i64>,
    spares: Vec<Prospect<'p, 'a>>,
    /// With the price of a node.
    source: Option<(GrowableGroup<'a>, f64)>,
    free: Resources,
}

/// So many nodes of one seller.
#[derive(Clone, Copy)]
struct Offer {
    seller: usize,
    nodes: usize,
    cost: f64,
}

pub(super) struct Search<'s, 'p, 'a> {
    pub pass: &'s mut Pass<'p, 'a>,
    drain_penalties: &'s DrainPenalties,
    settings: &'s ConsolidationSettings,
    /// As it would be after the moves found so far, which stay in the sandbox too.
    limits: ScaleDownLimits<'p>,
    landing: Landing,
    sellers: Vec<Seller<'p, 'a>>,
    /// The least that a unit of work can be had for.
    best_rate: f64,
}

impl<'p, 'a> Prospect<'p, 'a> {
    pub fn of(pass: &Pass<'p, 'a>, at: usize, member: &'p Member) -> Option<Self> {
        let (group, candidate) = (&pass.groups[at], pass.examine(at, member).ok()?);
        candidate.check_use_is_known().ok()?;
        let price = group.saving_without(&group.cloud.instances[member.instance]);
        let price = price.filter(|_| member.state == State::Ready && !member.node.unschedulable)?;
        Some(Self { movers: pass.movers(&candidate).ok()?, candidate, price, priority: priority(pass, at) })
    }

    /// A threshold of zero says that only empty nodes are to go.
    pub fn may_be_moved(&self) -> bool {
        self.candidate.usage.threshold > 0.0 && !self.movers.is_empty()
    }

    pub fn name(&self) -> &Name {
        &self.candidate.member.node.name
    }

    /// Whether one replacement is likely to suit the pods of both.
    fn goes_with(&self, other: &Self) -> bool {
        let [one, other] = [self, other].map(|it| {
            let node = &it.candidate.member.node;
            (node.labels.get(keys::ZONE), Vec::from_iter(node.taints.iter().filter(|taint| taint.blocks_scheduling())))
        });
        one == other
    }
}

fn priority(pass: &Pass, group: usize) -> Option<i64> {
    let priorities = pass.context.cluster.priorities.as_ref()?.as_ref().ok()?;
    priorities.of(&pass.groups[group].name).filter(|_| pass.context.settings.scale_up.expanders.uses_priorities())
}

impl<'s, 'p, 'a> Search<'s, 'p, 'a> {
    pub fn new(
        pass: &'s mut Pass<'p, 'a>,
        mut spares: Vec<Prospect<'p, 'a>>,
        drain_penalties: &'s DrainPenalties,
        settings: &'s ConsolidationSettings,
    ) -> Self {
        let seller = |group: usize| {
            let spares: Vec<_> = spares.extract_if(.., |spare| spare.candidate.group == group).collect();
            let source =
                pass.replacements.growable_group(group).ok().cloned().zip(pass.groups[group].price_of_next_node());
            let free = match (spares.first(), &source) {
                (Some(spare), _) => pass.sandbox.free(spare.candidate.member.id).clone(),
                (None, source) => source.as_ref()?.0.shape.template_nodes[0].free(),
            };
            Some(Seller { group, priority: priority(pass, group), spares, source, free })
        };
        let sellers: Vec<_> =
            (0..pass.groups.len()).filter(|group| !pass.is_refreshing(*group)).filter_map(seller).collect();
        let rates = sellers.iter().filter_map(|seller| Some(seller.source.as_ref()?.1 / seller.free.size().work()));
        let best_rate = rates.filter(|rate| (0.0..f64::INFINITY).contains(rate)).reduce(f64::min).unwrap_or(0.0);
        let landing = Landing::over(pass.sandbox, pass.context.supply.schedulable.iter().copied());
        Self { limits: pass.limits.clone(), pass, drain_penalties, settings, landing, sellers, best_rate }
    }

    /// What it costs beyond the best price for its work, for each eviction that moving it takes.
    pub fn promise(&self, prospect: &Prospect) -> f64 {
        let work: f64 = prospect.movers.iter().map(|pod| pod.needs.requests.size().work()).sum();
        (prospect.price - work * self.best_rate) / prospect.movers.len().max(1) as f64
    }

    /// The move that saves the most for each eviction. The partners that it takes along leave `others`.
    pub fn best_move(
        &mut self,
        anchor: Prospect<'p, 'a>,
        others: &mut Vec<Prospect<'p, 'a>>,
    ) -> Option<Proposal<'p, 'a>> {
        let partners = others.iter().rev().filter(|other| anchor.goes_with(other)).take(MAX_REPLACED_TOGETHER - 1);
        let batch: Vec<_> = [&anchor].into_iter().chain(partners).cloned().collect();
        let mut best = None::<(f64, usize)>;
        for size in 1..=batch.len() {
            let (start, leavers) = (self.pass.sandbox.mark(), &batch[..size]);
            let found = self.rehearse(leavers);
            self.pass.sandbox.revert(start);
            let Some(offer) = found else { continue };
            let saving = leavers.iter().map(|it| it.price).sum::<f64>() - offer.map_or(0.0, |offer| offer.cost);
            let merit = saving / leavers.iter().map(|it| it.movers.len()).sum::<usize>() as f64;
            if best.is_none_or(|(most, _)| merit > most * 1.001) {
                best = Some((merit, size));
            }
            if offer.is_none() {
                break;
            }
        }
        let leavers = batch[..best?.1].to_vec();
        let offer = self.rehearse(&leavers)?;
        others.retain(|other| !leavers.iter().any(|it| it.name() == other.name()));
        Some(self.accept(leavers, offer))
    }

    fn accept(&mut self, leavers: Vec<Prospect<'p, 'a>>, offer: Option<Offer>) -> Proposal<'p, 'a> {
        leavers.iter().for_each(|it| self.limits.take(&it.candidate));
        let before = leavers.iter().map(|it| it.price).sum();
        let Some(offer) = offer else {
            return Proposal { leavers, spares: Vec::new(), purchase: None, before, after: 0.0 };
        };
        self.loads(offer).iter().for_each(|load| self.limits.headroom.add(load));
        let seller = &mut self.sellers[offer.seller];
        let spares: Vec<_> = seller.spares.drain(..offer.nodes.min(seller.spares.len())).collect();
        let bought = offer.nodes - spares.len();
        if let Some((source, _)) = &mut seller.source {
            (0..bought).for_each(|_| source.give(source.next_zones()[0]));
        }
        let purchase = (bought > 0).then_some((seller.group, bought as u32));
        Proposal { leavers, spares, purchase, before, after: offer.cost }
    }

    /// Makes the move in the sandbox, with the replacement that it needs, if any. The caller reverts it.
    fn rehearse(&mut self, leavers: &[Prospect<'p, 'a>]) -> Option<Option<Offer>> {
        let candidates: Vec<_> = leavers.iter().map(|it| &it.candidate).collect();
        if !self.limits.lets_go_together(&candidates) || !self.is_within_budget(leavers) {
            return None;
        }
        let sandbox = &mut *self.pass.sandbox;
        let mut pods = Vec::new();
        for Prospect { candidate, movers, .. } in leavers {
            let (node, first) = (candidate.member.id, pods.len());
            pods.extend(movers.iter().chain(sandbox.added_pods(node)).filter(|pod| pod.deleted.is_none()).copied());
            pods[first..].iter().for_each(|pod| sandbox.remove_pod(pod, node));
            sandbox.close(node);
        }
        let workload = |pod: &'a Pod| (pod.namespace(), pod.traits.owner.as_ref().map(|owner| &owner.name));
        let one_of_each: BTreeMap<_, _> = pods.iter().map(|pod| (workload(pod), *pod)).collect();
        pods.extend(
            one_of_each
                .into_values()
                .flat_map(|pod| std::iter::repeat_n(pod, self.drain_penalties.spares(pod) as usize)),
        );

        let outlets = self.landing.outlets(sandbox, &pods);
        let left = left_over(sandbox, &pods, &outlets);
        let (before, loads) =
            (leavers.iter().map(|it| it.price).sum(), Vec::from_iter(candidates.iter().map(|it| it.load)));
        if left.is_empty()
            && saves_enough(self.settings, before, 0.0)
            && self.limits.headroom.holds_without(&loads, &[])
            && land_in_any_order(sandbox, &pods, &outlets).is_ok()
        {
            return Some(None);
        }
        let mut offers = self.offers(leavers, &left, before);
        offers.retain(|offer| self.limits.headroom.holds_without(&loads, &self.loads(*offer)));
        offers.into_iter().take(MAX_REHEARSED).find(|offer| self.lands_with(*offer, &pods, &outlets)).map(Some)
    }

    /// A party that is too large for a budget would keep its members from going one by one.
    fn is_within_budget(&self, leavers: &[Prospect]) -> bool {
        let evictions = leavers.iter().map(|it| self.pass.evictions(&it.candidate)).sum();
        leavers.len() == 1 || self.pass.budgets.check(RemovalReason::Consolidated, leavers.len(), evictions).is_ok()
    }

    /// Those that could hold the pods that are `left` and would save enough, the most preferred first.
    fn offers(&mut self, leavers: &[Prospect], left: &[&'a Pod], before: f64) -> Vec<Offer> {
        let (mut wanted, mut offers) = (Resources::default(), Vec::new());
        left.iter().for_each(|pod| wanted.add(&pod.needs.requests));
        let mut queries: Vec<_> = left.iter().map(|pod| self.pass.sandbox.query(pod)).collect();
        queries.dedup();
        for (at, seller) in self.sellers.iter().enumerate() {
            let is_eligible =
                leavers.iter().all(|it| it.candidate.group != seller.group && it.priority <= seller.priority);
            let needed = |(name, amount): (Name, i64)| {
                let free = u64::try_from(seller.free.get(&name)).ok().filter(|free| *free > 0)?;
                Some(amount.unsigned_abs().div_ceil(free) as usize)
            };
            let Some(fewest) = wanted.iter().map(needed).try_fold(1, |most, nodes| Some(nodes?.max(most))) else {
                continue;
            };
            let offer = |nodes: usize| {
                let cost = seller.cost(nodes, self.pass).filter(|cost| saves_enough(self.settings, before, *cost))?;
                Some(Offer { seller: at, nodes, cost })
            };
            let found: Vec<_> = (fewest..=fewest + 1).filter(|_| is_eligible).filter_map(offer).collect();
            if !found.is_empty() && seller.admits(&queries, self.pass) {
                offers.extend(found);
            }
        }
        offers.sort_by_key(|offer| {
            (Reverse(self.sellers[offer.seller].priority), (offer.cost * 1e6) as i64, offer.nodes)
        });
        offers
    }

    fn loads(&self, offer: Offer) -> Vec<Load> {
        let seller = &self.sellers[offer.seller];
        let new =
            seller.source.iter().map(|(source, _)| Load::of_new(seller.group, &source.shape.template_nodes[0])).cycle();
        seller.spares.iter().map(|spare| spare.candidate.load).chain(new).take(offer.nodes).collect()
    }

    fn lands_with(&mut self, offer: Offer, pods: &[&'a Pod], outlets: &[NodeId]) -> bool {
        let (sandbox, seller) = (&mut *self.pass.sandbox, &self.sellers[offer.seller]);
        let (start, mut outlets) = (sandbox.mark(), outlets.to_vec());
        for spare in seller.spares.iter().take(offer.nodes) {
            sandbox.reopen(spare.candidate.member.id);
            outlets.push(spare.candidate.member.id);
        }
        if let Some(mut source) = seller.source.as_ref().map(|(source, _)| source.clone()) {
            for _ in seller.spares.len()..offer.nodes {
                let zone = source.next_zones()[0];
                source.give(zone);
                outlets.push(sandbox.add_node(&source.shape.template_nodes[zone]));
            }
        }
        let landed = land_in_any_order(sandbox, pods, &outlets).is_ok();
        if !landed {
            sandbox.revert(start);
        }
        landed
    }
}

impl<'a> Seller<'_, 'a> {
    /// `None` if it cannot give so many.
    fn cost(&self, nodes: usize, pass: &Pass) -> Option<f64> {
        let of_spares: f64 = self.spares.iter().take(nodes).map(|spare| spare.price).sum();
        match u32::try_from(nodes.saturating_sub(self.spares.len())).ok().filter(|bought| *bought < 1000)? {
            0 => Some(of_spares),
            bought => {
                let (_, price) =
                    self.source.as_ref().filter(|(source, _)| pass.replacements.can_add(source, bought))?;
                Some(of_spares + price * f64::from(bought))
            }
        }
    }

    /// Whether its labels, taints and size suit each of these.
    fn admits(&self, queries: &[Query], pass: &mut Pass<'_, 'a>) -> bool {
        let sandbox = &mut *pass.sandbox;
        let start = sandbox.mark();
        let node = match (self.spares.first(), &self.source) {
            (Some(spare), _) => spare.candidate.member.id,
            (None, Some((source, _))) => sandbox.add_node(&source.shape.template_nodes[source.next_zones()[0]]),
            (None, None) => return false,
        };
        sandbox.reopen(node);
        let admits = queries
            .iter()
            .all(|query| !sandbox.check(*query, node).is_err_and(|filter_failure| filter_failure.is_lasting()));
        sandbox.revert(start);
        admits
    }
}
