//! One node's removal, step by step.
//!
//! ```text
//!         Surge
//!          ↑ ↓
//! Mark → Confirm → Drain → Hold → Verify → Terminate → Ended
//!   └───────┴────────┴───────┴───────┴─────────┴─────→ Undo → Ended
//! ```
//!
//! `Confirm` and `Verify` read the node and its pods from the API server, since the watch may not yet show a pod that
//! was bound just before the taint. An instance is terminated only within moments of a read that showed no work on it,
//! and only if the watch shows none either.
//!
//! A removal is *forced* if the cloud will take the node anyway. No pod blocks it, and it is never undone.

mod progress;
mod surges;
mod terminate;
mod undo;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use self::undo::UndoCause;
use super::drain::Drain;
use super::surge::Surge;
use crate::model::{Cluster, Node, Pod, Time, Uid};
use crate::planner::controls::RequestedDrains;
use crate::planner::drainability::{Drainability, FailedSurges, Verdict};
use crate::planner::groups::Group;
use crate::planner::read_age::{AgeLimit, Replies};
use crate::planner::safeguard::Safeguard;
use crate::planner::settings::PlannerSettings;
use crate::planner::types::{
    AbortReason, Action, BlockingPodReason, NodeEdit, Notice, Outbox, Reading, RemovalInfo, RemovalReason,
};

/// The oldest read of a node that its termination may be based on.
const MAX_READ_AGE: AgeLimit = AgeLimit { usual: Duration::from_secs(2), from_a_slow_server: Duration::from_secs(10) };
/// The wait before a node is read again. It is also the longest that a forced removal waits after the taint.
const REREAD_DELAY: Duration = Duration::from_secs(1);
/// A removal is aborted if its node or group cannot be read for this long.
const READ_TIMEOUT: Duration = Duration::from_secs(2 * 60);
/// How long an ended removal is remembered while the watch still shows its node as marked.
const WATCH_TIMEOUT: Duration = Duration::from_secs(60);

/// The state machine that removes one node, or puts it back into service.
#[derive(Clone)]
pub(super) struct Removal {
    pub info: RemovalInfo,
    step: Step,
    /// This is kept after the `Drain` step, to tell its pods from new ones and to take late answers to evictions.
    pub drain: Option<Drain>,
    /// The surges of the node's lone replicas, including those that are over.
    pub surges: Vec<Surge>,
    /// This is set if the removal is forced. During this time the cloud may be terminating the instance, so Tideline
    /// must not.
    pub no_termination: Option<Range<Time>>,
    /// The pod that aborted the removal by binding to the node after the drain had begun.
    pub arrived_after_drain: Option<Pod>,
    started: Time,
    /// An edit or a read of the node has been requested and not answered.
    awaits_reply: bool,
    read_requested: Time,
    /// The answer to the last read, until a step takes it.
    reading: Option<Reading>,
    replies: Replies,
    /// The answer to the last edit, until a step takes it.
    edit_result: Option<Result<(), String>>,
    /// No step is taken before this time.
    not_before: Time,
    /// When the step began or last made progress. Timeouts count from here.
    step_began: Time,
}

/// How far a removal has come, with what that step needs to know.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    /// The node is being tainted. `planned` are the pods for which room was found.
    Mark { planned: Arc<[Uid]> },
    /// A fresh read must show that the node has no other pods than those.
    Confirm { planned: Arc<[Uid]>, marked: Time },
    /// Lone replicas are being replaced. That may take minutes, so the decision is confirmed again afterwards.
    Surge { planned: Arc<[Uid]>, marked: Time },
    /// The node's pods are being evicted.
    Drain { marked: Time },
    /// The drained node waits for load balancers, for `delay-deletion` annotations and for its group's batch.
    Hold { marked: Time, drained: Time },
    /// A fresh read must show no work on the node.
    Verify,
    /// The read showed no work, so the instance may be terminated while that read is fresh.
    Terminate,
    /// A previous leader or a cancellation left the node marked or cordoned. It is put back unless its instance turns
    /// out to be terminating.
    Leftover,
    /// The node is being put back into service.
    Undo { cause: UndoCause, failures: u32 },
    /// Nothing is left to do, but the watch may not show that yet.
    Ended,
}

