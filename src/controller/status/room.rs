//! Keeps the sum of all keys within what a ConfigMap may hold.

use k8s_openapi::api::core::v1::ConfigMap;

/// The API server refuses a ConfigMap whose values take more than this.
pub const MAX_BYTES: usize = 1024 * 1024;
/// Cluster Autoscaler's report fits into this without its groups.
const MIN_REPORT_BYTES: usize = 32 * 1024;

/// Drops as many of the `dispensable` keys as it takes to leave room for the report, and returns those.
///
/// Each of Tideline's keys has a limit of its own, so this is needed only if somebody else has stored a lot here.
pub fn make_room<'k>(map: &mut ConfigMap, dispensable: impl Iterator<Item = &'k str>) -> Vec<&'k str> {
    let mut dropped = Vec::new();
    for key in dispensable {
        if room_in(map) >= MIN_REPORT_BYTES {
            break;
        }
        let text = map.data.as_mut().and_then(|data| data.remove(key));
        let binary = map.binary_data.as_mut().and_then(|data| data.remove(key));
        dropped.extend((text.is_some() || binary.is_some()).then_some(key));
    }
    dropped
}

/// How many more bytes the ConfigMap can take.
pub fn room_in(map: &ConfigMap) -> usize {
    let texts = map.data.iter().flatten().map(|(_, text)| text.len());
    let binaries = map.binary_data.iter().flatten().map(|(_, bytes)| bytes.0.len());
    MAX_BYTES.saturating_sub(texts.chain(binaries).sum())
}
