//! Evaluates a PodDisruptionBudget's spec, for what its status does not say or where no controller writes that.

use serde_json::Value;

/// How many of the `expected` pods a PodDisruptionBudget's spec wants healthy. It is `None` if the spec does not say.
pub fn healthy_pods_needed(spec: &Value, expected: u32) -> Option<u32> {
    if let Some(min_available) = pod_count(&spec["minAvailable"], expected) {
        return Some(min_available);
    }
    let max_unavailable = pod_count(&spec["maxUnavailable"], expected)?;
    Some(expected.saturating_sub(max_unavailable))
}

/// Whether `minAvailable` is 1 or a share under 100%. Any other rule that keeps a lone replica would keep more too.
pub(super) fn keeps_only_a_lone_replica(min_available: &Value) -> bool {
    pod_count(min_available, 1) == Some(1) && pod_count(min_available, 100).is_some_and(|needed| needed < 100)
}

/// Reads a number of pods, or a percentage of `expected`, which is rounded up.
fn pod_count(value: &Value, expected: u32) -> Option<u32> {
    let count = match value.as_u64() {
        Some(count) => count,
        None => {
            let percent: u64 = value.as_str()?.strip_suffix('%')?.parse().ok()?;
            percent.saturating_mul(expected.into()).div_ceil(100)
        }
    };
    Some(count.try_into().unwrap_or(u32::MAX))
}
