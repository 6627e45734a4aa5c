//! Whether a node is ready for work, which takes more than its Ready condition.

use std::time::Duration;

use super::census::State;
use super::groups::Group;
use super::templates::{awaited_devices, awaited_resources};
use crate::model::{Cluster, Node, Readiness, Slices, Time, keys};
use crate::settings::PlannerSettings;

/// How long a Ready node is given to report a resource that is not an accelerator.
const RESOURCE_WAIT: Duration = Duration::from_secs(2 * 60);
/// The same for the devices that it publishes, whose driver may have to be installed first.
const DEVICE_WAIT: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Copy)]
pub(super) struct Judge<'a> {
    pub settings: &'a PlannerSettings,
    slices: &'a Slices,
    /// Otherwise no node waits for devices, so that a driver which has been removed for good delays nothing.
    devices_are_wanted: bool,
}

impl<'a> Judge<'a> {
    pub fn new(cluster: &'a Cluster, settings: &'a PlannerSettings) -> Self {
        let templates = cluster.capacity.pod_templates.values().map(|template| &template.pod);
        let devices_are_wanted = cluster.unbound_pods().chain(templates).any(|pod| pod.needs.claims_devices)
            || cluster.devices.claims.values().any(|claim| claim.allocation.is_some());
        Self { settings, slices: &cluster.devices.slices, devices_are_wanted }
    }

    /// Whether a young node has yet to offer something that its group's nodes do.
    pub fn is_incomplete(self, node: &Node, group: &Group, position: usize, now: Time) -> bool {
        let instance_type = &group.cloud.instances[position].instance_type;
        let worth_waiting = |name: &str| is_accelerator(name) || now < node.readiness_since + RESOURCE_WAIT;
        let awaited = awaited_resources(group, instance_type);
        let mut drivers = awaited_devices(group, instance_type).iter().map(|device| &device.id.driver);
        let may_publish = self.devices_are_wanted && now < node.readiness_since + DEVICE_WAIT;
        let lacks = |name: &str| node.allocatable.get(name) == 0 && !(is_accelerator(name) && self.publishes(node));
        awaited.extended().any(|(name, _)| lacks(name) && worth_waiting(name))
            || may_publish && !drivers.all(|driver| self.slices.has_driver(&node.name, driver))
            || self.settings.templates.awaits_an_agent(node)
    }

    pub fn classify(self, node: &Node, young: bool) -> State {
        let works = node.readiness == Readiness::Ready && !self.settings.templates.is_tainted_unready(node);
        let lacks_devices = || {
            node.labels.get(keys::ACCELERATOR).is_some()
                && !node.allocatable.extended().any(|(name, _)| is_accelerator(name))
                && !self.publishes(node)
        };
        if node.disowned {
            State::BeingDeleted
        } else if node.suspended {
            State::Suspended
        } else if works && !lacks_devices() {
            State::Ready
        } else if young && node.readiness != Readiness::Unreachable {
            State::Starting
        } else if works {
            State::LacksDevices
        } else {
            State::Unready
        }
    }

    /// Whether it offers its accelerators through Dynamic Resource Allocation, in place of an extended resource.
    fn publishes(self, node: &Node) -> bool {
        self.slices.devices_of(&node.name).any(|device| keys::is_accelerator_driver(&device.id.driver))
    }
}

fn is_accelerator(resource: &str) -> bool {
    keys::GPU_RESOURCES.contains(&resource) || resource.starts_with("aws.amazon.com/neuron")
}
