//! What a run prints. These structures are the JSON form, and `text` writes the text form.

mod summary;
mod text;
mod timeline;

use std::time::Duration;

use serde::{Serialize, Serializer};
use tideline_core::planner::{NoScaleUpInfo, Report};
use tideline_core::text::some_of;

use self::summary::Summary;
use self::timeline::Line;
use crate::clock::START;
use crate::samples::Sample;
use crate::world::World;

/// The version of the JSON form.
pub const VERSION: u32 = 1;

/// The timeline and the summary of a finished run.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunOutput {
    version: u32,
    pub duration_seconds: Seconds,
    timeline: Vec<Line>,
    pub summary: Summary,
}

impl RunOutput {
    pub fn of(world: &World, report: &Report, samples: &[Sample]) -> Self {
        Self {
            version: VERSION,
            duration_seconds: Seconds(world.now() - START),
            timeline: timeline::lines(&world.kube.ledger.entries),
            summary: Summary::of(world, report, samples),
        }
    }
}

/// A duration that is a number of seconds in JSON, and reads like `1h5s` in text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seconds(pub Duration);

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0.as_millis() as f64 / 1000.0)
    }
}

/// Says why no group scales up for these pods, naming the groups that each reason applies to.
pub fn no_scale_up_reason(info: &NoScaleUpInfo, report: &Report) -> String {
    if info.refusals.is_empty()
        && let Some(gang) = &info.gang
    {
        return gang.to_string();
    }
    let reasons = info.refusals.iter().map(|(reason, groups)| {
        let names = some_of(groups.iter().map(|index| &report.groups[*index as usize].name));
        let reasons = reason.reasons().join(", ");
        if groups.is_empty() { reasons } else { format!("{names}: {reasons}") }
    });
    let text = reasons.collect::<Vec<_>>().join("; ");
    if text.is_empty() { "no group is managed".into() } else { text }
}
