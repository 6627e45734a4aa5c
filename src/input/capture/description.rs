//! Node groups as the cloud's own command line prints them. Only a cloud provider can make sense of that.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tideline_cloudprovider::{GroupDetails, NodeGroup};

use crate::settings::CloudSettings;

/// The cloud provider's function that turns a description into node groups.
pub type DescriptionReader = fn(&Description, &CloudSettings) -> anyhow::Result<DescribedGroups>;

/// What the cloud's own command line has printed.
#[derive(Default)]
pub struct Description {
    pub groups: Vec<Value>,
    pub launch_templates: Vec<Value>,
    pub launch_configurations: Vec<Value>,
    pub images: Vec<Value>,
    pub nodegroups: Vec<Value>,
}

/// What a [`Description`] comes to.
pub struct DescribedGroups {
    /// The groups that are managed.
    pub groups: Vec<NodeGroup>,
    /// The names of the groups that are not.
    pub other_groups: Vec<String>,
    pub details: BTreeMap<String, GroupDetails>,
    /// The groups whose instances the cloud is replacing itself.
    pub refreshing_groups: BTreeSet<String>,
    /// What the description lacks, and what is assumed in its place.
    pub notes: Vec<String>,
}
