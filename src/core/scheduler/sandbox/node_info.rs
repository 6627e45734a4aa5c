//! The nodes of a sandbox, and the templates from which new ones are made.

use std::sync::Arc;

use crate::model::{Device, Node, Pod, Resources, Slot, Uid, VolumeLimits};
use crate::scheduler::profiles::ProfileId;

/// What a new node of a group is expected to look like.
#[derive(Clone, Debug)]
pub struct TemplateNode {
    pub node: Arc<Node>,
    /// The DaemonSet pods that will run on it.
    pub daemons: Vec<Pod>,
    /// The requests of its static pods.
    pub reserved: Resources,
    pub volume_limits: VolumeLimits,
    pub devices: Vec<Arc<Device>>,
}

impl TemplateNode {
    /// The room that DaemonSet pods and static pods leave for other pods.
    pub fn free(&self) -> Resources {
        let mut free = self.node.allocatable.clone();
        free.subtract(&self.reserved);
        for pod in &self.daemons {
            free.subtract(&pod.needs.requests);
        }
        free
    }
}

/// One node of a sandbox, and how it differs from what the cluster says.
#[derive(Default)]
pub(in crate::scheduler) struct NodeInfo<'a> {
    /// This is `None` where the cluster's slot holds no node.
    pub node: Option<&'a Node>,
    pub profile_id: ProfileId,
    /// The node was made from a template, and is not in the cluster.
    pub is_new: bool,
    /// The node takes no pods. It only makes its zone, rack or other topology domains count.
    pub domains_only: bool,
    /// The node is treated as if it were tainted for removal.
    pub closed: bool,
    /// A pod on it is set aside with its conflicts unknown, so no other pod is counted on to fit there.
    pub(super) hides_conflicts: bool,
    pub(super) free: Resources,
    /// These are its template's limits. Those of any other node are in its CSINode.
    pub(super) volume_limits: Option<&'a VolumeLimits>,
    /// The devices that it is expected to have, besides any that it has published.
    pub devices: &'a [Arc<Device>],
    /// The pods that the sandbox has placed on it, in order.
    pub added_pods: Vec<&'a Pod>,
    /// The pods that are bound to it in the cluster, and that the sandbox has removed.
    pub removed_pods: Vec<Uid>,
}

impl<'a> NodeInfo<'a> {
    /// Describes `node` with the pods that the cluster has bound to the slot.
    pub(super) fn existing(slot: &Slot, node: &'a Node, profile_id: ProfileId) -> Self {
        let mut free = node.allocatable.clone();
        free.subtract(&slot.requested);
        Self { node: Some(node), profile_id, hides_conflicts: slot.hiding_conflicts > 0, free, ..Self::default() }
    }

    /// Describes a new node that has no room yet.
    pub(super) fn from_template(template_node: &'a TemplateNode, profile_id: ProfileId) -> Self {
        Self { node: Some(&template_node.node), profile_id, is_new: true, ..Self::default() }
    }
}
