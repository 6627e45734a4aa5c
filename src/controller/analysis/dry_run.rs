//! `--dry-run`: compares what Tideline would have done with what the autoscaler that is in charge is seen to do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tideline_core::explain::span;
use tideline_core::model::{Cluster, Name, Time};
use tideline_core::planner::{PlannedRemoval, Report, ScaleDownReport, UnremovableReason};
use tideline_core::text::some_of;

use super::tally::{Finding, Tally, Trial};
pub use super::tally::{SCALE_DOWN, SCALE_UP};

/// How long the other autoscaler is given to do the same. It scans every 10 s, and we read the groups as often.
const MATCH_TIMEOUT: Duration = Duration::from_secs(60);
/// While Tideline would raise a group, the sizes that a scan sees are at most this old.
const GROUP_READ_AGE: Duration = Duration::from_secs(10);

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
    first_scan: Option<Time>,
    last_scan: Time,
    /// The decisions that are settled. An intended action is not, since the other autoscaler may yet follow it.
    tally: Tally,
}

/// Something that Tideline would have done, and that the other autoscaler has not done yet.
struct IntendedAction {
    /// The capacity units of a scale-up, or 1 for a removal.
    units: u32,
    /// The most units that any scan wanted. A real run would have added them, even if a later scan wants fewer.
    most_units: u32,
    /// What the log said of it, as in "would remove node a, as empty".
    description: String,
    first_seen: Time,
    last_seen: Time,
    reported_as_unmatched: bool,
}

impl IntendedAction {
    /// Returns the finding once the other autoscaler has done the same. At `not_yet_at` it certainly had not.
    fn matched(&self, not_yet_at: Time) -> Finding {
        let lead = not_yet_at - self.first_seen;
        if lead.as_secs() > 0 { Finding::Sooner(lead) } else { Finding::Agreed }
    }

    fn count_as_unmatched(&self, action: &'static str, tally: &mut Tally) {
        let finding = if self.reported_as_unmatched { Finding::OnlyTideline } else { Finding::Undecided };
        tally.add(action, finding, &format!("only Tideline {}", self.description), self.first_seen);
    }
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

impl DryRunComparison {
    pub fn on_report(&mut self, report: &Report, cluster: &Cluster) -> Vec<Observation> {
        let mut observations = self.compare_scale_ups(report);
        observations.extend(self.compare_removals(report, cluster));
        observations.extend(self.record_intentions(report));
        let raised = |group: &str| format!("raised group {}", report.group_names.short(group));
        let removed = |node: &str| format!("removed node {node}");
        observations.extend(report_unmatched(&mut self.raises, SCALE_UP, raised, report.at));
        observations.extend(report_unmatched(&mut self.removals, SCALE_DOWN, removed, report.at));
        expire(&mut self.raises, SCALE_UP, report.at - MATCH_TIMEOUT, &mut self.tally);
        // A consolidation comes up again only once it has stayed worthwhile for another while.
        expire(&mut self.removals, SCALE_DOWN, report.at - 10 * MATCH_TIMEOUT, &mut self.tally);
        self.last_scale_down = report.scale_down.clone();
        self.first_scan.get_or_insert(report.at);
        self.last_scan = report.at;
        observations
    }

    /// The tally and the verdict, if the dry run ended now.
    pub fn trial(&self) -> Trial {
        let mut tally = self.tally.clone();
        for (action, actions) in [(SCALE_UP, &self.raises), (SCALE_DOWN, &self.removals)] {
            actions.values().for_each(|intended| intended.count_as_unmatched(action, &mut tally));
        }
        tally.into_trial(self.last_scan - self.first_scan.unwrap_or(self.last_scan))
    }

