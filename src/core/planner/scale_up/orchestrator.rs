//! The rounds of a scale-up: which groups may grow, in what order they are asked, and what is left of the limits.

use rand_chacha::ChaCha8Rng;
use tideline_expanders::{Candidate, Context, Remark};

use super::balance::ComparedGroup;
use super::batches::Domain;
use super::binpacker::{Binpacker, GrowableGroup};
use super::options::{DemandStamp, Estimate, RoundCache};
use super::recent_demand::RecentDemand;
use super::spreads::Zones;
use super::strategies::Strategy;
use super::trials::ActiveTrials;
use super::{CERTAIN_SHAPE, NewNode, PlacedPod, Placements, PodEquivalenceGroup, balance};
use crate::model::{HashSet, Time};
use crate::planner::context::ScanContext;
use crate::planner::groups::Group;
use crate::planner::limits::Totals;
use crate::planner::templates::{Certainty, Template};
use crate::planner::types::NoScaleUpReason;
use crate::scheduler::Sandbox;

/// The `price` expander counts this much work for every pod, besides its requests.
const MIN_WORK: f64 = 0.001;

/// Chooses the groups to grow for one plan, and counts the new nodes against the limits.
pub(super) struct Orchestrator<'s, 'a> {
    pub groups: &'s [Group],
    pub trials: &'s ActiveTrials,
    /// This is `None` unless the expanders go by price.
    pub recent_demand: Option<&'s RecentDemand<'a>>,
    pub context: ScanContext<'s, 'a>,
    /// One entry for each group, which holds the reason if the group cannot grow.
    growable_groups: Vec<Result<GrowableGroup<'a>, NoScaleUpReason>>,
    pub strategy: Strategy,
    pub zones: Zones,
    /// The options are sorted by rank.
    pub options: Vec<ExpansionOption>,
    pub totals: Totals<'a>,
    /// What is left of `--max-nodes-per-scaleup`.
    pub nodes_left: usize,
    /// Pacing spreads a scale-up over several scans. While it is suspended, `nodes_left` has no limit, a speculative
    /// scale-up is trusted, and a group that has failed is counted on.
    is_paced: bool,
    /// The groups that the external expander has turned down.
    pub declined: HashSet<usize>,
    /// No group that may launch in one of these topology domains is asked.
    pub avoided_domains: Vec<Domain>,
    remarks: Vec<Remark>,
}

/// The sizes and limits of an [`Orchestrator`] at one moment, so that a pod batch's nodes can be taken back.
pub(super) struct Checkpoint<'a> {
    growable_groups: Vec<Result<GrowableGroup<'a>, NoScaleUpReason>>,
    totals: Totals<'a>,
    nodes_left: usize,
}

/// The expanders choose within the first rank that can help. A group that has failed while a pod was waiting comes
/// after every group that has not, and the one that failed longest ago comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub failed_at: Option<Time>,
    /// The option is speculative, and not likely to succeed. A likely one competes with the larger, certain nodes.
    pub is_unlikely: bool,
    /// The group is avoided for its Spot risk.
    is_avoided: bool,
}

/// A way to scale up: with nodes of one shape from one group.
pub(super) struct ExpansionOption {
    pub rank: Rank,
    pub group: usize,
    pub shape: usize,
    /// The indexes of the pod groups that such a node could ever hold and that still want one, largest first.
    pub pod_groups: Vec<usize>,
    /// The last estimate, and the state of those pod groups at the time.
    pub last_estimate: Option<(Estimate, DemandStamp)>,
}

impl ExpansionOption {
    pub fn is_speculative(&self) -> bool {
        self.shape != CERTAIN_SHAPE
    }
}

