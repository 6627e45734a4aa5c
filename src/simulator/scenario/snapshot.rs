//! Starts a scenario from a snapshot of a real cluster: its groups, its nodes, and each pod where it ran.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tideline_cloudprovider::{GroupTemplate, Instance, InstanceState, Machine, NodeGroup};
use tideline_core::decode::decode;
use tideline_core::model::{
    Cluster, DeletionCost, HashSet, Key, Kind, Name, Node, Pod, RESOURCES, Resource, Time, keys,
};
use tideline_input::capture::{self, Capture, DescriptionReader};
use tideline_input::flags::Invocation;

use super::group::{DEFAULT_BOOT_TIME, RealNodes};
use super::manifest::CLAIMS_NOT_SIMULATED;
use super::{Group, Manifest, ObjectId, PodTimings, Role, RunningInstance, Scenario};
use crate::clock::START;

/// Objects of these kinds are not copied as they are, since the simulated cluster makes its own.
const RECREATED_KINDS: [Kind; 8] = [
    Kind::Pod,
    Kind::Node,
    Kind::DaemonSet,
    Kind::ReplicaSet,
    Kind::ReplicationController,
    Kind::StatefulSet,
    Kind::Job,
    Kind::VolumeAttachment,
];

/// The controls are left out because they are about the moment of the snapshot: a pause would hold for the whole run.
const NOT_SIMULATED: [Kind; 5] =
    [Kind::Controls, Kind::ResourceSlice, Kind::ResourceClaim, Kind::ResourceClaimTemplate, Kind::DeviceClass];

impl Scenario {
    pub(super) fn start_from(&mut self, path: &Path, read_description: DescriptionReader) -> Result<()> {
        let (capture, invocation) =
            capture::read(&[path.into()], &tideline_input::flags::parse([""; 0])?, read_description)?;
        self.take_capture(&capture, &invocation)
    }

    /// Makes a scenario that starts as the capture is, and has neither a timeline nor a duration yet.
    pub fn of_capture(capture: &Capture, invocation: &Invocation) -> Result<Self> {
        let mut scenario = Self::default();
        scenario.take_capture(capture, invocation)?;
        Ok(scenario)
    }

    fn take_capture(&mut self, capture: &Capture, invocation: &Invocation) -> Result<()> {
        self.flags.splice(..0, invocation.flags().iter().cloned());
        let cluster = capture.cluster(&invocation.settings.planner);
        self.take_groups_and_nodes(capture, &cluster)?;
        self.warnings.extend(capture.notes.iter().cloned());
        self.scheduler = capture.scheduler.clone();
        if let Some(pod) = cluster.pods().filter(|pod| pod.needs.claims_devices).map(Pod::key).min() {
            self.warnings.push(format!("pod {pod} {CLAIMS_NOT_SIMULATED}"));
        }
        if cluster.controls.as_ref().is_some_and(|controls| !controls.is_empty()) {
            self.warnings.push("the snapshot's pauses, drains and retries are left out".into());
        }
        self.take_objects(capture);
        self.take_pods(capture, &cluster);
        Ok(())
    }

    fn take_groups_and_nodes(&mut self, capture: &Capture, cluster: &Cluster) -> Result<()> {
        let mut nodes: BTreeMap<_, _> =
            cluster.nodes().map(|(_, node)| ((&node.instance, &node.name), &**node)).collect();
        for group in &capture.groups {
            let ids = HashSet::from_iter(group.instances.iter().map(|instance| instance.id.as_str()));
            let members = nodes.extract_if(.., |(id, _), _| ids.contains(id.as_str()));
            let members = Vec::from_iter(members.map(|(_, node)| node));
            self.groups.push(as_group(group, &members, capture).with_context(|| format!("group {}", group.name))?);
        }
        self.other_nodes =
            nodes.into_values().filter(|node| !node.unreadable).map(|node| as_at_start(node, capture)).collect();
        Ok(())
    }

    /// Copies the DaemonSets, and the objects that are neither nodes, pods nor their controllers.
    fn take_objects(&mut self, capture: &Capture) {
        let is_copied = |kind| !RECREATED_KINDS.contains(&kind) && !NOT_SIMULATED.contains(&kind);
        for resource in RESOURCES.iter().filter(|resource| is_copied(resource.kind)) {
            for key in usable(capture, resource.kind) {
                let json = undated(capture.object(resource.kind, key));
                self.workloads.push(manifest(resource.name, key, Role::Plain(resource.kind), json));
            }
        }
        for key in usable(capture, Kind::DaemonSet) {
            let json = capture.object(Kind::DaemonSet, key);
            self.workloads.push(manifest("DaemonSet", key, Role::Workload(Kind::DaemonSet), json));
        }
    }

