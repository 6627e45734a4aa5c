//! What a dry scan would add and remove, and what that does to the cost.

use serde::Serialize;

use super::{rounded, span};
use crate::model::{Name, Time};
use crate::planner::{PlannedRemoval, Raise, Report, UnremovableReason};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// Why nothing is scaled.
    pub halted: Option<String>,
    pub add: Vec<Addition>,
    pub remove: Vec<Removal>,
    pub blocked: Vec<Blocked>,
    pub cost_per_hour: Cost,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Addition {
    pub group: Name,
    pub nodes: usize,
    pub from: u32,
    pub to: u32,
    pub purpose: String,
    pub pods: Vec<String>,
    /// `None` if they would be ordered now.
    pub waits_for: Option<String>,
    pub cost_per_hour: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Removal {
    pub node: Name,
    pub group: Name,
    pub reason: &'static str,
    pub evictions: usize,
    /// `None` if it would begin now.
    pub waits_for: Option<String>,
    /// What its going saves, which is nothing while its replacement is not among the additions.
    pub cost_per_hour: Option<f64>,
}

#[derive(Serialize)]
pub struct Blocked {
    pub pods: Vec<String>,
    pub reason: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cost {
    pub before: f64,
    /// Once all that is listed has happened.
    pub after: f64,
    pub prices: String,
    /// Left out of both.
    pub unpriced_nodes: usize,
}

impl Plan {
    pub fn of(report: &Report) -> Self {
        let spend = report.spend.clone().unwrap_or_default();
        let (dry_run, now) = (&report.dry_run, report.at);
        let later = dry_run.later_raises.iter().map(|(raise, keep)| Addition::of(raise, Some(waiting(keep, now))));
        let add = Vec::from_iter(dry_run.raises.iter().map(|raise| Addition::of(raise, None)).chain(later));
        let removals = dry_run.removals.iter().chain(&dry_run.later_removals);
        let mut remove = Vec::from_iter(removals.map(|removal| Removal::of(removal, now)));
        remove.sort_by(|one, other| one.node.cmp(&other.node));
        let blocked = report.unhelped.iter().map(|unhelped| Blocked {
            pods: unhelped.pods.iter().map(|pod| pod.key.to_string()).collect(),
            reason: unhelped.to_string(),
        });
        let before: f64 = spend.by_group.iter().sum();
        let added: f64 = add.iter().filter_map(|it| it.cost_per_hour).sum();
        let removed: f64 = remove.iter().filter_map(|it| it.cost_per_hour).sum();
        let unpriced = add.iter().filter(|it| it.cost_per_hour.is_none()).map(|it| it.nodes);
        let cost_per_hour = Cost {
            before: rounded(before),
            after: rounded(before + added - removed),
            prices: spend.sources[0].to_string(),
            unpriced_nodes: spend.unpriced_instances + unpriced.sum::<usize>(),
        };
        Self {
            halted: report.halt.map(|halt| halt.to_string()),
            add,
            remove,
            blocked: blocked.collect(),
            cost_per_hour,
        }
    }
}

impl Addition {
    fn of(Raise { group, from, to, nodes, pods, purpose, cost_per_hour }: &Raise, waits_for: Option<String>) -> Self {
        let purpose = purpose.or_for(pods);
        let (pods, cost_per_hour) = (pods.iter().map(|pod| pod.key.to_string()).collect(), cost_per_hour.map(rounded));
        Self { group: group.clone(), nodes: *nodes, from: *from, to: *to, purpose, pods, waits_for, cost_per_hour }
    }
}

impl Removal {
    fn of(removal: &PlannedRemoval, now: Time) -> Self {
        Self {
            node: removal.node.clone(),
            group: removal.group.clone(),
            reason: removal.reason.name(),
            evictions: removal.evictions,
            waits_for: removal.waits_for.as_ref().map(|keep| waiting(keep, now)),
            cost_per_hour: removal.saving_per_hour.map(rounded),
        }
    }
}

fn waiting(keep: &UnremovableReason, now: Time) -> String {
    match keep {
        UnremovableReason::NotUnneededLongEnough { until, .. } => format!("after {} unneeded", span(*until - now)),
        UnremovableReason::NotWorthwhileLongEnough { until } => format!("after {} worthwhile", span(*until - now)),
        keep => format!("later, as {keep}"),
    }
}
