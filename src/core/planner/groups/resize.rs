//! Writing a group's desired size.
//!
//! A value below the true size makes the cloud terminate instances of its own choosing, undrained. So a raise is
//! computed from a fresh read, and never goes below a size seen or written a moment ago; and the size is lowered only
//! to cancel [owed](super::owed) capacity.

use std::time::Duration;

use tideline_cloudprovider::{CloudError, CloudErrorKind};

use super::{Group, HeldSize, Trial, gate, retry_delay};
use crate::model::{Cluster, Name, Time};
use crate::planner::safeguard::Safeguard;
use crate::planner::settings::HealthSettings;
use crate::planner::types::{Action, Failure, FailureKind, Notice, Outbox, PodRef, Purpose, Resize};

/// A raise that cannot be got through in this time fails, so that another group gets its turn.
const RAISE_TIMEOUT: Duration = Duration::from_secs(60);
/// A resize follows its read at once, to leave others little time for a write in between.
const MAX_DELAY_AFTER_READ: Duration = Duration::from_millis(500);
/// A write that is unsafe or refused is considered again after this long.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A launch in a chosen zone waits this long for the group's other launches, and then the cloud chooses after all.
const MAX_WAIT_FOR_OTHER_LAUNCHES: Duration = Duration::from_secs(15);

/// Nodes that a scan decided to add.
#[derive(Clone, Debug, Default)]
pub(in crate::planner) struct Order {
    pub units: u32,
    /// Where each node is expected to land.
    pub zones: Vec<Name>,
    /// The nodes are to be [launched](super::zone_launches) in those zones.
    pub chooses_zones: bool,
    pub pods: Vec<PodRef>,
    pub purpose: Purpose,
}

impl Order {
    pub fn merge(&mut self, other: Self) {
        self.units += other.units;
        self.zones.extend(other.zones);
        self.chooses_zones |= other.chooses_zones;
        self.pods.extend(other.pods);
        self.purpose = self.purpose.min(other.purpose);
    }

    /// How many of the order's nodes make up so many of its units, rounded up.
    fn nodes_for(&self, units: u32) -> usize {
        (self.zones.len() as u64 * u64::from(units)).div_ceil(self.units.max(1).into()) as usize
    }
}

/// A group's queued raise, and the state of the writes to its desired size.
#[derive(Clone, Default)]
pub(super) struct Resizing {
    raise: Option<Raise>,
    pub in_flight: Option<SizeWrite>,
    /// The highest desired size read lately. A lower reading may be a stale one.
    high_water: Option<HeldSize>,
    /// A write without an answer, which may yet land. No other value is written until it cannot.
    pub doubt: Option<HeldSize>,
    /// That write was a launch, which adds to the size.
    doubt_is_a_launch: bool,
    not_before: Time,
    failures: u32,
    last_error: Option<String>,
}

/// The orders that the desired size does not include yet.
#[derive(Clone)]
struct Raise {
    order: Order,
    since: Time,
    /// What was announced, once it has been sent.
    sent: Option<Resize>,
    /// How many of the order's pods the last write was for. The others came later, and belong to the next raise.
    pods_sent: usize,
}

/// A write to the desired size.
#[derive(Clone, Copy)]
pub(super) enum SizeWrite {
    /// The write asks for `units` of the queued order.
    Raise { to: u32, units: u32 },
    /// The write launches `units` of the queued order in its first zone, which should leave the size at `to`.
    Launch { to: u32, units: u32 },
    /// The write cancels owed capacity.
    Cancel { to: u32 },
}

impl SizeWrite {
    fn size(self) -> u32 {
        let (Self::Raise { to, .. } | Self::Launch { to, .. } | Self::Cancel { to }) = self;
        to
    }
}

impl Resizing {
    /// The capacity units of the queued raise.
    pub fn queued(&self) -> u32 {
        self.raise.as_ref().map_or(0, |raise| raise.order.units)
    }

    pub fn queued_zones(&self) -> &[Name] {
        self.raise.as_ref().map_or(&[], |raise| &raise.order.zones)
    }

    /// The size that a write without an answer could have left since the read that was asked for at `read_asked`.
    pub fn doubted_size(&self, read_asked: Time) -> Option<u32> {
        self.doubt?.for_read(read_asked)
    }

    fn highest_recent_size(&self, read_asked: Time) -> Option<u32> {
        self.high_water?.for_read(read_asked)
    }

