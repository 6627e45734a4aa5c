//! The commands and the flag table as a clap command, which reads values and writes the help.

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ArgAction, ArgMatches, ValueHint};

use super::Error;
use super::command::takes;
use super::table::{self, Effect, Flag, Kind, Topic};
use super::values::Value;

pub struct Subcommand {
    pub name: &'static str,
    /// Empty for none.
    pub operand: &'static str,
    operand_help: &'static str,
    about: &'static str,
}

pub const SUBCOMMANDS: &[Subcommand] = &[
    Subcommand {
        name: "doctor",
        operand: "",
        operand_help: "",
        about: "Check permissions, groups and PodDisruptionBudgets, and exit with 1 if there is a problem",
    },
    Subcommand {
        name: "plan",
        operand: "",
        operand_help: "",
        about: "Show what would be added and removed now, and the cost before and after",
    },
    Subcommand {
        name: "explain",
        operand: "pod/NAME|node/NAME",
        operand_help: "A pending pod, or a node that does not go",
        about: "Say why a pod gets no node, or what keeps a node, and what would change that",
    },
    Subcommand {
        name: "snapshot",
        operand: "[FILE]",
        operand_help: "Where to save it. Without one, it goes to standard output",
        about: "Save what a decision depends on, without environment values or other secrets",
    },
    Subcommand {
        name: "simulate",
        operand: "SCENARIO",
        operand_help: "A YAML file of node groups and workloads, such as examples/flash-sale.yaml, or a snapshot",
        about: "Play a scenario in virtual time, without a cluster or a cloud, and show what Tideline decides",
    },
    Subcommand {
        name: "completions",
        operand: "SHELL",
        operand_help: "bash, elvish, fish, powershell or zsh",
        about: "Print a shell's completion script",
    },
];

pub fn completions(shell: clap_complete::Shell) -> String {
    let arguments = |subcommand: Option<&'static Subcommand>| {
        let working = table::with_effect(Effect::Command).chain(table::with_effect(Effect::Setting));
        working.filter(move |flag| takes(subcommand, flag.name)).map(|flag| {
            let hint = if flag.kind.placeholder() == "FILE" { ValueHint::FilePath } else { ValueHint::Other };
            argument(flag).value_hint(hint)
        })
    };
    let subcommands = SUBCOMMANDS.iter().map(|each| {
        let operand = (!each.operand.is_empty()).then(|| Arg::new("operand").value_hint(ValueHint::FilePath));
        clap::Command::new(each.name).about(each.about).args(arguments(Some(each))).args(operand)
    });
    let command = clap::Command::new("tideline").args(arguments(None)).subcommands(subcommands);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command.disable_help_subcommand(true), "tideline", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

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
    let arguments = table::topics().flat_map(|topic| {
        let is_hidden = move |flag: &Flag| !is_shown(topic) || !takes(subcommand, flag.name);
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
        None => command
            .about(ABOUT)
            .override_usage("tideline [FLAGS]\n       tideline COMMAND ... [FLAGS]")
            .subcommands(SUBCOMMANDS.iter().map(|each| clap::Command::new(each.name).about(each.about)))
            .after_help(format!("{}{SYNTAX}", flags_without_effect())),
        Some(Subcommand { name, operand, operand_help, about }) => command
            .about(about)
            .override_usage(format!("tideline {name} {operand} [FLAGS]").replace("  ", " "))
            .args(
                (!operand.is_empty())
                    .then(|| Arg::new(operand).help(operand_help).value_name(operand.trim_matches(['[', ']']))),
            )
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
    let topics = table::topics().filter(|topic| matches!(topic.effect, Effect::AlwaysOn | Effect::None(_)));
    let paragraph = |topic: &Topic| {
        let names: Vec<_> = topic.flags.iter().map(|flag| format!("--{}", flag.name)).collect();
        format!("{} (accepted, without effect):\n  {}\n\n", topic.title, names.join(" "))
    };
    topics.map(paragraph).collect()
}
