//! What has become of each of the operator's controls.

use serde::{Deserialize, Serialize};

use super::ReservationEstimate;
use crate::model::{Control, Name};

/// The state of one entry of the ConfigMap of controls. The commands read these from the status ConfigMap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ControlReport {
    /// The entry's key.
    pub entry: Name,
    pub state: ControlState,
    /// The control as the entry gives it. For a malformed entry, this is the pause that holds in its place, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control: Option<Control>,
    /// What a drain is doing or waits for, how a control ended, or what is wrong with the entry. It may be empty.
    #[serde(default)]
    pub detail: String,
    /// For a drain that is not over, how many pods have yet to leave the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods_left: Option<u32>,
    /// What a reservation adds and costs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimate: Option<ReservationEstimate>,
}

/// How far a control has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ControlState {
    /// A pause or a reservation holds, or a drain is under way.
    InForce,
    /// A drain waits for something that may not pass by itself, a reservation cannot get all its room, or the control
    /// names no managed group.
    Blocked,
    /// A drained node is gone, or a retry has been made.
    Done,
    /// A pause or a reservation has reached its end.
    Expired,
    /// The entry has `endedBy`. In a notice, it may also have been deleted or replaced.
    Withdrawn,
    Malformed,
}

impl ControlState {
    /// Whether the entry has no further effect, and can be deleted.
    pub fn is_over(self) -> bool {
        matches!(self, Self::Done | Self::Expired | Self::Withdrawn)
    }
}

/// The value of [`CONTROLS_REPORT_KEY`](crate::model::CONTROLS_REPORT_KEY) in the status ConfigMap.
#[derive(Serialize, Deserialize)]
pub struct PublishedControls {
    pub version: u32,
    pub controls: Vec<ControlReport>,
}

impl PublishedControls {
    pub const VERSION: u32 = 1;
}
