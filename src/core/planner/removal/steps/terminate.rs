//! The last steps of a removal: verifying that the node runs no work, and terminating its instance.

use tideline_cloudprovider::InstanceState;

use super::{Context, MAX_READ_AGE, REREAD_DELAY, Removal, Step};
use crate::model::Time;
use crate::planner::groups::{Minimum, Progress, Termination, is_at_work};
use crate::planner::safeguard::Safeguard;
use crate::planner::types::{AbortReason, Notice, Outbox, WriteRefusal};

impl Removal {
    /// Whether the removal is forced and the cloud is, or may be, terminating the instance itself.
    pub(super) fn is_left_to_the_cloud(&self, context: &Context, now: Time) -> bool {
        let (Some(no_termination), Some(group)) = (&self.no_termination, &context.group) else { return false };
        let instance = group.instance(&self.info.instance);
        let in_service = instance.is_some_and(|instance| instance.state == InstanceState::Active);
        let cloud_may_terminate = no_termination.contains(&now) && Safeguard::LeaveInterruptedInstancesAlone.holds();
        (cloud_may_terminate || !in_service) && !group.has_been_told_to_terminate(&self.info.instance)
    }

    /// Ends a forced removal without terminating the instance.
    pub(super) fn leave_to_the_cloud(&self, out: &mut Outbox) -> Step {
        out.note(Notice::NodeVacated { node: self.info.node.clone() });
        Step::Ended
    }

    /// Takes the `Verify` and `Terminate` steps. It returns to `Verify` whenever the last read has grown too old.
    pub(super) fn terminate(&mut self, context: &mut Context, out: &mut Outbox) -> Result<Option<Step>, AbortReason> {
        let reason_to_stop = self.reason_to_stop(context);
        let group = context.group.as_mut().ok_or(AbortReason::NotManaged)?;
        match group.termination_progress(&self.info.instance, out) {
            Progress::Idle => reason_to_stop.map_or(Ok(()), Err)?,
            Progress::Pending => {
                self.step_began = out.now;
                return Ok(None);
            }
            Progress::Failed(error) => return Err(AbortReason::CannotTerminate(error)),
            Progress::Done => {
                out.note(Notice::NodeRemoved { removal: self.info.clone(), took: out.now - self.started });
                return Ok(Some(Step::Ended));
            }
        }
        if self.step == Step::Verify || !self.replies.last_is_fresh(MAX_READ_AGE, out.now) {
            return Ok(self.verify_no_work(context, out)?.then_some(Step::Terminate));
        }
        let why = match group.terminate(&self.info.instance, Minimum::Keep, None, context.cluster, out) {
            Termination::Sent => return Ok(Some(Step::Verify)),
            Termination::NotYet => return Ok(None),
            Termination::AtMinimum => AbortReason::GroupAtMinimum,
            Termination::Uneven => AbortReason::ZonesWouldBeUneven,
            Termination::NotInService => AbortReason::NotManaged,
            Termination::Blocked(blocker) => AbortReason::GroupBlocked(blocker),
            Termination::Refused(refusal @ WriteRefusal::InstanceIsBusy { .. }) => {
                let cluster = context.cluster;
                let working_pod = |node| cluster.pods_on(node).find(|pod| is_at_work(pod, out.now));
                self.arrived_after_drain = cluster.node_id(&self.info.node).and_then(working_pod).cloned();
                return Err(AbortReason::Refused(refusal));
            }
            Termination::Refused(refusal) => AbortReason::Refused(refusal),
        };
        if self.is_forced() { Ok(Some(self.leave_to_the_cloud(out))) } else { Err(why) }
    }

    /// Returns true once a fresh read shows no work on the node. An evicted pod that is still there is waited for, and
    /// any other pod aborts the removal.
    pub(super) fn verify_no_work(&mut self, context: &mut Context, out: &mut Outbox) -> Result<bool, AbortReason> {
        self.step = Step::Verify;
        let Some(pods) = self.read(context, out)? else { return Ok(false) };
        if !Safeguard::VerifyBeforeTerminating.holds() {
            return Ok(true);
        }
        let Some(pod) = pods.iter().find(|pod| is_at_work(pod, out.now)) else { return Ok(true) };
        let Some(drain) = self.drain.as_ref().filter(|drain| drain.covers(pod.uid)) else {
            self.arrived_after_drain = Some(pod.clone());
            return Err(AbortReason::PodArrived(pod.key()));
        };
        drain.check_lingering(pod, out.now)?;
        self.not_before = out.now + REREAD_DELAY;
        self.step_began = out.now;
        Ok(false)
    }
}
