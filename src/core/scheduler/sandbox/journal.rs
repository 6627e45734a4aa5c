//! The entries of a sandbox's journal, from which changes are reverted and new tallies catch up.

use crate::model::{NodeId, Pod};

/// One change to a sandbox.
#[derive(Clone, Copy)]
pub(in crate::scheduler) enum Step<'a> {
    NodeAdded,
    NodeClosed(NodeId),
    NodeReopened(NodeId),
    PodAdded {
        pod: &'a Pod,
        node: NodeId,
    },
    PodRemoved {
        pod: &'a Pod,
        node: NodeId,
        /// Its position among the node's added pods, or `None` if it is bound to the node in the cluster.
        position: Option<usize>,
    },
}

/// A pod that has been added to a node or removed from one.
pub(in crate::scheduler) struct PodChange<'a> {
    pub pod: &'a Pod,
    pub node: NodeId,
    /// This is 1 for an addition and -1 for a removal.
    pub delta: i32,
}

impl<'a> Step<'a> {
    pub fn pod_change(&self) -> Option<PodChange<'a>> {
        match *self {
            Self::PodAdded { pod, node } => Some(PodChange { pod, node, delta: 1 }),
            Self::PodRemoved { pod, node, .. } => Some(PodChange { pod, node, delta: -1 }),
            Self::NodeAdded | Self::NodeClosed(_) | Self::NodeReopened(_) => None,
        }
    }
}

/// A point in the journal that [`Sandbox::revert`](super::Sandbox::revert) can go back to.
#[derive(Clone, Copy)]
pub struct Mark(pub(super) usize);
