//! Checks that, with `--surge-lone-replicas`, no drain takes a Deployment's only ready replica without trying a surge.

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_core::model::{Name, Time, Uid};
use tideline_core::planner::{Action, NodeEdit, Notice, SurgeEdit};

use super::disruption::is_voluntary;
use super::invariants::{Invariant, Violation};
use super::random_cluster::Features;
use crate::ledger::Event;
use crate::scenario::ObjectId;
use crate::world::World;

/// The planner knows that a replica is the only ready one after this long, however its watches lag.
const NOTICED_AFTER: Duration = Duration::from_secs(25);

/// Tracks the lone replicas.
#[derive(Default)]
pub struct LoneReplicaChecker {
    /// Since when each pod has been its Deployment's only ready replica.
    lone_since: BTreeMap<Uid, Time>,
    /// When each node was last tainted for removal.
    marked_at: BTreeMap<Name, Time>,
}

impl LoneReplicaChecker {
    /// It must be called after every step.
    pub fn observe(&mut self, world: &World) {
        let kube = &world.kube;
        let mut ready = BTreeMap::<&ObjectId, Vec<Uid>>::new();
        for (uid, pod) in kube.pods.iter().filter(|(uid, _)| kube.is_ready(**uid)) {
            if let Some(owner) = pod.owner.as_ref().filter(|owner| owner.kind == "Deployment") {
                ready.entry(owner).or_default().push(*uid);
            }
        }
        let lone = ready.values().filter(|pods| pods.len() == 1).map(|pods| pods[0]);
        self.lone_since = lone.map(|pod| (pod, self.lone_since.get(&pod).copied().unwrap_or(world.now()))).collect();
    }

    /// Checks a call before it is carried out.
    pub fn check(&mut self, action: &Action, features: &Features, world: &World) -> Result<(), Violation> {
        let takes_the_last = match action {
            Action::EditNode { node, edit: NodeEdit::Mark { .. } } => {
                self.marked_at.insert(node.clone(), world.now());
                false
            }
            Action::Evict { node, pod, .. } => {
                let times = self.lone_since.get(&pod.uid).zip(self.marked_at.get(node));
                times.is_some_and(|(lone_since, marked_at)| *lone_since + NOTICED_AFTER < *marked_at)
                    && is_voluntary(node, features, world)
                    // A gang's member gets no surge pod, which would count as one more member.
                    && world.kube.model.pod(pod.uid).is_none_or(|pod| pod.gang().is_none())
                    && !surge_has_failed(&pod.key.name, world)
            }
            _ => false,
        };
        Invariant::LoneReplicasStayUp.violated_by(takes_the_last.then_some(action), world)
    }

    /// Checks that a call on a surge pod has not made a ready replica of its Deployment go.
    pub fn check_release(&self, action: &Action, world: &World) -> Result<(), Violation> {
        let Action::EditSurgePod { pod, edit: SurgeEdit::Release } = action else { return Ok(()) };
        let was_deleted = self.lone_since.contains_key(&pod.uid) && !world.kube.is_ready(pod.uid);
        Invariant::LoneReplicasStayUp.violated_by(was_deleted.then_some(action), world)
    }
}

/// Only the planner can say that it has given a surge up. A pod's name is that of its workload, a dash and a suffix.
fn surge_has_failed(pod: &str, world: &World) -> bool {
    let workload = |pod: &str| pod.rsplit_once('-').map(|(workload, _)| workload.to_owned());
    world.kube.ledger.entries.iter().any(|entry| {
        matches!(&entry.event, Event::Notice(Notice::SurgeFailed { pod: other, .. }) if workload(&other.key.name) == workload(pod))
    })
}
