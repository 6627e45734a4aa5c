//! The search for devices that serve all of a pod's claims together.

use std::cell::Cell;

use super::{SearchFailure, selector};
use crate::model::{Attribute, ClaimSpec, Device, DeviceRequest, Devices, Key};
use crate::scheduler::budget::Budget;
use crate::scheduler::filter_failure::DeviceProblem;

/// As many as a claim's status can list.
const MAX_DEVICES_PER_CLAIM: usize = 32;
/// Constraints can make the search exponential, for the scheduler too.
const MAX_TRIES: u32 = 50_000;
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

/// One way to serve one request: so many of these positions in the stock.
struct Alternative<'s> {
    claim: usize,
    constraints: &'s [usize],
    count: usize,
    among: Vec<usize>,
}

/// What keeps a claim from being simulated on any node.
pub(super) fn check_supported(spec: &ClaimSpec, devices: &Devices, budget: Budget) -> Result<(), SearchFailure> {
    spec.unmodelled.clone().map_or(Ok(()), |field| Err(DeviceProblem::Unmodelled(field)))?;
    let search_budget = SearchBudget::new(budget);
    for request in spec.requests.iter().flatten() {
        let suits = matcher(request, devices, &search_budget)?;
        for device in devices.slices.shared_devices() {
            if suits(device)? {
                return Err(DeviceProblem::Unmodelled("a device that several nodes can reach".into()).into());
            }
        }
    }
    Ok(())
}

/// The work of one search. An ordinary amount is free, so that no number of plain claims uses up a budget.
struct SearchBudget<'b> {
    budget: Budget<'b>,
    free_steps: Cell<u64>,
}

impl<'b> SearchBudget<'b> {
    fn new(budget: Budget<'b>) -> Self {
        Self { budget, free_steps: Cell::new(FREE_STEPS) }
    }

    fn spend(&self, steps: usize) -> Result<(), SearchFailure> {
        let free = self.free_steps.get().min(steps as u64);
        self.free_steps.set(self.free_steps.get() - free);
        self.budget.spend(steps as u64 - free);
        if steps as u64 > free && self.budget.is_spent() { Err(SearchFailure::OverBudget) } else { Ok(()) }
    }
}

fn matcher(
    request: &DeviceRequest,
    devices: &Devices,
    search_budget: &SearchBudget,
) -> Result<impl Fn(&Device) -> Result<bool, SearchFailure>, SearchFailure> {
    let class = devices.classes.get(&Key::global(&request.class));
    let class = class.ok_or_else(|| DeviceProblem::Missing("deviceclass", request.class.clone()))?;
    search_budget.spend(1 + request.selectors.iter().map(|selector| selector.len() / 64).sum::<usize>())?;
    Ok(|device: &Device| {
        search_budget.spend(1 + 4 * (class.0.len() + request.selectors.len()))?;
        let selectors = class.0.iter().chain(&request.selectors);
        let mut verdicts = selectors.map(|it| selector::selects(it, device, search_budget.budget));
        verdicts.find(|verdict| *verdict != Ok(true)).unwrap_or(Ok(true))
    })
}

