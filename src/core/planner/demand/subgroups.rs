//! Volcano's `subGroupPolicy`: a gang starts only once enough of its subgroups are complete.

use std::collections::BTreeMap;

use crate::model::{HashMap, Name, Pod, SubgroupPolicy, Uid};

/// What a gang's subgroups still lack. The default, for a gang without subgroups, is met by any pods.
#[derive(Clone, Default)]
pub(in crate::planner) struct Subgroups {
    /// How many complete subgroups each policy needs.
    needed: Vec<usize>,
    /// The subgroups that lack the fewest members come first.
    all: Vec<Subgroup>,
    /// The position in `all` of each waiting member's subgroup.
    positions: HashMap<Uid, usize>,
}

#[derive(Clone)]
struct Subgroup {
    policy: usize,
    /// How many more members must be placed for the subgroup to be complete.
    lacking: usize,
    waiting: Vec<Uid>,
}

impl Subgroups {
    pub fn new(policies: &[SubgroupPolicy], waiting: &[&Pod], placed: &[&Pod]) -> Self {
        let mut by_name = BTreeMap::<(usize, Vec<&Name>), Subgroup>::new();
        let members = waiting.iter().map(|pod| (*pod, true)).chain(placed.iter().map(|pod| (*pod, false)));
        for (pod, is_waiting) in members {
            let Some((policy, values)) = subgroup_of(pod, policies) else { continue };
            let new = || Subgroup { policy, lacking: policies[policy].size as usize, waiting: Vec::new() };
            let subgroup = by_name.entry((policy, values)).or_insert_with(new);
            if is_waiting {
                subgroup.waiting.push(pod.uid);
            } else {
                subgroup.lacking = subgroup.lacking.saturating_sub(1);
            }
        }
        let mut all = Vec::from_iter(by_name.into_values());
        all.sort_by_key(|subgroup| subgroup.lacking);
        let positions =
            all.iter().enumerate().flat_map(|(index, subgroup)| subgroup.waiting.iter().map(move |uid| (*uid, index)));
        let needed = policies.iter().map(|policy| policy.min_subgroups as usize).collect();
        Self { needed, positions: positions.collect(), all }
    }

    pub fn are_met_by(&self, pods: &[&Pod]) -> bool {
        let mut present = vec![0; self.all.len()];
        for index in pods.iter().filter_map(|pod| self.positions.get(&pod.uid)) {
            present[*index] += 1;
        }
        let mut needed = self.needed.clone();
        for (subgroup, _) in self.all.iter().zip(present).filter(|(subgroup, present)| *present >= subgroup.lacking) {
            needed[subgroup.policy] = needed[subgroup.policy].saturating_sub(1);
        }
        needed.iter().all(|subgroups| *subgroups == 0)
    }

    /// The fewest waiting members that complete the subgroups which are needed.
    pub fn fewest_members(&self) -> Vec<Uid> {
        let mut needed = self.needed.clone();
        let mut members = Vec::new();
        for subgroup in self.all.iter().filter(|subgroup| subgroup.waiting.len() >= subgroup.lacking) {
            if needed[subgroup.policy] > 0 {
                needed[subgroup.policy] -= 1;
                members.extend(&subgroup.waiting[..subgroup.lacking]);
            }
        }
        members
    }

    /// Pods that are sorted by this fill one subgroup before they begin the next.
    pub fn position_of(&self, pod: &Pod) -> Option<usize> {
        self.positions.get(&pod.uid).copied()
    }
}

/// Returns the index of the first policy that selects the pod and whose labels it has, with its values for those.
fn subgroup_of<'p>(pod: &'p Pod, policies: &[SubgroupPolicy]) -> Option<(usize, Vec<&'p Name>)> {
    let labels = &pod.identity.labels;
    policies.iter().enumerate().filter(|(_, policy)| policy.members.matches(labels)).find_map(|(index, policy)| {
        let values = policy.label_keys.iter().map(|key| labels.get(key).filter(|value| !value.is_empty()));
        Some((index, values.collect::<Option<_>>()?))
    })
}
