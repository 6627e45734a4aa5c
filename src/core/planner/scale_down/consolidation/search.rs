//! Finds the best move for one node: remove it, or replace it and a few similar nodes with something cheaper.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::eviction_price::{Appraiser, NewRoom};
use super::priced_node::PricedNode;
use super::replacement_group::{Growth, ReplacementGroup};
use super::saves_enough;
use crate::model::{NodeId, Pod, Resources};
use crate::planner::headroom::Load;
use crate::planner::scale_down::drain_penalties::DrainPenalties;
use crate::planner::scale_down::limits::ScaleDownLimits;
use crate::planner::scale_down::relocation::as_scheduler::{RankedNodes, schedule_in_both_orders, unschedulable_pods};
use crate::planner::scale_down::scan_state::ScanState;
use crate::planner::settings::ConsolidationSettings;
use crate::planner::types::{Appraisal, RemovalReason};

const MAX_REPLACED_TOGETHER: usize = 4;
/// Of the replacements whose resources add up to enough, only this many are simulated.
const MAX_SIMULATED_REPLACEMENTS: usize = 8;
/// A replacement is expected to hold at least this share of the pods' work. Gaps on other nodes may hold the rest.
const SHARE_FOR_A_REPLACEMENT: f64 = 0.7;

/// A worthwhile move that has not begun.
pub(super) struct Proposal<'p, 'a> {
    pub removed: Vec<PricedNode<'p, 'a>>,
    /// The idle nodes that receive pods, and would otherwise be removed.
    pub reused: Vec<PricedNode<'p, 'a>>,
    /// The index of the group that has to grow, and by how many nodes.
    pub new_nodes: Option<(usize, u32)>,
    /// The hourly cost of the removed nodes.
    pub before: f64,
    /// The hourly cost of the reused and new nodes.
    pub after: f64,
    /// This is `None` without `--eviction-price`.
    pub appraisal: Option<Appraisal>,
}

/// A number of nodes from one group, idle or new, that could take the pods of the removed nodes.
#[derive(Clone, Copy)]
struct Replacement {
    /// An index into [`Search::replacement_groups`].
    group: usize,
    nodes: usize,
    cost: f64,
}

/// A way to make room for the pods of the removed nodes.
struct Solution {
    /// This is `None` if the nodes that stay have room for them all.
    replacement: Option<Replacement>,
}

/// One search. Each move that it finds stays in the sandbox, so that all of them can be made together.
pub(super) struct Search<'s, 'p, 'a> {
    pub scan: &'s mut ScanState<'p, 'a>,
    drain_penalties: &'s DrainPenalties,
    settings: &'s ConsolidationSettings,
    /// The limits as they would be after the moves found so far.
    limits: ScaleDownLimits<'p>,
    ranked_nodes: RankedNodes,
    replacement_groups: Vec<ReplacementGroup<'p, 'a>>,
    /// The lowest price at which any group adds room for a unit of work.
    best_rate: f64,
    /// This is `None` while evictions are taken to be free.
    appraiser: Option<Appraiser>,
}

impl<'s, 'p, 'a> Search<'s, 'p, 'a> {
    pub fn new(
        scan: &'s mut ScanState<'p, 'a>,
        mut idle: Vec<PricedNode<'p, 'a>>,
        drain_penalties: &'s DrainPenalties,
        settings: &'s ConsolidationSettings,
    ) -> Self {
        let mut replacement_groups = Vec::new();
        for group in (0..scan.groups.len()).filter(|group| !scan.is_refreshing(*group)) {
            let idle_in_group = idle.extract_if(.., |node| node.candidate.group == group).collect();
            replacement_groups.extend(ReplacementGroup::new(scan, group, idle_in_group));
        }
        let rates = replacement_groups.iter().filter_map(ReplacementGroup::price_per_work);
        let best_rate = rates.filter(|rate| (0.0..f64::INFINITY).contains(rate)).reduce(f64::min).unwrap_or(0.0);
        let ranked_nodes = RankedNodes::over(scan.sandbox, scan.context.supply.schedulable.iter().copied());
        Self {
            limits: scan.limits.clone(),
            appraiser: settings.eviction_price.map(|price| Appraiser::new(price, scan)),
            scan,
            drain_penalties,
            settings,
            ranked_nodes,
            replacement_groups,
            best_rate,
        }
    }

