//! Node groups as the cloud's command-line tool prints them. Only a cloud provider can interpret that output.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tideline_cloudprovider::{GroupDetails, NodeGroup};

use crate::settings::CloudSettings;

/// The cloud provider's function that turns a description into node groups.
pub type DescriptionReader = fn(&Description, &CloudSettings) -> anyhow::Result<DescribedGroups>;

/// The objects that the cloud's command-line tool printed, sorted by type.
#[derive(Default)]
pub struct Description {
    pub groups: Vec<Value>,
    pub launch_templates: Vec<Value>,
    pub launch_configurations: Vec<Value>,
    pub images: Vec<Value>,
    /// These are EKS managed node groups.
    pub nodegroups: Vec<Value>,
    /// The instance ids of the cluster's nodes, which show whose group a short name in `--nodes` stands for.
    pub own_instances: Vec<String>,
}

/// What the cloud provider reads from a [`Description`].
pub struct DescribedGroups {
    /// The groups that are managed.
    pub groups: Vec<NodeGroup>,
    /// The names of the groups that are not managed.
    pub other_groups: Vec<String>,
    /// The names in `--nodes` that were not taken for short names, each with the reason and the fix.
    pub refused_names: BTreeMap<String, String>,
    pub details: BTreeMap<String, GroupDetails>,
    /// The groups whose instances the cloud is replacing itself.
    pub refreshing_groups: BTreeSet<String>,
    /// What the description lacks, and what is assumed in its place.
    pub notes: Vec<String>,
}
