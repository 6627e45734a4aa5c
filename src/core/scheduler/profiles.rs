//! Numbers the profiles of a sandbox's nodes, so that what has been found for one node serves for all like it.
//!
//! Nodes with the same profile have the same taints and labels, apart from the labels that name one node.

use crate::model::HashMap;

/// A profile's number within one sandbox.
#[derive(Clone, Copy, Default)]
pub(super) struct ProfileId(u32);

#[derive(Default)]
pub(super) struct ProfileIds(HashMap<usize, ProfileId>);

impl ProfileIds {
    /// Takes the address of a shared profile, or of a template's node.
    pub fn of(&mut self, address: usize) -> ProfileId {
        let next = ProfileId(self.0.len() as u32);
        *self.0.entry(address).or_insert(next)
    }
}

/// One result for each profile that has been asked about.
pub(super) struct ByProfile<T>(Vec<Option<T>>);

impl<T> Default for ByProfile<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> ByProfile<T> {
    #[inline]
    pub fn get(&self, profile: ProfileId) -> Option<T> {
        self.0.get(profile.0 as usize).copied().flatten()
    }

    pub fn insert(&mut self, profile: ProfileId, result: T) -> T {
        let index = profile.0 as usize;
        if self.0.len() <= index {
            self.0.resize(index + 1, None);
        }
        *self.0[index].insert(result)
    }
}

/// Remembers whether the nodes of each profile pass one set of node selectors and tolerations.
pub struct RuleCache(pub(super) Option<ByProfile<bool>>);
