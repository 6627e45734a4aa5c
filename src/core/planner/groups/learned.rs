//! What a group's real nodes have shown about its next one.
//!
//! `templates` does the learning, and builds template nodes from it. The census uses it to tell when a new node is
//! complete. All of it is part of the saved state.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tideline_cloudprovider::{GroupTemplate, Machine};

use super::Group;
use crate::model::{Device, Features, Labels, Name, Resources, Taint, Time, VolumeLimits, is_accelerator, keys};

/// The saved state is bounded, and an agent may write any number of labels.
const MAX_LABEL_CHANGES: usize = 32;

/// What has been learned from a group's *samples*, which are its newest healthy nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::planner) struct Learned {
    /// The revision of the cloud's template that this holds for. The next two fields are what that revision declared.
    pub revision: String,
    pub declared_labels: Labels,
    pub declared_taints: Vec<Taint>,
    /// Nodes older than this were launched from an earlier revision.
    pub revised_at: Time,
    /// When the group last had a sample.
    pub seen_at: Time,
    /// The zone of the node that the values in `labels` are from.
    pub zone: Name,
    pub labels: Labels,
    /// The keys that each node has with a value of its own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub per_node_labels: Vec<Name>,
    #[serde(skip_serializing_if = "LabelChanges::is_empty")]
    pub label_changes: LabelChanges,
    /// The newest sample. While it stays the same, a difference in the labels is a change to running nodes.
    pub newest_node: Name,
    /// A node was watched from its launch. Otherwise the nodes may have got their labels and taints at any time.
    pub saw_launch: bool,
    pub taints: Vec<Taint>,
    /// The features that the newest node declares. State that an earlier release saved does not say.
    pub features: Option<Features>,
    /// The key is the instance type.
    pub sizes: BTreeMap<Name, LearnedSize>,
    /// The resources that static pods take.
    pub reserved: Resources,
    /// The storage classes for which each node publishes capacity of its own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub local_storage: Vec<Name>,
}

/// Identifies all that learning reads, so that it need not be repeated while nothing changes.
#[derive(Clone)]
pub(in crate::planner) struct LearningInput {
    pub template: Option<Arc<GroupTemplate>>,
    /// A hash of the cluster's revision, and of the samples with their instances.
    pub samples: u64,
}

impl PartialEq for LearningInput {
    fn eq(&self, other: &Self) -> bool {
        self.samples == other.samples
            && self.template.as_ref().map(Arc::as_ptr) == other.template.as_ref().map(Arc::as_ptr)
    }
}

/// What a node of one instance type has been seen to offer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::planner) struct LearnedSize {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub volume_limits: VolumeLimits,
    /// The devices that it publishes for Dynamic Resource Allocation.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<Arc<Device>>,
    /// What the cloud predicted for the type. If that changes, so has the node.
    pub predicted: Resources,
}

impl LearnedSize {
    /// Returns those of the `declared` resources that a new node is expected to have even if the sample lacks them.
    ///
    /// Otherwise one broken device plugin would close the group for good. But a sample that offers its accelerators in
    /// another form has shown that its plugin works.
    pub fn still_expected(&self, declared: &Resources) -> Resources {
        let offers_accelerators = self.allocatable.possible_accelerators().next().is_some()
            || self.devices.iter().any(|device| keys::is_accelerator_driver(&device.id.driver));
        declared.iter().filter(|(name, _)| !(offers_accelerators && is_accelerator(name))).collect()
    }

    fn expected_allocatable(&self, declared: &Resources) -> Resources {
        let mut allocatable = self.allocatable.clone();
        fill_in(&mut allocatable, &self.still_expected(declared));
        allocatable
    }
}

/// Gives each resource that `present` lacks its `expected` amount.
pub(in crate::planner) fn fill_in(present: &mut Resources, expected: &Resources) {
    for (name, amount) in expected.iter() {
        if present.get(&name) == 0 {
            present.set(&name, amount);
        }
    }
}

impl Group {
    /// What has been learned of the group's nodes of this type.
    fn learned_size(&self, instance_type: &str) -> Option<&LearnedSize> {
        self.learned.as_ref()?.sizes.get(instance_type)
    }

    /// Returns resources whose extended ones a new node of this type should come to report. For a type that the cloud's
    /// template does not name, they are those that all the group's types have.
    pub fn awaited_resources(&self, instance_type: &str) -> Resources {
        let template = self.cloud.template.as_deref();
        let machines = template.map_or(&[][..], |template| &template.machines);
        let of_machine = |machine: &Machine| {
            let predicted = Resources::from(&machine.allocatable);
            match self.learned_size(&machine.instance_type) {
                Some(size) => size.expected_allocatable(&predicted.extended().collect()),
                None => predicted,
            }
        };
        if let Some(machine) = machines.iter().find(|machine| machine.instance_type == instance_type) {
            return of_machine(machine);
        }
        let common = if machines.is_empty() {
            let declared = template.map(|template| Resources::from(&template.declared_resources)).unwrap_or_default();
            let sizes = self.learned.iter().flat_map(|learned| learned.sizes.values());
            sizes.map(|size| size.expected_allocatable(&declared)).reduce(|a, b| a.least(&b))
        } else {
            machines.iter().map(of_machine).reduce(|a, b| a.least(&b))
        };
        common.unwrap_or_default()
    }

    /// The devices that nodes of this type have been seen to publish.
    pub fn awaited_devices(&self, instance_type: &str) -> &[Arc<Device>] {
        self.learned_size(instance_type).map_or(&[], |size| &size.devices)
    }

    /// The storage classes for which a new node should come to publish capacity.
    pub fn awaited_storage(&self) -> &[Name] {
        self.learned.as_ref().map_or(&[], |learned| &learned.local_storage)
    }
}

/// The labels that changed on nodes that were already running, each with its earlier value if it had one. An agent may
/// do the same to the next node, and a person will not, so a new node may have either value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(in crate::planner) struct LabelChanges(BTreeMap<Name, Option<Name>>);

impl LabelChanges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Records the differences, and forgets a change that has been reverted.
    pub fn record(&mut self, before: &Labels, after: &Labels) {
        if before == after {
            return;
        }
        for (key, _) in before.iter().chain(after.iter()) {
            if before.get(key) != after.get(key) && self.0.len() < MAX_LABEL_CHANGES {
                self.0.entry(key.clone()).or_insert_with(|| before.get(key).cloned());
            }
        }
        self.0.retain(|key, earlier| earlier.as_ref() != after.get(key));
    }

    /// Returns the labels as they were before the changes.
    pub fn undo(&self, labels: &Labels) -> Labels {
        let earlier = self.0.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))).collect();
        labels.filtered(|key, _| !self.0.contains_key(key)).overlaid(&earlier)
    }
}
