//! Pauses, drains and retries, as an operator asks for them in the ConfigMap of controls.

use tideline_cloudprovider::CloudErrorKind;
use tideline_core::model::{Kind, Outage, keys};
use tideline_core::planner::{AbortReason, Action, ControlState, NoScaleUpReason, Notice, UnremovableReason};

use super::fixture::*;
use super::scripted::{Scripted, failure};
use crate::START;
use crate::network::{Crash, Network};
use crate::scenario::Change;

const PAUSE: (&str, &str) = ("p", "{pause: scale-down, by: alice, reason: sale}");

fn restart(run: &mut Run<Scripted>, keeps_state: bool) -> &mut Run<Scripted> {
    run.sim.crash(Crash { downtime: time("15s"), keeps_state });
    run.wait("16s")
}

/// The state and the detail of the only entry.
fn state(run: &Run<impl Network>) -> (ControlState, &str) {
    let [only] = &run.sim.report.controls[..] else { panic!("{:?}", run.sim.report.controls) };
    (only.state, &only.detail)
}

fn announcements(run: &Run<impl Network>) -> Vec<String> {
    run.noticed(|notice| {
        matches!(notice, Notice::ControlBegan { .. } | Notice::ControlEnded { .. } | Notice::ControlMalformed { .. })
            .then(|| notice.to_string())
    })
}

fn is_marked(run: &Run<impl Network>) -> bool {
    !run.tainted(keys::TO_BE_DELETED_TAINT).is_empty()
}

#[test]
fn a_pause_keeps_nodes_that_join_later_too_and_their_timers_start_when_it_ends() {
    let mut run = group("a", "size: 1").with(big("web", 1)).with(controls(&[PAUSE])).after("1m");
    run.scale("web", 3).wait("5m").scale("web", 0).wait("2h");
    assert_eq!(run.sizes(), [3]);
    assert_eq!(run.why_kept("a-3").to_string(), "the pause of scale-down (by alice: sale) holds");
    run.apply(controls(&[("p", "{pause: scale-down, by: alice, reason: sale, endedBy: bob}")]));
    assert_eq!((run.wait("9m").sizes(), run.wait("2m").sizes()), (vec![3], vec![0]));
    let pause = "the pause of scale-down (by alice: sale)";
    assert_eq!(announcements(&run), [format!("{pause} has begun"), format!("{pause} was ended by bob")]);
}

#[test]
fn a_pause_of_one_group_leaves_the_others_alone_and_expires_by_itself() {
    let pause = format!("{{pause: all, group: a, until: '{}'}}", START + time("1h"));
    let mut run = group("a", "size: 1").group("b", "size: 1").with(controls(&[("p", &pause)])).after("20m");
    assert_eq!(run.apply(big("web", 2)).wait("5m").sizes(), [1, 1]);
    assert_eq!(run.scale("web", 0).wait("40m").sizes(), [1, 0]);
    assert_eq!((run.wait("6m").sizes(), state(&run).0), (vec![0, 0], ControlState::Expired));
}

#[test]
fn a_pause_of_scale_up_says_why_pods_wait_and_deleting_the_config_map_ends_it() {
    let mut run = group("a", "").with(big("web", 1)).with(controls(&[("p", "pause: scale-up")])).after("10m");
    assert!(matches!(run.refusals()[..], [NoScaleUpReason::Paused(_)]) && run.launched() == 0);
    assert_eq!(run.delete("tideline-controls").wait("1s").sizes(), [1]);
}

#[test]
fn a_pause_drops_a_raise_that_has_not_got_through() {
    let throttled = Scripted::new(|action, world| {
        let is_raise = matches!(action, Action::SetDesired { .. });
        (is_raise && world.now() < START + time("20s")).then(|| failure(action.clone(), CloudErrorKind::Transient))
    });
    let mut run = group("a", "").with(big("web", 1)).over(throttled);
    run.wait("10s").apply(controls(&[("p", "pause: all")])).wait("10m");
    assert_eq!((run.launched(), run.failures().len()), (0, 0));
    assert_eq!(run.apply(controls(&[])).wait("2m").pending(), 0);
}

