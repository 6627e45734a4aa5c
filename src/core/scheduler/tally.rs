//! Counts of pods per topology domain, which make an affinity or spread check a lookup.
//!
//! A tally counts one set of pods over one [`Topology`]. It is started the first time that a query needs it, from the
//! cluster's label index and the sandbox's moves so far, and follows every later move. So a scan pays for the selectors
//! that it asks about, and for no others.

use std::cell::Cell;
use std::sync::Arc;

use smallvec::SmallVec;

use super::move_index::MoveIndex;
use super::sandbox::{NodeInfo, PodChange, Step};
use super::topology::{Counts, Domain, Scope, Topology};
use crate::model::{Cluster, HashMap, Name, NodeId, NodeRules, Pod, PodTerm, SelectorIndex, address};

pub(super) type TallyId = usize;
type TopologyId = usize;

/// What a new topology costs in steps of the [budget](super::budget), besides the nodes in it.
const TOPOLOGY_STEPS: u64 = 5000;
/// What a new tally costs, besides the pods in it.
const TALLY_STEPS: u64 = 200;

/// A spread or affinity failure that holds for several nodes at once, and that placing other pods may end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Obstacle {
    /// It holds for every node of this domain.
    Domain(TallyId, Domain),
    /// It holds for every host that has at least this many matching pods.
    Skew(TallyId, i32),
}

/// Which pods a tally counts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum CountedPods<'a> {
    /// The pods that match all of these terms.
    Matching(&'a [Arc<PodTerm>]),
    /// The pods that have this anti-affinity term.
    Carrying(&'a Arc<PodTerm>),
    /// The pods that match a spread constraint's term and are not terminating.
    Spreading(&'a Arc<PodTerm>),
}

impl CountedPods<'_> {
    /// The work of testing whether a pod is one of these, and of counting it.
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
    topology: TopologyId,
    counts: Counts,
    total: i64,
    /// The lowest of `counts`, cached until they next change.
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

    /// The caller must know that the tally [covers](Self::covers) the pod.
    fn count(&mut self, topology: &Topology, pod: &Pod, node: NodeId, delta: i32) {
        if pod.deleted.is_some() && matches!(self.counted, CountedPods::Spreading(_)) {
            return;
        }
        if let Some(domain) = topology.counted_domain(node) {
            self.counts.add(domain, delta);
            self.total += i64::from(delta);
            self.lowest.set(None);
        }
    }
}

/// The tallies that cover a set of equivalent pods.
#[derive(Default)]
struct Covering {
    /// How many tallies there were when `ids` was last brought up to date.
    tallies_seen: usize,
    ids: SmallVec<[TallyId; 4]>,
}

/// All the tallies of a sandbox, and the topologies that they share.
#[derive(Default)]
pub(super) struct Tallies<'a> {
    topologies: Vec<Topology<'a>>,
    topology_ids: HashMap<Scope<'a>, TopologyId>,
    tallies: Vec<Tally<'a>>,
    tally_ids: HashMap<(CountedPods<'a>, TopologyId), TallyId>,
    pub moves: MoveIndex<'a>,
    by_selector: SelectorIndex,
    by_carried_term: HashMap<&'a PodTerm, TallyId>,
    /// The key is the addresses of a pod's identity and of its needs.
    covering: HashMap<(usize, usize), Covering>,
    /// The work of starting topologies and tallies that has not yet been charged to a budget.
    pub steps: u64,
}

/// The parts of a sandbox that a new tally is counted from.
#[derive(Clone, Copy)]
pub(super) struct SandboxView<'s, 'a> {
    pub cluster: &'a Cluster,
    pub node_infos: &'s [NodeInfo<'a>],
    pub journal: &'s [Step<'a>],
}

impl<'a> Tallies<'a> {
    /// Finds the tally of these pods over this scope, or starts it.
    pub fn tally(&mut self, view: SandboxView<'_, 'a>, counted: CountedPods<'a>, scope: Scope<'a>) -> TallyId {
        let topology = self.topology(view.node_infos, scope);
        if let Some(id) = self.tally_ids.get(&(counted.clone(), topology)) {
            return *id;
        }
        let id = self.tallies.len();
        let mut tally =
            Tally { counted: counted.clone(), topology, counts: Counts::default(), total: 0, lowest: Cell::new(None) };
        self.steps += TALLY_STEPS;
        self.index_and_count_bound_pods(view.cluster, id, &mut tally);
        self.count_past_moves(view, &mut tally);
        self.tallies.push(tally);
        self.tally_ids.insert((counted, topology), id);
        id
    }

    /// Indexes a new tally so that later moves find it, and counts the pods that are bound in the cluster.
    fn index_and_count_bound_pods(&mut self, cluster: &Cluster, id: TallyId, tally: &mut Tally<'a>) {
        let topology = &self.topologies[tally.topology];
        match tally.counted {
            CountedPods::Carrying(term) => {
                self.by_carried_term.insert(term, id);
                cluster.pods_carrying(term).for_each(|(pod, node)| tally.count(topology, pod, node, 1));
            }
            CountedPods::Spreading(term) | CountedPods::Matching([term, ..]) => {
                self.by_selector.insert(&term.pods, id);
                let has_more_terms = matches!(tally.counted, CountedPods::Matching([_, _, ..]));
                let mut selected = 0;
                let tested = cluster.visit_selected(&term.pods, |pod, node| {
                    selected += 1;
                    if !has_more_terms || tally.covers(cluster, pod) {
                        tally.count(topology, pod, node, 1);
                    }
                });
                self.steps += tested as u64 * steps_to_test(term) + selected * tally.counted.steps_to_count();
            }
            CountedPods::Matching([]) => {}
        }
    }

