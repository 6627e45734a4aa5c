use serde_json::Value;

/// How many of the `expected` pods a PodDisruptionBudget's spec wants healthy. `None` if it does not say.
pub fn healthy_pods_needed(spec: &Value, expected: u32) -> Option<u32> {
    // Percentages are rounded up.
    let amount = |value: &Value| {
        let percent = || value.as_str()?.strip_suffix('%')?.parse::<u64>().ok();
        let count = value.as_u64().or_else(|| Some(percent()?.saturating_mul(expected.into()).div_ceil(100)));
        count.map(|count| count.try_into().unwrap_or(u32::MAX))
    };
    amount(&spec["minAvailable"]).or_else(|| Some(expected.saturating_sub(amount(&spec["maxUnavailable"])?)))
}
