//! Mirrors the filter of kube-scheduler's DynamicResources plugin: whether a node's devices can serve a pod's
//! ResourceClaims.
//!
//! The sandbox records no allocations. Those of the few pods that it has added to a node are worked out again for each
//! check, in the order in which the pods were added, so there is nothing to revert.

mod allocator;
mod meter;
mod patterns;
mod selector;
mod syntax;
mod tracker;

pub(super) use self::tracker::DeviceTracker;
use super::FilterFailure;
use super::budget::Budget;
use super::filter_failure::DeviceProblem;
use crate::model::{ClaimSpec, DeviceClaimRef, Devices, Key, Name, NodeSelector, Pod, Skip};

/// What a pod's ResourceClaims ask of a node.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct DeviceQuery<'a> {
    /// The nodes on which each of the claims that have their devices can be used.
    allocated: Vec<&'a NodeSelector>,
    pending: Vec<PendingClaim<'a>>,
    /// The namespace whose budget pays for the search. It is empty if no claim is pending.
    namespace: Name,
}

/// A claim that has yet to be given devices.
#[derive(Clone, PartialEq, Eq, Hash)]
struct PendingClaim<'a> {
    spec: &'a ClaimSpec,
    /// The claim's key, if other pods may name it too.
    shared: Option<Key>,
}

impl<'a> DeviceQuery<'a> {
    /// Fails if a claim keeps the pod off every node.
    pub fn new(pod: &Pod, devices: &'a Devices, budget: Budget) -> Result<Self, FilterFailure> {
        let query = Self::resolve_claims(pod, devices).map_err(FilterFailure::DeviceClaim)?;
        for claim in &query.pending {
            allocator::check_supported(claim.spec, devices, budget)
                .map_err(|failure| failure.into_filter_failure(FilterFailure::DeviceClaim))?;
        }
        Ok(query)
    }

    /// Looks up the claims and the templates that the pod names.
    fn resolve_claims(pod: &Pod, devices: &'a Devices) -> Result<Self, DeviceProblem> {
        let key = |name: &Name| Key::new(pod.namespace().clone(), name.clone());
        let missing = |kind, name: &Name| DeviceProblem::Missing(kind, name.clone());
        // A bound pod stands for its replacement, and a fake pod for one to come. Those get claims of their own.
        let is_future_pod = pod.node().is_some() || pod.is_fake();
        let mut query = Self::default();
        for reference in &pod.traits.device_claims {
            let (name, shared) = match reference {
                DeviceClaimRef::Named(name) => (name, Some(key(name))),
                DeviceClaimRef::FromTemplate(_, Some(generated)) if !is_future_pod => (generated, None),
                DeviceClaimRef::FromTemplate(template, generated) => {
                    let generated = generated.as_ref().and_then(|name| devices.claims.get(&key(name)));
                    let spec = devices.claim_templates.get(&key(template)).or(generated.map(|claim| &claim.spec));
                    let spec = spec.ok_or_else(|| missing("resourceclaimtemplate", template))?;
                    query.pending.push(PendingClaim { spec, shared: None });
                    continue;
                }
            };
            let claim = devices.claims.get(&key(name)).filter(|claim| !claim.deleting);
            let claim = claim.ok_or_else(|| missing("resourceclaim", name))?;
            // A claim loses its devices with its last pod.
            let will_be_deallocated = is_future_pod && claim.reserved_for == [pod.uid];
            match &claim.allocation {
                Some(allocation) if !will_be_deallocated => query.allocated.extend(&allocation.nodes),
                _ => query.pending.push(PendingClaim { spec: &claim.spec, shared }),
            }
        }
        if !query.pending.is_empty() {
            query.namespace = pod.namespace().clone();
        }
        Ok(query)
    }

    pub fn is_empty(&self) -> bool {
        self.allocated.is_empty() && self.pending.is_empty()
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
    /// `wrap_problem` says whether a problem holds for one node or for all.
    fn into_filter_failure(self, wrap_problem: fn(DeviceProblem) -> FilterFailure) -> FilterFailure {
        match self {
            Self::Problem(problem) => wrap_problem(problem),
            Self::OverBudget => FilterFailure::Skipped(Skip::OverBudget),
        }
    }
}
