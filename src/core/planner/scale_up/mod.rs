//! Finding room for every pending pod in one scan, and deciding which nodes to add for that.
//!
//! Pods first take free room on nodes that are ready or upcoming. Then, round by round: each group estimates what it
//! could do for the pods that are left, the expanders pick one group, its nodes are added, and the other pods look for
//! room again, which a new zone or a new neighbour may have opened up. Gangs and fake pods follow, batch by batch.
//!
//! [`scale_up`] lists the steps, `strategies` makes the plan for the pending pods, and `orchestrator` runs the rounds.
//! Throughout, a *group* is a node group, and a *pod group* is a [`PodEquivalenceGroup`].

mod balance;
mod batches;
mod binpacker;
mod explain;
mod external_expander;
mod fullest_nodes;
mod hints;
mod large_orders;
mod options;
mod orchestrator;
mod orders;
mod packing_order;
mod placements;
mod recent_demand;
mod replacements;
mod replica_mix;
mod spare_nodes;
mod spreads;
mod strategies;
mod trials;

use std::sync::Arc;

pub(super) use binpacker::GrowableGroup;
pub(super) use hints::{Hints, SavedHints};
pub(super) use orders::Orders;
use rand_chacha::ChaCha8Rng;
pub(super) use replacements::Replacements;

use self::batches::BatchPlacer;
use self::placements::{NewNode, PlacedPod, Placements, PodEquivalenceGroup};
use self::recent_demand::RecentDemand;
use self::strategies::{ScaleUpPlan, ScaleUpPlanner};
use self::trials::ActiveTrials;
use crate::model::{HashMap, NodeId, Pod, Uid};
use crate::planner::context::ScanContext;
use crate::planner::demand::{BatchResult, Pending, PodBatch};
use crate::planner::groups::Group;
use crate::planner::headroom::Headroom;
use crate::planner::types::{NoScaleUpInfo, Notice, Outbox, PlannedPlacement};
use crate::scheduler::Sandbox;

/// The index of the certain shape among a template's shapes. The others are speculative.
const CERTAIN_SHAPE: usize = 0;

/// The pods that a scale-up finds room for, and the planner's state that it updates.
pub(super) struct ScaleUpInput<'i, 'a> {
    pub pending: &'i [Pending<'a>],
    pub batches: &'i [PodBatch<'a>],
    /// The pod of each of the groups' trials, in order.
    pub trial_pods: &'a [Arc<Pod>],
    pub groups: &'i mut [Group],
    pub hints: &'i Hints,
    pub headroom: &'i mut Headroom,
}

/// What a scale-up leaves for the rest of the scan.
pub(super) struct ScaleUpResult<'a> {
    pub orders: Orders,
    /// Where the pending pods were put, for the next scan.
    pub hints: Hints,
    pub no_scale_ups: Vec<NoScaleUpInfo>,
    /// One result for each batch, in the order of the batches.
    pub batch_results: Vec<BatchResult>,
    /// The pods that nodes are ordered for, other than the pods of nodes that are being replaced.
    pub triggering_pods: Vec<&'a Pod>,
    /// Where the pods of nodes that are on their way out have been given room.
    pub destinations: HashMap<Uid, NodeId>,
    /// Where every pending pod has been given room. Only a dry run fills this in.
    pub planned_placements: HashMap<Uid, PlannedPlacement>,
    pub replacements: Replacements<'a>,
}

