//! What a restarted autoscaler restores from the saved state, and what it does without it.

use serde_json::{Value, json};
use tideline_core::model::keys;

use super::fixture::*;
use crate::START;
use crate::network::{Crash, Network};

/// Faultless, but the planner's state is saved.
struct Restartable;

impl Network for Restartable {}

fn restart(run: &mut Run<Restartable>, keeps_state: bool) -> &mut Run<Restartable> {
    run.sim.crash(Crash { downtime: time("15s"), keeps_state });
    run.wait("15s")
}

#[test]
fn nodes_that_are_booting_are_not_added_again_even_with_no_saved_state() {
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
    let minute = |keeps_state, flags| {
        let mut run = group("a", "size: 1").flags(flags).over(Restartable);
        restart(run.wait("6m"), keeps_state).until(|run| run.sizes() == [0]).elapsed().as_secs() / 60
    };
    assert_eq!(minute(true, ""), 10);
    assert_eq!(minute(false, ""), 16);
    assert_eq!(minute(false, "--node-deletion-candidate-ttl=1h"), 10);
    assert_eq!(minute(false, "--node-deletion-candidate-ttl=1m"), 16);
}

#[test]
fn learned_sizes_and_backoffs_are_restored() {
    let setup = group("a", "real: {allocatable: {cpu: 3}}").group("b", "outages: [{}]");
    let mut run = setup.flags("--initial-node-group-backoff-duration=2h").with(big("web", 1)).over(Restartable);
    assert_eq!(run.wait("30m").raises().len(), 2);
    assert_eq!(restart(&mut run, true).wait("30m").raises().len(), 2);
}

#[test]
fn a_removal_that_was_cut_off_is_undone() {
    let mut run = group("a", "size: 2").with(small("web", 2)).over(Restartable);
    run.until(|run| !run.tainted(keys::TO_BE_DELETED_TAINT).is_empty());
    restart(&mut run, false).wait("30s");
    assert_eq!((run.tainted(keys::TO_BE_DELETED_TAINT).len(), run.tainted(keys::UNSCHEDULABLE_TAINT).len()), (0, 0));
    assert_eq!(run.wait("15m").sizes(), [1]);
}

#[test]
fn a_taint_and_cordon_left_by_cluster_autoscaler_are_lifted_at_start() {
    let mut run = group("a", "size: 1").with(big("web", 1)).over(Restartable);
    run.sim.world.advance();
    run.patch_node(
        "a-1",
        &format!("spec: {{unschedulable: true, taints: [{{key: {}, effect: NoSchedule}}]}}", keys::TO_BE_DELETED_TAINT),
    );
    assert!(run.wait("5s").node("a-1").taints.is_empty());
}

#[test]
fn a_damaged_record_leaves_the_cordon_and_says_so() {
    let mut run = group("a", "size: 2").with(small("web", 2)).over(Restartable);
    let node = run.until(|run| !run.tainted(keys::TO_BE_DELETED_TAINT).is_empty()).tainted(keys::TO_BE_DELETED_TAINT)
        [0]
    .to_owned();
    run.patch_node(&node, &format!("metadata: {{annotations: {{{}: '{{\"vers'}}}}", keys::REMOVAL_RECORD));
    restart(&mut run, false).wait("30s");
    assert_eq!((run.node(&node).is_marked_for_removal(), run.node(&node).unschedulable), (false, true));
    let said = run.noticed(|notice| Some(notice.to_string())).join("\n");
    assert!(said.contains("was damaged") && !said.contains("back into service"), "{said}");
}

#[test]
fn no_time_in_a_saved_state_reaches_further_than_its_writer_could_have_meant() {
    let in_a_year = (START + time("8760h")).seconds() * 1000;
    let failure = json!({"kind": "quota", "message": ""});
    for group_state in [
        json!({"floor": [3, in_a_year]}),
        json!({"floor": [4_000_000_000_u32, in_a_year]}),
        json!({"doubt": [3, in_a_year]}),
        json!({"backoff": {"failure": failure, "failedAt": in_a_year, "until": in_a_year + 60_000}}),
        json!({"backoff": {"failure": failure, "failedAt": 0, "until": in_a_year}}),
        json!({"lastRaised": in_a_year, "writtenOff": u32::MAX, "learned": 7}),
    ] {
        let mut run = group("a", "size: 1").with(big("web", 2)).over(Restartable);
        run.sim.saved_state =
            Some((json!({"version": 1, "savedAt": in_a_year, "groups": {"a": group_state}}).to_string(), START));
        assert_eq!((run.wait("3m").sizes(), run.pending()), (vec![2], 0), "{group_state}");
        assert_eq!(run.scale("web", 1).wait("20m").sizes(), [1], "{group_state}");
    }
}

#[test]
fn a_timer_from_the_distant_past_removes_nothing_at_once() {
    let mut run = group("a", "size: 1").over(Restartable);
    let state = json!({"version": 1, "savedAt": START, "unneededSince": {"a-1": 0}});
    run.sim.saved_state = Some((state.to_string(), START));
    assert_eq!(run.wait("9m").sizes(), [1]);
}

#[test]
fn a_state_that_is_too_large_gives_up_shapes_and_keeps_the_last_writes() {
    let labels = Vec::from_iter((0..100).map(|number| format!("example.com/label-{number}: {}", "x".repeat(60))));
    let shape = format!("size: 1, real: {{labels: {{{}}}}}", labels.join(", "));
    let setup = (0..60).fold(Setup::default(), |setup, number| setup.group(&format!("g{number}"), &shape));
    let mut run = setup.flags("--balance-similar-node-groups").with(big("web", 120)).over(Restartable);
    assert!(run.wait("5s").sim.hand_over());
    let text = &run.sim.saved_state.as_ref().unwrap().0;
    let groups = serde_json::from_str::<Value>(text).unwrap()["groups"].as_object().unwrap().clone();
    let count = |key: &str| groups.values().filter(|group| !group[key].is_null()).count();
    assert!(text.len() <= 384 * 1024 && (1..60).contains(&count("learned")), "{} shapes", count("learned"));
    assert_eq!(count("floor"), run.raises().len());
}

/// Moves every time in a saved state by so many milliseconds.
fn shift_times(value: &mut Value, by: i64) {
    match value {
        Value::Number(number) if number.as_i64() > Some(1_000_000_000_000) => {
            *value = (number.as_i64().unwrap() + by).into()
        }
        Value::Array(items) => items.iter_mut().for_each(|item| shift_times(item, by)),
        Value::Object(fields) => fields.values_mut().for_each(|field| shift_times(field, by)),
        _ => {}
    }
}

#[test]
fn a_state_of_version_1_is_taken_up_whole() {
    let mut state: Value = serde_json::from_str(include_str!("../../../tests/data/state-v1.json")).unwrap();
    let age = START.seconds() * 1000 - state["savedAt"].as_i64().unwrap();
    shift_times(&mut state, age);
    let mut run = group("dry", "").with(big("web", 1)).over(Restartable);
    run.sim.saved_state = Some((state.to_string(), START));
    assert_eq!(run.wait("4m50s").launched(), 0, "the backoff goes on");

    let saved: Value = serde_json::from_str(&run.sim.saved_state.as_ref().unwrap().0).unwrap();
    for part in ["/dry/backoff", "/dry/lastRaised", "/a/learned/labels", "/a/learned/sizes/m5.xlarge/allocatable"] {
        assert_eq!(saved["groups"].pointer(part).unwrap(), state["groups"].pointer(part).unwrap(), "{part}");
    }
    assert_eq!(run.wait("2m").pending(), 0);
}
