//! Instances that enter and leave a warm pool.

use tideline_cloudprovider::{InstanceState, InterruptionCause};
use tideline_core::model::Name;
use tideline_core::planner::{Action, Outcome};

use super::fixture::*;
use super::scripted::Scripted;
use crate::world::World;

const INSTANCE: &str = "i-00000002";

/// Stops the second instance of group `a` and keeps it in the warm pool.
fn park(world: &mut World) {
    let group = world.cloud.groups.get_mut("a").unwrap();
    (group.servers[1].instance.state, group.spec.size) = (InstanceState::Parked, 1);
    world.kube.silence_node(&Name::new("a-2"));
}

fn start_again(world: &mut World) {
    let group = world.cloud.groups.get_mut("a").unwrap();
    (group.servers[1].instance.state, group.spec.size) = (InstanceState::Active, 2);
    world.kube.ready_node(&Name::new("a-2"), world.now());
}

#[test]
fn a_stop_from_before_an_instance_entered_service_does_not_drain_it() {
    for heard_after_the_start in [false, true] {
        let setup = group("a", "size: 2, max: 2").flags("--interruption-queue=q").with(big("web", 1));
        let mut run = setup.over(Scripted::observing());
        park(&mut run.sim.world);
        let stopped = run.wait("1m").sim.world.now();
        if !heard_after_the_start {
            run.sim.world.cloud.queue.send(INSTANCE, InterruptionCause::Stopping, stopped);
        }
        start_again(&mut run.wait("10s").scale("web", 2).sim.world);
        if heard_after_the_start {
            run.sim.world.cloud.queue.send(INSTANCE, InterruptionCause::Stopping, stopped);
        }
        assert_eq!((run.wait("20m").evicted().len(), run.pending(), run.node("a-2").unschedulable), (0, 0, false));
    }
}

#[test]
fn a_stop_of_an_instance_in_service_still_drains_it() {
    let mut run = group("a", "size: 2").flags("--interruption-queue=q").with(big("web", 2)).after("1m");
    let now = run.sim.world.now();
    run.sim.world.cloud.queue.send(INSTANCE, InterruptionCause::Stopping, now);
    assert_eq!(run.wait("10s").evicted().len(), 1);
}

#[test]
fn an_instance_that_is_reused_after_its_removal_is_an_ordinary_member_again() {
    let reusing = Scripted::new(|action, world| {
        let Action::Terminate { group, .. } = action else { return None };
        park(world);
        Some(Outcome::Terminated { group: group.clone(), result: Ok(()) })
    });
    let mut run = group("a", "size: 2, max: 2").with(big("web", 1)).over(reusing);
    run.until(|run| !run.removed().is_empty()).wait("75s").scale("web", 2);
    start_again(&mut run.sim.world);
    let (pending, counts) = (run.wait("3m").pending(), run.sim.report.nodes);
    assert_eq!((pending, counts.ready, counts.being_deleted, counts.unregistered), (0, 2, 0, 0));
    assert_eq!(run.scale("web", 1).wait("25m").removed(), ["a-2", "a-2"]);
}
