//! Says where a node stands in the exit order, and whether moving its pods is worth their evictions.

use std::time::Duration;

use serde::Serialize;

use super::words::span;
use super::{Explainer, rounded};
use crate::model::Node;
use crate::planner::{Appraisal, ExitPlace};
use crate::text::counted;

/// A node's place in the exit order.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExitExplanation {
    pub position: usize,
    pub pool_size: usize,
    pub efficiency: f64,
    pub taints: u8,
    pub message: String,
}

/// The best move for a node, weighed against its evictions.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MoveExplanation {
    pub worthwhile: bool,
    #[serde(flatten)]
    pub appraisal: Appraisal,
    pub message: String,
}

impl Explainer<'_> {
    /// Returns `None` if the node has no place in the exit order, or there is no such order.
    pub(super) fn explain_exit_place(self, node: &Node) -> Option<ExitExplanation> {
        let ExitPlace { position, pool_size, efficiency, taints, ref kept_by } =
            *self.report.scale_down.exit_order.get(&node.name)?;
        let place = format!("It is number {position} of {pool_size} in the exit order");
        let usage = format!("its pods request {:.0}% of what its price could buy", efficiency * 100.0);
        let message = match (kept_by, taints) {
            (Some(reason), _) => format!("{place}, behind all that can go, as {reason}."),
            (None, 0) => format!("{place}: {usage}. New pods are steered towards it."),
            (None, _) => {
                let taints = counted(taints.into(), "soft taint");
                format!("{place}: {usage}. New pods are steered away from it, by {taints}, so that it can empty.")
            }
        };
        Some(ExitExplanation { position, pool_size, efficiency: rounded(efficiency), taints, message })
    }

    /// Returns `None` unless the scan was asked about this node, evictions have a price, and its pods could move.
    pub(super) fn explain_best_move(self, node: &Node) -> Option<MoveExplanation> {
        let examined = self.report.scale_down.examined.as_ref().filter(|examined| examined.node == node.name)?;
        let appraisal = examined.best_move.clone()?;
        let Appraisal { nodes, ref replacement_group, saving_per_hour, hours, evictions, eviction_cost, lost_work } =
            appraisal;
        let whose = if nodes > 1 {
            format!("its pods and those of {}", counted(nodes - 1, "other node"))
        } else {
            "its pods".into()
        };
        let destination = match replacement_group {
            Some(group) => format!("a cheaper replacement from group {}", self.report.group_names.short(group)),
            None => "other nodes".into(),
        };
        let verdict = if appraisal.is_worthwhile() { "is worth it" } else { "is not worth it" };
        let lasts = span(Duration::from_mins((hours * 60.0).round() as u64));
        let lost = if lost_work > 0.0 {
            format!(", of which ${lost_work:.2} is work that jobs would lose")
        } else {
            String::new()
        };
        let message = format!(
            "Moving {whose} to {destination} {verdict}: that saves ${saving_per_hour:.3}/h for an expected {lasts}, \
             or ${:.2}, and --eviction-price puts {} at ${eviction_cost:.2}{lost}.",
            appraisal.expected_saving(),
            counted(evictions, "eviction"),
        );
        Some(MoveExplanation {
            worthwhile: appraisal.is_worthwhile(),
            appraisal: with_rounded_figures(appraisal),
            message,
        })
    }
}

fn with_rounded_figures(appraisal: Appraisal) -> Appraisal {
    Appraisal {
        saving_per_hour: rounded(appraisal.saving_per_hour),
        hours: rounded(appraisal.hours),
        eviction_cost: rounded(appraisal.eviction_cost),
        lost_work: rounded(appraisal.lost_work),
        ..appraisal
    }
}
