//! What the status page shows. Its JSON is these structures.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use tideline_core::explain::{
    Explainer, ListedNode, NodeExplanation, NodeRow, NodeState, Obstacle, PodExplanation, Severity, Summary,
    SummaryEntry, age, rounded,
};
use tideline_core::model::{GroupNames, HashSet, Name, Time};
use tideline_core::planner::{GroupReport, NoScaleUpInfo, Notice, UnremovableReason};

use super::absence::Role;
use super::query::{Query, View};
use crate::controller::analysis::tally::Trial;
use crate::history::{Entry, History, Point, Subject};

pub(super) const VERSION: u32 = 1;
const MAX_DECISIONS: usize = 200;
const MAX_NAMES: usize = 10;
/// The last scan is stale once it is older than this and two scan intervals.
const STALENESS_MARGIN: Duration = Duration::from_secs(30);

/// What the leader makes the page from.
pub struct Sources<'a> {
    pub explainer: Explainer<'a>,
    /// The same summary as `tideline status` gets.
    pub summary: Summary,
    pub history: &'a History,
    pub decisions: &'a Decisions,
    /// Only a dry run has one.
    pub trial: Option<Trial>,
    pub now: Time,
}

/// Everything on the page, for one query.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PageData {
    version: u32,
    role: Role,
    pub cluster: Option<String>,
    pub verdict: String,
    pub needs_attention: bool,
    pub summary: Summary,
    #[serde(skip)]
    pub now: Time,
    pub scanned_at: String,
    pub stale: bool,
    pub dry_run: bool,
    /// Only a dry run has one.
    pub trial: Option<Trial>,
    pub halted: Option<String>,
    pub nodes: u32,
    pub ready_nodes: u32,
    pub unschedulable_pods: usize,
    pub cost_per_hour: f64,
    pub unrequested_cost_per_hour: f64,
    pub groups: Paged<Group>,
    pub pending: Paged<Pending>,
    pub kept: Paged<NodeExplanation>,
    pub decisions: Paged<Decision>,
    pub node_list: Paged<Node>,
    pub history: Paged<Entry>,
    pub series: Vec<SeriesPoint>,
}

/// One page of a list.
#[derive(Serialize)]
pub struct Paged<T> {
    pub total: usize,
    pub items: Vec<T>,
}

/// One row of the table of node groups.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub name: Name,
    pub short_name: Name,
    pub min: u32,
    pub max: u32,
    pub size: u32,
    pub ready: u32,
    pub unneeded: usize,
    pub cost_per_hour: Option<f64>,
    pub scaling_up: bool,
    pub trouble: Option<String>,
    /// The trouble is more than being at its maximum.
    #[serde(skip)]
    pub is_failing: bool,
}

/// One row of the table of nodes.
#[derive(Serialize)]
#[serde(transparent)]
pub struct Node {
    pub row: NodeRow,
    /// All that keeps a node which would otherwise go, with the fixes. The JSON has this in `kept`.
    #[serde(skip)]
    pub explanation: Option<NodeExplanation>,
}

/// The highest values of one period of the charts.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SeriesPoint {
    pub at: Timestamp,
    pub nodes: u32,
    pub pending_pods: u32,
    pub cost_per_hour: f64,
}

/// Equivalent pods that no group can scale up for.
#[derive(Serialize)]
pub struct Pending {
    pub count: usize,
    /// The names of the first few.
    pub pods: Vec<String>,
    pub summary: String,
    pub verdict: String,
    /// The part of the verdict that holds for all of the pods.
    #[serde(skip)]
    pub outlook: String,
    /// The group that is nearest to growing for them comes first, after what applies to any group.
    pub reasons: Vec<Reason>,
}

/// The obstacles that some groups have in common.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reason {
    /// This is zero if the obstacles apply to any group. Only the first few groups are named.
    pub group_count: usize,
    pub groups: Vec<String>,
    pub short_names: Vec<String>,
    pub obstacles: Vec<Obstacle>,
}

/// One line of the list of recent decisions.
#[derive(Clone, Serialize)]
pub struct Decision {
    pub at: Timestamp,
    pub message: String,
}

/// The recent decisions, the latest first.
#[derive(Default)]
pub struct Decisions(VecDeque<Decision>);

impl Decisions {
    pub fn add(&mut self, message: String, at: Time) {
        self.0.truncate(MAX_DECISIONS - 1);
        self.0.push_front(Decision { at: Time::from_seconds(at.seconds()).timestamp(), message });
    }

