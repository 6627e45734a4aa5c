//! Finds the entries about a node, an instance, a group, a pod or a workload.

use super::entry::{Entry, PodName};

/// A name as a user types it: `NAME`, `KIND/NAME`, `NAMESPACE/NAME` or `KIND/NAMESPACE/NAME`.
#[derive(Clone, Copy, Debug)]
pub struct Subject<'a> {
    /// The whole text, which may be a group's name even if it has a slash.
    typed: &'a str,
    kind: Option<&'a str>,
    namespace: Option<&'a str>,
    name: &'a str,
}

impl<'a> Subject<'a> {
    pub fn new(typed: &'a str) -> Self {
        let (kind, rest) = match typed.split_once('/').map(|(word, rest)| (known_kind(word), rest)) {
            Some((Some(kind), rest)) => (Some(kind), rest),
            _ => (None, typed),
        };
        let is_namespaced = !matches!(kind, Some("Node" | "Group"));
        match rest.split_once('/').filter(|_| is_namespaced) {
            Some((namespace, name)) => Self { typed, kind, namespace: Some(namespace), name },
            None => Self { typed, kind, namespace: None, name: rest },
        }
    }

    /// Whether it could name a pod or a workload.
    pub fn may_be_pods(&self) -> bool {
        !matches!(self.kind, Some("Node" | "Group"))
    }

    pub fn matches(&self, entry: &Entry) -> bool {
        self.matches_node_or_group(entry) || entry.pods.iter().any(|pod| self.matches_pod(pod))
    }

    pub fn matches_node_or_group(&self, entry: &Entry) -> bool {
        let is_group = |name: &str| !name.is_empty() && (entry.facts.group == name || entry.facts.short_group == name);
        is_group(self.typed)
            || (self.allows("Group") && self.namespace.is_none() && is_group(self.name))
            || (self.allows("Node") && self.namespace.is_none() && entry.is_about_node(self.name))
    }

    pub fn matches_pod(&self, pod: &PodName) -> bool {
        // A namespace may be called `job` or `node`, so the text is also tried as NAMESPACE/NAME.
        let in_namespace = self.typed.strip_prefix(pod.owner.namespace.as_str()).and_then(|it| it.strip_prefix('/'));
        let is_named = |kind: &str, name: &str| {
            in_namespace == Some(name)
                || (name == self.name && self.allows(kind) && self.namespace.is_none_or(|it| it == pod.owner.namespace))
        };
        is_named("Pod", &pod.name()) || pod.workloads().any(|(kind, name)| is_named(kind, name))
    }

    fn allows(&self, kind: &str) -> bool {
        self.kind.is_none_or(|wanted| wanted == kind)
    }
}

/// The kind that kubectl's users mean by a word.
fn known_kind(word: &str) -> Option<&'static str> {
    let word = word.split('.').next()?.to_lowercase();
    Some(match word.as_str() {
        "node" | "nodes" | "no" | "instance" => "Node",
        "group" | "groups" | "nodegroup" | "asg" => "Group",
        "pod" | "pods" | "po" => "Pod",
        "deployment" | "deployments" | "deploy" => "Deployment",
        "replicaset" | "replicasets" | "rs" => "ReplicaSet",
        "statefulset" | "statefulsets" | "sts" => "StatefulSet",
        "job" | "jobs" => "Job",
        "cronjob" | "cronjobs" | "cj" => "CronJob",
        _ => return None,
    })
}

impl Entry {
    /// Whether `name` is its node's name, that name without its domain, or its instance's id.
    pub fn is_about_node(&self, name: &str) -> bool {
        !name.is_empty() && (self.node == name || self.instance == name || self.node.split('.').next() == Some(name))
    }

    /// Whether it names fewer pods than it counts.
    pub fn omits_pods(&self) -> bool {
        self.pod_count as usize > self.pods.len()
    }
}
