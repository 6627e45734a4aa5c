//! The pods of a few controllers, found in one pass over all pods.

use crate::model::{Cluster, HashMap, HashSet, Placement, Pod};

/// The owner of some pods, such as a ReplicaSet or a Job.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Controller<'a> {
    pub namespace: &'a str,
    pub kind: &'a str,
    pub name: &'a str,
}

/// A summary of one controller's pods, other than those that are being deleted.
#[derive(Clone, Copy)]
pub(super) struct ControllerPods<'a> {
    pub newest: &'a Pod,
    pub pods: u32,
    /// How many of the pods are no demand yet, as no scheduler has looked at them.
    pub untried: u32,
}

/// A controller that has no pod is left out of the result.
pub(super) fn pods_by_controller<'a>(
    cluster: &'a Cluster,
    controllers: impl Iterator<Item = Controller<'a>>,
) -> HashMap<Controller<'a>, ControllerPods<'a>> {
    let wanted = HashSet::from_iter(controllers);
    let mut by_controller = HashMap::<_, ControllerPods>::default();
    if wanted.is_empty() {
        return by_controller;
    }
    for pod in cluster.pods().filter(|pod| pod.deleted.is_none()) {
        let Some(owner) = &pod.traits.owner else { continue };
        let controller = Controller { namespace: pod.namespace(), kind: owner.distinct_kind(), name: &owner.name };
        if !wanted.contains(&controller) {
            continue;
        }
        let found = by_controller.entry(controller).or_insert(ControllerPods { newest: pod, pods: 0, untried: 0 });
        found.pods += 1;
        found.untried += u32::from(pod.placement == Placement::Untried && !cluster.is_waiting(pod));
        found.newest = std::cmp::max_by_key(found.newest, pod, |pod| (pod.created, pod.uid));
    }
    by_controller
}
