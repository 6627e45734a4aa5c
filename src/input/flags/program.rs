//! The name under which the program was started, which decides how its messages name it.

use std::ffi::OsStr;
use std::path::Path;

/// How the user runs the program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Program {
    #[default]
    Standalone,
    /// A plugin runs on someone's own machine and with their rights, so it never starts the real autoscaler.
    KubectlPlugin,
}

impl Program {
    /// kubectl runs `kubectl tideline` as a file of the plugin's name, and passes that file's path first.
    pub fn started_as(first_argument: &OsStr) -> Self {
        let is_plugin = Path::new(first_argument).file_stem().is_some_and(|name| name == "kubectl-tideline");
        if is_plugin { Self::KubectlPlugin } else { Self::Standalone }
    }

    /// What the user types to run it.
    pub fn command(self) -> &'static str {
        match self {
            Self::Standalone => "tideline",
            Self::KubectlPlugin => "kubectl tideline",
        }
    }

    /// Makes the commands that a text suggests ones that the user can run.
    ///
    /// Messages put such a command in backticks. Many come from the planner, which does not know who will read them.
    pub fn reword(self, text: &str) -> String {
        text.replace("`tideline ", &format!("`{} ", self.command()))
    }
}
