//! Writing a group's desired size.
//!
//! A value below the true size makes the cloud terminate instances of its own choosing, undrained. So a raise is
//! computed from a fresh read, and never goes below a size seen or written a moment ago; and the size is lowered only
//! to cancel [owed](super::owed) capacity.

use std::time::Duration;

use tideline_cloudprovider::{CloudError, CloudErrorKind};

use super::{CLOUD_LAG, Group, gate, retry_delay};
use crate::model::{Cluster, Name, Time};
use crate::planner::safeguard::Safeguard;
use crate::planner::settings::HealthSettings;
use crate::planner::types::{Action, Failure, FailureKind, Notice, Outbox, PodRef, Purpose, Resize};

/// A raise that cannot be got through in this time fails, so that another group gets its turn.
const PATIENCE: Duration = Duration::from_secs(60);
/// A resize follows its read at once, to leave others little time for a write in between.
const SINCE_THE_REPLY: Duration = Duration::from_millis(500);
const RECHECK: Duration = Duration::from_secs(2);

/// Nodes that a scan decided to add.
#[derive(Clone, Debug, Default)]
pub(in crate::planner) struct Order {
    pub units: u32,
    /// Where each node is expected to land.
    pub zones: Vec<Name>,
    pub pods: Vec<PodRef>,
    pub purpose: Purpose,
}

#[derive(Default)]
pub(super) struct Resizing {
    raise: Option<Raise>,
    pub in_flight: Option<Write>,
    /// The highest desired size read lately. A lower reading may be a stale one.
    high_water: Option<(u32, Time)>,
    /// A write without an answer, which may yet land. No other value is written until it cannot.
    pub doubt: Option<(u32, Time)>,
    not_before: Time,
    failures: u32,
    last_error: Option<String>,
}

struct Raise {
    order: Order,
    since: Time,
    /// What was announced, once it has been sent.
    sent: Option<Resize>,
}

#[derive(Clone, Copy)]
pub(super) enum Write {
    Raise { to: u32, units: u32 },
    Cancel { to: u32 },
}

impl Resizing {
    pub fn queued(&self) -> u32 {
        self.raise.as_ref().map_or(0, |raise| raise.order.units)
    }

    pub fn queued_zones(&self) -> &[Name] {
        self.raise.as_ref().map_or(&[], |raise| &raise.order.zones)
    }

    /// Whether a write without an answer could have landed since the read that was asked for then.
    pub fn is_in_doubt(&self, read_asked: Time) -> bool {
        standing(self.doubt, read_asked).is_some()
    }

    /// Takes capacity that has come unasked off the queued raise.
    pub fn reduce_order(&mut self, units: u32) {
        let Some(Raise { order, .. }) = &mut self.raise else { return };
        let left = order.units.saturating_sub(units);
        let nodes_left = (order.zones.len() as u64 * u64::from(left)).div_ceil(order.units.max(1).into());
        order.zones.truncate(nodes_left as usize);
        order.units = left;
    }

    pub fn is_lowering(&self) -> bool {
        matches!(self.in_flight, Some(Write::Cancel { .. }))
    }

    /// Takes note of a desired size that a reply gave.
    pub fn note_size(&mut self, desired: u32, read_asked: Time, now: Time) {
        if desired >= standing(self.high_water, read_asked).unwrap_or(0) {
            self.high_water = Some((desired, now + CLOUD_LAG));
        }
    }

    pub fn on_decrement(&mut self, weight: u32) {
        if let Some((size, _)) = &mut self.high_water {
            *size = size.saturating_sub(weight);
        }
    }
}

/// A size that matters to reads asked for before its time.
fn standing(held: Option<(u32, Time)>, read_asked: Time) -> Option<u32> {
    held.filter(|(_, until)| read_asked < *until).map(|(size, _)| size)
}

impl Group {
    pub fn order(&mut self, order: Order, now: Time) {
        let queued =
            &mut self.resizing.raise.get_or_insert(Raise { order: Order::default(), since: now, sent: None }).order;
        queued.units += order.units;
        queued.zones.extend(order.zones);
        queued.pods.extend(order.pods);
        queued.purpose = queued.purpose.min(order.purpose);
        // A replacement is no sign of growing demand, and must not hold back the removal that it is for.
        if order.purpose != Purpose::Replacement {
            self.last_raised = Some(now);
        }
    }

