//! A scan's report in the schema of Cluster Autoscaler's status.

use serde::Serialize;
use tideline_core::model::{HashMap, Name, Time};
use tideline_core::planner::{Failure, FailureKind, GroupReport, Halt, NodeCounts, Report};

/// A ConfigMap holds 1 MiB. The status gets less than this if the other keys leave less.
const MAX_STATUS_BYTES: usize = 600 * 1024;
const MAX_MESSAGE_BYTES: usize = 500;

/// The YAML under the `status` key.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Document {
    autoscaler_status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster_wide: Option<Conditions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    node_groups: Vec<Conditions>,
    pub time: String,
}

/// The conditions of the cluster, or of one group.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Conditions {
    health: Condition,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Name>,
    scale_down: Condition,
    scale_up: Condition,
}

/// One condition. This has the fields of all three kinds, in alphabetical order.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    #[serde(skip_serializing_if = "Option::is_none")]
    backoff_info: Option<BackoffInfo>,
    #[serde(skip_serializing_if = "is_zero")]
    candidates: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    cloud_provider_target: Option<u32>,
    last_probe_time: Name,
    last_transition_time: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_size: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    min_size: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_counts: Option<Counts>,
    status: &'static str,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct BackoffInfo {
    #[serde(skip_serializing_if = "str::is_empty")]
    error_code: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    error_message: String,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Counts {
    long_unregistered: u32,
    registered: Registered,
    unregistered: u32,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    #[serde(skip_serializing_if = "is_zero")]
    being_deleted: u32,
    not_started: u32,
    ready: u32,
    suspended: u32,
    total: u32,
    unready: Unready,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Unready {
    resource_unready: u32,
    total: u32,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl From<NodeCounts> for Counts {
    fn from(nodes: NodeCounts) -> Self {
        let NodeCounts { being_deleted, not_started, ready, suspended, long_unregistered, unregistered, .. } = nodes;
        let unready = Unready { resource_unready: nodes.resource_unready, total: nodes.unready };
        let registered =
            Registered { being_deleted, not_started, ready, suspended, total: nodes.registered(), unready };
        Self { long_unregistered, registered, unregistered }
    }
}

/// Cluster Autoscaler's error codes, which alerts are written against.
pub mod codes {
    pub const RESIZE: &str = "cloudProviderError";
    pub const TIMEOUT: &str = "timeout";
    pub const LAUNCH: &str = "placeholder-cannot-be-fulfilled";
}

/// Cluster Autoscaler's error code for a failed scale-up.
pub fn failure_code(failure: &Failure) -> &'static str {
    match failure.kind {
        FailureKind::Resize => codes::RESIZE,
        FailureKind::Timeout => codes::TIMEOUT,
        _ => codes::LAUNCH,
    }
}

impl Document {
    pub fn initializing(now: Time) -> Self {
        Self { autoscaler_status: "Initializing", time: go_time(now), ..Self::default() }
    }

    /// Serialises the status. If it does not fit into `room` bytes, idle groups are left out.
    pub(super) fn to_yaml(&self, room: usize) -> Result<String, serde_saphyr::SerializeError> {
        let room = room.min(MAX_STATUS_BYTES);
        let text = serde_saphyr::to_string(self)?;
        if text.len() <= room || self.node_groups.is_empty() {
            return Ok(text);
        }
        let mut shorter =
            Self { message: Some("Some idle node groups are left out for lack of room.".into()), ..self.clone() };
        shorter
            .node_groups
            .sort_by_key(|group| (group.scale_up.status == NO_ACTIVITY, group.health.cloud_provider_target == Some(0)));
        shorter.node_groups.truncate(self.node_groups.len() * room.saturating_sub(4096) / text.len());
        shorter.to_yaml(room)
    }
}

const NO_ACTIVITY: &str = "NoActivity";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ConditionKind {
    Health,
    ScaleDown,
    ScaleUp,
}

/// Each condition's status and its last transition time, by group and kind. The cluster has the empty name.
type Transitions = HashMap<(Name, ConditionKind), (&'static str, Name)>;

/// Builds the status from each report, and remembers when each condition last changed.
#[derive(Default)]
pub struct StatusTracker {
    transitions: Transitions,
}

impl StatusTracker {
    pub fn document(&mut self, report: &Report) -> Document {
        let mut builder = ConditionBuilder {
            before: std::mem::take(&mut self.transitions),
            after: &mut self.transitions,
            now: report.at.to_string().into(),
        };
        let message = match report.halt {
            // The health condition already reports this halt.
            None | Some(Halt::TooManyUnready) => concerns(report),
            Some(halt) => Some(halt.to_string()),
        };
        Document {
            autoscaler_status: "Running",
            cluster_wide: Some(builder.of_cluster(report)),
            message,
            node_groups: report.groups.iter().map(|group| builder.of_group(group)).collect(),
            time: go_time(report.at),
        }
    }
}

/// Builds the conditions of one report, and carries over the transition times of those that are unchanged.
struct ConditionBuilder<'t> {
    before: Transitions,
    after: &'t mut Transitions,
    now: Name,
}

impl ConditionBuilder<'_> {
    fn of_cluster(&mut self, report: &Report) -> Conditions {
        let name = Name::default();
        let healthy = report.halt != Some(Halt::TooManyUnready);
        let scale_up = if report.groups.iter().any(|group| group.scaling_up) { "InProgress" } else { NO_ACTIVITY };
        Conditions {
            health: self.health(&name, report.nodes, healthy),
            name: None,
            scale_down: self.scale_down(&name, report.scale_down.unneeded.len()),
            scale_up: self.condition(&name, ConditionKind::ScaleUp, scale_up),
        }
    }

    fn of_group(&mut self, group: &GroupReport) -> Conditions {
        let backoff = group.backoff.as_ref().map(|(failure, _)| backoff_info(failure)).unwrap_or_default();
        Conditions {
            health: Condition {
                cloud_provider_target: Some(group.target),
                min_size: Some(group.min),
                max_size: Some(group.max),
                ..self.health(&group.name, group.nodes, group.healthy)
            },
            name: Some(group.name.clone()),
            scale_down: self.scale_down(&group.name, group.unneeded),
            scale_up: Condition {
                backoff_info: Some(backoff),
                ..self.condition(&group.name, ConditionKind::ScaleUp, scale_up_status(group))
            },
        }
    }

    fn health(&mut self, name: &Name, nodes: NodeCounts, healthy: bool) -> Condition {
        let status = if healthy { "Healthy" } else { "Unhealthy" };
        Condition { node_counts: Some(nodes.into()), ..self.condition(name, ConditionKind::Health, status) }
    }

    fn scale_down(&mut self, name: &Name, candidates: usize) -> Condition {
        let status = if candidates > 0 { "CandidatesPresent" } else { "NoCandidates" };
        Condition { candidates: candidates as u32, ..self.condition(name, ConditionKind::ScaleDown, status) }
    }

    fn condition(&mut self, name: &Name, kind: ConditionKind, status: &'static str) -> Condition {
        let key = (name.clone(), kind);
        let since = match self.before.get(&key) {
            Some((last_status, since)) if *last_status == status => since.clone(),
            _ => self.now.clone(),
        };
        self.after.insert(key, (status, since.clone()));
        Condition { last_probe_time: self.now.clone(), last_transition_time: since, status, ..Condition::default() }
    }
}

