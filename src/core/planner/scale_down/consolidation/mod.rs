//! Implements `--consolidate`: finds the moves that lower the cost, and begins those that have stayed worthwhile for
//! long enough.
//!
//! Every move lowers the cost by a margin, so no series of them can lead back to where it began.

mod eviction_price;
mod priced_node;
mod replacement_group;
mod search;

use std::collections::BTreeSet;
use std::time::Duration;

use self::priced_node::PricedNode;
use self::search::{Proposal, Search};
use super::drain_penalties::DrainPenalties;
use super::moves::{Move, MoveKind, Moves};
use super::node_states::Stage;
use super::preview::LaterScaleUp;
use super::scan_state::ScanState;
use crate::model::{Name, Time};
use crate::planner::settings::ConsolidationSettings;
use crate::planner::types::{Notice, RemovalReason, UnremovableReason};

const SEARCH_INTERVAL: Duration = Duration::from_mins(1);
/// One search starts from at most this many nodes. The next search takes the others first.
const MAX_EXAMINED_NODES: usize = 100;
/// A search stops once its proposals remove this many nodes.
const MAX_PROPOSED_NODES: usize = 30;

/// The state that consolidation keeps from one search to the next.
#[derive(Clone, Default)]
pub(super) struct Consolidation {
    /// The nodes that searches have started from. It is cleared once every node has been tried.
    already_tried: BTreeSet<Name>,
    next_search: Time,
    pub last_search: Time,
    /// The idle nodes that the worthwhile moves would put to use.
    pub nodes_to_reuse: BTreeSet<Name>,
    /// The nodes of the moves that the last search found and did not begin, with what each waits for.
    waiting: Vec<(Name, UnremovableReason)>,
}

/// Whether lowering the hourly cost from `before` to `after` reaches the minimum saving.
pub(super) fn saves_enough(settings: &ConsolidationSettings, before: f64, after: f64) -> bool {
    const ROUNDING: f64 = 1e-9;
    before - after > ROUNDING && before - after + ROUNDING >= settings.min_saving.of(before)
}

/// The nodes that one search works with.
#[derive(Default)]
struct SearchNodes<'p, 'a> {
    /// The nodes that a move may remove.
    movable: Vec<PricedNode<'p, 'a>>,
    /// The nodes that would be movable if they were older. Only a dry run collects them.
    too_young: Vec<PricedNode<'p, 'a>>,
    /// The empty, unneeded nodes, which can serve as replacements.
    idle: Vec<PricedNode<'p, 'a>>,
}

impl<'p, 'a> SearchNodes<'p, 'a> {
    fn collect(scan: &ScanState<'p, 'a>, moves: &Moves, settings: &ConsolidationSettings) -> Self {
        let now = scan.context.now;
        let mut nodes = Self::default();
        for &(group, member) in &scan.staying {
            let node = &member.node;
            let priced = || PricedNode::of(scan, group, member);
            if scan.removals.involve(&node.name) || moves.involve(&node.name) || scan.is_refreshing(group) {
                continue;
            } else if scan.nodes.is_unneeded(&node.name) {
                nodes.idle.extend(priced().filter(|priced| priced.candidate.usage.is_empty));
            } else if scan.nodes.check_not_postponed(&node.name, now).is_err() {
                continue;
            } else if now >= node.created + settings.after {
                nodes.movable.extend(priced().filter(PricedNode::may_be_moved));
            } else if scan.preview.is_some() {
                nodes.too_young.extend(priced().filter(PricedNode::may_be_moved));
            }
        }
        nodes
    }
}

impl Consolidation {
    pub fn is_due(&self, now: Time) -> bool {
        now >= self.next_search
    }

    pub fn make_due(&mut self) {
        self.next_search = Time::default();
    }

    /// Forgets the moves that were found and have not begun.
    pub fn forget_moves(&mut self) {
        self.waiting.clear();
    }

    /// Reports the nodes that are worth consolidating and have to wait. If no search may run, they wait for the other
    /// changes to end.
    pub fn report_waiting(&mut self, scan: &mut ScanState, may_search: bool) {
        let mut waiting = if may_search {
            self.waiting.clone()
        } else {
            // What the last search found will be out of date once those changes have ended.
            self.forget_moves();
            let nodes = scan.nodes.select(|state| state.worth_consolidating_since);
            nodes.map(|(node, _)| (node.clone(), UnremovableReason::OtherChangesFirst)).collect()
        };
        waiting.retain(|(node, _)| scan.find(node).is_some() && !scan.removals.involve(node));
        scan.report.overdue.extend(waiting.into_iter().map(|(node, why)| (node, RemovalReason::Consolidated, why)));
    }

