//! Tideline, a node-group autoscaler for Kubernetes. This crate is the program, and has no API beyond [`main`].

#[cfg(feature = "controller")]
mod client;
mod cloud;
mod commands;
#[cfg(feature = "controller")]
mod controller;
#[cfg(feature = "controller")]
mod history;
mod version;

use std::process::ExitCode;

use tideline_input::flags::{self, Command, Invocation, Output, Program};
use tideline_output::{Printout, print_to_stderr};
#[doc(hidden)]
pub use tideline_simulator::bench_rig;

#[cfg(feature = "controller")]
use crate::controller::run as run_controller;

/// The exit code for a wrong command line, as in Cluster Autoscaler.
const USAGE_ERROR: u8 = 2;

/// Does what the process's arguments ask for.
pub fn main() -> ExitCode {
    let mut arguments = std::env::args_os();
    let program = Program::started_as(&arguments.next().unwrap_or_default());
    let complain = |line: &str| print_to_stderr(&program.reword(line));
    let printout = match flags::parse_as(program, arguments) {
        // JSON and CSV are for scripts, so they are the same under any name.
        Ok(invocation) if invocation.output != Output::Text => execute(&invocation),
        Ok(invocation) => execute(&invocation).map(|printout| reworded(printout, program)),
        Err(flags::Error::Answered(answer)) => Ok(Printout::text(program.reword(&answer))),
        Err(flags::Error::VersionAsked) => Ok(Printout::text(format!("tideline {}\n", version::with_commit()))),
        Err(flags::Error::Invalid(mistake)) => {
            complain(&format!("error: {mistake}"));
            complain("See `tideline --help`.");
            return ExitCode::from(USAGE_ERROR);
        }
    };
    printout.and_then(Printout::print).unwrap_or_else(|error| {
        complain(&format!("error: {}", with_causes(&error)));
        ExitCode::FAILURE
    })
}

fn execute(invocation: &Invocation) -> anyhow::Result<Printout> {
    match &invocation.command {
        Command::PrintConfig => Ok(Printout::text(invocation.describe())),
        Command::Run => run_controller(invocation).map(|()| Printout::default()),
        Command::Simulate(simulation) => commands::simulate(simulation, invocation).map(Printout::text),
        Command::Inspect { question, files } => commands::inspect(question, files, invocation),
        #[cfg(feature = "controller")]
        Command::Status => commands::status(invocation),
        #[cfg(feature = "controller")]
        Command::History { name, since } => commands::history(name.as_deref(), *since, invocation),
        #[cfg(feature = "controller")]
        Command::Control(control) => commands::control(control, invocation),
        #[cfg(not(feature = "controller"))]
        Command::Status | Command::History { .. } | Command::Control(_) => {
            anyhow::bail!("this build cannot reach a live cluster; build it with the default features")
        }
        Command::Completions(shell) => Ok(Printout::text(flags::completions(*shell))),
    }
}

fn reworded(printout: Printout, program: Program) -> Printout {
    let notes = printout.notes.iter().map(|note| program.reword(note)).collect();
    Printout { notes, text: program.reword(&printout.text), ..printout }
}

#[cfg(not(feature = "controller"))]
fn run_controller(_: &Invocation) -> anyhow::Result<()> {
    anyhow::bail!("this build has no controller; build it with the default features")
}

/// Joins an error and its causes. Some libraries' errors already end in their cause, which is then not repeated.
fn with_causes(error: &anyhow::Error) -> String {
    let mut message = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !message.ends_with(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}
