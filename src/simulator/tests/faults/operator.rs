//! An operator who pauses, drains and retries at random, and the check that pauses are obeyed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use tideline_core::model::random::Random;
use tideline_core::model::{Name, PauseScope, Time};
use tideline_core::planner::{Action, NodeEdit, SurgeEdit};

use super::disruption::is_voluntary;
use super::invariants::{Invariant, Violation};
use super::random_cluster::Features;
use crate::tests::fixture::{Object, controls};
use crate::world::World;

/// A write may still land this long after a pause was asked for, given a lagging watch, a slow scan and a late write.
const PAUSE_NOTICED: Duration = Duration::from_secs(35);

/// The entries that the operator has written, and what they mean.
#[derive(Default)]
pub struct Operator {
    entries: BTreeMap<String, String>,
    pauses: BTreeMap<String, Pause>,
    entries_written: usize,
    /// The nodes from which a pod has been evicted since they were last tainted. A pause lets their removal finish.
    half_drained: BTreeSet<Name>,
}

struct Pause {
    scope: PauseScope,
    group: Option<Name>,
    /// When it must be obeyed.
    holds: Range<Time>,
}

impl Operator {
    /// Changes one entry at random, and returns what was done.
    pub fn act(&mut self, random: &Random, world: &World) -> &'static str {
        let now = world.now();
        let group = random.pick(&Vec::from_iter(world.cloud.groups.keys().cloned()));
        let nodes = Vec::from_iter(world.kube.nodes.keys());
        let existing = (!self.entries.is_empty()).then(|| random.pick(&Vec::from_iter(self.entries.keys().cloned())));
        self.entries_written += 1;
        let key = format!("entry-{}", self.entries_written);
        match (random.below(10), existing) {
            (0..=2, Some(key)) => {
                self.entries.remove(&key);
                self.pauses.remove(&key);
                "controls taken back"
            }
            (3, Some(key)) => {
                self.entries.entry(key.clone()).and_modify(|text| text.push_str("\nuntill: noon"));
                // A leader without saved state sees no pause of scale-up in such an entry.
                match self.pauses.get_mut(&key) {
                    Some(pause) if pause.scope != PauseScope::ScaleUp => pause.scope = PauseScope::ScaleDown,
                    _ => drop(self.pauses.remove(&key)),
                }
                "entries made malformed"
            }
            (4..=6, _) if !nodes.is_empty() => {
                self.entries.insert(key, format!("drain: {}", random.pick(&nodes)));
                "drains asked for"
            }
            (7, _) => {
                self.entries.insert(key, format!("retry: {group}\nrelearn: {}", random.chance(30)));
                "retries asked for"
            }
            _ => {
                let until =
                    random.maybe_pick(60, &[60, 180]).map(|seconds| Time::from_seconds(now.seconds() + seconds));
                let pause = Pause {
                    scope: random.pick(&PauseScope::ALL),
                    group: random.chance(50).then_some(group),
                    holds: now + PAUSE_NOTICED..until.unwrap_or(Time::NEVER),
                };
                let fields = [
                    Some(format!("pause: {}", pause.scope.name())),
                    pause.group.as_ref().map(|group| format!("group: {group}")),
                    until.map(|until| format!("until: {until}")),
                ];
                self.entries.insert(key.clone(), Vec::from_iter(fields.into_iter().flatten()).join("\n"));
                self.pauses.insert(key, pause);
                "pauses asked for"
            }
        }
    }

    /// Writes the one reservation, in place of any earlier one.
    pub fn reserve(&mut self, text: String) {
        self.entries.insert("reservation".into(), text);
    }

    pub fn take_everything_back(&mut self) {
        self.entries.clear();
        self.pauses.clear();
    }

    pub fn config_map(&self) -> Object {
        controls(&Vec::from_iter(self.entries.iter().map(|(key, text)| (key.as_str(), text.as_str()))))
    }

    /// Checks a call before it is carried out.
    pub fn check(&mut self, action: &Action, features: &Features, world: &World) -> Result<(), Violation> {
        let disrupted_node = match action {
            Action::EditNode { node, edit: NodeEdit::Mark { .. } } => {
                self.half_drained.remove(node);
                Some(node)
            }
            Action::Evict { node, .. } => Some(node),
            Action::EditSurgePod { pod, edit: SurgeEdit::Join } => {
                let model = &world.kube.model;
                model.pod(pod.uid).and_then(|pod| model.pod(pod.replaces()?)?.node())
            }
            _ => None,
        };
        let is_stopped = |node: &Name| is_voluntary(node, features, world) && !self.half_drained.contains(node);
        let needs = match action {
            Action::SetDesired { group, desired, .. } => {
                let cloud = &world.cloud.groups[group];
                let lowers = (*desired < cloud.spec.size).then_some((PauseScope::ScaleDown, group));
                (*desired > cloud.spec.size.max(cloud.filled())).then_some((PauseScope::ScaleUp, group)).or(lowers)
            }
            Action::Terminate { group, instance, .. } => {
                let mut servers = world.cloud.groups[group].active();
                let is_stopped = servers.any(|server| server.instance.id == *instance && is_stopped(&server.node));
                is_stopped.then_some((PauseScope::ScaleDown, group))
            }
            _ => disrupted_node
                .filter(|node| is_stopped(node))
                .and_then(|node| Some((PauseScope::ScaleDown, &world.kube.nodes.get(node)?.group))),
        };
        let is_paused = needs.is_some_and(|(scope, group)| {
            self.pauses.values().any(|pause| {
                pause.scope.covers(scope)
                    && pause.group.as_ref().is_none_or(|paused| paused == group)
                    && pause.holds.contains(&world.now())
            })
        });
        Invariant::PausesAreObeyed.violated_by(is_paused.then_some(action), world)
    }

    /// Takes note that the API server has accepted an eviction from the node.
    pub fn on_evicted(&mut self, node: &Name) {
        self.half_drained.insert(node.clone());
    }
}
