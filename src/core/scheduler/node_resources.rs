//! Mirrors the filter of kube-scheduler's NodeResourcesFit plugin: a node must have room for a pod's requests.

use super::FilterFailure;
use super::filter_failure::Shortage;
use crate::model::Resources;

pub(super) fn check(requests: &Resources, free: &Resources) -> Result<(), FilterFailure> {
    if free.holds(requests) {
        return Ok(());
    }
    let shortages = requests
        .iter()
        .map(|(resource, requested)| Shortage { free: free.get(&resource), resource, requested })
        .filter(|shortage| shortage.requested > shortage.free);
    Err(FilterFailure::Insufficient(shortages.collect()))
}
