//! Carries out the removals that scale-down and interruptions ask for, and puts nodes back into service when a removal
//! is aborted or left unfinished. `steps` has the life of one removal.

mod cancellation;
mod drain;
mod drain_cordons;
mod eviction_log;
mod steps;
mod surge;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

pub(super) use eviction_log::EvictionLog;

use self::cancellation::{Cancellations, Released};
use self::drain_cordons::DrainCordons;
use self::steps::{Context, Ending, Removal, Step};
use self::surge::Releases;
use crate::model::{Cluster, HashMap, Kind, Name, Node, NodeId, Pod, Time, Uid};
use crate::planner::census::{Census, GroupCensus};
use crate::planner::controls::{DrainProgress, RequestedDrains};
use crate::planner::drainability::FailedSurges;
use crate::planner::groups::{Group, Groups, HAND_OVER_DELAY};
use crate::planner::safeguard::Safeguard;
use crate::planner::settings::PlannerSettings;
use crate::planner::types::{Outbox, PodRef, Reading, RemovalInfo, RemovalReason, SurgeError};

/// How long room is held for an evicted pod's replacement, beyond its grace period.
const REPLACEMENT_WAIT: Duration = Duration::from_secs(5 * 60);

/// Every removal and cancellation that is under way, or has only just ended.
#[derive(Clone, Default)]
pub(super) struct Removals {
    by_node: BTreeMap<Name, Removal>,
    cancellations: Cancellations,
    drain_cordons: DrainCordons,
    surge_pod_releases: Releases,
    pub failed_surges: FailedSurges,
    /// By group, when its current batch of drained nodes is terminated.
    batch_ends: BTreeMap<Name, Time>,
    /// The pods that were evicted lately, each with the time until which room is held for its replacement.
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

/// A removal that has just succeeded or been aborted.
pub(super) struct Ended {
    pub node: Name,
    pub group: Name,
    /// The removal was aborted. A forced one never counts as failed.
    pub failed: bool,
    /// The pod that aborted the removal by binding to the node in spite of its taint, after evictions had begun.
    pub arrived_after_drain: Option<Pod>,
    /// The node's instance, if no work is left on it.
    pub vacated: Option<Name>,
}

impl Removals {
    /// Starts to remove a node. `planned` are its pods for which room was found elsewhere.
    pub fn start(&mut self, info: RemovalInfo, planned: Vec<Uid>, now: Time) {
        self.by_node.insert(info.node.clone(), Removal::new(info, Step::Mark { planned: planned.into() }, now, now));
    }

    /// Starts to remove a node that the cloud will take anyway, or makes its removal a forced one. Tideline does not
    /// terminate the instance during `no_termination`.
    pub fn force(&mut self, info: RemovalInfo, no_termination: Range<Time>, out: &mut Outbox) {
        let node = info.node.clone();
        // A removal that is being undone must finish that first.
        if self.by_node.get(&node).is_none_or(Removal::is_at_rest) {
            self.start(info, Vec::new(), out.now);
            out.rescan = true;
        }
        if let Some(removal) = self.by_node.get_mut(&node).filter(|removal| removal.is_in_flight()) {
            removal.info.reason = RemovalReason::Interrupted;
            removal.no_termination = Some(no_termination);
        }
    }

    /// Drops the removals that a dry run has assumed of the running controller. That controller's evictions and failed
    /// surges of the last hour still count.
    pub fn forget_assumed(&mut self) {
        let Self { evictions, failed_surges, .. } = std::mem::take(self);
        *self = Self { evictions, failed_surges, ..Self::default() };
    }

    /// Whether the node's removal is in flight.
    pub fn is_busy_with(&self, node: &str) -> bool {
        self.by_node.get(node).is_some_and(Removal::is_in_flight)
    }

    /// Whether the node is part of any removal or cancellation, even one that has ended or is being undone.
    pub fn involve(&self, node: &str) -> bool {
        self.by_node.contains_key(node) || self.cancellations.involve(node)
    }

    pub fn in_flight(&self) -> InFlight {
        let active = || self.by_node.values().filter(|removal| removal.is_in_flight());
        InFlight { all: active().count(), draining: active().filter(|removal| !removal.info.empty).count() }
    }

    /// Whether no removal or cancellation is half done.
    pub fn are_at_rest(&self) -> bool {
        self.by_node.values().all(Removal::is_at_rest) && self.cancellations.are_at_rest()
    }

    /// The nodes whose removal is in flight.
    pub fn draining<'r>(&'r self, cluster: &'r Cluster) -> impl Iterator<Item = NodeId> + 'r {
        self.by_node.iter().filter(|(_, removal)| removal.is_in_flight()).filter_map(|(node, _)| cluster.node_id(node))
    }

