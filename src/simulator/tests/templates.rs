//! Predicting a group's nodes before a scale-up, and learning when they turn out otherwise.

use std::sync::Arc;

use tideline_core::model::keys;
use tideline_core::planner::{Action, NoScaleUpReason};

use super::fixture::*;
use super::scripted::Scripted;
use crate::network::Faultless;

#[test]
fn a_pod_as_large_as_the_advertised_size_gets_the_next_type_up() {
    let setup = group("large", "instanceType: m5.large").group("xlarge", "instanceType: m5.xlarge");
    let run = setup.with(small("web", 1).requests("cpu: 2")).after("3m");
    assert_eq!((run.sizes(), run.pending()), (vec![0, 1], 0));
}

#[test]
fn the_launch_templates_disk_decides_who_takes_a_pod_that_needs_storage() {
    let setup = group("a", "instanceType: m5.large, diskGiB: 20").group("b", "instanceType: m5.xlarge, diskGiB: 200");
    assert_eq!(setup.with(small("web", 1).requests("ephemeral-storage: 100Gi")).after("3m").sizes(), [0, 1]);
}

#[test]
fn a_node_that_turns_out_too_small_is_added_once_and_remembered_at_zero() {
    let mut run = group("a", "real: {allocatable: {cpu: 3}}").with(big("web", 1)).after("4h");
    assert_eq!((run.launched(), run.sizes()), (1, vec![0]));
    run.apply(small("api", 9)).wait("3m");
    assert_eq!((run.raises().last().unwrap().as_str(), run.pending()), ("a 0>3", 1));
}

#[test]
fn what_was_learned_expires_with_the_cache() {
    let setup = group("a", "real: {allocatable: {cpu: 3}}").flags("--node-info-cache-expire-time=1h");
    let mut run = setup.with(small("api", 1)).after("5m");
    run.scale("api", 0).wait("30m").apply(big("web", 1)).wait("30m");
    assert_eq!(run.launched(), 1);
    assert_eq!(run.wait("30m").launched(), 2);
}

#[test]
fn what_was_learned_is_dropped_when_the_template_changes() {
    let mut run = group("a", "real: {allocatable: {cpu: 3}}").with(big("web", 1)).after("30m");
    let spec = &mut run.cloud_group("a").spec;
    spec.real.allocatable.clear();
    Arc::make_mut(&mut spec.template).revision = "fixed".into();
    run.wait("3m");
    assert_eq!((run.launched(), run.pending()), (2, 0));
}

#[test]
fn a_taint_that_no_tag_declares_costs_one_node_and_then_another_group_is_used() {
    let setup = group("a", "real: {taints: ['secret:NoSchedule']}").group("b", "").flags("--expander=priority");
    let run = setup.with(priorities("20: [a], 10: [b]")).with(big("web", 1)).after("1h");
    assert_eq!((run.raises(), run.sizes()), (vec!["a 0>1".into(), "b 0>1".into()], vec![0, 1]));
}

#[test]
fn a_label_that_a_tag_declares_and_nodes_lack_costs_one_node() {
    let setup = group("a", "labels: {disk: ssd}, real: {labels: {disk: hdd}}");
    assert_eq!(setup.with(big("web", 1).spec("nodeSelector: {disk: ssd}")).after("4h").launched(), 1);
}

#[test]
fn a_label_that_only_real_nodes_showed_still_attracts_pods_at_zero() {
    let mut run = group("a", "size: 1, real: {labels: {disk: ssd}}").after("30m");
    assert_eq!(run.sizes(), [0]);
    assert_eq!(run.apply(big("web", 2).spec("nodeSelector: {disk: ssd}")).wait("2m").pending(), 0);
}

#[test]
fn a_taint_put_on_the_only_node_does_not_close_its_group() {
    let mut run = group("a", "size: 1").with(big("web", 1)).after("5m");
    run.patch_node("a-1", "spec: {taints: [{key: debugging, effect: NoSchedule}]}").wait("1m");
    assert_eq!(run.scale("web", 2).wait("2m").pending(), 0);
}

#[test]
fn a_node_whose_gpu_is_still_loading_is_not_added_again() {
    let setup = group("gpu", "instanceType: g5.xlarge, real: {deviceDelay: 12m}");
    let run = setup.with(small("train", 2).requests("nvidia.com/gpu: 1")).after("20m");
    assert_eq!((run.launched(), run.pending()), (2, 0));
}

