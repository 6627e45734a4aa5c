//! `tideline status`: the running controller's summary, on one screen.

use std::fmt::{self, Formatter};
use std::process::ExitCode;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::Serialize;
use tideline_core::explain::{Counts, Section, Summary, SummaryCost, SummaryEntry, age};
use tideline_core::model::Time;
use tideline_core::text::counted;
use tideline_input::flags::Invocation;
use tideline_output::{Printout, wrap};

use super::answer::{Answer, render};
use crate::client::published::summary::{PublishedSummary, SUMMARY_KEY};
use crate::client::published::{Published, now};

/// This leaves a line of a 24-line terminal for the prompt.
const MAX_LINES: usize = 23;
const LABEL_WIDTH: usize = 10;

/// How much of each section is shown, from the most to the least. The first that fits the screen is used.
const DETAILS: [Detail; 7] = [
    Detail { entries: usize::MAX, message_lines: 4, has_fixes: true },
    Detail { entries: 3, message_lines: 3, has_fixes: true },
    Detail { entries: 4, message_lines: 3, has_fixes: false },
    Detail { entries: 4, message_lines: 2, has_fixes: false },
    Detail { entries: 3, message_lines: 2, has_fixes: false },
    Detail { entries: 2, message_lines: 2, has_fixes: false },
    Detail { entries: 1, message_lines: 2, has_fixes: false },
];
const EVERY_DETAIL: Detail = Detail { entries: usize::MAX, message_lines: usize::MAX, has_fixes: true };

#[derive(Clone, Copy)]
struct Detail {
    entries: usize,
    message_lines: usize,
    /// Without this, an entry shows its fix only if it has no command, and on one line.
    has_fixes: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    verdict: String,
    needs_attention: bool,
    /// Why the rest is out of date, if no Tideline is keeping it up to date.
    not_running: Option<String>,
    namespace: String,
    leader: Option<Leader>,
    /// The version of the Tideline that wrote the summary.
    release: String,
    written_at: Timestamp,
    #[serde(flatten)]
    summary: Summary,
    #[serde(skip)]
    has_election: bool,
    #[serde(skip)]
    now: Time,
    #[serde(skip)]
    shows_all: bool,
}

#[derive(Serialize)]
struct Leader {
    identity: String,
    since: Option<Timestamp>,
}

/// Reads the summary, and exits with 1 if no Tideline is keeping it up to date.
pub fn status(invocation: &Invocation) -> Result<Printout> {
    let (status, notes) = super::live::block_on(read(invocation))?;
    let exit_code = if status.not_running.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
    Ok(Printout { exit_code, ..render(&status, notes, invocation.output)? })
}

async fn read(invocation: &Invocation) -> Result<(Status, Vec<String>)> {
    let published = Published::find(invocation).await?;
    let mut notes = [&invocation.warnings[..], &published.notes].concat();
    let mut not_running = published.absence();
    let leader = published.leader().await;
    let Some(text) = published.text(SUMMARY_KEY).filter(|_| published.last_writer().is_some()) else {
        let holder = leader.ok().flatten().map(|leader| format!("{} holds the Lease, but ", leader.identity));
        notes.insert(0, holder.unwrap_or_default() + &not_running.unwrap_or_default());
        bail!(notes.join("; "));
    };
    let PublishedSummary { header, summary } = PublishedSummary::decode(text)?;
    if header.lease.is_some() && matches!(leader, Ok(None)) {
        not_running.get_or_insert_with(|| "Tideline has given up or lost the Lease; check its pods and log".into());
    }
    let leader = match leader {
        Ok(leader) => leader.map(|it| Leader { identity: it.identity, since: it.since.map(Time::timestamp) }),
        Err(error) => {
            notes.push(format!("the leader is taken from the status, as {error:#}"));
            header.identity.clone().filter(|_| not_running.is_none()).map(|identity| Leader { identity, since: None })
        }
    };
    if let Some(Leader { identity, .. }) = leader.as_ref().filter(|it| Some(&it.identity) != header.identity.as_ref()) {
        notes.push(format!("{identity} has taken the Lease, and has not written its own status yet"));
    }
    let status = Status {
        verdict: if not_running.is_some() { "Tideline is not running.".into() } else { summary.verdict() },
        needs_attention: not_running.is_some() || summary.needs_attention(),
        not_running,
        namespace: published.namespace,
        leader,
        release: header.release,
        written_at: header.written_at,
        summary,
        has_election: header.lease.is_some(),
        now: now(),
        shows_all: invocation.shows_all(),
    };
    Ok((status, notes))
}

