//! One node's removal, step by step.
//!
//! ```text
//! Mark → Confirm → Drain → Hold → Verify → Terminate → Ended
//!   └───────┴────────┴───────┴───────┴─────────┴─────→ Undo → Ended
//! ```
//!
//! `Confirm` and `Verify` read the node and its pods from the API server, since the watch may not yet show a pod that
//! was bound just before the taint. An instance is terminated only within moments of a read that showed no work on it,
//! and only if the watch shows none either.
//!
//! A *forced* removal is of a node that the cloud will take anyway. No pod keeps it, and it is never undone.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tideline_cloudprovider::InstanceState;

use super::drain::Drain;
use crate::model::{Cluster, Name, Node, Pod, Time, Uid};
use crate::planner::drainability::{Drainability, Verdict};
use crate::planner::groups::{Group, Minimum, Progress, Termination, is_at_work, retry_delay};
use crate::planner::read_age::{AgeLimit, Replies};
use crate::planner::safeguard::Safeguard;
use crate::planner::settings::PlannerSettings;
use crate::planner::types::{
    AbortReason, Action, BlockingPodReason, NodeEdit, Notice, Outbox, Reading, RemovalInfo, WriteRefusal,
};

/// The oldest read of a node that its termination may be based on.
const READ_AGE: AgeLimit = AgeLimit { usual: Duration::from_secs(2), from_a_slow_server: Duration::from_secs(10) };
const REREAD: Duration = Duration::from_secs(1);
/// How long a node or group that cannot be read is kept out of use.
const READ_PATIENCE: Duration = Duration::from_secs(2 * 60);
/// The longest that the watch is waited for to show how a removal ended.
const LINGER: Duration = Duration::from_secs(60);

pub(super) struct Removal {
    pub info: RemovalInfo,
    pub step: Step,
    /// This is kept after the `Drain` step, to tell its pods from new ones and to take late answers to evictions.
    pub drain: Option<Drain>,
    /// Set if it is forced: when the instance must be left to the cloud.
    pub hands_off: Option<Range<Time>>,
    pub arrived_after_drain: Option<Pod>,
    started: Time,
    /// A call that has not been answered.
    pub asking: bool,
    read_asked: Time,
    reading: Option<Reading>,
    replies: Replies,
    pub edited: Option<Result<(), String>>,
    not_before: Time,
    /// When the step began.
    since: Time,
}

/// How far a removal has come, with what that step needs to know.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    /// The node is being tainted. `planned` are the pods for which room was found.
    Mark {
        planned: Arc<[Uid]>,
    },
    /// A fresh read must show that the node has no other pods than those.
    Confirm {
        planned: Arc<[Uid]>,
        marked: Time,
    },
    Drain {
        marked: Time,
    },
    /// The drained node waits for load balancers, for `delay-deletion` annotations and for its group's batch.
    Hold {
        marked: Time,
        drained: Time,
    },
    /// A fresh read must show no work on the node.
    Verify,
    Terminate,
    /// A previous leader left the node marked, and its call to terminate the instance may not show yet.
    Orphaned,
    /// The node is being put back into service.
    Undo {
        cause: UndoCause,
        failures: u32,
    },
    Ended,
}

/// Why a node is put back, which decides how that is done and announced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum UndoCause {
    /// This planner called off its own removal.
    Aborted,
    Orphaned,
    /// The orphan's record is of version 0, so the node can be restored only in part.
    OrphanedWithOldRecord,
    /// The orphan is cordoned, but not marked for removal.
    OrphanedCordon,
}

impl Step {
    fn undo(cause: UndoCause) -> Self {
        Self::Undo { cause, failures: 0 }
    }
}

impl UndoCause {
    fn notice(self, node: Name) -> Notice {
        match self {
            Self::Aborted | Self::Orphaned => Notice::NodeRestored { node },
            Self::OrphanedWithOldRecord => Notice::NodeRestoredInPart { node },
            Self::OrphanedCordon => Notice::NodeUncordoned { node },
        }
    }
}

/// What every step may read, and the group that it may write.
pub(super) struct Context<'c> {
    pub cluster: &'c Cluster,
    pub group: Option<&'c mut Group>,
    pub settings: &'c PlannerSettings,
    /// When the batch that a drained node of this group would join is sent.
    pub batch_ends: &'c mut Time,
    pub winding_down: bool,
}