    /// Makes one workload of each controller's pods, and copies the other pods as bare pods.
    fn take_pods(&mut self, capture: &Capture, cluster: &Cluster) {
        let pods = cluster.nodes().flat_map(|(id, _)| cluster.pods_on(id)).chain(cluster.unbound_pods());
        let mut pods = Vec::from_iter(pods.filter(|pod| pod.deleted.is_none() && !pod.traits.unreadable));
        // Shorter names go first, so that a StatefulSet's pods are in the order of their ordinals.
        pods.sort_by_key(|pod| (pod.namespace(), pod.name.len(), &pod.name));
        let mut owned = BTreeMap::<(Kind, Key), Vec<&Pod>>::new();
        for pod in pods {
            match pod.traits.owner.as_ref().and_then(|owner| Some((owner.built_in?, &owner.name))) {
                Some((Kind::DaemonSet, _)) => {}
                Some((kind, name)) => {
                    owned.entry((kind, Key::new(pod.namespace().clone(), name.clone()))).or_default().push(pod)
                }
                None => self.workloads.push(manifest(
                    "Pod",
                    &pod.key(),
                    Role::Pod,
                    as_submitted(pod, capture, &["name", "namespace", "ownerReferences"]),
                )),
            }
        }
        for ((kind, mut key), pods) in owned {
            let mut id = ObjectId { kind: Resource::of(kind).name, key: key.clone() };
            // A timeline names the Deployment, unless a rollout has left it two sets of pods.
            let hash = pods[0].identity.labels.get("pod-template-hash");
            if let Some(name) = hash.and_then(|hash| key.name.strip_suffix(&format!("-{hash}"))) {
                key.name = Name::new(name);
                let deployment = ObjectId { kind: "Deployment", key };
                if !self.initial_placements.contains_key(&deployment) {
                    id = deployment;
                }
            }
            let kind = if kind == Kind::ReplicationController { Kind::ReplicaSet } else { kind };
            self.workloads.push(manifest(id.kind, &id.key, Role::Workload(kind), as_workload(kind, &pods, capture)));
            self.initial_placements.insert(id, pods.iter().map(|pod| pod.node().cloned()).collect());
        }
    }
}

/// Leaves out what cannot be decoded and has no stand-in. The capture's notes name those.
fn usable(capture: &Capture, kind: Kind) -> impl Iterator<Item = &Key> {
    capture.all(kind).filter_map(move |(key, json)| {
        let decoded = decode(kind, json.get().as_bytes()).ok()?;
        (decoded.problem.is_none() || decoded.object.is_some()).then_some(key)
    })
}

/// Removes the creation time. A scenario starts in 2030, by when a ProvisioningRequest would long have expired.
fn undated(mut json: Value) -> Value {
    json["metadata"]["creationTimestamp"].take();
    json
}

fn manifest(kind: &'static str, key: &Key, role: Role, json: Value) -> Manifest {
    Manifest { id: ObjectId { kind, key: key.clone() }, role, json, timings: PodTimings::default() }
}

/// Returns the pod's spec, its labels and annotations, and these other `fields` of its metadata.
fn as_submitted(pod: &Pod, capture: &Capture, fields: &[&str]) -> Value {
    let mut json = capture.object(Kind::Pod, &pod.key());
    let metadata =
        ["labels", "annotations"].iter().chain(fields).map(|field| (field.to_string(), json["metadata"][field].take()));
    json!({"metadata": serde_json::Map::from_iter(metadata), "spec": json["spec"]})
}

/// Makes a workload whose template is the first of these pods. A StatefulSet's own claims become claim templates.
fn as_workload(kind: Kind, pods: &[&Pod], capture: &Capture) -> Value {
    let mut template = as_submitted(pods[0], capture, &[]);
    let mut claims = Vec::new();
    // The autoscaler's mark was for that one pod.
    if matches!(pods[0].traits.deletion_cost, DeletionCost::SetByTideline(_))
        && let Some(annotations) = template["metadata"]["annotations"].as_object_mut()
    {
        annotations.retain(|key, _| key != keys::DELETION_COST && key != keys::DELETION_COST_RECORD);
    }
    template["spec"]["nodeName"].take();
    if let Some(volumes) = template["spec"]["volumes"].as_array_mut()
        && kind == Kind::StatefulSet
    {
        volumes.retain(|volume| {
            let own = format!("{}-{}", volume["name"].as_str().unwrap_or_default(), pods[0].name);
            let is_own = volume["persistentVolumeClaim"]["claimName"] == own;
            let mut claim = capture.object(Kind::PersistentVolumeClaim, &Key::new(pods[0].namespace().clone(), own));
            claim["spec"]["volumeName"].take();
            if is_own {
                claims.push(json!({"metadata": {"name": volume["name"]}, "spec": claim["spec"]}));
            }
            !is_own
        });
    }
    let count = if kind == Kind::Job { "parallelism" } else { "replicas" };
    json!({"spec": {count: pods.len(), "template": template, "podManagementPolicy": "Parallel", "volumeClaimTemplates": claims}})
}

