//! Failures that users of Cluster Autoscaler have reported, each with the right outcome. Numbers are those of the
//! reports at <https://github.com/kubernetes/autoscaler/issues>.
//!
//! Every `wait` also checks that no pod has died without an eviction.

use std::sync::Arc;

use tideline_cloudprovider::{CloudErrorKind, InstanceState};
use tideline_core::model::keys;
use tideline_core::planner::{AbortReason, Action, NoScaleUpReason, NodeEdit, Notice, Outcome};

use super::fixture::*;
use super::scripted::{Scripted, failure};
use crate::START;
use crate::network::{Crash, Faultless};

fn ci_job(replicas: u32) -> Object {
    big("ci", replicas).annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")
}

fn ebs_volume(name: &str, zone: &str, source: &str) -> [Object; 2] {
    let zonal = format!("matchExpressions: [{{key: {}, operator: In, values: [{zone}]}}]", keys::EBS_ZONE);
    let affinity = format!("nodeAffinity: {{required: {{nodeSelectorTerms: [{{{zonal}}}]}}}}");
    [
        object("PersistentVolume", name, &format!("spec: {{capacity: {{storage: 1Gi}}, {source}, {affinity}}}")),
        object("PersistentVolumeClaim", name, &format!("spec: {{volumeName: {name}}}")),
    ]
}

fn using(claim: &str) -> Object {
    small(claim, 1).spec(&format!("volumes: [{{name: data, persistentVolumeClaim: {{claimName: {claim}}}}}]"))
}

/// 10147, 5829.
#[test]
fn a_launch_that_succeeds_late_costs_no_busy_node_whenever_it_comes() {
    for seconds in [3, 4, 5, 6, 7, 10, 61, 63, 200, 1000] {
        let setup = group("a", &format!("size: 6, outages: [{{until: {seconds}s}}]")).with(ci_job(7));
        let mut run = setup.over(Scripted::observing());
        run.wait(&format!("{seconds}s"));
        let (now, size) = (run.sim.world.now(), run.sizes()[0]);
        run.sim.world.cloud.set_desired("a", size, now).unwrap();
        assert_eq!(run.wait("30m").pending(), 0);
        let written = run.sim.network.sizes_written();
        assert!(!written.is_empty() && written.iter().all(|size| *size == 7), "after {seconds} s: {written:?}");
    }
}

/// 9182.
#[test]
fn one_failure_in_a_burst_cancels_nothing_and_a_lagging_count_is_never_written() {
    let mut past = std::collections::VecDeque::new();
    let lagging = Scripted::new(move |action, world| {
        past.push_back((world.now(), world.cloud.read(None)));
        let Action::ReadGroups(read) = action else { return None };
        let (_, groups) = past.iter().rfind(|(at, _)| *at + time("12s") <= world.now()).unwrap_or(&past[0]);
        Some(Outcome::GroupsRead(read.clone(), Ok(groups.clone().into())))
    });
    let setup = group("a", "size: 60, max: 200, outages: [{from: 70s, until: 75s}]").with(ci_job(60));
    let mut run = setup.over(lagging);
    run.wait("1m").scale("ci", 76).wait("10s").scale("ci", 94).wait("10m");
    assert!(run.sim.network.sizes_written().is_sorted());
    assert_eq!((run.sizes(), run.launched(), run.pending()), (vec![94], 94, 0));
}

/// 3693, 1744.
#[test]
fn scale_down_does_not_provoke_a_rebalance_and_the_risk_is_pointed_out() {
    let elsewhere = |zone: &str| small(zone, 3).spec(&format!("nodeSelector: {{{}: us-east-1{zone}}}", keys::ZONE));
    let setup = group("a", &format!("{THREE_ZONES}, size: 9, azRebalance: true"));
    let run = setup.with(elsewhere("b")).with(elsewhere("c")).after("1h");
    assert_eq!((run.zones_of("a"), run.launched()), (vec!["us-east-1b", "us-east-1c"], 9));
    let warns = |notice: &Notice| matches!(notice, Notice::GroupWarning { warning, .. } if warning.contains("AZRebal"));
    assert_eq!(run.notices().filter(|(_, notice)| warns(notice)).count(), 1);
}

