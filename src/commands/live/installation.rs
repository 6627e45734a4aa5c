//! Reads the autoscaler's Deployment and its history, as far as the user may.

use serde_json::Value;
use tideline_input::capture::{Capture, Sighting, object_from_server};

use crate::client::{Api, ApiError, RequestClass};

/// Fills in the capture's installation. What cannot be read is taken from the autoscaler's pod, with a note.
pub(super) async fn read(api: &Api, capture: &mut Capture) {
    let Some(from_pod) = capture.autoscaler.as_ref().and_then(|autoscaler| autoscaler.sighting.as_ref()) else {
        return;
    };
    let (namespace, name) = from_pod.deployment();
    let workloads = format!("/apis/apps/v1/namespaces/{namespace}");
    let mut sightings = Vec::new();
    match api.get::<Value>(RequestClass::Action, &format!("{workloads}/deployments/{name}")).await {
        Ok(deployment) => sightings.extend(Sighting::of(&deployment)),
        // The pod has outlived its Deployment.
        Err(error) if error.is(404) => return,
        // Cluster Autoscaler's own role may not read Deployments. The ReplicaSets show all but the chart's version.
        Err(error) if error.is(403) => {}
        Err(error) => capture.notes.push(format!("cannot read Deployment {namespace}/{name}: {error}")),
    }
    match in_replica_sets(api, &format!("{workloads}/replicasets")).await {
        Ok(found) => sightings.extend(found),
        Err(error) => capture.notes.push(format!(
            "cannot read the history of Deployment {namespace}/{name}, so its Helm release and its earlier image may \
             go unseen: {error}"
        )),
    }
    capture.installation = Some(from_pod.complete(&sightings));
}

async fn in_replica_sets(api: &Api, path: &str) -> Result<Vec<Sighting>, ApiError> {
    let mut sightings = Vec::new();
    let mut listing = api.list(path, "");
    while let Some(items) = listing.next().await? {
        sightings.extend(items.into_iter().filter_map(|item| Sighting::of(&object_from_server(item))));
    }
    Ok(sightings)
}
