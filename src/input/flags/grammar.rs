//! Turns the subcommands and the flag table into a clap command. Clap parses the values, and writes the help and the
//! shell completions.

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, ValueHint};
use tideline_core::model::PauseScope;

use super::error::Error;
use super::program::Program;
use super::subcommands::{SUBCOMMANDS, Subcommand, takes_flag};
use super::table::{self, Effect, Flag, Kind, Topic};
use super::values::Value;

/// These settings choose the cluster and its autoscaler, so they go with `--context`.
const CHOOSING_SETTINGS: [&str; 2] = ["kubeconfig", "namespace"];

/// Returns the completion script for a shell. It offers only the flags that have an effect.
pub fn completions(shell: clap_complete::Shell) -> String {
    let mut command = clap::Command::new("tideline").args(completed_flags(None));
    for subcommand in SUBCOMMANDS {
        let mut completed =
            clap::Command::new(subcommand.name).about(subcommand.about).args(completed_flags(Some(subcommand)));
        if !subcommand.operand.is_empty() {
            completed = completed.arg(match subcommand.name {
                "pause" | "resume" => Arg::new("operand").value_parser(PauseScope::ALL.map(PauseScope::name)),
                "snapshot" | "simulate" => Arg::new("operand").value_hint(ValueHint::FilePath),
                _ => Arg::new("operand").value_hint(ValueHint::Other),
            });
        }
        command = command.subcommand(completed);
    }
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command.disable_help_subcommand(true), "tideline", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

fn completed_flags(subcommand: Option<&Subcommand>) -> impl Iterator<Item = Arg> {
    let takes_settings = subcommand.is_none_or(Subcommand::runs_the_planner);
    let settings = table::with_effect(Effect::Setting)
        .filter(move |flag| takes_settings || CHOOSING_SETTINGS.contains(&flag.name));
    let effective = table::with_effect(Effect::Command).chain(settings);
    effective.filter(move |flag| takes_flag(subcommand, flag.name)).map(|flag| {
        let hint = if flag.kind.placeholder() == "FILE" { ValueHint::FilePath } else { ValueHint::Other };
        argument(flag).value_hint(hint)
    })
}

const ABOUT: &str = "Grows and shrinks node groups to fit the pods of a Kubernetes cluster.\n\
                     Takes Cluster Autoscaler's flags. With no command, it runs the autoscaler.";

const PLUGIN_ABOUT: &str = "Explains and controls Tideline, an autoscaler for Kubernetes node groups.\n\
                            Only pause, resume, drain, retry and reserve change anything. As a kubectl plugin, it runs the \
                            autoscaler only as a dry run.";

const MORE_FLAGS: &str = "It also takes all of the autoscaler's flags, which `tideline --help` lists.";

const SYNTAX: &str = "A boolean takes its value after an equals sign only: --scale-down-enabled=false.\n\
                      A duration has units: 90s, 10m, 1h30m.";

/// Reads flags that are already in the form `--name=value`. The subcommand only chooses which help is shown.
pub fn read(program: Program, subcommand: Option<&Subcommand>, flags: &[String]) -> Result<ArgMatches, Error> {
    let command = match subcommand {
        None => with_main_help(command(None, true), program).after_help(format!("{}{SYNTAX}", flags_without_effect())),
        Some(subcommand) => with_subcommand_help(command(Some(subcommand), false), program, subcommand),
    };
    command.try_get_matches_from(flags).map_err(|error| from_clap_error(&error))
}

/// The main help without the autoscaler's flags, so that it fits a screen.
pub fn overview(program: Program) -> String {
    with_main_help(command(None, false), program).after_help(MORE_FLAGS).render_help().to_string()
}

fn from_clap_error(error: &clap::Error) -> Error {
    match error.kind() {
        ErrorKind::DisplayHelp => return Error::Answered(error.to_string()),
        ErrorKind::DisplayVersion => return Error::VersionAsked,
        _ => {}
    }
    let bad_value = std::error::Error::source(error).and_then(|source| source.downcast_ref::<BadValue>());
    match (error.get(ContextKind::InvalidValue), bad_value) {
        (Some(value), Some(BadValue { flag, cause })) => Error::bad_value(flag, &value.to_string(), cause),
        _ => Error::Invalid(error.kind().to_string()),
    }
}

/// Carries a flag's name through clap, so that the error message can name the flag.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
struct BadValue {
    flag: &'static str,
    cause: String,
}

/// The command accepts every flag. Its help shows those that `subcommand` takes, and the settings only on request.
fn command(subcommand: Option<&Subcommand>, shows_settings: bool) -> clap::Command {
    let is_shown = |topic: &Topic, flag: &Flag| match topic.effect {
        Effect::Command if flag.name == "print-config" => subcommand.is_none_or(Subcommand::runs_the_planner),
        Effect::Command => takes_flag(subcommand, flag.name),
        Effect::Setting if CHOOSING_SETTINGS.contains(&flag.name) => takes_flag(subcommand, "context"),
        Effect::Setting => shows_settings,
        Effect::AlwaysOn | Effect::None(_) => false,
    };
    let arguments = table::topics().flat_map(|topic| {
        topic.flags.iter().map(move |flag| {
            let is_plain_switch = topic.effect == Effect::Command && flag.kind == Kind::Bool;
            argument(flag).help_heading(topic.title).hide(!is_shown(topic, flag)).hide_default_value(is_plain_switch)
        })
    });
    clap::Command::new("tideline")
        .version(env!("CARGO_PKG_VERSION"))
        .no_binary_name(true)
        .disable_version_flag(true)
        .disable_help_subcommand(true)
        .arg(Arg::new("version").long("version").action(ArgAction::Version).help("Print the version"))
        .args(arguments)
        .max_term_width(120)
}

fn with_main_help(command: clap::Command, program: Program) -> clap::Command {
    let (about, usages) = match program {
        Program::Standalone => (ABOUT, ["[FLAGS]", "COMMAND ... [FLAGS]"]),
        Program::KubectlPlugin => (PLUGIN_ABOUT, ["COMMAND ... [FLAGS]", "--dry-run [FLAGS]"]),
    };
    command
        .about(about)
        .override_usage(usages.map(|usage| format!("{} {usage}", program.command())).join("\n       "))
        .subcommands(SUBCOMMANDS.iter().map(|subcommand| clap::Command::new(subcommand.name).about(subcommand.about)))
}

fn with_subcommand_help(mut command: clap::Command, program: Program, subcommand: &Subcommand) -> clap::Command {
    let Subcommand { name, operand, operand_help, about, examples } = subcommand;
    if !operand.is_empty() {
        command = command.arg(Arg::new(operand).help(operand_help).value_name(operand.trim_matches(['[', ']'])));
    }
    let example = |arguments: &&str| format!("  {} {name} {arguments}", program.command()).trim_end().to_owned();
    let mut ending = format!("Examples:\n{}", Vec::from_iter(examples.iter().map(example)).join("\n"));
    if subcommand.runs_the_planner() {
        ending = format!("{ending}\n\n{MORE_FLAGS}");
    }
    command.about(about).override_usage(format!("{} {}", program.command(), subcommand.usage())).after_help(ending)
}

fn argument(flag: &'static Flag) -> Arg {
    let parse = |text: &str| Value::parse(flag.kind, text).map_err(|cause| BadValue { flag: flag.name, cause });
    let argument = Arg::new(flag.name)
        .long(flag.name)
        .short(flag.short)
        .help(flag.description().replace('`', ""))
        .value_name(flag.kind.placeholder())
        .value_parser(parse)
        .default_values(Some(flag.default).filter(|default| !default.is_empty()))
        .action(ArgAction::Append)
        .require_equals(true);
    if flag.kind == Kind::Bool { argument.num_args(0..=1) } else { argument }
}

/// The paragraphs at the end of the help that list the flags that are accepted and ignored.
fn flags_without_effect() -> String {
    let topics = table::topics().filter(|topic| matches!(topic.effect, Effect::AlwaysOn | Effect::None(_)));
    let paragraph = |topic: &Topic| {
        let names: Vec<_> = topic.flags.iter().map(|flag| format!("--{}", flag.name)).collect();
        format!("{} (accepted, without effect):\n  {}\n\n", topic.title, names.join(" "))
    };
    topics.map(paragraph).collect()
}
