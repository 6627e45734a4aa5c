//! How old a read may be when a write is based on it.
//!
//! A read's age counts from when it was asked for, however lately it was answered.

use std::time::Duration;

use crate::model::Time;
use crate::planner::safeguard::Safeguard;

/// After this many late replies in a row, the server is slow, and asking again would not help.
const MAX_LATE_REPLIES: u32 = 3;

/// The greatest age of a read that a write may be based on.
#[derive(Clone, Copy)]
pub(super) struct AgeLimit {
    pub usual: Duration,
    /// This longer limit holds once the server has proved slow.
    pub from_a_slow_server: Duration,
}

/// The replies to one kind of read about one node or group.
#[derive(Clone, Default)]
pub(super) struct Replies {
    late_in_a_row: u32,
    /// When the read that was last answered was asked for.
    asked: Time,
}

impl Replies {
    /// Takes note of a reply, which has arrived `now`.
    pub fn note(&mut self, asked: Time, limit: AgeLimit, now: Time) {
        self.late_in_a_row = if now - asked > limit.usual { self.late_in_a_row.saturating_add(1) } else { 0 };
        self.asked = if Safeguard::AgeReadsFromTheRequest.holds() { asked } else { now };
    }

    pub fn last_is_fresh(&self, limit: AgeLimit, now: Time) -> bool {
        let is_slow = self.late_in_a_row >= MAX_LATE_REPLIES;
        let max_age = if is_slow { limit.from_a_slow_server } else { limit.usual };
        now - self.asked <= max_age
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_reply_counts_only_once_the_server_has_proved_slow_and_never_past_the_longer_limit() {
        let limit = AgeLimit { usual: Duration::from_secs(2), from_a_slow_server: Duration::from_secs(10) };
        let (mut replies, mut now) = (Replies::default(), Time::default());
        let verdicts = [1, 5, 5, 1, 5, 5, 5, 11, 5].map(|seconds| {
            let asked = now;
            now = now + Duration::from_secs(seconds);
            replies.note(asked, limit, now);
            replies.last_is_fresh(limit, now)
        });
        assert_eq!(verdicts, [true, false, false, true, false, false, true, false, true]);
    }
}
