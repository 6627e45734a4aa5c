//! Checks the invariants of voluntary disruption. A node that the cloud is taking away is exempt from all of them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tideline_core::model::{Name, Node, Time, keys};
use tideline_core::planner::{Action, NodeEdit, Notice, RemovalReason};

use super::invariants::{Invariant, Violation};
use super::random_cluster::{Features, GUARDED};
use crate::kube::Kubelet;
use crate::ledger::Event;
use crate::world::World;

/// A successor starts no sooner than this after a crash.
const LEASE_WAIT: Duration = Duration::from_secs(15);
/// A scan that began with a lagging watch has ended after this long.
const SEEN_AFTER: Duration = Duration::from_secs(30);

/// Tracks evictions, replacements and upgrades, and checks each drain against them.
#[derive(Default)]
pub struct DisruptionChecker {
    /// The times of the voluntary evictions of the last hour.
    evictions: Vec<Time>,
    evictions_seen: usize,
    entries_seen: usize,
    /// Until then no planner runs, so an eviction that lands was sent by the one before.
    down_until: Time,
    /// When a replacement can be ready at the earliest, and the nodes that it replaces.
    replacements: Vec<(Time, Vec<Name>)>,
    /// The part of each group's upgrade in which the autoscaler must have heard of it.
    pub upgrades: BTreeMap<Name, Range<Time>>,
}

impl DisruptionChecker {
    /// A successor plans its own replacements, and knows only of the evictions before `forgets_from`.
    pub fn on_restart(&mut self, forgets_from: Time, down_until: Time) {
        self.down_until = down_until;
        self.evictions.retain(|evicted_at| *evicted_at < forgets_from);
        self.replacements.clear();
    }

    /// Checks what has happened since the last call. It must be called after every step.
    pub fn observe(&mut self, features: &Features, world: &World) -> Result<(), Violation> {
        self.observe_notices(world)?;
        self.observe_evictions(features, world)
    }

    /// Only the planner can say what a scale-up is for. The world says when its node can be ready.
    fn observe_notices(&mut self, world: &World) -> Result<(), Violation> {
        let entries = &world.kube.ledger.entries;
        for entry in &entries[std::mem::replace(&mut self.entries_seen, entries.len())..] {
            match &entry.event {
                Event::Notice(Notice::RemovalStarted { removal, .. })
                    if matches!(removal.reason, RemovalReason::Consolidated | RemovalReason::Drifted)
                        && self.upgrades.get(&removal.group).is_some_and(|upgrade| upgrade.contains(&entry.at)) =>
                {
                    Invariant::UpgradesAreLeftAlone.violated_by(Some(&removal.node), world)?;
                }
                Event::Notice(Notice::Consolidating { nodes, new_nodes: Some((group, _)), .. }) => {
                    let group = &world.cloud.groups[group];
                    // An instance that is booting already may serve as the replacement.
                    let boots_end = group.active().map(|server| server.launched + group.spec.boot_time);
                    let first = boots_end.filter(|end| *end > entry.at).min();
                    self.replacements.push((first.unwrap_or(entry.at + group.spec.boot_time), nodes.clone()));
                }
                Event::Notice(Notice::RemovalStarted { removal, .. })
                    if removal.reason != RemovalReason::Consolidated =>
                {
                    self.replacements.retain(|(_, nodes)| !nodes.contains(&removal.node));
                }
                Event::Notice(Notice::ReplacementDropped { nodes, .. }) => {
                    self.replacements.retain(|(_, planned)| !planned.iter().any(|node| nodes.contains(node)));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn observe_evictions(&mut self, features: &Features, world: &World) -> Result<(), Violation> {
        let all = &world.kube.ledger.evictions;
        let new = &all[std::mem::replace(&mut self.evictions_seen, all.len())..];
        let voluntary = new.iter().filter(|eviction| {
            !eviction.daemon && eviction.at >= self.down_until && is_voluntary(&eviction.node, features, world)
        });
        self.evictions.extend(voluntary.map(|eviction| eviction.at));
        self.evictions.retain(|evicted_at| world.now() < *evicted_at + Duration::from_hours(1));
        let over = features.evictions_per_hour.filter(|limit| self.evictions.len() > *limit);
        Invariant::DisruptionIsWithinBudget.violated_by(over, world)
    }

    /// Whether an earlier leader tainted the node so lately that its successor's watch need not show that yet.
    fn may_be_unseen(&self, node: &Node, now: Time) -> bool {
        let seconds = node.taint(keys::TO_BE_DELETED_TAINT).and_then(|taint| taint.value.parse().ok());
        seconds
            .map(Time::from_seconds)
            .is_some_and(|tainted| tainted + LEASE_WAIT <= self.down_until && now < tainted + SEEN_AFTER)
    }

    /// Checks a call before it is carried out.
    pub fn check(&self, action: &Action, features: &Features, world: &World) -> Result<(), Violation> {
        let kube = &world.kube;
        let now = world.now();
        let is_voluntary = |node: &Name| is_voluntary(node, features, world);
        match action {
            Action::EditNode { node, edit: NodeEdit::Mark { .. } } if is_voluntary(node) => {
                let marked = kube.model.nodes().map(|(_, other)| other).filter(|other| {
                    other.is_marked_for_removal() && other.name != *node && !self.may_be_unseen(other, now)
                });
                let draining =
                    marked.filter(|other| is_voluntary(&other.name) && kube.nodes[&other.name].kubelet != Kubelet::Off);
                let draining: Vec<_> = draining.map(|other| &other.name).collect();
                let over = features.budget.is_some_and(|limit| draining.len() >= limit);
                Invariant::DisruptionIsWithinBudget.violated_by(over.then_some((node, draining)), world)
            }
            Action::Evict { node, pod, .. } if is_voluntary(node) => {
                let Some(pod) = kube.model.pod(pod.uid).filter(|pod| !pod.belongs_to_node()) else { return Ok(()) };
                Invariant::NoGuardedPodIsEvicted
                    .violated_by(pod.name.starts_with(GUARDED).then_some(&pod.name), world)?;
                let early =
                    self.replacements.iter().find(|(boot_ends, nodes)| nodes.contains(node) && now < *boot_ends);
                Invariant::ReplacementsComeFirst.violated_by(early, world)
            }
            _ => Ok(()),
        }
    }
}

/// Whether draining this node is the autoscaler's choice, and not its answer to an interruption.
pub fn is_voluntary(node: &Name, features: &Features, world: &World) -> bool {
    let mut servers = world.cloud.groups.values().flat_map(|group| group.active());
    !features.queue || servers.any(|server| server.node == *node && !server.warned)
}
