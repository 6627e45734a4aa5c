//! The state that the steps of one scale-down scan share, and the checks that every removal must pass.

use serde::{Deserialize, Serialize};

use super::budgets::DisruptionBudgets;
use super::decisions::{CountedRemovals, NodeRemoval};
use super::eligibility::{self, Candidate};
use super::limits::ScaleDownLimits;
use super::node_states::NodeStates;
use super::preview::ScaleDownPreview;
use super::refreshes::{MAX_ANSWER_AGE, Refreshes};
use crate::model::{Name, Pod, Time};
use crate::planner::census::{Member, State};
use crate::planner::context::ScanContext;
use crate::planner::drainability::Drainability;
use crate::planner::groups::Group;
use crate::planner::removal::InFlight;
use crate::planner::scale_up::{Orders, Replacements};
use crate::planner::types::{
    Gpu, Notice, Outbox, PlannedRemoval, RemovalInfo, RemovalReason, ScaleDownReport, UnremovableReason,
};
use crate::scheduler::Sandbox;

/// The working state of one scan. Each decision is counted here at once, so that later steps respect the same limits.
pub(super) struct ScanState<'p, 'a> {
    pub sandbox: &'p mut Sandbox<'a>,
    pub context: ScanContext<'p, 'a>,
    pub groups: &'p [Group],
    /// What this scan's scale-up has decided to add.
    pub orders: &'p Orders,
    pub removals: CountedRemovals<'p>,
    pub nodes: NodeStates,
    pub limits: ScaleDownLimits<'p>,
    pub budgets: DisruptionBudgets,
    pub drainability: Drainability<'a>,
    /// The members that no removal involves as the scan begins, each with its group's index.
    pub staying: Vec<(usize, &'p Member)>,
    /// Whether the listing of the groups is too old for a removal to start.
    pub cloud_view_is_stale: bool,
    pub report: ScaleDownReport,
    pub replacements: Replacements<'a>,
    pub refreshes: Refreshes,
    /// When the last full scan before this one began.
    pub previous_scan: Option<Time>,
    /// The notices that announce the moves which this scan begins.
    pub new_moves: Vec<Notice>,
    /// This is `None` except in a dry run.
    pub preview: Option<ScaleDownPreview>,
    pub out: &'p mut Outbox,
}

/// How a removal began, which its node does not show.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct RemovalStart {
    pub reason: RemovalReason,
    pub empty: bool,
}

pub(super) fn removal_info(
    group: &Group,
    member: &Member,
    RemovalStart { reason, empty }: RemovalStart,
) -> RemovalInfo {
    RemovalInfo {
        node: member.node.name.clone(),
        group: group.name.clone(),
        instance: member.node.instance.clone(),
        reason,
        empty,
        ready: member.state == State::Ready,
        gpu: Gpu::of(&member.node),
        requested: None,
    }
}

