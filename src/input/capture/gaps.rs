//! Fills the gaps in files, by doing what a cluster's controllers would do.
//!
//! A partial dump gets the owners and namespaces of its pods. Manifests that have not been applied get pending pods,
//! and their PodDisruptionBudgets get a status.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tideline_core::decode::{Decoded, decode, healthy_pods_needed};
use tideline_core::model::{Identity, Key, Kind, Name, Object, Placement, Requirement, Resource, Selector};
use tideline_core::text::{counted, some_of};

use super::changed_requests::{self, unschedulable};
use super::contents::Capture;
use super::pods_by_label::PodsByLabel;
use super::stored::Stored;

const MAX_NEW_PODS: u64 = 200_000;
/// The API server gives every namespace this label, with its name.
const NAMESPACE_NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// What the reader collects from the files, for [`Gaps::fill`] to use once all have been read.
#[derive(Default)]
pub(super) struct Gaps {
    pods: BTreeMap<Key, PodFacts>,
    /// The workloads that have not been applied, by the kind and key of what would own their pods.
    workloads: BTreeMap<(Kind, Key), Value>,
    /// The value of each PriorityClass.
    priorities: BTreeMap<String, i64>,
}

/// What [`Gaps`] needs to know about a pod.
pub(super) struct PodFacts {
    identity: Arc<Identity>,
    owner: Option<(Kind, Name)>,
    /// No API server or scheduler has seen the pod.
    is_new: bool,
    /// The pod's affinity selects namespaces by a label other than their name.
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

/// For a workload that has not been applied, returns the kind that would own its pods.
fn unapplied_owner_kind(object: &Value) -> Option<Kind> {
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

fn owner_object(kind: Kind, key: &Key, spec: Value) -> Result<Stored> {
    Stored::new(kind, &json!({"metadata": {"name": key.name, "namespace": key.namespace}, "spec": spec}))
}

impl Gaps {
    /// Whether [`Self::add_manifest`] has a use for the object.
    pub fn wants(object: &Value) -> bool {
        object["kind"] == "PriorityClass" || unapplied_owner_kind(object).is_some()
    }

    /// Records a pod. `None` stands for a finished or undecodable pod, which also replaces an earlier one of its name.
    pub fn set_pod(&mut self, key: &Key, pod: Option<PodFacts>) {
        match pod {
            Some(pod) => self.pods.insert(key.clone(), pod),
            None => self.pods.remove(key),
        };
    }

    /// Records a PriorityClass or a workload that has not been applied, and ignores any other object.
    pub fn add_manifest(&mut self, object: Value) -> Result<()> {
        if !Self::wants(&object) {
            return Ok(());
        }
        let kind = object["kind"].as_str().unwrap_or_default();
        let metadata = &object["metadata"];
        let name = metadata["name"].as_str().with_context(|| format!("a {kind} needs a `metadata.name`, as text"))?;
        let Some(owner_kind) = unapplied_owner_kind(&object) else {
            let value =
                object["value"].as_i64().with_context(|| format!("{kind} {name}: value: expected a whole number"))?;
            self.priorities.insert(name.into(), value);
            return Ok(());
        };
        let namespace = metadata["namespace"].as_str().filter(|namespace| !namespace.is_empty());
        let key = Key::new(namespace.unwrap_or("default"), name);
        // The template is checked by decoding the workload as a DaemonSet, which has its template at the same path.
        if let Some(problem) = Stored::new(Kind::DaemonSet, &object)?.problem_for_kind(kind) {
            bail!(problem);
        }
        wanted_replicas(&object).with_context(|| format!("{kind} {key}"))?;
        self.workloads.insert((owner_kind, key), object);
        Ok(())
    }

    /// Completes the capture. A snapshot lacks nothing, so with one only the objects given beside it are completed.
    pub fn fill(mut self, capture: &mut Capture, has_snapshot: bool) -> Result<()> {
        if !has_snapshot {
            self.infer_owners(capture)?;
            if !capture.has_any(Kind::Node) {
                capture.notes.push("no file has nodes, so every instance counts as a node that is on its way".into());
            } else if self.pods.is_empty() {
                capture.notes.push("no file has pods, so every node looks empty".into());
            }
        }
        changed_requests::apply(capture, self.pods_to_roll_out())?;
        self.create_pods(capture)?;
        self.admit_new_pods(capture)?;
        self.complete_namespaces(capture, has_snapshot)?;
        self.add_budget_statuses(capture)
    }

    /// Makes each pod that no cluster has seen look as if it had been admitted, and then found unschedulable.
    fn admit_new_pods(&self, capture: &mut Capture) -> Result<()> {
        let new_pods: Vec<_> = self.pods.iter().filter(|(_, pod)| pod.is_new).map(|(key, _)| key).collect();
        for key in &new_pods {
            let pod = self.admitted(capture.object(Kind::Pod, key));
            capture.put(Stored::new(Kind::Pod, &pod)?);
        }
        if !new_pods.is_empty() {
            let count = counted(new_pods.len(), "pod");
            capture.notes.push(format!("the manifests add {count}, taken to be pending: {}", some_of(new_pods.iter())));
        }
        Ok(())
    }

    /// Makes sure that every pod's namespace exists and has its name as a label. Its other labels cannot be inferred.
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

    /// Creates the pods' owners of each kind that no file has at all. Such a kind was probably left out of the dump, so
    /// its absence says nothing about the cluster.
    fn infer_owners(&self, capture: &mut Capture) -> Result<()> {
        let mut missing = BTreeMap::<(Kind, Key), Vec<&Key>>::new();
        for (key, (kind, name)) in self.pods.iter().filter_map(|(key, pod)| Some((key, pod.owner.clone()?))) {
            if !capture.has_any(kind) {
                missing.entry((kind, Key::new(key.namespace.clone(), name))).or_default().push(key);
            }
        }
        for ((kind, key), pods) in &missing {
            let mut spec = json!({"replicas": pods.len()});
            if *kind == Kind::DaemonSet {
                spec["template"] = daemon_set_template(capture.object(Kind::Pod, pods[0]));
            }
            capture.put(owner_object(*kind, key, spec)?);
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

    /// Returns the existing pods that a workload's manifest selects, each with its new template. A Job keeps its pods.
    fn pods_to_roll_out(&self) -> impl Iterator<Item = (Key, &Value)> {
        self.workloads.iter().filter(|((kind, _), _)| *kind != Kind::Job).flat_map(|((kind, key), workload)| {
            let selector = selector_of(workload).unwrap_or_else(Selector::nothing);
            let from_first = self.pods.range(Key::new(key.namespace.clone(), "")..);
            let in_namespace = from_first.take_while(move |(pod, _)| pod.namespace == key.namespace);
            let is_its_own = move |pod: &PodFacts| {
                let has_its_name =
                    |(owner_kind, owner): &(Kind, Name)| owner_kind == kind && owner.starts_with(&*key.name);
                pod.owner.as_ref().is_some_and(has_its_name) && selector.matches(&pod.identity.labels)
            };
            in_namespace
                .filter(move |(_, pod)| is_its_own(pod))
                .map(|(pod, _)| (pod.clone(), &workload["spec"]["template"]))
        })
    }

    /// Creates the replicas that each workload lacks, and the object that would own them.
    fn create_pods(&mut self, capture: &mut Capture) -> Result<()> {
        if self.workloads.is_empty() {
            return Ok(());
        }
        let mut created = 0;
        let mut pods_by_label = self.pods_by_label();
        for ((kind, key), workload) in &self.workloads {
            let template = &workload["spec"]["template"];
            let wanted = wanted_replicas(workload)?;
            let present = selector_of(workload).map_or(0, |selector| pods_by_label.count(&key.namespace, &selector));
            let lacking = wanted.saturating_sub(present as u64);
            created += lacking;
            ensure!(created <= MAX_NEW_PODS, "the manifests ask for more than the limit of {MAX_NEW_PODS} new pods");
            let resource = Resource::of(*kind);
            let reference = json!({
                "apiVersion": resource.api_version, "kind": resource.name, "name": key.name, "controller": true,
            });
            let pod_keys = (0..).map(|number| Key::new(key.namespace.clone(), format!("{}-{number}", key.name)));
            let free_keys: Vec<_> =
                pod_keys.filter(|pod| !self.pods.contains_key(pod)).take(lacking as usize).collect();
            for pod in free_keys {
                let metadata = json!({
                    "name": pod.name, "namespace": pod.namespace, "ownerReferences": [reference],
                    "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
                });
                let stored = Stored::new(Kind::Pod, &json!({"metadata": metadata, "spec": template["spec"]}))?;
                if let Some(facts) = PodFacts::of(&stored.decoded) {
                    pods_by_label.add(&facts.identity);
                    self.pods.insert(pod, facts);
                }
                capture.put(stored);
            }
            capture.put(owner_object(*kind, key, json!({"replicas": wanted}))?);
        }
        Ok(())
    }

    fn pods_by_label(&self) -> PodsByLabel {
        PodsByLabel::of(self.pods.values().map(|pod| &pod.identity))
    }

    fn admitted(&self, mut pod: Value) -> Value {
        let class_priority = pod["spec"]["priorityClassName"].as_str().and_then(|name| self.priorities.get(name));
        if let Some(priority) = class_priority
            && pod["spec"]["priority"].is_null()
        {
            pod["spec"]["priority"] = (*priority).into();
        }
        pod["status"] = unschedulable();
        pod
    }

    /// Gives each PodDisruptionBudget that no cluster has seen the status that it would have with all its pods healthy.
    fn add_budget_statuses(&self, capture: &mut Capture) -> Result<()> {
        let mut completed = Vec::new();
        let pods_by_label = LazyCell::new(|| self.pods_by_label());
        for (key, json) in capture.all(Kind::PodDisruptionBudget) {
            let mut object = capture.object(Kind::PodDisruptionBudget, key);
            let decoded = decode(Kind::PodDisruptionBudget, json.get().as_bytes())?;
            let needs_status = object["status"]["disruptionsAllowed"].is_null() && decoded.resource_version.is_empty();
            if !needs_status {
                continue;
            }
            let Some(Object::Budget(budget)) = decoded.object else { continue };
            let pods = pods_by_label.count(&key.namespace, &budget.pods.labels) as u32;
            let allowed = healthy_pods_needed(&object["spec"], pods).map_or(0, |needed| pods.saturating_sub(needed));
            object["status"] = json!({"disruptionsAllowed": allowed, "expectedPods": pods});
            completed.push(Stored::new(Kind::PodDisruptionBudget, &object)?);
        }
        for budget in completed {
            capture.put(budget);
        }
        Ok(())
    }
}

/// Selects a workload's pods by its `matchLabels`, or else by its template's labels.
fn selector_of(workload: &Value) -> Option<Selector> {
    let spec = &workload["spec"];
    let labels = spec["selector"]["matchLabels"].as_object().or(spec["template"]["metadata"]["labels"].as_object());
    let requirement = |(key, value): (&String, &Value)| Some(Requirement::equals(&key.into(), &value.as_str()?.into()));
    labels.filter(|labels| !labels.is_empty())?.iter().map(requirement).collect::<Option<_>>().map(Selector)
}

/// Infers a DaemonSet's template from one of its pods, by dropping what ties the pod to its node.
fn daemon_set_template(mut pod: Value) -> Value {
    if let Some(spec) = pod["spec"].as_object_mut() {
        spec.retain(|field, _| field != "nodeName" && field != "affinity");
    }
    json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]})
}

fn wanted_replicas(workload: &Value) -> Result<u64> {
    let field = if workload["kind"] == "Job" { "parallelism" } else { "replicas" };
    match &workload["spec"][field] {
        Value::Null => Ok(1),
        count => count
            .as_u64()
            .filter(|count| *count <= MAX_NEW_PODS)
            .with_context(|| format!("spec.{field}: expected a whole number up to {MAX_NEW_PODS}, not {count}")),
    }
}