impl Removal {
    pub fn new(info: RemovalInfo, step: Step, not_before: Time, now: Time) -> Self {
        Self {
            info,
            step,
            drain: None,
            hands_off: None,
            arrived_after_drain: None,
            started: now,
            asking: false,
            read_asked: now,
            reading: None,
            replies: Replies::default(),
            edited: None,
            not_before,
            since: now,
        }
    }

    /// `queued` is how long the question waited before it was sent.
    pub fn on_read(&mut self, reading: Reading, queued: Duration, now: Time) {
        (self.asking, self.reading) = (false, Some(reading));
        self.replies.note(self.read_asked + queued, READ_AGE, now);
    }

    pub fn is_in_flight(&self) -> bool {
        !matches!(self.step, Step::Orphaned | Step::Undo { .. } | Step::Ended)
    }

    /// Whether the watch has caught up, so that the node need not be remembered any longer.
    pub fn can_be_forgotten(&self, cluster: &Cluster, now: Time) -> bool {
        let node = cluster.node(&self.info.node);
        let marked = node.is_some_and(|node| node.is_marked_for_removal() || node.removal_record.is_some());
        self.step == Step::Ended && (!marked || now > self.since + LINGER)
    }

    /// Returns whether it failed, if it has just been decided.
    pub fn advance(&mut self, context: &mut Context, out: &mut Outbox) -> Option<bool> {
        let (was_in_flight, mut failed) = (self.is_in_flight(), false);
        if context.winding_down && was_in_flight {
            self.not_before = out.now;
        }
        while !self.asking && out.reached(self.not_before) {
            match self.take_step(context, out) {
                Ok(Some(next)) => (self.step, self.since) = (next, out.now),
                Ok(None) => break,
                Err(why) => {
                    out.note(Notice::RemovalFailed { removal: self.info.clone(), why });
                    let next = if self.hands_off.is_some() { Step::Ended } else { Step::undo(UndoCause::Aborted) };
                    (self.step, self.since, self.drain, failed) = (next, out.now, None, true);
                }
            }
        }
        out.reached(self.not_before);
        (was_in_flight && !self.is_in_flight()).then_some(failed)
    }

    /// Returns the next step, if this one is done.
    fn take_step(&mut self, context: &mut Context, out: &mut Outbox) -> Result<Option<Step>, AbortReason> {
        let settings = &context.settings.removal;
        match self.step.clone() {
            Step::Mark { .. } | Step::Confirm { .. } | Step::Drain { .. } | Step::Hold { .. }
                if context.winding_down =>
            {
                self.edited = None;
                Err(AbortReason::Stopping)
            }
            Step::Mark { planned } => match self.edit(NodeEdit::Mark { at: out.now, cordon: settings.cordon }, out) {
                None => Ok(None),
                Some(result) => {
                    result.map_err(AbortReason::CannotMark)?;
                    out.note(Notice::NodeMarked { node: self.info.node.clone() });
                    let delay = if self.hands_off.is_some() { REREAD } else { settings.delay_after_taint };
                    self.not_before = out.now + delay.min(settings.delay_after_taint);
                    Ok(Some(Step::Confirm { planned, marked: out.now }))
                }
            },
            Step::Confirm { planned, marked } => {
                let Some(pods) = self.read(context, out)? else { return Ok(None) };
                if self.hands_off.is_none() && Safeguard::ConfirmAfterTheTaint.holds() {
                    self.confirm(&pods, &planned, context, out.now)?;
                }
                self.drain = Some(Drain::new(pods.into_iter(), self.info.empty, settings, out.now));
                Ok(Some(Step::Drain { marked }))
            }
            Step::Drain { marked } => {
                if context.cluster.node(&self.info.node).is_some_and(|node| self.is_overruled_by(node)) {
                    return Err(AbortReason::Overruled);
                }
                let is_drained = match &mut self.drain {
                    Some(drain) => drain.advance(&self.info.node, context.cluster, settings, out)?,
                    None => true,
                };
                Ok(is_drained.then_some(Step::Hold { marked, drained: out.now }))
            }
            Step::Hold { marked, drained } => {
                Ok(self.is_released(marked, drained, context, out).then_some(Step::Verify))
            }
            Step::Verify | Step::Terminate if self.is_left_to_the_cloud(context, out.now) => {
                if !self.is_vacant(context, out)? {
                    return Ok(None);
                }
                out.note(Notice::NodeVacated { node: self.info.node.clone() });
                Ok(Some(Step::Ended))
            }
            Step::Verify | Step::Terminate => self.terminate(context, out),
            Step::Orphaned => Ok(self.adopt(context, out)),
            Step::Undo { cause, failures } => Ok(self.undo(cause, failures, settings.cordon, out)),
            Step::Ended => Ok(None),
        }
    }