impl<'p, 'a> ScanState<'p, 'a> {
    /// Finds the members that are staying, and counts the others against the limits and the pods' budgets.
    pub fn find_staying_nodes(&mut self) {
        let ScanContext { cluster, census, .. } = self.context;
        for (group, members) in census.groups.iter().enumerate() {
            for member in &members.members {
                if !self.removals.involve(&member.node.name) {
                    self.staying.push((group, member));
                    continue;
                }
                self.limits.release(group, member.instance);
                for pod in cluster.pods_on(member.id).filter(|pod| pod.deleted.is_none() && !pod.belongs_to_node()) {
                    self.drainability.spend(pod);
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

    /// Returns the node as a candidate for a removal that saves money, or what forbids that.
    pub fn examine(&self, group: usize, member: &'p Member) -> Result<Candidate<'p>, UnremovableReason> {
        self.examine_for(RemovalReason::Underutilized, group, member)
    }

    /// Returns the node as a candidate, or the pause or the part of its state that forbids its removal for this reason.
    pub fn examine_for(
        &self,
        reason: RemovalReason,
        group: usize,
        member: &'p Member,
    ) -> Result<Candidate<'p>, UnremovableReason> {
        self.check_state_for(reason, group, member)?;
        Ok(Candidate::new(member, group, &self.groups[group], self.sandbox, self.context))
    }

    /// Makes the checks of [`Self::examine_for`], without measuring the node.
    pub fn check_state_for(
        &self,
        reason: RemovalReason,
        group: usize,
        member: &Member,
    ) -> Result<(), UnremovableReason> {
        eligibility::check_state(member, self.sandbox, self.context)?;
        let group = &self.groups[group];
        if let Some(pause) = group.pauses.stopping(reason) {
            return Err(UnremovableReason::Paused(pause.clone()));
        }
        group.scale_down_blocker().map_or(Ok(()), |blocker| Err(UnremovableReason::GroupBlocked(blocker)))
    }

    /// Looks up a managed node, and returns it with its group's index.
    pub fn find(&self, node: &Name) -> Option<(usize, &'p Member)> {
        let census = self.context.census;
        let id = self.context.cluster.node_id(node)?;
        let group = census.nodes[id]?.1?;
        Some((group, census.groups[group].members.iter().find(|member| member.id == id)?))
    }

    /// Returns the pods that need room on another node, if all of the node's pods may be evicted now.
    pub fn pods_to_move(&self, candidate: &Candidate) -> Result<Vec<&'a Pod>, UnremovableReason> {
        match self.drainability.pods_to_move(candidate.member.id)? {
            (_, Some(pod)) => Err(UnremovableReason::AwaitsCompletion(pod)),
            (pods_to_move, None) => Ok(pods_to_move),
        }
    }

    pub fn evictions(&self, candidate: &Candidate) -> usize {
        self.context.cluster.evictions_to_empty(candidate.member.id)
    }

    /// Checks that zones, budgets, parallelism and the age of the listing let the removal start now.
    pub fn check_start(
        &self,
        candidate: &Candidate,
        reason: RemovalReason,
        pods_to_move: &[&Pod],
    ) -> Result<(), UnremovableReason> {
        let settings = &self.context.settings.scale_down;
        let InFlight { all, draining } = self.removals.in_flight();
        self.check_zones(candidate)?;
        self.budgets.check(reason, 1, self.evictions(candidate))?;
        let exceeds_drain_limit = !pods_to_move.is_empty() && draining >= settings.max_drain_parallelism as usize;
        if all >= settings.max_parallelism as usize || exceeds_drain_limit {
            return Err(UnremovableReason::TooManyRemovals);
        }
        if self.cloud_view_is_stale { Err(UnremovableReason::CloudViewStale) } else { Ok(()) }
    }

    /// Checks that the removal would not make the cloud rebalance the group's zones.
    pub fn check_zones(&self, candidate: &Candidate) -> Result<(), UnremovableReason> {
        let group = &self.groups[candidate.group];
        let is_uneven = (group.cloud.rebalances_zones && !self.limits.surely_keeps_zones_even(candidate))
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

    /// Whether the node's replacement goes ahead during an instance refresh: it is due for maintenance, or an operator
    /// has asked for its drain.
    pub fn is_urgent(&self, node: &Name, reason: RemovalReason) -> bool {
        reason == RemovalReason::Maintenance
            || (reason == RemovalReason::Requested && self.context.drains.contains_key(node))
    }

    /// Whether the cloud last said that it is refreshing the group. This does not ask it again.
    pub fn is_refreshing(&self, group: usize) -> bool {
        self.refreshes.was_running(&self.groups[group].name)
    }

    /// Returns the time from which an answer about a refresh counts as recent. One that the previous scan asked for
    /// always counts, however slow scans are.
    pub fn refresh_cutoff(&self) -> Time {
        let ScanContext { settings, now, .. } = self.context;
        (now - settings.scan_interval - MAX_ANSWER_AGE).min(self.previous_scan.unwrap_or(now))
    }

    /// Counts the node as gone, for every limit.
    pub fn reserve(&mut self, candidate: &Candidate) {
        self.limits.take(candidate);
        self.budgets.take(self.evictions(candidate));
    }

    /// Decides to remove the node, and counts it as gone for the rest of the scan.
    pub fn decide_removal(&mut self, candidate: &Candidate, reason: RemovalReason, pods_to_move: &[&Pod]) {
        self.preview_removal(candidate.group, candidate.member, reason, None);
        self.reserve(candidate);
        let started = RemovalStart { reason, empty: pods_to_move.is_empty() };
        self.removals.add(NodeRemoval {
            info: RemovalInfo {
                requested: self.context.drains.get(&candidate.member.node.name).cloned(),
                ..removal_info(&self.groups[candidate.group], candidate.member, started)
            },
            utilization: candidate.usage.utilization.clone(),
            pods: pods_to_move.iter().map(|pod| (pod.uid, pod.key())).collect(),
        });
    }

    /// Records for a dry run that the node goes, now or once what it `waits_for` has passed.
    pub fn preview_removal(
        &mut self,
        group: usize,
        member: &Member,
        reason: RemovalReason,
        waits_for: Option<&UnremovableReason>,
    ) {
        let Some(preview) = &mut self.preview else { return };
        let ScanContext { cluster, supply, .. } = self.context;
        let group = &self.groups[group];
        // What replaces a node is known only once its move has begun. Until then it is taken to cost the same.
        let is_saving_known = reason.saves() || waits_for.is_none() || supply.retiring.contains(&member.id);
        let saving = group.saving_without(&group.cloud.instances[member.instance]);
        preview.add(PlannedRemoval {
            node: member.node.name.clone(),
            group: group.name.clone(),
            reason,
            evictions: cluster.evictions_to_empty(member.id),
            saving_per_hour: if is_saving_known { saving } else { Some(0.0) },
            waits_for: waits_for.cloned(),
        });
    }

    /// Reports a node that should be replaced, and what holds it back.
    pub fn report_overdue(&mut self, group: usize, member: &Member, reason: RemovalReason, why: UnremovableReason) {
        self.preview_removal(group, member, reason, Some(&why));
        self.report.overdue.push((member.node.name.clone(), reason, why));
    }

    /// Whether nodes are on their way to the group, or this scan's scale-up adds some.
    pub fn has_upcoming(&self, group: usize) -> bool {
        self.context.census.groups[group].has_upcoming(&self.groups[group]) || self.orders.units(group) > 0
    }

    /// The most that one more node can cost, after those that this scan's scale-up adds.
    pub fn price_of_next_node(&self, group_index: usize) -> Option<f64> {
        let group = &self.groups[group_index];
        group.price_of_next_node(group.target() + self.orders.units(group_index))
    }

    /// Orders all of the nodes or none.
    pub fn order_nodes(&mut self, group: usize, nodes: u32) -> Result<(), UnremovableReason> {
        if self.replacements.add_nodes(self.sandbox, group, nodes) {
            Ok(())
        } else {
            Err(UnremovableReason::ScaleUpLimit)
        }
    }

    /// Takes a `need` that one more node in the group would meet, and adds why the group cannot grow, if it cannot.
    pub fn explain_no_growth(&self, group: usize, need: UnremovableReason) -> UnremovableReason {
        match self.replacements.growable_group(group) {
            Ok(_) => need,
            Err(refusal) => UnremovableReason::CannotGrow { need: Box::new(need), refusal: Box::new(refusal) },
        }
    }
}
