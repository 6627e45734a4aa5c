//! What a run asks of reservations, the signal, the forecast and Spot risk.

use std::time::Duration;

use serde_json::json;
use tideline_core::model::random::Random;
use tideline_core::model::{Name, Time};

use super::faulty_network::FaultyNetwork;
use super::random_cluster::SIGNAL;
use crate::START;
use crate::scenario::Change;
use crate::simulation::Simulation;
use crate::tests::fixture::Run;

/// The forecast expects a rise of this many cores in the quarter of an hour that follows the fault phase.
const RISE_CORES: usize = 2;
/// That rise takes no more nodes than this.
pub const FORECAST_PODS: usize = 4;
/// After the fault phase, the forecast may hold room for this long, and the signal for less.
pub const ROOM_LINGERS: Duration = Duration::from_mins(15);

/// Starts the autoscaler with the saved state of a forecast that has proved itself, as learning would take days.
pub fn teach_the_forecast(sim: &mut Simulation<FaultyNetwork>) {
    const SLOTS_IN_A_DAY: usize = 96;
    let mut peaks = vec![10 * RISE_CORES; SLOTS_IN_A_DAY + 1];
    (peaks[0], peaks[SLOTS_IN_A_DAY]) = (0, 0);
    let daily = json!({"own": 0, "ofNoChange": 100, "weight": 100, "slots": 100});
    let series = json!({"slot": START.seconds() / 900, "peaks": peaks, "daily": daily});
    let state = json!({"version": 1, "savedAt": START, "forecast": {"series": series}});
    sim.saved_state = Some((state.to_string(), START));
}

/// Changes the signal, writes a reservation, or has AWS recommend a rebalance.
pub fn ask_for_room(run: &mut Run<FaultyNetwork>, workload: &str, random: &Random) {
    let Simulation { world, network, .. } = &mut run.sim;
    let (now, checker) = (world.now(), &mut network.checker);
    let group: Name = random.pick(&Vec::from_iter(world.cloud.groups.keys().cloned()));
    let (cores, replicas) = (random.pick(&[4, 10, 20]), random.pick(&[2, 6]));
    let room = match random.below(5) {
        0 | 1 => {
            checker.scale_ups.wanted_cores = checker.scale_ups.wanted_cores.max(cores);
            let value = random.pick(&[Some(cores as f64), Some(cores as f64), None, Some(f64::NAN), Some(1e9)]);
            return run.change(Change::Signal(SIGNAL.into(), value)).sim.network.note(
                now,
                "changes of the signal",
                &value,
            );
        }
        2 if checker.features.queue => {
            return run.change(Change::Rebalance(group, 1)).sim.network.note(now, "rebalances recommended", &());
        }
        3 => {
            checker.scale_ups.wanted_cores = checker.scale_ups.wanted_cores.max(cores);
            format!("reserve: capacity\ncpu: {cores}\ngroup: {group}")
        }
        _ => {
            checker.scale_ups.reserved_pods = checker.scale_ups.reserved_pods.max(replicas);
            format!("reserve: deployment/{workload}\nnamespace: default\nreplicas: {replicas}")
        }
    };
    let text = format!("{room}\nuntil: {}", Time::from_seconds(now.seconds() + random.pick(&[60, 300])));
    checker.operator.reserve(text.clone());
    let config_map = checker.operator.config_map();
    run.apply(config_map).sim.network.note(now, "reservations", &text);
}
