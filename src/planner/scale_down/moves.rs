//! Replacing nodes: the replacement first, then one more check, and only then the removal.
//!
//! Until its removal starts, a node is only *retiring*: nothing on it is touched, and its pods hold room elsewhere as
//! pending ones do. So a move can be dropped at any time, and a successor finds the same one again.

use std::collections::BTreeMap;
use std::time::Duration;

use super::consolidation::saves_enough;
use super::eligibility::Candidate;
use super::landing::{Landing, land_in_any_order};
use super::pass::Pass;
use super::recycling::Recycling;
use super::regrets::Regrets;
use crate::model::{Cluster, HashMap, Name, NodeId, Pod, Time, Uid};
use crate::planner::census::{GroupCensus, Member};
use crate::planner::groups::{Group, Groups};
use crate::planner::removal::Removals;
use crate::planner::{FailureKind, Keep, Notice, Outbox, Reason, Safeguard};

/// Beyond the time that its replacement may take, how long a move waits for whatever holds it back.
const PATIENCE: Duration = Duration::from_mins(10);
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

pub(super) struct Move {
    reason: Reason,
    /// Those whose removal has not started.
    nodes: Vec<Name>,
    /// The group that was asked for nodes, unless scale-up buys them, and how many.
    supplier: Option<(Name, u32)>,
    /// For a consolidation that has yet to start: what the idle nodes that it puts to use cost.
    spare_cost: Option<f64>,
    begun: Time,
    deadline: Time,
    /// Nodes were on their way at the last scan, and their daemons may not have landed yet.
    was_waiting: bool,
}

enum Hold {
    Wait(Keep),
    GiveUp(Keep),
}

impl From<Keep> for Hold {
    fn from(why: Keep) -> Self {
        Self::Wait(why)
    }
}

impl Moves {
    /// Each with whether scale-up may buy for its pods.
    pub fn retiring<'m>(&'m self, cluster: &'m Cluster) -> impl Iterator<Item = (NodeId, bool)> + 'm {
        let nodes =
            self.all.iter().flat_map(|it| it.nodes.iter().map(|node| (node, it.reason != Reason::Consolidated)));
        nodes.filter_map(|(node, may_buy)| Some((cluster.node_id(node)?, may_buy)))
    }

    /// While nodes are being recycled, their pods are not planned onto others that are about to be.
    pub fn shunned<'m>(&'m self, cluster: &'m Cluster) -> impl Iterator<Item = NodeId> + 'm {
        let is_recycling = self.all.iter().any(|it| it.reason != Reason::Consolidated);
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
            let supplier =
                it.supplier.as_ref().filter(|_| it.spare_cost.is_some()).map(|(name, _)| groups.position(name));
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
                    pass.report.overdue.extend(it.nodes.iter().map(|node| (node.clone(), it.reason, why.clone())));
                    self.all.push(it);
                }
                Err(Hold::Wait(why) | Hold::GiveUp(why)) => self.give_up(it, why, pass.out),
            }
        }
        for it in &self.all {
            for (group, member) in Vec::from_iter(it.nodes.iter().filter_map(|node| pass.find(node))) {
                pass.examine(group, member).iter().for_each(|candidate| pass.reserve(candidate));
                pass.report.kept.push((member.node.name.clone(), Keep::BeingReplaced(it.reason)));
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
        let recycled = self.all.iter().filter(|it| it.reason != Reason::Consolidated).count();
        if reason != Reason::Maintenance
            && recycled >= pass.situation.settings.scale_down.max_drain_parallelism as usize
        {
            return Err(Keep::TooManyRemovals);
        }
        pass.movers(&candidate)?;
        self.recycling.check_refresh(pass, group, reason)?;
        pass.out.note(Notice::Recycling { node: member.node.name.clone(), reason });
        self.begin(pass, reason, &[&candidate], None, None);
        Ok(())
    }

    pub(super) fn begin(
        &mut self,
        pass: &mut Pass,
        reason: Reason,
        candidates: &[&Candidate],
        supplier: Option<(Name, u32)>,
        spare_cost: Option<f64>,
    ) {
        candidates.iter().for_each(|candidate| pass.reserve(candidate));
        let nodes = candidates.iter().map(|candidate| candidate.member.node.name.clone()).collect();
        let (begun, deadline) = (pass.situation.now, deadline(pass));
        self.all.push(Move { reason, nodes, supplier, spare_cost, begun, deadline, was_waiting: false });
        pass.out.rescan = true;
    }
}

fn deadline(pass: &Pass) -> Time {
    pass.situation.now + pass.situation.settings.health.max_node_provision_time + PATIENCE
}

impl Move {
    /// Starts as many of its removals as may start.
    fn advance(
        &mut self,
        pass: &mut Pass,
        seats: &HashMap<Uid, NodeId>,
        recycling: &mut Recycling,
        regrets: &mut Regrets,
    ) -> Result<(), Hold> {
        let mut leavers = Vec::new();
        for node in &self.nodes {
            let (group, member) = pass.find(node).ok_or(Hold::GiveUp(Keep::NotManaged))?;
            if self.reason != Reason::Consolidated {
                self.reason = recycling.reason(pass, group, member).ok_or(Hold::GiveUp(Keep::NoLongerDue))?;
            }
            leavers.push(pass.examine(group, member).map_err(Hold::GiveUp)?);
        }
        self.await_replacement(pass, &leavers, seats)?;
        let landed = land(pass, &leavers, seats);
        if self.reason == Reason::Consolidated {
            landed.clone().map_err(Hold::GiveUp)?;
            self.check_saving(pass, &leavers)?;
        }
        for candidate in &leavers {
            let movers = pass.movers(candidate)?;
            if self.reason != Reason::Consolidated {
                self.make_way(pass, candidate, &landed)?;
                if !movers.iter().all(|pod| pod.deleted.is_some() || seats.contains_key(&pod.uid)) {
                    landed.clone()?;
                }
                recycling.check_refresh(pass, candidate.group, self.reason)?;
            }
            pass.allowance.check(candidate)?;
            let verdict = pass.check_start(candidate, self.reason, !movers.is_empty());
            if matches!(verdict, Ok(()) | Err(Keep::TooManyRemovals)) {
                self.deadline = deadline(pass);
            }
            verdict?;
            pass.start(candidate, self.reason, &movers);
            for pod in &movers {
                pass.rules.spend(pod);
                if self.reason == Reason::Consolidated {
                    regrets.on_move(pod, pass.situation.now);
                }
            }
            self.nodes.retain(|node| *node != candidate.member.node.name);
            self.spare_cost = None;
        }
        Ok(())
    }

