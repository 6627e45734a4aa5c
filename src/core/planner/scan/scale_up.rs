//! The phase of a scan that places the pods in the sandbox, and decides which nodes to add for those that find
//! no room.

use super::Scan;
use super::sandbox::Models;
use crate::planner::context::ScanContext;
use crate::planner::demand::{Demand, FakePodSet, FakePodSets};
use crate::planner::headroom::Headroom;
use crate::planner::scale_up::{ScaleUpInput, ScaleUpResult, scale_up};
use crate::planner::templates::Template;
use crate::scheduler::Sandbox;

impl Scan<'_> {
    /// Fills in the report from the result. The batch results that remain in it are those of the fake pod sets.
    pub(super) fn scale_up<'a>(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        context: ScanContext<'_, 'a>,
        demand: &Demand<'a>,
        fake_pod_sets: &'a FakePodSets,
        models: &'a Models,
        headroom: &mut Headroom,
    ) -> ScaleUpResult<'a> {
        let gang_batches = demand.gangs.iter().map(|gang| gang.batch.clone());
        let batches = Vec::from_iter(gang_batches.chain(fake_pod_sets.all.iter().map(FakePodSet::batch)));
        let input = ScaleUpInput {
            pending: &demand.pending,
            batches: &batches,
            trial_pods: &models.trial_pods,
            groups: &mut self.groups.all,
            hints: self.hints,
            headroom,
        };
        let mut result = scale_up(sandbox, context, input, self.rng, self.out);
        self.ahead.reservations.on_totals(headroom);
        self.ahead.signals.on_totals(headroom);
        // A dry run starts the cooldowns too, because the running autoscaler is expected to add the same nodes.
        result.orders.start_cooldowns(&mut self.groups.all, self.now);
        let leaving_pods = demand.leaving.iter().map(|(pod, _)| *pod);
        self.scale_down.drain_penalties.on_scale_up(&result.triggering_pods, leaving_pods, self.now);

        let mut no_scale_ups = std::mem::take(&mut result.no_scale_ups);
        for (gang, gang_result) in demand.gangs.iter().zip(result.batch_results.drain(..demand.gangs.len())) {
            no_scale_ups.extend(gang.no_scale_ups(gang_result));
        }
        if self.settings.dry_run || !no_scale_ups.is_empty() {
            let next_nodes = |template: &Option<Template>| template.iter().flat_map(Template::next_nodes).collect();
            self.report.next_nodes = models.templates.iter().map(next_nodes).collect();
        }
        self.report.no_scale_ups = no_scale_ups;
        self.report.dry_run.placements = std::mem::take(&mut result.planned_placements);
        result
    }
}
