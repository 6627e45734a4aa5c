//! The expander's protocol, with pods and nodes in Kubernetes' protobuf form.
//!
//! Cluster Autoscaler once sent those as messages, and now sends them as bytes under other field numbers. On the wire
//! the two are alike, and both are sent, so that a server of either age finds them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use k8s_pb::api::core::v1 as core;
use k8s_pb::apimachinery::pkg::api::resource::Quantity;
use k8s_pb::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use prost::Message;
use prost::bytes::Bytes;
use tideline_core::model::{self, Labels, Name, Requirement, Resources, Test, TolerationTest};
use tideline_core::planner::Offer;

/// Servers refuse more than 4 MiB unless told otherwise, so each option lists no more pods than fit its share of this.
const MAX_POD_BYTES: usize = 3 << 20;

/// The protocol's `BestOptionsRequest`.
#[derive(Message)]
pub struct Request {
    #[prost(message, repeated, tag = "1")]
    options: Vec<ExpansionOption>,
    #[prost(btree_map = "string, bytes", tag = "2")]
    node_map: BTreeMap<String, Bytes>,
    #[prost(btree_map = "string, bytes", tag = "3")]
    node_bytes_map: BTreeMap<String, Bytes>,
}

#[derive(Message)]
struct ExpansionOption {
    #[prost(string, tag = "1")]
    node_group_id: String,
    #[prost(int32, tag = "2")]
    node_count: i32,
    #[prost(bytes = "bytes", repeated, tag = "4")]
    pod: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "5")]
    pod_bytes: Vec<Bytes>,
}

/// The protocol's `BestOptionsResponse`, with only the fields that are read.
#[derive(Message)]
pub struct Response {
    #[prost(message, repeated, tag = "1")]
    options: Vec<ChosenOption>,
}

#[derive(Message)]
struct ChosenOption {
    #[prost(string, tag = "1")]
    node_group_id: String,
}

impl Request {
    pub fn of(offers: &[Offer]) -> Self {
        let option = |offer: &Offer| {
            let mut room = Some(MAX_POD_BYTES / 2 / offers.len());
            let encoded = offer.pods.iter().map(|pending| Bytes::from(pod(pending).encode_to_vec()));
            let pods = Vec::from_iter(encoded.take_while(|bytes| {
                room = room.and_then(|room| room.checked_sub(bytes.len()));
                room.is_some()
            }));
            ExpansionOption {
                node_group_id: offer.group.into(),
                node_count: offer.nodes as i32,
                pod: pods.clone(),
                pod_bytes: pods,
            }
        };
        let nodes = BTreeMap::from_iter(
            offers.iter().map(|offer| (offer.group.into(), node(offer.node).encode_to_vec().into())),
        );
        Self { options: offers.iter().map(option).collect(), node_map: nodes.clone(), node_bytes_map: nodes }
    }
}

impl Response {
    /// Returns the indexes of the offers that the server chose.
    pub fn kept(&self, offers: &[Offer]) -> Result<Vec<usize>> {
        let is_named = |index: &usize| self.options.iter().any(|option| option.node_group_id == offers[*index].group);
        let kept = Vec::from_iter((0..offers.len()).filter(is_named));
        ensure!(!kept.is_empty() || self.options.is_empty(), "it names only groups that were not on offer");
        Ok(kept)
    }
}

fn text(name: &Name) -> Option<String> {
    Some(name.to_string())
}

