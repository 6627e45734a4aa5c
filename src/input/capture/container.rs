//! Finds the container that runs an autoscaler, in a pod or in a workload's template.

use serde_json::Value;

pub(super) const CLUSTER_AUTOSCALER: &str = "cluster-autoscaler";
pub(super) const TIDELINE: &str = "tideline";

/// The `spec` of a pod, or of a workload's template.
pub(super) fn pod_spec(object: &Value) -> &Value {
    let template = &object["spec"]["template"];
    if template.is_object() { &template["spec"] } else { &object["spec"] }
}

/// The first container whose image or command has the name of Cluster Autoscaler or of Tideline.
pub(super) fn autoscaler_container(object: &Value) -> Option<&Value> {
    let is_known =
        |path: &Value| path.as_str().is_some_and(|path| [CLUSTER_AUTOSCALER, TIDELINE].contains(&name(path)));
    let mut containers = pod_spec(object)["containers"].as_array()?.iter();
    containers.find(|container| is_known(&container["image"]) || is_known(&container["command"][0]))
}

/// The last segment of a path or of an image reference, without the tag and the digest.
pub(super) fn name(path: &str) -> &str {
    last_segment(path).split([':', '@']).next().unwrap_or_default()
}

pub(super) fn last_segment(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}
