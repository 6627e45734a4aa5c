//! Amounts of CPU, memory and other resources, and arithmetic on them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Name;
use super::keys::GPU_RESOURCES;

const CPU: Name = Name::new_static("cpu");
const MEMORY: Name = Name::new_static("memory");
const STORAGE: Name = Name::new_static("ephemeral-storage");
const PODS: Name = Name::new_static("pods");

/// Amounts of resources: CPU in millicores, everything else in whole units. An absent one is zero.
///
/// A sum that overflows stays at the limit whatever is added or subtracted later, as its true value is lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "BTreeMap<Name, i64>", into = "BTreeMap<Name, i64>")]
pub struct Resources {
    pub cpu: i64,
    pub memory: i64,
    pub storage: i64,
    pub pods: i64,
    /// The extended resources, sorted by name. None of the amounts is zero.
    others: Vec<(Name, i64)>,
}

impl Resources {
    pub fn get(&self, name: &str) -> i64 {
        match name {
            "cpu" => self.cpu,
            "memory" => self.memory,
            "ephemeral-storage" => self.storage,
            "pods" => self.pods,
            _ => position(&self.others, name).map_or(0, |index| self.others[index].1),
        }
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        match name {
            "cpu" => self.cpu = amount,
            "memory" => self.memory = amount,
            "ephemeral-storage" => self.storage = amount,
            "pods" => self.pods = amount,
            _ => match (position(&self.others, name), amount) {
                (Ok(index), 0) => drop(self.others.remove(index)),
                (Ok(index), _) => self.others[index].1 = amount,
                (Err(_), 0) => {}
                (Err(index), _) => self.others.insert(index, (name.into(), amount)),
            },
        }
    }

    /// Every amount that is not zero.
    pub fn iter(&self) -> impl Iterator<Item = (Name, i64)> {
        let basic = [(PODS, self.pods), (CPU, self.cpu), (MEMORY, self.memory), (STORAGE, self.storage)];
        basic.into_iter().filter(|(_, amount)| *amount != 0).chain(self.others.iter().cloned())
    }

    /// Everything but CPU, memory, storage and pod slots.
    pub fn extended(&self) -> impl Iterator<Item = (&Name, i64)> {
        self.others.iter().map(|(name, amount)| (name, *amount))
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, |ours, theirs| if has_overflowed(ours) { ours } else { ours.saturating_add(theirs) });
    }

    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, |ours, theirs| {
            if has_overflowed(ours) {
                ours
            } else if theirs == i64::MAX {
                i64::MIN
            } else {
                ours.saturating_sub(theirs)
            }
        });
    }

    pub fn has_overflowed(&self) -> bool {
        self.iter().any(|(_, amount)| has_overflowed(amount))
    }

    /// Drops everything but CPU, memory, storage and pod slots.
    pub fn clear_extended(&mut self) {
        self.others = Vec::new();
    }

    fn combine(&mut self, other: &Self, operation: impl Fn(i64, i64) -> i64) {
        self.cpu = operation(self.cpu, other.cpu);
        self.memory = operation(self.memory, other.memory);
        self.storage = operation(self.storage, other.storage);
        self.pods = operation(self.pods, other.pods);
        if other.others.is_empty() {
            return;
        }
        let known = self.others.len();
        for (name, amount) in &other.others {
            match position(&self.others[..known], name) {
                Ok(index) => self.others[index].1 = operation(self.others[index].1, *amount),
                Err(_) => self.others.push((name.clone(), operation(0, *amount))),
            }
        }
        if self.others.len() > known {
            self.others.sort_by(|a, b| a.0.cmp(&b.0));
        }
        self.others.retain(|(_, amount)| *amount != 0);
    }

    /// The smaller amount of each resource.
    pub fn least(&self, other: &Self) -> Self {
        self.iter().map(|(name, amount)| (name.clone(), amount.min(other.get(&name)))).collect()
    }

    /// Whether this much free room holds `request`. What is not requested is not checked, even if overdrawn.
    #[inline]
    pub fn holds(&self, request: &Self) -> bool {
        let enough = |free: i64, wanted: i64| wanted <= free || wanted <= 0;
        enough(self.cpu, request.cpu)
            && enough(self.memory, request.memory)
            && enough(self.pods, request.pods)
            && enough(self.storage, request.storage)
            && request.others.iter().all(|(name, wanted)| enough(self.get(name), *wanted))
    }

    /// The CPU and the memory, as the expanders take them.
    pub fn size(&self) -> tideline_expanders::Size {
        tideline_expanders::Size { cpu_millis: self.cpu, memory_bytes: self.memory }
    }

    /// Returns CPU, memory and GPUs as one number, in cores. EC2 charges about as much for a mid-range GPU as for 20.
    pub fn work(&self) -> f64 {
        self.size().work() + 20.0 * self.gpus().map_or(0.0, |(_, count)| count as f64)
    }

    /// The first kind of accelerator present, whole GPUs before any other, and how many there are.
    pub fn gpus(&self) -> Option<(&Name, i64)> {
        let named = self.possible_accelerators().filter(|(name, _)| super::is_accelerator(name));
        named.min_by_key(|(name, _)| !GPU_RESOURCES.contains(&name.as_str()))
    }
}

fn position(sorted: &[(Name, i64)], name: &str) -> Result<usize, usize> {
    sorted.binary_search_by(|(other, _)| other.as_str().cmp(name))
}

fn has_overflowed(amount: i64) -> bool {
    amount == i64::MAX || amount == i64::MIN
}

impl<K: AsRef<str>> FromIterator<(K, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (K, i64)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        for (name, amount) in amounts {
            resources.set(name.as_ref(), amount);
        }
        resources
    }
}

impl From<BTreeMap<Name, i64>> for Resources {
    fn from(amounts: BTreeMap<Name, i64>) -> Self {
        amounts.into_iter().collect()
    }
}

impl From<Resources> for BTreeMap<Name, i64> {
    fn from(resources: Resources) -> Self {
        resources.iter().collect()
    }
}

impl From<&tideline_cloudprovider::ResourceList> for Resources {
    fn from(amounts: &tideline_cloudprovider::ResourceList) -> Self {
        amounts.iter().map(|(name, amount)| (name, *amount)).collect()
    }
}
