//! `--consolidate`: finding the moves that lower the bill, and making those that have stayed worthwhile for a while.
//!
//! Every move lowers the bill by a margin, so no series of them can lead back to where it began.

mod search;

use std::collections::BTreeSet;
use std::time::Duration;

use self::search::{Proposal, Prospect, Search};
use super::moves::{Motive, Move, Moves};
use super::node_states::Stage;
use super::preview::LaterScaleUp;
use super::scan_state::Pass;
use super::drain_penalties::DrainPenalties;
use crate::model::{Name, Time};
use crate::planner::settings::ConsolidationSettings;
use crate::planner::types::{Notice, RemovalReason, UnremovableReason};

const SEARCH_INTERVAL: Duration = Duration::from_mins(1);
/// In one search. The others have their turn in the next.
const MAX_EXAMINED: usize = 100;
const MAX_PROPOSED: usize = 30;

#[derive(Default)]
pub(super) struct Consolidation {
    passed_over: BTreeSet<Name>,
    next_search: Time,
    pub last_search: Time,
    /// The idle nodes that the worthwhile moves would put to use.
    pub earmarked: BTreeSet<Name>,
    /// The nodes of the moves that the last search found and did not begin, with what each waits for.
    waiting: Vec<(Name, UnremovableReason)>,
}

pub(super) fn saves_enough(settings: &ConsolidationSettings, before: f64, after: f64) -> bool {
    const ROUNDING: f64 = 1e-9;
    before - after > ROUNDING && before - after + ROUNDING >= settings.min_saving.of(before)
}

impl Consolidation {
    pub fn is_due(&self, now: Time) -> bool {
        now >= self.next_search
    }

    pub fn make_due(&mut self) {
        self.next_search = Time::default();
    }

    pub fn forget_moves(&mut self) {
        self.waiting.clear();
    }

    /// Reports the nodes that are worth moving and have to wait. Unless it `may_search`, they wait for that.
    pub fn report_waiting(&self, pass: &mut Pass, may_search: bool) {
        let mut waiting = if may_search {
            self.waiting.clone()
        } else {
            let nodes = pass.nodes.select(|state| state.worth_consolidating_since);
            nodes.map(|(node, _)| (node.clone(), UnremovableReason::OtherChangesFirst)).collect()
        };
        waiting.retain(|(node, _)| pass.find(node).is_some() && !pass.removals.involve(node));
        pass.report.overdue.extend(waiting.into_iter().map(|(node, why)| (node, RemovalReason::Consolidated, why)));
    }

    /// Whether a search has looked at this node since it fell idle, and found no use for it.
    pub fn has_no_use_for(&self, node: &Name, idle_since: Time) -> bool {
        self.last_search >= idle_since && !self.earmarked.contains(node)
    }

    /// Searches for moves, and begins those that may begin. An unneeded node that one of them puts to use is needed
    /// again. No move begins in a group that is `cooling`.
    pub fn run(
        &mut self,
        pass: &mut Pass,
        moves: &mut Moves,
        drain_penalties: &DrainPenalties,
        cooling: &[bool],
        settings: &ConsolidationSettings,
    ) {
        let now = pass.context.now;
        self.next_search = now + SEARCH_INTERVAL.min(settings.after);
        // A group that the cloud is refreshing is left out of the search, and asked about again for the next one.
        let refreshing = Vec::from_iter((0..pass.groups.len()).filter(|group| pass.is_refreshing(*group)));
        let _ = pass.check_refreshes(refreshing, pass.recently());
        let (mut prospects, mut young, mut spares) = (Vec::new(), Vec::new(), Vec::new());
        for &(group, member) in &pass.staying {
            let node = &member.node;
            let prospect = || Prospect::of(pass, group, member);
            if pass.removals.involve(&node.name) || moves.involve(&node.name) || pass.is_refreshing(group) {
                continue;
            } else if pass.nodes.is_unneeded(&node.name) {
                spares.extend(prospect().filter(|it| it.candidate.usage.vacant));
            } else if pass.nodes.check_not_postponed(&node.name, now).is_err() {
                continue;
            } else if now >= node.created + settings.after {
                prospects.extend(prospect().filter(Prospect::may_be_moved));
            } else if pass.outlook.is_some() {
                young.extend(prospect().filter(Prospect::may_be_moved));
            }
        }
        let mut search = Search::new(pass, spares, drain_penalties, settings);
        let mut proposals = self.propose(&mut search, prospects);
        let nodes = proposals.iter().flat_map(|proposal| &proposal.leavers).map(Prospect::name);
        search.pass.nodes.set_worth_consolidating(&nodes.collect(), now);
        let spares = proposals.iter().flat_map(|proposal| &proposal.spares).map(Prospect::name);
        (self.last_search, self.earmarked) = (now, spares.cloned().collect());
        // A dry run also looks ahead to the nodes that are still too young. They have no timer, so none can begin.
        proposals.extend(Self::default().propose(&mut search, young));

        let mut held = Vec::new();
        for proposal in &proposals {
            match Self::check(pass, proposal, cooling, settings).and_then(|()| begin(pass, moves, proposal)) {
                Ok(()) => {
                    for spare in &proposal.spares {
                        pass.nodes.entry(spare.name()).stage = Stage::Needed;
                    }
                }
                Err(why) => held.push((proposal, why)),
            }
            if let Some(outlook) = &mut pass.outlook {
                outlook.removals.retain(|node, _| !proposal.spares.iter().any(|spare| spare.name() == node));
            }
        }
        if held.iter().any(|(_, why)| *why == UnremovableReason::RefreshUnknown) {
            self.make_due();
        }
        pass.nodes.update_all(|node, state| {
            state.worth_consolidating_since.take_if(|_| moves.involve(node));
        });
        self.waiting.clear();
        for (proposal, why) in &held {
            self.waiting.extend(proposal.leavers.iter().map(|it| (it.name().clone(), why.clone())));
        }
        foresee(pass, &held);
    }

