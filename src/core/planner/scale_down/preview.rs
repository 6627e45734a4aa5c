//! What a dry run's scale-down would do, now and later. Each stage records its own decisions here as it makes them.

use std::collections::BTreeMap;

use crate::model::Name;
use crate::planner::types::{PlannedRemoval, UnremovableReason};

/// The removals and scale-ups that a dry run reports, including those that have to wait.
#[derive(Clone, Default)]
pub(in crate::planner) struct ScaleDownPreview {
    pub removals: BTreeMap<Name, PlannedRemoval>,
    pub later_scale_ups: Vec<LaterScaleUp>,
}

/// The new nodes that a consolidation will order once it begins.
#[derive(Clone)]
pub(in crate::planner) struct LaterScaleUp {
    /// The group's index.
    pub group: usize,
    pub nodes: usize,
    pub units: u32,
    pub waits_for: UnremovableReason,
}

impl ScaleDownPreview {
    /// A node can be up for removal twice, such as for its age and for being unneeded. What begins now prevails, and
    /// otherwise what saves money.
    pub(super) fn add(&mut self, removal: PlannedRemoval) {
        let rank = |removal: &PlannedRemoval| (removal.waits_for.is_none(), removal.saving_per_hour != Some(0.0));
        if self.removals.get(&removal.node).is_none_or(|known| rank(known) < rank(&removal)) {
            self.removals.insert(removal.node.clone(), removal);
        }
    }
}
