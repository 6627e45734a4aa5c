//! Scenarios in a few words.
//!
//! Groups and patches are YAML maps without their outer braces. Unless it says otherwise, a group has nodes of 4 CPUs
//! and 16 GiB that boot in a minute, and may grow to 10. A `big` pod takes a node, and four `small` ones share one.

use std::time::Duration;

use serde_json::{Value, json};
use tideline_cloudprovider::notation::parse_duration;
use tideline_core::model::{Key, Kind, Name, Node, Resource, Uid};
use tideline_core::planner::{AbortReason, Failure, NoScaleUpReason, Notice, UnremovableReason};
use tideline_input::capture::{DescribedGroups, Description};
use tideline_input::settings::CloudSettings;

use crate::START;
use crate::cloud::{Membership, ScalingGroup};
use crate::ledger::{Event, TerminationCause};
use crate::network::{Faultless, Network};
use crate::output::Account;
use crate::scenario::{Change, Manifest, ObjectId, Scenario};
use crate::simulation::Simulation;

/// Stands in for the cloud provider in tests whose files hold no output of the cloud's command line.
pub fn no_descriptions(_: &Description, _: &CloudSettings) -> anyhow::Result<DescribedGroups> {
    anyhow::bail!("this test has no cloud provider")
}

pub fn yaml(entries: &str) -> Value {
    serde_saphyr::from_str(&format!("{{{entries}}}")).unwrap()
}

pub fn time(text: &str) -> Duration {
    parse_duration(text).unwrap()
}

fn merge(target: &mut Value, patch: Value) {
    match patch {
        Value::Object(fields) => fields.into_iter().for_each(|(key, value)| merge(&mut target[key], value)),
        other => *target = other,
    }
}

#[derive(Clone)]
pub struct Object(Value);

pub fn object(kind: &str, name: &str, rest: &str) -> Object {
    Object(json!({"kind": kind, "metadata": {"name": name}})).patch(rest)
}

/// Its pods are labelled `app: <name>` and request 900m.
pub fn workload(kind: &str, name: &str, rest: &str) -> Object {
    let pod = format!("metadata: {{labels: {{app: {name}}}}}, spec: {{containers: [{{name: main}}]}}");
    object(kind, name, rest).pod(&pod).requests("cpu: 900m")
}

pub fn small(name: &str, replicas: u32) -> Object {
    workload("Deployment", name, &format!("spec: {{replicas: {replicas}}}"))
}

pub fn big(name: &str, replicas: u32) -> Object {
    small(name, replicas).requests("cpu: 3500m")
}

pub fn daemon_set(name: &str, cpu: &str) -> Object {
    workload("DaemonSet", name, "").requests(&format!("cpu: {cpu}"))
}

pub fn budget(app: &str, rule: &str) -> Object {
    object("PodDisruptionBudget", app, &format!("spec: {{selector: {{matchLabels: {{app: {app}}}}}, {rule}}}"))
}

pub fn pod_template(name: &str, cpu: &str) -> Object {
    let container = format!("name: main, resources: {{requests: {{cpu: '{cpu}'}}}}");
    object("PodTemplate", name, &format!("template: {{spec: {{containers: [{{{container}}}]}}}}"))
}

pub fn priorities(table: &str) -> Object {
    let data = format!("data: {{priorities: '{{{table}}}'}}");
    object("ConfigMap", tideline_core::model::PRIORITIES_CONFIG_MAP, &data)
}

impl std::fmt::Display for Object {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl Object {
    pub fn patch(mut self, entries: &str) -> Self {
        merge(&mut self.0, yaml(entries));
        self
    }

    pub fn pod(mut self, entries: &str) -> Self {
        merge(self.template(), yaml(entries));
        self
    }

    pub fn spec(self, entries: &str) -> Self {
        self.pod(&format!("spec: {{{entries}}}"))
    }

    pub fn annotated(self, key: &str, value: &str) -> Self {
        self.pod(&format!("metadata: {{annotations: {{{key}: '{value}'}}}}"))
    }

    pub fn container(mut self, entries: &str) -> Self {
        merge(&mut self.template()["spec"]["containers"][0], yaml(entries));
        self
    }

    pub fn requests(self, amounts: &str) -> Self {
        self.container(&format!("resources: {{requests: {{{amounts}}}}}"))
    }

    /// No two of its pods share a value of this node label.
    pub fn apart_by(mut self, key: &str) -> Self {
        let term =
            format!("labelSelector: {{matchLabels: {}}}, topologyKey: {key}", self.template()["metadata"]["labels"]);
        self.spec(&format!(
            "affinity: {{podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{term}}}]}}}}"
        ))
    }

    pub fn spread_over_zones(mut self, min_domains: u32) -> Self {
        let selector = format!("labelSelector: {{matchLabels: {}}}", self.template()["metadata"]["labels"]);
        let rule = "maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule";
        self.spec(&format!("topologySpreadConstraints: [{{{rule}, minDomains: {min_domains}, {selector}}}]"))
    }

    fn template(&mut self) -> &mut Value {
        if self.0["kind"] == "Pod" { &mut self.0 } else { &mut self.0["spec"]["template"] }
    }

