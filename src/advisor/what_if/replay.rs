//! Turns the last week's demand into a timeline that starts from the cluster as it is now.
//!
//! Prometheus has each owner's pods and requests, but none of their scheduling rules. So a workload that still exists is
//! played with its present template, and one that is gone with the node rules of a similar one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};
use tideline_core::decode::quantity_in;
use tideline_core::model::{Key, Kind, Name, keys};
use tideline_simulator::{Change, Manifest, ObjectId, PodTimings, Role, Scenario, Step};

use super::workloads::pod_of;
use crate::inventory::{Controller, Controllers};
use crate::prometheus::{DemandHistory, Level};

const GPU: &str = "nvidia.com/gpu";
/// A smaller change in what the average pod requests is not played.
const MIN_CHANGE: f64 = 0.1;
/// No owner is played with more pods than Kubernetes supports, whatever Prometheus says.
const MAX_REPLICAS: f64 = 150_000.0;

/// The levels of one workload at one step, for each of its owners, such as the ReplicaSets of a rollout.
type Owners<'h> = Vec<(&'h Controller, Level)>;

pub(super) fn scenario(present: &Scenario, history: &DemandHistory, controllers: &Controllers) -> Scenario {
    let mut by_workload = BTreeMap::<Controller, BTreeMap<usize, Owners>>::new();
    for (owner, levels) in &history.owners {
        let steps = by_workload.entry(controllers.of_past_owner(owner.clone())).or_default();
        for (step, level) in levels.iter().filter(|(_, level)| level.pods >= 1.0) {
            steps.entry(*step).or_default().push((owner, *level));
        }
    }
    by_workload.retain(|_, steps| !steps.is_empty());

    let mut scenario = Scenario { duration: history.duration, ..present.clone() };
    let mut existing = BTreeMap::<Controller, Vec<&Manifest>>::new();
    for manifest in present.workloads.iter().filter(|manifest| manifest.role != Role::Workload(Kind::DaemonSet)) {
        let ObjectId { kind, key } = &manifest.id;
        let owner = match manifest.role {
            Role::Pod => owner_of_pod(manifest),
            _ => Controller::new(&key.namespace, kind, &key.name),
        };
        if manifest.pod().is_some() {
            existing.entry(controllers.parent_or_self(owner)).or_default().push(manifest);
        }
    }
    let examples = Examples::of(existing.values().flatten().copied());

    let first_step = history.observed_steps.first().copied().unwrap_or(0);
    let mut not_there_yet = BTreeSet::new();
    for (workload, steps) in &by_workload {
        let manifests = existing.get(workload).map_or(&[][..], Vec::as_slice);
        if !steps.contains_key(&first_step) {
            not_there_yet.extend(manifests.iter().map(|manifest| &manifest.id));
        }
        // One manifest plays all of the workload's pods, and its others go at the start.
        let played = manifests.iter().find(|manifest| manifest.role.has_replicas()).copied();
        let others = manifests.iter().filter(|manifest| played.is_none_or(|played| played.id != manifest.id));
        scenario.timeline.extend(others.map(|other| step(Duration::ZERO, Change::Delete(other.id.clone()))));
        let manifest = match played {
            Some(manifest) => manifest.clone(),
            None => examples.stand_in(workload, manifests.first().copied(), steps),
        };
        scenario.timeline.extend(steps_of(manifest, played.is_some(), steps, history));
    }
    drop_nodes_without_pods(&mut scenario, &not_there_yet);
    scenario
}

/// Takes away the nodes that run only workloads which the history does not begin with. Otherwise the scheduler would
/// spread the first jobs over those empty nodes and keep them all, which is waste that the real cluster never had.
fn drop_nodes_without_pods(scenario: &mut Scenario, not_there_yet: &BTreeSet<&ObjectId>) {
    let replicas = scenario
        .initial_placements
        .iter()
        .flat_map(|(id, nodes)| nodes.iter().flatten().map(move |node| (id, node.as_str())));
    let bare_pods = scenario.workloads.iter().filter(|manifest| manifest.role == Role::Pod);
    let bare_pods = bare_pods.filter_map(|pod| Some((&pod.id, pod.json["spec"]["nodeName"].as_str()?)));
    let (later, at_first): (Vec<_>, Vec<_>) = replicas.chain(bare_pods).partition(|(id, _)| not_there_yet.contains(id));
    let nodes_of = |pods: Vec<(_, &str)>| BTreeSet::from_iter(pods.into_iter().map(|(_, node)| Name::new(node)));
    let dropped = &nodes_of(later) - &nodes_of(at_first);
    scenario.drop_nodes(|_, node| dropped.contains(node));
}

