//! What a cluster's controllers would add to a partial dump, or make of manifests that it has never seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use tideline_core::decode::{Decoded, decode, healthy_pods_needed};
use tideline_core::model::{Identity, Key, Kind, Name, Object, Placement, Resource};
use tideline_core::text::{counted, some_of};

use super::{Capture, Stored};

const MAX_NEW_PODS: u64 = 200_000;
/// The API server gives every namespace this label, with its name.
const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Default)]
pub(super) struct Gaps {
    pods: BTreeMap<Key, PodFacts>,
    workloads: BTreeMap<(Kind, Key), Value>,
    priorities: BTreeMap<String, i64>,
}

pub(super) struct PodFacts {
    identity: Arc<Identity>,
    owner: Option<(Kind, Name)>,
    /// No API server or scheduler has seen it.
    is_new: bool,
    /// Its affinity picks namespaces by a label other than their name.
    reads_namespace_labels: bool,
}

impl PodFacts {
    pub fn of(decoded: &Decoded) -> Option<Self> {
        let Some(Object::Pod(pod)) = &decoded.object else { return None };
        let terms = pod.needs.affinity.iter().chain(&pod.needs.anti_affinity);
        let mut requirements = terms.flat_map(|term| &term.pods.namespace_selector).flat_map(|selector| &selector.0);
        Some(Self {
            identity: Arc::clone(&pod.identity),
            owner: pod.traits.owner.as_ref().and_then(|owner| Some((owner.built_in?, owner.name.clone()))),
            is_new: decoded.resource_version.is_empty() && pod.placement == Placement::Untried,
            reads_namespace_labels: requirements.any(|requirement| requirement.key != NAMESPACE_NAME_LABEL),
        })
    }
}

/// The kind that would own its pods, if it is a workload that has yet to be applied.
fn unapplied(object: &Value) -> Option<Kind> {
    let kind = match object["kind"].as_str()? {
        "Deployment" | "ReplicaSet" => Kind::ReplicaSet,
        "StatefulSet" => Kind::StatefulSet,
        "Job" => Kind::Job,
        _ => return None,
    };
    (!was_applied(&object["metadata"]) && object["spec"]["template"].is_object()).then_some(kind)
}

/// Whether an API server has stored the object that has this metadata.
pub(super) fn was_applied(metadata: &Value) -> bool {
    !metadata["resourceVersion"].is_null() || !metadata["uid"].is_null()
}

fn owner(kind: Kind, key: &Key, spec: Value) -> Result<Stored> {
    Stored::new(kind, &json!({"metadata": {"name": key.name, "namespace": key.namespace}, "spec": spec}))
}

impl Gaps {
    pub fn wants(object: &Value) -> bool {
        object["kind"] == "PriorityClass" || unapplied(object).is_some()
    }

    pub fn note(&mut self, (kind, key): &(Kind, Key), pod: Option<PodFacts>) {
        match pod {
            Some(pod) => drop(self.pods.insert(key.clone(), pod)),
            None if *kind == Kind::Pod => drop(self.pods.remove(key)),
            None => {}
        }
    }

    pub fn take(&mut self, object: Value) -> Result<()> {
        if !Self::wants(&object) {
            return Ok(());
        }
        let (kind, metadata) = (object["kind"].as_str().unwrap_or_default(), &object["metadata"]);
        let name = metadata["name"].as_str().with_context(|| format!("a {kind} needs a `metadata.name`, as text"))?;
        let Some(owner_kind) = unapplied(&object) else {
            let value =
                object["value"].as_i64().with_context(|| format!("{kind} {name}: value: expected a whole number"))?;
            self.priorities.insert(name.into(), value);
            return Ok(());
        };
        let key = Key::new(metadata["namespace"].as_str().filter(|it| !it.is_empty()).unwrap_or("default"), name);
        // A DaemonSet keeps its template in the same place, so the path of a fault comes out right.
        if let Some(problem) = Stored::new(Kind::DaemonSet, &object)?.problem() {
            return Err(anyhow!(problem.replacen("DaemonSet", kind, 1)));
        }
        wanted(&object).with_context(|| format!("{kind} {key}"))?;
        self.workloads.insert((owner_kind, key), object);
        Ok(())
    }

