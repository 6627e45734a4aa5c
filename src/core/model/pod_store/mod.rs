//! Pods and the nodes that they are bound to, with the indexes that spare a scan from visiting every pod.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::sync::Arc;

use smallvec::SmallVec;

use super::intern::Interner;
use super::labels::Label;
use super::node::NodeProfile;
use super::slot::{PodId, Slot};
use super::{
    HashMap, HashSet, Identity, Key, Name, Needs, Node, NodeId, NodeRules, Placement, Pod, PodSelector, PodTerm,
    Resources, Traits, Uid,
};

/// Pods by the key and then the value of a label.
type LabelIndex = HashMap<Name, HashMap<Name, HashSet<PodId>>>;

/// The label index holds namespaces under this key, which no label can have.
static NAMESPACE: Name = Name::new_static("");

struct Entry {
    pod: Pod,
    slot: Option<u32>,
}

/// The shared copies of the parts of pods and nodes.
#[derive(Default)]
struct Interners {
    labels: Interner<Label>,
    profiles: Interner<NodeProfile>,
    identities: Interner<Identity>,
    needs: Interner<Needs>,
    rules: Interner<NodeRules>,
    terms: Interner<PodTerm>,
    traits: Interner<Traits>,
}

/// The pods and nodes of a [`Cluster`](super::Cluster).
#[derive(Default)]
pub(super) struct PodStore {
    /// Pods with a lower priority are expendable.
    pub expendable_below: i64,
    /// This is indexed by [`PodId`]. The ids of empty entries wait in `spare_entries` to be reused.
    entries: Vec<Option<Entry>>,
    spare_entries: Vec<PodId>,
    by_uid: HashMap<Uid, PodId>,
    unbound: BTreeSet<PodId>,
    surge_pods: BTreeSet<Uid>,
    /// Whether the pod in each entry is ready. As a field of the entry, this would take eight times the memory.
    ready: Vec<bool>,
    pub slots: Vec<Slot>,
    spare_slots: Vec<NodeId>,
    slot_ids: HashMap<Name, NodeId>,
    /// The slots that hold a node, in the order of the nodes' names.
    pub nodes_by_name: Vec<NodeId>,
    /// This has only the keys that some affinity term or spread constraint has asked about.
    by_label: LabelIndex,
    /// Keys that no term asks about any more are dropped once `by_label` has this many.
    sweep_keys_at: usize,
    by_anti_affinity: HashMap<Arc<PodTerm>, HashSet<PodId>>,
    by_claim: HashMap<Key, SmallVec<[PodId; 4]>>,
    shared: Interners,
}

impl PodStore {
    pub fn is_expendable(&self, pod: &Pod) -> bool {
        pod.traits.priority.is_some_and(|priority| i64::from(priority) < self.expendable_below)
    }

    pub fn get(&self, uid: Uid) -> Option<&Pod> {
        self.by_id(self.id_of(uid)?)
    }

    pub fn id_of(&self, uid: Uid) -> Option<PodId> {
        self.by_uid.get(&uid).copied()
    }

    pub fn is_ready(&self, uid: Uid) -> bool {
        self.id_of(uid).is_some_and(|id| self.ready[id as usize])
    }

    pub fn set_ready(&mut self, uid: Uid, is_ready: bool) {
        if let Some(id) = self.id_of(uid) {
            self.ready[id as usize] = is_ready;
        }
    }

    pub fn by_id(&self, id: PodId) -> Option<&Pod> {
        self.entry(id).map(|entry| &entry.pod)
    }

    pub fn all(&self) -> impl Iterator<Item = &Pod> {
        self.entries.iter().flatten().map(|entry| &entry.pod)
    }

    pub fn count(&self) -> usize {
        self.by_uid.len()
    }

    pub fn unbound(&self) -> impl Iterator<Item = &Pod> {
        self.unbound.iter().filter_map(|id| self.by_id(*id))
    }

    pub fn surge_pods(&self) -> impl Iterator<Item = &Pod> {
        self.surge_pods.iter().filter_map(|uid| self.get(*uid))
    }

