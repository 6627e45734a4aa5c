//! Working out how many new nodes some pods need: the hardest to place go first, each on the first node that takes it.

use tideline_expanders::Size;

use super::packing_order::{PackingOrder, better_of_both, pods_as_queued};
use super::{NewNode, PodEquivalenceGroup};
use crate::model::{HashMap, HashSet, NodeId, Pod};
use crate::planner::context::ScanContext;
use crate::planner::groups::Group;
use crate::planner::limits::Totals;
use crate::planner::supply::UpcomingNode;
use crate::planner::templates::Shape;
use crate::planner::types::{NoScaleUpReason, Purpose};
use crate::scheduler::{Packer, Query, Sandbox};

/// A group that may be asked for nodes of one shape, with its size as the plan so far leaves it.
#[derive(Clone)]
pub(in crate::planner) struct GrowableGroup<'a> {
    pub group: usize,
    pub shape: &'a Shape,
    pub is_speculative: bool,
    /// The target is in capacity units, as are `max` and `zone_loads`.
    pub target: u32,
    pub max: u32,
    pub zone_loads: Vec<u32>,
    /// Whether each zone may be chosen for a node. It is empty if the cloud chooses.
    open_zones: Vec<bool>,
}

impl<'a> GrowableGroup<'a> {
    /// Returns the group with its certain shape, or why it cannot be asked for nodes. The caller checks its maximum.
    pub fn of(index: usize, group: &Group, context: ScanContext<'_, 'a>) -> Result<Self, NoScaleUpReason> {
        let ScanContext { census, supply, templates, settings, now, .. } = context;
        if let Some(pause) = &group.pauses.scale_up {
            return Err(NoScaleUpReason::Paused(pause.clone()));
        }
        if let Some(why) = group.cannot_launch() {
            return Err(NoScaleUpReason::CannotLaunch(why.clone()));
        }
        let shape = templates[index].as_ref().ok_or(NoScaleUpReason::NoTemplate)?.certain();
        if !census.groups[index].counts.are_healthy(&settings.health) {
            return Err(NoScaleUpReason::Unhealthy);
        }
        if let Some(backoff) = group.backed_off(now) {
            return Err(NoScaleUpReason::BackedOff(backoff.failure.clone()));
        }
        let chooses_zones = settings.ahead.launches_in_zone && group.can_launch_in_zone(now);
        let zones = templates[index].iter().filter(|_| chooses_zones).flat_map(|template| &template.zones);
        Ok(Self {
            open_zones: zones.map(|zone| group.shortage_in(zone, now).is_none()).collect(),
            group: index,
            shape,
            is_speculative: false,
            target: group.target(),
            max: group.cloud.max,
            zone_loads: supply.zone_loads[index].clone(),
        })
    }

    /// The same group with another of its template's shapes.
    pub fn with_shape(self, shape: &'a Shape, is_speculative: bool) -> Self {
        Self { shape, is_speculative, ..self }
    }

    /// Counts one more node, in this zone.
    pub fn count_new_node(&mut self, zone: usize) {
        self.target += self.shape.weight;
        self.zone_loads[zone] += self.shape.weight;
    }

    /// Whether one more node stays within the group's maximum.
    pub fn has_room(&self) -> bool {
        self.target + self.shape.weight <= self.max
    }

    /// The zones in which the cloud may launch next: it keeps them even.
    pub fn next_zones(&self) -> Vec<usize> {
        self.zones_with_load(self.zone_loads.iter().copied().min().unwrap_or(0))
    }

    fn zones_with_load(&self, load: u32) -> Vec<usize> {
        (0..self.zone_loads.len()).filter(|zone| self.zone_loads[*zone] == load).collect()
    }
}

/// How many of a spread's pods an estimate for one zone includes.
#[derive(Clone, Copy)]
pub(super) enum ZoneShare {
    OwnPart,
    /// The other pods will be shared among the zones too, so each zone's nodes hold the same mix as all pods are.
    All,
}

