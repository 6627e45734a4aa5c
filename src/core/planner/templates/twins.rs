//! What the nodes of one group show about another group's nodes of the same instance type.
//!
//! Two groups are twins for a type if the same CPU, memory and pod limit are predicted for both. Whatever the
//! prediction missed in one, such as the kernel's share of memory or prefix delegation, it has most likely missed in
//! the other. Disks, labels, taints and accelerators are each group's own choice, and are not carried over.

use tideline_cloudprovider::Machine;

use super::machines::keep_lowest;
use crate::model::{HashMap, Name, Resources, VolumeLimits, keys};
use crate::planner::groups::Group;

/// The resources that are carried over. The last follows from the instance type and from a setting of the whole
/// cluster's CNI.
const SHARED_RESOURCES: [&str; 4] = ["cpu", "memory", "pods", "vpc.amazonaws.com/pod-eni"];

/// What nodes have shown across all groups, by what was predicted for them.
#[derive(Default)]
pub(super) struct Twins(HashMap<Prediction, TwinSize>);

#[derive(PartialEq, Eq, Hash)]
struct Prediction {
    instance_type: Name,
    is_windows: bool,
    allocatable: Resources,
}

/// The least that any of the twins has shown.
pub(super) struct TwinSize {
    pub allocatable: Resources,
    pub volume_limits: VolumeLimits,
}

impl Twins {
    pub fn among(groups: &[Group]) -> Self {
        let mut twins = Self::default();
        for learned in groups.iter().filter_map(|group| group.learned.as_ref()) {
            let os = learned.labels.get(keys::OS).map(Name::as_str);
            // Huge pages that nobody declared come off the memory of that group alone.
            let sizes =
                learned.sizes.iter().filter(|(_, size)| huge_pages(&size.allocatable) == huge_pages(&size.predicted));
            for (instance_type, size) in sizes {
                let allocatable = shared(&size.allocatable);
                let shown = twins.0.entry(Prediction::new(instance_type, os, &size.predicted)).or_insert_with(|| {
                    TwinSize { allocatable: allocatable.clone(), volume_limits: VolumeLimits::new() }
                });
                shown.allocatable = shown.allocatable.least(&allocatable);
                keep_lowest(&mut shown.volume_limits, size.volume_limits.clone());
            }
        }
        twins
    }

    pub fn of(&self, machine: &Machine) -> Option<&TwinSize> {
        let os = machine.labels.get(keys::OS).map(String::as_str);
        self.0.get(&Prediction::new(&machine.instance_type, os, &Resources::from(&machine.allocatable)))
    }
}

impl Prediction {
    fn new(instance_type: &str, os: Option<&str>, allocatable: &Resources) -> Self {
        Self {
            instance_type: instance_type.into(),
            is_windows: os == Some("windows"),
            allocatable: shared(allocatable),
        }
    }
}

fn shared(resources: &Resources) -> Resources {
    SHARED_RESOURCES.into_iter().map(|name| (name, resources.get(name))).collect()
}

fn huge_pages(resources: &Resources) -> Resources {
    resources.extended().filter(|(name, _)| name.starts_with("hugepages-")).collect()
}