#[test]
fn a_pause_calls_off_a_removal_that_has_evicted_nothing_and_lets_any_other_finish() {
    let balanced = object("Service", "front", "spec: {type: LoadBalancer}");
    for pods in [0, 2] {
        let mut run = group("a", "size: 2, min: 1").with(small("web", pods)).with(balanced.clone()).after("0s");
        // An empty node waits for its load balancers by then, and any other is about to be drained.
        run.until(is_marked).wait(if pods == 0 { "10s" } else { "1s" });
        run.apply(controls(&[PAUSE])).wait("1s");
        assert!(matches!(run.aborts()[..], [AbortReason::Paused(_)]) && !is_marked(&run), "{:?}", run.aborts());
        assert_eq!((run.wait("1h").sizes(), run.evicted().len()), (vec![2], 0));
    }
    let mut run = group("a", "size: 2").with(small("web", 2)).after("0s");
    run.until(|run| !run.evicted().is_empty()).apply(controls(&[PAUSE])).wait("5m");
    assert_eq!((run.sizes(), run.aborts()), (vec![1], vec![]));
}

#[test]
fn a_pause_keeps_instances_without_a_node_and_capacity_that_never_launched() {
    for cause in ["neverJoins", "noCapacity"] {
        let setup = group("a", &format!("outages: [{{cause: {cause}}}]")).with(big("web", 1));
        let mut run = setup.with(controls(&[PAUSE])).after("1m");
        assert_eq!(run.scale("web", 0).wait("1h").sizes(), [1], "{cause}");
        assert_eq!(run.apply(controls(&[])).wait("2m").sizes(), [0], "{cause}");
    }
}

#[test]
fn drains_for_interruptions_go_on_during_a_pause() {
    for change in [Change::Reclaim("a".into(), 1), Change::Maintain("a".into(), 1)] {
        let setup = group("a", "size: 1, spotPercent: 100").flags("--interruption-queue=q").with(big("web", 1));
        let mut run = setup.with(controls(&[PAUSE])).after("1m");
        run.change(change).wait("10m");
        assert_eq!((run.evicted(), run.has_node("a-1"), run.pending()), (vec!["web-1"], false, 0));
    }
}

#[test]
fn a_pause_outlasts_a_restart_and_is_announced_once() {
    let mut run = group("a", "size: 1").with(controls(&[PAUSE])).over(Scripted::observing());
    assert_eq!(restart(run.wait("1m"), true).wait("1h").sizes(), [1]);
    assert_eq!(announcements(&run).len(), 1);
    assert_eq!(restart(&mut run, false).wait("1h").sizes(), [1]);
}

#[test]
fn a_malformed_edit_is_named_and_holds_its_pause_past_its_end_and_across_a_restart() {
    let until = START + time("10m");
    let mut run = group("a", "").with(big("web", 1)).over(Scripted::observing());
    run.apply(controls(&[("p", &format!("{{pause: scale-up, until: '{until}'}}"))])).wait("1m");
    run.apply(controls(&[("p", "{pause: scale-up, until: tomorrow}")])).wait("1m");
    assert_eq!(restart(&mut run, true).wait("1h").launched(), 0);
    assert_eq!(state(&run).0, ControlState::Malformed);
    let announced = announcements(&run);
    assert!(
        announced.len() == 2 && announced[1].starts_with("entry \"p\" of ConfigMap tideline-controls is malformed")
    );
    assert_eq!(run.apply(controls(&[])).wait("2m").pending(), 0);
}

#[test]
fn the_controls_in_a_saved_state_of_version_1_are_restored() {
    let entries = [("p", "{pause: scale-up, untill: noon}"), ("r", "retry: a"), ("d", "drain: a-1")];
    let mut run = group("a", "size: 1").with(big("web", 2)).with(controls(&entries)).over(Scripted::observing());
    run.sim.saved_state = Some((include_str!("../../../tests/data/state-v1-controls.json").into(), START));
    run.wait("10m");
    // The pause holds, the retry is not made again, and the drain was for an earlier node of that name.
    assert_eq!((run.launched(), run.node("a-1").unschedulable), (1, false));
    assert!(!announcements(&run).iter().any(|line| line.contains("retry")), "{:?}", announcements(&run));
}

