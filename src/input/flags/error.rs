//! The error type of every step that reads the command line.

use std::fmt::Display;

/// Why a command line gives nothing to run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The command line is wrong. The message is a single line.
    #[error("{0}")]
    Invalid(String),
    /// The user asked for help, and this is the text to print.
    #[error("{0}")]
    Answered(String),
    /// The user asked for the version. The caller prints it, so that a new commit does not rebuild this crate.
    #[error("the version was asked for")]
    VersionAsked,
}

impl Error {
    pub(super) fn bad_value(flag: &str, value: &str, cause: impl Display) -> Self {
        Self::Invalid(format!("invalid value {value:?} for --{flag}: {cause}"))
    }
}
