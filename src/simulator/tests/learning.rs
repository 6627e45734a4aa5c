//! What real nodes show outranks a prediction, and whatever is learned can be unlearned.

use serde_json::{Value, json};
use tideline_core::explain::Explainer;
use tideline_core::model::{Key, Kind};
use tideline_core::planner::{Absence, NoScaleUpReason, Notice, UnremovableReason};

use super::fixture::*;
use super::scripted::Scripted;
use crate::network::{Crash, Faultless, Network};

const DAEMON_POD: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";
const LABELLED: &str = "labels: {k8s.amazonaws.com/accelerator: a10g}";

/// Plays it over a network under which the state is stored.
fn storing(setup: Setup, duration: &str) -> Run<Scripted> {
    let mut run = setup.over(Scripted::observing());
    run.wait(duration);
    run
}

fn restart(run: &mut Run<Scripted>) -> &mut Run<Scripted> {
    run.sim.crash(Crash { downtime: time("15s"), keeps_state: true });
    run.wait("20s")
}

/// Restarts with these entries in the stored state of group `a`.
fn restart_having_learned<'r>(run: &'r mut Run<Scripted>, entries: &str) -> &'r mut Run<Scripted> {
    let (text, _) = run.sim.saved_state.as_mut().unwrap();
    let mut state: Value = serde_json::from_str(text).unwrap();
    let learned = state["groups"]["a"]["learned"].as_object_mut().unwrap();
    learned.retain(|key, _| !["sawLaunch", "newestNode"].contains(&key.as_str()));
    learned.extend(yaml(entries).as_object().unwrap().clone());
    *text = state.to_string();
    restart(run)
}

fn taint_both(run: &mut Run<impl Network>, taint: &str) {
    for node in ["a-1", "a-2"] {
        run.patch_node(node, &format!("spec: {{taints: [{{{taint}, effect: NoSchedule}}]}}"));
    }
}

/// A group whose one GPU is offered as four of `resource`.
fn sliced(resource: &str, rest: &str) -> Setup {
    group(
        "a",
        &format!("instanceType: g5.2xlarge, real: {{allocatable: {{nvidia.com/gpu: 0, {resource}: 4}}}}, {rest}"),
    )
}

#[test]
fn a_daemon_set_that_fits_no_node_is_charged_to_none() {
    let run = group("a", "").with(daemon_set("logs", "1")).with(daemon_set("odd", "64")).with(small("web", 12));
    assert_eq!(run.after("3m").raises(), ["a 0>4"]);
    let crowded_out = group("a", "").with(daemon_set("a-large-one", "3500m")).with(daemon_set("logs", "1"));
    assert_eq!(crowded_out.with(small("web", 3)).after("30s").raises(), ["a 0>1"]);
}

#[test]
fn a_daemon_set_whose_pods_never_start_is_charged_only_if_that_is_asked_for() {
    let stuck = || daemon_set("odd", "3").spec("schedulingGates: [{name: never}]");
    let setup = |size: &str, flags: &str| group("a", size).flags(flags).with(stuck()).with(big("web", 0));
    let mut run = setup("min: 1", "").after("2m");
    assert_eq!(run.scale("web", 4).wait("3m").raises(), ["a 1>4"]);
    assert_eq!(setup("min: 1", "--force-ds").after("2m").scale("web", 4).wait("3m").pending(), 3);

    let mut from_zero = setup("min: 0", "").group("system", "min: 1, max: 1").after("2m");
    assert_eq!(from_zero.scale("web", 4).wait("5m").raises(), ["a 0>1", "a 1>3"]);
}

#[test]
fn the_reason_for_a_pod_that_daemons_crowd_out_names_the_largest() {
    let setup = group("a", "").with(daemon_set("logs", "100m")).with(daemon_set("scanner", "2"));
    let run = setup.with(daemon_set("odd", "64")).with(big("web", 1)).after("1m");
    let (cluster, report) = (&run.sim.world.kube.model, &run.sim.report);
    let planner =
        tideline_core::planner::Planner::new(tideline_input::flags::settings_from(&[""; 0]).unwrap().planner, 0);
    let explanation =
        Explainer { cluster, planner: &planner, report }.explain_pod(cluster.pod(run.pod("web-1")).unwrap());
    let message = &explanation.groups[0].obstacles[0].message;
    assert!(message.ends_with("(DaemonSet default/scanner takes 2)"), "{message}");
    let absent = report.next_nodes[0][0].daemons.iter().filter_map(|it| Some((it.key.to_string(), it.absence?)));
    assert_eq!(Vec::from_iter(absent), [("default/odd".into(), Absence::TooLarge)]);
}

