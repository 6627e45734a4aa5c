//! The sizes that a group's next node may have.

use std::sync::Arc;

use tideline_cloudprovider::{DeclaredDevices, GroupTemplate, Machine};

use super::Certainty;
use super::twins::Twins;
use crate::model::{Attribute, Device, DeviceId, Labels, Name, Resources, VolumeLimits, keys};
use crate::planner::groups::{Group, Learned, LearnedSize, fill_in};

/// A group selected by attributes can name hundreds of types. Beyond this many, only one that offers more is added.
const MAX_SPECULATIVE_SIZES: usize = 24;

/// The part of a [`Shape`](super::Shape) that follows from the instance type.
#[derive(Clone)]
pub(super) struct NodeSize {
    pub instance_type: Option<Name>,
    pub certainty: Certainty,
    pub weight: u32,
    pub labels: Labels,
    /// The label keys on which a sample node, being perhaps of another type, is no guide.
    pub overrides_learned: Vec<Name>,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub volume_limits: VolumeLimits,
    pub devices: Vec<Arc<Device>>,
}

/// Lists the sizes that a group's next node may have. What is certain comes first, then what is likely, then each type
/// of a mixed group, then the best case for types that the group's own nodes have not shown.
pub(super) fn possible_sizes(group: &Group, learned: Option<&Learned>, twins: &Twins) -> Vec<NodeSize> {
    let cloud = group.cloud.template.as_deref();
    let machines = cloud.map_or(&[][..], |cloud| &cloud.machines);
    let is_learned =
        |machine: &Machine| learned.is_some_and(|learned| learned.sizes.contains_key(machine.instance_type.as_str()));
    let mut by_type = Vec::new();
    let mut likely_memories = Vec::new();
    for machine in machines {
        let mut size = expected(machine, learned);
        let is_shown = is_learned(machine) || cloud.is_some_and(|cloud| size.follow_twins(machine, cloud, twins));
        let catalog = group.provider.catalog.filter(|_| !is_shown);
        likely_memories.push(catalog.map_or(size.allocatable.memory, |catalog| catalog.likely_memory(machine)));
        if size.devices.is_empty() {
            size.devices = group.details.devices.iter().flat_map(as_published).collect();
        }
        by_type.push(size);
    }
    if by_type.is_empty() {
        let declared = cloud.map(|cloud| Resources::from(&cloud.declared_resources)).unwrap_or_default();
        let learned_sizes = learned.iter().flat_map(|learned| &learned.sizes);
        by_type.extend(learned_sizes.map(|(instance_type, size)| as_seen(instance_type, size, &declared)));
    }
    let Some(certain) = certain_size(&by_type) else { return Vec::new() };
    for size in &mut by_type {
        size.overrides_learned.clone_from(&certain.overrides_learned);
    }

    let not_learned = machines.iter().zip(&by_type).filter(|(machine, _)| !is_learned(machine));
    let best_cases = Vec::from_iter(not_learned.map(|(machine, size)| best_case(machine, size)));
    let likely = likely_memories.into_iter().min().and_then(|memory| likely_size(&certain, memory));
    let mut sizes = vec![certain];
    sizes.extend(likely);
    if by_type.len() > 1 {
        add_speculative(&mut sizes, by_type);
    }
    add_speculative(&mut sizes, best_cases);
    sizes
}

/// The devices as their driver is expected to publish them.
fn as_published(declared: &DeclaredDevices) -> impl Iterator<Item = Arc<Device>> {
    let DeclaredDevices { driver, device_type, count, .. } = declared;
    (0..*count).map(move |index| {
        let id =
            DeviceId { driver: driver.into(), pool: Name::default(), name: format!("{device_type}-{index}").into() };
        let attributes = [("type".into(), Attribute::String(device_type.into()))].into();
        Arc::new(Device { id, attributes, ..Device::default() })
    })
}

/// What a node has, whichever of these types it is.
fn certain_size(by_type: &[NodeSize]) -> Option<NodeSize> {
    let mut certain = by_type.iter().cloned().reduce(common_to)?;
    certain.certainty = Certainty::Certain;
    let varying =
        by_type.iter().flat_map(|size| size.labels.iter()).filter(|(key, _)| certain.labels.get(key).is_none());
    certain.overrides_learned.extend(varying.map(|(key, _)| key.clone()));
    certain.overrides_learned.sort_unstable();
    certain.overrides_learned.dedup();
    Some(certain)
}

/// The certain size with the `memory` that it likely has, if that is more.
fn likely_size(certain: &NodeSize, memory: i64) -> Option<NodeSize> {
    if memory <= certain.allocatable.memory {
        return None;
    }
    let mut likely = NodeSize { instance_type: None, certainty: Certainty::Likely, ..certain.clone() };
    likely.allocatable.memory = memory;
    Some(likely)
}

