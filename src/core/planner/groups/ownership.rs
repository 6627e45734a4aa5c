//! Whether a group's instances join this cluster.
//!
//! Discovery tags can match a neighbouring cluster's group. Its instances have no node here, however busy they are.

use std::collections::BTreeSet;

use super::Group;
use crate::model::{Name, Node};
use crate::planner::types::{Notice, Outbox};

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::planner) enum Ownership {
    /// One of its instances has had a node here, or its tags name the same cluster as those of such a group.
    ThisCluster,
    #[default]
    Unproven,
    /// None of its instances has a node here, and its tags name only other clusters.
    OtherCluster(Name),
}

/// `has_node` says whether an instance has a node in this cluster.
pub(in crate::planner) fn judge_ownership(groups: &mut [Group], has_node: impl Fn(&str) -> bool, out: &mut Outbox) {
    let has_nodes: Vec<bool> =
        groups.iter().map(|group| group.cloud.instances.iter().any(|instance| has_node(&instance.id))).collect();
    let names_of = |is_ours: &dyn Fn(usize) -> bool| -> BTreeSet<String> {
        (0..groups.len()).filter(|at| is_ours(*at)).flat_map(|at| &groups[at].details.clusters).cloned().collect()
    };
    let mut our_names = names_of(&|at| has_nodes[at]);
    if our_names.is_empty() {
        our_names = names_of(&|at| groups[at].has_joined);
    }

    for (group, has_nodes) in groups.iter_mut().zip(has_nodes) {
        group.has_joined |= has_nodes;
        let named = &group.details.clusters;
        let ownership = match named.first() {
            _ if has_nodes || !named.is_disjoint(&our_names) => Ownership::ThisCluster,
            Some(other) if !our_names.is_empty() => Ownership::OtherCluster(Name::new(other)),
            _ if group.has_joined => Ownership::ThisCluster,
            _ => Ownership::Unproven,
        };
        if let Ownership::OtherCluster(cluster) = &ownership {
            let why = format!("its tags give it to cluster {cluster}");
            if group.ownership != ownership {
                let warning = format!(
                    "it is left alone, as {why} and none of its instances has a node here; add this cluster's own tag \
                     to --node-group-auto-discovery"
                );
                out.note(Notice::GroupWarning { group: group.name.clone(), warning });
            }
            group.cloud.cannot_launch = Some(why);
        }
        group.ownership = ownership;
    }
}

impl Group {
    pub fn is_another_clusters(&self) -> bool {
        matches!(self.ownership, Ownership::OtherCluster(_))
    }
}

/// What a node's provider id and labels say about the machine that it runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    Ec2Instance,
    /// Fargate, a hybrid node, HyperPod or a virtual kubelet: never an instance of an Auto Scaling group.
    Elsewhere,
    /// Its provider id is missing, or is some distribution's own, so it could be any instance.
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
