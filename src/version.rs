//! Which build of Tideline this is.

use std::fmt::{self, Display};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The commit that this was built from, if `build.rs` could tell.
pub const COMMIT: Option<&str> = unless_empty(option_env!("TIDELINE_COMMIT"));

/// The repository to which this release's image is pushed, with [`VERSION`] as its tag. Only a release build knows it.
pub const IMAGE_REPOSITORY: Option<&str> = unless_empty(option_env!("TIDELINE_IMAGE"));

/// The version, followed by the commit in parentheses if that is known.
pub fn with_commit() -> impl Display {
    fmt::from_fn(|f| match COMMIT {
        Some(commit) => write!(f, "{VERSION} ({commit})"),
        None => f.write_str(VERSION),
    })
}

/// A build argument that is declared and not given arrives as an empty variable.
const fn unless_empty(variable: Option<&'static str>) -> Option<&'static str> {
    match variable {
        Some(text) if !text.is_empty() => Some(text),
        _ => None,
    }
}
