//! What the managed nodes cost, set against what pods request of them.

use crate::model::{Cluster, Node, Resources};
use crate::planner::census::Census;
use crate::planner::groups::Group;
use crate::planner::types::{PriceSource, Spend};

pub(super) fn total(cluster: &Cluster, groups: &[Group], census: &Census, sources: [PriceSource; 2]) -> Spend {
    let mut spend = Spend { sources, ..Spend::default() };
    for (group, members) in groups.iter().zip(&census.groups) {
        let prices = group.prices_by_position();
        let of_active = || group.active().map(|(position, _)| prices[position]);
        let cost: f64 = of_active().flatten().sum();
        spend.by_group.push(cost);
        spend.unpriced_instances += of_active().filter(Option::is_none).count();
        spend.unrequested += cost;
        for member in &members.members {
            let Some(price) = prices[member.instance] else { continue };
            let requested = &cluster.slots()[member.id].requested;
            spend.unrequested -= price * requested_share(&member.node, requested).clamp(0.0, 1.0);
            spend.requested = spend.requested.plus(requested.size());
        }
    }
    spend.unrequested = spend.unrequested.max(0.0);
    spend
}

/// A node with accelerators is measured by the most requested of them, and any other node by its CPU and memory.
fn requested_share(node: &Node, requested: &Resources) -> f64 {
    let shares = node.accelerators().map(|(name, count)| requested.get(name) as f64 / count as f64);
    match shares.reduce(f64::max) {
        Some(share) => share,
        None => requested.size().work() / node.allocatable.size().work().max(f64::MIN_POSITIVE),
    }
}
