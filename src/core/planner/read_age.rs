//! How old a read may be when a write is based on it. A read is as old as its question, however lately it was answered.

use std::time::Duration;

use crate::model::Time;
use crate::planner::safeguard::Safeguard;

/// After this many late replies in a row, the server is slow, and asking again would not help.
const LATE_REPLIES_TOLERATED: u32 = 3;

#[derive(Clone, Copy)]
pub(super) struct AgeLimit {
    pub usual: Duration,
    pub from_a_slow_server: Duration,
}

/// The replies to one kind of read about one node or group.
#[derive(Default)]
pub(super) struct Replies {
    late_in_a_row: u32,
    /// When the question behind the last reply was asked.
    asked: Time,
}

impl Replies {
    pub fn note(&mut self, asked: Time, limit: AgeLimit, now: Time) {
        self.late_in_a_row = if now - asked > limit.usual { self.late_in_a_row.saturating_add(1) } else { 0 };
        self.asked = if Safeguard::AgeReadsFromTheQuestion.holds() { asked } else { now };
    }

    pub fn last_is_fresh(&self, limit: AgeLimit, now: Time) -> bool {
        let is_slow = self.late_in_a_row >= LATE_REPLIES_TOLERATED;
        now - self.asked <= if is_slow { limit.from_a_slow_server } else { limit.usual }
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
