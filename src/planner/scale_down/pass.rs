//! What the stages of one scale-down share, and the tests that every removal must pass.

use super::allowance::Allowance;
use super::budgets::Leeway;
use super::drainability::Drainability;
use super::eligibility::{self, Candidate};
use crate::fit::Sandbox;
use crate::model::{Name, Pod};
use crate::planner::census::{Member, State};
use crate::planner::groups::{Group, Order};
use crate::planner::removal::Removals;
use crate::planner::scale_up::{Situation, Source};
use crate::planner::{Gpu, Keep, Notice, Outbox, Purpose, Reason, RemovalInfo, ScaleDownReport};

pub(super) struct Pass<'p, 'a> {
    pub sandbox: &'p mut Sandbox<'a>,
    pub situation: Situation<'p, 'a>,
    pub groups: &'p [Group],
    pub removals: &'p mut Removals,
    pub allowance: Allowance<'p>,
    pub leeway: Leeway,
    pub rules: Drainability<'a>,
    /// The members that no removal involves as the scan begins, with their groups' positions.
    pub staying: Vec<(usize, &'p Member)>,
    pub cloud_view_is_stale: bool,
    pub report: ScaleDownReport,
    pub orders: Vec<(usize, Order)>,
    pub out: &'p mut Outbox,
}

impl<'p, 'a> Pass<'p, 'a> {
    /// Finds the members that are staying, and counts the others against the limits and the pods' budgets.
    pub fn take_roll(&mut self) {
        let Situation { cluster, census, .. } = self.situation;
        for (group, members) in census.groups.iter().enumerate() {
            for member in &members.members {
                if !self.removals.involve(&member.node.name) {
                    self.staying.push((group, member));
                    continue;
                }
                self.allowance.release(group, member.instance);
                for pod in cluster.pods_on(member.id).filter(|pod| pod.deleted.is_none() && !pod.belongs_to_node()) {
                    self.rules.spend(pod);
                }
                self.report.kept.push((member.node.name.clone(), Keep::BeingDeleted));
            }
        }
        let unmanaged = cluster.nodes().filter_map(|(id, node)| match census.nodes[id]? {
            (_, Some(_)) => None,
            (State::BeingDeleted, None) => Some((node.name.clone(), Keep::BeingDeleted)),
            (_, None) => Some((node.name.clone(), Keep::NotManaged)),
        });
        self.report.kept.extend(unmanaged);
    }

    pub fn examine(&self, group: usize, member: &'p Member) -> Result<Candidate<'p>, Keep> {
        eligibility::examine(member, (group, &self.groups[group]), self.sandbox, self.situation)
    }

    pub fn find(&self, node: &Name) -> Option<(usize, &'p Member)> {
        let census = self.situation.census;
        let id = self.situation.cluster.node_id(node)?;
        let group = census.nodes[id]?.1?;
        Some((group, census.groups[group].members.iter().find(|member| member.id == id)?))
    }

    /// The pods that need a new home, if all may be evicted now.
    pub fn movers(&self, candidate: &Candidate) -> Result<Vec<&'a Pod>, Keep> {
        match self.rules.movers(candidate.member.id)? {
            (_, Some(pod)) => Err(Keep::AwaitsCompletion(pod)),
            (movers, None) => Ok(movers),
        }
    }

    pub fn evictions(&self, candidate: &Candidate) -> usize {
        self.situation.cluster.evictions_to_empty(candidate.member.id)
    }

    /// What keeps its removal from starting now.
    pub fn check_start(&self, candidate: &Candidate, reason: Reason, drains: bool) -> Result<(), Keep> {
        let (group, settings) = (&self.groups[candidate.group], &self.situation.settings.scale_down);
        let (all, draining) = self.removals.in_flight();
        if group.cloud.rebalances_zones && !self.allowance.surely_keeps_zones_even(candidate)
            || group.would_be_uneven_without(&group.cloud.instances[candidate.member.instance])
        {
            return Err(Keep::ZonesWouldBeUneven);
        }
        self.leeway.check(reason, 1, self.evictions(candidate))?;
        if all >= settings.max_parallelism as usize || drains && draining >= settings.max_drain_parallelism as usize {
            return Err(Keep::TooManyRemovals);
        }
        if self.cloud_view_is_stale { Err(Keep::CloudViewStale) } else { Ok(()) }
    }

    /// Counts the node as gone, for every limit.
    pub fn reserve(&mut self, candidate: &Candidate) {
        self.allowance.take(candidate);
        self.leeway.take(self.evictions(candidate));
    }

    pub fn start(&mut self, candidate: &Candidate, reason: Reason, movers: &[&Pod]) {
        let member = candidate.member;
        let removal = RemovalInfo {
            node: member.node.name.clone(),
            group: self.groups[candidate.group].name.clone(),
            instance: member.node.instance.clone(),
            reason,
            empty: movers.is_empty(),
            ready: member.state == State::Ready,
            gpu: Gpu::of(&member.node),
        };
        self.reserve(candidate);
        self.removals.start(removal.clone(), movers.iter().map(|pod| pod.uid).collect(), self.out.now);
        let (utilization, pods) = (candidate.utilization.clone(), movers.iter().map(|pod| pod.key()).collect());
        self.out.note(Notice::RemovalStarted { removal, utilization, pods });
    }

    /// The group's nodes, with what this pass has ordered counted, if it can give another.
    pub fn source(&self, group: usize) -> Option<Source<'a>> {
        let mut source = Source::of(group, &self.groups[group], self.situation).ok()?;
        let ordered = self.orders.iter().filter(|(of, _)| *of == group).flat_map(|(_, order)| &order.zones);
        ordered.for_each(|_| source.give(source.next_zones()[0]));
        Some(source).filter(|source| source.has_room() && self.may_buy(source, 1))
    }

    pub fn may_buy(&self, source: &Source, nodes: u32) -> bool {
        source.target + nodes * source.shape.weight <= source.max && self.allowance.may_add(source.shape, nodes)
    }

    pub fn order(&mut self, mut source: Source, nodes: u32) {
        let Some(template) = &self.situation.templates[source.group] else { return };
        let mut order = Order { units: nodes * source.shape.weight, purpose: Purpose::Replacement, ..Order::default() };
        for _ in 0..nodes {
            let zone = source.next_zones()[0];
            source.give(zone);
            order.zones.push(template.zones[zone].clone());
            self.allowance.add(&source.shape.blueprints[zone].node);
        }
        self.orders.push((source.group, order));
    }
}