#[test]
fn a_replica_that_calls_itself_a_daemon_is_not_expected_on_new_nodes() {
    let mut run = group("a", "min: 1").with(big("odd", 1).annotated(DAEMON_POD, "true")).after("5m");
    assert_eq!(run.apply(big("web", 3)).wait("2m").raises(), ["a 1>4"]);
}

#[test]
fn a_replica_that_calls_itself_a_daemon_and_takes_a_new_node_is_no_fault_of_the_group() {
    let mut run = group("a", "").with(big("odd", 1).annotated(DAEMON_POD, "true")).after("1m");
    assert_eq!((run.apply(big("web", 1)).wait("5m").sizes(), run.pending()), (vec![2], 0));
}

#[test]
fn a_daemon_without_a_daemon_set_is_charged_while_every_node_runs_it() {
    let agent = workload("Pod", "agent", "").requests("cpu: 2").annotated(DAEMON_POD, "true");
    let setup = group("a", "min: 1").with(agent);
    assert_eq!(setup.clone().after("5m").apply(small("web", 6)).wait("10s").raises(), ["a 1>3"]);
    assert_eq!(
        setup.clone().after("5m").delete("agent").wait("1m").apply(small("web", 8)).wait("10s").raises(),
        ["a 1>2"]
    );
    assert_eq!(setup.after("5m").apply(big("web", 1)).wait("3m").pending(), 0, "one node shows that it is alone");
}

#[test]
fn accelerators_under_any_name_are_no_failed_launch() {
    for resource in ["nvidia.com/mig-1g.5gb", "nvidia.com/gpu.shared", "example.com/slice"] {
        for labels in ["", LABELLED] {
            let setup = sliced(resource, &format!("resources: {{{resource}: 4}}, {labels}"));
            let mut run = setup.with(small("infer", 4).requests(&format!("{resource}: 1"))).after("20m");
            run.scale("infer", 5).wait("90s");
            let outcome = (run.failures(), run.sim.report.nodes.ready, run.pending());
            assert_eq!(outcome, (vec![], 2, 0), "{resource} {labels}");
        }
    }
}

#[test]
fn an_idle_node_with_accelerators_of_an_unknown_name_becomes_ready_in_time() {
    let mut run = sliced("example.com/slice", "").with(small("web", 1)).after("30m");
    assert_eq!((run.failures(), run.sim.report.nodes.ready), (vec![], 1));
    assert_eq!(run.apply(small("infer", 5).requests("example.com/slice: 1")).wait("2m").pending(), 0);
}

#[test]
fn a_group_seen_to_offer_only_slices_is_expected_to_have_no_whole_gpu_until_that_is_long_ago() {
    let mut run =
        sliced("nvidia.com/mig-1g.5gb", "size: 1").with(small("train", 1).requests("nvidia.com/gpu: 1")).after("5h");
    assert_eq!((run.launched(), run.sizes()), (1, vec![0]));
    run.cloud_group("a").spec.real.allocatable.clear();
    assert_eq!(run.wait("90m").pending(), 0);
}

#[test]
fn a_broken_device_plugin_does_not_close_its_group() {
    let broken =
        "instanceType: g5.2xlarge, min: 1, real: {allocatable: {nvidia.com/gpu: 0, vpc.amazonaws.com/pod-eni: 9}}";
    let mut run = group("a", broken).after("20m");
    run.cloud_group("a").spec.real.allocatable.clear();
    assert_eq!(run.apply(small("train", 1).requests("nvidia.com/gpu: 1")).wait("2m").pending(), 0);
}

#[test]
fn slices_count_for_utilisation_and_metrics_and_as_whole_devices_for_limits() {
    let slice = "nvidia.com/mig-1g.5gb";
    let infer = |pods| small("infer", pods).requests(&format!("cpu: 10m, {slice}: 1"));
    for labels in ["", LABELLED] {
        let run = sliced(slice, &format!("size: 1, {labels}")).with(infer(3)).after("20m");
        assert!(
            matches!(run.why_kept("a-1"), UnremovableReason::Utilized { utilization, .. } if utilization.value == 0.75)
        );
    }
    let run = sliced(slice, &format!("size: 1, {LABELLED}")).flags("--gpu-total=a10g:0:3").with(infer(20)).after("20m");
    assert_eq!((run.sizes(), run.refusals()), (vec![3], vec![NoScaleUpReason::OverLimit(vec!["a10g".into()])]));
    let resources = run.noticed(|notice| match notice {
        Notice::ScaledUp { gpu, .. } => Some(gpu.clone()?.resource),
        _ => None,
    });
    assert_eq!(resources, [slice]);
}

