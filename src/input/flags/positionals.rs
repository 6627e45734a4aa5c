//! The arguments that are no flags: a subcommand, its operands, and strays.
//!
//! pflag ignores every such word, and so do we, with one exception. A mistyped `simulate` must not start the real
//! autoscaler, so a word that was evidently meant as a command is an error.

use std::path::Path;

use super::Error;
use super::grammar::{SUBCOMMANDS, Subcommand};
use super::pflag::{Position, Positional};

pub struct Positionals<'a> {
    pub subcommand: Option<&'static Subcommand>,
    pub operands: Vec<&'a str>,
    pub ignored: Vec<&'a Positional>,
}

pub fn sort(words: &[Positional]) -> Result<Positionals<'_>, Error> {
    let (mut ignored, meant): (Vec<_>, Vec<_>) = words
        .iter()
        .filter(|word| !is_program_name(word))
        .partition(|word| word.text.is_empty() || matches!(word.position, Position::AfterBoolean(_)));
    let mut meant = meant.into_iter().peekable();
    let subcommand = meant.peek().map(|word| subcommand(word)).transpose()?.flatten();
    let operands = subcommand.map(|_| meant.by_ref().skip(1).map(|word| word.text.as_str()).collect());
    ignored.extend(meant);
    Ok(Positionals { subcommand, operands: operands.unwrap_or_default(), ignored })
}

/// Cluster Autoscaler's image has no entry point, so a manifest may name the program in `args`.
fn is_program_name(word: &Positional) -> bool {
    let name = Path::new(&word.text).file_name();
    word.position == Position::First && name.is_some_and(|name| name == "cluster-autoscaler" || name == "tideline")
}

fn subcommand(word: &Positional) -> Result<Option<&'static Subcommand>, Error> {
    let text = word.text.as_str();
    if word.position == Position::AfterFlags {
        return Ok(None);
    }
    if let Some(subcommand) = SUBCOMMANDS.iter().find(|subcommand| subcommand.name == text) {
        return Ok(Some(subcommand));
    }
    let is_first = word.position == Position::First;
    let resembled = SUBCOMMANDS.iter().find(|each| strsim::jaro_winkler(&text.to_lowercase(), each.name) > 0.8);
    let advice = if let Some(Subcommand { name, .. }) = resembled {
        format!("did you mean `tideline {name}`?")
    } else if matches!(text, "help" | "version" | "print-config") {
        format!("did you mean `tideline --{text}`?")
    } else if is_first && [".yaml", ".yml"].iter().any(|ending| text.ends_with(ending)) {
        format!("did you mean `tideline simulate {text}`?")
    } else if is_first && text.chars().all(char::is_alphabetic) {
        let names: Vec<_> = SUBCOMMANDS.iter().map(|subcommand| subcommand.name).collect();
        format!("use {}, or no command to run the autoscaler", names.join(", "))
    } else {
        return Ok(None);
    };
    Err(Error::Invalid(format!("unknown command {text:?}; {advice}")))
}

/// Says what became of a stray word.
pub fn warning_for_ignored(Positional { text, position }: &Positional) -> String {
    match position {
        Position::AfterBoolean(flag) => {
            format!("\"--{flag} {text}\" means --{flag}=true, and {text:?} is ignored; write --{flag}={text}")
        }
        _ => format!("the argument {text:?} is no flag, and is ignored"),
    }
}
