//! `tideline explain pod/NAME`.

use std::fmt::{self, Formatter};

use anyhow::{Context, Result};
use tideline_core::decode::decode;
use tideline_core::explain::{Obstacle, PodExplanation};
use tideline_core::model::Kind;
use tideline_core::text::counted;
use tideline_input::capture::{Capture, Review};
use tideline_output::table::Table;

use super::{Explanation, Wanted, layout};

/// The most lines that the groups other than the nearest get.
const MAX_FOLDED_LINES: usize = 5;

/// Explains why a pod is pending, or where it runs.
pub fn pod(review: &Review, capture: &Capture, wanted: Wanted) -> Result<PodExplanation> {
    let keys = Vec::from_iter(capture.all(Kind::Pod).map(|(key, _)| key));
    let key = wanted.find(keys.into_iter(), "pod", "unfinished pod")?;
    let uid = decode(Kind::Pod, capture.object(Kind::Pod, key).to_string().as_bytes())?.uid;
    let pod = review.cluster.pod(uid).with_context(|| format!("pod {key} has finished, or cannot be decoded"))?;
    Ok(review.explainer().explain_pod(pod))
}

impl Explanation for PodExplanation {
    fn write_text(&self, f: &mut Formatter<'_>, shows_all: bool) -> fmt::Result {
        layout::verdict(f, &self.verdict)?;
        if shows_all {
            return write_every_obstacle(f, self);
        }
        write_nearest_fix(f, self)?;
        write_other_groups(f, self)?;
        let is_left_out = |name: &String| self.nearest.as_ref() != Some(name);
        if self.groups.iter().any(|group| !group.obstacles.is_empty() && is_left_out(&group.group)) {
            layout::more_with_all(f, "every group's obstacles and fixes")?;
        }
        Ok(())
    }
}

/// Writes all that must change for the pod to get a node: what holds in any group, and what holds in the nearest.
pub(super) fn write_nearest_fix(f: &mut Formatter<'_>, pod: &PodExplanation) -> fmt::Result {
    let list = |f: &mut Formatter<'_>, heading: &str, obstacles: &[Obstacle]| {
        layout::section(f, heading)?;
        obstacles.iter().try_for_each(|obstacle| layout::item(f, &obstacle.message, &obstacle.fix))
    };
    if pod.state.gets_no_node() && !pod.obstacles.is_empty() {
        list(f, "Whatever the group:", &pod.obstacles)?;
    }
    match pod.nearest_group() {
        Some(group) if group.obstacles.is_empty() => {
            layout::section(f, &format!("Nothing else is known to be in the way of group {}.", group.short_name))
        }
        Some(group) => list(f, &format!("In the nearest group, {}:", group.short_name), &group.obstacles),
        None => Ok(()),
    }?;
    if pod.has_untested_rules {
        layout::section(
            f,
            "The pod's affinity or topology spread is tested only after that, and may need another zone.",
        )?;
    }
    Ok(())
}

/// Writes a line for each set of groups that fail alike, unless the pod has a group that nothing holds back.
pub(super) fn write_other_groups(f: &mut Formatter<'_>, pod: &PodExplanation) -> fmt::Result {
    if pod.others.is_empty() || pod.nearest_group().is_some_and(|group| group.obstacles.is_empty()) {
        return Ok(());
    }
    let shown = if pod.others.len() > MAX_FOLDED_LINES { MAX_FOLDED_LINES - 1 } else { pod.others.len() };
    let (shown, rest) = pod.others.split_at(shown);
    let headings = ["OTHER GROUPS", "MAIN OBSTACLE"];
    let taken = layout::column_of(shown.iter().map(|alike| alike.obstacle.as_str()).chain([headings[1]]));
    let mut table = Table::new(headings);
    for alike in shown {
        table.row([&layout::names(&alike.groups, taken, false), &alike.obstacle]);
    }
    if !rest.is_empty() {
        let count = rest.iter().map(|alike| alike.groups.len()).sum();
        table.row([&counted(count, "more group"), &"harder ones"]);
    }
    write!(f, "\n{table}")
}

/// Writes every group's obstacles, the nearest group first.
pub(super) fn write_every_obstacle(f: &mut Formatter<'_>, pod: &PodExplanation) -> fmt::Result {
    if pod.obstacles.is_empty() && pod.groups.is_empty() {
        return Ok(());
    }
    let mut table = Table::new(["GROUP", "CAUSE", "IN THE WAY"]);
    add_obstacles(&mut table, "(any)", &pod.obstacles);
    for verdict in pod.groups_nearest_first() {
        if verdict.obstacles.is_empty() {
            table.row([&verdict.short_name, &"-", if pod.obstacles.is_empty() { &"nothing" } else { &"nothing else" }]);
        }
        add_obstacles(&mut table, &verdict.short_name, &verdict.obstacles);
    }
    write!(f, "\n{table}")
}

/// Adds two rows for each obstacle. Only the first row names the group.
fn add_obstacles(table: &mut Table, group: &str, obstacles: &[Obstacle]) {
    for (index, obstacle) in obstacles.iter().enumerate() {
        let group = if index == 0 { group } else { "" };
        table.row([&group, &obstacle.cause, &obstacle.message]);
        table.row([&"", &"", &format!("Fix: {}", obstacle.fix)]);
    }
}
