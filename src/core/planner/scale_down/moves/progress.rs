//! One move, from its order to the start of its last removal.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{HashMap, Name, NodeId, Pod, Time, Uid};
use crate::planner::safeguard::Safeguard;
use crate::planner::scale_down::consolidation::saves_enough;
use crate::planner::scale_down::eligibility::Candidate;
use crate::planner::scale_down::scan_state::Pass;
use crate::planner::scale_down::recycling::Recycling;
use crate::planner::scale_down::drain_penalties::DrainPenalties;
use crate::planner::scale_down::relocation::as_scheduler::{Landing, land_in_any_order};
use crate::planner::types::{BlockingPodReason, RemovalReason, UnremovableReason};

/// Beyond the time that its replacement may take, how long a move may last.
const PATIENCE: Duration = Duration::from_mins(10);
/// How long a stalled move holds its room, after the last drain that it may be waiting for has ended.
const MAX_STALL: Duration = Duration::from_mins(3);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::planner::scale_down) struct Move {
    pub motive: Motive,
    /// Those whose removal has not started.
    pub nodes: Vec<Name>,
    /// `None` if it has ordered nothing itself, and scale-up buys whatever its pods need.
    pub supplier: Option<Supplier>,
    pub begun: Time,
    deadline: Time,
    /// Nodes were on their way at the last scan, and their daemons may not have landed yet.
    was_waiting: bool,
    /// When it began, or its replacement came. What the cloud said about a refresh before that does not count.
    ready_since: Time,
    /// Since when it has waited for something other than its replacement or its turn.
    hindered_since: Option<Time>,
    /// That has lasted for more than one scan.
    pub is_stalled: bool,
}

/// The group that a move has asked for nodes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::planner::scale_down) struct Supplier {
    pub group: Name,
    pub nodes: u32,
    pub asked: Time,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(in crate::planner::scale_down) enum Motive {
    /// A consolidation that has yet to start, with what the idle nodes that it puts to use cost.
    Saving { spare_cost: f64 },
    /// One that has lost its first node, and is finished whatever it saves.
    Finishing,
    /// One node is recycled.
    Due(RemovalReason),
}

pub(super) enum Hold {
    Wait(UnremovableReason),
    GiveUp(UnremovableReason),
}

/// A move does not wait for what is unlikely to pass by itself.
impl From<UnremovableReason> for Hold {
    fn from(why: UnremovableReason) -> Self {
        match why {
            UnremovableReason::Blocked(_, BlockingPodReason::Budget(_) | BlockingPodReason::BudgetSetAside(_)) => {
                Self::Wait(why)
            }
            UnremovableReason::Blocked(..)
            | UnremovableReason::NoRoomFor(_)
            | UnremovableReason::CannotGrow { .. }
            | UnremovableReason::InstanceRefresh => Self::GiveUp(why),
            _ => Self::Wait(why),
        }
    }
}

impl Motive {
    pub fn reason(self) -> RemovalReason {
        match self {
            Self::Saving { .. } | Self::Finishing => RemovalReason::Consolidated,
            Self::Due(reason) => reason,
        }
    }

    pub fn is_recycling(self) -> bool {
        matches!(self, Self::Due(_))
    }
}

fn deadline(pass: &Pass) -> Time {
    pass.context.now + pass.context.settings.health.max_node_provision_time + PATIENCE
}

impl Move {
    pub fn new(pass: &Pass, motive: Motive, leavers: &[&Candidate]) -> Self {
        Self {
            motive,
            nodes: leavers.iter().map(|candidate| candidate.member.node.name.clone()).collect(),
            supplier: None,
            begun: pass.context.now,
            deadline: deadline(pass),
            was_waiting: false,
            ready_since: pass.context.now,
            hindered_since: None,
            is_stalled: false,
        }
    }

    /// Orders so many more nodes for this move.
    pub fn buy(&mut self, pass: &mut Pass, group: usize, nodes: u32) -> Result<(), UnremovableReason> {
        pass.buy(group, nodes)?;
        self.rely_on(pass, group, nodes);
        Ok(())
    }

