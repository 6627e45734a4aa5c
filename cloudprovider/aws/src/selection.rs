//! Decides which Auto Scaling groups Tideline manages.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::{AutoScalingGroup, Filter};

use crate::{AwsConfig, NamedGroup, group};

/// The groups that `--nodes` names, and the tags that `--node-group-auto-discovery` asks for.
pub(crate) struct Selection {
    pub named: BTreeMap<String, NamedGroup>,
    /// The tags that a discovered group must have. A value of `None` matches any value.
    tags: BTreeMap<String, Option<String>>,
}

impl Selection {
    pub fn new(config: &AwsConfig) -> Self {
        let named = config.named_groups.iter().map(|named| (named.name.clone(), named.clone()));
        let tags =
            config.discovery_tags.iter().cloned().map(|(key, value)| (key, value.filter(|value| !value.is_empty())));
        Self { named: named.collect(), tags: tags.collect() }
    }

    /// Returns the filters that list the discovered groups. Without discovery it returns `None`, because to AWS an
    /// empty list of filters means every group in the account.
    pub fn filters(&self) -> Option<Vec<Filter>> {
        if self.tags.is_empty() {
            return None;
        }
        let filters = self.tags.iter().map(|(key, value)| match value {
            Some(value) => Filter::builder().name(format!("tag:{key}")).values(value).build(),
            None => Filter::builder().name("tag-key").values(key).build(),
        });
        Some(filters.collect())
    }

    pub fn includes(&self, asg: &AutoScalingGroup) -> bool {
        let has_tag = |(key, wanted): (&String, &Option<String>)| {
            group::tags(asg)
                .any(|(found, value)| found == key && wanted.as_deref().is_none_or(|wanted| wanted == value))
        };
        let is_named = self.named.contains_key(group::name(asg));
        is_named || (!self.tags.is_empty() && self.tags.iter().all(has_tag))
    }
}
