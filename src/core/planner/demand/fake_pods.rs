//! Pods that exist only in a plan. They cause scale-up and hold room against scale-down, as pending pods do.

use std::sync::Arc;

use super::{PodBatch, Quorum, Reach};
use crate::model::{HashMap, Key, Name, OwnerRef, Placement, Pod, Time, Uid};
use crate::planner::types::Purpose;

/// So that an absurd count cannot exhaust our memory.
pub(super) const MAX_OF_ONE_OBJECT: u32 = 50_000;
/// One tenant must leave room for the others.
const MAX_OF_ONE_NAMESPACE: usize = 60_000;
const MAX_IN_A_SCAN: usize = 200_000;
/// A phantom has its own copy of its volume claims, so it counts once more for this many of them.
const CLAIMS_WORTH_A_PHANTOM: usize = 4;

pub(super) const TOO_MANY: &str = "requests and buffers together ask for more pods than one scan plans for";

/// The phantoms of one object.
pub(in crate::planner) struct FakePodSet {
    pub origin: Key,
    pub purpose: Purpose,
    pub reach: Reach,
    /// All get a place, or none.
    pub is_atomic: bool,
    pub pods: Vec<Pod>,
}

/// One scan's, in the order in which they are served.
#[derive(Default)]
pub(in crate::planner) struct FakePodSets {
    pub all: Vec<FakePodSet>,
    phantoms: usize,
    phantoms_by_namespace: HashMap<Name, usize>,
}

/// What a phantom has from the object that it stands for.
pub(super) struct Origin<'k> {
    pub key: &'k Key,
    pub uid: Uid,
    pub created: Time,
    pub purpose: Purpose,
}

impl FakePodSet {
    pub fn batch(&self) -> PodBatch<'_> {
        let quorum = Quorum { pods: if self.is_atomic { self.pods.len() } else { 0 }, ..Quorum::default() };
        PodBatch { pods: self.pods.iter().collect(), quorum, reach: self.reach, purpose: self.purpose }
    }
}

impl FakePodSets {
    /// `sets` are models, and how many like each. Past a limit, an atomic wish waits and any other is cut short.
    /// Returns how many phantoms were made.
    pub(super) fn add(&mut self, origin: Origin, sets: &[(&Pod, u32)], reach: Reach, is_atomic: bool) -> usize {
        let in_namespace = self.phantoms_by_namespace.entry(origin.key.namespace.clone()).or_default();
        let room = (MAX_IN_A_SCAN - self.phantoms).min(MAX_OF_ONE_NAMESPACE - *in_namespace);
        let room = room.min(MAX_OF_ONE_OBJECT as usize);
        let weight = |model: &Pod| 1 + model.claims.len() / CLAIMS_WORTH_A_PHANTOM;
        if is_atomic && sets.iter().map(|(model, count)| weight(model) * *count as usize).sum::<usize>() > room {
            return 0;
        }
        let (mut pods, mut used) = (Vec::new(), 0);
        for (set, (model, count)) in (0..).zip(sets) {
            let (like, count) = (origin.phantom_of(model), ((room - used) / weight(model)).min(*count as usize));
            let uids = (0..count as u64).map(|nth| origin.uid.derived(set << 32 | nth));
            pods.extend(uids.map(|uid| Pod { uid, ..like.clone() }));
            used += count * weight(model);
        }
        self.phantoms += used;
        *in_namespace += used;
        let made = pods.len();
        self.all.push(FakePodSet { origin: origin.key.clone(), purpose: origin.purpose, reach, is_atomic, pods });
        made
    }

    /// One phantom of each kind.
    pub fn models(&self) -> impl Iterator<Item = &Pod> {
        let sets = self.all.iter().flat_map(|wish| wish.pods.chunk_by(|a, b| Arc::ptr_eq(&a.needs, &b.needs)));
        sets.map(|set| &set[0])
    }
}

impl Origin<'_> {
    fn phantom_of(&self, model: &Pod) -> Pod {
        let prefix = match self.purpose {
            Purpose::Request => "provisioning-request",
            Purpose::Buffer => "capacity-buffer",
            _ => "next-replica",
        };
        let (name, own_suffix) = (format!("{prefix}-{}", self.key.name).into(), format!("-{}", model.name));
        // A replica gets volumes of its own, wherever it lands.
        let shared = model.claims.iter().filter(|claim| !claim.ephemeral && !claim.name.ends_with(&own_suffix));
        let mut pod =
            Pod { name, claims: shared.cloned().collect(), created: self.created, deleted: None, ..model.clone() };
        pod.placement = Placement::Fake;
        let traits = Arc::make_mut(&mut pod.traits);
        traits.owner = Some(OwnerRef { kind: prefix.into(), name: pod.name.clone(), built_in: None });
        (traits.daemon, traits.mirror) = (false, false);
        pod
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_namespace_cannot_use_up_the_phantoms_of_a_scan() {
        let (mut fake_pod_sets, model) = (FakePodSets::default(), Pod::default());
        let made = ["odd", "odd", "odd", "odd", "shop"].map(|namespace| {
            let key = Key::new(namespace, "buffer");
            let origin = Origin { key: &key, uid: Uid::default(), created: Time::default(), purpose: Purpose::Buffer };
            fake_pod_sets.add(origin, &[(&model, u32::MAX)], Reach::New, false)
        });
        assert_eq!(made, [50_000, 10_000, 0, 0, 50_000]);
    }
}
