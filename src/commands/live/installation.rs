//! Reads the autoscaler's Deployment and its history, as far as the user may.

use serde_json::Value;
use tideline_input::capture::{Capture, PartialInstallation, object_from_server};

use crate::client::{Api, ApiError, RequestClass};

/// Fills in the capture's installation. What cannot be read is taken from the autoscaler's pod, with a note.
pub(super) async fn read(api: &Api, capture: &mut Capture) {
    let Some(from_pod) = capture.autoscaler.as_ref().and_then(|autoscaler| autoscaler.partial_installation.as_ref())
    else {
        return;
    };
    let (namespace, name) = from_pod.deployment();
    let workloads = format!("/apis/apps/v1/namespaces/{namespace}");
    let mut partial_installations = Vec::new();
    match api.get::<Value>(RequestClass::Action, &format!("{workloads}/deployments/{name}")).await {
        Ok(deployment) => partial_installations.extend(PartialInstallation::of(&deployment)),
        // The pod has outlived its Deployment.
        Err(error) if error.is(404) => return,
        // Cluster Autoscaler's own role may not read Deployments. The ReplicaSets show all but the chart's version.
        Err(error) if error.is(403) => {}
        Err(error) => capture.notes.push(format!("cannot read Deployment {namespace}/{name}: {error}")),
    }
    match in_replica_sets(api, &format!("{workloads}/replicasets")).await {
        Ok(found) => partial_installations.extend(found),
        Err(error) => capture.notes.push(format!(
            "cannot read the history of Deployment {namespace}/{name}, so its Helm release and its earlier image may \
             go unseen: {error}"
        )),
    }
    capture.installation = Some(from_pod.complete(&partial_installations));
}

async fn in_replica_sets(api: &Api, path: &str) -> Result<Vec<PartialInstallation>, ApiError> {
    let mut partial_installations = Vec::new();
    let mut listing = api.list(path, "");
    while let Some(items) = listing.next().await? {
        partial_installations
            .extend(items.into_iter().filter_map(|item| PartialInstallation::of(&object_from_server(item))));
    }
    Ok(partial_installations)
}
