//! Shares the work of parsing a large file among threads.

use std::num::NonZero;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread::{self, Scope, ScopedJoinHandle};

/// One thread reads the file, and cannot keep more than this many busy.
const MAX_THREADS: usize = 4;
/// The YAML parser recurses even through what it skips. Only the part of the stack that is used takes memory.
const STACK_BYTES: usize = 256 << 20;

/// Runs `work` on a thread whose stack is large enough for any parser.
pub(super) fn with_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| join(spawn(scope, work)))
}

/// Applies `work` to each input on other threads, and returns the results in order. Inputs are taken no faster than
/// they are worked on, and the first error among them ends it.
pub(super) fn map<Input: Send, Output: Send, E>(
    inputs: impl Iterator<Item = Result<Input, E>>,
    work: impl Fn(Input) -> Output + Sync,
) -> Result<Vec<Output>, E> {
    let mut inputs = inputs.enumerate().peekable();
    if inputs.peek().is_none() {
        return Ok(Vec::new());
    }
    let (sender, receiver) = mpsc::sync_channel(MAX_THREADS);
    let work = &work;
    thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
        let workers = std::iter::repeat_n(Arc::new(Mutex::new(receiver)), threads).map(|receiver| {
            let next = move || receiver.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
            spawn(scope, move || Vec::from_iter(std::iter::from_fn(next).map(|(number, input)| (number, work(input)))))
        });
        let workers = Vec::from_iter(workers);
        for (number, input) in inputs {
            if sender.send((number, input?)).is_err() {
                break;
            }
        }
        drop(sender);
        let mut outputs = Vec::from_iter(workers.into_iter().flat_map(join));
        outputs.sort_by_key(|(number, _)| *number);
        Ok(outputs.into_iter().map(|(_, output)| output).collect())
    })
}

fn spawn<'s, T: Send + 's>(scope: &'s Scope<'s, '_>, work: impl FnOnce() -> T + Send + 's) -> ScopedJoinHandle<'s, T> {
    thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).expect("the system starts a thread")
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
