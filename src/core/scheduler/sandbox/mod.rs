//! A view of the cluster in which nodes and pods can be added, moved and taken back.

mod filters;

use std::rc::Rc;
use std::sync::Arc;

use self::filters::PreFilterState;
pub use self::filters::Query;
use super::budget::Budgets;
use super::devices::DeviceTracker;
use super::inter_pod_affinity::AntiAffinityTerms;
use super::tally::Tallies;
use super::volume_binding::AvailableVolumes;
use super::volume_limits::{AttachedVolumes, exclusive_claims};
use crate::model::{
    Cluster, Device, HashMap, Key, Kind, Name, Node, NodeId, Pod, Resources, Uid, VolumeLimits, address,
};

/// A node that does not exist yet.
#[derive(Clone, Debug)]
pub struct TemplateNode {
    pub node: Arc<Node>,
    pub daemons: Vec<Pod>,
    /// Taken by static pods.
    pub reserved: Resources,
    pub volume_limits: VolumeLimits,
    pub devices: Vec<Arc<Device>>,
}

impl TemplateNode {
    /// What is left for other pods.
    pub fn free(&self) -> Resources {
        let mut free = self.node.allocatable.clone();
        free.subtract(&self.reserved);
        self.daemons.iter().for_each(|daemon| free.subtract(&daemon.needs.requests));
        free
    }
}

/// One node, real or imagined, and how it differs from what the cluster says.
#[derive(Default)]
pub(super) struct NodeInfo<'a> {
    pub node: Option<Arc<Node>>,
    /// The same for nodes whose taints and labels are, apart from the labels that name one node.
    pub profile_id: usize,
    pub is_new: bool,
    /// It only marks out its zone, rack or other domains.
    pub domains_only: bool,
    /// As if tainted for removal.
    pub closed: bool,
    /// A pod on it is set aside with its conflicts unknown, so no other pod is counted on to fit there.
    hides_conflicts: bool,
    free: Resources,
    limits: Option<&'a VolumeLimits>,
    /// Those that it is expected to have, besides any that it has published.
    pub devices: &'a [Arc<Device>],
    pub added_pods: Vec<&'a Pod>,
    pub removed_pods: Vec<Uid>,
}

#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    NodeAdded,
    /// With whether it has been closed, or opened again.
    Closed(NodeId, bool),
    PodAdded(&'a Pod, NodeId),
    /// With its position among the guests, unless it really is there.
    PodRemoved(&'a Pod, NodeId, Option<usize>),
}

impl<'a> Step<'a> {
    pub fn pod_change(&self) -> Option<(&'a Pod, NodeId, i32)> {
        match *self {
            Self::PodAdded(pod, node) => Some((pod, node, 1)),
            Self::PodRemoved(pod, node, _) => Some((pod, node, -1)),
            Self::NodeAdded | Self::Closed(..) => None,
        }
    }
}

/// A point to go back to.
#[derive(Clone, Copy)]
pub struct Mark(usize);

pub struct Sandbox<'a> {
    cluster: &'a Cluster,
    node_infos: Vec<NodeInfo<'a>>,
    journal: Vec<Step<'a>>,
    tallies: Tallies<'a>,
    anti_affinity_terms: AntiAffinityTerms<'a>,
    offers: AvailableVolumes<'a>,
    attached: AttachedVolumes<'a>,
    device_tracker: DeviceTracker<'a>,
    budgets: Budgets,
    exclusive_claim_users: HashMap<Key, i32>,
    states: Vec<Rc<PreFilterState<'a>>>,
    queries: HashMap<Rc<PreFilterState<'a>>, Query>,
    /// For pods without claims, by identity, needs and preemption.
    query_cache: HashMap<(usize, usize, bool), Query>,
}

