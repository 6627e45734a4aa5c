//! kube-scheduler's PreFilter step: what the filters need to know of a pod, worked out once for all equivalent pods.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::LazyLock;

use super::Sandbox;
use crate::model::{Filter, Key, Needs, Pod, Resources, Selector, Skip, address};
use crate::scheduler::FilterFailure;
use crate::scheduler::devices::DeviceQuery;
use crate::scheduler::inter_pod_affinity::AffinityQuery;
use crate::scheduler::tally::SandboxView;
use crate::scheduler::topology_spread::SpreadQuery;
use crate::scheduler::volume_binding::BindingQuery;
use crate::scheduler::volume_limits::LimitQuery;
use crate::scheduler::volume_restrictions::contested_claims;

/// Stands for all the pods that the filters cannot tell apart. It is valid only in the sandbox that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Query(usize);

/// Everything that the filters read about a pod. Pods with equal states share a [`Query`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PreFilterState<'a> {
    pub needs: &'a Needs,
    /// The requests that the scheduler's profile does not ignore.
    pub requests: Cow<'a, Resources>,
    pub never_preempts: bool,
    pub spread: Vec<SpreadQuery>,
    pub affinity: AffinityQuery,
    /// What the pod's volume claims and device claims ask of a node, or why no node can take the pod.
    pub claims: Result<(BindingQuery<'a>, DeviceQuery<'a>), FilterFailure>,
    pub volume_limits: LimitQuery<'a>,
    /// The pod's `ReadWriteOncePod` claims that another pod names too.
    pub contested_claims: Vec<Key>,
}

/// What settles the query of a pod without claims. Its shared parts are known by their addresses.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct QueryCacheKey {
    identity: usize,
    needs: usize,
    never_preempts: bool,
}

impl<'a> Sandbox<'a> {
    /// Finds or makes the pod's query, and charges any unusual work to the budget of its namespace.
    pub fn query(&mut self, pod: &'a Pod) -> Query {
        if let Some(excess) = &pod.traits.set_aside {
            return self.skip(pod, Skip::TooLarge(**excess));
        }
        if let Some(kind) = self.cluster.kind_awaited_by(pod) {
            return self.skip(pod, Skip::KindUnavailable(kind));
        }
        let cache_key = QueryCacheKey {
            identity: address(&pod.identity),
            needs: address(&pod.needs),
            never_preempts: pod.traits.never_preempts,
        };
        let has_claims = !pod.claims.is_empty() || pod.needs.claims_devices;
        if !has_claims && let Some(query) = self.query_cache.get(&cache_key) {
            return *query;
        }

        let extra_steps = ExtraSteps::of(pod);
        let is_costly = extra_steps.to_read + extra_steps.per_node > 0 || pod.needs.pod_terms().next().is_some();
        if is_costly && self.budgets.of(pod.namespace()).is_spent() {
            return self.skip(pod, Skip::OverBudget);
        }
        let states_before = self.states.len();
        let state = self.pre_filter(pod);
        let query = self.register(state);
        let is_new_query = self.states.len() > states_before;
        let nodes_to_test = if is_new_query { self.node_infos.len() } else { 0 };
        self.budgets.of(pod.namespace()).spend((extra_steps.to_read + extra_steps.per_node * nodes_to_test) as u64);
        if !has_claims {
            self.query_cache.insert(cache_key, query);
        }
        query
    }

    /// Returns the query without its spread constraints over zones and other domains wider than a host, and the most
    /// domains that any of those constraints spans.
    pub fn without_wide_spread(&mut self, query: Query) -> (Query, usize) {
        let mut state = self.state(query).clone();
        let removed = state.spread.extract_if(.., |spread| spread.wide_domains(&self.tallies).is_some());
        let domains = removed.filter_map(|spread| spread.wide_domains(&self.tallies)).fold(1, usize::max);
        (self.register(state), domains)
    }

    /// Identifies the query's first spread over zones or other domains wider than a host, if it has one. Queries whose
    /// spreads count the same pods get the same number.
    pub fn wide_spread_of(&self, query: Query) -> Option<usize> {
        let mut spreads = self.state(query).spread.iter();
        spreads.find(|spread| spread.wide_domains(&self.tallies).is_some()).map(SpreadQuery::tally)
    }

    /// Why the query fits no node at all, if PreFilter has found that already.
    pub fn failure_on_every_node(&self, query: Query) -> Option<&FilterFailure> {
        self.state(query).claims.as_ref().err()
    }

    /// Identifies the query's node selector, node affinity and tolerations.
    pub fn rules_of(&self, query: Query) -> usize {
        address(&self.state(query).needs.rules)
    }