#[test]
fn a_taint_that_all_running_nodes_gain_is_not_the_groups_even_after_a_restart() {
    let mut run = storing(group("a", "").with(big("web", 2)), "70s");
    taint_both(&mut run, "key: maintenance");
    restart(run.wait("5m")).scale("web", 4).wait("2m");
    assert_eq!((run.raises(), run.pending()), (vec!["a 0>2".into(), "a 2>4".into()], 0));
}

#[test]
fn a_well_known_warning_is_not_the_groups_even_if_it_was_there_first() {
    for taint in [
        "key: aws-node-termination-handler/spot-itn, value: warned",
        "key: eks.amazonaws.com/nodegroup, value: unschedulable",
    ] {
        let mut run = group("a", "size: 2").with(big("web", 4)).over(Faultless);
        taint_both(&mut run, taint);
        assert_eq!(run.wait("3m").pending(), 0, "{taint}");
    }
}

#[test]
fn a_taint_that_was_there_first_is_believed_while_nodes_show_it_and_then_put_to_the_test() {
    let mut run = group("a", "size: 2").with(big("web", 3)).over(Faultless);
    taint_both(&mut run, "key: maintenance");
    assert_eq!((run.wait("9m").launched(), run.pending()), (2, 3));
    assert_eq!(run.wait("30m").pending(), 0);

    let lasting = group("a", "size: 2, real: {taints: ['secret:NoSchedule']}").with(big("web", 3)).after("5h");
    assert_eq!((lasting.launched(), lasting.sizes()), (3, vec![0]));
}

#[test]
fn a_label_that_running_nodes_gain_does_not_close_the_group_to_pods_that_avoid_it() {
    let avoids = "matchExpressions: [{key: draining, operator: DoesNotExist}]";
    let terms = format!("requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{{{avoids}}}]}}");
    let mut run =
        storing(group("a", "").with(big("web", 1).spec(&format!("affinity: {{nodeAffinity: {{{terms}}}}}"))), "5m");
    run.patch_node("a-1", "metadata: {labels: {draining: 'yes'}}").wait("5m");
    assert_eq!(restart(&mut run).scale("web", 3).wait("5m").pending(), 0);
    assert_eq!(run.launched(), 3);
}

#[test]
fn wrong_lessons_in_the_stored_state_do_not_keep_an_empty_group_closed() {
    for lesson in [
        "taints: [{key: maintenance, value: '', effect: NoSchedule}]",
        "labels: {disk: hdd}",
        "reserved: {cpu: 3000, pods: 1}",
        "reserved: {cpu: 9000000000000000000}, sawLaunch: true",
        "sizes: {custom: {allocatable: {cpu: 4000, memory: -1}}}, sawLaunch: true",
        "sizes: {custom: {allocatable: {cpu: 1}}}, sawLaunch: true, seenAt: 9000000000000000",
    ] {
        let mut run = storing(group("a", "size: 1, labels: {disk: ssd}"), "30m");
        restart_having_learned(&mut run, lesson).apply(big("web", 3).spec("nodeSelector: {disk: ssd}")).wait("5m");
        assert_eq!((run.sizes(), run.pending()), (vec![3], 0), "{lesson}");
    }
}

#[test]
fn a_pod_that_a_type_likely_holds_tries_it_before_the_next_size_up() {
    let sizes = |real: &str| {
        let setup = group("a", &format!("instanceType: m6i.16xlarge, real: {{allocatable: {{memory: {real}}}}}"));
        let run = setup.group("b", "instanceType: m6i.24xlarge").flags("--expander=least-waste");
        let run = run.with(small("db", 3).requests("cpu: 32, memory: 240Gi")).after("1h");
        (run.raises(), run.sizes())
    };
    assert_eq!(sizes("246Gi"), (vec!["a 0>1".into(), "a 1>3".into()], vec![3, 0]));
    assert_eq!(sizes("239Gi"), (vec!["a 0>1".into(), "b 0>3".into()], vec![0, 3]));
}

