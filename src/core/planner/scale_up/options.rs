//! Which pods each expansion option could take, and its estimate for them. An estimate is worked out again only when
//! something that it depends on has changed.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use tideline_expanders::Size;

use super::binpacker::{GrowableGroup, ZoneShare};
use super::orchestrator::{ExpansionOption, Orchestrator};
use super::spreads::Zones;
use super::{CERTAIN_SHAPE, PodEquivalenceGroup};
use crate::model::{HashMap, Node, Resources, address, keys};
use crate::planner::templates::Certainty;
use crate::scheduler::{FilterFailure, Packer, Sandbox};

/// Pods that more groups than this would take are deferred until those with less choice are placed. They fill the gaps
/// that the others leave, and what is left of them looks the same to all groups of one size.
const WIDE_CHOICE: usize = 32;

/// How many nodes an option would add, and the pods that those would take. The expanders compare these.
#[derive(Clone, Copy, Default)]
pub(super) struct Estimate {
    pub nodes: u32,
    pub pods: u32,
    pub requested: Size,
    /// The work that the nodes are expected to hold, with that of pods to come. Only the `price` expander has this.
    pub expected_work: Option<f64>,
}

/// The state of some pod groups. An estimate for them holds for as long as this stays the same.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct DemandStamp {
    waiting: usize,
    /// See [`Sandbox::topology_stamp`].
    topology: i64,
}

/// What the estimates of one round share.
pub(super) struct RoundCache {
    /// One entry for each pod group, which is `None` if it wants no more nodes.
    stamps: Vec<Option<DemandStamp>>,
    /// The estimates so far, by a digest of the pod groups and of the option's nodes.
    estimates: HashMap<u64, Estimate>,
}

impl RoundCache {
    pub fn new(sandbox: &Sandbox, pod_groups: &[PodEquivalenceGroup]) -> Self {
        let stamp = |pod_group: &PodEquivalenceGroup| DemandStamp {
            waiting: pod_group.unplaced().len(),
            topology: sandbox.topology_stamp(pod_group.query),
        };
        let stamps = pod_groups
            .iter()
            .map(|pod_group| if pod_group.wants_nodes() { Some(stamp(pod_group)) } else { None })
            .collect();
        Self { stamps, estimates: HashMap::default() }
    }

    /// Groups that differ only in what none of these pods cares about get the same digest.
    fn digest(&self, option: &ExpansionOption, growable: &GrowableGroup, waiting: usize) -> u64 {
        let shape = growable.shape;
        let emptiest = growable.zone_loads.iter().min().unwrap_or(&0);
        let nodes = shape.template_nodes.iter().zip(&growable.zone_loads).map(|(template_node, load)| {
            let devices = template_node.devices.first().map(address);
            (
                template_node.node.labels.get(keys::ZONE),
                load - emptiest,
                template_node.free(),
                &template_node.volume_limits,
                devices,
            )
        });
        let room = waiting.min((growable.max.saturating_sub(growable.target) / shape.weight) as usize);
        self.estimates.hasher().hash_one((&option.pod_groups, Vec::from_iter(nodes), room))
    }
}

/// Puts first the pod groups that need the most nodes of their own, then those that take the largest share of a node.
fn sort_hardest_first(indexes: &mut [usize], pod_groups: &[PodEquivalenceGroup], allocatable: &Resources) {
    let share_of_node = |pod_group: &PodEquivalenceGroup| {
        let requests = &pod_group.pods[0].needs.requests;
        requests.cpu as f64 / allocatable.cpu.max(1) as f64 + requests.memory as f64 / allocatable.memory.max(1) as f64
    };
    indexes.sort_by_cached_key(|index| {
        let pod_group = &pod_groups[*index];
        // The bits of a number that is not negative are in the same order as it is.
        (Reverse((pod_group.nodes_of_its_own(), share_of_node(pod_group).to_bits())), *index)
    });
}