    pub fn manifest(&self) -> Manifest {
        Manifest::new(&self.0, &mut |warning| panic!("{warning}")).unwrap().unwrap()
    }
}

#[derive(Clone, Default)]
pub struct Setup {
    flags: Vec<String>,
    groups: Vec<Value>,
    objects: Vec<Object>,
}

pub fn group(name: &str, rest: &str) -> Setup {
    Setup::default().group(name, rest)
}

impl Setup {
    pub fn group(mut self, name: &str, rest: &str) -> Self {
        let mut group = json!({"name": name, "max": 10});
        if !rest.contains("instanceType") {
            group["resources"] = json!({"cpu": 4, "memory": "16Gi"});
        }
        merge(&mut group, yaml(rest));
        self.groups.push(group);
        self
    }

    pub fn flags(mut self, flags: &str) -> Self {
        self.flags.extend(flags.split_whitespace().map(String::from));
        self
    }

    /// One that has spaces in it.
    pub fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.into());
        self
    }

    pub fn with(mut self, object: Object) -> Self {
        self.objects.push(object);
        self
    }

    /// Starts it, and plays it for so long.
    pub fn after(self, duration: &str) -> Run<Faultless> {
        let mut run = self.over(Faultless);
        run.wait(duration);
        run
    }

    pub fn over<N: Network>(self, network: N) -> Run<N> {
        let mut scenario = Scenario::parse(&json!({"version": 1, "groups": self.groups}).to_string()).unwrap();
        scenario.workloads = self.objects.iter().map(Object::manifest).collect();
        let ids = scenario.workloads.iter().map(|manifest| manifest.id.clone()).collect();
        Run {
            sim: Simulation::new(
                &scenario,
                &tideline_input::flags::settings_from(&self.flags).unwrap(),
                Default::default(),
                network,
            ),
            ids,
        }
    }
}

pub struct Run<N: Network> {
    pub sim: Simulation<N>,
    ids: Vec<ObjectId>,
}

impl<N: Network> Run<N> {
    /// Plays on, and holds every test to the first promise: no pod dies by the autoscaler's doing.
    pub fn wait(&mut self, duration: &str) -> &mut Self {
        self.sim.run_until(self.sim.world.now() + time(duration));
        let ledger = &self.sim.world.kube.ledger;
        let ours: Vec<_> = ledger.losses.iter().filter(|loss| loss.cause != TerminationCause::Interruption).collect();
        assert!(ours.is_empty(), "pods died without an eviction: {ours:?}");
        self
    }

    /// Plays on until just after the first moment at which `condition` holds, which must be within two hours.
    pub fn until(&mut self, condition: impl Fn(&Self) -> bool) -> &mut Self {
        let end = self.sim.world.now() + time("2h");
        while !condition(self) {
            assert!(self.sim.step(end), "it never happened");
        }
        self
    }

    pub fn apply(&mut self, object: Object) -> &mut Self {
        let manifest = object.manifest();
        self.ids.push(manifest.id.clone());
        self.change(Change::Apply(manifest))
    }

    pub fn scale(&mut self, name: &str, replicas: u32) -> &mut Self {
        self.change(Change::Scale(self.id(name), replicas))
    }

    pub fn delete(&mut self, name: &str) -> &mut Self {
        self.change(Change::Delete(self.id(name)))
    }

    pub fn change(&mut self, change: Change) -> &mut Self {
        self.sim.world.change(&change);
        self
    }

    pub fn patch_node(&mut self, name: &str, entries: &str) -> &mut Self {
        assert!(self.has_node(name), "there is no node {name}");
        self.sim.world.kube.edit_node(name, |json| {
            merge(json, yaml(entries));
            true
        });
        self
    }

    pub fn silence(&mut self, nodes: &[&str]) -> &mut Self {
        nodes.iter().for_each(|node| self.sim.world.kube.silence_node(&Name::new(node)));
        self
    }

    pub fn cloud_group(&mut self, name: &str) -> &mut ScalingGroup {
        self.sim.world.cloud.groups.get_mut(name).unwrap()
    }

    /// Must come before the first wait, since it rewrites the past of the nodes that the group starts with.
    pub fn set_membership(&mut self, group: &str, membership: Membership) -> &mut Self {
        self.cloud_group(group).membership = membership;
        for server in self.cloud_group(group).servers.clone() {
            let foreign_id = format!("spec: {{providerID: 'rancher://{}'}}", server.node);
            match membership {
                Membership::ThisCluster => {}
                Membership::ForeignProviderIds => drop(self.patch_node(&server.node, &foreign_id)),
                Membership::OtherCluster => self.sim.world.kube.delete_node(&server.node),
            }
        }
        self
    }

    /// Adds a node that no group has. `ready` is the status of its Ready condition.
    pub fn add_outside_node(&mut self, name: &str, provider_id: &str, ready: &str) -> &mut Self {
        let created = (START - time("1h")).to_string();
        let node = json!({
            "metadata": {"name": name, "creationTimestamp": created},
            "spec": {"providerID": provider_id},
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        });
        self.sim.world.kube.adopt_node(Name::default(), node);
        self
    }

