//! Why a node is not removed, and why a pod blocks its node.

use std::fmt;
use std::sync::Arc;

use tideline_cloudprovider::Blocker;

use super::{NoScaleUpReason, PodOrHolder, Purpose, RemovalReason, Utilization};
use crate::model::{Control, Key, Kind, Name, Signal, Skip, Time, Total};

/// Why a node stays. `wording.rs` has the sentence that users read for each reason.
#[derive(Clone, Debug, PartialEq)]
pub enum UnremovableReason {
    /// The node is in no managed group.
    NotManaged,
    /// The node is annotated `scale-down-disabled` or `do-not-disrupt`.
    Annotated,
    /// This pause covers scale-down in the node's group.
    Paused(Arc<Control>),
    /// The Node object could not be decoded.
    Unreadable,
    Starting,
    /// The node has the condition `Suspended`.
    Suspended,
    /// The node is not ready, and `--scale-down-unready-enabled` is off.
    UnreadyRemovalDisabled,
    BeingDeleted,
    GroupAtMinimum,
    /// The provider cannot terminate a chosen instance of the node's group now.
    GroupBlocked(Box<Blocker>),
    /// The node's weight cannot be taken off the desired size without the cloud terminating a lighter instance too.
    GroupOverMaximum,
    /// The cluster would fall below its minimum of this resource, such as that of `--cores-total`.
    ResourceMinimum(Name),
    /// The cloud would even the zones out again by terminating another node undrained.
    ZonesWouldBeUneven,
    /// The node's utilization is above the scale-down threshold.
    Utilized {
        utilization: Utilization,
        threshold: f64,
        /// What the node's fake pods hold room for, if it would be below the threshold without them.
        held_for: Option<Box<PodOrHolder>>,
    },
    /// The node does not say how much it has of this resource, so its utilization cannot be known.
    NoAllocatable(Name),
    /// This pod cannot be evicted.
    Blocked(Key, BlockingPodReason),
    /// This pod, or a fake pod of this object, fits on no other node.
    NoRoomFor(PodOrHolder),
    /// A `--scale-down-delay-after-*` has not passed.
    Cooldown,
    /// The cloud has not been readable for too long.
    CloudViewStale,
    /// `--scale-down-unneeded-time` has not passed, or `--scale-down-unready-time` if the node is not `ready`.
    NotUnneededLongEnough {
        until: Time,
        ready: bool,
    },
    /// This pod is annotated `safe-to-evict=on-completion`, and is still running.
    AwaitsCompletion(Key),
    /// `--max-scale-down-parallelism` or `--max-drain-parallelism` has been reached.
    TooManyRemovals,
    /// A `--disruption-budget` allows no more removals for this reason.
    DisruptionBudget(RemovalReason),
    /// The node's evictions would exceed `--max-evictions-per-hour`.
    EvictionCap {
        evictions: usize,
    },
    /// Less than `--headroom` would be free without the node.
    Headroom,
    /// Less than this reservation's total would be left without the node.
    Reserved(Arc<Control>),
    /// Less than this signal's total would be left without the node.
    Signalled(Arc<Signal>, Total),
    /// The node is about to be replaced, for this reason.
    BeingReplaced(RemovalReason),
    /// The node's replacement is not ready yet.
    AwaitsReplacement,
    ReplacementFailed,
    /// Replacing the node no longer saves `--consolidate-min-saving`.
    SavesTooLittle,
    /// The node is no longer due for replacement, or is not ready.
    NoLongerDue,
    /// An EKS upgrade or an instance refresh is running in the node's group.
    InstanceRefresh,
    /// The cloud has not said yet whether one is running.
    RefreshUnknown,
    /// Objects of this kind may reserve room on the node, and cannot be read.
    KindUnavailable(Kind),
    /// It is not known which of the node's devices are in use.
    DeviceUseUnknown,
    /// One more node in its group would resolve `need`, but the group cannot be scaled up.
    CannotGrow {
        need: Box<UnremovableReason>,
        refusal: Box<NoScaleUpReason>,
    },
    /// The limits on scale-up let this scan add no replacement for the node.
    ScaleUpLimit,
    /// The node's last replacement was given up. `why` is the text of the reason, since it is part of the saved state.
    Postponed {
        until: Time,
        why: String,
    },
    /// `--consolidate-after` has not passed.
    NotWorthwhileLongEnough {
        until: Time,
    },
    /// No consolidation begins while nodes are being added, drained or replaced.
    OtherChangesFirst,
    /// The running controller could not empty the node a moment ago. Its saved state does not say why.
    RecentlyUnremovable {
        until: Time,
    },
}

