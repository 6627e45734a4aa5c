//! Runs the decoder and the planner without a controller, for this package's benchmarks. It is not part of the API.

use std::time::Duration;

use tideline_cloudprovider::NodeGroup;
use tideline_core::decode::{Decoded, decode};
use tideline_core::model::{Cluster, RESOURCES, Time};
use tideline_core::planner::settings::PlannerSettings;
use tideline_core::planner::{Action, Outcome, Planner, Report};

/// A cluster that a benchmark fills with objects, and the settings with which planners scan it.
pub struct Rig {
    settings: PlannerSettings,
    cluster: Cluster,
}

/// A planner, and the cloud and the clock that it sees.
pub struct Run {
    planner: Planner,
    groups: Vec<NodeGroup>,
    now: Time,
    unanswered: Vec<Action>,
}

/// What one scan found.
#[derive(Debug, Default)]
pub struct Findings {
    /// The number of pending pods for which no group can scale up.
    pub unhelped_pods: usize,
    pub unneeded_nodes: usize,
}

impl Rig {
    pub fn new(flags: &[&str]) -> anyhow::Result<Self> {
        let settings = tideline_input::flags::settings_from(flags)?.planner;
        Ok(Self { cluster: Cluster::new(settings.cluster_options()), settings })
    }

    /// Takes in one object as a watch would.
    pub fn watch(&mut self, kind: &str, json: &str) -> anyhow::Result<()> {
        read(kind, json)?.apply(&mut self.cluster);
        Ok(())
    }

    pub fn watch_deletion(&mut self, kind: &str, json: &str) -> anyhow::Result<()> {
        read(kind, json)?.deleted().apply(&mut self.cluster);
        Ok(())
    }

    /// Returns a new planner that has read these groups and has not yet scanned.
    pub fn start(&self, groups: Vec<NodeGroup>, unix_seconds: i64) -> Run {
        let mut planner = Planner::new(self.settings.clone(), 0);
        let now = Time::from_seconds(unix_seconds);
        let unanswered = planner.poll(&self.cluster, now, &mut |_| {}).actions;
        let mut run = Run { planner, groups, now, unanswered };
        self.resize(&mut run);
        run
    }

    /// Lets one scan interval pass, and scans.
    pub fn scan(&self, run: &mut Run) -> Findings {
        run.now = run.now + self.settings.scan_interval.max(Duration::from_secs(1));
        let plan = run.planner.poll(&self.cluster, run.now, &mut |_| {});
        run.unanswered.extend(plan.actions);
        run.unanswered.extend(run.planner.poll(&self.cluster, run.now, &mut |_| {}).actions);
        let Report { no_scale_ups, scale_down, .. } = plan.report.expect("a scan is due");
        Findings {
            unhelped_pods: no_scale_ups.iter().map(|info| info.pods.len()).sum(),
            unneeded_nodes: scale_down.unneeded.len(),
        }
    }

    /// Carries out the resizes that the last scan decided on, and returns the groups as they then are.
    pub fn resize<'r>(&self, run: &'r mut Run) -> &'r [NodeGroup] {
        while run.answer() {
            run.unanswered = run.planner.poll(&self.cluster, run.now, &mut |_| {}).actions;
        }
        &run.groups
    }
}

fn read(kind: &str, json: &str) -> anyhow::Result<Decoded> {
    let resource = RESOURCES.iter().find(|resource| resource.name == kind);
    let decoded = decode(resource.ok_or_else(|| anyhow::anyhow!("no kind {kind}"))?.kind, json.as_bytes())?;
    anyhow::ensure!(decoded.problem.is_none(), "{:?}", decoded.problem);
    Ok(decoded)
}

impl Run {
    /// Answers the calls to the cloud, and returns whether there were any.
    fn answer(&mut self) -> bool {
        let mut answered = false;
        for action in std::mem::take(&mut self.unanswered) {
            let outcome = match action {
                Action::ReadGroups(read) => {
                    let asked =
                        |group: &&NodeGroup| read.names.as_ref().is_none_or(|names| names.contains(&group.name));
                    let groups: Vec<_> = self.groups.iter().filter(asked).cloned().collect();
                    Outcome::GroupsRead(read, Ok(groups.into()))
                }
                Action::SetDesired { group, desired, .. } => {
                    for known in self.groups.iter_mut().filter(|known| known.name == group) {
                        known.desired = desired;
                    }
                    Outcome::DesiredSet { group, result: Ok(()) }
                }
                _ => continue,
            };
            self.planner.handle(outcome, self.now);
            answered = true;
        }
        answered
    }
}
