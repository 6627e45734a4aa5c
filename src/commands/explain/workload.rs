//! `tideline explain deployment/NAME`, `statefulset/NAME` and `job/NAME`.

use std::fmt::{self, Formatter};

use anyhow::Result;
use tideline_core::explain::{AlikePods, KeptNodes, WorkloadExplanation};
use tideline_core::text::counted;
use tideline_input::capture::{Capture, Review};
use tideline_input::flags::WorkloadKind;
use tideline_output::wrap::hanging;

use super::{Explanation, Wanted, layout, pod, replicas};

/// The most sets of pending pods, and the most reasons for keeping nodes, that the short text has.
const MAX_SHOWN: usize = 3;

/// Explains why a workload's pods are pending or missing, and which nodes the others keep.
pub fn workload(review: &Review, capture: &Capture, kind: WorkloadKind, wanted: Wanted) -> Result<WorkloadExplanation> {
    let workloads = replicas::workloads(kind, capture, &review.cluster);
    let key = wanted.find(workloads.keys(), &kind.to_string(), &kind.to_string())?;
    let inquiry = review.planner.inquire(&review.cluster, review.report.at);
    Ok(review.explainer().explain_workload(&inquiry, replicas::combine(kind, key, &workloads[key])))
}

impl Explanation for WorkloadExplanation {
    fn write_text(&self, f: &mut Formatter<'_>, shows_all: bool) -> fmt::Result {
        layout::verdict(f, &self.verdict)?;
        let limit = if shows_all { usize::MAX } else { MAX_SHOWN };
        for set in self.pending.iter().take(limit) {
            write_pending(f, set, self.pending.len() == 1, shows_all)?;
        }
        if let Some(rest) = self.pending.get(limit..).filter(|rest| !rest.is_empty()) {
            let count: usize = rest.iter().map(|set| set.pods.len()).sum();
            layout::section(f, &format!("Pending for other reasons: {}.", counted(count, "pod")))?;
        }
        if let Some(missing) = &self.not_created {
            layout::section(f, &format!("No node would help {} not yet created:", counted(missing.count, "pod")))?;
            layout::item(f, &missing.message, &missing.fix)?;
        }

        // Somebody who asks about a workload that lacks pods is not after its nodes.
        let lacks_pods = !self.pending.is_empty() || self.not_created.is_some();
        if self.keeps.is_empty() && !lacks_pods && self.scheduled > 0 {
            layout::section(f, "None of its pods is known to keep a node from being removed.")?;
        } else if !self.keeps.is_empty() && (shows_all || !lacks_pods) {
            layout::section(f, "Its pods keep nodes from being removed:")?;
            self.keeps.iter().take(limit).try_for_each(|kept| write_kept(f, kept, shows_all))?;
        } else if !self.keeps.is_empty() {
            layout::section(
                f,
                &format!("It also keeps {} from being removed.", counted(self.kept_node_count(), "node")),
            )?;
        }
        if shows_all || !leaves_something_out(self) {
            return Ok(());
        }
        layout::more_with_all(f, "every pod, group and node")
    }
}

fn leaves_something_out(workload: &WorkloadExplanation) -> bool {
    let WorkloadExplanation { pending, not_created, keeps, .. } = workload;
    let sets = pending.len() + usize::from(not_created.is_some()) + keeps.len();
    sets > 1
        || pending.iter().any(|set| set.pods.len() > 1 || !set.example.others.is_empty())
        || keeps.iter().any(|kept| kept.nodes.len() > 1)
}

/// The verdict has already given the outlook of a set that `is_alone`.
fn write_pending(f: &mut Formatter<'_>, set: &AlikePods, is_alone: bool, shows_all: bool) -> fmt::Result {
    const LABEL: &str = "Pending: ";
    let pods = hanging(LABEL, &layout::names(&set.pods, LABEL.len(), shows_all));
    if !is_alone {
        layout::section(f, &format!("For {}, {}.", counted(set.pods.len(), "pod"), set.outlook))?;
        writeln!(f, "{pods}")?;
    }
    if shows_all {
        pod::write_every_obstacle(f, &set.example)?;
    } else {
        pod::write_nearest_fix(f, &set.example)?;
        if is_alone {
            pod::write_other_groups(f, &set.example)?;
        }
    }
    if is_alone { writeln!(f, "\n{pods}") } else { Ok(()) }
}

fn write_kept(f: &mut Formatter<'_>, kept: &KeptNodes, shows_all: bool) -> fmt::Result {
    const LABEL: &str = "  Nodes: ";
    layout::item(f, &kept.reason, &kept.fix)?;
    writeln!(f, "{}", hanging(LABEL, &layout::names(&kept.nodes, LABEL.len(), shows_all)))?;
    let which = match kept.kept_anyway.len() {
        0 => return Ok(()),
        count if count < kept.nodes.len() => format!("{count} of them"),
        1 => "It".into(),
        _ => "They".into(),
    };
    writeln!(f, "{}", hanging("  ", &format!("{which} would also stay for other reasons.")))
}
