//! Turns the ledger into the lines of a timeline. Routine steps are left out, and similar events that come close
//! together share a line.

use std::time::Duration;

use serde::Serialize;
use tideline_core::model::Name;
use tideline_core::planner::Notice;
use tideline_core::text::{counted, some_of};

use super::Seconds;
use crate::clock::START;
use crate::ledger::{Entry, Event, Gauges, TerminationCause};

/// Similar events this soon after the first of them share its line.
const BATCH_WINDOW: Duration = Duration::from_secs(2);

/// One line of the timeline, with the counts of nodes and pending pods at that moment.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    pub at_seconds: Seconds,
    pub kind: Topic,
    pub message: String,
    pub nodes: usize,
    pub pending_pods: usize,
}

/// What a line is about, which decides its mark in the text form.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Topic {
    Scenario,
    Cluster,
    ScaleUp,
    ScaleDown,
    #[serde(rename = "trouble")]
    Problem,
}

/// A kind of event of which several can share a line.
#[derive(PartialEq)]
enum Batch {
    Ready,
    Unneeded,
    RemovingEmpty,
    Removed,
    NeverJoined(Name),
    Lost(Name, TerminationCause),
}

/// How an event appears in the timeline.
enum EventText {
    OwnLine(Topic, String),
    /// The event adds this name to the list on a shared line.
    Batched(Batch, String),
}

/// A line whose message is written once all of its events are known.
struct SharedLine {
    line_index: usize,
    batch: Batch,
    names: Vec<String>,
}

pub fn lines(entries: &[Entry]) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    let mut shared_lines: Vec<SharedLine> = Vec::new();
    for entry in entries {
        let at = entry.at - START;
        let Gauges { nodes, pending: pending_pods } = entry.gauges;
        let line = |kind, message| Line { at_seconds: Seconds(at), kind, message, nodes, pending_pods };
        match describe(&entry.event) {
            None => {}
            Some(EventText::OwnLine(topic, message)) => lines.push(line(topic, message)),
            Some(EventText::Batched(batch, name)) => {
                let is_recent = |shared: &&mut SharedLine| at <= lines[shared.line_index].at_seconds.0 + BATCH_WINDOW;
                match shared_lines.iter_mut().rev().take_while(is_recent).find(|shared| shared.batch == batch) {
                    Some(shared) => {
                        shared.names.push(name);
                        lines[shared.line_index].nodes = nodes;
                        lines[shared.line_index].pending_pods = pending_pods;
                    }
                    None => {
                        shared_lines.push(SharedLine { line_index: lines.len(), batch, names: vec![name] });
                        lines.push(line(Topic::Cluster, String::new()));
                    }
                }
            }
        }
    }
    for SharedLine { line_index, batch, mut names } in shared_lines {
        // Shorter names go first, so that `a-2` comes before `a-10`.
        names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        (lines[line_index].kind, lines[line_index].message) = batch.describe(&names);
    }
    lines
}

/// Returns `None` for an event that the timeline leaves out.
fn describe(event: &Event) -> Option<EventText> {
    use EventText::{Batched, OwnLine};
    Some(match event {
        Event::Change(words) => OwnLine(Topic::Scenario, words.clone()),
        Event::Notice(notice) => return describe_notice(notice),
        Event::NodeReady { node, .. } => Batched(Batch::Ready, node.to_string()),
        Event::AllPlaced { longest_wait } => {
            OwnLine(Topic::Cluster, format!("every pod has a node; the longest wait was {}", Seconds(*longest_wait)))
        }
        Event::NoScaleUpInfo { pods, reason } => {
            OwnLine(Topic::Problem, format!("no group can grow for {} ({reason})", listed(pods, "pod")))
        }
        Event::Unneeded(node) => Batched(Batch::Unneeded, node.to_string()),
        Event::Halted(halt) => OwnLine(Topic::Problem, format!("scaling is halted: {halt}")),
        Event::Lost(loss) => Batched(Batch::Lost(loss.node.clone(), loss.cause), loss.pod.to_string()),
    })
}

