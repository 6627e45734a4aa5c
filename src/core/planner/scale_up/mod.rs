//! Serving every pending pod in one scan.
//!
//! Pods first take free room on nodes that are ready or coming. Then, round by round: each group says what it could
//! do for those left, the expanders pick one, its nodes are added, and the rest look for room again, which a new zone
//! or a new neighbour may have opened up. Gangs and phantoms follow, party by party.

mod advice;
mod balance;
mod batches;
mod estimate;
mod explain;
mod hints;
mod large_orders;
mod orchestrator;
mod orders;
mod placements;
mod portion;
mod quotes;
mod replacements;
mod reserve;
mod sequence;
mod trials;

use std::sync::Arc;

pub(super) use estimate::GrowableGroup;
pub(super) use hints::{Hints, SavedHints};
pub(super) use orders::Orders;
use rand_chacha::ChaCha8Rng;
pub(super) use replacements::Replacements;
use tideline_expanders::Remark;

use self::batches::BatchPlacer;
use self::orchestrator::Orchestrator;
use self::placements::{NewNode, Placements, PodEquivalenceGroup};
use self::portion::Portion;
use self::trials::Standings;
use crate::model::{HashMap, NodeId, Pod, Uid};
use crate::planner::context::ScanContext;
use crate::planner::demand::{BatchResult, Pending, PodBatch};
use crate::planner::groups::Group;
use crate::planner::headroom::Headroom;
use crate::planner::types::{NoScaleUpInfo, Notice, Outbox, PlannedPlacement};
use crate::scheduler::{Query, Sandbox};

/// A plan that opens new zones is made again with those zones counted from the start, at most this often.
const MAX_REPLANS: usize = 2;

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
    let buyer = ScaleUpPlanner { pending: &pending, hints, groups, standings: &standings, context };
    let (mut placements, mut orchestrator) = buyer.best_plan(sandbox, rng);
    let no_scale_ups = orchestrator.explain(sandbox, &placements.classes);
    let batch_results =
        BatchPlacer { sandbox, orchestrator: &mut orchestrator, placements: &mut placements, hints, rng }
            .serve_all(batches);
    if context.settings.scale_up.enforce_min_size {
        orchestrator.top_up(sandbox, &mut placements);
    }
    orchestrator.keep_headroom(sandbox, &mut placements, headroom, rng);
    let replacements = Replacements::after(&orchestrator);
    let remarks: Vec<Remark> = orchestrator.into_remarks();
    remarks.into_iter().for_each(|remark| out.note(Notice::Expander(remark)));

    let berths = context.supply.upcoming.iter().chain(placements.purchases.iter().map(|purchase| &purchase.berth));
    *hints = Hints::new(&placements.places, berths, groups, context.cluster);
    let moved =
        placements.places.iter().filter(|(pod, ..)| pod.node().is_some()).map(|(pod, _, node)| (pod.uid, *node));
    let planned_placements =
        if context.settings.dry_run { name_seats(&placements, groups, context) } else { HashMap::default() };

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

fn name_seats(placements: &Placements, groups: &[Group], context: ScanContext) -> HashMap<Uid, PlannedPlacement> {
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

/// Makes plans for the pending pods.
struct ScaleUpPlanner<'p, 's, 'a> {
    pending: &'p [(Pending<'a>, Query)],
    hints: &'p Hints,
    groups: &'s [Group],
    standings: &'s Standings,
    context: ScanContext<'s, 'a>,
}

impl<'s, 'a> ScaleUpPlanner<'_, 's, 'a> {
    /// By price, a mix of groups is tried too, and taken if it serves as many pods for less.
    fn best_plan(&self, sandbox: &mut Sandbox<'a>, rng: &mut ChaCha8Rng) -> (Placements<'a>, Orchestrator<'s, 'a>) {
        let (start, chance) = (sandbox.mark(), rng.clone());
        let whole = self.plan(sandbox, Portion::Whole, rng);
        let cost = self.cost(&whole.0).filter(|_| self.context.settings.scale_up.expanders.uses_prices());
        let Some(cost) = cost.filter(|_| whole.0.places.len() > 1 && !whole.0.purchases.is_empty()) else {
            return whole;
        };
        sandbox.revert(start);
        let mixed = self.plan(sandbox, Portion::BestNodes, rng);
        if mixed.0.places.len() >= whole.0.places.len() && self.cost(&mixed.0).is_some_and(|mixed| mixed < cost * 0.999)
        {
            return mixed;
        }
        sandbox.revert(start);
        *rng = chance;
        self.plan(sandbox, Portion::Whole, rng)
    }

    fn plan(
        &self,
        sandbox: &mut Sandbox<'a>,
        portion: Portion,
        rng: &mut ChaCha8Rng,
    ) -> (Placements<'a>, Orchestrator<'s, 'a>) {
        let start = sandbox.mark();
        let tight = self.tight_plan(sandbox, portion, rng);
        if !self.is_worth_rehearsing(&tight.0) {
            return tight;
        }
        self.top_up_for_the_scheduler(sandbox, tight, rng).unwrap_or_else(|| {
            sandbox.revert(start);
            self.tight_plan(sandbox, portion, rng)
        })
    }

    fn tight_plan(
        &self,
        sandbox: &mut Sandbox<'a>,
        portion: Portion,
        rng: &mut ChaCha8Rng,
    ) -> (Placements<'a>, Orchestrator<'s, 'a>) {
        let Self { pending, hints, groups, standings, context } = *self;
        let spreads = pending.iter().any(|(pending, _)| !pending.pod.needs.spread.is_empty());
        let mut replans = 0;
        loop {
            let (start, domains) = (sandbox.mark(), sandbox.wide_domains());
            let mut placements = Placements::new(sandbox, pending, hints, groups, context);
            let mut orchestrator = Orchestrator::open(groups, standings, context, portion);
            orchestrator.serve(sandbox, &mut placements, rng);
            // The nodes will arrive together, so a zone opened last limits the skew from the first pod on.
            if !spreads || sandbox.wide_domains() == domains || replans == MAX_REPLANS {
                return (placements, orchestrator);
            }
            sandbox.revert(start);
            placements.purchases.retain(|purchase| !placements.doubtful.contains_key(&purchase.berth.node));
            placements.purchases.sort_by_key(|purchase| (purchase.berth.group, purchase.berth.zone));
            placements.purchases.dedup_by_key(|purchase| (purchase.berth.group, purchase.berth.zone));
            placements.purchases.iter().for_each(|purchase| sandbox.add_domains_of(purchase.template_node));
            replans += 1;
        }
    }

    fn cost(&self, placements: &Placements) -> Option<f64> {
        let price = |purchase: &NewNode| {
            let group = &self.groups[purchase.berth.group];
            Some(group.price_of_next_unit(group.target())? * f64::from(purchase.weight))
        };
        placements.purchases.iter().map(price).sum()
    }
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
