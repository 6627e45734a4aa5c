//! The cluster's objects, and the questions that the planner and the scheduler ask of them.

mod updates;

use std::collections::BTreeMap;
use std::sync::Arc;

use tideline_cloudprovider::Capabilities;
use tideline_expanders::{Priorities, PrioritiesError};

pub use self::updates::ScanTrigger;
use super::intern::Interner;
use super::pod_store::PodStore;
use super::{
    Budget, Capacity, ClaimSpec, ClusterRevision, Controls, DaemonSet, Devices, Excess, HashMap, Identity, Key, Kind,
    Labels, Name, Node, NodeId, NodeSelector, Outages, Overlay, Owner, Placement, Pod, PodId, PodSelector, PodTerm,
    SchedulerProfile, Slot, Storage, Uid, VolumeLimits, address,
};

/// Everything known about the cluster.
#[derive(Default)]
pub struct Cluster {
    revision: ClusterRevision,
    provider: Arc<Capabilities>,
    pods: PodStore,
    namespaces: HashMap<Key, Labels>,
    /// This stands in for the labels of a namespace that is not known.
    no_labels: Labels,
    /// The Services through which a load balancer may send traffic to any node.
    balanced_services: HashMap<Key, ()>,
    owners: HashMap<Kind, HashMap<Key, Owner>>,
    pub daemon_sets: BTreeMap<Key, DaemonSet>,
    pub budgets: BTreeMap<Key, Budget>,
    pub storage: Storage,
    /// The priority expander's configuration, if its ConfigMap exists.
    pub priorities: Option<Result<Priorities, PrioritiesError>>,
    /// The operator's controls. This is `None` until they have been listed, and empty if their ConfigMap does not exist.
    pub controls: Option<Controls>,
    /// The UID of that ConfigMap. Events must name it for `kubectl describe` to find them.
    pub controls_uid: Option<Uid>,
    pub overlays: BTreeMap<Key, Overlay>,
    /// The overlays from `--overlay-file`, which no relist removes.
    pub file_overlays: BTreeMap<Key, Overlay>,
    pub capacity: Capacity,
    pub devices: Devices,
    pub outages: Outages,
    /// The objects that are past a limit. Each is known here by its uid too, as a pod's name may be used again.
    set_aside: BTreeMap<(Kind, Key), (Uid, Excess)>,
    /// The scheduler's configuration. It must be set before the first pod is inserted.
    pub profile: SchedulerProfile,
    claim_specs: Interner<ClaimSpec>,
    anticipates_replicas: bool,
    volume_affinities: Interner<NodeSelector>,
    volume_limits: Interner<VolumeLimits>,
    bypassed_schedulers: Vec<String>,
}

/// The settings that decide how a [`Cluster`] indexes pods and nodes, and which changes start a scan.
pub struct ClusterOptions {
    /// This says how a node names its instance and its GPUs.
    pub provider: Arc<Capabilities>,
    /// Pods with a lower priority are expendable.
    pub expendable_priority_cutoff: i64,
    /// The pods of these schedulers count as unschedulable before the scheduler has tried them.
    pub bypassed_schedulers: Vec<String>,
    /// Whether a controller that raises its replica count starts a scan before its pods exist.
    pub anticipates_replicas: bool,
}

impl Cluster {
    pub fn new(options: ClusterOptions) -> Self {
        let ClusterOptions { provider, expendable_priority_cutoff, bypassed_schedulers, anticipates_replicas } =
            options;
        let mut cluster = Self { provider, bypassed_schedulers, anticipates_replicas, ..Self::default() };
        cluster.pods.expendable_below = expendable_priority_cutoff;
        cluster
    }

    pub fn provider(&self) -> &Capabilities {
        &self.provider
    }

    /// This changes with the objects. It does not follow `outages` and `file_overlays`.
    pub fn revision(&self) -> ClusterRevision {
        self.revision
    }