fn describe_notice(notice: &Notice) -> Option<EventText> {
    let topic = match notice {
        Notice::ScalingUp(_) | Notice::NodeMarked { .. } | Notice::PodEvicted { .. } => return None,
        Notice::RemovalStarted { removal, pods, .. } if pods.is_empty() => {
            return Some(EventText::Batched(Batch::RemovingEmpty, removal.node.to_string()));
        }
        Notice::RemovalStarted { removal, utilization, pods } => {
            let node = &removal.node;
            let percent = utilization.value * 100.0;
            let resource = &utilization.resource;
            let words = format!(
                "draining {node} ({percent:.0}% of {resource} requested), to move {}",
                counted(pods.len(), "pod")
            );
            return Some(EventText::OwnLine(Topic::ScaleDown, words));
        }
        Notice::ScaledUp { resize, pods, purpose, .. } => {
            let purpose =
                if pods.is_empty() { purpose.to_string() } else { format!("for {}", counted(pods.len(), "pod")) };
            let words = format!("raised group {} from {} to {} {purpose}", resize.group, resize.from, resize.to);
            return Some(EventText::OwnLine(Topic::ScaleUp, words));
        }
        Notice::NodeRemoved { removal, .. } => {
            return Some(EventText::Batched(Batch::Removed, removal.node.to_string()));
        }
        Notice::UnregisteredRemoved { group, instance, .. } => {
            return Some(EventText::Batched(Batch::NeverJoined(group.clone()), instance.to_string()));
        }
        Notice::PricesRead { capacity_type, types } => {
            let capacity_type = capacity_type.name();
            let types = counted(*types, "instance type");
            return Some(EventText::OwnLine(
                Topic::Cluster,
                format!("using the scenario's {capacity_type} prices for {types}"),
            ));
        }
        Notice::GroupFound { .. }
        | Notice::CloudReadable
        | Notice::Verdict { .. }
        | Notice::ControlBegan { .. }
        | Notice::ControlEnded { .. } => Topic::Cluster,
        Notice::SignalChanged(signal) if !signal.is_in_trouble() => Topic::Cluster,
        Notice::Recycling { .. }
        | Notice::Consolidating { .. }
        | Notice::ReplacementDropped { .. }
        | Notice::NodeVacated { .. }
        | Notice::SurgeStarted { .. }
        | Notice::PodSurged { .. }
        | Notice::CapacityCancelled { .. }
        | Notice::NodeRestored { .. } => Topic::ScaleDown,
        _ => Topic::Problem,
    };
    Some(EventText::OwnLine(topic, notice.to_string()))
}

impl Batch {
    fn describe(&self, names: &[String]) -> (Topic, String) {
        let nodes = counted(names.len(), "node");
        let list = some_of(names.iter());
        match self {
            Self::Ready => (Topic::Cluster, format!("{nodes} ready: {list}")),
            Self::Unneeded => (Topic::ScaleDown, format!("{nodes} no longer needed: {list}")),
            Self::RemovingEmpty => {
                (Topic::ScaleDown, format!("removing {}: {list}", counted(names.len(), "empty node")))
            }
            Self::Removed => (Topic::ScaleDown, format!("terminated {list}")),
            Self::NeverJoined(group) => (
                Topic::ScaleDown,
                format!("terminated {} of group {group} without a node", counted(names.len(), "instance")),
            ),
            Self::Lost(node, cause) => {
                let cause = match cause {
                    TerminationCause::Termination => "the autoscaler terminated it",
                    TerminationCause::ScaleIn => "its group's size was lowered",
                    TerminationCause::Rebalance => "AWS evened out its group's zones",
                    TerminationCause::Interruption => "AWS took it back",
                };
                (Topic::Problem, format!("{} died with {node}, as {cause}", listed(names, "pod")))
            }
        }
    }
}

/// Names a single item, and counts several.
fn listed(items: &[impl std::fmt::Display], noun: &str) -> String {
    match items {
        [only] => format!("{noun} {only}"),
        _ => counted(items.len(), noun),
    }
}
