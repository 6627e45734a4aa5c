//! What the planner does differently on Cluster API and on an external gRPC server.

use tideline_cloudprovider::{Blocker, CloudErrorKind};
use tideline_core::planner::{Action, ConcernKind, FailureKind, Notice, Outcome, Safeguard, UnremovableReason};

use super::fixture::{Run, Setup, big, group, object, priorities, small, time};
use super::scripted::{Scripted, failure};
use crate::START;
use crate::cloud::Membership;
use crate::network::Network;
use crate::scenario::Change;

const CLUSTER_API: &str = "--cloud-provider=clusterapi";
const EXTERNAL_GRPC: &str = "--cloud-provider=externalgrpc";

fn blocker_of<N: Network>(run: &Run<N>, node: &str) -> String {
    match run.why_kept(node) {
        UnremovableReason::GroupBlocked(blocker) => blocker.cause,
        other => panic!("{node} is kept as {other}"),
    }
}

#[test]
fn the_first_instances_of_two_scale_sets_are_not_taken_for_each_other() {
    for provider in [CLUSTER_API, EXTERNAL_GRPC] {
        let busy = big("web", 1).spec("nodeSelector: {pool: b}");
        let groups = group("a", "size: 1").group("b", "size: 1, labels: {pool: b}");
        let run = groups.with(busy).flags(provider).after("15m");
        assert!(run.node("b-1").provider_id.ends_with("/virtualMachines/1"));
        assert_eq!((run.sizes(), run.removed()), (vec![0, 1], vec!["a-1".to_owned()]), "{provider}");
    }
}

#[test]
fn a_machine_that_gets_its_provider_id_is_neither_missed_nor_ordered_again() {
    let run = group("a", "").with(big("web", 3)).flags(CLUSTER_API).after("5m");
    assert_eq!((run.launched(), run.pending()), (3, 0));
    assert_eq!(run.noticed(|notice| matches!(notice, Notice::ReplyIncomplete { .. }).then_some(())), []);
}

#[test]
fn a_failed_instance_is_deleted_and_another_group_takes_its_pod_within_seconds() {
    for provider in [CLUSTER_API, EXTERNAL_GRPC] {
        let groups = group("a", "outages: [{cause: noCapacity}]").group("b", "").with(priorities("2: [a], 1: [b]"));
        let run = groups.with(big("web", 1)).flags(provider).flags("--expander=priority").after("90s");
        assert_eq!((run.sizes(), run.pending()), (vec![0, 1], 0), "{provider}");
        assert_eq!(run.failures()[0].0.kind, FailureKind::NoCapacity);
    }
}

#[test]
fn an_instance_is_spared_while_a_new_node_with_another_id_could_be_its_own() {
    let mut run = group("a", "").flags(EXTERNAL_GRPC).after("1s");
    run.set_membership("a", Membership::ForeignProviderIds).apply(big("web", 1)).wait("40m");
    assert_eq!((run.pending(), run.refused_writes()[0]), (0, "may_have_a_node"));
}

#[test]
fn no_pod_is_evicted_during_a_rollout_and_the_node_goes_after_it() {
    let during_a_rollout = || {
        let mut run = group("a", "size: 2").with(small("web", 2)).flags(CLUSTER_API).after("1s");
        run.change(Change::Refresh("a".into(), time("30m"))).wait("25m");
        run
    };
    let mut run = during_a_rollout();
    assert_eq!((run.evicted().len(), blocker_of(&run, "a-1").as_str()), (0, "it is being rolled out"));
    assert_eq!(run.wait("20m").sizes(), [1]);
    assert!(!Safeguard::RespectTheProvidersLimits.lifted(during_a_rollout).evicted().is_empty());
}

#[test]
fn no_node_goes_while_the_server_lists_more_instances_than_its_target_size() {
    let mut run = group("a", "size: 3").flags(EXTERNAL_GRPC).after("1s");
    run.cloud_group("a").spec.size = 2;
    assert_eq!(run.wait("20m").removals_started(), [""; 0]);
    assert!(blocker_of(&run, "a-1").contains("more instances than its desired size"));
}