    /// A snapshot lacks nothing, so only what was given beside it is completed.
    pub fn fill(mut self, capture: &mut Capture, has_snapshot: bool) -> Result<()> {
        if !has_snapshot {
            self.assume_owners(capture)?;
            let has_nodes = capture.all(Kind::Node).next().is_some();
            capture.notes.extend(match (has_nodes, self.pods.is_empty()) {
                (false, _) => Some("no file has nodes, so every instance counts as a node that is on its way".into()),
                (true, true) => Some("no file has pods, so every node looks empty".into()),
                (true, false) => None,
            });
        }
        self.create_pods(capture)?;
        let new: Vec<_> = self.pods.iter().filter(|(_, pod)| pod.is_new).map(|(key, _)| key).collect();
        for key in &new {
            let pod = self.admitted(capture.object(Kind::Pod, key));
            capture.put(Stored::new(Kind::Pod, &pod)?);
        }
        if !new.is_empty() {
            let (count, names) = (counted(new.len(), "pod"), some_of(new.iter()));
            capture.notes.push(format!("the manifests add {count}, taken to be pending: {names}"));
        }
        self.complete_namespaces(capture, has_snapshot)?;
        self.settle_budgets(capture)
    }

    /// Every pod's namespace exists, and has its name as a label. Its other labels cannot be inferred.
    fn complete_namespaces(&self, capture: &mut Capture, has_snapshot: bool) -> Result<()> {
        let pods = self.pods.iter().filter(|(_, pod)| pod.is_new || !has_snapshot);
        let mut missing = Vec::new();
        for name in BTreeSet::from_iter(pods.map(|(key, _)| &key.namespace)) {
            let mut namespace = capture.object(Kind::Namespace, &Key::global(name));
            if namespace.is_null() {
                missing.push(name);
                namespace = json!({"metadata": {"name": name}});
            }
            let labels = &mut namespace["metadata"]["labels"];
            if labels.is_object() || labels.is_null() {
                labels[NAMESPACE_NAME_LABEL] = name.as_str().into();
                capture.put(Stored::new(Kind::Namespace, &namespace)?);
            }
        }
        if !missing.is_empty() && self.pods.values().any(|pod| pod.reads_namespace_labels) {
            capture.notes.push(format!(
                "pods select namespaces by their labels, and no file has namespace {}; also dump namespaces",
                some_of(missing.iter())
            ));
        }
        Ok(())
    }

    /// Where no file has a kind at all, its absence says nothing of the cluster.
    fn assume_owners(&self, capture: &mut Capture) -> Result<()> {
        let mut missing = BTreeMap::<(Kind, Key), Vec<&Key>>::new();
        for (key, (kind, name)) in self.pods.iter().filter_map(|(key, pod)| Some((key, pod.owner.clone()?))) {
            if capture.all(kind).next().is_none() {
                missing.entry((kind, Key::new(key.namespace.clone(), name))).or_default().push(key);
            }
        }
        for ((kind, key), pods) in &missing {
            let mut spec = json!({"replicas": pods.len()});
            if *kind == Kind::DaemonSet {
                let mut pod = capture.object(Kind::Pod, pods[0]);
                pod["spec"]
                    .as_object_mut()
                    .into_iter()
                    .for_each(|spec| spec.retain(|key, _| key != "nodeName" && key != "affinity"));
                spec["template"] = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
            }
            capture.put(owner(*kind, key, spec)?);
        }
        let kinds = BTreeSet::from_iter(missing.keys().map(|(kind, _)| Resource::of(*kind).plural));
        if !kinds.is_empty() {
            capture.notes.push(format!(
                "no file has {}, so they are inferred from their pods",
                Vec::from_iter(kinds).join(" or ")
            ));
        }
        Ok(())
    }