fn best_case(machine: &Machine, expected: &NodeSize) -> NodeSize {
    NodeSize {
        instance_type: None,
        certainty: Certainty::BestCase,
        allocatable: most_of(&expected.allocatable, &(&machine.allocatable_ceiling).into()),
        ..expected.clone()
    }
}

fn add_speculative(sizes: &mut Vec<NodeSize>, candidates: Vec<NodeSize>) {
    let start = sizes.len();
    for candidate in candidates {
        let added = &sizes[start..];
        let is_covered = || added.iter().any(|size| size.allocatable.holds(&candidate.allocatable));
        if added.len() < MAX_SPECULATIVE_SIZES || !is_covered() {
            sizes.push(candidate);
        }
    }
}

impl NodeSize {
    /// Corrects the prediction by what twin groups have shown, and returns whether there are any. What the operator
    /// declared stands.
    fn follow_twins(&mut self, machine: &Machine, cloud: &GroupTemplate, twins: &Twins) -> bool {
        let Some(shown) = twins.of(machine) else { return false };
        for (name, amount) in shown.allocatable.iter() {
            if !cloud.declared_resources.contains_key(name.as_str()) {
                self.allocatable.set(&name, amount);
                self.capacity.set(&name, amount.max(self.capacity.get(&name)));
            }
        }
        // The prediction knows the group's own volumes, which take attachments.
        keep_lowest(&mut self.volume_limits, shown.volume_limits.clone());
        true
    }
}

/// The cloud's prediction for one type, corrected by the group's own nodes.
fn expected(machine: &Machine, learned: Option<&Learned>) -> NodeSize {
    let mut expected = NodeSize {
        instance_type: Some(Name::new(&machine.instance_type)),
        certainty: Certainty::OneType,
        weight: machine.weight.max(1),
        labels: machine.labels.iter().collect(),
        overrides_learned: Vec::new(),
        capacity: (&machine.capacity).into(),
        allocatable: (&machine.allocatable).into(),
        volume_limits: machine.volume_limits.iter().map(|(driver, limit)| (Name::new(driver), *limit)).collect(),
        devices: Vec::new(),
    };
    let Some(learned) = learned else { return expected };
    match learned.sizes.get(machine.instance_type.as_str()) {
        Some(size) => {
            let seen = as_seen(&Name::default(), size, &expected.allocatable.extended().collect());
            expected.capacity = seen.capacity;
            expected.allocatable = seen.allocatable;
            expected.devices = seen.devices;
            expected.volume_limits.extend(seen.volume_limits);
        }
        None => {
            expected.overrides_learned = expected.labels.iter().map(|(key, _)| key.clone()).collect();
            // A pod limit that the prediction missed for one type is the kubelet's setting for all.
            if let Some(sibling) = learned.sizes.values().find(|size| size.allocatable.pods != size.predicted.pods) {
                expected.allocatable.pods = sibling.allocatable.pods;
            }
        }
    }
    expected
}

/// The size that a sample has shown, with those of the `declared` resources that are still expected of it.
fn as_seen(instance_type: &Name, size: &LearnedSize, declared: &Resources) -> NodeSize {
    let still_expected = size.still_expected(declared);
    let mut capacity = size.capacity.clone();
    let mut allocatable = size.allocatable.clone();
    fill_in(&mut capacity, &still_expected);
    fill_in(&mut allocatable, &still_expected);
    let type_keys = [keys::INSTANCE_TYPE, keys::BETA_INSTANCE_TYPE].into_iter().filter(|_| !instance_type.is_empty());
    NodeSize {
        instance_type: Some(instance_type.clone()),
        certainty: Certainty::OneType,
        weight: 1,
        labels: type_keys.map(|key| (key, instance_type)).collect(),
        overrides_learned: Vec::new(),
        capacity,
        allocatable,
        volume_limits: size.volume_limits.clone(),
        devices: size.devices.clone(),
    }
}

fn most_of(a: &Resources, b: &Resources) -> Resources {
    a.iter().chain(b.iter()).map(|(name, _)| (name.clone(), a.get(&name).max(b.get(&name)))).collect()
}

/// Merges `others` into `limits`, keeping each driver's lower limit.
pub(super) fn keep_lowest(limits: &mut VolumeLimits, others: VolumeLimits) {
    for (driver, limit) in others {
        limits.entry(driver).and_modify(|known| *known = limit.min(*known)).or_insert(limit);
    }
}

fn common_to(mut a: NodeSize, b: NodeSize) -> NodeSize {
    keep_lowest(&mut a.volume_limits, b.volume_limits);
    a.overrides_learned.extend(b.overrides_learned);
    NodeSize {
        instance_type: None,
        weight: a.weight.min(b.weight),
        labels: a.labels.filtered(|key, value| b.labels.get(key) == Some(value)),
        capacity: a.capacity.least(&b.capacity),
        allocatable: a.allocatable.least(&b.allocatable),
        // Two types seldom have the same devices, so a pod that claims any needs a speculative scale-up.
        devices: Vec::new(),
        ..a
    }
}
