//! A cloud and an API server whose replies are incomplete or late, and scans that are slow.

use std::collections::VecDeque;

use tideline_cloudprovider::NodeGroup;
use tideline_core::planner::{AbortReason, Action, Notice, Outcome};

use super::fixture::*;
use super::scripted::Scripted;
use crate::START;
use crate::cloud::Membership;
use crate::world::World;

/// Lets `spoil` change each description of the groups.
fn spoiling(mut spoil: impl FnMut(&mut Vec<NodeGroup>, &World) + 'static) -> Scripted {
    Scripted::new(move |action, world| {
        let Action::ReadGroups(read) = action else { return None };
        let mut groups = world.cloud.read(read.names.as_deref());
        spoil(&mut groups, world);
        Some(Outcome::GroupsRead(read.clone(), Ok(groups.into())))
    })
}

fn between(world: &World, from: &str, until: &str) -> bool {
    (START + time(from)..START + time(until)).contains(&world.now())
}

fn groups_lost(run: &Run<Scripted>) -> usize {
    run.notices().filter(|(_, notice)| matches!(notice, Notice::GroupLost { .. })).count()
}

#[test]
fn a_group_that_one_lagging_reply_lacks_keeps_the_record_of_its_last_write() {
    let (mut past, mut has_omitted) = (VecDeque::new(), false);
    let network = spoiling(move |groups, world| {
        past.push_back((world.now(), groups.clone()));
        let was_raised = groups[0].desired > 1;
        groups.clone_from(&past.iter().rfind(|(at, _)| *at + time("18s") <= world.now()).unwrap_or(&past[0]).1);
        if was_raised && !std::mem::replace(&mut has_omitted, true) {
            groups.clear();
        }
    });
    let mut run = group("a", "size: 1, bootTime: 2s").with(big("web", 1)).over(network);
    run.wait("30s").scale("web", 4).wait("11s").scale("web", 5).wait("2m");
    assert_eq!((run.sim.network.sizes_written(), run.pending(), groups_lost(&run)), (vec![4, 5], 0, 0));
}

#[test]
fn an_empty_reply_delays_a_raise_by_seconds_even_if_it_is_the_first() {
    for (empty_from, empty_until, raised_by) in [("30s", "31s", "33s"), ("0s", "1s", "33s")] {
        let network = spoiling(move |groups, world| groups.retain(|_| !between(world, empty_from, empty_until)));
        let mut run = group("a", "size: 1").with(big("web", 1)).over(network);
        run.wait("30s").scale("web", 2).sim.run_until(START + time(raised_by));
        assert_eq!(run.raises(), ["a 1>2"], "empty from {empty_from}");
    }
}

#[test]
fn a_group_that_stays_away_is_given_up_and_comes_back_with_its_backoff() {
    let network = spoiling(|groups, world| groups.retain(|_| !between(world, "1m", "10m")));
    let setup = group("a", "outages: [{until: 30s}]").flags("--initial-node-group-backoff-duration=20m");
    let mut run = setup.with(big("web", 1)).over(network);
    assert_eq!((groups_lost(run.wait("2m")), run.sim.report.groups.len()), (1, 0));
    assert_eq!((run.wait("17m").raises().len(), run.sim.report.groups.len()), (1, 1));
    assert_eq!(run.wait("3m").pending(), 0);
}

#[test]
fn a_reply_that_lacks_busy_instances_does_not_make_the_group_look_empty() {
    for hidden_until in ["5s", "2m"] {
        let network = spoiling(move |groups, world| {
            if between(world, "2500ms", hidden_until) {
                groups.iter_mut().for_each(|group| group.instances.clear());
            }
        });
        let mut run = group("a", "size: 3, outages: [{}]").with(big("web", 4)).over(network);
        assert_eq!((run.wait("4m").sim.network.sizes_written(), run.pending()), (vec![4], 1), "{hidden_until}");
    }
}

