//! What is wrong with a group for the time being. The status ConfigMap, the metrics and `doctor` show these.

use std::fmt;

use tideline_cloudprovider::{Blocker, Vocabulary};

use super::WriteRefusal;
use crate::model::{Name, Time};
use crate::text::counted;

/// A lasting problem with one group, which the operator should look into.
#[derive(Clone, Debug, PartialEq)]
pub struct Concern {
    pub group: Name,
    pub kind: ConcernKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ConcernKind {
    /// The group exists, and its size, its bounds or its instances cannot be read.
    Unreadable(Blocker),
    /// The cloud says that the group belongs to this other cluster.
    OtherCluster(Name),
    /// The group had instances before Tideline ordered any, and none of its instances is known to have joined this
    /// cluster.
    NeverJoined { instances: usize },
    /// The last check before a write to the group has refused it. `message` and `fix` are those of the
    /// [`WriteRefusal`].
    WriteRefused { at: Time, message: String, fix: String },
    /// The group is short of its desired size by capacity that the cloud does not launch and Tideline cannot cancel.
    CapacityOwed { units: u32, since: Time, words: &'static Vocabulary },
}

impl Concern {
    /// What the operator can do about it.
    pub fn fix(&self) -> &str {
        match &self.kind {
            ConcernKind::OtherCluster(cluster) => WriteRefusal::OtherCluster { cluster: cluster.clone() }.fix(),
            ConcernKind::NeverJoined { .. } => {
                "unless they are still starting, check that the group is this cluster's, and the nodes' spec.providerID"
            }
            ConcernKind::WriteRefused { fix, .. } => fix,
            ConcernKind::CapacityOwed { words, .. } => words.fix_owed_capacity,
            ConcernKind::Unreadable(blocker) => &blocker.fix,
        }
    }
}

impl fmt::Display for Concern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = &self.group;
        match &self.kind {
            ConcernKind::OtherCluster(cluster) => {
                write!(f, "group {group} is left alone, as it belongs to cluster {cluster}")
            }
            ConcernKind::NeverJoined { instances } => {
                let instances = counted(*instances, "instance");
                write!(f, "group {group} has {instances} and no node in this cluster, so none will be terminated")
            }
            ConcernKind::WriteRefused { at, message, .. } => {
                write!(f, "group {group}: at {at}, Tideline refused {message}")
            }
            ConcernKind::CapacityOwed { units, since, words } => {
                let risk = words.owed_capacity_risk;
                write!(f, "group {group} has been {units} short of its desired size since {since}, and {risk}")
            }
            ConcernKind::Unreadable(blocker) => write!(f, "group {group} is left as it is, as {}", blocker.cause),
        }
    }
}
