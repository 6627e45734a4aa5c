//! Decides which nodes to remove, and when.
//!
//! A node whose pods fit on the other nodes is *unneeded*, and is removed once it has been so for long enough. A node
//! that is due for replacement, or that costs too much, goes by way of [`moves`]. The [`exit_order`] helps
//! nodes to empty by themselves.

mod budgets;
mod consolidation;
mod decisions;
mod deletion_costs;
mod drain_penalties;
mod eligibility;
mod examination;
mod exit_order;
mod last_simulation;
mod limits;
mod moves;
mod node_states;
mod pools;
mod preview;
mod recycling;
mod refreshes;
mod relocation;
mod removal_simulator;
mod saved;
mod scan_state;
mod soft_taints;
mod unneeded;
mod unneeded_removal;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(super) use decisions::ScaleDownDecisions;
pub(super) use eligibility::{UsageCalculator, unneeded_time};
pub(super) use preview::LaterScaleUp;
pub(super) use saved::SavedScaleDown;

use self::budgets::DisruptionBudgets;
use self::consolidation::Consolidation;
use self::decisions::CountedRemovals;
use self::deletion_costs::DeletionCosts;
use self::drain_penalties::DrainPenalties;
use self::exit_order::LastExitOrder;
use self::last_simulation::LastSimulation;
use self::limits::ScaleDownLimits;
use self::moves::Moves;
use self::node_states::NodeStates;
use self::preview::ScaleDownPreview;
use self::refreshes::Refreshes;
use self::scan_state::ScanState;
use self::soft_taints::SoftTaints;
use self::unneeded::update_timers;
use crate::model::{HashMap, Name, NodeId, Pod, Time, Uid};
use crate::planner::context::ScanContext;
use crate::planner::drainability::{Drainability, FutileDrains};
use crate::planner::groups::Group;
use crate::planner::headroom::Headroom;
use crate::planner::removal::{Ended, Removals};
use crate::planner::scale_up::{Orders, Replacements};
use crate::planner::settings::{PlannerSettings, ScaleDownSettings};
use crate::planner::types::{Outbox, Phase, ScaleDownReport};
use crate::scheduler::Sandbox;

/// No removal starts on a listing of the groups that is older than this.
const MAX_LISTING_AGE: Duration = Duration::from_secs(3 * 60);

/// The state that scale-down keeps from one scan to the next.
#[derive(Clone, Default)]
pub(super) struct ScaleDown {
    pub nodes: NodeStates,
    pub soft_taints: SoftTaints,
    pub deletion_costs: DeletionCosts,
    exit_order: LastExitOrder,
    pub drain_penalties: DrainPenalties,
    pub moves: Moves,
    pub refreshes: Refreshes,
    consolidation: Consolidation,
    pub futile_drains: FutileDrains,
    /// Whether this is a dry run that began from the recent state of a controller.
    pub follows_a_controller: bool,
    /// The node that a command wants explained. Scans put it through every test.
    pub asked_about: Option<Name>,
    pub report: Arc<ScaleDownReport>,
    /// When the removal of an unneeded node last started, by group.
    last_started: BTreeMap<Name, Time>,
    /// When a removal last failed, by group.
    last_failed: BTreeMap<Name, Time>,
    last_scan: Option<Time>,
    last_simulation: Option<LastSimulation>,
}

/// What a scale-down takes over from the rest of the scan.
pub(super) struct ScaleDownInput<'p, 'a> {
    pub groups: &'p [Group],
    /// What this scan's scale-up has decided to add, which the groups do not count on yet.
    pub orders: &'p Orders,
    /// When the cloud last listed the groups.
    pub listed_at: Time,
    pub removals: &'p Removals,
    /// The evicted pods that their controllers have yet to recreate.
    pub evicted: &'a [Pod],
    /// Where scale-up has given room to the pods of the nodes that are on their way out.
    pub destinations: HashMap<Uid, NodeId>,
    pub headroom: Headroom,
    pub replacements: Replacements<'a>,
    /// The answer of [`ScaleDown::is_due_to_consolidate`] for this scan.
    pub consolidates: bool,
}

impl ScaleDown {
    pub fn on_removal_ended(&mut self, ended: &Ended, now: Time) {
        self.nodes.on_removal_ended(&ended.node);
        if let Some(pod) = &ended.arrived_after_drain {
            self.futile_drains.learn(pod, &ended.node, now);
        }
        if ended.failed {
            self.last_failed.insert(ended.group.clone(), now);
        }
    }

    /// Forgets every timer, as when the cluster's state cannot be trusted.
    pub fn pause(&mut self) {
        self.nodes.reset_stages(|stage| stage.timer().is_some());
        self.moves.clear();
        self.nodes.update_all(|_, state| state.worth_consolidating_since = None);
        self.consolidation.forget_moves();
        self.report = Arc::default();
    }

    /// Drops the work in progress that a dry run has read from the running controller's state.
    pub fn forget_work_in_progress(&mut self) {
        self.moves.clear();
        self.nodes.reset_stages(|stage| stage.removal().is_some());
        self.last_started.clear();
        self.drain_penalties = DrainPenalties::default();
    }

    /// Makes the next scan search for consolidations, however recent the last search was.
    pub fn search_again(&mut self) {
        self.consolidation.make_due();
    }

