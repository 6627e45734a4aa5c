//! Explains what will happen to one pod, and why each group does or does not scale up for it.

use serde::Serialize;

use super::words::span;
use super::{Cause, Explainer, Obstacle, filter_failures};
use crate::model::{Name, Placement, Pod, Time};
use crate::planner::{Failure, FailureKind, NoScaleUpInfo, NoScaleUpReason, PlannedPlacement};

/// What `tideline explain pod/NAME` shows. Events and the status page use it too.
#[derive(Debug, Serialize)]
pub struct PodExplanation {
    pub pod: String,
    pub state: State,
    pub summary: String,
    /// The obstacles that apply to every group.
    pub obstacles: Vec<Obstacle>,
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

/// Why one group cannot add a node for the pod. It has no obstacles if it can.
#[derive(Debug, Serialize)]
pub struct GroupVerdict {
    pub group: String,
    pub obstacles: Vec<Obstacle>,
}

impl PodExplanation {
    /// Returns each distinct list of obstacles with the groups that have it, the shortest list first.
    pub fn by_obstacles(&self) -> Vec<(Vec<&str>, &[Obstacle])> {
        let mut grouped = Vec::<(Vec<&str>, &[Obstacle])>::new();
        for GroupVerdict { group, obstacles } in &self.groups {
            match grouped.iter_mut().rfind(|(_, known)| known == obstacles) {
                Some((groups, _)) => groups.push(group),
                None => grouped.push((vec![group], obstacles)),
            }
        }
        grouped.sort_by_key(|(_, obstacles)| obstacles.len());
        grouped
    }
}

impl Explainer<'_> {
    pub fn explain_pod(self, pod: &Pod) -> PodExplanation {
        let includes_pod = |info: &&NoScaleUpInfo| info.pods.iter().any(|other| other.uid == pod.uid);
        self.explain_pod_with(pod, self.report.no_scale_ups.iter().find(includes_pod))
    }

    /// Explains a pod for which the caller has already found the report's entry, or knows that there is none.
    pub fn explain_pod_with(self, pod: &Pod, no_scale_up: Option<&NoScaleUpInfo>) -> PodExplanation {
        let name = pod.key().to_string();
        if let Some(node) = pod.node() {
            let summary = format!("it is on node {node}, and needs no other");
            return PodExplanation {
                pod: name,
                state: State::Scheduled,
                summary,
                obstacles: Vec::new(),
                groups: Vec::new(),
            };
        }
        let reasons = self.reason_by_group(no_scale_up);
        let mut obstacles = self.obstacles_in_pod(pod);
        obstacles.extend(self.obstacles_in_cluster());
        obstacles.extend(reasons.iter().flatten().find_map(|reason| failure_on_any_node(reason)));
        obstacles.extend(no_scale_up.and_then(gang_obstacle));
        let (state, summary) = self.state_and_summary(pod, no_scale_up, &obstacles);
        let groups = reasons.into_iter().enumerate().map(|(group_index, reason)| GroupVerdict {
            group: self.report.groups[group_index].name.to_string(),
            obstacles: self.obstacles_in_group(pod, group_index, reason),
        });
        PodExplanation { pod: name, state, summary, obstacles, groups: groups.collect() }
    }

    /// Returns the planner's reason for each group, in the order of the report's groups.
    fn reason_by_group(self, no_scale_up: Option<&NoScaleUpInfo>) -> Vec<Option<&NoScaleUpReason>> {
        let mut reasons = vec![None; self.report.groups.len()];
        for (reason, group_indexes) in no_scale_up.iter().flat_map(|info| &info.refusals) {
            for group_index in group_indexes {
                reasons[*group_index as usize] = Some(reason);
            }
        }
        reasons
    }

