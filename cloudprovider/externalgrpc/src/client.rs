//! Makes one call, and says what its failure means.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use http::uri::PathAndQuery;
use prost::Message;
use tideline_cloudprovider::notation::format_duration;
use tideline_cloudprovider::{CloudError, CloudErrorKind};
use tonic::client::Grpc;
use tonic::{Code, Status};

use crate::config::ExternalGrpcConfig;
use crate::connection::Connection;
use crate::messages::{Empty, GroupId, Instance, Instances, Seconds, TargetSize};

const SERVICE: &str = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider";
/// This is room for the ids of 100,000 instances.
const MAX_REPLY_BYTES: usize = 32 << 20;
/// A server's text goes into events and the status, which are bounded.
const MAX_MESSAGE_CHARS: usize = 500;

/// Runs after each call, with the call's name, `success` or the status code, and the time that it took.
pub type CallObserver = Arc<dyn Fn(&str, &str, Duration) + Send + Sync>;

pub(crate) struct Client {
    pub config: ExternalGrpcConfig,
    connection: Connection,
    on_call: CallObserver,
}

/// A failed call.
pub(crate) struct Failure {
    /// The status that the server has answered with, or `None` if it has not answered.
    pub code: Option<Code>,
    pub message: String,
}

impl Failure {
    /// `without_verdict` is the kind for a failure that does not say whether the server has acted.
    pub fn into_error(self, without_verdict: CloudErrorKind) -> CloudError {
        let kind = match self.code {
            Some(Code::PermissionDenied | Code::Unauthenticated) => CloudErrorKind::Denied,
            Some(Code::NotFound) => CloudErrorKind::NotFound,
            Some(
                Code::InvalidArgument
                | Code::FailedPrecondition
                | Code::OutOfRange
                | Code::ResourceExhausted
                | Code::Unimplemented,
            ) => CloudErrorKind::Rejected,
            _ => without_verdict,
        };
        CloudError::new(kind, self.message)
    }
}

impl Client {
    pub fn new(config: ExternalGrpcConfig, on_call: CallObserver) -> anyhow::Result<Self> {
        Ok(Self { connection: Connection::open(&config)?, config, on_call })
    }

    /// Makes a call that changes nothing.
    pub async fn read<R: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<R, CloudError> {
        self.call(method, request).await.map_err(|failure| failure.into_error(CloudErrorKind::Transient))
    }

    /// Like [`Self::read`], for a call that the server need not implement.
    pub async fn read_optional<R: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Result<Option<R>, CloudError> {
        match self.call(method, request).await {
            Ok(reply) => Ok(Some(reply)),
            Err(failure) if failure.code == Some(Code::Unimplemented) => Ok(None),
            Err(failure) => Err(failure.into_error(CloudErrorKind::Transient)),
        }
    }

    pub async fn refresh(&self) -> Result<(), CloudError> {
        self.read("Refresh", Empty {}).await.map(|Empty {}| ())
    }

    pub async fn target_size(&self, group: &str) -> Result<i32, CloudError> {
        self.read("NodeGroupTargetSize", GroupId { id: group.into() }).await.map(|TargetSize { size }| size)
    }

    pub async fn instances(&self, group: &str) -> Result<Vec<Instance>, CloudError> {
        self.read("NodeGroupNodes", GroupId { id: group.into() }).await.map(|Instances { instances }| instances)
    }

    /// Sends the call once.
    pub async fn call<R: Message + Default + 'static>(
        &self,
        method: &str,
        message: impl Message + 'static,
    ) -> Result<R, Failure> {
        let began = Instant::now();
        let mut request = tonic::Request::new(message);
        request.set_timeout(self.config.timeout);
        let mut grpc = Grpc::new(self.connection.channel()).max_decoding_message_size(MAX_REPLY_BYTES);
        let call = async {
            let path = PathAndQuery::try_from(format!("/{SERVICE}/{method}"))
                .map_err(|error| Status::from_error(error.into()))?;
            grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
            grpc.unary(request, path, tonic_prost::ProstCodec::default()).await
        };
        let answer = tokio::time::timeout(self.config.timeout, call).await;
        let answer = answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("")));
        let outcome = answer.as_ref().map_or_else(|status| format!("{:?}", status.code()), |_| "success".into());
        (self.on_call)(method, &outcome, began.elapsed());
        answer.map(tonic::Response::into_inner).map_err(|status| self.failure(method, &status, began.elapsed()))
    }

    fn failure(&self, method: &str, status: &Status, waited: Duration) -> Failure {
        let ExternalGrpcConfig { address, timeout, .. } = &self.config;
        // The server's clock and ours both run out, and either may be first.
        if matches!(status.code(), Code::DeadlineExceeded | Code::Cancelled) && waited >= *timeout * 9 / 10 {
            self.connection.reconnect();
            let timeout = format_duration(*timeout);
            let message =
                format!("the server at {address} did not answer {method} within the grpc_timeout of {timeout}");
            return Failure { code: None, message };
        }
        if let Some(cause) = std::iter::successors(status.source(), |&error| error.source()).last() {
            return Failure {
                code: None,
                message: format!("cannot reach the server at {address} for {method}: {cause}"),
            };
        }
        let said = cut(status.message());
        let message = match status.code() {
            Code::Unimplemented => format!(
                "the server at {address} does not implement {method}, so it may not be an external gRPC provider: {said}"
            ),
            code => format!("the server at {address} answered {method} with {code:?}: {said}"),
        };
        Failure { code: Some(status.code()), message }
    }
}

/// Shortens a text that the server has sent.
pub(crate) fn cut(text: &str) -> String {
    text.chars().take(MAX_MESSAGE_CHARS).collect()
}

/// The start and the end of the hour that a price is asked for.
pub(crate) fn next_hour() -> [Option<Seconds>; 2] {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64;
    [now, now + 3600].map(|seconds| Some(Seconds { seconds, nanos: 0 }))
}