#[test]
fn an_unanswered_increase_is_awaited_and_not_sent_again() {
    let launches = || {
        let mut is_first = true;
        let times_out_once = Scripted::new(move |action, _| {
            let is_lost = matches!(action, Action::SetDesired { .. }) && std::mem::take(&mut is_first);
            is_lost.then(|| failure(action.clone(), CloudErrorKind::Uncertain))
        });
        let mut run = group("a", "").with(big("web", 2)).flags(EXTERNAL_GRPC).over(times_out_once);
        // The server carries the first call out long after its deadline.
        run.wait("40s").sim.world.cloud.resize("a", 0, 2, START + time("40s")).unwrap();
        assert_eq!(run.wait("5m").pending(), 0);
        run.launched()
    };
    assert_eq!((launches(), Safeguard::NeverRepeatAnIncrease.lifted(launches)), (2, 4));
}

#[test]
fn a_delete_mark_that_an_earlier_autoscaler_left_on_a_busy_machine_is_taken_back() {
    let sizes = || {
        let mut run = group("a", "size: 2").with(big("web", 1)).flags(CLUSTER_API).after("1s");
        let busy = run.pods_of("web").next().unwrap().node().cloned().unwrap();
        let servers = &mut run.cloud_group("a").servers;
        servers.iter_mut().for_each(|server| server.has_delete_mark = server.node == busy);
        run.wait("20m").sizes()
    };
    assert_eq!((sizes(), Safeguard::AbandonUnfinishedTerminations.lifted(sizes)), (vec![1], vec![2]));
}

#[test]
fn a_group_that_cannot_be_read_is_neither_lost_nor_changed_and_the_others_go_on() {
    let fails_for_a_while = Scripted::new(|action, world| {
        let is_failing = (START + time("1s")..START + time("30m")).contains(&world.now());
        let is_a_read = matches!(action, Action::ReadGroups(_));
        let mut outcome = (is_failing && is_a_read).then(|| world.perform(action.clone()))?;
        if let Outcome::GroupsRead(_, Ok(reply)) = &mut outcome {
            reply.groups.retain(|group| group.name != "a");
            reply.unreadable.insert("a".into(), Blocker::new("the server fails", "mend it"));
        }
        Some(outcome)
    });
    let groups = group("a", "size: 1").group("b", "").with(priorities("2: [a], 1: [b]"));
    let mut run = groups.flags(EXTERNAL_GRPC).flags("--expander=priority").over(fails_for_a_while);
    run.wait("15m");
    assert_eq!(blocker_of(&run, "a-1"), "the server fails");
    assert!(matches!(run.sim.report.concerns[0].kind, ConcernKind::Unreadable(_)));
    assert_eq!(run.apply(big("web", 2)).wait("5m").sizes(), [1, 1]);
    assert_eq!(run.noticed(|notice| matches!(notice, Notice::GroupLost { .. }).then_some(())), []);
    assert_eq!(run.scale("web", 0).wait("30m").sizes(), [0, 0]);
}

#[test]
fn prices_come_from_the_server_or_from_overlays_and_never_from_ec2s_table() {
    let spend = |setup: Setup| {
        let spend = setup.with(big("web", 1)).after("30s").sim.report.spend.clone().unwrap();
        (spend.by_group[0], spend.sources[0].name())
    };
    let m5 = || group("a", "size: 1, instanceType: m5.xlarge, real: {labels: {disk: fast}}");
    assert_eq!(spend(m5().flags(EXTERNAL_GRPC)), (0.192, "provider"));
    assert_eq!(spend(m5().flags(CLUSTER_API)), (0.0, "overlays"));

    let rule = "spec: {price: '0.5', requirements: [{key: karpenter.sh/nodepool, operator: In, values: [a]}]}";
    let with_overlay = m5().with(object("NodeOverlay", "price", rule)).flags("--enable-node-overlays");
    assert_eq!(spend(with_overlay.flags(CLUSTER_API)), (0.5, "overlays"));
}

#[test]
fn a_gpu_limit_counts_the_nodes_with_the_providers_own_label() {
    let gpus = group("a", "resources: {nvidia.com/gpu: 1}, labels: {cluster-api/accelerator: t4}");
    let run = gpus.with(big("web", 3)).flags(CLUSTER_API).flags("--gpu-total=t4:0:2").after("5m");
    assert_eq!(run.sizes(), [2]);
}
