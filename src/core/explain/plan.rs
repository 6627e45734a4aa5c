//! What a dry scan would add and remove, and what that does to the cost.

use serde::Serialize;

use super::words::{rounded, span};
use super::{Explainer, ahead};
use crate::model::{Name, Time};
use crate::planner::{PlannedRemoval, Raise, Report, UnremovableReason};

/// Each outlook takes a look at every group, so further sets of pending pods get none.
const MAX_OUTLOOKS: usize = 200;

/// What `tideline plan` shows.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// Why nothing is scaled.
    pub halted: Option<String>,
    pub add: Vec<Addition>,
    pub remove: Vec<Removal>,
    pub blocked: Vec<Blocked>,
    /// How each reservation and signal fares, and the forecast.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ahead: Vec<String>,
    pub cost_per_hour: Cost,
}

/// A scale-up of one group.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Addition {
    pub group: Name,
    /// The name that people know the group by. It equals `group` if there is no other.
    pub short_name: Name,
    pub nodes: usize,
    pub from: u32,
    pub to: u32,
    pub purpose: String,
    pub pods: Vec<String>,
    /// What delays the scale-up, or `None` if it would start now.
    pub waits_for: Option<String>,
    pub cost_per_hour: Option<f64>,
}

/// The removal of one node.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Removal {
    pub node: Name,
    pub group: Name,
    /// The name that people know the group by. It equals `group` if there is no other.
    pub short_name: Name,
    pub reason: &'static str,
    pub evictions: usize,
    /// What delays the removal, or `None` if it would start now.
    pub waits_for: Option<String>,
    /// What removing the node saves. That is nothing while its replacement is not among the additions.
    pub cost_per_hour: Option<f64>,
}

/// Pending pods for which no group can scale up.
#[derive(Serialize)]
pub struct Blocked {
    pub pods: Vec<String>,
    /// Each group's reason, counted as in Cluster Autoscaler's event.
    pub reason: String,
    /// What `explain` leads with for the first of the pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outlook: Option<String>,
}

/// The hourly cost of the managed nodes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cost {
    pub before: f64,
    /// The cost once every listed addition and removal has happened.
    pub after: f64,
    /// Where the prices come from.
    pub prices: String,
    /// The number of nodes without a price, which neither `before` nor `after` includes.
    pub unpriced_nodes: usize,
}

impl Plan {
    pub fn of(report: &Report) -> Self {
        let dry_run = &report.dry_run;
        let mut add: Vec<_> = dry_run.raises.iter().map(|raise| Addition::of(raise, None, report)).collect();
        for (raise, reason) in &dry_run.later_raises {
            add.push(Addition::of(raise, Some(describe_wait(reason, report.at)), report));
        }
        let removals = dry_run.removals.iter().chain(&dry_run.later_removals);
        let mut remove: Vec<_> = removals.map(|removal| Removal::of(removal, report)).collect();
        remove.sort_by(|one, other| one.node.cmp(&other.node));
        let blocked = report.no_scale_ups.iter().map(|no_scale_up| Blocked {
            pods: no_scale_up.pods.iter().map(|pod| pod.key.to_string()).collect(),
            reason: no_scale_up.to_string(),
            outlook: None,
        });
        Self {
            halted: report.halt.map(|halt| halt.to_string()),
            cost_per_hour: Cost::of(report, &add, &remove),
            add,
            remove,
            blocked: blocked.collect(),
            ahead: ahead::room_held_ahead(report),
        }
    }
}

impl Explainer<'_> {
    /// The plan, with an outlook for the pods that stay pending.
    pub fn plan(self) -> Plan {
        let mut plan = Plan::of(self.report);
        for (blocked, no_scale_up) in plan.blocked.iter_mut().zip(&self.report.no_scale_ups).take(MAX_OUTLOOKS) {
            let pod = no_scale_up.pods.first().and_then(|pod| self.cluster.pod(pod.uid));
            blocked.outlook = pod.map(|pod| self.explain_pod_with(pod, Some(no_scale_up)).outlook);
        }
        plan
    }
}

impl Cost {
    fn of(report: &Report, additions: &[Addition], removals: &[Removal]) -> Self {
        let spend = report.spend.clone().unwrap_or_default();
        let before: f64 = spend.by_group.iter().sum();
        let added: f64 = additions.iter().filter_map(|addition| addition.cost_per_hour).sum();
        let removed: f64 = removals.iter().filter_map(|removal| removal.cost_per_hour).sum();
        let unpriced_additions = additions.iter().filter(|addition| addition.cost_per_hour.is_none());
        Self {
            before: rounded(before),
            after: rounded(before + added - removed),
            prices: spend.sources[0].to_string(),
            unpriced_nodes: spend.unpriced_instances + unpriced_additions.map(|addition| addition.nodes).sum::<usize>(),
        }
    }
}

impl Addition {
    fn of(raise: &Raise, waits_for: Option<String>, report: &Report) -> Self {
        Self {
            group: raise.group.clone(),
            short_name: report.group_names.short(&raise.group).into(),
            nodes: raise.nodes,
            from: raise.from,
            to: raise.to,
            purpose: raise.purpose.or_for(&raise.pods),
            pods: raise.pods.iter().map(|pod| pod.key.to_string()).collect(),
            waits_for,
            cost_per_hour: raise.cost_per_hour.map(rounded),
        }
    }
}

impl Removal {
    fn of(removal: &PlannedRemoval, report: &Report) -> Self {
        Self {
            node: removal.node.clone(),
            group: removal.group.clone(),
            short_name: report.group_names.short(&removal.group).into(),
            reason: removal.reason.name(),
            evictions: removal.evictions,
            waits_for: removal.waits_for.as_ref().map(|reason| describe_wait(reason, report.at)),
            cost_per_hour: removal.saving_per_hour.map(rounded),
        }
    }
}

fn describe_wait(reason: &UnremovableReason, now: Time) -> String {
    match reason {
        UnremovableReason::NotUnneededLongEnough { until, .. } => format!("after {} unneeded", span(*until - now)),
        UnremovableReason::NotWorthwhileLongEnough { until } => format!("after {} worthwhile", span(*until - now)),
        reason => format!("later, as {reason}"),
    }
}
