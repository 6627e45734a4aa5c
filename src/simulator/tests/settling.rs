//! Situations that are too rare for the fault simulation to meet in CI, and in which nodes could be added and removed
//! for ever.

use super::fixture::*;
use crate::scenario::Change;

const QUICK: &str =
    "--scale-down-unneeded-time=10s --scale-down-delay-after-add=0s --scale-down-delay-after-failure=30s";

#[test]
fn no_headroom_is_added_for_a_pod_that_waits_for_an_exhausted_group() {
    let setup = group("a", "").group("dry", "labels: {pool: dry}, outages: [{}]").flags(QUICK).flags("--headroom=30%");
    let mut run = setup.with(big("web", 1).spec("nodeSelector: {pool: dry}")).after("1h");
    let (launched, failures) = (run.launched(), run.failures().len());
    assert_eq!(run.wait("5h").launched(), launched);
    assert!(run.failures().len() > failures, "the failing group is still tried");
}

#[test]
fn no_headroom_is_added_for_a_replacement_that_an_exhausted_group_cannot_launch() {
    let setup = group("a", "").group("dry", "size: 2, labels: {pool: dry}, outages: [{}]").flags(QUICK);
    let pods = small("web", 2).requests("cpu: 2500m").spec("nodeSelector: {pool: dry}");
    let mut run = setup.flags("--headroom=30% --replace-drifted").with(pods).after("1m");
    let launched = run.change(Change::Revise("dry".into())).wait("1h").launched();
    assert_eq!((run.wait("5h").launched(), run.evicted().len()), (launched, 0));
}

#[test]
fn no_headroom_is_added_to_go_with_a_smaller_replacement_that_keeps_failing() {
    let mixed = "instanceTypes: [m5.2xlarge, m5.xlarge], weights: {m5.2xlarge: 2}, size: 2";
    let setup = group("a", "").group("dry", &format!("{mixed}, labels: {{pool: dry}}, outages: [{{}}]")).flags(QUICK);
    let pods = big("web", 1).spec("nodeSelector: {pool: dry}");
    let mut run = setup.flags("--headroom=30% --replace-drifted").with(pods).after("1m");
    assert!(run.change(Change::Revise("dry".into())).wait("6h").launched() <= 2, "only the first try is not in doubt");
}

#[test]
fn a_recycling_whose_replacement_keeps_failing_is_tried_ever_more_seldom() {
    let setup = group("dry", "size: 1, outages: [{}]").flags("--replace-drifted --max-node-group-backoff-duration=5m");
    let mut run = setup.with(big("web", 1)).after("1m");
    assert!((4..=8).contains(&run.change(Change::Revise("dry".into())).wait("6h").failures().len()));
}

#[test]
fn under_rebalancing_the_launch_for_one_recycling_does_not_call_off_the_removal_of_another() {
    let setup = group("a", "zones: [us-east-1a, us-east-1b, us-east-1c], size: 4, azRebalance: true").flags(QUICK);
    let pods = big("web", 4).annotated("tideline.io/stop-time", "25s");
    let mut run = setup.flags("--replace-drifted --max-drain-parallelism=4").with(pods).after("1m");
    run.change(Change::Revise("a".into())).wait("3h");
    assert_eq!(run.cloud_group("a").active().filter(|server| server.instance.drifted).count(), 0);
    assert_eq!((run.sizes(), run.aborts()), (vec![4], vec![]));
}
