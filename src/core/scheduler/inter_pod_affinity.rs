//! Mirrors the filter of kube-scheduler's InterPodAffinity plugin: a pod's required affinity and anti-affinity, and the
//! required anti-affinity of existing pods.

use std::slice;
use std::sync::Arc;

use super::FilterFailure;
use super::tally::{CountedPods, Obstacle, SandboxView, Tallies, TallyId};
use super::topology::Scope;
use crate::model::{HashSet, Name, NodeId, Pod, PodTerm, SelectorIndex, address};

/// Every anti-affinity term that a pod in the sandbox may have, indexed by the pods that it selects.
#[derive(Default)]
pub(super) struct AntiAffinityTerms<'a> {
    terms: Vec<&'a Arc<PodTerm>>,
    index: SelectorIndex,
}

impl<'a> AntiAffinityTerms<'a> {
    pub fn new(terms: impl Iterator<Item = &'a Arc<PodTerm>>) -> Self {
        let mut distinct = Self::default();
        let mut seen = HashSet::default();
        for term in terms {
            if seen.insert(address(term)) {
                distinct.index.insert(&term.pods, distinct.terms.len());
                distinct.terms.push(term);
            }
        }
        distinct
    }
}

/// The tallies that decide where affinity and anti-affinity let a pod run.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct AffinityQuery {
    /// Each of these must count a pod in the node's domain.
    affinity: Vec<TallyId>,
    /// The pod matches its own affinity terms, so it may be the first of its kind.
    matches_own_affinity: bool,
    /// None of these may count a pod in the node's domain.
    anti_affinity: Vec<TallyId>,
    /// Nor may any of these, which count the pods whose anti-affinity selects this one.
    existing_anti_affinity: Vec<TallyId>,
}

/// A term that a node does not satisfy.
struct Violation {
    tally: TallyId,
    /// Makes the failure from the term's topology key.
    failure: fn(Name) -> FilterFailure,
}

impl AffinityQuery {
    /// Covers the pod's own affinity and anti-affinity.
    pub fn new<'a>(pod: &'a Pod, view: SandboxView<'_, 'a>, tallies: &mut Tallies<'a>) -> Self {
        let needs = &pod.needs;
        let mut tally = |terms, term: &PodTerm| tallies.tally(view, CountedPods::Matching(terms), scope_of(term));
        // A pod must match all the terms to count for any, so terms with the same key count the same pods.
        let mut keys = HashSet::default();
        let one_per_key = needs.affinity.iter().filter(|term| keys.insert(&term.topology_key));
        Self {
            affinity: one_per_key.map(|term| tally(&needs.affinity[..], term)).collect(),
            matches_own_affinity: needs.affinity.iter().all(|term| view.cluster.selects(&term.pods, &pod.identity)),
            anti_affinity: needs.anti_affinity.iter().map(|term| tally(slice::from_ref(term), term)).collect(),
            existing_anti_affinity: Vec::new(),
        }
    }

    /// Adds the anti-affinity terms of other pods that select this one.
    pub fn add_existing_anti_affinity<'a>(
        &mut self,
        pod: &'a Pod,
        view: SandboxView<'_, 'a>,
        tallies: &mut Tallies<'a>,
        known: &AntiAffinityTerms<'a>,
    ) {
        let mut terms: Vec<_> = known.index.candidates(&pod.identity).iter().map(|id| known.terms[*id]).collect();
        terms.retain(|term| view.cluster.selects(&term.pods, &pod.identity));
        // The terms come in no order, and the first to fail is the reason given.
        terms.sort_by_key(|term| &term.topology_key);
        let tally = |term: &'a Arc<PodTerm>| tallies.tally(view, CountedPods::Carrying(term), scope_of(term));
        self.existing_anti_affinity = terms.into_iter().map(tally).collect();
    }

    pub fn tallies(&self) -> impl Iterator<Item = TallyId> {
        self.affinity.iter().chain(&self.anti_affinity).chain(&self.existing_anti_affinity).copied()
    }

    pub fn check(&self, tallies: &Tallies, node: NodeId) -> Result<(), FilterFailure> {
        match self.first_violation(tallies, node) {
            Some(Violation { tally, failure }) => Err(failure(tallies.key(tally))),
            None => Ok(()),
        }
    }

    /// The domain that fails the check, if it is wider than the node.
    pub fn obstacle(&self, tallies: &Tallies, node: NodeId) -> Option<Obstacle> {
        tallies.wide_obstacle(self.first_violation(tallies, node)?.tally, node)
    }

    fn first_violation(&self, tallies: &Tallies, node: NodeId) -> Option<Violation> {
        let may_go_first = || self.matches_own_affinity && self.affinity.iter().all(|tally| tallies.is_empty(*tally));
        let lacks_match = |tally: &&TallyId| match tallies.count_in_domain_of(**tally, node) {
            None => true,
            Some(0) => !may_go_first(),
            Some(_) => false,
        };
        if let Some(&tally) = self.affinity.iter().find(lacks_match) {
            return Some(Violation { tally, failure: FilterFailure::PodAffinity });
        }
        let has_match = |tally: &&TallyId| tallies.count_in_domain_of(**tally, node).is_some_and(|count| count > 0);
        if let Some(&tally) = self.anti_affinity.iter().find(has_match) {
            return Some(Violation { tally, failure: FilterFailure::AntiAffinity });
        }
        let &tally = self.existing_anti_affinity.iter().find(has_match)?;
        Some(Violation { tally, failure: FilterFailure::OthersAntiAffinity })
    }
}

fn scope_of<'a>(term: &PodTerm) -> Scope<'a> {
    Scope { key: term.topology_key.clone(), ..Scope::default() }
}
