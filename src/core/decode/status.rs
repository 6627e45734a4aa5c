//! Sets parts of a custom object's status, and leaves the rest as it is.

use serde_json::{Map, Value, json};

use crate::model::{Time, Uid};
use crate::planner::{Condition, Status};

/// Writes the status into the object, and returns whether that changed it. The object is left alone if its UID or
/// generation is not the one that the status was worked out for.
pub fn apply_status(object: &mut Value, status: &Status, now: Time) -> bool {
    let metadata = &object["metadata"];
    let revision = status.revision;
    let is_same_revision = metadata["uid"].as_str().is_none_or(|uid| Uid::new(uid) == revision.uid)
        && metadata["generation"].as_i64().unwrap_or(0) == revision.generation;
    if !is_same_revision || !object.is_object() {
        return false;
    }
    let mut fields = object["status"].as_object().cloned().unwrap_or_else(Map::new);
    let mut conditions = object["status"]["conditions"].as_array().cloned().unwrap_or_default();
    for Condition { kind, holds, reason, message } in &status.conditions {
        let truth = if *holds { "True" } else { "False" };
        let position = conditions.iter().position(|known| known["type"] == *kind);
        let since = match position.map(|index| &conditions[index]) {
            Some(known) if known["status"] == truth => known["lastTransitionTime"].clone(),
            _ => now.to_string().into(),
        };
        let condition = json!({"type": kind, "status": truth, "reason": reason, "message": message,
            "observedGeneration": revision.generation, "lastTransitionTime": since});
        match position {
            Some(index) => conditions[index] = condition,
            None => conditions.push(condition),
        }
    }
    fields.extend(status.fields.iter().map(|(name, value)| (name.to_string(), value.clone())));
    fields.insert("conditions".into(), conditions.into());
    fields.retain(|_, value| !value.is_null());
    let before = std::mem::replace(&mut object["status"], fields.into());
    before != object["status"]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Revision;

    #[test]
    fn a_status_keeps_what_others_wrote_and_the_time_of_a_condition_that_has_not_changed() {
        let status = |holds, reason, generation| Status {
            revision: Revision { uid: Uid::new("one"), generation },
            conditions: vec![Condition { kind: "Ready", holds, reason, message: String::new() }],
            fields: vec![("replicas", Value::Null)],
        };
        let theirs = json!({"conditions": [{"type": "Theirs"}], "details": 1, "replicas": 2});
        let mut object = json!({"metadata": {"uid": "one", "generation": 3}, "status": theirs});
        let mut apply = |status, seconds| {
            let changed = apply_status(&mut object, &status, Time::from_seconds(seconds));
            (changed, object["status"]["conditions"][1]["lastTransitionTime"].as_str().unwrap()[17..].to_owned())
        };
        assert_eq!(apply(status(false, "First", 3), 1), (true, "01Z".into()));
        assert_eq!(apply(status(false, "First", 3), 2), (false, "01Z".into()));
        assert_eq!(apply(status(false, "Second", 3), 3), (true, "01Z".into()));
        assert_eq!(apply(status(true, "Stale", 2), 4), (false, "01Z".into()));
        assert_eq!(apply(status(true, "Third", 3), 5), (true, "05Z".into()));
        let status = &object["status"];
        assert_eq!(
            (&status["conditions"][0], &status["details"], status.get("replicas")),
            (&json!({"type": "Theirs"}), &json!(1), None)
        );
    }
}
