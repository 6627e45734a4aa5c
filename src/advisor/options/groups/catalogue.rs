//! The instance types that could take the place of a pool's, each as the node that it would be there.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use tideline_cloudprovider::TRAIT_PREFIX;
use tideline_cloudprovider::{CapacityType, Machine};
use tideline_core::model::{Name, Needs, Node, Resources};
use tideline_core::planner::TypeOffer;
use tideline_machines::{InstanceType, traits};
use tideline_simulator::{Group, new_node_of};

use super::Pool;
use crate::options::Context;

/// The general purpose, compute and memory families, whose generations are numbered alike.
const MAIN_CATEGORIES: [&str; 3] = ["c", "m", "r"];
/// The first generation of those that is built on Nitro.
const OLDEST_GENERATION: u32 = 5;
/// The loss of a larger node takes too much with it, so none is proposed unless the pool has such nodes.
const MAX_VCPUS: u32 = 64;
/// A smaller node has addresses for hardly more pods than its DaemonSets have.
const MIN_VCPUS: u32 = 2;

/// A kind of node, with what it has for applications and what it costs.
#[derive(Clone)]
pub(super) struct Offer {
    pub instance_type: Name,
    pub node: Node,
    pub room: Resources,
    pub price: f64,
}

/// What the built-in table and the name say of a type.
struct Facts {
    hardware: InstanceType,
    family: String,
    category: String,
    generation: u32,
    /// The model of its GPUs or other accelerators, or empty.
    device: String,
    /// It is bare metal, or cannot use all of its CPU all the time.
    is_special: bool,
}

static TYPES: LazyLock<BTreeMap<&str, Facts>> =
    LazyLock::new(|| InstanceType::built_in_names().filter_map(|name| Some((name, Facts::of(name)?))).collect());

impl Facts {
    fn of(name: &str) -> Option<Self> {
        let labels = BTreeMap::from_iter(traits(&Machine { instance_type: name.into(), ..Machine::default() }));
        let label = |name: &str| labels.get(&format!("{TRAIT_PREFIX}{name}")).cloned().unwrap_or_default();
        let has_devices = !(label("gpu-count") + &label("accelerator-count")).is_empty();
        let model = label("gpu-name") + &label("accelerator-name");
        Some(Self {
            hardware: InstanceType::built_in(name)?,
            generation: label("generation").parse().unwrap_or(0),
            // A model that is not known is taken to be found in no other family. A fraction of a GPU is not a whole one.
            device: if has_devices && (model.is_empty() || label("family").ends_with('f')) {
                label("family")
            } else {
                model
            },
            is_special: name.contains("metal") || label("capability-flex") == "true" || label("category") == "t",
            family: label("family"),
            category: label("category"),
        })
    }

    /// Whether the type is at least as good as `old` in all that requests do not show.
    fn can_replace(&self, old: &Self) -> bool {
        let is_main = |facts: &Self| MAIN_CATEGORIES.contains(&facts.category.as_str());
        let is_as_modern = match (is_main(self), is_main(old)) {
            (true, true) => self.generation >= old.generation.max(OLDEST_GENERATION),
            (true, false) => self.generation >= OLDEST_GENERATION,
            (false, _) => self.category == "x" && self.generation >= 2 && old.generation <= 6,
        };
        let keeps_local_disks = old.hardware.instance_store_gb == 0 || self.hardware.instance_store_gb > 0;
        let is_alike = self.family == old.family || !self.device.is_empty() || (is_as_modern && keeps_local_disks);
        !self.is_special && self.device == old.device && is_alike
    }
}

impl Offer {
    /// Describes the first machine of a group. The DaemonSets of `old_node` count too, as they would have to follow.
    pub fn of(group: &Group, old_node: &Node, context: Context) -> Option<Self> {
        let machine = &group.template.machines[0];
        let node = new_node_of(group, machine);
        let mut room = node.allocatable.clone();
        room.subtract(&context.model.workloads.daemons_on(&[&node, old_node]));
        let price = context.inventory.review.planner.price_of_type(TypeOffer {
            instance_type: &machine.instance_type,
            capacity_type: CapacityType::OnDemand,
            zone: &group.template.zones[0].name,
            group: &group.name,
            template: Some(&group.template),
        })?;
        Some(Self { instance_type: Name::new(&machine.instance_type), node, room, price })
    }

