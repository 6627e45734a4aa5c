//! The command line, which is Cluster Autoscaler's with a few additions.
//!
//! ```text
//! arguments ─► pflag ─┬─► table ─► grammar (clap) ─► values ─► settings, report
//!                     └─► words ─► the command
//! ```
//!
//! Every step reads the one table in [`table`].

mod command;
mod cost;
mod extensions;
mod formats;
mod grammar;
mod pflag;
mod positionals;
#[cfg(test)]
mod reference;
mod report;
mod settings;
mod table;
#[cfg(test)]
mod tests;
mod values;

use std::ffi::OsString;
use std::fmt::Display;

pub use self::command::{Command, Question, Simulation};
pub use self::grammar::completions;
use self::pflag::CommandLine;
use self::table::Effect;
use self::values::Values;
use crate::settings::Settings;

/// What a valid command line asks for.
#[derive(Clone, Debug)]
pub struct Invocation {
    pub command: Command,
    pub settings: Settings,
    pub output: Output,
    /// Lines to log at start.
    pub warnings: Vec<String>,
    line: CommandLine,
    values: Values,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    Text,
    Json,
}

/// Why a command line gives nothing to run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It is wrong, as this one line explains.
    #[error("{0}")]
    Invalid(String),
    /// It asked for help or for the version, and this is the answer.
    #[error("{0}")]
    Answered(String),
}

impl Error {
    fn bad_value(flag: &str, value: &str, cause: impl Display) -> Self {
        Self::Invalid(format!("invalid value {value:?} for --{flag}: {cause}"))
    }
}

/// Reads the program's arguments, without its own name.
pub fn parse(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Invocation, Error> {
    let arguments = arguments.into_iter().map(|argument| argument.into().into_string());
    let arguments = arguments
        .collect::<Result<Vec<_>, _>>()
        .map_err(|argument| Error::Invalid(format!("the argument {argument:?} is not UTF-8")))?;
    Invocation::from_command_line(pflag::split(&arguments)?)
}

/// The settings that these flags give.
pub fn settings_from(flags: &[impl AsRef<str>]) -> Result<Settings, Error> {
    Ok(Invocation::from_command_line(CommandLine { flags: only_settings(flags)?, positionals: Vec::new() })?.settings)
}

/// Flags from a file have no history to be lenient about, and cannot choose what the program does.
fn only_settings(arguments: &[impl AsRef<str>]) -> Result<Vec<String>, Error> {
    let line = pflag::split(arguments)?;
    if let Some(word) = line.positionals.first() {
        return Err(Error::Invalid(format!("{:?} is no flag; write each flag as --name=value", word.text)));
    }
    for flag in &line.flags {
        let name = flag.split_once('=').map(|(name, _)| &name[2..]);
        if name.is_none_or(|name| table::with_effect(Effect::Command).any(|command| command.name == name)) {
            return Err(Error::Invalid(format!("{flag} is no setting, and belongs on the command line")));
        }
    }
    Ok(line.flags)
}

/// Flags that tie a process to its surroundings, and say nothing of how it decides.
const LOCAL_FLAGS: [&str; 17] = [
    "address",
    "cloud-config",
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

/// Of an autoscaler's arguments, the settings that mean the same on any machine. Each is `--name=value`.
pub fn portable_flags(arguments: &[impl AsRef<str>]) -> Result<Vec<String>, Error> {
    let is_portable = |flag: &String| {
        let name = flag.split_once('=').map_or("", |(name, _)| &name[2..]);
        table::with_effect(Effect::Setting).any(|setting| setting.name == name) && !LOCAL_FLAGS.contains(&name)
    };
    Ok(pflag::split(arguments)?.flags.into_iter().filter(is_portable).collect())
}

impl Invocation {
    pub fn flags(&self) -> &[String] {
        &self.line.flags
    }

    pub fn is_given(&self, flag: &str) -> bool {
        self.values.is_given(flag)
    }

    /// The same invocation, with `more` written last.
    pub fn with_more_flags(&self, more: &[impl AsRef<str>]) -> Result<Self, Error> {
        let flags = [self.line.flags.clone(), only_settings(more)?].concat();
        Self::from_command_line(CommandLine { flags, positionals: self.line.positionals.clone() })
    }

    /// The same invocation, as if `base` had been written first: the command line overrides it, and adds to its lists.
    pub fn with_base_flags(&self, base: &[impl AsRef<str>]) -> Result<Self, Error> {
        let flags = [only_settings(base)?, self.line.flags.clone()].concat();
        Self::from_command_line(CommandLine { flags, positionals: self.line.positionals.clone() })
    }

    /// The same invocation, as if this flag had not been given.
    pub fn without_flag(&self, name: &str) -> Result<Self, Error> {
        let mut line = self.line.clone();
        line.flags.retain(|flag| !flag.starts_with(&format!("--{name}=")));
        Self::from_command_line(line)
    }

    /// A warning for the commands that decide without a running controller.
    pub fn unasked_expander(&self) -> Option<String> {
        let warning = "only the controller asks the gRPC expander, so here it keeps every group";
        self.settings.controller.grpc_expander.as_ref().map(|_| warning.into())
    }

    /// A warning for each group that `--nodes` names and that is not there.
    pub fn missing_groups(&self, is_there: impl Fn(&str) -> bool) -> Vec<String> {
        let missing = self.settings.cloud.named_groups.iter().filter(|group| !is_there(&group.name));
        missing
            .map(|group| format!("--nodes names group {}, which was not found; check its name", group.name))
            .collect()
    }

    /// What `--print-config` prints.
    pub fn describe(&self) -> String {
        match self.output {
            Output::Text => report::config_text(&self.values, &self.warnings),
            Output::Json => report::config_json(&self.values, &self.warnings),
        }
    }

    fn from_command_line(line: CommandLine) -> Result<Self, Error> {
        let words = positionals::sort(&line.positionals)?;
        let mut values = Values::from_matches(&grammar::read(words.subcommand, &line.flags)?);
        let settings = settings::build(&mut values)?;
        let is_json = values.text("output") != "table" && values.one_of("output", &["text", "json"])? == "json";
        let output = if is_json { Output::Json } else { Output::Text };
        let command = command::read(words.subcommand, &words.operands, &values)?;

        let mut warnings = report::warnings(&values);
        warnings.extend(words.ignored.iter().copied().map(positionals::warning_for_ignored));
        if words.subcommand.is_none() && !settings.cloud.names_groups() {
            warnings.push("there is no group to scale: give --node-group-auto-discovery or --nodes".into());
        }
        Ok(Self { command, settings, output, warnings, line, values })
    }
}
