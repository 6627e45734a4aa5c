//! kube-scheduler's Filter step: runs the filters for one query on one node.
//!
//! The NodeUnschedulable, TaintToleration, NodeAffinity and NodeDeclaredFeatures plugins are mirrored here. The others
//! have modules of their own.

use super::query::PreFilterState;
use super::{Query, Sandbox, TemplateNode};
use crate::model::{Filter, Key, Node, NodeId, Pod, Taint, keys};
use crate::scheduler::profiles::ByProfile;
use crate::scheduler::tally::Obstacle;
use crate::scheduler::{FilterFailure, RuleCache, node_ports, node_resources, volume_restrictions};

impl<'a> Sandbox<'a> {
    /// A quick first test. A node that fails it fails [`Self::check`], whatever happens on other nodes.
    #[inline]
    pub fn has_room(&self, query: Query, node: NodeId) -> bool {
        let node_info = &self.node_infos[node];
        !node_info.closed && node_info.free.holds(&self.state(query).requests)
    }

    /// Runs the filters in the scheduler's order.
    pub fn check(&self, query: Query, id: NodeId) -> Result<(), FilterFailure> {
        if let Some(failure) = self.failure_on_every_node(query) {
            return Err(failure.clone());
        }
        if self.node_infos[id].closed {
            return Err(FilterFailure::Cordoned);
        }
        self.check_rules(query, id)?;
        self.check_beyond_rules(query, id)
    }

    /// Runs the filters on a new node, and leaves the sandbox as it was.
    pub fn check_new(&mut self, query: Query, template_node: &'a TemplateNode) -> Result<(), FilterFailure> {
        let mark = self.mark();
        let node = self.add_node(template_node);
        let result = self.check(query, node);
        self.revert(mark);
        result
    }

    /// Runs the filters that read only the node's labels and taints. Queries with the same [`Self::rules_of`] get the
    /// same result.
    pub fn check_rules(&self, query: Query, id: NodeId) -> Result<(), FilterFailure> {
        let rules = &self.state(query).needs.rules;
        let profile = &self.cluster.profile;
        let node = self.node(id).ok_or(FilterFailure::Cordoned)?;
        let is_cordoned = node.unschedulable && !rules.tolerates(&Taint::no_schedule(keys::UNSCHEDULABLE_TAINT));
        if is_cordoned && profile.runs(Filter::NodeUnschedulable) {
            return Err(FilterFailure::Cordoned);
        }
        if let Some(taint) = rules.untolerated(node)
            && profile.runs(Filter::TaintToleration)
        {
            return Err(FilterFailure::Taint(taint.clone()));
        }
        if profile.runs(Filter::NodeAffinity) {
            if profile.added_affinity.as_ref().is_some_and(|added| !added.matches(node)) {
                return Err(FilterFailure::AddedAffinity);
            }
            if !rules.selects(node) {
                return Err(FilterFailure::NodeAffinity);
            }
        }
        Ok(())
    }

    /// Returns an empty cache for [`Self::passes_rules`]. It serves the queries with the same [`Self::rules_of`].
    pub fn rule_cache(&self, query: Query) -> RuleCache {
        let singles_out_nodes =
            self.state(query).needs.rules.singles_out_nodes() || self.cluster.profile.added_affinity.is_some();
        RuleCache((!singles_out_nodes).then(ByProfile::default))
    }

    /// Whether the node passes [`Self::check_rules`], which runs only once for nodes that it cannot tell apart.
    #[inline]
    pub fn passes_rules(&self, query: Query, id: NodeId, RuleCache(cache): &mut RuleCache) -> bool {
        let check = || self.check_rules(query, id).is_ok();
        let profile = self.node_infos[id].profile_id;
        match cache {
            Some(cache) => cache.get(profile).unwrap_or_else(|| cache.insert(profile, check())),
            None => check(),
        }
    }