    /// Whether this scan should search for consolidations. One batch of moves must finish before the next is looked
    /// for.
    pub fn is_due_to_consolidate(&self, settings: &PlannerSettings, removals: &Removals, now: Time) -> bool {
        let is_enabled = settings.consolidation.is_some() && settings.scale_down.enabled;
        is_enabled && self.consolidation.is_due(now) && self.moves.are_between_batches(removals.in_flight())
    }

    /// Decides which nodes to remove or replace. It also returns the orders for the replacements.
    pub fn scan<'p, 'a>(
        &mut self,
        sandbox: &'p mut Sandbox<'a>,
        context: ScanContext<'p, 'a>,
        input: ScaleDownInput<'p, 'a>,
        on_phase: &mut dyn FnMut(Phase),
        out: &'p mut Outbox,
    ) -> (ScaleDownDecisions, Orders) {
        let ScanContext { cluster, supply, settings, now, .. } = context;
        let ScaleDownInput {
            groups,
            orders,
            listed_at,
            removals,
            evicted,
            destinations,
            headroom,
            replacements,
            consolidates,
        } = input;
        self.futile_drains.review(cluster, now);
        let mut scan = ScanState {
            limits: ScaleDownLimits::new(groups, supply, headroom),
            budgets: DisruptionBudgets::new(context, removals),
            drainability: Drainability::new(cluster, &settings.drainability, &removals.failed_surges, now)
                .with_futile_drains(&self.futile_drains),
            staying: Vec::new(),
            cloud_view_is_stale: now - listed_at > MAX_LISTING_AGE,
            report: ScaleDownReport::default(),
            nodes: std::mem::take(&mut self.nodes),
            refreshes: std::mem::take(&mut self.refreshes),
            previous_scan: self.last_scan.replace(now),
            new_moves: Vec::new(),
            preview: settings.dry_run.then(ScaleDownPreview::default),
            replacements,
            sandbox,
            context,
            groups,
            orders,
            removals: CountedRemovals::new(removals),
            out,
        };
        scan.find_staying_nodes();
        scan.report.exit_order = self.exit_order.update(&scan);
        let mut moves = self.moves.clone();
        moves.advance(&mut scan, &destinations, &mut self.drain_penalties);
        let unneeded = if settings.scale_down.enabled { self.find_unneeded(&mut scan, evicted) } else { Vec::new() };
        update_timers(&mut scan, &unneeded, &destinations);

        on_phase(Phase::ScaleDown);
        let mut cooldowns: Vec<_> =
            groups.iter().map(|group| self.is_in_cooldown(group, &settings.scale_down, now)).collect();
        scan.report.in_cooldown = !settings.scale_down.delays_are_local && cooldowns.contains(&true);
        if scan.report.in_cooldown {
            cooldowns.fill(true);
        }
        let waiting = self.remove_unneeded(&mut scan, unneeded);
        moves.recycle(&mut scan);
        let should_search = consolidates && !moves.are_under_way();
        if should_search && let Some(consolidation) = &settings.consolidation {
            for candidate in &waiting {
                scan.limits.take(candidate);
            }
            self.consolidation.run(&mut scan, &mut moves, &self.drain_penalties, &cooldowns, consolidation);
        }
        let may_search = should_search || moves.are_between_batches(scan.removals.in_flight());
        self.consolidation.report_waiting(&mut scan, may_search);
        self.update_soft_taints(&mut scan, &moves);
        self.deletion_costs.reconcile(context, &scan.report.exit_order, scan.out);
        let still_waiting = scan.nodes.unneeded().filter(|(name, _)| !scan.removals.involve(name));
        scan.report.unneeded = still_waiting.map(|(name, since)| (name.clone(), since)).collect();
        self.report = Arc::new(scan.report);
        self.nodes = scan.nodes;
        self.refreshes = scan.refreshes;
        let decisions = ScaleDownDecisions {
            moves: moves.all,
            removals: scan.removals.into_decided(),
            new_moves: scan.new_moves,
            preview: scan.preview.unwrap_or_default(),
        };
        (decisions, scan.replacements.into_orders(context))
    }

    /// Steers new pods away from every node that is expected to go, so that few pods are evicted twice.
    fn update_soft_taints(&mut self, scan: &mut ScanState, moves: &Moves) {
        let due = scan.nodes.select(|state| state.due_since);
        let worth_consolidating = scan.nodes.select(|state| state.worth_consolidating_since);
        let expected = moves.nodes().chain(due).chain(worth_consolidating).chain(scan.nodes.unneeded()).collect();
        let members =
            scan.staying.iter().map(|(_, member)| *member).filter(|member| !scan.removals.involve(&member.node.name));
        self.soft_taints.reconcile(
            members,
            &expected,
            &scan.report.exit_order,
            scan.context.settings.scale_down.max_soft_taint_changes,
            scan.out,
        );
    }

    /// Whether one of the `--scale-down-delay-after-*` delays is running for an event in this group.
    fn is_in_cooldown(&self, group: &Group, settings: &ScaleDownSettings, now: Time) -> bool {
        let within = |event: Option<&Time>, delay: Duration| event.is_some_and(|time| now < *time + delay);
        within(group.last_raised.as_ref(), settings.delay_after_add)
            || within(self.last_started.get(&group.name), settings.delay_after_delete)
            || within(self.last_failed.get(&group.name), settings.delay_after_failure)
    }
}
