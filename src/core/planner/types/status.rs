//! The status of a custom object, such as a ProvisioningRequest.

use serde_json::Value;

use crate::model::Revision;

/// The parts of an object's status that Tideline sets.
#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    /// The revision of the object that the status was worked out for.
    pub revision: Revision,
    /// The last condition is the most telling, and is the one that is announced.
    pub conditions: Vec<Condition>,
    /// The other fields of the status. A null value removes a field.
    pub fields: Vec<(&'static str, Value)>,
}

/// A Kubernetes condition. `kind` is its `type`, and `holds` is its `status`.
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
