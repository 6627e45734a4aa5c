//! The command line, which is Cluster Autoscaler's with a few additions.
//!
//! ```text
//! arguments ─► pflag ─┬─► flags ─► grammar (clap) ─► values ─► settings, report
//!                     └─► positionals ─► command
//! ```
//!
//! Every step reads the one table of flags in [`table`].

mod ahead;
#[cfg(test)]
mod chart_list;
mod command;
mod control;
mod cost;
mod cost_mode;
mod error;
mod extensions;
mod finance;
mod formats;
mod grammar;
mod operands;
mod pflag;
mod positionals;
mod program;
mod prometheus;
mod provider;
#[cfg(test)]
mod reference;
mod report;
mod reserve;
mod settings;
mod subcommands;
mod table;
#[cfg(test)]
mod tests;
mod values;

use std::ffi::OsString;

pub use self::command::{Command, Question, Simulation};
pub use self::control::{ControlCommand, ControlRequest};
pub use self::error::Error;
pub use self::finance::{AdviceKind, FinanceQuestion, Split, Subject};
pub use self::grammar::completions;
pub use self::operands::WorkloadKind;
use self::pflag::CommandLine;
pub use self::program::Program;
pub use self::prometheus::PrometheusSettings;
pub use self::reserve::{Period, PeriodEnd, Reserved};
use self::subcommands::Subcommand;
use self::table::Effect;
use self::values::Values;
use crate::settings::Settings;

/// What a valid command line asks for.
#[derive(Clone, Debug)]
pub struct Invocation {
    pub command: Command,
    pub settings: Settings,
    pub output: Output,
    /// Where signals are read.
    pub prometheus: Option<PrometheusSettings>,
    /// The caller logs these at start.
    pub warnings: Vec<String>,
    line: CommandLine,
    values: Values,
}

/// The format in which a command prints its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Text,
    Json,
    /// Only `cost` and `advise` have this format.
    Csv,
}