fn concerns(report: &Report) -> Option<String> {
    const MAX_SHOWN: usize = 10;
    if report.concerns.is_empty() {
        return None;
    }
    let mut lines = Vec::from_iter(report.concerns.iter().take(MAX_SHOWN).map(ToString::to_string));
    if report.concerns.len() > MAX_SHOWN {
        lines.push("`tideline doctor` has more".to_owned());
    }
    Some(lines.join("; "))
}

fn scale_up_status(group: &GroupReport) -> &'static str {
    match group {
        GroupReport { scaling_up: true, .. } => "InProgress",
        GroupReport { healthy: false, .. } => "Unhealthy",
        GroupReport { backoff: Some(_), .. } => "Backoff",
        _ => NO_ACTIVITY,
    }
}

fn backoff_info(failure: &Failure) -> BackoffInfo {
    const CUT: &str = "<truncated>";
    let mut error_message = failure.to_string();
    if error_message.len() > MAX_MESSAGE_BYTES {
        error_message.truncate(error_message.floor_char_boundary(MAX_MESSAGE_BYTES - CUT.len()));
        error_message.push_str(CUT);
    }
    BackoffInfo { error_code: failure_code(failure), error_message }
}

/// Formats a time as Go's `Time.String` does.
fn go_time(time: Time) -> String {
    time.timestamp().strftime("%Y-%m-%d %H:%M:%S%.f +0000 UTC").to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn group(name: &str) -> GroupReport {
        let nodes = NodeCounts::default();
        GroupReport {
            name: name.into(),
            min: 0,
            max: 9,
            target: 1,
            nodes,
            healthy: true,
            scaling_up: false,
            backoff: None,
            unneeded: 0,
            spot_risk: None,
        }
    }

    fn parsed(tracker: &mut StatusTracker, seconds: i64, groups: Vec<GroupReport>) -> Value {
        let report = Report { at: Time::from_millis(seconds * 1000 + 250), groups, ..Report::default() };
        serde_saphyr::from_str(&tracker.document(&report).to_yaml(usize::MAX).unwrap()).unwrap()
    }

    #[test]
    fn a_transition_time_moves_only_with_its_status() {
        let mut tracker = StatusTracker::default();
        parsed(&mut tracker, 0, vec![group("007")]);
        let failure = Failure::new(FailureKind::NoCapacity, "é: \n".repeat(200));
        let status =
            parsed(&mut tracker, 60, vec![GroupReport { backoff: Some((failure, Time::default())), ..group("007") }]);
        let group = &status["nodeGroups"][0];
        assert_eq!([&status["time"], &group["name"]], ["1970-01-01 00:01:00.25 +0000 UTC", "007"]);
        assert_eq!(group["health"]["lastTransitionTime"], "1970-01-01T00:00:00Z");
        assert_eq!(
            [&group["scaleUp"]["status"], &group["scaleUp"]["lastTransitionTime"]],
            ["Backoff", "1970-01-01T00:01:00Z"]
        );
        let message = group["scaleUp"]["backoffInfo"]["errorMessage"].as_str().unwrap();
        assert!(message.starts_with("no capacity: é") && message.ends_with("<truncated>") && message.len() <= 500);
    }

    #[test]
    fn with_too_many_groups_for_a_config_map_the_busy_ones_are_kept() {
        let mut groups: Vec<_> = (0..1500).map(|n| group(&format!("group-{n:04}"))).collect();
        groups[1499].scaling_up = true;
        let text =
            StatusTracker::default().document(&Report { groups, ..Report::default() }).to_yaml(usize::MAX).unwrap();
        assert!(text.len() <= MAX_STATUS_BYTES && text.contains("group-1499") && text.contains("left out"));
        assert_eq!(
            parsed(&mut StatusTracker::default(), 0, vec![group("a")])["nodeGroups"][0]["scaleUp"]["backoffInfo"],
            json!({})
        );
    }
}
