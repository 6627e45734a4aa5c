//! Which of the labels on a group's nodes its next node will have.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::learned::{instance_type, is_settled};
use crate::model::{Labels, Name, Time, keys};
use crate::planner::census::Member;
use crate::planner::groups::Group;

/// With fewer nodes, values that all differ may be two versions of a group's label.
const FEWEST_TO_COMPARE: usize = 3;
/// The stored state is bounded, and an agent may write any number of labels.
const MAX_CHANGES: usize = 32;

pub(super) struct SharedLabels {
    pub labels: Labels,
    /// The keys that every node has with a value of its own, other than [`keys::OF_ONE_NODE`].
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
        values.len() >= FEWEST_TO_COMPARE && (1..values.len()).all(|at| !values[..at].contains(&values[at]))
    };
    let is_declared = |key: &Name| group.cloud.template.iter().any(|it| it.labels.contains_key(key.as_str()));

    let seen =
        settled.first().map_or_else(|| newest.node.labels.clone(), |it| it.node.labels.overlaid(&newest.node.labels));
    let mut per_node = Vec::new();
    let mut labels = seen.filtered(|key, value| {
        let is_known_to_vary = keys::OF_ONE_NODE.contains(&key.as_str()) || key == keys::EXCLUDE_FROM_LOAD_BALANCERS;
        if is_known_to_vary || !settled.iter().all(|sample| sample.node.labels.get(key).is_some()) {
            return false;
        }
        // Most labels are settled here, which keeps a scan cheap.
        if samples.len() > 1 && samples[..2].iter().all(|sample| sample.node.labels.get(key) == Some(value)) {
            return true;
        }
        let names_a_node = samples.iter().any(|sample| sample.node.is_named_by(value));
        let is_per_node = (names_a_node || differs_on_all(key)) && !is_declared(key);
        per_node.extend(is_per_node.then(|| key.clone()));
        !is_per_node
    });
    if let Some(other) = settled.first() {
        labels = moved_to_zone(&labels, zone(other), zone(newest));
    }
    SharedLabels { labels, per_node }
}

/// Whichever key names the zone, it names the new one now.
pub(super) fn moved_to_zone(labels: &Labels, from: &str, to: &str) -> Labels {
    if from == to {
        return labels.clone();
    }
    labels.overlaid(&labels.iter().filter(|(_, value)| *value == from).map(|(key, _)| (key, to)).collect())
}

/// The labels that changed on nodes that were already running, each with its earlier value if it had one. An agent may
/// do the same to the next node, and a person will not, so a new node may have either value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct LabelChanges(BTreeMap<Name, Option<Name>>);

impl LabelChanges {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn record(&mut self, before: &Labels, after: &Labels) {
        if before == after {
            return;
        }
        for (key, _) in before.iter().chain(after.iter()) {
            if before.get(key) != after.get(key) && self.0.len() < MAX_CHANGES {
                self.0.entry(key.clone()).or_insert_with(|| before.get(key).cloned());
            }
        }
        self.0.retain(|key, earlier| earlier.as_ref() != after.get(key));
    }

    pub fn undo(&self, labels: &Labels) -> Labels {
        let earlier = self.0.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))).collect();
        labels.filtered(|key, _| !self.0.contains_key(key)).overlaid(&earlier)
    }
}
