//! The advice as text and as CSV.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};

use tideline_core::text::{counted, dollars, some_of};
use tideline_output::csv::{self, Cell};
use tideline_output::table::Table;
use tideline_output::wrap::{hanging, paragraph};

use super::percent;
use crate::advice::{Advice, Combination, Effect, RankedOption};
use crate::options::Format;
use crate::options::spot::MIN_TYPES;

/// Without `--all`, a step with more lines than this is left out, since a part of one must not be applied.
const MAX_LINES: usize = 30;

impl Advice {
    pub fn write_text(&self, f: &mut Formatter<'_>, shows_all: bool) -> fmt::Result {
        writeln!(f, "{}\n", paragraph(&self.conclusion()))?;
        if !self.options.is_empty() {
            let mut table = Table::new(["#", "KIND", "SAVES A MONTH", "EVICTIONS A DAY", "RISK", "CHANGE"]);
            for RankedOption { number, effect, proposal, .. } in &self.options {
                let (kind, risk) = (proposal.kind.name(), proposal.risk.name());
                table.row([number, &kind, &effect.saving(), &effect.evictions(), &risk, &proposal.title]);
            }
            writeln!(f, "{table}")?;
        }
        self.options.iter().try_for_each(|option| write_option(f, option, shows_all))?;
        for remark in self.remarks().iter().chain(&self.assumptions).chain([&self.prices]) {
            writeln!(f, "{}", paragraph(remark))?;
        }
        if !shows_all && !self.options.is_empty() {
            writeln!(
                f,
                "{}",
                paragraph("--all also shows the Terraform and the long steps, and so does --report FILE.")
            )?;
        }
        for (index, (title, combination)) in self.combinations().into_iter().enumerate() {
            let line = format!("{title}: {}", combination.describe());
            writeln!(f, "{}{}", if index == 0 { "\n" } else { "" }, paragraph(&line))?;
        }
        Ok(())
    }

    pub fn to_csv(&self) -> String {
        let options = self.options.iter().map(|RankedOption { number, effect, change, proposal }| {
            (number.to_string(), proposal.kind.name(), proposal.title.clone(), *effect, proposal.risk, change.as_str())
        });
        let combinations = self
            .combinations()
            .into_iter()
            .map(|(title, it)| (it.members(), "combination", title.into(), it.effect, it.risk, ""));
        let rows = Vec::from_iter(options.chain(combinations));
        let rows = rows.iter().map(|(number, kind, title, effect, risk, change)| {
            let [number, kind, title, risk, change] = [number, *kind, title, risk.name(), change].map(Cell::Text);
            [
                number,
                kind,
                title,
                Cell::Number(effect.saving_per_month),
                Cell::Number(effect.evictions_per_day),
                risk,
                change,
            ]
        });
        csv::table(["number", "kind", "title", "savingPerMonth", "evictionsPerDay", "risk", "change"], rows)
    }

    pub(super) fn conclusion(&self) -> String {
        let baseline = dollars(self.baseline_per_month);
        let of = |it: &Combination| {
            format!("{} a month ({})", dollars(it.effect.saving_per_month), percent(it.effect.saving_share))
        };
        match self.combinations()[..] {
            [] => format!("No change that was tried lowers the {baseline} a month that the node groups cost."),
            [(_, best)] => format!("You could save {} of the {baseline} that the node groups cost.", of(best)),
            [(_, without_spot), .., (_, best)] => format!(
                "You could save {} of the {baseline} that the node groups cost, or {} with Spot.",
                of(without_spot),
                of(best)
            ),
        }
    }

    /// The best combination comes last, after the best one without Spot if that is another.
    pub(super) fn combinations(&self) -> Vec<(&'static str, &Combination)> {
        let is_another = |it: &&Combination| self.best.as_ref().is_some_and(|best| best.options != it.options);
        let without_spot = self.best_without_spot.as_ref().filter(is_another).map(|it| ("Best without Spot", it));
        without_spot.into_iter().chain(self.best.iter().map(|best| ("Best combination", best))).collect()
    }

    /// What was found besides the options, and what they are measured against.
    pub(super) fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if let Some(exposure) = &self.spot_exposure {
            remarks.extend(exposure.pools.first().map(|pool| {
                format!(
                    "The largest Spot pool is {} in {}, with {}. If AWS takes it back, {} of the Spot CPU goes at once, \
                     which is {} of the cluster's.",
                    pool.instance_type,
                    pool.zone,
                    counted(pool.nodes, "node"),
                    percent(pool.share_of_spot),
                    percent(pool.share_of_cluster)
                )
            }));
            if !exposure.groups_with_few_types.is_empty() {
                let groups = some_of(exposure.groups_with_few_types.iter());
                remarks
                    .push(format!("Give these Spot groups at least {MIN_TYPES} instance types of one size: {groups}."));
            }
        }
        let mut left_alone = BTreeMap::<_, Vec<_>>::new();
        for it in &self.requests_left_alone {
            left_alone.entry(&it.reason).or_default().push(format!("{} ({})", it.workload, it.container));
        }
        remarks.extend(
            left_alone
                .iter()
                .map(|(reason, all)| format!("No advice on requests, as {reason}: {}.", some_of(all.iter()))),
        );
        remarks.push(format!(
            "Without any change, the simulated groups cost {} a month, with {:.0} evictions a day. All nodes together \
             cost {} a month at this moment.",
            dollars(self.baseline_per_month),
            self.baseline_evictions_per_day,
            dollars(self.bill_per_month)
        ));
        remarks
    }
}

impl Effect {
    pub(super) fn saving(self) -> String {
        format!("{} ({})", dollars(self.saving_per_month), percent(self.saving_share))
    }

    pub(super) fn evictions(self) -> String {
        format!("{:.0}", self.evictions_per_day)
    }
}

impl Combination {
    pub(super) fn members(&self) -> String {
        Vec::from_iter(self.options.iter().map(ToString::to_string)).join(" + ")
    }

    fn describe(&self) -> String {
        let Self { effect, risk, .. } = self;
        format!(
            "{} saves {} a month, with {} evictions a day, at {} risk.",
            self.members(),
            effect.saving(),
            effect.evictions(),
            risk.name()
        )
    }
}

fn write_option(
    f: &mut Formatter<'_>,
    RankedOption { number, proposal, .. }: &RankedOption,
    shows_all: bool,
) -> fmt::Result {
    writeln!(f, "{}", hanging(&format!("{number}. "), &proposal.title))?;
    proposal.checks.iter().try_for_each(|check| writeln!(f, "{}", hanging("   - ", check)))?;
    for step in proposal.steps.iter().filter(|step| shows_all || step.format != Format::Terraform) {
        let lines = step.text.lines().count();
        if lines > MAX_LINES && !shows_all {
            writeln!(f, "{}", hanging("   ", &format!("{}: --all shows the {lines} lines.", step.title)))?;
        } else {
            writeln!(f, "{}", hanging("   ", &format!("{}:", step.title)))?;
            // These lines are to be copied, so they are never wrapped.
            step.text.lines().try_for_each(|line| writeln!(f, "{}", format!("     {line}").trim_end()))?;
        }
    }
    writeln!(f)
}
