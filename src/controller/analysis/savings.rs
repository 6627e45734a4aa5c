//! What removing nodes is saving: a removed node counts at its price until the cluster grows again by as much.

use std::time::Duration;

use tideline_core::model::Time;
use tideline_core::planner::{Purpose, RemovalReason};

/// After this long the cluster is taken to have its new size for good, and the removal no longer counts.
const MAX_AGE: Duration = Duration::from_hours(7 * 24);
/// A replacement whose old nodes have not gone by then was dropped, or never launched.
const MAX_WAIT_FOR_REMOVAL: Duration = Duration::from_hours(1);

/// Why a removal saves money.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SavingCause {
    ScaleDown,
    Consolidation,
}

/// An hourly amount since some time.
struct Amount {
    per_hour: f64,
    since: Time,
}

#[derive(Default)]
pub struct Savings {
    /// The removals that still count, oldest first.
    removals: Vec<(SavingCause, Amount)>,
    /// The replacement nodes that have been added, and that no removal has made up for yet.
    replacements: Vec<Amount>,
}

impl Savings {
    pub fn on_scaled_up(&mut self, purpose: Purpose, per_hour: f64, now: Time) {
        if purpose == Purpose::Replacement {
            self.replacements.push(Amount { per_hour, since: now });
        } else {
            offset(per_hour, self.removals.iter_mut().rev().map(|(_, removal)| removal));
        }
    }

    pub fn on_removed(&mut self, reason: RemovalReason, per_hour: f64, now: Time) {
        let per_hour = offset(per_hour, self.replacements.iter_mut());
        if reason.saves() {
            let cause =
                if reason == RemovalReason::Consolidated { SavingCause::Consolidation } else { SavingCause::ScaleDown };
            self.removals.push((cause, Amount { per_hour, since: now }));
        }
    }

    /// Forgets what no longer counts, and returns what is being saved an hour for this cause.
    pub fn per_hour(&mut self, cause: SavingCause, now: Time) -> f64 {
        self.removals.retain(|(_, removal)| removal.per_hour > 0.0 && now < removal.since + MAX_AGE);
        self.replacements.retain(|added| added.per_hour > 0.0 && now < added.since + MAX_WAIT_FOR_REMOVAL);
        self.removals.iter().filter(|(other, _)| *other == cause).map(|(_, removal)| removal.per_hour).sum()
    }
}

/// Takes `per_hour` off the amounts in turn, and returns what is left of it.
fn offset<'a>(mut per_hour: f64, amounts: impl Iterator<Item = &'a mut Amount>) -> f64 {
    for amount in amounts {
        let taken = amount.per_hour.min(per_hour);
        amount.per_hour -= taken;
        per_hour -= taken;
    }
    per_hour
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates(savings: &mut Savings, now: Time) -> [f64; 2] {
        [SavingCause::ScaleDown, SavingCause::Consolidation].map(|cause| savings.per_hour(cause, now))
    }

    #[test]
    fn a_removal_counts_until_the_cluster_grows_again_or_a_week_has_passed() {
        let (mut savings, now) = (Savings::default(), Time::default());
        savings.on_removed(RemovalReason::Empty, 2.0, now);
        savings.on_removed(RemovalReason::Consolidated, 1.0, now);
        assert_eq!(rates(&mut savings, now), [2.0, 1.0]);
        savings.on_scaled_up(Purpose::Pods, 1.5, now);
        assert_eq!(rates(&mut savings, now), [1.5, 0.0]);
        assert_eq!(rates(&mut savings, now + MAX_AGE), [0.0, 0.0]);
    }

    #[test]
    fn a_replacement_saves_only_the_difference_and_recycling_saves_nothing() {
        let (mut savings, now) = (Savings::default(), Time::default());
        savings.on_scaled_up(Purpose::Replacement, 1.5, now);
        savings.on_removed(RemovalReason::Consolidated, 1.0, now);
        savings.on_removed(RemovalReason::Consolidated, 1.0, now);
        savings.on_scaled_up(Purpose::Replacement, 1.0, now);
        savings.on_removed(RemovalReason::Expired, 3.0, now);
        assert_eq!(rates(&mut savings, now), [0.0, 0.5]);
    }
}
