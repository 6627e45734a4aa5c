//! What a command line asks the program to do.

use std::path::PathBuf;
use std::time::Duration;

use clap_complete::Shell;

use super::control::{self, ControlCommand, ControlRequest};
use super::error::Error;
use super::finance::{self, FinanceQuestion};
use super::formats;
use super::operands::{ObjectKind, WorkloadKind, kind_and_name, namespace_and_name};
use super::program::Program;
use super::reserve::Reserved;
use super::subcommands::{SUBCOMMAND_FLAGS, Subcommand, WITH_PROMETHEUS, takes_flag};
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
    /// Summarises what the running autoscaler has published.
    Status,
    /// Lists the running autoscaler's decisions. `name` is as it was typed, and may start with a kind, as in `node/`.
    History {
        name: Option<String>,
        since: Option<Duration>,
    },
    Control(ControlCommand),
    Completions(Shell),
}

/// The arguments of `tideline simulate`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Simulation {
    pub scenario: PathBuf,
    pub report: Option<PathBuf>,
    /// The flags to add for a second run, which is shown beside the first.
    pub compare: Option<Vec<String>>,
    /// The scenario of that second run, if it is another.
    pub other_scenario: Option<PathBuf>,
}

/// A subcommand that only reads a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Question {
    Plan,
    Doctor,
    Nodes,
    /// `cost` or `advise`.
    Finance(Box<FinanceQuestion>),
    Snapshot {
        file: Option<PathBuf>,
    },
    ExplainPod {
        name: String,
        namespace: Option<String>,
    },
    ExplainWorkload {
        kind: WorkloadKind,
        name: String,
        namespace: Option<String>,
    },
    ExplainNode {
        name: String,
    },
    ExplainGroup {
        name: String,
    },
}

impl Command {
    /// Whether the command is about a pod or a workload whose namespace is not given.
    pub(super) fn lacks_its_objects_namespace(&self) -> bool {
        use ControlRequest::{CancelReservations, Reserve};
        match self {
            Self::Inspect {
                question: Question::ExplainPod { namespace, .. } | Question::ExplainWorkload { namespace, .. },
                ..
            } => namespace.is_none(),
            Self::Control(ControlCommand { request: Reserve(reserved, _) | CancelReservations(reserved), .. }) => {
                matches!(reserved, Reserved::Replicas { namespace: None, .. })
            }
            _ => false,
        }
    }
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
        let serves_signals = subcommands == WITH_PROMETHEUS;
        let is_taken =
            if is_real_autoscaler { serves_signals && values.is_given("signal") } else { takes_flag(subcommand, flag) };
        if values.is_given(flag) && !is_taken {
            let (commands, or_signal) = (subcommands.join("|"), if serves_signals { ", or to --signal" } else { "" });
            return Err(Error::Invalid(format!("--{flag} belongs to a command: `tideline {commands}`{or_signal}")));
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
        ("nodes", more_files) => inspect(Question::Nodes, more_files),
        ("cost", more_files) => inspect(Question::Finance(finance::cost(values)?.into()), more_files),
        ("advise", more_files) => inspect(Question::Finance(finance::advice(values)?.into()), more_files),
        ("status", []) => Ok(Command::Status),
        ("history", [] | [_]) => {
            let name = operands.first().map(|&name| name.to_owned());
            Ok(Command::History { name, since: values.read_if_given("since", formats::time_span)? })
        }
        ("pause" | "resume" | "drain" | "retry" | "reserve", _) => {
            control::read(subcommand, operands, values).map(Command::Control)
        }
        (_, []) => Err(subcommand.operand_is_missing()),
        ("explain", [first, ..]) => {
            match kind_and_name(operands) {
                Some((kind, name, more_files)) => inspect(explain_question(kind, name, values), more_files),
                None => Err(subcommand
                    .usage_error(format!("{first:?} names no pod, deployment, statefulset, job, node or group"))),
            }
        }
        ("completions", [shell]) => shell
            .parse()
            .map(Command::Completions)
            .map_err(|_| subcommand.usage_error(format!("{shell:?} is not bash, elvish, fish, powershell or zsh"))),
        ("simulate", [scenario]) => simulation(scenario, values).map(Command::Simulate),
        (_, [.., last]) => Err(subcommand.one_argument_too_many(last)),
    }
}

/// Whether the command uses a cluster and asks about no namespaced object, so that only the autoscaler has a namespace.
pub fn has_only_the_autoscalers_namespace(subcommand: Option<&Subcommand>, operands: &[&str], values: &Values) -> bool {
    match subcommand {
        Some(Subcommand { name: "explain", .. }) => {
            kind_and_name(operands).is_some_and(|(kind, ..)| !kind.is_namespaced())
        }
        Some(Subcommand { name: "reserve", .. }) => operands.is_empty(),
        Some(_) => takes_flag(subcommand, "pod-namespace"),
        None => values.bool("dry-run"),
    }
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
        return Err(subcommand.usage_error(format!("{extra:?} is one argument too many; give files with -f")));
    }
    let mut files: Vec<PathBuf> = values.list("filename").into_iter().map(PathBuf::from).collect();
    files.extend(more_files.iter().map(PathBuf::from));
    Ok(Command::Inspect { question, files })
}

fn simulation(scenario: &str, values: &Values) -> Result<Simulation, Error> {
    let mut compare = values.read_if_given("compare", formats::words)?;
    // A file's name may have spaces, which the shell's quotes have not kept together here.
    let names_a_file = compare.iter().flatten().next().is_some_and(|first| !first.starts_with('-'));
    let other_scenario = compare.as_mut().filter(|_| names_a_file).map(|words| {
        let flags = words.split_off(words.iter().position(|word| word.starts_with("--")).unwrap_or(words.len()));
        PathBuf::from(std::mem::replace(words, flags).join(" "))
    });
    Ok(Simulation { scenario: scenario.into(), report: values.optional("report"), compare, other_scenario })
}

fn explain_question(kind: ObjectKind, written: &str, values: &Values) -> Question {
    let (namespace, name) = namespace_and_name(written, values);
    match kind {
        ObjectKind::Pod => Question::ExplainPod { name, namespace },
        ObjectKind::Workload(kind) => Question::ExplainWorkload { kind, name, namespace },
        ObjectKind::Node => Question::ExplainNode { name: written.into() },
        ObjectKind::Group => Question::ExplainGroup { name: written.into() },
    }
}
