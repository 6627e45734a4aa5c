//! A group's minimum size.

use super::Group;

/// Whether a termination may take a group below its minimum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::planner) enum Minimum {
    Keep,
    /// The minimum is ignored for `--force-delete-unregistered-nodes`.
    Ignore,
}

impl Group {
    /// How many capacity units the group can lose, if it has `size` units, and still keep its minimum.
    pub fn units_above_minimum(&self, size: u32) -> u32 {
        size.saturating_sub(self.cloud.min)
    }

    /// How many capacity units the group must gain, if it has `size` units, to reach its minimum.
    pub fn units_below_minimum(&self, size: u32) -> u32 {
        units_below(self.cloud.min, size)
    }
}

/// How many capacity units `size` falls short of `min`.
pub(super) fn units_below(min: u32, size: u32) -> u32 {
    min.saturating_sub(size)
}
