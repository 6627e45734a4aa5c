//! `tideline explain`: finds the pod or the node, and shows its explanation as a table.

use std::fmt::{self, Formatter};

use anyhow::{Context, Result, bail};
use tideline_core::decode::decode;
use tideline_core::explain::{NodeExplanation, Obstacle, PodExplanation};
use tideline_core::model::{Key, Kind};
use tideline_core::text::{nearest, printable, some_of};
use tideline_input::capture::{Capture, Review};

use super::answer::Answer;
use crate::output::table::Table;

/// Finds a pod by name. If no namespace is given, it looks in the default one, and then in all.
pub fn find_pod(capture: &Capture, name: &str, namespace: Option<&str>, default_namespace: &str) -> Result<Key> {
    let pods = || capture.all(Kind::Pod).map(|(key, _)| key);
    let same_name = Vec::from_iter(pods().filter(|key| key.name == name));
    let expected_namespace = namespace.unwrap_or(default_namespace);
    if let Some(key) = same_name.iter().find(|key| key.namespace == expected_namespace) {
        return Ok((*key).clone());
    }
    match same_name[..] {
        [only] if namespace.is_none() => Ok(only.clone()),
        [] => {
            let meant = pods().find(|key| key.name.starts_with(name)).map(|key| key.name.as_str());
            let meant = meant.or_else(|| nearest(name, pods().map(|key| key.name.as_str())));
            bail!("there is no unfinished pod named {name:?}{}", did_you_mean(meant))
        }
        _ => {
            let namespaces = some_of(same_name.iter().map(|key| &key.namespace));
            bail!("pod {name:?} is not in namespace {expected_namespace}, but in {namespaces}; choose with -n")
        }
    }
}

fn did_you_mean(name: Option<&str>) -> String {
    name.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
}

/// Explains why a pod is pending, or where it runs.
pub fn pod(review: &Review, capture: &Capture, key: &Key) -> Result<PodExplanation> {
    let uid = decode(Kind::Pod, capture.object(Kind::Pod, key).to_string().as_bytes())?.uid;
    let pod = review.cluster.pod(uid).with_context(|| format!("pod {key} has finished, or cannot be decoded"))?;
    Ok(review.explainer().explain_pod(pod))
}

/// Explains why a node stays, or when it goes.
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
        if self.obstacles.is_empty() && self.groups.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(["GROUP", "CAUSE", "IN THE WAY"]);
        add_obstacles(&mut table, "(any)", &self.obstacles);
        for verdict in &self.groups {
            if verdict.obstacles.is_empty() && self.obstacles.is_empty() {
                table.row([&verdict.group, &"-", &"nothing"]);
            }
            add_obstacles(&mut table, &verdict.group, &verdict.obstacles);
        }
        write!(f, "\n{table}")
    }
}

/// Adds two rows for each obstacle. Only the first row names the group.
fn add_obstacles(table: &mut Table, group: &str, obstacles: &[Obstacle]) {
    for (index, obstacle) in obstacles.iter().enumerate() {
        let group = if index == 0 { group } else { "" };
        table.row([&group, &obstacle.cause, &obstacle.message]);
        table.row([&"", &"", &format!("Fix: {}", obstacle.fix)]);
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
