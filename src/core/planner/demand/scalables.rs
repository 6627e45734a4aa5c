//! The workloads that buffers refer to: what their pods are like, and how many they want.

use std::collections::BTreeMap;
use std::time::Duration;

use super::controller_pods::{Controller, muster};
use crate::model::{Cluster, HashMap, Name, Pod, Resource, Scalable, Time};
use crate::planner::types::{Action, Outbox};

const READ_AGAIN: Duration = Duration::from_mins(1);

pub(super) struct Workload<'c> {
    pub pod: &'c Pod,
    pub replicas: u32,
}

/// A namespace, and a workload in it.
type Named<'c> = (&'c Name, &'c Scalable);

/// The templates of those that have no pod. A pod is the better model, as it has been through admission.
#[derive(Default)]
pub(in crate::planner) struct Scalables(BTreeMap<(Name, Scalable), Reading>);

#[derive(Default)]
struct Reading {
    /// `None` while it is being read.
    due: Option<Time>,
    template: Option<Result<Box<Pod>, String>>,
}

impl Scalables {
    /// One whose template has yet to be read is left out.
    pub(super) fn find<'c>(
        &'c mut self,
        cluster: &'c Cluster,
        named: impl Iterator<Item = Named<'c>>,
        out: &mut Outbox,
    ) -> BTreeMap<Named<'c>, Result<Workload<'c>, String>> {
        let families = families(cluster, named);
        let crews = muster(cluster, families.values().flat_map(|family| family.controllers.iter().copied()));
        let (mut found, mut podless) = (BTreeMap::new(), Vec::new());
        for (named, Family { controllers, replicas }) in families {
            let crews = controllers.iter().filter_map(|controller| crews.get(controller));
            match crews.clone().map(|crew| crew.newest).max_by_key(|pod| (pod.created, pod.uid)) {
                Some(pod) => {
                    let replicas = replicas.unwrap_or_else(|| crews.map(|crew| crew.pods).sum());
                    found.insert(named, Ok(Workload { pod, replicas }));
                }
                None => podless.push((named, replicas.unwrap_or(0))),
            }
        }
        self.read_if_due(podless.iter().map(|(named, _)| *named), out);
        for ((namespace, scalable), replicas) in podless {
            let template = self.0[&(namespace.clone(), scalable.clone())].template.as_ref();
            let workload =
                template.map(|it| it.as_deref().map(|pod| Workload { pod, replicas }).map_err(String::clone));
            found.extend(workload.map(|workload| ((namespace, scalable), workload)));
        }
        found
    }

    pub fn on_read(
        &mut self,
        namespace: Name,
        workload: Scalable,
        result: Result<Option<Box<Pod>>, String>,
        out: &mut Outbox,
    ) {
        let named = (namespace, workload);
        let Some(reading) = self.0.get_mut(&named) else { return };
        let (Scalable { kind, name }, before) = (named.1, reading.template.take());
        let template = match (result, &before) {
            (Ok(pod), _) => pod.ok_or_else(|| format!("There is no {kind} {name}")),
            (Err(_), Some(Ok(known))) => Ok(known.clone()),
            (Err(error), _) => Err(format!("{kind} {name} has no pod, and its template cannot be read: {error}")),
        };
        out.rescan |= before.as_ref() != Some(&template);
        *reading = Reading { due: Some(out.now + READ_AGAIN), template: Some(template) };
    }

    fn read_if_due<'c>(&mut self, named: impl Iterator<Item = Named<'c>>, out: &mut Outbox) {
        let mut known = std::mem::take(&mut self.0);
        for (namespace, workload) in named.map(|(namespace, workload)| (namespace.clone(), workload.clone())) {
            let id = (namespace.clone(), workload.clone());
            let mut reading = known.remove(&id).unwrap_or(Reading { due: Some(out.now), template: None });
            if reading.due.take_if(|at| *at <= out.now).is_some() {
                out.act(Action::ReadTemplate { namespace, workload });
            }
            self.0.insert(id, reading);
        }
    }
}

/// A workload and the controllers below it, as a Deployment has its ReplicaSets.
struct Family<'c> {
    controllers: Vec<Controller<'c>>,
    /// `None` if none of them is of a kind that is watched.
    replicas: Option<u32>,
}

fn families<'c>(cluster: &'c Cluster, named: impl Iterator<Item = Named<'c>>) -> BTreeMap<Named<'c>, Family<'c>> {
    let alone =
        |(namespace, it): Named<'c>| Family { controllers: vec![(namespace, &it.kind, &it.name)], replicas: None };
    let mut families = BTreeMap::from_iter(named.map(|named| (named, alone(named))));
    let by_digest = HashMap::from_iter(families.keys().map(|named| ((named.0, named.1.digest()), *named)));
    for (kind, key, owner) in cluster.owners().take_while(|_| !by_digest.is_empty()) {
        let kind = Resource::of(kind).name;
        for digest in [Scalable { kind: Name::new_static(kind), name: key.name.clone() }.digest(), owner.parent] {
            let named = by_digest.get(&(&key.namespace, digest));
            let Some(family) = named.and_then(|named| families.get_mut(named)) else { continue };
            family.controllers.extend((digest == owner.parent).then_some((&*key.namespace, kind, &*key.name)));
            family.replicas = Some(family.replicas.unwrap_or(0).saturating_add(owner.replicas));
        }
    }
    families
}
