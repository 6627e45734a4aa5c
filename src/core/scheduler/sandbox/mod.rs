//! A view of the cluster in which nodes can be added and pods moved, and every change can be reverted.

mod filters;
mod journal;
mod node_info;
mod query;

use std::rc::Rc;

pub use self::journal::Mark;
pub(super) use self::journal::{PodChange, Step};
pub(super) use self::node_info::NodeInfo;
pub use self::node_info::TemplateNode;
pub use self::query::Query;
use self::query::{PreFilterState, QueryCacheKey};
use super::budget::Budgets;
use super::devices::DeviceTracker;
use super::inter_pod_affinity::AntiAffinityTerms;
use super::profiles::ProfileIds;
use super::score::resource_score;
use super::tally::Tallies;
use super::volume_binding::AvailableVolumes;
use super::volume_limits::AttachedVolumes;
use super::volume_restrictions::exclusive_claims;
use crate::model::{Cluster, HashMap, Key, Kind, Name, Node, NodeId, Pod, Resources, address};

/// The cluster with the changes that a scan is trying out. Cluster Autoscaler calls this a cluster snapshot.
pub struct Sandbox<'a> {
    cluster: &'a Cluster,
    /// This is indexed by [`NodeId`]. New nodes follow the cluster's own.
    node_infos: Vec<NodeInfo<'a>>,
    profile_ids: ProfileIds,
    has_starting_nodes: bool,
    journal: Vec<Step<'a>>,
    tallies: Tallies<'a>,
    anti_affinity_terms: AntiAffinityTerms<'a>,
    available_volumes: AvailableVolumes<'a>,
    attached_volumes: AttachedVolumes<'a>,
    device_tracker: DeviceTracker<'a>,
    budgets: Budgets,
    /// For each `ReadWriteOncePod` claim, how many more pods use it here than in the cluster.
    exclusive_claim_users: HashMap<Key, i32>,
    /// This is indexed by [`Query`].
    states: Vec<Rc<PreFilterState<'a>>>,
    queries: HashMap<Rc<PreFilterState<'a>>, Query>,
    /// This spares equivalent pods without claims from working out their state again.
    query_cache: HashMap<QueryCacheKey, Query>,
}

