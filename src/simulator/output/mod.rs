//! What a run prints. The JSON form is these structures; the text form is in `text`.

mod summary;
mod text;
mod timeline;

use std::time::Duration;

use serde::{Serialize, Serializer};
use tideline_core::planner::{NoScaleUpInfo, Report};
use tideline_core::text::some_of;

use self::summary::Summary;
use self::timeline::Line;
use super::START;
use super::world::World;

pub const VERSION: u32 = 1;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    version: u32,
    pub duration_seconds: Seconds,
    timeline: Vec<Line>,
    pub summary: Summary,
}

impl Account {
    pub fn of(world: &World, report: &Report) -> Self {
        Self {
            version: VERSION,
            duration_seconds: Seconds(world.now() - START),
            timeline: timeline::lines(&world.kube.ledger.entries),
            summary: Summary::of(world, report),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seconds(pub Duration);

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0.as_millis() as f64 / 1000.0)
    }
}

/// Why no group grows for these pods, by the groups' names.
pub fn no_scale_up_reason(unhelped: &NoScaleUpInfo, report: &Report) -> String {
    if let Some(gang) = unhelped.gang.as_ref().filter(|_| unhelped.refusals.is_empty()) {
        return gang.to_string();
    }
    let reasons = unhelped.refusals.iter().map(|(refusal, groups)| {
        let names = some_of(groups.iter().map(|at| &report.groups[*at as usize].name));
        let reasons = refusal.reasons().join(", ");
        if groups.is_empty() { reasons } else { format!("{names}: {reasons}") }
    });
    Some(reasons.collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty()).unwrap_or("no group is managed".into())
}
