//! Whether a node could be an instance of any node group.

use crate::model::{Name, Node};

/// What a node's provider id and labels say about the machine that it runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    Ec2Instance,
    /// The node is Fargate, hybrid, HyperPod or a virtual kubelet, and so never an instance of an Auto Scaling group.
    Elsewhere,
    /// The node's provider id is missing, or is some distribution's own, so it could be any instance.
    Unknown,
}

impl Machine {
    pub fn of(node: &Node) -> Self {
        let compute_type = node.labels.get("eks.amazonaws.com/compute-type").map(Name::as_str);
        if node.instance.starts_with("i-") {
            Self::Ec2Instance
        } else if node.is_virtual()
            || matches!(compute_type, Some("fargate" | "hybrid"))
            || ["fargate-", "hyperpod-", "mi-"].iter().any(|prefix| node.instance.starts_with(prefix))
        {
            Self::Elsewhere
        } else {
            Self::Unknown
        }
    }
}