    /// Applies to a new tally the moves that the sandbox has made so far.
    fn count_past_moves(&mut self, view: SandboxView<'_, 'a>, tally: &mut Tally<'a>) {
        let positions = match tally.counted {
            CountedPods::Carrying(term) => self.moves.carrying(view.journal, term),
            CountedPods::Spreading(term) | CountedPods::Matching([term, ..]) => {
                self.moves.selected(view.journal, &term.pods)
            }
            CountedPods::Matching([]) => Vec::new(),
        };
        self.steps += positions.len() as u64 * tally.counted.steps_to_count();
        let changes = positions.into_iter().filter_map(|position| view.journal.get(position as usize)?.pod_change());
        for PodChange { pod, node, delta } in changes {
            if tally.covers(view.cluster, pod) {
                tally.count(&self.topologies[tally.topology], pod, node, delta);
            }
        }
    }

    fn topology(&mut self, node_infos: &[NodeInfo], scope: Scope<'a>) -> TopologyId {
        *self.topology_ids.entry(scope).or_insert_with_key(|scope| {
            let requirements = scope.selected_by.map_or(0, NodeRules::requirements) + scope.required_keys.len();
            self.steps += TOPOLOGY_STEPS + (node_infos.len() * (1 + requirements / 8)) as u64;
            self.topologies.push(Topology::new(scope.clone(), node_infos));
            self.topologies.len() - 1
        })
    }

    /// Adds `delta` to every tally that covers the pod.
    pub fn count_pod(&mut self, cluster: &Cluster, pod: &Pod, node: NodeId, delta: i32) {
        if self.tallies.is_empty() {
            return;
        }
        let covering = self.covering.entry((address(&pod.identity), address(&pod.needs))).or_default();
        if covering.tallies_seen < self.tallies.len() {
            let selecting = self.by_selector.candidates(&pod.identity).into_iter();
            let carried = pod.needs.anti_affinity.iter().filter_map(|term| self.by_carried_term.get(&**term));
            let mut unseen: SmallVec<[TallyId; 4]> =
                selecting.chain(carried.copied()).filter(|id| *id >= covering.tallies_seen).collect();
            unseen.sort_unstable();
            unseen.dedup();
            covering.ids.extend(unseen.into_iter().filter(|id| self.tallies[*id].covers(cluster, pod)));
            covering.tallies_seen = self.tallies.len();
        }
        for id in &covering.ids {
            let tally = &mut self.tallies[*id];
            tally.count(&self.topologies[tally.topology], pod, node, delta);
        }
    }

    pub fn push_node(&mut self, node_info: &NodeInfo) {
        self.topologies.iter_mut().for_each(|topology| topology.push_node(node_info));
    }

    pub fn pop_node(&mut self) {
        self.topologies.iter_mut().for_each(Topology::pop_node);
    }

    /// Whether closing a node can change any count.
    pub fn depend_on_taints(&self) -> bool {
        self.topologies.iter().any(|topology| topology.scope.tolerated_by.is_some())
    }

    /// Works out the node's domains again. The caller must count its pods out before, and in again after.
    pub fn update_node(&mut self, id: NodeId, node_info: &NodeInfo) {
        self.topologies.iter_mut().for_each(|topology| topology.update_node(id, node_info));
    }

    /// How many domains, other than hosts, all topologies have together.
    pub fn wide_domains(&self) -> usize {
        let wide = self.topologies.iter().filter(|topology| !topology.by_host);
        wide.map(|topology| topology.nodes_per_domain.0.len()).sum()
    }

    /// The tally's topology key.
    pub fn key(&self, id: TallyId) -> Name {
        self.topology_of(id).scope.key.clone()
    }

    /// The count in the node's domain, or `None` if the node is in none.
    pub fn count_in_domain_of(&self, id: TallyId, node: NodeId) -> Option<i32> {
        let domain = self.topology_of(id).domain(node)?;
        Some(self.tallies[id].counts.0.get(&domain).copied().unwrap_or(0))
    }

    /// The node's whole domain as an obstacle, or `None` where each host is a domain of its own.
    pub fn wide_obstacle(&self, id: TallyId, node: NodeId) -> Option<Obstacle> {
        let topology = self.topology_of(id);
        if topology.by_host {
            return None;
        }
        Some(Obstacle::Domain(id, topology.domain(node)?))
    }

    pub fn is_by_host(&self, id: TallyId) -> bool {
        self.topology_of(id).by_host
    }

    /// A number that grows with each pod that the tally counts, and with each new domain other than a host.
    pub fn stamp(&self, id: TallyId) -> i64 {
        let wide_domains = if self.is_by_host(id) { 0 } else { self.domains(id) };
        self.tallies[id].total + wide_domains as i64
    }

    /// Whether the tally counts no pod in any domain.
    pub fn is_empty(&self, id: TallyId) -> bool {
        self.tallies[id].counts.0.is_empty()
    }

    /// How many domains have a node that counts.
    pub fn domains(&self, id: TallyId) -> usize {
        self.topology_of(id).nodes_per_domain.0.len()
    }

    /// The lowest count over all domains in scope.
    pub fn lowest(&self, id: TallyId) -> i32 {
        let tally = &self.tallies[id];
        let has_empty_domain = tally.counts.0.len() < self.domains(id);
        if has_empty_domain {
            return 0;
        }
        let lowest = tally.lowest.get().unwrap_or_else(|| tally.counts.0.values().copied().min().unwrap_or(0));
        tally.lowest.set(Some(lowest));
        lowest
    }

    fn topology_of(&self, id: TallyId) -> &Topology<'a> {
        &self.topologies[self.tallies[id].topology]
    }
}
