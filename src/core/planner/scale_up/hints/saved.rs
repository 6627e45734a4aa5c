//! The last scan's packing in the saved state, so that a read-only command gives pending pods the places that the
//! running controller has given them. A new leader packs afresh.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Destination, Hint, Hints};
use crate::model::Uid;

/// A packing of more pods, or of more nodes, is not saved.
const MAX_SAVED_HINTS: usize = 300;

/// The stored form of [`Hints`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::planner) struct SavedHints {
    #[serde(rename = "homes")]
    destinations: Vec<Destination>,
    /// Each pod's turn and destination, by its uid.
    pods: BTreeMap<String, (u32, u32)>,
}

impl Hints {
    /// Returns `None` if there are no hints, or too many to save.
    pub fn save(&self) -> Option<SavedHints> {
        if self.pods.is_empty() || self.pods.len() > MAX_SAVED_HINTS || self.destinations.len() > MAX_SAVED_HINTS {
            return None;
        }
        let pods = self.pods.iter().map(|(uid, hint)| (uid.to_string(), (hint.turn, hint.destination))).collect();
        Some(SavedHints { destinations: self.destinations.clone(), pods })
    }
}

impl From<SavedHints> for Hints {
    fn from(SavedHints { destinations, pods }: SavedHints) -> Self {
        let hints = pods.into_iter().map(|(uid, (turn, destination))| (Uid::new(&uid), Hint { turn, destination }));
        let valid = hints.filter(|(_, hint)| (hint.destination as usize) < destinations.len());
        Self { pods: valid.collect(), destinations }
    }
}
