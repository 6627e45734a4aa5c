//! The nodes that are being taken away, or put back.

mod cancellation;
mod drain;
mod eviction_log;
mod steps;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

pub(super) use eviction_log::EvictionLog;

use self::cancellation::{Cancellations, Released};
use self::steps::{Context, Removal, Step};
use crate::model::{Cluster, HashMap, Kind, Name, Node, NodeId, Pod, Time, Uid};
use crate::planner::census::{Census, GroupCensus};
use crate::planner::groups::{Group, Groups, HAND_OVER_DELAY};
use crate::planner::safeguard::Safeguard;
use crate::planner::settings::PlannerSettings;
use crate::planner::types::{Outbox, Reading, RemovalInfo, RemovalReason};

/// How long room is held for an evicted pod's replacement, beyond its grace period.
const REPLACEMENT_WAIT: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub(super) struct Removals {
    by_node: BTreeMap<Name, Removal>,
    cancellations: Cancellations,
    /// By group.
    batch_ends: BTreeMap<Name, Time>,
    /// Each with the time until which it matters.
    evicted: Vec<(Pod, Time)>,
    pub evictions: EvictionLog,
    has_scanned: bool,
}

/// How many removals are in flight.
#[derive(Clone, Copy)]
pub(super) struct InFlight {
    pub all: usize,
    /// How many of them evict pods.
    pub draining: usize,
}

/// A removal that has just succeeded or been called off.
pub(super) struct Ended {
    pub node: Name,
    pub group: Name,
    pub failed: bool,
    /// The pod that called the removal off by binding to the node in spite of its taint, after evictions had begun.
    pub arrived_after_drain: Option<Pod>,
    /// Its instance, if no work is left on it.
    pub vacated: Option<Name>,
}

impl Removals {
    pub fn start(&mut self, info: RemovalInfo, planned: Vec<Uid>, now: Time) {
        self.by_node.insert(info.node.clone(), Removal::new(info, Step::Mark { planned: planned.into() }, now, now));
    }

    /// For a node that the cloud will take whatever we do. Its instance is not terminated in the `hands_off` time.
    pub fn force(&mut self, info: RemovalInfo, hands_off: Range<Time>, out: &mut Outbox) {
        let node = info.node.clone();
        // One that is being undone must finish that first.
        if self.by_node.get(&node).is_none_or(|removal| matches!(removal.step, Step::Ended | Step::Orphaned)) {
            self.start(info, Vec::new(), out.now);
            out.rescan = true;
        }
        if let Some(removal) = self.by_node.get_mut(&node).filter(|removal| removal.is_in_flight()) {
            (removal.info.reason, removal.hands_off) = (RemovalReason::Interrupted, Some(hands_off));
        }
    }

    /// Drops the removals that a dry run has assumed of the running controller. That controller's evictions of the last
    /// hour still count.
    pub fn forget_assumed(&mut self) {
        *self = Self { evictions: std::mem::take(&mut self.evictions), ..Self::default() };
    }

    pub fn is_busy_with(&self, node: &str) -> bool {
        self.by_node.get(node).is_some_and(Removal::is_in_flight)
    }

    pub fn involve(&self, node: &str) -> bool {
        self.by_node.contains_key(node) || self.cancellations.involve(node)
    }

    pub fn in_flight(&self) -> InFlight {
        let active = || self.by_node.values().filter(|removal| removal.is_in_flight());
        InFlight { all: active().count(), draining: active().filter(|removal| !removal.info.empty).count() }
    }

    pub fn are_at_rest(&self) -> bool {
        self.by_node.values().all(|removal| matches!(removal.step, Step::Ended | Step::Orphaned))
            && self.cancellations.are_at_rest()
    }

    pub fn draining<'r>(&'r self, cluster: &'r Cluster) -> impl Iterator<Item = NodeId> + 'r {
        self.by_node.iter().filter(|(_, removal)| removal.is_in_flight()).filter_map(|(node, _)| cluster.node_id(node))
    }

    /// Those of them whose pods were not expected to fit elsewhere.
    pub fn replacing<'r>(&'r self, cluster: &'r Cluster) -> impl Iterator<Item = NodeId> + 'r {
        let replacing =
            self.by_node.iter().filter(|(_, removal)| removal.is_in_flight() && !removal.info.reason.saves());
        replacing.filter_map(|(node, _)| cluster.node_id(node))
    }

    /// Evicted pods whose controller has not created their replacements yet.
    pub fn unreplaced(&mut self, cluster: &Cluster, now: Time) -> Vec<Pod> {
        self.evicted.retain(|(_, until)| now < *until);
        let mut counted = HashMap::default();
        let is_unreplaced = |pod: &&Pod| {
            let Some(reference) = &pod.traits.owner else { return false };
            // These wait for the old pod to end.
            if matches!(reference.built_in, Some(Kind::StatefulSet | Kind::Job)) && cluster.pod(pod.uid).is_some() {
                return true;
            }
            let count: &mut u32 = counted.entry((pod.namespace().clone(), reference.clone())).or_default();
            *count += 1;
            cluster.owner_of(pod).is_some_and(|owner| *count <= owner.missing)
        };
        self.evicted.iter().rev().map(|(pod, _)| pod).filter(is_unreplaced).cloned().collect()
    }

