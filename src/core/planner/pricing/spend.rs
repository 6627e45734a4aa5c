//! What the managed nodes cost, set against what pods request of them.

use crate::model::Cluster;
use crate::planner::census::Census;
use crate::planner::groups::Group;
use crate::planner::types::{PriceSource, Spend};

pub(super) fn reckon(cluster: &Cluster, groups: &[Group], census: &Census, sources: [PriceSource; 2]) -> Spend {
    let mut spend = Spend { sources, ..Spend::default() };
    for (group, members) in groups.iter().zip(&census.groups) {
        let prices = || group.active().map(|(_, instance)| group.price_of(instance));
        let cost: f64 = prices().flatten().sum();
        spend.by_group.push(cost);
        spend.unpriced_instances += prices().filter(Option::is_none).count();
        spend.unrequested += cost;
        for member in &members.members {
            let Some(price) = group.price_of(&group.cloud.instances[member.instance]) else { continue };
            let (requested, offered) = (&cluster.slots()[member.id].requested, &member.node.allocatable);
            let shares = member.node.accelerators().map(|(name, count)| requested.get(name) as f64 / count as f64);
            let used = match shares.reduce(f64::max) {
                Some(share) => share,
                None => requested.size().work() / offered.size().work().max(f64::MIN_POSITIVE),
            };
            spend.unrequested -= price * used.clamp(0.0, 1.0);
            spend.requested = spend.requested.plus(requested.size());
        }
    }
    spend.unrequested = spend.unrequested.max(0.0);
    spend
}
