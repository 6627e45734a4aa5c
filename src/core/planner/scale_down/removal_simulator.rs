//! Finding the nodes that can all go together: each one's pods are moved in the sandbox, and stay where they land.

use super::eligibility::Candidate;
use super::limits::ScaleDownLimits;
use super::regrets::DrainPenalties;
use crate::model::{Key, NodeId, Pod};
use crate::planner::census::State;
use crate::planner::drainability::Drainability;
use crate::planner::groups::Group;
use crate::planner::safeguard::Safeguard;
use crate::planner::types::UnremovableReason;
use crate::scheduler::{Mark, Packer, Sandbox};

pub(super) struct RemovalSimulator<'s, 'a> {
    pub sandbox: &'s mut Sandbox<'a>,
    pub rules: &'s mut Drainability<'a>,
    pub packer: Packer,
    pub drain_penalties: &'s DrainPenalties,
}

pub(super) struct Unneeded<'c, 'a> {
    pub candidate: Candidate<'c>,
    /// Its own pods that need a new home.
    pub movers: Vec<&'a Pod>,
    pub phantoms: Vec<&'a Pod>,
    /// A pod that must finish first.
    pub awaits: Option<Key>,
    /// A budget allows only some of its evictions at once.
    pub tight: bool,
}

impl<'a> RemovalSimulator<'_, 'a> {
    /// Takes the candidates in order, but puts off any that would leave its group's zones uneven.
    pub fn run<'c>(
        &mut self,
        mut candidates: Vec<Candidate<'c>>,
        groups: &[Group],
        mut limits: ScaleDownLimits,
        mut keep: impl FnMut(&Candidate, UnremovableReason),
    ) -> Vec<Unneeded<'c, 'a>> {
        let (mut unneeded, mut evenly) = (Vec::new(), true);
        while !candidates.is_empty() {
            let before = candidates.len();
            candidates.retain(|candidate| {
                let must_be_even = evenly || groups[candidate.group].cloud.rebalances_zones;
                let verdict = match limits.check(candidate) {
                    Ok(()) if must_be_even && !limits.keeps_zones_even(candidate) => return true,
                    verdict => verdict.and_then(|()| self.empty(candidate)),
                };
                match verdict {
                    Ok(node) => {
                        limits.take(candidate);
                        unneeded.push(node);
                    }
                    Err(reason) => keep(candidate, reason),
                }
                false
            });
            if candidates.len() == before && !std::mem::take(&mut evenly) {
                candidates.drain(..).for_each(|candidate| keep(&candidate, UnremovableReason::ZonesWouldBeUneven));
            }
        }
        unneeded
    }

    fn empty<'c>(&mut self, candidate: &Candidate<'c>) -> Result<Unneeded<'c, 'a>, UnremovableReason> {
        let node = candidate.member.id;
        let (movers, awaits) = self.rules.movers(node)?;
        let homeless: Vec<_> = movers.iter().chain(self.sandbox.added_pods(node)).copied().collect();
        let phantoms = homeless.iter().copied().filter(|pod| pod.is_fake()).collect();
        if Safeguard::SimulateMoves.holds() {
            self.rehome(candidate, homeless)?;
        }
        let overdrafts = movers.iter().filter(|pod| pod.deleted.is_none() && !self.rules.spend(pod)).count();
        Ok(Unneeded { candidate: candidate.clone(), movers, phantoms, awaits, tight: overdrafts > 0 })
    }

    fn rehome(&mut self, candidate: &Candidate, mut pods: Vec<&'a Pod>) -> Result<(), UnremovableReason> {
        let (sandbox, packer) = (&mut *self.sandbox, &mut self.packer);
        let mut trial = Trial::emptying(sandbox, candidate, &mut pods);
        let mut spares =
            pods.iter().flat_map(|pod| std::iter::repeat_n(*pod, self.drain_penalties.spares(pod) as usize)).collect();
        let verdict = trial.place_all(sandbox, packer, &mut pods).and_then(|()| {
            let mut with_spares = Trial { start: sandbox.mark(), touched: Vec::new() };
            let verdict = with_spares.place_all(sandbox, packer, &mut spares);
            with_spares.take_back(sandbox, packer);
            verdict
        });
        if verdict.is_err() {
            trial.take_back(sandbox, packer);
        }
        verdict
    }
}

/// Up to `most` of these pods of the candidate that would find no room elsewhere. The sandbox is left as it was.
pub(super) fn stranded<'a>(
    sandbox: &mut Sandbox<'a>,
    packer: &mut Packer,
    candidate: &Candidate,
    mut pods: Vec<&'a Pod>,
    most: usize,
) -> Vec<&'a Pod> {
    let (mut trial, mut stranded) = (Trial::emptying(sandbox, candidate, &mut pods), Vec::new());
    while stranded.len() < most && trial.place_all(sandbox, packer, &mut pods).is_err() {
        stranded.push(pods.remove(0));
    }
    trial.take_back(sandbox, packer);
    stranded
}

/// Placements that may have to be taken back.
struct Trial {
    start: Mark,
    /// The nodes that have more room again once they are.
    touched: Vec<NodeId>,
}

impl Trial {
    /// Takes the pods off the candidate and closes it. It also sorts them, the largest first.
    fn emptying<'a>(sandbox: &mut Sandbox<'a>, candidate: &Candidate, pods: &mut [&'a Pod]) -> Self {
        let (start, member) = (sandbox.mark(), candidate.member);
        pods.sort_by_key(|pod| (std::cmp::Reverse((pod.needs.requests.cpu, pod.needs.requests.memory)), pod.uid));
        pods.iter().for_each(|pod| sandbox.remove_pod(pod, member.id));
        sandbox.close(member.id);
        let was_open = member.state == State::Ready && !member.node.unschedulable;
        Self { start, touched: Vec::from_iter(was_open.then_some(member.id)) }
    }

    /// On failure, `homeless` is left with the pods that were not placed, and the error names the first of them.
    fn place_all<'a>(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        packer: &mut Packer,
        homeless: &mut Vec<&'a Pod>,
    ) -> Result<(), UnremovableReason> {
        // One pod's move can open the way for another that wants to be near it.
        while !homeless.is_empty() {
            let before = homeless.len();
            let mut stuck = false;
            homeless.retain(|pod| {
                if stuck {
                    return true;
                }
                let query = sandbox.query(pod);
                let home = packer.place(sandbox, pod, query);
                stuck = home.is_none() && pod.needs.affinity.is_empty() && pod.needs.spread.is_empty();
                self.touched.extend(home);
                home.is_none()
            });
            if stuck || homeless.len() == before {
                return Err(UnremovableReason::NoRoomFor(homeless[0].key()));
            }
        }
        Ok(())
    }

    fn take_back(mut self, sandbox: &mut Sandbox, packer: &mut Packer) {
        sandbox.revert(self.start);
        self.touched.sort_unstable();
        self.touched.dedup();
        self.touched.into_iter().for_each(|node| packer.offer(node));
    }
}
