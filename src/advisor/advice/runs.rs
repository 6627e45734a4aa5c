//! Plays sets of edits side by side, and each only once.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, anyhow};

use crate::what_if::{Edits, Model, Outcome};

/// Each run holds a copy of the cluster, so memory limits how many are worth running at once.
const MAX_THREADS: usize = 8;

/// A way to play the model, with all that has been played that way.
pub(super) struct Runs<'m> {
    model: &'m Model,
    play: fn(&Model, &Edits) -> Result<Outcome>,
    on_progress: &'m (dyn Fn(String) + Sync),
    outcomes: Vec<(Edits, Outcome)>,
}

impl<'m> Runs<'m> {
    pub fn new(
        model: &'m Model,
        play: fn(&Model, &Edits) -> Result<Outcome>,
        on_progress: &'m (dyn Fn(String) + Sync),
    ) -> Self {
        Self { model, play, on_progress, outcomes: Vec::new() }
    }

    /// Plays those that have not been played. `what` says on the terminal what they are.
    pub fn play_all<'e>(&mut self, what: &str, wanted: impl IntoIterator<Item = &'e Edits>) -> Result<()> {
        let mut new = Vec::new();
        for edits in wanted {
            if !new.contains(&edits) && self.outcomes.iter().all(|(played, _)| played != edits) {
                new.push(edits);
            }
        }
        let Self { model, play, on_progress, .. } = *self;
        let next = AtomicUsize::new(0);
        let work = || {
            let mut outcomes = Vec::new();
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(&edits) = new.get(index) else { return anyhow::Ok(outcomes) };
                on_progress(format!("Simulating {what}: {} of {}", index + 1, new.len()));
                outcomes.push((edits.clone(), play(model, edits)?));
            }
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS).min(new.len());
        std::thread::scope(|scope| {
            // This thread works too, so the runs get done even if no other can be started.
            let others =
                Vec::from_iter((1..threads).filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok()));
            self.outcomes.extend(work()?);
            for other in others {
                self.outcomes.extend(other.join().map_err(|_| anyhow!("a simulation has failed"))??);
            }
            Ok(())
        })
    }

    /// Panics unless the edits have been given to [`Self::play_all`].
    pub fn outcome(&self, edits: &Edits) -> &Outcome {
        &self.outcomes.iter().find(|(played, _)| played == edits).expect("the edits have been played").1
    }
}
