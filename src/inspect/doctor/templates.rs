//! What is predicted of a group's nodes, against those that it has.

use std::collections::BTreeSet;

use tideline_cloudprovider::{GroupTemplate, InstanceState, NodeGroup};

use super::{Finding, Status, or_else_ok};
use crate::capture::Capture;
use crate::explain::{amount, taint};
use crate::inspect::review::Review;
use crate::model::{Cluster, HashMap, Name, Node, Readiness, Taint, keys};
use crate::planner::counted;

const TAG: &str = "k8s.io/cluster-autoscaler/node-template";
/// A prediction may be this much too high before it is worth a word.
const TOLERANCE: f64 = 1.01;

pub(super) fn check(capture: &Capture, review: &Review) -> Vec<Finding> {
    let ready = review.cluster.nodes().filter(|(_, node)| node.readiness == Readiness::Ready);
    let by_instance: HashMap<_, _> = ready.map(|(_, node)| (node.instance.as_str(), &**node)).collect();
    let (selected, mut findings, mut compared) = (selected_labels(&review.cluster), Vec::new(), 0);
    for (report, next) in
        review.report.groups.iter().zip(review.report.next_nodes.iter().map(Vec::len).chain(std::iter::repeat(1)))
    {
        let Some(group) = capture.groups.iter().find(|group| group.name == report.name) else { continue };
        let status = if next == 0 { Status::Problem } else { Status::Warning };
        findings.extend(group.warnings.iter().map(|warning| {
            let (message, fix) = warning.rsplit_once("; ").or(warning.rsplit_once(": ")).unwrap_or((warning, ""));
            status.saying(format!("group {}: {message}", group.name), fix)
        }));
        let current = group.instances.iter().filter(|it| it.state == InstanceState::Active && !it.drifted);
        let nodes =
            Vec::from_iter(current.filter_map(|it| Some((it.instance_type.as_str(), *by_instance.get(&*it.id)?))));
        if let Some(template) = group.template.as_deref().filter(|_| !nodes.is_empty()) {
            let comparison = Comparison { group, template, nodes };
            findings.extend(
                [comparison.labels(&selected), comparison.taints(review), comparison.resources()].into_iter().flatten(),
            );
            compared += 1;
        }
    }
    or_else_ok(
        findings,
        format!("tags and predictions agree with real nodes; {} had nodes to compare", counted(compared, "group")),
    )
}

/// The keys that some pod's nodeSelector or node affinity names.
fn selected_labels(cluster: &Cluster) -> BTreeSet<&Name> {
    let pods = cluster.nodes().flat_map(|(id, _)| cluster.pods_on(id)).chain(cluster.unbound_pods());
    let selectors = pods.filter(|pod| !pod.belongs_to_node()).flat_map(|pod| {
        let terms = pod.needs.rules.affinity.iter().flat_map(|affinity| &affinity.0);
        terms.map(|term| &term.labels).chain([&pod.needs.rules.selector])
    });
    selectors
        .flat_map(|selector| &selector.0)
        .map(|it| &it.key)
        .filter(|key| !keys::OF_ONE_NODE.contains(&key.as_str()))
        .collect()
}

struct Comparison<'c> {
    group: &'c NodeGroup,
    template: &'c GroupTemplate,
    /// Each with its instance type. Never empty.
    nodes: Vec<(&'c str, &'c Node)>,
}

impl Comparison<'_> {
    fn labels(&self, selected: &BTreeSet<&Name>) -> Vec<Finding> {
        let (name, first, mut findings) = (&self.group.name, self.nodes[0].1, Vec::new());
        for (key, value) in &self.template.labels {
            if !self.nodes.iter().any(|(_, node)| node.labels.get(key).is_some_and(|it| it == value)) {
                let real = first.labels.get(key).map_or("lack it".into(), |real| format!("have {key}={real}"));
                findings.push(Status::Problem.saying(
                    format!("group {name} promises the label {key}={value}, and its nodes {real}"),
                    format!("correct the tag {TAG}/label/{key}, or the kubelet's --node-labels"),
                ));
            }
        }
        let of_machines = self.template.machines.iter().map(|it| &it.labels);
        let predicted = Vec::from_iter(
            of_machines.chain(self.template.zones.iter().map(|it| &it.labels)).chain([&self.template.labels]),
        );
        for (key, value) in first.labels.iter().filter(|(key, _)| selected.contains(key) && self.group.min == 0) {
            let is_shared = self.nodes.iter().all(|(_, node)| node.labels.get(key) == Some(value));
            if is_shared && !predicted.iter().any(|labels| labels.contains_key(key.as_str())) {
                findings.push(Status::Warning.saying(
                    format!("pods select {key}={value}, which the nodes of group {name} have and its tags do not say"),
                    format!("tag it {TAG}/label/{key}={value}, so that it is known from zero"),
                ));
            }
        }
        findings
    }

    fn taints(&self, review: &Review) -> Vec<Finding> {
        let (name, settings) = (&self.group.name, &review.planner.settings().templates);
        let declared = Vec::from_iter(self.template.taints.iter().map(Taint::from));
        let matters = |it: &&Taint| it.repels() && settings.outlasts_startup(it);
        let having = |it: &Taint| self.nodes.iter().filter(|(_, node)| node.taints.contains(it)).count();
        let missing = declared.iter().filter(matters).filter(|it| having(it) == 0).map(|it| {
            Status::Problem.saying(
                format!("group {name} promises the taint {}, and its nodes lack it", taint(it)),
                format!("correct the tag {TAG}/taint/{}, or the kubelet's --register-with-taints", it.key),
            )
        });
        let shared = self.nodes[0].1.taints.iter().filter(matters).filter(|it| having(it) == self.nodes.len());
        let untold = shared.filter(|it| !declared.contains(it)).map(|it| {
            Status::Warning.saying(
                format!("the nodes of group {name} have the taint {}, and its tags do not say so", taint(it)),
                format!("tag it {TAG}/taint/{}={}:{:?}, so that it is known from zero", it.key, it.value, it.effect),
            )
        });
        missing.chain(untold).collect()
    }

    fn resources(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for machine in &self.template.machines {
            let alike = Vec::from_iter(self.nodes.iter().filter(|(kind, _)| *kind == machine.instance_type));
            for (resource, predicted) in &machine.allocatable {
                let Some(real) = alike.iter().map(|(_, node)| node.allocatable.get(resource)).max() else { continue };
                let is_declared = self.template.declared_resources.contains_key(resource);
                // A dump that was written by hand may well leave the disk out.
                if *predicted as f64 <= real as f64 * TOLERANCE
                    || real == 0 && resource == "ephemeral-storage" && !is_declared
                {
                    continue;
                }
                let (group, kind) = (&self.group.name, &machine.instance_type);
                let (predicted, shown) = (amount(resource, *predicted), amount(resource, real));
                let message = format!(
                    "a new {kind} of group {group} is predicted to offer {predicted} of {resource}, and its nodes offer {shown}"
                );
                findings.push(match real {
                    0 => Status::Problem.saying(
                        message,
                        format!("run the device plugin for {resource}, or remove the tag that promises it"),
                    ),
                    _ => Status::Warning.saying(message, format!("tag the group {TAG}/resources/{resource}={shown}")),
                });
            }
        }
        findings
    }
}