    /// Takes capacity that has come unasked off the queued raise.
    pub fn reduce_order(&mut self, units: u32) {
        let Some(Raise { order, .. }) = &mut self.raise else { return };
        let units_left = order.units.saturating_sub(units);
        order.zones.truncate(order.nodes_for(units_left));
        order.units = units_left;
    }

    /// Takes nodes off the queued raise: those after the first `kept` whose zone passes the test. Returns how many.
    pub fn drop_nodes(&mut self, kept: usize, is_dropped: impl Fn(&Name) -> bool) -> u32 {
        let Some(Raise { order, .. }) = &mut self.raise else { return 0 };
        let dropped = order.zones.extract_if(kept.min(order.zones.len()).., |zone| is_dropped(zone)).count() as u32;
        order.units = order.units.saturating_sub(dropped);
        self.raise.take_if(|raise| raise.order.units == 0);
        dropped
    }

    /// Holds other writes back until a read shows the size that a launch should leave, or no longer can.
    pub fn await_launch(&mut self, size: HeldSize) {
        (self.doubt, self.doubt_is_a_launch) = (Some(size), true);
    }

    /// Puts the next write off, as this one has failed.
    pub fn note_failure(&mut self, error: String, now: Time) {
        self.failures += 1;
        self.not_before = now + retry_delay(self.failures);
        self.last_error = Some(error);
    }

    pub fn is_lowering(&self) -> bool {
        matches!(self.in_flight, Some(SizeWrite::Cancel { .. }))
    }

    /// Takes note of a desired size that a reply gave, and that reads may fail to show `until` then.
    pub fn note_size(&mut self, desired: u32, read_asked: Time, until: Time) {
        if desired >= self.highest_recent_size(read_asked).unwrap_or(0) {
            self.high_water = Some(HeldSize::new(desired, until));
        }
    }

    pub fn on_decrement(&mut self, weight: u32) {
        if let Some(high_water) = &mut self.high_water {
            high_water.lower_by(weight);
        }
    }
}

impl Group {
    /// Adds an order to the queued raise, which is sent once the group has been read afresh.
    pub fn order(&mut self, order: Order, now: Time) {
        let empty = Raise { order: Order::default(), since: now, sent: None, pods_sent: 0 };
        self.resizing.raise.get_or_insert(empty).order.merge(order);
    }

