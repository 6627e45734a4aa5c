//! `--report`: one run, or two side by side, as a self-contained HTML page.

use maud::{Markup, html};
use tideline_core::model::{Resources, in_hours};
use tideline_core::planner::PriceSource;
use tideline_core::text::some_of;
use tideline_input::settings::Provider;
use tideline_output::bars::{self, Bar};
use tideline_output::chart::{COLOURS, Chart, Frame, Series};
use tideline_simulator::{Sample, Seconds};

use super::{Run, comparison};

const GIB: f64 = (1u64 << 30) as f64;

/// Renders the page. The charts of two runs are drawn in pairs, to the same scale.
pub fn page(runs: &[Run]) -> String {
    let scenario = &runs[0].file;
    let has_gpus = runs
        .iter()
        .flat_map(|run| &run.samples)
        .any(|sample| sample.offered.gpus().or(sample.requested.gpus()).is_some());
    let charts = Vec::from_iter(runs.iter().map(|run| charts(run, has_gpus)));
    let duration = runs[0].account.duration_seconds;
    let frame_of = |run: &Run| Frame::over(run.account.duration_seconds.0, |time| Seconds(time).to_string());
    let body = html! {
        h1 { (scenario) }
        @if let [a, b] = runs { p.conclusion { (comparison::conclusion(a, b)) } }
        p.dim { (duration) " simulated by Tideline " (env!("CARGO_PKG_VERSION")) @if let [run] = runs { ", with " (run.describe_flags()) } }
        @if let [run] = runs {
            dl.tiles { @for (name, figure) in run.account.summary.figures() { div { dt { (name) } dd { (figure) } } } }
        } @else {
            (monthly_costs(runs))
        }
        div.charts {
            @for index in 0..charts[0].len() {
                @let highest = charts.iter().map(|of_run| of_run[index].highest()).fold(0.0, f64::max);
                @for (run, of_run) in runs.iter().zip(&charts) { (of_run[index].draw(&frame_of(run), highest)) }
            }
        }
        @if let [a, b] = runs {
            h2 { "The changes" }
            ul.points {
                @for change in comparison::changes(a, b) { li { (change) } }
                @if a.file != b.file { li { "B plays " (b.file) ", whose workloads and timeline may differ too" } }
            }
            (figures(a, b))
        }
        @for run in runs.iter().filter(|run| !run.account.summary.pods_pending.is_empty()) {
            h2 { (run.label) "Still pending at the end" }
            ul { @for pending in &run.account.summary.pods_pending { li { (some_of(pending.pods.iter())) ": " (pending.reason) } } }
        }
        (assumptions(runs))
    };
    tideline_output::html::page(scenario, body)
}

fn monthly_costs(runs: &[Run]) -> Markup {
    let bar = |(run, colour): (&Run, _)| {
        Some(Bar { label: run.label.trim_end_matches(": ").into(), dollars: comparison::cost_per_month(run)?, colour })
    };
    let all = runs.iter().zip([COLOURS[6], COLOURS[2]]).map(bar).collect::<Option<Vec<_>>>();
    html! { @if let Some(all) = all { (bars::draw("The cost of a month at this rate", &all)) } }
}

fn figures(a: &Run, b: &Run) -> Markup {
    html! {
        h2 { "The figures" }
        @for (run, name) in [a, b].into_iter().zip(comparison::names(a, b)) { p { strong { (run.label) } (name) } }
        table {
            thead { tr { th {} th.number { "A" } th.number { "B" } } }
            @for ((name, of_a), (_, of_b)) in a.account.summary.figures().into_iter().zip(b.account.summary.figures()) {
                tr { td { (name) } td.number { (of_a) } td.number { (of_b) } }
            }
        }
    }
}

fn assumptions(runs: &[Run]) -> Markup {
    let built_in = Provider::Aws.capabilities().catalog.map(PriceSource::built_in).unwrap_or_default();
    html! {
        h2 { "Prices and assumptions" }
        ul.points {
            li {
                @if runs.iter().any(|run| run.has_own_prices) { "Prices are the scenario's where it gives any. Others" }
                @else { "Prices" }
                " are " (built_in) ", and for Spot " (PriceSource::Estimate(built_in.dated().unwrap_or_default())) ". "
                "Only instances are counted, without overlays or --discount."
            }
            li { "The cluster is simulated. A month is 730 hours at the average cost of the run." }
        }
    }
}