/// How a removal left the in-flight steps.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    /// The node runs no work, and its instance has been terminated or left to the cloud.
    Completed,
    Aborted,
    /// An operator has stopped the removal, which is no failure.
    CalledOff,
}

impl Step {
    fn undo(cause: UndoCause) -> Self {
        Self::Undo { cause, failures: 0 }
    }
}

/// What every step may read, and the group that it may write.
pub(super) struct Context<'c> {
    pub cluster: &'c Cluster,
    pub group: Option<&'c mut Group>,
    pub settings: &'c PlannerSettings,
    /// When the batch that a drained node of this group would join is sent.
    pub batch_ends: &'c mut Time,
    pub drains: &'c RequestedDrains,
    pub failed_surges: &'c mut FailedSurges,
    pub winding_down: bool,
}

impl<'c> Context<'c> {
    fn drainability(&self, now: Time) -> Drainability<'c> {
        Drainability::new(self.cluster, &self.settings.drainability, self.failed_surges, now)
    }
}

impl Removal {
    pub fn new(info: RemovalInfo, step: Step, not_before: Time, now: Time) -> Self {
        Self {
            info,
            step,
            drain: None,
            surges: Vec::new(),
            no_termination: None,
            arrived_after_drain: None,
            started: now,
            awaits_reply: false,
            read_requested: now,
            reading: None,
            replies: Replies::default(),
            edit_result: None,
            not_before,
            step_began: now,
        }
    }

    /// `queued` is how long the request waited before it was sent.
    pub fn on_read(&mut self, reading: Reading, queued: Duration, now: Time) {
        self.awaits_reply = false;
        self.reading = Some(reading);
        self.replies.note(self.read_requested + queued, MAX_READ_AGE, now);
    }

    pub fn on_edited(&mut self, result: Result<(), String>) {
        self.awaits_reply = false;
        self.edit_result = Some(result);
    }

    pub fn is_forced(&self) -> bool {
        self.no_termination.is_some()
    }

    /// Whether nothing is half done: the removal has ended, or is a leftover that has not been touched yet.
    pub fn is_at_rest(&self) -> bool {
        matches!(self.step, Step::Ended | Step::Leftover)
    }

    /// Whether the node is on its way out, as opposed to gone or being put back.
    pub fn is_in_flight(&self) -> bool {
        !matches!(self.step, Step::Leftover | Step::Undo { .. } | Step::Ended)
    }

    /// Whether the watch has caught up, so that the node need not be remembered any longer.
    pub fn can_be_forgotten(&self, cluster: &Cluster, drains: &RequestedDrains, now: Time) -> bool {
        let has_cordon_to_lift = |node: &Node| node.removal_record.is_some() && !drains.contains_key(&node.name);
        let node = cluster.node(&self.info.node);
        let marked = node.is_some_and(|node| node.is_marked_for_removal() || has_cordon_to_lift(node));
        self.step == Step::Ended && (!marked || now > self.step_began + WATCH_TIMEOUT)
    }

    /// Takes as many steps as it can. Returns how the removal ended, if it has just left the in-flight steps.
    pub fn advance(&mut self, context: &mut Context, out: &mut Outbox) -> Option<Ending> {
        let was_in_flight = self.is_in_flight();
        let mut ending = Ending::Completed;
        if was_in_flight && self.reason_to_stop(context).is_some() {
            self.not_before = out.now;
        }
        while !self.awaits_reply && out.reached(self.not_before) {
            match self.take_step(context, out) {
                Ok(Some(next)) => self.begin(next, out.now),
                Ok(None) => break,
                Err(why) => {
                    let is_called_off = matches!(why, AbortReason::Paused(_) | AbortReason::DrainCancelled);
                    ending = if is_called_off { Ending::CalledOff } else { Ending::Aborted };
                    out.note(Notice::RemovalFailed { removal: self.info.clone(), why });
                    let next = if self.is_forced() { Step::Ended } else { Step::undo(UndoCause::Aborted) };
                    self.begin(next, out.now);
                    self.drain = None;
                    self.surges.clear();
                }
            }
        }
        out.wake_at(self.not_before);
        (was_in_flight && !self.is_in_flight()).then_some(ending)
    }

    fn begin(&mut self, step: Step, now: Time) {
        self.step = step;
        self.step_began = now;
    }