    pub fn on(&self, node: NodeId) -> impl Iterator<Item = &Pod> {
        let ids = self.slots.get(node).map_or(&[][..], |slot| &slot.pods);
        ids.iter().filter_map(|id| self.by_id(*id))
    }

    pub fn slot_id(&self, node: &str) -> Option<NodeId> {
        self.slot_ids.get(node).copied()
    }

    pub fn anti_affinity_terms(&self) -> impl Iterator<Item = &Arc<PodTerm>> {
        self.by_anti_affinity.keys()
    }

    /// The bound pods that have this anti-affinity term, in no order.
    pub fn carrying(&self, term: &PodTerm) -> impl Iterator<Item = (&Pod, NodeId)> {
        self.by_anti_affinity.get(term).into_iter().flatten().filter_map(|id| self.bound_pod(*id))
    }

    pub fn using(&self, claim: &Key) -> impl Iterator<Item = &Pod> {
        self.by_claim.get(claim).into_iter().flatten().filter_map(|id| self.by_id(*id))
    }

    /// Visits every bound pod that `selector` matches, and perhaps some more, in no order.
    pub fn visit_candidates<'a>(&'a self, selector: &PodSelector, mut visit: impl FnMut(&'a Pod, NodeId)) {
        if selector.labels.selects_nothing() {
            return;
        }
        let namespaces = selector.namespace_selector.is_none().then_some((&NAMESPACE, &selector.namespaces[..]));
        let indexed = selector.labels.anchors().chain(namespaces).filter_map(|(key, values)| {
            let index = self.by_label.get(key)?;
            Some(values.iter().filter_map(|value| index.get(value)).collect::<Vec<_>>())
        });
        let visit_id = |id| {
            if let Some((pod, node)) = self.bound_pod(id) {
                visit(pod, node);
            }
        };
        // Any one requirement finds every match, so the one with the fewest pods is used.
        match indexed.min_by_key(|sets| sets.iter().map(|set| set.len()).sum::<usize>()) {
            Some(sets) => sets.into_iter().flatten().copied().for_each(visit_id),
            None => (0..self.entries.len() as PodId).for_each(visit_id),
        }
    }

    /// Adds the pod, in place of any with the same uid.
    pub fn insert(&mut self, mut pod: Pod) {
        self.share(&mut pod);
        self.remove(pod.uid);
        let id = self.spare_entries.pop().unwrap_or_else(|| {
            self.entries.push(None);
            self.ready.push(false);
            self.entries.len() as PodId - 1
        });
        let mut slot = None;
        if let Placement::Bound(name) = &mut pod.placement {
            let node_id = self.find_or_add_slot(name);
            // All the pods of a node share one copy of its name.
            name.clone_from(&self.slots[node_id].name);
            self.add_to_slot(node_id, id, &pod);
            slot = Some(node_id as u32);
        } else {
            self.unbound.insert(id);
        }
        self.add_to_indexes(id, &pod);
        self.by_uid.insert(pod.uid, id);
        self.entries[id as usize] = Some(Entry { pod, slot });
    }

    pub fn remove(&mut self, uid: Uid) {
        let Some(id) = self.by_uid.remove(&uid) else { return };
        let Some(Entry { pod, slot }) = self.entries[id as usize].take() else { return };
        self.spare_entries.push(id);
        self.unbound.remove(&id);
        if let Some(node_id) = slot {
            self.remove_from_slot(node_id as NodeId, id, &pod);
        }
        self.remove_from_indexes(id, &pod);
    }

    /// Adds the node, in place of any with the same name.
    pub fn insert_node(&mut self, mut node: Node) {
        node.labels.share(&mut self.shared.labels);
        let node_id = self.find_or_add_slot(&node.name);
        if let Err(position) = self.position_by_name(&node.name) {
            self.nodes_by_name.insert(position, node_id);
        }
        let mut profile = Arc::new(NodeProfile::from(&node));
        self.shared.profiles.share(&mut profile, |_| {});
        self.slots[node_id].profile = Some(profile);
        self.slots[node_id].node = Some(Arc::new(node));
    }

