//! `--dry-run`: what Tideline would have done, against what the autoscaler that does act is seen to do.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tideline_core::explain::span;
use tideline_core::model::{Cluster, Name, Time};
use tideline_core::planner::{PlannedRemoval, Report, UnremovableReason};
use tideline_core::text::some_of;

/// How long the other autoscaler is given to do the same. It scans every 10 s, and we read the groups as often.
const MATCH_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct DryRunComparison {
    /// By group, with a number of capacity units.
    raises: BTreeMap<Name, IntendedAction>,
    /// By node.
    removals: BTreeMap<Name, IntendedAction>,
    sizes: BTreeMap<Name, u32>,
    /// The nodes that were tainted for removal, or gone, at the last scan. `None` before the first.
    marked: Option<BTreeSet<Name>>,
    /// What kept each node at the scan before.
    kept: std::sync::Arc<tideline_core::planner::ScaleDownReport>,
}

struct IntendedAction {
    units: u32,
    first: Time,
    last: Time,
    /// It has been told as one that only Tideline had.
    reported_as_unmatched: bool,
}

#[derive(Debug, PartialEq)]
pub struct Observation {
    pub action: &'static str,
    pub outcome: Outcome,
    pub message: String,
}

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
        let mut observations = Vec::new();
        let mut remark = |action, (outcome, message)| observations.push(Observation { action, outcome, message });
        self.compare_sizes(report).into_iter().for_each(|it| remark(SCALE_UP, it));
        self.compare_marks(report, cluster).into_iter().for_each(|it| remark(SCALE_DOWN, it));
        for raise in &report.dry_run.raises {
            if wish(&mut self.raises, &raise.group, raise.to - raise.from, report.at) {
                let (group, purpose) = (&raise.group, raise.purpose.or_for(&raise.pods));
                let message = format!("would raise group {group} from {} to {} {purpose}", raise.from, raise.to);
                remark(SCALE_UP, (Outcome::Intended, message));
            }
        }
        for PlannedRemoval { node, reason, .. } in
            report.dry_run.removals.iter().filter(|it| wish(&mut self.removals, &it.node, 1, report.at))
        {
            remark(SCALE_DOWN, (Outcome::Intended, format!("would remove node {node}, as {reason}")));
        }
        for (action, what_happened, intended) in
            [(SCALE_UP, "raised group", &mut self.raises), (SCALE_DOWN, "removed node", &mut self.removals)]
        {
            for (name, wish) in intended
                .iter_mut()
                .filter(|(_, wish)| !wish.reported_as_unmatched && report.at >= wish.first + MATCH_TIMEOUT)
            {
                wish.reported_as_unmatched = true;
                let message = format!(
                    "the other autoscaler has not {what_happened} {name}, as Tideline would have {} ago",
                    span(report.at - wish.first)
                );
                remark(action, (Outcome::OnlyTideline, message));
            }
            // A consolidation comes up again only once it has stayed worthwhile for another while.
            intended.retain(|_, wish| {
                report.at < wish.last + if action == SCALE_UP { MATCH_TIMEOUT } else { 10 * MATCH_TIMEOUT }
            });
        }
        self.kept = report.scale_down.clone();
        observations
    }

    fn compare_sizes(&mut self, report: &Report) -> Vec<(Outcome, String)> {
        let before =
            std::mem::replace(&mut self.sizes, report.groups.iter().map(|it| (it.name.clone(), it.target)).collect());
        let grown =
            report.groups.iter().filter_map(|it| Some((it, *before.get(&it.name).filter(|from| **from < it.target)?)));
        let (mut observations, mut passed_over) = (Vec::new(), false);
        for (group, from) in grown {
            let what_happened =
                format!("the other autoscaler raised group {} from {from} to {}", group.name, group.target);
            observations.push(match self.raises.remove(&group.name) {
                Some(wish) if from + wish.units == group.target => {
                    (Outcome::Same, format!("{what_happened}, as Tideline would have"))
                }
                Some(wish) => (
                    Outcome::Different,
                    format!("{what_happened}, where Tideline would have gone to {}", from + wish.units),
                ),
                None if self.raises.is_empty() => {
                    (Outcome::OnlyOther, format!("{what_happened}, which Tideline would not have"))
                }
                None => {
                    passed_over = true;
                    (
                        Outcome::Different,
                        format!("{what_happened}, where Tideline would have raised {}", some_of(self.raises.keys())),
                    )
                }
            });
        }
        // Those that the other's nodes have met are settled.
        self.raises.retain(|group, _| !passed_over || report.dry_run.raises.iter().any(|raise| raise.group == *group));
        observations
    }

    fn compare_marks(&mut self, report: &Report, cluster: &Cluster) -> Vec<(Outcome, String)> {
        // An empty node can be tainted and gone between two scans.
        let gone = self.removals.keys().filter(|node| cluster.node(node).is_none());
        let tainted = cluster.nodes().filter(|(_, node)| node.is_marked_for_removal()).map(|(_, node)| &node.name);
        let marked: BTreeSet<_> = tainted.chain(gone).cloned().collect();
        let Some(before) = self.marked.replace(marked.clone()) else { return Vec::new() };
        let compare = |node: &Name| {
            let what_happened = format!("the other autoscaler is removing node {node}");
            let unremovable = self.kept.kept.iter().find(|(name, _)| name == node).map(|(_, unremovable)| unremovable);
            let overdue = self.kept.overdue.iter().find(|(name, ..)| name == node).map(|(.., unremovable)| unremovable);
            let is_imminent = matches!(unremovable, Some(UnremovableReason::NotUnneededLongEnough { until, .. }) if *until <= report.at + MATCH_TIMEOUT);
            match unremovable {
                _ if self.removals.remove(node).is_some() || is_imminent => {
                    (Outcome::Same, format!("{what_happened}, as Tideline would have"))
                }
                None | Some(UnremovableReason::TooManyRemovals) => {
                    (Outcome::Same, format!("{what_happened}, as Tideline would have"))
                }
                Some(unremovable) if overdue.is_some() || self.kept.unneeded.iter().any(|(name, _)| name == node) => {
                    let unremovable = overdue.unwrap_or(unremovable);
                    (
                        Outcome::Different,
                        format!("{what_happened}, which Tideline would remove later, as {unremovable}"),
                    )
                }
                Some(unremovable) => {
                    (Outcome::OnlyOther, format!("{what_happened}, which Tideline would keep, as {unremovable}"))
                }
            }
        };
        marked.difference(&before).map(compare).collect()
    }
}

/// Returns whether it is news.
fn wish(intended: &mut BTreeMap<Name, IntendedAction>, name: &Name, units: u32, now: Time) -> bool {
    let wish = intended.entry(name.clone()).or_insert(IntendedAction {
        units: 0,
        first: now,
        last: now,
        reported_as_unmatched: false,
    });
    wish.last = now;
    std::mem::replace(&mut wish.units, units) != units
}

#[cfg(test)]
mod tests {
    use tideline_core::planner::{DryRunDecisions, GroupReport, NodeCounts, Purpose, Raise};

    use super::*;

    /// Each step is a second, the sizes of groups `a` and `b`, and the units that `a` would be raised by.
    fn outcomes(steps: &[(i64, [u32; 2], u32)]) -> Vec<Outcome> {
        let mut dry_run = DryRunComparison::default();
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
            dry_run.on_report(
                &Report { at: Time::from_seconds(*second), groups, dry_run, ..Report::default() },
                &Cluster::default(),
            )
        };
        steps.iter().flat_map(step).map(|remark| remark.outcome).collect()
    }

    #[test]
    fn each_raise_is_told_once_and_compared_once() {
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