    /// Records what this scan would have done, and announces what is new.
    fn record_intentions(&mut self, report: &Report) -> Vec<Observation> {
        let mut observations = Vec::new();
        for raise in &report.dry_run.raises {
            let purpose = raise.purpose.or_for(&raise.pods);
            let group = report.group_names.short(&raise.group);
            let message = format!("would raise group {group} from {} to {} {purpose}", raise.from, raise.to);
            if record(&mut self.raises, &raise.group, raise.to - raise.from, &message, report.at) {
                observations.push(Observation { action: SCALE_UP, outcome: Outcome::Intended, message });
            }
        }
        for PlannedRemoval { node, reason, .. } in &report.dry_run.removals {
            let message = format!("would remove node {node}, as {reason}");
            if record(&mut self.removals, node, 1, &message, report.at) {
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
            let (finding, comparison) = match self.raises.remove(&group.name) {
                Some(intended) if [intended.units, intended.most_units].contains(&(group.target - from)) => {
                    (intended.matched(self.last_scan - GROUP_READ_AGE), "as Tideline would have".into())
                }
                Some(intended) => {
                    (Finding::OtherChoice, format!("where Tideline would have gone to {}", from + intended.units))
                }
                None if self.raises.is_empty() => (Finding::OnlyOther, "which Tideline would not have".into()),
                None => {
                    chose_another_group = true;
                    let intended = some_of(self.raises.keys().map(|group| report.group_names.short(group)));
                    (Finding::OtherChoice, format!("where Tideline would have raised {intended}"))
                }
            };
            let message = format!(
                "the other autoscaler raised group {} from {from} to {}, {comparison}",
                report.group_names.short(&group.name),
                group.target
            );
            observations.push(self.settle(SCALE_UP, finding, message, report.at));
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
        let last = &self.last_scale_down;
        let unremovable = last.kept.iter().find(|(name, _)| name == node).map(|(_, reason)| reason);
        let overdue = last.overdue.iter().find(|(name, ..)| name == node).map(|(.., reason)| reason);
        let same = |finding| (finding, "as Tideline would have".to_owned());
        let (finding, comparison) = match (self.removals.remove(node), unremovable) {
            (Some(intended), _) => same(intended.matched(self.last_scan)),
            (None, Some(UnremovableReason::TooManyRemovals)) => same(Finding::Agreed),
            (None, Some(UnremovableReason::NotUnneededLongEnough { until, .. })) if *until <= now + MATCH_TIMEOUT => {
                same(Finding::Agreed)
            }
            (None, Some(reason)) if overdue.is_some() || last.unneeded.iter().any(|(name, _)| name == node) => {
                (Finding::Later, format!("which Tideline would remove later, as {}", overdue.unwrap_or(reason)))
            }
            (None, Some(reason)) => (Finding::OnlyOther, format!("which Tideline would keep, as {reason}")),
            // Scale-down is turned off or halted, so the last scan gave no reason for any node.
            (None, None) => (Finding::OnlyOther, "which Tideline did not consider removing".into()),
        };
        self.settle(SCALE_DOWN, finding, format!("the other autoscaler is removing node {node}, {comparison}"), now)
    }

    /// Counts something that the other autoscaler has done, and returns it for the log and the metrics.
    fn settle(&mut self, action: &'static str, finding: Finding, message: String, now: Time) -> Observation {
        self.tally.add(action, finding, &message, now);
        let outcome = match finding {
            Finding::Agreed | Finding::Sooner(_) => Outcome::Same,
            Finding::Later | Finding::OtherChoice => Outcome::Different,
            Finding::OnlyOther => Outcome::OnlyOther,
            Finding::OnlyTideline => Outcome::OnlyTideline,
            Finding::Undecided => Outcome::Intended,
        };
        Observation { action, outcome, message }
    }
}

/// Records an intended action, and returns whether it is new or has changed in size.
fn record(actions: &mut BTreeMap<Name, IntendedAction>, name: &Name, units: u32, description: &str, now: Time) -> bool {
    let intended = actions.entry(name.clone()).or_insert_with(|| IntendedAction {
        units: 0,
        most_units: 0,
        description: String::new(),
        first_seen: now,
        last_seen: now,
        reported_as_unmatched: false,
    });
    intended.last_seen = now;
    intended.most_units = intended.most_units.max(units);
    description.clone_into(&mut intended.description);
    std::mem::replace(&mut intended.units, units) != units
}

/// Moves to the tally the intended actions that no scan has repeated after `cutoff`.
fn expire(actions: &mut BTreeMap<Name, IntendedAction>, action: &'static str, cutoff: Time, tally: &mut Tally) {
    for (_, intended) in actions.extract_if(.., |_, intended| intended.last_seen <= cutoff) {
        intended.count_as_unmatched(action, tally);
    }
}

/// Reports, once each, the intended actions that the other autoscaler has not matched in time.
fn report_unmatched(
    actions: &mut BTreeMap<Name, IntendedAction>,
    action: &'static str,
    describe: impl Fn(&str) -> String,
    now: Time,
) -> Vec<Observation> {
    let mut observations = Vec::new();
    for (name, intended) in actions {
        if !intended.reported_as_unmatched && now >= intended.first_seen + MATCH_TIMEOUT {
            intended.reported_as_unmatched = true;
            let age = span(now - intended.first_seen);
            let message = format!("the other autoscaler has not {}, as Tideline would have {age} ago", describe(name));
            observations.push(Observation { action, outcome: Outcome::OnlyTideline, message });
        }
    }
    observations
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tideline_core::decode::fixtures::{cluster_of, manifest};
    use tideline_core::model::keys::TO_BE_DELETED_TAINT;
    use tideline_core::planner::{DryRunDecisions, GroupReport, NodeCounts, Purpose, Raise, RemovalReason};

    use super::*;
    use crate::controller::analysis::tally::Counts;

    /// Each step is a second, the sizes of groups `a` and `b`, and the units that `a` would be raised by.
    fn follow_raises(steps: &[(i64, [u32; 2], u32)]) -> (Vec<Outcome>, Trial) {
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
                spot_risk: None,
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
        let outcomes = steps.iter().flat_map(step).map(|observation| observation.outcome).collect();
        (outcomes, comparison.trial())
    }

    fn outcomes(steps: &[(i64, [u32; 2], u32)]) -> Vec<Outcome> {
        follow_raises(steps).0
    }

    /// The counts that are not zero.
    fn nonzero(counts: &Counts) -> Value {
        let mut fields = json!(counts);
        fields.as_object_mut().unwrap().retain(|_, count| *count != 0);
        fields
    }

    /// The counts after a scan at each of these seconds. The other autoscaler taints node `a` at second 100.
    fn removal_counts(seconds: &[i64], is_intended: bool, kept: Option<UnremovableReason>) -> Value {
        let mut comparison = DryRunComparison::default();
        let is_unneeded = matches!(kept, Some(UnremovableReason::NotUnneededLongEnough { .. }));
        let scale_down = Arc::new(ScaleDownReport {
            unneeded: Vec::from_iter(is_unneeded.then(|| ("a".into(), Time::default()))),
            kept: Vec::from_iter(kept.map(|reason| ("a".into(), reason))),
            ..ScaleDownReport::default()
        });
        for &second in seconds {
            let is_tainted = second >= 100;
            let taints =
                Vec::from_iter(is_tainted.then(|| json!({"key": TO_BE_DELETED_TAINT, "effect": "NoSchedule"})));
            let cluster = cluster_of([&manifest("Node", "a", json!({"spec": {"taints": taints}}))]);
            let removal = PlannedRemoval {
                node: "a".into(),
                group: "a".into(),
                reason: RemovalReason::Empty,
                evictions: 0,
                saving_per_hour: None,
                waits_for: None,
            };
            let removals = Vec::from_iter((is_intended && !is_tainted).then_some(removal));
            let dry_run = DryRunDecisions { removals, ..DryRunDecisions::default() };
            let at = Time::from_seconds(second);
            comparison
                .on_report(&Report { at, scale_down: scale_down.clone(), dry_run, ..Report::default() }, &cluster);
        }
        nonzero(&comparison.trial().tally.removals)
    }

    #[test]
    fn a_raise_is_in_one_count_even_if_the_other_autoscaler_follows_late() {
        let counts = |steps: &[_]| nonzero(&follow_raises(steps).1.tally.scale_ups);
        let waiting = |second| (second, [1, 1], 2);
        assert_eq!(counts(&[waiting(0), waiting(50)]), json!({"undecided": 1}));
        assert_eq!(counts(&[waiting(0), waiting(10), (20, [3, 1], 0)]), json!({"agreed": 1}));
        assert_eq!(counts(&[waiting(0), (10, [1, 1], 1), (20, [3, 1], 0)]), json!({"agreed": 1}));
        assert_eq!(counts(&[waiting(0), waiting(70)]), json!({"onlyTideline": 1}));
        assert_eq!(
            counts(&[waiting(0), waiting(70), (80, [3, 1], 0), (900, [3, 1], 0)]),
            json!({"sooner": 1, "totalLeadSeconds": 60, "longestLeadSeconds": 60})
        );
        assert_eq!(counts(&[waiting(0), waiting(70), (80, [1, 2], 0), (900, [1, 2], 0)]), json!({"otherChoice": 1}));
        assert_eq!(
            counts(&[waiting(0), (70, [1, 1], 0), (80, [3, 1], 0)]),
            json!({"onlyTideline": 1, "onlyOther": 1}),
            "an intention that has lapsed is not matched"
        );
    }

    #[test]
    fn a_removal_is_in_one_count_and_is_no_agreement_unless_tideline_wanted_it() {
        let unneeded_until =
            |second| Some(UnremovableReason::NotUnneededLongEnough { until: Time::from_seconds(second), ready: true });
        assert_eq!(removal_counts(&[0, 90], true, None), json!({"onlyTideline": 1}));
        assert_eq!(removal_counts(&[90, 100, 110], true, None), json!({"agreed": 1}));
        assert_eq!(
            removal_counts(&[0, 90, 100, 900], true, None),
            json!({"sooner": 1, "totalLeadSeconds": 90, "longestLeadSeconds": 90})
        );
        for (kept, count) in [
            (unneeded_until(130), "agreed"),
            (unneeded_until(400), "later"),
            (Some(UnremovableReason::Annotated), "onlyOther"),
            (None, "onlyOther"),
        ] {
            assert_eq!(removal_counts(&[90, 100, 110], false, kept), json!({count: 1}));
        }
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
