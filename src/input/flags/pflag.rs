//! Splits a command line as Go's pflag does, because manifests written for Cluster Autoscaler rely on its habits.
//!
//! Where it differs from clap: `_` in a name is `-`, a boolean takes a value only after `=`, any other flag takes the
//! next argument even if that starts with a dash, and words between flags are no error.

use tideline_cloudprovider::notation::parse_bool;

use super::Error;
use super::table::{self, Flag, Kind};

/// A command line, taken apart.
#[derive(Clone, Debug, Default)]
pub struct CommandLine {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    First,
    AmongFlags,
    /// Meant as the value of this boolean flag, but without the `=`.
    AfterBoolean(&'static str),
    /// After `--`.
    AfterFlags,
}

const ANSWERED_BY_CLAP: [&str; 2] = ["help", "version"];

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
        } else if let Some(question) = question(argument) {
            line.flags.push(format!("--{question}"));
        } else {
            let (flag, attached) = recognise(argument)?;
            let value = match attached {
                Some(value) => value,
                None if flag.kind == Kind::Bool => {
                    let detached = arguments.next_if(|next| parse_bool(next).is_ok());
                    let position = Position::AfterBoolean(flag.name);
                    line.positionals.extend(detached.map(|text| Positional { text: text.to_owned(), position }));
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

fn question(argument: &str) -> Option<&'static str> {
    let name = if matches!(argument, "-h" | "-help") { "help" } else { split_value(argument.strip_prefix("--")?).0 };
    ANSWERED_BY_CLAP.into_iter().find(|question| *question == name)
}

/// The flag that an argument names, and the value within the same argument.
fn recognise(argument: &str) -> Result<(&'static Flag, Option<&str>), Error> {
    let (written, value) = split_value(argument);
    if let Some(name) = written.strip_prefix("--") {
        return Ok((table::find(&name.replace('_', "-")).ok_or_else(|| unknown(written))?, value));
    }
    let mut letters = argument[1..].chars();
    let (letter, rest) = (letters.next(), letters.as_str());
    // `-version` and `-vmodule=x` lack a dash; they are no odd values of `-v`.
    let is_long_name = written.len() > 2 && names().any(|name| name == &written[1..]);
    let flag = table::all().find(|flag| flag.short == letter && !is_long_name).ok_or_else(|| unknown(written))?;
    Ok((flag, (!rest.is_empty()).then(|| rest.strip_prefix('=').unwrap_or(rest))))
}

fn split_value(argument: &str) -> (&str, Option<&str>) {
    argument.split_once('=').map_or((argument, None), |(name, value)| (name, Some(value)))
}

fn names() -> impl Iterator<Item = &'static str> {
    table::all().map(|flag| flag.name).chain(ANSWERED_BY_CLAP)
}

fn unknown(written: &str) -> Error {
    // No name is this long, and comparing takes time in proportion.
    let wanted: String = written.trim_start_matches('-').replace('_', "-").to_lowercase().chars().take(100).collect();
    // Shared letter pairs find a name of which only a part was given; edits find a slip in a short one.
    let likeness =
        |name: &str| strsim::sorensen_dice(&wanted, name) + strsim::normalized_damerau_levenshtein(&wanted, name);
    let nearest = names().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or("help");
    Error::Invalid(format!("unknown flag {written:?}; the nearest is --{nearest}"))
}

fn missing_value(flag: &Flag) -> Error {
    Error::Invalid(format!("--{0} needs a value, as in --{0}={1}", flag.name, flag.kind.placeholder()))
}
