//! Tracks how far the groups and the cluster may shrink, and from which zones.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::eligibility::Candidate;
use crate::planner::groups::Group;
use crate::planner::headroom::Headroom;
use crate::planner::limits::Totals;
use crate::planner::safeguard::Safeguard;
use crate::planner::supply::Supply;
use crate::planner::types::UnremovableReason;

/// What would be left of the cluster after the removals counted so far. A simulation works on a clone.
#[derive(Clone)]
pub(super) struct ScaleDownLimits<'a> {
    groups: &'a [Group],
    totals: Totals<'a>,
    pub headroom: Headroom,
    /// The capacity units that are staying, by group.
    sizes: Vec<u32>,
    /// The zones of each group. They are counted only if the group has several, or the cloud rebalances them.
    zones: Vec<BTreeMap<&'a str, Zone>>,
}

/// A group's capacity units in one zone.
#[derive(Clone, Copy)]
struct Zone {
    present: u32,
    staying: u32,
}

impl<'a> ScaleDownLimits<'a> {
    /// The caller must still [`Self::release`] the instances of the nodes that are being removed.
    pub fn new(groups: &'a [Group], supply: &Supply<'a>, headroom: Headroom) -> Self {
        let zones = |group: &'a Group| {
            let several = group.cloud.template.as_ref().is_some_and(|template| template.zones.len() > 1);
            let counts = if several || group.cloud.rebalances_zones { group.zone_counts() } else { BTreeMap::new() };
            counts.into_iter().map(|(zone, units)| (zone, Zone { present: units, staying: units })).collect()
        };
        Self {
            groups,
            totals: supply.staying.clone(),
            headroom,
            sizes: groups.iter().map(|group| group.filled).collect(),
            zones: groups.iter().map(zones).collect(),
        }
    }

    /// Checks that the minima and the headroom hold without the node.
    pub fn check(&self, candidate: &Candidate) -> Result<(), UnremovableReason> {
        self.check_minima(candidate)?;
        self.headroom.check_without(&[candidate.load], &[])
    }

    /// Whether the minima and zones let all of these nodes go. Headroom is not checked, as their replacements may make
    /// up for it.
    pub fn allow_removing_all(&self, candidates: &[&Candidate]) -> bool {
        let mut left = Cow::Borrowed(self);
        candidates.iter().enumerate().all(|(index, candidate)| {
            if let Some(previous) = index.checked_sub(1) {
                left.to_mut().take(candidates[previous]);
            }
            let is_even = !self.groups[candidate.group].cloud.rebalances_zones || left.keeps_zones_even(candidate);
            is_even && left.check_minima(candidate).is_ok()
        })
    }

    fn check_minima(&self, candidate: &Candidate) -> Result<(), UnremovableReason> {
        let group = &self.groups[candidate.group];
        let instance = &group.cloud.instances[candidate.member.instance];
        if group.units_above_minimum(self.sizes[candidate.group]) < instance.weight {
            return Err(UnremovableReason::GroupAtMinimum);
        }
        if group.is_too_heavy_to_remove(instance) {
            return Err(UnremovableReason::GroupOverMaximum);
        }
        self.totals
            .resource_below_minimum_without(&candidate.member.node)
            .map_or(Ok(()), |resource| Err(UnremovableReason::ResourceMinimum(resource)))
    }

    /// Whether the node is in one of its group's fullest zones, once all counted removals have ended.
    pub fn keeps_zones_even(&self, candidate: &Candidate) -> bool {
        self.is_in_fullest_zone(candidate, |other| other.staying)
    }

    /// Whether the node is in a fullest zone even if every removal in another zone should fail or lag.
    pub fn surely_keeps_zones_even(&self, candidate: &Candidate) -> bool {
        self.is_in_fullest_zone(candidate, |other| other.present)
    }

    /// Counts the node as removed.
    pub fn take(&mut self, candidate: &Candidate) {
        self.totals.subtract(&candidate.member.node);
        self.headroom.remove(&candidate.load);
        self.release(candidate.group, candidate.member.instance);
    }

    /// Subtracts an instance from its group and zone only, and not from the cluster's totals or the headroom.
    pub fn release(&mut self, group: usize, instance: usize) {
        let instance = &self.groups[group].cloud.instances[instance];
        self.sizes[group] = self.sizes[group].saturating_sub(instance.weight);
        if let Some(zone) = self.zones[group].get_mut(instance.zone.as_str()) {
            zone.staying = zone.staying.saturating_sub(instance.weight);
        }
    }

    fn is_in_fullest_zone(&self, candidate: &Candidate, size: impl Fn(&Zone) -> u32) -> bool {
        let zones = &self.zones[candidate.group];
        let name = self.groups[candidate.group].cloud.instances[candidate.member.instance].zone.as_str();
        zones.get(name).is_none_or(|own| zones.iter().all(|(other, zone)| *other == name || size(zone) <= own.staying))
            || !Safeguard::KeepZonesEven.holds()
    }
}
