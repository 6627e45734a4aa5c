//! Sorts the pending pods by what they wait for.

use std::cmp::Reverse;

use super::{Severity, SummaryEntry};
use crate::explain::{Explainer, Obstacle};
use crate::model::Pod;
use crate::planner::NoScaleUpInfo;
use crate::text::{counted, operand};

/// Explaining a set of equivalent pods takes some microseconds for each group. So the largest sets are explained, up to
/// this many pairs of a set and a group, and the others are only counted.
const MAX_PAIRS_EXPLAINED: usize = 1000;
const MIN_SETS_EXPLAINED: usize = 8;

/// Pods that have the same nearest group, and are kept from it by the same kind of obstacle.
struct StuckPods<'a> {
    count: usize,
    /// A pod of the largest set among them. The outlook and the obstacle are this pod's.
    example: &'a Pod,
    outlook: String,
    /// Some of the others have another outlook, such as a shortage of another resource.
    is_mixed: bool,
    /// This is `None` if the obstacle holds in every group.
    group: Option<String>,
    obstacle: Option<Obstacle>,
}

impl StuckPods<'_> {
    fn is_like(&self, other: &Self) -> bool {
        let kind = |pods: &Self| pods.obstacle.as_ref().map(|obstacle| (obstacle.cause, obstacle.kind));
        self.group == other.group && kind(self) == kind(other)
    }

    fn into_entry(self) -> SummaryEntry {
        let state = if self.is_mixed { format!("for example, {}", self.outlook) } else { self.outlook };
        let mut entry = about_pods(Severity::Trouble, self.count, Some(self.example), &state);
        if let Some(obstacle) = self.obstacle {
            entry = entry.with_fix(obstacle.fix);
        }
        SummaryEntry { group: self.group.map(Into::into), ..entry }
    }
}

impl<'a> Explainer<'a> {
    /// Each pod that waits for a node is counted in exactly one entry.
    pub(super) fn pending_by_cause(self) -> Vec<SummaryEntry> {
        let waiting = || self.cluster.unbound_pods().filter(|pod| self.cluster.is_waiting(pod));
        let asks_for_none = |pod: &&Pod| !self.asks_for_a_node(pod);
        let not_asking = waiting().filter(asks_for_none).count();

        let mut entries = self.stuck_pods();
        let stuck: usize = entries.iter().filter_map(|entry| entry.pods).sum();
        let others = waiting().count().saturating_sub(stuck + not_asking);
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
        if not_asking > 0 {
            let why = "no node is added for a DaemonSet's pod, an expendable one, or one within its scale-up delay";
            entries.push(about_pods(Severity::Note, not_asking, waiting().find(asks_for_none), why));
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
            let pods = self.explain_set(count, example, set);
            match causes.iter_mut().find(|known| known.is_like(&pods)) {
                Some(known) => {
                    known.count += count;
                    known.is_mixed |= known.outlook != pods.outlook;
                }
                None => causes.push(pods),
            }
        }
        causes.sort_by_key(|cause| Reverse(cause.count));
        let mut entries = Vec::from_iter(causes.into_iter().map(StuckPods::into_entry));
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

    /// Takes the obstacle that holds in every group, or else the main one of the nearest group.
    fn explain_set(self, count: usize, example: &'a Pod, set: &NoScaleUpInfo) -> StuckPods<'a> {
        let explanation = self.explain_pod_with(example, Some(set));
        let nearest = explanation.nearest_group().filter(|_| explanation.obstacles.is_empty());
        let obstacle = explanation.obstacles.first().or_else(|| nearest?.main_obstacle()).cloned();
        let group = nearest.map(|nearest| nearest.group.clone());
        StuckPods { count, example, outlook: explanation.outlook, is_mixed: false, group, obstacle }
    }
}

fn about_pods(severity: Severity, count: usize, example: Option<&Pod>, state: &str) -> SummaryEntry {
    let mut entry = SummaryEntry::new(severity, format!("{}: {state}", counted(count, "pod")));
    if let Some(key) = example.map(Pod::key) {
        entry = entry.with_command(format!("explain pod/{} -n {}", operand(&key.name), operand(&key.namespace)));
    }
    SummaryEntry { pods: Some(count), ..entry }
}
