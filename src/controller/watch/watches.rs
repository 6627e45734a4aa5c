//! The watchers of all kinds, together with the view that they feed.

use anyhow::bail;
use tideline_core::model::{Cluster, RESOURCES, SchedulerProfile};
use tideline_input::settings::Settings;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::watcher::Watcher;
use super::{OverlayWatch, Update, View};
use crate::client::Api;

/// Batches of decoded objects that may wait for the planner. Beyond that, the watches stop reading.
const MAX_QUEUED_UPDATES: usize = 16;

/// The watchers stop when this is dropped. Their updates reach the view only when the owner applies them.
pub struct Watches {
    pub view: View,
    updates: mpsc::Receiver<Update>,
    watchers: JoinSet<()>,
}

impl Watches {
    /// Starts a task for each kind that the planner reads, and one for `--overlay-file`.
    pub fn start(settings: &Settings, api: &Api, profile: SchedulerProfile, overlays: Option<OverlayWatch>) -> Self {
        let (sender, updates) = mpsc::channel(MAX_QUEUED_UPDATES);
        let mut view = View::new(Cluster::new(settings.planner.cluster_options()));
        view.cluster.profile = profile;
        let mut watchers = JoinSet::new();
        for resource in RESOURCES.iter().filter(|resource| settings.planner.watches(resource.kind)) {
            let watcher = Watcher::new(api.clone(), resource, &settings.controller.namespace, sender.clone());
            watchers.spawn(watcher.run(view.expect(resource)));
        }
        if let Some(file) = overlays {
            view.cluster.file_overlays = file.overlays.clone();
            watchers.spawn(file.run(sender));
        }
        Self { view, updates, watchers }
    }

    /// Waits for an update, and fails if a watcher has stopped. Nothing is lost if this is cancelled.
    pub async fn next_update(&mut self) -> anyhow::Result<Update> {
        tokio::select! {
            Some(update) = self.updates.recv() => Ok(update),
            _ = self.watchers.join_next() => bail!("a watch has stopped"),
        }
    }

    /// Returns an update if one is waiting.
    pub fn queued_update(&mut self) -> Option<Update> {
        self.updates.try_recv().ok()
    }
}
