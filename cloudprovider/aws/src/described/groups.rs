//! Auto Scaling groups, as the AWS command line prints them.

use aws_sdk_autoscaling::types as sdk;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::requirements::Requirements;
use super::{Text, each, variant};

/// One item of `aws autoscaling describe-auto-scaling-groups`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Group {
    auto_scaling_group_name: String,
    min_size: i32,
    max_size: i32,
    desired_capacity: i32,
    desired_capacity_type: Option<String>,
    status: Option<String>,
    availability_zones: Option<Vec<String>>,
    launch_configuration_name: Option<String>,
    launch_template: Option<Template>,
    mixed_instances_policy: Option<Mixed>,
    instances: Option<Vec<Instance>>,
    suspended_processes: Option<Vec<Process>>,
    tags: Option<Vec<Tag>>,
    availability_zone_distribution: Option<ZoneDistribution>,
    warm_pool_configuration: Option<IgnoredAny>,
    warm_pool_size: Option<i32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ZoneDistribution {
    capacity_distribution_strategy: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Template {
    launch_template_id: Option<String>,
    launch_template_name: Option<String>,
    version: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Mixed {
    launch_template: Option<MixedTemplate>,
    instances_distribution: Option<Distribution>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct MixedTemplate {
    launch_template_specification: Option<Template>,
    overrides: Option<Vec<Override>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Override {
    instance_requirements: Option<Requirements>,
    image_id: Option<String>,
    instance_type: Option<String>,
    weighted_capacity: Option<Text>,
    launch_template_specification: Option<Template>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Distribution {
    on_demand_base_capacity: Option<i32>,
    on_demand_percentage_above_base_capacity: Option<i32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Instance {
    instance_id: String,
    instance_type: Option<String>,
    availability_zone: Option<String>,
    lifecycle_state: Option<String>,
    health_status: Option<String>,
    launch_configuration_name: Option<String>,
    launch_template: Option<Template>,
    protected_from_scale_in: Option<bool>,
    weighted_capacity: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    process_name: String,
    suspension_reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tag {
    key: String,
    value: Option<Text>,
}

impl Group {
    pub fn into_sdk(self) -> sdk::AutoScalingGroup {
        let process = |process: Process| {
            sdk::SuspendedProcess::builder()
                .process_name(process.process_name)
                .set_suspension_reason(process.suspension_reason)
                .build()
        };
        let zone_distribution = self.availability_zone_distribution.map(|distribution| {
            let strategy = distribution.capacity_distribution_strategy.map(variant);
            sdk::AvailabilityZoneDistribution::builder().set_capacity_distribution_strategy(strategy).build()
        });
        let tag =
            |tag: Tag| sdk::TagDescription::builder().key(tag.key).set_value(tag.value.map(|text| text.0)).build();
        sdk::AutoScalingGroup::builder()
            .auto_scaling_group_name(self.auto_scaling_group_name)
            .min_size(self.min_size)
            .max_size(self.max_size)
            .desired_capacity(self.desired_capacity)
            .set_desired_capacity_type(self.desired_capacity_type)
            .set_status(self.status)
            .set_availability_zones(self.availability_zones)
            .set_launch_configuration_name(self.launch_configuration_name)
            .set_launch_template(self.launch_template.map(Template::into_sdk))
            .set_mixed_instances_policy(self.mixed_instances_policy.map(Mixed::into_sdk))
            .set_instances(each(self.instances, Instance::into_sdk))
            .set_suspended_processes(each(self.suspended_processes, process))
            .set_tags(each(self.tags, tag))
            .set_availability_zone_distribution(zone_distribution)
            .set_warm_pool_configuration(
                self.warm_pool_configuration.map(|_| sdk::WarmPoolConfiguration::builder().build()),
            )
            .set_warm_pool_size(self.warm_pool_size)
            .build()
    }
}

impl Template {
    fn into_sdk(self) -> sdk::LaunchTemplateSpecification {
        sdk::LaunchTemplateSpecification::builder()
            .set_launch_template_id(self.launch_template_id)
            .set_launch_template_name(self.launch_template_name)
            .set_version(self.version.map(|text| text.0))
            .build()
    }
}

impl Mixed {
    fn into_sdk(self) -> sdk::MixedInstancesPolicy {
        let convert_override = |changes: Override| {
            sdk::LaunchTemplateOverrides::builder()
                .set_instance_type(changes.instance_type)
                .set_instance_requirements(changes.instance_requirements.map(Requirements::into_sdk))
                .set_image_id(changes.image_id)
                .set_weighted_capacity(changes.weighted_capacity.map(|text| text.0))
                .set_launch_template_specification(changes.launch_template_specification.map(Template::into_sdk))
                .build()
        };
        let template = self.launch_template.map(|template| {
            sdk::LaunchTemplate::builder()
                .set_launch_template_specification(template.launch_template_specification.map(Template::into_sdk))
                .set_overrides(each(template.overrides, convert_override))
                .build()
        });
        let distribution = self.instances_distribution.map(|distribution| {
            sdk::InstancesDistribution::builder()
                .set_on_demand_base_capacity(distribution.on_demand_base_capacity)
                .set_on_demand_percentage_above_base_capacity(distribution.on_demand_percentage_above_base_capacity)
                .build()
        });
        sdk::MixedInstancesPolicy::builder()
            .set_launch_template(template)
            .set_instances_distribution(distribution)
            .build()
    }
}

impl Instance {
    fn into_sdk(self) -> sdk::Instance {
        sdk::Instance::builder()
            .instance_id(self.instance_id)
            .set_instance_type(self.instance_type)
            .set_availability_zone(self.availability_zone)
            .set_lifecycle_state(self.lifecycle_state.map(variant))
            .set_health_status(self.health_status)
            .set_launch_configuration_name(self.launch_configuration_name)
            .set_launch_template(self.launch_template.map(Template::into_sdk))
            .set_protected_from_scale_in(self.protected_from_scale_in)
            .set_weighted_capacity(self.weighted_capacity.map(|text| text.0))
            .build()
    }
}