    /// Takes on the marked nodes that no removal of ours explains. A hard taint without our record is Cluster
    /// Autoscaler's at start, and somebody else's business later. `redelivery` is how long the interruption queue, if
    /// there is one, takes to repeat a message.
    pub fn adopt_orphans(
        &mut self,
        cluster: &Cluster,
        groups: &[Group],
        census: &Census,
        is_interrupted: impl Fn(&str) -> bool,
        redelivery: Option<Duration>,
        now: Time,
    ) {
        let at_start = !std::mem::replace(&mut self.has_scanned, true);
        for (group, members) in groups.iter().zip(&census.groups) {
            for member in &members.members {
                let node = &member.node;
                let orphaned = node.removal_record.is_some() || at_start && node.is_marked_for_removal();
                let is_explained = || self.involve(&node.name) || is_interrupted(&node.instance);
                if !orphaned || is_explained() || !Safeguard::AdoptOrphans.holds() {
                    continue;
                }
                // Only a node without work can have been terminated, and that may take a while to show.
                let empty = cluster.pods_on(member.id).all(|pod| pod.belongs_to_node() || pod.is_long_terminating(now));
                let not_before = if empty { now + HAND_OVER_DELAY } else { now };
                // A warning that the predecessor had no time to save will come again.
                let not_before = match redelivery {
                    Some(delay) if at_start => now + delay,
                    _ => not_before,
                };
                self.put_back(node.name.clone(), group.name.clone(), node.instance.clone(), not_before, now);
            }
        }
    }

    /// Undoes what the node's record says, unless a read from `not_before` on shows that its instance is going.
    fn put_back(&mut self, node: Name, group: Name, instance: Name, not_before: Time, now: Time) {
        let reason = RemovalReason::Underutilized;
        let info = RemovalInfo { node: node.clone(), group, instance, reason, empty: true, ready: true, gpu: None };
        self.by_node.entry(node).or_insert_with(|| Removal::new(info, Step::Orphaned, not_before, now));
    }

    /// Begins to cancel the group's owed capacity if all of its nodes are spare, and none is being removed.
    pub fn consider_cancellation(
        &mut self,
        group: &Group,
        members: &GroupCensus,
        cluster: &Cluster,
        is_spare: impl Fn(&Node) -> bool,
        out: &mut Outbox,
    ) {
        let is_free = |node: &Node| is_spare(node) && !self.by_node.contains_key(&node.name);
        self.cancellations.consider(group, members, cluster, is_free, out);
    }

    pub fn advance_cancellations(&mut self, cluster: &Cluster, groups: &mut Groups, stops: bool, out: &mut Outbox) {
        for Released { node, group, instance } in self.cancellations.advance(cluster, groups, stops, out) {
            self.put_back(node, group, instance, out.now, out.now);
        }
    }

    pub fn advance(
        &mut self,
        cluster: &Cluster,
        groups: &mut Groups,
        settings: &PlannerSettings,
        winding_down: bool,
        out: &mut Outbox,
    ) -> Vec<Ended> {
        self.by_node.retain(|_, removal| !removal.can_be_forgotten(cluster, out.now));
        let mut ended = Vec::new();
        for removal in self.by_node.values_mut() {
            let group = removal.info.group.clone();
            let batch_ends = self.batch_ends.entry(group.clone()).or_default();
            let mut context = Context { cluster, group: groups.get_mut(&group), settings, batch_ends, winding_down };
            if let Some(failed) = removal.advance(&mut context, out) {
                let vacated = (!failed).then(|| removal.info.instance.clone());
                ended.push(Ended {
                    node: removal.info.node.clone(),
                    group,
                    failed: failed && removal.hands_off.is_none(),
                    arrived_after_drain: removal.arrived_after_drain.take(),
                    vacated,
                });
            }
        }
        ended
    }

    pub fn on_edited(&mut self, node: &str, result: Result<(), String>) {
        if let Some(removal) = self.by_node.get_mut(node) {
            (removal.asking, removal.edited) = (false, Some(result));
        }
    }

    pub fn on_cordoned(&mut self, node: &str, result: Result<(), String>, now: Time) {
        self.cancellations.on_cordoned(node, result, now);
    }

    pub fn on_read(&mut self, node: &str, reading: Reading, queued: Duration, now: Time) {
        if !self.cancellations.on_read(node, &reading, now)
            && let Some(removal) = self.by_node.get_mut(node)
        {
            removal.on_read(reading, queued, now);
        }
    }

    pub fn on_evicted(&mut self, node: &Name, pod: Uid, result: Result<(), String>, out: &mut Outbox) {
        let Some(Removal { drain: Some(drain), hands_off, .. }) = self.by_node.get_mut(node) else { return };
        if let Some(pod) = drain.on_evicted(node, pod, result, out).filter(|pod| !pod.traits.daemon) {
            self.evicted.push((pod.clone(), out.now + pod.traits.grace + REPLACEMENT_WAIT));
            if hands_off.is_none() {
                self.evictions.record(out.now);
            }
        }
    }
}