    fn rely_on(&mut self, pass: &Pass, group: usize, more_nodes: u32) {
        let (group, nodes) = (pass.groups[group].name.clone(), self.nodes_bought().saturating_add(more_nodes));
        self.supplier = Some(Supplier { group, nodes, asked: pass.context.now });
    }

    fn nodes_bought(&self) -> u32 {
        self.supplier.as_ref().map_or(0, |supplier| supplier.nodes)
    }

    /// Starts as many of its removals as may start.
    pub(super) fn advance(
        &mut self,
        pass: &mut Pass,
        placements: &HashMap<Uid, NodeId>,
        recycling: &Recycling,
        drain_penalties: &mut DrainPenalties,
    ) -> Result<(), Hold> {
        let (settings, now, mut leavers) = (pass.context.settings, pass.context.now, Vec::new());
        for node in &self.nodes {
            let (group, member) = pass.find(node).ok_or(Hold::GiveUp(UnremovableReason::NotManaged))?;
            if let Motive::Due(reason) = &mut self.motive {
                let due = recycling.reason(&pass.groups[group], member, settings, now);
                *reason = due.ok_or(Hold::GiveUp(UnremovableReason::NoLongerDue))?;
            }
            leavers.push(pass.examine(group, member).map_err(Hold::GiveUp)?);
        }
        let replacement = self.check_replacement(pass, &leavers, placements);
        // A refresh ends the move at once, while an answer that is not in yet only matters when all else is ready.
        match self.check_refreshes(pass, leavers.iter()) {
            Err(UnremovableReason::InstanceRefresh) => Err(UnremovableReason::InstanceRefresh)?,
            refresh => replacement.and(refresh)?,
        }
        match self.motive {
            Motive::Due(_) => leavers.iter().try_for_each(|leaver| self.recycle(pass, leaver, placements)),
            Motive::Saving { .. } | Motive::Finishing => self.consolidate(pass, &leavers, placements, drain_penalties),
        }
    }

    /// Notes what holds it back in this scan, and returns whether it still has the time.
    pub(super) fn may_wait_for(&mut self, why: &UnremovableReason, pass: &Pass) -> bool {
        let now = pass.context.now;
        let is_hindered = !matches!(why, UnremovableReason::AwaitsReplacement | UnremovableReason::TooManyRemovals);
        self.is_stalled = is_hindered && self.hindered_since.is_some();
        let since = self.hindered_since.filter(|_| pass.removals.in_flight().draining == 0).unwrap_or(now);
        self.hindered_since = is_hindered.then_some(since);
        // One that is half done has pods on its replacement, so giving it up would free nothing.
        now < self.deadline && (!is_hindered || now < since + MAX_STALL || self.motive == Motive::Finishing)
    }