    pub fn withdraw_order(&mut self) -> Option<Order> {
        self.trials.clear();
        self.resizing.raise.take().map(|raise| raise.order)
    }

    /// Sends the raise that is queued, or else lowers the size to `cancel_to`.
    pub(super) fn resize(
        &mut self,
        cancel_to: Option<u32>,
        cluster: &Cluster,
        health: &HealthSettings,
        out: &mut Outbox,
    ) {
        if self.is_writing() {
            return;
        }
        if self.resizing.raise.as_ref().is_some_and(|raise| out.reached(raise.since + PATIENCE)) {
            let error = self.resizing.last_error.take().unwrap_or_else(|| "its current size could not be read".into());
            self.abandon_raise(error, health, out);
        }
        if let Some(write) = self.next_write(cancel_to, out) {
            self.send(write, cluster, out);
        }
    }

    /// Raises the desired size to capacity that is there already, which launches nothing. Returns false if it cannot.
    pub(super) fn claim_overshoot(&mut self, cluster: &Cluster, out: &mut Outbox) -> bool {
        let to = self.filled.min(self.cloud.max);
        let refused = self.backed_off(out.now).is_some_and(|backoff| backoff.failure.kind == FailureKind::Resize);
        let possible = to > self.cloud.desired && !refused && Safeguard::NoDecrementOverSize.holds();
        if possible && self.resizing.raise.is_none() {
            self.send(Write::Raise { to, units: 0 }, cluster, out);
        }
        possible
    }

    /// Sends it if the last read allows, and otherwise sees to another.
    fn send(&mut self, write: Write, cluster: &Cluster, out: &mut Outbox) {
        if !out.reached(self.resizing.not_before) {
            return;
        }
        let is_just_read = self.is_fresh(out.now) && self.fresh_at.is_some_and(|at| out.now - at <= SINCE_THE_REPLY);
        if !is_just_read && Safeguard::ReadBeforeRaising.holds() {
            return self.read_soon(out.now);
        }
        let current = |held| standing(held, self.read_asked);
        let (Write::Raise { to, .. } | Write::Cancel { to }) = write;
        let undercuts = matches!(write, Write::Raise { .. })
            && current(self.resizing.high_water).is_some_and(|high| to < high)
            && Safeguard::NeverUndercutARecentRead.holds();
        let crosses =
            current(self.resizing.doubt).is_some_and(|doubted| doubted != to) && Safeguard::AwaitDoubtedResize.holds();
        let overlaps = self.in_doubt().1 > 0 && self.has_mixed_weights();
        if undercuts || crosses || overlaps || self.is_refused(to, cluster, out) {
            self.resizing.not_before = out.now + RECHECK;
            out.reached(self.resizing.not_before);
            return;
        }
        if let Some(raise) = self.resizing.raise.as_mut().filter(|raise| raise.sent.is_none()) {
            let (group, nodes) = (self.name.clone(), raise.order.zones.len() as u32);
            let resize = raise.sent.insert(Resize { group, from: self.cloud.desired, to, max: self.cloud.max, nodes });
            out.note(Notice::ScalingUp(resize.clone()));
        }
        (self.resizing.in_flight, self.fresh_at) = (Some(write), None);
        out.act(Action::SetDesired { group: self.name.clone(), desired: to });
    }

    fn is_refused(&mut self, to: u32, cluster: &Cluster, out: &mut Outbox) -> bool {
        let Err(refusal) = self.check_write(&gate::Write::SetDesired { to }, cluster, out) else { return false };
        self.resizing.last_error = Some(format!("Tideline refused {refusal}"));
        true
    }

    fn next_write(&mut self, cancel_to: Option<u32>, out: &mut Outbox) -> Option<Write> {
        if self.resizing.raise.is_none() {
            return cancel_to.map(|to| Write::Cancel { to });
        }
        // Capacity that was written off is still part of the desired size, and is asked for again first.
        let counted = self.filled + self.launching();
        let units = self.resizing.queued().min(self.cloud.max.saturating_sub(counted));
        if units == 0 {
            (self.resizing.raise, out.rescan) = (None, true);
            return None;
        }
        Some(Write::Raise { to: (counted + units).max(self.cloud.desired), units })
    }

