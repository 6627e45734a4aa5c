//! Room ahead of the pods: reservations, signals and the forecast.

use tideline_core::planner::{Action, ControlState, Notice, UnremovableReason};

use super::fixture::*;
use super::scripted::Scripted;
use crate::network::{Crash, Network};
use crate::scenario::Change;

/// A simulation starts at midnight on this day.
const FROM_ONE_UNTIL_TWO: &str = "from: 2030-01-01T01:00:00Z, until: 2030-01-01T02:00:00Z";

fn replicas_of_web(replicas: u32) -> String {
    format!("{{reserve: deployment/web, namespace: default, replicas: {replicas}, {FROM_ONE_UNTIL_TWO}}}")
}

fn state(run: &Run<impl Network>) -> (ControlState, &str) {
    (run.sim.report.controls[0].state, &run.sim.report.controls[0].detail)
}

fn answer<N: Network>(run: &mut Run<N>, value: Option<f64>) -> &mut Run<N> {
    run.change(Change::Signal("wanted".into(), value))
}

fn signal_notices(run: &Run<impl Network>) -> Vec<String> {
    run.noticed(|notice| matches!(notice, Notice::SignalChanged(_)).then(|| notice.to_string()))
}

#[test]
fn a_reservation_is_priced_at_once_ready_by_its_start_used_by_its_pods_and_gone_after_its_end() {
    let setup = group("a", "size: 1, instanceType: m5.xlarge").with(big("web", 1));
    let mut run = setup.with(controls(&[("r", &replicas_of_web(4))])).after("5s");
    let estimate = run.sim.report.controls[0].estimate.clone().unwrap();
    assert_eq!(estimate.to_string(), "it adds 3 nodes, for $0.58 an hour and $0.62 in all");
    assert_eq!((run.wait("54m").sizes(), run.wait("5m").sizes()), (vec![1], vec![4]));
    assert_eq!(state(run.wait("30m")), (ControlState::InForce, "its room is ready"));
    assert_eq!((run.scale("web", 4).wait("2s").pending(), run.wait("10m").launched()), (0, 4));
    assert_eq!(run.scale("web", 1).wait("20m").sizes(), [4]);
    assert_eq!((run.wait("15m").sizes(), state(&run).0), (vec![1], ControlState::Expired));
}

#[test]
fn a_reservation_has_its_workloads_constraints_even_without_a_pod_and_two_do_not_add_up() {
    let web = small("web", 0).apart_by(tideline_core::model::keys::HOSTNAME).spec("nodeSelector: {pool: b}");
    let entries = [("r", &*replicas_of_web(3)), ("s", &*replicas_of_web(2))];
    let run = group("a", "").group("b", "labels: {pool: b}").with(web).with(controls(&entries)).after("90m");
    assert_eq!((run.sizes(), run.launched()), (vec![0, 3], 3));
    let why = run.why_kept("b-1").to_string();
    assert_eq!(why, "no other node has room for the replicas that are reserved in namespace default");
}

#[test]
fn reservations_of_workloads_without_pods_that_begin_at_once_say_what_they_add() {
    let entry =
        |name| format!("{{reserve: deployment/{name}, namespace: default, replicas: 3, until: 2030-01-01T02:00:00Z}}");
    let mut run = group("a", "size: 1").with(big("web", 1)).with(big("api", 0)).with(big("etl", 0)).after("1m");
    run.apply(controls(&[("api", &entry("api")), ("etl", &entry("etl"))])).wait("10s");
    let nodes = run.sim.report.controls.iter().map(|control| control.estimate.as_ref().unwrap().nodes);
    assert_eq!((Vec::from_iter(nodes), run.sizes()), (vec![3, 3], vec![7]));
}

