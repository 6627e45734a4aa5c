//! Spare capacity that `--headroom` keeps.

use tideline_core::planner::UnremovableReason;

use super::fixture::*;

#[test]
fn the_share_is_kept_as_demand_rises_and_falls_and_nothing_flaps() {
    // 13 cores are just under 70% of five nodes.
    let mut run = group("a", "max: 20").flags("--headroom=30%").with(small("web", 13).requests("cpu: 1")).after("2h");
    assert_eq!((run.sizes(), run.launched()), (vec![5], 5));
    assert_eq!(run.scale("web", 19).wait("1s").pending(), 0, "the headroom takes them at once");
    assert_eq!(run.wait("5m").sizes(), [7]);
    assert_eq!((run.scale("web", 6).wait("3h").sizes(), run.launched()), (vec![3], 7));
    assert!(run.sim.report.scale_down.kept.iter().any(|(_, why)| *why == UnremovableReason::Headroom));
    assert_eq!(run.scale("web", 0).wait("1h").sizes(), [0]);
}

#[test]
fn memory_counts_too_and_so_do_the_daemons_of_each_new_node() {
    let sizes = |setup: Setup| setup.flags("--headroom=50%").after("1h").sizes();
    assert_eq!(sizes(group("a", "").with(small("cache", 3).requests("cpu: 10m, memory: 7Gi"))), [3]);
    assert_eq!(sizes(group("a", "").with(daemon_set("agent", "1")).with(small("web", 4))), [4]);
    assert_eq!(
        sizes(group("a", "").with(daemon_set("agent", "2500m")).with(small("web", 1))),
        [1],
        "no node would help"
    );
}

#[test]
fn a_group_has_its_own_by_tag_or_by_flag_and_special_nodes_are_not_the_clusters() {
    let tainted = "taints: ['team=data:NoSchedule'], labels: {team: data}";
    let etl = || big("etl", 1).spec("nodeSelector: {team: data}, tolerations: [{key: team, operator: Exists}]");
    let sizes = |rest: &str, flags| {
        group("a", "")
            .group("data", &format!("{tainted}, {rest}"))
            .flags(flags)
            .with(etl())
            .with(big("web", 1))
            .after("1h")
            .sizes()
    };
    assert_eq!(sizes("options: {headroom: 50%}", ""), [1, 2]);
    assert_eq!(sizes("", "--headroom=50%;group=data"), [1, 2]);
    assert_eq!(sizes("", "--headroom=50%"), [2, 1]);
}

#[test]
fn a_group_that_does_not_exist_is_reported() {
    let run = group("data", "").flags("--headroom=50%;group=date").after("1s");
    assert!(run.notices().any(|(_, notice)| notice.to_string().starts_with("group date: --headroom names it")));
}

#[test]
fn a_schedule_grows_ahead_of_a_peak_and_lets_go_after_it() {
    let mut run =
        group("a", "").flag("--headroom=70%;schedule=0 2 * * *;duration=1h").with(big("web", 1)).after("1h59m");
    assert_eq!(
        [run.sizes(), run.wait("2m").sizes(), run.wait("58m").sizes(), run.wait("15m").sizes()],
        [[1], [3], [3], [1]]
    );
}

#[test]
fn an_exhausted_group_is_passed_over_and_limits_hold() {
    let setup =
        group("a", "outages: [{}]").group("b", "").flags("--expander=priority --headroom=80% --max-nodes-total=4");
    let run = setup.with(priorities("2: [a], 1: [b]")).with(big("web", 1)).after("20m");
    assert_eq!((run.launched(), run.pending()), (4, 0));
}

#[test]
fn consolidation_keeps_it() {
    let setup = group("dear", "instanceType: m5.4xlarge, size: 1").group("small", "instanceType: m5.xlarge");
    let run = setup.flags("--consolidate --headroom=40%").with(small("web", 4)).after("4h");
    assert_eq!((run.sizes(), run.launched(), run.evicted().len()), (vec![0, 2], 3, 4));
}
