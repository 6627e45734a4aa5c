//! `--dry-run`: compares what Tideline would have done with what the autoscaler that is in charge is seen to do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tideline_core::explain::span;
use tideline_core::model::{Cluster, Name, Time};
use tideline_core::planner::{PlannedRemoval, Report, ScaleDownReport, UnremovableReason};
use tideline_core::text::some_of;

/// How long the other autoscaler is given to do the same. It scans every 10 s, and we read the groups as often.
const MATCH_TIMEOUT: Duration = Duration::from_secs(60);

/// Follows the reports of a dry run, and the other autoscaler's effects on group sizes and node taints.
#[derive(Default)]
pub struct DryRunComparison {
    /// The scale-ups that Tideline would make, by group.
    raises: BTreeMap<Name, IntendedAction>,
    /// The removals that Tideline would make, by node.
    removals: BTreeMap<Name, IntendedAction>,
    /// Each group's target size at the last scan.
    sizes: BTreeMap<Name, u32>,
    /// The nodes that were tainted for removal, or gone, at the last scan. This is `None` before the first.
    marked: Option<BTreeSet<Name>>,
    last_scale_down: Arc<ScaleDownReport>,
}

/// Something that Tideline would have done, and that the other autoscaler has not done yet.
struct IntendedAction {
    /// The capacity units of a scale-up, or 1 for a removal.
    units: u32,
    first_seen: Time,
    last_seen: Time,
    reported_as_unmatched: bool,
}

/// One result of the comparison, for the log, the metrics and the status page.
#[derive(Debug, PartialEq)]
pub struct Observation {
    /// [`SCALE_UP`] or [`SCALE_DOWN`].
    pub action: &'static str,
    pub outcome: Outcome,
    pub message: String,
}

/// How an action of one autoscaler relates to the other's. `Intended` announces one of Tideline's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Intended,
    Same,
    Different,
    OnlyTideline,
    OnlyOther,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Intended => "intended",
            Self::Same => "same",
            Self::Different => "different",
            Self::OnlyTideline => "only_tideline",
            Self::OnlyOther => "only_other",
        }
    }
}

pub const SCALE_UP: &str = "scale_up";
pub const SCALE_DOWN: &str = "scale_down";

impl DryRunComparison {
    pub fn on_report(&mut self, report: &Report, cluster: &Cluster) -> Vec<Observation> {
        let mut observations = self.compare_scale_ups(report);
        observations.extend(self.compare_removals(report, cluster));
        observations.extend(self.record_intentions(report));
        observations.extend(report_unmatched(&mut self.raises, SCALE_UP, "raised group", report.at));
        observations.extend(report_unmatched(&mut self.removals, SCALE_DOWN, "removed node", report.at));
        self.raises.retain(|_, intended| report.at < intended.last_seen + MATCH_TIMEOUT);
        // A consolidation comes up again only once it has stayed worthwhile for another while.
        self.removals.retain(|_, intended| report.at < intended.last_seen + 10 * MATCH_TIMEOUT);
        self.last_scale_down = report.scale_down.clone();
        observations
    }

    /// Records what this scan would have done, and announces what is new.
    fn record_intentions(&mut self, report: &Report) -> Vec<Observation> {
        let mut observations = Vec::new();
        for raise in &report.dry_run.raises {
            if record(&mut self.raises, &raise.group, raise.to - raise.from, report.at) {
                let purpose = raise.purpose.or_for(&raise.pods);
                let message =
                    format!("would raise group {} from {} to {} {purpose}", raise.group, raise.from, raise.to);
                observations.push(Observation { action: SCALE_UP, outcome: Outcome::Intended, message });
            }
        }
        for PlannedRemoval { node, reason, .. } in &report.dry_run.removals {
            if record(&mut self.removals, node, 1, report.at) {
                let message = format!("would remove node {node}, as {reason}");
                observations.push(Observation { action: SCALE_DOWN, outcome: Outcome::Intended, message });
            }
        }
        observations
    }

    /// Compares each group that has grown since the last scan with Tideline's scale-ups.
    fn compare_scale_ups(&mut self, report: &Report) -> Vec<Observation> {
        let sizes = report.groups.iter().map(|group| (group.name.clone(), group.target)).collect();
        let sizes_before = std::mem::replace(&mut self.sizes, sizes);
        let mut observations = Vec::new();
        let mut chose_another_group = false;
        for group in &report.groups {
            let Some(&from) = sizes_before.get(&group.name).filter(|from| **from < group.target) else { continue };
            let (outcome, comparison) = match self.raises.remove(&group.name) {
                Some(intended) if from + intended.units == group.target => {
                    (Outcome::Same, "as Tideline would have".into())
                }
                Some(intended) => {
                    (Outcome::Different, format!("where Tideline would have gone to {}", from + intended.units))
                }
                None if self.raises.is_empty() => (Outcome::OnlyOther, "which Tideline would not have".into()),
                None => {
                    chose_another_group = true;
                    (Outcome::Different, format!("where Tideline would have raised {}", some_of(self.raises.keys())))
                }
            };
            let message = format!(
                "the other autoscaler raised group {} from {from} to {}, {comparison}",
                group.name, group.target
            );
            observations.push(Observation { action: SCALE_UP, outcome, message });
        }
        if chose_another_group {
            // A scale-up that the other autoscaler's nodes have made unnecessary is settled.
            self.raises.retain(|group, _| report.dry_run.raises.iter().any(|raise| raise.group == *group));
        }
        observations
    }

