//! `tideline history`: lists the decisions that the controller has stored.

use std::fmt::{self, Formatter};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use tideline_core::explain::{age, span};
use tideline_core::model::Time;
use tideline_input::flags::Invocation;
use tideline_output::table::Table;
use tideline_output::{Printout, wrap};

use super::answer::{Answer, render};
use super::live::block_on;
use crate::client::published::{Published, now};
use crate::history::{Entry, FEW_PODS, HISTORY_KEY, History, Subject};

/// Without `--since` or `--all`, the text has only so many of the latest entries.
const USUAL_ENTRIES: usize = 30;

/// The entries that were asked for.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listing<'a> {
    /// How far back the record goes.
    recorded_since: String,
    entries: Vec<&'a Entry>,
    #[serde(skip)]
    record_age: Duration,
    #[serde(skip)]
    request: Request<'a>,
}

#[derive(Clone, Copy)]
struct Request<'a> {
    name: Option<&'a str>,
    since: Option<Duration>,
    shows_all: bool,
}

/// Lists the entries about `name` of the last `since`.
pub fn history(name: Option<&str>, since: Option<Duration>, invocation: &Invocation) -> Result<Printout> {
    let published = block_on(Published::find(invocation))?;
    let history = stored_in(&published)?;
    let mut notes = [&invocation.warnings[..], &published.notes].concat();
    notes.extend(published.absence().map(|why| format!("the latest decisions may be missing: {why}")));
    let request = Request { name, since, shows_all: invocation.shows_all() };
    let listing = Listing::of(&history, request, now(), &mut notes);
    render(&listing, notes, invocation.output)
}

/// Reads the history that the controller has stored.
pub fn stored_in(published: &Published) -> Result<History> {
    let place = published.place();
    let Some(stored) = published.bytes(HISTORY_KEY) else {
        let why =
            published.absence().unwrap_or_else(|| format!("{place} has no key {HISTORY_KEY}; see Tideline's log"));
        bail!("there is no history: {why}");
    };
    History::decode(stored).with_context(|| format!("cannot read the history in {place}"))
}

impl<'a> Listing<'a> {
    fn of(history: &'a History, request: Request<'a>, now: Time, notes: &mut Vec<String>) -> Self {
        let subject = request.name.map(Subject::new);
        let recent = history.entries().iter().filter(|entry| request.since.is_none_or(|since| now - entry.at <= since));
        let (entries, others): (Vec<_>, Vec<_>) = recent.partition(|it| subject.is_none_or(|name| name.matches(it)));
        let is_node_or_group = |subject: Subject| entries.iter().any(|entry| subject.matches_node_or_group(entry));
        if subject.is_some_and(|subject| subject.may_be_pods() && !is_node_or_group(subject))
            && others.iter().any(|entry| entry.omits_pods())
        {
            notes.push("some entries name only a few of their pods, so more of them may concern this name".into());
        }
        Self { recorded_since: history.since().to_string(), entries, record_age: now - history.since(), request }
    }
}

impl Answer for Listing<'_> {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Request { name, since, shows_all } = self.request;
        let reach = format!("The record goes back to {}, {} ago.", self.recorded_since, age(self.record_age));
        if self.entries.is_empty() {
            let about = name.map(|name| format!(" about {name:?}")).unwrap_or_default();
            let period = since.map(|since| format!(" in the last {}", span(since))).unwrap_or_default();
            return writeln!(f, "{}", wrap::paragraph(&format!("Nothing is recorded{about}{period}. {reach}")));
        }
        let hidden = if shows_all || since.is_some() { 0 } else { self.entries.len().saturating_sub(USUAL_ENTRIES) };
        let max_pods = if shows_all { usize::MAX } else { FEW_PODS };
        writeln!(f, "{}", table(&self.entries[hidden..], max_pods, name.map(Subject::new)))?;
        let mut closing = reach;
        if hidden > 0 {
            closing = format!(
                "These are the last {USUAL_ENTRIES} of {} entries; add --since or --all for more. {closing}",
                self.entries.len()
            );
        }
        if self.entries[hidden..].iter().any(|entry| entry.kind().is_departure() && !entry.node.is_empty()) {
            closing += " For more on a node that has gone, run `tideline explain node/NAME`.";
        }
        writeln!(f, "{}", wrap::paragraph(&closing))
    }
}

/// One row for each entry. Of its pods, those that `subject` matches are named first.
pub fn table(entries: &[&Entry], max_pods: usize, subject: Option<Subject>) -> Table {
    let mut table = Table::new(["TIME (UTC)", "WHAT", "COST/H", "DETAILS"]);
    for entry in entries {
        let cost = entry.cost_change().map(|cost| format!("{}${:.3}", if cost < 0.0 { '-' } else { '+' }, cost.abs()));
        let time = entry.at.timestamp().strftime("%b %d %T");
        table.row([&time, &entry.kind().label(), &cost.unwrap_or_default(), &entry.summary_naming(max_pods, subject)]);
    }
    table
}
