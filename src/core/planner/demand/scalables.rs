//! The workloads that buffers and reservations refer to: what their pods are like, and how many they want.

use std::collections::BTreeMap;
use std::time::Duration;

use super::controller_pods::{Controller, pods_by_controller};
use crate::model::{Cluster, HashMap, Name, Pod, Resource, Scalable, Time};
use crate::planner::types::{Action, Outbox};

/// How often the template of a workload without pods is read.
const READ_INTERVAL: Duration = Duration::from_mins(1);

/// A model of a workload's pods, and how many replicas the workload wants.
pub(in crate::planner) struct Workload<'c> {
    pub pod: &'c Pod,
    pub replicas: u32,
    /// How many of its pods have a node or count as pending.
    pub pods: u32,
}

/// A namespace, and a workload in it.
type WorkloadRef<'c> = (&'c Name, &'c Scalable);

/// The pod templates of the workloads that have no pod. A pod is the better model, as it has been through admission.
#[derive(Clone, Default)]
pub(in crate::planner) struct Scalables(BTreeMap<(Name, Scalable), TemplateRead>);

#[derive(Clone, Default)]
struct TemplateRead {
    /// When to read the template again. It is `None` while a read is under way.
    due: Option<Time>,
    template: Option<Result<Box<Pod>, String>>,
}

impl Scalables {
    /// Looks up each of the workloads. One whose template has yet to be read is left out.
    pub fn find<'c>(
        &'c mut self,
        cluster: &'c Cluster,
        references: impl Iterator<Item = WorkloadRef<'c>>,
        out: &mut Outbox,
    ) -> BTreeMap<WorkloadRef<'c>, Result<Workload<'c>, String>> {
        let families = families(cluster, references);
        let by_controller =
            pods_by_controller(cluster, families.values().flat_map(|family| family.controllers.iter().copied()));
        let mut found = BTreeMap::new();
        let mut without_pods = Vec::new();
        for (reference, Family { controllers, replicas }) in families {
            let existing = controllers.iter().filter_map(|controller| by_controller.get(controller));
            match existing.clone().map(|existing| existing.newest).max_by_key(|pod| (pod.created, pod.uid)) {
                Some(pod) => {
                    let pods = existing.clone().map(|existing| existing.pods - existing.untried).sum();
                    let replicas = replicas.unwrap_or_else(|| existing.map(|existing| existing.pods).sum());
                    found.insert(reference, Ok(Workload { pod, replicas, pods }));
                }
                None => without_pods.push((reference, replicas.unwrap_or(0))),
            }
        }
        self.read_if_due(without_pods.iter().map(|(reference, _)| *reference), out);
        for ((namespace, scalable), replicas) in without_pods {
            let workload = match &self.0[&(namespace.clone(), scalable.clone())].template {
                Some(Ok(pod)) => Ok(Workload { pod, replicas, pods: 0 }),
                Some(Err(error)) => Err(error.clone()),
                None => continue,
            };
            found.insert((namespace, scalable), workload);
        }
        found
    }

    /// Takes in the answer to an [`Action::ReadTemplate`]. If the read has failed, the last template stays in use.
    /// An answer that was not asked for is kept until the next scan, as a command gives its answers before it scans.
    pub fn on_read(
        &mut self,
        namespace: Name,
        workload: Scalable,
        result: Result<Option<Box<Pod>>, String>,
        out: &mut Outbox,
    ) {
        let id = (namespace, workload);
        let was_asked_for = self.0.contains_key(&id);
        let read = self.0.entry(id.clone()).or_default();
        let (_, Scalable { kind, name }) = id;
        let before = read.template.take();
        let template = match (result, &before) {
            (Ok(pod), _) => pod.ok_or_else(|| format!("There is no {kind} {name}")),
            (Err(_), Some(Ok(known))) => Ok(known.clone()),
            (Err(error), _) => Err(format!("{kind} {name} has no pod, and its template cannot be read: {error}")),
        };
        out.rescan |= was_asked_for && before.as_ref() != Some(&template);
        *read = TemplateRead { due: Some(out.now + READ_INTERVAL), template: Some(template) };
    }

    /// Asks for the templates of these workloads that are due, and forgets those of all others.
    fn read_if_due<'c>(&mut self, references: impl Iterator<Item = WorkloadRef<'c>>, out: &mut Outbox) {
        let mut known = std::mem::take(&mut self.0);
        for (namespace, workload) in references.map(|(namespace, workload)| (namespace.clone(), workload.clone())) {
            let id = (namespace.clone(), workload.clone());
            let mut read = known.remove(&id).unwrap_or(TemplateRead { due: Some(out.now), template: None });
            if read.due.take_if(|due| *due <= out.now).is_some() {
                out.act(Action::ReadTemplate { namespace, workload });
            }
            self.0.insert(id, read);
        }
    }
}

/// A workload and the controllers below it, as a Deployment has its ReplicaSets.
struct Family<'c> {
    controllers: Vec<Controller<'c>>,
    /// The replicas that they want, or `None` if none of them is of a kind that is watched.
    replicas: Option<u32>,
}

fn families<'c>(
    cluster: &'c Cluster,
    references: impl Iterator<Item = WorkloadRef<'c>>,
) -> BTreeMap<WorkloadRef<'c>, Family<'c>> {
    let mut families = BTreeMap::new();
    for (namespace, scalable) in references {
        let itself = Controller { namespace, kind: &scalable.kind, name: &scalable.name };
        families.insert((namespace, scalable), Family { controllers: vec![itself], replicas: None });
    }
    if families.is_empty() {
        return families;
    }
    let by_digest = HashMap::from_iter(
        families.keys().map(|&(namespace, scalable)| ((namespace, scalable.digest()), (namespace, scalable))),
    );
    for (kind, key, owner) in cluster.owners() {
        let kind = Resource::of(kind).name;
        // A controller counts if a reference names either the controller itself or its parent.
        let own_digest = Scalable { kind: Name::new_static(kind), name: key.name.clone() }.digest();
        for digest in [own_digest, owner.parent] {
            let reference = by_digest.get(&(&key.namespace, digest));
            let Some(family) = reference.and_then(|reference| families.get_mut(reference)) else { continue };
            if digest == owner.parent {
                family.controllers.push(Controller { namespace: &key.namespace, kind, name: &key.name });
            }
            family.replicas = Some(family.replicas.unwrap_or(0).saturating_add(owner.replicas));
        }
    }
    families
}
