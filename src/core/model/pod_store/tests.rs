//! Tests that the store's tables and indexes shrink again.

use super::*;
use crate::model::{ClaimRef, Labels, Requirement, Selector};

/// A pod that has nothing in common with any other, not even a label key.
fn unique_pod(name: &Name) -> Pod {
    let selector = Selector(vec![Requirement::equals(name, name)]);
    let term = PodTerm { pods: PodSelector::in_namespace(name, selector.clone()), topology_key: name.clone() };
    let rules = Arc::new(NodeRules { selector, ..NodeRules::default() });
    Pod {
        uid: Uid::new(name),
        identity: Arc::new(Identity { namespace: name.clone(), labels: Labels::from_iter([(name, name)]) }),
        needs: Arc::new(Needs { rules, anti_affinity: [Arc::new(term)].into(), ..Needs::default() }),
        traits: Arc::new(Traits { scheduler: name.clone(), ..Traits::default() }),
        claims: [ClaimRef { name: name.clone(), ephemeral: false }].into(),
        placement: Placement::Bound(name.clone()),
        ..Pod::default()
    }
}

#[test]
fn churn_leaves_nothing_behind() {
    let mut store = PodStore::default();
    for name in (0..3000).map(|number| Name::from(number.to_string())) {
        let pod = unique_pod(&name);
        store.insert(Pod { placement: Placement::Untried, ..pod.clone() });
        store.insert_node(Node { name: name.clone(), labels: pod.identity.labels.clone(), ..Node::default() });
        store.insert(pod);
        assert_eq!(store.by_label[&name].len(), 1);
        store.remove_node(&name);
        store.remove(Uid::new(&name));
    }
    assert_eq!((store.entries.len(), store.slots.len()), (1, 1));
    assert!(store.by_uid.is_empty() && store.unbound.is_empty() && store.slot_ids.is_empty());
    assert!(store.by_anti_affinity.is_empty() && store.by_claim.is_empty());
    assert!(store.by_label.values().all(HashMap::is_empty));
    let Interners { labels, identities, needs, rules, terms, traits, profiles } = &store.shared;
    assert!(profiles.len() < 200);
    let sizes =
        [labels.len(), identities.len(), needs.len(), rules.len(), terms.len(), traits.len(), store.by_label.len()];
    assert!(sizes.iter().all(|size| *size < 200), "{sizes:?}");
}
