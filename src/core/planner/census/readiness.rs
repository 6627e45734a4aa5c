//! Whether a node is ready for work, which takes more than its Ready condition.

use std::time::Duration;

use super::State;
use crate::model::{
    Cluster, Kind, Name, Node, Readiness, Resources, Time, is_accelerator, is_default_accelerator, keys,
};
use crate::planner::groups::Group;
use crate::planner::settings::PlannerSettings;

/// How long a Ready node is given to report local storage, or a resource that is not an accelerator.
const RESOURCE_TIMEOUT: Duration = Duration::from_secs(2 * 60);
/// How long it is given to publish devices, whose driver may have to be installed or configured first.
const DEVICE_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// Classifies nodes for one scan.
#[derive(Clone, Copy)]
pub(super) struct ReadinessCheck<'a> {
    pub settings: &'a PlannerSettings,
    cluster: &'a Cluster,
    /// Some pod claims devices. Otherwise no node waits for them, so that a driver which has been removed for good
    /// delays nothing.
    devices_are_wanted: bool,
}

impl<'a> ReadinessCheck<'a> {
    pub fn new(cluster: &'a Cluster, settings: &'a PlannerSettings) -> Self {
        let templates = cluster.capacity.pod_templates.values().map(|template| &template.pod);
        let devices_are_wanted = cluster.unbound_pods().chain(templates).any(|pod| pod.needs.claims_devices)
            || cluster.devices.claims.values().any(|claim| claim.allocation.is_some());
        Self { settings, cluster, devices_are_wanted }
    }

    /// Whether a young node has yet to offer something that its group's nodes do.
    pub fn is_incomplete(self, node: &Node, group: &Group, position: usize, now: Time) -> bool {
        let instance_type = &group.cloud.instances[position].instance_type;
        // A wait for something that may never come must end before the launch would count as failed.
        let max_wait = group.provision_time(&self.settings.health) / 2;
        let is_within = |wait: Duration| now < node.readiness_since + wait;
        let awaited = group.awaited_resources(instance_type);
        let missing = awaited.extended().map(|(name, _)| name).filter(|name| node.allocatable.get(name) == 0);
        let (accelerators, others): (Vec<_>, Vec<_>) = missing.partition(|name| is_accelerator(name));
        let lacks_storage =
            || !group.awaited_storage().iter().all(|class| has_published_storage(self.cluster, node, class));
        let lacks_devices = || {
            let mut drivers = group.awaited_devices(instance_type).iter().map(|device| &device.id.driver);
            !drivers.all(|driver| self.cluster.devices.slices.has_driver(&node.name, driver))
        };

        let may_be_reconfigured = is_within(DEVICE_TIMEOUT.min(max_wait));
        let may_report_resources = is_within(RESOURCE_TIMEOUT.min(max_wait));
        let may_publish_devices = self.devices_are_wanted && is_within(DEVICE_TIMEOUT);
        self.awaits_accelerators(node, group, &accelerators, may_be_reconfigured)
            || (may_report_resources && (!others.is_empty() || lacks_storage()))
            || (may_publish_devices && lacks_devices())
            || self.settings.templates.awaits_an_agent(node)
    }

    /// Whether the `missing` accelerators are still to come, or the node offers the same hardware under other names.
    fn awaits_accelerators(self, node: &Node, group: &Group, missing: &[&Name], may_be_reconfigured: bool) -> bool {
        if missing.is_empty() || self.publishes_accelerators(node) {
            return false;
        }
        if node.allocatable.possible_accelerators().next().is_none() {
            return true;
        }
        // Slices that a tag declares or an earlier node had may yet replace the whole GPUs that a node starts with.
        let is_declared =
            |name: &str| group.cloud.template.iter().any(|template| template.declared_resources.contains_key(name));
        let is_only_predicted = |name: &&Name| is_default_accelerator(name) && !is_declared(name);
        let is_renamed = node.allocatable.gpus().is_some() && missing.iter().all(is_only_predicted);
        may_be_reconfigured && !is_renamed && !self.runs_pods_on_accelerators(node)
    }

    fn runs_pods_on_accelerators(self, node: &Node) -> bool {
        let requests_any = |requests: &Resources| requests.possible_accelerators().next().is_some();
        let mut pods = self.cluster.node_id(&node.name).into_iter().flat_map(|id| self.cluster.pods_on(id));
        pods.any(|pod| !pod.belongs_to_node() && requests_any(&pod.needs.requests))
    }

    /// A node `is_young` while it is within its startup time and has never been ready.
    pub fn classify(self, node: &Node, is_young: bool) -> State {
        let works = node.readiness == Readiness::Ready && !self.settings.templates.is_tainted_unready(node);
        let lacks_devices = || {
            node.gpu_type.is_some()
                && node.accelerators().next().is_none()
                && !self.publishes_accelerators(node)
                && !self.cluster.outages.affect(Kind::ResourceSlice)
        };
        if node.disowned {
            State::BeingDeleted
        } else if node.suspended {
            State::Suspended
        } else if works && !lacks_devices() {
            State::Ready
        } else if is_young && node.readiness != Readiness::Unreachable {
            State::Starting
        } else if works {
            State::LacksDevices
        } else {
            State::Unready
        }
    }

    /// Whether the node offers its accelerators through Dynamic Resource Allocation, in place of an extended resource.
    fn publishes_accelerators(self, node: &Node) -> bool {
        self.cluster.devices.slices.devices_of(&node.name).any(|device| keys::is_accelerator_driver(&device.id.driver))
    }
}

/// Whether a storage driver has said how much room this one node has for volumes of the class.
pub(in crate::planner) fn has_published_storage(cluster: &Cluster, node: &Node, class: &str) -> bool {
    cluster.storage.capacities.values().any(|capacity| capacity.class == class && capacity.nodes.matches(&node.labels))
}
