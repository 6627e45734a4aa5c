//! Steering new pods away from the nodes that are meant to empty, under `--exit-order`.

use tideline_core::planner::UnremovableReason;

use super::commands::explain;
use super::fixture::*;

/// No node is ever unneeded, so the only soft taints are those of the exit order.
const ONLY_STEERING: &str = "--exit-order --scale-down-utilization-threshold=0";

/// Nodes a-1, a-2 and so on, on which pods request this many millicores.
fn nodes_with(millicores: &[u32], rest: &str) -> Setup {
    let setup = group("a", &format!("size: {}, {rest}", millicores.len())).flags(ONLY_STEERING);
    let with_pod = |setup: Setup, (number, cpu)| setup.with(on_node(&format!("a-{number}"), &format!("{cpu}m")));
    (1..).zip(millicores).fold(setup, with_pod)
}

#[test]
fn the_emptiest_nodes_get_the_most_taints_and_none_is_cordoned() {
    let run = nodes_with(&[3000, 1000, 3500, 2000, 3800], "").after("1m");
    assert_eq!(run.exit_taints(), [1, 3, 0, 2, 0]);
    assert!(run.sim.world.kube.model.nodes().all(|(_, node)| !node.unschedulable));
    assert_eq!(nodes_with(&[1000], "").after("1m").exit_taints(), [0]);
}

#[test]
fn new_pods_fill_the_best_nodes_first_and_then_use_the_tainted_ones() {
    let mut run = nodes_with(&[500, 1500, 2000], "").with(small("web", 0)).after("1m");
    assert_eq!(run.scale("web", 4).wait("1s").spread_of("web"), [0, 2, 2]);
    assert_eq!((run.scale("web", 7).wait("5m").spread_of("web"), run.launched()), (vec![3, 2, 2], 3));
}

#[test]
fn a_rollout_empties_nodes_which_then_go_without_an_eviction() {
    let after_a_rollout = |flags| {
        let setup = group("a", "size: 3").flags("--scale-down-utilization-threshold=0").flags(flags);
        let mut run = setup.with(small("web", 6).requests("cpu: 500m")).after("1m");
        (run.restart("web").wait("30m").sizes(), run.evicted().len())
    };
    assert_eq!(["", "--exit-order"].map(after_a_rollout), [(vec![3], 0), (vec![1], 0)]);
}

#[test]
fn of_two_equally_used_nodes_the_more_expensive_comes_first() {
    let setup = group("a", "instanceType: c5.xlarge, size: 1").group("b", "instanceType: r5.xlarge, size: 1");
    let run = setup.flags(ONLY_STEERING).with(on_node("a-1", "1500m")).with(on_node("b-1", "1700m")).after("1m");
    assert_eq!(run.exit_taints(), [0, 3]);
}

#[test]
fn two_nodes_swap_only_on_a_clear_difference_even_after_a_restart() {
    let mut run = nodes_with(&[1000, 1100], "").after("1m");
    let extra = |name, cpu| small(name, 1).requests(cpu).spec("nodeSelector: {kubernetes.io/hostname: a-1}");
    run.apply(extra("slight", "cpu: 300m")).restart_with(ONLY_STEERING);
    assert_eq!(run.wait("5m").exit_taints(), [3, 0]);
    assert_eq!(run.apply(extra("clear", "cpu: 500m")).wait("1m").exit_taints(), [0, 3]);
}

#[test]
fn a_node_that_cannot_go_comes_last() {
    let guarded = |kind| {
        let pod =
            workload(kind, "guarded", "").requests("cpu: 10m").spec("nodeSelector: {kubernetes.io/hostname: a-1}");
        let pod = pod.annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false");
        nodes_with(&[500, 2000], "").with(pod).after("1m").exit_taints()
    };
    assert_eq!([guarded("Deployment"), guarded("Job")], [[0, 3], [3, 0]], "a job ends by itself");

    let mut run = nodes_with(&[500, 1000, 2000], "min: 2").after("1m");
    assert_eq!(run.exit_taints(), [3, 0, 0]);
    assert_eq!(run.sim.report.scale_down.exit_order["a-2"].kept_by, Some(UnremovableReason::GroupAtMinimum));
    run.patch_node("a-1", "metadata: {annotations: {cluster-autoscaler.kubernetes.io/scale-down-disabled: 'true'}}");
    assert_eq!(run.wait("1m").exit_taints(), [0, 3, 0]);
}

#[test]
fn a_pause_of_scale_down_lifts_the_taints() {
    let mut run = nodes_with(&[500, 2000], "").after("1m");
    run.apply(controls(&[("pause", "{pause: scale-down}")]));
    assert_eq!(run.wait("1m").exit_taints(), [0, 0]);
}

#[test]
fn each_pool_has_an_order_of_its_own() {
    let setup = nodes_with(&[2000, 3000], "").group("b", "size: 2, taints: ['team=b:NoSchedule']");
    let of_team = |node, cpu| on_node(node, cpu).spec("tolerations: [{key: team, operator: Exists}]");
    let run = setup.with(of_team("b-1", "200m")).with(of_team("b-2", "100m")).after("1m");
    assert_eq!(run.exit_taints(), [3, 0, 0, 3]);
}

#[test]
fn the_zones_take_turns() {
    // The nodes are launched in the three zones in turn, so the two emptiest share one.
    let run = nodes_with(&[100, 3000, 3100, 200, 3200, 3300], THREE_ZONES).after("1m");
    let order = &run.sim.report.scale_down.exit_order;
    assert_eq!(["a-1", "a-2", "a-3", "a-4"].map(|node| order[node].position), [1, 2, 3, 4]);
}

#[test]
fn the_taints_go_when_the_flag_or_soft_taints_are_turned_off() {
    for flags in ["", "--exit-order --max-bulk-soft-taint-count=0", "--exit-order --scale-down-enabled=false"] {
        let mut run = nodes_with(&[2500, 3000], "").after("1m");
        assert_eq!(run.exit_taints(), [3, 0]);
        assert_eq!(run.restart_with(flags).wait("2m").exit_taints(), [0, 0], "{flags}");
    }
}

#[test]
fn explain_says_where_a_node_stands() {
    let mut run = nodes_with(&[1000, 3000], "").after("1m");
    let [first, last] = ["a-1", "a-2"].map(|node| explain(&mut run, node).exit_order.unwrap());
    assert_eq!((first.position, first.taints, first.efficiency > 0.0, last.position), (1, 3, true, 2));
    assert!(first.message.contains("number 1 of 2") && first.message.contains("steered away"), "{}", first.message);
}