impl Answer for Status {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut screen = self.screen(EVERY_DETAIL);
        for detail in DETAILS {
            if !self.shows_all && screen.0.len() > MAX_LINES {
                screen = self.screen(detail);
            }
        }
        screen.0.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

impl Status {
    fn screen(&self, detail: Detail) -> Screen {
        let summary = &self.summary;
        let mut screen = Screen(wrap::paragraph(&self.verdict).lines().map(String::from).collect());
        screen.0.push(String::new());
        screen.add("Leader", &self.describe_leader());
        match &self.not_running {
            Some(why) => screen.add("Health", &format!("{why}. What follows is its last status.")),
            None if summary.scanned_at.is_none() => screen.section("Health", "starting", &summary.health, detail),
            None => screen.section("Health", "ok", &summary.health, detail),
        }
        if summary.scanned_at.is_none() {
            return screen;
        }
        let groups = format!("{}, none in trouble", summary.counts.groups);
        screen.section("Controls", "no pause or drain", &summary.controls, detail);
        screen.section("Groups", &groups, &summary.groups, detail);
        screen.section("Pending", "no pods", &summary.pending, detail);
        screen.add("Nodes", &describe_nodes(summary.counts));
        if let Some(cost) = &summary.cost {
            screen.add("Cost", &describe_cost(cost));
        }
        screen
    }

    fn describe_leader(&self) -> String {
        let ago = |time: Timestamp| age(self.now - Time::from(time));
        let who = match &self.leader {
            Some(Leader { identity, since }) => {
                // The suffix only tells one process in a pod from the next.
                let pod = identity.rsplit_once('_').map_or(&**identity, |(pod, _)| pod);
                since.map_or(pod.into(), |since| format!("{pod}, for {}", ago(since)))
            }
            None if self.has_election => "nobody holds the Lease".into(),
            None => "no election".into(),
        };
        let scan = self.summary.scanned_at.map_or("no scan yet".into(), |at| format!("last scan {} ago", ago(at)));
        format!("{who}; version {}; {scan}", self.release)
    }
}

/// The lines of the output so far.
struct Screen(Vec<String>);

impl Screen {
    fn add(&mut self, label: &str, text: &str) {
        self.0.extend(wrap::hanging(&format!("{label:LABEL_WIDTH$}"), text).lines().map(String::from));
    }

    /// Adds wrapped text, which ends in dots if it has more lines than this.
    fn add_at_most(&mut self, max_lines: usize, text: &str) {
        self.0.extend(text.lines().take(max_lines).map(String::from));
        if let Some(last) = self.0.last_mut().filter(|_| text.lines().count() > max_lines) {
            *last = last.chars().take(wrap::width() - "...".len()).collect::<String>() + "...";
        }
    }

    fn section(&mut self, label: &str, if_empty: &str, section: &Section, detail: Detail) {
        if section.total == 0 {
            return self.add(label, if_empty);
        }
        let shown = &section.items[..section.items.len().min(detail.entries)];
        for (index, entry) in shown.iter().enumerate() {
            self.entry(if index == 0 { label } else { "" }, entry, detail);
        }
        if section.total > shown.len() {
            let hint = if section.items.len() > shown.len() { "; see `tideline status --all`" } else { "" };
            self.add(
                if shown.is_empty() { label } else { "" },
                &format!("and {} more{hint}", section.total - shown.len()),
            );
        }
    }

    fn entry(&mut self, label: &str, entry: &SummaryEntry, detail: Detail) {
        self.add_at_most(detail.message_lines, &wrap::hanging(&format!("{label:LABEL_WIDTH$}"), &entry.message));
        let advice = |word: &str, text: &str| wrap::hanging(&format!("{:LABEL_WIDTH$}  {word}: ", ""), text);
        if let Some(fix) = entry.fix.as_ref().filter(|_| detail.has_fixes || entry.command.is_none()) {
            self.add_at_most(if detail.has_fixes { usize::MAX } else { 1 }, &advice("Fix", fix));
        }
        if let Some(command) = &entry.command {
            // The backticks keep the command on one line.
            self.0.push(advice("Run", &format!("`{command}`")).replace('`', ""));
        }
    }
}

fn describe_nodes(counts: Counts) -> String {
    let others = [
        (counts.unready_nodes, "not ready"),
        (counts.starting_nodes + counts.launching_nodes, "starting"),
        (counts.leaving_nodes, "being removed"),
        (counts.unneeded_nodes, "unneeded"),
    ];
    let others = others.iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!(", {count} {state}"));
    format!("{} ready{}", counts.ready_nodes, String::from_iter(others))
}

fn describe_cost(cost: &SummaryCost) -> String {
    if cost.per_hour == 0.0 && cost.unpriced_nodes > 0 {
        return "not known, as no node has a price; an overlay can give each group one".into();
    }
    let mut text = format!("${:.2} an hour, ${:.2} of it unrequested", cost.per_hour, cost.unrequested_per_hour);
    if cost.prices == "built-in" {
        text += ", at built-in prices";
    }
    if cost.unpriced_nodes > 0 {
        text += &format!("; {} without a price", counted(cost.unpriced_nodes, "node"));
    }
    text
}
