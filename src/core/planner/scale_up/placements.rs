//! The pending pods of one scan, and the places that they have been given.

use std::cmp::Reverse;
use std::sync::Arc;

use super::Hints;
use super::hints::HintedNodes;
use super::large_orders::{MIN_LARGE_ORDER, can_simulate_the_scheduler};
use super::packing_order::{PackingOrder, better_of_both, pod_groups_as_queued, pods_as_queued};
use crate::model::{HashMap, HashSet, NodeId, Pod, PodTerm, Time, keys};
use crate::planner::context::ScanContext;
use crate::planner::demand::Pending;
use crate::planner::groups::Group;
use crate::planner::supply::{Supply, UpcomingNode, in_name_order};
use crate::planner::types::Purpose;
use crate::scheduler::{Packer, Query, Sandbox, TemplateNode, place_as_scheduler};

/// Pending pods that the filters cannot tell apart.
pub(super) struct PodEquivalenceGroup<'a> {
    pub query: Query,
    pub pods: Vec<&'a Pod>,
    /// How many of the pods, from the first on, have a place.
    pub placed: usize,
    pub may_scale_up: bool,
    /// The pods wait for their turn behind pods that have less choice.
    pub deferred: bool,
    /// The indexes of the expansion options that have been chosen for some of the pods.
    pub chosen_options: Vec<usize>,
}

impl<'a> PodEquivalenceGroup<'a> {
    pub fn unplaced(&self) -> &[&'a Pod] {
        &self.pods[self.placed..]
    }

    /// Whether nodes may be added for some of the pods now.
    pub fn wants_nodes(&self) -> bool {
        self.may_scale_up && !self.deferred && self.placed < self.pods.len()
    }

    /// How many nodes it needs if no two of its pods can share one, and otherwise none. Such pods are placed first, so
    /// that others fill the nodes that they need anyway.
    pub fn nodes_of_its_own(&self) -> usize {
        let needs = &self.pods[0].needs;
        let repels_itself = |term: &Arc<PodTerm>| {
            term.topology_key == keys::HOSTNAME && term.pods.labels.matches(&self.pods[0].identity.labels)
        };
        if needs.anti_affinity.iter().any(repels_itself) || !needs.ports.is_empty() { self.unplaced().len() } else { 0 }
    }

    /// One pod's size in thousandths of a unit of work. It is a whole number, so that sums compare exactly.
    fn size(&self) -> i64 {
        (self.pods[0].needs.requests.size().work() * 1e3) as i64
    }

    /// Whether its fit depends on where other pods are.
    pub fn is_topological(&self) -> bool {
        let needs = &self.pods[0].needs;
        !(needs.spread.is_empty() && needs.affinity.is_empty() && needs.anti_affinity.is_empty())
    }
}

/// A pod, and the node that it has been given.
#[derive(Clone, Copy)]
pub(super) struct PlacedPod<'a> {
    pub pod: &'a Pod,
    pub query: Query,
    pub node: NodeId,
}

/// A node that this scan has decided to add.
#[derive(Clone, Copy)]
pub(super) struct NewNode<'a> {
    pub upcoming: UpcomingNode,
    pub template_node: &'a TemplateNode,
    pub weight: u32,
    pub is_speculative: bool,
    pub purpose: Purpose,
    /// The node is to be launched in its zone, and not where the cloud would put it.
    pub needs_its_zone: bool,
}

/// The pods of one plan or one pod batch, the places that they have been given, and the nodes added for them.
#[derive(Default)]
pub(super) struct Placements<'a> {
    pub pod_groups: Vec<PodEquivalenceGroup<'a>>,
    pub packer: Packer,
    /// The pods are in the order in which they were placed.
    pub placed_pods: Vec<PlacedPod<'a>>,
    pub new_nodes: Vec<NewNode<'a>>,
    pub hinted_nodes: HintedNodes,
    /// Nodes expected of groups that have delivered none since they failed, each with the time of that failure.
    pub doubtful_nodes: HashMap<NodeId, Time>,
}

