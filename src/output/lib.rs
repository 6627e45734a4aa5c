//! The ways in which text leaves the program: the terminal, the log, spreadsheets and HTML pages.
//!
//! This crate is internal to Tideline. Its API may change in any release.

pub mod bars;
pub mod chart;
pub mod csv;
pub mod html;
pub mod logging;
pub mod table;
pub mod wrap;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Context;
use tideline_core::text::{printable, printable_lines};

/// What a command returns for `main` to print.
#[derive(Default)]
pub struct Printout {
    /// These go to standard error after the text, so that the answer comes first.
    pub notes: Vec<String>,
    /// This goes to standard output.
    pub text: String,
    pub exit_code: ExitCode,
}

impl Printout {
    /// A successful result without notes.
    pub fn text(text: String) -> Self {
        Self { text, ..Self::default() }
    }

    /// Prints everything, and returns the exit code. A reader that stops early, such as `head`, is no error.
    pub fn print(self) -> anyhow::Result<ExitCode> {
        let written = io::stdout().write_all(printable_lines(&self.text).as_bytes());
        print_notes(&self.notes);
        match written {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            written => written.context("cannot write to standard output")?,
        }
        Ok(self.exit_code)
    }
}

/// Writes each note to standard error.
pub fn print_notes(notes: &[String]) {
    for note in notes {
        wrap::hanging_within(wrap::width_of_stderr(), "note: ", note).lines().for_each(print_to_stderr);
    }
}

/// Writes one line. A failure is ignored, as there is nowhere left to report it.
pub fn print_to_stderr(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}
