//! What `--spot-risk` makes of the cloud's warnings and placement scores. It predicts no interruption.
//!
//! Interruptions come in clusters, so a *pool* (an instance type in a zone) that has just been hit is avoided for a
//! while. Over days, each group's own rate of interruptions adds to its price.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tideline_cloudprovider::{CloudError, CloudErrorKind};

use crate::model::{Name, Time, in_hours};
use crate::planner::groups::{Group, Groups};
use crate::planner::interruptions::Interruptions;
use crate::planner::settings::{EvictionPrice, PlannerSettings};
use crate::planner::types::{Action, Avoidance, InterruptionKind, Notice, Outbox, SpotRisk};

const AVOIDANCE_TIME: Duration = Duration::from_mins(10);
/// An interruption, and the time that the group has run, count half after this long.
const HALF_LIFE: Duration = Duration::from_hours(7 * 24);
/// A group starts as if it had run for this many node-hours without an interruption, so that the first weighs little.
const PRIOR_NODE_HOURS: f64 = 100.0;
/// Without an `--eviction-price` in running time, an interruption is taken to cost as much as the node does in this
/// time.
const DEFAULT_LOSS: Duration = Duration::from_hours(1);
/// A longer gap between scans was an outage, in which interruptions went unseen.
const MAX_COUNTED_GAP: Duration = Duration::from_mins(10);
const SCORE_INTERVAL: Duration = Duration::from_hours(1);
/// Scores run from 1 to 10. A group with this one or less is avoided.
const LOW_SCORE: u8 = 3;

/// The interruptions seen so far, and the last scores. This is part of the saved state, which commands read too.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SpotRisks {
    /// When each pool was last hit, by its instance type and then its zone.
    hits: BTreeMap<Name, BTreeMap<Name, Time>>,
    rates: BTreeMap<Name, Rate>,
    /// The warnings that were received up to this time have been counted, and so have the node-hours.
    counted_until: Time,
    scores: BTreeMap<Name, Score>,
    #[serde(skip)]
    scores_are_denied: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rate {
    interruptions: f64,
    node_hours: f64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Score {
    value: Option<u8>,
    next_read: Time,
}

impl SpotRisks {
    /// Keeps the scores of a saved state that are still current. The others are read again at once.
    pub fn restored(mut self, now: Time) -> Self {
        self.scores.retain(|_, score| score.value.is_some() && (now..=now + SCORE_INTERVAL).contains(&score.next_read));
        self
    }

    /// Counts what has happened since the last scan, and gives each group with Spot instances its risk.
    pub fn update(
        &mut self,
        groups: &mut Groups,
        warnings: &Interruptions,
        settings: &PlannerSettings,
        out: &mut Outbox,
    ) {
        self.count_node_hours(groups, out.now);
        self.count_warnings(groups, warnings);
        self.counted_until = out.now;
        self.scores.retain(|name, _| groups.position(name).is_ok());
        self.hits.retain(|_, zones| {
            zones.retain(|_, hit| out.now < *hit + AVOIDANCE_TIME && *hit <= out.now + AVOIDANCE_TIME);
            !zones.is_empty()
        });
        let loss = match settings.consolidation.as_ref().and_then(|it| it.eviction_price) {
            Some(EvictionPrice::RunningTime(time)) => time,
            _ => DEFAULT_LOSS,
        };
        for group in &mut groups.all {
            let risk = (group.cloud.spot.percent > 0).then(|| self.risk_of(group, in_hours(loss), out));
            let avoidance = |risk: &Option<SpotRisk>| risk.and_then(|risk| risk.avoidance);
            if let (None, Some(why)) = (avoidance(&group.spot_risk), avoidance(&risk)) {
                out.note(Notice::GroupWarning { group: group.name.clone(), warning: why.to_string() });
            }
            group.spot_risk = risk;
        }
    }

    fn count_node_hours(&mut self, groups: &Groups, now: Time) {
        let elapsed = now - self.counted_until;
        let decay = 0.5_f64.powf(elapsed.div_duration_f64(HALF_LIFE));
        let hours = if elapsed > MAX_COUNTED_GAP { 0.0 } else { in_hours(elapsed) };
        self.rates.retain(|name, _| groups.position(name).is_ok() || groups.remembered.contains_key(name));
        for group in groups.all.iter().filter(|group| group.cloud.spot.percent > 0) {
            let rate = self.rates.entry(group.name.clone()).or_default();
            rate.interruptions *= decay;
            rate.node_hours = rate.node_hours * decay + hours * group.active().count() as f64;
        }
    }

    fn count_warnings(&mut self, groups: &Groups, warnings: &Interruptions) {
        for (id, kind, issued) in warnings.about_spot_since(self.counted_until) {
            let Some((group, instance)) = groups.of_instance(id).and_then(|it| Some((it, it.instance(id)?))) else {
                continue;
            };
            let zones = self.hits.entry(Name::new(&instance.instance_type)).or_default();
            let hit = zones.entry(Name::new(&instance.zone)).or_default();
            *hit = issued.max(*hit);
            if let Some(rate) = self.rates.get_mut(&group.name).filter(|_| kind == InterruptionKind::Reclaimed) {
                rate.interruptions += 1.0;
            }
        }
    }

    fn risk_of(&mut self, group: &Group, hours_lost: f64, out: &mut Outbox) -> SpotRisk {
        let score = self.scores.entry(group.name.clone()).or_default();
        if out.now >= score.next_read && !self.scores_are_denied {
            score.next_read = out.now + SCORE_INTERVAL;
            out.act(Action::ReadPlacementScore { group: group.name.clone() });
        }
        let placement_score = score.value;
        let low_score = placement_score.filter(|score| *score <= LOW_SCORE).map(Avoidance::LowPlacementScore);
        let rate = self.rates.get(&group.name).copied().unwrap_or_default();
        let interruptions_per_node_hour = rate.interruptions.max(0.0) / (rate.node_hours.max(0.0) + PRIOR_NODE_HOURS);
        SpotRisk {
            avoidance: self.is_mostly_hit(group).then_some(Avoidance::JustHit).or(low_score),
            interruptions_per_node_hour,
            surcharge: interruptions_per_node_hour * hours_lost,
            placement_score,
        }
    }

    /// The cloud chooses among a group's pools, so one with many is avoided only once half of them have been hit.
    fn is_mostly_hit(&self, group: &Group) -> bool {
        let Some(template) = &group.cloud.template else { return false };
        let types = template.machines.iter().filter_map(|machine| self.hits.get(machine.instance_type.as_str()));
        let hit =
            types.map(|zones| template.zones.iter().filter(|zone| zones.contains_key(zone.name.as_str())).count());
        let hit: usize = hit.sum();
        hit > 0 && 2 * hit >= template.machines.len() * template.zones.len()
    }

    /// A score is about the moment, so a failed read leaves none.
    pub fn on_score(&mut self, group: Name, result: Result<Option<u8>, CloudError>, out: &mut Outbox) {
        if let Err(error) = &result
            && error.kind == CloudErrorKind::Denied
            && !std::mem::replace(&mut self.scores_are_denied, true)
        {
            let warning = format!("placement scores are not used, for it or any other group: {error}");
            out.note(Notice::GroupWarning { group: group.clone(), warning });
        }
        self.scores.entry(group).or_default().value = result.ok().flatten();
    }
}
