//! Waiting on conditions. The deadline only ends a test that is stuck; it says nothing about speed.

use std::thread::sleep;
use std::time::{Duration, Instant};

const DEADLINE: Duration = Duration::from_secs(150);
pub(crate) const POLL: Duration = Duration::from_millis(200);

/// Polls until `probe` finds something. `what` completes the phrase "waiting until".
#[track_caller]
pub fn until_some<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < DEADLINE, "gave up after {DEADLINE:?} of waiting until {what}");
        sleep(POLL);
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    until_some(what, || holds().then_some(()));
}
