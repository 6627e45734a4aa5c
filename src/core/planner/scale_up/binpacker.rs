//! How many new nodes a set of pods needs: the hardest to place first, each on the first new node that takes it.

use tideline_expanders::Size;

use super::packing_order::{Sequence, better_of_both, queue};
use super::{NewNode, PodEquivalenceGroup};
use crate::model::{HashMap, HashSet, NodeId, Pod};
use crate::planner::context::ScanContext;
use crate::planner::groups::Group;
use crate::planner::limits::Totals;
use crate::planner::supply::UpcomingNode;
use crate::planner::templates::Shape;
use crate::planner::types::{NoScaleUpReason, Purpose};
use crate::scheduler::{Packer, Query, Sandbox};

/// One group's nodes of one shape, and how many more it can give.
#[derive(Clone)]
pub(in crate::planner) struct GrowableGroup<'a> {
    pub group: usize,
    pub shape: &'a Shape,
    pub is_speculative: bool,
    /// In capacity units, as are `max` and `zone_loads`.
    pub target: u32,
    pub max: u32,
    pub zone_loads: Vec<u32>,
}

impl<'a> GrowableGroup<'a> {
    /// A group's certain nodes, or why it cannot be asked for any. Its bounds are left to the caller.
    pub fn of(at: usize, group: &Group, context: ScanContext<'_, 'a>) -> Result<Self, NoScaleUpReason> {
        let ScanContext { census, supply, templates, settings, now, .. } = context;
        if let Some(why) = &group.cloud.cannot_launch {
            return Err(NoScaleUpReason::CannotLaunch(why.clone()));
        }
        let shape = templates[at].as_ref().ok_or(NoScaleUpReason::NoTemplate)?.certain();
        match group.backed_off(now) {
            _ if !census.groups[at].counts.are_healthy(&settings.health) => Err(NoScaleUpReason::Unhealthy),
            Some(backoff) => Err(NoScaleUpReason::BackedOff(backoff.failure.clone())),
            None => {
                let (target, max, zone_loads) = (group.target(), group.cloud.max, supply.zone_loads[at].clone());
                Ok(Self { group: at, shape, is_speculative: false, target, max, zone_loads })
            }
        }
    }

    /// Counts one more node, in this zone.
    pub fn give(&mut self, zone: usize) {
        self.target += self.shape.weight;
        self.zone_loads[zone] += self.shape.weight;
    }

    pub fn has_room(&self) -> bool {
        self.target + self.shape.weight <= self.max
    }

    /// The zones in which the cloud may launch next: it keeps them even.
    pub fn next_zones(&self) -> Vec<usize> {
        self.zones_at(self.zone_loads.iter().copied().min().unwrap_or(0))
    }

    fn zones_at(&self, load: u32) -> Vec<usize> {
        (0..self.zone_loads.len()).filter(|zone| self.zone_loads[*zone] == load).collect()
    }
}

/// Nodes opened in the sandbox, and the pods placed on them. The caller keeps or reverts them.
#[derive(Clone)]
pub(super) struct Binpacker<'a> {
    pub sources: Vec<GrowableGroup<'a>>,
    pub totals: Totals<'a>,
    most_nodes: usize,
    foresight: bool,
    /// By class: how many of its pods to place. All, without this.
    shares: Option<HashMap<usize, usize>>,
    pub purchases: Vec<NewNode<'a>>,
    /// A class, and the node for its next unserved pod.
    pub places: Vec<(usize, NodeId)>,
    pub requested: Size,
}

impl<'a> Binpacker<'a> {
    /// With several sources, each node comes from the smallest group that suits the pod.
    pub fn new(sources: Vec<GrowableGroup<'a>>, totals: Totals<'a>, most_nodes: usize) -> Self {
        let (foresight, shares, purchases, places, requested) = Default::default();
        Self { sources, totals, most_nodes, foresight, shares, purchases, places, requested }
    }