    /// Removes the node and returns it. Its slot stays for as long as pods are bound to its name.
    pub fn remove_node(&mut self, name: &str) -> Option<Arc<Node>> {
        let node_id = self.slot_id(name)?;
        if let Ok(position) = self.position_by_name(name) {
            self.nodes_by_name.remove(position);
        }
        let node = self.slots[node_id].node.take();
        self.release_if_unused(node_id);
        node
    }

    /// Points the pod's parts at the shared copies, and starts indexing the label keys that its terms select by.
    pub fn share(&mut self, pod: &mut Pod) {
        let Interners { labels, identities, needs, rules, terms, traits, .. } = &mut self.shared;
        let mut wanted_keys = Vec::new();
        identities.share(&mut pod.identity, |identity| identity.labels.share(labels));
        traits.share(&mut pod.traits, |_| {});
        needs.share(&mut pod.needs, |needs| {
            rules.share(&mut needs.rules, |_| {});
            let spread = needs.spread.iter_mut().map(|spread| &mut spread.term);
            for term in needs.affinity.iter_mut().chain(&mut needs.anti_affinity).chain(spread) {
                terms.share(term, |term| wanted_keys.extend(keys_to_index(term)));
            }
        });
        wanted_keys.retain(|key| !self.by_label.contains_key(key));
        if !wanted_keys.is_empty() {
            self.index_keys(wanted_keys);
        }
    }

    fn add_to_slot(&mut self, node_id: NodeId, id: PodId, pod: &Pod) {
        let is_expendable = self.is_expendable(pod);
        let slot = &mut self.slots[node_id];
        slot.pods.push(id);
        slot.account(pod, is_expendable, Resources::add);
        slot.hiding_conflicts += u32::from(pod.traits.hides_conflicts);
        slot.terminating += u32::from(pod.deleted.is_some());
    }

    fn remove_from_slot(&mut self, node_id: NodeId, id: PodId, pod: &Pod) {
        let slot = &mut self.slots[node_id];
        slot.pods.retain(|other| *other != id);
        slot.hiding_conflicts -= u32::from(pod.traits.hides_conflicts);
        slot.terminating -= u32::from(pod.deleted.is_some());
        self.subtract_pod(node_id, pod);
        self.release_if_unused(node_id);
    }

    fn add_to_indexes(&mut self, id: PodId, pod: &Pod) {
        add_to_label_index(&mut self.by_label, pod, id);
        if pod.replaces().is_some() {
            self.surge_pods.insert(pod.uid);
        }
        for term in &pod.needs.anti_affinity {
            self.by_anti_affinity.entry(Arc::clone(term)).or_default().insert(id);
        }
        for claim in claim_keys(pod) {
            self.by_claim.entry(claim).or_default().push(id);
        }
    }

    fn remove_from_indexes(&mut self, id: PodId, pod: &Pod) {
        self.surge_pods.remove(&pod.uid);
        for (key, value) in indexed_labels(pod) {
            if let Some(index) = self.by_label.get_mut(key) {
                remove_from_index(index, value, id);
            }
        }
        for term in &pod.needs.anti_affinity {
            remove_from_index(&mut self.by_anti_affinity, term, id);
        }
        for claim in claim_keys(pod) {
            if let Some(users) = self.by_claim.get_mut(&claim) {
                users.retain(|other| *other != id);
                if users.is_empty() {
                    self.by_claim.remove(&claim);
                }
            }
        }
    }

    /// Adds these label keys to the index, which takes one pass over all pods.
    fn index_keys(&mut self, keys: Vec<Name>) {
        if self.by_label.len() >= self.sweep_keys_at {
            let still_wanted: HashSet<_> = self.shared.terms.values().flat_map(keys_to_index).collect();
            self.by_label.retain(|key, _| still_wanted.contains(key));
            self.sweep_keys_at = self.by_label.len() + self.by_label.len() / 4 + 1;
        }
        let mut added = LabelIndex::from_iter(keys.into_iter().map(|key| (key, HashMap::default())));
        for (id, entry) in self.entries.iter().enumerate() {
            if let Some(entry) = entry {
                add_to_label_index(&mut added, &entry.pod, id as PodId);
            }
        }
        self.by_label.extend(added);
    }

