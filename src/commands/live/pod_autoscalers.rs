//! Reads the HorizontalPodAutoscalers and VerticalPodAutoscalers, as far as the user may.

use tideline_input::capture::pod_autoscalers::{HORIZONTAL, VERTICAL};
use tideline_input::capture::{Capture, object_from_server};

use crate::client::{Api, ApiError};

const PATHS: [(&str, &str); 2] = [
    (HORIZONTAL, "/apis/autoscaling/v2/horizontalpodautoscalers"),
    (VERTICAL, "/apis/autoscaling.k8s.io/v1/verticalpodautoscalers"),
];

/// Adds them to the capture. Returns a note for each kind that the cluster has and that cannot be listed.
pub(super) async fn read(api: &Api, capture: &mut Capture) -> Vec<String> {
    let mut failures = Vec::new();
    for (kind, path) in PATHS {
        match list(api, kind, path, capture).await {
            Err(error) if !error.is(404) => {
                failures.push(format!("cannot list {kind}s, so the advice on requests does not heed them: {error}"));
            }
            _ => {}
        }
    }
    failures
}

async fn list(api: &Api, kind: &'static str, path: &str, capture: &mut Capture) -> Result<(), ApiError> {
    let mut listing = api.list(path, "");
    while let Some(items) = listing.next().await? {
        items.into_iter().for_each(|item| capture.pod_autoscalers.add(kind, &object_from_server(item)));
    }
    Ok(())
}
