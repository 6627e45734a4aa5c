//! Decides whether an instance may be terminated now, and whether the call lowers the desired size.
//!
//! The decision is a pure function. [`terminate`](super::terminate) gathers its facts and carries it out.

use super::minimum::units_below;
use crate::planner::safeguard::Safeguard;

/// What the choice depends on. Sizes and weights are in capacity units.
#[derive(Clone, Copy, Debug)]
pub(super) struct TerminationFacts {
    /// The weight of the instance to terminate.
    pub weight: u32,
    /// The weight of the group's lightest active instance.
    pub lightest_weight: u32,
    /// The desired size, if the terminations that are in doubt have landed.
    pub desired: u32,
    /// The capacity of the active instances, if the terminations that are in doubt have landed.
    pub filled: u32,
    /// The capacity that must be left. It is zero if the caller ignores the group's minimum.
    pub min: u32,
    /// The cloud refuses a decrement that takes the desired size below this.
    pub cloud_min: u32,
    /// A resize or a termination has had no answer, and may yet land.
    pub has_write_in_doubt: bool,
    pub awaits_launches: bool,
    /// The group rebalances its zones or has mixed weights, so a launch can change what is safe.
    pub launches_matter: bool,
    /// The cloud would even the zones out again by terminating another instance.
    pub leaves_zones_uneven: bool,
    /// The group is over its desired size, and the size can be raised to what is there.
    pub can_claim_overshoot: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TerminationChoice {
    /// Terminate the instance, and lower the desired size by its weight.
    WithDecrement,
    /// Terminate the instance, and leave the desired size. The cloud replaces whatever capacity is then lacking.
    WithoutDecrement,
    /// Wait for a read that shows the outcome of what is under way.
    AwaitRead,
    /// First raise the desired size to the capacity that is there.
    ClaimOvershoot,
    AtMinimum,
    Uneven,
}

pub(super) fn choose(facts: TerminationFacts) -> TerminationChoice {
    let TerminationFacts { weight, desired, filled, min, .. } = facts;
    let left = filled.saturating_sub(weight);
    if units_below(min, left) > 0 {
        return TerminationChoice::AtMinimum;
    }

    // Which zone is fullest, and what a decrement leaves, is known only once what is under way has shown.
    let is_changing = facts.has_write_in_doubt || facts.awaits_launches;
    let overshoot = filled.saturating_sub(desired);
    if (facts.launches_matter && is_changing) || (facts.has_write_in_doubt && overshoot > 0) {
        return TerminationChoice::AwaitRead;
    }
    if facts.leaves_zones_uneven {
        return TerminationChoice::Uneven;
    }

    // A heavy instance can overshoot the desired size. Taking its weight off that would cost a lighter one too.
    let would_be_replaced = left < desired;
    if would_be_replaced && facts.can_claim_overshoot {
        return TerminationChoice::ClaimOvershoot;
    }

    let decrement_costs_another = !would_be_replaced || facts.lightest_weight <= overshoot;
    if decrement_costs_another && Safeguard::NoDecrementOverSize.holds() {
        return TerminationChoice::WithoutDecrement;
    }
    if desired >= weight + min.max(facts.cloud_min) {
        TerminationChoice::WithDecrement
    } else if min > 0 && !decrement_costs_another {
        TerminationChoice::AtMinimum
    } else {
        TerminationChoice::WithoutDecrement
    }
}

#[cfg(test)]
mod tests {
    use super::TerminationChoice::{AtMinimum, AwaitRead, ClaimOvershoot, Uneven, WithDecrement, WithoutDecrement};
    use super::{TerminationFacts as Facts, choose};

    #[test]
    fn the_choice_follows_from_the_groups_sizes_and_what_is_under_way() {
        let steady = Facts {
            weight: 1,
            lightest_weight: 1,
            desired: 3,
            filled: 3,
            min: 1,
            cloud_min: 1,
            has_write_in_doubt: false,
            awaits_launches: false,
            launches_matter: false,
            leaves_zones_uneven: false,
            can_claim_overshoot: false,
        };
        let launching = Facts { desired: 5, awaits_launches: true, ..steady };
        let in_doubt = Facts { has_write_in_doubt: true, ..steady };
        let heavy = Facts { weight: 4, desired: 6, filled: 7, launches_matter: true, ..steady };
        let table = [
            ("above the minimum", steady, WithDecrement),
            ("down to the minimum", Facts { min: 2, cloud_min: 2, ..steady }, WithDecrement),
            ("down to zero", Facts { desired: 1, filled: 1, min: 0, cloud_min: 0, ..steady }, WithDecrement),
            ("at the minimum", Facts { min: 3, ..steady }, AtMinimum),
            ("launches do not count towards the minimum", Facts { min: 3, ..launching }, AtMinimum),
            ("the minimum comes before a wait", Facts { min: 3, launches_matter: true, ..in_doubt }, AtMinimum),
            ("at the cloud's minimum", Facts { cloud_min: 3, ..steady }, AtMinimum),
            ("at the cloud's minimum, with none to keep", Facts { min: 0, cloud_min: 3, ..steady }, WithoutDecrement),
            ("launches that do not matter", launching, WithDecrement),
            ("launches that matter", Facts { launches_matter: true, ..launching }, AwaitRead),
            ("a write in doubt that does not matter", in_doubt, WithDecrement),
            ("a write in doubt that matters", Facts { launches_matter: true, ..in_doubt }, AwaitRead),
            ("a write in doubt while over the desired size", Facts { filled: 4, ..in_doubt }, AwaitRead),
            ("uneven zones", Facts { leaves_zones_uneven: true, ..steady }, Uneven),
            ("over by the instance", Facts { filled: 4, can_claim_overshoot: true, ..steady }, WithoutDecrement),
            ("an overshoot that can be claimed", Facts { can_claim_overshoot: true, ..heavy }, ClaimOvershoot),
            ("an overshoot that would cost a lighter instance", heavy, WithoutDecrement),
            ("an overshoot smaller than any instance", Facts { lightest_weight: 3, ..heavy }, WithDecrement),
        ];
        for (case, facts, expected) in table {
            assert_eq!(choose(facts), expected, "{case}");
        }
    }
}
