//! Sorts pending pods into sets that get the same explanation, so that a thousand replicas are explained once.

use std::mem::discriminant;

use super::Explainer;
use crate::model::{HashMap, Pod, address};
use crate::planner::{NoScaleUpInfo, PlannedPlacement};

/// Pending pods that differ in nothing that an explanation reads, other than the existing node that each fits.
pub(super) struct EquivalentPods<'a> {
    /// There is at least one, and they are in name order.
    pub pods: Vec<&'a Pod>,
    pub no_scale_up: Option<&'a NoScaleUpInfo>,
}

impl<'a> Explainer<'a> {
    pub(super) fn equivalent_pods(self, mut pods: Vec<&'a Pod>) -> Vec<EquivalentPods<'a>> {
        let no_scale_ups = &self.report.no_scale_ups;
        let entries = no_scale_ups.iter().enumerate();
        let entry_by_pod =
            HashMap::from_iter(entries.flat_map(|(index, entry)| entry.pods.iter().map(move |pod| (pod.uid, index))));
        pods.sort_by_cached_key(|pod| pod.key());
        let mut sets = Vec::new();
        let mut set_by_key = HashMap::default();
        for pod in pods {
            let entry = entry_by_pod.get(&pod.uid).copied();
            let planned = self.report.dry_run.placements.get(&pod.uid).map(|placement| match placement {
                PlannedPlacement::Node(_) => (discriminant(placement), None),
                PlannedPlacement::Upcoming(group) | PlannedPlacement::New(group) => {
                    (discriminant(placement), Some(group))
                }
            });
            // Each pod's volumes may be in a zone of their own.
            let volumes = (!pod.claims.is_empty()).then_some(pod.uid);
            let key =
                (address(&pod.needs), address(&pod.traits), discriminant(&pod.placement), entry, planned, volumes);
            let index = *set_by_key.entry(key).or_insert_with(|| {
                sets.push(EquivalentPods { pods: Vec::new(), no_scale_up: entry.map(|index| &no_scale_ups[index]) });
                sets.len() - 1
            });
            sets[index].pods.push(pod);
        }
        sets
    }
}
