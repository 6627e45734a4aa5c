//! `--report`: one run, or two side by side, as a page that stands alone.

use maud::{Markup, html};
use tideline_core::model::Resources;
use tideline_core::text::some_of;
use tideline_simulator::Sample;

use super::Run;
use super::chart::{COLOURS, Chart, Series};

const GIB: f64 = (1u64 << 30) as f64;

pub fn page(scenario: &str, runs: &[Run]) -> String {
    let has_gpus =
        runs.iter().flat_map(|run| &run.samples).any(|it| it.offered.gpus().or(it.requested.gpus()).is_some());
    let charts = Vec::from_iter(runs.iter().map(|run| charts(run, has_gpus)));
    let duration = runs[0].account.duration_seconds;
    let body = html! {
        h1 { (scenario) }
        p.dim { (duration) " simulated by Tideline " (env!("CARGO_PKG_VERSION")) @if let [run] = runs { ", with " (run.describe_flags()) } }
        @if let [run] = runs {
            dl.tiles { @for (name, figure) in run.account.summary.figures() { div { dt { (name) } dd { (figure) } } } }
        } @else {
            (comparison(runs))
        }
        div.charts {
            @for at in 0..charts[0].len() {
                @let highest = charts.iter().map(|of_run| of_run[at].highest()).fold(0.0, f64::max);
                @for of_run in &charts { (of_run[at].draw(duration.0, highest)) }
            }
        }
        @for run in runs.iter().filter(|run| !run.account.summary.pods_pending.is_empty()) {
            h2 { (run.label) "Still pending at the end" }
            ul { @for it in &run.account.summary.pods_pending { li { (some_of(it.pods.iter())) ": " (it.reason) } } }
        }
    };
    crate::output::html::page(scenario, body)
}

fn comparison(runs: &[Run]) -> Markup {
    html! {
        div.scrolls { table {
            thead { tr { th { "Flags" } @for (name, _) in runs[0].account.summary.figures() { th.number { (name) } } } }
            @for run in runs {
                tr {
                    td { strong { (run.label) } (run.describe_flags()) }
                    @for (_, figure) in run.account.summary.figures() { td.number { (figure) } }
                }
            }
        } }
    }
}

fn charts(run: &Run, has_gpus: bool) -> Vec<Chart> {
    let series = |name: &str, colour: usize, is_filled, value: &dyn Fn(&Sample) -> f64| Series {
        name: name.into(),
        colour: COLOURS[colour],
        is_filled,
        values: run.samples.iter().map(value).collect(),
    };
    let chart = |title: &str, series| Chart { title: format!("{}{title}", run.label), series };
    let against = |title, amount: fn(&Resources) -> f64| {
        let capacity = series("Capacity of ready nodes", 4, true, &|it| amount(&it.offered).max(0.0));
        chart(title, vec![capacity, series("Requested, pending pods included", 5, false, &|it| amount(&it.requested))])
    };
    let mut charts = vec![against("Demand and capacity: cores", |it| it.cpu as f64 / 1000.0)];
    charts.push(against("Demand and capacity: GiB of memory", |it| it.memory as f64 / GIB));
    charts.extend(
        has_gpus.then(|| against("Demand and capacity: GPUs", |it| it.gpus().map_or(0, |(_, count)| count) as f64)),
    );

    // The busiest have a colour of their own, in name order so that two runs mostly agree.
    let groups = &run.account.summary.groups;
    let mut own = Vec::from_iter(0..groups.len());
    own.sort_by(|a, b| groups[*b].node_hours.total_cmp(&groups[*a].node_hours));
    let others = own.split_off(own.len().min(COLOURS.len() - 1));
    own.sort_unstable();
    let mut nodes = Vec::from_iter(
        own.iter().enumerate().map(|(colour, at)| series(&groups[*at].name, colour, true, &|it| it.nodes[*at] as f64)),
    );
    let rest = |it: &Sample| others.iter().map(|at| it.nodes[*at] as f64).sum();
    nodes.extend((!others.is_empty()).then(|| series("All other groups", COLOURS.len() - 1, true, &rest)));
    charts.push(chart("Nodes by group", nodes));

    let rate = |pair: &[Sample]| {
        let hours = (pair[1].at - pair[0].at).as_secs_f64() / 3600.0;
        pair[1].cost.zip(pair[0].cost).filter(|_| hours > 0.0).map_or(0.0, |(after, before)| (after - before) / hours)
    };
    let rates = run.samples.windows(2).take(1).chain(run.samples.windows(2)).map(rate).collect();
    let name =
        if run.account.summary.cost.is_some() { "Dollars an hour" } else { "Not known: an instance type has no price" };
    charts.push(chart("Cost", vec![Series { name: name.into(), colour: COLOURS[2], is_filled: true, values: rates }]));
    charts.push(chart(
        "Pod wait",
        vec![series("Longest wait for a node, in seconds", 1, true, &|it| it.wait.as_secs_f64())],
    ));
    charts.push(chart("Evictions", vec![series("From the start", 3, false, &|it| it.evictions as f64)]));
    charts
}
