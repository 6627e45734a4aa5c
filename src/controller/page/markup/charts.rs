//! The charts of the last hours' nodes, pending pods and cost.

use std::time::Duration;

use maud::{Markup, html};
use tideline_core::explain::span;
use tideline_core::model::Time;
use tideline_output::chart::{COLOURS, Chart, Frame, Series};

use super::price;
use crate::controller::page::data::{PageData, SeriesPoint};
use crate::history::{POINT_PERIOD, SERIES_SPAN};

/// The time axis grows with the record, from this length to [`SERIES_SPAN`].
const SHORTEST_SPAN: Duration = Duration::from_mins(30);
/// With a lower scale, the axis of a count would have fractions.
const LOWEST_COUNT_SCALE: f64 = 4.0;

pub(super) fn of_the_last_hours(data: &PageData) -> Markup {
    let period = POINT_PERIOD.as_secs() as i64;
    let end = data.now.seconds().div_euclid(period) * period;
    let recorded = data.series.first().map_or(Duration::ZERO, |first| data.now - Time::from(first.at));
    let periods = recorded.clamp(SHORTEST_SPAN, SERIES_SPAN).as_secs() as i64 / period;
    let start = end - periods * period;
    let frame = Frame { width: 350.0, height: 150.0, ticks: ticks(start, end) };

    let draw = |title: &str, colour, lowest_scale: f64, value: fn(&SeriesPoint) -> f64, format: fn(f64) -> String| {
        let mut values = vec![f64::NAN; periods as usize + 1];
        for point in &data.series {
            let index = usize::try_from((point.at.as_second() - start).div_euclid(period)).ok();
            if let Some(slot) = index.and_then(|index| values.get_mut(index)) {
                *slot = value(point);
            }
        }
        // `min` and `max` pass over the gaps.
        let [lowest, highest] = [f64::min, f64::max].map(|pick| values.iter().copied().fold(f64::NAN, pick));
        let range = match lowest {
            _ if lowest.is_nan() => "No record".into(),
            _ if lowest == highest => format!("Steady at {}", format(highest)),
            _ => format!("Between {} and {}", format(lowest), format(highest)),
        };
        let chart = Chart { title: title.into(), series: vec![Series::line(&range, colour, values)] };
        chart.draw(&frame, highest.max(lowest_scale))
    };
    let count = |count: f64| count.to_string();
    html! {
        section {
            h2 { "The last hours " span.dim { "UTC, the highest value of every " (span(POINT_PERIOD)) } }
            div.charts {
                (draw("Nodes", COLOURS[0], LOWEST_COUNT_SCALE, |point| point.nodes.into(), count))
                (draw("Pending pods", COLOURS[5], LOWEST_COUNT_SCALE, |point| point.pending_pods.into(), count))
                (draw("Cost an hour, in dollars", COLOURS[2], 0.0, |point| point.cost_per_hour, price))
            }
        }
    }
}

/// Labels up to five round times of day between two times, which are in seconds.
fn ticks(start: i64, end: i64) -> Vec<(f64, String)> {
    let length = end - start;
    let step = [10, 15, 30, 60].into_iter().map(|minutes| minutes * 60).find(|step| step * 4 >= length).unwrap_or(7200);
    let times = (0..).map(|index| (start.div_euclid(step) + index) * step).skip_while(|time| *time < start);
    let tick = |time: i64| {
        ((time - start) as f64 / length as f64, Time::from_seconds(time).timestamp().strftime("%R").to_string())
    };
    times.take_while(|time| *time <= end).map(tick).collect()
}
