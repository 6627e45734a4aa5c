//! With `--launch-in-zone`, a raise for pods that need certain zones launches its instances there, one zone at a time.
//!
//! Such a launch adds to the desired size, and the cloud does not document all that it does. So even an answered one is
//! treated like a raise without an answer: it is never sent again, and it counts once a read of the group shows it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tideline_cloudprovider::notation::format_duration;
use tideline_cloudprovider::{CloudError, CloudErrorKind, FailureCause, Launch};

use super::resize::SizeWrite;
use super::{Group, HeldSize};
use crate::model::{Name, Time};
use crate::planner::settings::HealthSettings;
use crate::planner::types::{Failure, Notice, Outbox};

/// The cloud launches no more instances in one call.
const MAX_UNITS: usize = 100;
/// After a refusal, such as for a missing permission, the group is only resized for this long.
const REFUSAL_TIME: Duration = Duration::from_hours(1);

/// What earlier launches of a group have shown. This is part of the saved state.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::planner) struct ZoneLaunches {
    /// The zones that are not asked for a while, each with its failure and the end of that time.
    short_zones: BTreeMap<Name, (Failure, Time)>,
    refused_until: Time,
}

impl ZoneLaunches {
    /// Returns `None` if none of it holds any more.
    pub(super) fn still_in_force(&self, now: Time) -> Option<Self> {
        let mut in_force = self.clone();
        in_force.short_zones.retain(|_, (_, until)| now < *until);
        (!in_force.short_zones.is_empty() || now < in_force.refused_until).then_some(in_force)
    }

    /// Limits each time to what a previous leader could have meant by it.
    pub(super) fn clamp_times(&mut self, health: &HealthSettings, now: Time) {
        self.refused_until = self.refused_until.min(now + REFUSAL_TIME);
        for (_, until) in self.short_zones.values_mut() {
            *until = (*until).min(now + health.initial_backoff);
        }
    }
}

impl Group {
    /// Whether the zone of the group's next node can be chosen. The cloud would undo that if it evens the zones out.
    pub fn can_launch_in_zone(&self, now: Time) -> bool {
        let Some(template) = &self.cloud.template else { return false };
        let spot = self.cloud.spot;
        let has_one_capacity_type = spot.percent == 0 || (spot.percent == 100 && spot.on_demand_base == 0);
        template.zones.len() > 1
            && template.machines.iter().all(|machine| machine.weight == 1)
            && has_one_capacity_type
            && !self.cloud.rebalances_zones
            && !self.details.launches_only_by_resize
            && now >= self.zone_launches.refused_until
    }

    /// Why the zone is not asked for nodes at the moment.
    pub fn shortage_in(&self, zone: &str, now: Time) -> Option<&Failure> {
        self.zone_launches.short_zones.get(zone).filter(|(_, until)| now < *until).map(|(failure, _)| failure)
    }

    /// The launch for the first of the `zones`, which are sorted. It is `None` unless the group has exactly its desired
    /// size, as nothing says whether a launch would fill what is missing or add to it.
    pub(super) fn next_launch(&self, zones: &[Name], max_units: u32) -> Option<SizeWrite> {
        let in_first_zone = zones.iter().take_while(|zone| Some(*zone) == zones.first()).count();
        let units = max_units.min(in_first_zone.min(MAX_UNITS) as u32);
        (units > 0 && self.filled == self.cloud.desired).then(|| SizeWrite::Launch { to: self.filled + units, units })
    }

    pub(super) fn on_launched(
        &mut self,
        result: Result<Launch, CloudError>,
        health: &HealthSettings,
        out: &mut Outbox,
    ) {
        let Some(SizeWrite::Launch { to, units }) = self.resizing.in_flight.take() else { return };
        let lands_by = out.now + self.provider.write_lag;
        self.read_soon(out.now);
        match result {
            Ok(Launch { instances, failure, .. }) => {
                let launched = units.min(instances.len() as u32);
                if launched > 0 || failure.is_none() {
                    // A reply with neither instances nor an error says nothing.
                    let size = if failure.is_some() { to - units + launched } else { to };
                    self.resizing.await_launch(HeldSize::new(size, lands_by));
                }
                if let Some(failure) = failure.filter(|_| launched < units) {
                    let is_of_the_zone =
                        matches!(failure.cause, FailureCause::NoCapacity | FailureCause::SubnetAddresses);
                    self.on_shortage(
                        launched,
                        Failure::new(failure.cause.into(), failure.message),
                        is_of_the_zone,
                        health,
                        out,
                    );
                }
            }
            Err(error) if error.kind == CloudErrorKind::Uncertain => {
                self.resizing.await_launch(HeldSize::new(to, lands_by));
                self.resizing.note_failure(error.message, out.now);
            }
            Err(error) if error.kind == CloudErrorKind::Transient => self.resizing.note_failure(error.message, out.now),
            Err(error) => {
                self.zone_launches.refused_until = out.now + REFUSAL_TIME;
                let warning = format!("--launch-in-zone is not used for an hour, so AWS chooses the zones: {error}");
                out.note(Notice::GroupWarning { group: self.name.clone(), warning });
            }
        }
    }

    /// Gives up the nodes that the launch has not brought. A backoff of the whole group for one zone's shortage would
    /// let a single pod that is tied to that zone keep all others waiting.
    fn on_shortage(
        &mut self,
        launched: u32,
        failure: Failure,
        is_of_the_zone: bool,
        health: &HealthSettings,
        out: &mut Outbox,
    ) {
        let Some(zone) = self.resizing.queued_zones().first().cloned() else { return };
        let dropped = self.resizing.drop_nodes(launched as usize, |other| !is_of_the_zone || *other == zone);
        if !is_of_the_zone {
            return self.fail(dropped, failure, health, out);
        }
        let warning =
            format!("zone {zone} is not asked again for {}: {failure}", format_duration(health.initial_backoff));
        out.note(Notice::GroupWarning { group: self.name.clone(), warning });
        self.zone_launches.short_zones.insert(zone, (failure, out.now + health.initial_backoff));
        out.rescan = true;
    }
}
