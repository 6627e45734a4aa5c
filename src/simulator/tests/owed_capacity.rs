//! Launches that fail in some zones or all, the capacity that the cloud then owes, and `--protect-instances`.

use tideline_cloudprovider::CloudErrorKind;
use tideline_core::planner::{Action, NodeEdit, Notice, Outcome};

use super::fixture::*;
use super::scripted::{Scripted, failure};
use crate::network::Crash;

const QUOTA: &str = "outages: [{cause: quota}]";

fn preferred_then_fallback(preferred: &str) -> Setup {
    let setup = group("fallback", "").group("preferred", preferred).flags("--expander=priority");
    setup.with(priorities("20: [preferred], 10: [fallback]"))
}

fn cordoned(run: &Run<Scripted>) -> usize {
    run.sim.world.kube.model.nodes().filter(|(_, node)| node.unschedulable).count()
}

#[test]
fn one_exhausted_zone_does_not_fail_a_group_that_tries_the_next() {
    let exhausted = format!("{THREE_ZONES}, outages: [{{zones: [us-east-1a, us-east-1b]}}]");
    let run = preferred_then_fallback(&exhausted).with(big("web", 1)).after("5m");
    assert_eq!((run.raises(), run.failures(), run.pending()), (vec!["preferred 0>1".into()], vec![], 0));
}

#[test]
fn a_group_fails_once_every_zone_has_or_at_once_if_the_cause_is_not_a_zones() {
    let seconds_to_fail = |cause| {
        let setup = preferred_then_fallback(&format!("{THREE_ZONES}, outages: [{{cause: {cause}}}]"));
        setup.with(big("web", 1)).after("0s").until(|run| !run.failures().is_empty()).elapsed().as_secs()
    };
    assert!((16..25).contains(&seconds_to_fail("noCapacity")));
    assert!(seconds_to_fail("quota") < 7);
}

#[test]
fn the_wait_for_another_zone_is_bounded() {
    let first_zone_only = Scripted::new(|action, world| {
        let Action::ReadLaunchFailure { group } = action else { return None };
        let mut failed = world.cloud.launch_failure(group, world.now())?;
        failed.age_by_zone.retain(|zone, _| zone == "us-east-1a");
        Some(Outcome::LaunchFailureRead { group: group.clone(), result: Ok(Some(failed)) })
    });
    let setup = preferred_then_fallback(&format!("{THREE_ZONES}, outages: [{{}}]"));
    let mut run = setup.with(big("web", 1)).over(first_zone_only);
    assert!((32..45).contains(&run.until(|run| !run.failures().is_empty()).elapsed().as_secs()));
}

#[test]
fn many_groups_share_one_budget_for_asking_why_launches_fail_and_each_gets_its_turn() {
    let mut setup = Setup::default();
    for number in 0..30 {
        setup = setup.group(&format!("g{number}"), &format!("labels: {{pool: g{number}}}, outages: [{{}}]"));
        setup = setup.with(big(&format!("web{number}"), 1).spec(&format!("nodeSelector: {{pool: g{number}}}")));
    }
    let mut run = setup.over(Scripted::observing());
    let calls = &run.wait("10s").sim.network.calls;
    assert!(calls.iter().filter(|call| matches!(call, Action::ReadLaunchFailure { .. })).count() <= 25);
    assert_eq!(run.wait("15s").failures().len(), 30);
}

#[test]
fn idle_zones_shrink_although_the_cloud_owes_the_group_capacity() {
    let setup = group("a", &format!("{THREE_ZONES}, min: 1, size: 3, azRebalance: true, {QUOTA}"));
    let mut run = setup.with(big("web", 5)).over(Scripted::observing());
    assert_eq!((run.wait("1m").scale("web", 0).wait("1m").sizes(), cordoned(&run)), (vec![3], 0));
    assert_eq!((run.wait("15m").sizes(), run.sim.network.sizes_written()), (vec![1], vec![5, 3]));
}

#[test]
fn a_launch_that_crosses_the_cancellation_costs_only_an_idle_node() {
    let crossing = Scripted::new(|action, world| {
        if matches!(action, Action::SetDesired { desired: 1, .. }) {
            world.cloud.deliver("a", world.kube.now);
            world.kube.apply(&small("newcomer", 1).manifest());
        }
        None
    });
    let mut run = group("a", &format!("min: 1, {QUOTA}")).with(big("web", 3)).over(crossing);
    run.wait("1m").scale("web", 0).wait("5m");
    assert_eq!((run.sizes(), run.has_node("a-1"), run.pending(), cordoned(&run)), (vec![1], false, 0, 0));
}