impl<'s, 'a> Orchestrator<'s, 'a> {
    pub fn new(
        groups: &'s [Group],
        trials: &'s ActiveTrials,
        recent_demand: Option<&'s RecentDemand<'a>>,
        context: ScanContext<'s, 'a>,
        strategy: Strategy,
        zones: Zones,
    ) -> Self {
        let ScanContext { supply, templates, settings, now, .. } = context;
        let growable_groups: Vec<_> =
            groups.iter().enumerate().map(|(index, group)| GrowableGroup::of(index, group, context)).collect();
        let mut options = Vec::new();
        for &GrowableGroup { group, .. } in growable_groups.iter().flatten() {
            let Some(template) = &templates[group] else { continue };
            let mut add_options = |failed_at| {
                for (shape, certainty) in template.shapes.iter().map(|shape| shape.certainty).enumerate() {
                    let is_unlikely = !matches!(certainty, Certainty::Certain | Certainty::Likely);
                    let rank = Rank { failed_at, is_unlikely, is_avoided: groups[group].is_avoided() };
                    options.push(ExpansionOption { rank, group, shape, pod_groups: Vec::new(), last_estimate: None });
                }
            };
            add_options(None);
            // A group that has failed is listed again, in a later rank, for the pods that were waiting at the time.
            if let Some(failed_at) = groups[group].last_failure(&settings.health, now) {
                add_options(Some(failed_at));
            }
        }
        options.sort_by_key(|option| option.rank);
        let nodes_left = settings.scale_up.max_nodes_per_scale_up.map_or(usize::MAX, |max| max as usize);
        Self {
            groups,
            trials,
            recent_demand,
            context,
            growable_groups,
            strategy,
            zones,
            options,
            totals: supply.committed.clone(),
            nodes_left,
            is_paced: true,
            declined: HashSet::default(),
            avoided_domains: Vec::new(),
            remarks: Vec::new(),
        }
    }

    /// Adds nodes round by round, until no group can help any pod.
    pub fn add_nodes(&mut self, sandbox: &mut Sandbox<'a>, placements: &mut Placements<'a>, rng: &mut ChaCha8Rng) {
        self.declined.clear();
        self.prepare_options(sandbox, &mut placements.pod_groups);
        loop {
            let mut has_grown = self.grow_chosen_group(sandbox, placements, rng);
            // Deferred pods have their turn once nothing more can be done for the others.
            if !has_grown && self.admit_deferred(sandbox, &mut placements.pod_groups) {
                has_grown = self.grow_chosen_group(sandbox, placements, rng);
            }
            if !has_grown {
                break;
            }
            placements.fill(sandbox);
        }
        for option in &mut self.options {
            option.pod_groups.clear();
        }
    }

