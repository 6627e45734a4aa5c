//! The last scan's packing in the saved state, so that a read-only command gives pending pods the places that the
//! running controller has given them. A successor packs afresh.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Hints, Home};
use crate::model::Uid;

/// A packing of more pods, or of more nodes, is not saved.
const MAX_SAVED: usize = 300;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::planner) struct SavedHints {
    homes: Vec<Home>,
    /// By uid, as in [`Hints`].
    pods: BTreeMap<String, (u32, u32)>,
}

impl Hints {
    pub fn save(&self) -> Option<SavedHints> {
        ((1..=MAX_SAVED).contains(&self.pods.len()) && self.homes.len() <= MAX_SAVED).then(|| SavedHints {
            homes: self.homes.clone(),
            pods: self.pods.iter().map(|(uid, place)| (uid.to_string(), *place)).collect(),
        })
    }
}

impl From<SavedHints> for Hints {
    fn from(SavedHints { homes, pods }: SavedHints) -> Self {
        let sound = pods.into_iter().filter(|(_, (_, home))| (*home as usize) < homes.len());
        Self { pods: sound.map(|(uid, place)| (Uid::new(&uid), place)).collect(), homes }
    }
}