    /// What keeps a worthwhile move from beginning now.
    fn check(
        pass: &mut Pass,
        proposal: &Proposal,
        cooling: &[bool],
        settings: &ConsolidationSettings,
    ) -> Result<(), UnremovableReason> {
        let leavers = || proposal.leavers.iter().map(|it| &it.candidate);
        // This is asked in every search, so that the answer is there by the time that it is needed.
        let involved = proposal.leavers.iter().chain(&proposal.spares).map(|it| it.candidate.group);
        let involved = involved.chain(proposal.purchase.map(|(group, _)| group));
        let refresh = pass.check_refreshes(involved, pass.recently() - SEARCH_INTERVAL);

        let evictions = leavers().map(|candidate| pass.evictions(candidate)).sum();
        pass.budgets.check(RemovalReason::Consolidated, proposal.leavers.len(), evictions)?;
        let nodes = leavers().map(|candidate| &candidate.member.node);
        let since = nodes
            .map(|node| pass.nodes.worth_consolidating_since(&node.name).unwrap_or(node.created + settings.after))
            .max();
        if let Some(until) = since.map(|since| since + settings.after).filter(|until| pass.context.now < *until) {
            return Err(UnremovableReason::NotWorthwhileLongEnough { until });
        }
        if leavers().any(|candidate| cooling[candidate.group]) {
            return Err(UnremovableReason::Cooldown);
        }
        if pass.cloud_view_is_stale {
            return Err(UnremovableReason::CloudViewStale);
        }
        // A node on its way may be a predecessor's replacement, which the next search will find idle.
        let mut censuses = pass.groups.iter().zip(&pass.context.census.groups);
        if censuses.any(|(group, members)| members.has_upcoming(group)) {
            return Err(UnremovableReason::OtherChangesFirst);
        }
        refresh
    }

    fn propose<'p, 'a>(
        &mut self,
        search: &mut Search<'_, 'p, 'a>,
        mut left: Vec<Prospect<'p, 'a>>,
    ) -> Vec<Proposal<'p, 'a>> {
        // The best come last. Those of the last search stay ahead, so that their timers can run out.
        left.sort_by_cached_key(|it| {
            let since = search.pass.nodes.worth_consolidating_since(it.name()).unwrap_or(Time::NEVER);
            let turn = (since, self.passed_over.contains(it.name()), it.priority);
            (std::cmp::Reverse(turn), (search.promise(it) * 1e9) as i64, it.name().clone())
        });
        let (mut proposals, mut proposed) = (Vec::new(), 0);
        for _ in 0..MAX_EXAMINED {
            let Some(anchor) = left.pop_if(|_| proposed < MAX_PROPOSED) else { break };
            self.passed_over.insert(anchor.name().clone());
            if let Some(proposal) = search.best_move(anchor, &mut left) {
                proposed += proposal.leavers.len();
                proposals.push(proposal);
            }
        }
        if left.iter().all(|it| self.passed_over.contains(it.name())) {
            self.passed_over.clear();
        }
        proposals
    }
}

fn begin(pass: &mut Pass, moves: &mut Moves, proposal: &Proposal) -> Result<(), UnremovableReason> {
    let leavers: Vec<_> = proposal.leavers.iter().map(|it| &it.candidate).collect();
    let moving: usize = moves.under_way().map(|it| it.nodes.len()).sum();
    if moving > 0 && moving + leavers.len() > pass.context.settings.scale_down.max_parallelism as usize {
        return Err(UnremovableReason::TooManyRemovals);
    }
    let spare_cost = proposal.spares.iter().map(|spare| spare.price).sum();
    let mut it = Move::new(pass, Motive::Saving { spare_cost }, &leavers);
    if let Some((group, nodes)) = proposal.purchase {
        it.buy(pass, group, nodes)?;
    }
    pass.new_moves.push(Notice::Consolidating {
        nodes: it.nodes.clone(),
        purchase: it.supplier.as_ref().map(|supplier| (supplier.group.clone(), supplier.nodes)),
        before: proposal.before,
        after: proposal.after,
    });
    moves.begin(pass, it, &leavers);
    Ok(())
}

/// Tells a dry run of the moves that have to wait, as far as the limits would let their replacements be bought together.
fn foresee(pass: &mut Pass, held: &[(&Proposal, UnremovableReason)]) {
    let Some(mut later) = pass.outlook.as_ref().map(|_| pass.replacements.clone()) else { return };
    for (proposal, why) in held {
        if let Some((group, nodes)) = proposal.purchase {
            let units = later.growable_group(group).map_or(0, |source| source.shape.weight * nodes);
            let Some(outlook) = pass.outlook.as_mut().filter(|_| later.add_nodes(pass.sandbox, group, nodes)) else {
                continue;
            };
            outlook.purchases.push(LaterScaleUp { group, nodes: nodes as usize, units, waits_for: why.clone() });
        }
        for Prospect { candidate, .. } in &proposal.leavers {
            pass.foresee(candidate.group, candidate.member, RemovalReason::Consolidated, Some(why));
        }
    }
}
