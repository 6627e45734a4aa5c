//! Replacing nodes with cheaper ones, under `--consolidate`.

use tideline_core::model::keys;
use tideline_core::planner::UnremovableReason;

use super::commands::{explain, messages, plan};
use super::fixture::*;
use crate::scenario::Change;

const EXPENSIVE: &str = "instanceType: m5.2xlarge, size: 1";

fn with_a_cheap_group(expensive: &str, cheap: &str) -> Setup {
    group("cheap", &format!("instanceType: m5.xlarge, {cheap}")).group("dear", expensive).flags("--consolidate")
}

#[test]
fn a_well_used_node_goes_if_its_pods_fit_elsewhere_and_only_when_asked() {
    let setup = || group("a", "instanceType: m5.xlarge, size: 4").with(small("web", 12));
    assert_eq!(setup().after("1h").sizes(), [4]);
    let mut run = setup().flags("--consolidate").after("4m");
    assert_eq!((run.sizes(), run.tainted(keys::DELETION_CANDIDATE_TAINT).len()), (vec![4], 1));
    assert_eq!((run.wait("3h").sizes(), run.evicted().len(), run.launched()), (vec![3], 3, 4));
}

#[test]
fn a_node_is_replaced_by_a_cheaper_one_that_is_ready_before_the_first_eviction() {
    let mut run = with_a_cheap_group(EXPENSIVE, "bootTime: 4m").with(small("web", 4)).after("0s");
    run.until(|run| !run.evicted().is_empty());
    assert!(run.sim.world.kube.nodes["cheap-1"].ready);
    assert_eq!((run.wait("3h").sizes(), run.evicted().len(), run.launched()), (vec![1, 0], 4, 2));
    assert!(run.sim.world.kube.ledger.waits.iter().all(|wait| wait.is_zero()));
}

#[test]
fn several_nodes_are_replaced_by_one() {
    let setup = group("large", "instanceType: m5.4xlarge").group("small", "instanceType: m5.2xlarge, size: 3");
    let run = setup.flags("--consolidate").with(small("web", 3).requests("cpu: 5")).after("2h");
    assert_eq!((run.sizes(), run.evicted().len(), run.launched()), (vec![1, 0], 3, 4));
}

#[test]
fn a_move_must_save_the_minimum() {
    let sizes = |flags| {
        let setup = group("amd", "instanceType: m6a.xlarge").group("intel", "instanceType: m6i.xlarge, size: 1");
        setup.flags("--consolidate").flags(flags).with(big("web", 1)).after("1h").sizes()
    };
    assert_eq!(["", "--consolidate-min-saving=0.02"].map(sizes), [[0, 1]; 2]);
    assert_eq!(["--consolidate-min-saving=10%", "--consolidate-min-saving=0.019"].map(sizes), [[1, 0]; 2]);
}

#[test]
fn no_node_is_replaced_from_a_group_of_lower_priority() {
    let sizes = |table| {
        with_a_cheap_group(EXPENSIVE, "")
            .flags("--expander=priority")
            .with(priorities(table))
            .with(small("web", 4))
            .after("1h")
            .sizes()
    };
    assert_eq!(["2: [dear], 1: [cheap]", "1: [dear, cheap]"].map(sizes), [[0, 1], [1, 0]]);
}

#[test]
fn pods_go_back_to_spot_after_a_shortage_and_are_left_alone_until_then() {
    let setup = group("demand", "instanceType: m5.xlarge")
        .group("spot", "instanceType: m5.xlarge, spotPercent: 100, outages: [{until: 3h}]");
    let mut run = setup.flags("--consolidate --expander=price").with(big("web", 3)).after("3h");
    assert_eq!((run.pending(), run.evicted().len(), run.launched()), (0, 0, 3));
    assert_eq!((run.wait("1h").sizes(), run.evicted().len(), run.launched()), (vec![0, 3], 3, 6));
}

#[test]
fn spot_that_comes_late_is_put_to_use_and_not_added_again() {
    let spot = "instanceType: m5.xlarge, size: 1, spotPercent: 100, outages: [{until: 20m}]";
    let setup = group("demand", "instanceType: m5.xlarge").group("spot", spot).flags("--consolidate --expander=price");
    let run = setup.flags("--initial-node-group-backoff-duration=2h").with(big("web", 2)).after("1h");
    assert_eq!((run.sizes(), run.launched()), (vec![0, 2], 3));
}

#[test]
fn a_move_that_no_longer_works_when_its_replacement_is_ready_is_dropped_with_nothing_evicted() {
    let mut run = with_a_cheap_group(EXPENSIVE, "").with(small("web", 4)).after("0s");
    run.until(|run| run.sizes() == [1, 1]).scale("web", 7).wait("2h");
    assert_eq!((run.sizes(), run.evicted().len(), run.pending()), (vec![0, 1], 0, 0));
}