fn charts(run: &Run, has_gpus: bool) -> Vec<Chart> {
    let chart = |title: &str, series| Chart { title: format!("{}{title}", run.label), series };
    let demand_and_capacity = |unit: &str, amount: fn(&Resources) -> f64| {
        let capacity = values(run, |sample| amount(&sample.offered).max(0.0));
        let requested = values(run, |sample| amount(&sample.requested));
        let series = vec![
            Series::area("Capacity of ready nodes", COLOURS[4], capacity),
            Series::line("Requested, pending pods included", COLOURS[5], requested),
        ];
        chart(&format!("Demand and capacity: {unit}"), series)
    };
    let mut charts = vec![
        demand_and_capacity("cores", |resources| resources.cpu as f64 / 1000.0),
        demand_and_capacity("GiB of memory", |resources| resources.memory as f64 / GIB),
    ];
    if has_gpus {
        charts.push(demand_and_capacity("GPUs", |resources| resources.gpus().map_or(0, |(_, count)| count) as f64));
    }
    let waits = values(run, |sample| sample.wait.as_secs_f64());
    let evictions = values(run, |sample| sample.evictions as f64);
    charts.extend([
        chart("Nodes by group", nodes_by_group(run)),
        chart("Cost", cost_and_lower_bound(run)),
        chart("Pod wait", vec![Series::area("Longest wait for a node, in seconds", COLOURS[1], waits)]),
        chart("Evictions", vec![Series::line("From the start", COLOURS[3], evictions)]),
    ]);
    charts
}

fn values(run: &Run, value: impl Fn(&Sample) -> f64) -> Vec<f64> {
    run.samples.iter().map(value).collect()
}

/// The busiest groups get a colour each, in name order so that two runs mostly agree. The others share the last.
fn nodes_by_group(run: &Run) -> Vec<Series> {
    let groups = &run.account.summary.groups;
    let last_colour = COLOURS.len() - 1;
    let mut busiest = Vec::from_iter(0..groups.len());
    busiest.sort_by(|a, b| groups[*b].node_hours.total_cmp(&groups[*a].node_hours));
    let others = busiest.split_off(busiest.len().min(last_colour));
    busiest.sort_unstable();

    let mut series = Vec::new();
    for (group_index, colour) in busiest.into_iter().zip(COLOURS) {
        let nodes = values(run, |sample| sample.nodes[group_index] as f64);
        series.push(Series::area(&groups[group_index].name, colour, nodes));
    }
    if !others.is_empty() {
        let nodes = values(run, |sample| others.iter().map(|group_index| sample.nodes[*group_index] as f64).sum());
        series.push(Series::area("All other groups", COLOURS[last_colour], nodes));
    }
    series
}

fn cost_and_lower_bound(run: &Run) -> Vec<Series> {
    let summary = &run.account.summary;
    let name = if summary.cost.is_some() { "Dollars an hour" } else { "Not known: an instance type has no price" };
    let mut series = vec![Series::area(name, COLOURS[2], per_hour(run, |sample| sample.cost))];
    if summary.lower_bound.is_some() {
        series.push(Series::line("Lower bound", COLOURS[5], per_hour(run, |sample| sample.lower_bound)));
    }
    series
}

/// Turns an amount since the start into its rate in each interval.
fn per_hour(run: &Run, amount: fn(&Sample) -> Option<f64>) -> Vec<f64> {
    let rate = |pair: &[Sample]| {
        let hours = in_hours(pair[1].at - pair[0].at);
        match (amount(&pair[0]), amount(&pair[1])) {
            (Some(before), Some(after)) if hours > 0.0 => (after - before) / hours,
            _ => 0.0,
        }
    };
    // The first rate is repeated, so that there are as many rates as samples.
    run.samples.windows(2).take(1).chain(run.samples.windows(2)).map(rate).collect()
}
