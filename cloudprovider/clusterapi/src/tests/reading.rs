//! What the provider makes of Cluster API's objects.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tideline_cloudprovider::{CloudProvider, FailureCause, GroupDetails, InstanceState, NodeGroup};

use super::server::{Server, WEB, group, machine, owned};
use crate::{ClusterApiConfig, ClusterApiProvider, GroupSelector};

const CAPACITY: &str = "capacity.cluster-autoscaler.kubernetes.io";

async fn read_web(server: &Server) -> (NodeGroup, GroupDetails) {
    let provider = server.provider();
    let found = provider.groups().await.unwrap().into_iter().find(|group| group.name == WEB);
    (found.unwrap(), provider.details(WEB))
}

async fn names(provider: &ClusterApiProvider) -> Vec<String> {
    provider.groups().await.unwrap().into_iter().map(|group| group.name).collect()
}

#[tokio::test]
async fn a_group_is_an_object_with_a_maximum_that_no_deployment_owns() {
    let server = Server::with_web(0);
    server.store().add(group("MachineSet", "alone", 0));
    server.store().add(group("MachinePool", "pool", 0));
    server.store().add(group("MachineDeployment", "fixed", 1));
    server.store().change("fixed", |fixed| fixed["metadata"]["annotations"] = json!({}));
    assert_eq!(names(&server.provider()).await, [WEB, "MachineSet/fleet/alone", "MachinePool/fleet/pool"]);
}

#[tokio::test]
async fn a_group_must_meet_all_of_one_selector() {
    let server = Server::with_web(0);
    server.store().change("web", |web| web["metadata"]["labels"] = json!({"team": "a"}));
    let selector = |cluster: &str, team: &str| GroupSelector {
        namespace: Some("fleet".into()),
        cluster_name: Some(cluster.into()),
        labels: [("team".into(), team.into())].into(),
    };
    for (selectors, found) in [
        (vec![selector("shop", "a")], 1),
        (vec![selector("shop", "b"), selector("bank", "a")], 0),
        (vec![selector("bank", "a"), selector("shop", "a")], 1),
    ] {
        let config = ClusterApiConfig { selectors, ..ClusterApiConfig::default() };
        assert_eq!(names(&ClusterApiProvider::new(Arc::new(server.clone()), config)).await.len(), found);
    }
}

#[tokio::test]
async fn a_malformed_object_costs_only_its_own_group() {
    let bound = |end| format!("/metadata/annotations/cluster.x-k8s.io~1cluster-api-autoscaler-node-group-{end}-size");
    for (name, pointer, value, words) in [
        ("web", bound("max"), json!("ten"), "max-size is \"ten\""),
        ("web", bound("min"), json!("-1"), "min-size is \"-1\""),
        ("web", bound("min"), json!("3000"), "is above its maximum"),
        ("web", "/spec/replicas".into(), json!(null), "no spec.replicas"),
        ("web", "/spec/replicas".into(), json!("1"), "cannot be decoded"),
        ("web-0", "/spec/providerID".into(), json!(7), "its member web-0"),
    ] {
        let server = Server::with_web(1);
        server.store().add(group("MachineSet", "other", 0));
        server.store().annotate("web", "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size", "0");
        server.store().change(name, |object| *object.pointer_mut(&pointer).unwrap() = value);
        let provider = server.provider();
        assert_eq!(names(&provider).await, ["MachineSet/fleet/other"]);
        let cause = &provider.unreadable_groups()[WEB].cause;
        assert!(cause.contains(words), "{cause}");
    }
}

