//! Finding room for every pending pod in one scan, and deciding which nodes to add for that.
//!
//! Pods first take free room on nodes that are ready or upcoming. Then, round by round: each group estimates what it
//! could do for the pods that are left, the expanders pick one group, its nodes are added, and the other pods look for
//! room again, which a new zone or a new neighbour may have opened up. Gangs and fake pods follow, batch by batch.
//!
//! [`scale_up`] lists the steps, `strategies` makes the plan for the pending pods, and `orchestrator` runs the rounds.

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
mod replacements;
mod spare_nodes;
mod strategies;
mod trials;

use std::sync::Arc;

pub(super) use binpacker::GrowableGroup;
pub(super) use hints::{Hints, SavedHints};
pub(super) use orders::Orders;
use rand_chacha::ChaCha8Rng;
pub(super) use replacements::Replacements;

use self::batches::BatchPlacer;
use self::placements::{NewNode, Placements, PodEquivalenceGroup};
use self::strategies::{ScaleUpPlan, ScaleUpPlanner};
use self::trials::Standings;
use crate::model::{HashMap, NodeId, Pod, Uid};
use crate::planner::context::ScanContext;
use crate::planner::demand::{BatchResult, Pending, PodBatch};
use crate::planner::groups::Group;
use crate::planner::headroom::Headroom;
use crate::planner::types::{NoScaleUpInfo, Notice, Outbox, PlannedPlacement};
use crate::scheduler::{Query, Sandbox};

/// The pods that a scale-up finds room for, and the planner's state that it updates.
pub(super) struct ScaleUpInput<'i, 'a> {
    pub pending: &'i [Pending<'a>],
    pub batches: &'i [PodBatch<'a>],
    /// The pod of each of the groups' trials, in order.
    pub trial_pods: &'a [Arc<Pod>],
    pub groups: &'i mut [Group],
    pub hints: &'i mut Hints,
    pub headroom: &'i mut Headroom,
}

/// What a scale-up leaves for the rest of the scan.
pub(super) struct ScaleUpResult<'a> {
    pub orders: Orders,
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
    let standings = Standings::review(sandbox, groups, trial_pods, context);
    let planner = ScaleUpPlanner { pending: &pending, hints, groups, standings: &standings, context };
    let ScaleUpPlan { mut placements, mut orchestrator } = planner.best_plan(sandbox, rng);
    let no_scale_ups = orchestrator.explain(sandbox, &placements.classes);
    let batch_results =
        BatchPlacer { sandbox, orchestrator: &mut orchestrator, placements: &mut placements, hints, rng }
            .serve_all(batches);
    if context.settings.scale_up.enforce_min_size {
        orchestrator.raise_to_minimum(sandbox, &mut placements);
    }
    orchestrator.keep_headroom(sandbox, &mut placements, headroom, rng);
    let replacements = Replacements::after(&orchestrator);
    for remark in orchestrator.into_remarks() {
        out.note(Notice::Expander(remark));
    }

    let berths = context.supply.upcoming.iter().chain(placements.purchases.iter().map(|purchase| &purchase.berth));
    *hints = Hints::new(&placements.places, berths, groups, context.cluster);
    let moved =
        placements.places.iter().filter(|(pod, ..)| pod.node().is_some()).map(|(pod, _, node)| (pod.uid, *node));
    let planned_placements =
        if context.settings.dry_run { name_placements(&placements, groups, context) } else { HashMap::default() };

    let mut orders = Orders::for_nodes(&placements.purchases, context.templates);
    let mut triggering_pods = Vec::new();
    let placed = pods_on_new_nodes(&placements);
    for &(pod, _, new_node) in &placed {
        let is_replaced = is_on_a_replaced_node(pod, context);
        orders.add_pod(new_node.berth.group, pod, is_replaced);
        if !is_replaced {
            triggering_pods.push(pod);
        }
    }
    standings.record(&placed, groups, context);
    ScaleUpResult {
        orders,
        no_scale_ups,
        batch_results,
        destinations: moved.collect(),
        planned_placements,
        triggering_pods,
        replacements,
    }
}

fn name_placements(placements: &Placements, groups: &[Group], context: ScanContext) -> HashMap<Uid, PlannedPlacement> {
    let coming =
        context.supply.upcoming.iter().map(|it| (it.node, PlannedPlacement::Coming(groups[it.group].name.clone())));
    let new = placements
        .purchases
        .iter()
        .map(|it| (it.berth.node, PlannedPlacement::New(groups[it.berth.group].name.clone())));
    let berths: HashMap<_, _> = coming.chain(new).collect();
    let real = |id: NodeId| Some(PlannedPlacement::Node(context.cluster.slots().get(id)?.node.as_ref()?.name.clone()));
    placements
        .places
        .iter()
        .filter(|(pod, ..)| !pod.is_fake())
        .filter_map(|(pod, _, id)| Some((pod.uid, berths.get(id).cloned().or_else(|| real(*id))?)))
        .collect()
}

/// The pods that are placed on new nodes, each with its node.
fn pods_on_new_nodes<'p, 'a>(placements: &'p Placements<'a>) -> Vec<(&'a Pod, Query, &'p NewNode<'a>)> {
    let new_nodes: HashMap<_, _> =
        placements.purchases.iter().map(|new_node| (new_node.berth.node, new_node)).collect();
    placements.places.iter().filter_map(|(pod, query, node)| Some((*pod, *query, *new_nodes.get(node)?))).collect()
}

fn is_on_a_replaced_node(pod: &Pod, context: ScanContext) -> bool {
    let node = pod.node().and_then(|node| context.cluster.node_id(node));
    node.is_some_and(|node| context.supply.replaced.contains(&node))
}
