/// A failed call to the cloud.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CloudError {
    pub kind: CloudErrorKind,
    /// Names the call and gives the cloud's own words; for a denial, also the permission to grant.
    pub message: String,
}

impl CloudError {
    pub fn new(kind: CloudErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

/// What a failure says about the call's effect, and about trying again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CloudErrorKind {
    /// Not carried out, and worth repeating: throttled, busy, or never sent.
    Transient,
    /// A timeout, a broken connection or a server error: a write may or may not have been carried out.
    Uncertain,
    /// Not carried out: the credentials or their permissions are lacking.
    Denied,
    /// Not carried out: the group or instance does not exist.
    NotFound,
    /// Not carried out, and repeating it will not help.
    Rejected,
}
