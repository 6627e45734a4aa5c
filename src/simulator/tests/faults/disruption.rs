//! What must hold of voluntary disruption. A node that the cloud is taking away is exempt from all of it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tideline_core::model::{Name, Time};
use tideline_core::planner::{Action, NodeEdit, Notice, RemovalReason};

use super::invariants::{Invariant, Violation};
use super::random_cluster::{Features, GUARDED};
use crate::kube::Kubelet;
use crate::ledger::Event;
use crate::world::World;

#[derive(Default)]
pub struct DisruptionChecker {
    /// The voluntary ones of the last hour.
    evictions: Vec<Time>,
    evictions_seen: usize,
    entries_seen: usize,
    /// Until then no planner runs, so an eviction that lands is one that the last had sent.
    down_until: Time,
    /// When the replacement for these nodes can be ready at the earliest.
    replacements: Vec<(Time, Vec<Name>)>,
    /// By group: the part of an upgrade in which the autoscaler must have heard of it.
    pub upgrades: BTreeMap<Name, Range<Time>>,
}

impl DisruptionChecker {
    /// A successor finds its own moves, and knows only of the evictions before `forgets_from`.
    pub fn on_restart(&mut self, forgets_from: Time, down_until: Time) {
        self.down_until = down_until;
        self.evictions.retain(|at| *at < forgets_from);
        self.replacements.clear();
    }

    /// Only the planner can say what a purchase is for. Whether it has come is the world's to say.
    pub fn observe(&mut self, features: &Features, world: &World) -> Result<(), Violation> {
        let entries = &world.kube.ledger.entries;
        for entry in &entries[std::mem::replace(&mut self.entries_seen, entries.len())..] {
            match &entry.event {
                Event::Notice(Notice::RemovalStarted { removal, .. })
                    if matches!(removal.reason, RemovalReason::Consolidated | RemovalReason::Drifted)
                        && self.upgrades.get(&removal.group).is_some_and(|upgrade| upgrade.contains(&entry.at)) =>
                {
                    Invariant::UpgradesAreLeftAlone.violated_by(Some(&removal.node), world)?;
                }
                Event::Notice(Notice::Consolidating { nodes, purchase: Some((group, _)), .. }) => {
                    let boot_ends = entry.at + world.cloud.groups[group].spec.boot_time;
                    self.replacements.push((boot_ends, nodes.clone()));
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
        let all = &world.kube.ledger.evictions;
        let new = &all[std::mem::replace(&mut self.evictions_seen, all.len())..];
        let voluntary =
            new.iter().filter(|it| !it.daemon && it.at >= self.down_until && is_voluntary(&it.node, features, world));
        self.evictions.extend(voluntary.map(|eviction| eviction.at));
        self.evictions.retain(|at| world.now() < *at + Duration::from_hours(1));
        let over = features.evictions_per_hour.filter(|most| self.evictions.len() > *most);
        Invariant::DisruptionIsWithinBudget.violated_by(over, world)
    }

    pub fn check(&self, action: &Action, features: &Features, world: &World) -> Result<(), Violation> {
        let (kube, now) = (&world.kube, world.now());
        let is_voluntary = |node: &Name| is_voluntary(node, features, world);
        match action {
            Action::EditNode { node, edit: NodeEdit::Mark { .. } } if is_voluntary(node) => {
                let marked =
                    kube.model.nodes().map(|(_, it)| it).filter(|it| it.is_marked_for_removal() && it.name != *node);
                let draining =
                    marked.filter(|it| is_voluntary(&it.name) && kube.nodes[&it.name].kubelet != Kubelet::Off);
                let draining: Vec<_> = draining.map(|it| &it.name).collect();
                let over = features.budget.is_some_and(|most| draining.len() >= most);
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

fn is_voluntary(node: &Name, features: &Features, world: &World) -> bool {
    let mut servers = world.cloud.groups.values().flat_map(|group| group.active());
    !features.queue || servers.any(|server| server.node == *node && !server.warned)
}