fn labels(labels: &Labels) -> BTreeMap<String, String> {
    labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn quantities(resources: &Resources) -> BTreeMap<String, Quantity> {
    let quantity = |(name, amount): (Name, i64)| {
        let unit = if name == "cpu" { "m" } else { "" };
        (name.into(), Quantity { string: Some(format!("{amount}{unit}")) })
    };
    resources.iter().map(quantity).collect()
}

fn node(node: &model::Node) -> core::Node {
    let taint = |taint: &model::Taint| core::Taint {
        key: text(&taint.key),
        value: text(&taint.value),
        effect: Some(format!("{:?}", taint.effect)),
        ..Default::default()
    };
    let capacity = quantities(&node.capacity);
    let allocatable = quantities(&node.allocatable);
    core::Node {
        metadata: Some(ObjectMeta { name: text(&node.name), labels: labels(&node.labels), ..Default::default() }),
        spec: Some(core::NodeSpec { taints: node.taints.iter().map(taint).collect(), ..Default::default() }),
        status: Some(core::NodeStatus { capacity, allocatable, ..Default::default() }),
    }
}

/// Converts a pod. It gets one container, which requests what the whole pod does.
fn pod(pod: &model::Pod) -> core::Pod {
    let rules = &pod.needs.rules;
    let mut requests = quantities(&pod.needs.requests);
    requests.remove("pods");
    let resources = Some(core::ResourceRequirements { requests, ..Default::default() });
    let selected =
        rules.selector.anchors().filter_map(|(key, values)| Some((key.to_string(), values.first()?.to_string())));
    let owner = |owner: &model::OwnerRef| OwnerReference {
        kind: text(&owner.kind),
        name: text(&owner.name),
        controller: Some(true),
        ..Default::default()
    };
    let metadata = ObjectMeta {
        name: text(&pod.name),
        namespace: text(pod.namespace()),
        uid: Some(pod.uid.to_string()),
        labels: labels(&pod.identity.labels),
        owner_references: pod.traits.owner.iter().map(owner).collect(),
        ..Default::default()
    };
    let spec = core::PodSpec {
        containers: vec![core::Container { name: Some("all".into()), resources, ..Default::default() }],
        node_selector: selected.collect(),
        affinity: rules.affinity.as_ref().map(affinity),
        tolerations: rules.tolerations.iter().map(toleration).collect(),
        scheduler_name: text(&pod.traits.scheduler),
        priority: pod.traits.priority,
        ..Default::default()
    };
    core::Pod { metadata: Some(metadata), spec: Some(spec), status: None }
}

fn toleration(toleration: &model::Toleration) -> core::Toleration {
    let (operator, value) = match &toleration.test {
        TolerationTest::Equal(value) => ("Equal", text(value)),
        TolerationTest::Exists => ("Exists", None),
        TolerationTest::Greater(bound) => ("Gt", Some(bound.to_string())),
        TolerationTest::Less(bound) => ("Lt", Some(bound.to_string())),
    };
    let effect = toleration.effect.map(|effect| format!("{effect:?}"));
    core::Toleration {
        key: text(&toleration.key),
        operator: Some(operator.into()),
        value,
        effect,
        ..Default::default()
    }
}

fn affinity(selector: &model::NodeSelector) -> core::Affinity {
    let term = |term: &model::NodeTerm| core::NodeSelectorTerm {
        match_expressions: term.labels.0.iter().map(|Requirement { key, test }| requirement(key, test)).collect(),
        match_fields: term.name.iter().map(|test| requirement("metadata.name", test)).collect(),
    };
    let required = Some(core::NodeSelector { node_selector_terms: selector.0.iter().map(term).collect() });
    let nodes =
        core::NodeAffinity { required_during_scheduling_ignored_during_execution: required, ..Default::default() };
    core::Affinity { node_affinity: Some(nodes), ..Default::default() }
}

fn requirement(key: &str, test: &Test) -> core::NodeSelectorRequirement {
    let listed = |values: &[Name]| values.iter().map(Name::to_string).collect();
    let (operator, values) = match test {
        Test::In(values) => ("In", listed(values)),
        Test::NotIn(values) => ("NotIn", listed(values)),
        Test::Exists => ("Exists", Vec::new()),
        Test::DoesNotExist => ("DoesNotExist", Vec::new()),
        Test::Greater(bound) => ("Gt", vec![bound.to_string()]),
        Test::Less(bound) => ("Lt", vec![bound.to_string()]),
        Test::Never => ("In", Vec::new()),
    };
    core::NodeSelectorRequirement { key: Some(key.into()), operator: Some(operator.into()), values }
}