impl<'a> Sandbox<'a> {
    /// `outsiders` are pods that may be placed although the cluster does not hold them. `foreseen` puts what a node
    /// will soon be in place of what it is.
    pub fn new(
        cluster: &'a Cluster,
        outsiders: impl Iterator<Item = &'a Pod>,
        foreseen: impl Iterator<Item = (NodeId, &'a TemplateNode)>,
    ) -> Self {
        let real = |id: NodeId, node: Option<&Arc<Node>>| {
            let Some(node) = node else { return NodeInfo::default() };
            let mut free = node.allocatable.clone();
            free.subtract(&cluster.slots()[id].requested);
            let limits = cluster.storage.limits.get(&Key::global(&node.name)).map(|limits| &**limits);
            let profile_id = cluster.slots()[id].profile.as_ref().map_or(0, address);
            let hides_conflicts = cluster.slots()[id].hiding_conflicts > 0;
            NodeInfo { node: Some(Arc::clone(node)), profile_id, hides_conflicts, free, limits, ..NodeInfo::default() }
        };
        let terms = cluster.anti_affinity_terms().chain(outsiders.flat_map(|pod| &pod.needs.anti_affinity));
        let mut sandbox = Self {
            cluster,
            node_infos: cluster.slots().iter().enumerate().map(|(id, slot)| real(id, slot.node.as_ref())).collect(),
            anti_affinity_terms: AntiAffinityTerms::new(terms),
            journal: Vec::new(),
            tallies: Tallies::default(),
            offers: AvailableVolumes::default(),
            attached: AttachedVolumes::default(),
            device_tracker: DeviceTracker::new(&cluster.devices),
            budgets: Budgets::new(cluster),
            exclusive_claim_users: HashMap::default(),
            states: Vec::new(),
            queries: HashMap::default(),
            query_cache: HashMap::default(),
        };
        for (id, template_node) in foreseen {
            sandbox.node_infos[id] =
                NodeInfo { profile_id: address(&template_node.node), ..real(id, Some(&template_node.node)) };
            sandbox.apply_template(id, template_node);
        }
        sandbox
    }

    pub fn mark(&self) -> Mark {
        Mark(self.journal.len())
    }

    pub fn revert(&mut self, mark: Mark) {
        while self.journal.len() > mark.0 {
            match self.journal.pop() {
                Some(Step::NodeAdded) => {
                    self.node_infos.pop();
                    self.tallies.pop_node();
                }
                Some(Step::Closed(node, closed)) => self.set_closed(node, !closed),
                Some(Step::PodAdded(pod, node)) => {
                    self.take_added_pod(pod, node);
                    self.account(pod, node, -1);
                }
                Some(Step::PodRemoved(pod, node, position)) => {
                    if let Some(position) = position {
                        self.insert_added_pod(pod, node, position);
                    } else {
                        self.node_infos[node].removed_pods.pop();
                    }
                    self.account(pod, node, 1);
                }
                None => {}
            }
        }
        self.tallies.moves.rewind(mark.0);
    }

    pub fn add_node(&mut self, template_node: &'a TemplateNode) -> NodeId {
        let free = template_node.node.allocatable.clone();
        let id = self.push_node_info(NodeInfo {
            node: Some(Arc::clone(&template_node.node)),
            is_new: true,
            free,
            ..NodeInfo::default()
        });
        self.apply_template(id, template_node);
        id
    }

    /// Makes the domains that such a node would open count already, without adding a host.
    pub fn add_domains_of(&mut self, template_node: &'a TemplateNode) {
        self.push_node_info(NodeInfo {
            node: Some(Arc::clone(&template_node.node)),
            is_new: true,
            domains_only: true,
            ..NodeInfo::default()
        });
    }

    /// How many topology domains, other than hosts, the queries so far can see.
    pub fn wide_domains(&self) -> usize {
        self.tallies.wide_domains()
    }

    /// Takes the node out of use. It stays a topology domain, as it does while it is drained.
    pub fn close(&mut self, node: NodeId) {
        self.turn(node, true);
    }

    pub fn reopen(&mut self, node: NodeId) {
        self.turn(node, false);
    }

    /// Puts the pod there without asking the filters.
    pub fn place(&mut self, pod: &'a Pod, node: NodeId) {
        self.insert_added_pod(pod, node, self.node_infos[node].added_pods.len());
        self.account(pod, node, 1);
        self.journal.push(Step::PodAdded(pod, node));
    }

    /// Takes one of the node's [`Self::pods_on_node`] off it, unless that has been done.
    pub fn remove_pod(&mut self, pod: &'a Pod, node: NodeId) {
        let position = self.take_added_pod(pod, node);
        if position.is_none() {
            if self.node_infos[node].removed_pods.contains(&pod.uid) {
                return;
            }
            self.node_infos[node].removed_pods.push(pod.uid);
        }
        self.account(pod, node, -1);
        self.journal.push(Step::PodRemoved(pod, node, position));
    }

    /// The pods that take room there, really or by our placing.
    pub fn pods_on_node(&self, node: NodeId) -> impl Iterator<Item = &'a Pod> {
        let (cluster, node_info) = (self.cluster, &self.node_infos[node]);
        let real = cluster
            .pods_on(node)
            .filter(move |pod| !cluster.is_expendable(pod) && !node_info.removed_pods.contains(&pod.uid));
        real.chain(node_info.added_pods.iter().copied())
    }