    /// Compares each node that has been tainted for removal since the last scan with Tideline's removals.
    fn compare_removals(&mut self, report: &Report, cluster: &Cluster) -> Vec<Observation> {
        // An empty node can be tainted and gone between two scans.
        let gone = self.removals.keys().filter(|node| cluster.node(node).is_none());
        let tainted = cluster.nodes().filter(|(_, node)| node.is_marked_for_removal()).map(|(_, node)| &node.name);
        let marked: BTreeSet<_> = tainted.chain(gone).cloned().collect();
        let Some(before) = self.marked.replace(marked.clone()) else { return Vec::new() };
        marked.difference(&before).map(|node| self.compare_removal(node, report.at)).collect()
    }

    fn compare_removal(&mut self, node: &Name, now: Time) -> Observation {
        let was_intended = self.removals.remove(node).is_some();
        let last = &self.last_scale_down;
        let unremovable = last.kept.iter().find(|(name, _)| name == node).map(|(_, reason)| reason);
        let overdue = last.overdue.iter().find(|(name, ..)| name == node).map(|(.., reason)| reason);
        let is_imminent = matches!(
            unremovable,
            Some(UnremovableReason::NotUnneededLongEnough { until, .. }) if *until <= now + MATCH_TIMEOUT
        );
        let same = || (Outcome::Same, "as Tideline would have".to_owned());
        let (outcome, comparison) = match unremovable {
            _ if was_intended || is_imminent => same(),
            None | Some(UnremovableReason::TooManyRemovals) => same(),
            Some(reason) if overdue.is_some() || last.unneeded.iter().any(|(name, _)| name == node) => {
                (Outcome::Different, format!("which Tideline would remove later, as {}", overdue.unwrap_or(reason)))
            }
            Some(reason) => (Outcome::OnlyOther, format!("which Tideline would keep, as {reason}")),
        };
        let message = format!("the other autoscaler is removing node {node}, {comparison}");
        Observation { action: SCALE_DOWN, outcome, message }
    }
}

/// Records an intended action, and returns whether it is new or has changed in size.
fn record(actions: &mut BTreeMap<Name, IntendedAction>, name: &Name, units: u32, now: Time) -> bool {
    let new = IntendedAction { units: 0, first_seen: now, last_seen: now, reported_as_unmatched: false };
    let intended = actions.entry(name.clone()).or_insert(new);
    intended.last_seen = now;
    std::mem::replace(&mut intended.units, units) != units
}

/// Reports, once each, the intended actions that the other autoscaler has not matched in time.
fn report_unmatched(
    actions: &mut BTreeMap<Name, IntendedAction>,
    action: &'static str,
    verb: &str,
    now: Time,
) -> Vec<Observation> {
    let mut observations = Vec::new();
    for (name, intended) in actions {
        if !intended.reported_as_unmatched && now >= intended.first_seen + MATCH_TIMEOUT {
            intended.reported_as_unmatched = true;
            let age = span(now - intended.first_seen);
            let message = format!("the other autoscaler has not {verb} {name}, as Tideline would have {age} ago");
            observations.push(Observation { action, outcome: Outcome::OnlyTideline, message });
        }
    }
    observations
}

#[cfg(test)]
mod tests {
    use tideline_core::planner::{DryRunDecisions, GroupReport, NodeCounts, Purpose, Raise};

    use super::*;

    /// Each step is a second, the sizes of groups `a` and `b`, and the units that `a` would be raised by.
    fn outcomes(steps: &[(i64, [u32; 2], u32)]) -> Vec<Outcome> {
        let mut comparison = DryRunComparison::default();
        let step = |(second, sizes, units): &(i64, [u32; 2], u32)| {
            let group = |(name, target): (&str, u32)| GroupReport {
                name: name.into(),
                min: 0,
                max: 9,
                target,
                nodes: NodeCounts::default(),
                healthy: true,
                scaling_up: false,
                backoff: None,
                unneeded: 0,
            };
            let (from, to) = (sizes[0], sizes[0] + units);
            let raise = Raise {
                group: "a".into(),
                from,
                to,
                nodes: 1,
                pods: Vec::new(),
                purpose: Purpose::Pods,
                cost_per_hour: None,
            };
            let dry_run =
                DryRunDecisions { raises: Vec::from_iter((*units > 0).then_some(raise)), ..DryRunDecisions::default() };
            let groups = ["a", "b"].into_iter().zip(*sizes).map(group).collect();
            comparison.on_report(
                &Report { at: Time::from_seconds(*second), groups, dry_run, ..Report::default() },
                &Cluster::default(),
            )
        };
        steps.iter().flat_map(step).map(|observation| observation.outcome).collect()
    }

    #[test]
    fn each_raise_is_announced_once_and_compared_once() {
        use Outcome::{Different, Intended, OnlyOther, OnlyTideline, Same};
        let then = |sizes, units| {
            outcomes(&[(0, [1, 1], 2), (10, [1, 1], 2), (20, sizes, units), (70, sizes, units), (200, sizes, units)])
        };
        assert_eq!(then([3, 1], 0), [Intended, Same]);
        assert_eq!(then([4, 1], 0), [Intended, Different]);
        assert_eq!(then([1, 3], 0), [Intended, Different]);
        assert_eq!(then([1, 1], 2), [Intended, OnlyTideline]);
        assert_eq!(outcomes(&[(0, [1, 1], 0), (10, [1, 2], 0)]), [OnlyOther]);
    }
}