    pub fn on_notice(&mut self, notice: &Notice, now: Time) {
        use Notice::{Expander, GroupFound, NodeMarked, PodEvicted, ScalingUp};
        if !matches!(notice, Expander(_) | GroupFound { .. } | NodeMarked { .. } | PodEvicted { .. } | ScalingUp(_)) {
            self.add(notice.to_string(), now);
        }
    }
}

impl<T> Paged<T> {
    /// Cuts the window that [`Query::window`] gives out of a list, and builds only those entries.
    fn of<E>(entries: Vec<E>, (skipped, size): (usize, usize), build: impl FnMut(E) -> Option<T>) -> Self {
        Self { total: entries.len(), items: entries.into_iter().skip(skipped).take(size).filter_map(build).collect() }
    }

    /// How many entries the list has, and how many of them are on this page.
    pub fn counts(&self) -> (usize, usize) {
        (self.total, self.items.len())
    }
}

impl PageData {
    pub fn of(Sources { explainer, mut summary, history, decisions, trial, now }: Sources, query: &Query) -> Self {
        let Explainer { report, planner, .. } = explainer;
        let spend = report.spend.clone().unwrap_or_default();
        let stale =
            now - report.at > planner.settings().scan_interval.saturating_mul(2).saturating_add(STALENESS_MARGIN);
        // If the summary knows why nothing is scanned, that makes the better verdict.
        if stale && summary.health.items.iter().all(|entry| entry.severity < Severity::Halt) {
            let entry = SummaryEntry::new(Severity::Halt, format!("the last scan was {} ago", age(now - report.at)));
            summary.health.add(vec![entry.with_fix("read the autoscaler's log")]);
        }
        let decisions = decisions.0.iter().filter(|decision| query.matches(&decision.message));
        Self {
            version: VERSION,
            role: Role::Leader,
            cluster: planner.cluster_name().map(Into::into),
            verdict: summary.verdict(),
            needs_attention: summary.needs_attention(),
            summary,
            now,
            scanned_at: report.at.to_string(),
            stale,
            dry_run: planner.settings().dry_run,
            trial,
            halted: report.halt.map(|halt| halt.to_string()),
            nodes: report.nodes.registered(),
            ready_nodes: report.nodes.ready,
            unschedulable_pods: report.unschedulable_pods,
            cost_per_hour: rounded(spend.by_group.iter().sum()),
            unrequested_cost_per_hour: rounded(spend.unrequested),
            groups: groups(explainer, &spend.by_group, query),
            pending: pending(explainer, query),
            kept: kept(explainer, query),
            decisions: Paged::of(decisions.collect(), query.window(Some(View::Log)), |it| Some(it.clone())),
            node_list: nodes(explainer, query),
            history: entries(history, query),
            series: history.series().iter().map(SeriesPoint::of).collect(),
        }
    }
}

impl SeriesPoint {
    fn of(&Point { at, nodes, pending_pods, cost_per_hour }: &Point) -> Self {
        Self { at: at.timestamp(), nodes, pending_pods, cost_per_hour: cost_per_hour.into() }
    }
}

/// Lists the groups, with those that fail first.
fn groups(Explainer { report, .. }: Explainer, costs: &[f64], query: &Query) -> Paged<Group> {
    // The costs may be from an earlier scan, which had other groups.
    let costs = if costs.len() == report.groups.len() { costs } else { &[] };
    let groups = report.groups.iter().enumerate().map(|(index, group)| (group, costs.get(index).copied()));
    let mut groups = Vec::from_iter(groups.filter(|(group, _)| query.matches_group(&group.name, &report.group_names)));
    groups.sort_by_key(|(group, _)| !is_failing(group));
    Paged::of(groups, query.window(Some(View::Groups)), |(group, cost)| {
        Some(Group::of(group, cost, &report.group_names))
    })
}

fn is_failing(group: &GroupReport) -> bool {
    !group.healthy || group.backoff.is_some()
}

/// Lists the nodes in the order of `tideline nodes`. The filter finds a node by its group's name too.
fn nodes(explainer: Explainer, query: &Query) -> Paged<Node> {
    let Explainer { cluster, planner, report } = explainer;
    let is_found = |listed: &ListedNode| {
        let group = || Some(planner.membership(&cluster.node(listed.name)?.instance)?.group);
        query.matches(listed.name) || group().is_some_and(|group| query.matches_group(group, &report.group_names))
    };
    let found = explainer.node_list().into_iter().filter(is_found).collect();
    let inquiry = LazyCell::new(|| planner.inquire(cluster, report.at));
    Paged::of(found, query.window(Some(View::Nodes)), |listed| {
        // The overview folds nothing away, because each refresh would fold it again.
        let is_explained = !query.is_json && query.view == View::Nodes && listed.state == NodeState::Held;
        let explain = |id| explainer.explain_node(&inquiry, id);
        let explanation = cluster.node_id(listed.name).filter(|_| is_explained).and_then(explain);
        Some(Node { row: explainer.node_row(listed), explanation })
    })
}

