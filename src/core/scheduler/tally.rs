//! Counts of pods per topology domain, which make an affinity or spread check a lookup.
//!
//! A tally is started the first time that a query needs it, from the cluster's label index and the sandbox's moves so
//! far, and follows every later move. So a scan pays for the selectors that it asks about, and for no others.

use std::cell::Cell;
use std::sync::Arc;

use smallvec::SmallVec;

use super::move_index::MoveIndex;
use super::sandbox::{NodeInfo, Step};
use super::topology::{Counts, Domain, Scope, Topology};
use crate::model::{Cluster, HashMap, Name, NodeId, NodeRules, Pod, PodTerm, SelectorIndex, address};

pub(super) type TallyId = usize;
/// What a new layout and a new tally cost in steps of the [budget](super::budget), besides the nodes and pods in them.
const TOPOLOGY_STEPS: u64 = 5000;
const TALLY_STEPS: u64 = 200;

type Covering = SmallVec<[TallyId; 4]>;

/// A refusal that holds for several nodes at once, and that placing other pods may lift.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Obstacle {
    Domain(TallyId, Domain),
    /// Hosts that have at least this many pods already.
    Skew(TallyId, i32),
}

/// Which pods a tally counts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum CountedPods<'a> {
    /// Those that match all of these terms.
    Matching(&'a [Arc<PodTerm>]),
    /// Those that have this anti-affinity term.
    Carrying(&'a Arc<PodTerm>),
    /// Those that match and are not terminating.
    Spreading(&'a Arc<PodTerm>),
}

impl CountedPods<'_> {
    /// The work of testing whether it covers a pod, and of counting the pod.
    fn steps_to_count(&self) -> u64 {
        match self {
            Self::Matching(terms) => 1 + terms.iter().map(|term| steps_to_test(term)).sum::<u64>(),
            Self::Spreading(term) => 1 + steps_to_test(term),
            Self::Carrying(_) => 2,
        }
    }
}

fn steps_to_test(term: &PodTerm) -> u64 {
    1 + term.pods.selectors().map(|selector| selector.0.len() as u64).sum::<u64>() / 4
}

struct Tally<'a> {
    counted: CountedPods<'a>,
    topology: usize,
    counts: Counts,
    total: i64,
    /// The lowest of `counts`, until they next change.
    lowest: Cell<Option<i32>>,
}

impl Tally<'_> {
    fn covers(&self, cluster: &Cluster, pod: &Pod) -> bool {
        match self.counted {
            CountedPods::Matching(terms) => terms.iter().all(|term| cluster.selects(&term.pods, &pod.identity)),
            CountedPods::Spreading(term) => cluster.selects(&term.pods, &pod.identity),
            CountedPods::Carrying(term) => pod.needs.anti_affinity.contains(term),
        }
    }

    /// For a pod that it covers.
    fn count(&mut self, topology: &Topology, pod: &Pod, node: NodeId, change: i32) {
        let terminating = pod.deleted.is_some() && matches!(self.counted, CountedPods::Spreading(_));
        if let Some(domain) = topology.counted_domain(node).filter(|_| !terminating) {
            self.counts.add(domain, change);
            self.total += i64::from(change);
            self.lowest.set(None);
        }
    }
}

#[derive(Default)]
pub(super) struct Tallies<'a> {
    topologies: Vec<Topology<'a>>,
    topology_ids: HashMap<Scope<'a>, usize>,
    tallies: Vec<Tally<'a>>,
    tally_ids: HashMap<(CountedPods<'a>, usize), TallyId>,
    pub moves: MoveIndex<'a>,
    by_selector: SelectorIndex,
    by_carried_term: HashMap<&'a PodTerm, TallyId>,
    /// By identity and needs: how many tallies there were when it was last looked up, and those that cover it.
    covering: HashMap<(usize, usize), (usize, Covering)>,
    /// The work of starting layouts and tallies, since it was last taken.
    pub steps: u64,
}

/// What a new tally is counted from.
#[derive(Clone, Copy)]
pub(super) struct SandboxView<'s, 'a> {
    pub cluster: &'a Cluster,
    pub node_infos: &'s [NodeInfo<'a>],
    pub journal: &'s [Step<'a>],
}

impl<'a> Tallies<'a> {
    pub fn tally(&mut self, view: SandboxView<'_, 'a>, counted: CountedPods<'a>, scope: Scope<'a>) -> TallyId {
        let topology = self.topology(view.node_infos, scope);
        if let Some(id) = self.tally_ids.get(&(counted.clone(), topology)) {
            return *id;
        }
        let (id, cluster, domains) = (self.tallies.len(), view.cluster, &self.topologies[topology]);
        let (counts, total, lowest) = Default::default();
        let mut tally = Tally { counted: counted.clone(), topology, counts, total, lowest };
        let mut visited = 0;
        let moves = match counted {
            CountedPods::Carrying(term) => {
                self.by_carried_term.insert(term, id);
                cluster.pods_carrying(term).for_each(|(pod, node)| tally.count(domains, pod, node, 1));
                self.moves.carrying(view.journal, term)
            }
            CountedPods::Spreading(term) | CountedPods::Matching([term, ..]) => {
                self.by_selector.insert(&term.pods, id);
                let one_term = !matches!(counted, CountedPods::Matching([_, _, ..]));
                let tested = cluster.visit_selected(&term.pods, |pod, node| {
                    visited += 1;
                    if one_term || tally.covers(cluster, pod) {
                        tally.count(domains, pod, node, 1);
                    }
                });
                self.steps += tested as u64 * steps_to_test(term);
                self.moves.selected(view.journal, &term.pods)
            }
            CountedPods::Matching([]) => Vec::new(),
        };
        self.steps += TALLY_STEPS + (visited + moves.len()) as u64 * counted.steps_to_count();
        for (pod, node, change) in moves.into_iter().filter_map(|at| view.journal.get(at as usize)?.pod_change()) {
            if tally.covers(cluster, pod) {
                tally.count(domains, pod, node, change);
            }
        }
        self.tallies.push(tally);
        self.tally_ids.insert((counted, topology), id);
        id
    }

