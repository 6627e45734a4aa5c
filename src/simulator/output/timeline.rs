//! The ledger as lines for a reader: routine steps left out, and like events that come together told once.

use std::time::Duration;

use serde::Serialize;
use tideline_core::model::Name;
use tideline_core::planner::Notice;
use tideline_core::text::{counted, some_of};

use super::Seconds;
use crate::START;
use crate::ledger::{Entry, Event, Killer};

/// Like events this soon after the first of them share its line.
const TOGETHER: Duration = Duration::from_secs(2);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    pub at_seconds: Seconds,
    pub kind: Topic,
    pub message: String,
    pub nodes: usize,
    pub pending_pods: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Topic {
    Scenario,
    Cluster,
    ScaleUp,
    ScaleDown,
    Trouble,
}

/// What several events can be told as at once.
#[derive(PartialEq)]
enum Batch {
    Ready,
    Unneeded,
    RemovingEmpty,
    Removed,
    NeverJoined(Name),
    Lost(Name, Killer),
}

enum Telling {
    Alone(Topic, String),
    Among(Batch, String),
}

pub fn lines(entries: &[Entry]) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    let mut batches: Vec<(usize, Batch, Vec<String>)> = Vec::new();
    for entry in entries {
        let (at, nodes, pending_pods) = (entry.at - START, entry.gauges.nodes, entry.gauges.pending);
        let line = |kind, message| Line { at_seconds: Seconds(at), kind, message, nodes, pending_pods };
        match tell(&entry.event) {
            None => {}
            Some(Telling::Alone(topic, message)) => lines.push(line(topic, message)),
            Some(Telling::Among(batch, name)) => {
                let recent =
                    batches.iter_mut().rev().take_while(|(first, ..)| at <= lines[*first].at_seconds.0 + TOGETHER);
                match recent.into_iter().find(|(_, open, _)| *open == batch) {
                    Some((first, _, names)) => {
                        names.push(name);
                        (lines[*first].nodes, lines[*first].pending_pods) = (nodes, pending_pods);
                    }
                    None => {
                        batches.push((lines.len(), batch, vec![name]));
                        lines.push(line(Topic::Cluster, String::new()));
                    }
                }
            }
        }
    }
    for (first, batch, mut names) in batches {
        names.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        (lines[first].kind, lines[first].message) = batch.tell(&names);
    }
    lines
}

fn tell(event: &Event) -> Option<Telling> {
    use Telling::{Alone, Among};
    Some(match event {
        Event::Change(words) => Alone(Topic::Scenario, words.clone()),
        Event::Notice(notice) => return tell_notice(notice),
        Event::NodeReady { node, .. } => Among(Batch::Ready, node.to_string()),
        Event::AllPlaced { longest_wait } => {
            Alone(Topic::Cluster, format!("every pod has a node; the longest wait was {}", Seconds(*longest_wait)))
        }
        Event::NoScaleUpInfo { pods, reason } => {
            Alone(Topic::Trouble, format!("no group can grow for {} ({reason})", listed(pods, "pod")))
        }
        Event::Unneeded(node) => Among(Batch::Unneeded, node.to_string()),
        Event::Halted(halt) => Alone(Topic::Trouble, format!("scaling is halted: {halt}")),
        Event::Lost(loss) => Among(Batch::Lost(loss.node.clone(), loss.killer), loss.pod.to_string()),
    })
}

fn tell_notice(notice: &Notice) -> Option<Telling> {
    let topic = match notice {
        Notice::ScalingUp(_) | Notice::NodeMarked { .. } | Notice::PodEvicted { .. } => return None,
        Notice::RemovalStarted { removal, pods, .. } if pods.is_empty() => {
            return Some(Telling::Among(Batch::RemovingEmpty, removal.node.to_string()));
        }
        Notice::RemovalStarted { removal, utilization, pods } => {
            let (node, percent, resource) = (&removal.node, utilization.value * 100.0, &utilization.resource);
            let words = format!(
                "draining {node} ({percent:.0}% of {resource} requested), to move {}",
                counted(pods.len(), "pod")
            );
            return Some(Telling::Alone(Topic::ScaleDown, words));
        }
        Notice::ScaledUp { resize, pods, purpose, .. } => {
            let purpose =
                if pods.is_empty() { purpose.to_string() } else { format!("for {}", counted(pods.len(), "pod")) };
            let words = format!("raised group {} from {} to {} {purpose}", resize.group, resize.from, resize.to);
            return Some(Telling::Alone(Topic::ScaleUp, words));
        }
        Notice::NodeRemoved { removal, .. } => return Some(Telling::Among(Batch::Removed, removal.node.to_string())),
        Notice::UnregisteredRemoved { group, instance, .. } => {
            return Some(Telling::Among(Batch::NeverJoined(group.clone()), instance.to_string()));
        }
        Notice::PricesRead { capacity_type, types } => {
            let (market, types) = (capacity_type.name(), counted(*types, "instance type"));
            return Some(Telling::Alone(Topic::Cluster, format!("using the scenario's {market} prices for {types}")));
        }
        Notice::GroupFound { .. } | Notice::CloudReadable | Notice::Verdict { .. } => Topic::Cluster,
        Notice::Recycling { .. }
        | Notice::Consolidating { .. }
        | Notice::ReplacementDropped { .. }
        | Notice::NodeVacated { .. }
        | Notice::CapacityCancelled { .. }
        | Notice::NodeRestored { .. } => Topic::ScaleDown,
        _ => Topic::Trouble,
    };
    Some(Telling::Alone(topic, notice.to_string()))
}

impl Batch {
    fn tell(&self, names: &[String]) -> (Topic, String) {
        let (nodes, list) = (counted(names.len(), "node"), some_of(names.iter()));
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
            Self::Lost(node, killer) => {
                let cause = match killer {
                    Killer::Termination => "the autoscaler terminated it",
                    Killer::ScaleIn => "its group's size was lowered",
                    Killer::Rebalance => "AWS evened out its group's zones",
                    Killer::Interruption => "AWS took it back",
                };
                (Topic::Trouble, format!("{} died with {node}, as {cause}", listed(names, "pod")))
            }
        }
    }
}

/// One by its name, and several by their number.
fn listed(items: &[impl std::fmt::Display], noun: &str) -> String {
    match items {
        [only] => format!("{noun} {only}"),
        _ => counted(items.len(), noun),
    }
}
