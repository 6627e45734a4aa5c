//! What a group's launch settings say about its running instances: how they are paid for, and which are out of date.

use aws_sdk_autoscaling::types::{AutoScalingGroup, Instance};
use tideline_cloudprovider::{NodeGroup, SpotShare};

use super::choice::{LaunchChoice, LaunchSource};
use crate::lookups::{Lookups, TemplateRef};
use crate::{count, present};

/// Sets the group's Spot share, and marks the instances that have drifted from its launch settings.
pub(crate) fn apply(group: &mut NodeGroup, asg: &AutoScalingGroup, lookups: &Lookups) {
    let sources: Vec<_> = LaunchChoice::all(asg).into_iter().filter_map(|choice| choice.source).collect();
    let settings = sources.iter().map(|source| match source {
        LaunchSource::Template(template) => lookups.templates.ask(template).found(),
        LaunchSource::Configuration(name) => lookups.configurations.ask(name).found(),
    });
    let settings: Vec<_> = settings.collect();
    group.spot = spot_share(asg, settings.iter().flatten().any(|settings| settings.spot));
    let versions: Vec<_> =
        settings.iter().map(|settings| settings.as_ref().and_then(|settings| settings.version)).collect();
    let members = asg.instances().iter().filter(|member| present(member.instance_id()).is_some());
    for (instance, member) in group.instances.iter_mut().zip(members) {
        let differs = |(source, version): (&LaunchSource, &Option<i64>)| is_surely_not_from(member, source, *version);
        instance.drifted = !sources.is_empty() && sources.iter().zip(&versions).all(differs);
    }
}

/// Returns how much of the group is Spot. `launches_spot` is what the launch settings say, which counts only for a
/// group without an instances distribution.
pub(super) fn spot_share(asg: &AutoScalingGroup, launches_spot: bool) -> SpotShare {
    match asg.mixed_instances_policy().and_then(|policy| policy.instances_distribution()) {
        Some(distribution) => {
            let on_demand_percent =
                distribution.on_demand_percentage_above_base_capacity().map_or(100, |percent| count(Some(percent)));
            SpotShare {
                on_demand_base: count(distribution.on_demand_base_capacity()),
                percent: 100u32.saturating_sub(on_demand_percent),
            }
        }
        None => SpotShare { on_demand_base: 0, percent: if launches_spot { 100 } else { 0 } },
    }
}

/// Whether the instance was certainly launched from something other than `source`. In any doubt, the answer is no.
///
/// `resolved` is the number that the source's version stands for.
fn is_surely_not_from(instance: &Instance, source: &LaunchSource, resolved: Option<i64>) -> bool {
    let template = instance.launch_template().and_then(TemplateRef::new);
    let configuration = present(instance.launch_configuration_name());
    match (source, template, configuration) {
        (_, None, None) => false,
        (LaunchSource::Template(ours), Some(theirs), _) if ours.is_id != theirs.is_id => false,
        (LaunchSource::Template(ours), Some(theirs), _) => {
            let versions = ours.version.parse().ok().or(resolved).zip(theirs.version.parse::<i64>().ok());
            ours.id_or_name != theirs.id_or_name || versions.is_some_and(|(ours, theirs)| ours != theirs)
        }
        (LaunchSource::Configuration(ours), _, Some(theirs)) => ours.0 != theirs,
        _ => true,
    }
}