    pub fn added_pods(&self, node: NodeId) -> &[&'a Pod] {
        &self.node_infos[node].added_pods
    }

    pub fn node(&self, id: NodeId) -> Option<&Node> {
        self.node_infos[id].node.as_deref()
    }

    pub fn free(&self, node: NodeId) -> &Resources {
        &self.node_infos[node].free
    }

    /// For each driver that has devices there, the share of them that is in use.
    pub fn device_usage(&self, id: NodeId) -> Vec<(Name, f64)> {
        self.node(id)
            .map(|node| self.device_tracker.usage(&self.node_infos[id], node, &self.budgets))
            .unwrap_or_default()
    }

    /// Whether [`Self::device_usage`] is the whole truth. It is not while a pool of the node's is half published, or
    /// while the claims on its devices cannot be read.
    pub fn knows_device_usage(&self, id: NodeId) -> bool {
        let (slices, outages) = (&self.cluster.devices.slices, &self.cluster.outages);
        let is_unseen = outages.affect(Kind::ResourceClaim) || outages.affect(Kind::ResourceSlice);
        let claims_devices = || self.pods_on_node(id).any(|pod| pod.needs.claims_devices);
        self.node(id).is_none_or(|node| slices.are_complete(&node.name)) && !(is_unseen && claims_devices())
    }

    fn push_node_info(&mut self, mut node_info: NodeInfo<'a>) -> NodeId {
        node_info.profile_id = node_info.node.as_ref().map_or(0, address);
        self.tallies.push_node(&node_info);
        self.node_infos.push(node_info);
        self.journal.push(Step::NodeAdded);
        self.node_infos.len() - 1
    }

    fn apply_template(&mut self, id: NodeId, template_node: &'a TemplateNode) {
        self.node_infos[id].free.subtract(&template_node.reserved);
        self.node_infos[id].devices = &template_node.devices;
        self.node_infos[id].limits = Some(&template_node.volume_limits);
        template_node.daemons.iter().for_each(|daemon| self.place(daemon, id));
    }

    fn insert_added_pod(&mut self, pod: &'a Pod, node: NodeId, position: usize) {
        self.node_infos[node].added_pods.insert(position, pod);
        self.device_tracker.on_guest(pod, node, true);
    }

    fn take_added_pod(&mut self, pod: &Pod, node: NodeId) -> Option<usize> {
        let added_pods = &mut self.node_infos[node].added_pods;
        let position = added_pods.iter().rposition(|added| std::ptr::eq(*added, pod))?;
        added_pods.remove(position);
        self.device_tracker.on_guest(pod, node, false);
        Some(position)
    }

    fn account(&mut self, pod: &'a Pod, node: NodeId, change: i32) {
        let free = &mut self.node_infos[node].free;
        if change > 0 {
            free.subtract(&pod.needs.requests)
        } else {
            free.add(&pod.needs.requests)
        }
        self.tallies.count_pod(self.cluster, pod, node, change);
        for claim in exclusive_claims(pod, &self.cluster.storage) {
            *self.exclusive_claim_users.entry(claim).or_default() += change;
        }
    }

    fn turn(&mut self, node: NodeId, closed: bool) {
        if self.node_infos[node].closed != closed {
            self.set_closed(node, closed);
            self.journal.push(Step::Closed(node, closed));
        }
    }

    fn set_closed(&mut self, node: NodeId, closed: bool) {
        self.node_infos[node].closed = closed;
        if self.tallies.depend_on_taints() {
            let pods_on_node: Vec<_> = self.pods_on_node(node).collect();
            pods_on_node.iter().for_each(|pod| self.tallies.count_pod(self.cluster, pod, node, -1));
            self.tallies.relocate(node, &self.node_infos[node]);
            pods_on_node.iter().for_each(|pod| self.tallies.count_pod(self.cluster, pod, node, 1));
        }
    }
}
