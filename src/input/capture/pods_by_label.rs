//! Counts the pods that a manifest selects, without testing every pod for every manifest.

use std::sync::Arc;

use tideline_core::model::{HashMap, Identity, Name, Selector};

/// The pods of each namespace, and of each label within it.
#[derive(Default)]
pub(super) struct PodsByLabel(HashMap<Name, Namespace>);

#[derive(Default)]
struct Namespace {
    pods: Vec<Arc<Identity>>,
    /// Positions in `pods`, by a label's key and value.
    by_label: HashMap<(Name, Name), Vec<u32>>,
}

impl PodsByLabel {
    pub fn of<'p>(pods: impl Iterator<Item = &'p Arc<Identity>>) -> Self {
        let mut index = Self::default();
        pods.for_each(|pod| index.add(pod));
        index
    }

    pub fn add(&mut self, pod: &Arc<Identity>) {
        let namespace = self.0.entry(pod.namespace.clone()).or_default();
        for (key, value) in pod.labels.iter() {
            namespace.by_label.entry((key.clone(), value.clone())).or_default().push(namespace.pods.len() as u32);
        }
        namespace.pods.push(Arc::clone(pod));
    }

    pub fn count(&self, namespace: &Name, selector: &Selector) -> usize {
        let Some(Namespace { pods, by_label }) = self.0.get(namespace) else { return 0 };
        let having = |(key, values): (&Name, &[Name])| {
            Vec::from_iter(values.iter().filter_map(|value| by_label.get(&(key.clone(), value.clone()))))
        };
        let matches = |pod: &&Arc<Identity>| selector.matches(&pod.labels);
        // Any one requirement finds every match, so the one with the fewest pods is used.
        match selector.anchors().map(having).min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>()) {
            Some(lists) => {
                lists.into_iter().flatten().map(|position| &pods[*position as usize]).filter(matches).count()
            }
            None => pods.iter().filter(matches).count(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tideline_core::model::{Requirement, Test};

    use super::*;

    fn name() -> impl Strategy<Value = Name> {
        prop::sample::select(&["a", "b", "c"][..]).prop_map(Name::new)
    }

    fn requirement() -> impl Strategy<Value = Requirement> {
        let values = || prop::collection::btree_set(name(), 1..3).prop_map(Box::from_iter);
        let test = prop_oneof![values().prop_map(Test::In), values().prop_map(Test::NotIn), Just(Test::Exists)];
        (name(), test).prop_map(|(key, test)| Requirement { key, test })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_count_is_that_of_testing_every_pod(
            pods in prop::collection::vec((name(), prop::collection::vec((name(), name()), 0..4)), 0..40),
            selector in prop::collection::vec(requirement(), 0..3).prop_map(Selector),
        ) {
            let pods = pods.into_iter().map(|(namespace, labels)| Identity { namespace, labels: labels.into_iter().collect() });
            let pods = Vec::from_iter(pods.map(Arc::new));
            let expected = pods.iter().filter(|pod| pod.namespace == "a" && selector.matches(&pod.labels)).count();
            prop_assert_eq!(PodsByLabel::of(pods.iter()).count(&Name::new("a"), &selector), expected);
        }
    }
}
