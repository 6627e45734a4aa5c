//! Explains one group: whether it can grow and shrink, what its next node will be, and what it means for the pending
//! pods.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::group_obstacles::pause_obstacle;
use super::node_verdict::brief;
use super::pending::EquivalentPods;
use super::words::{self, amount, rounded};
use super::{Explainer, NodeObstacle, Obstacle, nearest};
use crate::model::{Name, PauseScope, Resources, keys};
use crate::planner::{GroupFacts, GroupReport, NextNode, PlannedPlacement};
use crate::text::counted;

/// What `tideline explain group/NAME` shows.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupExplanation {
    pub group: Name,
    pub short_name: String,
    /// The answer in one sentence.
    pub verdict: String,
    pub min: u32,
    pub max: u32,
    pub size: u32,
    pub nodes: GroupNodes,
    pub can_grow: bool,
    pub obstacles_to_growth: Vec<Obstacle>,
    /// How many nodes this scan would add.
    pub would_add: usize,
    /// Whether anything but the nodes' own pods and timers would let a node go.
    pub can_shrink: bool,
    pub obstacles_to_shrinking: Vec<NodeObstacle>,
    pub backoff_until: Option<String>,
    pub last_failure: Option<LastFailure>,
    pub cost_per_hour: Option<f64>,
    /// What `--spot-risk` knows of the group, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spot_risk: Option<String>,
    /// This is absent if neither the cloud nor a node says what the group launches, and while nothing is scaled.
    pub next_node: Option<NextNodeShape>,
    pub pending: Vec<PendingForGroup>,
    pub kept: Vec<NodesKeptAlike>,
    pub warnings: Vec<String>,
}

/// How many of a group's instances are in each state.
#[derive(Serialize)]
pub struct GroupNodes {
    pub ready: u32,
    /// These have not joined yet, or are not ready yet.
    pub starting: u32,
    /// These include the instances that have failed to join.
    pub unready: u32,
    pub leaving: u32,
    /// Those of the others that could be removed.
    pub unneeded: usize,
}

#[derive(Serialize)]
pub struct LastFailure {
    pub at: String,
    pub message: String,
}

/// What every new node of a group is sure to offer.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NextNodeShape {
    /// The real node that the shape was last learned from. Without one, it is a prediction.
    pub learned_from: Option<Name>,
    /// What a prediction is made from, in words.
    #[serde(skip)]
    pub predicted_from: &'static str,
    pub instance_types: Vec<String>,
    pub zones: Vec<String>,
    pub spot: bool,
    pub cost_per_hour: Option<f64>,
    pub allocatable: BTreeMap<Name, String>,
    /// What DaemonSets leave of that.
    pub free: BTreeMap<Name, String>,
    pub taints: Vec<String>,
    pub labels: BTreeMap<Name, Name>,
}

/// Pending pods for which the group does the same.
#[derive(Serialize)]
pub struct PendingForGroup {
    pub outcome: PodOutcome,
    pub reason: String,
    pub pods: Vec<String>,
}

/// What a group does for a pending pod.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum PodOutcome {
    /// The pod gets no node, and would fit one of this group.
    Waits,
    /// The pod gets a new node of this group.
    Taken,
    /// The pod would fit, and finds room elsewhere or asks for none.
    NotNeeded,
    DoesNotFit,
}

/// A group's nodes that stay for the same reason.
#[derive(Serialize)]
pub struct NodesKeptAlike {
    pub reason: String,
    pub nodes: Vec<Name>,
}

