//! What becomes of one pod, and what stands in its way in each group.

use serde::Serialize;

use super::words::span;
use super::{Cause, Explainer, Obstacle, filter_failures};
use crate::model::{Placement, Pod, Time};
use crate::planner::{Failure, FailureKind, NoScaleUpInfo, NoScaleUpReason, PlannedPlacement};

#[derive(Debug, Serialize)]
pub struct PodExplanation {
    pub pod: String,
    pub state: State,
    pub summary: String,
    /// Those that hold whatever the group.
    pub obstacles: Vec<Obstacle>,
    pub groups: Vec<GroupVerdict>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Scheduled,
    NotAsking,
    FitsNode,
    NodeComing,
    ScaleUp,
    Blocked,
}

#[derive(Debug, Serialize)]
pub struct GroupVerdict {
    pub group: String,
    pub obstacles: Vec<Obstacle>,
}

impl PodExplanation {
    /// Each distinct set of obstacles with the groups that have it, the shortest first.
    pub fn by_obstacles(&self) -> Vec<(Vec<&str>, &[Obstacle])> {
        let mut alike = Vec::<(Vec<&str>, &[Obstacle])>::new();
        for GroupVerdict { group, obstacles } in &self.groups {
            match alike.iter_mut().rfind(|(_, known)| known == obstacles) {
                Some((groups, _)) => groups.push(group),
                None => alike.push((vec![group], obstacles)),
            }
        }
        alike.sort_by_key(|(_, obstacles)| obstacles.len());
        alike
    }
}

