//! Puts the one node that a command asks about through every test, instead of stopping at the first that fails.

use super::eligibility::Candidate;
use super::limits::ScaleDownLimits;
use super::relocation::packed::pods_without_room;
use super::removal_simulator::RemovalSimulator;
use crate::model::Cluster;
use crate::planner::types::{PodOrHolder, UnremovableReason};

/// Returns the tests that a candidate fails, once the simulation has moved the pods of the unneeded nodes.
pub(super) fn failed_tests<'a>(
    candidate: &Candidate,
    cluster: &'a Cluster,
    limits: &ScaleDownLimits,
    removal_simulator: &mut RemovalSimulator<'_, 'a>,
) -> Vec<UnremovableReason> {
    let node = candidate.member.id;
    let tests = [
        limits.check(candidate),
        candidate.check_underutilized(),
        removal_simulator.drainability.pods_to_move(node).map(drop),
    ];
    let pods = cluster.pods_on(node).chain(removal_simulator.sandbox.added_pods(node).iter().copied());
    let pods = pods.filter(|pod| cluster.needs_rescheduling(pod)).collect();
    let without_room =
        pods_without_room(removal_simulator.sandbox, &mut removal_simulator.packer, candidate, pods, usize::MAX);
    let mut without_room = Vec::from_iter(without_room.into_iter().map(PodOrHolder::from));
    // The fake pods of one object make one reason.
    without_room.dedup();
    tests
        .into_iter()
        .filter_map(Result::err)
        .chain(without_room.into_iter().map(UnremovableReason::NoRoomFor))
        .collect()
}
