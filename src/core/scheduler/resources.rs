use super::Misfit;
use super::misfit::Shortage;
use crate::model::Resources;

pub(super) fn check(requests: &Resources, free: &Resources) -> Result<(), Misfit> {
    if free.holds(requests) {
        return Ok(());
    }
    let wanted =
        requests.iter().map(|(resource, requested)| Shortage { free: free.get(&resource), resource, requested });
    Err(Misfit::Insufficient(wanted.filter(|shortage| shortage.requested > shortage.free).collect()))
}
