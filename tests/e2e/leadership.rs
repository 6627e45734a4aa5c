//! One leader at a time, and what its successor inherits.

use serde_json::json;
use tideline_lab::{Group, Workload, until_some};

use crate::support::*;

#[test]
fn the_lease_passes_to_the_standby_on_sigterm_and_losing_it_ends_the_process() {
    let world = world();
    world.add_group(Group::new("workers", "m5.xlarge"));
    // The Lease never runs out, so only a release can explain a hand-over.
    let flags = ["--leader-elect-lease-duration=1h", KEEP_NODES];
    let start_as = |account: &str| {
        let mut invocation = invocation(&world, &flags);
        invocation.kubeconfig = world.control_plane.chart_kubeconfig(account, &[]);
        world.run(&invocation)
    };
    let leader = start_as("leader");
    let first = until_some("the Lease is taken", || lease_holder(&world));
    assert!(first.starts_with(&format!("{}_", gethostname::gethostname().display())), "{first}");
    expect_event(&world, "LeaderElection", "Lease", "cluster-autoscaler", &format!("{first} became leader"));

    let standby = start_as("standby");
    let by_standby = || world.control_plane.requests().into_iter().filter(|request| request.account == "standby");
    let lists_of_pods = || by_standby().filter(|request| request.resource == "pods" && request.verb == "list").count();
    standby.until("the standby has seen the Lease", || by_standby().any(|request| request.resource == "leases"));
    standby.until("the standby has listed the pods", || lists_of_pods() == 1);
    world.deploy(Workload::deployment("web", 1, "3"));
    leader.until("the pod runs", || world.running("web") == 1);
    assert_eq!(standby.get("/health-check").status, 200);
    let page = standby.page("/status.json");
    assert_eq!((page.status.as_u16(), &page.json()["leader"]["identity"]), (503, &json!(first)));
    assert_eq!(by_standby().filter(|request| request.is_write()).count(), 0, "a standby writes nothing");
    assert_eq!(sizes_asked(&world, "workers"), [1]);

    standby.signal("STOP");
    leader.signal("TERM");
    assert_eq!(leader.wait_for_exit().code(), Some(0));
    assert_eq!(lease_holder(&world), None, "the Lease is released");
    assert!(world.api().find(STATUS_MAP).is_some(), "the status ConfigMap is kept for the successor");
    standby.signal("CONT");
    standby.until("the standby leads", || lease_holder(&world).is_some_and(|holder| holder != first));
    world.scale("web", 2);
    standby.until("the second pod runs", || world.running("web") == 2);
    assert_eq!(sizes_asked(&world, "workers"), [1, 2]);
    assert_eq!(lists_of_pods(), 1, "it decides on what it has watched while it stood by");

    world.api().patch(LEASE, &json!({"spec": {"holderIdentity": "another-autoscaler"}}));
    let exit = standby.wait_for_exit();
    assert!(exit.code().is_some_and(|code| code != 0), "{exit}");
    assert_eq!(lease_holder(&world).as_deref(), Some("another-autoscaler"), "a Lease that is not ours is left alone");
    assert_nothing_forbidden(&world);
    world.assert_no_harm();
}

#[test]
fn a_drain_cut_short_by_a_crash_is_finished_by_the_successor_without_killing_a_pod() {
    let world = world();
    let nodes = world.add_group(Group::new("workers", "m5.xlarge").size(2));
    let [spare, drained] = &nodes[..] else { unreachable!() };
    disable_scale_down(&world, spare);
    world.deploy_on(drained, Workload::deployment("web", 2, "200m"));
    world.kubelets.hold_shutdowns(true);

    let crashed = start(&world, &[]);
    crashed.until("the drain has begun", || world.pods("web").len() > 2);
    crashed.kill();
    assert!(has_taint(&world, drained, HARD_TAINT));

    let successor = start(&world, &[]);
    // Longer than a successor waits before it touches what it finds.
    successor.let_scan(15);
    assert_eq!(world.aws.calls(TERMINATE).len(), 0, "the evicted pods are still shutting down");

    world.kubelets.hold_shutdowns(false);
    successor.until("the node is gone", || world.node(drained).is_none());
    successor.until("its pods run elsewhere", || world.hosts("web") == [spare.as_str(); 2]);
    successor.let_scan(3);
    assert_eq!(world.aws.desired("workers"), 1);
    assert_eq!((world.aws.calls(TERMINATE).len(), world.aws.calls(RESIZE).len()), (1, 0));
    world.assert_no_harm();
}

#[test]
fn a_removal_is_undone_on_sigterm_and_after_a_crash_if_the_node_is_needed_again() {
    let world = world();
    let nodes = world.add_group(Group::new("workers", "m5.xlarge").size(2));
    let [spare, marked] = &nodes[..] else { unreachable!() };
    disable_scale_down(&world, spare);
    world.deploy_on(marked, Workload::deployment("web", 1, "200m"));
    let pod = format!("/api/v1/namespaces/default/pods/{}", text(&world.pods("web")[0]["metadata"]["name"]));
    let labels = || world.node(marked).unwrap()["metadata"]["labels"].take();
    let labels_before = labels();

    // Without an election, the successor need not wait for the Lease to run out.
    let start_removal = || {
        let tideline = start(&world, &["--leader-elect=false", "--node-delete-delay-after-taint=1h"]);
        tideline.until("the node is marked for removal", || has_taint(&world, marked, HARD_TAINT));
        tideline
    };
    let stopped = start_removal();
    stopped.signal("TERM");
    assert_eq!(stopped.wait_for_exit().code(), Some(0));
    assert!(!has_taint(&world, marked, HARD_TAINT), "the node is put back before the process ends");

    start_removal().kill();
    let annotations = json!({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"});
    let pinned = world.api().patch(&pod, &json!({"metadata": {"annotations": annotations}}));

    let successor = start(&world, &["--leader-elect=false", "--kube-api-content-type=application/json"]);
    successor.until("the node is put back", || !has_taint(&world, marked, HARD_TAINT));
    successor.let_scan(5);
    assert_ne!(world.node(marked).unwrap()["spec"]["unschedulable"], true);
    assert_eq!(labels(), labels_before);
    assert_eq!(world.api().get(&pod), pinned);
    assert_eq!(world.aws.desired("workers"), 2);
    world.assert_no_harm();
}
