//! Asking the scheduler's filters about a pod and a node of the sandbox.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::LazyLock;

use super::{Sandbox, TemplateNode};
use crate::model::{Filter, Key, Needs, NodeId, Pod, Resources, Selector, Skip, Taint, address, keys};
use crate::scheduler::devices::DeviceQuery;
use crate::scheduler::inter_pod_affinity::AffinityQuery;
use crate::scheduler::tally::{Obstacle, SandboxView};
use crate::scheduler::topology_spread::SpreadQuery;
use crate::scheduler::volume_binding::BindingQuery;
use crate::scheduler::volume_limits::LimitQuery;
use crate::scheduler::{FilterFailure, node_ports, node_resources};

/// Stands for all the pods that the filters cannot tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Query(usize);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PreFilterState<'a> {
    needs: &'a Needs,
    /// Those that the scheduler heeds.
    requests: Cow<'a, Resources>,
    never_preempts: bool,
    spread: Vec<SpreadQuery>,
    affinity: AffinityQuery,
    claims: Result<(BindingQuery<'a>, DeviceQuery<'a>), FilterFailure>,
    limits: LimitQuery<'a>,
}

impl<'a> Sandbox<'a> {
    pub fn query(&mut self, pod: &'a Pod) -> Query {
        if let Some(excess) = &pod.traits.set_aside {
            return self.skip(pod, Skip::TooLarge(**excess));
        }
        if let Some(kind) = self.cluster.kind_awaited_by(pod) {
            return self.skip(pod, Skip::KindUnavailable(kind));
        }
        let shape = (address(&pod.identity), address(&pod.needs), pod.traits.never_preempts);
        let has_claims = !pod.claims.is_empty() || pod.needs.claims_devices;
        if let Some(query) = self.query_cache.get(&shape).filter(|_| !has_claims) {
            return *query;
        }
        let (reading_steps, steps_per_node) = unusual_steps(pod);
        let is_costly = reading_steps + steps_per_node > 0 || pod.needs.pod_terms().next().is_some();
        if is_costly && self.budgets.of(pod.namespace()).is_spent() {
            return self.skip(pod, Skip::OverBudget);
        }
        let (known_questions, state) = (self.states.len(), self.state(pod));
        let query = self.register(state);
        let nodes_to_test = if self.states.len() > known_questions { self.node_infos.len() } else { 0 };
        self.budgets.of(pod.namespace()).spend((reading_steps + steps_per_node * nodes_to_test) as u64);
        if !has_claims {
            self.query_cache.insert(shape, query);
        }
        query
    }

    fn state(&mut self, pod: &'a Pod) -> PreFilterState<'a> {
        let (cluster, profile, tallies) = (self.cluster, &self.cluster.profile, &mut self.tallies);
        let view = SandboxView { cluster, node_infos: &self.node_infos, journal: &self.journal };
        let budget = self.budgets.of(pod.namespace());
        let devices =
            profile.if_enabled(Filter::DynamicResources, || Some(DeviceQuery::new(pod, &cluster.devices, budget)));
        let binding = BindingQuery::new(pod, &cluster.storage, &self.offers).map(|query| query.under(profile));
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
            claims: binding.and_then(|binding| Ok((binding, devices.transpose()?.unwrap_or_default()))),
            limits: LimitQuery::new(pod, cluster),
        }
    }

    /// A query that every node refuses. It leaves out the pod's needs, as it is reading those that may be costly.
    fn skip(&mut self, pod: &'a Pod, why: Skip) -> Query {
        static NO_NEEDS: LazyLock<Needs> = LazyLock::new(Needs::default);
        self.register(PreFilterState {
            needs: &NO_NEEDS,
            requests: Cow::Borrowed(&pod.needs.requests),
            never_preempts: false,
            spread: Vec::new(),
            affinity: AffinityQuery::default(),
            claims: Err(FilterFailure::Skipped(why)),
            limits: LimitQuery::default(),
        })
    }

