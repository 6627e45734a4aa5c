//! Clusters as EKS makes them: managed node groups with long names and several zones, Fargate, and partitioned GPUs.

use serde_json::json;
use tideline_lab::{Group, Invocation, Workload, World, until};

use crate::inspecting::{answer, install_an_autoscaler, run};
use crate::support::*;

const SLICE: &str = "nvidia.com/mig-1g.5gb";
const GPU_TAINT: &str = "nvidia.com/gpu";

/// The names of the Auto Scaling groups of [`build_an_eks_cluster`].
struct Groups {
    general: String,
    mig: String,
}

/// Every node has work. Two pods wait for a general node, one for a GPU slice, and three for Fargate.
fn build_an_eks_cluster(world: &World) -> Groups {
    let system = Group::new("system", "m5.large").zones(&['a', 'b']).bounds(2, 2).size(2);
    let general = Group::new("general-purpose-workers-on-demand", "m5.xlarge").zones(&['a', 'b', 'c']).named_by_eks();
    let mig = Group::new("a100-mig", "p4d.24xlarge").offering(SLICE, 2).taint(GPU_TAINT, "true").size(1).named_by_eks();
    let mig = mig.label("k8s.amazonaws.com/accelerator", "nvidia-a100");
    let groups = Groups { general: general.name().into(), mig: mig.name().into() };
    for group in [system, general, mig] {
        world.add_group(group);
    }
    world.control_plane.chart_kubeconfig("installed", &[]);
    install_an_autoscaler(world);

    world.deploy(Workload::deployment("dns", 1, "250m").on_fargate());
    world.deploy(Workload::deployment("infer", 3, "1").requesting(SLICE).tolerating(GPU_TAINT));
    world.deploy(Workload::deployment("web", 2, "3").selecting("eks.amazonaws.com/capacityType", "ON_DEMAND"));
    until("what fits runs", || world.running("dns") == 1 && world.running("infer") == 2);
    world.kubelets.hold_fargate(true);
    world.deploy(Workload::deployment("api", 3, "3").on_fargate());
    until("the rest waits", || {
        let nominated = world.pods("api").iter().filter(|pod| pod["status"]["nominatedNodeName"].is_string()).count();
        nominated == 3 && refused(world, "web") == 2 && refused(world, "infer") == 1
    });
    groups
}