    /// Returns the next step, if this one is done.
    fn take_step(&mut self, context: &mut Context, out: &mut Outbox) -> Result<Option<Step>, AbortReason> {
        let settings = &context.settings.removal;
        // The last steps stop only if they have sent no termination, which they check themselves.
        if self.is_in_flight()
            && !matches!(self.step, Step::Verify | Step::Terminate)
            && let Some(why) = self.reason_to_stop(context)
        {
            // Whether a pause stops the removal depends on the answers to its evictions.
            if matches!(why, AbortReason::Paused(_)) && self.drain.as_ref().is_some_and(Drain::awaits_a_reply) {
                return Ok(None);
            }
            self.edit_result = None;
            return Err(why);
        }
        match self.step.clone() {
            Step::Mark { planned } => {
                let mark = NodeEdit::Mark { at: out.now, cordon: settings.cordon };
                let Some(result) = self.edit(mark, out) else { return Ok(None) };
                result.map_err(AbortReason::CannotMark)?;
                out.note(Notice::NodeMarked { node: self.info.node.clone() });
                let delay = settings.delay_after_taint;
                self.not_before = out.now + if self.is_forced() { delay.min(REREAD_DELAY) } else { delay };
                Ok(Some(Step::Confirm { planned, marked: out.now }))
            }
            Step::Confirm { planned, marked } => {
                let Some(pods) = self.read(context, out)? else { return Ok(None) };
                if !self.is_forced() && Safeguard::ConfirmAfterTheTaint.holds() {
                    self.confirm(&pods, &planned, context, out.now)?;
                }
                if !self.is_forced() && self.begin_surges(&pods, context, out) {
                    return Ok(Some(Step::Surge { planned, marked }));
                }
                self.drain = Some(Drain::new(pods.into_iter(), self.info.empty, settings, out.now));
                Ok(Some(Step::Drain { marked }))
            }
            Step::Surge { .. } | Step::Drain { .. }
                if context.cluster.node(&self.info.node).is_some_and(|node| self.is_overruled_by(node)) =>
            {
                Err(AbortReason::Overruled)
            }
            Step::Surge { planned, marked } => {
                // A node that the cloud is taking away has no time to wait for a replacement.
                if self.is_forced() {
                    self.surges.clear();
                }
                Ok(self.advance_surges(context, out).then_some(Step::Confirm { planned, marked }))
            }
            Step::Drain { marked } => {
                let is_drained = match &mut self.drain {
                    Some(drain) => drain.advance(&self.info.node, context.cluster, settings, out)?,
                    None => true,
                };
                Ok(is_drained.then_some(Step::Hold { marked, drained: out.now }))
            }
            Step::Hold { marked, drained } => {
                Ok(self.is_hold_over(marked, drained, context, out).then_some(Step::Verify))
            }
            Step::Verify | Step::Terminate if self.is_left_to_the_cloud(context, out.now) => {
                if !self.verify_no_work(context, out)? {
                    return Ok(None);
                }
                Ok(Some(self.leave_to_the_cloud(out)))
            }
            Step::Verify | Step::Terminate => self.terminate(context, out),
            Step::Leftover => Ok(self.check_leftover(context, out)),
            Step::Undo { cause, failures } => Ok(self.undo(cause, failures, context, out)),
            Step::Ended => Ok(None),
        }
    }

    /// Why the removal must be undone although nothing is wrong with it. A pause lets one finish that has evicted a
    /// pod, since stopping it would only make that eviction pointless.
    fn reason_to_stop(&self, context: &Context) -> Option<AbortReason> {
        let RemovalInfo { node, reason, requested, .. } = &self.info;
        if context.winding_down {
            return Some(AbortReason::Stopping);
        }
        if *reason == RemovalReason::Requested && requested.is_some() && !context.drains.contains_key(node) {
            return Some(AbortReason::DrainCancelled);
        }
        let pause = context.group.as_ref()?.pauses.stopping(*reason)?;
        let has_evicted = self.drain.as_ref().is_some_and(Drain::has_evicted);
        (!has_evicted).then(|| AbortReason::Paused(Arc::clone(pause)))
    }

    /// Whether somebody has disabled scale-down for the node. That does not stop a forced removal.
    fn is_overruled_by(&self, node: &Node) -> bool {
        node.scale_down_disabled && !self.is_forced()
    }