    fn topology(&mut self, node_infos: &[NodeInfo], scope: Scope<'a>) -> usize {
        *self.topology_ids.entry(scope).or_insert_with_key(|scope| {
            let requirements = scope.selected_by.map_or(0, NodeRules::requirements) + scope.required_keys.len();
            self.steps += TOPOLOGY_STEPS + (node_infos.len() * (1 + requirements / 8)) as u64;
            self.topologies.push(Topology::new(scope.clone(), node_infos));
            self.topologies.len() - 1
        })
    }

    pub fn count_pod(&mut self, cluster: &Cluster, pod: &Pod, node: NodeId, change: i32) {
        if self.tallies.is_empty() {
            return;
        }
        let (seen, covering) = self.covering.entry(shape_of(pod)).or_default();
        if *seen < self.tallies.len() {
            let selecting = self.by_selector.candidates(&pod.identity).into_iter();
            let carried = pod.needs.anti_affinity.iter().filter_map(|term| self.by_carried_term.get(&**term));
            let mut new: Covering = selecting.chain(carried.copied()).filter(|id| id >= seen).collect();
            new.sort_unstable();
            new.dedup();
            covering.extend(new.into_iter().filter(|id| self.tallies[*id].covers(cluster, pod)));
            *seen = self.tallies.len();
        }
        for id in covering {
            let tally = &mut self.tallies[*id];
            tally.count(&self.topologies[tally.topology], pod, node, change);
        }
    }

    pub fn push_node(&mut self, node_info: &NodeInfo) {
        self.topologies.iter_mut().for_each(|topology| topology.push(node_info));
    }

    pub fn pop_node(&mut self) {
        self.topologies.iter_mut().for_each(Topology::pop);
    }

    /// Whether closing a seat can change any count.
    pub fn depend_on_taints(&self) -> bool {
        self.topologies.iter().any(|topology| topology.scope.tolerated_by.is_some())
    }

    /// The seat's pods must be counted out before, and in again after.
    pub fn relocate(&mut self, id: NodeId, node_info: &NodeInfo) {
        self.topologies.iter_mut().for_each(|topology| topology.relocate(id, node_info));
    }

    pub fn wide_domains(&self) -> usize {
        let wide = self.topologies.iter().filter(|topology| !topology.by_host);
        wide.map(|topology| topology.nodes_per_domain.0.len()).sum()
    }

    pub fn key(&self, tally: TallyId) -> Name {
        self.topologies[self.tallies[tally].topology].scope.key.clone()
    }

    /// The count in this node's domain, or `None` if it lacks the key.
    pub fn count_in_domain_of(&self, tally: TallyId, node: NodeId) -> Option<i32> {
        let tally = &self.tallies[tally];
        let domain = self.topologies[tally.topology].domain(node)?;
        Some(tally.counts.0.get(&domain).copied().unwrap_or(0))
    }

    /// `None` where each host is a domain of its own.
    pub fn wide_obstacle(&self, tally: TallyId, node: NodeId) -> Option<Obstacle> {
        let topology = &self.topologies[self.tallies[tally].topology];
        Some(Obstacle::Domain(tally, topology.domain(node).filter(|_| !topology.by_host)?))
    }

    pub fn is_by_host(&self, tally: TallyId) -> bool {
        self.topologies[self.tallies[tally].topology].by_host
    }

    pub fn stamp(&self, tally: TallyId) -> i64 {
        self.tallies[tally].total + if self.is_by_host(tally) { 0 } else { self.domains(tally) as i64 }
    }

    pub fn is_empty(&self, tally: TallyId) -> bool {
        self.tallies[tally].counts.0.is_empty()
    }

    pub fn domains(&self, tally: TallyId) -> usize {
        self.topologies[self.tallies[tally].topology].nodes_per_domain.0.len()
    }

    /// The lowest count over all domains in scope.
    pub fn lowest(&self, id: TallyId) -> i32 {
        let tally = &self.tallies[id];
        if tally.counts.0.len() < self.domains(id) {
            return 0;
        }
        let lowest = tally.lowest.get().unwrap_or_else(|| tally.counts.0.values().copied().min().unwrap_or(0));
        tally.lowest.set(Some(lowest));
        lowest
    }
}

fn shape_of(pod: &Pod) -> (usize, usize) {
    (address(&pod.identity), address(&pod.needs))
}
