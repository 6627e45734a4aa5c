//! The last week of the cluster's requests, the changes that it predicts, and how well it has predicted them.
//!
//! A prediction is of a change, and not of a level: "it will rise as it did at this time". So it follows a cluster that
//! has grown since. Time is counted in UTC, so after a change of clocks it is an hour off until it has learned again.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::model::Time;

/// The highest requests in each *slot* of this length are kept.
const SLOT_SECONDS: i64 = 15 * 60;
const SLOTS_IN_A_DAY: i64 = 24 * 3600 / SLOT_SECONDS;
/// This reaches back to the slot before the present one, a week ago.
const KEPT_SLOTS: usize = 7 * SLOTS_IN_A_DAY as usize + 2;
/// Peaks are stored in tenths of a core, which keeps their text short.
const UNITS_IN_A_CORE: f64 = 10.0;
/// An error counts half after this many slots, so a method that has stopped working is soon distrusted.
const HALF_LIFE_SLOTS: f64 = 2.0 * SLOTS_IN_A_DAY as f64;
/// A method must beat "no change" by this much. Less could be chance.
const MIN_SCORE: f64 = 0.1;
/// Half of all rises exceed the prediction, so this many mean errors are added to it.
const MARGIN_IN_ERRORS: f64 = 1.5;

/// This is part of the saved state.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::planner) struct Series {
    /// The number of the present slot, counted from 1970.
    slot: i64,
    /// The last is the present slot's peak so far. A slot in which Tideline did not run has none.
    peaks: VecDeque<Option<u32>>,
    daily: Errors,
    weekly: Errors,
}

#[derive(Clone, Copy)]
enum Method {
    /// The median change at this time of day, over the last week.
    Daily,
    /// The change at this time a week ago.
    Weekly,
}

/// Sums over the slots that a method has predicted, in which old slots count less.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Errors {
    own: f64,
    of_no_change: f64,
    weight: f64,
    /// How many slots it has predicted in all.
    slots: u32,
}

impl Errors {
    fn add(&mut self, predicted: f64, actual: f64) {
        let decay = 0.5_f64.powf(1.0 / HALF_LIFE_SLOTS);
        self.own = self.own * decay + (actual - predicted).abs();
        self.of_no_change = self.of_no_change * decay + actual.abs();
        self.weight = self.weight * decay + 1.0;
        self.slots = self.slots.saturating_add(1);
    }

    /// It is `None` until the method has predicted a day. Requests that never change give 0.
    fn score(self) -> Option<f64> {
        let score = if self.of_no_change > 0.0 { 1.0 - self.own / self.of_no_change } else { 0.0 };
        (i64::from(self.slots) >= SLOTS_IN_A_DAY).then_some(score)
    }
}

pub(super) fn slot_of(time: Time) -> i64 {
    time.seconds().div_euclid(SLOT_SECONDS)
}

impl Series {
    /// Takes in what the cluster requests now, in cores.
    pub fn record(&mut self, requests: f64, now: Time) {
        let slot = slot_of(now);
        // A saved series from far in the future was dated by a clock that cannot be trusted.
        if !(-1..KEPT_SLOTS as i64).contains(&slot.saturating_sub(self.slot)) || self.peaks.is_empty() {
            *self = Self { slot, peaks: [None].into(), ..Self::default() };
        }
        while self.slot < slot {
            self.score_present_slot();
            self.slot += 1;
            self.peaks.push_back(None);
        }
        self.peaks.drain(..self.peaks.len().saturating_sub(KEPT_SLOTS));
        if let Some(peak) = self.peaks.back_mut() {
            *peak = (*peak).max(Some((requests * UNITS_IN_A_CORE).round() as u32));
        }
    }

    /// The score of the better method. See [`ForecastReport`](crate::planner::ForecastReport).
    pub fn score(&self) -> Option<f64> {
        self.best()?.1.score()
    }

    pub fn is_trusted(&self) -> bool {
        self.score().is_some_and(|score| score >= MIN_SCORE)
    }

    /// By how many cores the `requests` are expected to rise by `horizon`, or later in its slot. A rise that has come
    /// already is not expected again.
    pub fn expected_rise(&self, requests: f64, horizon: Time) -> f64 {
        let Some((method, errors)) = self.best().filter(|_| self.is_trusted()) else { return 0.0 };
        let margin = MARGIN_IN_ERRORS * errors.own / errors.weight;
        let rise_into = |slot: i64| {
            let rise = self.predicted_change(method, slot).filter(|rise| *rise > 0.0)? + margin;
            Some((self.peak(slot - 1)? + rise - requests).min(rise))
        };
        (self.slot..=slot_of(horizon).min(self.slot + 1)).filter_map(rise_into).fold(0.0, f64::max)
    }

