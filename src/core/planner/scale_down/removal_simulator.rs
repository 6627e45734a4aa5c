//! Finding the nodes that can all go together: each one's pods are moved in the sandbox, and stay where they land.

use super::eligibility::Candidate;
use super::limits::ScaleDownLimits;
use super::drain_penalties::DrainPenalties;
use super::relocation::packed;
use crate::model::{Key, Pod};
use crate::planner::drainability::Drainability;
use crate::planner::groups::Group;
use crate::planner::safeguard::Safeguard;
use crate::planner::types::UnremovableReason;
use crate::scheduler::{Packer, Sandbox};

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
            packed::move_pods(self.sandbox, &mut self.packer, candidate, homeless, self.drain_penalties)?;
        }
        let overdrafts = movers.iter().filter(|pod| pod.deleted.is_none() && !self.rules.spend(pod)).count();
        Ok(Unneeded { candidate: candidate.clone(), movers, phantoms, awaits, tight: overdrafts > 0 })
    }
}
