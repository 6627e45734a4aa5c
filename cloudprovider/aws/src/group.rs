//! Reads an Auto Scaling group's own state: its bounds, its instances and its suspended processes.

use aws_sdk_autoscaling::types::{self as autoscaling, AutoScalingGroup, LaunchTemplateOverrides};
use tideline_cloudprovider::{Instance, InstanceState, NodeGroup};
use tideline_machines::InstanceType;

use crate::lookups::{Lookups, warm_instances};
use crate::{NamedGroup, count, present};

pub(crate) fn name(asg: &AutoScalingGroup) -> &str {
    asg.auto_scaling_group_name().unwrap_or_default()
}

pub(crate) fn tags(asg: &AutoScalingGroup) -> impl Iterator<Item = (&str, &str)> {
    asg.tags().iter().filter_map(|tag| Some((tag.key()?, tag.value().unwrap_or_default())))
}

/// Returns the overrides of the group's mixed instances policy, if it has one.
pub(crate) fn overrides(asg: &AutoScalingGroup) -> &[LaunchTemplateOverrides] {
    asg.mixed_instances_policy().and_then(|policy| policy.launch_template()).map_or(&[], |mixed| mixed.overrides())
}

/// Parses a `WeightedCapacity`, which AWS sends as text.
pub(crate) fn parse_weight(text: Option<&str>) -> Option<u32> {
    text?.parse().ok().filter(|weight| *weight > 0)
}

/// Names a field that AWS always sends and this group lacks. None of these fields has a default that is safe to act on.
pub(crate) fn missing_field(asg: &AutoScalingGroup) -> Option<&'static str> {
    let is_size = |size: Option<i32>| size.is_some_and(|size| size >= 0);
    let all_have = |field: fn(&autoscaling::Instance) -> Option<&str>| {
        asg.instances().iter().all(|instance| present(field(instance)).is_some())
    };
    let fields = [
        ("AutoScalingGroupName", !name(asg).is_empty()),
        ("MinSize", is_size(asg.min_size())),
        ("MaxSize", is_size(asg.max_size())),
        ("DesiredCapacity", is_size(asg.desired_capacity())),
        ("AvailabilityZones", !asg.availability_zones().is_empty()),
        ("Tags", asg.tags.is_some()),
        ("Instances", asg.instances.is_some() || asg.desired_capacity() == Some(0)),
        ("an instance's InstanceId", all_have(|instance| instance.instance_id())),
        ("an instance's AvailabilityZone", all_have(|instance| instance.availability_zone())),
        ("an instance's LifecycleState", all_have(|instance| instance.lifecycle_state().map(|state| state.as_str()))),
    ];
    fields.into_iter().find(|(_, is_present)| !is_present).map(|(field, _)| field)
}

/// What the group's desired capacity counts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    Instances,
    Vcpus,
    MemoryMib,
}

impl Unit {
    pub fn of(asg: &AutoScalingGroup) -> Self {
        match asg.desired_capacity_type() {
            Some("vcpu") => Self::Vcpus,
            Some("memory-mib") => Self::MemoryMib,
            _ => Self::Instances,
        }
    }

    /// Returns the capacity units that one instance counts for, or `None` if that does not follow from its hardware.
    pub fn weight(self, hardware: &InstanceType) -> Option<u32> {
        match self {
            Self::Instances => None,
            Self::Vcpus => Some(hardware.vcpus),
            Self::MemoryMib => Some(hardware.memory_mib),
        }
    }
}

/// Reads the group, except for what comes from its tags and template. Also returns whether a lookup that the group
/// needs is still pending.
pub(crate) fn read(asg: &AutoScalingGroup, named: Option<&NamedGroup>, lookups: &Lookups) -> (NodeGroup, bool) {
    let mut group = NodeGroup {
        name: name(asg).to_owned(),
        desired: count(asg.desired_capacity()),
        cannot_launch: cannot_launch_reason(asg),
        // A suspended Launch process only postpones AZRebalance: zones that become uneven meanwhile are evened out
        // later.
        rebalances_zones: asg.availability_zones().len() > 1 && suspension(asg, "AZRebalance").is_none(),
        ..NodeGroup::default()
    };
    set_bounds(&mut group, asg, named);
    let weights_pending = add_members(&mut group, asg, lookups);

    let warm = warm_instances(asg, lookups);
    let pending = weights_pending || warm.is_none();
    let mut warm = warm.unwrap_or_default();
    // The pool was read earlier than the group, so the group wins where both list an instance.
    warm.retain(|parked| group.instances.iter().all(|member| member.id != parked.id));
    group.instances.extend(warm);
    (group, pending)
}

