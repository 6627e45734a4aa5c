//! Keeps the last scan's simulation of removals, so that a scan of an unchanged cluster need not search again.
//!
//! Only a simulation in which every node could be emptied is kept. Time alone can unblock a node, so a failure would go
//! out of date, but it never blocks one. A node that has failed is not tried again for a while anyway.

use super::drain_penalties::DrainPenalties;
use super::eligibility::Candidate;
use super::removal_simulator::Unneeded;
use crate::model::{Cluster, ClusterRevision, Key, NodeId, Outages, Pod, PodId};
use crate::planner::drainability::{Drainability, DrainabilityState};
use crate::scheduler::{Mark, Sandbox};

/// All that the simulation of a node's removal depends on, other than the nodes that were simulated before it.
#[derive(Clone, PartialEq)]
pub(super) struct SimulationInputs {
    revision: ClusterRevision,
    outages: Outages,
    destinations: Vec<NodeId>,
    drainability: DrainabilityState,
    extra_copies: Vec<(Key, u32)>,
}

impl SimulationInputs {
    /// Returns `None` if the scan has changed the sandbox, which is too much to compare.
    pub fn of(
        cluster: &Cluster,
        sandbox: &Sandbox,
        destinations: &[NodeId],
        drainability: &Drainability,
        penalties: &DrainPenalties,
    ) -> Option<Self> {
        sandbox.equals_the_cluster().then(|| Self {
            revision: cluster.revision(),
            outages: cluster.outages.clone(),
            destinations: destinations.to_vec(),
            drainability: drainability.state(),
            extra_copies: penalties.all_extra_copies(),
        })
    }
}

/// The nodes that a simulation emptied, in order.
#[derive(Clone)]
pub(super) struct LastSimulation {
    pub inputs: SimulationInputs,
    pub emptied: Vec<EmptiedNode>,
}

/// An [`Unneeded`] node and the moves that emptied it, in a form that outlasts the scan.
#[derive(Clone)]
pub(super) struct EmptiedNode {
    node: NodeId,
    pods_to_move: Vec<PodId>,
    /// Each pod that was taken off the node, with its destination.
    moves: Vec<(PodId, u32)>,
    awaited_pod: Option<Key>,
    exceeds_pod_budget: bool,
}

impl EmptiedNode {
    /// Records a node that has been emptied in the sandbox since `start`. Returns `None` if it has a terminating pod,
    /// as such a pod stops needing room after a time.
    pub fn record(unneeded: &Unneeded, cluster: &Cluster, sandbox: &Sandbox, start: Mark) -> Option<Self> {
        let node = unneeded.candidate.member.id;
        if cluster.slots()[node].terminating > 0 {
            return None;
        }
        let id = |pod: &Pod| cluster.pod_id(pod.uid);
        let moves = sandbox.placements_since(start).map(|(pod, destination)| Some((id(pod)?, destination as u32)));
        Some(Self {
            node,
            pods_to_move: unneeded.pods_to_move.iter().map(|pod| id(pod)).collect::<Option<_>>()?,
            moves: moves.collect::<Option<_>>()?,
            awaited_pod: unneeded.awaited_pod.clone(),
            exceeds_pod_budget: unneeded.exceeds_pod_budget,
        })
    }

    /// Makes the same moves again, or returns `None` if the candidate is another node.
    pub fn repeat<'c, 'a>(
        &self,
        candidate: &Candidate<'c>,
        cluster: &'a Cluster,
        sandbox: &mut Sandbox<'a>,
    ) -> Option<Unneeded<'c, 'a>> {
        if candidate.member.id != self.node {
            return None;
        }
        for (id, destination) in &self.moves {
            let pod = cluster.pod_by_id(*id)?;
            sandbox.remove_pod(pod, self.node);
            sandbox.place(pod, *destination as NodeId);
        }
        sandbox.close(self.node);
        Some(Unneeded {
            candidate: candidate.clone(),
            pods_to_move: self.pods_to_move.iter().map(|id| cluster.pod_by_id(*id)).collect::<Option<_>>()?,
            fake_pods: Vec::new(),
            awaited_pod: self.awaited_pod.clone(),
            exceeds_pod_budget: self.exceeds_pod_budget,
        })
    }
}
