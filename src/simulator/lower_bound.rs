//! The least that a run's pods could have cost on its groups, whatever the autoscaler.
//!
//! For each interval, this is the cheapest mix of nodes that has room for what the pods requested on average. Nodes may
//! be bought in fractions, come at once and take any pod, so no real autoscaler reaches the bound.

use microlp::{ComparisonOp, OptimizationDirection, Problem};
use tideline_cloudprovider::{CapacityType, Machine};
use tideline_core::model::{Node, Resources, Time, in_hours};

use crate::clock::START;
use crate::cloud::ScalingGroup;
use crate::kube::{Kube, new_node_of};
use crate::ledger::ResourceHours;
use crate::scenario::Prices;
use crate::world::World;

/// The bound from the start of a run up to the last call of [`Self::extend_to_now`].
pub struct LowerBound {
    groups: Vec<GroupOffer>,
    until: Time,
    usage: ResourceHours,
    /// This is `None` once some interval has had no bound, such as when no priced type offers a requested resource.
    cost: Option<f64>,
}

/// The nodes that one group can provide.
struct GroupOffer {
    /// The group's minimum, in capacity units.
    min: u32,
    nodes: Vec<NodeOffer>,
}

struct NodeOffer {
    node: Node,
    weight: u32,
    price: f64,
}

impl GroupOffer {
    fn of(group: &ScalingGroup, prices: &Prices) -> Self {
        let spec = &group.spec;
        let offer = |machine: &Machine| {
            let price = |capacity_type| prices.of(&machine.instance_type, capacity_type);
            // AWS rounds in favour of on-demand, so no more than this share is Spot.
            let spot_share = f64::from(spec.spot.percent) / 100.0;
            let on_demand = if spot_share < 1.0 { price(CapacityType::OnDemand)? } else { 0.0 };
            let blended = on_demand * (1.0 - spot_share) + price(CapacityType::Spot)? * spot_share;
            Some(NodeOffer { node: new_node_of(spec, machine), weight: machine.weight, price: blended })
        };
        let machines = spec.template.machines.iter().filter(|_| spec.max > 0);
        Self { min: spec.min, nodes: machines.filter_map(offer).collect() }
    }
}

impl LowerBound {
    pub fn new(world: &World) -> Self {
        let groups = world.cloud.groups.values().map(|group| GroupOffer::of(group, &world.cloud.prices));
        Self { groups: groups.collect(), until: START, usage: ResourceHours::new(), cost: Some(0.0) }
    }

    /// Adds the time since the last call, and returns the bound since the start.
    pub fn extend_to_now(&mut self, kube: &Kube) -> Option<f64> {
        let hours = in_hours(kube.now - self.until);
        if hours > 0.0
            && let Some(so_far) = self.cost
        {
            let usage = kube.billed_usage();
            let average = |name| (usage[name] - self.usage.get(name).unwrap_or(&0.0)) / hours;
            let demand = Vec::from_iter(usage.keys().map(|name| (name.as_str(), average(name))));
            self.cost = self.cheapest_mix(&demand, kube).map(|per_hour| so_far + per_hour * hours);
            self.usage = usage;
            self.until = kube.now;
        }
        self.cost
    }

    /// Returns the lowest hourly price of nodes that meet the groups' minima and have room for the demand.
    fn cheapest_mix(&self, demand: &[(&str, f64)], kube: &Kube) -> Option<f64> {
        /// A smaller demand is only the rounding error of subtracting two sums.
        const NEGLIGIBLE: f64 = 1e-3;
        let mut problem = Problem::new(OptimizationDirection::Minimize);
        let mut rooms = Vec::new();
        for group in &self.groups {
            let mut units = Vec::new();
            for offer in &group.nodes {
                let count = problem.add_var(offer.price, (0.0, f64::INFINITY));
                units.push((count, f64::from(offer.weight)));
                rooms.push((count, room_for_pods(&offer.node, kube)));
            }
            if group.min > 0 {
                problem.add_constraint(units, ComparisonOp::Ge, group.min.into());
            }
        }
        for (name, amount) in demand.iter().filter(|(_, amount)| *amount > NEGLIGIBLE) {
            // Bytes and GPUs differ by ten orders of magnitude, so each resource is counted in units of the largest node.
            let unit = rooms.iter().map(|(_, room)| room.get(name)).max().filter(|most| *most > 0)? as f64;
            let shares = rooms.iter().map(|(count, room)| (*count, room.get(name).max(0) as f64 / unit));
            problem.add_constraint(Vec::from_iter(shares), ComparisonOp::Ge, amount / unit);
        }
        Some(problem.solve().ok()?.into_solution().ok()?.objective())
    }
}

/// What the DaemonSets leave of a node.
fn room_for_pods(node: &Node, kube: &Kube) -> Resources {
    let mut room = node.allocatable.clone();
    for needs in kube.model.daemon_sets.values().map(|set| &set.pod.needs) {
        if needs.rules.selects(node) && needs.rules.untolerated(node).is_none() {
            room.subtract(&needs.requests);
        }
    }
    room
}
