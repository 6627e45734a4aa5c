//! `tideline retry`.

use anyhow::Result;
use tideline_core::model::Request;
use tideline_core::planner::ControlState;

use super::outcome::{Outcome, Verdict};
use super::session::{Session, quoted};
use super::targets;

pub async fn retry(session: &mut Session<'_>, typed: &str, relearn: bool) -> Result<Outcome> {
    let group = targets::group(session, typed)?;
    let control = session.control(Request::Retry { group: group.clone(), relearn });
    session.edit(|entries, _| Ok(vec![entries.add(control.clone())?])).await?;
    let mut outcome = session.confirm().await;
    if outcome.has(ControlState::Blocked) {
        outcome.fail(
            Verdict::Failed,
            format!("to take the retry back, delete its entry with {}", session.suggest_an_edit()),
        );
    } else if outcome.result == Verdict::Ok {
        let explain = session.suggest(&format!("explain group/{}", quoted(&group)));
        outcome.advise(format!("If the group fails again, {explain} says why."));
    }
    Ok(outcome)
}
