//! `tideline plan`: what one scan would add and remove, as tables.

use std::fmt::{self, Formatter};

use tideline_core::explain::{Cost, Plan};
use tideline_core::text::{counted, some_of};
use tideline_output::table::Table;
use tideline_output::wrap::{hanging, paragraph};

use super::answer::Answer;

impl Answer for Plan {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result {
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
            for addition in &self.add {
                let when = addition.waits_for.as_ref().map(|wait| format!(", {wait}")).unwrap_or_default();
                table.row([
                    &addition.short_name,
                    &addition.nodes,
                    &format!("{} -> {}", addition.from, addition.to),
                    &price('+', addition.cost_per_hour),
                    &format!("{}{when}", addition.purpose),
                ]);
            }
            writeln!(f, "{table}")?;
        }
        if !self.remove.is_empty() {
            let mut table = Table::new(["REMOVE NODE", "GROUP", "WHY", "EVICTIONS", "COST/H", "WHEN"]);
            for removal in &self.remove {
                let when = removal.waits_for.as_deref().unwrap_or("now");
                table.row([
                    &removal.node,
                    &removal.short_name,
                    &removal.reason,
                    &removal.evictions,
                    &price('-', removal.cost_per_hour),
                    &when,
                ]);
            }
            writeln!(f, "{table}")?;
        }
        if !self.blocked.is_empty() {
            let mut table = Table::new(["STAYS PENDING", "WHY"]);
            for blocked in &self.blocked {
                table.row([&some_of(blocked.pods.iter()), blocked.outlook.as_ref().unwrap_or(&blocked.reason)]);
            }
            writeln!(f, "{table}For the fix, run `tideline explain pod/NAME`.\n")?;
        }
        if !self.ahead.is_empty() {
            writeln!(f, "Room held ahead:")?;
            self.ahead.iter().try_for_each(|clause| writeln!(f, "{}", hanging("- ", clause)))?;
            writeln!(f)?;
        }
        let Cost { before, after, prices, unpriced_nodes } = &self.cost_per_hour;
        let unpriced = match unpriced_nodes {
            0 => String::new(),
            count => format!(", leaving out {} without a price", counted(*count, "node")),
        };
        let cost = format!("Cost an hour: ${before:.3} before, ${after:.3} after. Prices are {prices}{unpriced}.");
        writeln!(f, "{}", paragraph(&cost))
    }
}
