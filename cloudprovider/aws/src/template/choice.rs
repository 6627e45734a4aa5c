//! Brings the ways in which a group says what to launch into one form, the [`LaunchChoice`].

use std::collections::BTreeSet;

use aws_sdk_autoscaling::types::{AutoScalingGroup, Instance, LaunchTemplateOverrides};

use crate::lookups::{ConfigurationName, LaunchSettings, Requirements, TemplateRef};
use crate::{group, present};

/// Where a group's launch settings come from.
#[derive(Clone)]
pub(super) enum LaunchSource {
    Template(TemplateRef),
    Configuration(ConfigurationName),
}

/// One thing that a group may launch: a source of settings, and what an override changes in them.
#[derive(Default)]
pub(super) struct LaunchChoice<'a> {
    pub source: Option<LaunchSource>,
    pub instance_type: Option<&'a str>,
    pub requirements: Option<Requirements>,
    pub image: Option<&'a str>,
    pub weight: Option<u32>,
}

/// How a group selects instance types: by naming one, or by requirements that they must meet.
#[derive(Clone, Copy)]
pub(super) enum TypeSelector<'a> {
    Named(&'a str),
    Meeting(&'a Requirements),
}

impl<'a> LaunchChoice<'a> {
    /// Returns everything that the group may launch, in its order of preference. The list is never empty.
    pub fn all(asg: &'a AutoScalingGroup) -> Vec<Self> {
        let mixed =
            asg.mixed_instances_policy().and_then(|mixed| mixed.launch_template()?.launch_template_specification());
        let template = mixed.into_iter().chain(asg.launch_template()).find_map(TemplateRef::new);
        let configuration = present(asg.launch_configuration_name()).map(|name| ConfigurationName(name.to_owned()));
        let source = template.map(LaunchSource::Template).or(configuration.map(LaunchSource::Configuration));
        match group::overrides(asg) {
            [] => vec![Self { source, ..Self::default() }],
            overrides => overrides.iter().map(|changes| Self::overridden(source.as_ref(), changes)).collect(),
        }
    }

    fn overridden(source: Option<&LaunchSource>, changes: &'a LaunchTemplateOverrides) -> Self {
        let own_template = changes.launch_template_specification().and_then(TemplateRef::new);
        Self {
            source: own_template.map(LaunchSource::Template).or_else(|| source.cloned()),
            instance_type: present(changes.instance_type()),
            requirements: changes.instance_requirements().map(Requirements::from),
            image: present(changes.image_id()),
            weight: group::parse_weight(changes.weighted_capacity()),
        }
    }

    /// Returns how instance types are selected. The override wins over the launch settings.
    pub fn type_selector<'s>(&'s self, launch: &'s LaunchSettings) -> Option<TypeSelector<'s>> {
        let either = |name: Option<&'s str>, requirements: Option<&'s Requirements>| {
            name.map(TypeSelector::Named).or(requirements.map(TypeSelector::Meeting))
        };
        either(self.instance_type, self.requirements.as_ref())
            .or(either(launch.instance_type.as_deref(), launch.requirements.as_ref()))
    }

    /// Returns the types of the group's instances, except those that were plainly launched from something else.
    pub fn types_running(&self, asg: &AutoScalingGroup) -> BTreeSet<String> {
        let current = asg.instances().iter().filter(|instance| self.may_have_launched(instance));
        current.filter_map(|instance| present(instance.instance_type())).map(str::to_owned).collect()
    }

    fn may_have_launched(&self, instance: &Instance) -> bool {
        let template = instance.launch_template().and_then(TemplateRef::new);
        match (&self.source, template, present(instance.launch_configuration_name())) {
            (None, ..) | (_, None, None) => true,
            (Some(LaunchSource::Template(ours)), Some(theirs), _) => {
                let other_version = ours.is_pinned() && theirs.is_pinned() && ours.version != theirs.version;
                ours.id_or_name == theirs.id_or_name && !other_version
            }
            (Some(LaunchSource::Configuration(ours)), _, Some(theirs)) => ours.0 == theirs,
            _ => false,
        }
    }
}