    /// Whether a search has looked at this node since it fell idle, and found no use for it.
    pub fn has_no_use_for(&self, node: &Name, idle_since: Time) -> bool {
        self.last_search >= idle_since && !self.nodes_to_reuse.contains(node)
    }

    /// Makes a search due no later than this.
    pub fn search_by(&mut self, time: Time) {
        self.next_search = self.next_search.min(time);
    }

    /// Searches for moves, and begins those that may begin. An unneeded node that one of them puts to use is needed
    /// again. `cooldowns` says for each group whether it is in cooldown, in which case no move begins there.
    pub fn run(
        &mut self,
        scan: &mut ScanState,
        moves: &mut Moves,
        drain_penalties: &DrainPenalties,
        cooldowns: &[bool],
        settings: &ConsolidationSettings,
    ) {
        let now = scan.context.now;
        self.next_search = now + SEARCH_INTERVAL.min(settings.after);
        // A group that the cloud is refreshing is left out of the search, and asked about again for the next one.
        let refreshing = Vec::from_iter((0..scan.groups.len()).filter(|group| scan.is_refreshing(*group)));
        let _ = scan.check_refreshes(refreshing, scan.refresh_cutoff());
        let SearchNodes { movable, too_young, idle } = SearchNodes::collect(scan, moves, settings);
        let asked_about =
            scan.report.examined.as_ref().and_then(|examined| {
                movable.iter().chain(&too_young).find(|node| *node.name() == examined.node).cloned()
            });
        let mut search = Search::new(scan, idle, drain_penalties, settings);
        let mut proposals = self.propose(&mut search, movable);
        let removed = proposals.iter().flat_map(|proposal| &proposal.removed).map(PricedNode::name);
        search.scan.nodes.set_worth_consolidating(&removed.collect(), now);
        let reused = proposals.iter().flat_map(|proposal| &proposal.reused).map(PricedNode::name);
        self.nodes_to_reuse = reused.cloned().collect();
        self.last_search = now;
        // A dry run also looks ahead to the nodes that are still too young. They have no timer, so none can begin.
        proposals.extend(Self::default().propose(&mut search, too_young));
        if let Some(node) = asked_about {
            report_best_move(&mut search, node, &proposals);
        }
        self.begin_or_hold(scan, moves, &proposals, cooldowns, settings);
    }

    /// Begins each proposal that may begin now, and records what the others wait for.
    fn begin_or_hold(
        &mut self,
        scan: &mut ScanState,
        moves: &mut Moves,
        proposals: &[Proposal],
        cooldowns: &[bool],
        settings: &ConsolidationSettings,
    ) {
        let mut held = Vec::new();
        for proposal in proposals {
            match Self::check(scan, proposal, cooldowns, settings).and_then(|()| begin(scan, moves, proposal)) {
                Ok(()) => {
                    for idle in &proposal.reused {
                        scan.nodes.entry(idle.name()).stage = Stage::Needed;
                    }
                }
                Err(why) => held.push((proposal, why)),
            }
            if let Some(preview) = &mut scan.preview {
                preview.removals.retain(|node, _| !proposal.reused.iter().any(|idle| idle.name() == node));
            }
        }
        if held.iter().any(|(_, why)| *why == UnremovableReason::RefreshUnknown) {
            self.make_due();
        }
        scan.nodes.update_all(|node, state| {
            state.worth_consolidating_since.take_if(|_| moves.involve(node));
        });
        self.waiting.clear();
        for (proposal, why) in &held {
            self.waiting.extend(proposal.removed.iter().map(|node| (node.name().clone(), why.clone())));
        }
        preview_held_moves(scan, &held);
    }

    /// Checks that a worthwhile move may begin now.
    fn check(
        scan: &mut ScanState,
        proposal: &Proposal,
        cooldowns: &[bool],
        settings: &ConsolidationSettings,
    ) -> Result<(), UnremovableReason> {
        let candidates = || proposal.removed.iter().map(|node| &node.candidate);
        // This is asked in every search, so that the answer is there by the time that it is needed.
        let involved = proposal.removed.iter().chain(&proposal.reused).map(|node| node.candidate.group);
        let involved = involved.chain(proposal.new_nodes.map(|(group, _)| group));
        let refresh = scan.check_refreshes(involved, scan.refresh_cutoff() - SEARCH_INTERVAL);

        let evictions = candidates().map(|candidate| scan.evictions(candidate)).sum();
        scan.budgets.check(RemovalReason::Consolidated, proposal.removed.len(), evictions)?;
        let nodes = candidates().map(|candidate| &candidate.member.node);
        let since = nodes
            .map(|node| scan.nodes.worth_consolidating_since(&node.name).unwrap_or(node.created + settings.after))
            .max();
        if let Some(until) = since.map(|since| since + settings.after).filter(|until| scan.context.now < *until) {
            return Err(UnremovableReason::NotWorthwhileLongEnough { until });
        }
        if candidates().any(|candidate| cooldowns[candidate.group]) {
            return Err(UnremovableReason::Cooldown);
        }
        if scan.cloud_view_is_stale {
            return Err(UnremovableReason::CloudViewStale);
        }
        // A node on its way may be a replacement that an earlier controller ordered. The next search finds it idle.
        if (0..scan.groups.len()).any(|group| scan.has_upcoming(group)) {
            return Err(UnremovableReason::OtherChangesFirst);
        }
        refresh
    }

