//! The state that a planner saves for the next leader. Losing it costs only relearning and restarted timers.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Name, Time};
use crate::planner::Planner;
use crate::planner::ahead::{SavedForecast, SavedSignals};
use crate::planner::controls;
use crate::planner::drainability::FailedSurges;
use crate::planner::groups::{MAX_TIMER_GAP, SavedGroup, clamp_timers, none_if_damaged};
use crate::planner::interruptions::Warning;
use crate::planner::removal::EvictionLog;
use crate::planner::scale_down::SavedScaleDown;
use crate::planner::scale_up::SavedHints;
use crate::planner::spot_risk::SpotRisks;

const VERSION: u32 = 1;
/// The saved state shares a ConfigMap, which holds 1 MiB, with the status.
const MAX_STATE_BYTES: usize = 384 * 1024;
/// Clocks may differ by this much. A state from further in the future was saved by a clock that cannot be trusted.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(60);

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SavedState {
    version: u32,
    saved_at: Time,
    groups: BTreeMap<Name, SavedGroup>,
    unneeded_since: BTreeMap<Name, Time>,
    #[serde(skip_serializing_if = "SavedScaleDown::is_empty")]
    scale_down: SavedScaleDown,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "none_if_damaged")]
    #[serde(rename = "promises")]
    hints: Option<SavedHints>,
    #[serde(skip_serializing_if = "EvictionLog::is_empty")]
    evictions: EvictionLog,
    /// The key is the instance id.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    interruptions: BTreeMap<Name, Warning>,
    /// The key is that of the entry in the ConfigMap of controls.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "none_if_damaged")]
    controls: Option<BTreeMap<Name, controls::Entry>>,
    #[serde(skip_serializing_if = "FailedSurges::is_empty")]
    failed_surges: FailedSurges,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "none_if_damaged")]
    signals: Option<SavedSignals>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "none_if_damaged")]
    forecast: Option<SavedForecast>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "none_if_damaged")]
    spot_risks: Option<SpotRisks>,
}

impl SavedState {
    /// Drops a part of what is easiest to do without. Returns false if only the last writes to the groups, and what
    /// has a limit of its own, are left. `has_nodes` says whether a group has nodes, from which its shape can be
    /// learned again.
    fn shrink(&mut self, has_nodes: impl Fn(&Name) -> bool) -> bool {
        if self.hints.take().is_some() || self.scale_down.drop_progress() {
            return true;
        }
        if self.groups.values().any(|group| group.learned.is_some()) {
            self.drop_a_quarter_of_the_shapes(has_nodes);
        } else if !self.unneeded_since.is_empty() {
            halve(&mut self.unneeded_since);
        } else if !self.scale_down.is_empty() {
            self.scale_down = SavedScaleDown::default();
        } else if self.spot_risks.is_some() {
            self.spot_risks = None;
        } else if self.groups.values().any(|group| *group != group.last_writes()) {
            let with_more = self.groups.values_mut().filter(|group| **group != group.last_writes());
            for group in with_more.step_by(2) {
                *group = group.last_writes();
            }
        } else if !self.interruptions.is_empty() {
            halve(&mut self.interruptions);
        } else {
            return false;
        }
        self.groups.retain(|_, group| *group != SavedGroup::default());
        true
    }

    /// The shapes of missing groups go first, and then those that can be learned again.
    fn drop_a_quarter_of_the_shapes(&mut self, has_nodes: impl Fn(&Name) -> bool) {
        let mut with_shapes = Vec::from_iter(self.groups.iter_mut().filter(|(_, group)| group.learned.is_some()));
        with_shapes.sort_by_key(|(name, group)| (group.missing_since.is_some(), has_nodes(name)));
        let kept = with_shapes.len() * 3 / 4;
        for (_, group) in &mut with_shapes[kept..] {
            group.learned = None;
        }
    }
}

