use std::collections::BTreeMap;
use std::sync::Arc;

use tideline_expanders::{Priorities, PrioritiesError};

use super::intern::Interner;
use super::pod_store::{PodStore, Slot};
use super::{
    Budget, Capacity, ClaimSpec, DaemonSet, Devices, Excess, HashMap, HashSet, Identity, Key, Kind, Labels, Node,
    NodeId, NodeSelector, Object, Outages, Overlay, Owner, Placement, Pod, PodSelector, PodTerm, SchedulerProfile,
    Slices, Storage, Uid, VolumeLimits,
};

/// Why a change should not wait for the next scheduled scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanTrigger {
    /// A pod has begun to wait for a node.
    Demand,
    /// A node came, went, or changed in what it can take.
    Supply,
}

/// Everything known about the cluster.
#[derive(Default)]
pub struct Cluster {
    pods: PodStore,
    namespaces: HashMap<Key, Labels>,
    no_labels: Labels,
    balanced_services: HashMap<Key, ()>,
    owners: HashMap<Kind, HashMap<Key, Owner>>,
    pub daemon_sets: BTreeMap<Key, DaemonSet>,
    pub budgets: BTreeMap<Key, Budget>,
    pub storage: Storage,
    pub priorities: Option<Result<Priorities, PrioritiesError>>,
    pub overlays: BTreeMap<Key, Overlay>,
    /// Those of `--overlay-file`, which no relist sweeps.
    pub file_overlays: BTreeMap<Key, Overlay>,
    pub capacity: Capacity,
    pub devices: Devices,
    pub outages: Outages,
    /// The objects that are past a limit. Each is known here by its uid too, as a pod's name may be used again.
    set_aside: BTreeMap<(Kind, Key), (Uid, Excess)>,
    /// It must be set before the first pod is inserted.
    pub profile: SchedulerProfile,
    claim_specs: Interner<ClaimSpec>,
    anticipates_replicas: bool,
    volume_affinities: Interner<NodeSelector>,
    volume_limits: Interner<VolumeLimits>,
    bypassed_schedulers: Vec<String>,
}

/// The settings that decide how a [`Cluster`] indexes pods, and which changes start a scan.
pub struct ClusterOptions {
    /// Pods with a lower priority are expendable.
    pub expendable_priority_cutoff: i64,
    /// The pods of these schedulers count as unschedulable before the scheduler has tried them.
    pub bypassed_schedulers: Vec<String>,
    /// Whether a controller that raises its replica count starts a scan before its pods exist.
    pub anticipates_replicas: bool,
}

impl Cluster {
    pub fn new(options: ClusterOptions) -> Self {
        let ClusterOptions { expendable_priority_cutoff, bypassed_schedulers, anticipates_replicas } = options;
        let mut cluster = Self { bypassed_schedulers, anticipates_replicas, ..Self::default() };
        cluster.pods.expendable_below = expendable_priority_cutoff;
        cluster
    }