    /// The same pods without their spreads over zones and the like, and the most domains that any of those spans.
    pub fn without_wide_spread(&mut self, query: Query) -> (Query, usize) {
        let mut state = PreFilterState::clone(&self.states[query.0]);
        let widths = state.spread.extract_if(.., |spread| spread.wide_domains(&self.tallies).is_some());
        let domains = widths.filter_map(|spread| spread.wide_domains(&self.tallies)).fold(1, usize::max);
        (self.register(state), domains)
    }

    /// A reason that holds for every node.
    pub fn failure_on_every_node(&self, query: Query) -> Option<&FilterFailure> {
        self.states[query.0].claims.as_ref().err()
    }

    /// A quick first test. A node that fails it fails [`Self::check`] for good.
    #[inline]
    pub fn has_room(&self, query: Query, node: NodeId) -> bool {
        let node_info = &self.node_infos[node];
        !node_info.closed && node_info.free.holds(&self.states[query.0].requests)
    }

    /// Runs the filters in the scheduler's order.
    pub fn check(&self, query: Query, id: NodeId) -> Result<(), FilterFailure> {
        self.failure_on_every_node(query).map_or(Ok(()), |filter_failure| Err(filter_failure.clone()))?;
        if self.node_infos[id].closed {
            return Err(FilterFailure::Cordoned);
        }
        self.check_rules(query, id)?;
        self.check_beyond_rules(query, id)
    }

    /// The filters that the node's labels and taints settle. The verdict is the same for the same [`Self::rules_of`].
    pub fn check_rules(&self, query: Query, id: NodeId) -> Result<(), FilterFailure> {
        let (rules, profile) = (&self.states[query.0].needs.rules, &self.cluster.profile);
        let node = self.node_infos[id].node.as_deref().ok_or(FilterFailure::Cordoned)?;
        let is_cordoned = node.unschedulable && !rules.tolerates(&Taint::no_schedule(keys::UNSCHEDULABLE_TAINT));
        if is_cordoned && profile.runs(Filter::NodeUnschedulable) {
            return Err(FilterFailure::Cordoned);
        }
        if let Some(taint) = rules.untolerated(node).filter(|_| profile.runs(Filter::TaintToleration)) {
            return Err(FilterFailure::Taint(taint.clone()));
        }
        match &profile.added_affinity {
            _ if !profile.runs(Filter::NodeAffinity) => Ok(()),
            Some(added) if !added.matches(node) => Err(FilterFailure::AddedAffinity),
            _ if rules.selects(node) => Ok(()),
            _ => Err(FilterFailure::NodeAffinity),
        }
    }

    pub fn rules_of(&self, query: Query) -> usize {
        address(&self.states[query.0].needs.rules)
    }

    /// Grows whenever a placement or a new node may change what the query's spread or affinity allows.
    pub fn topology_stamp(&self, query: Query) -> i64 {
        let state = &self.states[query.0];
        let tallies = state.spread.iter().map(SpreadQuery::tally).chain(state.affinity.tallies());
        tallies.map(|tally| self.tallies.stamp(tally)).sum()
    }

    /// The same for nodes on which [`Self::check_rules`] is sure to agree.
    pub(in crate::scheduler) fn profile_id(&self, node: NodeId) -> usize {
        self.node_infos[node].profile_id
    }

    pub(in crate::scheduler) fn singles_out_nodes(&self, query: Query) -> bool {
        self.states[query.0].needs.rules.singles_out_nodes() || self.cluster.profile.added_affinity.is_some()
    }

    pub(in crate::scheduler) fn requests(&self, query: Query) -> &Resources {
        &self.states[query.0].requests
    }

    /// Why other pods' places keep the query off this node for now, if that is a reason that many nodes share.
    pub(in crate::scheduler) fn obstacle(&self, query: Query, id: NodeId) -> Option<Obstacle> {
        let state = &self.states[query.0];
        let spread = state.spread.iter().find_map(|spread| spread.obstacle(&self.tallies, id));
        spread.or_else(|| state.affinity.obstacle(&self.tallies, id))
    }

