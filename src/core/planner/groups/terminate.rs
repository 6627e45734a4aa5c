//! Terminating one instance by id.
//!
//! The call lowers the desired size, so a repeat could lower it twice and cost an instance of the cloud's choosing.
//! After a call without an answer, nothing is repeated until a read that cannot be stale shows the instance untouched.

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_cloudprovider::{Blocker, CloudError, CloudErrorKind, Instance, InstanceState, NodeGroup};

use super::group::position_in;
use super::termination_choice::{TerminationChoice, TerminationFacts, choose};
use super::{Group, Minimum, Occupancy, Write, retry_delay};
use crate::model::{Cluster, Name, Time};
use crate::planner::safeguard::Safeguard;
use crate::planner::types::{Action, Outbox, WriteRefusal};

/// An instance that is in service this long after its termination has come back from a warm pool.
const BACK_IN_SERVICE_AFTER: Duration = Duration::from_secs(60);
/// How often the group is read while a write is in doubt.
const DOUBT_POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_ATTEMPTS: u32 = 20;
/// A blocked group may be the effect of a call that had no answer. Its node stays out of service for this long.
const MAX_WAIT_AFTER_NO_ANSWER: Duration = Duration::from_mins(15);

/// A group's terminations that are under way, or too recent for every read to show.
#[derive(Clone, Default)]
pub(super) struct Terminating {
    pub in_flight: Option<Name>,
    calls: BTreeMap<Name, Call>,
    /// When a read last showed each instance terminating. A later one that shows it in service may be stale.
    seen_leaving: BTreeMap<Name, Time>,
}

/// Our call to terminate one instance.
#[derive(Clone)]
struct Call {
    /// The capacity units by which it lowers the desired size.
    decrement: u32,
    attempts: u32,
    /// When the call was sent, answered or found to have landed.
    updated: Time,
    state: CallState,
    /// The error of the last attempt that may have been carried out.
    unanswered: Option<String>,
}

#[derive(Clone, PartialEq)]
enum CallState {
    Sent,
    Done,
    /// The call may or may not have landed. A read will tell.
    InDoubt,
    ToRepeat,
    Refused(String),
}

impl Terminating {
    /// When the call to terminate this instance was last sent or answered.
    pub fn last_activity(&self, instance: &str) -> Option<Time> {
        self.calls.get(instance).map(|call| call.updated)
    }

    pub fn rename(&mut self, former_id: &str, id: &str) {
        if let Some(call) = self.calls.remove(former_id) {
            self.calls.insert(id.into(), call);
        }
    }
}

/// The sum of the terminations that may or may not have landed.
pub(super) struct TerminationsInDoubt {
    /// The weight of their instances.
    pub weight: u32,
    /// The capacity units by which they lower the desired size.
    pub decrement: u32,
}

/// Where the termination of one instance stands.
#[derive(Debug, PartialEq)]
pub(in crate::planner) enum Progress {
    /// Nothing is under way, so it may be sent or called off.
    Idle,
    /// It must be neither sent nor called off.
    Pending,
    Done,
    Failed(String),
}

/// The outcome of [`Group::terminate`].
pub(in crate::planner) enum Termination {
    Sent,
    /// The group is being read or written.
    NotYet,
    AtMinimum,
    /// The cloud would even the zones out again by terminating another instance.
    Uneven,
    NotInService,
    Blocked(Box<Blocker>),
    Refused(WriteRefusal),
}

