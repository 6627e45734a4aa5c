//! The ways in which text leaves the program: the terminal, the log and HTML pages.

pub mod html;
pub mod logging;
pub mod table;

use std::io::{self, ErrorKind, Write};

use anyhow::Context;
use tideline_core::text::{printable, printable_lines};

/// Writes a result to standard output. A reader that stops early, such as `head`, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(printable_lines(text).as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes one line to standard error. If nobody reads that any more, there is nobody to tell.
pub fn print_aside(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}
