//! The positional arguments: a subcommand, its operands, and arguments that are ignored.
//!
//! pflag ignores every positional argument. Tideline does too, with one exception: a mistyped `simulate` must not start
//! the real autoscaler, so an argument that was evidently meant as a subcommand is an error.

use std::path::Path;

use super::error::Error;
use super::pflag::{CommandLine, Position, Positional};
use super::program::Program;
use super::subcommands::{SUBCOMMANDS, Subcommand};

/// The positional arguments of a command line, sorted by what they mean.
pub struct Positionals<'a> {
    pub subcommand: Option<&'static Subcommand>,
    pub operands: Vec<&'a str>,
    /// Each of these gets a warning.
    pub ignored: Vec<&'a Positional>,
}

/// A subcommand must be the first meaningful argument. Those after it are its operands.
pub fn sort(line: &CommandLine) -> Result<Positionals<'_>, Error> {
    let (mut ignored, meaningful): (Vec<_>, Vec<_>) =
        line.positionals.iter().filter(|positional| !is_program_name(positional)).partition(|positional| {
            positional.text.is_empty() || matches!(positional.position, Position::AfterBoolean(_))
        });
    if let Some((first, rest)) = meaningful.split_first()
        && let Some(subcommand) = find_subcommand(first, line)?
    {
        let operands = rest.iter().map(|operand| operand.text.as_str()).collect();
        return Ok(Positionals { subcommand: Some(subcommand), operands, ignored });
    }
    ignored.extend(meaningful);
    Ok(Positionals { subcommand: None, operands: Vec::new(), ignored })
}

/// Cluster Autoscaler's image has no entry point, so a manifest may name the program in `args`.
fn is_program_name(word: &Positional) -> bool {
    let name = Path::new(&word.text).file_name();
    word.position == Position::First && name.is_some_and(|name| name == "cluster-autoscaler" || name == "tideline")
}

/// Returns the subcommand that the argument names. Fails if the argument looks like a mistaken one.
fn find_subcommand(word: &Positional, line: &CommandLine) -> Result<Option<&'static Subcommand>, Error> {
    let text = word.text.as_str();
    if word.position == Position::AfterFlags {
        return Ok(None);
    }
    if let Some(subcommand) = SUBCOMMANDS.iter().find(|subcommand| subcommand.name == text) {
        return Ok(Some(subcommand));
    }
    let is_first = word.position == Position::First;
    let advice = if let Some(name) = resembled_subcommand(text, line) {
        format!("did you mean `tideline {name}`?")
    } else if matches!(text, "help" | "version" | "print-config") {
        format!("did you mean `tideline --{text}`?")
    } else if is_first && [".yaml", ".yml"].iter().any(|ending| text.ends_with(ending)) {
        format!("did you mean `tideline simulate {text}`?")
    } else if is_first && text.chars().all(char::is_alphabetic) {
        let names: Vec<_> = SUBCOMMANDS.iter().map(|subcommand| subcommand.name).collect();
        let or_none = if line.program == Program::Standalone { ", or no command to run the autoscaler" } else { "" };
        format!("use {}{or_none}", names.join(", "))
    } else {
        return Ok(None);
    };
    Err(Error::Invalid(format!("unknown command {text:?}; {advice}")))
}

/// The subcommand that a word is most like, if any.
fn resembled_subcommand(word: &str, line: &CommandLine) -> Option<&'static str> {
    // A line that names groups may be a manifest. Its stray arguments, such as `status-taint=a`, resemble these.
    const UNLIKELY_BESIDE_GROUPS: [&str; 10] =
        ["status", "nodes", "history", "pause", "resume", "drain", "retry", "reserve", "cost", "advise"];
    let names_groups =
        line.flags.iter().any(|flag| flag.starts_with("--nodes=") || flag.starts_with("--node-group-auto-discovery="));
    let likeness = |name: &str| strsim::jaro_winkler(&word.to_lowercase(), name);
    let names = SUBCOMMANDS.iter().map(|subcommand| subcommand.name);
    let likely = names.filter(|name| !(names_groups && UNLIKELY_BESIDE_GROUPS.contains(name)));
    likely.filter(|name| likeness(name) > 0.8).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

pub fn warning_for_ignored(Positional { text, position }: &Positional) -> String {
    match position {
        Position::AfterBoolean(flag) => {
            format!("\"--{flag} {text}\" means --{flag}=true, and {text:?} is ignored; write --{flag}={text}")
        }
        _ => format!("the argument {text:?} is not a flag, and is ignored"),
    }
}