impl Group {
    /// Says where an instance's termination stands. A failure is reported once, and then forgotten.
    pub fn termination_progress(&mut self, instance: &str, out: &mut Outbox) -> Progress {
        let leaving = self.instance(instance).is_none_or(|instance| instance.state == InstanceState::Terminating)
            || self.terminating.seen_leaving.contains_key(instance);
        let Some(call) = self.terminating.calls.get(instance) else {
            return if leaving { Progress::Done } else { Progress::Idle };
        };
        match &call.state {
            CallState::Sent => Progress::Pending,
            CallState::Done => Progress::Done,
            CallState::InDoubt => {
                self.read_soon(out.now + DOUBT_POLL_INTERVAL);
                Progress::Pending
            }
            _ if leaving => Progress::Done,
            CallState::ToRepeat if out.reached(call.updated + retry_delay(call.attempts)) => Progress::Idle,
            CallState::ToRepeat => Progress::Pending,
            CallState::Refused(error) => {
                let error = error.clone();
                self.terminating.calls.remove(instance);
                Progress::Failed(error)
            }
        }
    }

    /// Whether a call of ours to terminate the instance has been carried out, or may yet be.
    pub fn has_been_told_to_terminate(&self, instance: &str) -> bool {
        let call = self.terminating.calls.get(instance);
        call.is_some_and(|call| matches!(call.state, CallState::Sent | CallState::Done | CallState::InDoubt))
    }

    pub(super) fn is_known_to_be_leaving(&self, instance: &str) -> bool {
        self.has_been_told_to_terminate(instance) || self.terminating.seen_leaving.contains_key(instance)
    }

    /// Whether AZRebalance could terminate another instance to even the zones out, once this one has gone.
    ///
    /// Capacity that the group lacks may have been launched already, unseen. It goes to the emptiest zones, so it can
    /// make another zone the fullest only once all have caught up.
    pub fn would_be_uneven_without(&self, instance: &Instance) -> bool {
        if !self.cloud.rebalances_zones || !Safeguard::KeepZonesEven.holds() {
            return false;
        }
        let counts = self.zone_counts();
        let own_zone = counts.get(instance.zone.as_str()).copied().unwrap_or(0);
        // The sum is `None` if another zone is fuller already.
        let to_catch_up: Option<u32> = counts.values().map(|count| own_zone.checked_sub(*count)).sum();
        to_catch_up.is_none_or(|units| self.missing_units() > units)
    }

    /// Whether heavy instances have taken the group so far over its maximum that lowering the desired size by this
    /// one's weight would cost a lighter one too.
    pub fn is_too_heavy_to_remove(&self, instance: &Instance) -> bool {
        let excess = self.filled.saturating_sub(self.cloud.desired.max(self.cloud.max));
        excess > 0 && instance.weight > excess && self.active_weights().any(|weight| weight <= excess)
    }

    /// Whether the group's instances, present or future, differ in weight.
    ///
    /// A heavy launch can take such a group over its desired size, and a decrement that lands afterwards then costs a
    /// light instance too. So launches and terminations must not overlap.
    pub fn has_mixed_weights(&self) -> bool {
        let machines = self.cloud.template.iter().flat_map(|template| &template.machines);
        let mut weights = machines.map(|machine| machine.weight).chain(self.active_weights());
        weights.next().is_some_and(|first| weights.any(|weight| weight != first))
    }

    fn active_weights(&self) -> impl Iterator<Item = u32> {
        self.active().map(|(_, instance)| instance.weight)
    }

    pub(super) fn terminations_in_doubt(&self) -> TerminationsInDoubt {
        let calls = || self.terminating.calls.iter().filter(|(_, call)| call.state == CallState::InDoubt);
        TerminationsInDoubt {
            weight: calls().filter_map(|(id, _)| self.instance(id)).map(|instance| instance.weight).sum(),
            decrement: calls().map(|(_, call)| call.decrement).sum(),
        }
    }

