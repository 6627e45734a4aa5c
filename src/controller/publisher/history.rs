//! Gets new entries of the history to the status ConfigMap.

use std::time::Duration;

use tideline_core::model::Time;

use super::Publisher;

/// In a burst of decisions, the history is encoded only this often.
const ENCODING_INTERVAL: Duration = Duration::from_millis(500);

impl Publisher {
    /// Encodes the history if it has changed, and wakes the writer. Returns when to call this again.
    ///
    /// The compressor's memory comes from this thread's heap, in which scans have left room for it.
    pub fn store_history(&mut self, now: Time) -> Time {
        let mut history = self.recorder.history();
        if !history.has_changed() || self.status.is_closed() {
            return Time::NEVER;
        }
        if now < self.history_encoded_at + ENCODING_INTERVAL {
            return self.history_encoded_at + ENCODING_INTERVAL;
        }
        history.encode();
        self.history_encoded_at = now;
        self.status.send_modify(|_| {});
        Time::NEVER
    }
}
