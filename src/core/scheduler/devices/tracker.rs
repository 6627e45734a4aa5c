//! Which of a node's devices are taken, by the cluster's claims and by the pods that the sandbox has added.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::allocator::{DeviceState, NodeDevices};
use super::{DeviceQuery, PendingClaim, SearchFailure};
use crate::model::{Device, DeviceClaim, DeviceClaimRef, DeviceId, Devices, HashMap, Key, Name, Node, NodeId, Pod};
use crate::scheduler::budget::Budgets;
use crate::scheduler::sandbox::NodeInfo;
use crate::scheduler::{DeviceProblem, FilterFailure};

/// The sandbox's view of who has which device.
pub(in crate::scheduler) struct DeviceTracker<'a> {
    devices: &'a Devices,
    /// The claim that each allocated device belongs to. It is built on first use.
    holders: OnceCell<HashMap<&'a DeviceId, &'a DeviceClaim>>,
    /// For each claim that several pods may share, the nodes to which the sandbox has added such pods.
    nodes_by_claim: HashMap<Key, Vec<NodeId>>,
}

/// One node's devices, part way through allocating them to pods.
struct NodeAllocation<'a> {
    devices: NodeDevices<'a>,
    /// The shared claims that have been dealt with, and that a later pod must not be given devices for again.
    shared_claims: Vec<Key>,
}

impl<'a> DeviceTracker<'a> {
    pub fn new(devices: &'a Devices) -> Self {
        Self { devices, holders: OnceCell::new(), nodes_by_claim: HashMap::default() }
    }

    /// Notes that the sandbox has added the pod to the node.
    pub fn add_pod(&mut self, pod: &Pod, node: NodeId) {
        for claim in shared_claims(pod) {
            self.nodes_by_claim.entry(claim).or_default().push(node);
        }
    }

    /// Undoes [`Self::add_pod`].
    pub fn remove_pod(&mut self, pod: &Pod, node: NodeId) {
        for claim in shared_claims(pod) {
            if let Some(nodes) = self.nodes_by_claim.get_mut(&claim)
                && let Some(index) = nodes.iter().rposition(|other| *other == node)
            {
                nodes.remove(index);
            }
        }
    }

    pub fn check(
        &self,
        query: &DeviceQuery<'a>,
        id: NodeId,
        node_info: &NodeInfo<'a>,
        budgets: &Budgets,
    ) -> Result<(), FilterFailure> {
        let node = node_info.node.ok_or(FilterFailure::Cordoned)?;
        let reaches_allocated = query.allocated.iter().all(|selector| selector.matches(node));
        let mut shared = query.pending.iter().filter_map(|claim| claim.shared.as_ref());
        if !reaches_allocated || shared.any(|claim| self.is_on_another_node(claim, id)) {
            return Err(FilterFailure::Devices(DeviceProblem::AllocatedElsewhere));
        }
        if query.pending.is_empty() {
            return Ok(());
        }
        let mut allocation = self.current_allocation(node_info, node, budgets);
        self.allocate(query, &mut allocation, budgets)
            .map_err(|failure| failure.into_filter_failure(FilterFailure::Devices))
    }

    /// For each driver that has devices on the node, the share of them that is in use.
    pub fn usage(&self, node_info: &NodeInfo<'a>, node: &Node, budgets: &Budgets) -> Vec<(Name, f64)> {
        if self.devices.slices.is_empty() {
            return Vec::new();
        }
        let mut counts = BTreeMap::<&Name, (u32, u32)>::new();
        for DeviceState { device, is_taken } in self.current_allocation(node_info, node, budgets).devices.states {
            let (taken, all) = counts.entry(&device.id.driver).or_default();
            *taken += u32::from(is_taken);
            *all += 1;
        }
        counts.into_iter().map(|(driver, (taken, all))| (driver.clone(), f64::from(taken) / f64::from(all))).collect()
    }

    fn is_on_another_node(&self, claim: &Key, node: NodeId) -> bool {
        self.nodes_by_claim.get(claim).is_some_and(|nodes| nodes.iter().any(|other| *other != node))
    }

    /// The node's devices once its added pods have theirs.
    fn current_allocation(&self, node_info: &NodeInfo<'a>, node: &Node, budgets: &Budgets) -> NodeAllocation<'a> {
        let mut allocation = NodeAllocation { devices: self.node_devices(node_info, node), shared_claims: Vec::new() };
        for pod in node_info.added_pods.iter().filter(|pod| pod.needs.claims_devices && !pod.traits.daemon) {
            // A pod that was placed without running the filters, as a nominated pod is, may well get no devices.
            let Ok(query) = DeviceQuery::resolve_claims(pod, self.devices) else { continue };
            if self.allocate(&query, &mut allocation, budgets) == Err(SearchFailure::OverBudget) {
                // The pod could have any of the devices.
                allocation.devices.states.iter_mut().for_each(|state| state.is_taken = true);
            }
        }
        allocation
    }

    /// The node's published and expected devices. A claim whose pods have all been removed holds none.
    fn node_devices(&self, node_info: &NodeInfo<'a>, node: &Node) -> NodeDevices<'a> {
        let is_released = |claim: &DeviceClaim| {
            !claim.reserved_for.is_empty() && claim.reserved_for.iter().all(|pod| node_info.removed_pods.contains(pod))
        };
        let slices = &self.devices.slices;
        let published = slices.devices_of(&node.name).map(|device| {
            let is_taken = self.holder(&device.id).is_some_and(|claim| !is_released(claim));
            DeviceState { device, is_taken }
        });
        let expected = node_info.devices.iter().map(|device: &'a Arc<Device>| DeviceState { device, is_taken: false });
        NodeDevices { states: published.chain(expected).collect(), is_complete: slices.are_complete(&node.name) }
    }

    fn allocate(
        &self,
        query: &DeviceQuery,
        allocation: &mut NodeAllocation,
        budgets: &Budgets,
    ) -> Result<(), SearchFailure> {
        let mut specs = Vec::new();
        for PendingClaim { spec, shared } in &query.pending {
            if shared.as_ref().is_none_or(|claim| !allocation.shared_claims.contains(claim)) {
                specs.push(*spec);
                allocation.shared_claims.extend(shared.clone());
            }
        }
        allocation.devices.allocate(&specs, self.devices, budgets.of(&query.namespace))
    }

    fn holder(&self, device: &DeviceId) -> Option<&'a DeviceClaim> {
        let devices_of = |claim: &'a DeviceClaim| {
            claim.allocation.iter().flat_map(|allocation| &allocation.devices).map(move |id| (id, claim))
        };
        let holders = self.holders.get_or_init(|| self.devices.claims.values().flat_map(devices_of).collect());
        holders.get(device).copied()
    }
}

/// The claims that the pod names directly, which other pods may name too.
fn shared_claims(pod: &Pod) -> impl Iterator<Item = Key> {
    pod.traits.device_claims.iter().filter_map(|reference| match reference {
        DeviceClaimRef::Named(name) => Some(Key::new(pod.namespace().clone(), name.clone())),
        DeviceClaimRef::FromTemplate(..) => None,
    })
}
