//! Which of the labels on a group's nodes its next node will have.

use super::learning::{instance_type, is_settled};
use crate::model::{Labels, Name, Time, keys};
use crate::planner::census::Member;
use crate::planner::groups::Group;

/// With fewer nodes, values that all differ may be two versions of a group's label.
const MIN_NODES_TO_COMPARE: usize = 3;

/// The labels that a group's samples have in common.
pub(super) struct SharedLabels {
    pub labels: Labels,
    /// The keys that every node has with a value of its own, other than [`keys::PER_NODE_LABELS`].
    pub per_node: Vec<Name>,
}

/// `samples` are newest first, and not empty. The values are those of the newest one's zone.
pub(super) fn shared_by(group: &Group, samples: &[&Member], now: Time) -> SharedLabels {
    let newest = samples[0];
    let zone = |sample: &Member| &group.cloud.instances[sample.instance].zone;
    let settled: Vec<_> = samples.iter().filter(|sample| is_settled(sample, now)).collect();
    let alike = |sample: &&&Member| {
        zone(sample) == zone(newest) && instance_type(group, sample) == instance_type(group, newest)
    };
    let peers: Vec<_> = samples.iter().filter(alike).collect();
    let differs_on_all = |key: &Name| {
        let values = Vec::from_iter(peers.iter().map_while(|peer| peer.node.labels.get(key)));
        values.len() >= MIN_NODES_TO_COMPARE && (1..values.len()).all(|index| !values[..index].contains(&values[index]))
    };
    let is_declared =
        |key: &Name| group.cloud.template.iter().any(|template| template.labels.contains_key(key.as_str()));

    // The newest node may not have all its labels yet, so those of a settled one fill the gaps.
    let seen = match settled.first() {
        Some(sample) => sample.node.labels.overlaid(&newest.node.labels),
        None => newest.node.labels.clone(),
    };
    let mut per_node = Vec::new();
    let mut labels = seen.filtered(|key, value| {
        let is_known_to_vary =
            keys::PER_NODE_LABELS.contains(&key.as_str()) || key == keys::EXCLUDE_FROM_LOAD_BALANCERS;
        if is_known_to_vary || !settled.iter().all(|sample| sample.node.labels.get(key).is_some()) {
            return false;
        }
        // Most labels are decided here, which keeps a scan cheap.
        if samples.len() > 1 && samples[..2].iter().all(|sample| sample.node.labels.get(key) == Some(value)) {
            return true;
        }
        let names_a_node = samples.iter().any(|sample| sample.node.is_named_by(value));
        let is_per_node = (names_a_node || differs_on_all(key)) && !is_declared(key);
        if is_per_node {
            per_node.push(key.clone());
        }
        !is_per_node
    });
    if let Some(other) = settled.first() {
        labels = moved_to_zone(&labels, zone(other), zone(newest));
    }
    SharedLabels { labels, per_node }
}

/// Replaces the zone `from` by `to` in every label that has it as its value.
pub(super) fn moved_to_zone(labels: &Labels, from: &str, to: &str) -> Labels {
    if from == to || from.is_empty() {
        return labels.clone();
    }
    labels.overlaid(&labels.iter().filter(|(_, value)| *value == from).map(|(key, _)| (key, to)).collect())
}
