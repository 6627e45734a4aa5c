//! Builds and edits the raw JSON of a surge pod, which replaces a Deployment's only ready replica before that goes.
//! The planner's `removal::surge` module describes the steps.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::node_edit::object_at;
use crate::model::keys::{self, DELETION_COST};
use crate::planner::{PodRef, SurgeEdit};

const RECORD_VERSION: u32 = 1;
/// The label by which a Deployment's ReplicaSet tells its own pods from those of other revisions.
pub const TEMPLATE_HASH_LABEL: &str = "pod-template-hash";

/// The value of the annotation [`keys::SURGE_RECORD`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SurgeRecord {
    version: u32,
    /// The UID of the pod that this one replaces.
    pub replaces: String,
    template_hash: String,
    /// The deletion cost that the template gives its pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    deletion_cost: Option<String>,
}

/// What to do with a surge pod that has been read and edited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SurgeWrite {
    Nothing,
    Update,
    Delete,
}

/// Returns the pod to create under `name` in place of `old`, and how long it must be ready before it counts as
/// available. It fails, with the reason, if the Deployment does not let two of its pods overlap.
pub fn new_surge_pod(
    deployment: &Value,
    replica_set: &Value,
    old: &PodRef,
    name: &str,
) -> Result<(Value, Duration), String> {
    let strategy = &deployment["spec"]["strategy"];
    let max_surge = &strategy["rollingUpdate"]["maxSurge"];
    if strategy["type"] == "Recreate" {
        return Err("its Deployment has the strategy Recreate, so two of its pods must not run at once".into());
    }
    if max_surge == 0 || max_surge == "0%" {
        return Err("its Deployment has a maxSurge of 0".into());
    }
    let template = &replica_set["spec"]["template"];
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": template["spec"], "metadata": {
        "name": name,
        "namespace": old.key.namespace,
        "labels": template["metadata"]["labels"],
        "annotations": template["metadata"]["annotations"],
        "finalizers": template["metadata"]["finalizers"],
        // Should Tideline never come back, Kubernetes deletes the surge pod together with the old one.
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": old.key.name, "uid": old.uid.to_string()}],
    }});
    let Some(Value::String(template_hash)) = object_at(&mut pod, &["metadata", "labels"]).remove(TEMPLATE_HASH_LABEL)
    else {
        return Err(format!("its ReplicaSet's template has no label {TEMPLATE_HASH_LABEL}"));
    };
    let annotations = object_at(&mut pod, &["metadata", "annotations"]);
    let own_cost = annotations.insert(DELETION_COST.into(), i32::MAX.to_string().into());
    let record = SurgeRecord {
        version: RECORD_VERSION,
        replaces: old.uid.to_string(),
        template_hash,
        deletion_cost: own_cost.and_then(|cost| cost.as_str().map(Into::into)),
    };
    annotations.insert(keys::SURGE_RECORD.into(), json!(record).to_string().into());
    Ok((pod, Duration::from_secs(deployment["spec"]["minReadySeconds"].as_u64().unwrap_or(0))))
}

/// Returns `None` for an annotation that this release did not write, so that such a pod is never touched.
pub(super) fn read_record(text: &str) -> Option<SurgeRecord> {
    serde_json::from_str(text).ok().filter(|record: &SurgeRecord| record.version == RECORD_VERSION)
}

