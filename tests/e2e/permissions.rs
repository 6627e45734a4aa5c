//! Running with fewer permissions than Cluster Autoscaler's chart and IAM policy grant.

use serde_json::Value;
use tideline_lab::{Group, Workload};

use crate::inspecting::run;
use crate::support::*;

#[test]
fn a_missing_required_permission_is_named_and_a_missing_optional_one_stops_nothing() {
    // What older installations, and Cluster Autoscaler's example manifests, lack.
    let optional = [
        "csistoragecapacities",
        "volumeattachments",
        "resourceslices",
        "resourceclaims",
        "deviceclasses",
        "provisioningrequests",
        "podtemplates",
        "cronjobs",
    ];
    let world = world();
    let idle = world.add_group(Group::new("idle", "m5.large").size(1));
    world.add_group(Group::new("workers", "m5.xlarge"));
    let mut invocation = invocation(&world, &[]);
    let withhold = |resources: &[&str]| world.control_plane.chart_kubeconfig("restricted", resources);
    invocation.kubeconfig = withhold(&[&optional[..], &["poddisruptionbudgets"]].concat());
    let tideline = world.run(&invocation);

    tideline.until("the health check fails", || tideline.get("/health-check").status == 500);
    let health = tideline.get("/health-check").body;
    assert!(health.contains("list") && health.contains("poddisruptionbudgets"), "{health}");
    assert!(optional.iter().all(|resource| !health.contains(resource)), "{health}");
    tideline.until("the log names the permission", || tideline.log().contains("poddisruptionbudgets"));
    let user = world.invocation(&[]);
    let summary = || serde_json::from_slice::<Value>(&run(&user, &["status", "-o=json"]).stdout).unwrap_or_default();
    tideline.until("`tideline status` names it", || {
        summary()["verdict"] == "Nothing is scaled: Tideline may not read poddisruptionbudgets."
    });
    let page = tideline.page("/");
    assert!(page.status == 503 && page.body.contains("Tideline may not read poddisruptionbudgets"), "{}", page.body);
    // No scan runs, so failed attempts are what can be counted. These outlast the node's unneeded time.
    tideline.until("errors add up", || tideline.metric("errors_total", &[("type", "apiCallError")]) >= Some(8.0));
    assert!(!has_taint(&world, &idle[0], HARD_TAINT), "no node is removed while budgets cannot be seen");
    assert_eq!(world.aws.desired("idle"), 1);

    let action = "autoscaling:DescribeAutoScalingGroups";
    world.aws.deny(action);
    withhold(&optional);
    tideline.until("the health check names the IAM action", || tideline.get("/health-check").body.contains(action));
    assert_eq!(tideline.get("/health-check").status, 500);

    world.aws.clear_faults();
    world.deploy(Workload::deployment("web", 1, "3"));
    tideline.until("the pod runs", || world.running("web") == 1);
    tideline.until("the idle node is removed", || world.aws.desired("idle") == 0);
    assert_eq!(tideline.get("/health-check").status, 200);

    let log = tideline.log();
    let requests = world.control_plane.requests();
    let refused =
        |resource: &&str| requests.iter().any(|request| request.resource == *resource && request.status == 403);
    let missed: Vec<_> = optional.into_iter().filter(refused).collect();
    assert!(!missed.is_empty(), "none of the optional resources was asked for");
    for resource in missed {
        assert_eq!(log.lines().filter(|line| line.contains(resource)).count(), 1, "one warning names {resource}");
    }
    world.assert_no_harm();
}
