//! One move, from its order to the start of its last removal.

use std::time::Duration;

use crate::model::{HashMap, Name, NodeId, Pod, Time, Uid};
use crate::planner::scale_down::consolidation::saves_enough;
use crate::planner::scale_down::eligibility::Candidate;
use crate::planner::scale_down::landing::{Landing, land_in_any_order};
use crate::planner::scale_down::pass::Pass;
use crate::planner::scale_down::recycling::Recycling;
use crate::planner::scale_down::regrets::Regrets;
use crate::planner::{Keep, Reason, Safeguard};

/// Beyond the time that its replacement may take, how long a move waits for whatever holds it back.
const PATIENCE: Duration = Duration::from_mins(10);

pub(super) struct Move {
    pub motive: Motive,
    /// Those whose removal has not started.
    pub nodes: Vec<Name>,
    /// The group that was asked for nodes, unless scale-up buys them, and how many.
    pub supplier: Option<(Name, u32)>,
    pub begun: Time,
    pub deadline: Time,
    /// Nodes were on their way at the last scan, and their daemons may not have landed yet.
    was_waiting: bool,
}

#[derive(Clone, Copy)]
pub(in crate::planner::scale_down) enum Motive {
    /// A consolidation that has yet to start, with what the idle nodes that it puts to use cost.
    Saving { spare_cost: f64 },
    /// One that has lost its first node, and is finished whatever it saves.
    Finishing,
    /// One node is recycled.
    Due(Reason),
}

pub(super) enum Hold {
    Wait(Keep),
    GiveUp(Keep),
}

impl From<Keep> for Hold {
    fn from(why: Keep) -> Self {
        Self::Wait(why)
    }
}

impl Motive {
    pub fn reason(self) -> Reason {
        match self {
            Self::Saving { .. } | Self::Finishing => Reason::Consolidated,
            Self::Due(reason) => reason,
        }
    }

    pub fn is_recycling(self) -> bool {
        matches!(self, Self::Due(_))
    }
}

fn deadline(pass: &Pass) -> Time {
    pass.situation.now + pass.situation.settings.health.max_node_provision_time + PATIENCE
}

impl Move {
    pub fn new(pass: &Pass, motive: Motive, nodes: Vec<Name>, supplier: Option<(Name, u32)>) -> Self {
        Self { motive, nodes, supplier, begun: pass.situation.now, deadline: deadline(pass), was_waiting: false }
    }

    /// Starts as many of its removals as may start.
    pub fn advance(
        &mut self,
        pass: &mut Pass,
        seats: &HashMap<Uid, NodeId>,
        recycling: &mut Recycling,
        regrets: &mut Regrets,
    ) -> Result<(), Hold> {
        let mut leavers = Vec::new();
        for node in &self.nodes {
            let (group, member) = pass.find(node).ok_or(Hold::GiveUp(Keep::NotManaged))?;
            if let Motive::Due(reason) = &mut self.motive {
                *reason = recycling.reason(pass, group, member).ok_or(Hold::GiveUp(Keep::NoLongerDue))?;
            }
            leavers.push(pass.examine(group, member).map_err(Hold::GiveUp)?);
        }
        match self.motive {
            Motive::Due(_) => leavers.iter().try_for_each(|leaver| self.recycle(pass, leaver, seats, recycling)),
            Motive::Saving { .. } | Motive::Finishing => self.consolidate(pass, &leavers, seats, regrets),
        }
    }

    fn consolidate(
        &mut self,
        pass: &mut Pass,
        leavers: &[Candidate],
        seats: &HashMap<Uid, NodeId>,
        regrets: &mut Regrets,
    ) -> Result<(), Hold> {
        self.wait_while(matches!(self.motive, Motive::Saving { .. }) && self.is_being_supplied(pass))?;
        land(pass, leavers, seats).map_err(Hold::GiveUp)?;
        self.check_saving(pass, leavers)?;
        for candidate in leavers {
            let movers = pass.movers(candidate)?;
            self.start(pass, candidate, &movers)?;
            movers.iter().for_each(|pod| regrets.on_move(pod, pass.situation.now));
            self.motive = Motive::Finishing;
        }
        Ok(())
    }

