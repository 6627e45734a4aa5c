//! The groups of a capture that `--nodes` names, by their full or their short names.

use tideline_cloudprovider::{NodeGroup, NodeMatching};
use tideline_core::decode::decode;
use tideline_core::model::{Kind, Object, keys};

use super::contents::Capture;
use crate::settings::{CloudSettings, NamedGroup};

impl Capture {
    /// Says of each name in `--nodes` that selects no group why that is, and after a semicolon what to do.
    pub fn missing_groups(&self, settings: &CloudSettings) -> Vec<String> {
        let why_missing = |NamedGroup { name, .. }: &NamedGroup| {
            let not_found =
                || format!("--nodes names group {name}, which was not found; check its name and AWS_REGION");
            let refusal = self.refused_names.get(name).filter(|_| self.groups.iter().all(|group| group.name != *name));
            refusal.cloned().or_else(|| self.groups_called(name).is_empty().then(not_found))
        };
        settings.named_groups.iter().filter_map(why_missing).collect()
    }

    /// Gives a snapshot's groups the bounds from `--nodes`, but never less than the cloud's own minimum.
    pub(super) fn apply_named_bounds(&mut self, named_groups: &[NamedGroup]) {
        for named in named_groups {
            let name = &named.name;
            let index = match self.groups_called(name)[..] {
                [] => continue,
                [index] => index,
                ref several => {
                    let several = Vec::from_iter(several.iter().map(|index| &self.groups[*index].name));
                    let why = format!(
                        "--nodes names {name:?}, and the snapshot has several groups of that name: {several:?}; \
                         give the Auto Scaling group's name"
                    );
                    self.refused_names.insert(name.clone(), why);
                    continue;
                }
            };
            let group = &mut self.groups[index];
            // A flag with the group's full name wins over one with its short name.
            let named = named_groups.iter().find(|other| other.name == group.name).unwrap_or(named);
            group.min = named.min.max(group.cloud_min);
            group.max = named.max.max(group.cloud_min);
        }
    }

    /// A snapshot from before short names were recorded has them in its managed node groups' labels.
    pub(super) fn recover_short_names(&mut self) {
        for NodeGroup { name, template, .. } in &self.groups {
            if let Some(details) = self.cloud.details.get_mut(name)
                && details.drains_its_nodes
                && details.short_name.is_none()
            {
                details.short_name =
                    template.as_ref().and_then(|template| template.labels.get(keys::EKS_NODE_GROUP)).cloned();
            }
        }
    }

    pub(super) fn instances_of_nodes(&self) -> Vec<String> {
        let objects =
            self.all(Kind::Node).filter_map(|(_, json)| decode(Kind::Node, json.get().as_bytes()).ok()?.object);
        let instance = |object| match object {
            Object::Node(node) => Some(node.instance_by(NodeMatching::Ec2InstanceId).to_string()),
            _ => None,
        };
        objects.filter_map(instance).collect()
    }

    /// The index of the group with this full name, or else those of the groups with this short name.
    fn groups_called(&self, name: &str) -> Vec<usize> {
        if let Some(index) = self.groups.iter().position(|group| group.name == name) {
            return vec![index];
        }
        let short_name = |index: usize| self.cloud.details.get(&self.groups[index].name)?.short_name.as_deref();
        (0..self.groups.len()).filter(|index| short_name(*index) == Some(name)).collect()
    }
}
