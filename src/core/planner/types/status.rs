//! The status of a custom object, such as a ProvisioningRequest.

use serde_json::Value;

use crate::model::Revision;

/// The parts of an object's status that are ours to set.
#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub revision: Revision,
    /// The last one says most.
    pub conditions: Vec<Condition>,
    /// Null removes a field.
    pub fields: Vec<(&'static str, Value)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub kind: &'static str,
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Condition {
    pub(in crate::planner) fn new(
        kind: &'static str,
        holds: bool,
        reason: &'static str,
        message: impl Into<String>,
    ) -> Self {
        Self { kind, holds, reason, message: message.into() }
    }
}
