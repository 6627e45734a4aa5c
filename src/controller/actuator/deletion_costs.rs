//! The calls that set and remove a pod's deletion cost.

use http::Method;
use serde::de::IgnoredAny;
use serde_json::json;
use tideline_core::decode::{Editable, deletion_cost_annotations};
use tideline_core::model::{Kind, Resource};
use tideline_core::planner::{PatchError, PodRef};

use super::Actuator;
use crate::client::{ApiError, RequestClass};

impl Actuator {
    pub(super) async fn set_deletion_cost(&self, pod: &PodRef, cost: Option<i32>) -> Result<(), PatchError> {
        match self.read_and_patch(pod, cost).await {
            Err(error) if error.is_a_refusal() => Err(PatchError::Refused(error.message)),
            Err(error) if !error.is(404) => {
                tracing::debug!("cannot change the deletion cost of pod {}: {error}", pod.key);
                Err(PatchError::Transient)
            }
            _ => Ok(()),
        }
    }

    /// The patch fails if the pod has changed since the read, so that a cost which a user has just set is not lost.
    async fn read_and_patch(&self, pod: &PodRef, cost: Option<i32>) -> Result<(), ApiError> {
        let path = Resource::of(Kind::Pod).path_of(&pod.key);
        let holds_lease = || self.lease_guard.holds();
        let permit = self.api.permit(RequestClass::Background).await.only_while(&holds_lease);
        let Some(json) = self.api.get_if_exists(RequestClass::Background, &path).await? else { return Ok(()) };
        let object = Editable::parse(json.as_ref(), &["spec", "status"]).map_err(ApiError::other)?.object;
        let is_the_same_pod = object["metadata"]["uid"] == pod.uid.to_string();
        let Some(annotations) = deletion_cost_annotations(&object, cost).filter(|_| is_the_same_pod) else {
            return Ok(());
        };
        let version = &object["metadata"]["resourceVersion"];
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        permit.write::<IgnoredAny>(Method::PATCH, &path, &patch).await.map(drop)
    }
}
