//! Polls `--overlay-file` for changes. A mounted ConfigMap changes by a swap of links, which polling cannot miss.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use tideline_core::model::{Key, Overlay};
use tideline_core::text::counted;
use tideline_input::files::overlays;
use tokio::sync::mpsc::Sender;
use tracing::{info, warn};

use super::watcher::Update;

const INTERVAL: Duration = Duration::from_secs(2);

/// Sends the file's overlays to the main thread whenever they change.
#[derive(Clone)]
pub struct OverlayWatch {
    path: PathBuf,
    /// The last good content.
    pub overlays: BTreeMap<Key, Overlay>,
}

impl OverlayWatch {
    pub fn open(path: PathBuf) -> anyhow::Result<Self> {
        Ok(Self { overlays: overlays::read(&path).map_err(|error| error.context("--overlay-file"))?, path })
    }

    pub async fn run(mut self, updates: Sender<Update>) {
        let mut last_error = None;
        while !updates.is_closed() {
            match tokio::task::block_in_place(|| overlays::read(&self.path)) {
                Ok(overlays) if last_error.take().is_some() || overlays != self.overlays => {
                    info!("read {} from {}", counted(overlays.len(), "overlay"), self.path.display());
                    self.overlays = overlays;
                    let _ = updates.send(Update::FileOverlays(self.overlays.clone())).await;
                }
                Ok(_) => {}
                Err(error) => {
                    let message = format!("{error:#}");
                    if last_error.replace(message.clone()).as_ref() != Some(&message) {
                        warn!("--overlay-file is not usable, so its last good content stays in force: {message}");
                    }
                }
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }
}
