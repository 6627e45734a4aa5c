//! What a command line asks the program to do.

use std::path::PathBuf;

use clap_complete::Shell;

use super::grammar::Subcommand;
use super::values::Values;
use super::{Error, formats};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    Run,
    PrintConfig,
    Simulate(Simulation),
    /// On the files, or without any on the live cluster.
    Inspect {
        question: Question,
        files: Vec<PathBuf>,
    },
    Completions(Shell),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Simulation {
    pub scenario: PathBuf,
    pub report: Option<PathBuf>,
    /// Flags to add for a second run.
    pub compare: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Question {
    Plan,
    Doctor,
    Snapshot { file: Option<PathBuf> },
    ExplainPod { name: String, namespace: Option<String> },
    ExplainNode { name: String },
}

/// Each with the commands that take it.
const OWN_FLAGS: [(&str, &[&str]); 5] = [
    ("filename", &["explain", "plan", "doctor", "snapshot"]),
    ("context", &["explain", "plan", "doctor", "snapshot"]),
    ("pod-namespace", &["explain"]),
    ("report", &["simulate"]),
    ("compare", &["simulate"]),
];

pub fn takes(subcommand: Option<&Subcommand>, flag: &str) -> bool {
    let takers = OWN_FLAGS.iter().find(|(name, _)| *name == flag);
    takers.is_none_or(|(_, takers)| subcommand.is_some_and(|it| takers.contains(&it.name)))
}

pub fn read(subcommand: Option<&Subcommand>, operands: &[&str], values: &Values) -> Result<Command, Error> {
    // Ignoring `-f` would start the real autoscaler for someone who only meant to look at a file.
    if let Some((flag, takers)) = OWN_FLAGS.iter().find(|(flag, _)| values.is_given(flag) && !takes(subcommand, flag)) {
        return Err(Error::Invalid(format!("--{flag} belongs to a command: tideline {}", takers.join("|"))));
    }
    let Some(Subcommand { name, operand, .. }) = subcommand.filter(|_| !values.bool("print-config")) else {
        return Ok(if values.bool("print-config") { Command::PrintConfig } else { Command::Run });
    };
    let usage =
        |mistake: String| Error::Invalid(format!("{mistake}: tideline {name} {operand} [FLAGS]").replace("  ", " "));
    // A shell turns `-f *.yaml` into one flag and some words.
    let inspect = |question, more: &[&str]| match more {
        [word, ..] if !values.is_given("filename") => {
            Err(usage(format!("{word:?} is one argument too many; give files with -f")))
        }
        _ => {
            let files = values.list("filename").into_iter().map(PathBuf::from).chain(more.iter().map(PathBuf::from));
            Ok(Command::Inspect { question, files: files.collect() })
        }
    };
    match (*name, operands) {
        ("plan", more) => inspect(Question::Plan, more),
        ("doctor", more) => inspect(Question::Doctor, more),
        ("snapshot", [] | ["-"]) => inspect(Question::Snapshot { file: None }, &[]),
        ("snapshot", [file]) => inspect(Question::Snapshot { file: Some(file.into()) }, &[]),
        (_, []) => Err(usage(format!("{operand} is missing"))),
        ("explain", [first, more @ ..]) => {
            let spaced = more.split_first().map(|(name, more)| ((*first, *name), more));
            let subject = first.split_once('/').map(|parts| (parts, more)).or(spaced);
            let question = subject.and_then(|((kind, name), more)| Some((explanation(kind, name, values)?, more)));
            let (question, more) =
                question.ok_or_else(|| usage(format!("{first:?} names neither a pod nor a node")))?;
            inspect(question, more)
        }
        ("completions", [shell]) => shell
            .parse()
            .map(Command::Completions)
            .map_err(|_| usage(format!("{shell:?} is not bash, elvish, fish, powershell or zsh"))),
        ("simulate", [scenario]) => {
            let compare = values.is_given("compare").then(|| values.read("compare", formats::words)).transpose()?;
            Ok(Command::Simulate(Simulation { scenario: scenario.into(), report: values.optional("report"), compare }))
        }
        (_, [.., last]) => Err(usage(format!("{last:?} is one argument too many"))),
    }
}

fn explanation(kind: &str, name: &str, values: &Values) -> Option<Question> {
    let (namespace, short_name) = match name.split_once('/') {
        Some((namespace, name)) => (Some(namespace.to_owned()), name),
        None => (values.optional("pod-namespace"), name),
    };
    match kind.to_lowercase().as_str() {
        _ if short_name.is_empty() => None,
        "pod" | "pods" | "po" => Some(Question::ExplainPod { name: short_name.into(), namespace }),
        "node" | "nodes" | "no" => Some(Question::ExplainNode { name: name.into() }),
        _ => None,
    }
}
