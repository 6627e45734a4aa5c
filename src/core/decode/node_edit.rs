//! Makes the planner's changes to a Node as raw JSON, so that an update keeps the fields that Tideline does not know.

use serde_json::{Map, Value, json};

use crate::model::{RemovalRecord, Time, keys};
use crate::planner::NodeEdit;

const RECORD_VERSION: u32 = 1;

/// Applies the edit, and returns whether anything changed. Applying an edit again changes nothing.
pub fn apply_edit(node: &mut Value, edit: NodeEdit) -> bool {
    match edit {
        NodeEdit::AddSoftTaint { since } => {
            add_taint(node, keys::DELETION_CANDIDATE_TAINT, "PreferNoSchedule", Some(since))
        }
        NodeEdit::RemoveSoftTaint => remove_taint(node, keys::DELETION_CANDIDATE_TAINT),
        NodeEdit::SetExitTaints(count) => set_exit_taints(node, count),
        NodeEdit::Mark { at, cordon } => mark(node, Some(at), cordon),
        NodeEdit::Cordon => mark(node, None, true),
        NodeEdit::UnmarkAndCordon => {
            let before = node.clone();
            unmark(node, false);
            mark(node, None, true);
            *node != before
        }
        NodeEdit::Unmark { uncordon_unrecorded } => unmark(node, uncordon_unrecorded),
    }
}

/// Parses the annotation in which Tideline records what it changed on a node. A damaged record has version 0 and claims
/// no change, so nothing that an operator did is undone.
pub(super) fn read_record(text: &str) -> RemovalRecord {
    serde_json::from_str(text).unwrap_or_default()
}

fn record_of(node: &Value) -> Option<RemovalRecord> {
    node["metadata"]["annotations"][keys::REMOVAL_RECORD].as_str().map(read_record)
}

/// Cordons the node if `cordon` is set, and records each change for [`unmark`]. With `removed_at`, the node also gets
/// the hard taint and is excluded from load balancers.
fn mark(node: &mut Value, removed_at: Option<Time>, cordon: bool) -> bool {
    let before = record_of(node);
    let mut record = RemovalRecord { version: RECORD_VERSION, ..before.unwrap_or_default() };
    let mut changed =
        removed_at.is_some_and(|time| add_taint(node, keys::TO_BE_DELETED_TAINT, "NoSchedule", Some(time)));
    if cordon && node["spec"]["unschedulable"] != true {
        object_at(node, &["spec"]).insert("unschedulable".into(), true.into());
        record.cordoned = true;
        changed = true;
    }
    let labels = object_at(node, &["metadata", "labels"]);
    if removed_at.is_some() && !labels.contains_key(keys::EXCLUDE_FROM_LOAD_BALANCERS) {
        labels.insert(keys::EXCLUDE_FROM_LOAD_BALANCERS.into(), "true".into());
        record.excluded_from_load_balancers = true;
        changed = true;
    }
    object_at(node, &["metadata", "annotations"]).insert(keys::REMOVAL_RECORD.into(), json!(record).to_string().into());
    changed || before != Some(record)
}

/// Removes the hard taint, and undoes the recorded changes. A tainted node without a record is uncordoned only if
/// `uncordon_unrecorded` is set.
fn unmark(node: &mut Value, uncordon_unrecorded: bool) -> bool {
    let record = record_of(node);
    let was_tainted = remove_taint(node, keys::TO_BE_DELETED_TAINT);
    let should_uncordon = match record {
        Some(record) => record.cordoned,
        None => was_tainted && uncordon_unrecorded,
    };
    if should_uncordon {
        object_at(node, &["spec"]).remove("unschedulable");
    }
    if let Some(record) = record {
        object_at(node, &["metadata", "annotations"]).remove(keys::REMOVAL_RECORD);
        if record.excluded_from_load_balancers {
            object_at(node, &["metadata", "labels"]).remove(keys::EXCLUDE_FROM_LOAD_BALANCERS);
        }
    }
    was_tainted || record.is_some()
}

fn set_exit_taints(node: &mut Value, count: u8) -> bool {
    let mut changed = false;
    for (index, key) in keys::EXIT_TAINTS.into_iter().enumerate() {
        changed |=
            if index < count.into() { add_taint(node, key, "PreferNoSchedule", None) } else { remove_taint(node, key) };
    }
    changed
}

/// Adds the taint unless the node has it. Its value is the time, if one is given.
fn add_taint(node: &mut Value, key: &str, effect: &str, at: Option<Time>) -> bool {
    let mut taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
    if taints.iter().any(|taint| taint["key"] == key) {
        return false;
    }
    let mut taint = json!({"key": key, "effect": effect});
    if let Some(at) = at {
        taint["value"] = at.seconds().to_string().into();
    }
    taints.push(taint);
    object_at(node, &["spec"]).insert("taints".into(), taints.into());
    true
}

fn remove_taint(node: &mut Value, key: &str) -> bool {
    let Some(Value::Array(taints)) = node.pointer_mut("/spec/taints") else { return false };
    let before = taints.len();
    taints.retain(|taint| taint["key"] != key);
    taints.len() < before
}

/// The object at `path`, created if need be.
pub(super) fn object_at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Map<String, Value> {
    match (value, path) {
        (Value::Object(object), []) => object,
        (Value::Object(object), [first, rest @ ..]) => object_at(object.entry(*first).or_insert(Value::Null), rest),
        (other, _) => {
            *other = Value::Object(Map::new());
            object_at(other, path)
        }
    }
}
