//! Classifies a failed request by what it says about the request's effect. Only a clear rejection, or proof that
//! nothing was sent, counts as "not carried out". Every doubtful case is `Uncertain`.

use std::error::Error;
use std::time::Duration;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_autoscaling::error::{ProvideErrorMetadata, SdkError};
use tideline_cloudprovider::CloudErrorKind::{Denied, NotFound, Rejected, Transient, Uncertain};
use tideline_cloudprovider::{CloudError, CloudErrorKind};

use super::Action;
use super::replies::PartialReply;
use crate::present;

const STALE_TOKEN: &[&str] = &["InvalidNextToken", "InvalidPaginationToken"];
const TRY_LATER: &[&str] = &[
    "Throttling",
    "ThrottlingException",
    "ThrottledException",
    "RequestThrottled",
    "RequestThrottledException",
    "RequestLimitExceeded",
    "TooManyRequestsException",
    "ScalingActivityInProgress",
    "ExpiredToken",
    "ExpiredTokenException",
    "RequestExpired",
];
const NO_PERMISSION: &[&str] = &["AccessDenied", "AccessDeniedException", "UnauthorizedOperation"];
const BAD_CREDENTIALS: &[&str] = &[
    "AuthFailure",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "MissingAuthenticationToken",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];
/// How the HTTP client words a failure to connect, for which it exposes no type. If the wording changes, such a failure
/// becomes `Uncertain`, which is safe.
const NEVER_CONNECTED: &[&str] = &["client error (Connect)", "tcp connect error", "dns error", "HTTP connect timeout"];
/// How the SDK words a credentials source that refuses, as opposed to one that is down. It has one type for both.
const CREDENTIALS_REFUSED: &[&str] = &[
    "AccessDenied",
    "InvalidIdentityToken",
    "InvalidClientTokenId",
    "StatusCode(400)",
    "StatusCode(401)",
    "StatusCode(403)",
    "StatusCode(404)",
    "No such file",
    "Permission denied",
];

/// Returns the error for a reply that lacks a field which AWS always sends.
pub(crate) fn incomplete_reply(action: Action, field: &'static str) -> CloudError {
    CloudError::new(Uncertain, format!("{action} failed: {}", PartialReply::Lacks(field)))
}

/// Whether the same call may succeed later. That does not make a write safe to repeat.
pub(crate) fn is_temporary(kind: CloudErrorKind) -> bool {
    matches!(kind, Transient | Uncertain)
}

/// A failed request, with AWS's error code for the callers that act on it.
pub(super) struct Failure {
    pub error: CloudError,
    code: Option<String>,
}

impl From<Failure> for CloudError {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl Failure {
    pub fn new(kind: CloudErrorKind, message: String) -> Self {
        Self { error: CloudError::new(kind, message), code: None }
    }

    pub fn timed_out(action: Action, deadline: Duration) -> Self {
        Self::new(Uncertain, format!("{action} got no reply within {} s", deadline.as_secs()))
    }

    /// Classifies an error from any of the SDK's clients.
    pub fn of<E: ProvideErrorMetadata + Error + 'static>(action: Action, error: &SdkError<E>) -> Self {
        if let SdkError::ServiceError(reply) = error
            && !reply.raw().status().is_success()
        {
            let status = reply.raw().status().as_u16();
            let rejection = reply.err();
            return Self::from_error_reply(
                action,
                status,
                present(rejection.code()),
                rejection.message().unwrap_or_default(),
            );
        }
        let causes = || std::iter::successors(Some(error as &dyn Error), |&cause| cause.source());
        if let Some(partial) = causes().find_map(|cause| cause.downcast_ref::<PartialReply>()) {
            return Self::new(Uncertain, format!("{action} failed: {partial}"));
        }
        let cause_chain = causes().map(ToString::to_string).collect::<Vec<_>>().join(": ");
        if let Some(credentials) = causes().find_map(|cause| cause.downcast_ref::<CredentialsError>()) {
            return Self::without_credentials(action, credentials, &cause_chain);
        }
        let kind = match error {
            SdkError::ConstructionFailure(_) => Rejected,
            SdkError::DispatchFailure(_) if NEVER_CONNECTED.iter().any(|fragment| cause_chain.contains(fragment)) => {
                Transient
            }
            _ => Uncertain,
        };
        Self::new(kind, format!("{action} failed: {cause_chain}"))
    }

    fn without_credentials(action: Action, error: &CredentialsError, cause_chain: &str) -> Self {
        use CredentialsError::{ProviderError, ProviderTimedOut, Unhandled};
        let source_failed = matches!(error, ProviderError(_) | ProviderTimedOut(_) | Unhandled(_));
        let (kind, fix) = if source_failed && !CREDENTIALS_REFUSED.iter().any(|fragment| cause_chain.contains(fragment))
        {
            (Transient, "if this lasts, check STS, the EKS Pod Identity agent or whatever else hands them out")
        } else {
            (Denied, "give the pod a role through IRSA or EKS Pod Identity, or set AWS_ACCESS_KEY_ID and its secret")
        };
        Self::new(kind, format!("{action} was not sent, for want of credentials ({cause_chain}); {fix}"))
    }

    /// Classifies a reply with an error status. `aws_message` is AWS's own description of the error.
    fn from_error_reply(action: Action, status: u16, code: Option<&str>, aws_message: &str) -> Self {
        let among = |codes: &[&str]| code.is_some_and(|code| codes.contains(&code));
        // EC2 appends a kilobyte of ciphertext that differs every time.
        let aws_message = aws_message.split("Encoded authorization failure message").next().unwrap_or_default().trim();
        let grant = || format!("; grant {action} in the autoscaler's IAM policy");
        let (kind, fix) = match status {
            _ if among(TRY_LATER) || among(STALE_TOKEN) => (Transient, String::new()),
            429 => (Transient, String::new()),
            ..=399 | 408 | 500.. => (Uncertain, String::new()),
            _ if among(BAD_CREDENTIALS) => (Denied, "; check the autoscaler's AWS credentials and clock".into()),
            _ if among(NO_PERMISSION) => (Denied, grant()),
            401 | 403 => (Denied, grant()),
            _ if code.is_some_and(|code| names_something_missing(code, aws_message)) => (NotFound, String::new()),
            _ => (Rejected, String::new()),
        };
        let reason = code.map_or_else(|| format!("HTTP {status}"), str::to_owned);
        let aws_message = if aws_message.is_empty() { String::new() } else { format!(" ({aws_message})") };
        let error = CloudError::new(kind, format!("{action} failed with {reason}{aws_message}{fix}"));
        Self { error, code: code.map(str::to_owned) }
    }

    /// AWS's error code, if it sent one.
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    pub fn is_stale_token(&self) -> bool {
        self.code().is_some_and(|code| STALE_TOKEN.contains(&code))
    }
}

/// Auto Scaling has one code for every bad request, so only its message tells a missing group from a size out of
/// bounds.
fn names_something_missing(code: &str, aws_message: &str) -> bool {
    let aws_message = aws_message.to_ascii_lowercase();
    code.contains("NotFound")
        || code == "ValidationError"
            && ["not found", "no managed instance"].iter().any(|fragment| aws_message.contains(fragment))
}
