//! What the commands that read a cluster work on.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tideline_input::capture::{self, Capture, IsAScenario};
use tideline_input::flags::{Invocation, Question};
use tideline_simulator::Scenario;

use super::doctor::AccessChecks;
use super::scenario;

/// A cluster and its node groups, read once from files or from the live cluster.
pub struct Input {
    pub capture: Capture,
    /// The command line, together with the flags of the autoscaler that runs in the cluster.
    pub invocation: Invocation,
    /// The namespace in which a pod is looked for first.
    pub default_namespace: String,
    /// This is present only for `doctor` on a live cluster.
    pub access_checks: Option<AccessChecks>,
    /// The scenario at whose end the capture was taken, if the input is one.
    pub scenario: Option<Scenario>,
}

impl Input {
    pub fn from_files(question: &Question, files: &[PathBuf], invocation: &Invocation) -> Result<Self> {
        let plays_a_scenario = matches!(question, Question::Finance(_) | Question::Snapshot { .. });
        match capture::read(files, invocation, crate::cloud::read) {
            Ok((capture, invocation)) => Ok(Self::new(capture, invocation, None)),
            Err(error) => match error.downcast_ref() {
                Some(IsAScenario(path)) if plays_a_scenario => Self::from_scenario(path, files, invocation),
                _ => Err(error),
            },
        }
    }

    /// The other `files` may have pod autoscalers, which a scenario cannot hold.
    fn from_scenario(path: &Path, files: &[PathBuf], command_line: &Invocation) -> Result<Self> {
        let others = Vec::from_iter(files.iter().filter(|file| *file != path).cloned());
        let (beside, _) = capture::read(&others, command_line, crate::cloud::read)?;
        ensure!(
            beside.objects.is_empty() && beside.groups.is_empty(),
            "only HorizontalPodAutoscalers and VerticalPodAutoscalers can be given beside the scenario {}; name other \
             manifests under its `workloads`",
            path.display()
        );
        let (mut scenario, invocation) = scenario::read(path, command_line)?;
        let mut capture = tideline_simulator::capture_at_the_end(&scenario, scenario::setup(&scenario, &invocation)?)?;
        capture.pod_autoscalers = beside.pod_autoscalers;
        capture.notes.extend(scenario.warnings.iter().cloned());
        let invocation = capture.add_files(invocation)?;
        scenario.scheduler = capture.scheduler.clone();
        Ok(Self::new(capture, invocation, Some(scenario)))
    }

    fn new(capture: Capture, invocation: Invocation, scenario: Option<Scenario>) -> Self {
        Self { capture, invocation, default_namespace: "default".into(), access_checks: None, scenario }
    }
}