impl Explainer<'_> {
    /// Takes the group's full name, and returns `None` if no such group is managed.
    pub fn explain_group(self, name: &str) -> Option<GroupExplanation> {
        let report = self.report;
        let index = report.groups.iter().position(|group| group.name == name)?;
        let group = &report.groups[index];
        let facts = self.planner.group_facts(self.cluster, name, report.at)?;

        let mut obstacles_to_growth = self.obstacles_in_cluster();
        obstacles_to_growth.extend(self.pauses(PauseScope::ScaleUp, None).into_iter().map(pause_obstacle));
        obstacles_to_growth.extend(self.obstacles_to_growth(group, facts.refusal.as_ref()));
        let obstacles_to_shrinking = self.obstacles_to_shrinking(group);
        let raises = report.dry_run.raises.iter().filter(|raise| raise.group == name);
        let concerns = report.concerns.iter().filter(|concern| concern.group == name);
        let concerns =
            concerns.map(|concern| format!("{}; {}", concern.with_short_name(&report.group_names), concern.fix()));
        let counts = group.nodes;
        let mut explanation = GroupExplanation {
            group: group.name.clone(),
            short_name: report.group_names.short(name).into(),
            verdict: String::new(),
            min: group.min,
            max: group.max,
            size: group.target,
            nodes: GroupNodes {
                ready: counts.ready,
                starting: counts.not_started + counts.unregistered,
                unready: counts.unready + counts.suspended + counts.long_unregistered,
                leaving: counts.being_deleted,
                unneeded: group.unneeded,
            },
            can_grow: obstacles_to_growth.is_empty(),
            obstacles_to_growth,
            would_add: raises.map(|raise| raise.nodes).sum(),
            can_shrink: obstacles_to_shrinking.is_empty(),
            obstacles_to_shrinking,
            backoff_until: group.backoff.as_ref().map(|(_, until)| until.to_string()),
            last_failure: facts
                .last_failure
                .as_ref()
                .map(|(failure, at)| LastFailure { at: at.to_string(), message: failure.to_string() }),
            cost_per_hour: report.spend.as_ref().and_then(|spend| spend.by_group.get(index)).copied().map(rounded),
            spot_risk: group.spot_risk.as_ref().map(ToString::to_string),
            next_node: report
                .next_nodes
                .get(index)
                .and_then(|nodes| nodes.first())
                .map(|next| NextNodeShape::of(next, &facts, self.vocabulary().template_source)),
            pending: self.pending_for_group(index),
            kept: self.nodes_kept_in(name),
            warnings: concerns.chain(facts.warnings).collect(),
        };
        explanation.verdict =
            format!("Group {} {}, and {}.", explanation.short_name, explanation.growth(), explanation.shrinking());
        Some(explanation)
    }

    fn pending_for_group(self, group_index: usize) -> Vec<PendingForGroup> {
        let pending = self.cluster.unbound_pods().filter(|pod| pod.deleted.is_none() && !pod.belongs_to_node());
        let mut by_outcome = BTreeMap::<(PodOutcome, String), Vec<String>>::new();
        for set in self.equivalent_pods(pending.collect()) {
            let names = set.pods.iter().map(|pod| pod.key().to_string());
            by_outcome.entry(self.outcome_for(&set, group_index)).or_default().extend(names);
        }
        let entries = by_outcome.into_iter().map(|((outcome, reason), pods)| PendingForGroup { outcome, reason, pods });
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|entry| (entry.outcome, Reverse(entry.pods.len())));
        entries
    }

    fn outcome_for(self, set: &EquivalentPods, group_index: usize) -> (PodOutcome, String) {
        let (pod, name) = (set.pods[0], &self.report.groups[group_index].name);
        let obstacles = self.obstacles_in_group(pod, group_index, self.reason_by_group(set.no_scale_up)[group_index]);
        let hardest = nearest::hardest(&obstacles).map(|obstacle| obstacle.brief.as_str());
        match self.report.dry_run.placements.get(&pod.uid) {
            Some(PlannedPlacement::New(group)) if group == name => (PodOutcome::Taken, "it would grow for them".into()),
            Some(PlannedPlacement::Upcoming(group)) if group == name => {
                (PodOutcome::Taken, "its nodes are on their way".into())
            }
            _ if !nearest::fits(&obstacles) => (PodOutcome::DoesNotFit, hardest.unwrap_or_default().into()),
            Some(PlannedPlacement::Node(_)) => (PodOutcome::NotNeeded, "existing nodes have room".into()),
            Some(PlannedPlacement::New(other) | PlannedPlacement::Upcoming(other)) => {
                (PodOutcome::NotNeeded, format!("group {} takes them", self.report.group_names.short(other)))
            }
            None => {
                let outcome = if set.no_scale_up.is_some() { PodOutcome::Waits } else { PodOutcome::NotNeeded };
                let reason = match (self.obstacles_in_any_group(pod, set.no_scale_up).first(), hardest) {
                    (Some(obstacle), _) => obstacle.brief.clone(),
                    (None, Some(state)) => state.into(),
                    (None, None) => "this scan adds no node for them".into(),
                };
                (outcome, reason)
            }
        }
    }

    /// Folds the group's nodes by the reason at which the scan stopped.
    fn nodes_kept_in(self, group: &str) -> Vec<NodesKeptAlike> {
        let mut by_reason = BTreeMap::<String, Vec<Name>>::new();
        for (name, reason) in &self.report.scale_down.kept {
            let membership = self.cluster.node(name).and_then(|node| self.planner.membership(&node.instance));
            if membership.is_some_and(|membership| membership.group == group) {
                by_reason.entry(brief(reason)).or_default().push(name.clone());
            }
        }
        let mut kept = Vec::from_iter(by_reason.into_iter().map(|(reason, nodes)| NodesKeptAlike { reason, nodes }));
        kept.iter_mut().for_each(|alike| alike.nodes.sort());
        kept.sort_by_key(|alike| Reverse(alike.nodes.len()));
        kept
    }

    fn obstacles_to_shrinking(self, group: &GroupReport) -> Vec<NodeObstacle> {
        let mut obstacles = self.obstacles_to_any_removal(Some(&group.name));
        if group.target <= group.min && group.min > 0 {
            obstacles.push(NodeObstacle::at_minimum(
                format!("it is at its minimum size of {}", group.min),
                self.vocabulary(),
            ));
        }
        obstacles.extend(
            self.planner
                .scale_down_blocker(&group.name)
                .map(|blocker| NodeObstacle::of_blocker(&blocker.cause, &blocker)),
        );
        obstacles
    }
}