    /// Terminates an instance if [`choose`] and the gate allow it. This never takes the group below the `minimum` that
    /// is to be kept. Where there is none, and the cloud's own minimum stands in the way, the instance is terminated
    /// without a decrement, and so replaced.
    ///
    /// The caller has just read that the instance's node is idle, or gives `without_node` if it has none.
    pub fn terminate(
        &mut self,
        id: &Name,
        minimum: Minimum,
        without_node: Option<Occupancy>,
        cluster: &Cluster,
        out: &mut Outbox,
    ) -> Termination {
        if self.is_writing() || !self.is_fresh(out.now) {
            return Termination::NotYet;
        }
        let Some(instance) = self.instance(id).filter(|instance| instance.state == InstanceState::Active) else {
            return Termination::NotInService;
        };
        if let Some(blocker) = self.scale_down_blocker() {
            let may_have_landed =
                |call: &Call| call.unanswered.is_some() && out.now < call.updated + MAX_WAIT_AFTER_NO_ANSWER;
            if !self.terminating.calls.get(id).is_some_and(may_have_landed) {
                return Termination::Blocked(blocker);
            }
            self.read_soon(out.now + DOUBT_POLL_INTERVAL);
            return Termination::NotYet;
        }
        let decrement = match choose(self.termination_facts(instance, minimum, out.now)) {
            TerminationChoice::WithDecrement => instance.weight,
            TerminationChoice::WithoutDecrement if self.provider.terminates_without_decrement => 0,
            TerminationChoice::WithoutDecrement | TerminationChoice::AtMinimum => return Termination::AtMinimum,
            TerminationChoice::Uneven => return Termination::Uneven,
            TerminationChoice::AwaitRead => {
                self.read_soon(out.now + DOUBT_POLL_INTERVAL);
                return Termination::NotYet;
            }
            TerminationChoice::ClaimOvershoot => {
                self.claim_overshoot(cluster, out);
                return Termination::NotYet;
            }
        };
        let has_node = without_node.is_none();
        let occupancy = match (Self::occupancy(id, cluster, out.now), without_node) {
            (Occupancy::Idle, Some(without_node)) => without_node,
            (watched, _) => watched,
        };
        let write = Write::Terminate { instance: id.clone(), decrement, occupancy };
        if let Err(refusal) = self.check_write(&write, cluster, out) {
            return Termination::Refused(refusal);
        }
        // Of two nodes of one instance, the newer is its present one.
        let nodes = cluster.nodes().filter(|(_, node)| has_node && node.instance == *id);
        let node = nodes.max_by_key(|(_, node)| (node.created, &node.name)).map(|(_, node)| node.name.clone());
        self.send_termination(id, node, decrement, out);
        Termination::Sent
    }

    fn termination_facts(&self, instance: &Instance, minimum: Minimum, now: Time) -> TerminationFacts {
        let in_doubt = self.terminations_in_doubt();
        TerminationFacts {
            weight: instance.weight,
            lightest_weight: self.active_weights().min().unwrap_or(instance.weight),
            desired: self.cloud.desired.saturating_sub(in_doubt.decrement),
            filled: self.filled.saturating_sub(in_doubt.weight),
            min: match minimum {
                Minimum::Keep => self.cloud.min,
                Minimum::Ignore => 0,
            },
            cloud_min: self.cloud.cloud_min,
            has_write_in_doubt: in_doubt.weight > 0 || self.resizing.doubted_size(self.read_asked).is_some(),
            awaits_launches: self.awaited() > 0,
            launches_matter: self.cloud.rebalances_zones || self.has_mixed_weights(),
            leaves_zones_uneven: self.would_be_uneven_without(instance),
            can_claim_overshoot: self.can_claim_overshoot(now),
        }
    }

    fn send_termination(&mut self, id: &Name, node: Option<Name>, decrement: u32, out: &mut Outbox) {
        let earlier = self.terminating.calls.remove(id);
        let (attempts, unanswered) = earlier.map_or((1, None), |call| (call.attempts + 1, call.unanswered));
        let call = Call { decrement, attempts, updated: out.now, state: CallState::Sent, unanswered };
        self.terminating.calls.insert(id.clone(), call);
        self.terminating.in_flight = Some(id.clone());
        out.act(Action::Terminate { group: self.name.clone(), instance: id.clone(), node, decrement: decrement > 0 });
    }

