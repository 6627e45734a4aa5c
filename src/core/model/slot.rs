//! One row of the cluster's table of nodes, with running totals of the pods on it.

use std::sync::Arc;

use super::node::NodeProfile;
use super::{Name, Node, Pod, Resources};

/// A node's position in the cluster's table. Positions are reused, so one is good for a single scan.
pub type NodeId = usize;
/// A pod's position in the store. It is good until the cluster changes.
pub type PodId = u32;

/// A node's name, the node once it is known, and the pods bound to that name.
#[derive(Default)]
pub struct Slot {
    pub(super) name: Name,
    pub node: Option<Arc<Node>>,
    pub profile: Option<Arc<NodeProfile>>,
    pub(super) pods: Vec<PodId>,
    /// The requests of the pods that are not expendable.
    pub requested: Resources,
    /// The part of `requested` that comes from DaemonSet pods.
    pub daemons: Resources,
    /// The part of `requested` that comes from mirror pods.
    pub mirrors: Resources,
    /// The requests of the expendable pods.
    pub expendable: Resources,
    /// How many of its pods are being deleted.
    pub terminating: u32,
    /// How many of its pods [hide their conflicts](super::Traits::hides_conflicts) with others.
    pub hiding_conflicts: u32,
}

impl Slot {
    /// Uses `apply` to add the pod's requests to the sums that it belongs in, or to subtract them.
    pub(super) fn account(&mut self, pod: &Pod, is_expendable: bool, apply: fn(&mut Resources, &Resources)) {
        let requests = &pod.needs.requests;
        if is_expendable {
            return apply(&mut self.expendable, requests);
        }
        apply(&mut self.requested, requests);
        if pod.traits.mirror {
            apply(&mut self.mirrors, requests);
        } else if pod.traits.daemon {
            apply(&mut self.daemons, requests);
        }
    }
}
