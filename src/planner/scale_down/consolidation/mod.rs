//! `--consolidate`: finding the moves that lower the bill, and making those that have stayed worthwhile for a while.
//!
//! Every move lowers the bill by a margin, so no series of them can lead back to where it began.

mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use self::search::{Proposal, Prospect, Search};
use super::moves::{Motive, Moves};
use super::pass::Pass;
use super::regrets::Regrets;
use crate::model::{Name, Time};
use crate::planner::census::{Member, State};
use crate::planner::{Notice, Reason};
use crate::settings::ConsolidationSettings;

const SEARCH_INTERVAL: Duration = Duration::from_mins(1);
/// In one search. The others have their turn in the next.
const MOST_EXAMINED: usize = 100;
const MOST_PROPOSED: usize = 30;

#[derive(Default)]
pub(super) struct Consolidation {
    /// Since when each node has been part of a worthwhile move without a break.
    pub since: BTreeMap<Name, Time>,
    passed_over: BTreeSet<Name>,
    next_search: Time,
    last_search: Time,
    /// Idle nodes that those moves would put to use.
    earmarked: BTreeSet<Name>,
}

pub(super) fn saves_enough(settings: &ConsolidationSettings, before: f64, after: f64) -> bool {
    const ROUNDING: f64 = 1e-9;
    before - after > ROUNDING && before - after + ROUNDING >= settings.min_saving.of(before)
}

impl Consolidation {
    pub fn is_due(&self, now: Time) -> bool {
        now >= self.next_search
    }

    /// Whether a search has looked at this node since it fell idle, and found no use for it.
    pub fn has_no_use_for(&self, node: &Name, idle_since: Time) -> bool {
        self.last_search >= idle_since && !self.earmarked.contains(node)
    }

    /// `unneeded` are the nodes that ordinary scale-down will remove, less those that this puts to use. No move begins
    /// in a group that is `cooling`.
    pub fn run(
        &mut self,
        pass: &mut Pass,
        (moves, regrets): (&mut Moves, &Regrets),
        unneeded: &mut BTreeMap<Name, Time>,
        cooling: &[bool],
        settings: &ConsolidationSettings,
    ) {
        let now = pass.situation.now;
        self.next_search = now + SEARCH_INTERVAL.min(settings.after);
        let (mut prospects, mut spares) = (Vec::new(), Vec::new());
        for (group, member) in pass.staying.iter().filter(|(_, member)| !pass.removals.involve(&member.node.name)) {
            if unneeded.contains_key(&member.node.name) {
                spares.extend(Prospect::of(pass, *group, member).filter(|it| it.candidate.vacant));
            } else if is_settled(pass, member, settings) && moves.is_resting(&member.node.name, now).is_none() {
                prospects.extend(Prospect::of(pass, *group, member).filter(Prospect::may_be_moved));
            }
        }
        let proposals = self.propose(Search::new(pass, spares, regrets, settings), prospects);
        let nodes = proposals.iter().flat_map(|proposal| &proposal.leavers).map(Prospect::name);
        self.since = nodes.map(|node| (node.clone(), self.since.get(node).copied().unwrap_or(now))).collect();
        let spares = proposals.iter().flat_map(|proposal| &proposal.spares).map(Prospect::name);
        (self.last_search, self.earmarked) = (now, spares.cloned().collect());

        // A node on its way may be a predecessor's replacement, which the next search will find idle.
        let mut censuses = pass.groups.iter().zip(&pass.situation.census.groups);
        if pass.cloud_view_is_stale || censuses.any(|(group, members)| members.has_upcoming(group)) {
            return;
        }
        let is_ripe = |it: &Prospect| now >= self.since[it.name()] + settings.after && !cooling[it.candidate.group];
        for proposal in proposals.iter().filter(|proposal| proposal.leavers.iter().all(is_ripe)) {
            if begin(pass, moves, proposal) {
                unneeded.retain(|node, _| !proposal.spares.iter().any(|spare| spare.name() == node));
            }
        }
        self.since.retain(|node, _| !moves.involve(node));
    }

    fn propose<'p, 'a>(
        &mut self,
        mut search: Search<'_, 'p, 'a>,
        mut left: Vec<Prospect<'p, 'a>>,
    ) -> Vec<Proposal<'p, 'a>> {
        // The best come last. Those of the last search stay ahead, so that their timers can run out.
        left.sort_by_cached_key(|it| {
            let since = self.since.get(it.name()).copied().unwrap_or(Time::NEVER);
            let turn = (since, self.passed_over.contains(it.name()), it.priority);
            (std::cmp::Reverse(turn), (search.promise(it) * 1e9) as i64, it.name().clone())
        });
        let (mut proposals, mut proposed) = (Vec::new(), 0);
        for _ in 0..MOST_EXAMINED {
            let Some(anchor) = left.pop_if(|_| proposed < MOST_PROPOSED) else { break };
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

fn is_settled(pass: &Pass, member: &Member, settings: &ConsolidationSettings) -> bool {
    member.state == State::Ready && pass.situation.now >= member.node.created + settings.after
}

/// Returns false if a limit holds it back.
fn begin(pass: &mut Pass, moves: &mut Moves, proposal: &Proposal) -> bool {
    let leavers: Vec<_> = proposal.leavers.iter().map(|it| &it.candidate).collect();
    let evictions = leavers.iter().map(|candidate| pass.evictions(candidate)).sum();
    let most = pass.situation.settings.scale_down.max_parallelism as usize;
    if pass.leeway.check(Reason::Consolidated, leavers.len(), evictions).is_err()
        || !moves.is_empty() && moves.nodes().count() + leavers.len() > most
    {
        return false;
    }
    let mut supplier = None;
    if let Some((group, nodes)) = proposal.purchase {
        let Some(source) = pass.source(group).filter(|source| pass.may_buy(source, nodes)) else { return false };
        pass.order(source, nodes);
        supplier = Some((pass.groups[group].name.clone(), nodes));
    }
    pass.out.note(Notice::Consolidating {
        nodes: proposal.leavers.iter().map(|it| it.name().clone()).collect(),
        purchase: supplier.clone(),
        before: proposal.before,
        after: proposal.after,
    });
    let spare_cost = proposal.spares.iter().map(|spare| spare.price).sum();
    moves.begin(pass, Motive::Saving { spare_cost }, &leavers, supplier);
    true
}
