//! Draws how often each fault occurs in a run.

use tideline_core::model::random::Random;

/// The chance of each fault, in per cent. Each run has only some kinds of fault, so that none hides behind another.
#[derive(Clone, Copy, Debug, Default)]
pub struct FaultRates {
    /// A call or its answer takes longer than usual.
    pub slow: usize,
    pub throttled: usize,
    /// A call times out, whether or not it was carried out.
    pub unanswered: usize,
    pub stale: usize,
    pub missing_group: usize,
    pub missing_instances: usize,
    pub late_reply: usize,
    pub slow_scan: usize,
    pub watch_lag: usize,
    /// A pod binds to a node that is being removed.
    pub late_binding: usize,
    /// A launch that the cloud owed succeeds just before the size is lowered.
    pub late_launch: usize,
    /// Demand jumps just when the planner cannot be sure of a group's size.
    pub surge: usize,
    pub crash: usize,
}

impl FaultRates {
    pub fn new(random: &Random) -> Self {
        let some = |rates: &[usize]| random.maybe_pick(55, rates).unwrap_or(0);
        Self {
            slow: some(&[10, 50]),
            throttled: some(&[10, 40]),
            unanswered: some(&[10, 40]),
            stale: some(&[30, 70]),
            missing_group: some(&[0, 10, 25]),
            missing_instances: some(&[0, 10, 25]),
            late_reply: some(&[0, 10, 30]),
            slow_scan: some(&[0, 0, 20, 100]),
            watch_lag: some(&[5, 30]),
            late_binding: some(&[15, 40]),
            late_launch: some(&[50]),
            surge: some(&[60]),
            crash: some(&[2, 8]),
        }
    }
}
