//! Counts of pods per topology domain, which make an affinity or spread check a lookup.
//!
//! A tally is started the first time that a query needs it, from the cluster's label index and the sandbox's moves so
//! far, and follows every later move. So a scan pays for the selectors that it asks about, and for no others.

use std::cell::Cell;
use std::sync::Arc;

use smallvec::SmallVec;

use super::layout::{Counts, Domain, Layout, Scope};
use super::move_index::MoveIndex;
use super::sandbox::{NodeInfo, Step};
use crate::model::{Cluster, HashMap, Name, NodeId, NodeRules, Pod, PodTerm, SelectorIndex, address};

pub(super) type TallyId = usize;
/// What a new layout and a new tally cost in steps of the [budget](super::budget), besides the nodes and pods in them.
const LAYOUT_STEPS: u64 = 5000;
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
pub(super) enum Subject<'a> {
    /// Those that match all of these terms.
    Matching(&'a [Arc<PodTerm>]),
    /// Those that have this anti-affinity term.
    Carrying(&'a Arc<PodTerm>),
    /// Those that match and are not terminating.
    Spreading(&'a Arc<PodTerm>),
}

impl Subject<'_> {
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
    subject: Subject<'a>,
    layout: usize,
    counts: Counts,
    total: i64,
    /// The lowest of `counts`, until they next change.
    lowest: Cell<Option<i32>>,
}

impl Tally<'_> {
    fn covers(&self, cluster: &Cluster, pod: &Pod) -> bool {
        match self.subject {
            Subject::Matching(terms) => terms.iter().all(|term| cluster.selects(&term.pods, &pod.identity)),
            Subject::Spreading(term) => cluster.selects(&term.pods, &pod.identity),
            Subject::Carrying(term) => pod.needs.anti_affinity.contains(term),
        }
    }

    /// For a pod that it covers.
    fn count(&mut self, layout: &Layout, pod: &Pod, node: NodeId, change: i32) {
        let terminating = pod.deleted.is_some() && matches!(self.subject, Subject::Spreading(_));
        if let Some(domain) = layout.counted_domain(node).filter(|_| !terminating) {
            self.counts.add(domain, change);
            self.total += i64::from(change);
            self.lowest.set(None);
        }
    }
}

#[derive(Default)]
pub(super) struct Tallies<'a> {
    layouts: Vec<Layout<'a>>,
    layout_ids: HashMap<Scope<'a>, usize>,
    tallies: Vec<Tally<'a>>,
    tally_ids: HashMap<(Subject<'a>, usize), TallyId>,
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
    pub fn tally(&mut self, view: SandboxView<'_, 'a>, subject: Subject<'a>, scope: Scope<'a>) -> TallyId {
        let layout = self.layout(view.node_infos, scope);
        if let Some(id) = self.tally_ids.get(&(subject.clone(), layout)) {
            return *id;
        }
        let (id, cluster, domains) = (self.tallies.len(), view.cluster, &self.layouts[layout]);
        let (counts, total, lowest) = Default::default();
        let mut tally = Tally { subject: subject.clone(), layout, counts, total, lowest };
        let mut visited = 0;
        let moves = match subject {
            Subject::Carrying(term) => {
                self.by_carried_term.insert(term, id);
                cluster.pods_carrying(term).for_each(|(pod, node)| tally.count(domains, pod, node, 1));
                self.moves.carrying(view.journal, term)
            }
            Subject::Spreading(term) | Subject::Matching([term, ..]) => {
                self.by_selector.insert(&term.pods, id);
                let one_term = !matches!(subject, Subject::Matching([_, _, ..]));
                let tested = cluster.visit_selected(&term.pods, |pod, node| {
                    visited += 1;
                    if one_term || tally.covers(cluster, pod) {
                        tally.count(domains, pod, node, 1);
                    }
                });
                self.steps += tested as u64 * steps_to_test(term);
                self.moves.selected(view.journal, &term.pods)
            }
            Subject::Matching([]) => Vec::new(),
        };
        self.steps += TALLY_STEPS + (visited + moves.len()) as u64 * subject.steps_to_count();
        for (pod, node, change) in moves.into_iter().filter_map(|at| view.journal.get(at as usize)?.pod_change()) {
            if tally.covers(cluster, pod) {
                tally.count(domains, pod, node, change);
            }
        }
        self.tallies.push(tally);
        self.tally_ids.insert((subject, layout), id);
        id
    }

    fn layout(&mut self, node_infos: &[NodeInfo], scope: Scope<'a>) -> usize {
        *self.layout_ids.entry(scope).or_insert_with_key(|scope| {
            let requirements = scope.selected_by.map_or(0, NodeRules::requirements) + scope.required_keys.len();
            self.steps += LAYOUT_STEPS + (node_infos.len() * (1 + requirements / 8)) as u64;
            self.layouts.push(Layout::new(scope.clone(), node_infos));
            self.layouts.len() - 1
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
            tally.count(&self.layouts[tally.layout], pod, node, change);
        }
    }

    pub fn push_seat(&mut self, node_info: &NodeInfo) {
        self.layouts.iter_mut().for_each(|layout| layout.push(node_info));
    }

    pub fn pop_seat(&mut self) {
        self.layouts.iter_mut().for_each(Layout::pop);
    }

    /// Whether closing a seat can change any count.
    pub fn heed_taints(&self) -> bool {
        self.layouts.iter().any(|layout| layout.scope.tolerated_by.is_some())
    }

    /// The seat's pods must be counted out before, and in again after.
    pub fn relocate(&mut self, id: NodeId, node_info: &NodeInfo) {
        self.layouts.iter_mut().for_each(|layout| layout.relocate(id, node_info));
    }

    pub fn wide_domains(&self) -> usize {
        let wide = self.layouts.iter().filter(|layout| !layout.by_host);
        wide.map(|layout| layout.nodes_per_domain.0.len()).sum()
    }

    pub fn key(&self, tally: TallyId) -> Name {
        self.layouts[self.tallies[tally].layout].scope.key.clone()
    }

    /// The count in this node's domain, or `None` if it lacks the key.
    pub fn beside(&self, tally: TallyId, node: NodeId) -> Option<i32> {
        let tally = &self.tallies[tally];
        let domain = self.layouts[tally.layout].domain(node)?;
        Some(tally.counts.0.get(&domain).copied().unwrap_or(0))
    }

    /// `None` where each host is a domain of its own.
    pub fn wide_obstacle(&self, tally: TallyId, node: NodeId) -> Option<Obstacle> {
        let layout = &self.layouts[self.tallies[tally].layout];
        Some(Obstacle::Domain(tally, layout.domain(node).filter(|_| !layout.by_host)?))
    }

    pub fn is_by_host(&self, tally: TallyId) -> bool {
        self.layouts[self.tallies[tally].layout].by_host
    }

    pub fn stamp(&self, tally: TallyId) -> i64 {
        self.tallies[tally].total + if self.is_by_host(tally) { 0 } else { self.domains(tally) as i64 }
    }

    pub fn is_empty(&self, tally: TallyId) -> bool {
        self.tallies[tally].counts.0.is_empty()
    }

    pub fn domains(&self, tally: TallyId) -> usize {
        self.layouts[self.tallies[tally].layout].nodes_per_domain.0.len()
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