    /// The reason of each write that the last check stopped.
    pub fn refused_writes(&self) -> Vec<&'static str> {
        self.noticed(|notice| match notice {
            Notice::WriteRefused { refusal, .. } => Some(refusal.reason()),
            _ => None,
        })
    }

    fn id(&self, name: &str) -> ObjectId {
        self.ids.iter().find(|id| id.answers_to(name)).unwrap().clone()
    }

    pub fn elapsed(&self) -> Duration {
        self.sim.world.now() - START
    }

    /// The desired size of each group, in name order.
    pub fn sizes(&self) -> Vec<u32> {
        self.sim.world.cloud.groups.values().map(|group| group.spec.size).collect()
    }

    /// How many instances all groups have ever had.
    pub fn launched(&self) -> u32 {
        self.sim.world.cloud.groups.values().map(|group| group.launched).sum()
    }

    pub fn zones_of(&self, group: &str) -> Vec<&str> {
        let mut zones: Vec<_> =
            self.sim.world.cloud.groups[group].active().map(|server| &*server.instance.zone).collect();
        zones.sort_unstable();
        zones
    }

    pub fn pending(&self) -> usize {
        self.sim.world.kube.pending().count()
    }

    pub fn has_node(&self, name: &str) -> bool {
        self.sim.world.kube.nodes.contains_key(name)
    }

    pub fn node(&self, name: &str) -> &Node {
        self.sim.world.kube.model.node(name).unwrap()
    }

    pub fn tainted(&self, key: &str) -> Vec<&str> {
        let nodes = self.sim.world.kube.nodes.keys().map(Name::as_str);
        nodes.filter(|name| self.node(name).taint(key).is_some()).collect()
    }

    pub fn pod(&self, name: &str) -> Uid {
        *self.sim.world.kube.pods.iter().find(|(_, pod)| pod.json["metadata"]["name"] == name).unwrap().0
    }

    /// The pods' names, in the order of their evictions.
    pub fn evicted(&self) -> Vec<&str> {
        self.sim.world.kube.ledger.evictions.iter().map(|eviction| eviction.pod.name.as_str()).collect()
    }

    /// With the time since the start.
    pub fn notices(&self) -> impl Iterator<Item = (Duration, &Notice)> {
        self.sim.world.kube.ledger.entries.iter().filter_map(|entry| match &entry.event {
            Event::Notice(notice) => Some((entry.at - START, notice)),
            _ => None,
        })
    }

    /// Each raise as `group from>to`.
    pub fn raises(&self) -> Vec<String> {
        self.noticed(|notice| match notice {
            Notice::ScaledUp { resize, .. } => Some(format!("{} {}>{}", resize.group, resize.from, resize.to)),
            _ => None,
        })
    }

    /// Each with the pause that it earned.
    pub fn failures(&self) -> Vec<(Failure, Duration)> {
        self.noticed(|notice| match notice {
            Notice::ScaleUpFailed { failure, pause, .. } => Some((failure.clone(), *pause)),
            _ => None,
        })
    }

    pub fn removals_started(&self) -> Vec<String> {
        self.noticed(|notice| match notice {
            Notice::RemovalStarted { removal, .. } => Some(removal.node.to_string()),
            _ => None,
        })
    }

    pub fn removed(&self) -> Vec<String> {
        self.noticed(|notice| match notice {
            Notice::NodeRemoved { removal, .. } => Some(removal.node.to_string()),
            _ => None,
        })
    }

    pub fn aborts(&self) -> Vec<AbortReason> {
        self.noticed(|notice| match notice {
            Notice::RemovalFailed { why, .. } => Some(why.clone()),
            _ => None,
        })
    }

    pub fn noticed<T>(&self, pick: impl Fn(&Notice) -> Option<T>) -> Vec<T> {
        self.notices().filter_map(|(_, notice)| pick(notice)).collect()
    }

    /// What the latest scan gave as reasons for buying nothing.
    pub fn refusals(&self) -> Vec<NoScaleUpReason> {
        self.sim
            .report
            .unhelped
            .iter()
            .flat_map(|unhelped| &unhelped.refusals)
            .map(|(refusal, _)| refusal.clone())
            .collect()
    }

    /// Each as its type, its status and its reason.
    pub fn conditions(&self, kind: Kind, name: &str) -> Vec<String> {
        let namespace = if Resource::of(kind).namespaced { "default" } else { "" };
        let object = self.sim.world.kube.object(kind, &Key::new(namespace, name)).unwrap();
        let words = |it: &Value| ["type", "status", "reason"].map(|field| it[field].as_str().unwrap()).join(" ");
        object["status"]["conditions"].as_array().into_iter().flatten().map(words).collect()
    }

    pub fn why_kept(&self, node: &str) -> UnremovableReason {
        let kept = self.sim.report.scale_down.kept.iter().find(|(name, _)| name == node);
        kept.unwrap_or_else(|| panic!("node {node} is not kept")).1.clone()
    }
}

/// A failing test shows what happened.
impl<N: Network> Drop for Run<N> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", Account::of(&self.sim.world, &self.sim.report));
        }
    }
}
