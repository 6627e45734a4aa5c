//! Runs the commands that read a cluster: reads the input, makes one dry scan of it, and renders the answer.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use tideline_cloudprovider::NodeMatching;
use tideline_core::decode::decode;
use tideline_core::model::{Key, Kind, Object};
use tideline_input::capture::{Capture, Review};
use tideline_input::flags::{Invocation, Question};
use tideline_output::{Printout, logging};

use super::answer::render;
use super::doctor::Diagnosis;
use super::input::Input;
#[cfg(feature = "controller")]
use super::live::read as read_live;
use super::nodes::{self, NodeList};
use super::{explain, finance, snapshot};

/// Answers a question about the cluster in `files`, or about the live cluster if there are none.
pub fn inspect(question: &Question, files: &[PathBuf], command_line: &Invocation) -> Result<Printout> {
    if command_line.is_given("v") {
        logging::init(command_line.settings.logging);
    }
    match question {
        #[cfg(feature = "controller")]
        Question::ExplainNode { name } if files.is_empty() => {
            super::gone_node::explain(name, command_line, |flags| answer_by_scanning(question, files, flags))
        }
        Question::Finance(finance_question) => {
            // An answer about money is worth asking AWS for its prices, whatever the autoscaler does.
            let with_prices = command_line.with_base_flags(&["--price-source=aws"])?;
            finance::answer(finance_question, || read_input(question, files, &with_prices))
        }
        _ => answer_by_scanning(question, files, command_line),
    }
}

fn answer_by_scanning(question: &Question, files: &[PathBuf], command_line: &Invocation) -> Result<Printout> {
    let Input { capture, invocation, default_namespace, access_checks, .. } =
        read_input(question, files, command_line)?;
    let output = invocation.output;
    let scan = |about_node| Review::of(&capture, &invocation.settings.planner, about_node);
    let all_notes = |review: &Review| [&capture.notes[..], &review.notes_on_inputs, &review.notes].concat();
    match question {
        Question::Snapshot { file } => snapshot::save(&capture, &invocation, file.as_deref()),
        Question::Finance(_) => unreachable!("`inspect` answers this question itself"),
        Question::Plan => {
            let review = scan(None)?;
            render(&review.explainer().plan(), all_notes(&review), output)
        }
        Question::ExplainNode { name } => {
            let name = &node_name(&capture, name, invocation.settings.planner.provider.matching);
            let review = Review::of(&capture, &invocation.settings.planner, Some(name))?;
            explain::render(&explain::node(&review, name)?, &capture, &review, &invocation)
        }
        Question::ExplainPod { name, namespace } => {
            let review = scan(None)?;
            let pod = explain::pod(&review, &capture, wanted(name, namespace, &default_namespace))?;
            explain::render(&pod, &capture, &review, &invocation)
        }
        Question::Nodes => {
            let review = nodes::scan(&capture, &invocation.settings.planner)?;
            render(&NodeList::of(review.explainer(), invocation.shows_all()), all_notes(&review), output)
        }
        Question::ExplainWorkload { kind, name, namespace } => {
            let review = scan(None)?;
            let wanted = wanted(name, namespace, &default_namespace);
            explain::render(&explain::workload(&review, &capture, *kind, wanted)?, &capture, &review, &invocation)
        }
        Question::ExplainGroup { name } => {
            let review = scan(None)?;
            explain::render(&explain::group(&review, &capture, name)?, &capture, &review, &invocation)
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

fn wanted<'a>(name: &'a str, namespace: &'a Option<String>, default_namespace: &'a str) -> explain::Wanted<'a> {
    explain::Wanted { name, namespace: namespace.as_deref(), default_namespace }
}

/// Reads the input, and adds the warnings about the flags to its notes.
fn read_input(question: &Question, files: &[PathBuf], command_line: &Invocation) -> Result<Input> {
    let mut input = if files.is_empty() {
        read_live(question, command_line)?
    } else {
        Input::from_files(question, files, command_line)?
    };

    let Input { capture, invocation, .. } = &mut input;
    capture.notes.extend(command_line.warnings.iter().cloned());
    capture.notes.extend(invocation.grpc_expander_warning());
    if !matches!(question, Question::Finance(_)) {
        read_signals(capture, invocation)?;
    }
    // `doctor` has a finding of its own for missing groups.
    if *question != Question::Doctor {
        let missing = capture.missing_groups(&invocation.settings.cloud);
        capture.notes.extend(missing);
    }
    Ok(input)
}

fn read_signals(capture: &mut Capture, invocation: &Invocation) -> Result<()> {
    let Some(settings) = &invocation.prometheus else { return Ok(()) };
    let (prometheus, signals) =
        (tideline_prometheus::Client::new(settings)?, &invocation.settings.planner.ahead.signals);
    if signals.is_empty() {
        capture.notes.push("--prometheus-url has no effect here without --signal".into());
    }
    capture.signals =
        signals.iter().map(|signal| (signal.query.clone(), prometheus.read_signal(&signal.query))).collect();
    Ok(())
}

#[cfg(not(feature = "controller"))]
fn read_live(_: &Question, _: &Invocation) -> Result<Input> {
    anyhow::bail!("this build cannot read a live cluster; give files with -f, or build it with the default features")
}

/// Returns the name of the node whose instance has the id `typed`, or else `typed` itself.
fn node_name(capture: &Capture, typed: &str, matching: NodeMatching) -> String {
    let is_a_name = capture.objects.contains_key(&(Kind::Node, Key::global(&typed.into())));
    let mut likely = capture.all(Kind::Node).filter(|(_, json)| !is_a_name && json.get().contains(typed));
    let found = likely.find(|(_, json)| {
        let node = decode(Kind::Node, json.get().as_bytes()).ok().and_then(|decoded| decoded.object);
        matches!(node, Some(Object::Node(node)) if node.instance_by(matching) == typed)
    });
    found.map_or(typed, |(key, _)| &key.name).to_owned()
}