    pub fn insert(&mut self, key: Key, object: Object) -> Option<ScanTrigger> {
        let Self { storage, capacity, devices, .. } = self;
        match object {
            Object::Pod(pod) => return self.insert_pod(pod),
            Object::Node(node) => return self.insert_node(*node),
            Object::Namespace(labels) => drop(self.namespaces.insert(key, labels)),
            Object::BalancedService => drop(self.balanced_services.insert(key, ())),
            Object::DaemonSet(mut set) => {
                self.pods.share(&mut set.pod);
                self.daemon_sets.insert(key, set);
            }
            Object::Owner(kind, owner) => {
                let before = self.owners.entry(kind).or_default().insert(key, owner).unwrap_or_default();
                return (self.anticipates_replicas && owner.growing_to > before.growing_to)
                    .then_some(ScanTrigger::Demand);
            }
            Object::Budget(budget) => drop(self.budgets.insert(key, budget)),
            Object::Claim(claim) => drop(storage.claims.insert(key, claim)),
            Object::Volume(mut volume) => {
                if let Some(affinity) = &mut volume.affinity {
                    self.volume_affinities.share(affinity, |_| {});
                }
                storage.volumes.insert(key, Arc::new(volume));
            }
            Object::StorageClass(class) => drop(storage.classes.insert(key, Arc::new(class))),
            Object::VolumeLimits(limits) => {
                let mut limits = Arc::new(limits);
                self.volume_limits.share(&mut limits, |_| {});
                storage.limits.insert(key, limits);
            }
            Object::CsiDriver(driver) => drop(storage.drivers.insert(key, driver)),
            Object::StorageCapacity(capacity) => drop(storage.capacities.insert(key, capacity)),
            Object::Attachment(attachment) => drop(storage.attachments.insert(key, attachment)),
            Object::Priorities(priorities) => self.priorities = Some(priorities),
            Object::Overlay(overlay) => drop(self.overlays.insert(key, overlay)),
            Object::PodTemplate(mut template) => {
                self.pods.share(&mut template.pod);
                return trigger_if_new(&*template, capacity.pod_templates.insert(key, (*template).clone()));
            }
            Object::ProvisioningRequest(it) => {
                return trigger_if_new(&*it, capacity.requests.insert(key, (*it).clone()));
            }
            Object::Buffer(it) => return trigger_if_new(&*it, capacity.buffers.insert(key, (*it).clone())),
            Object::Quota(it) => return trigger_if_new(&it, capacity.quotas.insert(key, it.clone())),
            Object::NamespaceQuota(quota) => drop(capacity.namespace_quotas.insert(key, quota)),
            Object::PodGroup(it) => return trigger_if_new(&it, capacity.pod_groups.insert(key, it.clone())),
            Object::Slice(slice) => return devices.slices.insert(key, *slice).then_some(ScanTrigger::Supply),
            Object::DeviceClaim(mut claim) => {
                self.claim_specs.share(&mut claim.spec, |_| {});
                // Its pod may have been seen first, and found to have no claim.
                return devices.claims.insert(key, claim).is_none().then_some(ScanTrigger::Demand);
            }
            Object::ClaimTemplate(spec) => drop(devices.claim_templates.insert(key, spec)),
            Object::DeviceClass(class) => drop(devices.classes.insert(key, class)),
        }
        None
    }

    /// Records whether the object is past a limit. One that is gone is past none.
    pub fn note_excess(&mut self, kind: Kind, key: &Key, uid: Uid, excess: Option<Excess>) {
        if let Some(excess) = excess {
            self.set_aside.insert((kind, key.clone()), (uid, excess));
        } else if !self.set_aside.is_empty() {
            self.set_aside.remove(&(kind, key.clone()));
        }
    }

    pub fn set_aside(&self) -> impl Iterator<Item = (Kind, &Key, Uid, Excess)> {
        self.set_aside.iter().map(|((kind, key), (uid, excess))| (*kind, key, *uid, *excess))
    }

    /// Pods are told apart by `uid`, everything else by `key`.
    pub fn remove(&mut self, kind: Kind, key: &Key, uid: Uid) -> Option<ScanTrigger> {
        match kind {
            Kind::Pod => drop(self.pods.remove(uid)),
            Kind::Node => return self.pods.remove_node(&key.name).map(|_| ScanTrigger::Supply),
            Kind::Priorities => self.priorities = None,
            _ => self.table(kind)?.remove_key(key),
        }
        None
    }

    /// Ends a relist: drops every object of this kind whose [`Self::digest`] was not seen in it.
    pub fn sweep(&mut self, kind: Kind, seen: &HashSet<u64>) {
        let unseen = |key: &Key, uid| !seen.contains(&Self::digest(kind, key, uid));
        self.set_aside.retain(|(other, key), (uid, _)| *other != kind || !unseen(key, *uid));
        let gone: Vec<(Key, Uid)> = match kind {
            Kind::Pod => self.pods.all().map(|pod| (pod.key(), pod.uid)).filter(|(k, uid)| unseen(k, *uid)).collect(),
            Kind::Node => {
                let keys = self.nodes().map(|(_, node)| (Key::global(&node.name), Uid::default()));
                keys.filter(|(key, uid)| unseen(key, *uid)).collect()
            }
            Kind::Priorities => Vec::from_iter(seen.is_empty().then(Default::default)),
            _ => return self.table(kind).map_or((), |table| table.retain_seen(seen)),
        };
        for (key, uid) in gone {
            self.remove(kind, &key, uid);
        }
    }

