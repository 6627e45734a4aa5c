//! Dynamic Resource Allocation: whether a node's devices can serve a pod's claims.
//!
//! The sandbox records no allocations. Those of the few pods that it has placed on a node are worked out again for each
//! question, in the order of their placing, so there is nothing to take back.

mod allocator;
mod meter;
mod patterns;
mod selector;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use self::allocator::{DeviceState, NodeDevices};
use super::FilterFailure;
use super::budget::{Budget, Budgets};
use super::filter_failure::DeviceProblem;
use super::sandbox::NodeInfo;
use crate::model::{
    ClaimSpec, Device, DeviceClaim, DeviceClaimRef, DeviceId, Devices, HashMap, Key, Name, Node, NodeId, NodeSelector,
    Placement, Pod, Skip,
};

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct DeviceQuery<'a> {
    /// Where the claims that have their devices can be used.
    allocated: Vec<&'a NodeSelector>,
    wanted: Vec<PendingClaim<'a>>,
    /// Its budget pays for the search. It is empty if no devices are wanted.
    namespace: Name,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct PendingClaim<'a> {
    spec: &'a ClaimSpec,
    /// The claim, if other pods may name it too.
    shared: Option<Key>,
}

impl<'a> DeviceQuery<'a> {
    /// Fails if no node can help.
    pub fn new(pod: &Pod, devices: &'a Devices, budget: Budget) -> Result<Self, FilterFailure> {
        let query = Self::of(pod, devices).map_err(FilterFailure::DeviceClaim)?;
        query
            .wanted
            .iter()
            .try_for_each(|it| allocator::check_supported(it.spec, devices, budget))
            .map_err(|failure| failure.into_filter_failure(FilterFailure::DeviceClaim))?;
        Ok(query)
    }

    fn of(pod: &Pod, devices: &'a Devices) -> Result<Self, DeviceProblem> {
        let key = |name: &Name| Key::new(pod.namespace().clone(), name.clone());
        let missing = |kind, name: &Name| DeviceProblem::Missing(kind, name.clone());
        // What a plan places for a bound pod is its replacement, which gets claims of its own.
        let is_yet_to_be = matches!(pod.placement, Placement::Bound(_) | Placement::Phantom);
        let mut query = Self::default();
        for reference in &pod.traits.device_claims {
            let (name, shared) = match reference {
                DeviceClaimRef::Named(name) => (name, Some(key(name))),
                DeviceClaimRef::FromTemplate(_, Some(name)) if !is_yet_to_be => (name, None),
                DeviceClaimRef::FromTemplate(template, made) => {
                    let made = made.as_ref().and_then(|name| Some(&devices.claims.get(&key(name))?.spec));
                    let spec = devices.claim_templates.get(&key(template)).or(made);
                    let spec = spec.ok_or_else(|| missing("resourceclaimtemplate", template))?;
                    query.wanted.push(PendingClaim { spec, shared: None });
                    continue;
                }
            };
            let claim = devices.claims.get(&key(name)).filter(|claim| !claim.deleting);
            let claim = claim.ok_or_else(|| missing("resourceclaim", name))?;
            // A claim loses its devices with its last pod.
            match claim.allocation.as_ref().filter(|_| !(is_yet_to_be && claim.reserved_for == [pod.uid])) {
                Some(allocation) => query.allocated.extend(&allocation.nodes),
                None => query.wanted.push(PendingClaim { spec: &claim.spec, shared }),
            }
        }
        if !query.wanted.is_empty() {
            query.namespace = pod.namespace().clone();
        }
        Ok(query)
    }

    pub fn is_empty(&self) -> bool {
        self.allocated.is_empty() && self.wanted.is_empty()
    }
}

/// Why a search for devices found none.
#[derive(Debug, PartialEq)]
enum SearchFailure {
    Problem(DeviceProblem),
    OverBudget,
}

impl From<DeviceProblem> for SearchFailure {
    fn from(problem: DeviceProblem) -> Self {
        Self::Problem(problem)
    }
}

impl SearchFailure {
    fn into_filter_failure(self, of_problem: fn(DeviceProblem) -> FilterFailure) -> FilterFailure {
        match self {
            Self::Problem(problem) => of_problem(problem),
            Self::OverBudget => FilterFailure::Skipped(Skip::OverBudget),
        }
    }
}

/// Who has which device.
pub(super) struct DeviceTracker<'a> {
    devices: &'a Devices,
    holders: OnceCell<HashMap<&'a DeviceId, &'a DeviceClaim>>,
    /// For each claim that several pods may share, the nodes on which the sandbox has placed those.
    nodes_by_claim: HashMap<Key, Vec<NodeId>>,
}

