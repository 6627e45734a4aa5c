//! Describes a group in the terms that the planner knows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tideline_cloudprovider::{FailureCause, GroupDetails, Instance, InstanceState, LaunchFailure, NodeGroup};

use crate::annotations::Annotations;
use crate::config::ClusterApiConfig;
use crate::group::{Group, Machine, Mark};
use crate::infrastructure::Templates;
use crate::template::{Prediction, predict};

pub(crate) fn describe(group: &Group, templates: &Templates, config: &ClusterApiConfig) -> (NodeGroup, GroupDetails) {
    let mut warnings = Vec::new();
    let mut annotations = Annotations { object: &group.object, warnings: &mut warnings };
    let overrides = annotations.overrides(config);
    let infrastructure = templates.of(&group.object);
    let Prediction { template, devices } = predict(&mut annotations, infrastructure.as_ref().ok().copied(), config);
    if template.machines.is_empty() && group.bounds.min == 0 {
        let why = infrastructure.err().unwrap_or_else(|| "its infrastructure template does not say".into());
        warnings.push(format!(
            "it can grow from zero only once one of its nodes has been seen, as its CPU or memory is not known ({why}); \
             annotate it with capacity.cluster-autoscaler.kubernetes.io/cpu and /memory"
        ));
    }

    let mut details = GroupDetails::default();
    let metadata = &group.object.metadata;
    details
        .clusters
        .extend(config.cluster_of(&group.object).map(|cluster| format!("{}/{cluster}", metadata.namespace)));
    details.short_name = Some(metadata.name.clone());
    details.scale_down_blocker = group.scale_down_blocker();
    details.devices = devices;
    let instance_type = template.machines.first().map_or("", |machine| &machine.instance_type);
    let node_group = NodeGroup {
        name: group.name(),
        min: group.bounds.min,
        max: group.bounds.max,
        cloud_min: group.bounds.min,
        desired: group.replicas,
        instances: instances(group, instance_type, &mut details),
        overrides,
        cannot_launch: group.is_paused.then(|| "it is paused".into()),
        warnings,
        template: Some(Arc::new(template)),
        ..NodeGroup::default()
    };
    (node_group, details)
}

/// Lists the instances, and adds what else is known of each to the `details`.
fn instances(group: &Group, instance_type: &str, details: &mut GroupDetails) -> Vec<Instance> {
    let marked_will_go = group.will_delete_the_marked();
    let mut states = BTreeMap::from_iter(group.ids_without_machine().into_iter().map(|id| (id, InstanceState::Active)));
    let is_leaving = |machine: &Machine| machine.object.is_deleting() || (machine.mark.is_some() && marked_will_go);
    // A Machine that is leaving may have passed its provider id on already, and then the new holder gets the id.
    let (leaving, staying): (Vec<_>, Vec<_>) = group.machines.iter().partition(|machine| is_leaving(machine));
    for machine in staying.into_iter().chain(leaving) {
        let early_id = machine.early_id();
        let id = Some(machine.id()).filter(|id| !states.contains_key(id)).unwrap_or_else(|| early_id.clone());
        if !is_leaving(machine) {
            details.failed_instances.extend(launch_failure(machine).map(|failure| (id.clone(), failure)));
            details.unfinished_terminations.extend((machine.mark == Some(Mark::Autoscaler)).then(|| id.clone()));
        }
        if id != early_id {
            details.former_ids.insert(id.clone(), early_id);
        }
        states.insert(id, if is_leaving(machine) { InstanceState::Terminating } else { InstanceState::Active });
    }
    states.into_iter().map(|(id, state)| Instance::new(id, instance_type, state)).collect()
}

/// A Machine that fails after it has had a node is an unready node, and no failed launch.
fn launch_failure(machine: &Machine) -> Option<LaunchFailure> {
    let status = &machine.object.status;
    let (reason, message) = status.failure().filter(|_| status.node_ref.is_none())?;
    let said = [message, reason].into_iter().find(|text| !text.is_empty()).unwrap_or("its phase is Failed");
    Some(LaunchFailure {
        id: machine.early_id(),
        age: Duration::ZERO,
        cause: if reason == "InsufficientResources" { FailureCause::NoCapacity } else { FailureCause::Other },
        message: format!("Machine {} has failed: {said}", machine.name()),
    })
}
