//! Scale-down's part of the saved state.
//!
//! A new controller restores only what was learned from futile drains, and finds its own moves. The rest is there for
//! the read-only commands, which stand in for the running controller and so must know what it is in the middle of.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::ScaleDown;
use super::drain_penalties::SavedDrainPenalty;
use super::moves::Move;
use super::node_states::{Postponement, Stage, Unremovable};
use super::scan_state::{RemovalStart, removal_info};
use crate::model::{Cluster, Name, Time};
use crate::planner::census::Census;
use crate::planner::drainability::FutileDrains;
use crate::planner::groups::Group;
use crate::planner::removal::Removals;
use crate::planner::settings::PlannerSettings;
use crate::planner::types::{RemovalReason, UnremovableReason};

/// Only so many unremovable nodes are saved. The status is rewritten every few seconds, and a large cluster may have
/// thousands of them.
const MAX_UNREMOVABLE_NODES: usize = 500;

/// The serialised form of [`ScaleDown`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::planner) struct SavedScaleDown {
    #[serde(skip_serializing_if = "FutileDrains::is_empty")]
    futile_drains: FutileDrains,
    /// This holds a [`Progress`]. It is parsed separately, so that the rest of the state survives if it is unreadable.
    #[serde(skip_serializing_if = "Option::is_none")]
    progress: Option<Box<RawValue>>,
}

/// The work that the controller is in the middle of. The maps are keyed by node, except for the `last_*` ones, which
/// are keyed by group.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Progress {
    started: BTreeMap<Name, RemovalStart>,
    moves: Vec<Move>,
    #[serde(rename = "resting")]
    postponed: BTreeMap<Name, Postponement>,
    unremovable_until: BTreeMap<Name, Time>,
    #[serde(rename = "idleSince")]
    held_for_move: BTreeMap<Name, Time>,
    last_started: BTreeMap<Name, Time>,
    last_failed: BTreeMap<Name, Time>,
    #[serde(rename = "regrets")]
    drain_penalties: Vec<SavedDrainPenalty>,
    worthwhile_since: BTreeMap<Name, Time>,
    last_search: Time,
    #[serde(rename = "earmarked")]
    nodes_to_reuse: BTreeSet<Name>,
}

impl SavedScaleDown {
    pub fn is_empty(&self) -> bool {
        self.futile_drains.is_empty() && self.progress.is_none()
    }

    /// Drops the work in progress, to shrink a state that is too large. Returns whether there was any.
    pub fn drop_progress(&mut self) -> bool {
        self.progress.take().is_some()
    }
}

fn to_map<'n, T>(by_node: impl Iterator<Item = (&'n Name, T)>) -> BTreeMap<Name, T> {
    by_node.map(|(node, value)| (node.clone(), value)).collect()
}

impl ScaleDown {
    pub fn save(&self) -> SavedScaleDown {
        let unremovable = self.nodes.select(|state| Some(state.unremovable.as_ref()?.until));
        let progress = Progress {
            started: to_map(self.nodes.select(|state| state.stage.removal())),
            moves: self.moves.all.clone(),
            postponed: to_map(self.nodes.select(|state| state.postponed.clone())),
            unremovable_until: to_map(unremovable.take(MAX_UNREMOVABLE_NODES)),
            held_for_move: to_map(self.nodes.select(|state| state.stage.held_since())),
            last_started: self.last_started.clone(),
            last_failed: self.last_failed.clone(),
            drain_penalties: self.drain_penalties.save(),
            worthwhile_since: to_map(self.nodes.select(|state| state.worth_consolidating_since)),
            last_search: self.consolidation.last_search,
            nodes_to_reuse: self.consolidation.nodes_to_reuse.clone(),
        };
        let text = if progress == Progress::default() { None } else { serde_json::value::to_raw_value(&progress).ok() };
        SavedScaleDown { futile_drains: self.futile_drains.clone(), progress: text }
    }

    /// The state `is_recent` if the controller that saved it may still be running.
    pub fn restore(&mut self, saved: SavedScaleDown, is_recent: bool, settings: &PlannerSettings, now: Time) {
        self.futile_drains = saved.futile_drains;
        self.futile_drains.keep_within_bounds(now);
        self.follows_a_controller = settings.dry_run && is_recent;
        if !self.follows_a_controller {
            return;
        }
        if let Some(progress) = saved.progress.and_then(|text| serde_json::from_str(text.get()).ok()) {
            self.restore_progress(progress, settings, now);
        }
    }

    fn restore_progress(&mut self, progress: Progress, settings: &PlannerSettings, now: Time) {
        // The command may have been given other flags than the controller has.
        let consolidates = settings.consolidation.is_some() && settings.scale_down.enabled;
        self.moves.all = progress.moves.into_iter().filter(|saved| consolidates || saved.kind.is_recycling()).collect();
        for (node, postponement) in progress.postponed {
            self.nodes.entry(&node).postponed = Some(postponement);
        }
        for (node, until) in progress.unremovable_until {
            let until = until.min(now + settings.scale_down.recheck_timeout);
            let reason = UnremovableReason::RecentlyUnremovable { until };
            self.nodes.entry(&node).unremovable = Some(Unremovable { until, reason });
        }
        let in_the_past =
            |times: BTreeMap<Name, Time>| BTreeMap::from_iter(times.into_iter().filter(|(_, time)| *time <= now));
        for (node, unneeded_since) in in_the_past(progress.held_for_move) {
            self.nodes.entry(&node).stage = Stage::HeldForMove { unneeded_since };
        }
        for (node, started) in progress.started {
            self.nodes.entry(&node).stage = Stage::Removing(started);
        }
        self.last_started = in_the_past(progress.last_started);
        self.last_failed = in_the_past(progress.last_failed);
        self.drain_penalties.restore(progress.drain_penalties);
        for (node, since) in in_the_past(progress.worthwhile_since) {
            self.nodes.entry(&node).worth_consolidating_since = Some(since);
        }
        self.consolidation.last_search = progress.last_search.min(now);
        self.consolidation.nodes_to_reuse = progress.nodes_to_reuse;
    }

    /// In a dry run, a node that Tideline has marked is being removed by the running controller. It counts against the
    /// limits, and its pods need room, as they do there.
    pub fn assume_removals(
        &self,
        cluster: &Cluster,
        groups: &[Group],
        census: &Census,
        removals: &mut Removals,
        now: Time,
    ) {
        for (group, census) in groups.iter().zip(&census.groups) {
            let marked = census.members.iter().filter(|member| member.node.removal_record.is_some());
            for member in marked.filter(|member| member.node.is_marked_for_removal()) {
                let started = self.nodes.stage(&member.node.name).removal().unwrap_or_else(|| RemovalStart {
                    reason: RemovalReason::Underutilized,
                    empty: cluster.pods_on(member.id).all(|pod| pod.belongs_to_node()),
                });
                if !removals.involve(&member.node.name) {
                    removals.start(removal_info(group, member, started), Vec::new(), now);
                }
            }
        }
    }
}
