//! What has become of a control, as the command prints it.

use std::fmt::{self, Display, Formatter};
use std::process::ExitCode;

use serde::Serialize;
use tideline_core::model::{Control, Name, Request};
use tideline_core::planner::{ControlReport, ControlState, ReservationEstimate};
use tideline_core::text::counted;
use tideline_output::wrap::{hanging, paragraph};

use super::entries::Entry;
use crate::commands::answer::Answer;

/// The exit code for a request that stands, and whose result the command has not seen.
const STILL_OPEN: u8 = 3;

/// The result of `pause`, `resume`, `drain`, `retry` or `reserve`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub result: Verdict,
    /// Why the result is not `ok`.
    problem: Option<String>,
    namespace: String,
    /// The entries that the command has written or followed.
    pub controls: Vec<Standing>,
    /// After `pause` and `resume`, the other pauses that hold.
    pub other_pauses: Vec<Standing>,
    /// Whole sentences on what to do next.
    #[serde(skip)]
    advice: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Ok,
    /// The ConfigMap has the request, and no controller has reported on it.
    Unconfirmed,
    /// A drain was still going on when `--timeout` ran out.
    TimedOut,
    /// What the user wanted has not happened, and waiting will not bring it about.
    Failed,
}

/// One entry, and what the controller says of it.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub entry: Name,
    pub control: Control,
    /// This is `None` until a controller has reported on the entry.
    pub state: Option<ControlState>,
    pub detail: String,
    pub pods_left: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<ReservationEstimate>,
}

impl Standing {
    pub fn unconfirmed(entry: &Entry) -> Self {
        let Entry { key, control } = entry.clone();
        Self { entry: key, control, state: None, detail: String::new(), pods_left: None, estimate: None }
    }

    /// Takes over what the controller says of the entry, if anything.
    pub fn update(&mut self, entry: &Entry, reports: &[ControlReport], was_reported: bool) {
        if let Some(report) = entry.report(reports) {
            self.state = Some(report.state);
            self.detail.clone_from(&report.detail);
            self.pods_left = report.pods_left;
            self.estimate.clone_from(&report.estimate);
        } else if was_reported && entry.control.ended_by.is_some() && reports.iter().all(|it| it.entry != entry.key) {
            // Somebody else's command has deleted the ended entry already.
            self.state = Some(ControlState::Withdrawn);
        }
    }

    /// A reservation's estimate may come a scan after its first report.
    pub fn is_confirmed(&self) -> bool {
        match (self.state, &self.control.request) {
            (Some(ControlState::InForce), Request::Reserve(_)) => self.estimate.is_some(),
            (state, _) => state.is_some(),
        }
    }

    /// What a drain that is not over is doing, or waits for.
    pub fn progress(&self) -> String {
        let pods =
            self.pods_left.filter(|pods| *pods > 0).map(|pods| format!(" ({} left)", counted(pods as usize, "pod")));
        format!("{}{}", self.detail, pods.unwrap_or_default())
    }
}

/// A sentence without its capital and its full stop.
impl Display for Standing {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        use ControlState::*;
        let Self { control, entry, .. } = self;
        let is_drain = matches!(control.request, Request::Drain { .. });
        let is_reservation = matches!(control.request, Request::Reserve(_));
        let (verb, has_detail) = match self.state {
            None if control.ended_by.is_some() => ("is marked as ended, but not confirmed", false),
            None => ("is asked for, but not confirmed", false),
            Some(InForce) if is_drain => ("is under way", true),
            Some(InForce) if is_reservation => ("stands", true),
            Some(InForce) => ("is in force", false),
            Some(Blocked) if is_drain => ("is blocked", true),
            Some(Blocked) if is_reservation => ("cannot be met in full", true),
            Some(Blocked) => ("has no effect", true),
            Some(Done) => ("is done", true),
            Some(Expired) => ("has expired", false),
            Some(Withdrawn) if is_drain || is_reservation => ("is cancelled", false),
            Some(Withdrawn) => ("has ended", false),
            Some(Malformed) => return write!(f, "{control} holds, as entry {entry:?} is malformed: {}", self.detail),
        };
        write!(f, "{control} {verb}")?;
        if has_detail && !self.detail.is_empty() { write!(f, ": {}", self.progress()) } else { Ok(()) }
    }
}

impl Outcome {
    pub fn new(namespace: &str, controls: Vec<Standing>) -> Self {
        let (other_pauses, advice) = Default::default();
        Self { result: Verdict::Ok, problem: None, namespace: namespace.into(), controls, other_pauses, advice }
    }

    /// Records why the result is not `ok`. The first such reason counts.
    pub fn fail(&mut self, result: Verdict, problem: String) {
        if self.result == Verdict::Ok {
            self.result = result;
            self.problem = Some(problem);
        }
    }

    pub fn advise(&mut self, sentence: String) {
        self.advice.push(sentence);
    }

    pub fn has(&self, state: ControlState) -> bool {
        self.controls.iter().any(|standing| standing.state == Some(state))
    }

    pub fn exit_code(&self) -> ExitCode {
        match self.result {
            Verdict::Ok => ExitCode::SUCCESS,
            Verdict::Unconfirmed | Verdict::TimedOut => ExitCode::from(STILL_OPEN),
            Verdict::Failed => ExitCode::FAILURE,
        }
    }
}

impl Answer for Outcome {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for phrase in self.controls.iter().map(ToString::to_string).chain(self.problem.clone()) {
            writeln!(f, "{}", paragraph(&sentence(&phrase)))?;
        }
        for advice in &self.advice {
            writeln!(f, "{}", paragraph(advice))?;
        }
        if !self.other_pauses.is_empty() {
            writeln!(f, "\nOther pauses:")?;
        }
        self.other_pauses.iter().try_for_each(|pause| writeln!(f, "{}", hanging("- ", &sentence(&pause.to_string()))))
    }
}

/// Gives a phrase a capital and a full stop.
pub fn sentence(phrase: &str) -> String {
    let mut characters = phrase.chars();
    let capital = String::from_iter(characters.next().into_iter().flat_map(char::to_uppercase));
    let full_stop = if phrase.ends_with(['.', '?']) { "" } else { "." };
    format!("{capital}{}{full_stop}", characters.as_str())
}
