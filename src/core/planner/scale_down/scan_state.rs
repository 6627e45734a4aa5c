//! What the stages of one scale-down share, and the tests that every removal must pass.

use serde::{Deserialize, Serialize};

use super::budgets::DisruptionBudgets;
use super::decisions::{CountedRemovals, NodeRemoval};
use super::eligibility::{self, Candidate};
use super::limits::ScaleDownLimits;
use super::node_states::NodeStates;
use super::preview::Outlook;
use super::refreshes::{RENEWAL, Refreshes};
use crate::model::{Name, Pod, Time};
use crate::planner::census::{Member, State};
use crate::planner::context::ScanContext;
use crate::planner::drainability::Drainability;
use crate::planner::groups::Group;
use crate::planner::removal::InFlight;
use crate::planner::scale_up::Replacements;
use crate::planner::types::{
    Gpu, Notice, Outbox, PlannedRemoval, RemovalInfo, RemovalReason, ScaleDownReport, UnremovableReason,
};
use crate::scheduler::Sandbox;

pub(super) struct Pass<'p, 'a> {
    pub sandbox: &'p mut Sandbox<'a>,
    pub context: ScanContext<'p, 'a>,
    pub groups: &'p [Group],
    pub removals: CountedRemovals<'p>,
    pub nodes: NodeStates,
    pub limits: ScaleDownLimits<'p>,
    pub budgets: DisruptionBudgets,
    pub rules: Drainability<'a>,
    /// The members that no removal involves as the scan begins, with their groups' positions.
    pub staying: Vec<(usize, &'p Member)>,
    pub cloud_view_is_stale: bool,
    pub report: ScaleDownReport,
    pub replacements: Replacements<'a>,
    pub refreshes: Refreshes,
    /// When the last full scan before this one began.
    pub previous_scan: Option<Time>,
    /// The notices that announce the moves which this scan begins.
    pub new_moves: Vec<Notice>,
    /// Only in a dry run.
    pub outlook: Option<Outlook>,
    pub out: &'p mut Outbox,
}

/// How a removal began, which its node does not show.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Started {
    pub reason: RemovalReason,
    pub empty: bool,
}

pub(super) fn removal_of(group: &Group, member: &Member, Started { reason, empty }: Started) -> RemovalInfo {
    RemovalInfo {
        node: member.node.name.clone(),
        group: group.name.clone(),
        instance: member.node.instance.clone(),
        reason,
        empty,
        ready: member.state == State::Ready,
        gpu: Gpu::of(&member.node),
    }
}

impl<'p, 'a> Pass<'p, 'a> {
    /// Finds the members that are staying, and counts the others against the limits and the pods' budgets.
    pub fn take_roll(&mut self) {
        let ScanContext { cluster, census, .. } = self.context;
        for (group, members) in census.groups.iter().enumerate() {
            for member in &members.members {
                if !self.removals.involve(&member.node.name) {
                    self.staying.push((group, member));
                    continue;
                }
                self.limits.release(group, member.instance);
                for pod in cluster.pods_on(member.id).filter(|pod| pod.deleted.is_none() && !pod.belongs_to_node()) {
                    self.rules.spend(pod);
                }
                self.report.kept.push((member.node.name.clone(), UnremovableReason::BeingDeleted));
            }
        }
        let unmanaged = cluster.nodes().filter_map(|(id, node)| match census.nodes[id]? {
            (_, Some(_)) => None,
            (State::BeingDeleted, None) => Some((node.name.clone(), UnremovableReason::BeingDeleted)),
            (_, None) => Some((node.name.clone(), UnremovableReason::NotManaged)),
        });
        self.report.kept.extend(unmanaged);
    }

    pub fn examine(&self, group: usize, member: &'p Member) -> Result<Candidate<'p>, UnremovableReason> {
        eligibility::check_state(member, self.sandbox, self.context)?;
        Ok(Candidate::new(member, group, &self.groups[group], self.sandbox, self.context))
    }

    pub fn find(&self, node: &Name) -> Option<(usize, &'p Member)> {
        let census = self.context.census;
        let id = self.context.cluster.node_id(node)?;
        let group = census.nodes[id]?.1?;
        Some((group, census.groups[group].members.iter().find(|member| member.id == id)?))
    }

    /// The pods that need a new home, if all may be evicted now.
    pub fn movers(&self, candidate: &Candidate) -> Result<Vec<&'a Pod>, UnremovableReason> {
        match self.rules.movers(candidate.member.id)? {
            (_, Some(pod)) => Err(UnremovableReason::AwaitsCompletion(pod)),
            (movers, None) => Ok(movers),
        }
    }

    pub fn evictions(&self, candidate: &Candidate) -> usize {
        self.context.cluster.evictions_to_empty(candidate.member.id)
    }