/// Adds nodes to the sandbox, and places pods on them. The caller commits the result, or reverts the sandbox.
#[derive(Clone)]
pub(super) struct Binpacker<'a> {
    pub growable_groups: Vec<GrowableGroup<'a>>,
    pub totals: Totals<'a>,
    max_nodes: usize,
    /// See [`Self::assuming_zones_keep_pace`].
    zones_keep_pace: Option<ZoneShare>,
    /// See [`Self::adding_evenly`]. These are the groups' targets from before.
    first_targets: Option<Vec<u32>>,
    /// How many pods of each pod group to place. All are placed if this is `None`.
    pod_limits: Option<HashMap<usize, usize>>,
    pub new_nodes: Vec<NewNode<'a>>,
    /// Each entry is the index of a pod group, and the node for its next unplaced pod.
    pub assignments: Vec<(usize, NodeId)>,
    pub requested: Size,
}

impl<'a> Binpacker<'a> {
    /// With several groups, each node comes from the smallest group that suits the pod.
    pub fn new(growable_groups: Vec<GrowableGroup<'a>>, totals: Totals<'a>, max_nodes: usize) -> Self {
        Self {
            growable_groups,
            totals,
            max_nodes,
            zones_keep_pace: None,
            first_targets: None,
            pod_limits: None,
            new_nodes: Vec::new(),
            assignments: Vec::new(),
            requested: Size::default(),
        }
    }

    /// Takes each node from the group that has added the least CPU so far, whatever the groups' sizes.
    pub fn adding_evenly(self) -> Self {
        Self { first_targets: Some(self.growable_groups.iter().map(|growable| growable.target).collect()), ..self }
    }

    /// The group with the lowest of these numbers is asked first for the next node.
    fn turn_of(&self, index: usize) -> i64 {
        let GrowableGroup { shape, target, .. } = &self.growable_groups[index];
        let Some(first_targets) = &self.first_targets else { return i64::from(*target) };
        i64::from((target - first_targets[index]) / shape.weight) * shape.template_nodes[0].node.allocatable.cpu
    }

