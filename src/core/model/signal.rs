//! A signal, as its flag states it.

use std::fmt;

use super::MainResource;

/// One `--signal`: a query whose value is the total of a resource that is wanted.
#[derive(Debug, PartialEq, Eq)]
pub struct Signal {
    /// Its position among the flags, from 1.
    pub number: usize,
    pub resource: MainResource,
    pub query: String,
    /// The group that the total is of, or `None` for all groups.
    pub group: Option<String>,
}

impl Signal {
    /// The signal as its flag states it.
    pub fn flag_value(&self) -> String {
        let group = self.group.as_ref().map(|group| format!(";group={group}")).unwrap_or_default();
        format!("{}={}{group}", self.resource.name(), self.query)
    }
}

/// Such as `signal 2 (cpu in group web)`. A query can be far too long for a message.
impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = self.group.as_ref().map(|group| format!(" in group {group}")).unwrap_or_default();
        write!(f, "signal {} ({}{group})", self.number, self.resource.name())
    }
}
