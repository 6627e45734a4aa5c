//! `--cloud-provider=clusterapi`, with a stand-in for Cluster API's controllers.

use serde_json::json;
use tideline_lab::{ApiVersion, ClusterApi, GroupKind, Invocation, MachineGroup, Workload, World};

use crate::chart_release::{Release, run_as};
use crate::inspecting::{answer, findings, says};
use crate::support::*;

const PROVIDER: &str = "--cloud-provider=clusterapi";
const MIN_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";

fn invocation(world: &World, flags: &[&str]) -> Invocation {
    world.invocation(&[&[PROVIDER, ClusterApi::DISCOVERY_FLAG, ANY_PAGE_PORT], SHORT_TIMERS, flags].concat())
}

#[test]
fn groups_in_another_cluster_grow_from_zero_and_lose_only_their_idle_machines() {
    let world = world();
    let management = world.control_plane.start_another();
    let cluster_api = ClusterApi::install(&management, ApiVersion::V1beta2);
    let _controllers = cluster_api.start_controllers(&world);
    cluster_api.add(&MachineGroup::new("web").size(1));
    cluster_api.add(&MachineGroup::new("batch"));
    cluster_api.add(&MachineGroup::new("theirs").in_cluster("another").with_annotated_size());
    let kubeconfig = ClusterApi::chart_kubeconfig(&management, "shop-autoscaler", true);
    world.wait_for_nodes(&["web-0"]);
    // Cluster API would choose this Machine first.
    world.deploy_on("web-0", Workload::deployment("pinned", 1, "2").safe_to_evict(false));
    let pinned = world.pods("pinned");
    let tideline = world.run(&invocation(&world, &[&format!("--cloud-config={}", kubeconfig.display())]));

    world.deploy(Workload::deployment("sale", 2, "3").in_pool("web"));
    world.deploy(Workload::deployment("job", 1, "3").in_pool("batch"));
    world.deploy(Workload::deployment("stray", 1, "1").in_pool("theirs"));
    tideline.until("the pods run", || world.running("sale") == 2 && world.running("job") == 1);
    tideline.let_scan(3);
    assert_eq!(["web", "batch", "theirs"].map(|group| cluster_api.replicas(group)), [3, 1, 0]);
    expect_event(&world, "TriggeredScaleUp", "Pod", "job", "MachineDeployment/fleet/batch 0->1");
    // The provider ids of `web-0` and `batch-0` end alike.
    let registered = |group| group_status(&world, group)["health"]["nodeCounts"]["registered"]["ready"].as_u64();
    tideline.until("each node is counted in its own group", || {
        ["MachineDeployment/fleet/web", "MachineDeployment/fleet/batch"].map(registered) == [Some(3), Some(1)]
    });

    world.deploy_on("web-1", Workload::deployment("light", 1, "200m").in_pool("web"));
    world.scale("sale", 0);
    world.scale("job", 0);
    tideline.until("the idle Machines are gone", || {
        cluster_api.machines("web") == ["web-0"] && cluster_api.machines("batch").is_empty()
    });
    tideline.let_scan(3);
    assert_eq!(["web", "batch"].map(|group| cluster_api.replicas(group)), [1, 0]);
    assert_eq!((world.pods("pinned"), world.hosts("light")), (pinned, vec!["web-0".to_owned()]));
    assert_eq!(tideline.metric("scaled_down_nodes_total", &[]), Some(3.0));
    assert!(tideline.page("/").body.contains("batch"));

    let requests = management.requests();
    assert!(requests.iter().any(|request| request.resource == "machinedeployments/scale"));
    assert!(requests.iter().all(|request| request.status != 403), "{requests:#?}");
    assert!(world.aws.calls("").is_empty());
    assert_nothing_forbidden(&world);
    world.assert_no_harm();
}