    /// What the node costs beyond the best price for its pods' work, divided by the number of pods to move.
    pub fn excess_cost_per_eviction(&self, node: &PricedNode) -> f64 {
        (node.price - work_of(node) * self.best_rate) / node.pods_to_move.len().max(1) as f64
    }

    /// Finds the move of `anchor` that saves the most per eviction. Any other nodes that it removes are taken out of
    /// `others`.
    pub fn best_move(
        &mut self,
        anchor: PricedNode<'p, 'a>,
        others: &mut Vec<PricedNode<'p, 'a>>,
    ) -> Option<Proposal<'p, 'a>> {
        let similar = others.iter().rev().filter(|other| anchor.is_similar_to(other)).take(MAX_REPLACED_TOGETHER - 1);
        let batch: Vec<_> = [&anchor].into_iter().chain(similar).cloned().collect();
        let removed = batch[..self.best_batch_size(&batch)?].to_vec();
        let Solution { replacement } = self.simulate(&removed)?;
        others.retain(|other| !removed.iter().any(|node| node.name() == other.name()));
        Some(self.accept(removed, replacement))
    }

    /// Appraises the move that the search would make for this node alone if evictions were free. The sandbox is left as
    /// it was.
    pub fn appraise_unpriced_move(&mut self, node: PricedNode<'p, 'a>) -> Option<Appraisal> {
        let appraiser = self.appraiser.take()?;
        let removed = [node];
        let start = self.scan.sandbox.mark();
        let solution = self.simulate(&removed);
        self.scan.sandbox.revert(start);
        self.appraiser = Some(appraiser);
        self.appraise(&removed, solution?.replacement)
    }

    fn appraise(&self, removed: &[PricedNode], replacement: Option<Replacement>) -> Option<Appraisal> {
        let new_room = replacement.map(|Replacement { group, nodes, cost }| {
            let group = &self.replacement_groups[group];
            NewRoom { group: &self.scan.groups[group.group].name, nodes, room: &group.free, cost }
        });
        Some(self.appraiser.as_ref()?.appraise(removed, new_room, self.scan))
    }

    fn is_worth_its_evictions(&self, removed: &[PricedNode], replacement: Option<Replacement>) -> bool {
        self.appraise(removed, replacement).is_none_or(|appraisal| appraisal.is_worthwhile())
    }

    /// Returns how many nodes from the start of `batch` it is best to remove. The sandbox is left as it was.
    fn best_batch_size(&mut self, batch: &[PricedNode<'p, 'a>]) -> Option<usize> {
        let mut best = None::<(f64, usize)>;
        for size in 1..=batch.len() {
            let removed = &batch[..size];
            let start = self.scan.sandbox.mark();
            let solution = self.simulate(removed);
            self.scan.sandbox.revert(start);
            let Some(Solution { replacement }) = solution else { continue };
            let saving = total_price(removed) - replacement.map_or(0.0, |replacement| replacement.cost);
            let per_eviction = saving / removed.iter().map(|node| node.pods_to_move.len()).sum::<usize>() as f64;
            if best.is_none_or(|(highest, _)| per_eviction > highest * 1.001) {
                best = Some((per_eviction, size));
            }
            if replacement.is_none() {
                break;
            }
        }
        best.map(|(_, size)| size)
    }

