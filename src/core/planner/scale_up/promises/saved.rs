//! The last scan's packing in the saved state, so that a read-only command gives pending pods the places that the
//! running controller has given them. A successor packs afresh.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Home, Promises};
use crate::model::Uid;

/// A packing of more pods, or of more nodes, is not saved.
const MOST_SAVED: usize = 300;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::planner) struct SavedPromises {
    homes: Vec<Home>,
    /// By uid, as in [`Promises`].
    pods: BTreeMap<String, (u32, u32)>,
}

impl Promises {
    pub fn save(&self) -> Option<SavedPromises> {
        ((1..=MOST_SAVED).contains(&self.pods.len()) && self.homes.len() <= MOST_SAVED).then(|| SavedPromises {
            homes: self.homes.clone(),
            pods: self.pods.iter().map(|(uid, place)| (uid.to_string(), *place)).collect(),
        })
    }
}

impl From<SavedPromises> for Promises {
    fn from(SavedPromises { homes, pods }: SavedPromises) -> Self {
        let sound = pods.into_iter().filter(|(_, (_, home))| (*home as usize) < homes.len());
        Self { pods: sound.map(|(uid, place)| (Uid::new(&uid), place)).collect(), homes }
    }
}
