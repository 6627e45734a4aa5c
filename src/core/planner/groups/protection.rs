//! `--protect-instances`: scale-in protection for every instance that has a node.
//!
//! The cloud then never picks such an instance when a desired size drops, whoever lowered it. A termination by id,
//! which is how nodes are removed, is not affected.

use std::time::Duration;

use tideline_cloudprovider::{CloudError, CloudErrorKind};

use super::gate::Write;
use super::{Group, retry_delay};
use crate::model::{Cluster, Name, Time};
use crate::planner::types::{Action, Notice, Outbox};

/// AWS takes no more than this many.
const MAX_INSTANCES_PER_CALL: usize = 50;
const DENIED_RETRY_DELAY: Duration = Duration::from_mins(10);
/// An instance can have a node while a launch hook still keeps it out of service, where it cannot be protected.
const REJECTED_RETRY_DELAY: Duration = Duration::from_secs(15);

/// The state of a group's calls to protect instances.
#[derive(Clone, Default)]
pub(super) struct Protection {
    in_flight: Vec<Name>,
    not_before: Time,
    failures: u32,
    has_warned: bool,
}

/// Where the protection of one instance stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::planner) enum ProtectionCall {
    #[default]
    NotMade,
    /// A read that was asked for before this time may not show it yet.
    Succeeded(Time),
    /// One instance can spoil a call for all the others, so from this time on each is tried alone.
    Rejected(Time),
}

impl Group {
    pub(super) fn protect_instances(&mut self, cluster: &Cluster, out: &mut Outbox) {
        if !self.protection.in_flight.is_empty() || !out.reached(self.protection.not_before) {
            return;
        }
        let instances = self.next_instances_to_protect(out);
        if instances.is_empty() || self.check_write(&Write::Protect, cluster, out).is_err() {
            return;
        }
        self.protection.in_flight.clone_from(&instances);
        out.act(Action::Protect { group: self.name.clone(), instances });
    }

    /// Returns a batch of unprotected instances or, if there is none, one rejected instance whose retry is due.
    fn next_instances_to_protect(&self, out: &mut Outbox) -> Vec<Name> {
        let mut batch = Vec::new();
        let mut retry = None;
        for (position, instance) in self.active() {
            let history = &self.histories[position];
            if instance.protected || !history.had_node || self.has_been_told_to_terminate(&instance.id) {
                continue;
            }
            if let ProtectionCall::Rejected(due) = history.protection {
                if out.reached(due) && retry.is_none() {
                    retry = Some(Name::new(&instance.id));
                }
            } else {
                batch.push(Name::new(&instance.id));
            }
        }
        batch.truncate(MAX_INSTANCES_PER_CALL);
        if batch.is_empty() { Vec::from_iter(retry) } else { batch }
    }

    pub(super) fn on_protected(&mut self, result: Result<(), CloudError>, out: &mut Outbox) {
        let instances = std::mem::take(&mut self.protection.in_flight);
        let call = match result {
            Ok(()) => ProtectionCall::Succeeded(out.now + self.provider.read_lag),
            Err(error) if error.kind == CloudErrorKind::Denied => {
                self.protection.not_before = out.now + DENIED_RETRY_DELAY;
                if !self.protection.has_warned {
                    self.protection.has_warned = true;
                    let warning = format!("--protect-instances has no effect on it: {error}");
                    out.note(Notice::GroupWarning { group: self.name.clone(), warning });
                }
                return;
            }
            Err(error) if matches!(error.kind, CloudErrorKind::Transient | CloudErrorKind::Uncertain) => {
                self.protection.failures += 1;
                self.protection.not_before = out.now + retry_delay(self.protection.failures);
                return;
            }
            Err(_) if instances.len() > 1 => ProtectionCall::Rejected(out.now),
            Err(_) => ProtectionCall::Rejected(out.now + REJECTED_RETRY_DELAY),
        };
        self.protection.failures = 0;
        for id in &instances {
            let Some(position) = self.position(id) else { continue };
            self.histories[position].protection = call;
            self.cloud.instances[position].protected |= matches!(call, ProtectionCall::Succeeded(_));
        }
    }

    /// Brings a read that has just been taken in up to date with our calls.
    pub(super) fn correct_for_protection(&mut self) {
        for (instance, history) in self.cloud.instances.iter_mut().zip(&self.histories) {
            instance.protected |=
                matches!(history.protection, ProtectionCall::Succeeded(until) if self.read_asked < until);
        }
    }
}
