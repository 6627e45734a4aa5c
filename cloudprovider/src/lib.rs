//! What Tideline asks of a cloud.
//!
//! A provider is a thin, honest mirror of its API: it reports what it read and sends each write once. Deciding
//! whether a read is stale, and whether a write may be repeated, is the planner's job, where it can be simulated.

mod error;
mod group;
mod interruption;
pub mod notation;
mod price;
mod template;

pub use error::{CloudError, CloudErrorKind};
pub use group::{
    FailedLaunches, FailureCause, GroupDetails, GroupOverrides, Instance, InstanceState, LaunchFailure, NodeGroup,
};
pub use interruption::{Interruption, InterruptionCause, LifecycleAction, QueueMessage};
pub use price::{CapacityType, Price, SpotShare};
pub use template::{GroupTemplate, Machine, ResourceList, Taint, TaintEffect, Zone};

/// A cloud that runs node groups. Every call has a deadline of its own.
#[async_trait::async_trait]
pub trait CloudProvider: Send + Sync {
    /// Reads every managed group. A group whose template cannot be read is still returned.
    async fn groups(&self) -> Result<Vec<NodeGroup>, CloudError>;

    /// Reads the named groups afresh, in as few calls as possible. One that is gone or no longer managed is left out.
    ///
    /// This precedes every write, so it does not wait to refresh a template that it has seen before.
    async fn groups_named(&self, names: &[String]) -> Result<Vec<NodeGroup>, CloudError>;

    /// The group's most recent failed launch, unless a clearly later launch has got under way since.
    async fn launch_failure(&self, group: &str) -> Result<Option<LaunchFailure>, CloudError>;

    /// The same as [`Self::launch_failure`], with the zones in which launches have failed.
    async fn failed_launches(&self, group: &str) -> Result<Option<FailedLaunches>, CloudError> {
        Ok(self.launch_failure(group).await?.map(FailedLaunches::from))
    }

    /// What else the last read of this group showed. It makes no call.
    fn details(&self, _group: &str) -> GroupDetails {
        GroupDetails::default()
    }

    /// Turns on scale-in protection, so that the cloud does not pick these instances when the desired capacity drops.
    async fn protect(&self, _group: &str, _instances: &[String]) -> Result<(), CloudError> {
        Err(CloudError::new(CloudErrorKind::Rejected, "this cloud has no scale-in protection"))
    }

    /// Sets the desired capacity to an absolute value. Sent once, never retried.
    async fn set_desired(&self, group: &str, desired: u32) -> Result<(), CloudError>;

    /// Terminates one instance, lowering the desired capacity by its weight if `decrement`. Sent once, never retried.
    async fn terminate(&self, instance: &str, decrement: bool) -> Result<(), CloudError>;

    /// What these instance types cost now. Those that the cloud has no price for are left out.
    async fn prices(&self, capacity_type: CapacityType, instance_types: &[String]) -> Result<Vec<Price>, CloudError>;

    /// Whether the cloud is replacing the group's instances itself.
    async fn is_refreshing(&self, group: &str) -> Result<bool, CloudError>;

    /// Waits a while for messages on the interruption queue.
    async fn interruptions(&self) -> Result<Vec<QueueMessage>, CloudError>;

    /// Takes a message off that queue.
    async fn acknowledge(&self, receipt: &str) -> Result<(), CloudError>;

    /// Lets a termination that a lifecycle hook holds go on.
    async fn complete(&self, action: &LifecycleAction) -> Result<(), CloudError>;
}