    /// The objects that are past a limit, each with the limit that it exceeds.
    pub fn set_aside(&self) -> impl Iterator<Item = (Kind, &Key, Uid, Excess)> {
        self.set_aside.iter().map(|((kind, key), (uid, excess))| (*kind, key, *uid, *excess))
    }

    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Arc<Node>)> {
        self.slots().iter().enumerate().filter_map(|(id, slot)| Some((id, slot.node.as_ref()?)))
    }

    /// All nodes' ids, in the order of their names.
    pub fn nodes_by_name(&self) -> &[NodeId] {
        &self.pods.nodes_by_name
    }

    /// The table of nodes, indexed by [`NodeId`].
    pub fn slots(&self) -> &[Slot] {
        &self.pods.slots
    }

    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.pods.slot_id(name)
    }

    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.slots()[self.node_id(name)?].node.as_ref()
    }

    pub fn pod(&self, uid: Uid) -> Option<&Pod> {
        self.pods.get(uid)
    }

    pub fn pod_id(&self, uid: Uid) -> Option<PodId> {
        self.pods.id_of(uid)
    }

    pub fn pod_by_id(&self, id: PodId) -> Option<&Pod> {
        self.pods.by_id(id)
    }

    /// The pods that are bound to the node, including expendable ones.
    pub fn pods_on(&self, node: NodeId) -> impl Iterator<Item = &Pod> {
        self.pods.on(node)
    }

    /// All pods, in no order.
    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.all()
    }

    pub fn pod_count(&self) -> usize {
        self.pods.count()
    }

    pub fn unbound_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.unbound()
    }

    /// The pods that Tideline has created to replace lone replicas, and has not released yet.
    pub fn surge_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.surge_pods()
    }

    /// Whether the pod has the condition `Ready`, and is not being deleted.
    pub fn is_ready(&self, pod: &Pod) -> bool {
        pod.deleted.is_none() && self.pods.is_ready(pod.uid)
    }

    /// The pods that name this PersistentVolumeClaim.
    pub fn pods_using(&self, claim: &Key) -> impl Iterator<Item = &Pod> {
        self.pods.using(claim)
    }

    /// Whether a pod other than `pod` names the claim.
    pub fn is_claim_shared(&self, claim: &Key, pod: &Pod) -> bool {
        self.pods_using(claim).any(|other| other.uid != pod.uid)
    }

    /// An expendable pod uses no room, causes no scale-up and blocks no scale-down.
    pub fn is_expendable(&self, pod: &Pod) -> bool {
        self.pods.is_expendable(pod)
    }

    /// Whether the pod needs room elsewhere if its node is removed.
    pub fn needs_rescheduling(&self, pod: &Pod) -> bool {
        !pod.belongs_to_node() && pod.deleted.is_none() && !self.is_expendable(pod)
    }

    /// How many pods a drain would evict, not counting DaemonSet and mirror pods.
    pub fn evictions_to_empty(&self, node: NodeId) -> usize {
        self.pods_on(node).filter(|pod| !pod.belongs_to_node() && pod.deleted.is_none()).count()
    }

    /// Whether the pod waits for a node: its scheduler has found it unschedulable, or is one that Tideline bypasses.
    pub fn is_waiting(&self, pod: &Pod) -> bool {
        if pod.deleted.is_some() {
            return false;
        }
        match pod.placement {
            Placement::Unschedulable => true,
            Placement::Untried => self.bypassed_schedulers.iter().any(|name| *name == pod.traits.scheduler),
            _ => false,
        }
    }

    /// Whether the selector matches a pod with this namespace and these labels.
    pub fn selects(&self, selector: &PodSelector, pod: &Identity) -> bool {
        selector.matches(pod, || self.labels_of_namespace(&pod.namespace))
    }

    /// A namespace that is not known has no labels.
    pub fn labels_of_namespace(&self, namespace: &Name) -> &Labels {
        self.namespaces.get(&Key::global(namespace)).unwrap_or(&self.no_labels)
    }

    /// Visits the bound pods that `selector` matches and that are not expendable, in no order. Returns how many
    /// pods it had to test.
    pub fn visit_selected<'a>(&'a self, selector: &PodSelector, mut visit: impl FnMut(&'a Pod, NodeId)) -> usize {
        let mut tested = 0;
        // Pods with the same labels come in runs, so the result for the last identity is kept.
        let mut last_identity = 0;
        let mut is_selected = false;
        self.pods.visit_candidates(selector, |pod, node| {
            tested += 1;
            if last_identity != address(&pod.identity) {
                last_identity = address(&pod.identity);
                is_selected = self.selects(selector, &pod.identity);
            }
            if is_selected {
                visit(pod, node);
            }
        });
        tested
    }

    /// Every distinct anti-affinity term of any pod, in no order.
    pub fn anti_affinity_terms(&self) -> impl Iterator<Item = &Arc<PodTerm>> {
        self.pods.anti_affinity_terms()
    }

    /// The bound pods that have this anti-affinity term and are not expendable, in no order.
    pub fn pods_carrying(&self, term: &PodTerm) -> impl Iterator<Item = (&Pod, NodeId)> {
        self.pods.carrying(term)
    }

    /// The pod's controller, if it is a built-in one that still exists.
    pub fn owner_of(&self, pod: &Pod) -> Option<Owner> {
        let owner = pod.traits.owner.as_ref()?;
        let key = Key::new(pod.namespace().clone(), owner.name.clone());
        match owner.built_in? {
            Kind::DaemonSet => self.daemon_sets.get(&key).map(|_| Owner::default()),
            kind => self.owners.get(&kind)?.get(&key).copied(),
        }
    }

    /// All ReplicaSets, ReplicationControllers, StatefulSets and Jobs, in no order.
    pub fn owners(&self) -> impl Iterator<Item = (Kind, &Key, Owner)> {
        self.owners.iter().flat_map(|(kind, owners)| owners.iter().map(|(key, owner)| (*kind, key, *owner)))
    }

    /// While Services cannot be read, the cluster is taken to have some.
    pub fn has_load_balancers(&self) -> bool {
        !self.balanced_services.is_empty() || self.outages.affect(Kind::Service)
    }
}
