//! Whether the other nodes have room for a node's pods, if each pod goes to the first node that takes it.

use crate::model::{NodeId, Pod};
use crate::planner::census::State;
use crate::planner::scale_down::drain_penalties::DrainPenalties;
use crate::planner::scale_down::eligibility::Candidate;
use crate::planner::types::UnremovableReason;
use crate::scheduler::{Mark, Packer, Sandbox};

/// Moves these pods off the candidate and closes it, if they all find room and so do the extra copies that their
/// penalties ask for. Otherwise the sandbox is left as it was.
pub(in crate::planner::scale_down) fn move_pods<'a>(
    sandbox: &mut Sandbox<'a>,
    packer: &mut Packer,
    candidate: &Candidate,
    mut pods: Vec<&'a Pod>,
    penalties: &DrainPenalties,
) -> Result<(), UnremovableReason> {
    let mut attempt = Attempt::emptying(sandbox, candidate, &mut pods);
    let mut extra_copies =
        pods.iter().flat_map(|pod| std::iter::repeat_n(*pod, penalties.extra_copies(pod) as usize)).collect();
    let mut verdict = attempt.place_all(sandbox, packer, &mut pods);
    if verdict.is_ok() {
        let mut with_copies = Attempt { start: sandbox.mark(), touched: Vec::new() };
        verdict = with_copies.place_all(sandbox, packer, &mut extra_copies);
        with_copies.take_back(sandbox, packer);
    }
    if verdict.is_err() {
        attempt.take_back(sandbox, packer);
    }
    verdict
}

/// Returns up to `limit` of these pods of the candidate that would find no room elsewhere. The sandbox is left as it
/// was.
pub(in crate::planner::scale_down) fn pods_without_room<'a>(
    sandbox: &mut Sandbox<'a>,
    packer: &mut Packer,
    candidate: &Candidate,
    mut pods: Vec<&'a Pod>,
    limit: usize,
) -> Vec<&'a Pod> {
    let mut attempt = Attempt::emptying(sandbox, candidate, &mut pods);
    let mut without_room = Vec::new();
    while without_room.len() < limit && attempt.place_all(sandbox, packer, &mut pods).is_err() {
        without_room.push(pods.remove(0));
    }
    attempt.take_back(sandbox, packer);
    without_room
}

/// Placements that may have to be taken back.
struct Attempt {
    start: Mark,
    /// The nodes that have more room again once the placements are taken back.
    touched: Vec<NodeId>,
}

impl Attempt {
    /// Takes the pods off the candidate and closes it. It also sorts them, the largest first.
    fn emptying<'a>(sandbox: &mut Sandbox<'a>, candidate: &Candidate, pods: &mut [&'a Pod]) -> Self {
        let start = sandbox.mark();
        let member = candidate.member;
        super::sort_largest_first(pods);
        pods.iter().for_each(|pod| sandbox.remove_pod(pod, member.id));
        sandbox.close(member.id);
        let was_open = member.state == State::Ready && !member.node.unschedulable;
        Self { start, touched: Vec::from_iter(was_open.then_some(member.id)) }
    }

    /// On failure, `unplaced` is left with the pods that were not placed, and the error names the first of them.
    fn place_all<'a>(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        packer: &mut Packer,
        unplaced: &mut Vec<&'a Pod>,
    ) -> Result<(), UnremovableReason> {
        // Placing one pod can open the way for another that wants to be near it.
        while !unplaced.is_empty() {
            let before = unplaced.len();
            let mut stuck = false;
            unplaced.retain(|pod| {
                if stuck {
                    return true;
                }
                let query = sandbox.query(pod);
                let destination = packer.place(sandbox, pod, query);
                stuck = destination.is_none() && pod.needs.affinity.is_empty() && pod.needs.spread.is_empty();
                self.touched.extend(destination);
                destination.is_none()
            });
            if stuck || unplaced.len() == before {
                return Err(UnremovableReason::NoRoomFor(unplaced[0].into()));
            }
        }
        Ok(())
    }

    fn take_back(mut self, sandbox: &mut Sandbox, packer: &mut Packer) {
        sandbox.revert(self.start);
        self.touched.sort_unstable();
        self.touched.dedup();
        for node in self.touched {
            packer.offer(node);
        }
    }
}
