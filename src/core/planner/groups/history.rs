//! What Tideline has seen of each instance, and what follows from that.

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_cloudprovider::{CapacityType, Instance, InstanceState};

use super::Group;
use super::protection::ProtectionCall;
use crate::model::{Taint, Time};
use crate::planner::settings::HealthSettings;

/// For this long after it is first ready, the node of a late arrival is removed as soon as it is unneeded.
const LATE_ARRIVAL_TIME: Duration = Duration::from_mins(5);

/// What we have seen of one instance. Reads of the group and the census keep it up to date.
#[derive(Clone, Debug, Default)]
pub(in crate::planner) struct History {
    pub first_seen: Time,
    /// The instance was launched while Tideline was watching.
    pub launch_was_seen: bool,
    /// The instance was launched because we raised the group.
    pub ordered_by_us: bool,
    /// The instance was launched after its capacity had been written off.
    pub late: bool,
    /// The instance differed from the group's template at its launch, so our copy of that may be out of date.
    pub drifted_at_launch: bool,
    pub had_node: bool,
    /// What the labels of the instance's node say.
    pub capacity_type: Option<CapacityType>,
    /// At the last scan, the instance had a node whose kubelet was reporting.
    pub node_is_alive: bool,
    pub without_node_since: Option<Time>,
    pub first_ready: Option<Time>,
    /// The taints that the instance's node had when it was first ready.
    pub first_taints: Vec<Taint>,
    /// The instance's node did not register, or did not become ready, in time.
    pub overdue: bool,
    pub protection: ProtectionCall,
}

/// Launches whose pods no longer want them.
#[derive(Clone, Copy)]
pub(super) struct UnwantedLaunches {
    /// The instances that were first seen from this time on are meant.
    since: Time,
    /// From this time on, they are treated like any others.
    until: Time,
}

impl Group {
    /// Lines the histories up with a new read, given the instances of the read `before` it. Returns the positions of
    /// the instances that have newly entered service.
    pub(super) fn carry_histories(&mut self, before: &[Instance], now: Time) -> Vec<usize> {
        let mut known: BTreeMap<&str, (InstanceState, History)> = (before.iter().zip(self.histories.drain(..)))
            .map(|(instance, history)| (instance.id.as_str(), (instance.state, history)))
            .collect();
        let mut arrivals = Vec::new();
        for (position, instance) in self.cloud.instances.iter().enumerate() {
            let is_active = instance.state == InstanceState::Active;
            let omitted = self.omissions.take_history(&instance.id);
            let history = match known.remove(instance.id.as_str()) {
                // An instance that leaves a warm pool starts afresh, whatever it did before.
                Some((InstanceState::Parked, history)) if is_active && !history.node_is_alive => None,
                Some((_, history)) => Some(history),
                None => omitted,
            };
            if history.is_none() && is_active {
                arrivals.push(position);
            }
            self.histories.push(history.unwrap_or_else(|| History {
                first_seen: now,
                launch_was_seen: true,
                drifted_at_launch: instance.drifted,
                ..History::default()
            }));
        }
        arrivals
    }

    /// Whether the group has an instance that we did not order.
    pub fn has_instances_of_unknown_origin(&self) -> bool {
        self.active().any(|(position, _)| !self.histories[position].ordered_by_us)
    }

    /// Whether our own orders account for all of the desired size and all the instances, listed lately or not.
    pub fn was_all_ordered_by_us(&self) -> bool {
        let is_accounted_for = self.filled.saturating_add(self.launches.ordered_by_us) >= self.cloud.desired;
        is_accounted_for && !self.has_instances_of_unknown_origin() && self.omissions.were_all_ordered_by_us()
    }

    /// Records that what the group has been asked for `since` then, and may yet deliver, is no longer wanted.
    pub fn mark_launches_unwanted(&mut self, since: Time, health: &HealthSettings, now: Time) {
        let since = match self.unwanted {
            Some(earlier) if now < earlier.until => earlier.since.min(since),
            _ => since,
        };
        self.unwanted = Some(UnwantedLaunches { since, until: now + self.provision_time(health) });
    }

    /// Whether the instance at `position` is one of those that [`Self::mark_launches_unwanted`] has marked as no longer wanted.
    pub fn is_unwanted_launch(&self, position: usize, now: Time) -> bool {
        let History { launch_was_seen, first_seen, .. } = self.histories[position];
        self.unwanted.is_some_and(|unwanted| launch_was_seen && unwanted.since <= first_seen && now < unwanted.until)
    }

    /// Whether the instance's node has only just become ready, after its launch had been given up.
    pub fn is_late_arrival(&self, position: usize, now: Time) -> bool {
        let History { launch_was_seen, first_ready, late, overdue, .. } = self.histories[position];
        launch_was_seen && (late || overdue) && first_ready.is_some_and(|ready| now < ready + LATE_ARRIVAL_TIME)
    }
}