#[test]
fn what_cannot_be_scaled_safely_is_left_alone_with_a_reason_and_costs_no_other_group() {
    let world = world();
    let cluster_api = ClusterApi::install(&world.control_plane, ApiVersion::V1beta1);
    let _controllers = cluster_api.start_controllers(&world);
    let group = |name| MachineGroup::new(name).with_annotated_size();
    cluster_api.add(&group("set").kind(GroupKind::MachineSet).size(2));
    cluster_api.add(&group("pool").kind(GroupKind::MachinePool).size(1));
    cluster_api.add(&group("rolling").size(1));
    cluster_api.add(&group("paused").size(1));
    cluster_api.add(&group("typo").size(1).bounds("one", "10"));
    cluster_api.add(&group("full").failing());
    world.wait_for_nodes(&["set-0", "set-1", "pool-0", "rolling-0", "paused-0", "typo-0"]);
    cluster_api.hold_rollout("rolling", true);
    cluster_api.annotate(&cluster_api.group("paused"), "cluster.x-k8s.io/paused", Some(""));
    // Cluster Autoscaler has crashed after marking this Machine, whose node has since got work.
    world.deploy_on("set-0", Workload::deployment("pinned", 1, "200m").safe_to_evict(false));
    cluster_api.annotate(&cluster_api.machine("set-0"), ClusterApi::DELETE_MARK, Some("2026-01-05 10:00:00 +0000 UTC"));
    let user = world.invocation(&[]);
    ClusterApi::chart_kubeconfig(&world.control_plane, "cluster-autoscaler", false);
    let tideline = world.run(&invocation(&world, &["--scale-down-delay-type-local"]));

    world.deploy(Workload::deployment("pooled", 2, "3").in_pool("pool"));
    world.deploy(Workload::deployment("doomed", 1, "3").in_pool("full"));
    tideline.until("the pool has grown", || world.running("pooled") == 2);
    world.scale("pooled", 0);
    expect_status_event(&world, "ScaleUpFailed", "no host has room");
    tideline.until("the failed Machine is deleted", || cluster_api.replicas("full") == 0);
    tideline.until("the idle Machine of the MachineSet is gone", || cluster_api.machines("set") == ["set-0"]);
    tideline.let_scan(5);
    assert_eq!(["pool", "rolling", "paused", "typo"].map(|group| cluster_api.replicas(group)), [2, 1, 1, 1]);
    assert!(cluster_api.machine("set-0")["metadata"]["annotations"][ClusterApi::DELETE_MARK].is_null());

    let explain = |node: &str, words| {
        says(&user, &["explain", &format!("node/{node}"), PROVIDER, ClusterApi::DISCOVERY_FLAG], words);
    };
    explain("pool-0", "would choose which instance goes");
    explain("rolling-0", "it is being rolled out");
    explain("paused-0", "it is paused");
    says(&user, &["doctor", PROVIDER, ClusterApi::DISCOVERY_FLAG], "min-size is \"one\"");
    assert!(tideline.log().contains("min-size is \"one\""));

    cluster_api.hold_rollout("rolling", false);
    cluster_api.annotate(&cluster_api.group("paused"), "cluster.x-k8s.io/paused", None);
    cluster_api.annotate(&cluster_api.group("typo"), MIN_SIZE, Some("0"));
    tideline.until("the three groups are empty", || {
        ["rolling", "paused", "typo"].iter().all(|group| cluster_api.machines(group).is_empty())
    });
    world.assert_no_harm();
}

#[test]
fn the_commands_and_the_controls_work_with_the_packaged_chart() {
    let world = world();
    let cluster_api = ClusterApi::install(&world.control_plane, ApiVersion::V1beta2);
    let _controllers = cluster_api.start_controllers(&world);
    cluster_api.add(&MachineGroup::new("web").size(2));
    cluster_api.add(&MachineGroup::new("batch"));
    world.wait_for_nodes(&["web-0", "web-1"]);
    world.deploy_on("web-1", Workload::deployment("light", 1, "200m"));
    let values = json!({"cloudProvider": "clusterapi", "autoDiscovery": {"namespace": "fleet", "clusterName": "shop"}});
    Release::install(&world.control_plane, &values.to_string());
    let pod = crate::deploy::running_pod(&world, "autoscaling");
    world.deploy(Workload::deployment("job", 1, "3").in_pool("batch"));

    // The commands take the provider from the installed pod's flags.
    let user = Invocation { kubeconfig: world.control_plane.admin_kubeconfig(), ..world.invocation(&[]) };
    let diagnosis = answer(&user, &["doctor"]);
    assert!(findings(&diagnosis, "provider", "ok")[0].contains("cluster.x-k8s.io/v1beta2"), "{diagnosis:#}");
    assert!(items(&diagnosis["checks"]).iter().all(|check| check["status"] != "problem"), "{diagnosis:#}");
    tideline_lab::until("the plan adds a node", || answer(&user, &["plan"])["add"][0]["nodes"] == 1);
    let plan = answer(&user, &["plan"]);
    assert_eq!(plan["add"][0]["group"], "MachineDeployment/fleet/batch");
    let file = world.control_plane.write_file("snapshot.json", "");
    assert_eq!(answer(&user, &["snapshot", file.to_str().unwrap()])["groups"], 2);
    let replayed = answer(&user, &["plan", "-f", file.to_str().unwrap()]);
    assert!(["add", "remove", "blocked"].iter().all(|key| replayed[key] == plan[key]), "{replayed:#}");
    says(&user, &["advise"], "overlay");

    let dry = world.run(&Invocation { flags: vec!["--dry-run".into(), ANY_PAGE_PORT.into()], ..user.clone() });
    dry.until("the dry run has decided", || dry.log().contains("would raise group batch from 0 to 1"));
    dry.let_scan(1);
    assert_eq!(cluster_api.replicas("batch"), 0);
    drop(dry);

    let tideline = run_as(&world, "autoscaling", &pod, &["--scale-down-utilization-threshold=0"]);
    tideline.until("the job runs", || world.running("job") == 1);
    let control = |arguments: &[&str], words| says(&user, &[arguments, &["--timeout=150s"]].concat(), words);
    control(&["pause", "scale-up", "--group=batch"], "is in force");
    control(&["drain", "web-1"], "web-1");
    tideline.until("the drained Machine is gone", || !cluster_api.machines("web").contains(&"web-1".into()));
    says(&user, &["status"], "batch");
    says(&user, &["nodes"], "batch-0");
    assert_nothing_forbidden(&world);
    world.assert_no_harm();
}
