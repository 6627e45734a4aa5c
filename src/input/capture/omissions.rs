//! Tells the user about kinds that no file holds, although other objects or the flags need them.
//!
//! A live cluster that lists none of a kind has none. A dump may simply have left the kind out.

use std::collections::BTreeSet;

use tideline_core::decode::Decoded;
use tideline_core::model::{Kind, Object, RESOURCES, Resource};
use tideline_core::planner::settings::PlannerSettings;

use super::contents::Capture;

/// The kinds that are read only when a flag asks for them.
const ASKED_FOR_BY_FLAGS: [Kind; 5] =
    [Kind::Priorities, Kind::NodeOverlay, Kind::ProvisioningRequest, Kind::CapacityBuffer, Kind::CapacityQuota];

/// The other kinds that a decision about this object depends on.
pub(super) fn kinds_needed_by(decoded: &Decoded) -> Vec<Kind> {
    let on_demand = RESOURCES.iter().filter(|resource| resource.on_demand).map(|resource| resource.kind);
    let mut kinds = Vec::from_iter(on_demand.filter(|kind| decoded.calls_for(*kind)));
    match &decoded.object {
        Some(Object::Pod(pod)) => {
            if pod.node().is_some() {
                kinds.push(Kind::PodDisruptionBudget);
            }
            if pod.needs.claims_devices {
                kinds.push(Kind::ResourceSlice);
            }
            if !pod.claims.is_empty() {
                kinds.extend([Kind::PersistentVolumeClaim, Kind::CsiNode]);
            }
        }
        Some(Object::Claim(claim)) if claim.volume.is_empty() => kinds.push(Kind::StorageClass),
        Some(Object::Claim(_)) => kinds.push(Kind::PersistentVolume),
        _ => {}
    }
    kinds
}

/// Returns one note for each kind that is needed and missing.
pub(super) fn notes(capture: &Capture, needed: &BTreeSet<Kind>, settings: &PlannerSettings) -> Vec<String> {
    let is_omitted = |kind: Kind| {
        let is_needed = needed.contains(&kind) || ASKED_FOR_BY_FLAGS.contains(&kind);
        is_needed && settings.watches(kind) && !capture.has_any(kind)
    };
    RESOURCES.iter().filter(|resource| is_omitted(resource.kind)).map(note).collect()
}

fn note(resource: &Resource) -> String {
    let consequence = match resource.kind {
        Kind::PodDisruptionBudget => "Tideline assumes that none blocks an eviction",
        Kind::PersistentVolumeClaim => "pods that have claims fit nowhere",
        Kind::PersistentVolume => "pods that have bound claims fit nowhere",
        Kind::Priorities => "the priority expander keeps every option",
        kind if ASKED_FOR_BY_FLAGS.contains(&kind) => "the flag that turns them on has no effect",
        _ => resource.loss_if_denied.unwrap_or("the cluster is taken to have none"),
    };
    format!("no file has {}, so {consequence}; if the cluster has any, dump them too", resource.plural)
}