impl<'a> DeviceTracker<'a> {
    pub fn new(devices: &'a Devices) -> Self {
        Self { devices, holders: OnceCell::new(), nodes_by_claim: HashMap::default() }
    }

    pub fn on_guest(&mut self, pod: &Pod, node: NodeId, arrives: bool) {
        for reference in &pod.traits.device_claims {
            let DeviceClaimRef::Named(name) = reference else { continue };
            let nodes_by_claim =
                self.nodes_by_claim.entry(Key::new(pod.namespace().clone(), name.clone())).or_default();
            if arrives {
                nodes_by_claim.push(node);
            } else if let Some(at) = nodes_by_claim.iter().rposition(|home| *home == node) {
                nodes_by_claim.remove(at);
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
        let node = node_info.node.as_deref().ok_or(FilterFailure::Cordoned)?;
        let is_elsewhere = |claim: &Key| {
            self.nodes_by_claim.get(claim).is_some_and(|nodes_by_claim| nodes_by_claim.iter().any(|it| *it != id))
        };
        if !query.allocated.iter().all(|nodes| nodes.matches(node))
            || query.wanted.iter().filter_map(|it| it.shared.as_ref()).any(is_elsewhere)
        {
            return Err(FilterFailure::Devices(DeviceProblem::AllocatedElsewhere));
        }
        if query.wanted.is_empty() {
            return Ok(());
        }
        let (mut node_devices, mut served) = self.lay_out(node_info, node, budgets);
        self.serve(query, &mut node_devices, &mut served, budgets)
            .map_err(|failure| failure.into_filter_failure(FilterFailure::Devices))
    }

    /// For each driver that has devices there, the share of them that is in use.
    pub fn usage(&self, node_info: &NodeInfo<'a>, node: &Node, budgets: &Budgets) -> Vec<(Name, f64)> {
        if self.devices.slices.is_empty() {
            return Vec::new();
        }
        let mut counts = BTreeMap::<&Name, (u32, u32)>::new();
        for DeviceState { device, is_taken } in self.lay_out(node_info, node, budgets).0.states {
            let (taken, all) = counts.entry(&device.id.driver).or_default();
            (*taken, *all) = (*taken + u32::from(is_taken), *all + 1);
        }
        counts.into_iter().map(|(driver, (taken, all))| (driver.clone(), f64::from(taken) / f64::from(all))).collect()
    }

    /// The node's devices once its guests have theirs, and the shared claims that are among those.
    fn lay_out(&self, node_info: &NodeInfo<'a>, node: &Node, budgets: &Budgets) -> (NodeDevices<'a>, Vec<Key>) {
        let is_given_up = |claim: &DeviceClaim| {
            !claim.reserved_for.is_empty() && claim.reserved_for.iter().all(|pod| node_info.removed_pods.contains(pod))
        };
        let real = self.devices.slices.devices_of(&node.name).map(|device| DeviceState {
            device,
            is_taken: self.holder(&device.id).is_some_and(|claim| !is_given_up(claim)),
        });
        let expected = node_info.devices.iter().map(|device: &'a Arc<Device>| DeviceState { device, is_taken: false });
        let is_complete = self.devices.slices.are_complete(&node.name);
        let (mut node_devices, mut served) =
            (NodeDevices { states: real.chain(expected).collect(), is_complete }, Vec::new());
        for added in node_info.added_pods.iter().filter(|pod| pod.needs.claims_devices && !pod.traits.daemon) {
            // One that was placed without being asked, as a nominated pod is, may well get none.
            let Ok(query) = DeviceQuery::of(added, self.devices) else { continue };
            if self.serve(&query, &mut node_devices, &mut served, budgets) == Err(SearchFailure::OverBudget) {
                // It may have any of them.
                node_devices.states.iter_mut().for_each(|states| states.is_taken = true);
            }
        }
        (node_devices, served)
    }

    fn serve(
        &self,
        query: &DeviceQuery,
        node_devices: &mut NodeDevices,
        served: &mut Vec<Key>,
        budgets: &Budgets,
    ) -> Result<(), SearchFailure> {
        let mut specs = Vec::new();
        for PendingClaim { spec, shared } in &query.wanted {
            if shared.as_ref().is_none_or(|claim| !served.contains(claim)) {
                specs.push(*spec);
                served.extend(shared.clone());
            }
        }
        node_devices.allocate(&specs, self.devices, budgets.of(&query.namespace))
    }

    fn holder(&self, device: &DeviceId) -> Option<&'a DeviceClaim> {
        let held =
            |claim: &'a DeviceClaim| claim.allocation.iter().flat_map(|it| &it.devices).map(move |id| (id, claim));
        self.holders.get_or_init(|| self.devices.claims.values().flat_map(held).collect()).get(device).copied()
    }
}