    /// Sends the raise that is queued, or else lowers the size to `cancel_to`. A pause drops the queued raise.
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
        if self.pauses.scale_up.is_some() && self.resizing.raise.take().is_some() {
            self.trials.iter_mut().for_each(Trial::on_launch_failed);
            out.rescan = true;
        }
        if self.resizing.raise.as_ref().is_some_and(|raise| out.reached(raise.since + RAISE_TIMEOUT)) {
            let error = self.resizing.last_error.take().unwrap_or_else(|| "its current size could not be read".into());
            self.abandon_raise(Failure::new(FailureKind::Resize, error), health, out);
        }
        if let Some(write) = self.next_write(cancel_to, out) {
            self.send(write, cluster, out);
        }
    }

    /// Whether the group is over its desired size, and the size can be raised towards the capacity that is there.
    pub(super) fn can_claim_overshoot(&self, now: Time) -> bool {
        let was_refused = self.backed_off(now).is_some_and(|backoff| backoff.failure.kind == FailureKind::Resize);
        self.filled.min(self.cloud.max) > self.cloud.desired && !was_refused && Safeguard::NoDecrementOverSize.holds()
    }

    /// Raises the desired size to capacity that is there already, which launches nothing. A queued raise goes first.
    pub(super) fn claim_overshoot(&mut self, cluster: &Cluster, out: &mut Outbox) {
        if self.resizing.raise.is_none() {
            self.send(SizeWrite::Raise { to: self.filled.min(self.cloud.max), units: 0 }, cluster, out);
        }
    }

    /// Sends the write if the last read allows it. Otherwise this asks for another read, or puts the write off.
    fn send(&mut self, write: SizeWrite, cluster: &Cluster, out: &mut Outbox) {
        if !out.reached(self.resizing.not_before) {
            return;
        }
        let is_just_read =
            self.is_fresh(out.now) && self.fresh_at.is_some_and(|replied| out.now - replied <= MAX_DELAY_AFTER_READ);
        if !is_just_read && Safeguard::ReadBeforeRaising.holds() {
            self.read_soon(out.now);
            return;
        }
        let to = write.size();
        if self.must_wait(write) || self.is_refused(to, cluster, out) {
            self.resizing.not_before = out.now + RECHECK_INTERVAL;
            out.reached(self.resizing.not_before);
            return;
        }
        if let Some(raise) = &mut self.resizing.raise {
            raise.pods_sent = raise.order.pods.len();
            if raise.sent.is_none() {
                let nodes = raise.order.zones.len() as u32;
                let resize =
                    Resize { group: self.name.clone(), from: self.cloud.desired, to, max: self.cloud.max, nodes };
                raise.sent = Some(resize.clone());
                out.note(Notice::ScalingUp(resize));
            }
        }
        self.resizing.in_flight = Some(write);
        self.fresh_at = None;
        let group = self.name.clone();
        out.act(match (write, self.resizing.queued_zones().first()) {
            (SizeWrite::Launch { units, .. }, Some(zone)) => {
                Action::Launch { group, zone: zone.clone(), instances: units }
            }
            _ => Action::SetDesired { group, from: self.cloud.desired, desired: to },
        });
    }

    /// Whether something that the last read may not show makes the write unsafe for now.
    fn must_wait(&self, write: SizeWrite) -> bool {
        let size = write.size();
        let is_a_launch = matches!(write, SizeWrite::Launch { .. });
        let is_below_a_recent_read = !matches!(write, SizeWrite::Cancel { .. })
            && self.resizing.highest_recent_size(self.read_asked).is_some_and(|highest| size < highest)
            && Safeguard::NeverUndercutARecentRead.holds();
        // Writing the same size twice does no harm, but adding the same delta twice does.
        let launch_may_yet_land = self.resizing.doubt_is_a_launch && self.filled < size;
        let involves_a_delta = self.provider.resizes_by_delta || is_a_launch || launch_may_yet_land;
        let may_be_repeated = !involves_a_delta || !Safeguard::NeverRepeatAnIncrease.holds();
        let races_a_resize =
            self.resizing.doubted_size(self.read_asked).is_some_and(|doubted| doubted != size || !may_be_repeated)
                && Safeguard::AwaitUnansweredResize.holds();
        let races_a_termination =
            self.terminations_in_doubt().decrement > 0 && (self.has_mixed_weights() || is_a_launch);
        // A lagging read may show the size from before our last cancellation, and lowering that would raise the size.
        let undoes_a_cancellation = matches!(write, SizeWrite::Cancel { .. })
            && self.floor.and_then(|written| written.for_read(self.read_asked)).is_some_and(|written| size > written);
        is_below_a_recent_read || races_a_resize || races_a_termination || undoes_a_cancellation
    }

    fn is_refused(&mut self, to: u32, cluster: &Cluster, out: &mut Outbox) -> bool {
        let Err(refusal) = self.check_write(&gate::Write::SetDesired { to }, cluster, out) else { return false };
        self.resizing.last_error = Some(format!("Tideline refused {refusal}"));
        true
    }

    fn next_write(&mut self, cancel_to: Option<u32>, out: &mut Outbox) -> Option<SizeWrite> {
        if self.resizing.raise.is_none() {
            return cancel_to.map(|to| SizeWrite::Cancel { to });
        }
        // If a launch has brought its instances without raising the size, the cloud would terminate as many.
        let launched_size = self.resizing.doubted_size(self.read_asked).filter(|_| self.resizing.doubt_is_a_launch);
        if let Some(to) = launched_size.filter(|size| self.cloud.desired < *size && *size <= self.filled) {
            return Some(SizeWrite::Raise { to, units: to - self.cloud.desired });
        }
        // Capacity that was written off is still part of the desired size, and is asked for again first.
        let counted = self.filled + self.launching();
        let units = self.resizing.queued().min(self.cloud.max.saturating_sub(counted));
        if units == 0 {
            self.resizing.raise = None;
            out.rescan = true;
            return None;
        }
        if self.can_launch_in_zone(out.now)
            && let Some(raise) = self.resizing.raise.as_mut().filter(|raise| raise.order.chooses_zones)
        {
            // The nodes of a launch that no read has shown yet stay in front.
            if launched_size.is_none() {
                raise.order.zones.sort();
            }
            let waits_until = raise.since + MAX_WAIT_FOR_OTHER_LAUNCHES;
            let launch = self.next_launch(self.resizing.queued_zones(), units);
            if launch.is_some() || (self.launching() > 0 && !out.reached(waits_until)) {
                return launch;
            }
        }
        Some(SizeWrite::Raise { to: (counted + units).max(self.cloud.desired), units })
    }

    pub(super) fn on_desired_set(&mut self, result: Result<(), CloudError>, health: &HealthSettings, out: &mut Outbox) {
        let Some(write) = self.resizing.in_flight.take() else { return };
        let Err(error) = result else { return self.on_written(write, out) };
        self.resizing.note_failure(error.message.clone(), out.now);
        match (error.kind, write) {
            (CloudErrorKind::Uncertain, _) => {
                let lands_by = out.now + self.provider.write_lag;
                self.resizing.doubt = Some(HeldSize::new(write.size(), lands_by));
                self.resizing.doubt_is_a_launch = false;
                if matches!(write, SizeWrite::Cancel { .. }) {
                    self.owed.lowered_by = Some(lands_by);
                }
            }
            (CloudErrorKind::Transient, _) => {}
            (_, SizeWrite::Raise { .. } | SizeWrite::Launch { .. }) => {
                self.resizing.last_error = None;
                let denied = error.kind == CloudErrorKind::Denied;
                let failure = Failure { denied, ..Failure::new(FailureKind::Resize, error.message) };
                self.abandon_raise(failure, health, out);
            }
            (_, SizeWrite::Cancel { .. }) => {
                self.resizing.not_before = out.now + health.initial_backoff.max(RAISE_TIMEOUT)
            }
        }
    }

    fn on_written(&mut self, write: SizeWrite, out: &mut Outbox) {
        self.resizing.failures = 0;
        self.resizing.last_error = None;
        out.rescan = true;
        match write {
            SizeWrite::Raise { to, units } | SizeWrite::Launch { to, units } => {
                self.record_written_size(to, out.now);
                self.launches.written_off = self.launches.written_off.saturating_sub(units);
                self.fill_order(units, out);
            }
            SizeWrite::Cancel { to } => {
                out.note(Notice::CapacityCancelled { group: self.name.clone(), from: self.cloud.desired, to });
                let cancelled = self.cloud.desired.saturating_sub(to);
                self.launches.written_off = self.launches.written_off.saturating_sub(cancelled);
                self.resizing.high_water = None;
                self.owed.lowered_by = self.owed.lowered_by.max(Some(out.now));
                self.record_written_size(to, out.now);
            }
        }
    }

    /// Takes in the desired size of a new read. A rise that we did not see ourselves make is a write whose answer was
    /// lost, or somebody else's. Either way it brings the nodes that we wanted.
    pub(super) fn on_desired_read(&mut self, before: u32, out: &mut Outbox) {
        let desired = self.cloud.desired;
        self.resizing.note_size(desired, self.read_asked, out.now + self.provider.read_lag);
        if desired > before && self.resizing.raise.is_some() {
            // A raise of ours asks again for the capacity that was written off.
            let is_our_write = self.resizing.doubt.is_some_and(|doubt| doubt.size == desired);
            let reclaimed = if is_our_write { std::mem::take(&mut self.launches.written_off) } else { 0 };
            // A delta lands only once, so the next raise need not wait for it any longer.
            if is_our_write && (self.provider.resizes_by_delta || self.resizing.doubt_is_a_launch) {
                self.resizing.doubt = None;
            }
            self.floor = Some(HeldSize::new(desired, out.now + self.provider.read_lag));
            self.fill_order(desired - before + reclaimed, out);
        }
    }

    /// Moves `units` of the queued order to the launches under way.
    fn fill_order(&mut self, units: u32, out: &mut Outbox) {
        let Some(mut raise) = self.resizing.raise.take() else { return };
        let order = &mut raise.order;
        let nodes = order.nodes_for(units.min(order.units));
        self.launches.begin(units, order.zones.drain(..nodes), out.now);
        if let Some(sent) = raise.sent.take() {
            let resize = Resize { to: self.cloud.desired, nodes: nodes as u32, ..sent };
            let is_partly_filled = units < order.units;
            let pods_served = if is_partly_filled { std::mem::take(&mut raise.pods_sent) } else { order.pods.len() };
            let pods = order.pods.drain(..pods_served).collect();
            out.note(Notice::ScaledUp { resize, pods, purpose: order.purpose, gpu: self.gpu.clone() });
        }
        order.units = order.units.saturating_sub(units);
        if order.units > 0 {
            self.resizing.raise = Some(Raise { since: out.now, ..raise });
        }
    }

    fn abandon_raise(&mut self, failure: Failure, health: &HealthSettings, out: &mut Outbox) {
        let nodes = self.resizing.raise.take().map_or(0, |raise| raise.order.zones.len() as u32);
        self.read_soon(out.now);
        self.fail(nodes, failure, health, out);
    }
}
