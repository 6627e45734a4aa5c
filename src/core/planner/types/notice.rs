//! The things that happen in the planner, as data. Logs, Kubernetes events, counters and the simulator's timelines are
//! all made from these.

use std::time::Duration;

use tideline_cloudprovider::{CapacityType, CloudError, Vocabulary};
use tideline_expanders::Remark;

use super::{
    AbortReason, ControlState, Failure, Gpu, InterruptionKind, OverlayFault, PodRef, PriceSource, Purpose, RemovalInfo,
    RemovalReason, Resize, SignalReport, UnremovableReason, Utilization, WriteRefusal,
};
use crate::model::{Control, Key, Kind, Name};

/// Something that has happened. `notice_text.rs` has the sentence that users read for each notice.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    /// A group is managed from now on.
    GroupFound {
        group: Name,
        min: u32,
        max: u32,
        desired: u32,
    },
    /// A group is gone, or no longer managed.
    GroupLost {
        group: Name,
    },
    /// Something is amiss in a group's configuration. This is given once, when the warning first appears.
    GroupWarning {
        group: Name,
        warning: String,
    },
    /// The cloud's reply lacks the group, or an instance of it whose node is alive. The group is read again before that
    /// is believed.
    ReplyIncomplete {
        group: Name,
        instance: Option<Name>,
    },
    /// The last check before a write has stopped it. This is given every half hour while that goes on.
    WriteRefused {
        group: Name,
        refusal: WriteRefusal,
    },
    /// Reads of the groups have begun to fail, or fail differently.
    CloudUnreadable(CloudError),
    /// Reads of the groups work again.
    CloudReadable,
    /// An expander has something to tell the operator.
    Expander(Remark),
    /// A higher desired size is about to be sent for the first time.
    ScalingUp(Resize),
    /// The cloud has accepted a higher desired size. `pods` are those that have no node now.
    ScaledUp {
        resize: Resize,
        pods: Vec<PodRef>,
        purpose: Purpose,
        gpu: Option<Gpu>,
    },
    /// A group did not deliver `nodes`, and is in backoff for the length of `backoff_duration`.
    ScaleUpFailed {
        group: Name,
        nodes: u32,
        failure: Failure,
        backoff_duration: Duration,
        gpu: Option<Gpu>,
    },
    /// The desired size was lowered by capacity that the cloud never launched.
    CapacityCancelled {
        group: Name,
        from: u32,
        to: u32,
    },
    /// The group's idle nodes are cordoned, so that such capacity can be cancelled.
    CordonedToCancel {
        group: Name,
        nodes: Vec<Name>,
    },
    /// A node that was cordoned to cancel capacity takes pods again.
    NodeUncordoned {
        node: Name,
    },
    /// Capacity that the cloud never launched could not be cancelled for an hour or more.
    CapacityOwed {
        group: Name,
        units: u32,
        waited: Duration,
        words: &'static Vocabulary,
    },
    /// What unfinished terminations had left on these instances has been taken back.
    TerminationsAbandoned {
        group: Name,
        instances: Vec<Name>,
    },
    /// A signal has failed, has been dropped, or works again.
    SignalChanged(SignalReport),
    /// An instance that never registered as a node has been terminated.
    UnregisteredRemoved {
        group: Name,
        instance: Name,
        zone: Name,
        provider_id: String,
    },
    UnregisteredRemovalFailed {
        group: Name,
        instance: Name,
        provider_id: String,
        error: String,
    },
    /// A node is about to be tainted and drained. `pods` are those that need room elsewhere.
    RemovalStarted {
        removal: RemovalInfo,
        utilization: Utilization,
        pods: Vec<Key>,
    },
    /// The node has been given the hard taint, `ToBeDeletedByClusterAutoscaler`.
    NodeMarked {
        node: Name,
    },
    /// `awaited` is false for a DaemonSet pod whose end the drain does not wait for.
    PodEvicted {
        node: Name,
        pod: PodRef,
        awaited: bool,
    },
    /// An eviction has been given up, which aborts the removal.
    EvictionFailed {
        node: Name,
        pod: PodRef,
        error: String,
    },
    /// The node's instance has been terminated. `took` counts from the start of the removal.
    NodeRemoved {
        removal: RemovalInfo,
        took: Duration,
    },
    /// A removal has been aborted.
    RemovalFailed {
        removal: RemovalInfo,
        why: AbortReason,
    },
    /// The hard taint is off again, after an aborted removal or one that a previous leader left unfinished.
    NodeRestored {
        node: Name,
    },
    /// The hard taint is off, but the node's record of what else the removal changed could not be read.
    NodeRestoredInPart {
        node: Name,
    },
    /// The hard taint could not be taken off. This is given once, and the attempts go on.
    NodeRestoreFailed {
        node: Name,
        error: String,
    },
    /// Prices have been read for the first time, or after a failure.
    PricesRead {
        capacity_type: CapacityType,
        types: usize,
    },
    /// Reads of prices have begun to fail.
    PricesUnreadable {
        capacity_type: CapacityType,
        error: CloudError,
        fallback: PriceSource,
    },
    OverlayIgnored {
        overlay: Name,
        fault: OverlayFault,
    },
    /// Writes of the status of this kind of object have begun to fail.
    StatusFailed {
        kind: Kind,
        error: String,
    },
    /// A pod's deletion cost could not be written in this namespace. This is given only for the first such namespace.
    DeletionCostRefused {
        namespace: Name,
        error: String,
    },
    /// A custom object, such as a ProvisioningRequest or a CapacityBuffer, has a new last condition.
    Verdict {
        kind: Kind,
        key: Key,
        message: String,
    },
    /// A node is to be replaced because of its age, drift, an annotation or maintenance.
    Recycling {
        node: Name,
        reason: RemovalReason,
    },
    /// The pods of `nodes` are to move, to save money. It names a group and a count if new nodes are needed for that.
    /// `before` and `after` are prices per hour.
    Consolidating {
        nodes: Vec<Name>,
        new_nodes: Option<(Name, u32)>,
        before: f64,
        after: f64,
    },
    /// The nodes are not replaced after all. Nothing on them was touched.
    ReplacementDropped {
        nodes: Vec<Name>,
        why: UnremovableReason,
    },
    /// The cloud has announced that it will take the node away.
    Interrupted {
        node: Name,
        interruption: InterruptionKind,
    },
    /// An interrupted node has been drained, and its instance is left for the cloud to terminate.
    NodeVacated {
        node: Name,
    },
    /// A call to `--interruption-queue`, or to complete a lifecycle action, has failed.
    QueueUnusable(CloudError),
    /// A pause or a drain has come into force. A retry is over at once, so it only ends.
    ControlBegan {
        entry: Name,
        control: Control,
    },
    /// A control has no further effect. `how` is a state that is over.
    ControlEnded {
        entry: Name,
        control: Control,
        how: ControlState,
    },
    /// An entry of the ConfigMap of controls cannot be read. `pause` holds until it is mended or deleted.
    ControlMalformed {
        entry: Name,
        problem: String,
        pause: Option<Control>,
    },
    /// A second pod is being started, so that a Deployment's only ready replica can leave its node without downtime.
    SurgeStarted {
        node: Name,
        pod: PodRef,
    },
    /// The second pod is ready, and has taken the place of `pod` in its ReplicaSet.
    PodSurged {
        node: Name,
        pod: PodRef,
        replacement: Name,
    },
    /// The surge has been given up, and the usual rules apply to the pod.
    SurgeFailed {
        node: Name,
        pod: PodRef,
        why: String,
    },
}
