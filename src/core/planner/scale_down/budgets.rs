//! How much disruption the operator's budgets still allow.

use crate::planner::census::State;
use crate::planner::context::ScanContext;
use crate::planner::removal::Removals;
use crate::planner::safeguard::Safeguard;
use crate::planner::types::{RemovalReason, UnremovableReason};

/// What is left in one scan. `None` is no limit.
#[derive(Default)]
pub(super) struct DisruptionBudgets {
    /// In the order of [`RemovalReason::BUDGETED`].
    nodes: [Option<i64>; RemovalReason::BUDGETED.len()],
    evictions: Option<i64>,
}

impl DisruptionBudgets {
    pub fn new(ScanContext { cluster, census, settings, now, .. }: ScanContext, removals: &Removals) -> Self {
        let budgets = &settings.budgets;
        if budgets.rules.is_empty() && budgets.evictions_per_hour.is_none() || !Safeguard::KeepWithinBudgets.holds() {
            return Self::default();
        }
        let (mut started, mut leaving, mut unready) = (0, 0, 0);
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
            // Or broken nodes would be kept for being broken.
            Some(allowed - leaving - if reason == RemovalReason::Unready { 0 } else { unready })
        };
        let owed: usize = removals.draining(cluster).map(|node| cluster.evictions_to_empty(node)).sum();
        let made = i64::from(removals.evictions.in_the_last_hour(now));
        Self {
            nodes: RemovalReason::BUDGETED.map(left),
            evictions: budgets.evictions_per_hour.map(|most| i64::from(most) - made - owed as i64),
        }
    }

    pub fn check(&self, reason: RemovalReason, nodes: usize, evictions: usize) -> Result<(), UnremovableReason> {
        let budgeted = if reason == RemovalReason::Consolidated { RemovalReason::Underutilized } else { reason };
        let Some(at) = RemovalReason::BUDGETED.iter().position(|known| *known == budgeted) else { return Ok(()) };
        if self.nodes[at].is_some_and(|left| left < nodes as i64) {
            Err(UnremovableReason::DisruptionBudget(budgeted))
        } else if evictions > 0 && self.evictions.is_some_and(|left| left < evictions as i64) {
            Err(UnremovableReason::EvictionCap { evictions })
        } else {
            Ok(())
        }
    }

    pub fn take(&mut self, evictions: usize) {
        self.nodes.iter_mut().flatten().for_each(|left| *left -= 1);
        self.evictions.iter_mut().for_each(|left| *left -= evictions as i64);
    }
}
