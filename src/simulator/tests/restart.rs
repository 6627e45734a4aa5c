//! What a successor takes over.

use super::fixture::*;
use crate::model::keys;
use crate::simulator::network::{Crash, Network};

/// Faultless, but the planner's memory is saved.
struct Restartable;

impl Network for Restartable {}

fn restart(run: &mut Run<Restartable>, remembers: bool) -> &mut Run<Restartable> {
    run.sim.crash(Crash { downtime: time("15s"), remembers });
    run.wait("15s")
}

#[test]
fn nodes_that_are_booting_are_not_bought_again_even_with_no_memory() {
    let mut run = group("a", "bootTime: 5m").with(big("web", 3)).over(Restartable);
    restart(run.wait("1m"), false).wait("6m");
    assert_eq!((run.launched(), run.pending()), (3, 0));
}

#[test]
fn pods_that_fit_fewer_nodes_as_queued_get_those_and_a_successor_agrees() {
    let mut setup = group("a", "bootTime: 5m, max: 20");
    for pair in 0..4 {
        setup = setup.with(small(&format!("w{pair}-cpu"), 1).requests(&format!("cpu: {}m, memory: 3Gi", 1900 + pair)));
        setup = setup.with(small(&format!("w{pair}-ram"), 2).requests(&format!("cpu: {}m, memory: 6Gi", 900 + pair)));
    }
    let mut run = setup.over(Restartable);
    assert_eq!(run.wait("1m").raises(), ["a 0>4"], "largest first takes six");
    restart(&mut run, false).wait("1m");
    assert_eq!(run.launched(), 4);
}

#[test]
fn idle_timers_carry_on_from_memory_or_from_a_recent_soft_taint() {
    let minute = |remembers, flags| {
        let mut run = group("a", "size: 1").flags(flags).over(Restartable);
        restart(run.wait("6m"), remembers).until(|run| run.sizes() == [0]).elapsed().as_secs() / 60
    };
    assert_eq!(minute(true, ""), 10);
    assert_eq!(minute(false, ""), 16);
    assert_eq!(minute(false, "--node-deletion-candidate-ttl=1h"), 10);
    assert_eq!(minute(false, "--node-deletion-candidate-ttl=1m"), 16);
}

#[test]
fn learned_sizes_and_pauses_are_remembered() {
    let setup = group("a", "real: {allocatable: {cpu: 3}}").group("b", "outages: [{}]");
    let mut run = setup.flags("--initial-node-group-backoff-duration=2h").with(big("web", 1)).over(Restartable);
    assert_eq!(run.wait("30m").raises().len(), 2);
    assert_eq!(restart(&mut run, true).wait("30m").raises().len(), 2);
}

#[test]
fn a_removal_that_was_cut_off_is_undone() {
    let mut run = group("a", "size: 2").with(small("web", 2)).over(Restartable);
    run.until(|run| !run.tainted(keys::HARD_TAINT).is_empty());
    restart(&mut run, false).wait("30s");
    assert_eq!((run.tainted(keys::HARD_TAINT).len(), run.tainted(keys::UNSCHEDULABLE_TAINT).len()), (0, 0));
    assert_eq!(run.wait("15m").sizes(), [1]);
}

#[test]
fn a_taint_and_cordon_left_by_cluster_autoscaler_are_lifted_at_start() {
    let mut run = group("a", "size: 1").with(big("web", 1)).over(Restartable);
    run.sim.world.advance();
    run.patch_node(
        "a-1",
        &format!("spec: {{unschedulable: true, taints: [{{key: {}, effect: NoSchedule}}]}}", keys::HARD_TAINT),
    );
    assert!(run.wait("5s").node("a-1").taints.is_empty());
}
