//! Makes the room that the operator's reservations ask for, and says how each fares.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Cluster, Control, Key, Name, Pod, Request, Reservation, Room, Scalable, Time, Uid, in_hours};
use crate::planner::controls::ReservationProgress;
use crate::planner::demand::{BatchResult, FakePodSet, FakePodSets, Fit, Origin, Scalables, UsableNodes};
use crate::planner::groups::{Group, Groups};
use crate::planner::headroom::{Asker, Headroom};
use crate::planner::types::{Outbox, Purpose, ReservationEstimate};

/// Nodes are ordered two boot times before the start, so that a failed launch can be made up for, and at least this
/// early.
const MIN_LEAD: Duration = Duration::from_mins(5);
/// How often the estimate of a reservation that has not begun is made again.
const ESTIMATE_INTERVAL: Duration = Duration::from_mins(5);

/// The reservations that are not over, by the key of their entry.
#[derive(Clone, Default)]
pub(in crate::planner) struct Reservations {
    open: BTreeMap<Name, Open>,
    scalables: Scalables,
}

#[derive(Clone)]
struct Open {
    control: Arc<Control>,
    reservation: Reservation,
    /// When its nodes are first ordered.
    begins: Time,
    /// Whether this scan makes room for it.
    is_active: bool,
    /// What the last scan has found. It is `None` unless the reservation is active, and its workload has been read.
    outlook: Option<Outlook>,
    /// The last estimate, and when it was made.
    estimate: Option<(ReservationEstimate, Time)>,
    /// Whether its workload is known, or is known to be missing.
    can_be_estimated: bool,
    /// Whether the scan is a trial, which treats the reservation as if it had begun.
    is_on_trial: bool,
}

/// How far one scan has got with a reservation.
#[derive(Clone, Default)]
struct Outlook {
    /// The index of each new node's group.
    raised_groups: Vec<usize>,
    is_awaited: bool,
    shortfall: Option<String>,
    /// The replicas that need no fake pod of this reservation.
    covered_replicas: usize,
}

impl Outlook {
    fn short(shortfall: String) -> Self {
        Self { shortfall: Some(shortfall), ..Self::default() }
    }
}

impl Reservations {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn has_totals(&self) -> bool {
        self.open.values().any(|open| open.is_active && matches!(open.reservation.room, Room::Totals { .. }))
    }

