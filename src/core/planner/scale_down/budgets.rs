//! Tracks how many more nodes and evictions the operator's disruption budgets allow.

use crate::planner::census::State;
use crate::planner::context::ScanContext;
use crate::planner::removal::Removals;
use crate::planner::safeguard::Safeguard;
use crate::planner::types::{RemovalReason, UnremovableReason};

/// What is left of the budgets in one scan. `None` means that there is no limit.
#[derive(Default)]
pub(super) struct DisruptionBudgets {
    /// The nodes that may still go for each reason, in the order of [`RemovalReason::BUDGETED`].
    nodes: [Option<i64>; RemovalReason::BUDGETED.len()],
    evictions: Option<i64>,
}

impl DisruptionBudgets {
    pub fn new(ScanContext { cluster, census, settings, now, .. }: ScanContext, removals: &Removals) -> Self {
        let budgets = &settings.budgets;
        let has_no_budgets = budgets.rules.is_empty() && budgets.evictions_per_hour.is_none();
        if has_no_budgets || !Safeguard::KeepWithinBudgets.holds() {
            return Self::default();
        }
        let mut started = 0;
        let mut leaving = 0;
        let mut unready = 0;
        for (id, node) in cluster.nodes() {
            match census.nodes[id] {
                _ if removals.involve(&node.name) => leaving += 1,
                Some((State::BeingDeleted, None)) => leaving += 1,
                Some((State::Unready | State::LacksDevices, Some(_))) => unready += 1,
                _ => {}
            }
            started += i32::from(matches!(census.nodes[id], Some((state, Some(_))) if state != State::Starting));
        }
        let in_force: Vec<_> =
            budgets.rules.iter().filter(|rule| rule.window.as_ref().is_none_or(|window| window.is_open(now))).collect();
        let left = |reason| {
            let rules = in_force.iter().filter(|rule| rule.reasons.is_empty() || rule.reasons.contains(&reason));
            let allowed = rules.map(|rule| rule.nodes.of(started.into()).ceil() as i64).min()?;
            // Unready nodes do not count against their own removal, or they would be kept for being broken.
            Some(allowed - leaving - if reason == RemovalReason::Unready { 0 } else { unready })
        };
        let pending_evictions: usize = removals.draining(cluster).map(|node| cluster.evictions_to_empty(node)).sum();
        let recent_evictions = i64::from(removals.evictions.in_the_last_hour(now));
        Self {
            nodes: RemovalReason::BUDGETED.map(left),
            evictions: budgets
                .evictions_per_hour
                .map(|max| i64::from(max) - recent_evictions - pending_evictions as i64),
        }
    }

    /// Checks that the budgets allow so many more nodes to go for this reason, with so many evictions.
    pub fn check(&self, reason: RemovalReason, nodes: usize, evictions: usize) -> Result<(), UnremovableReason> {
        let budgeted = if reason == RemovalReason::Consolidated { RemovalReason::Underutilized } else { reason };
        let Some(index) = RemovalReason::BUDGETED.iter().position(|known| *known == budgeted) else { return Ok(()) };
        if self.nodes[index].is_some_and(|left| left < nodes as i64) {
            Err(UnremovableReason::DisruptionBudget(budgeted))
        } else if evictions > 0 && self.evictions.is_some_and(|left| left < evictions as i64) {
            Err(UnremovableReason::EvictionCap { evictions })
        } else {
            Ok(())
        }
    }

    /// Counts one node and its evictions against every budget.
    pub fn take(&mut self, evictions: usize) {
        self.nodes.iter_mut().flatten().for_each(|left| *left -= 1);
        if let Some(left) = &mut self.evictions {
            *left -= evictions as i64;
        }
    }
}
