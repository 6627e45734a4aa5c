//! What the status page shows. Its JSON is these structures.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use tideline_core::explain::{Explainer, NodeExplanation, Obstacle, rounded};
use tideline_core::model::{HashSet, Name, Time};
use tideline_core::planner::{GroupReport, NoScaleUpInfo, Notice, UnremovableReason};

use crate::controller::analysis::tally::Trial;

const VERSION: u32 = 1;
pub const PAGE_SIZE: usize = 50;
const MAX_DECISIONS: usize = 200;
const MAX_NAMES: usize = 10;

/// The page's query string.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Query {
    /// Only entries whose names contain this are listed.
    pub q: String,
    /// Which page of every list is shown, counted from 1.
    pub page: u32,
}

/// Everything on the page, for one query.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PageData {
    version: u32,
    pub scanned_at: String,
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
    pub min: u32,
    pub max: u32,
    pub size: u32,
    pub ready: u32,
    pub unneeded: usize,
    pub cost_per_hour: Option<f64>,
    pub scaling_up: bool,
    pub trouble: Option<String>,
}

/// Equivalent pods that no group can scale up for.
#[derive(Serialize)]
pub struct Pending {
    pub count: usize,
    /// The names of the first few.
    pub pods: Vec<String>,
    pub summary: String,
    pub reasons: Vec<Reason>,
}

/// The obstacles that some groups have in common.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reason {
    /// This is zero if the obstacles apply to any group. Only the first few groups are named.
    pub group_count: usize,
    pub groups: Vec<String>,
    pub obstacles: Vec<Obstacle>,
}

/// One line of the list of recent decisions.
#[derive(Clone, Serialize)]
pub struct Decision {
    pub at: String,
    pub message: String,
}

/// The recent decisions, the latest first.
#[derive(Default)]
pub struct Decisions(VecDeque<Decision>);

impl Decisions {
    pub fn add(&mut self, message: String, at: Time) {
        self.0.truncate(MAX_DECISIONS - 1);
        self.0.push_front(Decision { at: at.to_string(), message });
    }

    pub fn on_notice(&mut self, notice: &Notice, now: Time) {
        use Notice::{Expander, GroupFound, NodeMarked, PodEvicted, ScalingUp};
        if !matches!(notice, Expander(_) | GroupFound { .. } | NodeMarked { .. } | PodEvicted { .. } | ScalingUp(_)) {
            self.add(notice.to_string(), now);
        }
    }
}

impl Query {
    fn matches(&self, name: &str) -> bool {
        name.contains(self.q.trim())
    }

    /// Cuts the requested page out of a list, and builds only its entries.
    fn page_of<E, T>(&self, entries: Vec<E>, build: impl FnMut(E) -> Option<T>) -> Paged<T> {
        let skipped = self.page.saturating_sub(1) as usize * PAGE_SIZE;
        Paged {
            total: entries.len(),
            items: entries.into_iter().skip(skipped).take(PAGE_SIZE).filter_map(build).collect(),
        }
    }
}

impl PageData {
    pub fn of(explainer: Explainer, decisions: &Decisions, trial: Option<Trial>, query: &Query) -> Self {
        let report = explainer.report;
        let spend = report.spend.clone().unwrap_or_default();
        // The costs may be from an earlier scan, which had other groups.
        let costs: &[f64] = if spend.by_group.len() == report.groups.len() { &spend.by_group } else { &[] };
        let groups = report.groups.iter().enumerate().map(|(index, group)| (group, costs.get(index).copied()));
        let mut groups = Vec::from_iter(groups.filter(|(group, _)| query.matches(&group.name)));
        // Groups in trouble come first.
        groups.sort_by_key(|(group, _)| group.healthy && group.backoff.is_none());
        let decisions = decisions.0.iter().filter(|decision| query.matches(&decision.message));
        Self {
            version: VERSION,
            scanned_at: report.at.to_string(),
            dry_run: explainer.planner.settings().dry_run,
            trial,
            halted: report.halt.map(|halt| halt.to_string()),
            nodes: report.nodes.registered(),
            ready_nodes: report.nodes.ready,
            unschedulable_pods: report.unschedulable_pods,
            cost_per_hour: rounded(spend.by_group.iter().sum()),
            unrequested_cost_per_hour: rounded(spend.unrequested),
            groups: query.page_of(groups, |(group, cost)| Some(Group::of(group, cost))),
            pending: pending(explainer, query),
            kept: kept(explainer, query),
            decisions: query.page_of(decisions.collect(), |decision| Some(decision.clone())),
        }
    }
}

impl Group {
    fn of(group: &GroupReport, cost: Option<f64>) -> Self {
        let trouble = if let Some((failure, until)) = &group.backoff {
            Some(Explainer::backoff_obstacle(failure, *until).message)
        } else if !group.healthy {
            Some("too many of its nodes are unready".into())
        } else if group.target >= group.max && group.min < group.max {
            Some("it is at its maximum".into())
        } else {
            None
        };
        Self {
            name: group.name.clone(),
            min: group.min,
            max: group.max,
            size: group.target,
            ready: group.nodes.ready,
            unneeded: group.unneeded,
            cost_per_hour: cost.map(rounded),
            scaling_up: group.scaling_up,
            trouble,
        }
    }
}

fn pending(explainer: Explainer, query: &Query) -> Paged<Pending> {
    let is_found = |no_scale_up: &&NoScaleUpInfo| {
        query.q.is_empty() || no_scale_up.pods.iter().any(|pod| query.matches(&pod.key.to_string()))
    };
    let mut pod_groups = Vec::from_iter(explainer.report.no_scale_ups.iter().filter(is_found));
    pod_groups.sort_by_key(|no_scale_up| std::cmp::Reverse(no_scale_up.pods.len()));
    query.page_of(pod_groups, |no_scale_up| {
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
            groups: groups.into_iter().take(MAX_NAMES).map(Into::into).collect(),
            obstacles: obstacles.into(),
        };
        let names = no_scale_up.pods.iter().map(|pod| pod.key.to_string()).filter(|name| query.matches(name));
        let pods = names.take(MAX_NAMES).collect();
        let reasons = reasons.map(reason).collect();
        Some(Pending { count: no_scale_up.pods.len(), pods, summary: explanation.summary, reasons })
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
    let inquiry = explainer.planner.inquire(explainer.cluster, explainer.report.at);
    query.page_of(nodes, |(node, _)| explainer.explain_node(&inquiry, explainer.cluster.node_id(node)?))
}
