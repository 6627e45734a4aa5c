//! Runs `plan`, `explain`, `doctor` and `snapshot`: reads the input, makes one dry scan of it, and renders the answer.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use tideline_core::explain::Plan;
use tideline_input::capture::Review;
use tideline_input::flags::{Invocation, Question};

use super::answer::render;
use super::doctor::Diagnosis;
use super::input::Input;
#[cfg(feature = "controller")]
use super::live::read as read_live;
use super::{explain, snapshot};
use crate::output::{Printout, logging};

/// Answers a question about the cluster in `files`, or about the live cluster if there are none.
pub fn inspect(question: &Question, files: &[PathBuf], command_line: &Invocation) -> Result<Printout> {
    if command_line.is_given("v") {
        logging::init(command_line.settings.logging);
    }
    let Input { capture, invocation, default_namespace, access_checks } = read_input(question, files, command_line)?;
    let output = invocation.output;
    let scan = |about_node| Review::of(&capture, &invocation.settings.planner, about_node);
    let all_notes = |review: &Review| [&capture.notes[..], &review.notes_on_inputs, &review.notes].concat();
    match question {
        Question::Snapshot { file } => snapshot::save(&capture, &invocation, file.as_deref()),
        Question::Plan => {
            let review = scan(None)?;
            render(&Plan::of(&review.report), all_notes(&review), output)
        }
        Question::ExplainNode { name } => {
            let review = scan(Some(name))?;
            render(&explain::node(&review, name)?, all_notes(&review), output)
        }
        Question::ExplainPod { name, namespace } => {
            let mut namespace = namespace.as_deref();
            if namespace.is_none() && command_line.is_given("namespace") {
                namespace = Some(&command_line.settings.controller.namespace);
            }
            let key = explain::find_pod(&capture, name, namespace, &default_namespace)?;
            let review = scan(None)?;
            render(&explain::pod(&review, &capture, &key)?, all_notes(&review), output)
        }
        Question::Nodes => anyhow::bail!("`tideline nodes` is not in this build"),
        Question::ExplainWorkload { .. } | Question::ExplainGroup { .. } => {
            anyhow::bail!("this build explains only pods and nodes")
        }
        Question::Doctor => {
            let review = scan(None)?;
            let diagnosis = Diagnosis::of(&capture, &review, &invocation.settings, access_checks);
            let exit_code = if diagnosis.problems > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS };
            let notes = [&capture.notes[..], &review.notes].concat();
            Ok(Printout { exit_code, ..render(&diagnosis, notes, output)? })
        }
    }
}

/// Reads the input, and adds the warnings about the flags to its notes.
fn read_input(question: &Question, files: &[PathBuf], command_line: &Invocation) -> Result<Input> {
    // Users of kubectl write --namespace for a pod's namespace. It must not be taken for the autoscaler's then.
    let namespace_is_the_pods = matches!(question, Question::ExplainPod { namespace: None, .. });
    let flags = if namespace_is_the_pods { &command_line.without_flag("namespace")? } else { command_line };
    let mut input = if files.is_empty() { read_live(question, flags)? } else { Input::from_files(files, flags)? };

    let Input { capture, invocation, .. } = &mut input;
    capture.notes.extend(command_line.warnings.iter().cloned());
    capture.notes.extend(invocation.grpc_expander_warning());
    // `doctor` has a finding of its own for missing groups.
    if *question != Question::Doctor {
        let missing = capture.missing_groups(&invocation.settings.cloud);
        capture.notes.extend(missing);
    }
    Ok(input)
}

#[cfg(not(feature = "controller"))]
fn read_live(_: &Question, _: &Invocation) -> Result<Input> {
    anyhow::bail!(
        "this build cannot read a live cluster; give files with -f, or build it with the default `aws` feature"
    )
}
