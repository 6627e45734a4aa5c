//! Checks each group's template against the nodes that the group really has.

use std::collections::{BTreeMap, BTreeSet};

use tideline_cloudprovider::{Declaration, GroupTemplate, InstanceState, NodeGroup, Vocabulary};
use tideline_core::explain::{self, amount};
use tideline_core::model::{Cluster, HashMap, Name, Node, Readiness, Taint, is_accelerator, keys};
use tideline_core::planner::{Absence, Daemon, NextNode};
use tideline_core::text::{counted, some_of};
use tideline_input::capture::{Capture, Review};

use super::finding::{Finding, Status, or_ok};

/// A prediction may be too high by this factor before it is reported.
const TOLERANCE: f64 = 1.01;
/// Where a group states only its machines' size, the usual reserve of the kernel and the kubelet is no mistake.
const TOLERANCE_WITHOUT_CATALOG: f64 = 1.1;

pub(super) fn check(capture: &Capture, review: &Review) -> Vec<Finding> {
    let ready = review.cluster.nodes().filter(|(_, node)| node.readiness == Readiness::Ready);
    let by_instance: HashMap<_, _> = ready.map(|(_, node)| (node.instance.as_str(), &**node)).collect();
    let selected = selected_labels(&review.cluster);
    let mut findings = Vec::new();
    let mut compared = 0;
    let provider = review.cluster.provider();
    let words = provider.words;
    for (group_index, report) in review.report.groups.iter().enumerate() {
        let Some(group) = capture.groups.iter().find(|group| group.name == report.name) else { continue };
        let name = review.report.group_names.short(&group.name);
        let has_no_template_node = review.report.next_nodes.get(group_index).is_some_and(Vec::is_empty);
        let status = if has_no_template_node { Status::Problem } else { Status::Warning };
        for warning in &group.warnings {
            // A provider's warning ends with its fix.
            let (message, fix) = warning.rsplit_once("; ").or(warning.rsplit_once(": ")).unwrap_or((warning, ""));
            findings.push(status.finding(format!("group {name}: {message}"), fix));
        }
        let current =
            group.instances.iter().filter(|instance| instance.state == InstanceState::Active && !instance.drifted);
        let nodes = Vec::from_iter(
            current.filter_map(|instance| Some((instance.instance_type.as_str(), *by_instance.get(&*instance.id)?))),
        );
        if let Some(template) = group.template.as_deref()
            && !nodes.is_empty()
        {
            let comparison = Comparison { name, group, template, nodes, words };
            findings.extend(comparison.wrong_labels());
            findings.extend(comparison.undeclared_labels(&selected));
            findings.extend(comparison.taints(review));
            // Without a catalog, what the kubelet reserves is never predicted, and that matters only from zero.
            if provider.catalog.is_some() || (group.min == 0 && !template.machines.is_empty()) {
                findings.extend(comparison.resources(&review.cluster));
            }
            compared += 1;
        }
    }
    findings.extend(daemon_set_pods(review));
    or_ok(
        findings,
        format!(
            "{} and predictions agree with real nodes; {} had nodes to compare",
            words.declarations,
            counted(compared, "group")
        ),
    )
}