impl<'a> Sandbox<'a> {
    /// `extra_pods` may be placed although the cluster does not hold them. Each of `starting_nodes` is treated as the
    /// template that it will soon match, and not as it is now.
    pub fn new(
        cluster: &'a Cluster,
        extra_pods: impl Iterator<Item = &'a Pod>,
        starting_nodes: impl Iterator<Item = (NodeId, &'a TemplateNode)>,
    ) -> Self {
        let mut profile_ids = ProfileIds::default();
        let node_infos = Vec::from_iter(cluster.slots().iter().map(|slot| match (&slot.node, &slot.profile) {
            (Some(node), Some(profile)) => NodeInfo::existing(slot, node, profile_ids.of(address(profile))),
            _ => NodeInfo::default(),
        }));
        let terms = cluster.anti_affinity_terms().chain(extra_pods.flat_map(|pod| &pod.needs.anti_affinity));
        let mut sandbox = Self {
            cluster,
            node_infos,
            profile_ids,
            has_starting_nodes: false,
            anti_affinity_terms: AntiAffinityTerms::new(terms),
            journal: Vec::new(),
            tallies: Tallies::default(),
            available_volumes: AvailableVolumes::default(),
            attached_volumes: AttachedVolumes::default(),
            device_tracker: DeviceTracker::new(&cluster.devices),
            budgets: Budgets::new(cluster),
            exclusive_claim_users: HashMap::default(),
            states: Vec::new(),
            queries: HashMap::default(),
            query_cache: HashMap::default(),
        };
        for (id, template_node) in starting_nodes {
            let node = &template_node.node;
            sandbox.node_infos[id] =
                NodeInfo::existing(&cluster.slots()[id], node, sandbox.profile_ids.of(address(node)));
            sandbox.has_starting_nodes = true;
            sandbox.apply_template(id, template_node);
        }
        sandbox
    }

    /// Whether no node and no pod differs from what the cluster has.
    pub fn equals_the_cluster(&self) -> bool {
        self.journal.is_empty() && !self.has_starting_nodes
    }

    /// The pods that have been placed since the mark, in order, each with its node.
    pub fn placements_since(&self, mark: Mark) -> impl Iterator<Item = (&'a Pod, NodeId)> {
        let changes = self.journal[mark.0..].iter().filter_map(Step::pod_change);
        changes.filter(|change| change.delta > 0).map(|change| (change.pod, change.node))
    }

    pub fn mark(&self) -> Mark {
        Mark(self.journal.len())
    }

    /// Undoes every change since the mark, the latest first.
    pub fn revert(&mut self, mark: Mark) {
        while self.journal.len() > mark.0
            && let Some(step) = self.journal.pop()
        {
            self.undo(step);
        }
        self.tallies.moves.rewind(mark.0);
    }

    /// Adds a new node with its DaemonSet pods.
    pub fn add_node(&mut self, template_node: &'a TemplateNode) -> NodeId {
        let free = template_node.node.allocatable.clone();
        let node_info = self.new_node_info(template_node);
        let id = self.push_node_info(NodeInfo { free, ..node_info });
        self.apply_template(id, template_node);
        id
    }

    /// Makes the topology domains of such a node count already, without adding a host.
    pub fn add_domains_of(&mut self, template_node: &'a TemplateNode) {
        let node_info = self.new_node_info(template_node);
        self.push_node_info(NodeInfo { domains_only: true, ..node_info });
    }

    /// How many topology domains, other than hosts, the queries so far can see.
    pub fn wide_domains(&self) -> usize {
        self.tallies.wide_domains()
    }

    /// Stops the node from taking pods. It stays a topology domain, as it does while it is drained.
    pub fn close(&mut self, node: NodeId) {
        if !self.node_infos[node].closed {
            self.toggle_closed(node);
            self.journal.push(Step::NodeClosed(node));
        }
    }

    /// Lets a closed node take pods again.
    pub fn reopen(&mut self, node: NodeId) {
        if self.node_infos[node].closed {
            self.toggle_closed(node);
            self.journal.push(Step::NodeReopened(node));
        }
    }

    /// Puts the pod on the node without running the filters.
    pub fn place(&mut self, pod: &'a Pod, node: NodeId) {
        self.insert_added_pod(pod, node, self.node_infos[node].added_pods.len());
        self.account(pod, node, 1);
        self.journal.push(Step::PodAdded { pod, node });
    }

    /// Removes one of [`Self::pods_on_node`] from the node, unless it has been removed already.
    pub fn remove_pod(&mut self, pod: &'a Pod, node: NodeId) {
        let position = self.take_added_pod(pod, node);
        if position.is_none() {
            if self.node_infos[node].removed_pods.contains(&pod.uid) {
                return;
            }
            self.node_infos[node].removed_pods.push(pod.uid);
        }
        self.account(pod, node, -1);
        self.journal.push(Step::PodRemoved { pod, node, position });
    }

    /// The pods that take room on the node: those bound to it and not removed, then those added.
    pub fn pods_on_node(&self, node: NodeId) -> impl Iterator<Item = &'a Pod> {
        let cluster = self.cluster;
        let node_info = &self.node_infos[node];
        let takes_room = move |pod: &&Pod| !cluster.is_expendable(pod) && !node_info.removed_pods.contains(&pod.uid);
        cluster.pods_on(node).filter(takes_room).chain(node_info.added_pods.iter().copied())
    }

    /// The pods that the sandbox has placed on the node, in order.
    pub fn added_pods(&self, node: NodeId) -> &[&'a Pod] {
        &self.node_infos[node].added_pods
    }