    /// Whether the cloud is leaving the groups of these nodes alone. Maintenance cannot wait for it.
    pub(super) fn check_refreshes<'c>(
        &self,
        pass: &mut Pass,
        leavers: impl Iterator<Item = &'c Candidate<'c>>,
    ) -> Result<(), UnremovableReason> {
        if self.motive == Motive::Due(RemovalReason::Maintenance) {
            return Ok(());
        }
        let groups = Vec::from_iter(leavers.map(|leaver| leaver.group).chain(self.supplier_position(pass)));
        pass.check_refreshes(groups, pass.recently().max(self.ready_since))
    }

    /// Waits while nodes are on their way for it, and for one scan more.
    fn check_replacement(
        &mut self,
        pass: &Pass,
        leavers: &[Candidate],
        placements: &HashMap<Uid, NodeId>,
    ) -> Result<(), UnremovableReason> {
        let (cluster, supply) = (pass.context.cluster, pass.context.supply);
        let is_being_supplied = self.supplier_position(pass).is_some_and(|group| has_upcoming(pass, group));
        let has_no_node_yet =
            |pod: &Pod| placements.get(&pod.uid).is_some_and(|seat| supply.schedulable.binary_search(seat).is_err());
        let is_waiting = match self.motive {
            Motive::Saving { .. } => is_being_supplied,
            Motive::Finishing => false,
            Motive::Due(_) => {
                is_being_supplied || leavers.iter().flat_map(|it| cluster.pods_on(it.member.id)).any(has_no_node_yet)
            }
        };
        let was_waiting = std::mem::replace(&mut self.was_waiting, is_waiting);
        if was_waiting && !is_waiting {
            self.ready_since = pass.context.now;
        }
        let waits = (is_waiting || was_waiting) && Safeguard::ReplacementFirst.holds();
        if waits { Err(UnremovableReason::AwaitsReplacement) } else { Ok(()) }
    }

    fn consolidate(
        &mut self,
        pass: &mut Pass,
        leavers: &[Candidate],
        placements: &HashMap<Uid, NodeId>,
        drain_penalties: &mut DrainPenalties,
    ) -> Result<(), Hold> {
        land(pass, leavers, placements)?;
        self.check_saving(pass, leavers)?;
        for candidate in leavers {
            let movers = pass.movers(candidate)?;
            self.start(pass, candidate, &movers)?;
            movers.iter().for_each(|pod| drain_penalties.on_move(pod, pass.context.now));
            self.motive = Motive::Finishing;
        }
        Ok(())
    }

    fn recycle(
        &mut self,
        pass: &mut Pass,
        candidate: &Candidate,
        placements: &HashMap<Uid, NodeId>,
    ) -> Result<(), Hold> {
        let landed = land(pass, std::slice::from_ref(candidate), placements);
        let movers = pass.movers(candidate)?;
        // The scheduler might not find the room that its pods have been given, which one more node makes sure of.
        let lacks_room = landed.clone().err().filter(|_| pass.replacements.growable_group(candidate.group).is_ok());
        let need = own_group_must_grow(pass, candidate).or(lacks_room);
        if let Some(need) = need.filter(|need| self.nodes_bought() < most_nodes_for(need, pass, candidate)) {
            self.grow_own_group(pass, candidate, need)?;
            return Err(Hold::Wait(UnremovableReason::AwaitsReplacement));
        }
        if !movers.iter().all(|pod| pod.deleted.is_some() || placements.contains_key(&pod.uid)) {
            landed.map_err(|why| match pass.replacements.are_used_up() {
                true => UnremovableReason::ScaleUpLimit,
                false => pass.with_refusal(candidate.group, why),
            })?;
        }
        Ok(self.start(pass, candidate, &movers)?)
    }

    fn start(&mut self, pass: &mut Pass, candidate: &Candidate, movers: &[&Pod]) -> Result<(), UnremovableReason> {
        pass.limits.check(candidate)?;
        let verdict = pass.check_start(candidate, self.motive.reason(), !movers.is_empty());
        if matches!(verdict, Ok(()) | Err(UnremovableReason::TooManyRemovals)) {
            self.deadline = deadline(pass);
        }
        verdict?;
        pass.decide_removal(candidate, self.motive.reason(), movers);
        for pod in movers {
            pass.rules.spend(pod);
        }
        self.nodes.retain(|node| *node != candidate.member.node.name);
        Ok(())
    }

    fn supplier_position(&self, pass: &Pass) -> Option<usize> {
        let supplier = self.supplier.as_ref()?;
        pass.groups.iter().position(|group| group.name == supplier.group)
    }

    fn check_saving(&self, pass: &Pass, leavers: &[Candidate]) -> Result<(), Hold> {
        let (Motive::Saving { spare_cost }, Some(settings)) = (self.motive, pass.context.settings.consolidation) else {
            return Ok(());
        };
        let price = |candidate: &Candidate| {
            let group = &pass.groups[candidate.group];
            group.saving_without(&group.cloud.instances[candidate.member.instance])
        };
        let bought = self.supplier.as_ref().map_or(Some(0.0), |supplier| {
            Some(pass.groups[self.supplier_position(pass)?].price_of_next_node()? * f64::from(supplier.nodes))
        });
        let prices = leavers.iter().map(price).sum::<Option<f64>>().zip(bought);
        let pays = prices.is_some_and(|(before, bought)| saves_enough(&settings, before, bought + spare_cost));
        if pays { Ok(()) } else { Err(Hold::GiveUp(UnremovableReason::SavesTooLittle)) }
    }

    /// Sees to one more node in the candidate's own group, to mend `need`.
    pub(super) fn grow_own_group(
        &mut self,
        pass: &mut Pass,
        candidate: &Candidate,
        need: UnremovableReason,
    ) -> Result<(), UnremovableReason> {
        let (group, members) = (candidate.group, &pass.context.census.groups[candidate.group].members);
        // A launch changes which zone is the fullest, and would call off the removals that are under way.
        if pass.groups[group].cloud.rebalances_zones
            && members.iter().any(|it| pass.removals.is_busy_with(&it.node.name))
        {
            return Err(UnremovableReason::ZonesWouldBeUneven);
        }
        // One that is on its way will do, such as one that a predecessor ordered.
        if has_upcoming(pass, group) {
            self.rely_on(pass, group, 0);
        } else if pass.replacements.growable_group(group).is_ok() {
            self.buy(pass, group, 1)?;
        } else {
            return Err(pass.with_refusal(group, need));
        }
        self.was_waiting = true;
        Ok(())
    }
}

