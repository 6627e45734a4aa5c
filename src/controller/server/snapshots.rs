//! `/snapshotz`: what `tideline snapshot` saves, read afresh and sent as it is read.

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use tideline_cloudprovider::CloudProvider;
use tideline_input::flags::Invocation;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use crate::client::{Api, capture};

/// A reader that has stalled must not keep others out for ever.
const SNAPSHOT_TIMEOUT: std::time::Duration = std::time::Duration::from_mins(10);

/// Takes snapshots on request, one at a time.
#[derive(Clone)]
pub struct Snapshots {
    invocation: Arc<Invocation>,
    api: Api,
    cloud: Arc<dyn CloudProvider>,
    one_at_a_time: Arc<Semaphore>,
}

impl Snapshots {
    pub fn new(invocation: Invocation, api: Api, cloud: Arc<dyn CloudProvider>) -> Self {
        Self { invocation: Arc::new(invocation), api, cloud, one_at_a_time: Arc::new(Semaphore::new(1)) }
    }

    pub async fn answer(self) -> Response {
        let Ok(permit) = self.one_at_a_time.try_acquire_owned() else {
            return (StatusCode::TOO_MANY_REQUESTS, "Another snapshot is being taken.\n").into_response();
        };
        let (chunks, mut received) = mpsc::channel(1);
        let task = tokio::spawn(async move {
            let _permit = permit;
            timeout(SNAPSHOT_TIMEOUT, capture::stream(&self.invocation, &self.api, &*self.cloud, chunks)).await?
        });
        let Some(first) = received.recv().await else {
            let why = outcome(task).await.err().map(|error| format!("{error:#}")).unwrap_or_default();
            return (StatusCode::SERVICE_UNAVAILABLE, format!("Cannot take a snapshot: {why}\n")).into_response();
        };
        // An error breaks the response off, so that half a snapshot cannot pass for a complete one.
        let rest = futures::stream::unfold(Some((received, task)), async |state| {
            let (mut received, task) = state?;
            match received.recv().await {
                Some(chunk) => Some((Ok(chunk), Some((received, task)))),
                None => outcome(task).await.err().map(|error| (Err(error), None)),
            }
        });
        let body = Body::from_stream(futures::StreamExt::chain(futures::stream::iter([Ok(first)]), rest));
        ([(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store")], body).into_response()
    }
}

async fn outcome(task: tokio::task::JoinHandle<anyhow::Result<()>>) -> anyhow::Result<()> {
    task.await?.inspect_err(|error| tracing::warn!("a snapshot has failed: {error:#}"))
}
