//! Renders a command's result as text, JSON or CSV.

use std::fmt::{self, Formatter};

use anyhow::{Context, Result};
use serde::Serialize;
use tideline_input::flags::Output;
use tideline_output::Printout;

const JSON_VERSION: u32 = 1;

/// A command's result. Its JSON form is its serialisation.
pub trait Answer: Serialize {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result;

    fn to_csv(&self) -> Option<String> {
        None
    }
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    answer: &'a T,
    notes: &'a [String],
}

/// Renders an answer. JSON holds the notes in a field, and the other formats leave them for standard error.
pub fn render(answer: &impl Answer, notes: Vec<String>, output: Output) -> Result<Printout> {
    match output {
        Output::Json => {
            let versioned = Versioned { version: JSON_VERSION, answer, notes: &notes };
            Ok(Printout::text(serde_json::to_string_pretty(&versioned)? + "\n"))
        }
        Output::Csv => {
            let text = answer.to_csv().context("this command has no CSV form")?;
            Ok(Printout { notes, ..Printout::text(text) })
        }
        Output::Text => {
            let text = fmt::from_fn(|f| answer.write_text(f)).to_string();
            Ok(Printout { notes, ..Printout::text(text) })
        }
    }
}
