//! Plays a scenario for its bill alone, at the planner's prices, which include `--discount` and overlays.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tideline_core::model::{Name, Needs, Time, in_hours};

use crate::clock::START;
use crate::network::Faultless;
use crate::scenario::Scenario;
use crate::simulation::Simulation;
use crate::world::World;

/// The measured time is cut into this many intervals.
const INTERVALS: u32 = 168;
/// The pods are listed after every so many intervals. It is prime, so that the lists fall on different hours of the day.
const INTERVALS_PER_POD_LIST: u32 = 29;

/// Without a timeline, an autoscaler that has done nothing for this long is waiting for time to pass. It then skips its
/// scans for a share of the run, since each would repeat the same search.
const QUIET_TIME: Duration = Duration::from_mins(20);
const SKIPS_PER_RUN: u32 = 12;

/// The pods on each group's nodes at one moment, other than those that belong to their node.
pub type PodsByGroup = BTreeMap<Name, Vec<Arc<Needs>>>;

/// What a run cost, and how well it served its pods.
#[derive(Clone, Default)]
pub struct Measurement {
    /// The hourly cost in each of a number of equal intervals.
    pub costs: Vec<f64>,
    /// How many nodes the groups had, on average.
    pub nodes: f64,
    /// The evictions of the whole run, except those of DaemonSet pods.
    pub evictions: usize,
    /// For how many pods no group could add a node, on average.
    pub unplaceable_pods: f64,
    /// For what share of the time each group with a minimum size was at it.
    pub share_at_minimum: BTreeMap<Name, f64>,
    pub pods: Vec<PodsByGroup>,
}

impl Measurement {
    /// Plays the run to its end, and measures the part after `from`.
    pub(crate) fn of(mut simulation: Simulation<Faultless>, scenario: &Scenario, from: Duration) -> Self {
        let end = scenario.duration;
        let mut measurement = Self::default();
        let mut meter = Meter {
            skip: scenario.timeline.is_empty().then_some(end / SKIPS_PER_RUN),
            awake_since: START,
            ..Meter::default()
        };
        meter.run_until(&mut simulation, START + from);
        let interval = (end - from) / INTERVALS;
        for number in 0..INTERVALS {
            let (cost, unplaceable_pod_hours) =
                meter.run_until(&mut simulation, START + from + interval * (number + 1));
            let hours = in_hours(interval).max(f64::MIN_POSITIVE);
            measurement.costs.push(cost / hours);
            measurement.unplaceable_pods += unplaceable_pod_hours / hours / f64::from(INTERVALS);
            measurement.count_nodes(&simulation.world);
            if (INTERVALS - 1 - number).is_multiple_of(INTERVALS_PER_POD_LIST) {
                measurement.pods.push(pods_by_group(&simulation.world));
            }
        }
        let evictions = &simulation.world.kube.ledger.evictions;
        Self { evictions: evictions.iter().filter(|eviction| !eviction.daemon).count(), ..measurement }
    }

    pub fn cost_per_hour(&self) -> f64 {
        self.costs.iter().sum::<f64>() / self.costs.len() as f64
    }

    fn count_nodes(&mut self, world: &World) {
        for (name, group) in &world.cloud.groups {
            self.nodes += group.active().count() as f64 / f64::from(INTERVALS);
            if group.spec.min > 0 && group.spec.size <= group.spec.min {
                *self.share_at_minimum.entry(name.clone()).or_default() += 1.0 / f64::from(INTERVALS);
            }
        }
    }
}

/// The figures of the planner's last report, which are taken to hold until the next.
#[derive(Default)]
struct Meter {
    cost_per_hour: f64,
    unplaceable_pods: f64,
    /// For how long a quiet autoscaler skips its scans, if it may.
    skip: Option<Duration>,
    awake_since: Time,
}

impl Meter {
    /// Returns the cost, and the hours for which pods could not be placed.
    fn run_until(&mut self, simulation: &mut Simulation<Faultless>, end: Time) -> (f64, f64) {
        let (mut cost, mut unplaceable_pod_hours) = (0.0, 0.0);
        loop {
            let before = simulation.world.now();
            let goes_on = simulation.step(end);
            let hours = in_hours(simulation.world.now() - before);
            cost += self.cost_per_hour * hours;
            unplaceable_pod_hours += self.unplaceable_pods * hours;
            let report = &simulation.report;
            if let Some(spend) = &report.spend {
                self.cost_per_hour = spend.by_group.iter().sum();
            }
            self.unplaceable_pods = report.no_scale_ups.iter().map(|info| info.pods.len() as f64).sum();
            self.skip_if_quiet(simulation);
            if !goes_on {
                return (cost, unplaceable_pod_hours);
            }
        }
    }

    fn skip_if_quiet(&mut self, simulation: &mut Simulation<Faultless>) {
        let Some(skip) = self.skip else { return };
        let last_event = simulation.world.kube.ledger.entries.last().map_or(START, |entry| entry.at);
        let now = simulation.world.now();
        if now >= last_event.max(self.awake_since) + QUIET_TIME {
            self.awake_since = now + skip;
            simulation.hold_autoscaler_until(self.awake_since);
        }
    }
}

fn pods_by_group(world: &World) -> PodsByGroup {
    let cluster = &world.kube.model;
    let mut by_group = PodsByGroup::new();
    for (name, node) in world.kube.nodes.iter().filter(|(_, node)| !node.group.is_empty()) {
        let pods = world.kube.pods_on(name).into_iter().filter_map(|uid| cluster.pod(uid));
        let needs =
            pods.filter(|pod| !pod.belongs_to_node() && pod.deleted.is_none()).map(|pod| Arc::clone(&pod.needs));
        by_group.entry(node.group.clone()).or_default().extend(needs);
    }
    by_group
}
