//! Splits a command line as Go's pflag does, because manifests written for Cluster Autoscaler rely on its rules.
//!
//! pflag differs from clap: `_` in a name is `-`, a boolean takes a value only after `=`, any other flag takes the
//! next argument even if that starts with a dash, and positional arguments between flags are allowed.

use tideline_cloudprovider::notation::parse_bool;

use super::error::Error;
use super::program::Program;
use super::table::{self, Flag, Kind};

/// A command line, split into flags and positional arguments.
#[derive(Clone, Debug, Default)]
pub struct CommandLine {
    pub program: Program,
    /// Each flag in the one form that clap cannot misread: `--name=value`, `--help` or `--version`.
    pub flags: Vec<String>,
    pub positionals: Vec<Positional>,
}

/// An argument that is neither a flag nor a flag's value.
#[derive(Clone, Debug)]
pub struct Positional {
    pub text: String,
    pub position: Position,
}

/// Where a positional argument stands among the other arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    First,
    AmongFlags,
    /// The argument was meant as the value of this boolean flag, but the `=` is missing.
    AfterBoolean(&'static str),
    /// The argument comes after `--`.
    AfterFlags,
}

const ANSWERED_BY_CLAP: [&str; 2] = ["help", "version"];

/// Splits the arguments and normalises each flag. Fails on an unknown flag or a missing value.
pub fn split(arguments: &[impl AsRef<str>]) -> Result<CommandLine, Error> {
    let mut line = CommandLine::default();
    let mut arguments = arguments.iter().map(AsRef::as_ref).peekable();
    let mut position = Position::First;
    while let Some(argument) = arguments.next() {
        if argument == "--" {
            line.positionals
                .extend(arguments.map(|text| Positional { text: text.to_owned(), position: Position::AfterFlags }));
            break;
        } else if argument.len() < 2 || !argument.starts_with('-') {
            line.positionals.push(Positional { text: argument.to_owned(), position });
        } else if let Some(name) = help_or_version(argument) {
            line.flags.push(format!("--{name}"));
        } else {
            let (flag, attached) = recognise(argument)?;
            let value = match attached {
                Some(value) => value,
                None if flag.kind == Kind::Bool => {
                    if let Some(text) = arguments.next_if(|next| parse_bool(next).is_ok()) {
                        let position = Position::AfterBoolean(flag.name);
                        line.positionals.push(Positional { text: text.to_owned(), position });
                    }
                    "true"
                }
                None => arguments.next().ok_or_else(|| missing_value(flag))?,
            };
            line.flags.push(format!("--{}={value}", flag.name));
        }
        position = Position::AmongFlags;
    }
    Ok(line)
}

fn help_or_version(argument: &str) -> Option<&'static str> {
    let name = if matches!(argument, "-h" | "-help") { "help" } else { split_value(argument.strip_prefix("--")?).0 };
    ANSWERED_BY_CLAP.into_iter().find(|known| *known == name)
}

/// Returns the flag that an argument names, and the flag's value if the same argument holds it.
fn recognise(argument: &str) -> Result<(&'static Flag, Option<&str>), Error> {
    let (written, value) = split_value(argument);
    if let Some(name) = written.strip_prefix("--") {
        let flag = table::find(&name.replace('_', "-")).ok_or_else(|| unknown_flag(written))?;
        return Ok((flag, value));
    }
    // `-version` and `-vmodule=x` are long flags that lack a dash, and not `-v` with an odd value.
    let is_long_name = written.len() > 2 && names().any(|name| name == &written[1..]);
    if is_long_name {
        return Err(unknown_flag(written));
    }
    let mut letters = argument[1..].chars();
    let letter = letters.next();
    let flag = table::all().find(|flag| flag.short == letter).ok_or_else(|| unknown_flag(written))?;
    let value = match letters.as_str() {
        "" => None,
        rest => Some(rest.strip_prefix('=').unwrap_or(rest)),
    };
    Ok((flag, value))
}

fn split_value(argument: &str) -> (&str, Option<&str>) {
    argument.split_once('=').map_or((argument, None), |(name, value)| (name, Some(value)))
}

fn names() -> impl Iterator<Item = &'static str> {
    table::all().map(|flag| flag.name).chain(ANSWERED_BY_CLAP)
}

fn unknown_flag(written: &str) -> Error {
    // The name is cut short because comparing it takes time in proportion to its length. No real name is this long.
    let wanted: String = written.trim_start_matches('-').replace('_', "-").to_lowercase().chars().take(100).collect();
    // Shared letter pairs find a name of which only a part was given; edit distance finds a typo in a short one.
    // Both favour short names, so a name whose first words were given gets a bonus.
    let first_words = format!("{wanted}-");
    let similarity = |name: &str| {
        let bonus = if name.starts_with(&first_words) { 0.5 } else { 0.0 };
        strsim::sorensen_dice(&wanted, name) + strsim::normalized_damerau_levenshtein(&wanted, name) + bonus
    };
    let nearest = names().max_by(|a, b| similarity(a).total_cmp(&similarity(b))).unwrap_or("help");
    Error::Invalid(format!("unknown flag {written:?}; the nearest is --{nearest}"))
}

fn missing_value(flag: &Flag) -> Error {
    Error::Invalid(format!("--{0} needs a value, as in --{0}={1}", flag.name, flag.kind.placeholder()))
}