impl UnremovableReason {
    /// What the node holds room for, if it stays for fake pods and not for real ones.
    pub fn holder(&self) -> Option<&PodOrHolder> {
        match self {
            Self::Utilized { held_for, .. } => held_for.as_deref(),
            Self::NoRoomFor(holder) if holder.purpose != Purpose::Pods => Some(holder),
            _ => None,
        }
    }
}

/// Why a pod blocks the removal of its node. The reason's text is written to follow the pod's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BlockingPodReason {
    /// The Pod object could not be decoded.
    Unreadable,
    /// The pod's controller no longer exists.
    OwnerMissing,
    /// The pod's controller has fewer replicas than `--min-replica-count`.
    TooFewReplicas,
    NoController,
    /// The pod's controller is of this kind, which is not a built-in one.
    CustomController(Name),
    /// The pod has a custom controller whose kind has the name of a built-in one.
    ForeignController(Name),
    /// Tideline cannot simulate the pod, or cannot read objects that its verdict depends on.
    Skipped(Skip),
    /// It is a `kube-system` pod without a PodDisruptionBudget, and younger than
    /// `--blocking-system-pod-distruption-timeout`.
    YoungSystemPod,
    NotSafeToEvict,
    DoNotDisrupt,
    /// The pod has local storage in this volume.
    LocalStorage(Name),
    /// This PodDisruptionBudget allows no disruption.
    Budget(Key),
    /// The budget allows disruptions, and other nodes that are going need them all.
    BudgetSetAside(Key),
    /// The Eviction API refuses a pod that more than one budget selects.
    SeveralBudgets,
    /// The pod is annotated `safe-to-evict=on-completion`, and has not finished.
    StillRunning,
    /// The pod is about to take the place of a lone replica on another node.
    Surging,
    /// A pod of its workload was recreated on a node that was being drained.
    ComesBack,
}

impl fmt::Display for BlockingPodReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable => f.write_str("could not be decoded"),
            Self::OwnerMissing => f.write_str("has a controller that no longer exists"),
            Self::TooFewReplicas => f.write_str("has fewer replicas than --min-replica-count"),
            Self::NoController => f.write_str("has no controller to replace it"),
            Self::CustomController(kind) => write!(f, "belongs to a {kind}, which may not replace it"),
            Self::ForeignController(kind) => write!(f, "belongs to a custom {kind}, which may not replace it"),
            Self::Skipped(skip) => skip.fmt(f),
            Self::YoungSystemPod => f.write_str("is a recent kube-system pod without a PodDisruptionBudget"),
            Self::NotSafeToEvict => f.write_str("is annotated safe-to-evict=false"),
            Self::DoNotDisrupt => f.write_str("is annotated karpenter.sh/do-not-disrupt"),
            Self::LocalStorage(volume) => write!(f, "has local storage in volume {volume}"),
            Self::Budget(budget) => write!(f, "is guarded by PodDisruptionBudget {budget}, which allows no disruption"),
            Self::BudgetSetAside(budget) => {
                write!(f, "is guarded by PodDisruptionBudget {budget}, whose disruptions are set aside for other nodes")
            }
            Self::ComesBack => f.write_str("would come back if evicted, as its workload did during an earlier drain"),
            Self::Surging => f.write_str("is taking the place of a lone replica on a node that is being drained"),
            Self::SeveralBudgets => f.write_str("is selected by more than one PodDisruptionBudget"),
            Self::StillRunning => f.write_str("is annotated safe-to-evict=on-completion and has not finished"),
        }
    }
}
