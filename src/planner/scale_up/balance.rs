//! Whether two groups are alike enough to share a scale-up.

use crate::fit::Blueprint;
use crate::model::{Name, Resources, keys};
use crate::planner::templates::Template;
use crate::settings::BalancingSettings;

/// Labels that tell groups or zones apart, and say nothing of what a node can run.
const IGNORED_LABELS: [&str; 14] = [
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
    "eks.amazonaws.com/nodegroup",
    "k8s.amazonaws.com/eniConfig",
    "kops.k8s.io/instancegroup",
    "lifecycle",
];

pub(super) fn similar(a: &Template, b: &Template, settings: &BalancingSettings) -> bool {
    let (best_a, best_b) = (&a.certain().blueprints[0], &b.certain().blueprints[0]);
    // A prediction rarely resembles a real node, so a group without one is compared with the other's prediction.
    alike(best_a, best_b, settings)
        || match (&a.predicted, &b.predicted) {
            (Some(predicted), None) => alike(predicted, best_b, settings),
            (None, Some(predicted)) => alike(best_a, predicted, settings),
            _ => false,
        }
}

fn alike(a: &Blueprint, b: &Blueprint, settings: &BalancingSettings) -> bool {
    let (labels_a, labels_b) = (&a.node.labels, &b.node.labels);
    if !settings.only_labels.is_empty() {
        return settings
            .only_labels
            .iter()
            .all(|key| labels_a.get(key).is_some() && labels_a.get(key) == labels_b.get(key));
    }
    let counts = |(key, _): &(&Name, &Name)| {
        !IGNORED_LABELS.contains(&key.as_str()) && !settings.ignored_labels.iter().any(|ignored| ignored == *key)
    };
    labels_a.iter().filter(counts).eq(labels_b.iter().filter(counts))
        && a.devices.len() == b.devices.len()
        && within(&a.node.capacity, &b.node.capacity, |name| if name == "memory" { settings.memory_ratio } else { 0.0 })
        && within(&a.node.allocatable, &b.node.allocatable, |_| settings.allocatable_ratio)
        && within(&a.free(), &b.free(), |_| settings.free_ratio)
}

fn within(a: &Resources, b: &Resources, ratio: impl Fn(&str) -> f64) -> bool {
    a.iter().chain(b.iter()).all(|(name, _)| {
        let (x, y) = (a.get(&name), b.get(&name));
        x.abs_diff(y) as f64 <= ratio(&name) * x.max(y).abs() as f64
    })
}
