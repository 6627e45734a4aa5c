use std::time::Duration;

/// One message from the interruption queue. It comes again until it is acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueMessage {
    pub receipt: String,
    /// Empty for a message that calls for nothing.
    pub interruptions: Vec<Interruption>,
}

/// Word that the cloud will take an instance away.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interruption {
    pub instance: String,
    pub cause: InterruptionCause,
    /// How long ago the cloud gave it.
    pub age: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InterruptionCause {
    /// It goes two minutes after the warning.
    SpotWarning,
    /// It goes in some days.
    Maintenance,
    /// It is going already.
    Stopping,
    /// It goes when the action is completed, or times out.
    Lifecycle(LifecycleAction),
    /// The same, but the hook did not address the queue: a rule forwarded its action, which may be another party's.
    ForwardedLifecycle(LifecycleAction),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LifecycleAction {
    pub group: String,
    pub hook: String,
    pub instance: String,
}