#[test]
fn a_node_with_a_start_up_taint_is_still_on_its_way() {
    for (taint, flags) in [
        ("example.com/warming", "--startup-taint=example.com/warming"),
        ("example.com/warming", "--ignore-taint=example.com/warming"),
        ("example.com/warming", "--startup-taint-prefix=example.com/"),
        ("startup-taint.cluster-autoscaler.kubernetes.io/warming", ""),
        ("node.cilium.io/agent-not-ready", ""),
    ] {
        let setup = group("a", &format!("real: {{startupTaints: ['{taint}:NoSchedule'], startupTaintDelay: 12m}}"));
        let mut run = setup.flags(flags).with(big("web", 1)).after("5m");
        run.scale("web", 2).wait("20m");
        assert_eq!((run.launched(), run.pending()), (2, 0), "{taint} {flags}");
    }
}

#[test]
fn a_status_taint_on_every_node_is_not_expected_on_the_next() {
    let launched = |flags| {
        let setup = group("a", "size: 2, real: {taints: ['busy:NoSchedule']}").flags(flags);
        setup.with(big("web", 1)).after("30s").launched()
    };
    assert_eq!((launched(""), launched("--status-taint=busy")), (2, 3));
}

#[test]
fn a_group_known_only_by_a_cordoned_node_grows_only_when_that_is_allowed() {
    let size = |flags| {
        let mut run = group("a", "size: 1").flags(flags).with(big("web", 2)).over(Faultless);
        Arc::make_mut(&mut run.cloud_group("a").spec.template).machines.clear();
        run.patch_node("a-1", "spec: {unschedulable: true}").wait("1s").sizes()[0]
    };
    assert_eq!((size(""), size("--scale-from-unschedulable")), (1, 3));
}

#[test]
fn a_weighted_group_is_raised_in_capacity_units_and_shrinks_by_them() {
    let setup = group("a", "instanceTypes: [m5.xlarge], weights: {m5.xlarge: 4}, max: 14");
    let mut run = setup.with(big("web", 4)).after("5m");
    assert_eq!((run.sizes(), run.launched(), run.refusals()), (vec![12], 3, vec![NoScaleUpReason::AtMaximum]));
    assert_eq!(run.scale("web", 1).wait("30m").sizes(), [4]);
}

#[test]
fn an_instance_that_overshoots_the_desired_units_is_removed_without_taking_another_along() {
    let setup = group("a", "instanceTypes: [m5.2xlarge, m5.large], weights: {m5.2xlarge: 4}, max: 20");
    let mut run = setup.with(small("web", 10)).after("5m");
    assert_eq!((run.launched(), run.pending()), (2, 0));
    run.scale("web", 2).wait("40m");
    assert_eq!((run.zones_of("a").len(), run.launched(), run.pending()), (1, 2, 0));
    assert_eq!(run.scale("web", 0).wait("30m").zones_of("a"), [""; 0]);
}

#[test]
fn a_mixed_group_is_sized_by_its_smallest_type() {
    let setup = group("a", "instanceTypes: [m5.2xlarge, m5.xlarge], outages: [{instanceTypes: [m5.2xlarge]}]");
    let run = setup.with(big("web", 4)).after("3m");
    assert_eq!((run.raises(), run.pending()), (vec!["a 0>4".into()], 0));
}

#[test]
fn a_pod_that_only_the_larger_of_two_types_holds_is_tried_a_few_times_and_no_more() {
    let pod = || small("web", 1).requests("cpu: 6");
    let lucky = group("a", "instanceTypes: [m5.2xlarge, m5.xlarge]").with(pod()).after("3m");
    assert_eq!((lucky.launched(), lucky.pending()), (1, 0));
    let unlucky = group("a", "instanceTypes: [m5.xlarge, m5.2xlarge], max: 50").with(pod()).after("2h");
    assert_eq!((unlucky.launched(), unlucky.sizes()), (3, vec![0]));
}

#[test]
fn in_a_group_of_mixed_weights_no_termination_overlaps_a_launch() {
    let watchful = Scripted::new(|action, world| {
        let group = &world.cloud.groups["a"];
        assert!(!matches!(action, Action::Terminate { .. }) || group.filled() >= group.spec.size, "a launch is due");
        None
    });
    let setup = group("a", "instanceTypes: [m5.xlarge, m5.2xlarge], weights: {m5.2xlarge: 2}, size: 3");
    let mut run = setup.with(big("web", 2)).over(watchful);
    run.until(|run| !run.tainted(keys::TO_BE_DELETED_TAINT).is_empty()).wait("4s").scale("web", 3).wait("5m");
    assert_eq!((run.raises(), run.removed().len()), (vec!["a 3>4".into()], 1));
}

#[test]
fn a_static_pod_that_is_only_assumed_does_not_rule_out_a_first_node() {
    let setup = group("a", "").with(daemon_set("agent", "100m")).with(small("web", 1).requests("cpu: 3900m"));
    assert_eq!(setup.after("3m").pending(), 0);
}
