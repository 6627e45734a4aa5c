//! Finds the nodes that can all go together. Each node's pods are moved in the sandbox and stay there, so that later
//! candidates cannot count on the same room.

use super::drain_penalties::DrainPenalties;
use super::eligibility::Candidate;
use super::last_simulation::{EmptiedNode, LastSimulation, SimulationInputs};
use super::limits::ScaleDownLimits;
use super::relocation::packed;
use crate::model::{Cluster, Key, Pod};
use crate::planner::census::Member;
use crate::planner::drainability::Drainability;
use crate::planner::groups::Group;
use crate::planner::safeguard::Safeguard;
use crate::planner::types::UnremovableReason;
use crate::scheduler::{Packer, Sandbox};

/// Empties candidates in the sandbox, one after another.
pub(super) struct RemovalSimulator<'s, 'a> {
    pub cluster: &'a Cluster,
    pub sandbox: &'s mut Sandbox<'a>,
    pub drainability: &'s mut Drainability<'a>,
    pub packer: Packer,
    pub drain_penalties: &'s DrainPenalties,
}

/// A node whose pods all fit elsewhere.
pub(super) struct Unneeded<'c, 'a> {
    pub candidate: Candidate<'c>,
    /// The node's own pods that need room on another node.
    pub pods_to_move: Vec<&'a Pod>,
    /// The fake pods that the scan had placed on the node.
    pub fake_pods: Vec<&'a Pod>,
    /// A pod that must finish first.
    pub awaited_pod: Option<Key>,
    /// Whether a PodDisruptionBudget allows only some of the node's evictions at once.
    pub exceeds_pod_budget: bool,
}

/// What has become of each candidate.
#[derive(Default)]
pub(super) struct Verdicts<'c, 'a> {
    pub unneeded: Vec<Unneeded<'c, 'a>>,
    pub unremovable: Vec<(&'c Member, UnremovableReason)>,
}

impl<'a> RemovalSimulator<'_, 'a> {
    /// Simulates the removal of the candidates. If `last` had the same `inputs` and took the same nodes in the same
    /// order, its moves are made again without a search. Otherwise this simulation replaces it.
    pub fn run<'c>(
        &mut self,
        candidates: &[Candidate<'c>],
        groups: &[Group],
        limits: &ScaleDownLimits,
        inputs: Option<SimulationInputs>,
        last: &mut Option<LastSimulation>,
    ) -> Verdicts<'c, 'a> {
        let start = self.sandbox.mark();
        if let Some(last) = last.as_ref().filter(|last| inputs.as_ref() == Some(&last.inputs)) {
            let mut emptied = last.emptied.iter();
            let mut is_the_same = true;
            let verdicts = take_in_turn(candidates, groups, limits.clone(), |candidate| {
                let repeated = emptied.next().and_then(|node| node.repeat(candidate, self.cluster, self.sandbox));
                is_the_same &= repeated.is_some();
                // The reason does not matter, as these verdicts are then dropped.
                repeated.ok_or(UnremovableReason::Cooldown)
            });
            if is_the_same {
                return verdicts;
            }
            self.sandbox.revert(start);
        }
        *last = inputs.map(|inputs| LastSimulation { inputs, emptied: Vec::new() });
        take_in_turn(candidates, groups, limits.clone(), |candidate| {
            let start = self.sandbox.mark();
            let verdict = self.simulate_removal(candidate);
            *last = last.take().and_then(|mut last| {
                last.emptied.push(EmptiedNode::record(verdict.as_ref().ok()?, self.cluster, self.sandbox, start)?);
                Some(last)
            });
            verdict
        })
    }

    fn simulate_removal<'c>(&mut self, candidate: &Candidate<'c>) -> Result<Unneeded<'c, 'a>, UnremovableReason> {
        let node = candidate.member.id;
        let (pods_to_move, awaited_pod) = self.drainability.pods_to_move(node)?;
        let pods_to_place: Vec<_> = pods_to_move.iter().chain(self.sandbox.added_pods(node)).copied().collect();
        let fake_pods = pods_to_place.iter().copied().filter(|pod| pod.is_fake()).collect();
        if Safeguard::SimulateMoves.holds() {
            packed::move_pods(self.sandbox, &mut self.packer, candidate, pods_to_place, self.drain_penalties)?;
        }
        let pods_over_budget =
            pods_to_move.iter().filter(|pod| pod.deleted.is_none() && !self.drainability.spend(pod)).count();
        Ok(Unneeded {
            candidate: candidate.clone(),
            pods_to_move,
            fake_pods,
            awaited_pod,
            exceeds_pod_budget: pods_over_budget > 0,
        })
    }
}

/// Takes the candidates in order, but puts off any that would leave its group's zones uneven. When only those remain,
/// they are tried too, unless the cloud rebalances their group's zones.
fn take_in_turn<'c, 'a>(
    candidates: &[Candidate<'c>],
    groups: &[Group],
    mut limits: ScaleDownLimits,
    mut empty: impl FnMut(&Candidate<'c>) -> Result<Unneeded<'c, 'a>, UnremovableReason>,
) -> Verdicts<'c, 'a> {
    let mut verdicts = Verdicts::default();
    let mut candidates = Vec::from_iter(candidates);
    let mut prefer_even_zones = true;
    while !candidates.is_empty() {
        let before = candidates.len();
        candidates.retain(|candidate| {
            let must_be_even = prefer_even_zones || groups[candidate.group].cloud.rebalances_zones;
            let verdict = match limits.check(candidate) {
                Ok(()) if must_be_even && !limits.keeps_zones_even(candidate) => return true,
                verdict => verdict.and_then(|()| empty(candidate)),
            };
            match verdict {
                Ok(node) => {
                    limits.take(candidate);
                    verdicts.unneeded.push(node);
                }
                Err(reason) => verdicts.unremovable.push((candidate.member, reason)),
            }
            false
        });
        if candidates.len() < before {
            continue;
        }
        if prefer_even_zones {
            prefer_even_zones = false;
        } else {
            let uneven =
                candidates.drain(..).map(|candidate| (candidate.member, UnremovableReason::ZonesWouldBeUneven));
            verdicts.unremovable.extend(uneven);
        }
    }
    verdicts
}