    fn entry(&self, id: PodId) -> Option<&Entry> {
        self.entries[id as usize].as_ref()
    }

    /// The pod and its node, if it is bound and not expendable.
    fn bound_pod(&self, id: PodId) -> Option<(&Pod, NodeId)> {
        let entry = self.entry(id)?;
        let node = entry.slot? as NodeId;
        if self.is_expendable(&entry.pod) { None } else { Some((&entry.pod, node)) }
    }

    /// Takes a pod that has left the slot out of its sums. Nothing can be subtracted from a sum that has overflowed, so
    /// then the pods that remain are added up again.
    fn subtract_pod(&mut self, node_id: NodeId, pod: &Pod) {
        let mut slot = std::mem::take(&mut self.slots[node_id]);
        if slot.requested.has_overflowed() || slot.expendable.has_overflowed() {
            [slot.requested, slot.daemons, slot.mirrors, slot.expendable] = Default::default();
            for remaining in slot.pods.clone().into_iter().filter_map(|id| self.entry(id)) {
                slot.account(&remaining.pod, self.is_expendable(&remaining.pod), Resources::add);
            }
        } else {
            slot.account(pod, self.is_expendable(pod), Resources::subtract);
        }
        self.slots[node_id] = slot;
    }

    /// Where the node is in `nodes_by_name`, or where it would be.
    fn position_by_name(&self, name: &str) -> Result<usize, usize> {
        self.nodes_by_name.binary_search_by(|id| self.slots[*id].name.as_str().cmp(name))
    }

    fn find_or_add_slot(&mut self, name: &Name) -> NodeId {
        if let Some(node_id) = self.slot_id(name) {
            return node_id;
        }
        let node_id = self.spare_slots.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() - 1
        });
        self.slots[node_id].name = name.clone();
        self.slot_ids.insert(name.clone(), node_id);
        node_id
    }

    fn release_if_unused(&mut self, node_id: NodeId) {
        if self.slots[node_id].node.is_none() && self.slots[node_id].pods.is_empty() {
            let slot = std::mem::take(&mut self.slots[node_id]);
            self.slot_ids.remove(&slot.name);
            self.spare_slots.push(node_id);
        }
    }
}

/// The label keys by which the term's pods can be looked up, or the namespace if there are none.
fn keys_to_index(term: &PodTerm) -> impl Iterator<Item = Name> {
    let mut keys = term.pods.labels.anchors().map(|(key, _)| key.clone());
    std::iter::once(keys.next().unwrap_or_else(|| NAMESPACE.clone())).chain(keys)
}

fn indexed_labels(pod: &Pod) -> impl Iterator<Item = (&Name, &Name)> {
    pod.identity.labels.iter().filter(|(key, _)| **key != NAMESPACE).chain([(&NAMESPACE, pod.namespace())])
}

/// Adds the pod under each of its labels whose key the index has.
fn add_to_label_index(index: &mut LabelIndex, pod: &Pod, id: PodId) {
    for (key, value) in indexed_labels(pod) {
        if let Some(by_value) = index.get_mut(key) {
            by_value.entry(value.clone()).or_default().insert(id);
        }
    }
}

fn claim_keys(pod: &Pod) -> impl Iterator<Item = Key> {
    pod.claims.iter().map(|claim| Key::new(pod.namespace().clone(), claim.name.clone()))
}

fn remove_from_index<K: Eq + Hash>(index: &mut HashMap<K, HashSet<PodId>>, key: &K, id: PodId) {
    if let Some(ids) = index.get_mut(key) {
        ids.remove(&id);
        if ids.is_empty() {
            index.remove(key);
        }
    }
}

#[cfg(test)]
mod tests;