/// 3886, 4223.
#[test]
fn a_pod_that_binds_just_before_the_taint_is_found_although_the_watch_lags() {
    let mut network = Scripted::new(|action, world| {
        if let Action::EditNode { edit: NodeEdit::Mark { .. }, .. } = action {
            world.kube.apply(&ci_job(1).spec("nodeName: a-1").manifest());
            world.advance();
        }
        None
    });
    network.pod_watch_lag = time("10s");
    let mut run = group("a", "size: 1").over(network);
    run.wait("30m");
    assert!(matches!(run.aborts()[..], [AbortReason::PodBlocks(..)]));
    assert_eq!((run.sizes(), run.evicted().len(), run.node("a-1").taints.len()), (vec![1], 0, 0));
}

/// 4757, 5532.
#[test]
fn every_node_is_out_of_load_balancers_for_a_while_before_it_is_terminated() {
    let mut excluded_at = std::collections::BTreeMap::new();
    let balancer = Scripted::new(move |action, world| {
        if let Action::Terminate { instance, .. } = action {
            let (_, node) = world.kube.model.nodes().find(|(_, node)| node.instance == *instance).unwrap();
            assert!(node.labels.get(keys::EXCLUDE_FROM_LOAD_BALANCERS).is_some());
            assert!(world.now() >= excluded_at[&node.name] + time("20s"));
        } else if let Action::EditNode { node, edit: NodeEdit::Mark { .. } } = action {
            excluded_at.insert(node.clone(), world.now());
        }
        None
    });
    let setup = group("a", "size: 38, max: 40").with(object("Service", "front", "spec: {type: LoadBalancer}"));
    let mut run = setup.with(small("web", 150)).over(balancer);
    run.wait("1m").scale("web", 50).wait("1h");
    assert!(run.removed().len() >= 20 && run.pending() == 0, "{:?}", run.sizes());
}

/// 4438, 1795.
#[test]
fn on_demand_is_reached_past_three_exhausted_spot_groups_and_spot_is_used_again_later() {
    for (cause, reached_within) in [("noCapacity", "20s"), ("neverJoins", "47m")] {
        let exhausted = format!("max: 20, outages: [{{cause: {cause}, until: 1h}}]");
        let setup =
            ["spot-a", "spot-b", "spot-c"].iter().fold(group("on-demand", ""), |all, it| all.group(it, &exhausted));
        let setup = setup.flags("--expander=priority").with(priorities("20: [spot], 10: [on-demand]"));
        let mut run = setup.with(big("web", 10)).after(reached_within);
        assert_eq!((run.raises().len(), run.sizes()[0]), (4, 10), "{cause}");
        run.wait("70m").scale("web", 12).wait("2m");
        assert_eq!((run.sizes().iter().sum::<u32>(), run.sizes()[0], run.pending()), (12, 10, 0), "{cause}");
    }
}

/// 2930.
#[test]
fn an_instance_held_by_a_lifecycle_hook_is_terminated_once_and_is_no_capacity() {
    let mut run = group("a", "size: 2").with(big("web", 1)).over(Scripted::observing());
    run.cloud_group("a").shutdown_time = time("1h");
    run.wait("1s").silence(&["a-2"]).wait("25m").scale("web", 3).wait("3m");
    assert_eq!((run.sizes(), run.pending(), run.has_node("a-2")), (vec![3], 0, true));
    assert_eq!(run.wait("2h").sim.network.terminations(), 1);
}

/// 4851.
#[test]
fn capacity_units_are_not_taken_for_nodes() {
    let weighted = "instanceTypes: [m5.2xlarge, m5.xlarge], weights: {m5.2xlarge: 2}, size: 2, \
                    outages: [{instanceTypes: [m5.2xlarge]}]";
    let mut run = group("a", weighted).with(big("web", 4)).over(Scripted::observing());
    assert_eq!((run.wait("30m").sizes(), run.launched()), (vec![4], 3));
    run.scale("web", 5).wait("1h");
    assert_eq!((run.sim.network.sizes_written(), run.pending()), (vec![4, 5], 0));
}

