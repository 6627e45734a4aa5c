//! Interning, by which equal parts of pods and nodes share one allocation.

use std::hash::Hash;
use std::sync::Arc;

use super::HashSet;

/// Keeps one copy of each distinct value.
pub(super) struct Interner<T> {
    values: HashSet<Arc<T>>,
    /// Values that nothing else holds are dropped once there are this many in all.
    sweep_at: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: HashSet::default(), sweep_at: 0 }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    /// Points `value` at the shared copy. A value seen for the first time has its parts shared by `share_parts`.
    pub fn share(&mut self, value: &mut Arc<T>, share_parts: impl FnOnce(&mut T)) {
        if let Some(known) = self.values.get(value) {
            *value = Arc::clone(known);
            return;
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|value| Arc::strong_count(value) > 1);
            self.sweep_at = self.values.len() + self.values.len() / 4 + 64;
        }
        share_parts(Arc::make_mut(value));
        self.values.insert(Arc::clone(value));
    }

    /// All the values, including some that are no longer in use.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.values.iter().map(|value| &**value)
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.values.len()
    }
}

/// A cache key for a shared value, good for as long as the value is held.
pub fn address<T>(value: &Arc<T>) -> usize {
    Arc::as_ptr(value) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_shared_and_unused_ones_are_let_go() {
        let mut interner = Interner::default();
        let (mut first, mut second) = (Arc::new(-1), Arc::new(-1));
        interner.share(&mut first, |_| {});
        for passing in 0..10_000 {
            interner.share(&mut Arc::new(passing), |_| {});
        }
        interner.share(&mut second, |_| {});
        assert!(Arc::ptr_eq(&first, &second));
        assert!(interner.len() < 100);
    }
}
