//! `tideline plan`.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::review::Review;
use crate::explain::{rounded, span};
use crate::model::{Name, Time};
use crate::planner::{Keep, PlannedRemoval, Raise, counted, some_of};
use crate::table::Table;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    /// Why nothing is scaled.
    halted: Option<String>,
    add: Vec<Addition>,
    remove: Vec<Removal>,
    blocked: Vec<Blocked>,
    cost_per_hour: Cost,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Addition {
    group: Name,
    nodes: usize,
    from: u32,
    to: u32,
    purpose: String,
    pods: Vec<String>,
    /// `None` if they would be ordered now.
    waits_for: Option<String>,
    cost_per_hour: Option<f64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Removal {
    node: Name,
    group: Name,
    reason: &'static str,
    evictions: usize,
    /// `None` if it would begin now.
    waits_for: Option<String>,
    /// What its going saves, which is nothing while its replacement is not among the additions.
    cost_per_hour: Option<f64>,
}

#[derive(Serialize)]
struct Blocked {
    pods: Vec<String>,
    reason: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Cost {
    before: f64,
    /// Once all that is listed has happened.
    after: f64,
    prices: String,
    /// Left out of both.
    unpriced_nodes: usize,
}

impl Plan {
    pub fn of(review: &Review) -> Self {
        let (report, spend) = (&review.report, review.report.spend.clone().unwrap_or_default());
        let (intent, now) = (&report.intent, report.at);
        let later = intent.later_raises.iter().map(|(raise, keep)| Addition::of(raise, Some(waiting(keep, now))));
        let add = Vec::from_iter(intent.raises.iter().map(|raise| Addition::of(raise, None)).chain(later));
        let removals = intent.removals.iter().chain(&intent.later_removals);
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

fn waiting(keep: &Keep, now: Time) -> String {
    match keep {
        Keep::NotUnneededLongEnough { until, .. } => format!("after {} unneeded", span(*until - now)),
        Keep::NotWorthwhileLongEnough { until } => format!("after {} worthwhile", span(*until - now)),
        keep => format!("later, as {keep}"),
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let price = |sign: char, cost: Option<f64>| match cost {
            None => "unknown".into(),
            Some(0.0) => "no change".into(),
            Some(cost) => format!("{sign}${cost:.3}"),
        };
        if let Some(halt) = &self.halted {
            writeln!(f, "Nothing is scaled: {halt}\n")?;
        } else if self.add.is_empty() && self.remove.is_empty() {
            writeln!(f, "Nothing to add or remove.\n")?;
        }
        if !self.add.is_empty() {
            let mut table = Table::new(["ADD TO GROUP", "NODES", "SIZE", "COST/H", "WHY"]);
            for it in &self.add {
                let when = it.waits_for.as_ref().map(|wait| format!(", {wait}")).unwrap_or_default();
                table.row([
                    &it.group,
                    &it.nodes,
                    &format!("{} -> {}", it.from, it.to),
                    &price('+', it.cost_per_hour),
                    &format!("{}{when}", it.purpose),
                ]);
            }
            writeln!(f, "{table}")?;
        }
        if !self.remove.is_empty() {
            let mut table = Table::new(["REMOVE NODE", "GROUP", "WHY", "EVICTIONS", "COST/H", "WHEN"]);
            for it in &self.remove {
                let when = it.waits_for.as_deref().unwrap_or("now");
                table.row([&it.node, &it.group, &it.reason, &it.evictions, &price('-', it.cost_per_hour), &when]);
            }
            writeln!(f, "{table}")?;
        }
        if !self.blocked.is_empty() {
            let mut table = Table::new(["STAYS PENDING", "WHY"]);
            self.blocked.iter().for_each(|it| table.row([&some_of(it.pods.iter()), &it.reason]));
            writeln!(f, "{table}For each group's reasons, run `tideline explain pod/NAME`.\n")?;
        }
        let Cost { before, after, prices, unpriced_nodes } = &self.cost_per_hour;
        write!(f, "Cost an hour: ${before:.3} before, ${after:.3} after. Prices are {prices}")?;
        match unpriced_nodes {
            0 => writeln!(f, "."),
            count => writeln!(f, ", leaving out {} without a price.", counted(*count, "node")),
        }
    }
}
