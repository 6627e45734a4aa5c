//! The interface between Tideline and a cloud. To support another cloud, implement [`CloudProvider`].
//!
//! A provider is a thin layer over its cloud's API: it reports what it read and sends each write once. Deciding whether
//! a read is stale, and whether a write may be repeated, is the planner's job, where it can be simulated. The planner
//! learns from [`Capabilities`] what it may assume. `tests/e2e/conformance.rs` holds every provider to
//! this contract.

mod capabilities;
mod check;
mod error;
mod group;
mod interruption;
mod last_reads;
pub mod notation;
mod price;
mod request;
mod template;

use std::collections::BTreeMap;

pub use capabilities::{
    Capabilities, Catalog, Declaration, NodeMatching, PriceBasis, SPOT_ESTIMATE, TRAIT_PREFIX, TRAITS, Vocabulary,
};
pub use check::Check;
pub use error::{CloudError, CloudErrorKind};
pub use group::{
    Blocker, FailedLaunches, FailureCause, GroupDetails, GroupOverrides, Instance, InstanceState, LaunchFailure,
    NodeGroup,
};
pub use interruption::{Interruption, InterruptionCause, LifecycleAction, QueueMessage};
pub use last_reads::LastReads;
pub use price::{CapacityType, HourlyPrice, Price, SpotShare};
pub use request::{Launch, LaunchRequest, NodeMetadata, ResizeRequest, TerminationRequest};
pub use template::{DeclaredDevices, GroupTemplate, Machine, ResourceList, Taint, TaintEffect, Zone};

/// A cloud that runs node groups. An implementation must put a timeout on every call that it makes.
///
/// Besides the two reads, it needs [`Self::resize`] or [`Self::set_desired`], and [`Self::terminate_instance`] or
/// [`Self::terminate`].
#[async_trait::async_trait]
pub trait CloudProvider: Send + Sync {
    /// Says how the provider behaves. Tideline asks at its start, and again until it has an answer.
    async fn capabilities(&self) -> Result<Capabilities, CloudError> {
        Ok(Capabilities::default())
    }

    /// Reads every managed group. A group whose template cannot be read is still returned. One whose size or instances
    /// cannot be read is left out, and named by [`Self::unreadable_groups`].
    async fn groups(&self) -> Result<Vec<NodeGroup>, CloudError>;

    /// Reads the named groups afresh, in as few calls as possible. A group that is gone or no longer managed is left
    /// out.
    ///
    /// Tideline calls this before every write, so it must not wait to refresh a template that it has seen before.
    async fn groups_named(&self, names: &[String]) -> Result<Vec<NodeGroup>, CloudError>;

    /// Returns the group's most recent failed launch, unless a clearly later launch has got under way since.
    async fn launch_failure(&self, _group: &str) -> Result<Option<LaunchFailure>, CloudError> {
        Ok(None)
    }

    /// Returns the same failure as [`Self::launch_failure`], with the zones in which launches have failed. The default
    /// names no zones.
    async fn failed_launches(&self, group: &str) -> Result<Option<FailedLaunches>, CloudError> {
        Ok(self.launch_failure(group).await?.map(FailedLaunches::from))
    }

    /// Returns what else the last read of this group showed. It must not call the cloud.
    fn details(&self, _group: &str) -> GroupDetails {
        GroupDetails::default()
    }

