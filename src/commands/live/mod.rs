//! Reads a command's input from the live cluster and cloud. No other part of the commands makes a call.

mod access;
mod installation;
#[cfg(feature = "clusterapi")]
mod management_access;
mod pod_autoscalers;

use anyhow::Result;
use tideline_input::capture::{Capture, Review};
use tideline_input::flags::{Invocation, Question, Subject};

use super::input::Input;
use crate::client::capture::{GroupSource, LiveCapture};
use crate::client::{self, Api};

/// Reads the cluster of the current kubeconfig, and its node groups.
pub fn read(question: &Question, invocation: &Invocation) -> Result<Input> {
    block_on(read_async(question, invocation))
}

/// Runs a command's calls to their end.
pub fn block_on<T>(calls: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(calls);
    runtime.shutdown_background();
    result
}

async fn read_async(question: &Question, invocation: &Invocation) -> Result<Input> {
    let source = match question {
        Question::Doctor => GroupSource::CloudOnly,
        Question::Plan | Question::Snapshot { .. } | Question::Finance(_) => GroupSource::CloudFirst,
        _ => GroupSource::ControllerFirst,
    };
    let LiveCapture { mut capture, invocation, access } = client::capture::read(invocation, source).await?;
    if matches!(question, Question::Doctor | Question::Snapshot { .. }) {
        installation::read(&access.api, &mut capture).await;
    }
    let wants_advice = matches!(question, Question::Finance(finance) if matches!(finance.subject, Subject::Advice(_)));
    if wants_advice || matches!(question, Question::Snapshot { .. }) {
        let failures = pod_autoscalers::read(&access.api, &mut capture).await;
        // Few who take a snapshot want advice from it, and the autoscaler's own role may not list these.
        capture.notes.extend(failures.into_iter().filter(|_| wants_advice));
    }
    if !matches!(question, Question::Snapshot { .. }) && capture.has_reservations_or_buffers() {
        read_pod_templates(&access.api, &mut capture, &invocation).await?;
    }
    // What cannot be read is a finding for `doctor`, and an error for the other commands.
    let access_checks = if *question == Question::Doctor {
        Some(access::check(&access, &capture, &invocation.settings).await)
    } else {
        access.require_complete(&mut capture)?;
        None
    };
    Ok(Input { capture, invocation, default_namespace: access.namespace, access_checks, scenario: None })
}

/// Reads the templates that reservations and buffers need. It scans first, to find which workloads have no pod to copy.
async fn read_pod_templates(api: &Api, capture: &mut Capture, invocation: &Invocation) -> Result<()> {
    for (namespace, workload) in Review::of(capture, &invocation.settings.planner, None)?.missing_pod_templates {
        let template = api.pod_template(&namespace, &workload).await.map_err(|error| error.message);
        capture.pod_templates.insert((namespace, workload), template);
    }
    Ok(())
}
