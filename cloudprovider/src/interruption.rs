//! Warnings that the cloud is about to take an instance away, as read from the interruption queue.

use std::time::Duration;

/// One message from the interruption queue. The queue delivers it again until it is acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueMessage {
    /// The handle to pass to [`crate::CloudProvider::acknowledge`].
    pub receipt: String,
    /// What the message announces. It is empty for a message that needs no action.
    pub interruptions: Vec<Interruption>,
}

/// A warning that the cloud will take an instance away.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interruption {
    /// The [id](crate::Instance::id) of the instance.
    pub instance: String,
    /// Why the instance goes, which also says how soon.
    pub cause: InterruptionCause,
    /// How long ago the cloud sent the warning.
    pub age: Duration,
}

/// Why the cloud takes an instance away.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InterruptionCause {
    /// The cloud reclaims the instance two minutes after the warning.
    SpotWarning,
    /// The Spot instance is at a raised risk of being reclaimed, which may not happen.
    RebalanceRecommendation,
    /// The instance is scheduled for maintenance in some days.
    Maintenance,
    /// The instance is already stopping or terminating.
    Stopping,
    /// A lifecycle hook delays the termination until its action is completed or times out.
    Lifecycle(LifecycleAction),
    /// Like [`Self::Lifecycle`], but the hook did not send its action to this queue. A rule forwarded it, so it may be
    /// meant for another program to complete.
    ForwardedLifecycle(LifecycleAction),
}

/// A termination that a lifecycle hook is delaying. [`crate::CloudProvider::complete`] lets it proceed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LifecycleAction {
    /// The name of the instance's node group.
    pub group: String,
    /// The name of the lifecycle hook.
    pub hook: String,
    /// The id of the instance.
    pub instance: String,
}
