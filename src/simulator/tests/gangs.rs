//! Scaling up for Volcano's gangs, whose pods run together or not at all.

use tideline_core::planner::NoScaleUpReason;

use super::fixture::*;

fn members(pods: Object, gang: &str) -> Object {
    pods.spec("schedulerName: volcano").annotated("scheduling.k8s.io/group-name", gang)
}

fn pod_group(name: &str, spec: &str) -> Object {
    object("PodGroup", name, &format!("spec: {{{spec}}}"))
}

fn gang_of(setup: Setup, pods: u32, minimum: u32) -> Setup {
    setup.with(pod_group("train", &format!("minMember: {minimum}"))).with(members(big("worker", pods), "train"))
}

#[test]
fn a_gang_gets_all_that_it_lacks_in_one_step_and_keeps_the_nodes_that_it_counts_on() {
    let eager = "--scale-down-unneeded-time=10s --scale-down-delay-after-add=0s";
    let run = gang_of(group("a", "size: 2"), 5, 5).flags(eager).after("1h");
    assert_eq!((run.raises(), run.removed(), run.pending()), (vec!["a 2>5".into()], vec![], 0));
}

#[test]
fn no_node_is_added_or_kept_for_a_gang_that_can_never_fit_and_others_are_not_held_up() {
    let mut run = gang_of(group("a", "size: 1, max: 4"), 5, 5).after("1h");
    assert_eq!((run.sizes(), run.raises(), run.refusals()), (vec![0], vec![], vec![NoScaleUpReason::AtMaximum]));
    let no_scale_ups = &run.sim.report.no_scale_ups[0];
    assert_eq!(no_scale_ups.pods.len(), 5);
    assert!(
        no_scale_ups
            .to_string()
            .starts_with("gang train starts only with 5 pods placed together, and there would be room for 4")
    );
    run.apply(pod_group("small", "minMember: 2")).apply(members(big("other", 2), "small"));
    assert_eq!((run.wait("2m").sizes(), run.pending()), (vec![2], 5));
}

#[test]
fn one_member_that_fits_no_group_or_is_missing_stops_the_whole_gang() {
    let run = gang_of(group("a", ""), 3, 4).with(members(small("head", 1).requests("cpu: 64"), "train")).after("5m");
    assert_eq!(
        (run.launched(), run.sim.report.no_scale_ups[0].gang.as_ref().unwrap().stuck.as_deref()),
        (0, Some("head-1"))
    );
    let mut run = gang_of(group("a", ""), 3, 4).after("5m");
    assert_eq!(
        run.sim.report.no_scale_ups[0].to_string(),
        "gang train starts only with 4 pods placed together, and has only 3"
    );
    assert_eq!(run.scale("worker", 4).wait("2m").raises(), ["a 0>4"]);
}

#[test]
fn a_gang_that_can_start_with_some_members_gets_as_many_as_fit() {
    let mut run = gang_of(group("a", "max: 4"), 6, 3).after("5m");
    assert_eq!((run.raises(), run.pending()), (vec!["a 0>4".into()], 2));
    run.cloud_group("a").spec.max = 5;
    assert_eq!(run.wait("5m").pending(), 1, "once it runs, each further member stands alone");
}

#[test]
fn a_task_that_must_run_is_not_crowded_out_by_members_that_could_wait() {
    let task = |pods: Object, name| members(pods, "train").annotated("volcano.sh/task-spec", name);
    let launched = |head_cpu: &str| {
        let setup = group("a", "max: 3").with(pod_group("train", "minMember: 3, minTaskMember: {head: 1}"));
        setup
            .with(task(big("worker", 4), "worker"))
            .with(task(small("head", 1).requests(head_cpu), "head"))
            .after("30s")
            .launched()
    };
    assert_eq!([launched("cpu: 2"), launched("cpu: 64")], [3, 0]);
}

