//! Measures what the cluster would cost with some [`Edits`], by playing it in the simulator under the real planner.

mod edits;
mod replay;
mod sample;
mod workloads;

use std::collections::BTreeMap;
use std::time::Duration;
use tideline_core::planner::TypeOffer;

use anyhow::{Result, ensure};
use serde::Serialize;
use tideline_cloudprovider::{CapacityType, NodeGroup};
use tideline_core::model::{HOURS_PER_MONTH, Key, Kind, Overlay, in_hours};
use tideline_core::text::some_of;
use tideline_input::capture::Capture;
use tideline_input::flags::Invocation;
use tideline_machines::InstanceType;
use tideline_simulator::{Group, Measurement, Role, Scenario, Setup};

pub use self::edits::{Edits, NewGroup, spot_toleration};
use self::sample::Sample;
pub use self::workloads::{Workload, Workloads};
use crate::inventory::Inventory;
use crate::prometheus::DemandHistory;

/// Scans take most of a run's time, so they are only as frequent as the demand needs. Pending pods still start one at
/// once. Among short jobs, a cost mode saves visibly less if it scans less often than this.
const SCAN_INTERVAL_FOR_A_SCENARIO: Duration = Duration::from_mins(1);
const SCAN_INTERVAL_HELD_FLAT: Duration = Duration::from_mins(5);
/// Under flat demand, only the end of a run is measured, when the nodes that can go have gone.
const SETTLED_TIME: Duration = Duration::from_hours(1);
/// A cost mode makes its last moves only once a pool has been steady for a day.
const TIME_HELD_FLAT: Duration = Duration::from_hours(36);
/// This is long enough for the nodes that a pod or a budget has kept to go.
const TIME_FOR_BLOCKERS: Duration = Duration::from_hours(4);

/// Where the demand that is played comes from.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Demand {
    /// The present moment is held flat.
    Flat,
    Prometheus,
    Scenario,
}

/// The cluster and its demand, ready to be played.
pub struct Model {
    pub demand: Demand,
    /// The whole cluster with its demand.
    pub scenario: Scenario,
    pub workloads: Workloads,
    /// What is played in its place, which is a part of it if it is large.
    sample: Sample,
    scan_interval: Duration,
    /// The whole cluster as it is now, held flat for a few hours.
    present: Scenario,
    invocation: Invocation,
    overlays: BTreeMap<Key, Overlay>,
}

/// What one run came to, scaled up to the whole cluster.
#[derive(Clone)]
pub struct Outcome {
    pub per_month: f64,
    pub nodes: f64,
    pub evictions_per_day: f64,
    /// The hourly cost over the measured time.
    pub costs: Vec<f64>,
    /// The figures of what was played, which are not scaled up.
    pub played: Measurement,
}

impl Model {
    pub fn of(
        inventory: &Inventory,
        given: Option<&Scenario>,
        history: Option<DemandHistory>,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let mut present = present_scenario(inventory, notes)?;
        present.duration = TIME_FOR_BLOCKERS;
        let (demand, scan_interval, mut scenario) = match (given, history) {
            (Some(given), _) => (Demand::Scenario, SCAN_INTERVAL_FOR_A_SCENARIO, given.clone()),
            (None, Some(history)) => {
                let history = history.most_typical(sample::max_days(present.groups.len()));
                (Demand::Prometheus, history.step / 2, replay::scenario(&present, &history, &inventory.controllers))
            }
            (None, None) => {
                (Demand::Flat, SCAN_INTERVAL_HELD_FLAT, Scenario { duration: TIME_HELD_FLAT, ..present.clone() })
            }
        };
        ensure!(
            scenario.duration >= Duration::from_mins(10),
            "the scenario is too short to measure; give it 10m or more"
        );
        for scenario in [&mut scenario, &mut present] {
            take_prices(scenario, inventory);
        }
        let workloads = Workloads::of(&scenario, inventory);
        let mut invocation = inventory.invocation.with_more_flags(&["--price-source=aws", "--dry-run=false"])?;
        invocation = invocation.without_flag("nodes")?;
        Ok(Self {
            sample: Sample::of(&scenario, &workloads, inventory, demand),
            overlays: inventory.cluster().overlays.clone(),
            demand,
            scan_interval,
            scenario,
            workloads,
            present,
            invocation,
        })
    }

    /// The share of the cluster that is played.
    pub fn sampled_share(&self) -> f64 {
        self.sample.share
    }

    /// Returns a new group in full, with all that it takes over from the one that it is like.
    pub fn group_for(&self, new: &NewGroup) -> Option<Group> {
        new.made_from(&self.scenario).ok()
    }

