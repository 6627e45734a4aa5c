//! Applies watch events and relists to a [`Cluster`], and says which of them should start a scan.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use super::Cluster;
use crate::model::{
    ClusterRevision, Controls, Excess, HashMap, HashSet, Key, Kind, Node, Object, Pod, Slices, Taint, Uid,
};

/// Why a change should not wait for the next scheduled scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanTrigger {
    /// A pod has begun to wait for a node.
    Demand,
    /// A node came, went, or changed in what it can take.
    Supply,
}

impl Cluster {
    /// Adds or replaces an object, and says whether that should start a scan.
    pub fn insert(&mut self, key: Key, object: Object) -> Option<ScanTrigger> {
        // Most updates of pods and nodes change nothing that is read, so those are compared first.
        if !matches!(object, Object::Pod(_) | Object::Node(_)) {
            self.note_change();
        }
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
                if self.anticipates_replicas && owner.growing_to > before.growing_to {
                    return Some(ScanTrigger::Demand);
                }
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
            Object::Controls(controls) => self.controls = Some(controls),
            Object::Overlay(overlay) => drop(self.overlays.insert(key, overlay)),
            Object::PodTemplate(mut template) => {
                self.pods.share(&mut template.pod);
                return trigger_if_changed(&*template, capacity.pod_templates.insert(key, (*template).clone()));
            }
            Object::ProvisioningRequest(request) => {
                return trigger_if_changed(&*request, capacity.requests.insert(key, (*request).clone()));
            }
            Object::Buffer(buffer) => {
                return trigger_if_changed(&*buffer, capacity.buffers.insert(key, (*buffer).clone()));
            }
            Object::Quota(quota) => return trigger_if_changed(&quota, capacity.quotas.insert(key, quota.clone())),
            Object::NamespaceQuota(quota) => drop(capacity.namespace_quotas.insert(key, quota)),
            Object::PodGroup(pod_group) => {
                return trigger_if_changed(&pod_group, capacity.pod_groups.insert(key, pod_group.clone()));
            }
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

    /// Records whether a pod has the condition `Ready`. Call this after each insertion of the pod.
    pub fn note_readiness(&mut self, pod: Uid, is_ready: bool) {
        if self.pods.is_ready(pod) != is_ready {
            self.pods.set_ready(pod, is_ready);
            self.note_change();
        }
    }

    /// Gives the cluster a new [revision](Self::revision).
    pub fn note_change(&mut self) {
        self.revision = ClusterRevision::default();
    }

    /// Removes an object. Pods are told apart by `uid`, and everything else by `key`.
    pub fn remove(&mut self, kind: Kind, key: &Key, uid: Uid) -> Option<ScanTrigger> {
        self.note_change();
        match kind {
            Kind::Pod => self.pods.remove(uid),
            Kind::Node => return self.pods.remove_node(&key.name).map(|_| ScanTrigger::Supply),
            Kind::Priorities => self.priorities = None,
            Kind::Controls => self.controls = Some(Controls::new()),
            _ => self.table(kind)?.remove_key(key),
        }
        None
    }

    /// Ends a relist: drops every object of this kind whose [`Self::digest`] was not seen in it.
    pub fn sweep(&mut self, kind: Kind, seen: &HashSet<u64>) {
        self.note_change();
        let is_unseen = |key: &Key, uid: Uid| !seen.contains(&Self::digest(kind, key, uid));
        self.set_aside.retain(|(other_kind, key), (uid, _)| *other_kind != kind || !is_unseen(key, *uid));
        let gone: Vec<(Key, Uid)> = match kind {
            Kind::Pod => {
                let pods = self.pods.all().map(|pod| (pod.key(), pod.uid));
                pods.filter(|(key, uid)| is_unseen(key, *uid)).collect()
            }
            Kind::Node => {
                let nodes = self.nodes().map(|(_, node)| (Key::global(&node.name), Uid::default()));
                nodes.filter(|(key, uid)| is_unseen(key, *uid)).collect()
            }
            Kind::Priorities | Kind::Controls if seen.is_empty() => vec![(Key::default(), Uid::default())],
            _ => {
                if let Some(table) = self.table(kind) {
                    table.retain_seen(seen);
                }
                return;
            }
        };
        for (key, uid) in gone {
            self.remove(kind, &key, uid);
        }
    }

    /// A hash that stands for an object while a relist is under way.
    pub fn digest(kind: Kind, key: &Key, uid: Uid) -> u64 {
        if kind == Kind::Pod { foldhash::quality::FixedState::default().hash_one(uid) } else { key.digest() }
    }

    fn insert_pod(&mut self, mut pod: Pod) -> Option<ScanTrigger> {
        self.profile.add_default_spread(&mut pod);
        let known = self.pods.get(pod.uid);
        if known == Some(&pod) {
            return None;
        }
        let newly_waiting = self.is_waiting(&pod) && !known.is_some_and(|known| self.is_waiting(known));
        let trigger = (newly_waiting && !self.is_expendable(&pod)).then_some(ScanTrigger::Demand);
        self.note_change();
        self.pods.insert(pod);
        trigger
    }

    fn insert_node(&mut self, mut node: Node) -> Option<ScanTrigger> {
        node.identify(&self.provider);
        let known = self.node(&node.name);
        if known.is_some_and(|known| **known == node) {
            return None;
        }
        let is_same_supply = known.is_some_and(|known| can_take_the_same_pods(known, &node));
        self.note_change();
        self.pods.insert_node(node);
        if is_same_supply { None } else { Some(ScanTrigger::Supply) }
    }

    fn table(&mut self, kind: Kind) -> Option<&mut dyn Table> {
        let Self { storage, capacity, devices, .. } = self;
        Some(match kind {
            Kind::Pod | Kind::Node | Kind::Priorities | Kind::Controls => return None,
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

/// Whether two versions of a node agree in everything that should start a scan. Labels are not part of that.
fn can_take_the_same_pods(before: &Node, after: &Node) -> bool {
    let blocks_pods = |taint: &&Taint| taint.blocks_scheduling();
    before.readiness == after.readiness
        && before.unschedulable == after.unschedulable
        && before.instance == after.instance
        && before.allocatable == after.allocatable
        && before.taints.iter().filter(blocks_pods).eq(after.taints.iter().filter(blocks_pods))
}

fn trigger_if_changed<T: PartialEq>(object: &T, before: Option<T>) -> Option<ScanTrigger> {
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