    /// Leaves out the pods that would not be on its [fullest nodes](Self::fullest_nodes).
    pub fn limited_to_fullest_nodes(
        self,
        sandbox: &mut Sandbox<'a>,
        pod_groups: &[PodEquivalenceGroup<'a>],
        order: &[usize],
    ) -> Self {
        let start = sandbox.mark();
        let fullest = self.clone().pack(sandbox, &mut Packer::default(), pod_groups, order).fullest_nodes(pod_groups);
        sandbox.revert(start);
        Self { pod_limits: Some(fullest.pod_counts), max_nodes: fullest.estimate.nodes as usize, ..self }
    }

    /// Makes a spread give this zone its whole share, as it will once the other zones keep pace. This is for estimates:
    /// a group judged by the one pod that the skew allows at first would be chosen for the wrong reasons.
    pub fn assuming_zones_keep_pace(self, share: ZoneShare) -> Self {
        Self { zones_keep_pace: Some(share), ..self }
    }

    /// Packs in whichever order takes fewer new nodes. Each pod on a new node may let a spread use the `existing_nodes`
    /// again, so those are tried before another node is added.
    pub fn pack_tightly(
        self,
        sandbox: &mut Sandbox<'a>,
        pod_groups: &[PodEquivalenceGroup<'a>],
        largest_first: &[usize],
        existing_nodes: &[NodeId],
    ) -> Self {
        let packer = || Packer::over(existing_nodes.to_vec());
        let pack = |sandbox: &mut Sandbox<'a>, packing_order| match packing_order {
            PackingOrder::LargestFirst => self.clone().pack(sandbox, &mut packer(), pod_groups, largest_first),
            PackingOrder::AsQueued => self.clone().pack_as_queued(sandbox, packer(), pod_groups, largest_first),
        };
        if largest_first.len() < 2 {
            return pack(sandbox, PackingOrder::LargestFirst);
        }
        better_of_both(sandbox, pack, |one, other| {
            one.new_nodes.len() < other.new_nodes.len() && one.assignments.len() >= other.assignments.len()
        })
    }

    fn pack_as_queued(
        mut self,
        sandbox: &mut Sandbox<'a>,
        mut packer: Packer,
        pod_groups: &[PodEquivalenceGroup<'a>],
        indexes: &[usize],
    ) -> Self {
        let mut stuck = HashSet::default();
        let wanting = indexes.iter().copied().filter(|index| pod_groups[*index].wants_nodes());
        for (index, pod_index) in pods_as_queued(pod_groups, wanting) {
            if stuck.contains(&index) {
                continue;
            }
            let Some(pod) = self.pods_to_place(pod_groups, index).get(pod_index..=pod_index) else { continue };
            if self.place_pods(sandbox, &mut packer, index, pod_groups[index].query, pod) == 0 {
                stuck.insert(index);
            }
        }
        self
    }

    fn pods_to_place<'c>(&self, pod_groups: &'c [PodEquivalenceGroup<'a>], index: usize) -> &'c [&'a Pod] {
        let pods = pod_groups[index].unplaced();
        self.pod_limits.as_ref().map_or(pods, |pod_limits| &pods[..pod_limits.get(&index).copied().unwrap_or(0)])
    }

    /// Places the pod groups in the given order. A node is added for each pod that `packer` has no room for, and is
    /// offered to it.
    pub fn pack(
        mut self,
        sandbox: &mut Sandbox<'a>,
        packer: &mut Packer,
        pod_groups: &[PodEquivalenceGroup<'a>],
        order: &[usize],
    ) -> Self {
        for &index in order.iter().filter(|index| pod_groups[**index].wants_nodes()) {
            let query = pod_groups[index].query;
            let pods = self.pods_to_place(pod_groups, index);
            let placed = self.place_pods(sandbox, packer, index, query, pods);
            if let Some(share) = self.zones_keep_pace
                && (1..pods.len()).contains(&placed)
            {
                let (relaxed, domains) = sandbox.without_wide_spread(query);
                let zone_share = match share {
                    ZoneShare::OwnPart => pods.len().div_ceil(domains),
                    ZoneShare::All => pods.len(),
                };
                if relaxed != query && placed < zone_share {
                    self.place_pods(sandbox, packer, index, relaxed, &pods[placed..zone_share]);
                }
            }
        }
        self
    }

    /// Returns how many of the pods, from the first on, were placed.
    fn place_pods(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        packer: &mut Packer,
        pod_group_index: usize,
        query: Query,
        pods: &[&'a Pod],
    ) -> usize {
        for (placed, pod) in pods.iter().enumerate() {
            let nodes_before = self.new_nodes.len();
            let node = packer.place(sandbox, pod, query).or_else(|| {
                let node = self.add_node_for(sandbox, query)?;
                sandbox.place(pod, node);
                Some(node)
            });
            let Some(node) = node else { return placed };
            for new_node in &self.new_nodes[nodes_before..] {
                packer.offer(new_node.upcoming.node);
            }
            self.assignments.push((pod_group_index, node));
            self.requested = self.requested.plus(pod.needs.requests.size());
        }
        pods.len()
    }

    /// Adds nodes that no pod asked for, each to the smallest group that can grow.
    pub fn grow_by(mut self, sandbox: &mut Sandbox<'a>, nodes: u32, purpose: Purpose) -> Self {
        for _ in 0..nodes {
            let able = (0..self.growable_groups.len()).filter(|index| self.can_add(*index, 1));
            let Some(index) = able.min_by_key(|index| self.turn_of(*index)) else { break };
            self.add_node(sandbox, index, self.growable_groups[index].next_zones()[0]);
        }
        for new_node in &mut self.new_nodes {
            new_node.purpose = purpose;
        }
        self
    }

    /// Adds an empty node that the pod fits, in a zone that can be chosen or in which the cloud may launch next.
    fn add_node_for(&mut self, sandbox: &mut Sandbox<'a>, query: Query) -> Option<NodeId> {
        let mut smallest_first: Vec<_> =
            (0..self.growable_groups.len()).filter(|index| self.can_add(*index, 1)).collect();
        smallest_first.sort_by_key(|index| self.turn_of(*index));
        let suits = |sandbox: &mut Sandbox<'a>, growable: &GrowableGroup<'a>, zone: &usize| {
            sandbox.check_new(query, &growable.shape.template_nodes[*zone]).is_ok()
        };
        for index in &smallest_first {
            let growable = &self.growable_groups[*index];
            let suitable = Vec::from_iter((0..growable.open_zones.len()).filter(|zone| suits(sandbox, growable, zone)));
            // For a pod that any zone suits, the cloud had better choose, as it tries another when one is short.
            if suitable.len() < growable.open_zones.len() {
                let open = suitable.into_iter().filter(|zone| growable.open_zones[*zone]);
                let Some(zone) = open.min_by_key(|zone| growable.zone_loads[*zone]) else { continue };
                let node = self.add_node(sandbox, *index, zone);
                self.new_nodes.last_mut()?.needs_its_zone = true;
                return Some(node);
            }
            if let Some(zone) = growable.next_zones().into_iter().find(|zone| suits(sandbox, growable, zone)) {
                return Some(self.add_node(sandbox, *index, zone));
            }
        }
        // A zone that is one node ahead is reached by first letting the others catch up.
        smallest_first.retain(|index| self.growable_groups[*index].open_zones.is_empty());
        for index in smallest_first {
            let growable = &self.growable_groups[index];
            let lagging = growable.next_zones();
            let mut ahead =
                growable.zones_with_load(growable.zone_loads[lagging[0]] + growable.shape.weight).into_iter();
            let Some(zone) = ahead.find(|zone| suits(sandbox, growable, zone)) else { continue };
            if self.can_add(index, lagging.len() as u32 + 1) {
                let mark = sandbox.mark();
                let growable_before = growable.clone();
                let totals_before = self.totals.clone();
                let nodes_before = self.new_nodes.len();
                let nodes: Vec<_> =
                    lagging.into_iter().chain([zone]).map(|zone| self.add_node(sandbox, index, zone)).collect();
                if let Some(node) = nodes.last().filter(|node| sandbox.check(query, **node).is_ok()) {
                    return Some(*node);
                }
                sandbox.revert(mark);
                self.growable_groups[index] = growable_before;
                self.totals = totals_before;
                self.new_nodes.truncate(nodes_before);
            }
        }
        None
    }

    /// Whether the growable group at `index` can add so many nodes, within its maximum and every limit.
    pub fn can_add(&self, index: usize, nodes: u32) -> bool {
        let GrowableGroup { shape, target, max, .. } = &self.growable_groups[index];
        target + nodes * shape.weight <= *max
            && self.new_nodes.len() + nodes as usize <= self.max_nodes
            && self.totals.may_add(shape, nodes).is_ok()
    }

    fn add_node(&mut self, sandbox: &mut Sandbox<'a>, index: usize, zone: usize) -> NodeId {
        let growable = &mut self.growable_groups[index];
        let template_node = &growable.shape.template_nodes[zone];
        let weight = growable.shape.weight;
        let upcoming = UpcomingNode { node: sandbox.add_node(template_node), group: growable.group, zone };
        growable.count_new_node(zone);
        self.totals.add(&template_node.node);
        self.new_nodes.push(NewNode {
            upcoming,
            template_node,
            weight,
            is_speculative: growable.is_speculative,
            purpose: Purpose::Pods,
            needs_its_zone: false,
        });
        upcoming.node
    }
}
