//! The backtracking search for devices that serve all of a pod's claims together, as in kube-scheduler's allocator.

use std::cell::Cell;

use super::{SearchFailure, selector};
use crate::model::{Attribute, ClaimSpec, Device, DeviceClass, DeviceRequest, Devices, Key};
use crate::scheduler::budget::Budget;
use crate::scheduler::filter_failure::DeviceProblem;

/// A claim's status can list no more devices than this.
const MAX_DEVICES_PER_CLAIM: usize = 32;
/// Constraints can make the search exponential, for the scheduler too.
const MAX_TRIES: u32 = 50_000;
/// The steps of one search that are not charged to its namespace.
const FREE_STEPS: u64 = 2000;

/// One node's devices.
pub(super) struct NodeDevices<'a> {
    pub states: Vec<DeviceState<'a>>,
    /// No pool is in the middle of being published.
    pub is_complete: bool,
}

pub(super) struct DeviceState<'a> {
    pub device: &'a Device,
    pub is_taken: bool,
}

/// One way to serve one request: with `count` of the `candidates`.
struct Alternative<'s> {
    claim_index: usize,
    constraints: &'s [usize],
    count: usize,
    /// The indexes of the matching devices that were free when the search began.
    candidates: Vec<usize>,
}

/// Fails if something keeps the claim from being simulated on any node.
pub(super) fn check_supported(spec: &ClaimSpec, devices: &Devices, budget: Budget) -> Result<(), SearchFailure> {
    if let Some(field) = &spec.unmodelled {
        return Err(DeviceProblem::Unmodelled(field.clone()).into());
    }
    let budget = SearchBudget::new(budget);
    for request in spec.requests.iter().flatten() {
        let matcher = Matcher::new(request, devices, &budget)?;
        for device in devices.slices.shared_devices() {
            if matcher.matches(device)? {
                return Err(DeviceProblem::Unmodelled("a device that several nodes can reach".into()).into());
            }
        }
    }
    Ok(())
}

/// Counts the work of one search. An ordinary amount is free, so that no number of plain claims uses up a budget.
struct SearchBudget<'b> {
    of_namespace: Budget<'b>,
    free_steps: Cell<u64>,
}

impl<'b> SearchBudget<'b> {
    fn new(of_namespace: Budget<'b>) -> Self {
        Self { of_namespace, free_steps: Cell::new(FREE_STEPS) }
    }

    fn spend(&self, steps: usize) -> Result<(), SearchFailure> {
        let free = self.free_steps.get().min(steps as u64);
        let charged = steps as u64 - free;
        self.free_steps.set(self.free_steps.get() - free);
        self.of_namespace.spend(charged);
        if charged > 0 && self.of_namespace.is_spent() { Err(SearchFailure::OverBudget) } else { Ok(()) }
    }
}

/// Tests devices against the selectors of a request and of its DeviceClass.
struct Matcher<'s> {
    class: &'s DeviceClass,
    request: &'s DeviceRequest,
    budget: &'s SearchBudget<'s>,
}

impl<'s> Matcher<'s> {
    fn new(request: &'s DeviceRequest, devices: &'s Devices, budget: &'s SearchBudget) -> Result<Self, SearchFailure> {
        let class = devices.classes.get(&Key::global(&request.class));
        let class = class.ok_or_else(|| DeviceProblem::Missing("deviceclass", request.class.clone()))?;
        budget.spend(1 + request.selectors.iter().map(|selector| selector.len() / 64).sum::<usize>())?;
        Ok(Self { class, request, budget })
    }