impl Explainer<'_> {
    pub fn explain_pod(self, pod: &Pod) -> PodExplanation {
        let unhelped = self.report.unhelped.iter().find(|it| it.pods.iter().any(|other| other.uid == pod.uid));
        self.explain_as_one_of(pod, unhelped)
    }

    pub fn explain_as_one_of(self, pod: &Pod, unhelped: Option<&NoScaleUpInfo>) -> PodExplanation {
        let mut explanation = PodExplanation {
            pod: pod.key().to_string(),
            state: State::Scheduled,
            summary: String::new(),
            obstacles: Vec::new(),
            groups: Vec::new(),
        };
        if let Some(node) = pod.node() {
            return PodExplanation { summary: format!("it is on node {node}, and needs no other"), ..explanation };
        }
        let mut refusals = vec![None; self.report.groups.len()];
        for (refusal, groups) in unhelped.iter().flat_map(|it| &it.refusals) {
            groups.iter().for_each(|at| refusals[*at as usize] = Some(refusal));
        }
        explanation.obstacles = self.obstacles_in_every_group(pod, refusals.iter().flatten().copied());
        explanation.obstacles.extend(unhelped.and_then(|it| it.gang.as_ref()).map(|gang| {
            let fix = match gang.stuck {
                Some(_) => "let the groups grow enough for all of them, or lower the PodGroup's minMember",
                None => "see why its controller has not created the others, or lower the PodGroup's minMember",
            };
            Cause::Constraint.obstacle(gang.to_string(), fix)
        }));
        (explanation.state, explanation.summary) = self.outlook(pod, unhelped.is_some(), &explanation.obstacles);
        let verdict = |(at, refusal)| GroupVerdict {
            group: self.report.groups[at as usize].name.to_string(),
            obstacles: self.obstacles_in_group(pod, at as usize, refusal),
        };
        explanation.groups = (0u32..).zip(refusals).map(verdict).collect();
        explanation
    }

    fn outlook(self, pod: &Pod, is_unhelped: bool, obstacles: &[Obstacle]) -> (State, String) {
        match (self.report.dry_run.placements.get(&pod.uid), &pod.placement) {
            (Some(PlannedPlacement::Node(node)), _) => {
                (State::FitsNode, format!("it fits node {node}, so no new node is needed"))
            }
            (Some(PlannedPlacement::Coming(group)), _) => {
                (State::NodeComing, format!("a node of group {group} is on its way for it"))
            }
            (Some(PlannedPlacement::New(group)), _) => {
                (State::ScaleUp, format!("group {group} would be raised for it"))
            }
            _ if is_unhelped => (State::Blocked, "no group can grow for it".into()),
            _ if pod.deleted.is_some() => (State::NotAsking, "it is being deleted".into()),
            (_, Placement::Nominated(node)) => {
                (State::FitsNode, format!("the scheduler is making room on node {node}"))
            }
            _ if !obstacles.is_empty() => (State::NotAsking, "no node is added for it".into()),
            _ => {
                (State::Blocked, "it waits for a later scan, behind --max-nodes-per-scaleup or a node on trial".into())
            }
        }
    }

    fn obstacles_in_every_group<'r>(
        self,
        pod: &Pod,
        refusals: impl Iterator<Item = &'r NoScaleUpReason>,
    ) -> Vec<Obstacle> {
        let (settings, scheduler) = (&self.planner.settings().demand, &pod.traits.scheduler);
        let mut obstacles = Vec::new();
        let mut add = |holds: bool, cause: Cause, message: String, fix: &str| {
            obstacles.extend(holds.then(|| cause.obstacle(message, fix)));
        };
        let (priority, cutoff) = (pod.traits.priority.unwrap_or(0), settings.expendable_priority_cutoff);
        add(
            self.cluster.is_expendable(pod),
            Cause::Priority,
            format!("its priority of {priority} is below --expendable-pods-priority-cutoff, which is {cutoff}"),
            "give it a higher PriorityClass, or lower that flag",
        );
        add(
            pod.placement == Placement::Held,
            Cause::Constraint,
            "a scheduling gate, or its scheduler, holds it back".into(),
            "see its spec.schedulingGates and its PodScheduled condition",
        );
        add(
            pod.placement == Placement::Untried && !self.cluster.is_waiting(pod),
            Cause::Constraint,
            format!("its scheduler, {scheduler}, has not called it unschedulable"),
            "see that the scheduler runs, or name it in --bypassed-scheduler-names",
        );
        add(
            !settings.allows(scheduler),
            Cause::Constraint,
            format!("its scheduler, {scheduler}, is not in --allowed-scheduler-names"),
            "add it to that flag",
        );
        add(
            pod.belongs_to_node(),
            Cause::Constraint,
            "it belongs to a DaemonSet, and is tied to one node".into(),
            "give it a higher PriorityClass, so that other pods make room",
        );
        let delay = settings.new_pod_delay.max(pod.traits.scale_up_delay);
        add(
            !delay.is_zero() && self.report.at <= pod.created + delay,
            Cause::Priority,
            format!("no node is added until it is {} old", span(delay)),
            "wait, or shorten --new-pod-scale-up-delay or its pod-scale-up-delay annotation",
        );
        add(
            self.report.groups.is_empty(),
            Cause::Inventory,
            "no node group is managed".into(),
            "check --nodes and --node-group-auto-discovery with `tideline doctor`",
        );
        let nodes = self.report.nodes;
        add(
            self.report.halt.is_some(),
            Cause::Inventory,
            format!("nothing is scaled while {} of {} nodes are ready", nodes.ready, nodes.registered()),
            "mend the nodes, or see --max-total-unready-percentage and --scale-up-from-zero",
        );
        let mut own = refusals.filter_map(|refusal| match refusal {
            NoScaleUpReason::FilterFailure(filter_failure)
                if filter_failures::is_independent_of_node(filter_failure) =>
            {
                Some(filter_failures::describe(filter_failure))
            }
            _ => None,
        });
        obstacles.extend(own.next());
        obstacles
    }

    fn obstacles_in_group(self, pod: &Pod, at: usize, refusal: Option<&NoScaleUpReason>) -> Vec<Obstacle> {
        let (group, limits) = (&self.report.groups[at], &self.planner.settings().limits);
        let kinds = self.report.next_nodes.get(at).into_iter().flatten();
        let nearest =
            kinds.map(|next| filter_failures::obstacles_on_node(self.cluster, pod, next)).min_by_key(Vec::len);
        let mut obstacles = nearest.unwrap_or_default();
        let fits_alone = obstacles.is_empty();
        obstacles.extend(group.backoff.iter().map(|(failure, until)| Self::paused(failure, *until)));
        if group.target >= group.max || refusal == Some(&NoScaleUpReason::AtMaximum) {
            let verb = if group.target >= group.max { "is at" } else { "would pass" };
            obstacles.push(Cause::Quota.obstacle(
                format!("it {verb} its max size of {}", group.max),
                "raise the group's MaxSize, and its bound in --nodes if it has one",
            ));
        }
        obstacles.extend(refusal.and_then(|refusal| {
            Some(match refusal {
                NoScaleUpReason::AtMaximum | NoScaleUpReason::BackedOff(_) => return None,
                NoScaleUpReason::FilterFailure(filter_failure)
                    if !fits_alone || filter_failures::is_independent_of_node(filter_failure) =>
                {
                    return None;
                }
                NoScaleUpReason::FilterFailure(filter_failure) => filter_failures::describe(filter_failure),
                NoScaleUpReason::NoTemplate => Cause::Permission.obstacle(
                    "it has no node, and its instance type cannot be read",
                    "grant ec2:DescribeLaunchTemplateVersions; `tideline doctor` says what AWS answered",
                ),
                NoScaleUpReason::Unhealthy => Cause::Inventory.obstacle(
                    format!("{} of its {} nodes are not ready", group.nodes.unready, group.nodes.registered()),
                    "mend or terminate those nodes",
                ),
                NoScaleUpReason::CannotLaunch(why) => {
                    Cause::Inventory.obstacle(format!("it cannot launch, as {why}"), "let the group launch again")
                }
                NoScaleUpReason::MaxNodesTotal => Cause::Quota.obstacle(
                    format!("the cluster has reached --max-nodes-total={}", limits.max_nodes.unwrap_or(0)),
                    "raise that flag",
                ),
                NoScaleUpReason::OverLimit(resources) => {
                    let flag = |resource: &crate::model::Name| match resource.as_str() {
                        "cpu" => format!("{} cores in --cores-total", limits.cores.max),
                        "memory" => format!("{} GiB in --memory-total", limits.memory_gib.max),
                        model => format!("{model} in --gpu-total"),
                    };
                    let flags = Vec::from_iter(resources.iter().map(flag)).join(" and ");
                    Cause::Quota.obstacle(format!("one more node would pass the limit of {flags}"), "raise that flag")
                }
                NoScaleUpReason::OverQuota { quota, resources } => Cause::Quota.obstacle(
                    format!(
                        "one more node would pass the limit on {} in CapacityQuota {quota}",
                        resources.join(" and ")
                    ),
                    "raise that limit",
                ),
                NoScaleUpReason::Declined => Cause::Quota
                    .obstacle("the gRPC expander chose no group", "see the log of the server at --grpc-expander-url"),
                NoScaleUpReason::DeliveredNodesDidNotFit { .. } => Cause::Inventory.obstacle(
                    "the nodes that it launched for such pods could not hold them",
                    "make its node-template tags say what its nodes are; `tideline doctor` compares them",
                ),
                NoScaleUpReason::ZoneNotNext => Cause::Inventory.obstacle(
                    "AWS would launch its next node in another zone than the pod needs",
                    "use one group for each zone",
                ),
            })
        }));
        obstacles
    }

    pub fn paused(failure: &Failure, until: Time) -> Obstacle {
        let is_denied = ["AccessDenied", "not authorized"].iter().any(|words| failure.message.contains(words));
        let (cause, fix) = match failure.kind {
            FailureKind::NoCapacity => {
                (Cause::Inventory, "add instance types or zones to it, or a group to fall back on")
            }
            FailureKind::Quota => (Cause::Quota, "raise the account's EC2 quota"),
            FailureKind::SubnetAddresses => (Cause::Inventory, "give it a subnet with free addresses"),
            FailureKind::Permission => {
                (Cause::Permission, "let Auto Scaling use the launch template's role, image and keys")
            }
            FailureKind::Resize if is_denied => {
                (Cause::Permission, "grant autoscaling:SetDesiredCapacity on the group")
            }
            FailureKind::Launch | FailureKind::Resize => {
                (Cause::Inventory, "see `aws autoscaling describe-scaling-activities`")
            }
            FailureKind::Timeout => (Cause::Inventory, "find out from an instance's kubelet log why it does not join"),
        };
        // The end is a time of day, so that the words stay the same from scan to scan.
        cause.obstacle(format!("it is in backoff until {until} after a failed scale-up ({failure})"), fix)
    }
}