    /// Leaves out the pods that would not be on its [best nodes](Self::best_nodes).
    pub fn for_best_nodes(
        self,
        sandbox: &mut Sandbox<'a>,
        classes: &[PodEquivalenceGroup<'a>],
        order: &[usize],
    ) -> Self {
        let start = sandbox.mark();
        let (quote, shares) = self.clone().pack(sandbox, &mut Packer::default(), classes, order).best_nodes(classes);
        sandbox.revert(start);
        Self { shares: Some(shares), most_nodes: quote.nodes as usize, ..self }
    }

    /// For a quote: a spread gives this zone its whole share, as it will once the other zones keep pace. A group
    /// judged by the one pod that the skew allows at first would be chosen for the wrong reasons.
    pub fn with_foresight(self) -> Self {
        Self { foresight: true, ..self }
    }

    /// Packs in whichever order takes fewer new nodes. Each pod on a new node may let a spread use the `present` ones
    /// again, so they are asked before another is opened.
    pub fn pack_tightly(
        self,
        sandbox: &mut Sandbox<'a>,
        classes: &[PodEquivalenceGroup<'a>],
        largest_first: &[usize],
        present: &[NodeId],
    ) -> Self {
        let packer = || Packer::over(present.to_vec());
        let pack = |sandbox: &mut Sandbox<'a>, sequence| match sequence {
            Sequence::LargestFirst => self.clone().pack(sandbox, &mut packer(), classes, largest_first),
            Sequence::AsQueued => self.clone().pack_as_queued(sandbox, packer(), classes, largest_first),
        };
        if largest_first.len() < 2 {
            return pack(sandbox, Sequence::LargestFirst);
        }
        better_of_both(sandbox, pack, |one, other| {
            one.purchases.len() < other.purchases.len() && one.places.len() >= other.places.len()
        })
    }

    fn pack_as_queued(
        mut self,
        sandbox: &mut Sandbox<'a>,
        mut packer: Packer,
        classes: &[PodEquivalenceGroup<'a>],
        among: &[usize],
    ) -> Self {
        let mut stuck = HashSet::default();
        for (at, nth) in queue(classes, among.iter().copied().filter(|at| classes[*at].wants_nodes())) {
            let Some(pod) = self.share(classes, at).get(nth..=nth).filter(|_| !stuck.contains(&at)) else { continue };
            if self.place_run(sandbox, &mut packer, (at, classes[at].query), pod) == 0 {
                stuck.insert(at);
            }
        }
        self
    }

    /// The pods of this class that it is to place.
    fn share<'c>(&self, classes: &'c [PodEquivalenceGroup<'a>], at: usize) -> &'c [&'a Pod] {
        let pods = classes[at].unserved();
        self.shares.as_ref().map_or(pods, |shares| &pods[..shares.get(&at).copied().unwrap_or(0)])
    }

    /// A node is opened for each pod that `packer` has no room for, and is offered to it.
    pub fn pack(
        mut self,
        sandbox: &mut Sandbox<'a>,
        packer: &mut Packer,
        classes: &[PodEquivalenceGroup<'a>],
        order: &[usize],
    ) -> Self {
        for at in order.iter().filter(|at| classes[**at].wants_nodes()) {
            let (class, pods) = (&classes[*at], self.share(classes, *at));
            let placed = self.place_run(sandbox, packer, (*at, class.query), pods);
            if self.foresight && (1..pods.len()).contains(&placed) {
                let (relaxed, domains) = sandbox.without_wide_spread(class.query);
                let share = pods.get(placed..pods.len().div_ceil(domains)).filter(|_| relaxed != class.query);
                self.place_run(sandbox, packer, (*at, relaxed), share.unwrap_or_default());
            }
        }
        self
    }

    /// Returns how many of the pods, from the first on, were placed.
    fn place_run(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        packer: &mut Packer,
        (class, query): (usize, Query),
        pods: &[&'a Pod],
    ) -> usize {
        for (placed, pod) in pods.iter().enumerate() {
            let opened = self.purchases.len();
            let node = packer.place(sandbox, pod, query).or_else(|| {
                let node = self.open_for(sandbox, query)?;
                sandbox.place(pod, node);
                Some(node)
            });
            let Some(node) = node else { return placed };
            self.purchases[opened..].iter().for_each(|purchase| packer.offer(purchase.berth.node));
            self.places.push((class, node));
            self.requested = self.requested.plus(pod.needs.requests.size());
        }
        pods.len()
    }

    /// Adds nodes that no pod asked for, each to the smallest group that can give one.
    pub fn grow_by(mut self, sandbox: &mut Sandbox<'a>, nodes: u32, purpose: Purpose) -> Self {
        for _ in 0..nodes {
            let able = (0..self.sources.len()).filter(|at| self.can_give(*at, 1));
            let Some(at) = able.min_by_key(|at| self.sources[*at].target) else { break };
            self.open(sandbox, at, self.sources[at].next_zones()[0]);
        }
        self.purchases.iter_mut().for_each(|purchase| purchase.purpose = purpose);
        self
    }

    fn open_for(&mut self, sandbox: &mut Sandbox<'a>, query: Query) -> Option<NodeId> {
        let mut smallest_first: Vec<_> = (0..self.sources.len()).filter(|source| self.can_give(*source, 1)).collect();
        smallest_first.sort_by_key(|source| self.sources[*source].target);
        let suits = |sandbox: &mut Sandbox<'a>, source: &GrowableGroup<'a>, zone: &usize| {
            sandbox.check_new(query, &source.shape.template_nodes[*zone]).is_ok()
        };
        for at in &smallest_first {
            let source = &self.sources[*at];
            if let Some(zone) = source.next_zones().into_iter().find(|zone| suits(sandbox, source, zone)) {
                return Some(self.open(sandbox, *at, zone));
            }
        }
        // A zone that is one node ahead is reached by first letting the others catch up.
        for at in smallest_first {
            let source = &self.sources[at];
            let lagging = source.next_zones();
            let mut ahead = source.zones_at(source.zone_loads[lagging[0]] + source.shape.weight).into_iter();
            let Some(zone) = ahead.find(|zone| suits(sandbox, source, zone)) else { continue };
            if self.can_give(at, lagging.len() as u32 + 1) {
                let (mark, before) = (sandbox.mark(), (source.clone(), self.totals.clone(), self.purchases.len()));
                let nodes: Vec<_> =
                    lagging.into_iter().chain([zone]).map(|zone| self.open(sandbox, at, zone)).collect();
                if let Some(node) = nodes.last().filter(|node| sandbox.check(query, **node).is_ok()) {
                    return Some(*node);
                }
                sandbox.revert(mark);
                (self.sources[at], self.totals) = (before.0, before.1);
                self.purchases.truncate(before.2);
            }
        }
        None
    }

    pub fn can_give(&self, source: usize, nodes: u32) -> bool {
        let GrowableGroup { shape, target, max, .. } = &self.sources[source];
        target + nodes * shape.weight <= *max
            && self.purchases.len() + nodes as usize <= self.most_nodes
            && self.totals.may_add(shape, nodes).is_ok()
    }

    fn open(&mut self, sandbox: &mut Sandbox<'a>, source: usize, zone: usize) -> NodeId {
        let source = &mut self.sources[source];
        let (template_node, weight) = (&source.shape.template_nodes[zone], source.shape.weight);
        let berth = UpcomingNode { node: sandbox.add_node(template_node), group: source.group, zone };
        source.give(zone);
        self.totals.add(&template_node.node);
        self.purchases.push(NewNode {
            berth,
            template_node,
            weight,
            is_speculative: source.is_speculative,
            purpose: Purpose::Pods,
        });
        berth.node
    }
}
