//! Turns the subcommands and the flag table into a clap command. Clap parses the values, and writes the help and the
//! shell completions.

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, ValueHint};

use super::error::Error;
use super::subcommands::{SUBCOMMANDS, Subcommand, takes_flag};
use super::table::{self, Effect, Flag, Kind, Topic};
use super::values::Value;

/// Returns the completion script for a shell. It offers only the flags that have an effect.
pub fn completions(shell: clap_complete::Shell) -> String {
    let mut command = clap::Command::new("tideline").args(completed_flags(None));
    for subcommand in SUBCOMMANDS {
        let mut completed =
            clap::Command::new(subcommand.name).about(subcommand.about).args(completed_flags(Some(subcommand)));
        if !subcommand.operand.is_empty() {
            completed = completed.arg(Arg::new("operand").value_hint(ValueHint::FilePath));
        }
        command = command.subcommand(completed);
    }
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command.disable_help_subcommand(true), "tideline", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

fn completed_flags(subcommand: Option<&Subcommand>) -> impl Iterator<Item = Arg> {
    let effective = table::with_effect(Effect::Command).chain(table::with_effect(Effect::Setting));
    effective.filter(move |flag| takes_flag(subcommand, flag.name)).map(|flag| {
        let hint = if flag.kind.placeholder() == "FILE" { ValueHint::FilePath } else { ValueHint::Other };
        argument(flag).value_hint(hint)
    })
}

const ABOUT: &str = "Grows and shrinks AWS Auto Scaling groups to fit the pods of a Kubernetes cluster.\n\
                     Takes Cluster Autoscaler's flags. With no command, it runs the autoscaler.";

const SYNTAX: &str = "A boolean takes its value after an equals sign only: --scale-down-enabled=false.\n\
                      A duration has units: 90s, 10m, 1h30m.";

/// Reads flags that are already in the form `--name=value`. The subcommand only chooses which help is shown.
pub fn read(subcommand: Option<&Subcommand>, flags: &[String]) -> Result<ArgMatches, Error> {
    command(subcommand).try_get_matches_from(flags).map_err(|error| from_clap_error(&error))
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

fn command(subcommand: Option<&Subcommand>) -> clap::Command {
    let is_shown = |topic: &Topic| match topic.effect {
        Effect::Command => true,
        Effect::Setting => subcommand.is_none(),
        Effect::AlwaysOn | Effect::None(_) => false,
    };
    let arguments = table::topics().flat_map(|topic| {
        let is_hidden = move |flag: &Flag| !is_shown(topic) || !takes_flag(subcommand, flag.name);
        topic.flags.iter().map(move |flag| argument(flag).help_heading(topic.title).hide(is_hidden(flag)))
    });
    let command = clap::Command::new("tideline")
        .version(env!("CARGO_PKG_VERSION"))
        .no_binary_name(true)
        .disable_version_flag(true)
        .disable_help_subcommand(true)
        .arg(Arg::new("version").long("version").action(ArgAction::Version).help("Print the version"))
        .args(arguments)
        .max_term_width(120);
    match subcommand {
        None => with_main_help(command),
        Some(subcommand) => with_subcommand_help(command, subcommand),
    }
}

fn with_main_help(command: clap::Command) -> clap::Command {
    command
        .about(ABOUT)
        .override_usage("tideline [FLAGS]\n       tideline COMMAND ... [FLAGS]")
        .subcommands(SUBCOMMANDS.iter().map(|subcommand| clap::Command::new(subcommand.name).about(subcommand.about)))
        .after_help(format!("{}{SYNTAX}", flags_without_effect()))
}

fn with_subcommand_help(mut command: clap::Command, subcommand: &Subcommand) -> clap::Command {
    let Subcommand { operand, operand_help, about, .. } = subcommand;
    if !operand.is_empty() {
        command = command.arg(Arg::new(operand).help(operand_help).value_name(operand.trim_matches(['[', ']'])));
    }
    command
        .about(about)
        .override_usage(subcommand.usage())
        .after_help("It also takes all of the autoscaler's flags, which `tideline --help` lists.")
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
