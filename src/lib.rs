//! Tideline, a node-group autoscaler for Kubernetes on AWS. This crate is the program, and has no API beyond [`main`].

mod api;
#[doc(hidden)]
pub mod bench_rig;
mod capture;
mod cli;
mod cluster;
mod controller;
mod escape;
mod explain;
mod fit;
mod html;
mod inspect;
mod model;
mod overlay_file;
mod planner;
mod provider;
mod scheduler_file;
mod settings;
mod simulator;
mod source;
mod spelling;
mod table;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Context;

use crate::cli::{Command, Invocation};
use crate::escape::{printable, printable_lines};

/// The exit code for a wrong command line, as in Cluster Autoscaler.
const USAGE_ERROR: u8 = 2;

/// Does what the process's arguments ask for.
pub fn main() -> ExitCode {
    let outcome = match cli::parse(std::env::args_os().skip(1)) {
        Ok(invocation) => execute(invocation),
        Err(cli::Error::Answered(answer)) => print(&answer).map(|()| ExitCode::SUCCESS),
        Err(cli::Error::Invalid(mistake)) => {
            print_aside(&format!("error: {mistake}"));
            print_aside("See `tideline --help`.");
            return ExitCode::from(USAGE_ERROR);
        }
    };
    outcome.unwrap_or_else(|error| {
        print_aside(&format!("error: {}", with_causes(&error)));
        ExitCode::FAILURE
    })
}

fn execute(invocation: Invocation) -> anyhow::Result<ExitCode> {
    match &invocation.command {
        Command::PrintConfig => print(&invocation.describe())?,
        Command::Run if invocation.settings.planner.dry_run && !invocation.settings.cloud.names_groups() => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let (mut borrowed, notes) = runtime.block_on(capture::live::borrow_flags(&invocation))?;
            borrowed.warnings.extend(notes);
            return execute(borrowed);
        }
        Command::Run => {
            start_logging(&invocation);
            controller::run(&invocation)?
        }
        Command::Simulate(simulation) => print(&inspect::simulate(simulation, &invocation)?)?,
        Command::Inspect { question, files } => return inspect::answer(question, files, &invocation),
        Command::Completions(shell) => print(&cli::completions(*shell))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn start_logging(invocation: &Invocation) {
    cli::logging::init(invocation.settings.logging);
    for warning in &invocation.warnings {
        tracing::warn!("{warning}");
    }
}

/// Writes a result to standard output. A reader that stops early, such as `head`, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(printable_lines(text).as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes one line to standard error. If nobody reads that any more, there is nobody to tell.
fn print_aside(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// Some libraries' errors already end in their cause, which is then not repeated.
fn with_causes(error: &anyhow::Error) -> String {
    let causes = error.chain().skip(1).map(ToString::to_string);
    causes.fold(
        error.to_string(),
        |words, cause| if words.ends_with(&cause) { words } else { format!("{words}: {cause}") },
    )
}
