use super::FilterFailure;
use super::filter_failure::Shortage;
use crate::model::Resources;

pub(super) fn check(requests: &Resources, free: &Resources) -> Result<(), FilterFailure> {
    if free.holds(requests) {
        return Ok(());
    }
    let wanted =
        requests.iter().map(|(resource, requested)| Shortage { free: free.get(&resource), resource, requested });
    Err(FilterFailure::Insufficient(wanted.filter(|shortage| shortage.requested > shortage.free).collect()))
}
