//! Finding the nodes that can all go together: each one's pods are moved in the sandbox, and stay where they land.

use super::allowance::Allowance;
use super::drainability::Drainability;
use super::eligibility::Candidate;
use super::regrets::Regrets;
use crate::fit::{Mark, Packer, Sandbox};
use crate::model::{Key, NodeId, Pod};
use crate::planner::census::State;
use crate::planner::groups::Group;
use crate::planner::{Keep, Safeguard};

pub(super) struct Rehearsal<'s, 'a> {
    pub sandbox: &'s mut Sandbox<'a>,
    pub rules: &'s mut Drainability<'a>,
    pub packer: Packer,
    pub regrets: &'s Regrets,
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

impl<'a> Rehearsal<'_, 'a> {
    /// Takes the candidates in order, but puts off any that would leave its group's zones uneven.
    pub fn run<'c>(
        &mut self,
        mut candidates: Vec<Candidate<'c>>,
        groups: &[Group],
        mut allowance: Allowance,
        mut keep: impl FnMut(&Candidate, Keep),
    ) -> Vec<Unneeded<'c, 'a>> {
        let (mut unneeded, mut evenly) = (Vec::new(), true);
        while !candidates.is_empty() {
            let before = candidates.len();
            candidates.retain(|candidate| {
                let must_be_even = evenly || groups[candidate.group].cloud.rebalances_zones;
                let verdict = match allowance.check(candidate) {
                    Ok(()) if must_be_even && !allowance.keeps_zones_even(candidate) => return true,
                    verdict => verdict.and_then(|()| self.empty(candidate)),
                };
                match verdict {
                    Ok(node) => {
                        allowance.take(candidate);
                        unneeded.push(node);
                    }
                    Err(reason) => keep(candidate, reason),
                }
                false
            });
            if candidates.len() == before && !std::mem::take(&mut evenly) {
                candidates.drain(..).for_each(|candidate| keep(&candidate, Keep::ZonesWouldBeUneven));
            }
        }
        unneeded
    }

    fn empty<'c>(&mut self, candidate: &Candidate<'c>) -> Result<Unneeded<'c, 'a>, Keep> {
        let node = candidate.member.id;
        let (movers, awaits) = self.rules.movers(node)?;
        let mut homeless: Vec<_> = movers.iter().chain(self.sandbox.guests(node)).copied().collect();
        let phantoms = homeless.iter().copied().filter(|pod| pod.is_phantom()).collect();
        homeless.sort_by_key(|pod| std::cmp::Reverse((pod.needs.requests.cpu, pod.needs.requests.memory)));
        let was_open = candidate.member.state == State::Ready && !candidate.member.node.unschedulable;
        if Safeguard::RehearseMoves.holds() {
            self.rehome(node, was_open, homeless)?;
        }
        let overdrafts = movers.iter().filter(|pod| pod.deleted.is_none() && !self.rules.spend(pod)).count();
        Ok(Unneeded { candidate: candidate.clone(), movers, phantoms, awaits, tight: overdrafts > 0 })
    }

    fn rehome(&mut self, node: NodeId, was_open: bool, pods: Vec<&'a Pod>) -> Result<(), Keep> {
        let (start, mut homes) = (self.sandbox.mark(), Vec::new());
        pods.iter().for_each(|pod| self.sandbox.lift(pod, node));
        self.sandbox.close(node);
        let spares = pods.iter().flat_map(|pod| std::iter::repeat_n(*pod, self.regrets.spares(pod) as usize)).collect();
        let verdict = self.place_all(pods, &mut homes).and_then(|()| {
            let (moved, mut borrowed) = (self.sandbox.mark(), Vec::new());
            let verdict = self.place_all(spares, &mut borrowed);
            self.take_back(moved, borrowed);
            verdict
        });
        if verdict.is_err() {
            homes.extend(was_open.then_some(node));
            self.take_back(start, homes);
        }
        verdict
    }

    fn place_all(&mut self, mut homeless: Vec<&'a Pod>, homes: &mut Vec<NodeId>) -> Result<(), Keep> {
        // One pod's move can open the way for another that wants to be near it.
        while !homeless.is_empty() {
            let before = homeless.len();
            let mut stuck = false;
            homeless.retain(|pod| {
                if stuck {
                    return true;
                }
                let query = self.sandbox.query(pod);
                let home = self.packer.place(self.sandbox, pod, query);
                stuck = home.is_none() && pod.needs.affinity.is_empty() && pod.needs.spread.is_empty();
                homes.extend(home);
                home.is_none()
            });
            if stuck || homeless.len() == before {
                return Err(Keep::NoRoomFor(homeless[0].key()));
            }
        }
        Ok(())
    }

    fn take_back(&mut self, mark: Mark, mut freed: Vec<NodeId>) {
        self.sandbox.revert(mark);
        freed.sort_unstable();
        freed.dedup();
        freed.into_iter().for_each(|node| self.packer.offer(node));
    }
}
