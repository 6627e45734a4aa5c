//! Decides which nodes are worth trying to empty, from their state and their utilisation.

use std::time::Duration;

use tideline_cloudprovider::GroupOverrides;

use crate::model::{Cluster, Name, Node, NodeId, Resources, Slot, Time, keys};
use crate::planner::census::{Member, State};
use crate::planner::context::ScanContext;
use crate::planner::groups::Group;
use crate::planner::headroom::Load;
use crate::planner::settings::ScaleDownSettings;
use crate::planner::types::{PodOrHolder, UnremovableReason, Utilization};
use crate::scheduler::Sandbox;

/// Somebody else's hard taint is taken to mean a removal in progress for this long.
const FOREIGN_TAINT_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// A node that is considered for removal, with its measurements.
#[derive(Clone)]
pub(super) struct Candidate<'c> {
    pub member: &'c Member,
    /// The group's index.
    pub group: usize,
    pub usage: Usage,
    /// What the node contributes to the headroom.
    pub load: Load,
}

/// How much of a node is requested, counting the pods that the scan has planned onto it.
#[derive(Clone)]
pub(in crate::planner) struct Usage {
    pub utilization: Utilization,
    pub threshold: f64,
    /// Whether the node runs nothing but DaemonSet pods and mirror pods.
    pub is_empty: bool,
    /// What the fake pods hold room for, if they alone bring the node above its threshold.
    held_for: Option<Box<PodOrHolder>>,
    /// A resource that the node should have and reports none of, so that `utilization` may be far too low.
    missing_resource: Option<Name>,
}

impl<'c> Candidate<'c> {
    /// Measures the node, whether or not its state lets it go.
    pub fn new(member: &'c Member, group_index: usize, group: &Group, sandbox: &Sandbox, context: ScanContext) -> Self {
        let ScanContext { cluster, supply, settings, now, .. } = context;
        let node = &member.node;
        let slot = &cluster.slots()[member.id];
        let calculator = UsageCalculator { cluster, sandbox, settings: &settings.scale_down, now };
        let counts_as_headroom =
            member.state == State::Ready && !node.unschedulable && !supply.retiring.contains(&member.id);
        let load = if counts_as_headroom {
            Load::of(group_index, node, slot.daemons.size().plus(slot.mirrors.size()))
        } else {
            Load::default()
        };
        Self { member, group: group_index, usage: calculator.usage(member.id, node, &group.cloud.overrides), load }
    }

    /// Checks that the utilisation can be trusted. A node that never became ready may not have reported its resources,
    /// which does not matter if it is empty.
    pub fn check_usage_is_known(&self) -> Result<(), UnremovableReason> {
        let needs_resources = self.member.state == State::Ready || !self.usage.is_empty;
        match &self.usage.missing_resource {
            Some(resource) if needs_resources => Err(UnremovableReason::NoAllocatable(resource.clone())),
            _ => Ok(()),
        }
    }

    /// Checks the utilisation against its threshold. An empty node passes however much its DaemonSet pods request,
    /// unless the threshold is negative.
    pub fn check_underutilized(&self) -> Result<(), UnremovableReason> {
        self.check_usage_is_known()?;
        let Usage { ref utilization, threshold, is_empty, ref held_for, .. } = self.usage;
        if utilization.value > threshold && (!is_empty || threshold < 0.0) {
            return Err(UnremovableReason::Utilized {
                utilization: utilization.clone(),
                threshold,
                held_for: held_for.clone(),
            });
        }
        Ok(())
    }
}

/// Whether the node's own state and annotations, and what can be seen of it, let it be removed at all.
pub(super) fn check_state(member: &Member, sandbox: &Sandbox, context: ScanContext) -> Result<(), UnremovableReason> {
    let ScanContext { cluster, settings, now, .. } = context;
    let node = &member.node;
    let tainted_at =
        node.taint(keys::TO_BE_DELETED_TAINT).map(|taint| Time::from_seconds(taint.value.parse().unwrap_or(0)));
    match member.state {
        _ if node.unreadable => return Err(UnremovableReason::Unreadable),
        _ if node.scale_down_disabled => return Err(UnremovableReason::Annotated),
        _ if tainted_at.is_some_and(|time| now < time + FOREIGN_TAINT_TIMEOUT) => {
            return Err(UnremovableReason::BeingDeleted);
        }
        State::BeingDeleted | State::Parked => return Err(UnremovableReason::BeingDeleted),
        State::Starting => return Err(UnremovableReason::Starting),
        State::Suspended => return Err(UnremovableReason::Suspended),
        State::Unready | State::LacksDevices if !settings.scale_down.unready_enabled => {
            return Err(UnremovableReason::UnreadyRemovalDisabled);
        }
        State::Ready | State::Unready | State::LacksDevices => {}
    }
    if let Some(kind) = cluster.kind_awaited_by_scale_down() {
        return Err(UnremovableReason::KindUnavailable(kind));
    }
    if member.state == State::Ready && !sandbox.knows_device_usage(member.id) {
        return Err(UnremovableReason::DeviceUseUnknown);
    }
    Ok(())
}