#[test]
fn a_fit_that_the_scheduler_could_spoil_is_not_counted_on() {
    // The large pod fits only where the small one would go first.
    let mut run = group("a", "instanceType: m5.xlarge, size: 3").flags("--consolidate").after("0s");
    let on = |name: &str, node: &str, cpu: &str| {
        small(name, 1).requests(cpu).spec(&format!("nodeSelector: {{{}: {node}}}", keys::HOSTNAME))
    };
    run.apply(on("first", "a-1", "cpu: 2100m")).apply(on("second", "a-2", "cpu: 3100m"));
    run.wait("1s");
    run.patch_node("a-1", "spec: {unschedulable: true}").patch_node("a-2", "spec: {unschedulable: true}");
    run.apply(small("large", 1).requests("cpu: 1700m")).apply(small("little", 1).requests("cpu: 700m")).wait("1s");
    run.patch_node("a-1", "spec: {unschedulable: false}").patch_node("a-2", "spec: {unschedulable: false}");
    assert_eq!((run.wait("1h").sizes(), run.evicted().len()), (vec![3], 0));
    assert_eq!(run.scale("second", 0).apply(on("lighter", "a-2", "cpu: 2100m")).wait("1h").sizes(), [2]);
}

#[test]
fn pods_that_may_not_be_disturbed_and_groups_at_their_minimum_stay() {
    let sizes = |dear: &str, pods: Object| with_a_cheap_group(dear, "").with(pods).after("2h").sizes();
    assert_eq!(sizes(EXPENSIVE, small("web", 4).annotated(keys::DO_NOT_DISRUPT, "true")), [0, 1]);
    assert_eq!(sizes(&format!("{EXPENSIVE}, min: 1"), small("web", 4)), [0, 1]);
    assert_eq!(sizes(&format!("{EXPENSIVE}, options: {{scaleDownUtilizationThreshold: 0}}"), small("web", 4)), [0, 1]);
}

#[test]
fn a_node_that_is_lost_while_it_waits_for_its_replacement_ends_the_move() {
    let mut run = with_a_cheap_group(EXPENSIVE, "bootTime: 4m").with(small("web", 4)).after("0s");
    run.until(|run| run.sizes() == [1, 1]).wait("15s");
    assert!(matches!(run.why_kept("dear-1"), UnremovableReason::BeingReplaced(_)));
    assert_eq!((run.change(Change::Interrupt("dear".into(), 1)).wait("2h").sizes(), run.pending()), (vec![1, 0], 0));
}

#[test]
fn an_empty_node_goes_within_minutes_of_a_scale_up_unless_its_group_has_a_timer_of_its_own() {
    let size = |rest: &str, flags: &str| {
        let mut run =
            group("a", &format!("instanceType: m5.xlarge, {rest}")).flags(flags).with(big("web", 2)).after("2m");
        assert_eq!(run.scale("web", 1).wait("50s").sizes(), [2]);
        run.wait("2m").sizes()[0]
    };
    assert_eq!(size("", "--consolidate"), 1);
    assert_eq!(size("", "--consolidate --scale-down-delay-type-local"), 1);
    assert_eq!(size("", "--consolidate --consolidate-empty-after=5m"), 2);
    assert_eq!(size("options: {scaleDownUnneededTime: 20m}", "--consolidate"), 2);
    assert_eq!(size("", ""), 2);
}

#[test]
fn replacements_are_ordered_within_the_limit_for_one_scale_up() {
    let setup = with_a_cheap_group("instanceType: m5.4xlarge, size: 3", "").flags("--max-nodes-per-scaleup=1");
    let pods = big("web", 3).apart_by(keys::HOSTNAME);
    let run = setup.with(pods).after("1h");
    assert_eq!(run.raises(), ["cheap 0>1", "cheap 1>2", "cheap 2>3"]);
    assert_eq!(run.sizes(), [3, 0]);
}

#[test]
fn nothing_is_moved_out_of_or_into_a_group_that_is_being_refreshed() {
    for refreshed in ["dear", "cheap"] {
        let mut run = with_a_cheap_group(EXPENSIVE, "").with(small("web", 4)).after("0s");
        assert_eq!(run.change(Change::Refresh(refreshed.into(), time("1h"))).wait("59m").launched(), 1, "{refreshed}");
        assert_eq!(plan(&mut run)["remove"], serde_json::json!([]));
        assert_eq!(run.wait("15m").sizes(), [1, 0], "{refreshed}");
    }
}

#[test]
fn a_refresh_that_begins_while_the_replacement_boots_ends_the_move() {
    let mut run = with_a_cheap_group(EXPENSIVE, "").with(small("web", 4)).after("0s");
    run.until(|run| run.sizes() == [1, 1]).wait("55s").change(Change::Refresh("dear".into(), time("1h")));
    assert_eq!((run.wait("59m").evicted().len(), run.sizes()), (0, vec![0, 1]));
    assert!(messages(&explain(&mut run, "dear-1")).contains("an EKS upgrade or an instance refresh is running"));
}