    pub(super) fn on_terminated(&mut self, result: Result<(), CloudError>, now: Time) {
        let Some(id) = self.terminating.in_flight.take() else { return };
        let Some(call) = self.terminating.calls.get_mut(&id) else { return };
        call.updated = now;
        call.state = match result {
            Ok(()) => CallState::Done,
            Err(error) if error.kind == CloudErrorKind::Uncertain => {
                call.unanswered = Some(error.message);
                if Safeguard::NeverRepeatATermination.holds() { CallState::InDoubt } else { CallState::ToRepeat }
            }
            Err(error) if call.attempts >= MAX_ATTEMPTS => CallState::Refused(error.message),
            Err(error) if error.kind == CloudErrorKind::Transient => CallState::ToRepeat,
            // It has left the group by other means, which a read will confirm.
            Err(error) if error.kind == CloudErrorKind::NotFound => CallState::InDoubt,
            Err(error) => CallState::Refused(error.message),
        };
        let position = if call.state == CallState::Done { position_in(&self.cloud, &id) } else { None };
        let Some(position) = position else {
            self.fresh_at = None;
            return;
        };
        let decrement = call.decrement;
        let instance = &mut self.cloud.instances[position];
        instance.state = InstanceState::Terminating;
        self.filled = self.filled.saturating_sub(instance.weight);
        self.resizing.on_decrement(decrement);
        self.record_written_size(self.cloud.desired.saturating_sub(decrement), now);
    }

    /// Remembers the instances that a read shows terminating, and marks those that a recent read showed so. Even a read
    /// that is of no other use can show that an instance is on its way out.
    pub(super) fn note_terminating_instances(&mut self, cloud: &mut NodeGroup, now: Time) {
        let seen = &mut self.terminating.seen_leaving;
        seen.retain(|_, seen_at| now < *seen_at + self.provider.read_lag);
        for instance in &mut cloud.instances {
            if instance.state == InstanceState::Terminating {
                seen.insert(Name::new(&instance.id), now);
            } else if seen.contains_key(instance.id.as_str()) {
                instance.state = InstanceState::Terminating;
            }
        }
    }

    /// Brings a read up to date with our terminations, and settles those in doubt by it. Instances must be in id order.
    pub(super) fn correct_for_terminations(&mut self, cloud: &mut NodeGroup, asked: Time, now: Time) {
        // Each arm returns whether the call is still worth remembering.
        self.terminating.calls.retain(|id, call| {
            let listed = position_in(cloud, id).map(|position| &mut cloud.instances[position]);
            let remaining = listed.filter(|instance| instance.state != InstanceState::Terminating);
            let lag = if call.state == CallState::InDoubt { self.provider.write_lag } else { self.provider.read_lag };
            let cannot_be_stale = asked >= call.updated + lag;
            match (&call.state, remaining) {
                // A group that reuses its instances has put it into its warm pool.
                (CallState::Done, Some(instance)) if instance.state == InstanceState::Parked => !cannot_be_stale,
                (CallState::Done, Some(_)) if asked >= call.updated + BACK_IN_SERVICE_AFTER => false,
                (CallState::Done, Some(instance)) => {
                    instance.state = InstanceState::Terminating;
                    if !cannot_be_stale {
                        cloud.desired = cloud.desired.saturating_sub(call.decrement);
                    }
                    true
                }
                (CallState::InDoubt, None | Some(Instance { state: InstanceState::Parked, .. })) => {
                    call.state = CallState::Done;
                    call.updated = now;
                    self.resizing.on_decrement(call.decrement);
                    if let Some(floor) = &mut self.floor {
                        floor.lower_by(call.decrement);
                    }
                    true
                }
                (CallState::InDoubt, Some(_)) if cannot_be_stale => {
                    call.state = if call.attempts < MAX_ATTEMPTS {
                        CallState::ToRepeat
                    } else {
                        let error = call.unanswered.as_deref().unwrap_or("the cloud does not find its instance");
                        CallState::Refused(format!("no call to terminate it has had any effect: {error}"))
                    };
                    true
                }
                (_, remaining) => remaining.is_some() || !cannot_be_stale,
            }
        });
    }
}
