//! Tells an object's owner, and the operator, that the planner leaves the object out because it is too large or too
//! costly to simulate.

use tideline_core::model::{Cluster, HashSet, Key, Kind, Resource, Skip, Uid};
use tideline_core::planner::Report;
use tracing::warn;

use super::{EventType, Recorder, Subject};

const REASON: &str = "SetAside";
/// Any more are announced in later scans.
const MAX_NEW_PER_SCAN: usize = 20;

/// The objects that are set aside and have been named in the log.
#[derive(Default)]
pub(super) struct Announced(HashSet<Uid>);

impl Recorder {
    /// Logs each object once, and records a warning on it unless this is a dry run.
    pub fn announce_set_aside(&mut self, cluster: &Cluster, report: &Report, is_dry_run: bool) {
        let too_large = cluster.set_aside().map(|(kind, key, uid, excess)| (kind, key, uid, Skip::TooLarge(excess)));
        let over_budget =
            report.no_scale_ups.iter().filter(|no_scale_up| no_scale_up.skipped() == Some(&Skip::OverBudget));
        let over_budget =
            over_budget.flat_map(|no_scale_up| &no_scale_up.pods).filter(|pod| cluster.pod(pod.uid).is_some());
        let over_budget = over_budget.map(|pod| (Kind::Pod, &pod.key, pod.uid, Skip::OverBudget));
        let before = std::mem::take(&mut self.announced.0);
        let mut new = 0;
        for (kind, key, uid, skip) in too_large.chain(over_budget) {
            let is_new = !before.contains(&uid);
            if is_new && new == MAX_NEW_PER_SCAN {
                continue;
            }
            let message = message(kind, key, &skip);
            if is_new {
                new += 1;
                warn!("{message}");
            }
            self.announced.0.insert(uid);
            if !is_dry_run {
                let subject = Subject::Object { kind, key: key.clone(), uid };
                self.record(subject, EventType::Warning, REASON, &message, report.at);
            }
        }
    }
}

fn message(kind: Kind, key: &Key, skip: &Skip) -> String {
    let effect = match kind {
        Kind::Pod => "No node is added or drained for it",
        Kind::PodDisruptionBudget => "No pod of its namespace is evicted for a scale-down",
        Kind::DaemonSet => "New nodes may have less room than is planned",
        Kind::PersistentVolumeClaim => "It is taken to match no existing volume",
        Kind::PodGroup => "Its gang is taken to need all of its members",
        _ => "No room is found for it",
    };
    format!("{} {key} {skip}. {effect}; {}", Resource::of(kind).name, skip.fix())
}