/// How many of a workload's pods the scheduler has found no node for.
fn refused(world: &World, app: &str) -> usize {
    world.pods(app).iter().filter(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable").count()
}

#[test]
fn the_readmes_steps_work_on_managed_node_groups_beside_fargate_and_mig_nodes() {
    let world = world();
    let Groups { general, mig } = build_an_eks_cluster(&world);
    let user = world.invocation(&[]);

    let doctor = run(&user, &["doctor"]);
    assert!(doctor.status.success(), "{}", String::from_utf8_lossy(&doctor.stdout));

    let plan = answer(&user, &["plan"]);
    let mut orders = Vec::from_iter(items(&plan["add"]).iter().map(|it| (text(&it["group"]), it["nodes"].as_u64())));
    orders.sort_unstable();
    assert_eq!(orders, [(&*mig, Some(1)), (&*general, Some(2))], "{plan:#}");
    assert_eq!([&plan["halted"], &plan["remove"], &plan["blocked"]], [&json!(null), &json!([]), &json!([])]);

    let by_short_name = answer(&user, &["plan", "--nodes=0:1:general-purpose-workers-on-demand"]);
    let order = &by_short_name["add"][0];
    assert_eq!((text(&order["group"]), &order["nodes"]), (&*general, &json!(1)), "{by_short_name:#}");

    for (app, state) in [("web", "scaleUp"), ("api", "notAsking")] {
        let why = answer(&user, &["explain", &format!("pod/{}", text(&world.pods(app)[0]["metadata"]["name"]))]);
        assert_eq!(why["state"], state, "{why:#}");
    }
    let on_fargate = answer(&user, &["explain", &format!("node/{}", world.hosts("dns")[0])]);
    assert!(on_fargate["group"].is_null() && !items(&on_fargate["reasons"]).is_empty(), "{on_fargate:#}");

    let dry = world.run(&Invocation { flags: vec!["--dry-run".into(), "--ui-address=127.0.0.1:0".into()], ..user });
    let intents =
        ["would raise group general-purpose-workers-on-demand from 0 to 2", "would raise group a100-mig from 1 to 2"];
    dry.until("the dry run agrees with the plan", || intents.iter().all(|intent| dry.log().contains(intent)));
    let trial = || dry.page("/status.json").json()["trial"].take();
    dry.until("a dry run on its own has no evidence", || {
        text(&trial()["summary"]).ends_with("Tideline made 2 decisions, and no other autoscaler was seen to act.")
    });
    let mut writes = world.control_plane.requests();
    writes.retain(|request| request.is_write() && !request.resource.ends_with("accessreviews"));
    assert!(writes.is_empty(), "{writes:?}");
    assert!(world.aws.calls("").iter().all(|call| call.action.contains(":Describe")));

    // A MIG node that was taken to be waiting for a whole GPU would stay in "notStarted", and never be removed.
    let tideline = start(&world, &["--nodes=0:5:a100-mig"]);
    tideline.until("the pods run", || world.running("web") == 2 && world.running("infer") == 3);
    tideline.until("both MIG nodes count as ready", || {
        group_status(&world, &mig)["health"]["nodeCounts"]["registered"]["ready"] == 2
    });
    assert!(tideline.log().contains("raised group a100-mig from 1 to 2 (max 5)"));
    expect_status_event(&world, "ScaledUpGroup", &format!("group {mig} size set to 2"));
    world.kubelets.hold_fargate(false);
    tideline.until("Fargate has started its pods", || world.running("api") == 3);
    assert_eq!((sizes_asked(&world, &general), sizes_asked(&world, &mig)), (vec![2], vec![2]));
    dry.until("the dry run has seen both scale-ups", || {
        text(&trial()["summary"]).ends_with("nothing differed, but only 2 scale-ups and 0 removals were compared.")
    });
    assert_eq!(trial()["verdict"], "incomplete");
    dry.signal("TERM");
    assert!(dry.wait_for_exit().success() && dry.log().contains("\nIncomplete after "), "{}", dry.log());

    world.scale("web", 0);
    world.scale("infer", 0);
    tideline.until("the groups are empty", || world.aws.desired(&general) + world.aws.desired(&mig) == 0);
    assert_eq!((world.aws.calls(TERMINATE).len(), world.running("api"), world.running("dns")), (4, 3, 1));
    assert_eq!(tideline.metric("failed_scale_ups_total", &[]).unwrap_or_default(), 0.0);
    world.assert_no_harm();
}

#[test]
fn a_zone_without_capacity_fails_no_group_and_protection_lets_pending_launches_be_cancelled_under_busy_nodes() {
    let world = world();
    grant_shipped_policy(&world, "iam-policy-protection.json");
    world.add_group(Group::new("workers", "m5.xlarge").zones(&['c', 'a']));
    world.aws.run_out_of_capacity_in("workers", 'c');
    let tideline = start(&world, &["--protect-instances"]);
    let failures = || tideline.metric("failed_scale_ups_total", &[]).unwrap_or_default();

    world.deploy(Workload::deployment("web", 1, "3"));
    let failure_reads = || world.aws.calls("autoscaling:DescribeScalingActivities").len();
    tideline.until("the failure in zone c has been read more than once", || failure_reads() >= 3);
    world.aws.try_next_zone("workers");
    tideline.until("the pod runs in zone a", || world.running("web") == 1);
    assert_eq!((sizes_asked(&world, "workers"), failures()), (vec![1], 0.0));
    tideline.until("its instance is protected", || world.aws.protected_instances("workers") == 1);

    let busy = world.hosts("web");
    world.aws.run_out_of_capacity("workers", "You have requested more vCPU capacity than your current vCPU limit");
    world.deploy(Workload::deployment("batch", 2, "3"));
    tideline.until("the launch has failed", || failures() > 0.0);
    world.scale("batch", 0);
    tideline.until("the capacity is cancelled", || world.aws.desired("workers") == 1);
    assert_eq!(world.hosts("web"), busy);

    // Protection does not stand in the way of an ordinary scale-down.
    world.scale("web", 0);
    tideline.until("the idle node is removed", || world.aws.instances("workers").is_empty());
    world.assert_no_harm();
}
