//! Finds a workload's pods, and how many it wants, from the objects that own pods.
//!
//! Deployments themselves are never read, since Cluster Autoscaler's role does not allow it and dumps often lack them.
//! A Deployment is known by its ReplicaSets, or else by the names of the ReplicaSets that its pods refer to.

use std::collections::BTreeMap;

use serde_json::Value;
use tideline_core::explain::Workload;
use tideline_core::model::{Cluster, Key, Kind, Name, Pod};
use tideline_core::text::operand;
use tideline_input::capture::Capture;
use tideline_input::flags::WorkloadKind;

/// The label whose value a Deployment appends to its own name, to name a ReplicaSet.
const TEMPLATE_HASH: &str = "pod-template-hash";

/// A ReplicaSet, a StatefulSet or a Job.
#[derive(Default)]
pub struct Controller<'a> {
    name: Name,
    /// This is null if only its pods refer to it.
    object: Value,
    pods: Vec<&'a Pod>,
}

/// Returns the controllers of each workload of this kind.
pub fn workloads<'a>(
    kind: WorkloadKind,
    capture: &Capture,
    cluster: &'a Cluster,
) -> BTreeMap<Key, Vec<Controller<'a>>> {
    let owner_kind = match kind {
        WorkloadKind::Deployment => Kind::ReplicaSet,
        WorkloadKind::StatefulSet => Kind::StatefulSet,
        WorkloadKind::Job => Kind::Job,
    };
    let mut controllers = BTreeMap::<Key, Controller>::new();
    for (key, _) in capture.all(owner_kind) {
        controllers.entry(key.clone()).or_default().object = capture.object(owner_kind, key);
    }
    for pod in cluster.pods().filter(|pod| pod.deleted.is_none()) {
        if let Some(owner) = pod.traits.owner.as_ref().filter(|owner| owner.built_in == Some(owner_kind)) {
            controllers.entry(Key::new(pod.namespace().clone(), owner.name.clone())).or_default().pods.push(pod);
        }
    }
    let mut workloads = BTreeMap::<Key, Vec<Controller>>::new();
    for (Key { namespace, name }, controller) in controllers {
        let controller = Controller { name, ..controller };
        let name = if kind == WorkloadKind::Deployment { controller.deployment() } else { Some(&*controller.name) };
        if let Some(key) = name.map(|name| Key::new(namespace, name)) {
            workloads.entry(key).or_default().push(controller);
        }
    }
    workloads
}

/// Sums up the controllers of one workload.
pub fn combine<'a>(kind: WorkloadKind, key: &Key, controllers: &[Controller<'a>]) -> Workload<'a> {
    // A Deployment's manifest stands in as a ReplicaSet of the same name, which counts the pods of the others too.
    let (manifest, applied): (Vec<_>, Vec<_>) = controllers.iter().partition(|controller| controller.name == key.name);
    let wanted =
        |controllers: Vec<&Controller>| controllers.iter().map(|it| it.wanted(kind)).fold(0, usize::saturating_add);
    let shortest = controllers.iter().max_by_key(|it| it.wanted(kind).saturating_sub(it.pods.len()));
    let (why_not_created, how_to_find_out) = shortest.map(|it| it.why_not_created(kind, key)).unwrap_or_default();
    Workload {
        kind: kind.to_string(),
        key: key.clone(),
        pods: controllers.iter().flat_map(|controller| &controller.pods).copied().collect(),
        wanted: wanted(manifest).max(wanted(applied)),
        why_idle: controllers.iter().find_map(Controller::why_stopped).unwrap_or("wants no pods"),
        why_not_created,
        how_to_find_out,
    }
}

impl Controller<'_> {
    /// The name of the Deployment that a ReplicaSet belongs to, if it belongs to one.
    fn deployment(&self) -> Option<&str> {
        let metadata = &self.object["metadata"];
        let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
        if let Some(owner) = owners.find(|owner| owner["controller"] == true) {
            return owner["name"].as_str().filter(|_| owner["kind"] == "Deployment");
        }
        // One that no API server has stored was inferred from its pods, or made from a manifest.
        if !metadata["uid"].is_null() || !metadata["resourceVersion"].is_null() {
            return None;
        }
        let hash = self.pods.iter().find_map(|pod| pod.identity.labels.get(TEMPLATE_HASH));
        let without_hash = hash.and_then(|hash| self.name.strip_suffix(hash.as_str())?.strip_suffix('-'));
        Some(without_hash.unwrap_or(&self.name))
    }

    fn wanted(&self, kind: WorkloadKind) -> usize {
        let (spec, status) = (&self.object["spec"], &self.object["status"]);
        if self.object.is_null() {
            return self.pods.len();
        }
        let count = |value: &Value| value.as_u64().and_then(|count| u32::try_from(count).ok());
        let at_once = count(&spec["replicas"]).or(count(&spec["parallelism"])).unwrap_or(1);
        let succeeded = count(&status["succeeded"]).unwrap_or(0);
        let wanted = match count(&spec["completions"]) {
            _ if kind != WorkloadKind::Job => at_once,
            _ if self.why_stopped().is_some() => 0,
            Some(completions) => completions.saturating_sub(succeeded).min(at_once),
            // A Job without `completions` starts no more pods once one has succeeded.
            None if succeeded > 0 => 0,
            None => at_once,
        };
        wanted as usize
    }

    fn has_condition(&self, name: &str) -> bool {
        let mut conditions = self.object["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == name && condition["status"] == "True")
    }

    /// Why a Job starts no pods.
    fn why_stopped(&self) -> Option<&'static str> {
        if self.has_condition("Complete") || self.has_condition("SuccessCriteriaMet") {
            Some("has completed")
        } else if self.has_condition("Failed") || self.has_condition("FailureTarget") {
            Some("has failed")
        } else {
            (self.object["spec"]["suspend"] == true).then_some("is suspended, and so has no pods")
        }
    }

    /// Returns the likely reason, and what to do.
    fn why_not_created(&self, kind: WorkloadKind, workload: &Key) -> (String, String) {
        let resource = if kind == WorkloadKind::Deployment { "ReplicaSet".into() } else { kind.to_string() };
        let (namespace, name) = (operand(&workload.namespace), operand(&self.name));
        let events = format!("see the events in `kubectl -n {namespace} describe {}/{name}`", resource.to_lowercase());
        if self.has_condition("ReplicaFailure") {
            let why = "the API server refuses the pods, for example for a ResourceQuota or an admission policy";
            (why.into(), events)
        } else if kind == WorkloadKind::StatefulSet && self.object["spec"]["podManagementPolicy"] != "Parallel" {
            let why = "a StatefulSet creates each pod only once those before it are ready";
            (why.into(), format!("make the earlier pods ready; if they are, {events}"))
        } else {
            (format!("{resource} {} has yet to create them", self.name), format!("if that lasts, {events}"))
        }
    }
}