    /// The draining nodes whose pods were not expected to fit on the other nodes.
    pub fn replacing<'r>(&'r self, cluster: &'r Cluster) -> impl Iterator<Item = NodeId> + 'r {
        let replacing =
            self.by_node.iter().filter(|(_, removal)| removal.is_in_flight() && !removal.info.reason.saves());
        replacing.filter_map(|(node, _)| cluster.node_id(node))
    }

    /// Evicted pods whose controller has not created their replacements yet.
    pub fn unreplaced_pods(&mut self, cluster: &Cluster, now: Time) -> Vec<Pod> {
        self.evicted.retain(|(_, until)| now < *until);
        let mut evicted_by_owner = HashMap::default();
        let is_unreplaced = |pod: &&Pod| {
            let Some(reference) = &pod.traits.owner else { return false };
            // These controllers create the replacement only once the old pod has ended.
            if matches!(reference.built_in, Some(Kind::StatefulSet | Kind::Job)) && cluster.pod(pod.uid).is_some() {
                return true;
            }
            let count: &mut u32 = evicted_by_owner.entry((pod.namespace().clone(), reference.clone())).or_default();
            *count += 1;
            cluster.owner_of(pod).is_some_and(|owner| *count <= owner.missing)
        };
        self.evicted.iter().rev().map(|(pod, _)| pod).filter(is_unreplaced).cloned().collect()
    }

    /// Puts back the marked nodes that none of this planner's removals explains. A hard taint without Tideline's record
    /// is taken for Cluster Autoscaler's in the first scan, and is left alone if it appears later. `redelivery` is how
    /// long the interruption queue, if there is one, takes to repeat a message. `is_meant_to_go` says whether an
    /// interruption or a requested drain accounts for the node's marks.
    pub fn undo_leftover_removals(
        &mut self,
        cluster: &Cluster,
        groups: &[Group],
        census: &Census,
        is_meant_to_go: impl Fn(&Node) -> bool,
        redelivery: Option<Duration>,
        now: Time,
    ) {
        let at_start = !std::mem::replace(&mut self.has_scanned, true);
        for (group, members) in groups.iter().zip(&census.groups) {
            for member in &members.members {
                let node = &member.node;
                let is_leftover = node.removal_record.is_some() || (at_start && node.is_marked_for_removal());
                let is_explained = || self.involve(&node.name) || is_meant_to_go(node);
                if !is_leftover || is_explained() || !Safeguard::UndoLeftoverRemovals.holds() {
                    continue;
                }
                // Only a node without work can have been terminated, and that may take a while to show.
                let empty = cluster.pods_on(member.id).all(|pod| pod.belongs_to_node() || pod.is_long_terminating(now));
                let not_before = match redelivery {
                    // An interruption warning that the previous leader had no time to save will be delivered again.
                    Some(delay) if at_start => now + delay,
                    _ if empty => now + HAND_OVER_DELAY,
                    _ => now,
                };
                self.put_back(node.name.clone(), group.name.clone(), node.instance.clone(), not_before, now);
            }
        }
    }

    /// Uncordons a node whose drain is no longer asked for. One that has the hard taint is its removal's to put back.
    pub fn release(&mut self, node: &Node, groups: &Groups, now: Time) {
        let is_only_cordoned = node.removal_record.is_some() && !node.is_marked_for_removal();
        if is_only_cordoned
            && !self.cancellations.involve(&node.name)
            && let Some(group) = groups.of_instance(&node.instance)
        {
            self.put_back(node.name.clone(), group.name.clone(), node.instance.clone(), now, now);
        }
    }

    /// What is being done to a node whose drain is asked for, if its removal is in flight or its cordon fails.
    pub fn progress(&self, node: &str) -> Option<DrainProgress> {
        let failed_cordon =
            |error| DrainProgress { is_blocked: true, detail: format!("it cannot be cordoned: {error}") };
        self.by_node.get(node).and_then(Removal::progress).or_else(|| self.drain_cordons.error(node).map(failed_cordon))
    }

    /// Undoes what the node's record says, unless a read from `not_before` on shows that its instance is going.
    fn put_back(&mut self, node: Name, group: Name, instance: Name, not_before: Time, now: Time) {
        let reason = RemovalReason::Underutilized;
        let info = RemovalInfo {
            node: node.clone(),
            group,
            instance,
            reason,
            empty: true,
            ready: true,
            gpu: None,
            requested: None,
        };
        self.by_node.entry(node).or_insert_with(|| Removal::new(info, Step::Leftover, not_before, now));
    }