#[test]
fn a_reservation_keeps_within_maxima_and_pauses_and_says_so_before_it_begins() {
    let entry = ("r", &*replicas_of_web(5));
    let mut run = group("a", "size: 1, max: 3").with(big("web", 1)).with(controls(&[entry])).after("5s");
    let (blocked, detail) = state(&run);
    assert!(blocked == ControlState::Blocked && detail.contains("only 3 of its 5 replicas"), "{detail}");
    assert_eq!(run.apply(controls(&[entry, ("p", "pause: scale-up")])).wait("70m").sizes(), [1]);
    assert_eq!(run.apply(controls(&[entry])).wait("5m").sizes(), [3]);
}

#[test]
fn a_reserved_total_counts_the_nodes_that_exist_and_outlasts_a_restart() {
    let entry = "{reserve: capacity, cpu: 14, group: b, until: 2030-01-01T02:00:00Z}";
    let mut run = group("a", "").group("b", "size: 1").with(controls(&[("r", entry)])).after("30m");
    run.sim.crash(Crash { downtime: time("15s"), keeps_state: false });
    assert_eq!((run.wait("1h").sizes(), run.launched()), (vec![0, 4], 4));
    assert!(matches!(run.why_kept("b-1"), UnremovableReason::Reserved(_)));
    assert_eq!(run.apply(controls(&[])).wait("12m").sizes(), [0, 0]);
}

#[test]
fn a_signal_is_a_floor_and_never_takes_a_node_from_a_pod() {
    let mut run = group("a", "size: 2").flags("--signal=cpu=wanted").with(big("web", 2)).after("1m");
    assert_eq!(answer(&mut run, Some(19.0)).wait("17s").raises(), ["a 2>5"]);
    assert_eq!((run.wait("1h").sizes(), run.launched()), (vec![5], 5));
    assert_eq!((answer(&mut run, Some(0.0)).wait("1h").sizes(), run.evicted().len()), (vec![2], 0));
}

#[test]
fn a_signal_that_is_empty_no_number_or_absurd_is_held_for_five_minutes_and_then_dropped() {
    for bad in [None, Some(f64::NAN), Some(-1.0), Some(f64::INFINITY), Some(12_000.0)] {
        let mut run =
            group("a", "").flags("--signal=cpu=wanted --scale-down-unneeded-time=1m").over(Scripted::observing());
        answer(&mut run, Some(12.0)).wait("20m");
        assert_eq!(answer(&mut run, bad).wait("5m").sizes(), [3], "{bad:?}");
        assert_eq!((run.wait("3m").sizes(), run.launched()), (vec![0], 3), "{bad:?}");
        let [held, dropped] = &signal_notices(&run)[..] else { panic!("{:?}", signal_notices(&run)) };
        assert!(held.contains("is held at 12 CPUs") && dropped.contains("has no effect"), "{held}; {dropped}");
    }
}

#[test]
fn a_signal_that_is_never_answered_delays_no_scale_up() {
    let mut network = Scripted::observing();
    network.reply_time = Box::new(|action, _| matches!(action, Action::ReadSignal { .. }).then(|| time("1h")));
    let mut run = group("a", "").flags("--signal=cpu=wanted").over(network);
    assert_eq!(run.wait("1m").apply(big("web", 1)).wait("1s").sizes(), [1]);
}

#[test]
fn the_forecast_has_nodes_ready_for_a_daily_rise_once_it_has_proved_itself_even_after_a_restart() {
    let setup = group("a", "size: 1").flags("--forecast --scan-interval=1m").with(big("web", 1));
    let mut run = setup.over(Scripted::observing());
    let mut waiting_at_nine = Vec::new();
    for _ in 0..3 {
        waiting_at_nine.push(run.wait("9h").scale("web", 5).wait("5s").pending());
        run.wait("8h").scale("web", 1).wait("6h59m55s");
    }
    assert_eq!((waiting_at_nine, run.launched()), (vec![4, 4, 0], 13));

    run.sim.saved_state = run
        .sim
        .planner()
        .and_then(|planner| planner.saved_state(crate::START + time("72h")))
        .map(|state| (state, crate::START));
    run.sim.crash(Crash { downtime: time("15s"), keeps_state: true });
    assert_eq!((run.wait("8h45m").sizes(), run.wait("15m").scale("web", 5).wait("5s").pending()), (vec![1], 0));
}
