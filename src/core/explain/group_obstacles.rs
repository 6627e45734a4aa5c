//! Finds what keeps one group from adding a node for a pod. In the messages, "it" is the group.

use super::controls::Pause;
use super::obstacle::ObstacleKind;
use super::{Cause, Explainer, Obstacle, filter_failures, nearest};
use crate::model::{Name, PauseScope, Pod, Time};
use crate::planner::{Failure, FailureKind, GroupReport, NoScaleUpReason};

impl Explainer<'_> {
    /// The planner records only one reason for a group. This also finds the others, so that the user can fix them all
    /// at once.
    pub(super) fn obstacles_in_group(
        self,
        pod: &Pod,
        group_index: usize,
        reason: Option<&NoScaleUpReason>,
    ) -> Vec<Obstacle> {
        let group = &self.report.groups[group_index];
        // A group may launch several kinds of node. The one that is nearest to fitting is explained.
        let next_nodes = self.report.next_nodes.get(group_index).into_iter().flatten();
        let by_node = next_nodes.map(|next| filter_failures::obstacles_on_node(self.cluster, pod, next));
        let mut obstacles = by_node.min_by_key(|obstacles| nearest::distance(obstacles)).unwrap_or_default();
        // If the pod does not fit an empty node, the obstacles above already explain its filter failure.
        let reason =
            reason.filter(|reason| obstacles.is_empty() || !matches!(reason, NoScaleUpReason::FilterFailure(_)));
        // While a group has nodes, what was learned from them is checked in every scan.
        if let Some(last) = obstacles.last_mut()
            && group.nodes.registered() == 0
            && self.planner.has_learned(&group.name)
        {
            let relearn = self.retry_command(&group.name, true);
            last.fix += &format!("; if its nodes have changed since it last had one, run {relearn}");
        }
        obstacles.extend(self.obstacles_to_growth(group, reason));
        obstacles
    }

    /// Returns what the group's own state puts in the way, and then the planner's `reason` if it is something else.
    pub(super) fn obstacles_to_growth(self, group: &GroupReport, reason: Option<&NoScaleUpReason>) -> Vec<Obstacle> {
        let pauses = self.pauses(PauseScope::ScaleUp, Some(&group.name)).into_iter();
        let mut obstacles = Vec::from_iter(pauses.filter(|pause| !pause.covers_all_groups).map(pause_obstacle));
        obstacles.extend(self.backoff_of(group));
        if group.target >= group.max || reason == Some(&NoScaleUpReason::AtMaximum) {
            let verb = if group.target >= group.max { "is at" } else { "would exceed" };
            let message = format!("it {verb} its max size of {}", group.max);
            let fix = self.vocabulary().fix_maximum;
            obstacles.push(Cause::Quota.obstacle(message, fix).of_kind(ObstacleKind::Maximum));
        }
        if !group.healthy {
            let message = format!("{} of its {} nodes are not ready", group.nodes.unready, group.nodes.registered());
            let fix = "repair or terminate those nodes";
            obstacles.push(Cause::Inventory.obstacle(message, fix).of_kind(ObstacleKind::Unhealthy));
        }
        obstacles.extend(reason.and_then(|reason| self.describe_no_scale_up(reason, &group.name)));
        obstacles
    }

    /// Returns `None` for a reason that the explanation gives elsewhere.
    fn describe_no_scale_up(self, reason: &NoScaleUpReason, group: &str) -> Option<Obstacle> {
        let limits = &self.planner.settings().limits;
        let over_limit = |message, fix| Cause::Quota.obstacle(message, fix).of_kind(ObstacleKind::ClusterLimit);
        Some(match reason {
            NoScaleUpReason::AtMaximum
            | NoScaleUpReason::BackedOff(_)
            | NoScaleUpReason::Paused(_)
            | NoScaleUpReason::Unhealthy => return None,
            NoScaleUpReason::FilterFailure(failure) if filter_failures::is_independent_of_node(failure) => return None,
            NoScaleUpReason::FilterFailure(failure) => filter_failures::describe(failure, self.vocabulary()),
            NoScaleUpReason::NoTemplate => Cause::Permission
                .obstacle(
                    "it has no node, and Tideline cannot read its instance type",
                    self.vocabulary().fix_no_template,
                )
                .of_kind(ObstacleKind::UnknownNode)
                .briefly("unknown instance type"),
            NoScaleUpReason::CannotLaunch(why) => Cause::Inventory
                .obstacle(format!("it cannot launch, as {why}"), "let the group launch again")
                .of_kind(ObstacleKind::CannotLaunch),
            NoScaleUpReason::MaxNodesTotal => over_limit(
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
                over_limit(format!("one more node would exceed the limit of {flags}"), "raise that flag")
            }
            NoScaleUpReason::OverQuota { quota, resources } => over_limit(
                format!("one more node would exceed the limit on {} in CapacityQuota {quota}", resources.join(" and ")),
                "raise that limit",
            ),
            NoScaleUpReason::Declined => Cause::Quota
                .obstacle("the gRPC expander chose no group", "see the log of the server at --grpc-expander-url")
                .of_kind(ObstacleKind::Declined),
            NoScaleUpReason::DeliveredNodesDidNotFit { .. } => {
                let fix = format!(
                    "make its {} match its real nodes, as `tideline doctor` shows, and then run {}",
                    self.vocabulary().declarations,
                    self.retry_command(group, true)
                );
                Cause::Inventory
                    .obstacle("the nodes that it launched for such pods could not hold them", fix)
                    .of_kind(ObstacleKind::UnknownNode)
                    .briefly("its new nodes did not fit")
            }
            NoScaleUpReason::ZoneIsShort(zone, failure) => Cause::Inventory
                .obstacle(
                    format!("its last launch in zone {zone} has failed ({failure})"),
                    format!(
                        "add instance types to it, or wait; to try again now, run {}",
                        self.retry_command(group, false)
                    ),
                )
                .briefly("zone out of capacity"),
            NoScaleUpReason::ZoneNotNext => Cause::Inventory
                .obstacle(
                    "AWS would launch its next node in another zone than the pod needs",
                    "use one group for each zone, or --launch-in-zone",
                )
                .briefly("next node in the wrong zone"),
        })
    }

    /// Explains the group's backoff, if it is in one, with the command that ends it.
    pub fn backoff_of(self, group: &GroupReport) -> Option<Obstacle> {
        let (failure, until) = group.backoff.as_ref()?;
        let mut obstacle = self.backoff_obstacle(failure, *until);
        obstacle.fix +=
            &format!("; to try again before the backoff ends, run {}", self.retry_command(&group.name, false));
        Some(obstacle)
    }

    /// Explains that a group is in backoff after this failure.
    pub fn backoff_obstacle(self, failure: &Failure, until: Time) -> Obstacle {
        let words = self.vocabulary();
        let (cause, fix) = match failure.kind {
            FailureKind::NoCapacity => {
                (Cause::Inventory, "add instance types or zones to it, or a group to fall back on")
            }
            FailureKind::Quota => (Cause::Quota, words.fix_quota),
            FailureKind::SubnetAddresses => (Cause::Inventory, "give it a subnet with free addresses"),
            FailureKind::Permission => (Cause::Permission, words.fix_denied_launch),
            FailureKind::Resize if failure.denied => (Cause::Permission, words.fix_denied_resize),
            FailureKind::Launch | FailureKind::Resize => (Cause::Inventory, words.fix_failed_launch),
            FailureKind::Timeout => (Cause::Inventory, "find out from an instance's kubelet log why it does not join"),
        };
        cause.obstacle(Self::backoff_message(failure, until), fix).of_kind(ObstacleKind::Backoff)
    }

    /// The end is given as a time and not as a duration, so that the message stays the same from scan to scan.
    pub fn backoff_message(failure: &Failure, until: Time) -> String {
        format!("it is in backoff until {until} after a failed scale-up ({failure})")
    }
}

pub(super) fn pause_obstacle(pause: Pause) -> Obstacle {
    Cause::Quota.obstacle(pause.message, pause.fix).of_kind(ObstacleKind::Paused)
}
