//! The permissions that Cluster Autoscaler's Helm chart (9.58) grants with its default values.

use serde_json::{Value, json};

pub(super) const NAMESPACE: &str = "kube-system";

/// API groups, resources and verbs, each separated by spaces, and the one object's name if the grant is that narrow.
type Grant = (&'static str, &'static str, &'static str, Option<&'static str>);

const READ: &str = "get list watch";

const CLUSTER_WIDE: &[Grant] = &[
    ("", "nodes", "get list watch update", None),
    ("", "pods namespaces services replicationcontrollers persistentvolumes persistentvolumeclaims", READ, None),
    ("", "podtemplates configmaps", READ, None),
    ("", "pods/eviction", "create", None),
    ("", "pods/status", "update", None),
    ("", "events endpoints", "create patch", None),
    ("", "endpoints", "get update", Some("cluster-autoscaler")),
    ("apps", "daemonsets replicasets statefulsets", READ, None),
    ("extensions", "daemonsets replicasets", READ, None),
    ("batch extensions", "jobs", "get list watch patch", None),
    ("batch", "cronjobs", READ, None),
    ("policy", "poddisruptionbudgets", "list watch", None),
    ("storage.k8s.io", "storageclasses csinodes csidrivers csistoragecapacities volumeattachments", READ, None),
    ("resource.k8s.io", "resourceslices resourceclaims deviceclasses", READ, None),
    ("coordination.k8s.io", "leases", "create", None),
    ("coordination.k8s.io", "leases", "get update", Some("cluster-autoscaler")),
    ("autoscaling.x-k8s.io", "provisioningrequests provisioningrequests/status", "get list watch update patch", None),
];

const IN_OWN_NAMESPACE: &[Grant] =
    &[("", "configmaps", "create", None), ("", "configmaps", "get update delete", Some("cluster-autoscaler-status"))];

/// A service account with its roles and bindings. It gets no access to the `withheld` resources.
pub(super) fn chart_objects(account: &str, withheld: &[&str]) -> Vec<Value> {
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account, "namespace": NAMESPACE}}),
    ];
    for (kind, namespace, grants) in [("ClusterRole", None, CLUSTER_WIDE), ("Role", Some(NAMESPACE), IN_OWN_NAMESPACE)]
    {
        let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": account, "namespace": namespace}));
        let rules: Vec<_> = grants.iter().filter_map(|grant| rule(grant, withheld)).collect();
        objects.push(json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}));
        objects.push(json!({
            "apiVersion": version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": account},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}],
        }));
    }
    objects
}

fn rule((groups, resources, verbs, name): &Grant, withheld: &[&str]) -> Option<Value> {
    let [groups, mut resources, verbs] = [groups, resources, verbs].map(|words| words.split(' ').collect::<Vec<_>>());
    resources.retain(|resource| !withheld.contains(resource));
    (!resources.is_empty())
        .then(|| json!({"apiGroups": groups, "resources": resources, "verbs": verbs, "resourceNames": name.as_slice()}))
}
