//! The rules that `docs/safety.md` rests on, by name.
//!
//! They always hold. Only a test can lift one, to show that the fault simulation notices its absence.

/// One safety rule. The code that enforces it asks `holds` first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// The desired size is lowered only if the cloud has no instance to pick.
    LowerOnlyWithNothingToPick,
    /// A group is read afresh before its desired size is raised.
    ReadBeforeRaising,
    /// A read that contradicts a recent write of ours is stale.
    TrustOwnWrites,
    /// A read that shows a lower size than one just before it may be stale.
    NeverUndercutARecentRead,
    /// No other size is written while a write without an answer may yet land.
    AwaitUnansweredResize,
    /// A termination that may have gone through is not blindly sent again.
    NeverRepeatATermination,
    /// A group that is over its desired size loses an instance without a decrement.
    NoDecrementOverSize,
    /// Once a node is tainted, a fresh read of its pods must bear out the decision before any is evicted.
    ConfirmAfterTheTaint,
    /// An instance is terminated only just after a fresh read has shown no work on its node.
    VerifyBeforeTerminating,
    /// A terminating pod counts as running until its grace period is over.
    AwaitGracePeriods,
    /// The nodes are listed afresh before an instance without one is terminated.
    ListNodesBeforeTerminating,
    /// No removal leaves a group's zones so uneven that the cloud would rebalance them.
    KeepZonesEven,
    /// A group stays between its minimum and its maximum size.
    RespectBounds,
    /// A removal that a previous leader left unfinished is undone.
    UndoLeftoverRemovals,
    /// Upcoming nodes count as room for pending pods, so that no pod causes two scale-ups.
    CountUpcomingNodes,
    /// Capacity that fails to launch is no longer counted on.
    WriteOffFailedLaunches,
    /// A node goes only if all its pods have room elsewhere.
    SimulateMoves,
    /// Removals stay within `--disruption-budget` and `--max-evictions-per-hour`.
    KeepWithinBudgets,
    /// A node that is replaced is drained only once its pods have room on nodes that are ready.
    ReplacementFirst,
    /// An instance is not terminated at a time when the cloud may be terminating it too.
    LeaveInterruptedInstancesAlone,
    /// Every write passes a last check against what the cluster shows.
    CheckEveryWrite,
    /// An instance without a node is terminated only if it is known to be this cluster's and to have none.
    TouchOnlyWhatIsOurs,
    /// A group or a live instance that one reply leaves out is not taken to be gone.
    DistrustOmissions,
    /// A read's age counts from when it was requested, not from when it was answered.
    AgeReadsFromTheRequest,
    /// An idle node that the cloud could pick is cordoned and read afresh before its group's size is lowered.
    CordonBeforeCancelling,
    /// No node is added or removed against an operator's pause.
    ObeyPauses,
    /// A lone replica goes only once its surge pod is ready.
    SurgeBeforeDraining,
    /// A surge pod that no surge claims is deleted, or left as its ReplicaSet would have made it.
    ReleaseSurgePods,
    /// Only such pods get a deletion cost as can be deleted without skewing a topology spread.
    KeepSpreadAtScaleIn,
    /// No instance is terminated while the provider would take another, or none.
    RespectTheProvidersLimits,
    /// An increase by a delta that had no answer is not sent again until a read shows that it has had no effect.
    NeverRepeatAnIncrease,
    /// What a termination that was cut short has left on an instance is taken back.
    AbandonUnfinishedTerminations,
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

    /// Runs `during` without this safeguard, on this thread only.
    pub fn lifted<T>(self, during: impl FnOnce() -> T) -> T {
        LIFTED.set(Some(self));
        let result = during();
        LIFTED.set(None);
        result
    }
}
