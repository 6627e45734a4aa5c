//! `--surge-lone-replicas`: a Deployment's only ready replica is replaced before it goes.

use std::cell::Cell;

use tideline_core::model::keys;
use tideline_core::planner::{
    AbortReason, Action, BlockingPodReason, Notice, Outcome, SurgeEdit, SurgeError, UnremovableReason,
};

use super::fixture::*;
use super::scripted::Scripted;
use crate::network::Crash;
use crate::scenario::Change;

const FLAG: &str = "--surge-lone-replicas";

fn lone() -> Object {
    small("web", 1).annotated("tideline.io/start-time", "40s")
}

/// Two nodes, of which the one with `web` is underused. The other has a pod that never moves.
fn underused(web: Object) -> Setup {
    let anchor = small("anchor", 1).requests("cpu: 2100m").spec("nodeName: a-2");
    group("a", "size: 2").flags(FLAG).with(anchor).with(web)
}

fn ready_replicas(run: &Run<Scripted>) -> usize {
    let kube = &run.sim.world.kube;
    let replicas = kube.pods.iter().filter(|(_, pod)| pod.owner.as_ref().is_some_and(|owner| owner.key.name == "web"));
    replicas.filter(|(uid, _)| kube.is_ready(**uid)).count()
}

/// Plays on for so long, and returns the fewest ready replicas that `web` had at any moment.
fn fewest_ready(run: &mut Run<Scripted>, duration: &str) -> usize {
    let (end, fewest) = (run.elapsed() + time(duration), Cell::new(usize::MAX));
    run.until(|run| {
        fewest.set(fewest.get().min(ready_replicas(run)));
        run.elapsed() >= end
    });
    fewest.get()
}

fn start(setup: Setup, network: Scripted) -> Run<Scripted> {
    let mut run = setup.over(network);
    run.wait("1m");
    run
}

fn surge_pods(run: &Run<Scripted>) -> usize {
    run.sim.world.kube.model.surge_pods().count()
}

fn failures(run: &Run<Scripted>) -> Vec<String> {
    run.noticed(|notice| if let Notice::SurgeFailed { why, .. } = notice { Some(why.clone()) } else { None })
}

#[test]
fn a_lone_replica_is_never_down_with_the_flag_and_is_without_it() {
    let mut run = start(underused(lone()), Scripted::observing());
    assert_eq!(fewest_ready(&mut run, "20m"), 1);
    assert_eq!((run.sizes(), run.launched(), run.evicted().len(), surge_pods(&run)), (vec![1], 2, 0, 0));
    assert_eq!(run.sim.world.kube.pods.len(), 2);

    let mut run = start(underused(lone()).flags(&format!("{FLAG}=false")), Scripted::observing());
    assert_eq!(fewest_ready(&mut run, "20m"), 0);
}

#[test]
fn a_budget_is_passed_only_if_it_would_let_one_of_several_replicas_go() {
    for (rule, nodes) in
        [("minAvailable: 1", 1), ("minAvailable: 80%", 1), ("minAvailable: 100%", 2), ("maxUnavailable: 0", 2)]
    {
        let mut run = start(underused(lone()).with(budget("web", rule)), Scripted::observing());
        assert_eq!((fewest_ready(&mut run, "20m"), run.sizes(), run.aborts()), (1, vec![nodes], vec![]), "{rule}");
    }
}

#[test]
fn replicas_that_share_the_node_keep_one_ready_and_replicas_elsewhere_need_no_surge() {
    let pair = || small("web", 2).requests("cpu: 500m");
    let mut run = start(underused(pair()), Scripted::observing());
    assert_eq!(run.sim.world.kube.pods_on("a-1").len(), 2);
    assert_eq!((fewest_ready(&mut run, "20m"), run.sizes(), run.evicted().len()), (1, vec![1], 1));

    let mut run = start(group("a", "size: 2").flags(FLAG).with(pair()), Scripted::observing());
    assert_eq!((fewest_ready(&mut run, "20m"), run.sizes()), (1, vec![1]));
    assert!(!run.sim.network.calls.iter().any(|call| matches!(call, Action::CreateSurgePod { .. })));
}