    /// Begins to cancel the group's owed capacity if nothing counts on its nodes' room, and none of them is being
    /// removed.
    pub fn consider_cancellation(
        &mut self,
        group: &Group,
        members: &GroupCensus,
        cluster: &Cluster,
        is_unused: impl Fn(&Node) -> bool,
        out: &mut Outbox,
    ) {
        let is_free = |node: &Node| is_unused(node) && !self.by_node.contains_key(&node.name);
        self.cancellations.consider(group, members, cluster, is_free, out);
    }

    /// Moves each cancellation one step on, and begins to uncordon the nodes of those that have ended.
    pub fn advance_cancellations(
        &mut self,
        cluster: &Cluster,
        groups: &mut Groups,
        winding_down: bool,
        out: &mut Outbox,
    ) {
        for Released { node, group, instance } in self.cancellations.advance(cluster, groups, winding_down, out) {
            self.put_back(node, group, instance, out.now, out.now);
        }
    }

    /// Moves each removal on, and returns those that have just ended.
    pub fn advance(
        &mut self,
        cluster: &Cluster,
        groups: &mut Groups,
        settings: &PlannerSettings,
        drains: &RequestedDrains,
        winding_down: bool,
        out: &mut Outbox,
    ) -> Vec<Ended> {
        self.drain_cordons.advance(drains, cluster, groups, out);
        self.by_node.retain(|_, removal| !removal.can_be_forgotten(cluster, drains, out.now));
        let mut ended = Vec::new();
        for removal in self.by_node.values_mut() {
            let group = removal.info.group.clone();
            let batch_ends = self.batch_ends.entry(group.clone()).or_default();
            let mut context = Context {
                cluster,
                group: groups.get_mut(&group),
                settings,
                batch_ends,
                drains,
                failed_surges: &mut self.failed_surges,
                winding_down,
            };
            if let Some(ending) = removal.advance(&mut context, out) {
                let vacated = (ending == Ending::Completed).then(|| removal.info.instance.clone());
                ended.push(Ended {
                    node: removal.info.node.clone(),
                    group,
                    failed: ending == Ending::Aborted && !removal.is_forced(),
                    arrived_after_drain: removal.arrived_after_drain.take(),
                    vacated,
                });
            }
        }
        if settings.drainability.surge_timeout.is_some() {
            let surges = || self.by_node.values().flat_map(|removal| &removal.surges);
            self.surge_pod_releases.advance(cluster, |pod| surges().any(|surge| surge.claims(pod)), out);
        }
        ended
    }

    pub fn on_edited(&mut self, node: &str, result: Result<(), String>) {
        if let Some(removal) = self.by_node.get_mut(node) {
            removal.on_edited(result);
        }
    }

    pub fn on_cordoned(&mut self, node: &str, result: Result<(), String>, now: Time) {
        self.drain_cordons.on_cordoned(node, &result, now);
        self.cancellations.on_cordoned(node, result, now);
    }

    pub fn on_surge_pod_created(
        &mut self,
        node: &Name,
        pod: Uid,
        result: Result<Duration, SurgeError>,
        out: &mut Outbox,
    ) {
        let mut surges = self.by_node.get_mut(node).into_iter().flat_map(|removal| &mut removal.surges);
        if let Some(surge) = surges.find(|surge| surge.old.uid == pod) {
            surge.on_created(node, result, out);
        }
    }

    /// A pod that is surged has to start again elsewhere, so it counts against `--max-evictions-per-hour`.
    pub fn on_surge_pod_joined(&mut self, pod: &PodRef, result: Result<(), String>, out: &mut Outbox) {
        let mut surges = self
            .by_node
            .iter_mut()
            .flat_map(|(node, removal)| removal.surges.iter_mut().map(move |surge| (node, surge)));
        let Some((node, surge)) = surges.find(|(_, surge)| surge.is_joining(pod)) else { return };
        if result.is_ok() {
            self.evictions.record(out.now);
        }
        surge.on_joined(node, result, out);
    }

    pub fn on_read(&mut self, node: &str, reading: Reading, queued: Duration, now: Time) {
        if !self.cancellations.on_read(node, &reading, now)
            && let Some(removal) = self.by_node.get_mut(node)
        {
            removal.on_read(reading, queued, now);
        }
    }

    pub fn on_evicted(&mut self, node: &Name, pod: Uid, result: Result<(), String>, out: &mut Outbox) {
        let Some(removal) = self.by_node.get_mut(node) else { return };
        let is_voluntary = !removal.is_forced();
        let Some(drain) = &mut removal.drain else { return };
        if let Some(pod) = drain.on_evicted(node, pod, result, out).filter(|pod| !pod.traits.daemon) {
            self.evicted.push((pod.clone(), out.now + pod.traits.grace + REPLACEMENT_WAIT));
            if is_voluntary {
                self.evictions.record(out.now);
            }
        }
    }
}