    /// Counts a move against the limits and its replacement group, so that later moves cannot use the same nodes.
    fn accept(&mut self, removed: Vec<PricedNode<'p, 'a>>, replacement: Option<Replacement>) -> Proposal<'p, 'a> {
        for node in &removed {
            self.limits.take(&node.candidate);
        }
        let before = total_price(&removed);
        let appraisal = self.appraise(&removed, replacement);
        let Some(replacement) = replacement else {
            return Proposal { removed, reused: Vec::new(), new_nodes: None, before, after: 0.0, appraisal };
        };
        for load in self.loads(replacement) {
            self.limits.headroom.add(&load);
        }
        let group = &mut self.replacement_groups[replacement.group];
        let reused: Vec<_> = group.idle.drain(..replacement.nodes.min(group.idle.len())).collect();
        let new_count = replacement.nodes - reused.len();
        if let Some(Growth { growable, .. }) = &mut group.growth {
            for _ in 0..new_count {
                growable.count_new_node(growable.next_zones()[0]);
            }
        }
        let new_nodes = (new_count > 0).then_some((group.group, new_count as u32));
        Proposal { removed, reused, new_nodes, before, after: replacement.cost, appraisal }
    }

    /// Removes the nodes in the sandbox, and adds a replacement if their pods need one. Returns `None` if no solution
    /// works and saves enough. The caller reverts the sandbox.
    fn simulate(&mut self, removed: &[PricedNode<'p, 'a>]) -> Option<Solution> {
        let candidates: Vec<_> = removed.iter().map(|node| &node.candidate).collect();
        if !self.limits.allow_removing_all(&candidates) || !self.is_within_budget(removed) {
            return None;
        }
        let least_cost = removed.iter().map(work_of).sum::<f64>() * self.best_rate * SHARE_FOR_A_REPLACEMENT;
        if self.appraiser.as_ref().is_some_and(|appraiser| !appraiser.may_be_worthwhile(removed, least_cost, self.scan))
        {
            return None;
        }
        let pods = self.empty_nodes(removed);
        let sandbox = &mut *self.scan.sandbox;
        let destinations = self.ranked_nodes.destinations(sandbox, &pods);
        let without_room = unschedulable_pods(sandbox, &pods, &destinations);
        let before = total_price(removed);
        let loads = Vec::from_iter(candidates.iter().map(|candidate| candidate.load));
        // If all the pods fit elsewhere, a replacement would stay empty, so it cannot make the move worthwhile.
        if without_room.is_empty() && !self.is_worth_its_evictions(removed, None) {
            return None;
        }
        let sandbox = &mut *self.scan.sandbox;
        if without_room.is_empty()
            && saves_enough(self.settings, before, 0.0)
            && self.limits.headroom.check_without(&loads, &[]).is_ok()
            && schedule_in_both_orders(sandbox, &pods, &destinations).is_ok()
        {
            return Some(Solution { replacement: None });
        }
        let mut options = self.replacement_options(removed, &without_room, before);
        options.retain(|option| self.limits.headroom.check_without(&loads, &self.loads(*option)).is_ok());
        options.retain(|option| self.is_worth_its_evictions(removed, Some(*option)));
        let mut options = options.into_iter().take(MAX_SIMULATED_REPLACEMENTS);
        let replacement = options.find(|option| self.try_replacement(*option, &pods, &destinations))?;
        Some(Solution { replacement: Some(replacement) })
    }

