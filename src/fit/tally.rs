//! Counts of pods per topology domain, which make an affinity or spread check a lookup.
//!
//! A tally is started the first time that a query needs it, from the cluster's label index and the sandbox's moves so
//! far, and follows every later move. So a scan pays for the selectors that it asks about, and for no others.

use std::cell::Cell;
use std::sync::Arc;

use smallvec::SmallVec;

use super::sandbox::{Seat, Step};
use crate::model::{Cluster, HashMap, Name, NodeId, NodeRules, Pod, PodTerm, SelectorIndex, Taint, address, keys};

pub(super) type TallyId = usize;
type Domain = u32;
type Covering = SmallVec<[TallyId; 4]>;

/// Imagined nodes share their blueprint's labels, so each gets a hostname domain from here up.
const IMAGINED_HOSTS: Domain = 1 << 31;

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

/// Which nodes form domains, and by which key.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Scope<'a> {
    pub key: Name,
    pub required_keys: Vec<&'a Name>,
    pub selected_by: Option<&'a NodeRules>,
    pub tolerated_by: Option<&'a NodeRules>,
}

/// A scope, worked out for every seat.
struct Layout<'a> {
    scope: Scope<'a>,
    ids: HashMap<Name, Domain>,
    /// By seat: its domain if it has the key, and whether it is in scope.
    seats: Vec<(Option<Domain>, bool)>,
    nodes_per_domain: Counts,
}

#[derive(Default)]
struct Counts(HashMap<Domain, i32>);

impl Counts {
    fn add(&mut self, domain: Domain, change: i32) {
        let count = self.0.entry(domain).or_default();
        *count += change;
        if *count == 0 {
            self.0.remove(&domain);
        }
    }
}

impl Layout<'_> {
    fn locate(&mut self, id: NodeId, seat: &Seat) -> (Option<Domain>, bool) {
        let Some(node) = &seat.node else { return (None, false) };
        let Some(value) = node.labels.get(&self.scope.key) else { return (None, false) };
        let domain = if seat.imagined && self.scope.key == keys::HOSTNAME {
            if seat.landmark {
                return (None, false);
            }
            IMAGINED_HOSTS + id as Domain
        } else {
            let next = self.ids.len() as Domain;
            *self.ids.entry(value.clone()).or_insert(next)
        };
        let tolerated = |rules: &NodeRules| {
            rules.untolerated(node).is_none()
                && (!seat.closed || rules.tolerates(&Taint::no_schedule(keys::HARD_TAINT)))
        };
        let in_scope = self.scope.required_keys.iter().all(|key| node.labels.get(key).is_some())
            && self.scope.selected_by.is_none_or(|rules| rules.selects(node))
            && self.scope.tolerated_by.is_none_or(tolerated);
        (Some(domain), in_scope)
    }

    fn push(&mut self, seat: &Seat) {
        let located = self.locate(self.seats.len(), seat);
        self.seats.push(located);
        self.count_node(self.seats.len() - 1, 1);
    }

    fn count_node(&mut self, id: NodeId, change: i32) {
        if let Some(domain) = self.counted_domain(id) {
            self.nodes_per_domain.add(domain, change);
        }
    }

    fn counted_domain(&self, id: NodeId) -> Option<Domain> {
        let (domain, in_scope) = self.seats[id];
        domain.filter(|_| in_scope)
    }
}

struct Tally<'a> {
    subject: Subject<'a>,
    layout: usize,
    counts: Counts,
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
    by_selector: SelectorIndex,
    by_carried_term: HashMap<&'a PodTerm, TallyId>,
    /// By identity and needs: how many tallies there were when it was last looked up, and those that cover it.
    covering: HashMap<(usize, usize), (usize, Covering)>,
}

/// What a new tally is counted from.
#[derive(Clone, Copy)]
pub(super) struct Scene<'s, 'a> {
    pub cluster: &'a Cluster,
    pub seats: &'s [Seat<'a>],
    pub journal: &'s [Step<'a>],
}