    fn matches(&self, device: &Device) -> Result<bool, SearchFailure> {
        self.budget.spend(1 + 4 * (self.class.0.len() + self.request.selectors.len()))?;
        for expression in self.class.0.iter().chain(&self.request.selectors) {
            if !selector::selects(expression, device, self.budget.of_namespace)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl NodeDevices<'_> {
    /// Takes the devices if all claims can be served, and none otherwise.
    pub fn allocate(&mut self, claims: &[&ClaimSpec], devices: &Devices, budget: Budget) -> Result<(), SearchFailure> {
        let budget = SearchBudget::new(budget);
        let mut requests = Vec::new();
        for (claim_index, claim) in claims.iter().enumerate() {
            for subrequests in &claim.requests {
                let alternatives: Vec<_> = subrequests
                    .iter()
                    .map(|request| self.alternative(claim_index, request, devices, &budget))
                    .collect::<Result<_, _>>()?;
                if alternatives.iter().all(|alternative| alternative.candidates.len() < alternative.count) {
                    let class = subrequests.first().map(|request| request.class.clone()).unwrap_or_default();
                    return Err(DeviceProblem::TooFew(class).into());
                }
                requests.push(alternatives);
            }
        }
        let mut search = Search {
            states: &mut self.states,
            claims,
            matched_values: claims.iter().map(|claim| vec![None; claim.matched_attributes.len()]).collect(),
            device_counts: vec![0; claims.len()],
            tries: 0,
            budget: &budget,
            failure: None,
        };
        if search.serve(&requests) {
            Ok(())
        } else {
            Err(search.failure.unwrap_or(DeviceProblem::NoCombination.into()))
        }
    }

    fn alternative<'s>(
        &self,
        claim_index: usize,
        request: &'s DeviceRequest,
        devices: &Devices,
        budget: &SearchBudget,
    ) -> Result<Alternative<'s>, SearchFailure> {
        let matcher = Matcher::new(request, devices, budget)?;
        // A request for all matching devices counts the taken ones too, and so cannot be served if there are any.
        let wants_all = request.count.is_none();
        let mut candidates = Vec::new();
        let mut matching = 0;
        for (index, DeviceState { device, is_taken }) in self.states.iter().enumerate() {
            if (!is_taken || wants_all) && matcher.matches(device)? {
                if let Some(field) = &device.unmodelled {
                    return Err(DeviceProblem::Unmodelled(field.clone()).into());
                }
                matching += 1;
                if !is_taken {
                    candidates.push(index);
                }
            }
        }
        if wants_all && !self.is_complete {
            return Err(DeviceProblem::TooFew(request.class.clone()).into());
        }
        let count = request.count.map_or(matching.max(1), |count| count as usize);
        Ok(Alternative { claim_index, constraints: &request.constraints, count, candidates })
    }
}

struct Search<'s, 'a> {
    states: &'s mut [DeviceState<'a>],
    claims: &'s [&'s ClaimSpec],
    /// For each claim and each of its `matchAttribute` constraints, the value that the devices taken so far have.
    matched_values: Vec<Vec<Option<&'a Attribute>>>,
    /// For each claim, how many devices the alternatives being tried take.
    device_counts: Vec<usize>,
    tries: u32,
    budget: &'s SearchBudget<'s>,
    /// Why the search was given up before it had tried everything.
    failure: Option<SearchFailure>,
}

impl Search<'_, '_> {
    /// Serves each request by one of its alternatives. It leaves everything as it was unless it succeeds.
    fn serve(&mut self, requests: &[Vec<Alternative>]) -> bool {
        let Some((alternatives, later)) = requests.split_first() else { return true };
        alternatives.iter().any(|alternative| {
            self.device_counts[alternative.claim_index] += alternative.count;
            let found = self.device_counts[alternative.claim_index] <= MAX_DEVICES_PER_CLAIM
                && self.pick(alternative, alternative.count, &alternative.candidates, later);
            self.device_counts[alternative.claim_index] -= alternative.count;
            found
        })
    }

    /// Takes `needed` more of the candidates for this alternative, and then serves the later requests.
    fn pick(
        &mut self,
        alternative: &Alternative,
        needed: usize,
        candidates: &[usize],
        later: &[Vec<Alternative>],
    ) -> bool {
        if needed == 0 {
            return self.serve(later);
        }
        if !self.may_go_on(4 + candidates.len() / 8) {
            return false;
        }
        let free = Vec::from_iter(candidates.iter().copied().filter(|index| !self.states[*index].is_taken));
        // Devices are picked in order, so enough must be left after the first.
        let possible_firsts = (free.len() + 1).saturating_sub(needed);
        for (position, &device_index) in free.iter().enumerate().take(possible_firsts) {
            self.tries += 1;
            if !self.may_go_on(4 + 8 * alternative.constraints.len()) {
                return false;
            }
            let values_before = self.matched_values[alternative.claim_index].clone();
            self.states[device_index].is_taken = true;
            if self.match_attributes(alternative, device_index)
                && self.pick(alternative, needed - 1, &free[position + 1..], later)
            {
                return true;
            }
            self.states[device_index].is_taken = false;
            self.matched_values[alternative.claim_index] = values_before;
        }
        false
    }

    /// Spends the steps, and returns whether the search is still within its limits.
    fn may_go_on(&mut self, steps: usize) -> bool {
        if self.failure.is_some() {
            return false;
        }
        if let Err(failure) = self.budget.spend(steps) {
            self.failure = Some(failure);
        } else if self.tries > MAX_TRIES {
            self.failure = Some(DeviceProblem::Unmodelled("a choice of devices this wide".into()).into());
        }
        self.failure.is_none()
    }

    /// Whether the device satisfies the alternative's constraints. The first device under a constraint sets its value.
    fn match_attributes(&mut self, alternative: &Alternative, device_index: usize) -> bool {
        let device = self.states[device_index].device;
        let names = &self.claims[alternative.claim_index].matched_attributes;
        let values = &mut self.matched_values[alternative.claim_index];
        alternative.constraints.iter().all(|&constraint| {
            device.attribute(&names[constraint]).is_some_and(|value| *values[constraint].get_or_insert(value) == value)
        })
    }
}