/// Drops every other entry, starting with the first.
fn halve<T>(map: &mut BTreeMap<Name, T>) {
    *map = std::mem::take(map).into_iter().skip(1).step_by(2).collect();
}

/// Why a saved state could not be restored.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("it is damaged: {0}")]
    Damaged(#[from] serde_json::Error),
    #[error("it has format version {0}, and this release reads version {VERSION}")]
    UnknownVersion(u32),
}

/// The version is read first and alone, since the rest of another version may not parse.
fn parse(text: &str) -> Result<SavedState, RestoreError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = serde_json::from_str(text)?;
    if version != VERSION {
        return Err(RestoreError::UnknownVersion(version));
    }
    Ok(serde_json::from_str(text)?)
}

impl Planner {
    /// Returns the state to save, as JSON. It is `None` until the groups have been read, and if even the last writes
    /// to them do not fit.
    pub fn saved_state(&self, now: Time) -> Option<String> {
        self.groups.last_listed()?;
        let listed = self.groups.all.iter().map(|group| (group.name.clone(), group.save()));
        let groups = listed.chain(self.groups.remembered.clone());
        let mut state = SavedState {
            version: VERSION,
            saved_at: now,
            groups: groups.filter(|(_, group)| *group != SavedGroup::default()).collect(),
            unneeded_since: self.scale_down.nodes.save_unneeded(),
            scale_down: self.scale_down.save(),
            hints: self.hints.save(),
            evictions: self.removals.evictions.clone(),
            interruptions: self.interruptions.warnings.clone(),
            controls: Some(self.controls.save()).filter(|entries| !entries.is_empty()),
            failed_surges: self.removals.failed_surges.clone(),
            signals: Some(self.ahead.signals.save()).filter(|signals| !signals.is_empty()),
            forecast: self.settings.ahead.forecast.then(|| self.ahead.forecast.save(self.ahead.boot_time)),
            spot_risks: self.settings.ahead.spot_risk.then(|| self.spot_risks.clone()),
        };
        let has_nodes = |name: &Name| self.groups.position(name).is_ok_and(|index| self.groups.all[index].filled > 0);
        loop {
            let text = serde_json::to_string(&state).ok()?;
            if text.len() <= MAX_STATE_BYTES {
                return Some(text);
            }
            if !state.shrink(has_nodes) {
                return None;
            }
        }
    }

    /// Restores the state that a previous leader saved with [`Self::saved_state`]. It must come before the first poll.
    pub fn restore(&mut self, text: &str, now: Time) -> Result<(), RestoreError> {
        let mut state = parse(text)?;
        let is_recent = (now - MAX_TIMER_GAP..=now + MAX_CLOCK_SKEW).contains(&state.saved_at);

        self.scale_down.restore(state.scale_down, is_recent, &self.settings, now);
        if is_recent {
            clamp_timers(&mut state.unneeded_since, now);
            self.scale_down.nodes.restore_unneeded(state.unneeded_since);
        }

        let hints = if self.follows_a_controller() { state.hints } else { None };
        self.hints = hints.unwrap_or_default().into();

        for group in state.groups.values_mut() {
            if !is_recent {
                group.drop_timers();
            }
            group.clamp_times(&self.settings, now);
        }
        self.groups.remembered = state.groups;

        state.evictions.limit_to(now);
        self.removals.evictions = state.evictions;
        state.failed_surges.keep_within_bounds(now);
        self.removals.failed_surges = state.failed_surges;
        self.controls.restore(state.controls.unwrap_or_default());
        self.ahead.signals.restore(&state.signals.unwrap_or_default(), now);
        self.ahead.boot_time = self.ahead.forecast.restore(state.forecast.unwrap_or_default());
        self.spot_risks = state.spot_risks.unwrap_or_default().restored(now);

        if self.settings.reads_interruptions {
            for warning in state.interruptions.values_mut() {
                warning.limit_to(now);
            }
            self.interruptions.warnings = state.interruptions;
        }
        Ok(())
    }
}
