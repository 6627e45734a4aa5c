//! Arguments that name an object, in kubectl's spellings.

use std::fmt;

use super::values::Values;

/// A kind of object that a command can be about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Pod,
    Workload(WorkloadKind),
    Node,
    Group,
}

/// A kind of object that owns pods. It is displayed as Kubernetes names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    Job,
}

impl fmt::Display for WorkloadKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ObjectKind {
    /// `kubectl get -o name` adds the API group, as in `deployment.apps/web`.
    fn named(word: &str) -> Option<Self> {
        let word = word.to_lowercase();
        let (kind, api_group) = word.split_once('.').unwrap_or((&word, ""));
        Some(match (kind, api_group.trim_start_matches("v1.")) {
            ("pod" | "pods" | "po", "") => Self::Pod,
            ("deployment" | "deployments" | "deploy", "" | "apps") => Self::Workload(WorkloadKind::Deployment),
            ("statefulset" | "statefulsets" | "sts", "" | "apps") => Self::Workload(WorkloadKind::StatefulSet),
            ("job" | "jobs", "" | "batch") => Self::Workload(WorkloadKind::Job),
            ("node" | "nodes" | "no", "") => Self::Node,
            ("group" | "groups" | "nodegroup" | "nodegroups" | "ng" | "asg", "") => Self::Group,
            _ => return None,
        })
    }

    pub fn is_namespaced(self) -> bool {
        matches!(self, Self::Pod | Self::Workload(_))
    }
}

/// Reads `KIND/NAME` or `KIND NAME` from the first arguments. Also returns the arguments that follow.
pub fn kind_and_name<'a>(operands: &'a [&'a str]) -> Option<(ObjectKind, &'a str, &'a [&'a str])> {
    let (first, rest) = operands.split_first()?;
    let (kind, name, rest) = match first.split_once('/') {
        Some((kind, name)) => (kind, name, rest),
        None => (*first, *rest.first()?, &rest[1..]),
    };
    let is_named = !name.is_empty() && !name.ends_with('/');
    Some((ObjectKind::named(kind)?, name, rest)).filter(|_| is_named)
}

/// The name of a namespaced object may be written as `NAMESPACE/NAME`. Otherwise its namespace is that of `-n`.
pub fn namespace_and_name(written: &str, values: &Values) -> (Option<String>, String) {
    match written.split_once('/') {
        Some((namespace, name)) => (Some(namespace.to_owned()), name.to_owned()),
        None => (values.optional("pod-namespace"), written.to_owned()),
    }
}
