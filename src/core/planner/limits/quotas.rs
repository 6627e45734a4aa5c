//! CapacityQuotas: limits on the nodes that a selector picks.

use std::collections::BTreeMap;

use serde_json::{Map, json};

use crate::model::{Cluster, Key, Kind, Name, Node, Quota, Skip};
use crate::planner::types::{Condition, NoScaleUpReason, Status};
use crate::scheduler::FilterFailure;

#[derive(Clone)]
pub(in crate::planner) struct QuotaUsage<'a> {
    quotas: &'a BTreeMap<Key, Quota>,
    /// For each limit of each quota, in order.
    used: Vec<i64>,
    /// The quotas have never been listed, so any node might exceed one.
    are_unknown: bool,
}

impl<'a> QuotaUsage<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let (quotas, are_unknown) = (&cluster.capacity.quotas, cluster.outages.never_listed(Kind::CapacityQuota));
        Self { quotas, are_unknown, used: vec![0; quotas.values().map(|quota| quota.limits.len()).sum()] }
    }

    pub fn count(&mut self, node: &Node, times: i64) {
        for (_, quota, first) in self.each().filter(|(_, quota, _)| applies(quota, node)) {
            for ((resource, _), used) in quota.limits.iter().zip(&mut self.used[first..]) {
                *used = used.saturating_add(amount(node, resource).saturating_mul(times));
            }
        }
    }

    pub fn may_add(&self, node: &Node, count: u32) -> Result<(), NoScaleUpReason> {
        if self.are_unknown {
            return Err(NoScaleUpReason::FilterFailure(FilterFailure::Skipped(Skip::KindUnavailable(
                Kind::CapacityQuota,
            ))));
        }
        self.each().filter(|(_, quota, _)| applies(quota, node)).try_for_each(|(key, quota, first)| {
            let exceeded = quota.limits.iter().zip(&self.used[first..]).filter_map(|((resource, limit), used)| {
                let added = amount(node, resource).saturating_mul(count.into());
                (added > 0 && used.saturating_add(added) > *limit).then(|| resource.clone())
            });
            let resources = Vec::from_iter(exceeded);
            if resources.is_empty() {
                Ok(())
            } else {
                Err(NoScaleUpReason::OverQuota { quota: key.name.clone(), resources })
            }
        })
    }

    pub fn statuses(&self) -> impl Iterator<Item = (Key, Status)> {
        self.each().map(|(key, quota, first)| {
            let used = quota.limits.iter().zip(&self.used[first..]);
            let resources =
                Map::from_iter(used.map(|((name, _), used)| (name.to_string(), quantity(name, *used).into())));
            let conditions = match quota.nodes.selects_nothing() {
                true => vec![Condition::new("Valid", false, "ValidationFailed", "Its selector is not valid")],
                false => vec![
                    Condition::new("Valid", true, "ValidationSucceeded", "It is enforced"),
                    Condition::new("Reconciled", true, "ReconciliationSucceeded", "Its nodes are counted"),
                ],
            };
            let fields = vec![("used", json!({"resources": resources}))];
            (key.clone(), Status { revision: quota.revision, conditions, fields })
        })
    }

    /// With the position of its first limit in `used`.
    fn each(&self) -> impl Iterator<Item = (&'a Key, &'a Quota, usize)> + use<'a> {
        self.quotas.iter().scan(0, |next, (key, quota)| {
            *next += quota.limits.len();
            Some((key, quota, *next - quota.limits.len()))
        })
    }
}

fn applies(quota: &Quota, node: &Node) -> bool {
    quota.nodes.matches(&node.labels) && !node.is_virtual()
}

fn amount(node: &Node, resource: &str) -> i64 {
    if resource == "nodes" { 1 } else { node.capacity.get(resource) }
}

fn quantity(resource: &Name, amount: i64) -> String {
    match resource.as_str() {
        "cpu" if amount % 1000 == 0 => (amount / 1000).to_string(),
        "cpu" => format!("{amount}m"),
        _ => amount.to_string(),
    }
}