/// 2809.
#[test]
fn a_pod_that_the_reserve_keeps_off_the_smaller_type_costs_at_most_one_wrong_node() {
    for (reserve, launches) in [("", 1), ("real: {allocatable: {memory: 14Gi}}", 2)] {
        let request = if reserve.is_empty() { "memory: 15Gi" } else { "memory: 14400Mi" };
        let setup =
            group("large", "instanceType: m5.2xlarge").group("small", &format!("instanceType: t3.xlarge, {reserve}"));
        let mut run = setup.with(small("web", 1).requests(request)).over(Scripted::observing());
        assert_eq!((run.wait("30m").sizes(), run.pending()), (vec![1, 0], 0));
        assert!(run.launched() <= launches);
        run.sim.crash(Crash { downtime: time("15s"), keeps_state: true });
        assert_eq!((run.wait("1m").scale("web", 5).wait("10s").sizes()[1], run.wait("2m").pending()), (0, 0));
    }
}

/// 6452.
#[test]
fn a_taint_or_a_size_that_the_group_has_shed_no_longer_counts() {
    for old in ["taints: ['gpu:NoSchedule']", "resources: {cpu: 2}"] {
        let mut run = group("a", &format!("size: 1, {old}")).group("model", "max: 0").after("30m");
        assert_eq!((run.apply(big("web", 1)).wait("5m").sizes(), run.pending()), (vec![0, 0], 1));
        let mut template = (*run.cloud_group("model").spec.template).clone();
        template.revision = "2".into();
        run.cloud_group("a").spec.template = Arc::new(template);
        assert_eq!((run.wait("5m").sizes(), run.pending()), (vec![1, 0], 0), "{old}");
    }
}

/// 3217.
#[test]
fn a_mixed_group_that_delivers_small_nodes_gives_way_or_gives_up_with_a_reason() {
    let mixed = "instanceTypes: [m5.xlarge, m5.large], size: 1, max: 50, outages: [{instanceTypes: [m5.xlarge]}]";
    let setup = group("a", mixed).with(big("full", 1)).with(small("web", 5).requests("cpu: 1500m"));
    for certain in [true, false] {
        let mut run = setup.clone().group("b", if certain { "" } else { "max: 0" }).over(Faultless);
        run.cloud_group("b").launches_suspended = true;
        assert_eq!(run.wait("30m").sizes(), [6, 0]);
        run.cloud_group("b").launches_suspended = false;
        run.wait("2m").apply(small("wide", 1).requests("cpu: 3")).wait("2h");
        if certain {
            assert_eq!((run.launched(), run.pending()), (7, 0));
        } else {
            assert_eq!((run.launched(), run.pending()), (9, 1));
            assert!(run.refusals().iter().any(|refusal| !matches!(refusal, NoScaleUpReason::AtMaximum)));
        }
    }
}

/// 4848, 5489.
#[test]
fn a_group_grows_into_the_zone_that_a_spread_lacks() {
    let setup = group("a", &format!("{THREE_ZONES}, size: 2"))
        .group("other", "zones: [us-east-1c], min: 1, taints: ['theirs:NoSchedule']");
    let run = setup.with(small("web", 3).spread_over_zones(1)).after("1h");
    assert_eq!((run.raises(), run.pending()), (vec!["a 2>3".into()], 0));
}

/// 1431, 3845.
#[test]
fn a_volume_in_a_zone_without_a_node_gets_one_there() {
    let zonal = group("a", "zones: [us-east-1a]").group("b", "zones: [us-east-1b]").group("c", "zones: [us-east-1c]");
    for (setup, raise) in [(zonal, "c 0>1"), (group("a", &format!("{THREE_ZONES}, min: 2")), "a 2>3")] {
        let storage = ebs_volume("db", "us-east-1c", "csi: {driver: ebs.csi.aws.com, volumeHandle: vol-1}");
        let run = storage.into_iter().fold(setup, Setup::with).with(using("db")).after("1h");
        assert_eq!((run.raises(), run.pending()), (vec![raise.into()], 0));
    }
}