    fn await_replacement(
        &mut self,
        pass: &Pass,
        leavers: &[Candidate],
        seats: &HashMap<Uid, NodeId>,
    ) -> Result<(), Keep> {
        let (cluster, census, supply) = (pass.situation.cluster, pass.situation.census, pass.situation.supply);
        let is_supplying = |(group, members): (&Group, &GroupCensus)| {
            self.supplier.as_ref().is_some_and(|(name, _)| *name == group.name) && members.has_upcoming(group)
        };
        let has_no_node_yet =
            |pod: &Pod| seats.get(&pod.uid).is_some_and(|seat| supply.open.binary_search(seat).is_err());
        let mut pods = leavers.iter().flat_map(|candidate| cluster.pods_on(candidate.member.id));
        let is_waiting = match self.reason {
            Reason::Consolidated if self.spare_cost.is_none() => false,
            Reason::Consolidated => pass.groups.iter().zip(&census.groups).any(is_supplying),
            _ => pass.groups.iter().zip(&census.groups).any(is_supplying) || pods.any(has_no_node_yet),
        };
        let was_waiting = std::mem::replace(&mut self.was_waiting, is_waiting);
        let waits = (is_waiting || was_waiting) && Safeguard::ReplacementFirst.holds();
        if waits { Err(Keep::AwaitsReplacement) } else { Ok(()) }
    }

    fn check_saving(&self, pass: &Pass, leavers: &[Candidate]) -> Result<(), Hold> {
        let (Some(spare_cost), Some(settings)) = (self.spare_cost, pass.situation.settings.consolidation) else {
            return Ok(());
        };
        let price = |candidate: &Candidate| {
            let group = &pass.groups[candidate.group];
            group.saving_without(&group.cloud.instances[candidate.member.instance])
        };
        let bought = self.supplier.as_ref().map_or(Some(0.0), |(name, nodes)| {
            Some(pass.groups.iter().find(|group| group.name == *name)?.price_of_next_node()? * f64::from(*nodes))
        });
        let prices = leavers.iter().map(price).sum::<Option<f64>>().zip(bought);
        let pays = prices.is_some_and(|(before, bought)| saves_enough(&settings, before, bought + spare_cost));
        if pays { Ok(()) } else { Err(Hold::GiveUp(Keep::SavesTooLittle)) }
    }

    /// Adds a node to its own group where only that lets it go: at a minimum, outside the fullest zone, or with room
    /// for its pods that the scheduler might not find.
    fn make_way(&mut self, pass: &mut Pass, candidate: &Candidate, landed: &Result<(), Keep>) -> Result<(), Keep> {
        let (group, surges) = (&pass.groups[candidate.group], self.supplier.as_ref().map_or(0, |(_, nodes)| *nodes));
        let hindrance = pass.allowance.check(candidate).and_then(|()| pass.check_start(candidate, self.reason, false));
        let source = pass.source(candidate.group);
        let most = match hindrance {
            Err(Keep::GroupAtMinimum | Keep::ResourceMinimum(_)) => {
                group.cloud.instances[candidate.member.instance].weight
            }
            Err(Keep::ZonesWouldBeUneven) => source.as_ref().map_or(0, |source| source.zone_loads.len() as u32),
            _ => u32::from(landed.is_err()),
        };
        let Some(source) = source.filter(|_| surges < most) else { return Ok(()) };
        // One that a predecessor ordered will do.
        if !pass.situation.census.groups[candidate.group].has_upcoming(group) {
            pass.order(source, 1);
        }
        (self.supplier, self.was_waiting) = (Some((group.name.clone(), surges + 1)), true);
        Err(Keep::AwaitsReplacement)
    }
}

/// Whether the scheduler would find room for all their pods on the nodes that are ready.
fn land(pass: &mut Pass, leavers: &[Candidate], seats: &HashMap<Uid, NodeId>) -> Result<(), Keep> {
    let (cluster, supply, start) = (pass.situation.cluster, pass.situation.supply, pass.sandbox.mark());
    let on_them = leavers.iter().flat_map(|candidate| cluster.pods_on(candidate.member.id));
    let pods: Vec<_> = on_them.filter(|pod| cluster.needs_a_new_home(pod)).collect();
    pods.iter()
        .filter_map(|pod| Some((*pod, *seats.get(&pod.uid)?)))
        .for_each(|(pod, seat)| pass.sandbox.lift(pod, seat));
    let landing = Landing::over(pass.sandbox, supply.open.iter().chain(&supply.shunned).copied());
    let outlets = landing.outlets(pass.sandbox, &pods);
    let verdict = land_in_any_order(pass.sandbox, &pods, &outlets).map_err(|pod| Keep::NoRoomFor(pod.key()));
    pass.sandbox.revert(start);
    if Safeguard::ReplacementFirst.holds() { verdict } else { Ok(()) }
}
