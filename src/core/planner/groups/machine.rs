//! Whether a node could be an instance of any node group.

use tideline_cloudprovider::NodeMatching;

use crate::model::{Name, Node};

/// What a node's provider id and labels say about the machine that it runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// The node names one of the provider's instances.
    Instance,
    /// The node is Fargate, hybrid, HyperPod, a virtual kubelet or the control plane, and so never in a node group.
    Elsewhere,
    /// The node's provider id is missing, or is some distribution's own, so it could be any instance.
    Unknown,
}

impl Machine {
    pub fn of(node: &Node, matching: NodeMatching) -> Self {
        let is_elsewhere = match matching.recognises(&node.instance) {
            Some(true) => return Self::Instance,
            Some(false) => {
                let compute_type = node.labels.get("eks.amazonaws.com/compute-type").map(Name::as_str);
                matches!(compute_type, Some("fargate" | "hybrid"))
                    || ["fargate-", "hyperpod-", "mi-"].iter().any(|prefix| node.instance.starts_with(prefix))
            }
            None => node.labels.get("node-role.kubernetes.io/control-plane").is_some(),
        };
        if is_elsewhere || node.is_virtual() {
            Self::Elsewhere
        } else if node.instance.is_empty() || matching.recognises(&node.instance).is_some() {
            Self::Unknown
        } else {
            Self::Instance
        }
    }
}
