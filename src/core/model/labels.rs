//! The labels of a pod, a node or another object, stored compactly.

use std::sync::Arc;

use super::Name;
use super::intern::Interner;

pub(super) type Label = (Name, Name);

/// Labels, sorted by key. Each pair is shared, since sets that differ mostly differ in one or two.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels {
    pairs: Box<[Arc<Label>]>,
    /// Has the [`bit_of`] every key set. A clear bit shows without a search that a key is absent, which is the usual
    /// answer when a scan asks every node for a rare label.
    key_bits: u64,
}

/// One of 64 bits, chosen so that it is known at compile time for a constant key.
#[inline]
fn bit_of(key: &str) -> u64 {
    1 << ((key.len() + 7 * usize::from(key.bytes().last().unwrap_or(0))) % 64)
}

impl Labels {
    #[inline]
    pub fn get(&self, key: &str) -> Option<&Name> {
        if self.key_bits & bit_of(key) == 0 { None } else { self.search(key) }
    }

    fn search(&self, key: &str) -> Option<&Name> {
        // Unequal keys mostly differ in length, which makes a walk the quicker way through the usual few dozen.
        if self.pairs.len() <= 64 {
            return self.pairs.iter().find(|label| label.0 == key).map(|label| &label.1);
        }
        self.pairs.binary_search_by(|label| label.0.as_str().cmp(key)).ok().map(|index| &self.pairs[index].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.pairs.iter().map(|label| (&label.0, &label.1))
    }

    /// A copy with only the labels that `keep` accepts.
    pub fn filtered(&self, mut keep: impl FnMut(&Name, &Name) -> bool) -> Self {
        Self::from_sorted(self.pairs.iter().filter(|label| keep(&label.0, &label.1)).cloned().collect())
    }

    /// These labels together with those of `top`, which win where both have a key.
    pub fn overlaid(&self, top: &Self) -> Self {
        Self::first_of_each_key(top.pairs.iter().chain(&self.pairs).cloned().collect())
    }

    pub(super) fn share(&mut self, interner: &mut Interner<Label>) {
        for label in &mut self.pairs {
            interner.share(label, |_| {});
        }
    }

    fn first_of_each_key(mut labels: Vec<Arc<Label>>) -> Self {
        labels.sort_by(|a, b| a.0.cmp(&b.0));
        labels.dedup_by(|a, b| a.0 == b.0);
        Self::from_sorted(labels.into())
    }

    fn from_sorted(pairs: Box<[Arc<Label>]>) -> Self {
        Self { key_bits: pairs.iter().fold(0, |bits, label| bits | bit_of(&label.0)), pairs }
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self::first_of_each_key(pairs.into_iter().map(|(k, v)| Arc::new((Name::new(k), Name::new(v)))).collect())
    }
}

impl serde::Serialize for Labels {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> serde::Deserialize<'de> for Labels {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let pairs = Option::<std::collections::BTreeMap<Name, Option<Name>>>::deserialize(deserializer)?;
        Ok(Self::from_sorted(
            pairs.into_iter().flatten().map(|(key, value)| Arc::new((key, value.unwrap_or_default()))).collect(),
        ))
    }
}
