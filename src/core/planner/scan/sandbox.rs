//! The phase of a scan that sets up the sandbox: the cluster as it will be once the changes under way have ended.

use std::sync::Arc;

use super::Scan;
use super::demand::Goals;
use crate::model::{Cluster, Kind, NodeId, Pod};
use crate::planner::census::Census;
use crate::planner::demand::{Demand, FakePodSets};
use crate::planner::schedule::Depth;
use crate::planner::supply::{self, Departures, Supply};
use crate::planner::templates::{Template, TemplateBuilder};
use crate::scheduler::{Sandbox, TemplateNode};

/// The nodes and pods that the sandbox refers to and that are not in the cluster.
pub(super) struct Models {
    /// One entry for each group. A template is built only for a group that may need one in this scan.
    pub templates: Vec<Option<Template>>,
    /// What each node that is still starting will be.
    starting_nodes: Vec<(NodeId, TemplateNode)>,
    /// The pod of each of the groups' trials, in order.
    pub trial_pods: Vec<Arc<Pod>>,
    /// The evicted pods whose replacements have yet to appear.
    pub evicted: Vec<Pod>,
}

impl Models {
    pub fn build_sandbox<'a>(
        &'a self,
        cluster: &'a Cluster,
        demand: &Demand<'a>,
        fake_pod_sets: &'a FakePodSets,
    ) -> Sandbox<'a> {
        let daemon_set_pods = cluster.daemon_sets.values().map(|set| &set.pod);
        let possible_pods = daemon_set_pods.chain(&self.evicted).chain(fake_pod_sets.models());
        let starting_nodes = self.starting_nodes.iter().map(|(id, node)| (*id, node));
        let mut sandbox = Sandbox::new(cluster, possible_pods, starting_nodes);
        for (pod, node) in demand.leaving.iter().chain(&demand.ending) {
            sandbox.remove_pod(pod, *node);
        }
        for (pod, node) in &demand.nominated {
            sandbox.place(pod, *node);
        }
        sandbox
    }
}

impl<'s> Scan<'s> {
    pub(super) fn build_models(
        &mut self,
        census: &Census,
        demand: &Demand,
        fake_pod_sets: &FakePodSets,
        departures: &Departures,
        goals: &Goals,
    ) -> Models {
        let Self { cluster, settings, now, .. } = *self;
        let groups = &self.groups.all;
        let has_demand = !demand.pending.is_empty() || !demand.gangs.is_empty() || !fake_pod_sets.all.is_empty();
        let recycles = self.depth == Depth::Full
            && self.scale_down.moves.recycling.due(groups, census, settings, now).next().is_some();
        let replaces_nodes = goals.consolidates || recycles || !departures.retiring.is_empty();
        let any_group_may_grow = settings.dry_run || has_demand || replaces_nodes;

        let builder = TemplateBuilder::new(cluster, groups, &settings.templates, now);
        let mut templates = Vec::with_capacity(groups.len());
        for (group_index, (group, members)) in groups.iter().zip(&census.groups).enumerate() {
            let is_under_minimum = settings.scale_up.enforce_min_size && group.units_below_minimum(group.target()) > 0;
            let may_grow = any_group_may_grow || is_under_minimum || goals.headroom.may_grow(group_index);
            let needs_template = may_grow || members.has_upcoming(group);
            templates.push(if needs_template { builder.template(group, members) } else { None });
        }
        Models {
            starting_nodes: supply::expected_of_starting(&builder, groups, census, &templates),
            templates,
            trial_pods: groups.iter().flat_map(|group| &group.trials).map(|trial| Arc::clone(&trial.pod)).collect(),
            evicted: self.removals.unreplaced_pods(cluster, now),
        }
    }

    /// Closes the leaving nodes in the sandbox, adds the upcoming ones, and reports the cluster's capacity.
    pub(super) fn lay_out_supply<'a>(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        census: &Census,
        templates: &'a [Option<Template>],
        departures: Departures,
    ) -> Supply<'a>
    where
        's: 'a,
    {
        let Self { cluster, settings, .. } = *self;
        let supply =
            Supply::lay_out(sandbox, cluster, &self.groups.all, census, templates, departures, &settings.limits);
        self.report.cpu_capacity = supply.staying.cpu();
        self.report.memory_capacity = supply.staying.memory();
        self.statuses.set(Kind::CapacityQuota, supply.staying.quotas.statuses());
        supply
    }
}
