//! Decides which Auto Scaling groups Tideline manages.

use std::collections::BTreeMap;
use std::sync::Mutex;

use aws_sdk_autoscaling::types::{AutoScalingGroup, Filter};

use crate::short_names::ManagedGroups;
use crate::{AwsConfig, NamedGroup, group, lock};

/// The groups that `--nodes` names, and the tags that `--node-group-auto-discovery` asks for.
pub(crate) struct Selection {
    pub named: BTreeMap<String, NamedGroup>,
    /// The Auto Scaling group that each short name among `named` stands for. An entry outlasts a reply that lacks its
    /// group, because the group is then read again by its full name.
    full_names: Mutex<BTreeMap<String, String>>,
    /// The tags that a discovered group must have. A value of `None` matches any value.
    tags: BTreeMap<String, Option<String>>,
}

impl Selection {
    pub fn new(config: &AwsConfig) -> Self {
        let named = config.named_groups.iter().map(|named| (named.name.clone(), named.clone()));
        let tags =
            config.discovery_tags.iter().cloned().map(|(key, value)| (key, value.filter(|value| !value.is_empty())));
        Self { named: named.collect(), full_names: Mutex::default(), tags: tags.collect() }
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
        let is_named = self.named_group(group::name(asg)).is_some();
        is_named || (!self.tags.is_empty() && self.tags.iter().all(has_tag))
    }

    /// Returns the `--nodes` entry for an Auto Scaling group. One with its full name wins over one with its short name.
    pub fn named_group(&self, full_name: &str) -> Option<&NamedGroup> {
        self.named.get(full_name).or_else(|| {
            let full_names = lock(&self.full_names);
            self.named.get(full_names.iter().find(|(_, full)| *full == full_name)?.0)
        })
    }

    /// Returns the name of the Auto Scaling group that a name in `--nodes` is taken to mean.
    pub fn full_name(&self, name: &str) -> String {
        lock(&self.full_names).get(name).map_or(name, String::as_str).to_owned()
    }

    /// Stops taking a name for a short name, because an Auto Scaling group has exactly that name.
    pub fn take_literally(&self, name: &str) {
        lock(&self.full_names).remove(name);
    }

    /// Takes each of `names` for the short name of a group of `cluster`. Returns those that are refused, with why.
    pub fn take_as_short_names(
        &self,
        names: &[&str],
        managed: &ManagedGroups,
        cluster: Option<&str>,
    ) -> BTreeMap<String, String> {
        let mut refused = BTreeMap::new();
        for &name in names {
            match managed.find(name, cluster) {
                Ok(Some(full_name)) => drop(lock(&self.full_names).insert(name.into(), full_name.into())),
                Ok(None) => {}
                Err(why) => drop(refused.insert(name.into(), why)),
            }
        }
        refused
    }
}
