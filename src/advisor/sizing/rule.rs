//! The rule from usage to requests, and which differences are worth a change.

use serde::{Serialize, Serializer};
use tideline_core::explain::amount;

use super::observed::Usage;

const MIB: i64 = 1 << 20;
/// With less than most of a day, the day's peak may not have been seen.
pub(super) const MIN_HOURS: f64 = 20.0;
const MARGIN: f64 = 1.15;
const MARGIN_AFTER_OOM_KILL: f64 = 1.25;
/// A change restarts every pod, so a smaller share is not worth one.
const MIN_CHANGE: f64 = 0.1;

/// What a container states for one resource, in millicores or bytes.
#[derive(Clone, Copy)]
pub(super) struct Stated {
    pub request: i64,
    pub limit: Option<i64>,
}

/// What a container should request, as far as that is known.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub cpu: Option<i64>,
    pub memory: Option<i64>,
}

/// A new request for one resource.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adjustment {
    pub resource: &'static str,
    pub from: i64,
    pub to: i64,
    /// The limit is below the new request, and must rise to it.
    pub raises_limit: bool,
}

pub(super) fn from_usage(usage: Usage) -> Result<Wanted, String> {
    if usage.hours < MIN_HOURS {
        return Err(format!("Prometheus has too little data on it: less than {MIN_HOURS} hours of usage"));
    }
    let with_margin = |used: f64| (used * MARGIN).ceil() as i64;
    Ok(Wanted { cpu: usage.cpu.map(with_margin), memory: Some(with_margin(usage.memory)) })
}

/// The peak of a container that was killed says only that it needed more than it was allowed.
pub(super) fn after_oom_kill(wanted: Option<i64>, stated: Stated, limit_at_the_kill: Option<i64>) -> i64 {
    let allowed = limit_at_the_kill.or(stated.limit).unwrap_or(stated.request);
    wanted.unwrap_or(0).max(stated.request).max((allowed as f64 * MARGIN_AFTER_OOM_KILL) as i64)
}

impl Adjustment {
    /// Rounds the request up. Returns `None` if the present one is near enough.
    pub(super) fn new(resource: &'static str, stated: Stated, wanted: i64) -> Option<Self> {
        let (step, floor) = if resource == "cpu" { (10, 10) } else { (16 * MIB, 64 * MIB) };
        // The floor keeps a request from being lowered too far, and is no reason to raise one.
        let floor = if stated.request > 0 { floor.min(stated.request) } else { floor };
        let to = if wanted <= floor { floor } else { wanted.saturating_add(step - 1) / step * step };
        let is_worth_it = to.abs_diff(stated.request) as f64 > MIN_CHANGE * stated.request as f64;
        let raises_limit = stated.limit.is_some_and(|limit| limit < to);
        is_worth_it.then_some(Self { resource, from: stated.request, to, raises_limit })
    }

    /// The new request as a Kubernetes quantity, without rounding.
    pub fn quantity(self) -> String {
        match self.resource {
            "memory" if self.to % (1024 * MIB) != 0 && self.to % MIB == 0 => format!("{}Mi", self.to / MIB),
            "memory" if self.to % MIB != 0 => self.to.to_string(),
            resource => amount(resource, self.to),
        }
    }
}

impl Serialize for Adjustment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let from = amount(self.resource, self.from);
        serde_json::json!({"from": from, "to": self.quantity(), "raisesLimit": self.raises_limit}).serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn adjusted(resource: &'static str, request: i64, limit: Option<i64>, wanted: i64) -> Option<(String, bool)> {
        Adjustment::new(resource, Stated { request, limit }, wanted).map(|it| (it.quantity(), it.raises_limit))
    }

    #[test]
    fn a_request_is_rounded_up_and_changed_only_for_a_clear_difference() {
        assert_eq!(adjusted("cpu", 1000, None, 231), Some(("240m".into(), false)));
        assert_eq!(adjusted("cpu", 1000, None, 920), None);
        assert_eq!(adjusted("memory", 4096 * MIB, None, 1100 * MIB), Some(("1104Mi".into(), false)));
        assert_eq!(adjusted("memory", 512 * MIB, Some(512 * MIB), 1020 * MIB), Some(("1Gi".into(), true)));
    }

    #[test]
    fn the_floor_stops_a_fall_and_causes_no_rise() {
        assert_eq!(adjusted("memory", 512 * MIB, None, MIB), Some(("64Mi".into(), false)));
        assert_eq!(adjusted("memory", 20 * MIB, None, MIB), None);
        assert_eq!(adjusted("cpu", 0, None, 1), Some(("10m".into(), false)));
    }

    #[test]
    fn an_oom_kill_never_lowers_memory_and_raises_it_above_the_limit_that_was_hit() {
        let stated = Stated { request: 800, limit: Some(2000) };
        assert_eq!(after_oom_kill(Some(100), stated, Some(1000)), 1250);
        assert_eq!(after_oom_kill(Some(100), stated, Some(400)), 800, "the limit has been raised since");
        assert_eq!(after_oom_kill(None, Stated { limit: None, ..stated }, None), 1000);
    }
}
