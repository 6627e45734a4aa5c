//! Sorts the pending pods by what they wait for.

use std::cmp::Reverse;

use super::{Severity, SummaryEntry, argument};
use crate::explain::{Cause, Explainer, Obstacle};
use crate::model::Pod;
use crate::planner::NoScaleUpInfo;
use crate::text::counted;

/// Explaining a set of equivalent pods takes some microseconds for each group. So the largest sets are explained, up to
/// this many pairs of a set and a group, and the others are only counted.
const MAX_PAIRS_EXPLAINED: usize = 1000;
const MIN_SETS_EXPLAINED: usize = 8;

/// Pods that are as near to a node in the same group, and are kept from it by the same kind of obstacle.
struct StuckPods<'a> {
    count: usize,
    /// A pod of the largest set among them. The obstacle is this pod's.
    example: &'a Pod,
    /// This is `None` if the obstacle holds in every group.
    group: Option<String>,
    obstacle: Obstacle,
}

impl<'a> Explainer<'a> {
    /// Each pod that waits for a node is counted in exactly one entry.
    pub(super) fn pending_by_cause(self) -> Vec<SummaryEntry> {
        let waiting = || self.cluster.unbound_pods().filter(|pod| self.cluster.is_waiting(pod));
        let not_asking = waiting().filter(|pod| !self.asks_for_a_node(pod));
        let (all, not_asking) =
            (waiting().count(), not_asking.fold((0, None), |(count, _), pod| (count + 1, Some(pod))));

        let mut entries = self.stuck_pods();
        let stuck: usize = entries.iter().filter_map(|entry| entry.pods).sum();
        let others = all.saturating_sub(stuck + not_asking.0);
        if others > 0 {
            let (severity, state) = if self.report.halt.is_some() {
                (Severity::Trouble, "no node is added while nothing is scaled")
            } else if self.report.groups.iter().any(|group| group.scaling_up) {
                (Severity::Note, "nodes are on their way")
            } else {
                (Severity::Note, "waiting for the scheduler, or for the next scan")
            };
            entries.push(about_pods(severity, others, None, state));
        }
        if let (count, Some(example)) = not_asking {
            let why = "no node is added for a DaemonSet's pod, an expendable one, or one within its scale-up delay";
            entries.push(about_pods(Severity::Note, count, Some(example), why));
        }
        entries
    }

    fn asks_for_a_node(self, pod: &Pod) -> bool {
        let settings = &self.planner.settings().demand;
        let delay = settings.new_pod_delay.max(pod.traits.scale_up_delay);
        self.cluster.needs_rescheduling(pod)
            && settings.allows(&pod.traits.scheduler)
            && (delay.is_zero() || self.report.at > pod.created + delay)
    }

    fn stuck_pods(self) -> Vec<SummaryEntry> {
        let mut sets = Vec::from_iter(self.report.no_scale_ups.iter().filter_map(|set| self.pending_part_of(set)));
        sets.sort_by_key(|(count, ..)| Reverse(*count));
        let explained = (MAX_PAIRS_EXPLAINED / self.report.groups.len().max(1)).max(MIN_SETS_EXPLAINED);
        let (largest, rest) = sets.split_at(explained.min(sets.len()));

        let mut causes = Vec::<StuckPods>::new();
        for &(count, example, set) in largest {
            let (group, obstacle) = self.nearest_obstacle(example, set);
            match causes.iter_mut().find(|known| known.group == group && known.obstacle.cause == obstacle.cause) {
                Some(known) => known.count += count,
                None => causes.push(StuckPods { count, example, group, obstacle }),
            }
        }
        causes.sort_by_key(|cause| Reverse(cause.count));
        let mut entries = Vec::from_iter(causes.into_iter().map(|cause| self.describe_stuck_pods(cause)));
        if let Some((_, example, _)) = rest.first() {
            let count = rest.iter().map(|(count, ..)| count).sum();
            entries.push(about_pods(Severity::Trouble, count, Some(example), "no group can grow for these either"));
        }
        entries
    }

    /// Counts the set's pods that are pending, and returns the first. Its other pods are still on a node that is being
    /// drained, or have gone since the scan.
    fn pending_part_of(self, set: &'a NoScaleUpInfo) -> Option<(usize, &'a Pod, &'a NoScaleUpInfo)> {
        let pods = set.pods.iter().filter_map(|pod| self.cluster.pod(pod.uid));
        let mut pending = pods.filter(|pod| pod.node().is_none());
        let first = pending.next()?;
        Some((1 + pending.count(), first, set))
    }

    /// Returns the obstacle that holds in every group, or else the main one of the nearest group.
    fn nearest_obstacle(self, pod: &Pod, set: &NoScaleUpInfo) -> (Option<String>, Obstacle) {
        let explanation = self.explain_pod_with(pod, Some(set));
        let in_nearest =
            explanation.nearest_group().and_then(|it| Some((Some(it.group.clone()), it.main_obstacle()?.clone())));
        let everywhere = explanation.obstacles.into_iter().next().map(|obstacle| (None, obstacle));
        everywhere.or(in_nearest).unwrap_or_else(|| (None, Cause::Constraint.obstacle(set.to_string(), "")))
    }

    fn describe_stuck_pods(self, StuckPods { count, example, group, obstacle }: StuckPods) -> SummaryEntry {
        let why = match &group {
            Some(group) => format!("in group {}, {}", self.report.group_names.short(group), obstacle.message),
            None => obstacle.message,
        };
        let entry = about_pods(Severity::Trouble, count, Some(example), &why);
        let entry = if obstacle.fix.is_empty() { entry } else { entry.with_fix(obstacle.fix) };
        SummaryEntry { group: group.map(Into::into), ..entry }
    }
}

fn about_pods(severity: Severity, count: usize, example: Option<&Pod>, state: &str) -> SummaryEntry {
    let mut entry = SummaryEntry::new(severity, format!("{}: {state}", counted(count, "pod")));
    if let Some(key) = example.map(Pod::key) {
        entry = entry.with_command(format!("explain pod/{} -n {}", argument(&key.name), argument(&key.namespace)));
    }
    SummaryEntry { pods: Some(count), ..entry }
}
