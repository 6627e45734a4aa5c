//! What a command line asks the program to do.

use std::path::PathBuf;

use clap_complete::Shell;

use super::error::Error;
use super::formats;
use super::program::Program;
use super::subcommands::{SUBCOMMAND_FLAGS, Subcommand, takes_flag};
use super::values::Values;

/// What the program is to do. `Run` runs the controller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    Run,
    PrintConfig,
    Simulate(Simulation),
    /// Answers a question about the cluster in `files`, or about the live cluster if there are no files.
    Inspect {
        question: Question,
        files: Vec<PathBuf>,
    },
    Completions(Shell),
}

/// The arguments of `tideline simulate`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Simulation {
    pub scenario: PathBuf,
    pub report: Option<PathBuf>,
    /// The flags to add for a second run, which is shown beside the first.
    pub compare: Option<Vec<String>>,
}

/// A subcommand that only reads a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Question {
    Plan,
    Doctor,
    Snapshot { file: Option<PathBuf> },
    ExplainPod { name: String, namespace: Option<String> },
    ExplainNode { name: String },
}

/// Builds the command from a subcommand, its positional arguments and the flags that belong to it.
pub fn read(
    subcommand: Option<&Subcommand>,
    operands: &[&str],
    values: &Values,
    program: Program,
) -> Result<Command, Error> {
    let is_real_autoscaler = subcommand.is_none() && !values.bool("dry-run");
    // Ignoring `-f` would start the real autoscaler for someone who only meant to look at a file.
    for (flag, subcommands) in SUBCOMMAND_FLAGS {
        if values.is_given(flag) && (is_real_autoscaler || !takes_flag(subcommand, flag)) {
            return Err(Error::Invalid(format!("--{flag} belongs to a command: `tideline {}`", subcommands.join("|"))));
        }
    }
    if values.bool("print-config") {
        return Ok(Command::PrintConfig);
    }
    if is_real_autoscaler && program == Program::KubectlPlugin {
        return Err(Error::Invalid(
            "the kubectl plugin does not run the autoscaler; give a command, as in `tideline doctor`, or --dry-run"
                .into(),
        ));
    }
    let Some(subcommand) = subcommand else { return Ok(Command::Run) };
    let inspect = |question, more_files: &[&str]| inspection(subcommand, question, more_files, values);
    match (subcommand.name, operands) {
        ("plan", more_files) => inspect(Question::Plan, more_files),
        ("doctor", more_files) => inspect(Question::Doctor, more_files),
        ("snapshot", [] | ["-"]) => inspect(Question::Snapshot { file: None }, &[]),
        ("snapshot", [file]) => inspect(Question::Snapshot { file: Some(file.into()) }, &[]),
        (_, []) => Err(usage_error(subcommand, format!("{} is missing", subcommand.operand))),
        ("explain", [first, rest @ ..]) => match explain_operands(first, rest, values) {
            Some((question, more_files)) => inspect(question, more_files),
            None => Err(usage_error(subcommand, format!("{first:?} names neither a pod nor a node"))),
        },
        ("completions", [shell]) => shell
            .parse()
            .map(Command::Completions)
            .map_err(|_| usage_error(subcommand, format!("{shell:?} is not bash, elvish, fish, powershell or zsh"))),
        ("simulate", [scenario]) => simulation(scenario, values).map(Command::Simulate),
        (_, [.., last]) => Err(usage_error(subcommand, format!("{last:?} is one argument too many"))),
    }
}

/// Whether the command reads a cluster and asks about no one object, so that only the autoscaler has a namespace.
pub fn reads_a_whole_cluster(subcommand: Option<&Subcommand>, values: &Values) -> bool {
    match subcommand {
        Some(Subcommand { name, .. }) => *name != "explain" && takes_flag(subcommand, "pod-namespace"),
        None => values.bool("dry-run"),
    }
}

fn usage_error(subcommand: &Subcommand, mistake: String) -> Error {
    Error::Invalid(format!("{mistake}: `tideline {}`", subcommand.usage()))
}

/// A shell turns `-f *.yaml` into one flag and several positional arguments, which arrive here as `more_files`.
fn inspection(
    subcommand: &Subcommand,
    question: Question,
    more_files: &[&str],
    values: &Values,
) -> Result<Command, Error> {
    if let Some(extra) = more_files.first()
        && !values.is_given("filename")
    {
        return Err(usage_error(subcommand, format!("{extra:?} is one argument too many; give files with -f")));
    }
    let mut files: Vec<PathBuf> = values.list("filename").into_iter().map(PathBuf::from).collect();
    files.extend(more_files.iter().map(PathBuf::from));
    Ok(Command::Inspect { question, files })
}

fn simulation(scenario: &str, values: &Values) -> Result<Simulation, Error> {
    let compare = if values.is_given("compare") { Some(values.read("compare", formats::words)?) } else { None };
    Ok(Simulation { scenario: scenario.into(), report: values.optional("report"), compare })
}

/// Reads `KIND/NAME` or `KIND NAME`, as kubectl does. Also returns the arguments that follow.
fn explain_operands<'a>(first: &str, rest: &'a [&'a str], values: &Values) -> Option<(Question, &'a [&'a str])> {
    if let Some((kind, name)) = first.split_once('/') {
        return Some((explain_question(kind, name, values)?, rest));
    }
    let (name, rest) = rest.split_first()?;
    Some((explain_question(first, name, values)?, rest))
}

/// The name of a pod may be written as `NAMESPACE/NAME`.
fn explain_question(kind: &str, name: &str, values: &Values) -> Option<Question> {
    let (namespace, short_name) = match name.split_once('/') {
        Some((namespace, name)) => (Some(namespace.to_owned()), name),
        None => (values.optional("pod-namespace"), name),
    };
    if short_name.is_empty() {
        return None;
    }
    match kind.to_lowercase().as_str() {
        "pod" | "pods" | "po" => Some(Question::ExplainPod { name: short_name.into(), namespace }),
        "node" | "nodes" | "no" => Some(Question::ExplainNode { name: name.into() }),
        _ => None,
    }
}
