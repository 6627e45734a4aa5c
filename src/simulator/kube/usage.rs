//! Adds up what pods have requested while they had a node, and how much of that was for work that was then lost.

use tideline_core::model::{Resources, Time, Uid, in_hours};

use super::Kube;
use crate::ledger::ResourceHours;

/// What a pod has requested since it was bound.
pub(super) struct Usage {
    since: Time,
    requests: Resources,
    /// Whether its node is in a group, and so is paid for.
    is_billed: bool,
}

impl Usage {
    fn hours(&self, now: Time) -> f64 {
        in_hours(now - self.since)
    }

    fn core_hours(&self, now: Time) -> f64 {
        self.hours(now) * self.requests.cpu as f64 / 1000.0
    }

    fn add_to(&self, billed: &mut ResourceHours, now: Time) {
        for (name, amount) in self.requests.iter().filter(|_| self.is_billed) {
            *billed.entry(name).or_default() += amount as f64 * self.hours(now);
        }
    }
}

impl Kube {
    /// Begins to count the requests of a pod that has just been bound, unless it belongs to its node.
    pub(super) fn begin_usage(&mut self, uid: Uid) {
        let Some(pod) = self.model.pod(uid).filter(|pod| !pod.belongs_to_node()) else { return };
        let is_billed = pod.node().and_then(|node| self.nodes.get(node)).is_some_and(|node| !node.group.is_empty());
        self.usage.insert(uid, Usage { since: self.now, requests: pod.needs.requests.clone(), is_billed });
    }

    /// Stops counting the requests of a pod, and returns its core-hours.
    pub(super) fn end_usage(&mut self, uid: Uid) -> f64 {
        let Some(usage) = self.usage.remove(&uid) else { return 0.0 };
        usage.add_to(&mut self.ledger.billed_usage, self.now);
        self.ledger.core_hours += usage.core_hours(self.now);
        usage.core_hours(self.now)
    }

    /// Stops counting the requests of a pod that is deleted. If it had work to finish, another must do that again.
    pub(super) fn interrupt_usage(&mut self, uid: Uid) {
        let core_hours = self.end_usage(uid);
        let Some(pod) = self.pods.get(&uid) else { return };
        if pod.timings.run_time.is_some() && pod.owner.as_ref().is_some_and(|owner| self.workloads.contains_key(owner))
        {
            self.ledger.redone_core_hours += core_hours;
        }
    }

    /// Returns the core-hours that all pods have requested while they had a node.
    pub fn requested_core_hours(&self) -> f64 {
        self.ledger.core_hours + self.usage.values().map(|usage| usage.core_hours(self.now)).sum::<f64>()
    }

    /// Returns what the pods on the groups' nodes have requested since the start.
    pub fn billed_usage(&self) -> ResourceHours {
        let mut billed = self.ledger.billed_usage.clone();
        for usage in self.usage.values() {
            usage.add_to(&mut billed, self.now);
        }
        billed
    }
}