    pub fn digest(kind: Kind, key: &Key, uid: Uid) -> u64 {
        use std::hash::BuildHasher;
        if kind == Kind::Pod { foldhash::quality::FixedState::default().hash_one(uid) } else { key.digest() }
    }

    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Arc<Node>)> {
        self.slots().iter().enumerate().filter_map(|(id, slot)| Some((id, slot.node.as_ref()?)))
    }

    /// By [`NodeId`].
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

    /// Expendable ones included.
    pub fn pods_on(&self, node: NodeId) -> impl Iterator<Item = &Pod> {
        self.pods.on(node)
    }

    /// In no order.
    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.all()
    }

    pub fn pod_count(&self) -> usize {
        self.pods.count()
    }

    pub fn unbound_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.unbound()
    }

    pub fn pods_using(&self, claim: &Key) -> impl Iterator<Item = &Pod> {
        self.pods.using(claim)
    }

    /// Whether a pod other than `pod` names the claim.
    pub fn is_claim_shared(&self, claim: &Key, pod: &Pod) -> bool {
        self.pods_using(claim).any(|other| other.uid != pod.uid)
    }

    /// An expendable pod uses no room, asks for no node and keeps none.
    pub fn is_expendable(&self, pod: &Pod) -> bool {
        self.pods.is_expendable(pod)
    }

    /// Whether it needs room elsewhere if its node goes.
    pub fn needs_rescheduling(&self, pod: &Pod) -> bool {
        !pod.belongs_to_node() && pod.deleted.is_none() && !self.is_expendable(pod)
    }

    /// Daemons aside.
    pub fn evictions_to_empty(&self, node: NodeId) -> usize {
        self.pods_on(node).filter(|pod| !pod.belongs_to_node() && pod.deleted.is_none()).count()
    }

    /// Whether its scheduler has given up on it for now, or is one that we do not wait for.
    pub fn is_waiting(&self, pod: &Pod) -> bool {
        let bypassed = || self.bypassed_schedulers.iter().any(|name| *name == pod.traits.scheduler);
        pod.deleted.is_none()
            && (pod.placement == Placement::Unschedulable || pod.placement == Placement::Untried && bypassed())
    }

    pub fn selects(&self, selector: &PodSelector, pod: &Identity) -> bool {
        selector.matches(pod, || self.namespaces.get(&Key::global(&pod.namespace)).unwrap_or(&self.no_labels))
    }

    /// Visits the bound pods that `selector` matches and that are not expendable, in no order. Returns how many
    /// pods it had to test.
    pub fn visit_selected<'a>(&'a self, selector: &PodSelector, mut visit: impl FnMut(&'a Pod, NodeId)) -> usize {
        let (mut last, mut tested) = ((0, false), 0);
        self.pods.visit_candidates(selector, |pod, node| {
            tested += 1;
            let identity = super::address(&pod.identity);
            if last.0 != identity {
                last = (identity, self.selects(selector, &pod.identity));
            }
            if last.1 {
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

    /// In no order.
    pub fn owners(&self) -> impl Iterator<Item = (Kind, &Key, Owner)> {
        self.owners.iter().flat_map(|(kind, owners)| owners.iter().map(|(key, owner)| (*kind, key, *owner)))
    }

    /// While Services cannot be read, the cluster is taken to have some.
    pub fn has_load_balancers(&self) -> bool {
        !self.balanced_services.is_empty() || self.outages.affect(Kind::Service)
    }

    fn insert_pod(&mut self, mut pod: Pod) -> Option<ScanTrigger> {
        self.profile.add_default_spread(&mut pod);
        let known = self.pods.get(pod.uid);
        if known == Some(&pod) {
            return None;
        }
        let newly_waiting = self.is_waiting(&pod) && !known.is_some_and(|known| self.is_waiting(known));
        let trigger = (newly_waiting && !self.is_expendable(&pod)).then_some(ScanTrigger::Demand);
        self.pods.insert(pod);
        trigger
    }

    fn insert_node(&mut self, node: Node) -> Option<ScanTrigger> {
        let known = self.node(&node.name);
        if known.is_some_and(|known| **known == node) {
            return None;
        }
        let offers_the_same = known.is_some_and(|known| {
            let repelling = |taint: &&super::Taint| taint.repels();
            (known.readiness, known.unschedulable, &known.instance, &known.allocatable)
                == (node.readiness, node.unschedulable, &node.instance, &node.allocatable)
                && known.taints.iter().filter(repelling).eq(node.taints.iter().filter(repelling))
        });
        self.pods.insert_node(node);
        (!offers_the_same).then_some(ScanTrigger::Supply)
    }

    fn table(&mut self, kind: Kind) -> Option<&mut dyn Table> {
        let Self { storage, capacity, devices, .. } = self;
        Some(match kind {
            Kind::Pod | Kind::Node | Kind::Priorities => return None,
            Kind::Namespace => &mut self.namespaces,
            Kind::Service => &mut self.balanced_services,
            Kind::DaemonSet => &mut self.daemon_sets,
            Kind::ReplicaSet | Kind::ReplicationController | Kind::StatefulSet | Kind::Job => {
                self.owners.entry(kind).or_default()
            }
            Kind::PodDisruptionBudget => &mut self.budgets,
            Kind::PersistentVolumeClaim => &mut storage.claims,
            Kind::PersistentVolume => &mut storage.volumes,
            Kind::StorageClass => &mut storage.classes,
            Kind::CsiNode => &mut storage.limits,
            Kind::CsiDriver => &mut storage.drivers,
            Kind::CsiStorageCapacity => &mut storage.capacities,
            Kind::VolumeAttachment => &mut storage.attachments,
            Kind::NodeOverlay => &mut self.overlays,
            Kind::PodTemplate => &mut capacity.pod_templates,
            Kind::ProvisioningRequest => &mut capacity.requests,
            Kind::CapacityBuffer => &mut capacity.buffers,
            Kind::CapacityQuota => &mut capacity.quotas,
            Kind::ResourceQuota => &mut capacity.namespace_quotas,
            Kind::PodGroup => &mut capacity.pod_groups,
            Kind::ResourceSlice => &mut devices.slices,
            Kind::ResourceClaim => &mut devices.claims,
            Kind::ResourceClaimTemplate => &mut devices.claim_templates,
            Kind::DeviceClass => &mut devices.classes,
        })
    }
}

fn trigger_if_new<T: PartialEq>(object: &T, before: Option<T>) -> Option<ScanTrigger> {
    (before.as_ref() != Some(object)).then_some(ScanTrigger::Demand)
}

/// The objects of one kind, other than pods and nodes.
trait Table {
    fn remove_key(&mut self, key: &Key);
    fn retain_seen(&mut self, digests: &HashSet<u64>);
}

impl<T> Table for HashMap<Key, T> {
    fn remove_key(&mut self, key: &Key) {
        self.remove(key);
    }

    fn retain_seen(&mut self, digests: &HashSet<u64>) {
        self.retain(|key, _| digests.contains(&key.digest()));
    }
}

impl<T> Table for BTreeMap<Key, T> {
    fn remove_key(&mut self, key: &Key) {
        self.remove(key);
    }

    fn retain_seen(&mut self, digests: &HashSet<u64>) {
        self.retain(|key, _| digests.contains(&key.digest()));
    }
}

impl Table for Slices {
    fn remove_key(&mut self, key: &Key) {
        self.remove(key);
    }

    fn retain_seen(&mut self, digests: &HashSet<u64>) {
        for key in Vec::from_iter(self.keys().filter(|key| !digests.contains(&key.digest())).cloned()) {
            self.remove(&key);
        }
    }
}
