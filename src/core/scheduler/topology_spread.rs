//! Hard topology spread constraints.

use super::FilterFailure;
use super::tally::{CountedPods, Obstacle, SandboxView, Tallies, TallyId};
use super::topology::Scope;
use crate::model::{NodeId, Pod};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct SpreadQuery {
    tally: TallyId,
    /// The most by which the node's domain may already exceed the emptiest one.
    slack: i64,
    min_domains: usize,
}

impl SpreadQuery {
    pub fn all_of<'a>(pod: &'a Pod, view: SandboxView<'_, 'a>, tallies: &mut Tallies<'a>) -> Vec<Self> {
        let (constraints, rules) = (&pod.needs.spread, &*pod.needs.rules);
        let selective = !rules.selector.0.is_empty() || rules.affinity.is_some();
        let queries = constraints.iter().map(|spread| {
            let key = &spread.term.topology_key;
            let scope = Scope {
                key: key.clone(),
                required_keys: constraints.iter().map(|c| &c.term.topology_key).filter(|other| *other != key).collect(),
                selected_by: (spread.honors_affinity && selective).then_some(rules),
                tolerated_by: spread.honors_taints.then_some(rules),
            };
            let counts_itself = view.cluster.selects(&spread.term.pods, &pod.identity);
            Self {
                tally: tallies.tally(view, CountedPods::Spreading(&spread.term), scope),
                slack: i64::from(spread.max_skew) - i64::from(counts_itself),
                min_domains: spread.min_domains as usize,
            }
        });
        queries.collect()
    }

    pub fn tally(&self) -> TallyId {
        self.tally
    }

    /// How many domains it spreads over, unless they are hosts.
    pub fn wide_domains(&self, tallies: &Tallies) -> Option<usize> {
        (!tallies.is_by_host(self.tally)).then(|| tallies.domains(self.tally).max(self.min_domains))
    }

    pub fn check(&self, tallies: &Tallies, node: NodeId) -> Result<(), FilterFailure> {
        let key = || tallies.key(self.tally);
        let here =
            tallies.count_in_domain_of(self.tally, node).ok_or_else(|| FilterFailure::SpreadLabelMissing(key()))?;
        if self.allows(tallies, here) { Ok(()) } else { Err(FilterFailure::Spread(key())) }
    }

    pub fn obstacle(&self, tallies: &Tallies, node: NodeId) -> Option<Obstacle> {
        let here = tallies.count_in_domain_of(self.tally, node).filter(|here| !self.allows(tallies, *here))?;
        Some(tallies.wide_obstacle(self.tally, node).unwrap_or(Obstacle::Skew(self.tally, here)))
    }

    fn allows(&self, tallies: &Tallies, here: i32) -> bool {
        let lowest = if tallies.domains(self.tally) < self.min_domains { 0 } else { tallies.lowest(self.tally) };
        i64::from(here - lowest) <= self.slack
    }
}
