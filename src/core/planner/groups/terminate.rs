//! Terminating one instance by id.
//!
//! The call lowers the desired size, so a repeat could lower it twice and cost an instance of the cloud's choosing.
//! After a call without an answer, nothing is repeated until a read that cannot be stale shows the instance untouched.

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_cloudprovider::{CloudError, CloudErrorKind, Instance, InstanceState, NodeGroup};

use super::{CLOUD_LAG, Group, Minimum, Occupancy, Write, retry_delay};
use crate::model::{Cluster, Name, Time};
use crate::planner::safeguard::Safeguard;
use crate::planner::types::{Action, Outbox, WriteRefusal};

/// An instance that is in service this long after its termination has come back from a warm pool.
const BACK_IN_SERVICE: Duration = Duration::from_secs(60);
const DOUBT_POLL: Duration = Duration::from_secs(2);
const MAX_ATTEMPTS: u32 = 20;

#[derive(Default)]
pub(super) struct Terminating {
    pub in_flight: Option<Name>,
    calls: BTreeMap<Name, Call>,
    /// When a read last showed each instance terminating. A later one that shows it in service may be stale.
    seen_leaving: BTreeMap<Name, Time>,
}

struct Call {
    /// The capacity units by which it lowers the desired size.
    decrement: u32,
    attempts: u32,
    at: Time,
    state: CallState,
}