    /// Whether an empty node of this kind could run such a pod.
    pub fn takes(&self, needs: &Needs) -> bool {
        self.room.holds(&needs.requests)
            && needs.rules.selects(&self.node)
            && needs.rules.untolerated(&self.node).is_none()
    }
}

pub(super) fn known_name(instance_type: &str) -> Option<&'static str> {
    TYPES.get_key_value(instance_type).map(|(name, _)| *name)
}

pub(super) fn device_of(instance_type: &str) -> &'static str {
    TYPES.get(instance_type).map_or("", |facts| &facts.device)
}

/// Returns the cheapest type of each size that could replace the pool's.
pub(super) fn offers(pool: &Pool, is_arm: bool) -> Vec<Offer> {
    let in_use = pool.groups.iter().filter_map(|(_, offer)| TYPES.get(offer.instance_type.as_str()));
    let max_vcpus = in_use.map(|facts| facts.hardware.vcpus).fold(MAX_VCPUS, u32::max);
    let mut by_size = BTreeMap::<_, Offer>::new();
    for offer in
        replacements(pool, |hardware| hardware.arm == is_arm && (MIN_VCPUS..=max_vcpus).contains(&hardware.vcpus))
    {
        let hardware = TYPES[offer.instance_type.as_str()].hardware;
        let size = (hardware.vcpus, hardware.memory_mib, offer.node.allocatable.gpus().map(|(_, count)| count));
        if by_size.get(&size).is_none_or(|other| offer.price < other.price) {
            by_size.insert(size, offer);
        }
    }
    by_size.into_values().collect()
}

/// Returns the offer that has the CPU and the memory of the pool's first type, if it costs less.
pub(super) fn cheaper_of_the_same_size<'o>(pool: &Pool, offers: &'o [Offer]) -> Option<&'o Offer> {
    let old = &pool.groups[0].1;
    let size =
        |offer: &Offer| TYPES.get(offer.instance_type.as_str()).map(|it| (it.hardware.vcpus, it.hardware.memory_mib));
    offers.iter().find(|offer| size(offer) == size(old) && offer.price < old.price)
}

/// Returns every type that has the CPU and the memory of this one. There is none for a type with accelerators.
pub(super) fn of_the_size_of(model: &Offer, pool: &Pool) -> Vec<Offer> {
    let Some(main) = TYPES.get(model.instance_type.as_str()).filter(|facts| facts.device.is_empty()) else {
        return Vec::new();
    };
    let size = |hardware: &InstanceType| (hardware.arm, hardware.vcpus, hardware.memory_mib);
    replacements(pool, |hardware| size(hardware) == size(&main.hardware))
}

fn replacements(pool: &Pool, is_wanted: impl Fn(&InstanceType) -> bool) -> Vec<Offer> {
    let (group, old) = &pool.groups[0];
    let Some(old_facts) = TYPES.get(old.instance_type.as_str()) else { return Vec::new() };
    let able = TYPES.iter().filter(|(_, facts)| is_wanted(&facts.hardware) && facts.can_replace(old_facts));
    able.filter_map(|(name, _)| Offer::of(&group.retyped(&[name]).ok()?, &old.node, pool.context)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_replaces_another_only_if_nothing_but_its_size_is_worse() {
        for (old, new, expected) in [
            ("m6i.large", "c6a.4xlarge", true),
            ("m6i.large", "r7g.large", true),
            ("t3.large", "m5a.large", true),
            ("m6i.large", "m5a.large", false),
            ("m6i.large", "t3a.large", false),
            ("m6i.large", "m7i-flex.large", false),
            ("m6i.large", "m6a.metal", false),
            ("m6id.large", "m6a.large", false),
            ("m6i.large", "g5.xlarge", false),
            ("g5.12xlarge", "g5.xlarge", true),
            ("g5.xlarge", "g4dn.xlarge", false),
            ("g6.xlarge", "g6f.xlarge", false),
        ] {
            assert_eq!(TYPES[new].can_replace(&TYPES[old]), expected, "{old} by {new}");
        }
    }
}