    /// Runs the filters that come after those of [`Self::check_rules`].
    pub fn check_beyond_rules(&self, query: Query, id: NodeId) -> Result<(), FilterFailure> {
        let state = self.state(query);
        let (binding, devices) = state.claims.as_ref().map_err(FilterFailure::clone)?;
        let profile = &self.cluster.profile;
        let node_info = &self.node_infos[id];
        let node = node_info.node.ok_or(FilterFailure::Cordoned)?;
        if node_info.hides_conflicts {
            return Err(FilterFailure::Cordoned);
        }
        if let Some(feature) = state.needs.features.first_missing_from(node.features)
            && profile.runs(Filter::NodeDeclaredFeatures)
        {
            return Err(FilterFailure::UndeclaredFeature(feature));
        }
        if profile.runs(Filter::NodePorts) {
            node_ports::check(state.needs, self.pods_on_node(id))?;
        }
        self.check_resources(state, id)?;
        if profile.runs(Filter::VolumeRestrictions) {
            self.check_volume_restrictions(state, id)?;
        }
        self.check_volume_limits(state, id, node)?;
        // PreFilter has left these parts of the state empty if their filters are disabled.
        binding.check(&self.cluster.storage, node)?;
        for constraint in &state.spread {
            constraint.check(&self.tallies, id)?;
        }
        state.affinity.check(&self.tallies, id)?;
        if !devices.is_empty() {
            self.device_tracker.check(devices, id, node_info, &self.budgets)?;
        }
        Ok(())
    }

    /// Why spread or affinity keeps the query off this node for now, if that is a reason that many nodes share.
    pub(in crate::scheduler) fn obstacle(&self, query: Query, id: NodeId) -> Option<Obstacle> {
        let state = self.state(query);
        let from_spread = state.spread.iter().find_map(|constraint| constraint.obstacle(&self.tallies, id));
        from_spread.or_else(|| state.affinity.obstacle(&self.tallies, id))
    }

    fn check_resources(&self, state: &PreFilterState, id: NodeId) -> Result<(), FilterFailure> {
        let free = &self.node_infos[id].free;
        node_resources::check(&state.requests, free)?;
        // The room of expendable pods counts as free, but only a pod that preempts can take it.
        if state.never_preempts
            && let Some(slot) = self.cluster.slots().get(id)
        {
            let mut free = free.clone();
            free.subtract(&slot.expendable);
            node_resources::check(&state.requests, &free)?;
        }
        Ok(())
    }

    fn check_volume_restrictions(&self, state: &PreFilterState, id: NodeId) -> Result<(), FilterFailure> {
        volume_restrictions::check_disks(state.needs, self.pods_on_node(id))?;
        match state.contested_claims.iter().find(|claim| self.is_in_use(claim)) {
            Some(claim) => Err(FilterFailure::ExclusiveClaimInUse(claim.name.clone())),
            None => Ok(()),
        }
    }

    fn check_volume_limits(&self, state: &PreFilterState<'a>, id: NodeId, node: &Node) -> Result<(), FilterFailure> {
        if state.volume_limits.is_empty() || !self.cluster.profile.runs(Filter::NodeVolumeLimits) {
            return Ok(());
        }
        let storage = &self.cluster.storage;
        let published = || storage.limits.get(&Key::global(&node.name)).map(|limits| &**limits);
        let Some(limits) = self.node_infos[id].volume_limits.or_else(published) else { return Ok(()) };
        let attached = self.attached_volumes.on(storage, &node.name);
        if state.volume_limits.is_far_from(limits, self.pods_on_node(id), attached) {
            return Ok(());
        }
        state.volume_limits.check(storage, limits, self.pods_on_node(id), attached)
    }

    /// Whether a pod on any node of the sandbox uses this `ReadWriteOncePod` claim.
    fn is_in_use(&self, claim: &Key) -> bool {
        let cluster = self.cluster;
        let is_on_a_node = |pod: &Pod| pod.node().is_some_and(|node| cluster.node(node).is_some());
        let users = cluster.pods_using(claim).filter(|pod| is_on_a_node(pod) && !cluster.is_expendable(pod));
        users.count() as i32 + self.exclusive_claim_users.get(claim).unwrap_or(&0) > 0
    }
}
