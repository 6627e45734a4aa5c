//! Putting the one node that a scan was asked about through every test.

use super::allowance::Allowance;
use super::eligibility::Candidate;
use super::rehearsal::{Rehearsal, stranded};
use crate::model::Cluster;
use crate::planner::types::Keep;

/// The tests that a candidate fails, once the rehearsal has moved the pods of the nodes that are unneeded.
pub(super) fn failed_tests<'a>(
    candidate: &Candidate,
    cluster: &'a Cluster,
    allowance: &Allowance,
    rehearsal: &mut Rehearsal<'_, 'a>,
) -> Vec<Keep> {
    let node = candidate.member.id;
    let tests = [allowance.check(candidate), candidate.check_underused(), rehearsal.rules.movers(node).map(drop)];
    let pods = cluster.pods_on(node).chain(rehearsal.sandbox.guests(node).iter().copied());
    let pods = pods.filter(|pod| cluster.needs_a_new_home(pod)).collect();
    let stranded = stranded(rehearsal.sandbox, &mut rehearsal.packer, candidate, pods, usize::MAX);
    tests.into_iter().filter_map(Result::err).chain(stranded.iter().map(|pod| Keep::NoRoomFor(pod.key()))).collect()
}
