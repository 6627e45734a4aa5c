//! Limits on a scenario as a whole. Each count in it has a limit of its own, but many of them together could still
//! exhaust the memory long after the run has begun.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use tideline_core::model::Kind;

use super::{Change, Manifest, ObjectId, Role, Scenario};

pub const MAX_GROUPS: usize = 10_000;
/// The limit on nodes at the start.
const MAX_NODES: u64 = 150_000;
/// The limit on pods at any one time. It is twice what Kubernetes supports.
const MAX_PODS: u64 = 300_000;
/// The limit on the timeline's changes, with every repetition of a step counted.
const MAX_CHANGES: u128 = 2_000_000;

pub fn check(scenario: &Scenario) -> Result<()> {
    let nodes_of = |group: &super::Group| {
        let lightest = group.template.machines.iter().map(|machine| machine.weight).min().unwrap_or(1);
        u64::from(group.size / lightest.max(1))
    };
    let nodes: u64 = scenario.groups.iter().map(nodes_of).sum();
    ensure!(nodes <= MAX_NODES, "its groups start with {nodes} nodes in all, above the limit of {MAX_NODES}");

    let changes = scenario.timeline.iter().map(|step| {
        let repeats =
            step.every.map_or(0, |every| scenario.duration.saturating_sub(step.at).as_millis() / every.as_millis());
        (1 + repeats) * step.changes.len() as u128
    });
    let changes: u128 = changes.sum();
    ensure!(
        changes <= MAX_CHANGES,
        "its timeline makes {changes} changes, above the limit of {MAX_CHANGES}; lengthen `every`, or shorten `duration`"
    );

    let pods = peak_pods(scenario, nodes);
    ensure!(pods <= MAX_PODS, "it asks for {pods} pods at once, above the limit of {MAX_PODS}");
    Ok(())
}

/// Counts as if no pod had to wait, and as if no step were repeated.
fn peak_pods(scenario: &Scenario, nodes: u64) -> u64 {
    let mut pods = Pods::default();
    scenario.workloads.iter().for_each(|manifest| pods.apply(manifest, Duration::ZERO, nodes));
    let mut peak = pods.total;
    let mut steps = Vec::from_iter(scenario.timeline.iter().filter(|step| step.at <= scenario.duration));
    steps.sort_by_key(|step| step.at);
    for step in steps {
        pods.finish_until(step.at);
        for change in &step.changes {
            match change {
                Change::Apply(manifest) => pods.apply(manifest, step.at, nodes),
                Change::Scale(id, replicas) => pods.set(id, u64::from(*replicas)),
                Change::Delete(id) => pods.set(id, 0),
                _ => {}
            }
        }
        peak = peak.max(pods.total);
    }
    peak
}

/// A running count of the pods that the scenario asks for.
#[derive(Default)]
struct Pods<'s> {
    by_object: BTreeMap<&'s ObjectId, u64>,
    total: u64,
    /// When each Job or bare pod with a run time completes.
    ends: BTreeSet<(Duration, &'s ObjectId)>,
}

impl<'s> Pods<'s> {
    fn apply(&mut self, manifest: &'s Manifest, at: Duration, nodes: u64) {
        let count = match manifest.role {
            Role::Workload(Kind::DaemonSet) => nodes,
            Role::Workload(_) => manifest.replicas().into(),
            Role::Pod => 1,
            Role::PriorityClass | Role::Plain(_) => return,
        };
        self.set(&manifest.id, count);
        if matches!(manifest.role, Role::Pod | Role::Workload(Kind::Job)) {
            self.ends.extend(manifest.timings.run_time.map(|run_time| (at + run_time, &manifest.id)));
        }
    }

    fn set(&mut self, id: &'s ObjectId, count: u64) {
        self.total += count;
        self.total -= self.by_object.insert(id, count).unwrap_or(0);
    }

    fn finish_until(&mut self, now: Duration) {
        while let Some(&(end, id)) = self.ends.first()
            && end <= now
        {
            self.ends.pop_first();
            self.set(id, 0);
        }
    }
}