/// Lists the history, the latest first. The filter takes whatever `tideline history` does, or a part of the text.
fn entries(history: &History, query: &Query) -> Paged<Entry> {
    let filter = query.q.trim();
    let is_found =
        |entry: &&Entry| filter.is_empty() || Subject::new(filter).matches(entry) || query.matches(&entry.summary());
    let found = history.entries().iter().rev().filter(is_found).collect();
    Paged::of(found, query.window(Some(View::History)), |entry| Some(entry.clone()))
}

impl Group {
    fn of(group: &GroupReport, cost: Option<f64>, names: &GroupNames) -> Self {
        let trouble = if let Some((failure, until)) = &group.backoff {
            Some(Explainer::backoff_message(failure, *until))
        } else if !group.healthy {
            Some("too many of its nodes are unready".into())
        } else if group.target >= group.max && group.min < group.max {
            Some("it is at its maximum".into())
        } else {
            None
        };
        Self {
            name: group.name.clone(),
            short_name: names.short(&group.name).into(),
            min: group.min,
            max: group.max,
            size: group.target,
            ready: group.nodes.ready,
            unneeded: group.unneeded,
            cost_per_hour: cost.map(rounded),
            scaling_up: group.scaling_up,
            trouble,
            is_failing: is_failing(group),
        }
    }
}

fn pending(explainer: Explainer, query: &Query) -> Paged<Pending> {
    let is_found = |no_scale_up: &&NoScaleUpInfo| {
        query.q.is_empty() || no_scale_up.pods.iter().any(|pod| query.matches(&pod.key.to_string()))
    };
    let mut pod_groups = Vec::from_iter(explainer.report.no_scale_ups.iter().filter(is_found));
    pod_groups.sort_by_key(|no_scale_up| std::cmp::Reverse(no_scale_up.pods.len()));
    Paged::of(pod_groups, query.window(Some(View::Pods)), |no_scale_up| {
        let pod = no_scale_up
            .pods
            .iter()
            .find_map(|pod| explainer.cluster.pod(pod.uid).filter(|pod| pod.node().is_none()))?;
        let explanation = explainer.explain_pod_with(pod, Some(no_scale_up));
        let own = [(Vec::new(), &explanation.obstacles[..])].into_iter();
        let reasons =
            own.chain(explanation.by_obstacles()).filter(|(_, obstacles)| !obstacles.is_empty()).take(MAX_NAMES);
        let reason = |(groups, obstacles): (Vec<&str>, &[Obstacle])| Reason {
            group_count: groups.len(),
            short_names: groups
                .iter()
                .take(MAX_NAMES)
                .map(|group| explainer.report.group_names.short(group).into())
                .collect(),
            groups: groups.into_iter().take(MAX_NAMES).map(Into::into).collect(),
            obstacles: obstacles.into(),
        };
        let names = no_scale_up.pods.iter().map(|pod| pod.key.to_string()).filter(|name| query.matches(name));
        let pods = names.take(MAX_NAMES).collect();
        let reasons = reasons.map(reason).collect();
        let PodExplanation { summary, verdict, outlook, .. } = explanation;
        Some(Pending { count: no_scale_up.pods.len(), pods, summary, verdict, outlook, reasons })
    })
}

/// Lists the nodes that stay. Those that a pod holds or that should be replaced come first, and those in use last.
fn kept(explainer: Explainer, query: &Query) -> Paged<NodeExplanation> {
    let mut nodes = Vec::from_iter(explainer.report.scale_down.kept.iter().filter(|(node, _)| query.matches(node)));
    let overdue = HashSet::from_iter(explainer.report.scale_down.overdue.iter().map(|(node, ..)| node));
    nodes.sort_by_key(|(node, unremovable)| match unremovable {
        UnremovableReason::Blocked(..) | UnremovableReason::NoRoomFor(_) | UnremovableReason::AwaitsCompletion(_) => {
            (0, node)
        }
        _ if overdue.contains(node) => (0, node),
        UnremovableReason::NotManaged => (2, node),
        UnremovableReason::Utilized { .. } => (3, node),
        _ => (1, node),
    });
    let inquiry = LazyCell::new(|| explainer.planner.inquire(explainer.cluster, explainer.report.at));
    Paged::of(nodes, query.window(None), |(node, _)| explainer.explain_node(&inquiry, explainer.cluster.node_id(node)?))
}