#[test]
fn a_replaced_node_gets_one_new_node_although_both_pods_exist_for_a_while() {
    let setup = group("a", "size: 1").flags(FLAG).with(big("web", 1).patch("spec: {minReadySeconds: 120}"));
    let mut run = start(setup, Scripted::observing());
    run.apply(controls(&[("d", "drain: a-1")])).until(|run| surge_pods(run) == 1);
    let old = run.wait("2m").pod("web-1");
    assert!(run.sim.world.kube.model.pod(old).is_some_and(|pod| pod.deleted.is_none()));
    assert_eq!((fewest_ready(&mut run, "5m"), run.launched(), run.has_node("a-1")), (1, 2, false));
}

#[test]
fn where_a_surge_cannot_work_the_pod_is_evicted_unless_its_budget_keeps_it() {
    let forbidden = || {
        Scripted::new(|action, _| {
            let Action::CreateSurgePod { node, pod, .. } = action else { return None };
            let result = Err(SurgeError::Refused("forbidden".into()));
            Some(Outcome::SurgePodCreated { node: node.clone(), pod: pod.uid, result })
        })
    };
    let cases = [
        (lone(), forbidden as fn() -> Scripted, "forbidden"),
        (lone().patch("spec: {strategy: {type: Recreate}}"), Scripted::observing, "Recreate"),
        (lone().annotated("tideline.io/start-time", "15m"), Scripted::observing, "not ready within 10m0s"),
    ];
    for (web, network, why) in cases {
        let mut run = start(underused(web.clone()), network());
        run.wait("30m");
        assert_eq!((run.evicted(), surge_pods(&run), run.sizes()), (vec!["web-1"], 0, vec![1]), "{why}");
        assert!(matches!(&failures(&run)[..], [only] if only.contains(why)), "{:?}", failures(&run));

        let mut run = start(underused(web).with(budget("web", "minAvailable: 1")), network());
        assert_eq!((fewest_ready(&mut run, "1h"), surge_pods(&run), run.sizes()), (1, 0, vec![2]), "{why}");
        assert!(matches!(run.aborts()[..], [AbortReason::PodBlocks(_, BlockingPodReason::Budget(_))]));
        assert!(matches!(run.why_kept("a-1"), UnremovableReason::Blocked(_, BlockingPodReason::Budget(_))));
    }
}

#[test]
fn a_pod_whose_volume_attaches_to_one_node_gets_no_surge() {
    for (mode, evictions) in [("ReadWriteOnce", 1), ("ReadWriteMany", 0)] {
        let spec = format!("accessModes: [{mode}], storageClassName: ''");
        let volume = object("PersistentVolume", "data", &format!("spec: {{{spec}, capacity: {{storage: 1Gi}}}}"));
        let size = "resources: {requests: {storage: 1Gi}}";
        let claim = object("PersistentVolumeClaim", "data", &format!("spec: {{{spec}, {size}}}"));
        let web = lone().spec("volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]");
        let mut run = start(underused(web).with(volume).with(claim), Scripted::observing());
        assert_eq!((run.wait("20m").evicted().len(), run.sizes(), failures(&run).len()), (evictions, vec![1], 0));
    }
}

#[test]
fn a_crash_at_any_step_leaves_one_ordinary_replica() {
    let moments: [fn(&Action) -> bool; 3] = [
        |call| matches!(call, Action::CreateSurgePod { .. }),
        |call| matches!(call, Action::EditSurgePod { edit: SurgeEdit::Join, .. }),
        |call| matches!(call, Action::Terminate { .. }),
    ];
    for moment in moments {
        let mut run = start(underused(lone()), Scripted::observing());
        run.until(|run| run.sim.network.calls.iter().any(moment));
        run.sim.crash(Crash { downtime: time("5m"), keeps_state: false });
        assert_eq!((fewest_ready(&mut run, "6m"), surge_pods(&run), run.sim.world.kube.pods.len()), (1, 0, 2));
        assert!(run.tainted(keys::TO_BE_DELETED_TAINT).is_empty());
    }
}

#[test]
fn a_pause_takes_a_surge_back_and_an_interruption_does_not_wait_for_one() {
    let mut run = start(underused(lone()), Scripted::observing());
    run.until(|run| surge_pods(run) == 1).wait("10s").apply(controls(&[("p", "pause: all")])).wait("10s");
    assert_eq!((surge_pods(&run), fewest_ready(&mut run, "1h"), run.sizes()), (0, 1, vec![2]));

    let setup = group("a", "size: 1, spotPercent: 100").flags(FLAG).flags("--interruption-queue=q").with(lone());
    let mut run = start(setup, Scripted::observing());
    assert_eq!(run.change(Change::Reclaim("a".into(), 1)).wait("30s").evicted(), ["web-1"]);
}