/// Reads the program's arguments, which must not include the program's name.
pub fn parse(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Invocation, Error> {
    parse_as(Program::Standalone, arguments)
}

/// Like [`parse`], for a program that may have been started as a kubectl plugin.
pub fn parse_as(
    program: Program,
    arguments: impl IntoIterator<Item = impl Into<OsString>>,
) -> Result<Invocation, Error> {
    let arguments = arguments.into_iter().map(|argument| argument.into().into_string());
    let arguments = arguments
        .collect::<Result<Vec<_>, _>>()
        .map_err(|argument| Error::Invalid(format!("the argument {argument:?} is not UTF-8")))?;
    if program == Program::KubectlPlugin && arguments.is_empty() {
        return Err(Error::Answered(grammar::overview(program)));
    }
    let mut invocation = Invocation::from_command_line(CommandLine { program, ..pflag::split(&arguments)? })?;
    // As in kubectl, `--namespace` names the namespace of the pod or workload. It names the autoscaler's only if `-n` or
    // `NAMESPACE/NAME` has given the other.
    if invocation.is_given("namespace") && invocation.command.lacks_its_objects_namespace() {
        invocation = Invocation::from_command_line(renaming(&invocation.line, "namespace", "pod-namespace"))?;
    }
    // This holds only for a real command line. Published flags never include the URL.
    if invocation.command == Command::Run && invocation.is_given("signal") && invocation.prometheus.is_none() {
        return Err(Error::Invalid("--signal needs --prometheus-url, which says where to read it".into()));
    }
    Ok(invocation)
}

/// Reads flags alone, with no subcommand, and returns their settings.
pub fn settings_from(flags: &[impl AsRef<str>]) -> Result<Settings, Error> {
    Ok(Invocation::from_command_line(CommandLine { flags: only_settings(flags)?, ..CommandLine::default() })?.settings)
}

/// Normalises flags that do not come from the real command line, such as those of a scenario or a snapshot.
///
/// Such flags need not be compatible with old manifests, so a positional argument is an error. So is a flag that
/// chooses what the program does.
fn only_settings(arguments: &[impl AsRef<str>]) -> Result<Vec<String>, Error> {
    let line = pflag::split(arguments)?;
    if let Some(positional) = line.positionals.first() {
        return Err(Error::Invalid(format!("{:?} is not a flag; write each flag as --name=value", positional.text)));
    }
    for flag in &line.flags {
        let chooses_command = flag_name(flag).is_none_or(|name| has_effect(name, Effect::Command));
        if chooses_command {
            return Err(Error::Invalid(format!("{flag} is not a setting, and belongs on the command line")));
        }
    }
    Ok(line.flags)
}

/// The name in a normalised `--name=value`. It is `None` for `--help` and `--version`, which have no value.
fn flag_name(flag: &str) -> Option<&str> {
    flag.split_once('=').map(|(dashed_name, _)| &dashed_name[2..])
}

fn renaming(line: &CommandLine, old: &str, new: &str) -> CommandLine {
    let renamed = |flag: &String| match flag.strip_prefix(&format!("--{old}=")) {
        Some(value) => format!("--{new}={value}"),
        None => flag.clone(),
    };
    CommandLine { flags: line.flags.iter().map(renamed).collect(), ..line.clone() }
}

fn has_effect(name: &str, effect: Effect) -> bool {
    table::with_effect(effect).any(|flag| flag.name == name)
}

/// These flags name the addresses, files and other surroundings of one process, so they mean nothing elsewhere.
const LOCAL_FLAGS: [&str; 18] = [
    "address",
    "cloud-config",
    "clusterapi-cloud-config-authoritative",
    "debugging-snapshot-enabled",
    "dry-run",
    "grpc-expander-cert",
    "grpc-expander-url",
    "interruption-queue",
    "kube-client-burst",
    "kube-client-qps",
    "kubeconfig",
    "kubernetes",
    "lifecycle-hook",
    "logging-format",
    "overlay-file",
    "scheduler-config-file",
    "ui-address",
    "v",
];

/// Picks from an autoscaler's arguments the settings that mean the same on any machine, each as `--name=value`.
pub fn portable_flags(arguments: &[impl AsRef<str>]) -> Result<Vec<String>, Error> {
    let is_portable = |flag: &String| {
        flag_name(flag).is_some_and(|name| has_effect(name, Effect::Setting) && !LOCAL_FLAGS.contains(&name))
    };
    Ok(pflag::split(arguments)?.flags.into_iter().filter(is_portable).collect())
}

impl Invocation {
    /// The flags that were given, in order, each as `--name=value`.
    pub fn flags(&self) -> &[String] {
        &self.line.flags
    }

    pub fn program(&self) -> Program {
        self.line.program
    }

    pub fn is_given(&self, flag: &str) -> bool {
        self.values.is_given(flag)
    }

    /// Whether `--all` asks for what a command would fold or leave out.
    pub fn shows_all(&self) -> bool {
        self.values.bool("all")
    }

    /// Returns this invocation with `more` appended, so that `more` overrides the command line.
    pub fn with_more_flags(&self, more: &[impl AsRef<str>]) -> Result<Self, Error> {
        let flags = [self.line.flags.clone(), only_settings(more)?].concat();
        Self::from_command_line(CommandLine { flags, ..self.line.clone() })
    }

    /// Returns this invocation as if `base` had been written first: the command line overrides it, and adds to its
    /// lists.
    pub fn with_base_flags(&self, base: &[impl AsRef<str>]) -> Result<Self, Error> {
        let flags = [only_settings(base)?, self.line.flags.clone()].concat();
        Self::from_command_line(CommandLine { flags, ..self.line.clone() })
    }

    /// Returns this invocation as if the flag had not been given.
    pub fn without_flag(&self, name: &str) -> Result<Self, Error> {
        let mut line = self.line.clone();
        line.flags.retain(|flag| !flag.starts_with(&format!("--{name}=")));
        Self::from_command_line(line)
    }

    /// Returns a warning if the gRPC expander is configured. Commands show it, because only the controller calls that
    /// expander.
    pub fn grpc_expander_warning(&self) -> Option<String> {
        let warning = "only the controller asks the gRPC expander, so here that expander rules out no group";
        self.settings.controller.grpc_expander.as_ref().map(|_| warning.into())
    }

    /// Returns a warning for each group that `--nodes` names and that does not exist.
    pub fn missing_groups(&self, exists: impl Fn(&str) -> bool) -> Vec<String> {
        let missing = self.settings.cloud.named_groups.iter().filter(|group| !exists(&group.name));
        missing
            .map(|group| format!("--nodes names group {}, which was not found; check its name", group.name))
            .collect()
    }

    /// What `--print-config` prints.
    pub fn describe(&self) -> String {
        match self.output {
            Output::Text | Output::Csv => report::config_text(&self.values, &self.warnings),
            Output::Json => report::config_json(&self.values, &self.warnings),
        }
    }

    fn from_command_line(line: CommandLine) -> Result<Self, Error> {
        let positionals = positionals::sort(&line)?;
        let mut values = Values::from_matches(&grammar::read(line.program, positionals.subcommand, &line.flags)?);
        if values.is_given("pod-namespace")
            && command::has_only_the_autoscalers_namespace(positionals.subcommand, &positionals.operands, &values)
        {
            // As in kubectl, `-n` is then short for `--namespace`.
            return Self::from_command_line(renaming(&line, "pod-namespace", "namespace"));
        }
        let settings = settings::build(&mut values)?;
        let output = output_format(&values, positionals.subcommand)?;
        let command = command::read(positionals.subcommand, &positionals.operands, &values, line.program)?;

        let mut warnings = report::warnings(&values);
        warnings.extend(positionals.ignored.iter().copied().map(positionals::warning_for_ignored));
        if positionals.subcommand.is_none() && !settings.cloud.names_groups() {
            warnings.push("there is no group to scale: give --node-group-auto-discovery or --nodes".into());
        }
        let prometheus = prometheus::settings(&values)?;
        let has_signals = !settings.planner.ahead.signals.is_empty();
        if positionals.subcommand.is_none() && prometheus.is_some() && !has_signals {
            warnings.push("--prometheus-url has no effect without --signal".into());
        }
        Ok(Self { command, settings, output, prometheus, warnings, line, values })
    }
}

fn output_format(values: &Values, subcommand: Option<&Subcommand>) -> Result<Output, Error> {
    // `table` is accepted as another name for `text`.
    if values.text("output") == "table" {
        return Ok(Output::Text);
    }
    let has_csv = subcommand.is_some_and(Subcommand::has_csv);
    Ok(match values.one_of("output", if has_csv { &["text", "json", "csv"] } else { &["text", "json"] })? {
        "json" => Output::Json,
        "csv" => Output::Csv,
        _ => Output::Text,
    })
}