    /// Takes in the controls that are in force. What is known of a reservation lasts until its entry changes.
    pub fn update<'c>(&mut self, controls: impl Iterator<Item = (&'c Name, &'c Arc<Control>)>) {
        let mut known = std::mem::take(&mut self.open);
        for (key, control) in controls {
            let Request::Reserve(reservation) = &control.request else { continue };
            let open = known.remove(key).filter(|open| open.control == *control).unwrap_or_else(|| Open {
                control: Arc::clone(control),
                reservation: reservation.clone(),
                begins: Time::NEVER,
                is_active: false,
                outlook: None,
                estimate: None,
                can_be_estimated: true,
                is_on_trial: false,
            });
            self.open.insert(key.clone(), open);
        }
    }

    /// Decides which reservations are active, and adds a fake pod for each replica that one of them lacks.
    pub fn inject(&mut self, cluster: &Cluster, boot_time: Duration, sets: &mut FakePodSets, out: &mut Outbox) {
        let lead = MIN_LEAD.max(2 * boot_time);
        let mut of_workloads = Vec::new();
        for (key, open) in &mut self.open {
            // Once it has begun, a shorter boot time must not put it off again.
            open.begins = open.reservation.from.map_or(out.now, |from| from - lead).min(open.begins);
            open.is_active = open.is_on_trial || out.now >= open.begins;
            open.outlook = None;
            let needs_workload = open.is_active || open.estimate.is_none() || open.awaits_a_new_estimate(out.now);
            if let Room::Replicas { namespace, workload, replicas } = open.reservation.room.clone()
                && needs_workload
            {
                of_workloads.push((replicas, key.clone(), namespace, workload));
            }
        }
        // Reservations of one workload do not add up. Each adds what it has more than the next smaller.
        of_workloads.sort();
        let references = of_workloads.iter().map(|(_, _, namespace, workload)| (namespace, workload));
        let workloads = self.scalables.find(cluster, references, out);
        let mut reserved = BTreeMap::new();
        for (replicas, key, namespace, workload) in &of_workloads {
            let Some(open) = self.open.get_mut(key) else { continue };
            let found = workloads.get(&(namespace, workload));
            open.can_be_estimated = found.is_some();
            open.outlook = match found.filter(|_| open.is_active) {
                None => None,
                Some(Err(error)) => Some(Outlook::short(error.replacen("There", "there", 1))),
                Some(Ok(found)) => {
                    let covered = reserved.insert((namespace, workload), *replicas).unwrap_or(0).max(found.pods);
                    let origin = Origin {
                        key: &Key::new(namespace.clone(), key.clone()),
                        uid: Uid::new(key),
                        created: open.begins.min(out.now),
                        purpose: Purpose::Reservation,
                    };
                    let lacking = replicas.saturating_sub(covered);
                    sets.add(origin, &[(found.pod, lacking)], UsableNodes::New, Fit::AsManyAsPossible);
                    Some(Outlook { covered_replicas: covered as usize, ..Outlook::default() })
                }
            };
        }
    }

    pub fn add_totals(&mut self, headroom: &mut Headroom, groups: &Groups) {
        for (key, open) in self.open.iter_mut().filter(|(_, open)| open.is_active) {
            let Room::Totals { group, totals } = &open.reservation.room else { continue };
            let asker = Asker::Reservation { entry: key.clone(), control: Arc::clone(&open.control) };
            open.outlook = Some(match groups.scope_called(group.as_deref()) {
                Ok(scope) => {
                    totals.iter().for_each(|total| headroom.add_total(scope, *total, asker.clone()));
                    Outlook::default()
                }
                Err(problem) => Outlook::short(problem),
            });
        }
    }

    pub fn on_batch_result(&mut self, set: &FakePodSet, result: &BatchResult) {
        let Some(Open { outlook: Some(outlook), reservation, .. }) = self.open.get_mut(&set.origin.name) else {
            return;
        };
        let Room::Replicas { replicas, .. } = reservation.room else { return };
        outlook.raised_groups.clone_from(&result.raised_groups);
        outlook.is_awaited = result.ready < set.pods.len();
        let possible = outlook.covered_replicas + result.placed;
        outlook.shortfall = (result.no_scale_ups.first())
            .map(|why| format!("there can be room for only {possible} of its {replicas} replicas: {why}"));
    }

    /// Takes note of what scale-up has done for the totals.
    pub fn on_totals(&mut self, headroom: &Headroom) {
        for (asker, result) in headroom.totals() {
            let Asker::Reservation { entry, .. } = asker else { continue };
            let Some(outlook) = self.open.get_mut(entry).and_then(|open| open.outlook.as_mut()) else { continue };
            outlook.raised_groups.extend(&result.raised_groups);
            outlook.is_awaited |= !result.is_ready;
            outlook.shortfall = outlook.shortfall.take().or(result.shortfall.clone());
        }
    }

    pub fn on_halt(&mut self) {
        for outlook in self.open.values_mut().filter_map(|open| open.outlook.as_mut()) {
            *outlook = Outlook::short("all scaling has halted".into());
        }
    }

    /// Takes in a workload's template, with which the next scan can estimate its reservations.
    pub fn on_template(
        &mut self,
        namespace: Name,
        workload: Scalable,
        result: Result<Option<Box<Pod>>, String>,
        out: &mut Outbox,
    ) {
        let subject = Room::Replicas { namespace: namespace.clone(), workload: workload.clone(), replicas: 0 };
        for open in self.open.values_mut().filter(|open| open.reservation.room.has_the_subject_of(&subject)) {
            open.can_be_estimated = true;
        }
        self.scalables.on_read(namespace, workload, result, out);
    }

    /// Of the reservations that start later, the one whose estimate is the most overdue, if any is due.
    pub fn due_for_an_estimate(&self, now: Time) -> Option<Name> {
        let is_due = |open: &Open| {
            open.reservation.from.is_some_and(|from| now < from)
                && open.can_be_estimated
                && (open.estimate.is_none() || open.awaits_a_new_estimate(now))
        };
        let due = self.open.iter().filter(|(_, open)| is_due(open));
        due.min_by_key(|(_, open)| open.estimate.as_ref().map(|(_, made)| *made)).map(|(key, _)| key.clone())
    }

    /// Makes the next scan treat the reservation as if it had begun. This is for a copy of the planner.
    pub fn put_on_trial(&mut self, key: &Name) {
        if let Some(open) = self.open.get_mut(key) {
            open.is_on_trial = true;
        }
    }

    /// Takes the estimate from a copy that has scanned with the reservation on trial. `groups` are that copy's.
    pub fn estimate_from(&mut self, trial: &Self, key: &Name, groups: &[Group], now: Time) {
        let Some((open, tried)) = self.open.get_mut(key).zip(trial.open.get(key)) else { return };
        if let Some(estimate) = tried.estimate_now(groups, now) {
            open.estimate = Some((estimate, now));
        }
    }

    /// A reservation that begins without an estimate takes that of the scan which first orders its nodes. Any later
    /// scan would find that it adds none.
    pub fn estimate_those_that_began(&mut self, groups: &[Group], now: Time) {
        for open in self.open.values_mut().filter(|open| open.estimate.is_none()) {
            open.estimate = open.estimate_now(groups, now).map(|estimate| (estimate, now));
        }
    }

    pub fn progress(&self, key: &Name) -> ReservationProgress {
        let Some(open) = self.open.get(key) else { return ReservationProgress::default() };
        let estimate = open.estimate.as_ref().map(|(estimate, _)| estimate.clone());
        let (shortfall, detail) = match (&open.outlook, &estimate) {
            (Some(Outlook { shortfall, is_awaited: true, .. }), _) => (shortfall, "its nodes are on their way".into()),
            (Some(Outlook { shortfall, .. }), _) => (shortfall, "its room is ready".into()),
            (None, Some(ReservationEstimate { shortfall, .. })) if !open.is_active => {
                (shortfall, format!("its room will be made from {}", open.begins))
            }
            (None, _) => (&None, String::new()),
        };
        ReservationProgress { is_blocked: shortfall.is_some(), detail: shortfall.clone().unwrap_or(detail), estimate }
    }
}

impl Open {
    /// Counts and prices the nodes that the last scan has planned for the reservation.
    fn estimate_now(&self, groups: &[Group], now: Time) -> Option<ReservationEstimate> {
        let Outlook { raised_groups, shortfall, .. } = self.outlook.as_ref()?;
        let price = |index: &usize| groups[*index].price_of_next_node(groups[*index].target());
        let cost_per_hour: Option<f64> = raised_groups.iter().map(price).sum();
        let hours = in_hours(self.reservation.until - self.begins.max(now));
        Some(ReservationEstimate {
            nodes: raised_groups.len(),
            cost_per_hour,
            cost: cost_per_hour.map(|per_hour| per_hour * hours),
            shortfall: shortfall.clone(),
        })
    }

    fn awaits_a_new_estimate(&self, now: Time) -> bool {
        now < self.begins && self.estimate.as_ref().is_some_and(|(_, made)| now >= *made + ESTIMATE_INTERVAL)
    }
}
