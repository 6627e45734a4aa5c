//! Entries as people and scripts read them. `tideline history`, `explain` and the status page all show these.

use std::time::Duration;

use serde::{Serialize, Serializer};
use tideline_core::explain::span;
use tideline_core::model::Name;
use tideline_core::text::counted;

use super::FEW_PODS;
use super::entry::{Entry, Facts, Kind, PodName};
use super::search::Subject;

impl Kind {
    /// A word or two for a table.
    pub fn label(self) -> &'static str {
        match self {
            Self::ScaledUp => "scale-up",
            Self::ScaleUpFailed | Self::SurgeFailed => "failed",
            Self::CapacityCancelled => "cancelled",
            Self::Removing => "removing",
            Self::Removed | Self::UnregisteredRemoved => "removed",
            Self::RemovalFailed => "aborted",
            Self::Interrupted => "warned",
            Self::Vacated => "drained",
            Self::Vanished => "vanished",
            Self::Surged => "surge",
            Self::ControlBegan | Self::ControlEnded => "control",
            Self::ControlMalformed => "malformed",
            Self::Leader => "leader",
            Self::HistoryUnreadable => "history",
            Self::Other => "other",
        }
    }
}

impl Entry {
    /// The reason for the end of a removal that was begun by a leader that crashed. Its evictions are unknown.
    pub(super) const LEADER_LOST: &str = "leaderLost";

    /// One sentence, without a capital or a full stop. It names the first few pods.
    pub fn summary(&self) -> String {
        self.summary_naming(FEW_PODS, None)
    }

    /// Like [`Self::summary`], with up to `max_pods` pods. Those that `subject` matches come first.
    pub fn summary_naming(&self, max_pods: usize, subject: Option<Subject>) -> String {
        let Facts { kind, message, nodes, backoff_seconds, .. } = &*self.facts;
        let group = self.short_group();
        let nodes = counted(nodes.unwrap_or_default() as usize, "node");
        let (from, to) = self.sizes.unwrap_or_default();
        let pods = self.list_pods(max_pods, subject);
        let machine = match &self.node {
            node if node.is_empty() => format!("instance {} of group {group}", self.instance),
            node if group.is_empty() => format!("node {node}"),
            node => format!("node {node} of group {group}"),
        };
        let event = match kind {
            Kind::ScaledUp if self.pod_count == 0 => format!("group {group} from {from} to {to}, {message}"),
            Kind::ScaledUp => return format!("group {group} from {from} to {to}, for {pods}"),
            Kind::ScaleUpFailed => {
                let backoff = span(Duration::from_secs(backoff_seconds.unwrap_or_default()));
                format!("group {group} did not add {nodes}, and went into backoff for {backoff}: {message}")
            }
            Kind::CapacityCancelled => format!("group {group} from {from} to {to}, as that capacity never launched"),
            Kind::Removing | Kind::Removed | Kind::Vacated | Kind::UnregisteredRemoved => {
                format!("{machine}, as {}", self.why_removed())
            }
            Kind::RemovalFailed => format!("the removal of {machine}: {message}"),
            Kind::Vanished => format!("{machine} left the cluster {message}"),
            _ => return message.to_string(),
        };
        if self.pod_count == 0 { event } else { format!("{event}; {} {pods}", self.fate_of_pods()) }
    }

    /// The text is written to follow "the node went because".
    pub fn why_removed(&self) -> String {
        let Facts { kind, message, resource, reason, .. } = &*self.facts;
        match self.utilization {
            _ if *kind == Kind::UnregisteredRemoved => "it had no node".into(),
            Some(percent) if matches!(reason.as_str(), "underutilized" | "consolidated") => {
                format!("{message}, with {percent}% of its {resource} requested")
            }
            _ => message.to_string(),
        }
    }

    /// The words before the list of a node's pods.
    pub fn fate_of_pods(&self) -> &'static str {
        match self.kind() {
            Kind::Removing => "to evict",
            _ if self.facts.reason == Self::LEADER_LOST => "Tideline may have evicted",
            Kind::Vanished => "it still had",
            _ => "evicted",
        }
    }

    /// How much the cluster's cost an hour changes by this. A node that the cloud takes away is replaced by it.
    pub fn cost_change(&self) -> Option<f64> {
        let cost = f64::from(self.facts.cost_per_hour?);
        match self.kind() {
            Kind::ScaledUp => Some(cost),
            Kind::Removed | Kind::UnregisteredRemoved => Some(-cost),
            _ => None,
        }
    }

    /// Counts the pods, and names some: `5 pods: a/b, a/c and 3 more`.
    pub fn list_pods(&self, max: usize, subject: Option<Subject>) -> String {
        let mut pods = Vec::from_iter(&self.pods);
        pods.sort_by_key(|pod| subject.is_some_and(|subject| !subject.matches_pod(pod)));
        let named = Vec::from_iter(pods.into_iter().take(max).map(PodName::to_string));
        let count = counted(self.pod_count as usize, "pod");
        match (self.pod_count as usize).saturating_sub(named.len()) {
            _ if named.is_empty() => count,
            0 => format!("{count}: {}", named.join(", ")),
            more => format!("{count}: {} and {more} more", named.join(", ")),
        }
    }
}

impl std::fmt::Display for PodName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.owner.namespace, self.name())
    }
}

/// An entry in JSON output, which is a released interface. It differs from the stored form.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Json<'a> {
    at: String,
    kind: Kind,
    summary: String,
    reason: Option<&'a str>,
    group: Option<&'a str>,
    group_short_name: Option<&'a str>,
    node: Option<&'a str>,
    instance: Option<&'a str>,
    instance_type: Option<&'a str>,
    zone: Option<&'a str>,
    from: Option<u32>,
    to: Option<u32>,
    nodes: Option<u32>,
    utilization: Option<f64>,
    pod_count: u32,
    pods: Vec<String>,
    cost_per_hour: Option<f64>,
    backoff_seconds: Option<u64>,
    control: Option<&'a str>,
    by: Option<&'a str>,
    note: Option<&'a str>,
    ended_by: Option<&'a str>,
}

impl Serialize for Entry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fn given(name: &Name) -> Option<&str> {
            (!name.is_empty()).then_some(name)
        }
        let facts = &*self.facts;
        let json = Json {
            at: self.at.to_string(),
            kind: facts.kind,
            summary: self.summary(),
            reason: given(&facts.reason),
            group: given(&facts.group),
            group_short_name: given(self.short_group()),
            node: given(&self.node),
            instance: given(&self.instance),
            instance_type: given(&facts.instance_type),
            zone: given(&facts.zone),
            from: self.sizes.map(|(from, _)| from),
            to: self.sizes.map(|(_, to)| to),
            nodes: facts.nodes,
            utilization: self.utilization.map(|percent| f64::from(percent) / 100.0),
            pod_count: self.pod_count,
            pods: self.pods.iter().map(PodName::to_string).collect(),
            cost_per_hour: facts.cost_per_hour.map(f64::from),
            backoff_seconds: facts.backoff_seconds,
            control: given(&facts.control),
            by: given(&facts.by),
            note: given(&facts.note),
            ended_by: given(&facts.ended_by),
        };
        json.serialize(serializer)
    }
}
