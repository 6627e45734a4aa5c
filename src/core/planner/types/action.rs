//! What the planner asks its caller to do, and what it is told in return.
//!
//! Each action is one attempt at one call, and gets exactly one outcome. Retries are the planner's to decide.

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_cloudprovider::{
    Blocker, CapacityType, CloudError, FailedLaunches, GroupDetails, Launch, LifecycleAction, NodeGroup, Price,
    QueueMessage,
};

use super::Status;
use crate::model::{Key, Kind, Name, Node, Pod, Scalable, Time, Uid};

/// One call to the cloud or to the API server, for the caller to make.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Read node groups and their instances from the cloud.
    ReadGroups(GroupRead),
    /// Ask the cloud whether the group's latest launches have failed, and why.
    ReadLaunchFailure { group: Name },
    /// Set the group's desired size, in capacity units. `from` is the size that it is believed to have.
    SetDesired { group: Name, from: u32, desired: u32 },
    /// Launch instances in one zone, which raises the group's desired size by as many.
    Launch { group: Name, zone: Name, instances: u32 },
    /// Terminate one instance. With `decrement`, the group's desired size falls with it, so that it is not replaced.
    Terminate { group: Name, instance: Name, node: Option<Name>, decrement: bool },
    /// Take back what unfinished terminations have left on the group's instances.
    AbandonTerminations { group: Name },
    /// Turn on scale-in protection.
    Protect { group: Name, instances: Vec<Name> },
    /// Read the node, apply the edit, and update it; start again on a conflict.
    EditNode { node: Name, edit: NodeEdit },
    /// Read the node and then its pods from the API server, not from a cache.
    ReadNode { node: Name },
    /// Read every node from the API server, not from a cache.
    ListNodes,
    /// Evict the pod through the Eviction API, with this grace period.
    Evict { node: Name, pod: PodRef, grace: Duration },
    /// Create a pod of this name from the ReplicaSet's template, to replace `pod`, unless it exists.
    CreateSurgePod { node: Name, pod: PodRef, replica_set: Name, name: Name },
    /// Read the surge pod, and update or delete it; start again on a conflict.
    EditSurgePod { pod: PodRef, edit: SurgeEdit },
    /// Read the pod, and set its deletion cost or remove it, unless somebody else has set one.
    SetDeletionCost { pod: PodRef, cost: Option<i32> },
    /// Read the prices of these instance types from the cloud.
    ReadPrices { capacity_type: CapacityType, instance_types: Vec<String> },
    /// Ask whether an instance refresh is running.
    ReadRefresh { group: Name },
    /// Wait a while for messages on the interruption queue.
    ReadInterruptions,
    /// Delete a message from the interruption queue.
    Acknowledge { receipt: String },
    /// Let the termination that a lifecycle hook holds go ahead.
    CompleteLifecycle(LifecycleAction),
    /// Set these parts of an object's status, unless its spec has changed since.
    WriteStatus { kind: Kind, key: Key, status: Status },
    /// Read the pod that a workload would create.
    ReadTemplate { namespace: Name, workload: Scalable },
    /// Ask Prometheus for the value of the `--signal` at this index.
    ReadSignal { index: usize, query: String },
    /// Ask the cloud how likely a Spot launch in the group is to succeed.
    ReadPlacementScore { group: Name },
}

impl Action {
    /// The group whose desired size or instances the action changes.
    pub fn written_group(&self) -> Option<&Name> {
        match self {
            Self::SetDesired { group, .. } | Self::Launch { group, .. } | Self::Terminate { group, .. } => Some(group),
            _ => None,
        }
    }
}

