//! Making the plan for the pending pods: each [`Strategy`] packs them in turn, to see which plan costs less.
//!
//! A plan lives in the sandbox, which holds one at a time. So a plan that is wanted back is made again.

use rand_chacha::ChaCha8Rng;

use super::Hints;
use super::orchestrator::Orchestrator;
use super::placements::{NewNode, Placements};
use super::recent_demand::RecentDemand;
use super::spreads::Zones;
use super::trials::ActiveTrials;
use crate::planner::context::ScanContext;
use crate::planner::demand::Pending;
use crate::planner::groups::Group;
use crate::scheduler::{Query, Sandbox};

/// The strategies in the order in which they are tried. Those after the first are tried only to save money.
const STRATEGIES: [Strategy; 2] = [Strategy::WholeEstimate, Strategy::FullestNodes];
/// A later strategy wins only if it costs less than this share of the first, so that rounding decides nothing.
const MAX_COST_RATIO: f64 = 0.999;
/// How often the pods are packed again because the last packing opened new zones.
const MAX_REPACKS: usize = 2;

/// How much of a group's estimate is taken once the expanders have chosen the group.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strategy {
    /// The group takes every pod that it can hold.
    WholeEstimate,
    /// The group adds only the nodes that it fills best, and leaves the other pods to groups that suit them better.
    FullestNodes,
}

/// The first strategy's result, which the others must beat.
#[derive(Clone, Copy)]
struct Baseline {
    cost_per_work: f64,
    placed_pods: usize,
}

/// Where the pending pods go, and what is left of the limits after the new nodes.
pub(super) struct ScaleUpPlan<'s, 'a> {
    pub placements: Placements<'a>,
    pub orchestrator: Orchestrator<'s, 'a>,
}

/// Makes plans for the pending pods.
pub(super) struct ScaleUpPlanner<'p, 's, 'a> {
    pub pending: &'p [(Pending<'a>, Query)],
    pub hints: &'p Hints,
    pub groups: &'s [Group],
    pub trials: &'s ActiveTrials,
    /// This is `None` unless the expanders go by price, and some pod is pending.
    pub recent_demand: Option<&'s RecentDemand<'a>>,
    pub context: ScanContext<'s, 'a>,
}

