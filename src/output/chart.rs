//! Draws values over time as inline SVG.

use std::ops::Range;
use std::time::Duration;

use maud::{Markup, html};

/// Okabe and Ito's palette, which people with any kind of colour vision can tell apart.
pub const COLOURS: [&str; 7] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#999999"];
/// The space around the plot, which holds the labels.
const LEFT_MARGIN: f64 = 46.0;
const RIGHT_MARGIN: f64 = 20.0;
const TOP_MARGIN: f64 = 10.0;
const BOTTOM_MARGIN: f64 = 22.0;

/// The size and the time axis that a page's charts share.
pub struct Frame {
    /// A chart is scaled with its labels, so this should be near the width in pixels at which it is shown.
    pub width: f64,
    pub height: f64,
    /// The labels of the time axis, each with its place from 0 at the left to 1 at the right.
    pub ticks: Vec<(f64, String)>,
}

impl Frame {
    /// The frame of a report's charts, whose time axis runs from the start of a simulation to its end.
    pub fn over(duration: Duration, label: impl Fn(Duration) -> String) -> Self {
        const MINUTES: [u64; 15] = [1, 2, 5, 10, 30, 60, 120, 240, 360, 720, 1440, 2880, 7200, 14_400, 43_200];
        let step = MINUTES.into_iter().find(|minutes| minutes * 60 * 7 >= duration.as_secs()).unwrap_or(86_400);
        let times = (0..).map(|index| Duration::from_mins(index * step)).take_while(|time| *time <= duration);
        let ticks = times.map(|time| (time.as_secs_f64() / duration.as_secs_f64().max(1.0), label(time)));
        Self { width: 560.0, height: 190.0, ticks: ticks.collect() }
    }
}

/// One figure of a page.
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
    /// The values are at even intervals from one end of the time axis to the other. A NaN leaves a gap.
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
    pub fn draw(&self, frame: &Frame, highest: f64) -> Markup {
        let step = round_step(highest / 4.0);
        let ceiling = (highest / step).ceil().max(1.0) * step;
        let (right, bottom) = (frame.width - RIGHT_MARGIN, frame.height - BOTTOM_MARGIN);
        let y = |value: f64| bottom - (bottom - TOP_MARGIN) * value / ceiling;
        let x = |share: f64| LEFT_MARGIN + (right - LEFT_MARGIN) * share;
        let points = |values: &[f64], indexes: Range<usize>| {
            let last = values.len().saturating_sub(1).max(1) as f64;
            Vec::from_iter(indexes.map(|index| format!("{:.1},{:.1}", x(index as f64 / last), y(values[index]))))
        };
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        html! {
            figure {
                h3 { (self.title) }
                svg viewBox=(format!("0 0 {} {}", frame.width, frame.height)) role="img" aria-label=(self.title) {
                    @for level in (0..=(ceiling / step).round() as u32).map(|index| f64::from(index) * step) {
                        @let level_y = format!("{:.1}", y(level));
                        line x1=(LEFT_MARGIN) x2=(right) y1=(level_y) y2=(level_y) {}
                        text x=(LEFT_MARGIN - 6.0) y=(level_y) dy="4" text-anchor="end" {
                            (format!("{level:.decimals$}"))
                        }
                    }
                    @for (share, label) in &frame.ticks {
                        text x=(format!("{:.1}", x(*share))) y=(frame.height - 5.0) text-anchor="middle" { (label) }
                    }
                    @for (series, (base, top)) in self.series.iter().zip(self.outlines()) {
                        @for stretch in stretches(&top) {
                            @let upper = points(&top, stretch.clone());
                            @if series.is_filled {
                                @let lower = points(&base, stretch).into_iter().rev();
                                @let outline = Vec::from_iter(upper.into_iter().chain(lower));
                                polygon points=(outline.join(" ")) fill=(series.colour) fill-opacity="0.6" {}
                            } @else if let [lone] = &upper[..] {
                                circle r="3" transform={ "translate(" (lone) ")" } fill=(series.colour) {}
                            } @else {
                                polyline points=(upper.join(" ")) stroke=(series.colour) {}
                            }
                        }
                    }
                }
                figcaption {
                    @for series in &self.series {
                        span { i style={ "background:" (series.colour) } {} (series.name) } " "
                    }
                }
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

/// The ranges of indexes between the gaps.
fn stretches(values: &[f64]) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    values.split(|value| value.is_nan()).filter_map(move |known| {
        let range = start..start + known.len();
        start = range.end + 1;
        (!range.is_empty()).then_some(range)
    })
}

/// Rounds up to 1, 2 or 5 times a power of ten.
fn round_step(least: f64) -> f64 {
    if least <= 0.0 {
        return 1.0;
    }
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power).find(|step| *step >= least).unwrap_or(10.0 * power)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_breaks_off_where_values_are_missing() {
        let series = vec![Series::line("", COLOURS[0], vec![f64::NAN, 4.0, 2.0, f64::NAN, 0.0])];
        let chart = Chart { title: String::new(), series };
        let svg = chart.draw(&Frame { width: 166.0, height: 132.0, ticks: Vec::new() }, chart.highest()).into_string();
        let lines = Vec::from_iter(svg.split("points=\"").skip(1).filter_map(|rest| rest.split('"').next()));
        assert_eq!(lines, ["71.0,10.0 96.0,60.0"]);
        assert!(svg.contains(r#"<circle r="3" transform="translate(146.0,110.0)""#), "a lone value is a dot: {svg}");
    }
}
