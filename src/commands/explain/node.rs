//! `tideline explain node/NAME`.

use std::fmt::{self, Formatter};

use anyhow::{Context, Result};
use tideline_core::explain::NodeExplanation;
use tideline_input::capture::Review;
use tideline_output::table::Table;
use tideline_output::wrap::{hanging, paragraph};

use super::lookup::did_you_mean;
use super::{Explanation, layout};

/// The most reasons that the short text gives with their fixes.
const MAX_REASONS: usize = 3;

/// Explains why a node stays, or when it goes.
pub fn node(review: &Review, name: &str) -> Result<NodeExplanation> {
    let inquiry = review.planner.inquire(&review.cluster, review.report.at);
    review.cluster.node_id(name).and_then(|id| review.explainer().explain_node(&inquiry, id)).with_context(|| {
        let names = review.cluster.nodes().map(|(_, node)| node.name.as_str());
        format!("there is no node named {name:?}{}", did_you_mean(name, names))
    })
}

impl Explanation for NodeExplanation {
    fn write_text(&self, f: &mut Formatter<'_>, shows_all: bool) -> fmt::Result {
        layout::verdict(f, &self.verdict)?;
        let left_out = if shows_all { write_every_reason(f, self).map(|()| false) } else { write_folded(f, self) }?;

        let percent = self.utilization * 100.0;
        let facts = match &self.group_short_name {
            Some(group) => format!("It is in group {group}, and {percent:.0}% requested."),
            None => format!("It is {percent:.0}% requested."),
        };
        layout::section(f, &facts)?;
        let exit_order = self.exit_order.as_ref().map(|place| &place.message);
        for message in exit_order.into_iter().chain(self.best_move.as_ref().map(|best_move| &best_move.message)) {
            writeln!(f, "{}", paragraph(message))?;
        }
        if left_out { writeln!(f, "Add --all for every reason and fix.") } else { Ok(()) }
    }
}

/// Returns whether anything has been left out.
fn write_folded(f: &mut Formatter<'_>, node: &NodeExplanation) -> Result<bool, fmt::Error> {
    let folded = node.folded_reasons();
    let (shown, rest) = folded.split_at(folded.len().min(MAX_REASONS));
    if !shown.is_empty() {
        writeln!(f)?;
    }
    for alike in shown {
        layout::item(f, &alike.message(), &alike.first.fix)?;
    }
    if !rest.is_empty() {
        let briefs = Vec::from_iter(rest.iter().take(MAX_REASONS).map(|alike| alike.first.brief.as_str()));
        let more = if rest.len() > briefs.len() { "; and more" } else { "" };
        writeln!(f, "{}", hanging("- ", &format!("also: {}{more}", briefs.join("; "))))?;
    }
    Ok(shown.len() < node.reasons.len())
}

fn write_every_reason(f: &mut Formatter<'_>, node: &NodeExplanation) -> fmt::Result {
    let mut table = Table::new(["KIND", "WHAT KEEPS IT"]);
    for reason in &node.reasons {
        table.row([&reason.kind, &reason.message]);
        table.row([&"", &format!("Fix: {}", reason.fix)]);
    }
    if node.reasons.is_empty() { Ok(()) } else { write!(f, "\n{table}") }
}
