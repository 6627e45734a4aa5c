//! Reads groups from the saved output of the AWS command line, without a call to AWS.
//!
//! Each item is converted to the SDK's own type and stored in the caches of [`Lookups`], so files and a live account
//! are read by the same code. Whatever that code looks up and no file provides becomes a note.

mod groups;
mod launch;
mod nodegroup;
mod requirements;

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_autoscaling::types::AutoScalingGroup;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tideline_cloudprovider::{CloudError, CloudErrorKind, GroupDetails, NodeGroup};

use self::groups::Group;
use self::launch::{Configuration, Image, Version};
use self::nodegroup::Nodegroup;
use crate::lookups::{Lookups, ManagedGroup, NodegroupRef, is_updating};
use crate::provider::convert;
use crate::selection::Selection;
use crate::short_names::ManagedGroups;
use crate::tags::GroupTags;
use crate::{AwsConfig, details, group};

const DEFAULT_DISCOVERY_TAG: &str = "k8s.io/cluster-autoscaler/enabled";

/// The items that the AWS command line has printed, by the command that printed them.
#[derive(Clone, Copy, Default)]
#[non_exhaustive]
pub struct Descriptions<'a> {
    /// The items of `aws autoscaling describe-auto-scaling-groups`.
    pub groups: &'a [Value],
    /// The items of `aws ec2 describe-launch-template-versions`.
    pub launch_templates: &'a [Value],
    /// The items of `aws autoscaling describe-launch-configurations`.
    pub launch_configurations: &'a [Value],
    /// The items of `aws ec2 describe-images`.
    pub images: &'a [Value],
    /// The `nodegroup` of each `aws eks describe-nodegroup`.
    pub nodegroups: &'a [Value],
    /// The instance ids of the cluster's nodes. They show whose managed node group a short name stands for.
    pub own_instances: &'a [String],
    /// The EKS cluster's name. It counts only if `own_instances` do not show which cluster this is.
    pub cluster_name: Option<&'a str>,
}

/// What [`Descriptions`] say about an account.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct DescribedAccount {
    /// The groups that are selected.
    pub groups: Vec<NodeGroup>,
    /// The names of the groups that are not selected.
    pub other_groups: Vec<String>,
    /// The named groups that were not taken for short names, each with the reason and the fix.
    pub refused_names: BTreeMap<String, String>,
    /// The details of every group, selected or not, by name.
    pub details: BTreeMap<String, GroupDetails>,
    /// The selected groups whose nodes EKS is replacing.
    pub refreshing_groups: BTreeSet<String>,
    /// What a live account would have said and the descriptions do not, and what is assumed in its place.
    pub notes: Vec<String>,
}

/// Reads the items of `describe-auto-scaling-groups` and `describe-launch-template-versions`. Returns the groups that
/// `config` selects, and the names of the others. [`read_descriptions`] accepts more kinds of item, and returns more.
pub fn read_description(
    groups: &[Value],
    launch_templates: &[Value],
    config: AwsConfig,
) -> Result<(Vec<NodeGroup>, Vec<String>), CloudError> {
    let account = read_descriptions(Descriptions { groups, launch_templates, ..Descriptions::default() }, config)?;
    Ok((account.groups, account.other_groups))
}

