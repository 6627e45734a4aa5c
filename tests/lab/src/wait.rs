//! Waiting on conditions. The deadline only ends a test that is stuck; it says nothing about speed.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle, sleep};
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

/// A thread that does the same work again and again, until this is dropped.
pub(crate) struct Repeating {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Repeating {
    pub(crate) fn start(mut work: impl FnMut() + Send + 'static) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                work();
            }
        });
        Self { stop, thread: Some(thread) }
    }
}

impl Drop for Repeating {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
