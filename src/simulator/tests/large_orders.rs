//! Scale-ups of many nodes for pods of many kinds, which the scheduler spreads out.

use tideline_core::model::keys;

use super::fixture::*;
use crate::network::Crash;

fn burst(kinds: u32, rule: impl Fn(u32, Object) -> Object) -> Setup {
    let groups = ["a", "b", "c"].iter().fold(Setup::default(), |setup, zone| {
        setup.group(zone, &format!("resources: {{cpu: 7910m, memory: 30Gi}}, max: 200, zones: [{zone}]"))
    });
    (0..kinds).fold(groups, |setup, kind| {
        let requests = format!("cpu: {}m, memory: {}Gi", 500 + kind * 7 % 4 * 250, 1 + kind * 3 % 5);
        setup.with(rule(kind, small(&format!("app-{kind}"), 45).requests(&requests)))
    })
}

fn with_rules(kind: u32, pods: Object) -> Object {
    match kind % 3 {
        0 => pods,
        1 => pods.apart_by(keys::HOSTNAME),
        _ => pods.spread_over_zones(1),
    }
}

#[test]
fn every_pod_runs_on_the_first_order() {
    for setup in [burst(12, |_, pods| pods), burst(12, with_rules).flags("--balance-similar-node-groups")] {
        let mut run = setup.after("5s");
        let ordered = run.launched();
        assert!((60..=85).contains(&ordered), "{ordered} nodes");
        assert_eq!((run.wait("70s").pending(), run.launched()), (0, ordered));
    }
}

#[test]
fn where_the_scheduler_would_need_far_more_nodes_at_once_a_second_order_follows() {
    // It sends replicas to the zones that were scaled up for the spread pods alone.
    let mut run = burst(12, with_rules).after("5s");
    let (first_raises, first_nodes) = (run.raises().len(), run.launched());
    assert!(first_nodes < 72);
    assert_eq!(run.wait("3m").pending(), 0);
    assert!(run.raises().len() > first_raises && (first_nodes + 1..80).contains(&run.launched()));
}

#[test]
fn a_successor_adds_nothing_to_it() {
    let mut run = burst(12, |_, pods| pods).after("5s");
    let ordered = run.launched();
    run.sim.crash(Crash { downtime: time("5s"), keeps_state: false });
    assert_eq!(run.wait("40s").launched(), ordered);
}