#[test]
fn a_gang_that_needs_a_failing_group_gets_no_other_node_again_until_that_group_delivers() {
    let setup = group("a", "max: 2").group("b", "max: 1, outages: [{until: 3h}]");
    let mut run = gang_of(setup, 3, 3).after("170m");
    assert_eq!((run.launched(), run.sizes()[0], run.pending()), (2, 0, 3));
    assert_eq!((run.wait("1h").sizes(), run.launched(), run.pending()), (vec![2, 1], 5, 0));
}

#[test]
fn two_gangs_do_not_split_what_only_one_can_use() {
    let second = gang_of(group("a", "max: 5"), 3, 3)
        .with(pod_group("tune", "minMember: 3"))
        .with(members(big("tuner", 3), "tune"));
    let run = second.after("10m");
    assert_eq!((run.sizes(), run.pending()), (vec![3], 3));
}

#[test]
fn without_its_pod_group_a_gang_is_taken_to_need_everyone_unless_volcano_made_it_up() {
    let launched = |gang| group("a", "max: 2").with(members(big("worker", 3), gang)).after("1m").launched();
    assert_eq!([launched("train"), launched("podgroup-1234")], [0, 2]);
}

#[test]
fn a_gang_that_only_some_of_a_groups_types_can_hold_is_tried_with_one_node_first() {
    let large = members(big("worker", 3).requests("cpu: 7"), "train");
    let run = group("a", "instanceTypes: [m5.2xlarge, m5.xlarge]")
        .with(pod_group("train", "minMember: 3"))
        .with(large)
        .after("10m");
    assert_eq!((run.raises(), run.pending()), (vec!["a 0>1".into(), "a 1>3".into()], 0));
}

/// All of its pods share a value of this node label.
fn together_by(pods: Object, key: &str) -> Object {
    let term = format!("labelSelector: {{matchLabels: {{app: worker}}}}, topologyKey: {key}");
    let affinity = format!("podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{{term}}}]}}");
    members(pods, "train").spec(&format!("affinity: {{{affinity}}}"))
}

#[test]
fn a_gang_that_must_share_a_zone_gets_the_best_one_that_holds_it_all() {
    let raises = |pods: u32| {
        let setup = group("a", "zones: [us-east-1a], max: 2").group("b", "zones: [us-east-1b], max: 5");
        let setup = setup.group("c", "zones: [us-east-1c], max: 4").flags("--expander=priority");
        let setup = setup.with(priorities("30: [a], 20: [c], 10: [b]"));
        let gang = together_by(big("worker", pods), "topology.kubernetes.io/zone");
        let run = setup.with(pod_group("train", &format!("minMember: {pods}"))).with(gang).after("5m");
        (run.raises(), run.sim.report.no_scale_ups.first().map(|it| it.gang.as_ref().unwrap().fitting))
    };
    assert_eq!(raises(4), (vec!["c 0>4".into()], None));
    assert_eq!(raises(5), (vec!["b 0>5".into()], None));
    assert_eq!(raises(6), (vec![], Some(5)));
}

#[test]
fn a_gang_that_must_share_a_node_passes_over_the_gaps_on_present_ones() {
    let setup = group("a", "size: 20, max: 30").with(small("web", 20).requests("cpu: 3"));
    let mut run = setup.with(pod_group("train", "minMember: 3")).after("1m");
    run.apply(together_by(small("worker", 3), "kubernetes.io/hostname"));
    assert_eq!(run.wait("30s").raises(), ["a 20>21"]);
}

#[test]
fn a_gang_that_a_weighted_groups_heavy_instance_cannot_hold_does_not_scale_up_again_and_again() {
    let weighted = "instanceTypes: [m5.2xlarge, m5.xlarge], weights: {m5.2xlarge: 2}, max: 2";
    let apart = members(small("worker", 2).apart_by(tideline_core::model::keys::HOSTNAME), "train");
    let run = group("a", weighted).with(pod_group("train", "minMember: 2")).with(apart).after("2h");
    assert_eq!((run.sizes(), run.launched(), run.pending()), (vec![0], 3, 2));
}
