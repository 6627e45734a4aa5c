//! Dynamic Resource Allocation: the devices that nodes offer, and the claims on them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::{HashMap, Key, Name, NodeSelector, Uid};

/// All of a cluster's Dynamic Resource Allocation objects.
#[derive(Default)]
pub struct Devices {
    pub slices: Slices,
    pub claims: HashMap<Key, DeviceClaim>,
    pub claim_templates: HashMap<Key, Arc<ClaimSpec>>,
    pub classes: HashMap<Key, DeviceClass>,
}

/// One of a pod's `resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DeviceClaimRef {
    Named(Name),
    /// A template's name, and that of the claim that has been made from it for this pod.
    FromTemplate(Name, Option<Name>),
}

/// CEL expressions that a device must all satisfy.
pub type DeviceSelectors = Vec<Name>;

/// A DeviceClass, reduced to its selectors.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceClass(pub DeviceSelectors);

/// A ResourceClaim.
#[derive(Clone, Debug, PartialEq)]
pub struct DeviceClaim {
    pub spec: Arc<ClaimSpec>,
    pub allocation: Option<Allocation>,
    pub reserved_for: Vec<Uid>,
    pub deleting: bool,
}

/// The devices that a claim has been given.
#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    /// The devices that no other claim can have meanwhile.
    pub devices: Vec<DeviceId>,
    /// The nodes that can use them, or `None` for every node.
    pub nodes: Option<NodeSelector>,
}

/// What a claim or a claim template asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimSpec {
    /// Each request is a list of alternatives, the preferred one first.
    pub requests: Vec<Vec<DeviceRequest>>,
    /// The fully qualified attributes in which devices must agree.
    pub matched_attributes: Vec<Name>,
    /// A field that it uses, and whose effect is not simulated.
    pub unmodelled: Option<Name>,
}

/// One alternative of a request.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceRequest {
    pub class: Name,
    pub selectors: DeviceSelectors,
    /// How many devices it needs, or `None` for all that match.
    pub count: Option<u32>,
    /// Positions in its claim's `matched_attributes`.
    pub constraints: Vec<usize>,
}

/// Identifies a device in the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceId {
    pub driver: Name,
    #[serde(skip)]
    pub pool: Name,
    #[serde(skip)]
    pub name: Name,
}

/// A device of a ResourceSlice. It is also part of the saved state, among what has been learned from a group's nodes.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    #[serde(flatten)]
    pub id: DeviceId,
    /// A name without a domain is in the driver's.
    pub attributes: Box<[(Name, Attribute)]>,
    pub capacity: Box<[(Name, Name)]>,
    /// A field that it uses, and whose effect is not simulated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmodelled: Option<Name>,
    #[serde(skip)]
    pub selector_cache: SelectorCache,
}

/// The value of a device's attribute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Attribute {
    Int(i64),
    Bool(bool),
    String(Name),
    Version(Name),
}

impl Device {
    /// The domain and the identifier of one of its attributes or capacities.
    pub fn qualify<'a>(&'a self, name: &'a str) -> (&'a str, &'a str) {
        name.split_once('/').unwrap_or((&self.id.driver, name))
    }

    /// Looks up an attribute by its fully qualified name.
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        let wanted = name.split_once('/')?;
        self.attributes.iter().find(|(known, _)| self.qualify(known) == wanted).map(|(_, value)| value)
    }
}

/// The latest results of CEL selectors on a device. Evaluating one takes far longer than all other filters together.
#[derive(Debug, Default)]
pub struct SelectorCache(Mutex<Vec<(Name, Result<bool, Name>)>>);

impl SelectorCache {
    const MAX_ENTRIES: usize = 64;

    pub fn get(&self, selector: &Name) -> Option<Result<bool, Name>> {
        let known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.iter().find(|(cached, _)| cached == selector).map(|(_, verdict)| verdict.clone())
    }

    pub fn insert(&self, selector: &Name, verdict: Result<bool, Name>) {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() == Self::MAX_ENTRIES {
            drop(known.remove(0));
        }
        known.push((selector.clone(), verdict));
    }
}

/// A cache follows from its device, so it never makes two devices differ.
impl PartialEq for SelectorCache {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// A ResourceSlice.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    /// This is `None` if its devices are not those of one node.
    pub node: Option<Name>,
    /// The pool's driver and name.
    pub pool: (Name, Name),
    pub generation: i64,
    pub slices_in_pool: usize,
    pub devices: Vec<Arc<Device>>,
}

/// ResourceSlices by their node.
#[derive(Default)]
pub struct Slices {
    by_node: HashMap<Option<Name>, BTreeMap<Key, Slice>>,
    nodes: HashMap<Key, Option<Name>>,
}

impl Slices {
    /// Returns whether that changed anything.
    pub(super) fn insert(&mut self, key: Key, slice: Slice) -> bool {
        if self.by_node.get(&slice.node).and_then(|slices| slices.get(&key)) == Some(&slice) {
            return false;
        }
        self.remove(&key);
        self.nodes.insert(key.clone(), slice.node.clone());
        self.by_node.entry(slice.node.clone()).or_default().insert(key, slice);
        true
    }

    pub(super) fn remove(&mut self, key: &Key) {
        let Some(node) = self.nodes.remove(key) else { return };
        if let Some(slices) = self.by_node.get_mut(&node) {
            slices.remove(key);
            if slices.is_empty() {
                self.by_node.remove(&node);
            }
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.nodes.keys()
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// The node's own devices.
    pub fn devices_of(&self, node: &Name) -> impl Iterator<Item = &Arc<Device>> + use<'_> {
        self.current(Some(node)).flat_map(|slice| &slice.devices)
    }

    pub fn has_driver(&self, node: &Name, driver: &Name) -> bool {
        self.devices_of(node).any(|device| device.id.driver == *driver)
    }

    /// The devices that several nodes can reach.
    pub fn shared_devices(&self) -> impl Iterator<Item = &Arc<Device>> {
        self.current(None).flat_map(|slice| &slice.devices)
    }

    /// Whether each of the node's pools has as many slices as it says.
    pub fn are_complete(&self, node: &Name) -> bool {
        let count = |slice: &Slice| self.current(Some(node)).filter(|other| other.pool == slice.pool).count();
        self.current(Some(node)).all(|slice| count(slice) == slice.slices_in_pool)
    }

    /// The node's slices that are of the newest generation of their pool.
    fn current(&self, node: Option<&Name>) -> impl Iterator<Item = &Slice> + use<'_> {
        let slices = if self.is_empty() { None } else { self.by_node.get(&node.cloned()) };
        let all = move || slices.into_iter().flat_map(BTreeMap::values);
        let is_outdated =
            move |slice: &Slice| all().any(|other| other.pool == slice.pool && other.generation > slice.generation);
        all().filter(move |slice| !is_outdated(slice))
    }
}
