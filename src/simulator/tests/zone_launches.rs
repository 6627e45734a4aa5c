//! `--launch-in-zone`.

use tideline_cloudprovider::{CloudErrorKind, Launch};
use tideline_core::planner::{Action, NoScaleUpReason, Outcome};

use super::fixture::*;
use super::scripted::{Scripted, failure};
use crate::network::Crash;

fn in_zone(name: &str, zone: &str) -> Object {
    big(name, 1).spec(&format!("nodeSelector: {{topology.kubernetes.io/zone: {zone}}}"))
}

fn over_three_zones(rest: &str) -> Setup {
    group("a", &format!("{THREE_ZONES}, {rest}")).flags("--launch-in-zone").with(in_zone("db", "us-east-1c"))
}

fn launches(run: &Run<Scripted>) -> usize {
    run.sim.network.calls.iter().filter(|call| matches!(call, Action::Launch { .. })).count()
}

#[test]
fn pods_that_are_tied_to_zones_get_their_nodes_there_and_no_others() {
    let mut run = over_three_zones("azRebalance: false").with(in_zone("queue", "us-east-1b")).after("90s");
    assert_eq!((run.pending(), run.zones_of("a")), (0, vec!["us-east-1b", "us-east-1c"]));
    assert_eq!((run.wait("1h").launched(), run.sizes()), (2, vec![2]));
}

#[test]
fn a_shortage_is_known_at_once_and_holds_up_only_its_own_zone() {
    let mut run = over_three_zones("azRebalance: false, outages: [{zones: [us-east-1c], until: 4m}]").after("12s");
    assert!(matches!(run.refusals()[..], [NoScaleUpReason::ZoneIsShort(..)]), "{:?}", run.refusals());
    assert_eq!((run.sizes(), run.apply(big("web", 1)).wait("90s").pending()), (vec![0], 1));
    assert_eq!((run.wait("6m").pending(), run.launched()), (0, 2));
}

#[test]
fn a_shortage_outlasts_a_restart() {
    let mut run =
        over_three_zones("azRebalance: false, outages: [{zones: [us-east-1c], until: 1h}]").over(Scripted::observing());
    run.wait("1m").sim.crash(Crash { downtime: time("15s"), keeps_state: true });
    assert_eq!((launches(run.wait("3m")), launches(run.wait("2m"))), (1, 2));
}

#[test]
fn a_group_that_aws_evens_out_or_that_mixes_capacity_types_is_only_resized() {
    for rest in ["azRebalance: true", "azRebalance: false, spotPercent: 50"] {
        let mut run = over_three_zones(rest).over(Scripted::observing());
        assert_eq!((run.wait("6m").pending(), launches(&run)), (0, 0), "{rest}");
    }
}

#[test]
fn without_the_permission_the_group_is_resized_instead() {
    let denied = |call: &Action, _: &mut _| {
        matches!(call, Action::Launch { .. }).then(|| failure(call.clone(), CloudErrorKind::Denied))
    };
    let mut run = over_three_zones("azRebalance: false").over(Scripted::new(denied));
    assert_eq!((run.wait("8m").pending(), launches(&run)), (0, 1));
}

#[test]
fn a_launch_whose_answer_is_lost_or_says_nothing_is_not_made_twice() {
    for is_lost in [true, false] {
        let network = Scripted::new(move |call, world| {
            let Action::Launch { group, .. } = call else { return None };
            world.perform(call.clone());
            let empty = Outcome::Launched { group: group.clone(), result: Ok(Launch::default()) };
            Some(if is_lost { failure(call.clone(), CloudErrorKind::Uncertain) } else { empty })
        });
        let mut run = over_three_zones("azRebalance: false").over(network);
        assert_eq!((run.wait("30m").launched(), launches(&run), run.pending()), (1, 1, 0));
    }
}

#[test]
fn a_launch_that_leaves_the_desired_size_as_it_was_is_not_repeated_and_its_pod_runs() {
    let network = Scripted::new(|call, world| {
        let Action::Launch { group, instances, .. } = call else { return None };
        let outcome = world.perform(call.clone());
        world.cloud.groups.get_mut(group).unwrap().spec.size -= instances;
        Some(outcome)
    });
    let mut run = over_three_zones("azRebalance: false").over(network);
    assert_eq!((run.wait("30m").launched(), run.pending()), (1, 0));
}