    pub fn node(&self, id: NodeId) -> Option<&'a Node> {
        self.node_infos[id].node
    }

    /// The node's allocatable resources, less the requests of its pods.
    pub fn free(&self, node: NodeId) -> &Resources {
        &self.node_infos[node].free
    }

    /// The scheduler's score of the node's resources, from 0 to 200, for a pod with these requests.
    pub fn resource_score(&self, id: NodeId, requests: &Resources) -> i64 {
        let scoring = &self.cluster.profile.resource_scoring;
        self.node(id).map_or(0, |node| resource_score(scoring, &node.allocatable, self.free(id), requests))
    }

    /// For each driver that has devices on the node, the share of them that is in use.
    pub fn device_usage(&self, id: NodeId) -> Vec<(Name, f64)> {
        let Some(node) = self.node(id) else { return Vec::new() };
        self.device_tracker.usage(&self.node_infos[id], node, &self.budgets)
    }

    /// Whether [`Self::device_usage`] is complete. It is not while one of the node's pools is half published, or while
    /// the claims on its devices cannot be read.
    pub fn knows_device_usage(&self, id: NodeId) -> bool {
        if self.node(id).is_some_and(|node| !self.cluster.devices.slices.are_complete(&node.name)) {
            return false;
        }
        let outages = &self.cluster.outages;
        let has_outage = outages.affect(Kind::ResourceClaim) || outages.affect(Kind::ResourceSlice);
        !has_outage || !self.pods_on_node(id).any(|pod| pod.needs.claims_devices)
    }

    fn undo(&mut self, step: Step<'a>) {
        match step {
            Step::NodeAdded => {
                self.node_infos.pop();
                self.tallies.pop_node();
            }
            Step::NodeClosed(node) | Step::NodeReopened(node) => self.toggle_closed(node),
            Step::PodAdded { pod, node } => {
                self.take_added_pod(pod, node);
                self.account(pod, node, -1);
            }
            Step::PodRemoved { pod, node, position } => {
                if let Some(position) = position {
                    self.insert_added_pod(pod, node, position);
                } else {
                    self.node_infos[node].removed_pods.pop();
                }
                self.account(pod, node, 1);
            }
        }
    }

    fn new_node_info(&mut self, template_node: &'a TemplateNode) -> NodeInfo<'a> {
        NodeInfo::from_template(template_node, self.profile_ids.of(address(&template_node.node)))
    }

    fn push_node_info(&mut self, node_info: NodeInfo<'a>) -> NodeId {
        self.tallies.push_node(&node_info);
        self.node_infos.push(node_info);
        self.journal.push(Step::NodeAdded);
        self.node_infos.len() - 1
    }

    /// Gives the node the template's static pods, devices, volume limits and DaemonSet pods.
    fn apply_template(&mut self, id: NodeId, template_node: &'a TemplateNode) {
        let node_info = &mut self.node_infos[id];
        node_info.free.subtract(&template_node.reserved);
        node_info.devices = &template_node.devices;
        node_info.volume_limits = Some(&template_node.volume_limits);
        for pod in &template_node.daemons {
            self.place(pod, id);
        }
    }

    fn insert_added_pod(&mut self, pod: &'a Pod, node: NodeId, position: usize) {
        self.node_infos[node].added_pods.insert(position, pod);
        self.device_tracker.add_pod(pod, node);
    }

    /// Returns the position that the pod had among the node's added pods, or `None` if it was not one of them.
    fn take_added_pod(&mut self, pod: &Pod, node: NodeId) -> Option<usize> {
        let added_pods = &mut self.node_infos[node].added_pods;
        let position = added_pods.iter().rposition(|added| std::ptr::eq(*added, pod))?;
        added_pods.remove(position);
        self.device_tracker.remove_pod(pod, node);
        Some(position)
    }

    /// Updates free room and counts for a pod that comes (`delta` is 1) or goes (-1).
    fn account(&mut self, pod: &'a Pod, node: NodeId, delta: i32) {
        let free = &mut self.node_infos[node].free;
        if delta > 0 {
            free.subtract(&pod.needs.requests);
        } else {
            free.add(&pod.needs.requests);
        }
        self.tallies.count_pod(self.cluster, pod, node, delta);
        for claim in exclusive_claims(pod, &self.cluster.storage) {
            *self.exclusive_claim_users.entry(claim).or_default() += delta;
        }
    }

    fn toggle_closed(&mut self, node: NodeId) {
        self.node_infos[node].closed = !self.node_infos[node].closed;
        // The removal taint takes the node and its pods out of any spread that honours taints.
        if self.tallies.depend_on_taints() {
            let pods: Vec<_> = self.pods_on_node(node).collect();
            for pod in &pods {
                self.tallies.count_pod(self.cluster, pod, node, -1);
            }
            self.tallies.update_node(node, &self.node_infos[node]);
            for pod in &pods {
                self.tallies.count_pod(self.cluster, pod, node, 1);
            }
        }
    }
}
