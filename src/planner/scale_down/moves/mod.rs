//! Replacing nodes: the replacement first, then one more check, and only then the removal.
//!
//! Until its removal starts, a node is only *retiring*: nothing on it is touched, and its pods hold room elsewhere as
//! pending ones do. So a move can be dropped at any time, and a successor finds the same one again.

mod progress;

use std::collections::BTreeMap;
use std::time::Duration;

pub(super) use self::progress::Motive;
use self::progress::{Hold, Move};
use super::eligibility::Candidate;
use super::pass::Pass;
use super::recycling::Recycling;
use super::regrets::Regrets;
use crate::model::{Cluster, HashMap, Name, NodeId, Time, Uid};
use crate::planner::census::Member;
use crate::planner::groups::Groups;
use crate::planner::removal::Removals;
use crate::planner::{FailureKind, Keep, Notice, Outbox, Reason};

/// A node whose move was given up is left alone for a time that doubles between these.
const SHORTEST_REST: Duration = Duration::from_mins(10);
const LONGEST_REST: Duration = Duration::from_hours(12);

#[derive(Default)]
pub(in crate::planner) struct Moves {
    all: Vec<Move>,
    resting: BTreeMap<Name, Rest>,
    /// The nodes that were due for replacement at the last scan, each since when.
    pub(super) due: BTreeMap<Name, Time>,
    pub recycling: Recycling,
}

struct Rest {
    until: Time,
    length: Duration,
    why: Keep,
}

impl Moves {
    /// Each with whether scale-up may buy for its pods.
    pub fn retiring<'m>(&'m self, cluster: &'m Cluster) -> impl Iterator<Item = (NodeId, bool)> + 'm {
        let nodes = self.all.iter().flat_map(|it| it.nodes.iter().map(|node| (node, it.motive.is_recycling())));
        nodes.filter_map(|(node, may_buy)| Some((cluster.node_id(node)?, may_buy)))
    }

