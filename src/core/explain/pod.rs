//! Explains what will happen to one pod: a verdict, the group that is nearest to growing for it, and the others.

use serde::Serialize;

use super::nearest::{self, AlikeGroups, GroupVerdict};
use super::{Explainer, Obstacle};
use crate::model::{Placement, Pod, keys};
use crate::planner::{NoScaleUpInfo, NoScaleUpReason, PlannedPlacement};

/// What `tideline explain pod/NAME` shows. Events and the status page use it too.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodExplanation {
    pub pod: String,
    /// The answer in one sentence.
    pub verdict: String,
    /// The part of the verdict that says what the pod waits for.
    #[serde(skip)]
    pub outlook: String,
    pub state: State,
    pub summary: String,
    /// The obstacles that apply to every group.
    pub obstacles: Vec<Obstacle>,
    /// The group that is nearest to growing for the pod, if the pod needs a new node and gets none.
    pub nearest: Option<String>,
    /// The pod has an affinity or a spread that may rule out the nearest group too. A scan tests those only in a group
    /// that can grow.
    pub has_untested_rules: bool,
    /// The groups other than the nearest, folded by their main obstacle. It is empty if there is no nearest group.
    pub others: Vec<AlikeGroups>,
    /// Every group, in name order.
    pub groups: Vec<GroupVerdict>,
}

/// What will happen to a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Scheduled,
    /// The pod does not trigger a scale-up, for example because it is expendable or being deleted.
    NotAsking,
    /// An existing node has room for the pod, or the scheduler is making room on one.
    FitsNode,
    /// An upcoming node has room for the pod.
    NodeComing,
    /// This scan would add a node for the pod.
    ScaleUp,
    /// The pod needs a new node, and this scan adds none for it.
    Blocked,
}

impl State {
    /// Whether the pod will stay pending unless something changes.
    pub fn gets_no_node(self) -> bool {
        matches!(self, Self::NotAsking | Self::Blocked)
    }
}

impl PodExplanation {
    pub fn nearest_group(&self) -> Option<&GroupVerdict> {
        let name = self.nearest.as_ref()?;
        self.groups.iter().find(|group| group.group == *name)
    }

    pub fn groups_nearest_first(&self) -> Vec<&GroupVerdict> {
        nearest::nearest_first(&self.groups)
    }

    /// Returns each distinct list of obstacles with the groups that have it, the nearest first.
    pub fn by_obstacles(&self) -> Vec<(Vec<&str>, &[Obstacle])> {
        let mut grouped = Vec::<(Vec<&str>, &[Obstacle])>::new();
        for GroupVerdict { group, obstacles, .. } in self.groups_nearest_first() {
            match grouped.iter_mut().rfind(|(_, known)| known == obstacles) {
                Some((groups, _)) => groups.push(group),
                None => grouped.push((vec![group], obstacles)),
            }
        }
        grouped
    }
}

impl<'a> Explainer<'a> {
    pub fn explain_pod(self, pod: &Pod) -> PodExplanation {
        let includes_pod = |info: &&NoScaleUpInfo| info.pods.iter().any(|other| other.uid == pod.uid);
        self.explain_pod_with(pod, self.report.no_scale_ups.iter().find(includes_pod))
    }

    /// Explains a pod for which the caller has already found the report's entry, or knows that there is none.
    pub fn explain_pod_with(self, pod: &Pod, no_scale_up: Option<&NoScaleUpInfo>) -> PodExplanation {
        let name = pod.key().to_string();
        let (obstacles, groups) = match pod.node() {
            Some(_) => Default::default(),
            None => (self.obstacles_in_any_group(pod, no_scale_up), self.group_verdicts(pod, no_scale_up)),
        };
        let (state, summary) = self.state_and_summary(pod, no_scale_up, &obstacles, |full| full);

        let is_refused = no_scale_up.is_some() && state == State::Blocked;
        let ranked = if is_refused { nearest::nearest_first(&groups) } else { Vec::new() };
        let nearest = ranked.first().copied();
        let has_untested_rules = nearest.is_some_and(|group| !group.is_tested(&obstacles))
            && pod.needs.pod_terms().any(|term| term.topology_key != keys::HOSTNAME);
        let outlook = match (obstacles.first(), nearest) {
            (Some(obstacle), _) if state.gets_no_node() && pod.deleted.is_none() => obstacle.brief.clone(),
            (_, Some(group)) if !group.obstacles.is_empty() => outlook_in(group, has_untested_rules),
            _ => self.state_and_summary(pod, no_scale_up, &obstacles, |full| self.report.group_names.short(full)).1,
        };
        let verdict = match pod.node() {
            Some(node) => format!("Pod {name} is on node {node}, and needs no other."),
            None => format!("Pod {name} is pending: {outlook}."),
        };
        PodExplanation {
            pod: name,
            verdict,
            outlook,
            state,
            summary,
            obstacles,
            nearest: nearest.map(|group| group.group.clone()),
            has_untested_rules,
            others: nearest::fold(ranked.get(1..).unwrap_or_default()),
            groups,
        }
    }

