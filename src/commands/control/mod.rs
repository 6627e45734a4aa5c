//! `tideline pause`, `resume`, `drain`, `retry` and `reserve`, the only commands that write to the cluster.
//!
//! Each edits the ConfigMap of controls, and then waits until the controller's status shows that edit. The controller
//! does all the work, so a control goes on when the command has ended, and none of them needs access to the cloud.

mod drain;
mod entries;
mod outcome;
mod pause;
mod reserve;
mod retry;
mod session;
mod store;
mod targets;

use anyhow::Result;
use tideline_input::flags::{ControlCommand, ControlRequest, Invocation};
use tideline_output::{Printout, logging};

use self::session::Session;
use super::answer::render;

/// Asks the running autoscaler for a control, and says what has become of it.
pub fn control(command: &ControlCommand, invocation: &Invocation) -> Result<Printout> {
    if invocation.is_given("v") {
        logging::init(invocation.settings.logging);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let printout = runtime.block_on(run(command, invocation));
    runtime.shutdown_background();
    printout
}

async fn run(command: &ControlCommand, invocation: &Invocation) -> Result<Printout> {
    let mut session = Session::open(command, invocation).await?;
    let outcome = match &command.request {
        ControlRequest::Pause { scope, groups, duration } => {
            pause::pause(&mut session, *scope, groups, *duration).await
        }
        ControlRequest::Resume { scope, groups } => pause::resume(&mut session, *scope, groups).await,
        ControlRequest::Drain { node, waits } => drain::drain(&mut session, node, *waits).await,
        ControlRequest::CancelDrain { node } => drain::cancel(&mut session, node).await,
        ControlRequest::Retry { group, relearns } => retry::retry(&mut session, group, *relearns).await,
        ControlRequest::Reserve(reserved, period) => reserve::reserve(&mut session, reserved, *period).await,
        ControlRequest::CancelReservations(reserved) => reserve::cancel(&mut session, reserved).await,
    }?;
    Ok(Printout { exit_code: outcome.exit_code(), ..render(&outcome, session.close().await, invocation.output)? })
}
