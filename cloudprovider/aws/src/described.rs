//! Groups from what the AWS command line prints, without a call to AWS.

use aws_sdk_autoscaling::types as sdk;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tideline_cloudprovider::{CloudError, CloudErrorKind, NodeGroup};
use tideline_machines::Volume;

use crate::lookups::{Bootstrap, LaunchSettings, Lookups, TemplateRef};
use crate::provider::convert;
use crate::selection::Selection;
use crate::tags::GroupTags;
use crate::{AwsConfig, group};

const USUAL_TAG: &str = "k8s.io/cluster-autoscaler/enabled";
const TYPE_LABEL: &str = "node.kubernetes.io/instance-type";

/// Reads the items of `describe-auto-scaling-groups` and `describe-launch-template-versions`. Returns the groups that
/// `config` selects, and the names of the others.
///
/// If it selects none at all, those with Cluster Autoscaler's usual tag are taken, or every one if none has it.
pub fn read_description(
    groups: &[Value],
    launch_templates: &[Value],
    mut config: AwsConfig,
) -> Result<(Vec<NodeGroup>, Vec<String>), CloudError> {
    let groups: Vec<sdk::AutoScalingGroup> =
        parse::<Group>(groups, "AutoScalingGroupName")?.into_iter().map(Group::into_sdk).collect();
    let mut versions = parse::<Version>(launch_templates, "LaunchTemplateName")?;
    versions.sort_by_key(|version| version.version_number);
    let lookups = Lookups::offline();
    versions.iter().for_each(|version| version.seed(&lookups));

    let is_open = config.named_groups.is_empty() && config.discovery_tags.is_empty();
    let takes_all = is_open && !groups.iter().flat_map(group::tags).any(|(key, _)| key == USUAL_TAG);
    config.discovery_tags.extend(is_open.then(|| (USUAL_TAG.into(), None)));
    let selection = Selection::new(&config);
    let (ours, others): (Vec<_>, Vec<_>) = groups.iter().partition(|asg| takes_all || selection.includes(asg));
    let read = |asg: &sdk::AutoScalingGroup| {
        let tags = GroupTags::parse(group::tags(asg));
        let template = asg.launch_template().and_then(TemplateRef::new);
        if let Some(template) = template.filter(|template| lookups.templates.ask(template).found().is_none())
            && let Some(name) = tags.labels.get(TYPE_LABEL)
        {
            lookups
                .templates
                .seed(template, LaunchSettings { instance_type: Some(name.clone()), ..Default::default() });
        }
        let region = region(asg.availability_zones().first().map_or("", String::as_str));
        convert(asg, &tags, (&selection, &lookups), region, None).0
    };
    Ok((ours.into_iter().map(read).collect(), others.into_iter().map(|asg| group::name(asg).to_owned()).collect()))
}

/// `us-west-2` for `us-west-2a` and for `us-west-2-lax-1a`.
fn region(zone: &str) -> &str {
    zone.find(|c: char| c.is_ascii_digit()).map_or(zone, |digit| &zone[..=digit])
}

fn parse<T: DeserializeOwned>(items: &[Value], name: &str) -> Result<Vec<T>, CloudError> {
    let parse = |item: &Value| {
        let invalid =
            |error| format!("{}: {error}", item[name].as_str().map_or("an item".into(), |it| format!("{name} {it}")));
        serde_path_to_error::deserialize(item)
            .map_err(|error| CloudError::new(CloudErrorKind::Rejected, invalid(error)))
    };
    items.iter().map(parse).collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Group {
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
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Tag {
    key: String,
    value: Option<Text>,
}

/// YAML that has lost its quotation marks makes numbers and booleans of text.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Text(String);

impl From<Value> for Text {
    fn from(value: Value) -> Self {
        Self(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }
}

fn each<T, U>(items: Option<Vec<T>>, convert: impl Fn(T) -> U) -> Option<Vec<U>> {
    items.map(|items| items.into_iter().map(convert).collect())
}

impl Group {
    fn into_sdk(self) -> sdk::AutoScalingGroup {
        let process = |it: Process| sdk::SuspendedProcess::builder().process_name(it.process_name).build();
        let tag = |it: Tag| sdk::TagDescription::builder().key(it.key).set_value(it.value.map(|it| it.0)).build();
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
            .build()
    }
}

impl Template {
    fn into_sdk(self) -> sdk::LaunchTemplateSpecification {
        sdk::LaunchTemplateSpecification::builder()
            .set_launch_template_id(self.launch_template_id)
            .set_launch_template_name(self.launch_template_name)
            .set_version(self.version.map(|it| it.0))
            .build()
    }
}

impl Mixed {
    fn into_sdk(self) -> sdk::MixedInstancesPolicy {
        let changes = |it: Override| {
            sdk::LaunchTemplateOverrides::builder()
                .set_instance_type(it.instance_type)
                .set_weighted_capacity(it.weighted_capacity.map(|it| it.0))
                .set_launch_template_specification(it.launch_template_specification.map(Template::into_sdk))
                .build()
        };
        let template = self.launch_template.map(|it| {
            sdk::LaunchTemplate::builder()
                .set_launch_template_specification(it.launch_template_specification.map(Template::into_sdk))
                .set_overrides(each(it.overrides, changes))
                .build()
        });
        let distribution = self.instances_distribution.map(|it| {
            sdk::InstancesDistribution::builder()
                .set_on_demand_base_capacity(it.on_demand_base_capacity)
                .set_on_demand_percentage_above_base_capacity(it.on_demand_percentage_above_base_capacity)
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
            .set_lifecycle_state(self.lifecycle_state.as_deref().map(Into::into))
            .set_health_status(self.health_status)
            .set_launch_configuration_name(self.launch_configuration_name)
            .set_launch_template(self.launch_template.map(Template::into_sdk))
            .set_protected_from_scale_in(self.protected_from_scale_in)
            .set_weighted_capacity(self.weighted_capacity.map(|it| it.0))
            .build()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Version {
    launch_template_id: Option<String>,
    launch_template_name: Option<String>,
    version_number: i64,
    default_version: Option<bool>,
    launch_template_data: Data,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Data {
    instance_type: Option<String>,
    user_data: Option<String>,
    block_device_mappings: Option<Vec<Mapping>>,
    #[serde(default)]
    instance_market_options: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Mapping {
    device_name: String,
    ebs: Option<Disk>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Disk {
    volume_size: Option<i32>,
}

impl Version {
    /// In rising order of versions, so that the last stays as `$Latest`.
    fn seed(&self, lookups: &Lookups) {
        let data = &self.launch_template_data;
        let volume = |it: &Mapping| Some(Volume::new(&it.device_name, it.ebs.as_ref()?.volume_size));
        let default = self.default_version.filter(|is| *is).map(|_| "$Default".to_owned());
        for version in [self.version_number.to_string(), "$Latest".into()].into_iter().chain(default) {
            for (name, is_id) in [(&self.launch_template_id, true), (&self.launch_template_name, false)] {
                let settings = LaunchSettings {
                    version: Some(self.version_number),
                    instance_type: data.instance_type.clone(),
                    volumes: data.block_device_mappings.iter().flatten().filter_map(volume).collect(),
                    bootstrap: Bootstrap::read(data.user_data.as_deref()),
                    spot: data.instance_market_options["MarketType"] == "spot",
                    ..LaunchSettings::default()
                };
                let id_or_name = name.clone().unwrap_or_default();
                lookups.templates.seed(TemplateRef { id_or_name, is_id, version: version.clone() }, settings);
            }
        }
    }
}