/// The result of an [`Action`]. The variants are in the same order as the actions that they answer.
#[derive(Clone, Debug)]
pub enum Outcome {
    GroupsRead(GroupRead, Result<GroupsReply, CloudError>),
    LaunchFailureRead {
        group: Name,
        result: Result<Option<FailedLaunches>, CloudError>,
    },
    DesiredSet {
        group: Name,
        result: Result<(), CloudError>,
    },
    Launched {
        group: Name,
        result: Result<Launch, CloudError>,
    },
    Terminated {
        group: Name,
        result: Result<(), CloudError>,
    },
    TerminationsAbandoned {
        group: Name,
        result: Result<(), CloudError>,
    },
    Protected {
        group: Name,
        result: Result<(), CloudError>,
    },
    /// A node that is gone counts as edited.
    NodeEdited {
        node: Name,
        edit: NodeEdit,
        result: Result<(), String>,
    },
    NodeRead {
        node: Name,
        result: Reading,
        /// How long the request for the pods waited for its turn before it was sent.
        queued: Duration,
    },
    /// This holds the instance id of every node. An id may be empty.
    NodesListed(Result<Vec<Name>, String>),
    /// A pod that is gone, or has been replaced under the same name, counts as evicted.
    Evicted {
        node: Name,
        pod: Uid,
        result: Result<(), String>,
    },
    /// `pod` is the pod that is replaced. The result is how long the new one must be ready before it is available.
    SurgePodCreated {
        node: Name,
        pod: Uid,
        result: Result<Duration, SurgeError>,
    },
    SurgePodEdited {
        pod: PodRef,
        edit: SurgeEdit,
        result: Result<(), String>,
    },
    /// A pod that is gone counts as written.
    DeletionCostSet {
        pod: PodRef,
        result: Result<(), PatchError>,
    },
    PricesRead {
        capacity_type: CapacityType,
        result: Result<Vec<Price>, CloudError>,
    },
    RefreshRead {
        group: Name,
        result: Result<bool, CloudError>,
    },
    InterruptionsRead(Result<Vec<QueueMessage>, CloudError>),
    Acknowledged(Result<(), CloudError>),
    LifecycleCompleted(Result<(), CloudError>),
    /// An object that is gone counts as written.
    StatusWritten {
        kind: Kind,
        key: Key,
        result: Result<(), String>,
    },
    TemplateRead {
        namespace: Name,
        workload: Scalable,
        result: Result<Option<Box<Pod>>, String>,
    },
    /// The value is in cores, bytes or GPUs. An error is a clause that can follow "as".
    SignalRead {
        index: usize,
        result: Result<f64, String>,
    },
    PlacementScoreRead {
        group: Name,
        result: Result<Option<u8>, CloudError>,
    },
}

impl Outcome {
    /// Whether it answers an action that has a [written group](Action::written_group).
    pub fn is_of_a_group_write(&self) -> bool {
        matches!(self, Self::DesiredSet { .. } | Self::Launched { .. } | Self::Terminated { .. })
    }
}

/// The cloud's answer to a [`GroupRead`].
#[derive(Clone, Debug, Default)]
pub struct GroupsReply {
    pub groups: Vec<NodeGroup>,
    /// These are keyed by the group's name. A group without an entry has the default details.
    pub details: BTreeMap<String, GroupDetails>,
    /// The groups that exist and could not be read, by name.
    pub unreadable: BTreeMap<String, Blocker>,
}

impl From<Vec<NodeGroup>> for GroupsReply {
    fn from(groups: Vec<NodeGroup>) -> Self {
        Self { groups, ..Self::default() }
    }
}

/// A node and its pods, or `None` if the node is gone.
pub type Reading = Result<Option<(Box<Node>, Vec<Pod>)>, String>;

/// A request to read groups. The caller hands it back with the reply, so that the planner knows how old that is.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupRead {
    /// The groups to read, or `None` for every managed group.
    pub names: Option<Vec<String>>,
    pub(in crate::planner) asked: Time,
    /// This orders reads among themselves and against the planner's writes.
    pub(in crate::planner) serial: u64,
}

impl GroupRead {
    pub fn asks_for(&self, group: &str) -> bool {
        self.names.as_ref().is_none_or(|names| names.iter().any(|name| name == group))
    }
}

/// A change to a Node object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeEdit {
    /// Add the `DeletionCandidateOfClusterAutoscaler` taint, which steers pods away from an unneeded node.
    AddSoftTaint {
        since: Time,
    },
    RemoveSoftTaint,
    /// Give the node exactly this many of the exit order's taints.
    SetExitTaints(u8),
    /// Add the hard taint (`ToBeDeletedByClusterAutoscaler`), exclude the node from load balancers, cordon it if asked,
    /// and record on the node which of these Tideline changed.
    Mark {
        at: Time,
        cordon: bool,
    },
    /// Only cordon the node, and record whether Tideline changed that. Unlike `Mark`, this does not drain load
    /// balancers.
    Cordon,
    /// Undo what the record says. Cluster Autoscaler leaves none, so its cordon is lifted only if asked.
    Unmark {
        uncordon_unrecorded: bool,
    },
    /// `Unmark` and `Cordon` in one write, so that no pod can land in between.
    UnmarkAndCordon,
}

/// A change to a surge pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SurgeEdit {
    /// If the pod is ready, give it the label by which its ReplicaSet adopts it.
    Join,
    /// Take Tideline's annotations off the pod if it has joined its ReplicaSet, and otherwise delete it.
    Release,
}

/// Why a surge pod was not created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SurgeError {
    /// Another attempt may succeed.
    Transient(String),
    /// The Deployment, the role, a quota or an admission rule does not allow the pod.
    Refused(String),
}

/// Why a pod was not patched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PatchError {
    /// The role or an admission rule does not allow it.
    Refused(String),
    /// Another attempt may succeed.
    Transient,
}

/// Identifies one pod. The UID tells it from a later pod of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodRef {
    pub key: Key,
    pub uid: Uid,
}

impl From<&Pod> for PodRef {
    fn from(pod: &Pod) -> Self {
        Self { key: pod.key(), uid: pod.uid }
    }
}
