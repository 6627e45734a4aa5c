//! Deciding without acting: whatever a scan sets in motion is taken back, and reported as its intent.

use std::collections::BTreeMap;

use super::{Action, Notice, Planner, PodRef, Purpose, Reason};
use crate::model::{HashMap, Name, Time, Uid};

/// What a scan would have done.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Intent {
    pub raises: Vec<Raise>,
    /// The removals and replacements that would have begun. Other unneeded nodes wait for their turn.
    pub removals: Vec<(Name, Reason)>,
    /// Where each pending pod was given room.
    pub seats: HashMap<Uid, Seat>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Raise {
    pub group: Name,
    pub from: u32,
    pub to: u32,
    pub nodes: usize,
    pub pods: Vec<PodRef>,
    pub purpose: Purpose,
    pub cost_per_hour: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Seat {
    Node(Name),
    /// These two name a group.
    Coming(Name),
    New(Name),
}

impl Planner {
    /// `timers` are those of the unneeded nodes before the scan.
    pub(super) fn withhold(&mut self, intent: &mut Intent, timers: BTreeMap<Name, Time>) {
        for group in &mut self.groups.all {
            let Some(order) = group.withdraw_order() else { continue };
            let (from, size) = (group.cloud.desired, group.target());
            intent.raises.push(Raise {
                group: group.name.clone(),
                from,
                to: (size + order.units).max(from),
                nodes: order.zones.len(),
                cost_per_hour: (size..size + order.units).map(|size| group.price_of_next_unit(size)).sum(),
                pods: order.pods,
                purpose: order.purpose,
            });
        }
        self.outbox.notices.retain(|notice| {
            match notice {
                Notice::RemovalStarted { removal, .. } => {
                    let since = timers.get(&removal.node).copied().unwrap_or(self.outbox.now);
                    self.scale_down.unneeded.insert(removal.node.clone(), since);
                    intent.removals.push((removal.node.clone(), removal.reason));
                }
                Notice::Recycling { node, reason } => intent.removals.push((node.clone(), *reason)),
                Notice::Consolidating { nodes, .. } => {
                    intent.removals.extend(nodes.iter().map(|node| (node.clone(), Reason::Consolidated)));
                }
                _ => return true,
            }
            false
        });
        (self.removals, self.promises) = Default::default();
        self.scale_down.forget_removals();
        // To see soon whether another autoscaler does the same.
        if !intent.raises.is_empty() {
            self.groups.list_soon();
        }
    }

    /// Makes the next poll a full scan.
    pub fn scan_again(&mut self) {
        self.schedule = super::schedule::Schedule::new(&self.settings);
        self.outbox.rescan = false;
    }
}

impl Action {
    pub(super) fn changes_nothing(&self) -> bool {
        matches!(
            self,
            Self::ReadGroups(_)
                | Self::ReadLaunchFailure { .. }
                | Self::ReadNode { .. }
                | Self::ListNodes
                | Self::ReadPrices { .. }
                | Self::ReadRefresh { .. }
                | Self::ReadTemplate { .. }
        )
    }
}
