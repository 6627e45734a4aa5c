//! Which groups are ours.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::{AutoScalingGroup, Filter};

use crate::{AwsConfig, NamedGroup, group};

pub(crate) struct Selection {
    pub named: BTreeMap<String, NamedGroup>,
    /// `None` matches any value.
    tags: BTreeMap<String, Option<String>>,
}

impl Selection {
    pub fn new(config: &AwsConfig) -> Self {
        let named = config.named_groups.iter().map(|named| (named.name.clone(), named.clone()));
        let tags = config.discovery_tags.iter().cloned().map(|(key, value)| (key, value.filter(|v| !v.is_empty())));
        Self { named: named.collect(), tags: tags.collect() }
    }

    /// `None` without discovery, because to AWS no filters means every group in the account.
    pub fn filters(&self) -> Option<Vec<Filter>> {
        let filters = self.tags.iter().map(|(key, value)| match value {
            Some(value) => Filter::builder().name(format!("tag:{key}")).values(value).build(),
            None => Filter::builder().name("tag-key").values(key).build(),
        });
        (!self.tags.is_empty()).then(|| filters.collect())
    }

    pub fn includes(&self, asg: &AutoScalingGroup) -> bool {
        let has = |(key, wanted): (&String, &Option<String>)| {
            group::tags(asg).any(|(found, value)| found == key && wanted.as_deref().is_none_or(|w| w == value))
        };
        self.named.contains_key(group::name(asg)) || !self.tags.is_empty() && self.tags.iter().all(has)
    }
}