    fn recycle(
        &mut self,
        pass: &mut Pass,
        candidate: &Candidate,
        seats: &HashMap<Uid, NodeId>,
        recycling: &mut Recycling,
    ) -> Result<(), Hold> {
        let (cluster, supply) = (pass.situation.cluster, pass.situation.supply);
        let has_no_node_yet =
            |pod: &Pod| seats.get(&pod.uid).is_some_and(|seat| supply.open.binary_search(seat).is_err());
        self.wait_while(self.is_being_supplied(pass) || cluster.pods_on(candidate.member.id).any(has_no_node_yet))?;
        let landed = land(pass, std::slice::from_ref(candidate), seats);
        let movers = pass.movers(candidate)?;
        self.make_way(pass, candidate, &landed)?;
        if !movers.iter().all(|pod| pod.deleted.is_some() || seats.contains_key(&pod.uid)) {
            landed?;
        }
        recycling.check_refresh(pass, candidate.group, self.motive.reason())?;
        Ok(self.start(pass, candidate, &movers)?)
    }

    fn start(&mut self, pass: &mut Pass, candidate: &Candidate, movers: &[&Pod]) -> Result<(), Keep> {
        pass.allowance.check(candidate)?;
        let verdict = pass.check_start(candidate, self.motive.reason(), !movers.is_empty());
        if matches!(verdict, Ok(()) | Err(Keep::TooManyRemovals)) {
            self.deadline = deadline(pass);
        }
        verdict?;
        pass.start(candidate, self.motive.reason(), movers);
        for pod in movers {
            pass.rules.spend(pod);
        }
        self.nodes.retain(|node| *node != candidate.member.node.name);
        Ok(())
    }

    fn is_being_supplied(&self, pass: &Pass) -> bool {
        let mut groups = pass.groups.iter().zip(&pass.situation.census.groups);
        let supplier = self.supplier.as_ref().and_then(|(name, _)| groups.find(|(group, _)| group.name == *name));
        supplier.is_some_and(|(group, members)| members.has_upcoming(group))
    }

    /// And for one scan more.
    fn wait_while(&mut self, is_waiting: bool) -> Result<(), Keep> {
        let was_waiting = std::mem::replace(&mut self.was_waiting, is_waiting);
        let waits = (is_waiting || was_waiting) && Safeguard::ReplacementFirst.holds();
        if waits { Err(Keep::AwaitsReplacement) } else { Ok(()) }
    }

    fn check_saving(&self, pass: &Pass, leavers: &[Candidate]) -> Result<(), Hold> {
        let (Motive::Saving { spare_cost }, Some(settings)) = (self.motive, pass.situation.settings.consolidation)
        else {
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
        let hindrance =
            pass.allowance.check(candidate).and_then(|()| pass.check_start(candidate, self.motive.reason(), false));
        let source = pass.source(candidate.group);
        let most = match hindrance {
            Err(Keep::GroupAtMinimum | Keep::ResourceMinimum(_)) => {
                group.cloud.instances[candidate.member.instance].weight
            }
            Err(Keep::ZonesWouldBeUneven) => source.as_ref().map_or(0, |source| source.zone_loads.len() as u32),
            _ => u32::from(landed.is_err()),
        };
        let Some(source) = source.filter(|_| surges < most) else { return Ok(()) };
        // A launch changes which zone is the fullest, and would call off the removals that are under way.
        let members = &pass.situation.census.groups[candidate.group];
        if group.cloud.rebalances_zones && members.members.iter().any(|it| pass.removals.is_busy_with(&it.node.name)) {
            return Err(Keep::ZonesWouldBeUneven);
        }
        // One that a predecessor ordered will do.
        if !members.has_upcoming(group) {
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
    // The scheduler sees no phantoms, and the scan has already found room for both them and these pods.
    for node in &supply.open {
        let phantoms = Vec::from_iter(pass.sandbox.guests(*node).iter().copied().filter(|pod| pod.is_phantom()));
        phantoms.into_iter().for_each(|phantom| pass.sandbox.lift(phantom, *node));
    }
    let landing = Landing::over(pass.sandbox, supply.open.iter().chain(&supply.shunned).copied());
    let outlets = landing.outlets(pass.sandbox, &pods);
    let verdict = land_in_any_order(pass.sandbox, &pods, &outlets).map_err(|pod| Keep::NoRoomFor(pod.key()));
    pass.sandbox.revert(start);
    if Safeguard::ReplacementFirst.holds() { verdict } else { Ok(()) }
}