    /// Finds the best move for each of the most promising nodes.
    fn propose<'p, 'a>(
        &mut self,
        search: &mut Search<'_, 'p, 'a>,
        mut remaining: Vec<PricedNode<'p, 'a>>,
    ) -> Vec<Proposal<'p, 'a>> {
        // The best nodes come last. Those that the last search proposed stay ahead, so that their timers can run out.
        remaining.sort_by_cached_key(|node| {
            let since = search.scan.nodes.worth_consolidating_since(node.name()).unwrap_or(Time::NEVER);
            let precedence = (since, self.already_tried.contains(node.name()), node.priority);
            (std::cmp::Reverse(precedence), (search.excess_cost_per_eviction(node) * 1e9) as i64, node.name().clone())
        });
        let mut proposals = Vec::new();
        let mut proposed = 0;
        for _ in 0..MAX_EXAMINED_NODES {
            if proposed >= MAX_PROPOSED_NODES {
                break;
            }
            let Some(anchor) = remaining.pop() else { break };
            self.already_tried.insert(anchor.name().clone());
            if let Some(proposal) = search.best_move(anchor, &mut remaining) {
                proposed += proposal.removed.len();
                proposals.push(proposal);
            }
        }
        if remaining.iter().all(|node| self.already_tried.contains(node.name())) {
            self.already_tried.clear();
        }
        proposals
    }
}

/// Reports the proposal that removes the node which a command asks about, or else the move that its price rules out.
fn report_best_move<'p, 'a>(search: &mut Search<'_, 'p, 'a>, node: PricedNode<'p, 'a>, proposals: &[Proposal]) {
    let proposal = proposals.iter().find(|proposal| proposal.removed.iter().any(|other| other.name() == node.name()));
    let best_move = match proposal {
        Some(proposal) => proposal.appraisal.clone(),
        None => search.appraise_unpriced_move(node),
    };
    if let Some(examined) = &mut search.scan.report.examined {
        examined.best_move = best_move;
    }
}

/// Turns a proposal into a move, and orders its new nodes.
fn begin(scan: &mut ScanState, moves: &mut Moves, proposal: &Proposal) -> Result<(), UnremovableReason> {
    let candidates: Vec<_> = proposal.removed.iter().map(|node| &node.candidate).collect();
    let moving: usize = moves.under_way().map(|other| other.nodes.len()).sum();
    if moving > 0 && moving + candidates.len() > scan.context.settings.scale_down.max_parallelism as usize {
        return Err(UnremovableReason::TooManyRemovals);
    }
    let reused_cost = proposal.reused.iter().map(|idle| idle.price).sum();
    let mut node_move = Move::new(scan, MoveKind::Consolidating { reused_cost }, &candidates);
    if let Some((group, nodes)) = proposal.new_nodes {
        node_move.order_nodes(scan, group, nodes)?;
    }
    scan.new_moves.push(Notice::Consolidating {
        nodes: node_move.nodes.clone(),
        new_nodes: node_move.order.as_ref().map(|order| (order.group.clone(), order.nodes)),
        before: proposal.before,
        after: proposal.after,
    });
    moves.begin(scan, node_move, &candidates);
    Ok(())
}

/// Records for a dry run the moves that have to wait, as far as the limits would let all their new nodes be added.
fn preview_held_moves(scan: &mut ScanState, held: &[(&Proposal, UnremovableReason)]) {
    if scan.preview.is_none() {
        return;
    }
    let mut replacements = scan.replacements.clone();
    for (proposal, why) in held {
        if let Some((group, nodes)) = proposal.new_nodes {
            let units = replacements.growable_group(group).map_or(0, |growable| growable.shape.weight * nodes);
            if !replacements.add_nodes(scan.sandbox, group, nodes) {
                continue;
            }
            if let Some(preview) = &mut scan.preview {
                preview.later_scale_ups.push(LaterScaleUp {
                    group,
                    nodes: nodes as usize,
                    units,
                    waits_for: why.clone(),
                });
            }
        }
        for PricedNode { candidate, .. } in &proposal.removed {
            scan.preview_removal(candidate.group, candidate.member, RemovalReason::Consolidated, Some(why));
        }
    }
}