    /// Returns the configured names that the last [`Self::groups`] would not take for a group's short name, each with
    /// the reason and the fix. It must not call the cloud.
    fn refused_names(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// Returns the groups that their last read has left out although they exist, each with the cause. Tideline makes no
    /// change to them, and goes on with the others. It must not call the cloud.
    fn unreadable_groups(&self) -> BTreeMap<String, Blocker> {
        BTreeMap::new()
    }

    /// Turns on scale-in protection, so that the cloud does not pick these instances when the desired capacity drops.
    async fn protect(&self, _group: &str, _instances: &[String]) -> Result<(), CloudError> {
        Err(lacks("scale-in protection"))
    }

    /// Sets the desired capacity to an absolute value. The provider must send this once and never retry it.
    async fn set_desired(&self, _group: &str, _desired: u32) -> Result<(), CloudError> {
        Err(lacks("resize without the size that it starts from"))
    }

    /// Terminates one instance, and lowers the desired capacity by its weight if `decrement` is set. The provider must
    /// send this once and never retry it.
    async fn terminate(&self, _instance: &str, _decrement: bool) -> Result<(), CloudError> {
        Err(lacks("termination without the instance's group"))
    }

    /// Changes the desired size. Tideline calls this, and not [`Self::set_desired`].
    ///
    /// A provider that can tell succeeds without a write if the size is `to` already, and fails with
    /// [`CloudErrorKind::Transient`] if it is neither that nor `from`.
    async fn resize(&self, request: &ResizeRequest) -> Result<(), CloudError> {
        self.set_desired(&request.group, request.to).await
    }

    /// Launches instances in one zone, and answers once that has succeeded or failed. The provider must send this once
    /// and never retry it.
    async fn launch(&self, _request: &LaunchRequest) -> Result<Launch, CloudError> {
        Err(lacks("launch in a chosen zone"))
    }

    /// Returns how likely a Spot launch in the group is to succeed now, from 1 to 10, if the cloud can say.
    async fn placement_score(&self, _group: &str) -> Result<Option<u8>, CloudError> {
        Ok(None)
    }

    /// Terminates exactly this instance. Tideline calls this, and not [`Self::terminate`].
    async fn terminate_instance(&self, request: &TerminationRequest) -> Result<(), CloudError> {
        self.terminate(&request.instance, request.decrement).await
    }

    /// Takes back what [unfinished terminations](GroupDetails::unfinished_terminations) have left in the group.
    /// Tideline calls this only once none of them can still be carried out.
    async fn abandon_terminations(&self, _group: &str) -> Result<(), CloudError> {
        Ok(())
    }

    /// Makes the provider's own checks for `tideline doctor`, after a call of [`Self::groups`]. It must change nothing.
    async fn checks(&self) -> Vec<Check> {
        Vec::new()
    }

    /// Tells the provider that the leading autoscaler is about to exit.
    async fn close(&self) -> Result<(), CloudError> {
        Ok(())
    }

    /// Returns what these instance types cost now. Types that the cloud has no price for are left out.
    async fn prices(&self, _capacity_type: CapacityType, _instance_types: &[String]) -> Result<Vec<Price>, CloudError> {
        Err(lacks("prices by instance type"))
    }

    /// Returns how these instances are paid for, by id. The default knows it of none.
    async fn capacity_types(&self, _instances: &[String]) -> Result<BTreeMap<String, CapacityType>, CloudError> {
        Ok(BTreeMap::new())
    }

    /// Returns whether the cloud is replacing the group's instances itself, as in an instance refresh.
    async fn is_refreshing(&self, _group: &str) -> Result<bool, CloudError> {
        Ok(false)
    }

    /// Long-polls the interruption queue, and returns the messages that arrived, if any.
    async fn interruptions(&self) -> Result<Vec<QueueMessage>, CloudError> {
        Err(lacks("interruption queue"))
    }

    /// Deletes a message from the interruption queue, given its [`QueueMessage::receipt`].
    async fn acknowledge(&self, _receipt: &str) -> Result<(), CloudError> {
        Err(lacks("interruption queue"))
    }

    /// Completes a lifecycle action, so that the termination that its hook is delaying proceeds.
    async fn complete(&self, _action: &LifecycleAction) -> Result<(), CloudError> {
        Err(lacks("lifecycle hooks"))
    }
}

fn lacks(what: &str) -> CloudError {
    CloudError::new(CloudErrorKind::Rejected, format!("this cloud has no {what}"))
}
