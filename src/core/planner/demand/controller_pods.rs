//! The pods of a few controllers, found in one pass over all.

use crate::model::{Cluster, HashMap, HashSet, Placement, Pod};

/// A controller's namespace, kind and name.
pub(super) type Controller<'a> = (&'a str, &'a str, &'a str);

#[derive(Clone, Copy)]
pub(super) struct ControllerPods<'a> {
    pub newest: &'a Pod,
    pub pods: u32,
    /// Those that are no demand yet, as no scheduler has looked at them.
    pub untried: u32,
}

pub(super) fn muster<'a>(
    cluster: &'a Cluster,
    controllers: impl Iterator<Item = Controller<'a>>,
) -> HashMap<Controller<'a>, ControllerPods<'a>> {
    let (wanted, mut crews) = (HashSet::from_iter(controllers), HashMap::<_, ControllerPods>::default());
    if wanted.is_empty() {
        return crews;
    }
    for pod in cluster.pods().filter(|pod| pod.deleted.is_none()) {
        let controller =
            pod.traits.owner.as_ref().map(|it| (pod.namespace().as_str(), it.distinct_kind(), it.name.as_str()));
        let Some(controller) = controller.filter(|controller| wanted.contains(controller)) else { continue };
        let crew = crews.entry(controller).or_insert(ControllerPods { newest: pod, pods: 0, untried: 0 });
        crew.pods += 1;
        crew.untried += u32::from(pod.placement == Placement::Untried && !cluster.is_waiting(pod));
        crew.newest = std::cmp::max_by_key(crew.newest, pod, |pod| (pod.created, pod.uid));
    }
    crews
}
