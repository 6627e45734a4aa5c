//! CapacityQuotas: limits on the nodes that a selector picks.

use std::collections::BTreeMap;

use serde_json::{Map, json};

use crate::model::{Cluster, Key, Kind, Name, Node, Quota, Skip};
use crate::planner::types::{Condition, NoScaleUpReason, Status};
use crate::scheduler::FilterFailure;

/// How much of each CapacityQuota a set of nodes uses.
#[derive(Clone)]
pub(in crate::planner) struct QuotaUsage<'a> {
    quotas: &'a BTreeMap<Key, Quota>,
    /// The usage of each limit of each quota, in order.
    used: Vec<i64>,
    /// The quotas have never been listed, so any node might exceed one.
    are_unknown: bool,
}

struct Entry<'a> {
    key: &'a Key,
    quota: &'a Quota,
    /// The index of the quota's first limit in [`QuotaUsage::used`].
    offset: usize,
}

impl<'a> QuotaUsage<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let quotas = &cluster.capacity.quotas;
        let are_unknown = cluster.outages.never_listed(Kind::CapacityQuota);
        Self { quotas, are_unknown, used: vec![0; quotas.values().map(|quota| quota.limits.len()).sum()] }
    }

    /// Adds the node to the usage of the quotas that select it. A `times` of -1 takes it out again.
    pub fn count(&mut self, node: &Node, times: i64) {
        for Entry { quota, offset, .. } in self.entries().filter(|entry| applies(entry.quota, node)) {
            for ((resource, _), used) in quota.limits.iter().zip(&mut self.used[offset..]) {
                *used = used.saturating_add(amount(node, resource).saturating_mul(times));
            }
        }
    }

    /// Checks that `count` more such nodes stay within every quota.
    pub fn may_add(&self, node: &Node, count: u32) -> Result<(), NoScaleUpReason> {
        if self.are_unknown {
            let skip = Skip::KindUnavailable(Kind::CapacityQuota);
            return Err(NoScaleUpReason::FilterFailure(FilterFailure::Skipped(skip)));
        }
        for Entry { key, quota, offset } in self.entries().filter(|entry| applies(entry.quota, node)) {
            let mut exceeded = Vec::new();
            for ((resource, limit), used) in quota.limits.iter().zip(&self.used[offset..]) {
                let added = amount(node, resource).saturating_mul(count.into());
                if added > 0 && used.saturating_add(added) > *limit {
                    exceeded.push(resource.clone());
                }
            }
            if !exceeded.is_empty() {
                return Err(NoScaleUpReason::OverQuota { quota: key.name.clone(), resources: exceeded });
            }
        }
        Ok(())
    }

    /// The status that each CapacityQuota should have.
    pub fn statuses(&self) -> impl Iterator<Item = (Key, Status)> {
        self.entries().map(|Entry { key, quota, offset }| {
            let used = quota.limits.iter().zip(&self.used[offset..]);
            let resources =
                Map::from_iter(used.map(|((name, _), used)| (name.to_string(), quantity(name, *used).into())));
            let conditions = if quota.nodes.selects_nothing() {
                vec![Condition::new("Valid", false, "ValidationFailed", "Its selector is not valid")]
            } else {
                vec![
                    Condition::new("Valid", true, "ValidationSucceeded", "It is enforced"),
                    Condition::new("Reconciled", true, "ReconciliationSucceeded", "Its nodes are counted"),
                ]
            };
            let fields = vec![("used", json!({"resources": resources}))];
            (key.clone(), Status { revision: quota.revision, conditions, fields })
        })
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        self.quotas.iter().scan(0, |next_offset, (key, quota)| {
            let offset = *next_offset;
            *next_offset += quota.limits.len();
            Some(Entry { key, quota, offset })
        })
    }
}

fn applies(quota: &Quota, node: &Node) -> bool {
    quota.nodes.matches(&node.labels) && !node.is_virtual()
}

fn amount(node: &Node, resource: &str) -> i64 {
    if resource == "nodes" { 1 } else { node.capacity.get(resource) }
}

/// Writes the amount as a Kubernetes quantity.
fn quantity(resource: &Name, amount: i64) -> String {
    match resource.as_str() {
        "cpu" if amount % 1000 == 0 => (amount / 1000).to_string(),
        "cpu" => format!("{amount}m"),
        _ => amount.to_string(),
    }
}
