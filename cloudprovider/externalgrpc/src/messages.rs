//! The messages of `clusterautoscaler.cloudprovider.v1.externalgrpc`. Calls whose messages have the same fields share a
//! type.
//!
//! Cluster Autoscaler 1.34.2 moved some fields to new numbers, under the same service name, and a server of the other
//! generation ignores them without a word. So requests have both sets, the older as `old_*`, and replies may have either.

use std::collections::BTreeMap;

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Empty {}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct GroupId {
    #[prost(string, tag = "1")]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Group {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(int32, tag = "2")]
    pub min_size: i32,
    #[prost(int32, tag = "3")]
    pub max_size: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Groups {
    #[prost(message, repeated, tag = "1")]
    pub groups: Vec<Group>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Node {
    #[prost(string, tag = "1")]
    pub provider_id: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct GroupForNodeRequest {
    #[prost(message, optional, tag = "1")]
    pub node: Option<Node>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct GroupForNode {
    #[prost(message, optional, tag = "1")]
    pub group: Option<Group>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TargetSize {
    #[prost(int32, tag = "1")]
    pub size: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SizeChange {
    #[prost(int32, tag = "1")]
    pub delta: i32,
    #[prost(string, tag = "2")]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct DeleteNodes {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(string, tag = "2")]
    pub id: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Instances {
    #[prost(message, repeated, tag = "1")]
    pub instances: Vec<Instance>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Instance {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub status: Option<InstanceStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct InstanceStatus {
    #[prost(int32, tag = "1")]
    pub state: i32,
    #[prost(message, optional, tag = "2")]
    pub error: Option<InstanceError>,
}

impl InstanceStatus {
    pub const RUNNING: i32 = 1;
    pub const CREATING: i32 = 2;
    pub const DELETING: i32 = 3;
}

impl Instance {
    /// One of [`InstanceStatus`]'s constants, or 0 if the server does not say.
    pub fn state(&self) -> i32 {
        self.status.as_ref().map_or(0, |status| status.state)
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct InstanceError {
    #[prost(string, tag = "1")]
    pub code: String,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(int32, tag = "3")]
    pub class: i32,
}

impl InstanceError {
    pub const OUT_OF_RESOURCES: i32 = 1;
}

/// Either field holds a Kubernetes Node. An embedded message and its bytes are the same on the wire.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct TemplateNode {
    #[prost(bytes = "vec", tag = "1")]
    pub old_node: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub node: Vec<u8>,
}

/// A `google.protobuf.Duration` or `Timestamp`, or Kubernetes' `Time`.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Seconds {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

/// Kubernetes' `Duration`.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Nanoseconds {
    #[prost(int64, tag = "1")]
    pub nanos: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Options {
    #[prost(double, tag = "1")]
    pub utilization_threshold: f64,
    #[prost(double, tag = "2")]
    pub gpu_utilization_threshold: f64,
    #[prost(message, optional, tag = "3")]
    pub old_unneeded_time: Option<Nanoseconds>,
    #[prost(message, optional, tag = "4")]
    pub old_unready_time: Option<Nanoseconds>,
    #[prost(message, optional, tag = "5")]
    pub old_provision_time: Option<Nanoseconds>,
    #[prost(bool, tag = "6")]
    pub zero_or_max: bool,
    #[prost(bool, tag = "7")]
    pub ignore_daemonsets_utilization: bool,
    #[prost(message, optional, tag = "8")]
    pub unneeded_time: Option<Seconds>,
    #[prost(message, optional, tag = "9")]
    pub unready_time: Option<Seconds>,
    #[prost(message, optional, tag = "10")]
    pub provision_time: Option<Seconds>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct OptionsRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, optional, tag = "2")]
    pub defaults: Option<Options>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct OptionsReply {
    #[prost(message, optional, tag = "1")]
    pub options: Option<Options>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct GpuLabel {
    #[prost(string, tag = "1")]
    pub label: String,
}

/// Only the keys mean anything.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct GpuTypes {
    #[prost(btree_map = "string, message", tag = "1")]
    pub types: BTreeMap<String, Empty>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct NodePriceRequest {
    #[prost(message, optional, tag = "1")]
    pub node: Option<Node>,
    #[prost(message, optional, tag = "2")]
    pub old_start: Option<Seconds>,
    #[prost(message, optional, tag = "3")]
    pub old_end: Option<Seconds>,
    #[prost(message, optional, tag = "4")]
    pub start: Option<Seconds>,
    #[prost(message, optional, tag = "5")]
    pub end: Option<Seconds>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct PodPriceRequest {
    #[prost(message, optional, tag = "1")]
    pub old_pod: Option<kubernetes::Pod>,
    #[prost(message, optional, tag = "2")]
    pub old_start: Option<Seconds>,
    #[prost(message, optional, tag = "3")]
    pub old_end: Option<Seconds>,
    #[prost(message, optional, tag = "4")]
    pub pod: Option<kubernetes::Pod>,
    #[prost(message, optional, tag = "5")]
    pub start: Option<Seconds>,
    #[prost(message, optional, tag = "6")]
    pub end: Option<Seconds>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Price {
    #[prost(double, tag = "1")]
    pub price: f64,
}

/// The fields of Kubernetes' own messages that the provider uses.
pub(crate) mod kubernetes {
    use std::collections::BTreeMap;

    use prost::Message;

    #[derive(Clone, PartialEq, Message)]
    pub struct Node {
        #[prost(message, required, tag = "1")]
        pub metadata: Metadata,
        #[prost(message, required, tag = "2")]
        pub spec: NodeSpec,
        #[prost(message, required, tag = "3")]
        pub status: NodeStatus,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct Metadata {
        #[prost(string, tag = "1")]
        pub name: String,
        #[prost(btree_map = "string, string", tag = "11")]
        pub labels: BTreeMap<String, String>,
        #[prost(btree_map = "string, string", tag = "12")]
        pub annotations: BTreeMap<String, String>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct NodeSpec {
        #[prost(string, tag = "3")]
        pub provider_id: String,
        #[prost(message, repeated, tag = "5")]
        pub taints: Vec<Taint>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct Taint {
        #[prost(string, tag = "1")]
        pub key: String,
        #[prost(string, tag = "2")]
        pub value: String,
        #[prost(string, tag = "3")]
        pub effect: String,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct NodeStatus {
        #[prost(btree_map = "string, message", tag = "1")]
        pub capacity: BTreeMap<String, Quantity>,
        #[prost(btree_map = "string, message", tag = "2")]
        pub allocatable: BTreeMap<String, Quantity>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct Quantity {
        #[prost(string, tag = "1")]
        pub text: String,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct Pod {
        #[prost(message, required, tag = "2")]
        pub spec: PodSpec,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct PodSpec {
        #[prost(message, repeated, tag = "2")]
        pub containers: Vec<Container>,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct Container {
        #[prost(message, required, tag = "8")]
        pub resources: Requirements,
    }

    #[derive(Clone, PartialEq, Message)]
    pub struct Requirements {
        #[prost(btree_map = "string, message", tag = "2")]
        pub requests: BTreeMap<String, Quantity>,
    }
}
