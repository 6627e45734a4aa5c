//! The advice as one self-contained page: the conclusion, then charts, then the changes.

use maud::{Markup, html};
use tideline_core::explain::span;
use tideline_output::bars::{self, Bar};
use tideline_output::chart::{COLOURS, Chart, Frame, Series};

use super::{byline, sources};
use crate::advice::{Advice, Effect, RankedOption};
use crate::options::{Format, Risk};
use crate::what_if::Demand;

const TITLE: &str = "What would lower the cluster's bill";

impl Advice {
    pub fn to_page(&self, notes: &[String]) -> String {
        let remarks = self.remarks();
        let body = html! {
            h1 { (TITLE) }
            p.conclusion { (self.conclusion()) }
            (byline(self.at))
            @if !self.options.is_empty() {
                div.charts { (self.totals()) (self.savings()) (self.cost_over_time()) }
                h2 { "The changes" }
                (self.table())
                @for option in &self.options { (details(option)) }
            }
            (sources(&self.prices, remarks.iter().chain(&self.assumptions).map(String::as_str), notes))
        };
        tideline_output::html::page(TITLE, body)
    }

    fn totals(&self) -> Markup {
        let mut all = vec![Bar { label: "No change".into(), dollars: self.baseline_per_month, colour: COLOURS[6] }];
        all.extend(self.combinations().into_iter().map(|(title, combination)| Bar {
            label: format!("{title}: {}", combination.members()),
            dollars: self.baseline_per_month - combination.effect.saving_per_month,
            colour: COLOURS[2],
        }));
        bars::draw("The bill for a month", &all)
    }

    fn savings(&self) -> Markup {
        let bar = |RankedOption { number, effect, proposal, .. }: &RankedOption| Bar {
            label: format!("{number}. {}", proposal.title),
            dollars: effect.saving_per_month,
            colour: COLOURS[0],
        };
        bars::draw("What each change saves in a month, by itself", &Vec::from_iter(self.options.iter().map(bar)))
    }

    fn cost_over_time(&self) -> Markup {
        let (duration, baseline) = &self.baseline_costs;
        let mut series = vec![Series::line("No change", COLOURS[6], baseline.clone())];
        let played = self.combinations().into_iter().filter(|(_, combination)| !combination.costs.is_empty());
        series.extend(
            played
                .zip([COLOURS[2], COLOURS[0]])
                .map(|((title, it), colour)| Series::line(title, colour, it.costs.clone())),
        );
        let chart = Chart { title: "Dollars an hour, over the demand that was played".into(), series };
        html! { @if self.demand != Demand::Flat { (chart.draw(&Frame::over(*duration, span), chart.highest())) } }
    }

    fn table(&self) -> Markup {
        let figures = |effect: Effect, risk: Risk| {
            html! { td.number { (effect.saving()) } td.number { (effect.evictions()) } td { (risk.name()) } }
        };
        html! {
            div.scrolls { table.names {
                thead { tr { th { "Change" } th.number { "Saves a month" } th.number { "Evictions a day" } th { "Risk" } } }
                @for RankedOption { number, effect, proposal, .. } in &self.options {
                    tr { td { a href={ "#change-" (number) } { (number) ". " (proposal.title) } } (figures(*effect, proposal.risk)) }
                }
                @for (title, combination) in self.combinations() {
                    tr { td { strong { (title) ": " (combination.members()) } } (figures(combination.effect, combination.risk)) }
                }
            } }
        }
    }
}

fn details(RankedOption { number, proposal, .. }: &RankedOption) -> Markup {
    html! {
        section.change id={ "change-" (number) } {
            h3 { (number) ". " (proposal.title) }
            ul.points { @for check in &proposal.checks { li { (check) } } }
            @for step in &proposal.steps {
                details open[step.format == Format::Flags] { summary { (step.title) } pre { (step.text) } }
            }
        }
    }
}
