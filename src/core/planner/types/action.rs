//! What the planner asks its shell to do, and what it is told in return.
//!
//! Each action is one attempt at one call, and gets exactly one outcome. Retries are the planner's to decide.

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_cloudprovider::{
    CapacityType, CloudError, FailedLaunches, GroupDetails, LifecycleAction, NodeGroup, Price, QueueMessage,
};

use super::Status;
use crate::model::{Key, Kind, Name, Node, Pod, Scalable, Time, Uid};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    ReadGroups(GroupRead),
    ReadLaunchFailure {
        group: Name,
    },
    SetDesired {
        group: Name,
        desired: u32,
    },
    Terminate {
        group: Name,
        instance: Name,
        decrement: bool,
    },
    /// Turn on scale-in protection.
    Protect {
        group: Name,
        instances: Vec<Name>,
    },
    /// Read the node, apply the edit, and update it; start again on a conflict.
    EditNode {
        node: Name,
        edit: NodeEdit,
    },
    /// Read the node and then its pods from the API server, not from a cache.
    ReadNode {
        node: Name,
    },
    /// Read every node from the API server, not from a cache.
    ListNodes,
    Evict {
        node: Name,
        pod: PodRef,
        grace: Duration,
    },
    ReadPrices {
        capacity_type: CapacityType,
        instance_types: Vec<String>,
    },
    /// Ask whether an instance refresh is running.
    ReadRefresh {
        group: Name,
    },
    /// Wait a while for messages on the interruption queue.
    ReadInterruptions,
    Acknowledge {
        receipt: String,
    },
    CompleteLifecycle(LifecycleAction),
    /// Set these parts of an object's status, unless its spec has changed since.
    WriteStatus {
        kind: Kind,
        key: Key,
        status: Status,
    },
    /// Read the pod that a workload would create.
    ReadTemplate {
        namespace: Name,
        workload: Scalable,
    },
}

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
    Terminated {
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
        /// How long the question about the pods waited for its turn before it was sent.
        queued: Duration,
    },
    /// The `instance` of every node, which may be empty.
    NodesListed(Result<Vec<Name>, String>),
    /// A pod that is gone, or has been replaced under the same name, counts as evicted.
    Evicted {
        node: Name,
        pod: Uid,
        result: Result<(), String>,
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
}

#[derive(Clone, Debug, Default)]
pub struct GroupsReply {
    pub groups: Vec<NodeGroup>,
    /// By group. A group that is not in it has the default.
    pub details: BTreeMap<String, GroupDetails>,
}

impl From<Vec<NodeGroup>> for GroupsReply {
    fn from(groups: Vec<NodeGroup>) -> Self {
        Self { groups, details: BTreeMap::new() }
    }
}

/// A node and its pods, or `None` if the node is gone.
pub type Reading = Result<Option<(Box<Node>, Vec<Pod>)>, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct GroupRead {
    /// `None` for every managed group.
    pub names: Option<Vec<String>>,
    pub(in crate::planner) asked: Time,
    /// Orders reads among themselves and against our writes.
    pub(in crate::planner) serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeEdit {
    AddSoftTaint {
        since: Time,
    },
    RemoveSoftTaint,
    /// Add the hard taint, leave load balancers, cordon if asked, and record which of these were our doing.
    Mark {
        at: Time,
        cordon: bool,
    },
    /// Only cordon, and record whether that was our doing. Unlike the hard taint, this does not drain load balancers.
    Cordon,
    /// Undo what the record says. Cluster Autoscaler leaves none, so its cordon is lifted only if asked.
    Unmark {
        uncordon_unrecorded: bool,
    },
}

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