#[tokio::test]
async fn a_wrong_or_refusing_server_is_never_read_as_having_no_groups() {
    for (part, answer, words) in [
        ("/apis/", Err(404), "give that cluster's kubeconfig as --cloud-config"),
        ("/apis/", Ok("<html>Sign in</html>"), "does not answer as an API server does"),
        ("machinedeployments", Ok("{}"), "cannot list machinedeployments"),
        ("machinesets", Err(503), "cannot list machinesets"),
        ("machines?", Err(403), "cannot list machines"),
        ("machines?", Ok(r#"{"metadata": {"continue": "a"}, "items": []}"#), "the same page again"),
    ] {
        let server = Server::with_web(1);
        server.store().wrong_answer = Some((part, answer));
        let error = server.provider().groups().await.unwrap_err();
        assert!(error.message.contains(words), "{error}");
    }
    let server = Server::with_web(1);
    server.store().wrong_answer = Some(("machinepools", Err(403)));
    assert_eq!(names(&server.provider()).await, [WEB], "older roles have no rule for pools");
}

#[tokio::test]
async fn machines_on_every_page_are_counted() {
    assert_eq!(read_web(&Server::with_web(600)).await.0.instances.len(), 600);
}

#[tokio::test]
async fn annotations_win_over_the_infrastructure_template_in_both_versions() {
    let api_group = "infrastructure.cluster.x-k8s.io";
    for mut reference in [json!({"apiVersion": format!("{api_group}/v1beta1")}), json!({"apiGroup": api_group})] {
        (reference["kind"], reference["name"]) = ("LabMachineTemplate".into(), "large".into());
        let server = Server::with_web(0);
        let status = json!({"capacity": {"cpu": 8, "ephemeral-storage": "1Gi", "pods": "7"}, "nodeInfo": {"architecture": "arm64"}});
        server.store().add(json!({"kind": "LabMachineTemplate", "metadata": {"name": "large"}, "status": status}));
        let taints = json!([{"key": "a", "value": "old", "effect": "NoSchedule"}, {"key": "b", "effect": "NoExecute"}]);
        let labels =
            json!({"node-role.kubernetes.io/worker": "", "x.node.cluster.x-k8s.io/rack": "1", "private": "yes"});
        let template =
            json!({"metadata": {"labels": labels}, "spec": {"infrastructureRef": reference, "taints": taints}});
        server.store().change("web", |web| web["spec"]["template"] = template);
        for (key, value) in [
            ("gpu-count", "2"),
            ("gpu-type", "nvidia.com/gpu"),
            ("labels", "pool=web, x.node.cluster.x-k8s.io/rack=2"),
            ("taints", "a=new:NoSchedule"),
            ("csi-driver", "disk=16,unlimited=0"),
        ] {
            server.store().annotate("web", &format!("{CAPACITY}/{key}"), value);
        }

        let (web, _) = read_web(&server).await;
        let template = web.template.unwrap();
        let machine = &template.machines[0];
        let expected = json!({"cpu": 4000, "memory": 16_u64 << 30, "ephemeral-storage": 1 << 30, "nvidia.com/gpu": 2, "pods": 110});
        assert_eq!(json!(machine.allocatable), expected);
        assert_eq!(json!(machine.labels), json!({"kubernetes.io/arch": "arm64", "kubernetes.io/os": "linux"}));
        assert_eq!(json!(machine.volume_limits), json!({"disk": 16}));
        let labels = json!({"node-role.kubernetes.io/worker": "", "x.node.cluster.x-k8s.io/rack": "2", "pool": "web"});
        assert_eq!(json!(template.labels), labels);
        let taints = template.taints.iter().map(|taint| (taint.key.as_str(), taint.value.as_str()));
        assert_eq!(Vec::from_iter(taints), [("b", ""), ("a", "new")]);
        assert_eq!(web.warnings, [""; 0]);
    }
}

#[tokio::test]
async fn a_bad_option_or_entry_gets_a_warning_and_the_others_hold() {
    let server = Server::with_web(0);
    for (key, value) in [
        ("cluster.x-k8s.io/autoscaling-options-scaledownunneededtime", "90s"),
        ("cluster.x-k8s.io/autoscaling-options-scaledownutilizationthreshold", "half"),
        ("cluster.x-k8s.io/autoscaling-options-maxnodeprovisiontime", "0s"),
        (&format!("{CAPACITY}/taints"), "a:Never,b:NoSchedule"),
        (&format!("{CAPACITY}/memory"), "16 GB"),
    ] {
        server.store().annotate("web", key, value);
    }
    let (NodeGroup { overrides, warnings, template, .. }, _) = read_web(&server).await;
    assert_eq!(overrides.unneeded_time, Some(Duration::from_secs(90)));
    assert_eq!((overrides.utilization_threshold, overrides.max_node_provision_time), (None, None));
    assert_eq!(template.map(|template| (template.taints.len(), template.machines.len())), Some((1, 0)));
    for words in ["\"half\"", "\"0s\"", "\"a:Never\"", "\"16 GB\"", "can grow from zero only once"] {
        assert!(warnings.iter().any(|warning| warning.contains(words)), "{words}: {warnings:?}");
    }
}

#[tokio::test]
async fn pending_failed_and_deleting_machines_are_told_apart() {
    let failure = json!({"failureReason": "InsufficientResources", "failureMessage": "no room"});
    let server = Server::with_web(5);
    let without_node =
        |status: Value| move |machine: &mut Value| (machine["spec"], machine["status"]) = (json!({}), status);
    server.store().change("web-0", without_node(json!({})));
    server.store().change("web-1", without_node(failure.clone()));
    server.store().change("web-2", without_node(json!({"deprecated": {"v1beta1": failure}})));
    server.store().change("web-3", |machine| machine["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into());
    server.store().change("web-4", |machine| machine["status"]["failureMessage"] = "the host has died".into());

    let (web, details) = read_web(&server).await;
    let is_leaving = web.instances.iter().map(|it| (it.id.as_str(), it.state == InstanceState::Terminating));
    let expected =
        [("fleet/web-0", false), ("fleet/web-1", false), ("fleet/web-2", false), ("web-3", true), ("web-4", false)];
    assert_eq!(BTreeMap::from_iter(is_leaving), expected.into());
    let failed = details.failed_instances.iter().map(|(id, failure)| (id.as_str(), failure.cause));
    assert_eq!(Vec::from_iter(failed), ["fleet/web-1", "fleet/web-2"].map(|id| (id, FailureCause::NoCapacity)));
    assert_eq!(details.former_ids["web-4"], "fleet/web-4");
}

#[tokio::test]
async fn whatever_could_make_a_lower_size_take_another_machine_blocks_scale_down() {
    const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
    type Change = fn(&mut super::server::Store);
    let changes: [(Change, &str); 8] = [
        (|store| store.annotate("web", "cluster.x-k8s.io/paused", ""), "it is paused"),
        (|store| store.change("web", |web| web["spec"]["paused"] = true.into()), "it is paused"),
        (
            |store| {
                store.change("web", |web| web["status"]["conditions"] = json!([{"type": "Paused", "status": "True"}]))
            },
            "it is paused",
        ),
        (|store| store.add(owned("web", group("MachineSet", "web-next", 1))), "rolled out"),
        (
            |store| {
                store.add(owned("web", group("MachineSet", "web-next", 0)));
                store.annotate("web-set", REVISION, "9");
                store.annotate("web-next", REVISION, "10");
            },
            "rolled out",
        ),
        (|store| store.change("web", |web| web["spec"]["providerIDList"] = json!(["lab://alone"])), "would choose"),
        (|store| store.annotate("web-1", super::server::MARK, "yes"), "somebody has annotated Machine web-1"),
        (|store| store.change("web-1", |twin| twin["spec"]["providerID"] = "lab://b/web-0".into()), "told apart"),
    ];
    for (change, words) in changes {
        let server = Server::with_web(2);
        server.store().add(machine("another-set", "a-stranger"));
        assert_eq!(read_web(&server).await.1.scale_down_blocker, None);
        change(&mut server.store());
        let cause = read_web(&server).await.1.scale_down_blocker.unwrap().cause;
        assert!(cause.contains(words), "{cause}");
    }
}
