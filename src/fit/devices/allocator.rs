//! The search for devices that serve all of a pod's claims together.

use super::selector;
use crate::fit::misfit::DeviceProblem;
use crate::model::{Attribute, ClaimSpec, Device, DeviceRequest, Devices, Key};

/// As many as a claim's status can list.
const MOST_IN_A_CLAIM: usize = 32;
/// Constraints can make the search exponential, for the scheduler too.
const MOST_STEPS: u32 = 50_000;

/// One node's devices.
pub(super) struct Bench<'a> {
    pub stock: Vec<Stock<'a>>,
    /// No pool is in the middle of being published.
    pub is_complete: bool,
}

pub(super) struct Stock<'a> {
    pub device: &'a Device,
    pub is_taken: bool,
}

/// One way to serve one request: so many of these positions in the stock.
struct Choice<'s> {
    claim: usize,
    constraints: &'s [usize],
    count: usize,
    among: Vec<usize>,
}

/// What keeps a claim from being simulated on any node.
pub(super) fn vet(spec: &ClaimSpec, devices: &Devices) -> Result<(), DeviceProblem> {
    spec.unmodelled.clone().map_or(Ok(()), |field| Err(DeviceProblem::Unmodelled(field)))?;
    for request in spec.requests.iter().flatten() {
        let suits = matcher(request, devices)?;
        for device in devices.slices.shared_devices() {
            if suits(device)? {
                return Err(DeviceProblem::Unmodelled("a device that several nodes can reach".into()));
            }
        }
    }
    Ok(())
}

fn matcher(
    request: &DeviceRequest,
    devices: &Devices,
) -> Result<impl Fn(&Device) -> Result<bool, DeviceProblem>, DeviceProblem> {
    let class = devices.classes.get(&Key::global(&request.class));
    let class = class.ok_or_else(|| DeviceProblem::Missing("deviceclass", request.class.clone()))?;
    Ok(|device: &Device| {
        let mut verdicts = class.0.iter().chain(&request.selectors).map(|it| selector::selects(it, device));
        verdicts.find(|verdict| *verdict != Ok(true)).unwrap_or(Ok(true)).map_err(DeviceProblem::SelectorFails)
    })
}

impl Bench<'_> {
    /// Takes the devices if all claims can be served, and none otherwise.
    pub fn allocate(&mut self, claims: &[&ClaimSpec], devices: &Devices) -> Result<(), DeviceProblem> {
        let mut requests = Vec::new();
        for (claim, alternatives) in
            claims.iter().enumerate().flat_map(|(at, it)| it.requests.iter().map(move |r| (at, r)))
        {
            let choices = alternatives.iter().map(|request| self.choice(claim, request, devices));
            let choices: Vec<_> = choices.collect::<Result<_, _>>()?;
            if choices.iter().all(|choice| choice.among.len() < choice.count) {
                return Err(DeviceProblem::TooFew(alternatives.first().map(|it| it.class.clone()).unwrap_or_default()));
            }
            requests.push(choices);
        }
        let agreed = claims.iter().map(|claim| vec![None; claim.matched_attributes.len()]).collect();
        let (counts, steps) = (vec![0; claims.len()], 0);
        let mut search = Search { stock: &mut self.stock, claims, agreed, counts, steps };
        match search.serve(&requests) {
            true => Ok(()),
            false if search.steps > MOST_STEPS => {
                Err(DeviceProblem::Unmodelled("a choice of devices this wide".into()))
            }
            false => Err(DeviceProblem::NoCombination),
        }
    }

    fn choice<'s>(
        &self,
        claim: usize,
        request: &'s DeviceRequest,
        devices: &Devices,
    ) -> Result<Choice<'s>, DeviceProblem> {
        let (suits, mut among, mut matching) = (matcher(request, devices)?, Vec::new(), 0);
        for (at, Stock { device, is_taken }) in self.stock.iter().enumerate() {
            if (!is_taken || request.count.is_none()) && suits(device)? {
                device.unmodelled.clone().map_or(Ok(()), |field| Err(DeviceProblem::Unmodelled(field)))?;
                matching += 1;
                among.extend((!is_taken).then_some(at));
            }
        }
        if request.count.is_none() && !self.is_complete {
            return Err(DeviceProblem::TooFew(request.class.clone()));
        }
        let count = request.count.map_or(matching.max(1), |count| count as usize);
        Ok(Choice { claim, constraints: &request.constraints, count, among })
    }
}

struct Search<'s, 'a> {
    stock: &'s mut [Stock<'a>],
    claims: &'s [&'s ClaimSpec],
    /// By claim and by constraint: the value that the devices taken so far have.
    agreed: Vec<Vec<Option<&'a Attribute>>>,
    /// By claim.
    counts: Vec<usize>,
    steps: u32,
}

impl Search<'_, '_> {
    /// Leaves everything as it was unless it succeeds.
    fn serve(&mut self, requests: &[Vec<Choice>]) -> bool {
        let Some((choices, later)) = requests.split_first() else { return true };
        choices.iter().any(|choice| {
            self.counts[choice.claim] += choice.count;
            let found =
                self.counts[choice.claim] <= MOST_IN_A_CLAIM && self.pick(choice, choice.count, &choice.among, later);
            self.counts[choice.claim] -= choice.count;
            found
        })
    }

    fn pick(&mut self, choice: &Choice, left: usize, among: &[usize], later: &[Vec<Choice>]) -> bool {
        if left == 0 {
            return self.serve(later);
        }
        let free = Vec::from_iter(among.iter().copied().filter(|at| !self.stock[*at].is_taken));
        for (nth, at) in free.iter().enumerate().take((free.len() + 1).saturating_sub(left)) {
            self.steps += 1;
            if self.steps > MOST_STEPS {
                return false;
            }
            let before = self.agreed[choice.claim].clone();
            self.stock[*at].is_taken = true;
            if self.agree_on(choice, *at) && self.pick(choice, left - 1, &free[nth + 1..], later) {
                return true;
            }
            (self.stock[*at].is_taken, self.agreed[choice.claim]) = (false, before);
        }
        false
    }

    fn agree_on(&mut self, choice: &Choice, at: usize) -> bool {
        choice.constraints.iter().all(|constraint| {
            let own = self.stock[at].device.attribute(&self.claims[choice.claim].matched_attributes[*constraint]);
            own.is_some_and(|own| *self.agreed[choice.claim][*constraint].get_or_insert(own) == own)
        })
    }
}
