//! What a provider adds to `tideline doctor`.

/// The result of one of a provider's own checks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    pub message: String,
    /// What the operator should do. It is `None` if all is well.
    pub fix: Option<String>,
}

impl Check {
    pub fn passed(message: impl Into<String>) -> Self {
        Self { message: message.into(), fix: None }
    }

    pub fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { message: message.into(), fix: Some(fix.into()) }
    }
}
