//! How a provider reports a failed call.

/// A failed call to the cloud.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CloudError {
    /// The caller decides from this whether to try again. In doubt about a write, use [`CloudErrorKind::Uncertain`].
    pub kind: CloudErrorKind,
    /// The text that the operator sees. It names the call, quotes the cloud and, for a denial, names the permission to
    /// grant.
    pub message: String,
}

impl CloudError {
    /// Creates an error whose `message` is shown to the operator.
    pub fn new(kind: CloudErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// Creates an error for a call that was not carried out, and is worth repeating.
    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(CloudErrorKind::Transient, message)
    }

    /// Creates an error for a call that was not carried out, and is not worth repeating.
    pub fn rejected(message: impl Into<String>) -> Self {
        Self::new(CloudErrorKind::Rejected, message)
    }
}

/// What a failure says about the call's effect, and about trying again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CloudErrorKind {
    /// The call was not carried out and is worth repeating: it was throttled, the cloud was busy, or it was never sent.
    Transient,
    /// A write may or may not have been carried out, as after a timeout, a broken connection or a server error.
    Uncertain,
    /// The call was not carried out, because the credentials or their permissions are lacking.
    Denied,
    /// The call was not carried out, because the group or instance does not exist.
    NotFound,
    /// The call was not carried out, and repeating it will not help.
    Rejected,
}