/// Sets the group's bounds to those of `--nodes`, narrowed to the ones that AWS enforces.
fn set_bounds(group: &mut NodeGroup, asg: &AutoScalingGroup, named: Option<&NamedGroup>) {
    let min = count(asg.min_size());
    let max = count(asg.max_size()).max(min);
    group.cloud_min = min;
    group.min = min;
    group.max = max;
    let Some(named) = named else { return };
    group.min = named.min.clamp(min, max);
    group.max = named.max.clamp(group.min, max);
    if (group.min, group.max) != (named.min, named.max) {
        group.warnings.push(format!(
            "--nodes gives bounds {}:{} but AWS enforces {min}:{max}, so {}:{} apply; \
             change the flag, or the group's MinSize and MaxSize",
            named.min, named.max, group.min, group.max,
        ));
    }
}

/// Adds the group's instances. Returns whether the lookup of an instance's type is still pending.
fn add_members(group: &mut NodeGroup, asg: &AutoScalingGroup, lookups: &Lookups) -> bool {
    let unit = Unit::of(asg);
    let mut pending = false;
    let terminates_unhealthy = !any_suspended(asg, &["ReplaceUnhealthy", "Terminate"]);
    for member in asg.instances() {
        let Some(id) = present(member.instance_id()) else { continue };
        let instance_type = member.instance_type().unwrap_or_default();
        let mut weight = parse_weight(member.weighted_capacity());
        if unit == Unit::Instances {
            let own = overrides(asg).iter().find(|choice| choice.instance_type() == Some(instance_type));
            weight = weight.or_else(|| parse_weight(own?.weighted_capacity())).or(Some(1));
        } else if !instance_type.is_empty() {
            let (hardware, type_pending) = lookups.instance_type(instance_type);
            weight = hardware.and_then(|hardware| unit.weight(&hardware)).or(weight);
            pending |= type_pending;
        }
        if weight.is_none() {
            // Without the weight, nobody can tell how much capacity is missing, so a scale-up would be a guess.
            group.cannot_launch.get_or_insert_with(|| {
                format!(
                    "its capacity is counted in {}, and the size of instance type {instance_type:?} is unknown; \
                     grant ec2:DescribeInstanceTypes",
                    asg.desired_capacity_type().unwrap_or_default(),
                )
            });
        }
        group.instances.push(Instance {
            id: id.to_owned(),
            zone: member.availability_zone().unwrap_or_default().to_owned(),
            instance_type: instance_type.to_owned(),
            weight: weight.unwrap_or(1),
            state: state(member, terminates_unhealthy),
            protected: member.protected_from_scale_in().unwrap_or(false),
            drifted: false,
        });
    }
    pending
}

fn state(member: &autoscaling::Instance, terminates_unhealthy: bool) -> InstanceState {
    let unhealthy = member.health_status().is_some_and(|health| health.eq_ignore_ascii_case("Unhealthy"));
    match member.lifecycle_state().and_then(|state| state.as_str().split(':').next()) {
        Some("Terminating" | "Terminated") => InstanceState::Terminating,
        Some("Detaching" | "Detached") => InstanceState::Detaching,
        Some("EnteringStandby" | "Standby" | "Warmed") => InstanceState::Parked,
        // AWS will terminate the instance and launch a replacement.
        Some("InService") if unhealthy && terminates_unhealthy => InstanceState::Terminating,
        // A state that AWS adds in future counts as active, so that no second instance is launched in its place.
        _ => InstanceState::Active,
    }
}

/// Says why raising the desired capacity would launch nothing, if that is so.
fn cannot_launch_reason(asg: &AutoScalingGroup) -> Option<String> {
    if asg.status().is_some_and(|status| status.to_ascii_lowercase().contains("delet")) {
        return Some("it is being deleted".into());
    }
    let reason = present(suspension(asg, "Launch")?.suspension_reason());
    let reason = reason.map(|reason| format!(" ({reason:?})")).unwrap_or_default();
    Some(format!("its Launch process is suspended{reason}; resume it with `aws autoscaling resume-processes`"))
}

/// Returns the record of a scaling process, such as `Launch`, if the process is suspended.
pub(crate) fn suspension<'a>(asg: &'a AutoScalingGroup, process: &str) -> Option<&'a autoscaling::SuspendedProcess> {
    asg.suspended_processes().iter().find(|suspended| suspended.process_name() == Some(process))
}

fn any_suspended(asg: &AutoScalingGroup, processes: &[&str]) -> bool {
    processes.iter().any(|process| suspension(asg, process).is_some())
}