/// Returns the Node with its times shifted so that it is as old at the start, and without the soft taints.
fn as_at_start(node: &Node, capture: &Capture) -> Value {
    let mut json = capture.object(Kind::Node, &Key::global(&node.name));
    let shifted = |time: Time| Value::from((START - (capture.at - time)).to_string());
    json["metadata"]["creationTimestamp"] = shifted(node.created);
    for condition in
        json["status"]["conditions"].as_array_mut().into_iter().flatten().filter(|condition| condition.is_object())
    {
        condition["lastTransitionTime"] = shifted(node.readiness_since);
    }
    if let Some(taints) = json["spec"]["taints"].as_array_mut() {
        let is_ours = |key: &str| key == keys::DELETION_CANDIDATE_TAINT || keys::EXIT_TAINTS.contains(&key);
        taints.retain(|taint| !taint["key"].as_str().is_some_and(is_ours));
    }
    json
}

fn as_group(group: &NodeGroup, nodes: &[&Node], capture: &Capture) -> Result<Group> {
    let is_usable = |template: &&Arc<GroupTemplate>| !template.machines.is_empty() && !template.zones.is_empty();
    let declared = group.template.as_ref().filter(is_usable).cloned();
    let template = declared.or_else(|| shown_by_a_node(group, nodes.first()?));
    let template = &template.context("its instance type is not known; see `tideline doctor`")?;
    let type_of = |instance: &Instance| match &instance.instance_type {
        listed if listed.is_empty() => template.machines[0].instance_type.clone(),
        listed => listed.clone(),
    };
    let running =
        group.instances.iter().filter(|instance| instance.state == InstanceState::Active).filter_map(|instance| {
            let node = nodes.iter().find(|node| node.instance == instance.id && !node.unreadable)?;
            let machine = Machine { instance_type: type_of(instance), weight: instance.weight, ..Machine::default() };
            Some(RunningInstance { zone: instance.zone.clone(), machine, node: as_at_start(node, capture) })
        });
    Ok(Group {
        name: Name::new(&group.name),
        min: group.min.min(group.desired),
        max: group.max.max(group.desired),
        size: group.desired,
        template: Arc::clone(template),
        overrides: group.overrides.clone(),
        boot_time: DEFAULT_BOOT_TIME,
        managed: true,
        protected: false,
        az_rebalance: group.rebalances_zones,
        spot: group.spot,
        lifecycle_hook: None,
        price_per_hour: capture
            .cloud
            .details
            .get(&group.name)
            .and_then(|details| details.price_per_hour)
            .map(f64::from),
        real: as_real(template, nodes),
        outages: Vec::new(),
        running: running.collect(),
    })
}

/// Completes the template of a group whose provider does not say how large its nodes are.
fn shown_by_a_node(group: &NodeGroup, node: &Node) -> Option<Arc<GroupTemplate>> {
    let declared = group.template.as_deref().filter(|template| !template.zones.is_empty())?;
    let [capacity, allocatable] = [&node.capacity, &node.allocatable]
        .map(|resources| resources.iter().map(|(name, amount)| (name.to_string(), amount)).collect());
    Some(Arc::new(GroupTemplate {
        machines: vec![Machine::new(&group.name, capacity, allocatable)],
        ..declared.clone()
    }))
}

/// Finds the labels, sizes and taints that all of a group's nodes have and its template does not predict.
fn as_real(template: &GroupTemplate, nodes: &[&Node]) -> RealNodes {
    let Some(first) = nodes.first() else { return RealNodes::default() };
    let mut real = RealNodes::default();

    let machine_labels = template.machines.iter().map(|machine| &machine.labels);
    let predicted = machine_labels.chain(template.zones.iter().map(|zone| &zone.labels));
    for (key, value) in first.labels.iter() {
        let is_shared = nodes.iter().all(|node| node.labels.get(key) == Some(value));
        let is_predicted = predicted.clone().any(|labels| labels.contains_key(key.as_str()));
        let is_of_one_node = keys::PER_NODE_LABELS.contains(&key.as_str()) || first.is_named_by(value);
        if is_shared && !is_predicted && !is_of_one_node {
            real.labels.insert(key.to_string(), value.to_string());
        }
    }

    if template.machines.len() == 1 {
        real.allocatable = first.allocatable.iter().map(|(name, amount)| (name.to_string(), amount)).collect();
    }

    for taint in first.taints.iter().filter(|taint| taint.blocks_scheduling()) {
        let is_shared = nodes.len() > 1 && nodes.iter().all(|node| node.taints.contains(taint));
        let is_temporary = taint.key.starts_with("node.kubernetes.io/") || taint.announces_disruption();
        let is_predicted = template.taints.iter().any(|predicted| predicted.key == taint.key);
        if is_shared && !is_temporary && !is_predicted {
            real.taints.extend(serde_json::from_value::<tideline_cloudprovider::Taint>(json!(taint)).ok());
        }
    }
    real
}