    pub(super) fn on_desired_set(&mut self, result: Result<(), CloudError>, health: &HealthSettings, out: &mut Outbox) {
        let Some(write) = self.resizing.in_flight.take() else { return };
        let (Write::Raise { to, .. } | Write::Cancel { to }) = write;
        let Err(error) = result else { return self.on_written(write, out) };
        self.resizing.failures += 1;
        self.resizing.not_before = out.now + retry_delay(self.resizing.failures);
        match (error.kind, write) {
            (CloudErrorKind::Uncertain, Write::Raise { .. }) => self.resizing.doubt = Some((to, out.now + CLOUD_LAG)),
            (CloudErrorKind::Uncertain, Write::Cancel { .. }) => {
                self.resizing.doubt = Some((to, out.now + CLOUD_LAG));
                self.owed.lowered_by = Some(out.now + CLOUD_LAG);
            }
            (CloudErrorKind::Transient, _) => {}
            (_, Write::Raise { .. }) => return self.abandon_raise(error.message, health, out),
            (_, Write::Cancel { .. }) => self.resizing.not_before = out.now + health.initial_backoff.max(PATIENCE),
        }
        self.resizing.last_error = Some(error.message);
    }

    fn on_written(&mut self, write: Write, out: &mut Outbox) {
        (self.resizing.failures, self.resizing.last_error, out.rescan) = (0, None, true);
        match write {
            Write::Raise { to, units } => {
                self.wrote(to, out.now);
                self.launches.written_off = self.launches.written_off.saturating_sub(units);
                self.fill_order(units, out);
            }
            Write::Cancel { to } => {
                out.note(Notice::CapacityCancelled { group: self.name.clone(), from: self.cloud.desired, to });
                self.launches.written_off =
                    self.launches.written_off.saturating_sub(self.cloud.desired.saturating_sub(to));
                self.resizing.high_water = None;
                self.owed.lowered_by = self.owed.lowered_by.max(Some(out.now));
                self.wrote(to, out.now);
            }
        }
    }

    /// A rise that we did not see ourselves make is a write whose answer was lost, or somebody else's. Either way it
    /// brings the nodes that we wanted.
    pub(super) fn on_desired_read(&mut self, before: u32, out: &mut Outbox) {
        let desired = self.cloud.desired;
        self.resizing.note_size(desired, self.read_asked, out.now);
        if desired > before && self.resizing.raise.is_some() {
            let reclaimed = if self.resizing.doubt.is_some_and(|(doubted, _)| doubted == desired) {
                std::mem::take(&mut self.launches.written_off)
            } else {
                0
            };
            self.floor = Some((desired, out.now + CLOUD_LAG));
            self.fill_order(desired - before + reclaimed, out);
        }
    }

    /// Moves `units` of the queued order to the launches under way.
    fn fill_order(&mut self, units: u32, out: &mut Outbox) {
        let Some(mut raise) = self.resizing.raise.take() else { return };
        let order = &mut raise.order;
        let nodes = (order.zones.len() as u64 * u64::from(units.min(order.units))).div_ceil(order.units.max(1).into());
        self.launches.begin(units, order.zones.drain(..nodes as usize), out.now);
        if let Some(sent) = raise.sent.take() {
            let resize = Resize { to: self.cloud.desired, nodes: nodes as u32, ..sent };
            let (pods, purpose) = (std::mem::take(&mut order.pods), order.purpose);
            out.note(Notice::ScaledUp { resize, pods, purpose, gpu: self.gpu.clone() });
        }
        order.units = order.units.saturating_sub(units);
        self.resizing.raise = (order.units > 0).then_some(Raise { since: out.now, ..raise });
    }

    fn abandon_raise(&mut self, message: String, health: &HealthSettings, out: &mut Outbox) {
        let nodes = self.resizing.raise.take().map_or(0, |raise| raise.order.zones.len() as u32);
        self.read_soon(out.now);
        self.fail(nodes, Failure { kind: FailureKind::Resize, message }, health, out);
    }
}
