//! Tideline, a node-group autoscaler for Kubernetes on AWS. This crate is the program, and has no API beyond [`main`].

mod client;
mod cloud;
mod commands;
mod controller;
mod output;

use std::process::ExitCode;

use tideline_input::flags::{self, Command, Invocation};
#[doc(hidden)]
pub use tideline_simulator::bench_rig;

use crate::output::{logging, print, print_aside};

/// The exit code for a wrong command line, as in Cluster Autoscaler.
const USAGE_ERROR: u8 = 2;

/// Does what the process's arguments ask for.
pub fn main() -> ExitCode {
    let outcome = match flags::parse(std::env::args_os().skip(1)) {
        Ok(invocation) => execute(invocation),
        Err(flags::Error::Answered(answer)) => print(&answer).map(|()| ExitCode::SUCCESS),
        Err(flags::Error::Invalid(mistake)) => {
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
            let (mut borrowed, notes) = runtime.block_on(client::capture::borrow_flags(&invocation))?;
            borrowed.warnings.extend(notes);
            return execute(borrowed);
        }
        Command::Run => {
            logging::start(&invocation);
            controller::run(&invocation)?
        }
        Command::Simulate(simulation) => print(&commands::simulate(simulation, &invocation)?)?,
        Command::Inspect { question, files } => return commands::answer(question, files, &invocation),
        Command::Completions(shell) => print(&flags::completions(*shell))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Some libraries' errors already end in their cause, which is then not repeated.
fn with_causes(error: &anyhow::Error) -> String {
    let causes = error.chain().skip(1).map(ToString::to_string);
    causes.fold(
        error.to_string(),
        |words, cause| if words.ends_with(&cause) { words } else { format!("{words}: {cause}") },
    )
}