#[test]
fn a_pod_that_binds_as_the_node_is_cordoned_calls_the_cancellation_off() {
    let mut network = Scripted::new(|action, world| {
        if matches!(action, Action::EditNode { edit: NodeEdit::Cordon, .. }) {
            world.kube.apply(&workload("Pod", "late", "").spec("nodeName: a-1").manifest());
        }
        None
    });
    network.pod_watch_lag = time("20s");
    let mut run = group("a", &format!("min: 1, {QUOTA}")).with(big("web", 3)).over(network);
    run.wait("1m").scale("web", 0).wait("30m");
    assert_eq!(
        (run.sim.network.sizes_written(), cordoned(&run), run.sim.world.kube.pods_on("a-1").len()),
        (vec![3], 0, 1)
    );
}

#[test]
fn a_successor_lifts_the_cordon() {
    let mut run = group("a", &format!("min: 1, {QUOTA}")).with(big("web", 3)).over(Scripted::observing());
    run.wait("1m").scale("web", 0).until(|run| cordoned(run) == 1);
    run.sim.crash(Crash { downtime: time("15s"), keeps_state: false });
    assert_eq!(cordoned(run.wait("30s")), 0);
}

#[test]
fn a_group_that_may_not_launch_gives_its_capacity_back_although_its_nodes_are_busy() {
    let mut run = group("a", &format!("size: 2, {QUOTA}")).with(big("web", 4)).over(Scripted::observing());
    run.wait("1m").cloud_group("a").launches_suspended = true;
    assert_eq!(run.wait("1m").sizes(), [2]);
}

#[test]
fn capacity_that_cannot_be_cancelled_is_warned_of_long_before_a_day_is_over() {
    let mut run = group("a", &format!("size: 1, {QUOTA}")).with(big("web", 3)).over(Scripted::observing());
    run.wait("1m").scale("web", 1).wait("30m").sim.crash(Crash { downtime: time("15s"), keeps_state: true });
    run.wait("8h");
    let hours = run.notices().filter(|(_, notice)| matches!(notice, Notice::CapacityOwed { units: 2, .. }));
    assert_eq!(Vec::from_iter(hours.map(|(at, _)| at.as_secs() / 3600)), [1, 7]);
    assert_eq!((run.sizes(), run.sim.report.concerns.len()), (vec![3], 1));
}

#[test]
fn a_late_arrival_goes_at_once_if_nothing_needs_it_and_ends_its_groups_backoff() {
    let mut run = preferred_then_fallback("size: 2, outages: [{until: 30s}]").with(big("web", 4)).after("3m");
    assert_eq!((run.sizes(), run.removed().len(), run.evicted().len()), (vec![2, 2], 2, 0));
    assert_eq!(run.scale("web", 5).wait("5s").sizes(), [2, 3]);
}

#[test]
fn owed_capacity_that_has_come_unseen_counts_towards_the_next_raise() {
    let setup = group("a", "size: 1, outages: [{until: 30s}]").flags("--initial-node-group-backoff-duration=10s");
    let mut run = setup.with(big("web", 3)).after("8s");
    run.scale("web", 1).until(|run| run.launched() == 3).scale("web", 4).wait("5m");
    assert_eq!((run.launched(), run.pending()), (4, 0));
}

#[test]
fn with_protection_owed_capacity_is_cancelled_beside_busy_nodes_and_removals_go_on() {
    let setup = group("a", "size: 1, outages: [{from: 2m}]").flags("--protect-instances");
    let mut run = setup.with(big("web", 2)).over(Scripted::observing());
    assert_eq!(run.wait("3m").scale("web", 4).wait("15s").sim.network.sizes_written(), [2, 4, 2]);
    assert_eq!(run.scale("web", 1).wait("25m").sizes(), [1]);
}

#[test]
fn with_protection_a_size_that_somebody_else_lowers_kills_nothing() {
    let mut run = group("a", "").flags("--protect-instances").with(big("web", 3)).after("2m");
    let now = run.sim.world.now();
    run.sim.world.cloud.set_desired("a", 0, now).unwrap();
    assert_eq!((run.wait("5m").cloud_group("a").filled(), run.pending()), (3, 0));
    assert_eq!((run.scale("web", 4).wait("2m").sizes(), run.pending()), (vec![4], 0));
}

#[test]
fn protection_that_is_denied_is_warned_of_once_and_one_instance_that_cannot_have_it_holds_up_no_other() {
    let refusing = |kind, instance: &'static str| {
        let network = Scripted::new(move |action, _| match action {
            Action::Protect { instances, .. } if instances.iter().any(|id| id == instance) => {
                Some(failure(action.clone(), kind))
            }
            _ => None,
        });
        let mut run = group("a", "min: 3").flags("--protect-instances").over(network);
        let protected = run.wait("1h").cloud_group("a").active().filter(|server| server.instance.protected).count();
        (protected, run.notices().filter(|(_, notice)| notice.to_string().contains("--protect-instances")).count())
    };
    assert_eq!(refusing(CloudErrorKind::Denied, "i-00000001"), (0, 1));
    assert_eq!(refusing(CloudErrorKind::Rejected, "i-00000001"), (2, 0));
}
