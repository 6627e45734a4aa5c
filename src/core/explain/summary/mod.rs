//! The state of the whole cluster in a few lines, with what needs attention first. `tideline status` and the status
//! page both lead with it.
//!
//! The controller publishes this as JSON for commands of other releases to read. So a field may be added, but not
//! changed.

mod pending;
mod sections;

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Explainer;
use super::words::rounded;
use crate::model::{Name, Time};
use crate::planner::{Report, Spend};
use crate::text::counted;

const MAX_ENTRIES: usize = 8;
/// A message may quote the cloud or a tenant, at any length.
const MAX_TEXT_CHARS: usize = 320;
const MAX_VERDICT_CHARS: usize = 80;

/// What one scan found, at a size that does not depend on the cluster's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    /// This is `None` until the first scan, and the counts mean nothing then.
    pub scanned_at: Option<Timestamp>,
    /// What the pauses in force stop, as in `scale-down is paused`.
    pub paused: Option<String>,
    /// What keeps Tideline itself from working as it should.
    pub health: Section,
    /// The controls that are not over, the malformed entries, the signals that work, and the forecast.
    pub controls: Section,
    /// The groups that cannot grow.
    pub groups: Section,
    /// The pending pods, by cause.
    pub pending: Section,
    pub counts: Counts,
    pub cost: Option<SummaryCost>,
}

/// The first few entries on one subject, with the most severe first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Section {
    /// How many entries there are, including those that are left out.
    pub total: usize,
    /// How many of them need attention.
    pub troubles: usize,
    pub items: Vec<SummaryEntry>,
}

/// One thing that the person on call should know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SummaryEntry {
    pub severity: Severity,
    pub message: String,
    pub fix: Option<String>,
    /// The command that helps or says more. It is safe to paste into a shell.
    pub command: Option<String>,
    /// The full name of the group that the entry is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    /// How many pending pods the entry is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<usize>,
}

/// How much an entry matters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// Nothing needs to be done.
    #[default]
    Note,
    Trouble,
    /// Nothing is scaled while this lasts.
    Halt,
}

/// The numbers of groups, nodes and pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Counts {
    pub groups: usize,
    pub nodes: usize,
    pub ready_nodes: usize,
    pub unready_nodes: usize,
    /// These have registered, and are not ready yet.
    pub starting_nodes: usize,
    /// These are instances that have yet to register, so `nodes` does not count them.
    pub launching_nodes: usize,
    pub leaving_nodes: usize,
    pub unneeded_nodes: usize,
    pub pending_pods: usize,
    /// The pending pods that need a node and get none.
    pub stuck_pods: usize,
}

/// What the managed nodes cost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SummaryCost {
    pub per_hour: f64,
    /// The part that pays for what no pod requests.
    pub unrequested_per_hour: f64,
    /// The number of nodes without a price, which the cost leaves out.
    pub unpriced_nodes: usize,
    /// Where on-demand prices come from: `aws`, `built-in`, `provider` or `overlays`.
    pub prices: String,
}

impl Explainer<'_> {
    pub fn summary(self) -> Summary {
        let pending = self.pending_by_cause();
        let pods = |entries: &mut dyn Iterator<Item = &SummaryEntry>| entries.filter_map(|entry| entry.pods).sum();
        let counts = Counts {
            pending_pods: pods(&mut pending.iter()),
            stuck_pods: pods(&mut pending.iter().filter(|entry| entry.severity > Severity::Note)),
            ..Counts::of(self.report)
        };
        Summary {
            scanned_at: Some(Time::from_seconds(self.report.at.seconds()).timestamp()),
            paused: self.what_is_paused(),
            health: Section::of(self.health()),
            controls: Section::of(self.controls()),
            groups: Section::of(self.groups_that_cannot_grow()),
            pending: Section::of(pending),
            counts,
            cost: self.report.spend.as_ref().map(SummaryCost::of),
        }
    }
}

impl Summary {
    pub fn needs_attention(&self) -> bool {
        [&self.health, &self.controls, &self.groups, &self.pending].iter().any(|section| section.troubles > 0)
    }

