//! The commands and the flag table as a clap command, which reads values and writes the help.

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches};

use super::Error;
use super::flags::{self, Effect, Flag, Kind, Topic};
use super::values::Value;

/// A subcommand with its one operand.
pub struct Subcommand {
    pub name: &'static str,
    pub operand: &'static str,
    operand_help: &'static str,
    about: &'static str,
}

pub const SUBCOMMANDS: &[Subcommand] = &[Subcommand {
    name: "simulate",
    operand: "SCENARIO",
    operand_help: "A YAML file of node groups and workloads, such as examples/flash-sale.yaml",
    about: "Play a scenario in virtual time, without a cluster or a cloud, and show what Tideline decides",
}];

const ABOUT: &str = "Grows and shrinks AWS Auto Scaling groups to fit the pods of a Kubernetes cluster.\n\
                     Takes Cluster Autoscaler's flags. With no command, it runs the autoscaler.";

const SYNTAX: &str = "A boolean takes its value after an equals sign only: --scale-down-enabled=false.\n\
                      A duration has units: 90s, 10m, 1h30m.";

/// Reads flags that are already in the form `--name=value`. The subcommand only chooses which help is shown.
pub fn read(subcommand: Option<&Subcommand>, flags: &[String]) -> Result<ArgMatches, Error> {
    command(subcommand).try_get_matches_from(flags).map_err(|error| {
        let context = |kind| error.get(kind).map(ToString::to_string);
        let cause = std::error::Error::source(&error);
        match (error.kind(), context(ContextKind::InvalidValue), cause.and_then(|cause| cause.downcast_ref())) {
            (ErrorKind::DisplayHelp | ErrorKind::DisplayVersion, ..) => Error::Answered(error.to_string()),
            (_, Some(value), Some(BadValue { flag, cause })) => Error::bad_value(flag, &value, cause),
            _ => Error::Invalid(error.kind().to_string()),
        }
    })
}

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
    let arguments = flags::topics().flat_map(|topic| {
        topic.flags.iter().map(move |flag| argument(flag).help_heading(topic.title).hide(!is_shown(topic)))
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
        None => command
            .about(ABOUT)
            .override_usage("tideline [FLAGS]\n       tideline COMMAND ... [FLAGS]")
            .subcommands(SUBCOMMANDS.iter().map(|each| clap::Command::new(each.name).about(each.about)))
            .after_help(format!("{}{SYNTAX}", flags_without_effect())),
        Some(Subcommand { name, operand, operand_help, about }) => command
            .about(about)
            .override_usage(format!("tideline {name} {operand} [FLAGS]"))
            .arg(Arg::new(operand).help(operand_help).value_name(operand))
            .after_help("It also takes all of the autoscaler's flags, which `tideline --help` lists."),
    }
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

fn flags_without_effect() -> String {
    let topics = flags::topics().filter(|topic| matches!(topic.effect, Effect::AlwaysOn | Effect::None(_)));
    let paragraph = |topic: &Topic| {
        let names: Vec<_> = topic.flags.iter().map(|flag| format!("--{}", flag.name)).collect();
        format!("{} (accepted, without effect):\n  {}\n\n", topic.title, names.join(" "))
    };
    topics.map(paragraph).collect()
}