    /// A number that grows whenever a placement or a new node may change what the query's spread or affinity allows.
    pub fn topology_stamp(&self, query: Query) -> i64 {
        let state = self.state(query);
        let tallies = state.spread.iter().map(SpreadQuery::tally).chain(state.affinity.tallies());
        tallies.map(|tally| self.tallies.stamp(tally)).sum()
    }

    /// Whether placing a pod on one node can change which other nodes the query fits.
    pub fn depends_on_other_nodes(&self, query: Query) -> bool {
        let state = self.state(query);
        !state.spread.is_empty()
            || state.affinity.tallies().next().is_some()
            || !state.contested_claims.is_empty()
            || state.needs.claims_devices
    }

    pub(in crate::scheduler) fn requests(&self, query: Query) -> &Resources {
        &self.state(query).requests
    }

    #[inline]
    pub(super) fn state(&self, query: Query) -> &PreFilterState<'a> {
        &self.states[query.0]
    }

    fn pre_filter(&mut self, pod: &'a Pod) -> PreFilterState<'a> {
        let cluster = self.cluster;
        let profile = &cluster.profile;
        let tallies = &mut self.tallies;
        let view = SandboxView { cluster, node_infos: &self.node_infos, journal: &self.journal };
        let budget = self.budgets.of(pod.namespace());

        let devices = if profile.runs(Filter::DynamicResources) {
            DeviceQuery::new(pod, &cluster.devices, budget)
        } else {
            Ok(DeviceQuery::default())
        };
        let binding = BindingQuery::new(pod, &cluster.storage, &self.available_volumes);
        let spread = profile.if_enabled(Filter::PodTopologySpread, || SpreadQuery::all_of(pod, view, tallies));
        let mut affinity = profile.if_enabled(Filter::InterPodAffinity, || AffinityQuery::new(pod, view, tallies));
        budget.spend(std::mem::take(&mut tallies.steps));
        if profile.runs(Filter::InterPodAffinity) {
            affinity.add_existing_anti_affinity(pod, view, tallies, &self.anti_affinity_terms);
            // Other namespaces may have written those terms, so this one is not charged for them.
            tallies.steps = 0;
        }
        PreFilterState {
            needs: &pod.needs,
            requests: profile.checked_requests(&pod.needs.requests),
            never_preempts: pod.traits.never_preempts,
            spread,
            affinity,
            claims: binding.and_then(|binding| Ok((binding.for_profile(profile), devices?))),
            volume_limits: LimitQuery::new(pod, cluster),
            contested_claims: contested_claims(pod, cluster),
        }
    }

    /// Makes a query that fails on every node. It leaves out the pod's needs, as reading those is what may be costly.
    fn skip(&mut self, pod: &'a Pod, reason: Skip) -> Query {
        static NO_NEEDS: LazyLock<Needs> = LazyLock::new(Needs::default);
        self.register(PreFilterState {
            needs: &NO_NEEDS,
            requests: Cow::Borrowed(&pod.needs.requests),
            never_preempts: false,
            spread: Vec::new(),
            affinity: AffinityQuery::default(),
            claims: Err(FilterFailure::Skipped(reason)),
            volume_limits: LimitQuery::default(),
            contested_claims: Vec::new(),
        })
    }

    /// Returns the query of an equal state if there is one, and otherwise a new query.
    fn register(&mut self, state: PreFilterState<'a>) -> Query {
        *self.queries.entry(Rc::new(state)).or_insert_with_key(|state| {
            self.states.push(Rc::clone(state));
            Query(self.states.len() - 1)
        })
    }
}

/// The steps of the [budget](crate::scheduler::budget) that a pod takes beyond those of an ordinary pod.
struct ExtraSteps {
    /// The cost of reading its needs once.
    to_read: usize,
    /// The cost of testing its needs against one node.
    per_node: usize,
}

impl ExtraSteps {
    fn of(pod: &Pod) -> Self {
        const ORDINARY_STEPS: usize = 100;
        let needs = &pod.needs;
        let volumes = 4 * (pod.claims.len() + needs.disks.len());
        let per_node = needs.rules.requirements() + needs.rules.tolerations.len() + needs.ports.len() / 8 + volumes;
        let namespaces: usize = needs.pod_terms().map(|term| term.pods.namespaces.len()).sum();
        let selectors = needs.pod_terms().flat_map(|term| term.pods.selectors()).chain(needs.rules.selectors());
        let selector_size = |selector: &Selector| 1 + selector.0.len() + selector.values();
        let to_read = per_node + namespaces + selectors.map(selector_size).sum::<usize>();
        Self { to_read: to_read.saturating_sub(ORDINARY_STEPS), per_node: per_node.saturating_sub(ORDINARY_STEPS) }
    }
}