    /// What keeps its removal from starting now.
    pub fn check_start(
        &self,
        candidate: &Candidate,
        reason: RemovalReason,
        drains: bool,
    ) -> Result<(), UnremovableReason> {
        let settings = &self.context.settings.scale_down;
        let InFlight { all, draining } = self.removals.in_flight();
        self.check_zones(candidate)?;
        self.budgets.check(reason, 1, self.evictions(candidate))?;
        if all >= settings.max_parallelism as usize || drains && draining >= settings.max_drain_parallelism as usize {
            return Err(UnremovableReason::TooManyRemovals);
        }
        if self.cloud_view_is_stale { Err(UnremovableReason::CloudViewStale) } else { Ok(()) }
    }

    pub fn check_zones(&self, candidate: &Candidate) -> Result<(), UnremovableReason> {
        let group = &self.groups[candidate.group];
        let is_uneven = group.cloud.rebalances_zones && !self.limits.surely_keeps_zones_even(candidate)
            || group.would_be_uneven_without(&group.cloud.instances[candidate.member.instance]);
        if is_uneven { Err(UnremovableReason::ZonesWouldBeUneven) } else { Ok(()) }
    }

    /// Passes if the cloud, when asked at `not_before` or later, was not itself replacing nodes in any of the groups.
    pub fn check_refreshes(
        &mut self,
        groups: impl IntoIterator<Item = usize>,
        not_before: Time,
    ) -> Result<(), UnremovableReason> {
        let mut verdict = Ok(());
        // All are asked about at once, and a refresh that is running outweighs an answer that is missing.
        for group in groups {
            let of_group = self.refreshes.check(&self.groups[group].name, not_before, self.out);
            if of_group.is_err() && verdict != Err(UnremovableReason::InstanceRefresh) {
                verdict = of_group;
            }
        }
        verdict
    }

    /// What the cloud last said, without asking it.
    pub fn is_refreshing(&self, group: usize) -> bool {
        self.refreshes.was_running(&self.groups[group].name)
    }

    /// How far back an answer about a refresh counts as recent. However slow scans are, one that the previous scan
    /// asked for does.
    pub fn recently(&self) -> Time {
        let ScanContext { settings, now, .. } = self.context;
        (now - settings.scan_interval - RENEWAL).min(self.previous_scan.unwrap_or(now))
    }

    /// Counts the node as gone, for every limit.
    pub fn reserve(&mut self, candidate: &Candidate) {
        self.limits.take(candidate);
        self.budgets.take(self.evictions(candidate));
    }

    /// Decides to remove the node, and counts it as gone for the rest of the scan.
    pub fn decide_removal(&mut self, candidate: &Candidate, reason: RemovalReason, pods_to_move: &[&Pod]) {
        self.foresee(candidate.group, candidate.member, reason, None);
        self.reserve(candidate);
        let started = Started { reason, empty: pods_to_move.is_empty() };
        self.removals.add(NodeRemoval {
            info: removal_of(&self.groups[candidate.group], candidate.member, started),
            utilization: candidate.usage.utilization.clone(),
            pods: pods_to_move.iter().map(|pod| (pod.uid, pod.key())).collect(),
        });
    }

    /// Tells a dry run that the node goes, now or once what it `waits_for` has passed.
    pub fn foresee(
        &mut self,
        group: usize,
        member: &Member,
        reason: RemovalReason,
        waits_for: Option<&UnremovableReason>,
    ) {
        let Some(outlook) = &mut self.outlook else { return };
        let (group, ScanContext { cluster, supply, .. }) = (&self.groups[group], self.context);
        // What replaces a node is known only once its move has begun. Until then it is taken to cost the same.
        let is_provided_for = reason.saves() || waits_for.is_none() || supply.retiring.contains(&member.id);
        let saving = group.saving_without(&group.cloud.instances[member.instance]);
        outlook.add(PlannedRemoval {
            node: member.node.name.clone(),
            group: group.name.clone(),
            reason,
            evictions: cluster.evictions_to_empty(member.id),
            saving_per_hour: if is_provided_for { saving } else { Some(0.0) },
            waits_for: waits_for.cloned(),
        });
    }

    /// Reports a node that should be replaced, and what holds it back.
    pub fn hold_back(&mut self, group: usize, member: &Member, reason: RemovalReason, why: UnremovableReason) {
        self.foresee(group, member, reason, Some(&why));
        self.report.overdue.push((member.node.name.clone(), reason, why));
    }

    /// Orders all of the nodes or none.
    pub fn buy(&mut self, group: usize, nodes: u32) -> Result<(), UnremovableReason> {
        if self.replacements.add_nodes(self.sandbox, group, nodes) {
            Ok(())
        } else {
            Err(UnremovableReason::ScaleUpLimit)
        }
    }

    /// For a reason that one more node of the group would mend: adds why the group cannot grow, if it cannot.
    pub fn with_refusal(&self, group: usize, need: UnremovableReason) -> UnremovableReason {
        match self.replacements.growable_group(group) {
            Ok(_) => need,
            Err(refusal) => UnremovableReason::CannotGrow { need: Box::new(need), refusal: Box::new(refusal) },
        }
    }
}