#[test]
fn no_node_is_removed_while_it_cannot_be_read_whether_there_is_a_pause() {
    let mut run = group("a", "size: 1").after("1m");
    run.sim.set_outage(Kind::Controls, Some(Outage::Stale));
    assert_eq!(run.wait("1h").why_kept("a-1"), UnremovableReason::KindUnavailable(Kind::Controls));
    run.sim.set_outage(Kind::Controls, None);
    assert_eq!(run.wait("11m").sizes(), [0]);
}

#[test]
fn a_drain_cordons_at_once_makes_room_first_and_ends_with_the_node() {
    let mut run = group("a", "size: 2").flags("--scale-down-enabled=false").with(big("web", 2)).after("1m");
    run.apply(controls(&[("d", "{drain: a-1, by: alice}")])).wait("100ms");
    assert!(run.node("a-1").unschedulable && !is_marked(&run));
    assert_eq!(state(run.wait("30s")), (ControlState::InForce, "waiting for a new node to be ready"));
    assert_eq!((run.evicted().len(), run.sim.report.controls[0].pods_left), (0, Some(1)));
    assert_eq!(state(run.wait("5m")), (ControlState::Done, "the node is gone"));
    assert_eq!((run.sizes(), run.launched()), (vec![2], 3));
    assert!(run.sim.world.kube.ledger.waits.iter().all(|wait| wait.is_zero()));
    let why =
        run.noticed(|notice| if let Notice::NodeRemoved { removal, .. } = notice { Some(removal.why()) } else { None });
    assert_eq!(why, ["a drain was asked for (by alice)"]);
}

#[test]
fn a_drain_says_what_blocks_it_and_goes_on_once_that_has_passed() {
    let mut run = group("a", "size: 1").with(big("web", 1)).with(budget("web", "minAvailable: 1")).after("1m");
    let (blocked, detail) = state(run.apply(controls(&[("d", "drain: a-1")])).wait("30m"));
    assert!(blocked == ControlState::Blocked && detail.contains("PodDisruptionBudget default/web"), "{detail}");
    assert_eq!((run.launched(), run.node("a-1").unschedulable), (1, true));
    assert_eq!(state(run.scale("web", 2).wait("10m")).0, ControlState::Done);
}

#[test]
fn a_drain_of_a_busy_node_is_never_called_blocked_and_does_not_ask_about_instance_refreshes() {
    let mut run = group("a", "size: 1").with(big("web", 1)).over(Scripted::observing());
    run.wait("1m").apply(controls(&[("d", "drain: a-1")])).wait("30ms").until(|run| {
        assert_ne!(state(run).0, ControlState::Blocked, "{}", state(run).1);
        !run.has_node("a-1")
    });
    assert!(!run.sim.network.calls.iter().any(|call| matches!(call, Action::ReadRefresh { .. })));
}

#[test]
fn a_drain_waits_during_a_pause() {
    let mut run = group("a", "size: 1").with(controls(&[("d", "drain: a-1"), PAUSE])).after("30m");
    assert_eq!(run.sim.report.controls[0].detail, "the pause of scale-down (by alice: sale) holds");
    assert!(run.node("a-1").unschedulable);
    assert_eq!(run.apply(controls(&[("d", "drain: a-1")])).wait("1m").sizes(), [0]);
}

#[test]
fn a_cancelled_drain_is_undone_at_any_step_but_an_operators_own_cordon_stays() {
    let slow = || small("web", 2).annotated("tideline.io/stop-time", "25s");
    let moments: [fn(&Run<Scripted>) -> bool; 3] =
        [|run| run.node("a-1").unschedulable, is_marked, |run| !run.evicted().is_empty()];
    for moment in moments {
        for was_cordoned in [false, true] {
            let mut run = group("a", "size: 1").with(slow()).over(Scripted::observing());
            run.wait("1m").patch_node("a-1", &format!("spec: {{unschedulable: {was_cordoned}}}")).wait("1s");
            run.apply(controls(&[("d", "drain: a-1")])).until(moment).wait("100ms");
            let node = run.apply(controls(&[])).wait("2s").node("a-1");
            assert_eq!(
                (node.unschedulable, node.is_marked_for_removal(), node.removal_record),
                (was_cordoned, false, None)
            );
            assert!(run.wait("5m").has_node("a-1"));
        }
    }
}

