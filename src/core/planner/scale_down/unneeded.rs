//! Finds the unneeded nodes, whose pods all fit on other nodes, and keeps their timers.

use super::eligibility::Candidate;
use super::last_simulation::SimulationInputs;
use super::node_states::{Stage, Unremovable};
use super::removal_simulator::{RemovalSimulator, Unneeded, Verdicts};
use super::scan_state::ScanState;
use super::{ScaleDown, examination};
use crate::model::{Cluster, HashMap, HashSet, Name, NodeId, Pod, Time, Uid, keys};
use crate::planner::census::{Member, State};
use crate::planner::context::ScanContext;
use crate::planner::supply::in_name_order;
use crate::planner::types::{Examined, UnremovableReason};
use crate::scheduler::Packer;

impl ScaleDown {
    /// Simulates the removal of the candidates, and returns those that can all go together.
    pub(super) fn find_unneeded<'p, 'a>(
        &mut self,
        scan: &mut ScanState<'p, 'a>,
        evicted: &'a [Pod],
    ) -> Vec<Unneeded<'p, 'a>> {
        let ScanContext { cluster, supply, settings, now, .. } = scan.context;
        if scan.previous_scan.is_none() {
            restore_timers(scan);
        }
        // The node that is asked about is measured before the simulation puts other pods on it.
        let asked_about = self.asked_about.as_ref().and_then(|name| scan.find(name));
        let asked_about = asked_about.map(|(group_index, member)| {
            Candidate::new(member, group_index, &scan.groups[group_index], scan.sandbox, scan.context)
        });
        let candidates = self.candidates(scan);
        let destinations = destination_order(cluster, &supply.schedulable, &candidates);
        // Explaining a node needs the packer as a real search leaves it, so nothing is reused then.
        let inputs =
            SimulationInputs::of(cluster, scan.sandbox, &destinations, &scan.drainability, &self.drain_penalties)
                .filter(|_| evicted.is_empty() && asked_about.is_none());
        scan.drainability.tentatively(|drainability| {
            let mut simulator = RemovalSimulator {
                cluster,
                sandbox: scan.sandbox,
                drainability,
                packer: Packer::over(destinations),
                drain_penalties: &self.drain_penalties,
            };
            for pod in evicted {
                let query = simulator.sandbox.query(pod);
                simulator.packer.place(simulator.sandbox, pod, query);
            }
            let Verdicts { unneeded, unremovable } =
                simulator.run(&candidates, scan.groups, &scan.limits, inputs, &mut self.last_simulation);
            for (member, reason) in unremovable {
                let name = &member.node.name;
                if matches!(reason, UnremovableReason::Blocked(..) | UnremovableReason::NoRoomFor(_)) {
                    let until = now + settings.scale_down.recheck_timeout;
                    scan.nodes.entry(name).unremovable = Some(Unremovable { until, reason: reason.clone() });
                }
                scan.report.kept.push((name.clone(), reason));
            }
            scan.report.examined = asked_about.map(|candidate| {
                let Member { id, node, .. } = candidate.member;
                let is_going = scan.removals.involve(&node.name)
                    || supply.retiring.contains(id)
                    || unneeded.iter().any(|other| other.candidate.member.id == *id);
                let failed = if is_going {
                    Vec::new()
                } else {
                    examination::failed_tests(&candidate, cluster, &scan.limits, &mut simulator)
                };
                Examined { node: node.name.clone(), utilization: candidate.usage.utilization, failed, best_move: None }
            });
            unneeded
        })
    }

    /// Returns the nodes that are worth simulating, and reports why the others stay. The cheapest to lose come first,
    /// and otherwise the order is that of the last scan.
    fn candidates<'p>(&mut self, scan: &mut ScanState<'p, '_>) -> Vec<Candidate<'p>> {
        let settings = &scan.context.settings.scale_down;
        let now = scan.context.now;
        scan.nodes.expire_unremovable(now);
        let has_local_cooldown = |group| settings.delays_are_local && self.is_in_cooldown(group, settings, now);
        let cooldowns: Vec<_> = scan.groups.iter().map(has_local_cooldown).collect();
        let mut candidates = Vec::new();
        for (group, member) in scan.staying.iter().copied() {
            if scan.context.supply.retiring.contains(&member.id) {
                continue;
            }
            let verdict = scan.examine(group, member).and_then(|candidate| {
                candidate.check_underutilized()?;
                scan.limits.check(&candidate)?;
                if cooldowns[group] && self.short_wait(scan, &candidate).is_none() {
                    return Err(UnremovableReason::Cooldown);
                }
                match scan.nodes.unremovable_reason(&member.node.name) {
                    Some(reason) if !candidate.usage.is_empty => Err(reason.clone()),
                    _ => Ok(candidate),
                }
            });
            match verdict {
                Ok(candidate) => candidates.push(candidate),
                Err(reason) => scan.report.kept.push((member.node.name.clone(), reason)),
            }
        }
        candidates.sort_by_cached_key(|&Candidate { member, ref usage, .. }| {
            let since = scan.nodes.unneeded_since(&member.node.name);
            (
                !usage.is_empty,
                member.state == State::Ready,
                since.is_none(),
                since,
                (usage.utilization.value * 1e6) as i64,
                &member.node.name,
            )
        });
        candidates
    }
}

/// Starts or continues the timer of each unneeded node. The other timers stop, except on an empty node that is needed
/// only as room for a move.
pub(super) fn update_timers(scan: &mut ScanState, unneeded: &[Unneeded], destinations: &HashMap<Uid, NodeId>) {
    let ScanContext { cluster, supply, now, .. } = scan.context;
    let is_room_for_a_move =
        |id: NodeId| cluster.evictions_to_empty(id) == 0 && destinations.values().any(|destination| *destination == id);
    let is_held = |node: &Name| !supply.retiring.is_empty() && cluster.node_id(node).is_some_and(is_room_for_a_move);
    let names = unneeded.iter().map(|node| &node.candidate.member.node.name).collect();
    scan.nodes.set_unneeded(&names, is_held, now);
}

/// Restores the timers in the first scan. A recent soft taint says since when its node has been unneeded.
fn restore_timers(scan: &mut ScanState) {
    let ScanContext { settings, now, .. } = scan.context;
    let max_age = settings.scale_down.candidate_ttl;
    if max_age.is_zero() {
        return;
    }
    for node in scan.staying.iter().map(|(_, member)| &member.node) {
        let since = node
            .taint(keys::DELETION_CANDIDATE_TAINT)
            .and_then(|taint| taint.value.parse().ok())
            .map(Time::from_seconds);
        if let Some(since) = since.filter(|since| *since <= now && now - *since <= max_age)
            && scan.nodes.stage(&node.name).timer().is_none()
        {
            scan.nodes.entry(&node.name).stage = Stage::Unneeded { since };
        }
    }
}

/// Orders the nodes that may receive pods. Those that are sure to stay come first, then the candidates that are least
/// likely to go.
fn destination_order(cluster: &Cluster, schedulable: &[NodeId], candidates: &[Candidate]) -> Vec<NodeId> {
    if candidates.is_empty() {
        return schedulable.to_vec();
    }
    let schedulable_set: HashSet<_> = schedulable.iter().copied().collect();
    let candidate_ids = candidates.iter().rev().map(|candidate| candidate.member.id);
    let may_go: Vec<_> = candidate_ids.filter(|id| schedulable_set.contains(id)).collect();
    let may_go_set: HashSet<_> = may_go.iter().copied().collect();
    let staying = in_name_order(cluster, schedulable.iter().copied().filter(|id| !may_go_set.contains(id)));
    [staying, may_go].concat()
}
