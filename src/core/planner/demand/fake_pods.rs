//! Pods that exist only in a plan. They cause scale-up and hold room against scale-down, as pending pods do.

use std::sync::Arc;

use super::{BatchMinimum, PodBatch, UsableNodes};
use crate::model::{HashMap, Key, Name, OwnerRef, Placement, Pod, Time, Uid};
use crate::planner::types::Purpose;

/// This limit keeps an absurd count from exhausting Tideline's memory.
pub(super) const MAX_FAKE_PODS_PER_OBJECT: u32 = 50_000;
/// One tenant must leave room for the others.
const MAX_FAKE_PODS_PER_NAMESPACE: usize = 60_000;
const MAX_FAKE_PODS_PER_SCAN: usize = 200_000;
/// A fake pod has its own copy of its volume claims, so it counts once more against the limits for this many of them.
const CLAIMS_WORTH_A_POD: usize = 4;

/// What an object's status says when one of these limits has been reached.
pub(super) const TOO_MANY_FAKE_PODS: &str = "requests and buffers together ask for more pods than one scan plans for";

/// The fake pods of one ProvisioningRequest, CapacityBuffer, controller or reservation, or of the forecast.
pub(in crate::planner) struct FakePodSet {
    pub origin: Key,
    pub purpose: Purpose,
    pub usable_nodes: UsableNodes,
    pub fit: Fit,
    pub pods: Vec<Pod>,
}

/// How much of a set must find room.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::planner) enum Fit {
    AllOrNone,
    AsManyAsPossible,
}

/// The fake pod sets of one scan, in the order in which they are placed.
#[derive(Default)]
pub(in crate::planner) struct FakePodSets {
    pub all: Vec<FakePodSet>,
    /// How much of [`MAX_FAKE_PODS_PER_SCAN`] is used.
    used: usize,
    used_by_namespace: HashMap<Name, usize>,
}

/// What a fake pod has from the object that it stands for.
pub(in crate::planner) struct Origin<'k> {
    pub key: &'k Key,
    pub uid: Uid,
    pub created: Time,
    pub purpose: Purpose,
}

impl FakePodSet {
    pub fn batch(&self) -> PodBatch<'_> {
        let pods = match self.fit {
            Fit::AllOrNone => self.pods.len(),
            Fit::AsManyAsPossible => 0,
        };
        let minimum = BatchMinimum { pods, ..BatchMinimum::default() };
        PodBatch { pods: self.pods.iter().collect(), minimum, usable_nodes: self.usable_nodes, purpose: self.purpose }
    }
}

impl FakePodSets {
    /// Adds a set with so many copies of each of the `models`, and returns how many fake pods it has. Past a limit, a
    /// set that must fit whole is left out, and any other is cut short.
    pub fn add(&mut self, origin: Origin, models: &[(&Pod, u32)], usable_nodes: UsableNodes, fit: Fit) -> usize {
        let used_in_namespace = self.used_by_namespace.entry(origin.key.namespace.clone()).or_default();
        let room = (MAX_FAKE_PODS_PER_SCAN - self.used).min(MAX_FAKE_PODS_PER_NAMESPACE - *used_in_namespace);
        let room = room.min(MAX_FAKE_PODS_PER_OBJECT as usize);
        let weight = |model: &Pod| 1 + model.claims.len() / CLAIMS_WORTH_A_POD;
        if fit == Fit::AllOrNone
            && models.iter().map(|(model, count)| weight(model) * *count as usize).sum::<usize>() > room
        {
            return 0;
        }
        let mut pods = Vec::new();
        let mut used = 0;
        for (model_index, (model, count)) in (0..).zip(models) {
            let fake_pod = origin.fake_pod_from(model);
            let count = ((room - used) / weight(model)).min(*count as usize);
            let uids = (0..count as u64).map(|copy| origin.uid.derived(model_index << 32 | copy));
            pods.extend(uids.map(|uid| Pod { uid, ..fake_pod.clone() }));
            used += count * weight(model);
        }
        self.used += used;
        *used_in_namespace += used;
        let made = pods.len();
        self.all.push(FakePodSet { origin: origin.key.clone(), purpose: origin.purpose, usable_nodes, fit, pods });
        made
    }

    /// Returns one fake pod for each model.
    pub fn models(&self) -> impl Iterator<Item = &Pod> {
        let copies = self.all.iter().flat_map(|set| set.pods.chunk_by(|a, b| Arc::ptr_eq(&a.needs, &b.needs)));
        copies.map(|copies| &copies[0])
    }
}

impl Origin<'_> {
    fn fake_pod_from(&self, model: &Pod) -> Pod {
        let prefix = self.purpose.fake_pod_prefix();
        let name = format!("{prefix}-{}", self.key.name).trim_end_matches('-').into();
        let own_suffix = format!("-{}", model.name);
        // A replica gets volumes of its own, wherever it lands.
        let shared = model.claims.iter().filter(|claim| !claim.ephemeral && !claim.name.ends_with(&own_suffix));
        let mut pod =
            Pod { name, claims: shared.cloned().collect(), created: self.created, deleted: None, ..model.clone() };
        pod.placement = Placement::Fake;
        let traits = Arc::make_mut(&mut pod.traits);
        traits.owner = Some(OwnerRef { kind: prefix.into(), name: pod.name.clone(), built_in: None });
        traits.daemon = false;
        traits.mirror = false;
        pod
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_namespace_cannot_use_up_the_fake_pods_of_a_scan() {
        let mut fake_pod_sets = FakePodSets::default();
        let model = Pod::default();
        let made = ["odd", "odd", "odd", "odd", "shop"].map(|namespace| {
            let key = Key::new(namespace, "buffer");
            let origin = Origin { key: &key, uid: Uid::default(), created: Time::default(), purpose: Purpose::Buffer };
            fake_pod_sets.add(origin, &[(&model, u32::MAX)], UsableNodes::New, Fit::AsManyAsPossible)
        });
        assert_eq!(made, [50_000, 10_000, 0, 0, 50_000]);
    }
}
