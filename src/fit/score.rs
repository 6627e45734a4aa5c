use crate::model::Resources;

/// How much the default scheduler likes a node for its resources alone, from 0 to 200: half for how much of it would
/// be left free, and half for how evenly its CPU and its memory would be used.
pub fn resource_score(allocatable: &Resources, free: &Resources, requests: &Resources) -> i64 {
    let left = |offered: i64, free: i64, wanted: i64| {
        (free.saturating_sub(wanted) as f64 / offered.max(1) as f64).clamp(0.0, 1.0)
    };
    let cpu = left(allocatable.cpu, free.cpu, requests.cpu);
    let memory = left(allocatable.memory, free.memory, requests.memory);
    ((cpu + memory) * 50.0) as i64 + (100.0 - (cpu - memory).abs() * 50.0) as i64
}