#[test]
fn a_size_below_the_live_nodes_is_refused_however_long_the_cloud_insists() {
    let network = spoiling(|groups, world| {
        if between(world, "30s", "4m") {
            groups[0].desired = 1;
            groups[0].instances.truncate(1);
        }
    });
    let mut run = group("a", "size: 4").with(big("web", 4)).over(network);
    run.wait("2m").scale("web", 5).wait("1m");
    assert_eq!((run.sim.network.sizes_written(), run.refused_writes()), (vec![], vec!["below_live_nodes"]));
    assert!(run.sim.report.concerns[0].to_string().contains("refused a size of 2, as the cluster shows 4 live nodes"));
    assert_eq!((run.wait("10m").sizes(), run.pending()), (vec![5], 0));
}

#[test]
fn a_reply_that_lacks_a_neighbours_instance_does_not_make_its_group_ours() {
    let network = spoiling(|groups, world| {
        let is_hidden = between(world, "14m", "18m");
        groups[0].instances.retain(|instance| !is_hidden || instance.id != "i-00000001");
    });
    let mut run = group("theirs", "size: 1, max: 2").with(big("web", 2)).over(network);
    run.set_membership("theirs", Membership::OtherCluster).wait("1h");
    assert_eq!((run.sizes(), run.sim.network.terminations()), (vec![2], 0));
}

#[test]
fn a_late_reply_about_a_group_is_not_raised_on() {
    let (mut network, mut is_first) = (Scripted::observing(), true);
    network.reply_time = Box::new(move |action, world| {
        let is_late =
            matches!(action, Action::ReadGroups(read) if read.names.is_some()) && std::mem::take(&mut is_first);
        is_late.then(|| world.cloud.set_desired("a", 6, world.kube.now).map(|()| time("12s")).unwrap())
    });
    let mut run = group("a", "size: 1, bootTime: 2s").with(big("web", 2)).over(network);
    assert_eq!((run.wait("1m").sim.network.sizes_written(), run.sizes()), (vec![], vec![6]));
}

/// A pod binds to `a-1` just after the read that its termination would be based on.
fn pod_binds_behind_the_last_read(reply_time: &'static str, watch_lag: &str) -> Run<Scripted> {
    let (mut network, mut reads) = (Scripted::observing(), 0);
    network.pod_watch_lag = time(watch_lag);
    network.reply_time = Box::new(move |action, world| {
        reads += u32::from(matches!(action, Action::ReadNode { .. }));
        (reads == 2 && matches!(action, Action::ReadNode { .. })).then(|| {
            world.kube.apply(&workload("Pod", "late", "").spec("nodeName: a-1").manifest());
            time(reply_time)
        })
    });
    let mut run = group("a", "size: 1").over(network);
    run.wait("15m");
    run
}

#[test]
fn a_late_reply_about_a_node_is_not_terminated_on() {
    let run = pod_binds_behind_the_last_read("20s", "1m");
    assert!(matches!(run.aborts()[..], [AbortReason::PodArrived(_)]));
}

#[test]
fn the_watch_has_the_last_word_before_a_termination() {
    let run = pod_binds_behind_the_last_read("1s", "100ms");
    assert_eq!((run.refused_writes(), run.node("a-1").is_marked_for_removal()), (vec!["instance_is_busy"], false));
}

#[test]
fn servers_that_are_always_slow_still_let_a_group_grow_and_shrink() {
    let mut network = Scripted::observing();
    network.reply_time = Box::new(|action, _| match action {
        Action::ReadGroups(_) => Some(time("7s")),
        Action::ReadNode { .. } => Some(time("4s")),
        _ => None,
    });
    let mut run = group("a", "").with(big("web", 2)).over(network);
    assert_eq!(run.wait("2m").pending(), 0);
    assert_eq!((run.scale("web", 0).wait("15m").sizes(), run.aborts()), (vec![0], vec![]));
}

#[test]
fn scans_that_take_longer_than_their_interval_starve_neither_raises_nor_removals() {
    let mut network = Scripted::observing();
    network.scan_time = time("6s");
    let mut run = group("a", "").flags("--scan-interval=1s").with(big("web", 2)).over(network);
    assert_eq!(run.wait("2m").pending(), 0);
    assert_eq!((run.scale("web", 0).wait("15m").sizes(), run.aborts()), (vec![0], vec![]));
}