impl NodeDevices<'_> {
    /// Takes the devices if all claims can be served, and none otherwise.
    pub fn allocate(&mut self, claims: &[&ClaimSpec], devices: &Devices, budget: Budget) -> Result<(), SearchFailure> {
        let (mut requests, search_budget) = (Vec::new(), SearchBudget::new(budget));
        for (claim, alternatives) in
            claims.iter().enumerate().flat_map(|(at, it)| it.requests.iter().map(move |r| (at, r)))
        {
            let choices = alternatives.iter().map(|request| self.choice(claim, request, devices, &search_budget));
            let choices: Vec<_> = choices.collect::<Result<_, _>>()?;
            if choices.iter().all(|choice| choice.among.len() < choice.count) {
                let class = alternatives.first().map(|it| it.class.clone()).unwrap_or_default();
                return Err(DeviceProblem::TooFew(class).into());
            }
            requests.push(choices);
        }
        let matched_values = claims.iter().map(|claim| vec![None; claim.matched_attributes.len()]).collect();
        let (counts, search_budget) = (vec![0; claims.len()], &search_budget);
        let mut search =
            Search { states: &mut self.states, claims, matched_values, counts, tries: 0, search_budget, failure: None };
        if search.serve(&requests) {
            Ok(())
        } else {
            Err(search.failure.unwrap_or(DeviceProblem::NoCombination.into()))
        }
    }

    fn choice<'s>(
        &self,
        claim: usize,
        request: &'s DeviceRequest,
        devices: &Devices,
        search_budget: &SearchBudget,
    ) -> Result<Alternative<'s>, SearchFailure> {
        let (suits, mut among, mut matching) = (matcher(request, devices, search_budget)?, Vec::new(), 0);
        for (at, DeviceState { device, is_taken }) in self.states.iter().enumerate() {
            if (!is_taken || request.count.is_none()) && suits(device)? {
                device.unmodelled.clone().map_or(Ok(()), |field| Err(DeviceProblem::Unmodelled(field)))?;
                matching += 1;
                among.extend((!is_taken).then_some(at));
            }
        }
        if request.count.is_none() && !self.is_complete {
            return Err(DeviceProblem::TooFew(request.class.clone()).into());
        }
        let count = request.count.map_or(matching.max(1), |count| count as usize);
        Ok(Alternative { claim, constraints: &request.constraints, count, among })
    }
}

struct Search<'s, 'a> {
    states: &'s mut [DeviceState<'a>],
    claims: &'s [&'s ClaimSpec],
    /// By claim and by constraint: the value that the devices taken so far have.
    matched_values: Vec<Vec<Option<&'a Attribute>>>,
    /// By claim.
    counts: Vec<usize>,
    tries: u32,
    search_budget: &'s SearchBudget<'s>,
    failure: Option<SearchFailure>,
}

impl Search<'_, '_> {
    /// Leaves everything as it was unless it succeeds.
    fn serve(&mut self, requests: &[Vec<Alternative>]) -> bool {
        let Some((choices, later)) = requests.split_first() else { return true };
        choices.iter().any(|choice| {
            self.counts[choice.claim] += choice.count;
            let found = self.counts[choice.claim] <= MAX_DEVICES_PER_CLAIM
                && self.pick(choice, choice.count, &choice.among, later);
            self.counts[choice.claim] -= choice.count;
            found
        })
    }

    fn pick(&mut self, choice: &Alternative, left: usize, among: &[usize], later: &[Vec<Alternative>]) -> bool {
        if left == 0 {
            return self.serve(later);
        }
        if !self.may_go_on(4 + among.len() / 8) {
            return false;
        }
        let free = Vec::from_iter(among.iter().copied().filter(|at| !self.states[*at].is_taken));
        for (nth, at) in free.iter().enumerate().take((free.len() + 1).saturating_sub(left)) {
            self.tries += 1;
            if !self.may_go_on(4 + 8 * choice.constraints.len()) {
                return false;
            }
            let before = self.matched_values[choice.claim].clone();
            self.states[*at].is_taken = true;
            if self.agree_on(choice, *at) && self.pick(choice, left - 1, &free[nth + 1..], later) {
                return true;
            }
            (self.states[*at].is_taken, self.matched_values[choice.claim]) = (false, before);
        }
        false
    }

    fn may_go_on(&mut self, steps: usize) -> bool {
        if self.failure.is_none() {
            let too_wide = || DeviceProblem::Unmodelled("a choice of devices this wide".into()).into();
            self.failure = self.search_budget.spend(steps).err().or_else(|| (self.tries > MAX_TRIES).then(too_wide));
        }
        self.failure.is_none()
    }

    fn agree_on(&mut self, choice: &Alternative, at: usize) -> bool {
        choice.constraints.iter().all(|constraint| {
            let own = self.states[at].device.attribute(&self.claims[choice.claim].matched_attributes[*constraint]);
            own.is_some_and(|own| *self.matched_values[choice.claim][*constraint].get_or_insert(own) == own)
        })
    }
}
