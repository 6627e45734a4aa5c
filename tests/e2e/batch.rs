//! ProvisioningRequests, gangs, CapacityBuffers and CapacityQuotas.

use serde_json::{Value, json};
use tideline_lab::{Group, Workload, World, until};

use crate::support::*;

const CAPACITY: &str = "autoscaling.x-k8s.io";
const PODS: &str = "/api/v1/namespaces/default/pods";

/// Returns the path of its objects, in the default namespace if it has any.
fn define(world: &World, (group, version): (&str, &str), kind: &str, scope: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let (word, open) =
        (json!({"type": "string"}), json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    let condition = json!({"type": "object", "required": ["type", "status", "reason", "message", "lastTransitionTime"], "properties": {
        "type": word, "status": word, "message": word, "observedGeneration": {"type": "integer"},
        "reason": {"type": "string", "pattern": "^[A-Za-z]+$"}, "lastTransitionTime": {"type": "string", "format": "date-time"},
    }});
    let mut status = open.clone();
    status["properties"] = json!({"conditions": {"type": "array", "items": condition}});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": open, "status": status}}});
    let versions =
        [json!({"name": version, "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema})];
    world.api().apply(&json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions},
    }));
    let path =
        format!("/apis/{group}/{version}/{}{plural}", if scope == "Cluster" { "" } else { "namespaces/default/" });
    until(&format!("{plural} are served"), || world.api().find(&path).is_some());
    path
}

fn create(world: &World, collection: &str, kind: &str, name: &str, spec: Value) {
    let version = collection.split('/').skip(2).take(2).collect::<Vec<_>>().join("/");
    world
        .api()
        .create(collection, &json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}));
}

/// Returns the status and reason of one of an object's conditions, or nothing if it lacks that condition.
fn condition(world: &World, collection: &str, name: &str, kind: &str) -> String {
    let object = world.api().get(&format!("{collection}/{name}"));
    let condition = items(&object["status"]["conditions"]).iter().find(|it| it["type"] == kind);
    condition.map(|it| format!("{} {}", text(&it["status"]), text(&it["reason"]))).unwrap_or_default()
}

/// Returns a pod that takes a whole m5.xlarge. It gives only a limit, as GPU jobs often do.
fn big_pod() -> Value {
    json!({"containers": [{"name": "main", "image": "none", "resources": {"limits": {"cpu": "3"}}}]})
}

fn add_template(world: &World) {
    world.api().apply(&json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "big"}, "template": {"spec": big_pod()}}));
}

#[test]
fn a_request_is_met_whole_or_not_at_all_and_its_room_is_held_until_its_booking_expires() {
    let world = world();
    world.add_group(Group::new("workers", "m5.xlarge").bounds(0, 4));
    let requests = define(&world, (CAPACITY, "v1"), "ProvisioningRequest", "Namespaced");
    let request = |name: &str, class: &str, count: u32, parameters: Value| {
        let sets = [json!({"podTemplateRef": {"name": "big"}, "count": count})];
        let spec =
            json!({"provisioningClassName": format!("{class}.{CAPACITY}"), "podSets": sets, "parameters": parameters});
        create(&world, &requests, "ProvisioningRequest", name, spec);
    };
    let says = |name: &str, kind: &str| condition(&world, &requests, name, kind);
    add_template(&world);
    let flags = ["--enable-provisioning-requests", "--provisioning-request-initial-backoff-time=1s"];
    let tideline = start(&world, &flags);

    request("too-large", "best-effort-atomic-scale-up", 5, json!({}));
    request("check", "check-capacity", 1, json!({"noRetry": "true"}));
    request("foreign", "queued", 1, json!({}));
    tideline.until("both are refused", || {
        says("too-large", "Provisioned") == "False CapacityIsNotFound"
            && says("check", "Failed") == "True CapacityIsNotFound"
    });
    tideline.let_scan(3);
    assert_eq!((sizes_asked(&world, "workers"), says("foreign", "Accepted")), (vec![], String::new()));

    world.kubelets.hold_boots(true);
    request("train", "best-effort-atomic-scale-up", 3, json!({}));
    tideline.until("its nodes are ordered", || {
        world.aws.desired("workers") == 3 && says("train", "Accepted") == "True Accepted"
    });
    tideline.let_scan(3);
    assert_eq!(says("train", "Provisioned"), "False CapacityIsNotProvisioned");
    world.kubelets.hold_boots(false);
    tideline.until("it is provisioned", || says("train", "Provisioned") == "True CapacityIsProvisioned");
    request("second", "check-capacity", 1, json!({}));
    tideline
        .until("the booked room is not given twice", || says("second", "Provisioned") == "False CapacityIsNotFound");
    world.api().delete(&format!("{requests}/second"));
    let consume = |name: &str| {
        let annotations = json!({"autoscaling.x-k8s.io/consume-provisioning-request": "train"});
        world.api().create(PODS, &json!({"metadata": {"name": name, "labels": {"app": "job"}, "annotations": annotations}, "spec": big_pod()}));
    };
    consume("early");
    tideline.let_scan(8);
    assert_eq!((world.running("job"), sizes_asked(&world, "workers"), world.aws.desired("workers")), (1, vec![3], 3));

    // A successor goes by the status, which is made to say that ten minutes have passed.
    tideline.signal("TERM");
    tideline.wait_for_exit();
    let mut status = world.api().get(&format!("{requests}/train"))["status"].take();
    status["conditions"][1]["lastTransitionTime"] = json!("2020-01-01T00:00:00Z");
    world.api().patch(&format!("{requests}/train/status"), &json!({"status": status}));
    let tideline = start(&world, &flags);
    tideline.until("the booking expires", || says("train", "BookingExpired") == "True CapacityReservationTimeExpired");
    tideline.until("the unused nodes go", || world.aws.desired("workers") == 1);
    consume("late");
    tideline.until("the late consumer gets a node", || world.running("job") == 2);
    assert_nothing_forbidden(&world);
    world.assert_no_harm();
}

