//! What the managed nodes cost, set against what pods request of them.

use crate::model::{Cluster, Node, Resources};
use crate::planner::census::Census;
use crate::planner::groups::Group;
use crate::planner::types::{PriceSource, Spend};

pub(super) fn total(cluster: &Cluster, groups: &[Group], census: &Census, sources: [PriceSource; 2]) -> Spend {
    let mut spend = Spend { sources, ..Spend::default() };
    for (group, members) in groups.iter().zip(&census.groups) {
        let costs = group.costs_by_position();
        let (mut total, mut on_spot) = (0.0, 0.0);
        for (position, _) in group.active() {
            let Some(cost) = costs[position] else {
                spend.unpriced_instances += 1;
                continue;
            };
            total += cost.price;
            on_spot += cost.spot_part;
            spend.saved_by_spot += cost.saved_by_spot;
            spend.saved_by_discounts += cost.saved_by_discounts;
        }
        spend.by_group.push(total);
        spend.on_spot_by_group.push(on_spot);
        spend.unrequested += total;
        for member in &members.members {
            let Some(price) = costs[member.instance].map(|cost| cost.price) else { continue };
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
