//! Splits one node's price into CPU, memory and GPUs, and charges its pods.

use std::ops::{AddAssign, Mul, Sub};

use tideline_core::model::{HashMap, Key, Kind, Node, Pod, Resources};

use crate::inventory::{Inventory, Machine};
use crate::prometheus::PodUsage;

const GIB: f64 = (1u64 << 30) as f64;
/// OpenCost's default prices on AWS for a core, a GiB and a GPU. A node's price is split in their ratios.
const DEFAULT_PRICES: PerResource = PerResource([0.031_611, 0.004_237, 0.95]);

/// A figure for each of CPU, memory and GPUs: cores, GiB and a count, or else money.
#[derive(Clone, Copy, Default)]
pub(super) struct PerResource(pub [f64; 3]);

/// A node's hourly price, and who pays for what. Every amount is money.
pub(super) struct NodeCost<'c> {
    pub capacity: PerResource,
    pub allocatable: PerResource,
    pub charges: Vec<Charge<'c>>,
    /// This is `None` for an instance that has no node.
    pub node: Option<&'c Node>,
}

pub(super) struct Charge<'c> {
    pub pod: &'c Pod,
    pub cost: PerResource,
    /// The part that pays for what the pod requests and does not use.
    pub unused: f64,
}

impl PerResource {
    fn of(resources: &Resources) -> Self {
        let gpus = resources.gpus().map_or(0, |(_, count)| count);
        Self([resources.cpu as f64 / 1000.0, resources.memory as f64 / GIB, gpus as f64].map(|amount| amount.max(0.0)))
    }

    pub fn sum(self) -> f64 {
        self.0.iter().sum()
    }

    pub fn combine(self, other: Self, operation: impl Fn(f64, f64) -> f64) -> Self {
        Self([0, 1, 2].map(|index| operation(self.0[index], other.0[index])))
    }
}

impl AddAssign for PerResource {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, |ours, theirs| ours + theirs);
    }
}

impl Sub for PerResource {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, |ours, theirs| ours - theirs)
    }
}

impl Mul for PerResource {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        self.combine(other, |ours, theirs| ours * theirs)
    }
}

impl<'c> NodeCost<'c> {
    /// Returns `None` if the machine has no price.
    pub fn of(machine: &Machine, inventory: &'c Inventory, usage: Option<&HashMap<Key, PodUsage>>) -> Option<Self> {
        let price = machine.price_per_hour?;
        let cluster = inventory.cluster();
        let node = machine.node.and_then(|id| cluster.slots()[id].node.as_deref());
        let allocatable = node.map(|node| PerResource::of(&node.allocatable)).unwrap_or_default();
        let capacity =
            node.map(|node| PerResource::of(&node.capacity)).unwrap_or_default().combine(allocatable, f64::max);
        let weight = (capacity * DEFAULT_PRICES).sum();
        let Some(id) = machine.node.filter(|_| weight > 0.0) else {
            // Nothing says what the machine has, so its whole price is put under CPU.
            let whole = PerResource([price, 0.0, 0.0]);
            return Some(Self { capacity: whole, allocatable: whole, charges: Vec::new(), node: None });
        };
        let unit_prices = PerResource(DEFAULT_PRICES.0.map(|default| default * price / weight));

        let mut pods = Vec::from_iter(cluster.pods_on(id).filter(|pod| !cannot_pull_its_image(pod, inventory)));
        pods.sort_unstable_by_key(|pod| (pod.namespace(), &pod.name));
        let charge = |pod: &'c Pod| {
            let requested = PerResource::of(&pod.needs.requests);
            let used = usage.and_then(|usage| usage.get(&pod.key()));
            let used =
                used.map_or(requested, |used| PerResource([used.cpu / 1000.0, used.memory / GIB, requested.0[2]]));
            let charged = requested.combine(used, f64::max);
            Charge { pod, cost: charged * unit_prices, unused: ((charged - used) * unit_prices).sum() }
        };
        let charges = pods.into_iter().map(charge).collect();
        let mut cost = Self { capacity: capacity * unit_prices, allocatable: allocatable * unit_prices, charges, node };
        cost.limit_charges_to_the_price();
        Some(cost)
    }

    pub fn charged(&self, counts: impl Fn(&Pod) -> bool) -> PerResource {
        let mut sum = PerResource::default();
        self.charges.iter().filter(|charge| counts(charge.pod)).for_each(|charge| sum += charge.cost);
        sum
    }

    /// The part of the price that no pod is charged with.
    pub fn idle(&self) -> PerResource {
        self.capacity - self.charged(|_| true)
    }

    /// Some pods may burst while others hold unused requests, and together they would be charged for more than there is.
    fn limit_charges_to_the_price(&mut self) {
        let share = |charged: f64, capacity: f64| if charged > capacity { capacity / charged } else { 1.0 };
        let shares = self.charged(|_| true).combine(self.capacity, share);
        for charge in &mut self.charges {
            charge.cost = charge.cost * shares;
            charge.unused = charge.unused.min(charge.cost.sum());
        }
    }
}

/// OpenCost does not charge such a pod.
fn cannot_pull_its_image(pod: &Pod, inventory: &Inventory) -> bool {
    let json = inventory.capture.objects.get(&(Kind::Pod, pod.key()));
    json.is_some_and(|json| json.get().contains(r#""waiting":{"reason":"ImagePullBackOff"}"#))
}
