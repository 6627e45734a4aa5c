//! Reads and writes a pod's deletion cost. A second annotation repeats the value that Tideline has set, so a cost that
//! anybody else has set or changed is recognised, and is never touched.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::model::{DeletionCost, keys};

const RECORD_VERSION: u32 = 1;

/// The value of the annotation [`keys::DELETION_COST_RECORD`].
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    cost: i32,
}

/// `annotation` looks up one of the pod's annotations.
pub(super) fn read_deletion_cost<'p>(annotation: impl Fn(&str) -> Option<&'p str>) -> DeletionCost {
    let Some(cost) = annotation(keys::DELETION_COST) else { return DeletionCost::Unset };
    match annotation(keys::DELETION_COST_RECORD).and_then(|text| serde_json::from_str(text).ok()) {
        Some(Record { version: RECORD_VERSION, cost: ours }) if cost.parse() == Ok(ours) => {
            DeletionCost::SetByTideline(ours)
        }
        _ => DeletionCost::SetByOthers,
    }
}

/// Returns the merge patch of a pod's annotations that sets its deletion cost, or removes it if `cost` is `None`. There
/// is no patch if the pod has that cost already, or one that somebody else has set.
pub fn deletion_cost_annotations(pod: &Value, cost: Option<i32>) -> Option<Map<String, Value>> {
    let present = read_deletion_cost(|key| pod["metadata"]["annotations"][key].as_str());
    if present == DeletionCost::SetByOthers || present == cost.map_or(DeletionCost::Unset, DeletionCost::SetByTideline)
    {
        return None;
    }
    let record = cost.map(|cost| json!(Record { version: RECORD_VERSION, cost }).to_string());
    Some(Map::from_iter([
        (keys::DELETION_COST.into(), cost.map(|cost| cost.to_string()).into()),
        (keys::DELETION_COST_RECORD.into(), record.into()),
    ]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORD: &str = r#"{"version":1,"cost":-2}"#;

    fn patch(cost: Option<&str>, record: Option<&str>, wanted: Option<i32>) -> Option<Value> {
        let pod = json!({"metadata": {"annotations": {keys::DELETION_COST: cost, keys::DELETION_COST_RECORD: record}}});
        deletion_cost_annotations(&pod, wanted).map(Value::from)
    }

    #[test]
    fn a_cost_with_a_record_of_version_1_is_changed_and_removed() {
        let set = patch(None, None, Some(-2)).unwrap();
        assert_eq!(set[keys::DELETION_COST], "-2");
        assert_eq!(patch(Some("-2"), set[keys::DELETION_COST_RECORD].as_str(), Some(-2)), None);
        assert_eq!(patch(Some("-2"), Some(RECORD), Some(-1)).unwrap()[keys::DELETION_COST], "-1");
        let removed = json!({keys::DELETION_COST: null, keys::DELETION_COST_RECORD: null});
        assert_eq!(patch(Some("-2"), Some(RECORD), None), Some(removed));
    }

    #[test]
    fn a_cost_that_somebody_else_has_set_or_changed_is_left_alone() {
        let later_version = r#"{"version":2,"cost":-2}"#;
        for (cost, record) in [("-2", None), ("7", Some(RECORD)), ("-2", Some(later_version)), ("-2", Some("{"))] {
            assert_eq!([Some(-1), None].map(|wanted| patch(Some(cost), record, wanted)), [None, None], "{record:?}");
        }
    }
}