impl<'a> Placements<'a> {
    /// Places all the pods that have room on nodes that are ready or upcoming.
    pub fn new(
        sandbox: &mut Sandbox<'a>,
        pending: &[(Pending<'a>, Query)],
        hints: &Hints,
        groups: &[Group],
        context: ScanContext,
    ) -> Self {
        let Supply { schedulable, upcoming, .. } = context.supply;
        if hints.is_empty() && !upcoming.is_empty() {
            // A new leader has no hints, and must find the packing that the upcoming nodes were ordered for.
            return Self::without_hints(sandbox, pending, upcoming.len() >= MIN_LARGE_ORDER, groups, context);
        }
        let start = sandbox.mark();
        let hinted = |sandbox: &mut Sandbox<'a>| {
            Self::packed(sandbox, pending, hints, PackingOrder::LargestFirst, groups, context)
        };
        let placements = hinted(sandbox);
        let mut left_over = placements.pod_groups.iter().flat_map(PodEquivalenceGroup::unplaced);
        if !hints.are_of_a_large_order()
            || !left_over.any(|pod| hints.include(pod.uid))
            || !can_simulate_the_scheduler(pending, schedulable.len() + upcoming.len())
        {
            return placements;
        }
        // The scheduler has begun to place the pods in its own way. What is left of the hints may then waste room.
        sandbox.revert(start);
        let afresh = Self::without_hints(sandbox, pending, true, groups, context);
        if afresh.left_over() < placements.left_over() {
            return afresh;
        }
        sandbox.revert(start);
        hinted(sandbox)
    }

    /// Returns the better of both packing orders. If that leaves pods over, the scheduler's way of placing them may
    /// compete too.
    fn without_hints(
        sandbox: &mut Sandbox<'a>,
        pending: &[(Pending<'a>, Query)],
        scheduler_may_be_tried: bool,
        groups: &[Group],
        context: ScanContext,
    ) -> Self {
        let start = sandbox.mark();
        let pack = |sandbox: &mut Sandbox<'a>| {
            let in_order = |sandbox: &mut Sandbox<'a>, order| {
                Self::packed(sandbox, pending, &Hints::default(), order, groups, context)
            };
            better_of_both(sandbox, in_order, |one, other| one.left_over() < other.left_over())
        };
        let packed = pack(sandbox);
        let left_over = packed.left_over();
        if left_over == 0 || !scheduler_may_be_tried {
            return packed;
        }
        let scheduled = packed.into_scheduled(sandbox, pending, 0, groups, context);
        if scheduled.left_over() < left_over {
            return scheduled;
        }
        sandbox.revert(start);
        pack(sandbox)
    }

    /// Places the pods whose hints hold, and then the others in this order.
    fn packed(
        sandbox: &mut Sandbox<'a>,
        pending: &[(Pending<'a>, Query)],
        hints: &Hints,
        packing_order: PackingOrder,
        groups: &[Group],
        context: ScanContext,
    ) -> Self {
        let Supply { schedulable, upcoming, .. } = context.supply;
        let packer = Packer::over(in_name_order(context.cluster, schedulable.iter().copied()));
        let mut placements = Self { packer, ..Self::default() };
        for node in upcoming {
            placements.note_if_doubtful(*node, groups, context);
        }
        placements.add_pods(sandbox, pending, hints, groups, context);
        if packing_order == PackingOrder::AsQueued {
            placements.fill(sandbox);
        }
        for node in upcoming {
            placements.packer.offer(node.node);
        }
        if packing_order == PackingOrder::AsQueued {
            for (index, _) in pods_as_queued(&placements.pod_groups, 0..placements.pod_groups.len()) {
                placements.place_next(sandbox, index);
            }
        }
        placements.fill(sandbox);
        placements
    }

    /// Places the pods again where kube-scheduler would put them if all the nodes came at once. The first `spare` of
    /// the upcoming and new nodes are left out.
    pub fn into_scheduled(
        self,
        sandbox: &mut Sandbox<'a>,
        pending: &[(Pending<'a>, Query)],
        spare: usize,
        groups: &[Group],
        context: ScanContext,
    ) -> Self {
        self.remove_pods_from(sandbox);
        let future_nodes = self.upcoming_and_new(context.supply).skip(spare).map(|upcoming| upcoming.node);
        let nodes = Vec::from_iter(context.supply.schedulable.iter().copied().chain(future_nodes));
        let mut placements = Self { pod_groups: Vec::new(), placed_pods: Vec::new(), ..self };
        placements.add_pods(sandbox, pending, &Hints::default(), groups, context);
        for index in pod_groups_as_queued(&placements.pod_groups, 0..placements.pod_groups.len()) {
            let pod_group = &mut placements.pod_groups[index];
            let query = pod_group.query;
            let chosen_nodes = place_as_scheduler(sandbox, query, &pod_group.pods, &nodes);
            pod_group.placed = chosen_nodes.len();
            let placed = pod_group.pods.iter().zip(chosen_nodes).map(|(pod, node)| PlacedPod { pod, query, node });
            placements.placed_pods.extend(placed);
        }
        placements.packer = Packer::over(nodes);
        placements.fill(sandbox);
        placements
    }

    /// Takes the placed pods off their nodes in the sandbox, last first. They stay in `placed_pods`.
    pub fn remove_pods_from(&self, sandbox: &mut Sandbox<'a>) {
        for placed in self.placed_pods.iter().rev() {
            sandbox.remove_pod(placed.pod, placed.node);
        }
    }

    /// Returns the nodes that were already on their way, then those that are added here.
    pub fn upcoming_and_new<'p>(&'p self, supply: &'p Supply) -> impl Iterator<Item = &'p UpcomingNode> {
        supply.upcoming.iter().chain(self.new_nodes.iter().map(|new_node| &new_node.upcoming))
    }

    /// Places the pods whose hints still hold, and sorts the others into pod groups, largest first.
    pub fn add_pods(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        pending: &[(Pending<'a>, Query)],
        hints: &Hints,
        groups: &[Group],
        context: ScanContext,
    ) {
        let hinted = hints.place_hinted_pods(sandbox, pending, context, groups, self);
        let mut positions = HashMap::default();
        for (Pending { pod, may_scale_up }, query) in
            pending.iter().filter(|(pending, _)| !hinted.contains(&pending.pod.uid))
        {
            let index = *positions.entry((*query, *may_scale_up)).or_insert_with(|| {
                self.pod_groups.push(PodEquivalenceGroup {
                    query: *query,
                    pods: Vec::new(),
                    placed: 0,
                    may_scale_up: *may_scale_up,
                    deferred: false,
                    chosen_options: Vec::new(),
                });
                self.pod_groups.len() - 1
            });
            self.pod_groups[index].pods.push(pod);
        }
        self.pod_groups.sort_by_key(|pod_group| {
            Reverse((pod_group.pods[0].traits.priority, pod_group.nodes_of_its_own(), pod_group.size()))
        });
    }

    /// The nodes that may yet take pods of these pod groups, once others have been placed on new nodes.
    pub fn undecided_nodes(&self, indexes: &[usize]) -> Vec<NodeId> {
        let spreading = indexes
            .iter()
            .map(|index| &self.pod_groups[*index])
            .filter(|pod_group| !pod_group.pods[0].needs.spread.is_empty());
        let mut nodes = Vec::from_iter(spreading.flat_map(|pod_group| self.packer.undecided(pod_group.query)));
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    /// The total size of the pods that have no place.
    fn left_over(&self) -> i128 {
        self.pod_groups.iter().map(|pod_group| pod_group.unplaced().len() as i128 * i128::from(pod_group.size())).sum()
    }

    /// Adds the node to `doubtful_nodes` if its group has delivered none since it failed.
    pub fn note_if_doubtful(&mut self, upcoming: UpcomingNode, groups: &[Group], context: ScanContext) {
        if let Some(failed_at) = groups[upcoming.group].unresolved_failure(&context.settings.health, context.now) {
            self.doubtful_nodes.insert(upcoming.node, failed_at);
        }
    }

    /// Whether the pod's node is to come from a group that has failed while the pod was waiting.
    pub fn counts_on_a_failed_group(&self, placed: &PlacedPod) -> bool {
        self.doubtful_nodes.get(&placed.node).is_some_and(|failed_at| placed.pod.created <= *failed_at)
    }

    /// If pods with a zone spread count on a node of a group that has already failed them, no more nodes are added for
    /// them until that node has come. Nodes in the other zones would be of no use without it.
    pub fn hold_back_spreads(&mut self) {
        if self.doubtful_nodes.is_empty() {
            return;
        }
        let is_at_risk = |placed: &&PlacedPod| {
            placed.pod.needs.spread.iter().any(|spread| spread.term.topology_key != keys::HOSTNAME)
                && self.counts_on_a_failed_group(placed)
        };
        let held: HashSet<_> = self.placed_pods.iter().filter(is_at_risk).map(|placed| placed.query).collect();
        for pod_group in self.pod_groups.iter_mut().filter(|pod_group| held.contains(&pod_group.query)) {
            pod_group.may_scale_up = false;
        }
    }

    /// Places all that the nodes so far have room for.
    pub fn fill(&mut self, sandbox: &mut Sandbox<'a>) {
        loop {
            let before = self.placed_pods.len();
            for index in 0..self.pod_groups.len() {
                while self.place_next(sandbox, index) {}
            }
            if self.placed_pods.len() == before {
                return self.hold_back_spreads();
            }
        }
    }

    /// Places the pod group's next pod, and returns whether there was one and it found room.
    fn place_next(&mut self, sandbox: &mut Sandbox<'a>, index: usize) -> bool {
        let pod_group = &mut self.pod_groups[index];
        let Some(pod) = pod_group.unplaced().first().copied() else { return false };
        let Some(node) = self.packer.place(sandbox, pod, pod_group.query) else { return false };
        self.placed_pods.push(PlacedPod { pod, query: pod_group.query, node });
        pod_group.placed += 1;
        true
    }
}