/// Decides which nodes to add, and leaves them in the sandbox with the pods placed.
pub(super) fn scale_up<'a>(
    sandbox: &mut Sandbox<'a>,
    context: ScanContext<'_, 'a>,
    input: ScaleUpInput<'_, 'a>,
    rng: &mut ChaCha8Rng,
    out: &mut Outbox,
) -> ScaleUpResult<'a> {
    let ScaleUpInput { pending, batches, trial_pods, groups, hints, headroom } = input;
    let pending: Vec<_> = pending.iter().map(|pending| (*pending, sandbox.query(pending.pod))).collect();
    let trials = ActiveTrials::review(sandbox, groups, trial_pods, context);
    let buys_by_price = context.settings.scale_up.expanders.uses_prices() && !pending.is_empty();
    let recent_demand = buys_by_price.then(|| RecentDemand::of(context));
    let recent_demand = recent_demand.as_ref();
    let planner = ScaleUpPlanner { pending: &pending, hints, groups, trials: &trials, recent_demand, context };
    let ScaleUpPlan { mut placements, mut orchestrator } = planner.best_plan(sandbox, rng);
    let no_scale_ups = orchestrator.explain(sandbox, &placements.pod_groups);
    let batch_results =
        BatchPlacer { sandbox, orchestrator: &mut orchestrator, placements: &mut placements, hints, rng }
            .place_all(batches);
    if context.settings.scale_up.enforce_min_size {
        orchestrator.raise_to_minimum(sandbox, &mut placements);
    }
    orchestrator.keep_headroom(sandbox, &mut placements, headroom, rng);
    let replacements = Replacements::after(&orchestrator);
    for remark in orchestrator.into_remarks() {
        out.note(Notice::Expander(remark));
    }

    let hints =
        Hints::new(&placements.placed_pods, placements.upcoming_and_new(context.supply), groups, context.cluster);
    let moved = placements.placed_pods.iter().filter(|placed| placed.pod.node().is_some());
    let destinations = moved.map(|placed| (placed.pod.uid, placed.node)).collect();
    let planned_placements =
        if context.settings.dry_run { name_placements(&placements, groups, context) } else { HashMap::default() };

    let mut orders = Orders::for_nodes(&placements.new_nodes, context.templates);
    let mut triggering_pods = Vec::new();
    let placed = pods_on_new_nodes(&placements);
    for &(&PlacedPod { pod, .. }, new_node) in &placed {
        orders.add_pod(new_node.upcoming.group, pod);
        // A pod whose own node is being replaced is no sign of growing demand.
        if !is_on_a_replaced_node(pod, context) {
            orders.mark_as_needed_by(new_node.upcoming.group, pod);
            triggering_pods.push(pod);
        }
    }
    trials.record(&placed, groups, &mut orders, context);
    ScaleUpResult {
        orders,
        hints,
        no_scale_ups,
        batch_results,
        destinations,
        planned_placements,
        triggering_pods,
        replacements,
    }
}

/// Describes each real pod's place by the name of its node, or of the group that its node will come from.
fn name_placements(placements: &Placements, groups: &[Group], context: ScanContext) -> HashMap<Uid, PlannedPlacement> {
    let mut future_nodes = HashMap::default();
    for upcoming in &context.supply.upcoming {
        future_nodes.insert(upcoming.node, PlannedPlacement::Upcoming(groups[upcoming.group].name.clone()));
    }
    for NewNode { upcoming, .. } in &placements.new_nodes {
        future_nodes.insert(upcoming.node, PlannedPlacement::New(groups[upcoming.group].name.clone()));
    }
    let existing =
        |id: NodeId| Some(PlannedPlacement::Node(context.cluster.slots().get(id)?.node.as_ref()?.name.clone()));
    let describe = |id: NodeId| future_nodes.get(&id).cloned().or_else(|| existing(id));
    let real_pods = placements.placed_pods.iter().filter(|placed| !placed.pod.is_fake());
    real_pods.filter_map(|placed| Some((placed.pod.uid, describe(placed.node)?))).collect()
}

/// The pods that are placed on new nodes, each with its node.
fn pods_on_new_nodes<'p, 'a>(placements: &'p Placements<'a>) -> Vec<(&'p PlacedPod<'a>, &'p NewNode<'a>)> {
    let new_nodes: HashMap<_, _> =
        placements.new_nodes.iter().map(|new_node| (new_node.upcoming.node, new_node)).collect();
    placements.placed_pods.iter().filter_map(|placed| Some((placed, *new_nodes.get(&placed.node)?))).collect()
}

fn is_on_a_replaced_node(pod: &Pod, context: ScanContext) -> bool {
    let node = pod.node().and_then(|node| context.cluster.node_id(node));
    node.is_some_and(|node| context.supply.replaced.contains(&node))
}
