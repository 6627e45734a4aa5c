//! Finds what keeps a pod from getting a node whatever the group.

use tideline_cloudprovider::Vocabulary;

use super::group_obstacles::pause_obstacle;
use super::words::span;
use super::{Cause, Explainer, Obstacle, filter_failures};
use crate::model::{PauseScope, Placement, Pod};
use crate::planner::{NoScaleUpInfo, NoScaleUpReason};

impl Explainer<'_> {
    pub(super) fn obstacles_in_any_group(self, pod: &Pod, no_scale_up: Option<&NoScaleUpInfo>) -> Vec<Obstacle> {
        let mut obstacles = self.obstacles_in_pod(pod);
        obstacles.extend(self.obstacles_in_cluster());
        if let Some(no_scale_up) = no_scale_up {
            obstacles.extend(
                no_scale_up.refusals.iter().find_map(|(reason, _)| failure_on_any_node(reason, self.vocabulary())),
            );
            obstacles.extend(gang_obstacle(no_scale_up));
            let pauses = self.pauses(PauseScope::ScaleUp, None).into_iter();
            obstacles.extend(pauses.map(|pause| pause_obstacle(pause).briefly("scale-up is paused")));
        }
        obstacles
    }

    /// Returns the properties of the pod itself that keep it from triggering a scale-up.
    fn obstacles_in_pod(self, pod: &Pod) -> Vec<Obstacle> {
        let settings = &self.planner.settings().demand;
        let scheduler = &pod.traits.scheduler;
        let mut obstacles = Vec::new();
        if self.cluster.is_expendable(pod) {
            let priority = pod.traits.priority.unwrap_or(0);
            let cutoff = settings.expendable_priority_cutoff;
            obstacles.push(
                Cause::Priority
                    .obstacle(
                        format!(
                            "its priority of {priority} is below --expendable-pods-priority-cutoff, which is {cutoff}"
                        ),
                        "give it a higher PriorityClass, or lower that flag",
                    )
                    .briefly("the priority is too low for a scale-up"),
            );
        }
        if pod.placement == Placement::Held {
            obstacles.push(
                Cause::Constraint
                    .obstacle(
                        "a scheduling gate, or its scheduler, holds it back",
                        "see its spec.schedulingGates and its PodScheduled condition",
                    )
                    .briefly("a scheduling gate or the scheduler holds it back"),
            );
        }
        if pod.placement == Placement::Untried && !self.cluster.is_waiting(pod) {
            obstacles.push(
                Cause::Constraint
                    .obstacle(
                        format!("its scheduler, {scheduler}, has not marked it unschedulable"),
                        "check that the scheduler is running, or name it in --bypassed-scheduler-names",
                    )
                    .briefly("the scheduler has given no verdict"),
            );
        }
        if !settings.allows(scheduler) {
            obstacles.push(
                Cause::Constraint
                    .obstacle(
                        format!("its scheduler, {scheduler}, is not in --allowed-scheduler-names"),
                        "add it to that flag",
                    )
                    .briefly("the scheduler is not one that Tideline serves"),
            );
        }
        if pod.belongs_to_node() {
            obstacles.push(
                Cause::Constraint
                    .obstacle(
                        "it belongs to a DaemonSet, and is tied to one node",
                        "give it a higher PriorityClass, so that other pods make room",
                    )
                    .briefly("no node is added for a DaemonSet"),
            );
        }
        let delay = settings.new_pod_delay.max(pod.traits.scale_up_delay);
        if !delay.is_zero() && self.report.at <= pod.created + delay {
            obstacles.push(
                Cause::Priority
                    .obstacle(
                        format!("Tideline adds no node until it is {} old", span(delay)),
                        "wait, or shorten --new-pod-scale-up-delay or its pod-scale-up-delay annotation",
                    )
                    .briefly("the scale-up delay has not passed"),
            );
        }
        obstacles
    }

    /// Returns what prevents a scale-up for any pod.
    pub(super) fn obstacles_in_cluster(self) -> Vec<Obstacle> {
        let mut obstacles = Vec::new();
        if self.report.groups.is_empty() {
            obstacles.push(Cause::Inventory.obstacle(
                "no node group is managed",
                format!("{}; see `tideline doctor`", self.vocabulary().fix_no_groups),
            ));
        }
        if self.report.halt.is_some() {
            let nodes = self.report.nodes;
            obstacles.push(
                Cause::Inventory
                    .obstacle(
                        format!(
                            "Tideline scales nothing while {} of {} nodes are ready",
                            nodes.ready,
                            nodes.registered()
                        ),
                        "repair the nodes, or see --max-total-unready-percentage and --scale-up-from-zero",
                    )
                    .briefly("too few nodes are ready for any scaling"),
            );
        }
        obstacles
    }
}

/// Explains the reason if it is a filter failure that no group could avoid.
fn failure_on_any_node(reason: &NoScaleUpReason, vocabulary: &Vocabulary) -> Option<Obstacle> {
    match reason {
        NoScaleUpReason::FilterFailure(failure) if filter_failures::is_independent_of_node(failure) => {
            Some(filter_failures::describe(failure, vocabulary))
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
    Some(
        Cause::Constraint
            .obstacle(gang.to_string(), fix)
            .briefly(format!("gang {} cannot start as a whole", gang.name)),
    )
}