/// Volcano does not run here. Its pods' conditions are set as it sets them.
#[test]
fn a_gang_gets_its_nodes_in_one_step_and_one_that_can_never_fit_gets_none() {
    let world = world();
    world.add_group(Group::new("workers", "m5.xlarge").size(2).bounds(0, 5));
    let groups = define(&world, ("scheduling.volcano.sh", "v1beta1"), "PodGroup", "Namespaced");
    grant_shipped_roles(&world, "tideline.yaml");
    let gang = |name: &str, members: u32| {
        create(&world, &groups, "PodGroup", name, json!({"minMember": members}));
        let mut spec = big_pod();
        spec["schedulerName"] = json!("volcano");
        for nth in 0..members {
            let metadata =
                json!({"name": format!("{name}-{nth}"), "annotations": {"scheduling.k8s.io/group-name": name}});
            world.api().create(PODS, &json!({"metadata": metadata, "spec": spec}));
        }
        for nth in 0..members {
            let waits = json!({"type": "PodScheduled", "status": "False", "reason": if nth < 2 { "Schedulable" } else { "Unschedulable" }});
            world.api().patch(&format!("{PODS}/{name}-{nth}/status"), &json!({"status": {"conditions": [waits]}}));
        }
    };
    let tideline = start(&world, &[KEEP_NODES]);
    tideline.let_scan(2);
    let reads_groups = || world.control_plane.requests().iter().any(|request| request.resource == "podgroups");
    assert!(!reads_groups(), "a cluster without gangs needs no permission for them");

    gang("huge", 6);
    expect_event(&world, "NotTriggerScaleUp", "Pod", "huge-0", "gang huge starts only with 6 pods placed together");
    expect_event(&world, "ScaleUpBlocked", "Pod", "huge-5", "lower the PodGroup's minMember");
    assert!(reads_groups() && sizes_asked(&world, "workers").is_empty());

    gang("train", 5);
    tideline.until("its nodes have joined", || world.api().list("/api/v1/nodes").len() == 5);
    tideline.let_scan(3);
    assert_eq!(sizes_asked(&world, "workers"), [5]);
    assert_nothing_forbidden(&world);
    world.assert_no_harm();
}

#[test]
fn a_buffer_keeps_room_for_a_workload_within_both_kinds_of_quota() {
    let world = world();
    world.add_group(Group::new("workers", "m5.xlarge"));
    let buffers = define(&world, (CAPACITY, "v1beta1"), "CapacityBuffer", "Namespaced");
    let quotas = define(&world, (CAPACITY, "v1alpha1"), "CapacityQuota", "Cluster");
    grant_shipped_roles(&world, "capacity-apis.yaml");
    let flags = [
        "--capacity-buffer-controller-enabled",
        "--capacity-buffer-pod-injection-enabled",
        "--capacity-quotas-enabled",
    ];
    let limits = json!({"selector": {"matchLabels": {"pool": "workers"}}, "limits": {"resources": {"cpu": "16"}}});
    create(&world, &quotas, "CapacityQuota", "team", limits);
    world.deploy(Workload::deployment("web", 0, "3"));
    let workload = json!({"apiGroup": "apps", "kind": "Deployment", "name": "web"});
    create(
        &world,
        &buffers,
        "CapacityBuffer",
        "spare",
        json!({"scalableRef": workload, "replicas": 1, "percentage": 60}),
    );
    let tideline = start(&world, &flags);
    let (size, nodes) = (
        || world.api().get(&format!("{buffers}/spare"))["status"]["replicas"].take(),
        || world.api().list("/api/v1/nodes").len(),
    );

    tideline.until("a workload without pods has its spare node", || nodes() == 1 && size() == 1);
    tideline.let_scan(8);
    assert_eq!(
        (world.aws.desired("workers"), condition(&world, &buffers, "spare", "Provisioning")),
        (1, "True FakePodsInjected".into())
    );
    world.scale("web", 2);
    tideline.until("60% of two is rounded up", || size() == 2 && nodes() == 4 && world.running("web") == 2);

    world.scale("web", 5);
    expect_event(&world, "NotTriggerScaleUp", "Pod", "web", "exceeded quota: \"CapacityQuota/team\", resources: cpu");
    tideline.until("the quota is used up", || {
        world.api().get(&format!("{quotas}/team"))["status"]["used"]["resources"]["cpu"] == "16"
    });
    assert_eq!((world.running("web"), world.aws.desired("workers")), (4, 4));
    assert_eq!(condition(&world, &quotas, "team", "Valid"), "True ValidationSucceeded");

    world.scale("web", 2);
    let hard = json!({"requests.cpu": "10"});
    world.api().apply(
        &json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "cores"}, "spec": {"hard": hard}}),
    );
    let usage = json!({"status": {"hard": hard, "used": {"requests.cpu": "6"}}});
    world.api().patch("/api/v1/namespaces/default/resourcequotas/cores/status", &usage);
    tideline.until("the namespace's quota shrinks it", || size() == 1 && world.aws.desired("workers") == 3);
    assert_eq!(condition(&world, &buffers, "spare", "LimitedByQuotas"), "True ResourceQuotasAllocated");
    world.api().delete(&format!("{buffers}/spare"));
    tideline.until("its room is let go", || world.aws.desired("workers") == 2);
    assert_nothing_forbidden(&world);
    world.assert_no_harm();
}
