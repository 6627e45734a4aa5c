//! Reads each `--signal` from Prometheus, and keeps its total in force for as long as that can be trusted.
//!
//! A read is an action like any other, so no scan waits for it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{MainResource, Resources, Signal, Time, Total};
use crate::planner::census::{Census, GroupCensus};
use crate::planner::groups::{Group, Groups};
use crate::planner::headroom::{Asker, Headroom};
use crate::planner::types::{Action, Notice, Outbox, SignalReport};

const READ_INTERVAL: Duration = Duration::from_secs(15);
/// The last good reading holds this long, which outlasts a restart of Prometheus.
const HOLD_TIME: Duration = Duration::from_mins(5);
/// A total that is this many times what the groups could ever have is taken for a mistake, such as a wrong unit.
const ABSURD_FACTOR: f64 = 2.0;

/// The last good reading of each signal, by its flag's text.
pub(in crate::planner) type SavedSignals = BTreeMap<String, Reading>;

/// The state of each signal, in the order of the flags.
#[derive(Clone, Default)]
pub(in crate::planner) struct Signals(Vec<State>);

#[derive(Clone)]
struct State {
    signal: Arc<Signal>,
    /// When to read it next. It is `None` while a read is under way.
    due: Option<Time>,
    /// The answer that the next scan is to judge, in cores, bytes or GPUs, and when it came.
    answer: Option<(Result<f64, String>, Time)>,
    last_good: Option<Reading>,
    problem: Option<String>,
    shortfall: Option<String>,
}

/// A total's amount, and when it was read. This is part of the saved state.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(in crate::planner) struct Reading {
    amount: i64,
    at: Time,
}

impl Signals {
    pub fn new(signals: &[Arc<Signal>]) -> Self {
        let state = |signal: &Arc<Signal>| State {
            signal: signal.clone(),
            due: Some(Time::default()),
            answer: None,
            last_good: None,
            problem: None,
            shortfall: None,
        };
        Self(signals.iter().map(state).collect())
    }

    pub fn has_totals(&self) -> bool {
        self.0.iter().any(|state| state.last_good.is_some())
    }

    pub fn read_if_due(&mut self, out: &mut Outbox) {
        for (index, state) in self.0.iter_mut().enumerate() {
            if state.due.take_if(|due| out.reached(*due)).is_some() {
                out.act(Action::ReadSignal { index, query: state.signal.query.clone() });
            }
        }
    }

    pub fn on_read(&mut self, index: usize, result: Result<f64, String>, out: &mut Outbox) {
        let Some(state) = self.0.get_mut(index) else { return };
        let in_force = state.last_good.map_or(0.0, |reading| reading.amount as f64);
        out.rescan |= result.as_ref().is_ok_and(|value| value * state.signal.resource.amount_of_a_unit() > in_force);
        state.answer = Some((result, out.now));
        state.due = Some(out.now + READ_INTERVAL);
    }

    /// Judges the new answers, and adds the totals that hold.
    pub fn add_totals(&mut self, headroom: &mut Headroom, groups: &Groups, census: &Census, out: &mut Outbox) {
        for state in &mut self.0 {
            let scope = groups.scope_called(state.signal.group.as_deref());
            let had_problem = state.problem.is_some();
            if let Some((answer, at)) = state.answer.take() {
                let amount =
                    scope.clone().and_then(|scope| judge(answer?, state.signal.resource, scope, groups, census));
                state.last_good =
                    amount.as_ref().ok().map(|amount| Reading { amount: *amount, at }).or(state.last_good);
                state.problem = amount.err();
            }
            let is_dropped = state.last_good.take_if(|reading| out.now >= reading.at + HOLD_TIME).is_some();
            if is_dropped {
                state.problem.get_or_insert_with(|| "it has not been read for 5 minutes".into());
            }
            state.shortfall = None;
            if is_dropped || had_problem != state.problem.is_some() {
                out.note(Notice::SignalChanged(state.report()));
            }
            if let (Some(total), Ok(scope)) = (state.total(), scope) {
                headroom.add_total(scope, total, Asker::Signal(Arc::clone(&state.signal)));
            }
        }
    }

    /// Takes note of what scale-up has done for the totals.
    pub fn on_totals(&mut self, headroom: &Headroom) {
        for (asker, result) in headroom.totals() {
            if let Asker::Signal(signal) = asker
                && let Some(state) = self.0.iter_mut().find(|state| state.signal == *signal)
            {
                state.shortfall.clone_from(&result.shortfall);
            }
        }
    }

    pub fn report(&self) -> Vec<SignalReport> {
        self.0.iter().map(State::report).collect()
    }

    pub fn save(&self) -> SavedSignals {
        self.0.iter().filter_map(|state| Some((state.signal.flag_value(), state.last_good?))).collect()
    }

    /// Without this, a new leader could remove the nodes that a signal holds before it has read that signal.
    pub fn restore(&mut self, saved: &SavedSignals, now: Time) {
        for state in &mut self.0 {
            let reading = saved.get(&state.signal.flag_value()).filter(|reading| now < reading.at + HOLD_TIME);
            state.last_good = reading.map(|reading| Reading { at: reading.at.min(now), ..*reading });
        }
    }
}

impl State {
    fn total(&self) -> Option<Total> {
        Some(Total { resource: self.signal.resource, amount: self.last_good?.amount })
    }

    fn report(&self) -> SignalReport {
        let Self { signal, problem, shortfall, .. } = self.clone();
        SignalReport { signal, total: self.total(), problem, shortfall }
    }
}

/// Returns the amount that a value asks for, or why it is of no use.
fn judge(
    value: f64,
    resource: MainResource,
    scope: Option<usize>,
    groups: &Groups,
    census: &Census,
) -> Result<i64, String> {
    if !(value.is_finite() && value >= 0.0) {
        return Err(format!("its value is {value}, which is no amount"));
    }
    let in_scope =
        groups.all.iter().zip(&census.groups).enumerate().filter(|(index, _)| scope.is_none_or(|own| own == *index));
    let most: f64 = in_scope.map(|(_, (group, members))| amount_at_maximum(resource, group, members)).sum();
    let amount = (value * resource.amount_of_a_unit()).ceil();
    if amount > ABSURD_FACTOR * most {
        let [asked, most] = [amount, most].map(|amount| Total { resource, amount: amount as i64 });
        return Err(format!("it asks for {asked}, where the groups can have at most {most}; check its unit"));
    }
    Ok(amount as i64)
}

/// What the group would have allocatable at its maximum size, with the largest nodes that it is known to have.
fn amount_at_maximum(resource: MainResource, group: &Group, members: &GroupCensus) -> f64 {
    let machines = group.cloud.template.iter().flat_map(|template| &template.machines);
    let predicted = machines.map(|machine| resource.amount_in(&Resources::from(&machine.allocatable)));
    let real = members.members.iter().map(|member| resource.amount_in(&member.node.allocatable));
    predicted.chain(real).max().unwrap_or(0) as f64 * f64::from(group.cloud.max)
}