/// Reads node groups from the output of the AWS command line.
///
/// If `config` has neither named groups nor discovery tags, the groups tagged `k8s.io/cluster-autoscaler/enabled` are
/// selected, or all groups if none has that tag.
pub fn read_descriptions(descriptions: Descriptions, mut config: AwsConfig) -> Result<DescribedAccount, CloudError> {
    let groups = parse::<Group>(descriptions.groups, "AutoScalingGroupName")?;
    let groups: Vec<AutoScalingGroup> = groups.into_iter().map(Group::into_sdk).collect();
    let lookups = Lookups::offline();
    seed_launch_settings(descriptions, &lookups)?;
    let updating = seed_nodegroups(descriptions.nodegroups, &lookups)?;

    let has_no_selection = config.named_groups.is_empty() && config.discovery_tags.is_empty();
    let takes_all =
        has_no_selection && !groups.iter().flat_map(group::tags).any(|(key, _)| key == DEFAULT_DISCOVERY_TAG);
    if has_no_selection {
        config.discovery_tags.push((DEFAULT_DISCOVERY_TAG.into(), None));
    }
    let selection = Selection::new(&config);

    let mut names = Vec::from_iter(selection.named.keys().map(String::as_str));
    names.retain(|name| groups.iter().all(|asg| group::name(asg) != *name));
    let managed = ManagedGroups::among(&groups);
    let cluster = managed.own_cluster(descriptions.own_instances, descriptions.cluster_name);
    let refused_names = selection.take_as_short_names(&names, &managed, cluster);

    let mut account = DescribedAccount { refused_names, ..DescribedAccount::default() };
    for asg in &groups {
        let name = group::name(asg).to_owned();
        let tags = GroupTags::parse(group::tags(asg));
        account.details.insert(name.clone(), details::read(asg, &tags));
        if !takes_all && !selection.includes(asg) {
            account.other_groups.push(name);
            continue;
        }
        if NodegroupRef::new(&tags).is_some_and(|nodegroup| updating.contains(&nodegroup)) {
            account.refreshing_groups.insert(name);
        }
        let region = region(asg.availability_zones().first().map_or("", String::as_str));
        let (node_group, _pending) = convert(asg, &tags, &selection, &lookups, region, None);
        account.groups.push(node_group);
    }
    account.notes = lookups.notes_on_unanswered();
    Ok(account)
}

fn seed_launch_settings(descriptions: Descriptions, lookups: &Lookups) -> Result<(), CloudError> {
    let mut versions = parse::<Version>(descriptions.launch_templates, "LaunchTemplateName")?;
    versions.sort_by_key(|version| version.version_number);
    for version in versions {
        version.seed(lookups);
    }
    for configuration in parse::<Configuration>(descriptions.launch_configurations, "LaunchConfigurationName")? {
        configuration.seed(lookups);
    }
    for image in parse::<Image>(descriptions.images, "ImageId")? {
        image.seed(lookups);
    }
    Ok(())
}

/// Stores the managed node groups in `lookups`, and returns those that EKS is updating.
fn seed_nodegroups(items: &[Value], lookups: &Lookups) -> Result<Vec<NodegroupRef>, CloudError> {
    let mut updating = Vec::new();
    for nodegroup in parse::<Nodegroup>(items, "nodegroupName")? {
        let reference = nodegroup.reference();
        let nodegroup = nodegroup.into_sdk();
        updating.retain(|earlier| *earlier != reference);
        if is_updating(&nodegroup) == Some(true) {
            updating.push(reference.clone());
        }
        lookups.nodegroups.seed(reference, ManagedGroup::from(nodegroup));
    }
    Ok(updating)
}

/// Returns a zone's region: `us-west-2` for both `us-west-2a` and `us-west-2-lax-1a`.
fn region(zone: &str) -> &str {
    zone.find(|c: char| c.is_ascii_digit()).map_or(zone, |digit| &zone[..=digit])
}

/// Parses every item. An error names the item by the value of its `name_key`.
fn parse<T: DeserializeOwned>(items: &[Value], name_key: &str) -> Result<Vec<T>, CloudError> {
    let parse_item = |item: &Value| {
        serde_path_to_error::deserialize(item).map_err(|error| {
            let subject = match item[name_key].as_str() {
                Some(name) => format!("{name_key} {name}"),
                None => "an item".to_owned(),
            };
            CloudError::new(CloudErrorKind::Rejected, format!("{subject}: {error}"))
        })
    };
    items.iter().map(parse_item).collect()
}

/// A string that may arrive as a number or a boolean, as it does from YAML that has lost its quotation marks.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Text(String);

impl From<Value> for Text {
    fn from(value: Value) -> Self {
        Self(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }
}

/// Converts each item of an optional list.
fn each<T, U>(items: Option<Vec<T>>, convert: impl Fn(T) -> U) -> Option<Vec<U>> {
    items.map(|items| items.into_iter().map(convert).collect())
}

/// Converts a name to one of the SDK's enums, all of which accept any text.
fn variant<T: for<'a> From<&'a str>>(name: String) -> T {
    T::from(&name)
}