/// Prometheus shows only that a change came within the step before `number`. Services do not all scale in the same
/// second, so each has its own moment. Jobs end just before others start, so that no more run at once than were seen to.
fn time_of_change(id: &ObjectId, step: Duration, number: usize, is_a_decrease: bool) -> Duration {
    let lead = match id.kind {
        "Job" if is_a_decrease => Duration::from_secs(10),
        "Job" => Duration::ZERO,
        _ => step * (id.key.digest() % 10) as u32 / 10,
    };
    (step * number as u32).saturating_sub(lead)
}

fn step(at: Duration, change: Change) -> Step {
    Step { at, every: None, changes: vec![change] }
}

fn owner_of_pod(manifest: &Manifest) -> Controller {
    let Key { namespace, name } = &manifest.id.key;
    let mut references = manifest.json["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    let owner = references.find(|reference| reference["controller"] == true);
    let owner = owner.and_then(|owner| owner["kind"].as_str().zip(owner["name"].as_str()));
    let (kind, name) = owner.unwrap_or(("Pod", name));
    Controller::new(namespace, kind, name)
}

/// Returns the steps that take the manifest through its levels. It is created by the first, unless it `exists`.
fn steps_of(
    mut manifest: Manifest,
    exists: bool,
    levels: &BTreeMap<usize, Owners>,
    history: &DemandHistory,
) -> Vec<Step> {
    let id = manifest.id.clone();
    let mut steps = Vec::new();
    let mut replicas = exists.then(|| manifest.replicas());
    let mut revision = None;
    let first = levels.keys().next().copied().filter(|_| !exists).unwrap_or(0);
    let last = levels.keys().next_back().copied().unwrap_or(0);
    for &number in history.observed_steps.range(first..) {
        let owners = levels.get(&number).map_or(&[][..], Vec::as_slice);
        let sum = |amount: fn(&Level) -> f64| owners.iter().map(|(_, level)| amount(level)).sum::<f64>();
        let pods = sum(|level| level.pods).min(MAX_REPLICAS) as u32;
        let per_pod = |amount| sum(amount) / f64::from(pods);
        let wanted = [("cpu", per_pod(|it| it.cpu)), ("memory", per_pod(|it| it.memory)), (GPU, per_pod(|it| it.gpus))];
        let is_mid_rollout = id.kind == "Deployment" && owners.len() > 1;
        let is_resized = pods > 0 && !is_mid_rollout && resize(&mut manifest, wanted);
        let sole_owner = owners.first().filter(|_| id.kind == "Deployment" && !is_mid_rollout);
        let is_rolled_out =
            sole_owner.is_some_and(|(owner, _)| revision.replace(*owner).is_some_and(|old| old != *owner));

        let at = time_of_change(&id, history.step, number, replicas.is_some_and(|before| pods < before));
        if is_resized || replicas.is_none() {
            manifest.set_replicas(pods);
            steps.push(step(at, Change::Apply(manifest.clone())));
        } else {
            steps.extend((replicas != Some(pods)).then(|| step(at, Change::Scale(id.clone(), pods))));
            steps.extend(is_rolled_out.then(|| step(at, Change::Restart(id.clone()))));
        }
        replicas = Some(pods);
        if number > last {
            steps.extend((!exists).then(|| step(at, Change::Delete(id.clone()))));
            break;
        }
    }
    steps
}

/// Scales the containers' requests so that they add up to the wanted ones. Returns whether any was far from that.
fn resize(manifest: &mut Manifest, wanted: [(&str, f64); 3]) -> bool {
    let containers = manifest.pod_mut().and_then(|pod| pod["spec"].get_mut("containers")?.as_array_mut());
    let Some(containers) = containers.filter(|containers| !containers.is_empty()) else { return false };
    let mut has_changed = false;
    for (resource, wanted) in wanted {
        let request = |container: &Value| {
            let stated =
                ["requests", "limits"].iter().find_map(|it| quantity_in(&container["resources"][it][resource]));
            stated.map_or(0.0, |quantity| quantity.amount_of(resource) as f64)
        };
        let total: f64 = containers.iter().map(request).sum();
        // A resource of which Prometheus has no series stays as it is.
        if wanted <= 0.0 || (wanted - total).abs() <= MIN_CHANGE * total {
            continue;
        }
        for (index, container) in containers.iter_mut().enumerate() {
            // If no container requests the resource yet, the first one gets all of it.
            let share_of_a_new_request = if index == 0 { 1.0 } else { 0.0 };
            let share = if total > 0.0 { request(container) / total } else { share_of_a_new_request };
            let amount = format!("{:.0}{}", wanted * share, if resource == "cpu" { "m" } else { "" });
            has_changed |= container["resources"]["requests"][resource] != amount;
            container["resources"]["requests"][resource] = amount.into();
        }
    }
    has_changed
}

/// The present workloads, by whether they ask for GPUs, whether they are jobs, and their namespace.
struct Examples<'m>(BTreeMap<(bool, bool, &'m str), &'m Manifest>);