    /// Counts the groups that give each reason, as Cluster Autoscaler's event does. That event has them in no
    /// particular order, and here the nearest group's come first.
    pub fn reasons_nearest_first(self, no_scale_up: &NoScaleUpInfo) -> String {
        let NoScaleUpInfo { pods, refusals, gang } = no_scale_up;
        let is_a_list = gang.is_none() && !refusals.iter().any(|(reason, _)| *reason == NoScaleUpReason::MaxNodesTotal);
        let pod = pods.first().and_then(|pod| self.cluster.pod(pod.uid));
        let Some(pod) = pod.filter(|_| is_a_list && refusals.len() > 1) else { return no_scale_up.to_string() };
        let verdicts = self.group_verdicts(pod, Some(no_scale_up));
        let mut refusals = Vec::from_iter(refusals);
        refusals.sort_by_cached_key(|(_, groups)| {
            groups.iter().map(|index| nearest::distance(&verdicts[*index as usize].obstacles)).min()
        });
        let mut counts = Vec::<(String, usize)>::new();
        for (reason, groups) in refusals {
            for phrase in reason.reasons() {
                match counts.iter_mut().find(|(known, _)| *known == phrase) {
                    Some((_, count)) => *count += groups.len(),
                    None => counts.push((phrase, groups.len())),
                }
            }
        }
        Vec::from_iter(counts.iter().map(|(phrase, count)| format!("{count} {phrase}"))).join(", ")
    }

    fn group_verdicts(self, pod: &Pod, no_scale_up: Option<&NoScaleUpInfo>) -> Vec<GroupVerdict> {
        let groups = self.report.groups.iter().zip(self.reason_by_group(no_scale_up)).enumerate();
        let verdicts = groups.map(|(group_index, (group, reason))| GroupVerdict {
            group: group.name.to_string(),
            short_name: self.report.group_names.short(&group.name).into(),
            obstacles: self.obstacles_in_group(pod, group_index, reason),
        });
        verdicts.collect()
    }

    /// Returns the planner's reason for each group, in the order of the report's groups.
    pub(super) fn reason_by_group(self, no_scale_up: Option<&NoScaleUpInfo>) -> Vec<Option<&NoScaleUpReason>> {
        let mut reasons = vec![None; self.report.groups.len()];
        for (reason, group_indexes) in no_scale_up.iter().flat_map(|info| &info.refusals) {
            for group_index in group_indexes {
                reasons[*group_index as usize] = Some(reason);
            }
        }
        reasons
    }

    /// `name_of` turns a group's full name into the one to write.
    fn state_and_summary(
        self,
        pod: &Pod,
        no_scale_up: Option<&NoScaleUpInfo>,
        obstacles: &[Obstacle],
        name_of: impl Fn(&'a str) -> &'a str,
    ) -> (State, String) {
        if let Some(node) = pod.node() {
            return (State::Scheduled, format!("it is on node {node}, and needs no other"));
        }
        if let Some(placement) = self.report.dry_run.placements.get(&pod.uid) {
            return match placement {
                PlannedPlacement::Node(node) => {
                    (State::FitsNode, format!("it fits node {node}, so no new node is needed"))
                }
                PlannedPlacement::Upcoming(group) => {
                    (State::NodeComing, format!("a node of group {} is on its way for it", name_of(group)))
                }
                PlannedPlacement::New(group) => {
                    (State::ScaleUp, format!("group {} would be scaled up for it", name_of(group)))
                }
            };
        }
        if no_scale_up.is_some() {
            (State::Blocked, "no group can grow for it".into())
        } else if pod.deleted.is_some() {
            (State::NotAsking, "it is being deleted".into())
        } else if let Placement::Nominated(node) = &pod.placement {
            (State::FitsNode, format!("the scheduler is making room on node {node}"))
        } else if !obstacles.is_empty() {
            (State::NotAsking, "Tideline adds no node for it".into())
        } else {
            let summary = "it waits for a later scan, because of --max-nodes-per-scaleup or until a new node shows \
                           whether such pods fit";
            (State::Blocked, summary.into())
        }
    }
}

/// Says in a few words what the nearest group lacks.
fn outlook_in(nearest: &GroupVerdict, has_untested_rules: bool) -> String {
    let name = &nearest.short_name;
    if nearest.fits() {
        let briefs = Vec::from_iter(nearest.obstacles.iter().map(|obstacle| obstacle.brief.as_str()));
        let fits = if has_untested_rules { "may fit" } else { "fits" };
        format!("group {name} {fits}, but is {}", briefs.join(" and "))
    } else {
        let main = nearest.main_obstacle().map_or("", |obstacle| &obstacle.brief);
        format!("no group fits; {name} is nearest ({main})")
    }
}
