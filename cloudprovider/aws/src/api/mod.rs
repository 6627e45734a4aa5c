//! The calls to AWS: deadlines, retries, paging, and what each failure means.
//!
//! The SDK's own retries are off, because they cannot tell a read from a write that must not be repeated.

mod autoscaling;
mod clients;
mod ec2;
mod failure;
mod prices;
mod replies;
mod sqs;
mod trust;

use std::error::Error;
use std::time::Duration;

use aws_sdk_autoscaling::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_eks::types::Nodegroup;
pub(crate) use clients::Environment;
use failure::Failure;
pub(crate) use failure::{incomplete_reply, is_temporary};
use tideline_cloudprovider::{CloudError, CloudErrorKind};
use tokio::time::{Instant, sleep, timeout};

use crate::CallObserver;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// A read that has taken this long is not tried again.
const RETRY_WINDOW: Duration = Duration::from_secs(20);
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
const MAX_LISTING_RESTARTS: u32 = 3;
/// No account fills this many pages. Only a server whose tokens go round in circles reaches the limit.
const MAX_PAGES: usize = 2_000;

/// A call's name in IAM, such as `ec2:DescribeImages`.
type Action = &'static str;

/// Some items, and the token that asks for more.
type Page<T> = (Vec<T>, Option<String>);

/// The clients of the AWS services. Each service's calls are methods in a file of their own.
pub(crate) struct Api {
    pub region: String,
    autoscaling: aws_sdk_autoscaling::Client,
    ec2: aws_sdk_ec2::Client,
    eks: aws_sdk_eks::Client,
    pricing: aws_sdk_pricing::Client,
    sqs: aws_sdk_sqs::Client,
    /// Whether there is a Pricing API that takes this region's credentials.
    has_price_list: bool,
    /// How many times a request that is safe to repeat is tried.
    read_attempts: u32,
    on_call: Option<CallObserver>,
}

impl Api {
    pub async fn nodegroup(&self, cluster: &str, name: &str) -> Result<Nodegroup, CloudError> {
        const ACTION: Action = "eks:DescribeNodegroup";
        let request = self.eks.describe_nodegroup().cluster_name(cluster).nodegroup_name(name);
        let reply = self.send_with_retries(ACTION, || request.clone().send()).await?;
        reply.nodegroup.ok_or_else(|| incomplete_reply(ACTION, "nodegroup"))
    }

    /// Sends a request exactly once.
    async fn send_once<T, E>(
        &self,
        action: Action,
        request: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Result<T, Failure>
    where
        E: ProvideErrorMetadata + Error + 'static,
    {
        let started = Instant::now();
        let outcome = match timeout(REQUEST_TIMEOUT, Box::pin(request)).await {
            Ok(reply) => reply.map_err(|error| Failure::of(action, &error)),
            Err(_) => Err(Failure::timed_out(action, REQUEST_TIMEOUT)),
        };
        if let Some(on_call) = &self.on_call {
            let status = outcome.as_ref().map_or_else(|failure| failure.code().unwrap_or("error"), |_| "success");
            on_call(endpoint_label(action), status, started.elapsed());
        }
        outcome
    }

    /// Sends a request that is safe to repeat, and retries it with jittered backoff after a temporary failure.
    async fn send_with_retries<T, E, F>(&self, action: Action, request: impl Fn() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + Error + 'static,
    {
        let started = Instant::now();
        let mut backoff = FIRST_BACKOFF;
        for _ in 1..self.read_attempts {
            match self.send_once(action, request()).await {
                Err(failure) if is_temporary(failure.error.kind) && started.elapsed() < RETRY_WINDOW => {}
                outcome => return outcome,
            }
            sleep(backoff.mul_f64(fastrand::f64())).await;
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
        self.send_once(action, request()).await
    }

    /// Reads every page, and starts again if a page token goes stale. `items` runs on each page as it arrives, so that
    /// only what is wanted is kept.
    async fn list<T, O, E, F>(
        &self,
        action: Action,
        request: impl Fn(Option<String>) -> F,
        items: impl Fn(O) -> Page<T>,
    ) -> Result<Vec<T>, Failure>
    where
        F: Future<Output = Result<O, SdkError<E>>>,
        E: ProvideErrorMetadata + Error + 'static,
    {
        let mut all = Vec::new();
        let mut token: Option<String> = None;
        let mut restarts = 0;
        for _ in 0..MAX_PAGES {
            match self.send_with_retries(action, || request(token.clone())).await {
                Ok(output) => {
                    let (page, next) = items(output);
                    all.extend(page);
                    token = next.filter(|next| !next.is_empty());
                    if token.is_none() {
                        return Ok(all);
                    }
                }
                Err(failure) if failure.is_stale_token() && restarts < MAX_LISTING_RESTARTS => {
                    all = Vec::new();
                    token = None;
                    restarts += 1;
                }
                Err(failure) => return Err(failure),
            }
        }
        Err(Failure::new(CloudErrorKind::Rejected, format!("{action} was still paging after {MAX_PAGES} pages")))
    }
}

/// Returns the `endpoint` label of the request metric.
fn endpoint_label(action: Action) -> &'static str {
    match action.split_once(':').map_or(action, |(_, name)| name) {
        // Dashboards made for Cluster Autoscaler know it by this name.
        "DescribeAutoScalingGroups" => "DescribeAutoScalingGroupsPages",
        name => name,
    }
}