    /// Checks the decision to remove the node against its freshly read pods and group.
    fn confirm(&self, pods: &[Pod], planned: &[Uid], context: &Context, now: Time) -> Result<(), AbortReason> {
        let group = context.group.as_ref().ok_or(AbortReason::NotManaged)?;
        let instance = group.instance(&self.info.instance).ok_or(AbortReason::NotManaged)?;
        if group.units_above_minimum(group.filled) < instance.weight {
            return Err(AbortReason::GroupAtMinimum);
        }
        if let Some(blocker) = group.scale_down_blocker() {
            return Err(AbortReason::GroupBlocked(blocker));
        }
        if group.would_be_uneven_without(instance) {
            return Err(AbortReason::ZonesWouldBeUneven);
        }
        let rules = context.drainability(now);
        let is_replaced = |pod: &Pod| pod.deleted.is_some() && self.has_surged(pod);
        pods.iter().filter(|pod| !is_replaced(pod)).try_for_each(|pod| match rules.judge(pod) {
            Verdict::Stays => Ok(()),
            Verdict::Moves if planned.contains(&pod.uid) => Ok(()),
            Verdict::Moves => Err(AbortReason::PodArrived(pod.key())),
            Verdict::Finishes => Err(AbortReason::PodBlocks(pod.key(), BlockingPodReason::StillRunning)),
            Verdict::Blocks(reason) => Err(AbortReason::PodBlocks(pod.key(), reason)),
        })
    }

    /// Whether the load balancers, any `delay-deletion` annotation and the group's batch all let the node go.
    fn is_hold_over(&self, marked: Time, drained: Time, context: &mut Context, out: &mut Outbox) -> bool {
        let cluster = context.cluster;
        let settings = &context.settings.removal;
        if cluster.has_load_balancers() && !out.reached(marked + settings.load_balancer_drain_time) {
            return false;
        }
        let delayed = cluster.node(&self.info.node).is_some_and(|node| node.deletion_delayed);
        if delayed && !out.reached(drained + settings.deletion_delay_timeout) {
            return false;
        }
        if *context.batch_ends < drained {
            *context.batch_ends = out.now + settings.batch_interval;
        }
        out.reached(*context.batch_ends)
    }

    /// Returns the node's pods once both they and its group have been read afresh, and requests those reads until then.
    fn read(&mut self, context: &mut Context, out: &mut Outbox) -> Result<Option<Vec<Pod>>, AbortReason> {
        let deadline = self.step_began + context.settings.removal.delay_after_taint + READ_TIMEOUT;
        // A forced drain cannot wait for a quicker reply. Its termination has a read of its own.
        let is_urgent = self.is_forced() && matches!(self.step, Step::Confirm { .. });
        let is_fresh = is_urgent || self.replies.last_is_fresh(MAX_READ_AGE, out.now);
        let fresh_reading = match self.reading.take() {
            Some(reading) if is_fresh => Some(reading),
            _ => None,
        };
        let Some(reading) = fresh_reading else {
            if out.reached(deadline) {
                return Err(AbortReason::CannotRead("the node or its group could not be read in time".into()));
            }
            if is_urgent || context.group.as_mut().ok_or(AbortReason::NotManaged)?.is_fresh(out.now) {
                self.awaits_reply = true;
                self.read_requested = out.now;
                out.act(Action::ReadNode { node: self.info.node.clone() });
            }
            return Ok(None);
        };
        match reading {
            Err(error) if out.now >= deadline => Err(AbortReason::CannotRead(error)),
            Err(_) => {
                self.not_before = out.now + REREAD_DELAY;
                Ok(None)
            }
            Ok(None) => Err(AbortReason::CannotRead("the node no longer exists".into())),
            Ok(Some((node, _))) if node.instance_by(context.settings.provider.matching) != self.info.instance => {
                Err(AbortReason::NotManaged)
            }
            Ok(Some((node, _))) if !node.is_marked_for_removal() || self.is_overruled_by(&node) => {
                Err(AbortReason::Overruled)
            }
            Ok(Some((_, pods))) => Ok(Some(pods)),
        }
    }

    /// Asks for the edit, and returns its result when called again.
    fn edit(&mut self, edit: NodeEdit, out: &mut Outbox) -> Option<Result<(), String>> {
        let result = self.edit_result.take();
        if result.is_none() {
            self.awaits_reply = true;
            out.act(Action::EditNode { node: self.info.node.clone(), edit });
        }
        result
    }
}