/// What keeps the node until its own group has grown: a minimum, or being outside the fullest zone.
pub(super) fn own_group_must_grow(pass: &Pass, candidate: &Candidate) -> Option<UnremovableReason> {
    let hindrance = pass.limits.check(candidate).and_then(|()| pass.check_zones(candidate)).err();
    hindrance.filter(|it| {
        matches!(
            it,
            UnremovableReason::GroupAtMinimum
                | UnremovableReason::ResourceMinimum(_)
                | UnremovableReason::ZonesWouldBeUneven
        )
    })
}

/// How many nodes a move may add to its own group to mend `need`.
fn most_nodes_for(need: &UnremovableReason, pass: &Pass, candidate: &Candidate) -> u32 {
    let group = &pass.groups[candidate.group];
    match need {
        UnremovableReason::NoRoomFor(_) => 1,
        UnremovableReason::ZonesWouldBeUneven => group.zone_counts().len() as u32,
        _ => group.cloud.instances[candidate.member.instance].weight,
    }
}

fn has_upcoming(pass: &Pass, group: usize) -> bool {
    pass.context.census.groups[group].has_upcoming(&pass.groups[group])
}

/// Whether the scheduler would find room for all their pods on the nodes that are ready.
fn land(pass: &mut Pass, leavers: &[Candidate], placements: &HashMap<Uid, NodeId>) -> Result<(), UnremovableReason> {
    let (cluster, supply, start) = (pass.context.cluster, pass.context.supply, pass.sandbox.mark());
    let on_them = leavers.iter().flat_map(|candidate| cluster.pods_on(candidate.member.id));
    let pods: Vec<_> = on_them.filter(|pod| cluster.needs_rescheduling(pod)).collect();
    pods.iter()
        .filter_map(|pod| Some((*pod, *placements.get(&pod.uid)?)))
        .for_each(|(pod, seat)| pass.sandbox.remove_pod(pod, seat));
    // The scheduler sees no phantoms, and the scan has already found room for both them and these pods.
    for node in &supply.schedulable {
        let phantoms = Vec::from_iter(pass.sandbox.added_pods(*node).iter().copied().filter(|pod| pod.is_fake()));
        phantoms.into_iter().for_each(|phantom| pass.sandbox.remove_pod(phantom, *node));
    }
    let landing = Landing::over(pass.sandbox, supply.schedulable.iter().chain(&supply.due_for_replacement).copied());
    let outlets = landing.outlets(pass.sandbox, &pods);
    let verdict =
        land_in_any_order(pass.sandbox, &pods, &outlets).map_err(|pod| UnremovableReason::NoRoomFor(pod.key()));
    pass.sandbox.revert(start);
    if Safeguard::ReplacementFirst.holds() { verdict } else { Ok(()) }
}
