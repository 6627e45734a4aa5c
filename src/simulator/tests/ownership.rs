//! Instances that have no node here, and nodes that are in no group.

use tideline_core::planner::ConcernKind;

use super::fixture::*;
use super::scripted::Scripted;
use crate::cloud::Membership;
use crate::network::Crash;

fn with_a_neighbour(cluster: Option<&str>, size: u32) -> Run<Scripted> {
    let setup = group("ours", "min: 1, max: 1").group("theirs", &format!("size: {size}"));
    let mut run = setup.with(big("web", 1)).over(Scripted::observing());
    run.cloud_group("ours").cluster_tag = Some("shop".into());
    run.set_membership("theirs", Membership::OtherCluster).cloud_group("theirs").cluster_tag =
        cluster.map(String::from);
    run
}

#[test]
fn a_group_whose_tags_name_another_cluster_is_neither_shrunk_nor_grown() {
    for size in [0, 3] {
        let mut run = with_a_neighbour(Some("bank"), size);
        run.wait("1m").scale("web", 2).wait("2h");
        assert_eq!((run.sim.network.terminations(), run.sim.network.sizes_written()), (0, vec![]));
        assert_eq!(run.sim.report.concerns[0].kind, ConcernKind::OtherCluster("bank".into()));
    }
}

#[test]
fn no_instance_is_terminated_in_a_group_that_has_never_joined_whoever_launched_it() {
    let mut run = with_a_neighbour(None, 2);
    let now = run.wait("1m").sim.world.now();
    run.sim.world.cloud.set_desired("theirs", 3, now).unwrap();
    run.wait("20m").scale("web", 2).wait("50m");
    assert!(run.sizes()[1] > 3, "it is tried for the pod");
    assert_eq!((run.sim.network.terminations(), run.refused_writes()[0]), (0, "not_known_to_be_ours"));
}

#[test]
fn tags_vouch_for_a_group_that_has_never_had_a_node() {
    let mut run = with_a_neighbour(Some("shop"), 2);
    assert_eq!(run.wait("16m").sizes(), [1, 0]);
}

#[test]
fn what_we_ordered_and_never_joined_is_terminated_even_after_a_restart() {
    let mut run = group("a", "outages: [{cause: neverJoins}]").with(big("web", 2)).over(Scripted::observing());
    run.wait("5m").scale("web", 0).sim.crash(Crash { downtime: time("15s"), keeps_state: true });
    assert_eq!((run.wait("11m").sizes(), run.refused_writes()), (vec![0], vec![]));
}

#[test]
fn nodes_whose_provider_id_names_no_instance_keep_every_instance_that_could_be_theirs() {
    let mut run = group("a", "size: 2").group("b", "min: 1, max: 1").with(big("ci", 3)).over(Scripted::observing());
    ["a", "b"].iter().for_each(|name| run.cloud_group(name).cluster_tag = Some("shop".into()));
    run.set_membership("a", Membership::ForeignProviderIds)
        .wait("20m")
        .scale("ci", 4)
        .wait("1h")
        .scale("ci", 0)
        .wait("1h");
    assert_eq!(
        (run.sizes(), run.sim.network.terminations(), run.refused_writes()[0]),
        (vec![3, 1], 0, "may_have_a_node")
    );
}

#[test]
fn fargate_and_hybrid_nodes_are_not_taken_for_an_instance_that_never_joined() {
    let mut run = group("a", "outages: [{cause: neverJoins}]").with(big("web", 1)).over(Scripted::observing());
    run.wait("1m").scale("web", 0);
    run.add_outside_node("fargate-1", "aws:///us-east-1a/0a1b/fargate-ip-10-0-0-1", "True");
    run.add_outside_node("hybrid-1", "eks-hybrid:///us-east-1/shop/mi-1", "True");
    assert_eq!(run.wait("16m").sizes(), [0]);
}

#[test]
fn unready_nodes_outside_every_group_halt_nothing() {
    let mut run = group("a", "size: 2").with(big("web", 3)).over(Scripted::observing());
    for number in 0..5 {
        run.add_outside_node(&format!("hybrid-{number}"), &format!("eks-hybrid:///shop/mi-{number}"), "Unknown");
    }
    assert_eq!((run.wait("2m").pending(), run.sim.report.nodes.unready), (0, 5));
    assert_eq!(run.scale("web", 1).wait("25m").sizes(), [1]);
}