    /// While nodes are being recycled, their pods are not planned onto others that are about to be.
    pub fn shunned<'m>(&'m self, cluster: &'m Cluster) -> impl Iterator<Item = NodeId> + 'm {
        let is_recycling = self.all.iter().any(|it| it.motive.is_recycling());
        self.due.keys().filter(move |_| is_recycling).filter_map(|node| cluster.node_id(node))
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = (&Name, Time)> {
        self.all.iter().flat_map(|it| it.nodes.iter().map(|node| (node, it.begun)))
    }

    pub(super) fn involve(&self, node: &Name) -> bool {
        self.all.iter().any(|it| it.nodes.contains(node))
    }

    pub(super) fn is_resting(&self, node: &Name, now: Time) -> Option<&Keep> {
        self.resting.get(node).filter(|rest| now < rest.until).map(|rest| &rest.why)
    }

    pub(super) fn clear(&mut self) {
        self.all.clear();
    }

    /// Drops the nodes that have gone some other way, and the consolidations whose replacement has failed.
    pub fn review(&mut self, cluster: &Cluster, groups: &Groups, removals: &Removals, out: &mut Outbox) {
        self.resting.retain(|node, _| cluster.node(node).is_some());
        for mut it in std::mem::take(&mut self.all) {
            it.nodes.retain(|node| cluster.node(node).is_some() && !removals.involve(node));
            let supplier = it
                .supplier
                .as_ref()
                .filter(|_| matches!(it.motive, Motive::Saving { .. }))
                .map(|(name, _)| groups.position(name));
            let backoff = supplier.and_then(|at| groups.all[at.ok()?].backoff.as_ref());
            match backoff.filter(|backoff| backoff.failed_at >= it.begun) {
                _ if it.nodes.is_empty() => {}
                None => self.all.push(it),
                // Instances that come and never work are paid for. Asking for ones that do not come is free.
                Some(backoff) if backoff.failure.kind == FailureKind::Timeout => {
                    self.give_up(it, Keep::ReplacementFailed, out)
                }
                Some(_) => out.note(Notice::ReplacementDropped { nodes: it.nodes, why: Keep::ReplacementFailed }),
            }
        }
    }

    fn give_up(&mut self, it: Move, why: Keep, out: &mut Outbox) {
        for node in &it.nodes {
            let length = self.resting.get(node).map_or(SHORTEST_REST, |rest| (rest.length * 2).min(LONGEST_REST));
            self.resting.insert(node.clone(), Rest { until: out.now + length, length, why: why.clone() });
        }
        out.note(Notice::ReplacementDropped { nodes: it.nodes, why });
    }

    /// `seats` are where scale-up has put the retiring nodes' pods.
    pub(super) fn proceed(&mut self, pass: &mut Pass, seats: &HashMap<Uid, NodeId>, regrets: &mut Regrets) {
        let now = pass.situation.now;
        for mut it in std::mem::take(&mut self.all) {
            match it.advance(pass, seats, &mut self.recycling, regrets) {
                Ok(()) => {}
                Err(Hold::Wait(why)) if now < it.deadline => {
                    pass.report
                        .overdue
                        .extend(it.nodes.iter().map(|node| (node.clone(), it.motive.reason(), why.clone())));
                    self.all.push(it);
                }
                Err(Hold::Wait(why) | Hold::GiveUp(why)) => self.give_up(it, why, pass.out),
            }
        }
        for it in &self.all {
            for (group, member) in Vec::from_iter(it.nodes.iter().filter_map(|node| pass.find(node))) {
                pass.examine(group, member).iter().for_each(|candidate| pass.reserve(candidate));
                pass.report.kept.push((member.node.name.clone(), Keep::BeingReplaced(it.motive.reason())));
            }
        }
    }

    /// Begins to replace the nodes that are due, the oldest first, as many at a time as may be drained.
    pub(super) fn recycle(&mut self, pass: &mut Pass) {
        let reasons = pass
            .staying
            .iter()
            .filter_map(|(group, member)| Some((self.recycling.reason(pass, *group, member)?, *group, *member)));
        let mut due: Vec<_> = reasons.filter(|(.., member)| !pass.removals.involve(&member.node.name)).collect();
        due.sort_by_key(|(reason, _, member)| (std::cmp::Reverse(*reason), member.node.created, &member.node.name));
        let since = |node: &Name| (node.clone(), self.due.get(node).copied().unwrap_or(pass.situation.now));
        self.due = due.iter().map(|(.., member)| since(&member.node.name)).collect();
        due.retain(|(.., member)| !self.involve(&member.node.name));
        for (reason, group, member) in due {
            if let Err(why) = self.begin_recycling(pass, reason, (group, member)) {
                pass.report.overdue.push((member.node.name.clone(), reason, why));
            }
        }
    }

    fn begin_recycling<'p>(
        &mut self,
        pass: &mut Pass<'p, '_>,
        reason: Reason,
        (group, member): (usize, &'p Member),
    ) -> Result<(), Keep> {
        self.is_resting(&member.node.name, pass.situation.now).map_or(Ok(()), |why| Err(why.clone()))?;
        let candidate = pass.examine(group, member)?;
        pass.leeway.check(reason, 1, pass.evictions(&candidate))?;
        let recycled = self.all.iter().filter(|it| it.motive.is_recycling()).count();
        if reason != Reason::Maintenance
            && recycled >= pass.situation.settings.scale_down.max_drain_parallelism as usize
        {
            return Err(Keep::TooManyRemovals);
        }
        pass.movers(&candidate)?;
        self.recycling.check_refresh(pass, group, reason)?;
        pass.out.note(Notice::Recycling { node: member.node.name.clone(), reason });
        self.begin(pass, Motive::Due(reason), &[&candidate], None);
        Ok(())
    }

    pub(super) fn begin(
        &mut self,
        pass: &mut Pass,
        motive: Motive,
        candidates: &[&Candidate],
        supplier: Option<(Name, u32)>,
    ) {
        candidates.iter().for_each(|candidate| pass.reserve(candidate));
        let nodes = candidates.iter().map(|candidate| candidate.member.node.name.clone()).collect();
        self.all.push(Move::new(pass, motive, nodes, supplier));
        pass.out.rescan = true;
    }
}