/// Applies the edit to a pod that has just been read, and says which write must follow. That write must fail if the
/// pod has changed since, because a pod that has joined its ReplicaSet may be the only one left.
pub fn edit_surge_pod(pod: &mut Value, edit: SurgeEdit) -> Result<SurgeWrite, String> {
    let metadata = &pod["metadata"];
    let record = metadata["annotations"][keys::SURGE_RECORD].as_str().and_then(read_record);
    let is_going = !metadata["deletionTimestamp"].is_null();
    let Some(record) = record.filter(|_| !is_going) else {
        return if edit == SurgeEdit::Join { Err("its replacement is gone".into()) } else { Ok(SurgeWrite::Nothing) };
    };
    let is_old_pod = |owner: &Value| owner["kind"] == "Pod" && owner["uid"] == *record.replaces;
    let has_joined = metadata["labels"][TEMPLATE_HASH_LABEL].is_string();
    let is_ready = list(&pod["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True");
    match edit {
        SurgeEdit::Join if has_joined => Ok(SurgeWrite::Nothing),
        SurgeEdit::Join if !is_ready => Err("its replacement is no longer ready".into()),
        SurgeEdit::Join => {
            let others = Vec::from_iter(list(&metadata["ownerReferences"]).iter().filter(|owner| !is_old_pod(owner)));
            pod["metadata"]["ownerReferences"] = json!(others);
            object_at(pod, &["metadata", "labels"]).insert(TEMPLATE_HASH_LABEL.into(), record.template_hash.into());
            Ok(SurgeWrite::Update)
        }
        SurgeEdit::Release if has_joined => {
            let annotations = object_at(pod, &["metadata", "annotations"]);
            annotations.remove(keys::SURGE_RECORD);
            annotations.remove(DELETION_COST);
            annotations.extend(record.deletion_cost.map(|cost| (DELETION_COST.into(), cost.into())));
            Ok(SurgeWrite::Update)
        }
        SurgeEdit::Release => Ok(SurgeWrite::Delete),
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Key, Uid};

    const OLD_UID: &str = "00000000-0000-4000-8000-000000000001";

    fn template() -> Value {
        json!({
            "metadata": {"labels": {"app": "web", TEMPLATE_HASH_LABEL: "abc"}, "annotations": {DELETION_COST: "5"}},
            "spec": {"containers": [{"name": "main"}]},
        })
    }

    fn new(deployment_spec: Value) -> Result<(Value, Duration), String> {
        let old = PodRef { key: Key::new("shop", "web-abc-1"), uid: Uid::new(OLD_UID) };
        new_surge_pod(&json!({"spec": deployment_spec}), &json!({"spec": {"template": template()}}), &old, "web-abc-2")
    }

    #[test]
    fn a_surge_pod_that_has_joined_and_been_released_is_as_the_template_says() {
        let (mut pod, min_ready) = new(json!({"minReadySeconds": 7})).unwrap();
        assert_eq!((min_ready.as_secs(), &pod["metadata"]["labels"]), (7, &json!({"app": "web"})));
        assert_eq!(edit_surge_pod(&mut pod, SurgeEdit::Release), Ok(SurgeWrite::Delete));
        assert!(edit_surge_pod(&mut pod, SurgeEdit::Join).is_err_and(|why| why.contains("ready")));

        pod["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let edits = [SurgeEdit::Join, SurgeEdit::Join, SurgeEdit::Release, SurgeEdit::Release];
        let writes = edits.map(|edit| edit_surge_pod(&mut pod, edit).unwrap());
        assert_eq!(writes, [SurgeWrite::Update, SurgeWrite::Nothing, SurgeWrite::Update, SurgeWrite::Nothing]);
        for field in ["labels", "annotations"] {
            assert_eq!(pod["metadata"][field], template()["metadata"][field]);
        }
        assert_eq!(pod["metadata"]["ownerReferences"], json!([]));
    }

    #[test]
    fn a_deployment_whose_pods_must_not_overlap_gets_no_surge_pod() {
        let with = |strategy| new(json!({"strategy": strategy})).is_ok();
        let max_surge = |value: Value| json!({"rollingUpdate": {"maxSurge": value}});
        let strategies =
            [json!({"type": "Recreate"}), max_surge(0.into()), max_surge("0%".into()), max_surge("25%".into())];
        assert_eq!(strategies.map(with), [false, false, false, true]);
    }

    #[test]
    fn a_record_of_version_1_is_read_and_a_pod_with_any_other_is_left_alone() {
        let release = |version: u32| {
            let record = format!(r#"{{"version":{version},"replaces":"{OLD_UID}","templateHash":"abc"}}"#);
            let owners = json!([{"kind": "Pod", "uid": OLD_UID}]);
            let mut pod = json!({"metadata": {"annotations": {keys::SURGE_RECORD: record}, "ownerReferences": owners}});
            edit_surge_pod(&mut pod, SurgeEdit::Release).unwrap()
        };
        assert_eq!([1, 2].map(release), [SurgeWrite::Delete, SurgeWrite::Nothing]);
    }
}