/// How long a node must be unneeded before it goes.
pub(in crate::planner) fn unneeded_time(
    ready: bool,
    overrides: &GroupOverrides,
    settings: &ScaleDownSettings,
) -> Duration {
    if ready {
        overrides.unneeded_time.unwrap_or(settings.unneeded_time)
    } else {
        overrides.unready_time.unwrap_or(settings.unready_time)
    }
}

/// Calculates the usage of nodes, including the pods that the sandbox has added to them.
pub(in crate::planner) struct UsageCalculator<'g, 'a> {
    pub cluster: &'g Cluster,
    pub sandbox: &'g Sandbox<'a>,
    pub settings: &'g ScaleDownSettings,
    pub now: Time,
}

impl UsageCalculator<'_, '_> {
    pub fn usage(&self, id: NodeId, node: &Node, overrides: &GroupOverrides) -> Usage {
        let Self { cluster, sandbox, settings, now } = *self;
        let slot = &cluster.slots()[id];
        let mut requested = slot.requested.clone();
        sandbox.added_pods(id).iter().for_each(|pod| requested.add(&pod.needs.requests));
        if slot.terminating > 0 {
            let gone = cluster.pods_on(id).filter(|pod| pod.is_long_terminating(now) && !pod.belongs_to_node());
            gone.filter(|pod| !cluster.is_expendable(pod)).for_each(|pod| requested.subtract(&pod.needs.requests));
        }
        let has_only_daemons_and_mirrors =
            |requested: &Resources| requested.pods <= slot.daemons.pods + slot.mirrors.pods;
        let is_empty = has_only_daemons_and_mirrors(&requested);
        let (utilization, threshold) = measure(node, slot, &requested, sandbox.device_usage(id), overrides, settings);
        let fake_pods = || sandbox.added_pods(id).iter().copied().filter(|pod| pod.is_fake());
        let is_underused_without_them = || {
            let mut real = requested.clone();
            fake_pods().for_each(|pod| real.subtract(&pod.needs.requests));
            let (without, _) = measure(node, slot, &real, sandbox.device_usage(id), overrides, settings);
            without.value <= threshold || has_only_daemons_and_mirrors(&real)
        };
        let held_for = fake_pods().next().filter(|_| is_underused_without_them()).map(|pod| Box::new(pod.into()));

        let requested_gpus = requested.gpus().map(|(name, _)| name.as_str());
        let missing_resource =
            ["cpu", "memory"].into_iter().chain(requested_gpus).find(|name| node.allocatable.get(name) <= 0);
        Usage { utilization, threshold, is_empty, held_for, missing_resource: missing_resource.map(Name::new) }
    }
}

/// Returns the node's utilisation, and the threshold that applies to it. `devices` holds the share in use for each DRA
/// driver.
fn measure(
    node: &Node,
    slot: &Slot,
    requested: &Resources,
    devices: Vec<(Name, f64)>,
    overrides: &GroupOverrides,
    settings: &ScaleDownSettings,
) -> (Utilization, f64) {
    let mut ignored = Resources::default();
    if overrides.ignore_daemonsets_utilization.unwrap_or(settings.ignore_daemonsets_utilization) {
        ignored.add(&slot.daemons);
    }
    if settings.ignore_mirror_pods_utilization {
        ignored.add(&slot.mirrors);
    }
    let share = |name: &str| {
        let available = node.allocatable.get(name) - ignored.get(name);
        let used = requested.get(name) - ignored.get(name);
        // Where the ignored pods leave nothing, any other request fills the node.
        if available > 0 { used as f64 / available as f64 } else { f64::from(used > 0) }
    };

    let fuller = |a: (Name, f64), b: (Name, f64)| if b.1 > a.1 { b } else { a };
    let (accelerator_devices, other_devices): (Vec<_>, Vec<_>) =
        devices.into_iter().partition(|(driver, _)| keys::is_accelerator_driver(driver));
    // Where Cluster Autoscaler sees no GPU node, accelerators can only add to the reasons to keep one.
    let is_a_gpu_node =
        node.gpu_type.is_some() || keys::GPU_RESOURCES.iter().any(|name| node.allocatable.get(name) > 0);
    let fullest_accelerator = node.accelerators().map(|(name, _)| (name.clone(), share(name))).reduce(fuller);
    let (gpu_share, non_gpu_share) =
        if is_a_gpu_node { (fullest_accelerator, None) } else { (None, fullest_accelerator) };
    let idle_gpu_if_labelled = || node.gpu_type.as_ref().map(|_| (Name::new_static(keys::GPU_RESOURCES[0]), 0.0));
    match gpu_share.into_iter().chain(accelerator_devices).reduce(fuller).or_else(idle_gpu_if_labelled) {
        Some((resource, gpu)) => {
            let threshold = overrides.gpu_utilization_threshold.unwrap_or(settings.gpu_utilization_threshold);
            (Utilization { gpu, resource, value: gpu, ..Utilization::default() }, threshold)
        }
        None => {
            let cpu = share("cpu");
            let memory = share("memory");
            let all = [(Name::new_static("memory"), memory)].into_iter().chain(other_devices).chain(non_gpu_share);
            let (resource, value) = all.fold((Name::new_static("cpu"), cpu), fuller);
            let threshold = overrides.utilization_threshold.unwrap_or(settings.utilization_threshold);
            (Utilization { cpu, memory, gpu: 0.0, resource, value }, threshold)
        }
    }
}
