//! Whether a group's instances join this cluster.
//!
//! Discovery tags can match a neighbouring cluster's group. Its instances have no node here, however busy they are.

use std::collections::BTreeSet;

use super::Group;
use crate::model::Name;
use crate::planner::types::{Notice, Outbox};

/// Which cluster a group belongs to, as far as its nodes and tags show.
#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::planner) enum Ownership {
    /// One of its instances has had a node here, or its tags name the same cluster as those of such a group.
    ThisCluster,
    #[default]
    Unproven,
    /// None of its instances has a node here, and its tags name only other clusters.
    OtherCluster(Name),
}

/// Decides whose each group is. `has_node` says whether an instance has a node in this cluster.
pub(in crate::planner) fn judge_ownership(groups: &mut [Group], has_node: impl Fn(&str) -> bool, out: &mut Outbox) {
    let has_nodes: Vec<bool> =
        groups.iter().map(|group| group.cloud.instances.iter().any(|instance| has_node(&instance.id))).collect();
    let with_nodes = groups.iter().zip(&has_nodes).filter(|(_, has_nodes)| **has_nodes).map(|(group, _)| group);
    let mut our_names = cluster_names(with_nodes);
    if our_names.is_empty() {
        our_names = cluster_names(groups.iter().filter(|group| group.has_joined));
    }

    for (group, has_nodes) in groups.iter_mut().zip(has_nodes) {
        group.has_joined |= has_nodes;
        let named = &group.details.clusters;
        let ownership = if has_nodes || !named.is_disjoint(&our_names) {
            Ownership::ThisCluster
        } else if let Some(other) = named.first()
            && !our_names.is_empty()
        {
            Ownership::OtherCluster(Name::new(other))
        } else if group.has_joined {
            Ownership::ThisCluster
        } else {
            Ownership::Unproven
        };
        group.set_ownership(ownership, out);
    }
}

/// The names of the clusters that these groups' tags give them to.
fn cluster_names<'a>(groups: impl Iterator<Item = &'a Group>) -> BTreeSet<String> {
    groups.flat_map(|group| &group.details.clusters).cloned().collect()
}

impl Group {
    pub fn is_another_clusters(&self) -> bool {
        matches!(self.ownership, Ownership::OtherCluster(_))
    }

    /// Another cluster's group is also closed to scale-up, with one warning.
    fn set_ownership(&mut self, ownership: Ownership, out: &mut Outbox) {
        if let Ownership::OtherCluster(cluster) = &ownership {
            let why = format!("it belongs to cluster {cluster}");
            if self.ownership != ownership {
                let warning = format!(
                    "it is left alone, as {why} and none of its instances has a node here; narrow \
                     --node-group-auto-discovery to this cluster's groups"
                );
                out.note(Notice::GroupWarning { group: self.name.clone(), warning });
            }
            self.cloud.cannot_launch = Some(why);
        } else if self.is_another_clusters() {
            // Its missing capacity was written off because it seemed to be another cluster's group, and not because
            // launches failed. So that capacity must not be cancelled now.
            self.launches.written_off = 0;
        }
        self.ownership = ownership;
    }
}
