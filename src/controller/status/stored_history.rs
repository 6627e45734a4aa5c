//! Continues the history that the ConfigMap holds, so that a write never replaces what this process has not read.

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use tideline_core::model::Time;
use tracing::warn;

use crate::history::{Entry, Facts, HISTORY_KEY, History, Kind, SharedHistory};

/// A history that this release cannot read is moved to this key. A release that can read it takes it back.
pub const UNREADABLE_KEY: &str = "tideline-history-unreadable";
/// Anything larger is not a history, and would weigh on every write.
const MAX_UNREADABLE_BYTES: usize = 96 * 1024;

/// Merges the stored history into ours. It must be called on every read of the ConfigMap.
pub fn take_in(map: &mut ConfigMap, history: &SharedHistory, now: Time) {
    let mut history = history.lock();
    let binaries = map.binary_data.get_or_insert_default();
    if let Some(Ok(earlier)) = binaries.get(UNREADABLE_KEY).map(|stored| History::decode(&stored.0)) {
        binaries.remove(UNREADABLE_KEY);
        history.merge(earlier, now);
    }
    // The API server refuses a key that is in both `data` and `binaryData`.
    let misplaced = map.data.as_mut().and_then(|data| data.remove(HISTORY_KEY)).map(String::into_bytes);
    let stored = binaries.remove(HISTORY_KEY).map(|stored| stored.0).or(misplaced);
    if let Some(stored) = stored.filter(|stored| !stored.is_empty() && stored != history.encoded()) {
        match History::decode(&stored) {
            Ok(stored) => history.merge(stored, now),
            Err(error) => {
                let fate = if stored.len() > MAX_UNREADABLE_BYTES {
                    "it is too large to keep".to_owned()
                } else if binaries.insert(UNREADABLE_KEY.into(), ByteString(stored)).is_some() {
                    format!("it has replaced an older one under the key {UNREADABLE_KEY}")
                } else {
                    format!("it has been moved to the key {UNREADABLE_KEY}")
                };
                report(format!("the stored history cannot be read, as {error}; {fate}"), &mut history, now);
            }
        }
    }
    if history.has_changed() {
        history.encode();
    }
}

/// While writes fail, each attempt finds the same problem again. It is reported once.
fn report(message: String, history: &mut History, now: Time) {
    let facts = Facts { kind: Kind::HistoryUnreadable, message: message.into(), ..Facts::default() };
    if !history.entries().iter().any(|entry| *entry.facts == facts) {
        warn!("{}", facts.message);
        history.add(Entry::new(now, facts));
    }
}

pub fn put(map: &mut ConfigMap, history: &SharedHistory) {
    let encoded = history.lock().encoded().to_vec();
    if !encoded.is_empty() {
        map.binary_data.get_or_insert_default().insert(HISTORY_KEY.into(), ByteString(encoded));
    }
}
