//! The bill as text and as CSV.

use std::fmt::{self, Formatter};

use tideline_core::text::{counted, dollars, first_of, some_of};
use tideline_output::csv::{self, Cell};
use tideline_output::table::Table;
use tideline_output::wrap::paragraph;

use super::percent;
use crate::bill::{Bill, Rate, Row};

/// Without `--all`, the rows after these are summed up in one.
const MAX_ROWS: usize = 20;
const MAX_KEEPERS: usize = 5;

impl Bill {
    pub fn write_text(&self, f: &mut Formatter<'_>, shows_all: bool) -> fmt::Result {
        let limit = |most: usize| if shows_all { usize::MAX } else { most };
        writeln!(f, "{}\n", paragraph(&self.conclusion()))?;

        let mut table = Table::new([&self.heading().to_uppercase(), "PER HOUR", "PER MONTH", "SHARE"]);
        for (name, cost) in self.largest_rows(limit(MAX_ROWS)) {
            table.row([&name, &format!("${:.3}", cost.0), &dollars(cost.per_month()), &self.share(cost)]);
        }
        writeln!(f, "{table}")?;

        let mut table = Table::new(["WASTE", "PER MONTH", "SHARE"]);
        for waste in &self.waste {
            table.row([&waste.cause.describe(), &dollars(waste.cost.per_month()), &self.share(waste.cost)]);
        }
        writeln!(f, "{table}")?;

        if !self.kept_nodes.is_empty() {
            let mut table = Table::new(["PER MONTH", "UNDERUSED NODES", "KEPT BY"]);
            for kept in self.kept_nodes.iter().take(limit(MAX_KEEPERS)) {
                table.row([&dollars(kept.cost.per_month()), &some_of(kept.nodes.iter()), &kept.kept_by]);
            }
            writeln!(f, "{table}")?;
        }
        if !self.unpriced_nodes.is_empty() {
            let nodes = first_of(self.unpriced_nodes.iter(), limit(MAX_ROWS));
            writeln!(f, "{}", paragraph(&format!("Not counted, for lack of a price: {nodes}.")))?;
        }
        writeln!(f, "{}", paragraph(&format!("{} {}", self.prices, self.method())))?;
        if self.rows.len() > limit(MAX_ROWS).saturating_add(1) || self.kept_nodes.len() > limit(MAX_KEEPERS) {
            writeln!(f, "--all shows every row.")?;
        }
        writeln!(f, "{}", paragraph("For what would lower the bill, run `tideline advise`."))
    }

    pub fn to_csv(&self) -> String {
        fn cells(row: &Row) -> [Cell<'_>; 6] {
            let [a, b, c, d, e] =
                [row.cost.0, row.cost.per_month(), row.cpu_per_hour, row.memory_per_hour, row.gpu_per_hour]
                    .map(Cell::Number);
            [Cell::Text(&row.name), a, b, c, d, e]
        }
        csv::table(
            ["name", "perHour", "perMonth", "cpuPerHour", "memoryPerHour", "gpuPerHour"],
            self.rows.iter().map(cells),
        )
    }

    pub(super) fn conclusion(&self) -> String {
        let priced = self.nodes.iter().filter(|node| node.per_hour.is_some());
        let spot = priced.clone().filter(|node| node.capacity_type == Some("spot")).count();
        let spot = if spot > 0 { format!(" ({spot} Spot)") } else { String::new() };
        let idle = self.rows.last().map(|idle| idle.cost).unwrap_or_default();
        format!(
            "The bill for {}{spot} is {} a month, or ${:.3} an hour. Of that, {} ({}) is idle.",
            counted(priced.count(), "node"),
            dollars(self.total.per_month()),
            self.total.0,
            dollars(idle.per_month()),
            self.share(idle),
        )
    }

    pub(super) fn heading(&self) -> &str {
        self.by.strip_prefix("label:").unwrap_or(&self.by)
    }

    pub(super) fn share(&self, cost: Rate) -> String {
        percent(cost.0 / self.total.0)
    }

    pub(super) fn method(&self) -> &'static str {
        if self.counts_usage {
            "Pods are charged for what they request, or for what they used in the last hour if that is more."
        } else {
            "Pods are charged for what they request. With --prometheus-url, what they use is counted too."
        }
    }

    /// The first rows, one for the sum of the others, and the idle row.
    pub(super) fn largest_rows(&self, most: usize) -> Vec<(String, Rate)> {
        let Some((idle, rows)) = self.rows.split_last() else { return Vec::new() };
        let (shown, others) = rows.split_at(most.min(rows.len()));
        let mut largest = Vec::from_iter(shown.iter().map(|row| (row.name.clone(), row.cost)));
        if !others.is_empty() {
            largest.push((format!("({} more)", others.len()), Rate(others.iter().map(|row| row.cost.0).sum())));
        }
        largest.push((idle.name.clone(), idle.cost));
        largest
    }
}
