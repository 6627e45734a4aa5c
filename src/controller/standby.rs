//! The time before this process leads. It watches the cluster and writes nothing, so that it can decide as soon as it
//! has the Lease.

use std::convert::Infallible;

use super::analysis::scale_up_latency::LatencyTracker;
use super::watch::{Update, Watches};

/// What a process gathers while it stands by, and takes along when it begins to lead.
pub struct Standby {
    pub watches: Watches,
    pub latency: LatencyTracker,
}

impl Standby {
    pub fn new(watches: Watches) -> Self {
        Self { watches, latency: LatencyTracker::default() }
    }

    /// Keeps the view up to date, and ends only if a watcher stops. Nothing is lost if this is cancelled.
    pub async fn follow_the_cluster(&mut self) -> anyhow::Result<Infallible> {
        loop {
            let update = self.watches.next_update().await?;
            let now = jiff::Timestamp::now().into();
            if let Update::Objects(objects) = &update {
                objects.iter().for_each(|object| self.latency.note_if_unschedulable(object, now));
            }
            self.watches.view.apply(update, now, |_| {});
        }
    }
}