    /// Empties and closes the nodes in the sandbox. Returns the pods that need room, with the extra copies that their
    /// drain penalties ask for.
    fn empty_nodes(&mut self, nodes: &[PricedNode<'p, 'a>]) -> Vec<&'a Pod> {
        let sandbox = &mut *self.scan.sandbox;
        let mut pods = Vec::new();
        for PricedNode { candidate, pods_to_move, .. } in nodes {
            let node = candidate.member.id;
            let first = pods.len();
            pods.extend(
                pods_to_move.iter().chain(sandbox.added_pods(node)).filter(|pod| pod.deleted.is_none()).copied(),
            );
            for pod in &pods[first..] {
                sandbox.remove_pod(pod, node);
            }
            sandbox.close(node);
        }
        let workload = |pod: &'a Pod| (pod.namespace(), pod.traits.owner.as_ref().map(|owner| &owner.name));
        let one_per_workload: BTreeMap<_, _> = pods.iter().map(|pod| (workload(pod), *pod)).collect();
        for pod in one_per_workload.into_values() {
            pods.extend(std::iter::repeat_n(pod, self.drain_penalties.extra_copies(pod) as usize));
        }
        pods
    }

    /// A batch that is too large for a disruption budget is rejected, as it would keep its nodes from going one by one.
    fn is_within_budget(&self, removed: &[PricedNode]) -> bool {
        let evictions = removed.iter().map(|node| self.scan.evictions(&node.candidate)).sum();
        removed.len() == 1 || self.scan.budgets.check(RemovalReason::Consolidated, removed.len(), evictions).is_ok()
    }

    /// Returns the replacements that could hold the pods without room and would save enough, the most preferred first.
    fn replacement_options(
        &mut self,
        removed: &[PricedNode],
        without_room: &[&'a Pod],
        before: f64,
    ) -> Vec<Replacement> {
        let mut requests = Resources::default();
        for pod in without_room {
            requests.add(&pod.needs.requests);
        }
        let mut queries: Vec<_> = without_room.iter().map(|pod| self.scan.sandbox.query(pod)).collect();
        queries.dedup();
        let mut options = Vec::new();
        for (index, group) in self.replacement_groups.iter().enumerate() {
            let is_eligible =
                removed.iter().all(|node| node.candidate.group != group.group && node.priority <= group.priority);
            if !is_eligible {
                continue;
            }
            let Some(fewest) = group.fewest_nodes_for(&requests) else { continue };
            let option_with = |nodes: usize| {
                let cost = group.cost(nodes, self.scan).filter(|cost| saves_enough(self.settings, before, *cost))?;
                Some(Replacement { group: index, nodes, cost })
            };
            let found: Vec<_> = (fewest..=fewest + 1).filter_map(option_with).collect();
            if !found.is_empty() && group.admits(&queries, self.scan) {
                options.extend(found);
            }
        }
        options.sort_by_key(|option| {
            (Reverse(self.replacement_groups[option.group].priority), (option.cost * 1e6) as i64, option.nodes)
        });
        options
    }

    fn loads(&self, replacement: Replacement) -> Vec<Load> {
        self.replacement_groups[replacement.group].loads(replacement.nodes)
    }

    /// Adds the replacement to the sandbox and places the pods. If they do not all fit, it undoes that and returns
    /// false.
    fn try_replacement(&mut self, replacement: Replacement, pods: &[&'a Pod], destinations: &[NodeId]) -> bool {
        let sandbox = &mut *self.scan.sandbox;
        let group = &self.replacement_groups[replacement.group];
        let start = sandbox.mark();
        let mut destinations = destinations.to_vec();
        for idle in group.idle.iter().take(replacement.nodes) {
            sandbox.reopen(idle.candidate.member.id);
            destinations.push(idle.candidate.member.id);
        }
        if let Some(growth) = &group.growth {
            let mut growable = growth.growable.clone();
            for _ in group.idle.len()..replacement.nodes {
                let zone = growable.next_zones()[0];
                growable.count_new_node(zone);
                destinations.push(sandbox.add_node(&growable.shape.template_nodes[zone]));
            }
        }
        let all_fit = schedule_in_both_orders(sandbox, pods, &destinations).is_ok();
        if !all_fit {
            sandbox.revert(start);
        }
        all_fit
    }
}

fn work_of(node: &PricedNode) -> f64 {
    node.pods_to_move.iter().map(|pod| pod.needs.requests.size().work()).sum()
}

fn total_price(nodes: &[PricedNode]) -> f64 {
    nodes.iter().map(|node| node.price).sum()
}