impl GroupExplanation {
    fn growth(&self) -> String {
        match (self.obstacles_to_growth.first(), self.would_add) {
            (Some(obstacle), _) => format!("cannot grow ({})", obstacle.brief),
            (None, 0) => "can grow".into(),
            (None, nodes) => format!("would grow by {} now", counted(nodes, "node")),
        }
    }

    fn shrinking(&self) -> String {
        match (self.obstacles_to_shrinking.first(), self.nodes.unneeded) {
            _ if self.size == 0 && self.kept.is_empty() => "is empty".into(),
            (Some(obstacle), _) => format!("cannot shrink ({})", obstacle.brief),
            (None, 0) => "has no unneeded node".into(),
            (None, nodes) => format!("can shrink by {}", counted(nodes, "node")),
        }
    }
}

impl NextNodeShape {
    fn of(NextNode { node, free, .. }: &NextNode, facts: &GroupFacts, predicted_from: &'static str) -> Self {
        let amounts = |resources: &Resources| {
            resources.iter().map(|(name, value)| (name.clone(), amount(&name, value.max(0)))).collect()
        };
        // The planner makes up a name for the node, and uses it for the labels that differ from node to node.
        let labels = node.labels.iter().filter(|(_, value)| **value != node.name);
        Self {
            predicted_from,
            learned_from: facts.learned_from.clone(),
            instance_types: facts.instance_types.clone(),
            zones: if facts.zones.is_empty() {
                node.labels.get(keys::ZONE).iter().map(ToString::to_string).collect()
            } else {
                facts.zones.clone()
            },
            spot: facts.next_is_spot,
            cost_per_hour: facts.price_of_next_node.map(rounded),
            allocatable: amounts(&node.allocatable),
            free: amounts(free),
            taints: node.taints.iter().map(words::taint).collect(),
            labels: labels.map(|(key, value)| (key.clone(), value.clone())).collect(),
        }
    }
}