    /// Plays the demand with these edits.
    pub fn run(&self, edits: &Edits) -> Result<Outcome> {
        let Sample { scenario, share, weight } = &self.sample;
        self.play(&edits.applied_to(scenario, *share, &self.workloads)?, edits, self.demand == Demand::Flat, *weight)
    }

    /// Plays the whole cluster as it is now with these edits, until the nodes that can go have gone.
    pub fn run_the_present(&self, edits: &Edits) -> Result<Outcome> {
        self.play(&edits.applied_to(&self.present, 1.0, &self.workloads)?, edits, true, 1.0)
    }

    fn play(&self, scenario: &Scenario, edits: &Edits, is_flat: bool, weight: f64) -> Result<Outcome> {
        let scan_interval = if is_flat { SCAN_INTERVAL_HELD_FLAT } else { self.scan_interval };
        let flags = [edits.flags.clone(), vec![format!("--scan-interval={}s", scan_interval.as_secs())]].concat();
        let settings = &self.invocation.with_more_flags(&flags)?.settings;
        let setup = Setup { settings, profile: scenario.scheduler.profile.clone(), overlays: self.overlays.clone() };
        let from = if is_flat { scenario.duration - SETTLED_TIME } else { Duration::ZERO };
        let played = tideline_simulator::measure(scenario, setup, from);
        // Under flat demand, the evictions come once, and count as those of the first day.
        let days = if is_flat { 1.0 } else { in_hours(scenario.duration) / 24.0 };
        Ok(Outcome {
            per_month: weight * played.cost_per_hour() * HOURS_PER_MONTH,
            nodes: weight * played.nodes,
            evictions_per_day: weight * played.evictions as f64 / days,
            costs: played.costs.iter().map(|cost| weight * cost).collect(),
            played,
        })
    }
}

fn has_known_size_and_price(inventory: &Inventory, group: &NodeGroup) -> bool {
    let Inventory { capture, review, .. } = inventory;
    let machines = || inventory.machines.iter().filter(|machine| machine.group.as_deref() == Some(&group.name));
    if machines().any(|machine| machine.price_per_hour.is_none()) {
        return false;
    }
    // Elsewhere than on EC2 a group has one price, and its nodes show their size.
    if !inventory.is_on_ec2() && machines().any(|machine| machine.node.is_some()) {
        return true;
    }
    let Some(template) = group.template.as_ref().filter(|it| !it.machines.is_empty() && !it.zones.is_empty()) else {
        return false;
    };
    let has_own_price = capture.cloud.details.get(&group.name).is_some_and(|it| it.price_per_hour.is_some());
    has_own_price
        || template.machines.iter().all(|machine| {
            let offer = TypeOffer {
                instance_type: &machine.instance_type,
                capacity_type: CapacityType::OnDemand,
                zone: "",
                group: &group.name,
                template: Some(template),
            };
            review.planner.price_of_type(offer).is_some()
        })
}

/// A group that cannot be simulated or has no price keeps its nodes as they are, so that no pod can move there for free.
fn present_scenario(inventory: &Inventory, notes: &mut Vec<String>) -> Result<Scenario> {
    let capture = &inventory.capture;
    let (groups, left_out): (Vec<_>, Vec<_>) =
        capture.groups.iter().cloned().partition(|group| has_known_size_and_price(inventory, group));
    if !left_out.is_empty() {
        let names = some_of(left_out.iter().map(|group| inventory.short_name(&group.name)));
        notes.push(format!("the advice leaves out group {names}, as an instance type or its price is not known"));
    }
    let usable = Capture {
        at: capture.at,
        objects: capture.objects.clone(),
        groups,
        cloud: capture.cloud.clone(),
        scheduler: capture.scheduler.clone(),
        ..Capture::default()
    };
    Scenario::of_capture(&usable, inventory.invocation)
}

/// Gives the simulated cloud the list prices that the planner has here. The overlays come with each run instead.
fn take_prices(scenario: &mut Scenario, inventory: &Inventory) {
    scenario.workloads.retain(|manifest| manifest.role != Role::Plain(Kind::NodeOverlay));
    let in_use = inventory.capture.groups.iter().flat_map(|group| &group.template).flat_map(|it| &it.machines);
    let in_use = in_use.map(|machine| machine.instance_type.as_str());
    let mut types = Vec::from_iter(in_use);
    InstanceType::built_in_names().for_each(|name| types.push(name));
    for instance_type in types {
        let [on_demand, spot] = CapacityType::ALL.map(|kind| inventory.review.planner.list_price(instance_type, kind));
        scenario.prices.fill_in(instance_type, on_demand, spot);
    }
}