    fn is_overruled_by(&self, node: &Node) -> bool {
        node.scale_down_disabled && self.hands_off.is_none()
    }

    fn is_left_to_the_cloud(&self, context: &Context, now: Time) -> bool {
        let (Some(hands_off), Some(group)) = (&self.hands_off, &context.group) else { return false };
        let in_service = group.instance(&self.info.instance).is_some_and(|it| it.state == InstanceState::Active);
        let is_the_clouds = hands_off.contains(&now) && Safeguard::LeaveDoomedInstancesAlone.holds();
        (is_the_clouds || !in_service) && !group.has_been_told_to_terminate(&self.info.instance)
    }

    fn confirm(&self, pods: &[Pod], planned: &[Uid], context: &Context, now: Time) -> Result<(), AbortReason> {
        let group = context.group.as_ref().ok_or(AbortReason::NotManaged)?;
        let instance = group.instance(&self.info.instance).ok_or(AbortReason::NotManaged)?;
        if group.units_above_minimum(group.filled) < instance.weight {
            return Err(AbortReason::GroupAtMinimum);
        }
        if group.would_be_uneven_without(instance) {
            return Err(AbortReason::ZonesWouldBeUneven);
        }
        let rules = Drainability::new(context.cluster, &context.settings.drainability, now);
        pods.iter().try_for_each(|pod| match rules.judge(pod) {
            Verdict::Stays => Ok(()),
            Verdict::Moves if planned.contains(&pod.uid) => Ok(()),
            Verdict::Moves => Err(AbortReason::PodArrived(pod.key())),
            Verdict::Finishes => Err(AbortReason::PodBlocks(pod.key(), BlockingPodReason::StillRunning)),
            Verdict::Blocks(blocker) => Err(AbortReason::PodBlocks(pod.key(), blocker)),
        })
    }