    fn best(&self) -> Option<(Method, Errors)> {
        let scored = [(Method::Daily, self.daily), (Method::Weekly, self.weekly)].into_iter();
        let scored = scored.filter_map(|(method, errors)| Some((errors.score()?, method, errors)));
        scored.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, method, errors)| (method, errors))
    }

    fn score_present_slot(&mut self) {
        let Some(actual) = self.change_into(self.slot) else { return };
        if let Some(predicted) = self.predicted_change(Method::Daily, self.slot) {
            self.daily.add(predicted, actual);
        }
        if let Some(predicted) = self.predicted_change(Method::Weekly, self.slot) {
            self.weekly.add(predicted, actual);
        }
    }

    fn predicted_change(&self, method: Method, slot: i64) -> Option<f64> {
        let days_ago = match method {
            Method::Daily => 1..=7,
            Method::Weekly => 7..=7,
        };
        let mut changes = Vec::from_iter(days_ago.filter_map(|days| self.change_into(slot - days * SLOTS_IN_A_DAY)));
        changes.sort_by(f64::total_cmp);
        Some(changes.get(changes.len() / 2)?.midpoint(changes[(changes.len() - 1) / 2]))
    }

    /// How the slot's peak differs from that of the slot before.
    fn change_into(&self, slot: i64) -> Option<f64> {
        Some(self.peak(slot)? - self.peak(slot - 1)?)
    }

    fn peak(&self, slot: i64) -> Option<f64> {
        let age = usize::try_from(self.slot - slot).ok()?;
        let peak = (*self.peaks.get(self.peaks.len().checked_sub(age + 1)?)?)?;
        Some(f64::from(peak) / UNITS_IN_A_CORE)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    const HOUR: i64 = 3600;
    const DAY: i64 = 24 * HOUR;

    /// Records the demand every five minutes up to `end`, in seconds.
    fn learned(end: i64, mut demand: impl FnMut(i64) -> f64) -> Series {
        let mut series = Series::default();
        (0..=end).step_by(300).for_each(|second| series.record(demand(second), Time::from_seconds(second)));
        series
    }

    fn office_hours(second: i64) -> f64 {
        if (9 * HOUR..17 * HOUR).contains(&(second % DAY)) { 140.0 } else { 100.0 }
    }

    fn rise_at(second: i64, demand: impl Fn(i64) -> f64) -> f64 {
        let horizon = Time::from_seconds(second) + Duration::from_mins(6);
        learned(second, &demand).expected_rise(demand(second), horizon)
    }

    #[test]
    fn a_daily_rise_is_expected_just_before_it_comes_and_only_after_a_day_of_good_predictions() {
        let nine = |day| day * DAY + 9 * HOUR;
        assert_eq!(
            [nine(1) - 300, nine(2) - 600, nine(2) - 300, nine(2)].map(|at| rise_at(at, office_hours)),
            [0.0, 0.0, 40.0, 0.0]
        );
    }

    #[test]
    fn a_weekend_is_learned_from_the_week_before() {
        let on_workdays = |second: i64| if second / DAY % 7 < 5 { office_hours(second) } else { 100.0 };
        let [saturday, monday] = [19, 21].map(|day| rise_at(day * DAY + 9 * HOUR - 300, on_workdays));
        assert_eq!((saturday, monday), (0.0, 40.0));
    }

    #[test]
    fn noise_and_a_random_walk_are_never_trusted() {
        for seed in 0..20 {
            let (mut random, mut level) = (ChaCha8Rng::seed_from_u64(seed), 1000.0);
            let noise = learned(10 * DAY, |_| random.random_range(50.0..150.0));
            let walk = learned(10 * DAY, |_| {
                level += random.random_range(-5.0..5.0);
                level
            });
            assert!(!noise.is_trusted() && !walk.is_trusted(), "seed {seed}");
        }
    }

    #[test]
    fn a_shape_that_has_ended_is_distrusted_within_two_days() {
        let moved = |second: i64| office_hours(if second < 8 * DAY { second } else { second + 5 * HOUR });
        assert!(learned(8 * DAY, moved).is_trusted() && !learned(10 * DAY, moved).is_trusted());
    }

    #[test]
    fn a_week_of_a_large_cluster_takes_a_few_kibibytes_and_a_wrong_clock_only_starts_it_again() {
        let mut series = learned(9 * DAY, |second| 40.0 * office_hours(second));
        assert!(serde_json::to_string(&series).unwrap().len() < 4500);
        series.record(1.0, Time::from_seconds(DAY));
        assert_eq!((series.peaks.len(), series.score()), (1, None));
    }
}
