//! `tideline explain`: finding the pod or the node, and the tables.

use std::fmt::{self, Formatter};

use anyhow::{Context, Result, bail};
use tideline_core::decode::decode;
use tideline_core::explain::{NodeExplanation, PodExplanation};
use tideline_core::model::{Key, Kind};
use tideline_core::text::{nearest, printable, some_of};
use tideline_input::capture::{Capture, Review};

use super::Answer;
use crate::output::table::Table;

/// Without a namespace `asked` for, it is looked for in the `usual` one and then in all.
pub fn find_pod(capture: &Capture, name: &str, asked: Option<&str>, usual: &str) -> Result<Key> {
    let pods = || capture.all(Kind::Pod).map(|(key, _)| key);
    let namesakes = Vec::from_iter(pods().filter(|key| key.name == name));
    let found = namesakes.iter().find(|key| key.namespace == asked.unwrap_or(usual));
    match (found, &namesakes[..], asked) {
        (Some(key), ..) | (None, [key], None) => Ok((*key).clone()),
        (None, [], _) => {
            let meant = pods().find(|key| key.name.starts_with(name)).map(|key| key.name.as_str());
            let meant = meant.or_else(|| nearest(name, pods().map(|key| key.name.as_str())));
            bail!("there is no unfinished pod named {name:?}{}", did_you_mean(meant))
        }
        _ => {
            let namespaces = some_of(namesakes.iter().map(|key| &key.namespace));
            bail!("pod {name:?} is not in namespace {}, but in {namespaces}; choose with -n", asked.unwrap_or(usual))
        }
    }
}

fn did_you_mean(name: Option<&str>) -> String {
    name.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
}

pub fn pod(review: &Review, capture: &Capture, key: &Key) -> Result<PodExplanation> {
    let uid = decode(Kind::Pod, capture.object(Kind::Pod, key).to_string().as_bytes())?.uid;
    let pod = review.cluster.pod(uid).with_context(|| format!("pod {key} has finished, or cannot be decoded"))?;
    Ok(review.explainer().explain_pod(pod))
}

pub fn node(review: &Review, name: &str) -> Result<NodeExplanation> {
    let inquiry = review.planner.inquire(&review.cluster, review.report.at);
    review.cluster.node_id(name).and_then(|id| review.explainer().explain_node(&inquiry, id)).with_context(|| {
        let names = || review.cluster.nodes().map(|(_, node)| node.name.as_str());
        let meant = names().find(|known| known.starts_with(name)).or_else(|| nearest(name, names()));
        format!("there is no node named {name:?}{}", did_you_mean(meant))
    })
}

impl Answer for PodExplanation {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", printable(&format!("Pod {}: {}.", self.pod, self.summary)))?;
        let own = self.obstacles.iter().map(|obstacle| ("(any)", Some(obstacle)));
        let by_group = self.groups.iter().flat_map(|verdict| {
            let none = (verdict.obstacles.is_empty() && self.obstacles.is_empty()).then_some(None);
            verdict.obstacles.iter().map(Some).chain(none).map(|obstacle| (verdict.group.as_str(), obstacle))
        });
        let (mut table, mut previous) = (Table::new(["GROUP", "CAUSE", "IN THE WAY"]), None);
        for (group, obstacle) in own.chain(by_group) {
            let group = if previous.replace(group) == Some(group) { "" } else { group };
            match obstacle {
                None => table.row([&group, &"-", &"nothing"]),
                Some(obstacle) => {
                    table.row([&group, &obstacle.cause, &obstacle.message]);
                    table.row([&"", &"", &format!("Fix: {}", obstacle.fix)]);
                }
            }
        }
        if previous.is_some() { write!(f, "\n{table}") } else { Ok(()) }
    }
}

impl Answer for NodeExplanation {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let group = self.group.as_ref().map(|group| format!(" of group {group}")).unwrap_or_default();
        let heading =
            format!("Node {}{group}, {:.0}% requested: {}.", self.node, self.utilization * 100.0, self.summary);
        writeln!(f, "{}", printable(&heading))?;
        let mut table = Table::new(["KIND", "WHAT KEEPS IT"]);
        for reason in &self.reasons {
            table.row([&reason.kind, &reason.message]);
            table.row([&"", &format!("Fix: {}", reason.fix)]);
        }
        if self.reasons.is_empty() { Ok(()) } else { write!(f, "\n{table}") }
    }
}