    pub(in crate::scheduler) fn check_beyond_rules(&self, query: Query, id: NodeId) -> Result<(), FilterFailure> {
        let (state, node_info, storage) = (&*self.states[query.0], &self.node_infos[id], &self.cluster.storage);
        let (binding, devices) = state.claims.as_ref().map_err(FilterFailure::clone)?;
        let (needs, profile) = (state.needs, &self.cluster.profile);
        let node = node_info.node.as_deref().ok_or(FilterFailure::Cordoned)?;
        if node_info.hides_conflicts {
            return Err(FilterFailure::Cordoned);
        }
        if let Some(feature) = needs.features.first_missing_from(node.features)
            && profile.runs(Filter::NodeDeclaredFeatures)
        {
            return Err(FilterFailure::UndeclaredFeature(feature));
        }
        if profile.runs(Filter::NodePorts) {
            node_ports::check_ports(needs, self.pods_on_node(id))?;
        }
        node_resources::check(&state.requests, &node_info.free)?;
        if let Some(slot) = self.cluster.slots().get(id).filter(|_| state.never_preempts) {
            let mut free = node_info.free.clone();
            free.subtract(&slot.expendable);
            node_resources::check(&state.requests, &free)?;
        }
        if profile.runs(Filter::VolumeRestrictions) {
            node_ports::check_disks(needs, self.pods_on_node(id))?;
            if let Some(claim) = state.limits.contested.iter().find(|claim| self.is_in_use(claim)) {
                return Err(FilterFailure::ExclusiveClaimInUse(claim.name.clone()));
            }
        }
        if let Some(limits) =
            node_info.limits.filter(|_| !state.limits.is_empty() && profile.runs(Filter::NodeVolumeLimits))
        {
            state.limits.check(storage, limits, self.pods_on_node(id), self.attached.on(storage, &node.name))?;
        }
        binding.check(storage, node)?;
        state.spread.iter().try_for_each(|spread| spread.check(&self.tallies, id))?;
        state.affinity.check(&self.tallies, id)?;
        if devices.is_empty() { Ok(()) } else { self.device_tracker.check(devices, id, node_info, &self.budgets) }
    }

    /// Whether the pod would fit a new node, leaving the sandbox as it was.
    pub fn check_new(&mut self, query: Query, template_node: &'a TemplateNode) -> Result<(), FilterFailure> {
        let mark = self.mark();
        let node = self.add_node(template_node);
        let verdict = self.check(query, node);
        self.revert(mark);
        verdict
    }

    fn register(&mut self, state: PreFilterState<'a>) -> Query {
        *self.queries.entry(Rc::new(state)).or_insert_with_key(|state| {
            self.states.push(Rc::clone(state));
            Query(self.states.len() - 1)
        })
    }

    fn is_in_use(&self, claim: &Key) -> bool {
        let cluster = self.cluster;
        let on_a_node = |pod: &&Pod| pod.node().is_some_and(|node| cluster.node(node).is_some());
        let really = cluster.pods_using(claim).filter(on_a_node).filter(|pod| !cluster.is_expendable(pod)).count();
        really as i32 + self.exclusive_claim_users.get(claim).unwrap_or(&0) > 0
    }
}

/// The steps that it takes to read the pod's needs, and to test them against one node, beyond those of an ordinary pod.
fn unusual_steps(pod: &Pod) -> (usize, usize) {
    const ORDINARY: usize = 100;
    let needs = &pod.needs;
    let volumes = 4 * (pod.claims.len() + needs.disks.len());
    let per_node = needs.rules.requirements() + needs.rules.tolerations.len() + needs.ports.len() / 8 + volumes;
    let selectors = needs.pod_terms().flat_map(|term| term.pods.selectors()).chain(needs.rules.selectors());
    let namespaces: usize = needs.pod_terms().map(|term| term.pods.namespaces.len()).sum();
    let reading = per_node + namespaces + selectors.map(|it: &Selector| 1 + it.0.len() + it.values()).sum::<usize>();
    (reading.saturating_sub(ORDINARY), per_node.saturating_sub(ORDINARY))
}
