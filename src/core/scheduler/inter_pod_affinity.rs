//! Required pod affinity and anti-affinity, the pod's own and that of others.

use std::slice;
use std::sync::Arc;

use super::FilterFailure;
use super::tally::{CountedPods, Obstacle, SandboxView, Tallies, TallyId};
use super::topology::Scope;
use crate::model::{HashSet, Name, NodeId, Pod, PodTerm, SelectorIndex, address};

type Wording = fn(Name) -> FilterFailure;

/// Every anti-affinity term that a pod in the sandbox may carry.
#[derive(Default)]
pub(super) struct AntiAffinityTerms<'a> {
    terms: Vec<&'a Arc<PodTerm>>,
    index: SelectorIndex,
}

impl<'a> AntiAffinityTerms<'a> {
    pub fn new(terms: impl Iterator<Item = &'a Arc<PodTerm>>) -> Self {
        let (mut anti_affinity_terms, mut seen) = (Self::default(), HashSet::default());
        for term in terms.filter(|term| seen.insert(address(term))) {
            anti_affinity_terms.index.insert(&term.pods, anti_affinity_terms.terms.len());
            anti_affinity_terms.terms.push(term);
        }
        anti_affinity_terms
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct AffinityQuery {
    wanted: Vec<TallyId>,
    /// It matches its own terms, so it may go first.
    may_found: bool,
    shunned: Vec<TallyId>,
    shunned_by: Vec<TallyId>,
}

impl AffinityQuery {
    /// The pod's own affinity and anti-affinity.
    pub fn new<'a>(pod: &'a Pod, view: SandboxView<'_, 'a>, tallies: &mut Tallies<'a>) -> Self {
        let (affinity, anti_affinity) = (&pod.needs.affinity, &pod.needs.anti_affinity);
        let mut tally = |counted, term: &PodTerm| tallies.tally(view, counted, scope_of(term));
        // A pod must match all the terms to count for any, so terms with the same key count the same pods.
        let mut keys = HashSet::default();
        let by_key = affinity.iter().filter(|term| keys.insert(&term.topology_key));
        Self {
            wanted: by_key.map(|term| tally(CountedPods::Matching(affinity), term)).collect(),
            may_found: affinity.iter().all(|term| view.cluster.selects(&term.pods, &pod.identity)),
            shunned: anti_affinity
                .iter()
                .map(|term| tally(CountedPods::Matching(slice::from_ref(term)), term))
                .collect(),
            shunned_by: Vec::new(),
        }
    }

    /// Adds the anti-affinity of other pods that selects this one.
    pub fn add_existing_anti_affinity<'a>(
        &mut self,
        pod: &'a Pod,
        view: SandboxView<'_, 'a>,
        tallies: &mut Tallies<'a>,
        anti_affinity_terms: &AntiAffinityTerms<'a>,
    ) {
        let mut repelling: Vec<_> = anti_affinity_terms
            .index
            .candidates(&pod.identity)
            .iter()
            .map(|id| anti_affinity_terms.terms[*id])
            .collect();
        repelling.retain(|term| view.cluster.selects(&term.pods, &pod.identity));
        // The terms come in no order, and the first to refuse is the reason given.
        repelling.sort_by_key(|term| &term.topology_key);
        let tally = |term: &'a Arc<PodTerm>| tallies.tally(view, CountedPods::Carrying(term), scope_of(term));
        self.shunned_by = repelling.into_iter().map(tally).collect();
    }

    pub fn tallies(&self) -> impl Iterator<Item = TallyId> {
        self.wanted.iter().chain(&self.shunned).chain(&self.shunned_by).copied()
    }

    pub fn check(&self, tallies: &Tallies, node: NodeId) -> Result<(), FilterFailure> {
        self.objection(tallies, node).map_or(Ok(()), |(tally, filter_failure)| Err(filter_failure(tallies.key(tally))))
    }

    pub fn obstacle(&self, tallies: &Tallies, node: NodeId) -> Option<Obstacle> {
        tallies.wide_obstacle(self.objection(tallies, node)?.0, node)
    }

    fn objection(&self, tallies: &Tallies, node: NodeId) -> Option<(TallyId, Wording)> {
        let goes_first = || self.may_found && self.wanted.iter().all(|tally| tallies.is_empty(*tally));
        let lonely = |tally: &&TallyId| {
            tallies.count_in_domain_of(**tally, node).is_none_or(|count| count == 0 && !goes_first())
        };
        let crowded = |tally: &&TallyId| tallies.count_in_domain_of(**tally, node).is_some_and(|count| count > 0);
        if let Some(tally) = self.wanted.iter().find(lonely) {
            Some((*tally, FilterFailure::PodAffinity))
        } else if let Some(tally) = self.shunned.iter().find(crowded) {
            Some((*tally, FilterFailure::AntiAffinity))
        } else {
            Some((*self.shunned_by.iter().find(crowded)?, FilterFailure::OthersAntiAffinity))
        }
    }
}

fn scope_of<'a>(term: &PodTerm) -> Scope<'a> {
    Scope { key: term.topology_key.clone(), ..Scope::default() }
}