    fn state_and_summary(
        self,
        pod: &Pod,
        no_scale_up: Option<&NoScaleUpInfo>,
        obstacles: &[Obstacle],
    ) -> (State, String) {
        if let Some(placement) = self.report.dry_run.placements.get(&pod.uid) {
            return match placement {
                PlannedPlacement::Node(node) => {
                    (State::FitsNode, format!("it fits node {node}, so no new node is needed"))
                }
                PlannedPlacement::Upcoming(group) => {
                    (State::NodeComing, format!("a node of group {group} is on its way for it"))
                }
                PlannedPlacement::New(group) => (State::ScaleUp, format!("group {group} would be scaled up for it")),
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

    /// Returns the properties of the pod itself that keep it from triggering a scale-up.
    fn obstacles_in_pod(self, pod: &Pod) -> Vec<Obstacle> {
        let settings = &self.planner.settings().demand;
        let scheduler = &pod.traits.scheduler;
        let mut obstacles = Vec::new();
        if self.cluster.is_expendable(pod) {
            let priority = pod.traits.priority.unwrap_or(0);
            let cutoff = settings.expendable_priority_cutoff;
            obstacles.push(Cause::Priority.obstacle(
                format!("its priority of {priority} is below --expendable-pods-priority-cutoff, which is {cutoff}"),
                "give it a higher PriorityClass, or lower that flag",
            ));
        }
        if pod.placement == Placement::Held {
            obstacles.push(Cause::Constraint.obstacle(
                "a scheduling gate, or its scheduler, holds it back",
                "see its spec.schedulingGates and its PodScheduled condition",
            ));
        }
        if pod.placement == Placement::Untried && !self.cluster.is_waiting(pod) {
            obstacles.push(Cause::Constraint.obstacle(
                format!("its scheduler, {scheduler}, has not marked it unschedulable"),
                "check that the scheduler is running, or name it in --bypassed-scheduler-names",
            ));
        }
        if !settings.allows(scheduler) {
            obstacles.push(Cause::Constraint.obstacle(
                format!("its scheduler, {scheduler}, is not in --allowed-scheduler-names"),
                "add it to that flag",
            ));
        }
        if pod.belongs_to_node() {
            obstacles.push(Cause::Constraint.obstacle(
                "it belongs to a DaemonSet, and is tied to one node",
                "give it a higher PriorityClass, so that other pods make room",
            ));
        }
        let delay = settings.new_pod_delay.max(pod.traits.scale_up_delay);
        if !delay.is_zero() && self.report.at <= pod.created + delay {
            obstacles.push(Cause::Priority.obstacle(
                format!("Tideline adds no node until it is {} old", span(delay)),
                "wait, or shorten --new-pod-scale-up-delay or its pod-scale-up-delay annotation",
            ));
        }
        obstacles
    }

    /// Returns what prevents a scale-up for any pod.
    fn obstacles_in_cluster(self) -> Vec<Obstacle> {
        let mut obstacles = Vec::new();
        if self.report.groups.is_empty() {
            obstacles.push(Cause::Inventory.obstacle(
                "no node group is managed",
                "check --nodes and --node-group-auto-discovery with `tideline doctor`",
            ));
        }
        if self.report.halt.is_some() {
            let nodes = self.report.nodes;
            obstacles.push(Cause::Inventory.obstacle(
                format!("Tideline scales nothing while {} of {} nodes are ready", nodes.ready, nodes.registered()),
                "repair the nodes, or see --max-total-unready-percentage and --scale-up-from-zero",
            ));
        }
        obstacles
    }

    /// The planner records only one reason for a group. This also finds the others, so that the user can fix them all
    /// at once.
    fn obstacles_in_group(self, pod: &Pod, group_index: usize, reason: Option<&NoScaleUpReason>) -> Vec<Obstacle> {
        let group = &self.report.groups[group_index];
        // A group may launch several kinds of node. The one with the fewest obstacles is explained.
        let next_nodes = self.report.next_nodes.get(group_index).into_iter().flatten();
        let by_node = next_nodes.map(|next| filter_failures::obstacles_on_node(self.cluster, pod, next));
        let mut obstacles = by_node.min_by_key(Vec::len).unwrap_or_default();
        let fits_empty_node = obstacles.is_empty();
        if let Some((failure, until)) = &group.backoff {
            obstacles.push(Self::backoff_obstacle(failure, *until));
        }
        if group.target >= group.max || reason == Some(&NoScaleUpReason::AtMaximum) {
            let verb = if group.target >= group.max { "is at" } else { "would exceed" };
            obstacles.push(Cause::Quota.obstacle(
                format!("it {verb} its max size of {}", group.max),
                "raise the group's MaxSize, and its bound in --nodes if it has one",
            ));
        }
        // If the pod does not fit an empty node, the obstacles above already explain its filter failure.
        if let Some(reason) = reason
            && (fits_empty_node || !matches!(reason, NoScaleUpReason::FilterFailure(_)))
        {
            obstacles.extend(self.describe_no_scale_up(reason, group_index));
        }
        obstacles
    }

    /// Returns `None` for a reason that the explanation gives elsewhere.
    fn describe_no_scale_up(self, reason: &NoScaleUpReason, group_index: usize) -> Option<Obstacle> {
        let nodes = self.report.groups[group_index].nodes;
        let limits = &self.planner.settings().limits;
        Some(match reason {
            NoScaleUpReason::AtMaximum | NoScaleUpReason::BackedOff(_) => return None,
            NoScaleUpReason::FilterFailure(failure) if filter_failures::is_independent_of_node(failure) => return None,
            NoScaleUpReason::FilterFailure(failure) => filter_failures::describe(failure),
            NoScaleUpReason::NoTemplate => Cause::Permission.obstacle(
                "it has no node, and Tideline cannot read its instance type",
                "grant ec2:DescribeLaunchTemplateVersions; `tideline doctor` says what AWS answered",
            ),
            NoScaleUpReason::Unhealthy => Cause::Inventory.obstacle(
                format!("{} of its {} nodes are not ready", nodes.unready, nodes.registered()),
                "repair or terminate those nodes",
            ),
            NoScaleUpReason::CannotLaunch(why) => {
                Cause::Inventory.obstacle(format!("it cannot launch, as {why}"), "let the group launch again")
            }
            NoScaleUpReason::Paused(pause) => Cause::Quota.obstacle(format!("{pause} holds"), "run `tideline resume`"),
            NoScaleUpReason::MaxNodesTotal => Cause::Quota.obstacle(
                format!("the cluster has reached --max-nodes-total={}", limits.max_nodes.unwrap_or(0)),
                "raise that flag",
            ),
            NoScaleUpReason::OverLimit(resources) => {
                let flag = |resource: &Name| match resource.as_str() {
                    "cpu" => format!("{} cores in --cores-total", limits.cores.max),
                    "memory" => format!("{} GiB in --memory-total", limits.memory_gib.max),
                    gpu_type => format!("{gpu_type} in --gpu-total"),
                };
                let flags = Vec::from_iter(resources.iter().map(flag)).join(" and ");
                Cause::Quota.obstacle(format!("one more node would exceed the limit of {flags}"), "raise that flag")
            }
            NoScaleUpReason::OverQuota { quota, resources } => Cause::Quota.obstacle(
                format!("one more node would exceed the limit on {} in CapacityQuota {quota}", resources.join(" and ")),
                "raise that limit",
            ),
            NoScaleUpReason::Declined => Cause::Quota
                .obstacle("the gRPC expander chose no group", "see the log of the server at --grpc-expander-url"),
            NoScaleUpReason::DeliveredNodesDidNotFit { .. } => Cause::Inventory.obstacle(
                "the nodes that it launched for such pods could not hold them",
                "make its node-template tags match its real nodes; `tideline doctor` compares them",
            ),
            NoScaleUpReason::ZoneNotNext => Cause::Inventory.obstacle(
                "AWS would launch its next node in another zone than the pod needs",
                "use one group for each zone",
            ),
        })
    }

    /// Explains that a group is in backoff after this failure.
    pub fn backoff_obstacle(failure: &Failure, until: Time) -> Obstacle {
        let (cause, fix) = match failure.kind {
            FailureKind::NoCapacity => {
                (Cause::Inventory, "add instance types or zones to it, or a group to fall back on")
            }
            FailureKind::Quota => (Cause::Quota, "raise the account's EC2 quota"),
            FailureKind::SubnetAddresses => (Cause::Inventory, "give it a subnet with free addresses"),
            FailureKind::Permission => {
                (Cause::Permission, "let Auto Scaling use the launch template's role, image and keys")
            }
            FailureKind::Resize if failure.denied => {
                (Cause::Permission, "grant autoscaling:SetDesiredCapacity on the group, or renew the credentials")
            }
            FailureKind::Launch | FailureKind::Resize => {
                (Cause::Inventory, "see `aws autoscaling describe-scaling-activities`")
            }
            FailureKind::Timeout => (Cause::Inventory, "find out from an instance's kubelet log why it does not join"),
        };
        // The end is given as a time and not as a duration, so that the message stays the same from scan to scan.
        cause.obstacle(format!("it is in backoff until {until} after a failed scale-up ({failure})"), fix)
    }
}

/// Explains the reason if it is a filter failure that no group could avoid.
fn failure_on_any_node(reason: &NoScaleUpReason) -> Option<Obstacle> {
    match reason {
        NoScaleUpReason::FilterFailure(failure) if filter_failures::is_independent_of_node(failure) => {
            Some(filter_failures::describe(failure))
        }
        _ => None,
    }
}

fn gang_obstacle(no_scale_up: &NoScaleUpInfo) -> Option<Obstacle> {
    let gang = no_scale_up.gang.as_ref()?;
    let fix = if gang.stuck.is_some() {
        "let the groups grow enough for all of them, or lower the PodGroup's minMember"
    } else {
        "see why its controller has not created the others, or lower the PodGroup's minMember"
    };
    Some(Cause::Constraint.obstacle(gang.to_string(), fix))
}
