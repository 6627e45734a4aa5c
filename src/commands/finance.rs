//! `tideline cost` and `tideline advise`, whose answers the advisor works out.

use std::fmt::{self, Formatter};
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use serde::Serialize;
use tideline_advisor::{Advice, Bill, Sources};
use tideline_input::flags::{FinanceQuestion, Subject};
use tideline_output::Printout;

use super::answer::{Answer, render};
use super::input::Input;
use super::report_file;

#[derive(Serialize)]
#[serde(untagged)]
enum Finding {
    Bill(Bill),
    Advice(Box<Advice>),
}

#[derive(Serialize)]
struct FinanceAnswer {
    #[serde(flatten)]
    finding: Finding,
    #[serde(skip)]
    shows_all: bool,
}

impl Answer for FinanceAnswer {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.finding {
            Finding::Bill(bill) => bill.write_text(f, self.shows_all),
            Finding::Advice(advice) => advice.write_text(f, self.shows_all),
        }
    }

    fn to_csv(&self) -> Option<String> {
        Some(match &self.finding {
            Finding::Bill(bill) => bill.to_csv(),
            Finding::Advice(advice) => advice.to_csv(),
        })
    }
}

/// `read_input` is called once the report's file is known to be usable.
pub fn answer(question: &FinanceQuestion, read_input: impl FnOnce() -> Result<Input>) -> Result<Printout> {
    question.report.as_deref().map(report_file::check).transpose()?;
    // The spinner is drawn only on a terminal, and is cleared when it is dropped.
    let spinner = ProgressBar::new_spinner().with_message("Reading the cluster");
    spinner.enable_steady_tick(Duration::from_millis(200));
    let Input { capture, invocation, scenario, .. } = read_input()?;
    let sources = Sources {
        capture: &capture,
        invocation: &invocation,
        scenario: scenario.as_ref(),
        prometheus: question.prometheus.as_ref(),
        on_progress: &|doing| spinner.set_message(doing),
    };
    let mut notes = capture.notes.clone();
    let finding = match &question.subject {
        Subject::Cost(split) => Finding::Bill(tideline_advisor::cost(sources, split, &mut notes)?),
        Subject::Advice(kinds) => Finding::Advice(tideline_advisor::advise(sources, kinds, &mut notes)?.into()),
    };
    spinner.finish_and_clear();
    if let Some(path) = &question.report {
        let page = match &finding {
            Finding::Bill(bill) => bill.to_page(&notes),
            Finding::Advice(advice) => advice.to_page(&notes),
        };
        report_file::write(path, &page)?;
    }
    render(&FinanceAnswer { finding, shows_all: invocation.shows_all() }, notes, invocation.output)
}
