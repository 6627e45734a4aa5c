//! The interface between Tideline and a cloud. To support another cloud, implement [`CloudProvider`].
//!
//! A provider is a thin layer over its cloud's API: it reports what it read and sends each write once. Deciding whether
//! a read is stale, and whether a write may be repeated, is the planner's job, where it can be simulated.

mod error;
mod group;
mod interruption;
pub mod notation;
mod price;
mod template;

use std::collections::BTreeMap;

pub use error::{CloudError, CloudErrorKind};
pub use group::{
    FailedLaunches, FailureCause, GroupDetails, GroupOverrides, Instance, InstanceState, LaunchFailure, NodeGroup,
};
pub use interruption::{Interruption, InterruptionCause, LifecycleAction, QueueMessage};
pub use price::{CapacityType, Price, SpotShare};
pub use template::{GroupTemplate, Machine, ResourceList, Taint, TaintEffect, Zone};

/// A cloud that runs node groups. An implementation must put a timeout on every call that it makes.
#[async_trait::async_trait]
pub trait CloudProvider: Send + Sync {
    /// Reads every managed group. A group whose template cannot be read is still returned.
    async fn groups(&self) -> Result<Vec<NodeGroup>, CloudError>;

    /// Reads the named groups afresh, in as few calls as possible. A group that is gone or no longer managed is left
    /// out.
    ///
    /// Tideline calls this before every write, so it must not wait to refresh a template that it has seen before.
    async fn groups_named(&self, names: &[String]) -> Result<Vec<NodeGroup>, CloudError>;

    /// Returns the group's most recent failed launch, unless a clearly later launch has got under way since.
    async fn launch_failure(&self, group: &str) -> Result<Option<LaunchFailure>, CloudError>;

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

    /// Turns on scale-in protection, so that the cloud does not pick these instances when the desired capacity drops.
    async fn protect(&self, _group: &str, _instances: &[String]) -> Result<(), CloudError> {
        Err(CloudError::new(CloudErrorKind::Rejected, "this cloud has no scale-in protection"))
    }

    /// Sets the desired capacity to an absolute value. The provider must send this once and never retry it.
    async fn set_desired(&self, group: &str, desired: u32) -> Result<(), CloudError>;

    /// Terminates one instance, and lowers the desired capacity by its weight if `decrement` is set. The provider must
    /// send this once and never retry it.
    async fn terminate(&self, instance: &str, decrement: bool) -> Result<(), CloudError>;

    /// Returns what these instance types cost now. Types that the cloud has no price for are left out.
    async fn prices(&self, capacity_type: CapacityType, instance_types: &[String]) -> Result<Vec<Price>, CloudError>;

    /// Returns how these instances are paid for, by id. The default knows it of none.
    async fn capacity_types(&self, _instances: &[String]) -> Result<BTreeMap<String, CapacityType>, CloudError> {
        Ok(BTreeMap::new())
    }

    /// Returns whether the cloud is replacing the group's instances itself, as in an instance refresh.
    async fn is_refreshing(&self, group: &str) -> Result<bool, CloudError>;

    /// Long-polls the interruption queue, and returns the messages that arrived, if any.
    async fn interruptions(&self) -> Result<Vec<QueueMessage>, CloudError>;

    /// Deletes a message from the interruption queue, given its [`QueueMessage::receipt`].
    async fn acknowledge(&self, receipt: &str) -> Result<(), CloudError>;

    /// Completes a lifecycle action, so that the termination that its hook is delaying proceeds.
    async fn complete(&self, action: &LifecycleAction) -> Result<(), CloudError>;
}