    /// Each workload gets the replicas that it lacks.
    fn create_pods(&mut self, capture: &mut Capture) -> Result<()> {
        let mut created = 0;
        for ((kind, key), workload) in &self.workloads {
            let (template, wanted) = (&workload["spec"]["template"], wanted(workload)?);
            let selector =
                workload["spec"]["selector"]["matchLabels"].as_object().or(template["metadata"]["labels"].as_object());
            let is_its = |pod: &&PodFacts| {
                let has = |(label, value): (&String, &Value)| {
                    pod.identity.labels.get(label).is_some_and(|it| value == it.as_str())
                };
                pod.identity.namespace == key.namespace
                    && selector.is_some_and(|all| !all.is_empty() && all.iter().all(has))
            };
            let lacking = wanted.saturating_sub(self.pods.values().filter(is_its).count() as u64);
            created += lacking;
            ensure!(created <= MAX_NEW_PODS, "the manifests ask for more than the limit of {MAX_NEW_PODS} new pods");
            let resource = Resource::of(*kind);
            let reference = json!({"apiVersion": resource.api_version, "kind": resource.name, "name": key.name, "controller": true});
            let names = (0..).map(|number| Key::new(key.namespace.clone(), format!("{}-{number}", key.name)));
            for pod in Vec::from_iter(names.filter(|name| !self.pods.contains_key(name)).take(lacking as usize)) {
                let metadata = json!({
                    "name": pod.name, "namespace": pod.namespace, "ownerReferences": [reference],
                    "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
                });
                let stored = Stored::new(Kind::Pod, &json!({"metadata": metadata, "spec": template["spec"]}))?;
                self.pods.extend(PodFacts::of(&stored.decoded).map(|facts| (pod, facts)));
                capture.put(stored);
            }
            capture.put(owner(*kind, key, json!({"replicas": wanted}))?);
        }
        Ok(())
    }

    fn admitted(&self, mut pod: Value) -> Value {
        let class = pod["spec"]["priorityClassName"].as_str().and_then(|name| self.priorities.get(name));
        if let Some(priority) = class.filter(|_| pod["spec"]["priority"].is_null()) {
            pod["spec"]["priority"] = (*priority).into();
        }
        pod["status"] = json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]});
        pod
    }

    /// One without a status allows what it would with all its pods healthy.
    fn settle_budgets(&self, capture: &mut Capture) -> Result<()> {
        let mut settled = Vec::new();
        for (key, json) in capture.all(Kind::PodDisruptionBudget) {
            let mut object = capture.object(Kind::PodDisruptionBudget, key);
            let decoded = decode(Kind::PodDisruptionBudget, json.get().as_bytes())?;
            let is_unsettled = object["status"]["disruptionsAllowed"].is_null() && decoded.resource_version.is_empty();
            let Some(Object::Budget(budget)) = decoded.object.filter(|_| is_unsettled) else { continue };
            let neighbours = self.pods.values().filter(|pod| pod.identity.namespace == key.namespace);
            let pods = neighbours.filter(|pod| budget.pods.labels.matches(&pod.identity.labels)).count() as u32;
            let allowed = healthy_pods_needed(&object["spec"], pods).map_or(0, |needed| pods.saturating_sub(needed));
            object["status"] = json!({"disruptionsAllowed": allowed, "expectedPods": pods});
            settled.push(Stored::new(Kind::PodDisruptionBudget, &object)?);
        }
        settled.into_iter().for_each(|budget| capture.put(budget));
        Ok(())
    }
}

fn wanted(workload: &Value) -> Result<u64> {
    let field = if workload["kind"] == "Job" { "parallelism" } else { "replicas" };
    match &workload["spec"][field] {
        Value::Null => Ok(1),
        count => count
            .as_u64()
            .filter(|count| *count <= MAX_NEW_PODS)
            .with_context(|| format!("spec.{field}: expected a whole number up to {MAX_NEW_PODS}, not {count}")),
    }
}

impl Capture {
    pub fn put(&mut self, Stored { json, decoded }: Stored) {
        self.objects.insert((decoded.kind, decoded.key), json);
    }
}
