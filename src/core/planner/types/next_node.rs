//! The node that a group is expected to launch next, as `doctor` and `explain` show it.

use std::sync::Arc;

use crate::model::{Key, Name, Needs, Node, Resources};

/// What a group's next node is expected to look like.
#[derive(Clone, Debug, PartialEq)]
pub struct NextNode {
    pub node: Arc<Node>,
    /// What its DaemonSet pods leave of its allocatable resources.
    pub free: Resources,
    pub daemons: Arc<[Daemon]>,
}

/// A DaemonSet pod, or another pod that comes with a node, that selects a group's next node.
#[derive(Clone, Debug, PartialEq)]
pub struct Daemon {
    /// The kind of its controller, or of the pod itself if it has none.
    pub kind: Name,
    /// The namespace and name of that object.
    pub key: Key,
    pub needs: Arc<Needs>,
    /// Why the node is not expected to run it. `None` if it is, so that its requests count.
    pub absence: Option<Absence>,
}

/// Why a [`Daemon`] is not expected on a group's next node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Absence {
    /// Its pod does not fit beside the node's other daemons.
    TooLarge,
    /// Nodes that should run its pod do not, and not for want of room.
    GetsNoPods,
}