#[test]
fn a_drain_that_is_cut_off_by_a_crash_is_finished_and_its_node_never_takes_pods() {
    for keeps_state in [true, false] {
        let mut run = group("a", "size: 1").with(small("web", 2)).over(Scripted::observing());
        run.wait("1m").apply(controls(&[("d", "drain: a-1")])).until(is_marked);
        let began = run.elapsed();
        run.sim.crash(Crash { downtime: time("15s"), keeps_state });
        run.until(|run| !run.has_node("a-1") || !run.node("a-1").unschedulable);
        assert!(!run.has_node("a-1") && run.elapsed() - began < time("3m"));
    }
}

#[test]
fn an_unready_node_and_one_at_its_groups_minimum_can_be_drained() {
    let mut run = group("a", "size: 2, min: 2").with(small("web", 2)).after("1m");
    run.silence(&["a-1"]).wait("1m").apply(controls(&[("d", "drain: a-1")])).wait("8m");
    assert_eq!((state(&run).0, run.sizes()), (ControlState::Done, vec![2]));
}

#[test]
fn a_drain_touches_neither_another_node_of_the_same_name_nor_one_outside_the_groups() {
    let long_ago = format!("{{drain: a-1, at: '{}'}}", START - time("2h"));
    for entry in ["{drain: a-1, instance: i-earlier}", &long_ago, "drain: a-2"] {
        let run = group("a", "size: 1").with(big("web", 2)).with(controls(&[("d", entry)])).after("30m");
        assert_eq!((state(&run).0, run.launched(), run.evicted().len()), (ControlState::Done, 2, 0), "{entry}");
    }
    let mut run = group("a", "").after("1s");
    run.add_outside_node("other", "aws:///us-east-1a/i-other", "True");
    run.apply(controls(&[("d", "drain: other")])).wait("1m");
    assert_eq!(state(&run), (ControlState::Blocked, "it is in no managed group"));
    assert!(!run.node("other").unschedulable);
}

#[test]
fn a_retry_ends_the_backoff_once_and_the_next_one_is_short_again() {
    let mut run = group("a", "outages: [{until: 70m}]").with(big("web", 1)).over(Scripted::observing());
    let backoffs = |run: &Run<_>| Vec::from_iter(run.failures().iter().map(|(_, backoff)| backoff.as_secs() / 60));
    assert_eq!(backoffs(run.wait("40m")), [5, 10, 20, 30]);
    assert_eq!(backoffs(run.apply(controls(&[("r", "retry: a")])).wait("1m"))[4..], [5]);
    assert_eq!((backoffs(restart(&mut run, true).wait("1m")).len(), state(&run).0), (5, ControlState::Done));
    run.wait("28m").apply(controls(&[("r", &format!("{{retry: a, at: '{}'}}", START + time("70m")))]));
    assert_eq!(run.wait("90s").pending(), 0);
}

#[test]
fn only_relearning_makes_a_group_forget_what_its_nodes_have_shown() {
    let mut run = group("a", "real: {allocatable: {cpu: 3}}").with(big("web", 1)).after("30m");
    run.cloud_group("a").spec.real.allocatable.clear();
    assert_eq!(run.apply(controls(&[("r", "retry: a")])).wait("5m").pending(), 1);
    assert_eq!(run.apply(controls(&[("r", "{retry: a, relearn: true}")])).wait("2m").pending(), 0);
}

#[test]
fn controls_and_flags_take_the_short_name_of_a_managed_node_group() {
    let setup = group("eks-workers-1a2b", "size: 1, eksNodeGroup: workers").flags("--nodes=0:2:workers");
    let mut run = setup.with(controls(&[("p", "{pause: scale-down, group: workers}")])).after("1h");
    assert_eq!((state(&run).0, run.sizes()), (ControlState::InForce, vec![1]));
    assert_eq!(run.apply(big("web", 5)).wait("5m").sizes(), [2]);
}

#[test]
fn a_control_for_an_unknown_group_says_so() {
    for entry in ["retry: b", "{pause: all, group: b}"] {
        let run = group("a", "size: 1").with(controls(&[("c", entry)])).after("11m");
        assert_eq!((state(&run), run.sizes()), ((ControlState::Blocked, "no managed group is named \"b\""), vec![0]));
    }
}
