//! What `plan`, `explain`, `doctor` and `snapshot` work on.

use std::path::PathBuf;

use anyhow::Result;
use tideline_input::capture::{self, Capture};
use tideline_input::flags::Invocation;

use super::doctor::AccessChecks;

/// A cluster and its node groups, read once from files or from the live cluster.
pub struct Input {
    pub capture: Capture,
    /// The command line, together with the flags of the autoscaler that runs in the cluster.
    pub invocation: Invocation,
    /// The namespace in which a pod is looked for first.
    pub default_namespace: String,
    /// This is present only for `doctor` on a live cluster.
    pub access_checks: Option<AccessChecks>,
}

impl Input {
    pub fn from_files(files: &[PathBuf], invocation: &Invocation) -> Result<Self> {
        let (capture, invocation) = capture::read(files, invocation, crate::cloud::read)?;
        Ok(Self { capture, invocation, default_namespace: "default".into(), access_checks: None })
    }
}