impl<'s, 'a> ScaleUpPlanner<'_, 's, 'a> {
    /// Returns the first strategy's plan, unless a later one places as many pods for less.
    pub fn best_plan(&self, sandbox: &mut Sandbox<'a>, rng: &mut ChaCha8Rng) -> ScaleUpPlan<'s, 'a> {
        let start = sandbox.mark();
        let first_rng = rng.clone();
        let mut baseline = None;
        for strategy in STRATEGIES {
            let plan = self.plan_with(strategy, sandbox, rng);
            if baseline.is_some_and(|baseline| self.beats(&plan.placements, baseline, sandbox)) {
                return plan;
            }
            // The first plan sets the baseline. It stands at once if no other strategy could improve on it.
            baseline = baseline.or_else(|| self.baseline_of(&plan.placements, sandbox));
            if baseline.is_none() {
                return plan;
            }
            sandbox.revert(start);
        }

        // No other plan was better. The same random draws lead to the first plan again.
        *rng = first_rng;
        self.plan_with(STRATEGIES[0], sandbox, rng)
    }

    /// Packs the pods tightly. A large order then gets the extra nodes that kube-scheduler will need, if those are few.
    fn plan_with(&self, strategy: Strategy, sandbox: &mut Sandbox<'a>, rng: &mut ChaCha8Rng) -> ScaleUpPlan<'s, 'a> {
        let start = sandbox.mark();
        let packed = self.pack(strategy, Zones::AsChosen, sandbox, rng);
        if !self.is_worth_simulating_the_scheduler(&packed.placements) {
            return packed;
        }
        let two_orders = match self.top_up_for_the_scheduler(sandbox, packed, None, rng) {
            Ok(topped_up) => return topped_up,
            Err(two_orders) => two_orders,
        };
        sandbox.revert(start);

        // The scheduler also sends other pods to the few nodes that a spread has got in the other zones, and so leaves
        // the spread no room. Even zones avoid that. The attempt must not change the draws of the plan after it.
        let has_wide_spreads = self.pending.iter().any(|(_, query)| sandbox.wide_spread_of(*query).is_some());
        if has_wide_spreads && two_orders.is_some() {
            let rng = &mut rng.clone();
            let even = self.pack(strategy, Zones::Even, sandbox, rng);
            if self.is_worth_simulating_the_scheduler(&even.placements)
                && let Ok(topped_up) = self.top_up_for_the_scheduler(sandbox, even, two_orders, rng)
            {
                return topped_up;
            }
            sandbox.revert(start);
        }
        self.pack(strategy, Zones::AsChosen, sandbox, rng)
    }

    /// Places the pods on the nodes that are ready or upcoming, and adds nodes for the rest.
    fn pack(
        &self,
        strategy: Strategy,
        zones: Zones,
        sandbox: &mut Sandbox<'a>,
        rng: &mut ChaCha8Rng,
    ) -> ScaleUpPlan<'s, 'a> {
        let Self { pending, hints, groups, trials, recent_demand, context } = *self;
        let has_spreads = pending.iter().any(|(pending, _)| !pending.pod.needs.spread.is_empty());
        let mut repacks = 0;
        loop {
            let start = sandbox.mark();
            let domains_before = sandbox.wide_domains();
            let mut placements = Placements::new(sandbox, pending, hints, groups, context);
            let mut orchestrator = Orchestrator::new(groups, trials, recent_demand, context, strategy, zones);
            orchestrator.add_nodes(sandbox, &mut placements, rng);
            if !has_spreads || sandbox.wide_domains() == domains_before || repacks == MAX_REPACKS {
                return ScaleUpPlan { placements, orchestrator };
            }
            // The nodes will arrive together, so a zone opened last limits the skew from the first pod on.
            sandbox.revert(start);
            add_domains_of_new_nodes(sandbox, placements);
            repacks += 1;
        }
    }

    /// Returns `None` unless another strategy could lower the plan's cost, and the expanders go by price.
    fn baseline_of(&self, placements: &Placements, sandbox: &Sandbox) -> Option<Baseline> {
        let placed_pods = placements.placed_pods.len();
        let could_be_split = placed_pods > 1 && !placements.new_nodes.is_empty();
        if !could_be_split || !self.context.settings.scale_up.expanders.uses_prices() {
            return None;
        }
        Some(Baseline { cost_per_work: self.cost_per_work(placements, sandbox)?, placed_pods })
    }

    fn beats(&self, placements: &Placements, baseline: Baseline, sandbox: &Sandbox) -> bool {
        let to_beat = baseline.cost_per_work * MAX_COST_RATIO;
        let is_cheaper = self.cost_per_work(placements, sandbox).is_some_and(|cost| cost < to_beat);
        is_cheaper && placements.placed_pods.len() >= baseline.placed_pods
    }

    /// Returns the cost of the new nodes over the work that they are expected to hold. The sandbox must hold the plan.
    fn cost_per_work(&self, placements: &Placements, sandbox: &Sandbox) -> Option<f64> {
        let nodes = Vec::from_iter(placements.new_nodes.iter().map(|new_node| new_node.upcoming.node));
        let work = self.recent_demand.map_or(0.0, |recent| recent.expected_work(sandbox, &nodes));
        // Pods that request nothing are compared by the cost alone.
        Some(self.cost(placements)? / if work > 0.0 { work } else { 1.0 })
    }

    /// Returns what the new nodes cost per hour, or `None` if one has no price.
    pub fn cost(&self, placements: &Placements) -> Option<f64> {
        let price = |new_node: &NewNode| {
            let group = &self.groups[new_node.upcoming.group];
            Some(group.price_of_next_unit(group.target())? * f64::from(new_node.weight))
        };
        placements.new_nodes.iter().map(price).sum()
    }
}

/// Makes spreads count the zones of the new nodes, other than of those that may well not come.
fn add_domains_of_new_nodes<'a>(sandbox: &mut Sandbox<'a>, placements: Placements<'a>) {
    let Placements { mut new_nodes, doubtful_nodes, .. } = placements;
    new_nodes.retain(|new_node| !doubtful_nodes.contains_key(&new_node.upcoming.node));
    new_nodes.sort_by_key(|new_node| (new_node.upcoming.group, new_node.upcoming.zone));
    new_nodes.dedup_by_key(|new_node| (new_node.upcoming.group, new_node.upcoming.zone));
    for new_node in new_nodes {
        sandbox.add_domains_of(new_node.template_node);
    }
}
