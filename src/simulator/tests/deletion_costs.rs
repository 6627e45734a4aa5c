//! Having a scale-in delete the pods on the nodes that are meant to empty, under `--pod-deletion-cost`.

use tideline_core::model::{DeletionCost, keys};
use tideline_core::planner::{Action, Notice, Outcome, PatchError};

use super::fixture::*;
use super::scripted::Scripted;
use crate::network::Network;

const FLAGS: &str = "--exit-order --pod-deletion-cost --scale-down-utilization-threshold=0";

fn web(replicas: u32) -> Object {
    small("web", replicas).requests("cpu: 200m")
}

/// Three nodes, of which a-2 is the emptiest.
fn with(workload: Object, rest: &str) -> Setup {
    let setup = group("a", &format!("size: 3, {rest}")).flags(FLAGS).with(workload);
    setup.with(on_node("a-1", "100m")).with(on_node("a-3", "110m"))
}

fn marks(run: &Run<impl Network>) -> usize {
    run.pods_of("web").filter(|pod| matches!(pod.traits.deletion_cost, DeletionCost::SetByTideline(_))).count()
}

fn writes(run: &Run<impl Network>) -> usize {
    run.sim.world.kube.ledger.deletion_cost_writes
}

#[test]
fn a_scale_in_empties_the_first_node_which_then_goes_without_an_eviction() {
    let mut run = with(web(9), "").after("2m");
    assert_eq!((run.spread_of("web"), marks(&run), writes(&run)), (vec![3, 3, 3], 3, 3));
    assert_eq!(writes(run.wait("1h")), 3, "nothing is written while nothing changes");
    assert_eq!(run.scale("web", 6).wait("10s").spread_of("web"), [3, 0, 3]);
    assert_eq!((run.wait("30m").removed(), run.evicted().len()), (vec!["a-2".to_owned()], 0));
}

#[test]
fn no_scale_in_of_marked_pods_skews_a_required_or_a_preferred_spread() {
    let preferred = "topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, \
                     whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app: web}}}]";
    for workload in [web(12).spread_over_zones(1), web(12).spec(preferred)] {
        let mut run = with(workload, THREE_ZONES).after("2m");
        assert_eq!(run.spread_of("web"), [4, 4, 4]);
        let marked = marks(&run) as u32;
        assert!(marked > 0);
        for replicas in (12 - marked..12).rev() {
            let spread = run.scale("web", replicas).wait("1ms").spread_of("web");
            assert!(spread.iter().all(|pods| (3..=4).contains(pods)) && spread[1] == 3, "{spread:?}");
        }
    }
}

#[test]
fn each_zone_keeps_an_unmarked_pod() {
    assert_eq!([3, 6].map(|replicas| marks(&with(web(replicas), THREE_ZONES).after("2m")).min(1)), [0, 1]);
    assert_eq!(with(web(6), THREE_ZONES).after("2m").scale("web", 4).wait("10s").spread_of("web")[1], 1);
}

#[test]
fn a_workload_in_which_a_user_has_set_a_cost_is_left_to_the_user() {
    assert_eq!(writes(&with(web(9).annotated(keys::DELETION_COST, "-7"), "").after("10m")), 0);

    let mut run = with(web(9), "").after("2m");
    let changed = run.pods_of("web").find(|pod| pod.traits.deletion_cost != DeletionCost::Unset).unwrap().uid;
    run.sim.world.kube.edit_pod(changed, |pod| pod.json["metadata"]["annotations"][keys::DELETION_COST] = "100".into());
    assert_eq!(marks(run.wait("2m")), 0);
    run.restart_with("").wait("2m");
    assert_eq!(run.sim.world.kube.pods[&changed].json["metadata"]["annotations"][keys::DELETION_COST], "100");
}

#[test]
fn writes_keep_to_their_rate_and_so_does_the_clean_up() {
    let mut run = with(web(9), "").flags("--max-deletion-cost-writes-per-minute=1").after("50s");
    assert_eq!([marks(&run), marks(run.wait("1m")), marks(run.wait("5m"))], [1, 2, 3]);
    run.restart_with("--max-deletion-cost-writes-per-minute=1 --scale-down-enabled=false");
    assert_eq!([marks(run.wait("50s")), marks(run.wait("5m"))], [2, 0]);
    let kube = &run.sim.world.kube;
    assert!(kube.pods.values().all(|pod| pod.json["metadata"]["annotations"][keys::DELETION_COST_RECORD].is_null()));
}

#[test]
fn a_namespace_that_refuses_is_reported_once_and_costs_the_others_nothing() {
    let refusing = Scripted::new(|action, _| match action {
        Action::SetDeletionCost { pod, .. } if pod.key.namespace == "locked" => {
            Some(Outcome::DeletionCostSet { pod: pod.clone(), result: Err(PatchError::Refused("forbidden".into())) })
        }
        _ => None,
    });
    let locked = small("vault", 9).requests("cpu: 10m").patch("metadata: {namespace: locked}");
    let mut run = with(web(9), "").with(locked).over(refusing);
    run.wait("50m");
    let warnings = run.noticed(|notice| matches!(notice, Notice::DeletionCostRefused { .. }).then_some(()));
    let calls = run.sim.network.calls.iter().filter(|call| matches!(call, Action::SetDeletionCost { .. })).count();
    assert_eq!((warnings.len(), marks(&run), calls), (1, 3, 3 + 2), "it is asked again after half an hour");
}
