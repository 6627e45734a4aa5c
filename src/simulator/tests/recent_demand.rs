//! What the `price` expander makes of the room that the pending pods leave on a new node.

use super::fixture::*;

/// Returns the group that grows for one more pod, in a full cluster of this many large nodes.
fn chosen_for(pod: Object, nodes: u32) -> String {
    let setup = group("full", &format!("instanceType: m5.4xlarge, size: {nodes}, max: {nodes}"))
        .group("large", "instanceType: m5.2xlarge")
        .group("small", "instanceType: m5.large");
    let setup = setup.flags("--expander=price").with(daemon_set("agent", "400m"));
    let mut run = setup.with(small("old", nodes).requests("cpu: 15400m")).after("1h");
    run.apply(pod).wait("1m").raises().concat()
}

#[test]
fn a_replica_gets_a_node_with_less_overhead_if_the_cluster_is_large_enough_to_fill_it() {
    let replica = || small("web", 1).requests("cpu: 500m, memory: 1Gi");
    assert_eq!([chosen_for(replica(), 1), chosen_for(replica(), 20)], ["small 0>1", "large 0>1"]);
}

#[test]
fn a_job_gets_the_cheapest_node_that_holds_it() {
    assert_eq!(chosen_for(workload("Job", "once", "").requests("cpu: 500m, memory: 1Gi"), 20), "small 0>1");
}

#[test]
fn a_replica_gets_a_node_of_the_shape_that_the_other_replicas_can_use() {
    let chosen_beside = |others: &str| {
        let setup = group("full", "instanceType: r5.4xlarge, size: 20, max: 20")
            .group("compute", "instanceType: c5.xlarge")
            .group("memory", "instanceType: r5.xlarge");
        let mut run = setup.flags("--expander=price").with(small("old", 100).requests(others)).after("1h");
        run.apply(small("web", 1).requests("cpu: 3500m, memory: 5Gi")).wait("1m").raises().concat()
    };
    assert_eq!(chosen_beside("cpu: 3, memory: 3Gi"), "compute 0>1");
    assert_eq!(chosen_beside("cpu: 3, memory: 23Gi"), "memory 0>1");
}
