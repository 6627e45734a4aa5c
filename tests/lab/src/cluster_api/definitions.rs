//! The CustomResourceDefinitions and the roles. The kinds have Cluster API's subresources, but no schema.

use serde_json::{Value, json};

use super::objects::{API_GROUP, ApiVersion, GroupKind, INFRASTRUCTURE_GROUP, TEMPLATE_KIND, TEMPLATE_VERSION};
use crate::kubernetes::Api;
use crate::wait::until;

pub(super) fn install(api: &Api, version: ApiVersion) {
    let scale = json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
    for kind in GroupKind::ALL {
        define(api, API_GROUP, version.name(), kind.name(), json!({"status": {}, "scale": scale}));
    }
    define(api, API_GROUP, version.name(), "Machine", json!({"status": {}}));
    define(api, INFRASTRUCTURE_GROUP, TEMPLATE_VERSION, TEMPLATE_KIND, json!({}));
}

fn define(api: &Api, group: &str, version: &str, kind: &str, subresources: Value) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let served =
        json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": subresources});
    let definition = json!({
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [served]},
    });
    api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
    until(&format!("{plural} are served"), || {
        let discovered = api.find(&format!("/apis/{group}/{version}")).unwrap_or_default();
        discovered["resources"].as_array().is_some_and(|all| all.iter().any(|resource| resource["name"] == plural))
    });
}

/// A service account, with the rules that Cluster Autoscaler's chart (9.58) adds for Cluster API.
pub(super) fn roles(account: &str, reads_templates: bool) -> [Value; 3] {
    let kinds = ["machinedeployments", "machinepools", "machines", "machinesets"];
    let scales = ["machinedeployments/scale", "machinepools/scale"];
    let mut rules = vec![
        json!({"apiGroups": [API_GROUP], "resources": kinds, "verbs": ["get", "list", "update", "watch"]}),
        json!({"apiGroups": [API_GROUP], "resources": scales, "verbs": ["get", "patch", "update"]}),
    ];
    if reads_templates {
        rules.push(json!({"apiGroups": [INFRASTRUCTURE_GROUP], "resources": ["*"], "verbs": ["get", "list", "watch"]}));
    }
    let (version, role) = ("rbac.authorization.k8s.io/v1", format!("{account}-cluster-api"));
    [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account, "namespace": "kube-system"}}),
        json!({"apiVersion": version, "kind": "ClusterRole", "metadata": {"name": role}, "rules": rules}),
        json!({
            "apiVersion": version,
            "kind": "ClusterRoleBinding",
            "metadata": {"name": role},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": "kube-system"}],
        }),
    ]
}
