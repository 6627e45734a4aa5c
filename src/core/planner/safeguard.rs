//! The rules that `docs/safety.md` rests on, by name.
//!
//! They always hold. Only a test can lift one, to show that the fault simulation notices its absence.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// The desired size is lowered only if the cloud has no instance to pick.
    LowerOnlyWithNothingToPick,
    ReadBeforeRaising,
    /// A read that contradicts a recent write of ours is stale.
    TrustOwnWrites,
    /// A read that shows a lower size than one just before it may be stale.
    NeverUndercutARecentRead,
    /// No other size is written while a write without an answer may yet land.
    AwaitDoubtedResize,
    NeverRepeatATermination,
    /// A group that is over its desired size loses an instance without a decrement.
    NoDecrementOverSize,
    ConfirmAfterTheTaint,
    VerifyBeforeTerminating,
    AwaitGracePeriods,
    /// The nodes are listed afresh before an instance without one is terminated.
    ListNodesBeforeTerminating,
    KeepZonesEven,
    RespectBounds,
    /// A removal that a predecessor left is undone.
    AdoptOrphans,
    CountComingNodes,
    /// Capacity that fails to launch is no longer counted on.
    WriteOffFailedLaunches,
    /// A node goes only if all its pods have room elsewhere.
    SimulateMoves,
    KeepWithinBudgets,
    /// A node that is replaced is drained only once its pods have room on nodes that are ready.
    ReplacementFirst,
    /// An instance is not terminated at a time when the cloud may be terminating it too.
    LeaveDoomedInstancesAlone,
    /// Every write passes a last check against what the cluster shows.
    CheckEveryWrite,
    /// An instance without a node is terminated only if it is known to be this cluster's and to have none.
    TouchOnlyWhatIsOurs,
    /// A group or a live instance that one reply leaves out is not taken to be gone.
    DistrustOmissions,
    AgeReadsFromTheQuestion,
    /// An idle node that the cloud could pick is cordoned and read afresh before its group's size is lowered.
    CordonBeforeCancelling,
}

#[cfg(not(feature = "testing"))]
impl Safeguard {
    pub(super) const fn holds(self) -> bool {
        true
    }
}

#[cfg(feature = "testing")]
thread_local! {
    static LIFTED: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) };
}

#[cfg(feature = "testing")]
impl Safeguard {
    pub(super) fn holds(self) -> bool {
        // The last check would hide the absence of most other safeguards, so it is lifted with each.
        LIFTED.get().is_none_or(|lifted| lifted != self && self != Self::CheckEveryWrite)
    }

    /// Affects this thread only.
    pub fn lifted<T>(self, during: impl FnOnce() -> T) -> T {
        LIFTED.set(Some(self));
        let result = during();
        LIFTED.set(None);
        result
    }
}