impl<'a> Tallies<'a> {
    pub fn tally(&mut self, scene: Scene<'_, 'a>, subject: Subject<'a>, scope: Scope<'a>) -> TallyId {
        let layout = self.layout(scene.seats, scope);
        if let Some(id) = self.tally_ids.get(&(subject.clone(), layout)) {
            return *id;
        }
        let (id, cluster, domains) = (self.tallies.len(), scene.cluster, &self.layouts[layout]);
        let mut tally = Tally { subject: subject.clone(), layout, counts: Counts::default(), lowest: Cell::new(None) };
        match subject {
            Subject::Carrying(term) => {
                self.by_carried_term.insert(term, id);
                cluster.pods_carrying(term).for_each(|(pod, node)| tally.count(domains, pod, node, 1));
            }
            Subject::Spreading(term) | Subject::Matching([term, ..]) => {
                self.by_selector.insert(&term.pods, id);
                let one_term = !matches!(subject, Subject::Matching([_, _, ..]));
                cluster.visit_selected(&term.pods, |pod, node| {
                    if one_term || tally.covers(cluster, pod) {
                        tally.count(domains, pod, node, 1);
                    }
                });
            }
            Subject::Matching([]) => {}
        }
        let mut last = None;
        for (pod, node, change) in scene.journal.iter().filter_map(Step::pod_change) {
            let (_, covered) = *last.insert(match last {
                Some((shape, covered)) if shape == shape_of(pod) => (shape, covered),
                _ => (shape_of(pod), tally.covers(cluster, pod)),
            });
            if covered {
                tally.count(domains, pod, node, change);
            }
        }
        self.tallies.push(tally);
        self.tally_ids.insert((subject, layout), id);
        id
    }

    fn layout(&mut self, seats: &[Seat], scope: Scope<'a>) -> usize {
        *self.layout_ids.entry(scope).or_insert_with_key(|scope| {
            let (ids, nodes_per_domain) = Default::default();
            let mut layout =
                Layout { scope: scope.clone(), ids, seats: Vec::with_capacity(seats.len()), nodes_per_domain };
            seats.iter().for_each(|seat| layout.push(seat));
            self.layouts.push(layout);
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
            for id in selecting.chain(carried.copied()).filter(|id| id >= seen) {
                if !covering.contains(&id) && self.tallies[id].covers(cluster, pod) {
                    covering.push(id);
                }
            }
            *seen = self.tallies.len();
        }
        for id in covering {
            let tally = &mut self.tallies[*id];
            tally.count(&self.layouts[tally.layout], pod, node, change);
        }
    }

    pub fn push_seat(&mut self, seat: &Seat) {
        self.layouts.iter_mut().for_each(|layout| layout.push(seat));
    }

    pub fn pop_seat(&mut self) {
        for layout in &mut self.layouts {
            layout.count_node(layout.seats.len() - 1, -1);
            layout.seats.pop();
        }
    }

    /// Whether closing a seat can change any count.
    pub fn heed_taints(&self) -> bool {
        self.layouts.iter().any(|layout| layout.scope.tolerated_by.is_some())
    }

    /// The seat's pods must be counted out before, and in again after.
    pub fn relocate(&mut self, id: NodeId, seat: &Seat) {
        for layout in &mut self.layouts {
            layout.count_node(id, -1);
            layout.seats[id] = layout.locate(id, seat);
            layout.count_node(id, 1);
        }
    }

    pub fn wide_domains(&self) -> usize {
        let wide = self.layouts.iter().filter(|layout| layout.scope.key != keys::HOSTNAME);
        wide.map(|layout| layout.nodes_per_domain.0.len()).sum()
    }

    pub fn key(&self, tally: TallyId) -> Name {
        self.layouts[self.tallies[tally].layout].scope.key.clone()
    }

    /// The count in this node's domain, or `None` if it lacks the key.
    pub fn beside(&self, tally: TallyId, node: NodeId) -> Option<i32> {
        let tally = &self.tallies[tally];
        let domain = self.layouts[tally.layout].seats[node].0?;
        Some(tally.counts.0.get(&domain).copied().unwrap_or(0))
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