#[derive(PartialEq)]
enum CallState {
    Sent,
    Done,
    InDoubt,
    ToRepeat,
    Refused(String),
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

pub(in crate::planner) enum Termination {
    Sent,
    /// The group is being read or written.
    NotYet,
    AtMinimum,
    /// The cloud would even the zones out again by terminating another instance.
    Uneven,
    NotInService,
    Refused(WriteRefusal),
}

impl Group {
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
                self.read_soon(out.now + DOUBT_POLL);
                Progress::Pending
            }
            _ if leaving => Progress::Done,
            CallState::ToRepeat if out.reached(call.at + retry_delay(call.attempts)) => Progress::Idle,
            CallState::ToRepeat => Progress::Pending,
            CallState::Refused(error) => {
                let error = error.clone();
                self.terminating.calls.remove(instance);
                Progress::Failed(error)
            }
        }
    }

    /// Whether a call of ours to terminate it has been carried out, or may yet be.
    pub fn has_been_told_to_terminate(&self, instance: &str) -> bool {
        let call = self.terminating.calls.get(instance);
        call.is_some_and(|call| matches!(call.state, CallState::Sent | CallState::Done | CallState::InDoubt))
    }

    pub(super) fn is_known_to_be_leaving(&self, instance: &str) -> bool {
        self.has_been_told_to_terminate(instance) || self.terminating.seen_leaving.contains_key(instance)
    }

    /// Capacity that the group lacks may have been launched already, unseen. It goes to the emptiest zones, so it can
    /// make another the fullest only once all have caught up.
    pub fn would_be_uneven_without(&self, instance: &Instance) -> bool {
        self.cloud.rebalances_zones && Safeguard::KeepZonesEven.holds() && {
            let counts = self.zone_counts();
            let own = counts.get(instance.zone.as_str()).copied().unwrap_or(0);
            let to_catch_up: Option<u32> = counts.values().map(|count| own.checked_sub(*count)).sum();
            to_catch_up.is_none_or(|units| self.cloud.desired.saturating_sub(self.filled) > units)
        }
    }

    /// Whether heavy instances have taken the group so far over its maximum that lowering the desired size by this
    /// one's weight would cost a lighter one too.
    pub fn is_wedged_in(&self, instance: &Instance) -> bool {
        let excess = self.filled.saturating_sub(self.cloud.desired.max(self.cloud.max));
        excess > 0 && instance.weight > excess && self.could_be_trimmed_by(excess)
    }

    /// Whether the cloud would find an instance to terminate if the group were so many units over its desired size.
    fn could_be_trimmed_by(&self, excess: u32) -> bool {
        self.active().any(|(_, instance)| instance.weight <= excess)
    }

    /// A heavy launch can take such a group over its desired size, and a decrement that lands afterwards then costs a
    /// light instance too. So launches and terminations must not overlap.
    pub fn has_mixed_weights(&self) -> bool {
        let machines = self.cloud.template.iter().flat_map(|template| &template.machines).map(|machine| machine.weight);
        let mut weights = machines.chain(self.active().map(|(_, instance)| instance.weight));
        weights.next().is_some_and(|first| weights.any(|weight| weight != first))
    }

    /// The weight of the instances whose termination is in doubt, and by how much those calls lower the desired size.
    pub(super) fn in_doubt(&self) -> (u32, u32) {
        let calls = || self.terminating.calls.iter().filter(|(_, call)| call.state == CallState::InDoubt);
        let weight = calls().filter_map(|(id, _)| self.instance(id)).map(|instance| instance.weight).sum();
        (weight, calls().map(|(_, call)| call.decrement).sum())
    }

    /// Never takes the group below `min`. Where the cloud's own minimum stands in the way and `min` does not, the
    /// instance is terminated without a decrement, and so replaced.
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
        let (weight, (doubted_weight, doubted_decrement)) = (instance.weight, self.in_doubt());
        let desired = self.cloud.desired.saturating_sub(doubted_decrement);
        let filled = self.filled.saturating_sub(doubted_weight);
        let left = filled.saturating_sub(weight);
        let min = if minimum == Minimum::Keep { self.cloud.min } else { 0 };
        if left < min {
            return Termination::AtMinimum;
        }
        // Which zone is fullest, and what a decrement leaves, is known only once what is under way has shown.
        let unsettled = doubted_weight > 0 || self.resizing.is_in_doubt(self.read_asked);
        let launches_matter = self.cloud.rebalances_zones || self.has_mixed_weights();
        if launches_matter && (unsettled || self.awaited() > 0) || unsettled && filled > desired {
            self.read_soon(out.now + DOUBT_POLL);
            return Termination::NotYet;
        }
        if self.would_be_uneven_without(instance) {
            return Termination::Uneven;
        }
        // A heavy instance can overshoot the desired size. Taking its weight off that would cost a lighter one too.
        if left < desired && self.claim_overshoot(cluster, out) {
            return Termination::NotYet;
        }
        let costs_another = left >= desired || self.could_be_trimmed_by(filled.saturating_sub(desired));
        let decrement = desired >= weight + min.max(self.cloud.cloud_min)
            && !(costs_another && Safeguard::NoDecrementOverSize.holds());
        if !decrement && left < desired && min > 0 && !costs_another {
            return Termination::AtMinimum;
        }
        let decrement = if decrement { weight } else { 0 };
        let occupancy = match (Self::occupancy(id, cluster, out.now), without_node) {
            (Occupancy::Idle, Some(without_node)) => without_node,
            (watched, _) => watched,
        };
        let write = Write::Terminate { instance: id.clone(), decrement, occupancy };
        if let Err(refusal) = self.check_write(&write, cluster, out) {
            return Termination::Refused(refusal);
        }
        self.send_termination(id, decrement, out);
        Termination::Sent
    }

    fn send_termination(&mut self, id: &Name, decrement: u32, out: &mut Outbox) {
        let attempts = self.terminating.calls.get(id).map_or(0, |call| call.attempts) + 1;
        self.terminating.calls.insert(id.clone(), Call { decrement, attempts, at: out.now, state: CallState::Sent });
        self.terminating.in_flight = Some(id.clone());
        out.act(Action::Terminate { group: self.name.clone(), instance: id.clone(), decrement: decrement > 0 });
    }

    pub(super) fn on_terminated(&mut self, result: Result<(), CloudError>, now: Time) {
        let Some(id) = self.terminating.in_flight.take() else { return };
        let Some(call) = self.terminating.calls.get_mut(&id) else { return };
        call.at = now;
        call.state = match result {
            Ok(()) => CallState::Done,
            Err(error) if error.kind == CloudErrorKind::Uncertain => match Safeguard::NeverRepeatATermination.holds() {
                true => CallState::InDoubt,
                false => CallState::ToRepeat,
            },
            Err(error) if call.attempts >= MAX_ATTEMPTS => CallState::Refused(error.message),
            Err(error) if error.kind == CloudErrorKind::Transient => CallState::ToRepeat,
            // It has left the group by some other hand, which a read will confirm.
            Err(error) if error.kind == CloudErrorKind::NotFound => CallState::InDoubt,
            Err(error) => CallState::Refused(error.message),
        };
        let (done, decrement) = (call.state == CallState::Done, call.decrement);
        let Some(instance) = self.position(&id).filter(|_| done).map(|at| &mut self.cloud.instances[at]) else {
            self.fresh_at = None;
            return;
        };
        instance.state = InstanceState::Terminating;
        self.filled = self.filled.saturating_sub(instance.weight);
        self.resizing.on_decrement(decrement);
        self.wrote(self.cloud.desired.saturating_sub(decrement), now);
    }

    /// Even a read that is of no other use can show that an instance is on its way out.
    pub(super) fn heed_departures(&mut self, cloud: &mut NodeGroup, now: Time) {
        let seen = &mut self.terminating.seen_leaving;
        seen.retain(|_, at| now < *at + CLOUD_LAG);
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
        self.terminating.calls.retain(|id, call| {
            let at = cloud.instances.binary_search_by(|instance| instance.id.as_str().cmp(id)).ok();
            let standing = at.map(|at| &mut cloud.instances[at]).filter(|i| i.state != InstanceState::Terminating);
            let cannot_be_stale = asked >= call.at + CLOUD_LAG;
            match (&call.state, standing) {
                // A group that reuses its instances has put it into its warm pool.
                (CallState::Done, Some(instance)) if instance.state == InstanceState::Parked => !cannot_be_stale,
                (CallState::Done, Some(_)) if asked >= call.at + BACK_IN_SERVICE => false,
                (CallState::Done, Some(instance)) => {
                    instance.state = InstanceState::Terminating;
                    cloud.desired = cloud.desired.saturating_sub(if cannot_be_stale { 0 } else { call.decrement });
                    true
                }
                (CallState::InDoubt, None | Some(Instance { state: InstanceState::Parked, .. })) => {
                    (call.state, call.at) = (CallState::Done, now);
                    self.resizing.on_decrement(call.decrement);
                    self.floor = self.floor.map(|(floor, until)| (floor.saturating_sub(call.decrement), until));
                    true
                }
                (CallState::InDoubt, Some(_)) if cannot_be_stale => {
                    call.state = match call.attempts {
                        ..MAX_ATTEMPTS => CallState::ToRepeat,
                        _ => CallState::Refused("the cloud does not answer the call to terminate it".into()),
                    };
                    true
                }
                (_, standing) => standing.is_some() || !cannot_be_stale,
            }
        });
    }
}
