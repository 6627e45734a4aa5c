//! A desired size that a lagging read may not show yet.

use serde::{Deserialize, Serialize};

use crate::model::Time;

/// A desired size that we wrote or saw. It is saved as the pair `[size, until]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u32, Time)", into = "(u32, Time)")]
pub(in crate::planner) struct HeldSize {
    pub size: u32,
    /// A read that is asked for before this time may not show the size.
    pub until: Time,
}

impl HeldSize {
    pub fn new(size: u32, until: Time) -> Self {
        Self { size, until }
    }

    /// Returns the size if a read that was asked for at `read_asked` may not show it.
    pub fn for_read(self, read_asked: Time) -> Option<u32> {
        (read_asked < self.until).then_some(self.size)
    }

    pub fn lower_by(&mut self, units: u32) {
        self.size = self.size.saturating_sub(units);
    }
}

impl From<(u32, Time)> for HeldSize {
    fn from((size, until): (u32, Time)) -> Self {
        Self { size, until }
    }
}

impl From<HeldSize> for (u32, Time) {
    fn from(held: HeldSize) -> Self {
        (held.size, held.until)
    }
}