    /// Whether the `Hold` step is over.
    fn is_released(&self, marked: Time, drained: Time, context: &mut Context, out: &mut Outbox) -> bool {
        let (cluster, settings) = (context.cluster, &context.settings.removal);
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

    fn terminate(&mut self, context: &mut Context, out: &mut Outbox) -> Result<Option<Step>, AbortReason> {
        let group = context.group.as_mut().ok_or(AbortReason::NotManaged)?;
        match group.termination_progress(&self.info.instance, out) {
            Progress::Idle if context.winding_down => return Err(AbortReason::Stopping),
            Progress::Idle => {}
            Progress::Pending => {
                self.since = out.now;
                return Ok(None);
            }
            Progress::Failed(error) => return Err(AbortReason::CannotTerminate(error)),
            Progress::Done => {
                out.note(Notice::NodeRemoved { removal: self.info.clone(), took: out.now - self.started });
                return Ok(Some(Step::Ended));
            }
        }
        if self.step == Step::Verify || !self.replies.last_is_fresh(READ_AGE, out.now) {
            return Ok(self.is_vacant(context, out)?.then_some(Step::Terminate));
        }
        let refusal = match group.terminate(&self.info.instance, Minimum::Keep, None, context.cluster, out) {
            Termination::Sent => return Ok(Some(Step::Verify)),
            Termination::NotYet => return Ok(None),
            Termination::AtMinimum => AbortReason::GroupAtMinimum,
            Termination::Uneven => AbortReason::ZonesWouldBeUneven,
            Termination::NotInService => AbortReason::NotManaged,
            Termination::Refused(refusal @ WriteRefusal::InstanceIsBusy { .. }) => {
                let node = context.cluster.node_id(&self.info.node);
                let mut pods = node.into_iter().flat_map(|id| context.cluster.pods_on(id));
                self.arrived_after_drain = pods.find(|pod| is_at_work(pod, out.now)).cloned();
                return Err(AbortReason::Refused(refusal));
            }
            Termination::Refused(refusal) => AbortReason::Refused(refusal),
        };
        self.hands_off.as_ref().ok_or(refusal)?;
        out.note(Notice::NodeVacated { node: self.info.node.clone() });
        Ok(Some(Step::Ended))
    }

    /// Whether a read that has just come shows no work on the node.
    fn is_vacant(&mut self, context: &mut Context, out: &mut Outbox) -> Result<bool, AbortReason> {
        self.step = Step::Verify;
        let Some(pods) = self.read(context, out)? else { return Ok(false) };
        let at_work = |pod: &&Pod| is_at_work(pod, out.now);
        let Some(pod) = pods.iter().find(at_work).filter(|_| Safeguard::VerifyBeforeTerminating.holds()) else {
            return Ok(true);
        };
        let Some(drain) = self.drain.as_ref().filter(|drain| drain.covers(pod.uid)) else {
            self.arrived_after_drain = Some(pod.clone());
            return Err(AbortReason::PodArrived(pod.key()));
        };
        drain.still_there(pod, out.now)?;
        (self.not_before, self.since) = (out.now + REREAD, out.now);
        Ok(false)
    }

    /// The node's pods, once both they and its group have been read afresh.
    fn read(&mut self, context: &mut Context, out: &mut Outbox) -> Result<Option<Vec<Pod>>, AbortReason> {
        let patience_ends = self.since + context.settings.removal.delay_after_taint + READ_PATIENCE;
        // A drain against the clock cannot wait for a quicker reply. Its termination has a read of its own.
        let is_urgent = self.hands_off.is_some() && matches!(self.step, Step::Confirm { .. });
        let is_fresh = is_urgent || self.replies.last_is_fresh(READ_AGE, out.now);
        let Some(reading) = self.reading.take().filter(|_| is_fresh) else {
            if out.reached(patience_ends) {
                return Err(AbortReason::CannotRead("the node or its group could not be read in time".into()));
            }
            if is_urgent || context.group.as_mut().ok_or(AbortReason::NotManaged)?.is_fresh(out.now) {
                (self.asking, self.read_asked) = (true, out.now);
                out.act(Action::ReadNode { node: self.info.node.clone() });
            }
            return Ok(None);
        };
        match reading {
            Err(error) if out.now >= patience_ends => Err(AbortReason::CannotRead(error)),
            Err(_) => {
                self.not_before = out.now + REREAD;
                Ok(None)
            }
            Ok(None) => Err(AbortReason::CannotRead("the node no longer exists".into())),
            Ok(Some((node, _))) if node.instance != self.info.instance => Err(AbortReason::NotManaged),
            Ok(Some((node, _))) if !node.is_marked_for_removal() || self.is_overruled_by(&node) => {
                Err(AbortReason::Overruled)
            }
            Ok(Some((_, pods))) => Ok(Some(pods)),
        }
    }

    fn adopt(&mut self, context: &mut Context, out: &mut Outbox) -> Option<Step> {
        let Some(group) = context.group.as_mut() else { return Some(Step::undo(UndoCause::Orphaned)) };
        if !group.was_read_since(self.not_before) {
            group.read_soon(out.now);
            return None;
        }
        let cause = match context.cluster.node(&self.info.node) {
            Some(node) if node.removal_record.is_some_and(|record| record.version == 0) => {
                UndoCause::OrphanedWithOldRecord
            }
            Some(node) if !node.is_marked_for_removal() => UndoCause::OrphanedCordon,
            _ => UndoCause::Orphaned,
        };
        let going = group.termination_progress(&self.info.instance, out) == Progress::Done;
        Some(if going { Step::Ended } else { Step::undo(cause) })
    }

    fn undo(&mut self, cause: UndoCause, failures: u32, cordon: bool, out: &mut Outbox) -> Option<Step> {
        let node = self.info.node.clone();
        // Only an orphan can be Cluster Autoscaler's; a node of ours without a record was never cordoned by us.
        match self.edit(NodeEdit::Unmark { uncordon_unrecorded: cordon && cause != UndoCause::Aborted }, out)? {
            Ok(()) => {
                out.note(cause.notice(node));
                Some(Step::Ended)
            }
            Err(error) => {
                if failures == 0 {
                    out.note(Notice::NodeRestoreFailed { node, error });
                }
                self.not_before = out.now + retry_delay(failures + 1);
                Some(Step::Undo { cause, failures: failures + 1 })
            }
        }
    }

    /// Asks for the edit, and returns its result when called again.
    fn edit(&mut self, edit: NodeEdit, out: &mut Outbox) -> Option<Result<(), String>> {
        self.edited.take().or_else(|| {
            self.asking = true;
            out.act(Action::EditNode { node: self.info.node.clone(), edit });
            None
        })
    }
}
