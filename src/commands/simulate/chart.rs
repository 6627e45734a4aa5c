//! Draws values over time as inline SVG.

use std::time::Duration;

use maud::{Markup, html};
use tideline_simulator::Seconds;

/// Okabe and Ito's palette, which people with any kind of colour vision can tell apart.
pub const COLOURS: [&str; 7] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#999999"];
const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 190.0;
const LEFT: f64 = 46.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 22.0;

/// One figure of the report.
pub struct Chart {
    pub title: String,
    /// The series are drawn in this order, and the filled ones stack.
    pub series: Vec<Series>,
}

/// One line or area of a chart.
pub struct Series {
    name: String,
    colour: &'static str,
    is_filled: bool,
    /// The values are at even intervals from the start of the run to its end.
    values: Vec<f64>,
}

impl Series {
    pub fn area(name: &str, colour: &'static str, values: Vec<f64>) -> Self {
        Self { name: name.into(), colour, is_filled: true, values }
    }

    pub fn line(name: &str, colour: &'static str, values: Vec<f64>) -> Self {
        Self { name: name.into(), colour, is_filled: false, values }
    }
}

impl Chart {
    pub fn highest(&self) -> f64 {
        self.outlines().into_iter().flat_map(|(_, top)| top).fold(0.0, f64::max)
    }

    /// `highest` sets the scale, so that two charts can share one.
    pub fn draw(&self, duration: Duration, highest: f64) -> Markup {
        let step = round_step(highest / 4.0);
        let ceiling = (highest / step).ceil().max(1.0) * step;
        let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / ceiling;
        let x = |share: f64| LEFT + (RIGHT - LEFT) * share;
        let points = |values: &[f64]| {
            let last = values.len().saturating_sub(1).max(1) as f64;
            Vec::from_iter(
                values
                    .iter()
                    .enumerate()
                    .map(|(index, value)| format!("{:.1},{:.1}", x(index as f64 / last), y(*value))),
            )
        };
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        html! {
            figure {
                h3 { (self.title) }
                svg viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) role="img" aria-label=(self.title) {
                    @for level in (0..=(ceiling / step).round() as u32).map(|index| f64::from(index) * step) {
                        line x1=(LEFT) x2=(RIGHT) y1=(format!("{:.1}", y(level))) y2=(format!("{:.1}", y(level))) {}
                        text x=(LEFT - 6.0) y=(format!("{:.1}", y(level) + 4.0)) text-anchor="end" { (format!("{level:.decimals$}")) }
                    }
                    @for time in ticks(duration) {
                        @let tick_x = x(time.as_secs_f64() / duration.as_secs_f64().max(1.0));
                        text x=(format!("{tick_x:.1}")) y=(HEIGHT - 5.0) text-anchor="middle" { (Seconds(time)) }
                    }
                    @for (series, (base, top)) in self.series.iter().zip(self.outlines()) {
                        @if series.is_filled {
                            @let outline = Vec::from_iter(points(&top).into_iter().chain(points(&base).into_iter().rev()));
                            polygon points=(outline.join(" ")) fill=(series.colour) fill-opacity="0.6" {}
                        } @else {
                            polyline points=(points(&top).join(" ")) fill="none" stroke=(series.colour) stroke-width="2" stroke-linejoin="round" {}
                        }
                    }
                }
                figcaption { @for series in &self.series { span { i style=(format!("background:{}", series.colour)) {} (series.name) } " " } }
            }
        }
    }

    /// The lower and the upper edge of each series.
    fn outlines(&self) -> Vec<(Vec<f64>, Vec<f64>)> {
        let mut stack = vec![0.0; self.series.first().map_or(0, |series| series.values.len())];
        let outline = |series: &Series| {
            if !series.is_filled {
                return (Vec::new(), series.values.clone());
            }
            let base = stack.clone();
            for (sum, value) in stack.iter_mut().zip(&series.values) {
                *sum += value;
            }
            (base, stack.clone())
        };
        self.series.iter().map(outline).collect()
    }
}

/// Rounds up to 1, 2 or 5 times a power of ten.
fn round_step(least: f64) -> f64 {
    if least <= 0.0 {
        return 1.0;
    }
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power).find(|step| *step >= least).unwrap_or(10.0 * power)
}

/// The times to label on the horizontal axis.
fn ticks(duration: Duration) -> impl Iterator<Item = Duration> {
    const MINUTES: [u64; 15] = [1, 2, 5, 10, 30, 60, 120, 240, 360, 720, 1440, 2880, 7200, 14_400, 43_200];
    let step = MINUTES.into_iter().find(|minutes| minutes * 60 * 7 >= duration.as_secs()).unwrap_or(86_400);
    (0..).map(move |index| Duration::from_mins(index * step)).take_while(move |time| *time <= duration)
}
