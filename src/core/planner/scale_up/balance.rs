//! Whether two groups are alike enough to share a scale-up.

use crate::model::{Name, Node, Resources, keys};
use crate::planner::settings::BalancingSettings;
use crate::planner::templates::Template;
use crate::scheduler::TemplateNode;

/// Labels that tell groups or zones apart, and say nothing of what a node can run.
const IGNORED_LABELS: [&str; 19] = [
    keys::HOSTNAME,
    keys::ZONE,
    keys::REGION,
    keys::BETA_ZONE,
    keys::BETA_REGION,
    keys::EBS_ZONE,
    keys::ZONE_ID,
    keys::EKSCTL_INSTANCE_ID,
    "alpha.eksctl.io/nodegroup-name",
    "beta.kubernetes.io/fluentd-ds-ready",
    keys::EKS_NODE_GROUP,
    "eks.amazonaws.com/nodegroup-image",
    "eks.amazonaws.com/sourceLaunchTemplateId",
    "eks.amazonaws.com/sourceLaunchTemplateVersion",
    "k8s.amazonaws.com/eniConfig",
    "kops.k8s.io/instancegroup",
    "lifecycle",
    "vpc.amazonaws.com/eniConfig",
    // Version 1 snapshots may have this on the groups of EKS, although no node does.
    "nodegroup-name",
];

/// One of the two groups that are compared.
#[derive(Clone, Copy)]
pub(super) struct ComparedGroup<'a> {
    pub name: &'a str,
    pub template: &'a Template,
}

/// Whether the groups' nodes have the same labels and nearly the same size, as `--balance-similar-node-groups` asks.
pub(super) fn are_similar(a: ComparedGroup, b: ComparedGroup, settings: &BalancingSettings) -> bool {
    let are_alike = |of_a: &TemplateNode, of_b: &TemplateNode| {
        have_similar_labels([(a.name, &of_a.node), (b.name, &of_b.node)], settings)
            && (!settings.only_labels.is_empty() || have_similar_sizes(of_a, of_b, settings))
    };
    if are_alike(&a.template.certain().template_nodes[0], &b.template.certain().template_nodes[0]) {
        return true;
    }
    // A prediction rarely resembles a real node, so a group without one is compared by the predictions for both.
    let both_are_learned = a.template.is_learned && b.template.is_learned;
    let predictions = a.template.predicted.as_ref().zip(b.template.predicted.as_ref());
    !both_are_learned && predictions.is_some_and(|(of_a, of_b)| are_alike(of_a, of_b))
}

/// Each node comes with the name of its group.
fn have_similar_labels(nodes: [(&str, &Node); 2], settings: &BalancingSettings) -> bool {
    let [of_a, of_b] = nodes.map(|(_, node)| &node.labels);
    if !settings.only_labels.is_empty() {
        return settings.only_labels.iter().all(|key| of_a.get(key).is_some() && of_a.get(key) == of_b.get(key));
    }
    let may_differ = |key: &Name| {
        IGNORED_LABELS.contains(&key.as_str())
            || settings.ignored_labels.iter().any(|ignored| ignored == key)
            || nodes.iter().all(|(group, node)| only_repeats_identity(key, group, node))
    };
    of_a.iter().chain(of_b.iter()).all(|(key, _)| of_a.get(key) == of_b.get(key) || may_differ(key))
}

/// Whether the node's value for this label merely repeats its name, its zone or its group.
fn only_repeats_identity(key: &str, group: &str, node: &Node) -> bool {
    let Some(value) = node.labels.get(key) else { return false };
    let repeats = |other: &str| node.labels.get(other) == Some(value);
    let names_the_group = value == group || repeats(keys::EKS_NODE_GROUP) || repeats("alpha.eksctl.io/nodegroup-name");
    // `team=data` on a group called `data` still tells it from another team's.
    let is_about_groups = || ["group", "pool", "asg"].iter().any(|word| key.to_ascii_lowercase().contains(word));
    *value == node.name || repeats(keys::ZONE) || repeats(keys::ZONE_ID) || (names_the_group && is_about_groups())
}

fn have_similar_sizes(a: &TemplateNode, b: &TemplateNode, settings: &BalancingSettings) -> bool {
    a.devices.len() == b.devices.len()
        && are_within_ratio(&a.node.capacity, &b.node.capacity, |name| {
            if name == "memory" { settings.memory_ratio } else { 0.0 }
        })
        && are_within_ratio(&a.node.allocatable, &b.node.allocatable, |_| settings.allocatable_ratio)
        && are_within_ratio(&a.free(), &b.free(), |_| settings.free_ratio)
}

/// Whether each resource differs by no more than its `ratio` of the larger amount.
fn are_within_ratio(a: &Resources, b: &Resources, ratio: impl Fn(&str) -> f64) -> bool {
    a.iter().chain(b.iter()).all(|(name, _)| {
        let (x, y) = (a.get(&name), b.get(&name));
        x.abs_diff(y) as f64 <= ratio(&name) * x.max(y).abs() as f64
    })
}
