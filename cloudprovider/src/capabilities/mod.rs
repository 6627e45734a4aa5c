//! How providers differ, as far as decisions and messages depend on it.
//!
//! This is plain data, so the simulator and the commands that read files have it without a provider's client.

mod catalog;
mod matching;
mod vocabulary;

use std::time::Duration;

pub use self::catalog::{Catalog, SPOT_ESTIMATE, TRAIT_PREFIX, TRAITS};
pub use self::matching::NodeMatching;
pub use self::vocabulary::{Declaration, Vocabulary};

/// What a provider can do, and how far its answers can be trusted.
///
/// The default describes Auto Scaling groups. To describe another cloud, start from the nearest constructor and set the
/// fields that differ.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Capabilities {
    /// How a Node names its instance.
    pub matching: NodeMatching,
    /// The longest that a read may fail to show a write that has been answered.
    pub read_lag: Duration,
    /// The longest that a write without an answer may take to be carried out and to show in reads.
    pub write_lag: Duration,
    /// A resize adds to the size, so one that is sent twice counts twice.
    pub resizes_by_delta: bool,
    /// An instance can be terminated while the desired size stays as it is.
    pub terminates_without_decrement: bool,
    /// A termination has its effect only in a group that has all its instances. In any other, the lower size would
    /// cancel a launch instead.
    pub terminates_only_when_full: bool,
    /// A termination must come with the instance's [Node](crate::TerminationRequest::node).
    pub terminates_by_node: bool,
    /// An instance is listed before it exists, and may still [fail](crate::GroupDetails::failed_instances) or
    /// [change its id](crate::GroupDetails::former_ids). Its group is then read often until its node has registered.
    pub lists_instances_early: bool,
    /// The label whose value is the type of a node's GPUs. It is empty if there is none.
    pub gpu_label: String,
    /// What the provider gives prices for.
    pub prices: PriceBasis,
    /// What is known of the cloud's instance types without asking it.
    pub catalog: Option<&'static dyn Catalog>,
    /// The words in which messages speak of the provider.
    pub words: &'static Vocabulary,
}

/// What a provider gives prices for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PriceBasis {
    /// It answers [`crate::CloudProvider::prices`].
    InstanceType,
    /// It may give [`crate::GroupDetails::price_per_hour`].
    Group,
    /// It has no prices.
    Nothing,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            matching: NodeMatching::Ec2InstanceId,
            read_lag: Duration::from_secs(20),
            write_lag: Duration::from_secs(20),
            resizes_by_delta: false,
            terminates_without_decrement: true,
            terminates_only_when_full: false,
            terminates_by_node: false,
            lists_instances_early: false,
            gpu_label: "k8s.amazonaws.com/accelerator".into(),
            prices: PriceBasis::InstanceType,
            catalog: None,
            words: &vocabulary::AWS,
        }
    }
}

impl Capabilities {
    /// Describes Cluster API.
    pub fn cluster_api() -> Self {
        Self {
            matching: NodeMatching::ClusterApi,
            // The API server's reads never lag, but a group and its Machines are read one after the other.
            read_lag: Duration::from_secs(5),
            write_lag: Duration::from_secs(20),
            resizes_by_delta: false,
            terminates_without_decrement: false,
            terminates_only_when_full: true,
            terminates_by_node: true,
            lists_instances_early: true,
            gpu_label: "cluster-api/accelerator".into(),
            prices: PriceBasis::Nothing,
            catalog: None,
            words: &vocabulary::CLUSTER_API,
        }
    }

    /// Describes a server of Cluster Autoscaler's external gRPC protocol, except for the GPU label that it names itself.
    pub fn external_grpc() -> Self {
        Self {
            matching: NodeMatching::WholeProviderId,
            read_lag: Duration::from_secs(20),
            // A server may go on with a call long after its deadline.
            write_lag: Duration::from_secs(60),
            resizes_by_delta: true,
            terminates_without_decrement: false,
            terminates_only_when_full: false,
            terminates_by_node: true,
            lists_instances_early: true,
            gpu_label: String::new(),
            prices: PriceBasis::Group,
            catalog: None,
            words: &vocabulary::EXTERNAL_GRPC,
        }
    }
}