/// 4517, 8241.
#[test]
fn attachment_limits_decide_how_many_nodes_come_and_how_many_stay() {
    let mut setup = group("a", "size: 1");
    for number in 0..84 {
        let source = match number % 2 {
            0 => format!("csi: {{driver: ebs.csi.aws.com, volumeHandle: vol-{number}}}"),
            _ => format!("awsElasticBlockStore: {{volumeID: vol-{number}}}"),
        };
        let name = format!("db{number}");
        setup = ebs_volume(&name, "us-east-1a", &source).into_iter().fold(setup, Setup::with);
        setup = setup.with(using(&name).requests("cpu: 10m"));
    }
    let run = setup.after("1h");
    assert_eq!((run.raises(), run.removed().len(), run.pending()), (vec!["a 1>4".into()], 0, 0));
}

/// 8162, 9287.
#[test]
fn a_hostname_spread_shrinks_only_if_it_honours_taints_and_never_flaps() {
    for (policy, nodes) in [("Honor", 1), ("Ignore", 3)] {
        let spread = format!(
            "topologySpreadConstraints: [{{maxSkew: 1, topologyKey: {}, whenUnsatisfiable: DoNotSchedule, \
             nodeTaintsPolicy: {policy}, labelSelector: {{matchLabels: {{app: web}}}}}}]",
            keys::HOSTNAME
        );
        let run = group("a", "size: 3").with(small("web", 3).requests("cpu: 100m").spec(&spread)).after("2h");
        assert_eq!((run.sizes(), run.launched(), run.pending()), (vec![nodes], 3, 0), "{policy}");
    }
}

/// <https://github.com/kubernetes/kops/issues/16871>.
#[test]
fn stopped_warm_instances_are_neither_capacity_nor_ill_health_and_are_left_alone() {
    let mut run = group("a", "size: 8").over(Scripted::observing());
    let warm = run.cloud_group("a");
    warm.servers[3..].iter_mut().for_each(|server| server.instance.state = InstanceState::Parked);
    warm.spec.size = 3;
    run.silence(&["a-4", "a-5", "a-6", "a-7", "a-8"]).apply(big("web", 5)).wait("2h");
    assert_eq!((run.raises(), run.pending()), (vec!["a 3>5".into()], 0));
    assert_eq!((run.sim.report.nodes.unready, run.sim.network.terminations()), (0, 0));
}

/// 7873.
#[test]
fn idle_nodes_go_although_the_process_restarts_every_five_minutes() {
    let mut run = group("a", "size: 40, max: 40").over(Scripted::observing());
    for _ in 0..3 {
        run.wait("5m").sim.crash(Crash { downtime: time("15s"), keeps_state: true });
    }
    assert_eq!(run.sizes(), [0]);
}

/// 252, 3877.
#[test]
fn with_half_of_all_reads_throttled_pods_still_get_nodes_and_calls_stay_few() {
    let mut reads = 0;
    let throttled = Scripted::new(move |action, world| {
        reads += u32::from(matches!(action, Action::ReadGroups(_)));
        let refused = matches!(action, Action::ReadGroups(_)) && reads % 2 == 1 && world.now() < START + time("5m");
        refused.then(|| failure(action.clone(), CloudErrorKind::Transient))
    });
    let setup = (0..300).fold(Setup::default(), |all, number| all.group(&format!("g{number}"), ""));
    let mut run = setup.with(big("web", 5)).over(throttled);
    assert_eq!((run.wait("90s").pending(), run.launched()), (0, 5));
    assert!(run.wait("210s").sim.network.calls.len() < 40, "{}", run.sim.network.calls.len());
}

#[test]
fn nothing_shrinks_while_the_cloud_cannot_be_read() {
    let blackout = Scripted::new(|action, world| {
        let dark = (START + time("1m")..START + time("30m")).contains(&world.now());
        (dark && matches!(action, Action::ReadGroups(_))).then(|| failure(action.clone(), CloudErrorKind::Transient))
    });
    let mut run = group("a", "size: 2").over(blackout);
    assert_eq!(run.wait("29m").removals_started().len(), 0);
    assert_eq!(run.wait("3m").sizes(), [0]);
}