    /// The answer to "is all well?", as a sentence that fits one line.
    pub fn verdict(&self) -> String {
        if let Some(halt) = self.health.items.iter().find(|entry| entry.severity == Severity::Halt) {
            // What follows a colon is the detail, such as a server's own words.
            return format!("Nothing is scaled: {}.", halt.message.split(": ").next().unwrap_or_default());
        }
        if self.scanned_at.is_none() {
            return "Tideline is starting, and has not scanned the cluster yet.".into();
        }
        if self.needs_attention() {
            return self.troubles_in_a_line();
        }
        match (&self.paused, self.counts.pending_pods) {
            (Some(paused), _) => format!("All is well, but {paused}."),
            (None, 0) => "All is well.".into(),
            (None, pods) => format!("All is well, with {} pending.", counted(pods, "pod")),
        }
    }

    fn troubles_in_a_line(&self) -> String {
        let part = |count: usize, noun: &str, rest: &str| (count > 0).then(|| counted(count, noun) + rest);
        let parts = [
            part(self.counts.stuck_pods, "stuck pod", ""),
            self.paused.clone(),
            part(self.health.troubles, "health problem", ""),
            part(self.groups.troubles, "group", " in trouble"),
            part(self.controls.troubles, "blocked control", ""),
        ];
        let mut parts = Vec::from_iter(parts.into_iter().flatten());
        let mut ending = ".";
        loop {
            let line = format!("Needs attention: {}{ending}", parts.join(", "));
            if line.len() <= MAX_VERDICT_CHARS || parts.pop().is_none() {
                return line;
            }
            ending = ", and more.";
        }
    }

    /// Leaves out the last entry of the longest section. Returns false if there is none.
    pub fn drop_an_entry(&mut self) -> bool {
        let sections = [&mut self.health, &mut self.controls, &mut self.groups, &mut self.pending];
        sections.into_iter().max_by_key(|section| section.items.len()).and_then(|it| it.items.pop()).is_some()
    }
}

impl Section {
    fn of(entries: Vec<SummaryEntry>) -> Self {
        let mut section = Self::default();
        section.add(entries);
        section
    }

    /// Adds entries in front of those of the same severity.
    pub fn add(&mut self, mut entries: Vec<SummaryEntry>) {
        self.total += entries.len();
        self.troubles += entries.iter().filter(|entry| entry.severity > Severity::Note).count();
        entries.append(&mut self.items);
        entries.sort_by_key(|entry| Reverse(entry.severity));
        entries.truncate(MAX_ENTRIES);
        self.items = entries;
    }
}

impl SummaryEntry {
    pub fn new(severity: Severity, message: impl Into<String>) -> Self {
        Self { severity, message: cut(message.into()), ..Self::default() }
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(cut(fix.into())), ..self }
    }

    /// Takes what follows `tideline` in the command.
    pub fn with_command(self, arguments: impl AsRef<str>) -> Self {
        Self { command: Some(format!("tideline {}", arguments.as_ref())), ..self }
    }
}

impl Counts {
    fn of(report: &Report) -> Self {
        let nodes = report.nodes;
        Self {
            groups: report.groups.len(),
            nodes: nodes.registered() as usize,
            ready_nodes: nodes.ready as usize,
            unready_nodes: nodes.unready as usize,
            starting_nodes: nodes.not_started as usize,
            launching_nodes: nodes.unregistered as usize,
            leaving_nodes: nodes.being_deleted as usize,
            unneeded_nodes: report.scale_down.unneeded.len(),
            ..Self::default()
        }
    }
}

impl SummaryCost {
    fn of(spend: &Spend) -> Self {
        Self {
            per_hour: rounded(spend.by_group.iter().sum()),
            unrequested_per_hour: rounded(spend.unrequested),
            unpriced_nodes: spend.unpriced_instances,
            prices: spend.sources[0].name().into(),
        }
    }
}

fn cut(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(MAX_TEXT_CHARS) {
        text.replace_range(end.., "...");
    }
    text
}