impl<'a> Orchestrator<'_, 'a> {
    /// Finds the pod groups that each option could take, and defers those with a wide choice.
    pub fn prepare_options(&mut self, sandbox: &mut Sandbox<'a>, pod_groups: &mut [PodEquivalenceGroup<'a>]) {
        self.match_pods_to_options(sandbox, pod_groups);
        let mut option_counts = vec![0; pod_groups.len()];
        let certain = self.options.iter().filter(|option| !option.is_speculative());
        for index in certain.flat_map(|option| &option.pod_groups) {
            option_counts[*index] += 1;
        }
        if option_counts.iter().any(|count| (1..=WIDE_CHOICE).contains(count)) {
            for (pod_group, count) in pod_groups.iter_mut().zip(option_counts) {
                pod_group.deferred = count > WIDE_CHOICE;
            }
        }
    }

    /// Gives the deferred pod groups their turn, and returns whether there were any.
    pub fn admit_deferred(&mut self, sandbox: &mut Sandbox<'a>, pod_groups: &mut [PodEquivalenceGroup<'a>]) -> bool {
        if !pod_groups.iter().any(|pod_group| pod_group.deferred) {
            return false;
        }
        for pod_group in pod_groups.iter_mut() {
            pod_group.deferred = false;
        }
        self.match_pods_to_options(sandbox, pod_groups);
        true
    }

    /// Returns the option's estimate: its last one if that still holds, that of an equivalent option, or a new one.
    pub fn estimate(
        &mut self,
        sandbox: &mut Sandbox<'a>,
        pod_groups: &[PodEquivalenceGroup<'a>],
        cache: &mut RoundCache,
        option_index: usize,
    ) -> Estimate {
        let mut stamp = DemandStamp::default();
        self.options[option_index].pod_groups.retain(|index| {
            let Some(own) = cache.stamps[*index] else { return false };
            stamp.waiting += own.waiting;
            stamp.topology += own.topology;
            true
        });
        let option = &self.options[option_index];
        if let Some((estimate, _)) = option.last_estimate.filter(|(_, last_stamp)| *last_stamp == stamp) {
            return estimate;
        }
        if stamp.waiting == 0 {
            return Estimate::default();
        }
        let Some(growable) = self.growable_group(option.group, option.shape) else { return Estimate::default() };
        // A quota may select by any label, so groups are never equivalent while there is one.
        let may_share = !option.is_speculative() && self.context.cluster.capacity.quotas.is_empty();
        let digest = if may_share { Some(cache.digest(option, &growable, stamp.waiting)) } else { None };
        let shared = digest.and_then(|digest| cache.estimates.get(&digest).copied());
        let estimate = shared.unwrap_or_else(|| self.simulate_option(sandbox, pod_groups, option_index));
        // An empty estimate is not shared, as it may rest on a label that the digest leaves out. Any other is checked
        // when its option is chosen.
        if let Some(digest) = digest
            && estimate.pods > 0
        {
            cache.estimates.insert(digest, estimate);
        }
        self.options[option_index].last_estimate = Some((estimate, stamp));
        estimate
    }

    /// Packs the option's pods onto its nodes, and leaves the sandbox as it was.
    fn simulate_option(
        &self,
        sandbox: &mut Sandbox<'a>,
        pod_groups: &[PodEquivalenceGroup<'a>],
        option_index: usize,
    ) -> Estimate {
        let eligible = &self.options[option_index].pod_groups;
        let mark = sandbox.mark();
        let share = if self.zones == Zones::Even { ZoneShare::All } else { ZoneShare::OwnPart };
        let binpacker = self.binpacker(&[option_index], pod_groups).assuming_zones_keep_pace(share);
        let binpacker = binpacker.sized_for_the_scheduler(sandbox, pod_groups, eligible, |binpacker, sandbox| {
            binpacker.pack(sandbox, &mut Packer::default(), pod_groups, eligible)
        });
        let (estimate, nodes) = binpacker.estimate(self.strategy, pod_groups);
        let expected_work = self.recent_demand.map(|recent| recent.expected_work(sandbox, &nodes));
        sandbox.revert(mark);
        Estimate { expected_work, ..estimate }
    }

    fn match_pods_to_options(&mut self, sandbox: &mut Sandbox<'a>, pod_groups: &[PodEquivalenceGroup<'a>]) {
        let mut gathered = HashMap::<usize, Vec<usize>>::default();
        for (index, pod_group) in pod_groups.iter().enumerate().filter(|(_, pod_group)| pod_group.wants_nodes()) {
            gathered.entry(sandbox.rules_of(pod_group.query)).or_default().push(index);
        }
        if gathered.is_empty() {
            return;
        }
        let by_rules: Vec<_> = gathered.into_values().collect();
        for index in 0..self.options.len() {
            self.options[index].pod_groups =
                self.eligible_pod_groups(sandbox, pod_groups, &by_rules, &self.options[index]);
            self.options[index].last_estimate = None;
        }
    }

    /// Returns the indexes of the pod groups that the option could take, hardest to place first. `by_rules` holds the
    /// indexes of all that want nodes, gathered by their selectors and tolerations.
    fn eligible_pod_groups(
        &self,
        sandbox: &mut Sandbox<'a>,
        pod_groups: &[PodEquivalenceGroup<'a>],
        by_rules: &[Vec<usize>],
        option: &ExpansionOption,
    ) -> Vec<usize> {
        let Some(growable) = self.growable_group(option.group, option.shape).filter(GrowableGroup::has_room) else {
            return Vec::new();
        };
        let is_avoided = |node: &Node| self.avoided_domains.iter().any(|domain| domain.contains(node));
        if growable.shape.template_nodes.iter().any(|template_node| is_avoided(&template_node.node)) {
            return Vec::new();
        }
        // The likely shape shares a rank with the certain one, and is only for pods that need its extra memory.
        let certain = match growable.shape.certainty {
            Certainty::Likely => self.growable_group(option.group, CERTAIN_SHAPE),
            _ => None,
        };
        let certain_memory = certain.map(|certain| certain.shape.template_nodes[0].free().memory.max(0));
        let needs_this_shape = |pod_group: &PodEquivalenceGroup| {
            certain_memory.is_none_or(|free| pod_group.pods[0].needs.requests.memory > free)
        };
        if !pod_groups.iter().any(needs_this_shape) {
            return Vec::new();
        }
        let failed_at = self.groups[option.group].last_failure(&self.context.settings.health, self.context.now);
        let belongs_in_this_rank = |pod_group: &PodEquivalenceGroup| {
            let waited_through_failure =
                failed_at.is_some_and(|failed_at| pod_group.unplaced().iter().any(|pod| pod.created <= failed_at));
            waited_through_failure == option.rank.failed_at.is_some()
                && !self.trials.is_awaited_by(pod_group)
                && self.trials.reason_to_skip(self.groups, option.group, pod_group).is_none()
        };
        let mark = sandbox.mark();
        let nodes: Vec<_> =
            growable.shape.template_nodes.iter().map(|template_node| sandbox.add_node(template_node)).collect();
        let could_fit = |pod_group: &PodEquivalenceGroup| {
            let suits = |node: &usize| {
                sandbox.has_room(pod_group.query, *node)
                    && !sandbox.check(pod_group.query, *node).as_ref().is_err_and(FilterFailure::is_lasting)
            };
            nodes.iter().any(suits)
        };
        let is_eligible = |index: &usize| {
            let pod_group = &pod_groups[*index];
            pod_group.wants_nodes()
                && needs_this_shape(pod_group)
                && could_fit(pod_group)
                && belongs_in_this_rank(pod_group)
        };
        let rules_allow = |same_rules: &&Vec<usize>| {
            nodes.iter().any(|node| sandbox.check_rules(pod_groups[same_rules[0]].query, *node).is_ok())
        };
        let mut eligible: Vec<_> = by_rules.iter().filter(rules_allow).flatten().copied().filter(is_eligible).collect();
        sandbox.revert(mark);

        sort_hardest_first(&mut eligible, pod_groups, &growable.shape.template_nodes[0].node.allocatable);
        eligible
    }
}
