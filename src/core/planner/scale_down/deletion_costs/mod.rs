//! Implements `--pod-deletion-cost`: marks pods on the nodes that lead the exit order, so that a ReplicaSet which scales
//! in deletes those first. `choice` picks the pods, and this file paces the writes.
//!
//! The marks are the only state, and they are on the pods. With the flag off, no pod is picked, so the same code removes
//! the marks that are left from before.

mod choice;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use self::choice::Change;
use crate::model::{ClusterRevision, DeletionCost, HashSet, Name, Time, Uid};
use crate::planner::context::ScanContext;
use crate::planner::types::{Action, ExitOrder, Notice, Outbox, PatchError, PodRef};

const RATE_WINDOW: Duration = Duration::from_mins(1);
/// A write that the watch has not shown after this long is taken to have failed.
const WRITE_TIMEOUT: Duration = Duration::from_mins(2);
/// A namespace in which a write was refused is left alone for this long.
const REFUSAL_DELAY: Duration = Duration::from_mins(30);

/// The writes of deletion costs that are recent or in flight.
#[derive(Clone, Default)]
pub(in crate::planner) struct DeletionCosts {
    /// When each write of the last minute was sent.
    sent: VecDeque<Time>,
    /// The writes that the watch does not show yet.
    unconfirmed: BTreeMap<Uid, Write>,
    /// How the last write in each namespace was answered.
    namespaces: BTreeMap<Name, Access>,
    has_warned: bool,
    last_pass: Option<Pass>,
}

/// One look at all pods.
#[derive(Clone, Copy)]
struct Pass {
    at: Time,
    revision: ClusterRevision,
    /// Whether every pod had the cost that it should have.
    found_nothing: bool,
}

#[derive(Clone, Copy)]
struct Write {
    cost: DeletionCost,
    sent: Time,
}

#[derive(Clone, Copy)]
enum Access {
    Allowed,
    RefusedUntil(Time),
}

impl DeletionCosts {
    pub fn on_written(&mut self, pod: PodRef, result: Result<(), PatchError>, out: &mut Outbox) {
        let namespace = pod.key.namespace;
        match result {
            Ok(()) => drop(self.namespaces.insert(namespace, Access::Allowed)),
            Err(PatchError::Refused(error)) => {
                self.namespaces.insert(namespace.clone(), Access::RefusedUntil(out.now + REFUSAL_DELAY));
                if !std::mem::replace(&mut self.has_warned, true) {
                    out.note(Notice::DeletionCostRefused { namespace, error });
                }
            }
            // The write may have landed all the same, so it stays unconfirmed until it times out.
            Err(PatchError::Transient) => {}
        }
    }

    /// Sends as many of the writes that are needed as the rate allows.
    pub(super) fn reconcile(&mut self, context: ScanContext, exit_order: &ExitOrder, out: &mut Outbox) {
        let ScanContext { cluster, settings, now, .. } = context;
        let is_on = settings.exit_order.sets_deletion_costs;
        let per_minute = settings.exit_order.deletion_cost_writes_per_minute as usize;
        self.sent.retain(|sent| now < *sent + RATE_WINDOW);
        let can_wait = self.last_pass.is_some_and(|Pass { at, revision, found_nothing }| {
            let is_unchanged = revision == cluster.revision();
            // With the flag off nothing new is marked, so a cluster that has once been clean stays so.
            if found_nothing { is_unchanged || !is_on } else { is_unchanged && now < at + RATE_WINDOW }
        });
        if settings.dry_run || can_wait || self.sent.len() >= per_minute {
            return;
        }
        self.unconfirmed.retain(|uid, write| {
            now < write.sent + WRITE_TIMEOUT
                && cluster.pod(*uid).is_some_and(|pod| pod.traits.deletion_cost != write.cost)
        });
        let changes = if is_on {
            choice::changes(context, exit_order, |pod| self.unconfirmed.contains_key(&pod.uid))
        } else {
            choice::removal_of_all(context)
        };
        let found_nothing = changes.is_empty() && self.unconfirmed.is_empty();
        self.last_pass = Some(Pass { at: now, revision: cluster.revision(), found_nothing });
        self.send(changes, per_minute, out);
    }

    fn send(&mut self, mut changes: Vec<Change>, per_minute: usize, out: &mut Outbox) {
        // Removals come first, as a mark that is out of date could skew a spread. The lowest costs follow.
        changes.sort_by_key(|change| (change.cost, change.pod.uid));
        let mut probed = HashSet::default();
        for Change { pod, cost } in changes {
            if self.sent.len() >= per_minute {
                break;
            }
            let may_send = match self.namespaces.get(pod.namespace()) {
                _ if self.unconfirmed.contains_key(&pod.uid) => false,
                Some(Access::Allowed) => true,
                Some(Access::RefusedUntil(until)) if out.now < *until => false,
                // One write is enough to find out whether they are allowed.
                _ => probed.insert(pod.namespace()),
            };
            if may_send {
                let expected = cost.map_or(DeletionCost::Unset, DeletionCost::SetByTideline);
                self.unconfirmed.insert(pod.uid, Write { cost: expected, sent: out.now });
                self.sent.push_back(out.now);
                out.act(Action::SetDeletionCost { pod: pod.into(), cost });
            }
        }
    }
}
