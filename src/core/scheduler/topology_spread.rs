//! Mirrors the filter of kube-scheduler's PodTopologySpread plugin: constraints with `DoNotSchedule`.

use super::FilterFailure;
use super::tally::{CountedPods, Obstacle, SandboxView, Tallies, TallyId};
use super::topology::Scope;
use crate::model::{NodeId, Pod};

/// One topology spread constraint of a pod.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct SpreadQuery {
    tally: TallyId,
    /// The most by which the node's domain may exceed the emptiest one before the pod is added.
    allowed_skew: i64,
    min_domains: usize,
}

impl SpreadQuery {
    /// Returns one query for each of the pod's constraints.
    pub fn all_of<'a>(pod: &'a Pod, view: SandboxView<'_, 'a>, tallies: &mut Tallies<'a>) -> Vec<Self> {
        let constraints = &pod.needs.spread;
        let rules = &*pod.needs.rules;
        let restricts_nodes = !rules.selector.0.is_empty() || rules.affinity.is_some();
        let queries = constraints.iter().map(|constraint| {
            let key = &constraint.term.topology_key;
            let all_keys = constraints.iter().map(|other| &other.term.topology_key);
            let scope = Scope {
                key: key.clone(),
                required_keys: all_keys.filter(|other| *other != key).collect(),
                selected_by: (constraint.honors_affinity && restricts_nodes).then_some(rules),
                tolerated_by: constraint.honors_taints.then_some(rules),
            };
            let counts_itself = view.cluster.selects(&constraint.term.pods, &pod.identity);
            Self {
                tally: tallies.tally(view, CountedPods::Spreading(&constraint.term), scope),
                allowed_skew: i64::from(constraint.max_skew) - i64::from(counts_itself),
                min_domains: constraint.min_domains as usize,
            }
        });
        queries.collect()
    }

    pub fn tally(&self) -> TallyId {
        self.tally
    }

    /// How many domains the constraint spreads over, or `None` if they are hosts.
    pub fn wide_domains(&self, tallies: &Tallies) -> Option<usize> {
        if tallies.is_by_host(self.tally) {
            return None;
        }
        Some(tallies.domains(self.tally).max(self.min_domains))
    }

    pub fn check(&self, tallies: &Tallies, node: NodeId) -> Result<(), FilterFailure> {
        match tallies.count_in_domain_of(self.tally, node) {
            None => Err(FilterFailure::SpreadLabelMissing(tallies.key(self.tally))),
            Some(count) if self.allows(tallies, count) => Ok(()),
            Some(_) => Err(FilterFailure::Spread(tallies.key(self.tally))),
        }
    }

    /// What the node has in common with others on which the skew would be too large, if it would be on this one.
    pub fn obstacle(&self, tallies: &Tallies, node: NodeId) -> Option<Obstacle> {
        let count = tallies.count_in_domain_of(self.tally, node)?;
        if self.allows(tallies, count) {
            return None;
        }
        Some(tallies.wide_obstacle(self.tally, node).unwrap_or(Obstacle::Skew(self.tally, count)))
    }

    /// Whether a domain that has `count` matching pods may take the pod.
    fn allows(&self, tallies: &Tallies, count: i32) -> bool {
        let lowest = if tallies.domains(self.tally) < self.min_domains { 0 } else { tallies.lowest(self.tally) };
        i64::from(count - lowest) <= self.allowed_skew
    }
}