#[test]
fn an_empty_group_is_sized_by_its_twin_unless_its_own_tags_say_otherwise() {
    let raises = |twin: &str, own: &str| {
        let real = "real: {allocatable: {pods: 110}}";
        let setup = group("a", &format!("instanceType: {twin}, min: 1, max: 1, taints: ['other:NoSchedule'], {real}"));
        let setup = setup.group("b", &format!("instanceType: t3.medium, {real}, {own}"));
        setup.with(small("tiny", 100).requests("cpu: 10m")).after("30s").raises()
    };
    assert_eq!(raises("t3.medium", ""), ["b 0>1"]);
    assert_eq!(raises("t3.large", ""), ["b 0>6"]);
    assert_eq!(raises("t3.medium", "resources: {pods: 17}"), ["b 0>6"]);
}

#[test]
fn labels_that_only_name_a_group_or_its_template_or_its_zone_do_not_prevent_balancing() {
    let sizes = |key: &str, prefix: &str| {
        let add = |setup: Setup, zone: &str| {
            let labels = format!("real: {{labels: {{{key}: {prefix}{zone}}}}}");
            setup.group(&format!("pool-{zone}"), &format!("min: 1, zones: [us-east-1{zone}], {labels}"))
        };
        let setup = ["a", "b", "c"].into_iter().fold(Setup::default(), add).flags("--balance-similar-node-groups");
        let mut sizes = setup.with(big("web", 9)).after("3m").sizes();
        sizes.sort_unstable();
        sizes
    };
    assert_eq!(sizes("eks.amazonaws.com/sourceLaunchTemplateId", "lt-"), [3, 3, 3]);
    assert_eq!(sizes("example.com/node-group", "pool-"), [3, 3, 3]);
    assert_eq!(sizes("topology.example.com/site", "us-east-1"), [3, 3, 3]);
    assert_eq!(sizes("team", "pool-"), [1, 1, 7]);
}

#[test]
fn each_new_node_has_its_own_value_of_a_label_that_differs_on_every_node() {
    for values in [["a-1", "a-2", "a-3"], ["5f1c", "90ab", "c3d7"]] {
        let mut run = group("a", "min: 3").over(Faultless);
        for (node, value) in ["a-1", "a-2", "a-3"].into_iter().zip(values) {
            run.patch_node(node, &format!("metadata: {{labels: {{example.com/id: '{value}'}}}}"));
        }
        assert_eq!(run.apply(small("web", 6).apart_by("example.com/id")).wait("30s").raises(), ["a 3>6"]);
    }
}

#[test]
fn a_new_node_brings_its_own_local_storage_and_none_of_an_old_nodes_volumes() {
    const NODE: &str = "topology.topolvm.io/node";
    let raises = |claim: &str| {
        let class = object("StorageClass", "lvm", "provisioner: topolvm.io, volumeBindingMode: WaitForFirstConsumer");
        let terms =
            format!("nodeSelectorTerms: [{{matchExpressions: [{{key: {NODE}, operator: In, values: [a-1]}}]}}]");
        let source = "capacity: {storage: 1Gi}, csi: {driver: topolvm.io, volumeHandle: old}";
        let volume =
            object("PersistentVolume", "old", &format!("spec: {{{source}, nodeAffinity: {{required: {{{terms}}}}}}}"));
        let mut run = group("a", "min: 1").with(class).with(volume).with(big("web", 1)).over(Faultless);
        run.patch_node("a-1", &format!("metadata: {{labels: {{{NODE}: a-1}}}}"));
        let driver = json!({"metadata": {"name": "topolvm.io"}, "spec": {"storageCapacity": true}});
        run.sim.world.kube.put(Kind::CsiDriver, Key::new("", "topolvm.io"), driver);
        let capacity = json!({
            "metadata": {"name": "a-1", "namespace": "default"},
            "storageClassName": "lvm", "capacity": "1Gi", "nodeTopology": {"matchLabels": {NODE: "a-1"}},
        });
        run.sim.world.kube.put(Kind::CsiStorageCapacity, Key::new("default", "a-1"), capacity);
        run.wait("2m").apply(object("PersistentVolumeClaim", "data", &format!("spec: {{{claim}}}")));
        run.apply(small("db", 1).spec("volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"));
        run.wait("20m").raises()
    };
    assert_eq!(raises("storageClassName: lvm, resources: {requests: {storage: 10Gi}}"), ["a 1>2"]);
    assert_eq!(raises("volumeName: old"), [""; 0]);
}