impl<'m> Examples<'m> {
    fn of(manifests: impl Iterator<Item = &'m Manifest>) -> Self {
        let entry = |manifest: &'m Manifest| {
            let has_gpus = pod_of(manifest)?.needs.requests.gpus().is_some();
            let is_a_job = matches!(manifest.role, Role::Pod | Role::Workload(Kind::Job));
            Some(((has_gpus, is_a_job, manifest.id.key.namespace.as_str()), manifest))
        };
        Self(manifests.filter_map(entry).collect())
    }

    /// Makes a manifest for a workload that has none with replicas. `own_pod` is one of its pods, if it still has any.
    fn stand_in(
        &self,
        workload: &Controller,
        own_pod: Option<&Manifest>,
        levels: &BTreeMap<usize, Owners>,
    ) -> Manifest {
        let has_gpus = levels.values().flatten().any(|(_, level)| level.gpus > 0.0);
        let is_a_job = !matches!(workload.kind.as_str(), "Deployment" | "ReplicaSet" | "StatefulSet");
        let in_namespace = |is_a_job| self.0.get(&(has_gpus, is_a_job, workload.namespace.as_str())).copied();
        let of_its_kind = own_pod.or_else(|| in_namespace(is_a_job));
        let with_gpus = || self.0.iter().find(|((gpus, ..), _)| has_gpus && *gpus).map(|(_, manifest)| *manifest);
        let example = of_its_kind.or_else(|| in_namespace(!is_a_job)).or_else(with_gpus).and_then(Manifest::pod);
        let spec = example.map_or(&Value::Null, |pod| &pod["spec"]);

        let mut tolerations = spec["tolerations"].as_array().cloned().unwrap_or_default();
        tolerations.extend(has_gpus.then(|| json!({"key": GPU, "operator": "Exists"})));
        // Unless a job of the namespace shows otherwise, a job is taken to be one that must not be evicted.
        let job = of_its_kind.filter(|manifest| manifest.role != Role::Pod).and_then(Manifest::pod);
        let safe_to_evict =
            job.map_or(json!("false"), |pod| pod["metadata"]["annotations"][keys::SAFE_TO_EVICT].clone());
        let annotations =
            if is_a_job && safe_to_evict.is_string() { json!({keys::SAFE_TO_EVICT: safe_to_evict}) } else { json!({}) };
        let template = json!({"metadata": {"annotations": annotations}, "spec": {
            "containers": [{"name": "main"}], "nodeSelector": spec["nodeSelector"], "tolerations": tolerations,
            "affinity": {"nodeAffinity": spec["affinity"]["nodeAffinity"]},
        }});
        let (kind, role) = if is_a_job { ("Job", Kind::Job) } else { ("ReplicaSet", Kind::ReplicaSet) };
        let name = format!("past-{}-{}", workload.kind.to_lowercase(), workload.name);
        Manifest {
            id: ObjectId { kind, key: Key::new(workload.namespace.clone(), name) },
            role: Role::Workload(role),
            json: json!({"spec": {"template": template}}),
            timings: PodTimings::default(),
        }
    }
}
