//! Spread and affinity by looking at every pod on every node, for the tallies to be compared with.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::{Cluster, Name, Node, Pod, PodTerm, Spread, Taint, keys};
use crate::scheduler::FilterFailure;

#[derive(Clone, Default)]
pub struct Host<'a> {
    /// The node has a hostname of its own and, once closed, the taint of a removal.
    pub node: Option<Node>,
    pub pods: Vec<&'a Pod>,
    /// It stands for a node that is yet to be added, in every domain but the hostname.
    pub domains_only: bool,
}

impl Host<'_> {
    pub fn close(&mut self) {
        self.node.iter_mut().for_each(|node| node.taints.push(Taint::no_schedule(keys::TO_BE_DELETED_TAINT)));
    }

    fn domain(&self, key: &str) -> Option<&Name> {
        self.node.as_ref()?.labels.get(key)
    }
}

pub struct Slow<'s, 'a> {
    pub cluster: &'a Cluster,
    pub hosts: &'s [Host<'a>],
}

impl Slow<'_, '_> {
    pub fn check(&self, pod: &Pod, host: &Host) -> Result<(), FilterFailure> {
        pod.needs.spread.iter().try_for_each(|spread| self.check_spread(pod, spread, host))?;
        self.check_affinity(pod, host)?;
        for term in &pod.needs.anti_affinity {
            if self.neighbours(host, &term.topology_key).any(|other| self.selects(term, other)) {
                return Err(FilterFailure::AntiAffinity(term.topology_key.clone()));
            }
        }
        let mut closed_by = BTreeSet::new();
        for other in self.hosts {
            for term in other.pods.iter().flat_map(|pod| &pod.needs.anti_affinity) {
                let key = &term.topology_key;
                if self.selects(term, pod) && host.domain(key).is_some() && host.domain(key) == other.domain(key) {
                    closed_by.insert(key);
                }
            }
        }
        closed_by.first().map_or(Ok(()), |key| Err(FilterFailure::OthersAntiAffinity(Name::clone(key))))
    }

    fn check_spread(&self, pod: &Pod, spread: &Spread, host: &Host) -> Result<(), FilterFailure> {
        let (key, rules) = (&spread.term.topology_key, &pod.needs.rules);
        let here = host.domain(key).ok_or(FilterFailure::SpreadLabelMissing(key.clone()))?;
        let mut counts = BTreeMap::<&Name, usize>::new();
        for other in self.hosts {
            let (Some(node), Some(domain)) = (&other.node, other.domain(key)) else { continue };
            if pod.needs.spread.iter().all(|each| other.domain(&each.term.topology_key).is_some())
                && (!spread.honors_affinity || rules.selects(node))
                && (!spread.honors_taints || rules.untolerated(node).is_none())
                && !(other.domains_only && key == keys::HOSTNAME)
            {
                let counted = other.pods.iter().filter(|pod| pod.deleted.is_none() && self.selects(&spread.term, pod));
                *counts.entry(domain).or_default() += counted.count();
            }
        }
        let lowest = if counts.len() < spread.min_domains as usize { 0 } else { *counts.values().min().unwrap() };
        let with_pod = counts.get(here).unwrap_or(&0) + usize::from(self.selects(&spread.term, pod));
        if with_pod > lowest + spread.max_skew as usize { Err(FilterFailure::Spread(key.clone())) } else { Ok(()) }
    }

    fn check_affinity(&self, pod: &Pod, host: &Host) -> Result<(), FilterFailure> {
        let terms = &pod.needs.affinity;
        let wanted = |other: &Pod| terms.iter().all(|term| self.selects(term, other));
        let has_company = |host, term: &Arc<PodTerm>| self.neighbours(host, &term.topology_key).any(wanted);
        let goes_first = wanted(pod) && !self.hosts.iter().any(|any| terms.iter().any(|term| has_company(any, term)));
        for term in terms {
            if host.domain(&term.topology_key).is_none() || !(goes_first || has_company(host, term)) {
                return Err(FilterFailure::PodAffinity(term.topology_key.clone()));
            }
        }
        Ok(())
    }

    fn neighbours(&self, host: &Host, key: &str) -> impl Iterator<Item = &Pod> {
        let domain = host.domain(key);
        let near = self.hosts.iter().filter(move |other| domain.is_some() && other.domain(key) == domain);
        near.flat_map(|other| other.pods.iter().copied())
    }

    fn selects(&self, term: &PodTerm, pod: &Pod) -> bool {
        self.cluster.selects(&term.pods, &pod.identity)
    }
}