/// Finds the DaemonSet pods that a group's next node will not run, and those that take over half of it.
fn daemon_set_pods(review: &Review) -> Vec<Finding> {
    let mut groups_by_daemon = BTreeMap::<_, Vec<&str>>::new();
    for (group, next_nodes) in review.report.groups.iter().zip(&review.report.next_nodes) {
        let Some(NextNode { node, daemons, .. }) = next_nodes.first() else { continue };
        let name = review.report.group_names.short(&group.name);
        let takes_most = |daemon: &Daemon| {
            ["cpu", "memory"].iter().any(|name| daemon.needs.requests.get(name) > node.allocatable.get(name) / 2)
        };
        for daemon in daemons.iter().filter(|daemon| daemon.absence.is_some() || takes_most(daemon)) {
            groups_by_daemon.entry((&daemon.kind, &daemon.key, daemon.absence)).or_default().push(name);
        }
    }
    let findings = groups_by_daemon.into_iter().map(|((kind, key, absence), groups)| {
        let noun = if groups.len() == 1 { "group" } else { "groups" };
        let groups = format!("{noun} {}", some_of(groups.iter()));
        let (message, fix) = match absence {
            None => {
                (format!("takes over half of each new node of {groups}"), "lower its requests, or use larger nodes")
            }
            Some(Absence::TooLarge) => (
                format!("does not fit a new node of {groups}, so no room is kept for it"),
                "lower its requests, or give it a nodeSelector for the nodes that can hold it",
            ),
            Some(Absence::GetsNoPods) => (
                format!("has no pod on the nodes of {groups}, so no room is kept for it on new ones"),
                "see its events for a quota or a policy that refuses its pods; --force-ds keeps room all the same",
            ),
        };
        Status::Warning.finding(format!("{kind} {key} {message}"), fix)
    });
    findings.collect()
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
        .map(|requirement| &requirement.key)
        .filter(|key| !keys::PER_NODE_LABELS.contains(&key.as_str()))
        .collect()
}

/// A group's template, and the ready nodes that were launched from it.
struct Comparison<'c> {
    /// The name to show for the group.
    name: &'c str,
    group: &'c NodeGroup,
    template: &'c GroupTemplate,
    /// Each node comes with its instance type. There is at least one.
    nodes: Vec<(&'c str, &'c Node)>,
    words: &'c Vocabulary,
}