    pub fn checkpoint(&self) -> Checkpoint<'a> {
        Checkpoint {
            growable_groups: self.growable_groups.clone(),
            totals: self.totals.clone(),
            nodes_left: self.nodes_left,
        }
    }

    /// Goes back to the checkpoint, and turns pacing on again.
    pub fn restore(&mut self, checkpoint: Checkpoint<'a>) {
        Checkpoint { growable_groups: self.growable_groups, totals: self.totals, nodes_left: self.nodes_left } =
            checkpoint;
        self.is_paced = true;
    }

    pub fn suspend_pacing(&mut self) {
        self.is_paced = false;
        self.nodes_left = usize::MAX;
    }

    /// Returns whether pacing would have allowed all of the `new_nodes` at once. If not, the caller must restore the
    /// checkpoint.
    pub fn resume_pacing(&mut self, before: &Checkpoint, new_nodes: &[NewNode]) -> bool {
        self.is_paced = true;
        self.nodes_left = before.nodes_left.saturating_sub(new_nodes.len());
        new_nodes.len() <= before.nodes_left && !new_nodes.iter().any(|new_node| new_node.is_speculative)
    }

    /// One round: lets the expanders choose a group, and adds its nodes. Returns false if no group can help.
    fn grow_chosen_group(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        placements: &mut Placements<'a>,
        rng: &mut ChaCha8Rng,
    ) -> bool {
        let mut cache = RoundCache::new(sandbox, &placements.pod_groups);
        let mut rank_start = 0;
        while rank_start < self.options.len()
            && self.nodes_left > 0
            && placements.pod_groups.iter().any(PodEquivalenceGroup::wants_nodes)
        {
            let rank = self.options[rank_start].rank;
            let rank_end = rank_start + self.options[rank_start..].partition_point(|option| option.rank == rank);
            let estimates: Vec<_> = (rank_start..rank_end)
                .map(|index| (index, self.estimate(sandbox, &placements.pod_groups, &mut cache, index)))
                .collect();
            let Some(chosen) = self.choose(estimates.clone(), &placements.pod_groups, rng) else {
                rank_start = rank_end;
                continue;
            };
            let options = if self.zones == Zones::Even {
                self.with_other_zones(chosen, estimates, sandbox, &placements.pod_groups, rng)
            } else {
                self.with_similar(chosen, rank_start..rank_end, &placements.pod_groups)
            };
            let binpacker = self.pack_onto(&options, sandbox, placements);
            if !binpacker.assignments.is_empty() {
                self.note_chosen_options(&binpacker, &options, &mut placements.pod_groups);
                for new_node in &binpacker.new_nodes {
                    placements.packer.offer(new_node.upcoming.node);
                }
                self.commit(binpacker, placements);
                placements.hold_back_spreads();
                self.continue_spreads(sandbox, placements, chosen);
                return true;
            }
            // The option's estimate was out of date: a cluster-wide limit has been reached since.
            self.options[chosen].pod_groups.clear();
        }
        false
    }

    /// Packs the first option's pods onto new nodes of all the options, and leaves those in the sandbox.
    fn pack_onto(&self, options: &[usize], sandbox: &mut Sandbox<'a>, placements: &Placements<'a>) -> Binpacker<'a> {
        let pod_groups = &placements.pod_groups;
        let eligible = &self.options[options[0]].pod_groups;
        let mut binpacker = self.binpacker(options, pod_groups);
        if self.zones == Zones::Even {
            binpacker = binpacker.adding_evenly();
        }
        if self.strategy == Strategy::FullestNodes {
            binpacker = binpacker.limited_to_fullest_nodes(sandbox, pod_groups, eligible);
        }
        let existing_nodes = placements.undecided_nodes(eligible);
        binpacker.sized_for_the_scheduler(sandbox, pod_groups, eligible, |binpacker, sandbox| {
            binpacker.pack_tightly(sandbox, pod_groups, eligible, &existing_nodes)
        })
    }

    /// Returns what the expanders had to say about their choices, without repeats.
    pub fn into_remarks(self) -> Vec<Remark> {
        self.remarks
    }

    /// Returns the group with its certain shape, or the reason why it cannot add even one such node.
    pub fn growable_within_limits(&self, group: usize) -> Result<GrowableGroup<'a>, NoScaleUpReason> {
        if let Err(reason) = &self.growable_groups[group] {
            return Err(reason.clone());
        }
        let growable = self.growable_group(group, CERTAIN_SHAPE);
        let growable = growable.filter(GrowableGroup::has_room).ok_or(NoScaleUpReason::AtMaximum)?;
        self.totals.may_add(growable.shape, 1)?;
        Ok(growable)
    }

    /// Returns the group with the given shape of its template. Its maximum and the limits are left to the caller.
    pub fn growable_group(&self, group: usize, shape: usize) -> Option<GrowableGroup<'a>> {
        let certain = self.growable_groups[group].as_ref().ok()?.clone();
        let is_speculative = shape != CERTAIN_SHAPE;
        Some(certain.with_shape(&self.template(group)?.shapes[shape], is_speculative))
    }

    pub fn template(&self, group: usize) -> Option<&'a Template> {
        self.context.templates[group].as_ref()
    }

    /// Returns a binpacker for the first option's pods, which takes nodes from all of the options. A speculative
    /// scale-up gets a single node until a trial has shown that such a node holds the pods.
    pub fn binpacker(&self, options: &[usize], pod_groups: &[PodEquivalenceGroup]) -> Binpacker<'a> {
        let first = &self.options[options[0]];
        let is_proven = |index: &usize| self.trials.has_succeeded(self.groups, first.group, &pod_groups[*index]);
        let is_a_trial = self.is_paced && first.is_speculative() && !first.pod_groups.iter().all(is_proven);
        let max_nodes = if is_a_trial { 1 } else { self.nodes_left };
        let options = options.iter().map(|index| &self.options[*index]);
        let growable_groups = options.filter_map(|option| self.growable_group(option.group, option.shape));
        Binpacker::new(growable_groups.collect(), self.totals.clone(), max_nodes)
    }

    /// Returns a binpacker that takes nodes of the certain shape from the groups of these options.
    pub fn binpacker_of_certain_nodes(&self, options: &[usize]) -> Binpacker<'a> {
        let growable_groups =
            options.iter().filter_map(|index| self.growable_group(self.options[*index].group, CERTAIN_SHAPE));
        Binpacker::new(growable_groups.collect(), self.totals.clone(), self.nodes_left)
    }

    /// Lets the expanders choose among the options that help any pod. Each estimate comes with its option's index, and
    /// the chosen index is returned.
    pub fn choose(
        &mut self,
        mut estimates: Vec<(usize, Estimate)>,
        pod_groups: &[PodEquivalenceGroup<'a>],
        rng: &mut ChaCha8Rng,
    ) -> Option<usize> {
        estimates.retain(|(_, estimate)| estimate.pods > 0);
        if estimates.is_empty() {
            return None;
        }
        let candidates = estimates.iter().map(|(index, estimate)| self.candidate(&self.options[*index], *estimate));
        let candidates = candidates.collect::<Option<Vec<_>>>()?;
        let mut remarks = Vec::new();
        let mut context = Context { rng, priorities: self.context.cluster.priorities.as_ref(), remarks: &mut remarks };
        let mut ask = |shortlist: &[usize]| self.ask_external_expander(&estimates, shortlist, pod_groups);
        let chosen = self.context.settings.scale_up.expanders.choose_with(&candidates, &mut context, &mut ask);
        if chosen.is_none() {
            self.declined.extend(estimates.iter().map(|(index, _)| self.options[*index].group));
        }
        remarks.retain(|remark| !self.remarks.contains(remark));
        self.remarks.extend(remarks);
        chosen.map(|index| estimates[index].0)
    }

    /// Describes an option to the expanders.
    fn candidate(&self, option: &ExpansionOption, estimate: Estimate) -> Option<Candidate<'s>> {
        let group = &self.groups[option.group];
        let shape = &self.template(option.group)?.shapes[option.shape];
        let target = self.growable_groups[option.group].as_ref().ok()?.target;
        let node_capacity = shape.template_nodes[0].node.capacity.size();
        let Estimate { nodes, pods, requested, expected_work } = estimate;
        // The pending pods bear only their share of the price, if other pods are expected to join them.
        let own_work = requested.work() + f64::from(pods) * MIN_WORK;
        let share = expected_work.map_or(1.0, |expected| own_work / (expected + f64::from(pods) * MIN_WORK));
        let node_price =
            group.price_of_next_unit(target).map(|price| group.with_spot_risk(price) * f64::from(shape.weight) * share);
        Some(Candidate { group: &group.name, nodes, pods, node_capacity, requested, node_price })
    }

    /// Returns the chosen option, then those `others` whose groups are similar and accept all of its pods.
    pub fn with_similar(
        &self,
        chosen: usize,
        others: impl Iterator<Item = usize>,
        pod_groups: &[PodEquivalenceGroup],
    ) -> Vec<usize> {
        let winner = &self.options[chosen];
        let balancing = match &self.context.settings.balancing {
            Some(balancing) if !winner.is_speculative() => balancing,
            _ => return vec![chosen],
        };
        let compared = |option: &ExpansionOption| {
            Some(ComparedGroup { name: &self.groups[option.group].name, template: self.template(option.group)? })
        };
        let shares_the_scale_up = |index: &usize| {
            let both = compared(winner).zip(compared(&self.options[*index]));
            both.is_some_and(|(a, b)| balance::are_similar(a, b, balancing))
                && self.can_share_the_pods_of(chosen, *index, pod_groups)
        };
        [chosen].into_iter().chain(others.filter(shares_the_scale_up)).collect()
    }

    /// Whether another option is certain, and accepts all the pods that the chosen one does.
    pub fn can_share_the_pods_of(&self, chosen: usize, other: usize, pod_groups: &[PodEquivalenceGroup]) -> bool {
        if other == chosen || self.options[other].is_speculative() {
            return false;
        }
        let accepted: HashSet<_> = self.options[other].pod_groups.iter().collect();
        self.options[chosen]
            .pod_groups
            .iter()
            .all(|index| !pod_groups[*index].wants_nodes() || accepted.contains(index))
    }

    /// Makes the binpacker's nodes and pods part of the plan, and counts the nodes against the limits.
    pub fn commit(&mut self, binpacker: Binpacker<'a>, placements: &mut Placements<'a>) {
        let starts_a_trial = self.is_paced && binpacker.new_nodes.iter().any(|new_node| new_node.is_speculative);
        for &(pod_group_index, node) in &binpacker.assignments {
            let pod_group = &mut placements.pod_groups[pod_group_index];
            placements.placed_pods.push(PlacedPod {
                pod: pod_group.pods[pod_group.placed],
                query: pod_group.query,
                node,
            });
            pod_group.placed += 1;
            // The other pods wait to see what the speculative node turns out to be.
            if starts_a_trial {
                pod_group.may_scale_up = false;
            }
        }
        for grown in binpacker.growable_groups {
            if let Ok(growable) = &mut self.growable_groups[grown.group] {
                growable.target = grown.target;
                growable.zone_loads = grown.zone_loads;
            }
            for option in self.options.iter_mut().filter(|option| option.group == grown.group) {
                option.last_estimate = None;
            }
        }
        self.nodes_left -= binpacker.new_nodes.len();
        self.totals = binpacker.totals;
        if self.is_paced {
            for new_node in &binpacker.new_nodes {
                placements.note_if_doubtful(new_node.upcoming, self.groups, self.context);
            }
        }
        placements.new_nodes.extend(binpacker.new_nodes);
    }
}