impl Comparison<'_> {
    /// Finds the template's labels that no node has.
    fn wrong_labels(&self) -> Vec<Finding> {
        let name = self.name;
        let (_, first) = self.nodes[0];
        let mut findings = Vec::new();
        // A version 1 snapshot may show EKS's two tags of these names as labels, though nobody declared them as such.
        let labels = &self.template.labels;
        let shows_eks_tags =
            labels.get("nodegroup-name").is_some_and(|name| labels.get(keys::EKS_NODE_GROUP) == Some(name));
        let is_declared = |key: &str| !(shows_eks_tags && matches!(key, "nodegroup-name" | "cluster-name"));
        for (key, value) in labels.iter().filter(|(key, _)| is_declared(key)) {
            if !self.nodes.iter().any(|(_, node)| node.labels.get(key).is_some_and(|real| real == value)) {
                let real = first.labels.get(key).map_or("lack it".into(), |real| format!("have {key}={real}"));
                findings.push(Status::Problem.finding(
                    format!("group {name} promises the label {key}={value}, and its nodes {real}"),
                    format!("correct {}, or the kubelet's --node-labels", self.words.name_of(Declaration::Label(key))),
                ));
            }
        }
        findings
    }

    /// Finds the labels that pods select and all the nodes have, but that the template lacks. They matter only in a
    /// group that can scale to zero.
    fn undeclared_labels(&self, selected: &BTreeSet<&Name>) -> Vec<Finding> {
        if self.group.min > 0 {
            return Vec::new();
        }
        let name = self.name;
        let (_, first) = self.nodes[0];
        let mut findings = Vec::new();
        let of_machines = self.template.machines.iter().map(|machine| &machine.labels);
        let of_zones = self.template.zones.iter().map(|zone| &zone.labels);
        let predicted = Vec::from_iter(of_machines.chain(of_zones).chain([&self.template.labels]));
        for (key, value) in first.labels.iter().filter(|(key, _)| selected.contains(key)) {
            let is_shared = self.nodes.iter().all(|(_, node)| node.labels.get(key) == Some(value));
            if is_shared
                && !first.is_named_by(value)
                && !predicted.iter().any(|labels| labels.contains_key(key.as_str()))
            {
                findings.push(Status::Warning.finding(
                    format!(
                        "pods select {key}={value}, which the nodes of group {name} have and its {} do not say",
                        self.words.declarations
                    ),
                    format!(
                        "{}, so that it is known from zero",
                        self.words.how_to_declare(Declaration::Label(&format!("{key}={value}")))
                    ),
                ));
            }
        }
        findings
    }

    /// Finds the template's taints that no node has, and the taints that all nodes have and the template lacks.
    fn taints(&self, review: &Review) -> Vec<Finding> {
        let name = self.name;
        let settings = &review.planner.settings().templates;
        let declared = Vec::from_iter(self.template.taints.iter().map(Taint::from));
        let matters = |taint: &&Taint| taint.blocks_scheduling() && settings.outlasts_startup(taint);
        let nodes_with = |taint: &Taint| self.nodes.iter().filter(|(_, node)| node.taints.contains(taint)).count();
        let missing = declared.iter().filter(matters).filter(|taint| nodes_with(taint) == 0).map(|taint| {
            Status::Problem.finding(
                format!("group {name} promises the taint {}, and its nodes lack it", explain::taint(taint)),
                format!(
                    "correct {}, or the kubelet's --register-with-taints",
                    self.words.name_of(Declaration::Taint(&taint.key))
                ),
            )
        });
        let shared =
            self.nodes[0].1.taints.iter().filter(matters).filter(|taint| nodes_with(taint) == self.nodes.len());
        let undeclared = shared.filter(|taint| !declared.contains(taint)).map(|taint| {
            let entry = format!("{}={}:{:?}", taint.key, taint.value, taint.effect);
            Status::Warning.finding(
                format!(
                    "the nodes of group {name} have the taint {}, and its {} do not say so",
                    explain::taint(taint),
                    self.words.declarations
                ),
                format!("{}, so that it is known from zero", self.words.how_to_declare(Declaration::Taint(&entry))),
            )
        });
        missing.chain(undeclared).collect()
    }

    /// Finds the resources of which the template predicts more than the nodes offer.
    fn resources(&self, cluster: &Cluster) -> Vec<Finding> {
        let has_catalog = cluster.provider().catalog.is_some();
        let tolerance = if has_catalog { TOLERANCE } else { TOLERANCE_WITHOUT_CATALOG };
        let mut findings = Vec::new();
        for machine in &self.template.machines {
            let alike = Vec::from_iter(self.nodes.iter().filter(|(kind, _)| *kind == machine.instance_type));
            let offers_accelerators = |node: &Node| {
                node.allocatable.possible_accelerators().next().is_some()
                    || cluster
                        .devices
                        .slices
                        .devices_of(&node.name)
                        .any(|device| keys::is_accelerator_driver(&device.id.driver))
            };
            let plugin_works = alike.iter().any(|(_, node)| offers_accelerators(node));
            for (resource, predicted) in &machine.allocatable {
                let Some(real) = alike.iter().map(|(_, node)| node.allocatable.get(resource)).max() else { continue };
                let is_declared = self.template.declared_resources.contains_key(resource);
                let is_offered_otherwise = is_accelerator(resource) && plugin_works && !is_declared;
                // A dump that was written by hand may well leave the disk out.
                let is_disk_left_out = real == 0 && resource == "ephemeral-storage" && !is_declared;
                let is_within_tolerance = *predicted as f64 <= real as f64 * tolerance;
                if is_within_tolerance || is_disk_left_out || is_offered_otherwise {
                    continue;
                }
                let group = self.name;
                let kind = if has_catalog { &machine.instance_type } else { "node" };
                let predicted = amount(resource, *predicted);
                let shown = amount(resource, real);
                let message = format!(
                    "a new {kind} of group {group} is predicted to offer {predicted} of {resource}, and its nodes offer {shown}"
                );
                findings.push(match real {
                    0 => Status::Problem.finding(
                        message,
                        format!(
                            "run the device plugin for {resource}, or remove {}",
                            self.words.name_of(Declaration::Resource(resource))
                        ),
                    ),
                    _ => Status::Warning.finding(
                        message,
                        self.words.how_to_declare(Declaration::Resource(&format!("{resource}={shown}"))),
                    ),
                });
            }
        }
        findings
    }
}
