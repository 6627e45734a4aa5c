//! Carries out the planner's actions, one attempt each.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use k8s_openapi::api::policy::v1::Eviction;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, ObjectMeta, Preconditions};
use serde::de::IgnoredAny;
use serde_json::Value;
use tideline_cloudprovider::{CloudError, CloudErrorKind, CloudProvider};

use super::lease::Mandate;
use crate::api::{Api, ApiError, Lane, Turn, whole};
use crate::cluster::{UNFINISHED_PODS, apply_edit, decode, report_on_overlay};
use crate::model::{Kind, Name, Node, Object, Pod};
use crate::planner::{Action, NodeEdit, Outcome, OverlayFault, PodRef};

const MOST_CONFLICTS: u32 = 8;
const NOT_LEADING: &str = "the Lease may have expired";

#[derive(Clone)]
pub struct Actuator {
    pub api: Api,
    pub cloud: Arc<dyn CloudProvider>,
    pub mandate: Mandate,
}

impl Actuator {
    pub async fn perform(self, action: Action) -> Outcome {
        let text = |error: ApiError| error.message;
        match action {
            Action::ReadGroups(read) => {
                let result = match &read.names {
                    Some(names) => self.cloud.groups_named(names).await,
                    None => self.cloud.groups().await,
                };
                Outcome::GroupsRead(read, result)
            }
            Action::ReadLaunchFailure { group } => {
                Outcome::LaunchFailureRead { result: self.cloud.launch_failure(&group).await, group }
            }
            Action::SetDesired { group, desired } => {
                let result = self.write_to_cloud(self.cloud.set_desired(&group, desired)).await;
                Outcome::DesiredSet { group, result }
            }
            Action::Terminate { group, instance, decrement } => {
                let result = self.write_to_cloud(self.cloud.terminate(&instance, decrement)).await;
                Outcome::Terminated { group, result }
            }
            Action::EditNode { node, edit } => {
                Outcome::NodeEdited { result: self.edit_node(&node, edit).await.map_err(text), node, edit }
            }
            Action::ReadNode { node } => Outcome::NodeRead { result: self.read_node(&node).await.map_err(text), node },
            Action::ListNodes => Outcome::NodesListed(self.list_instances().await.map_err(text)),
            Action::Evict { node, pod, grace } => {
                Outcome::Evicted { node, pod: pod.uid, result: self.evict(&pod, grace).await.map_err(text) }
            }
            Action::ReadPrices { capacity_type, instance_types } => {
                Outcome::PricesRead { capacity_type, result: self.cloud.prices(capacity_type, &instance_types).await }
            }
            Action::ReadRefresh { group } => {
                Outcome::RefreshRead { result: self.cloud.is_refreshing(&group).await, group }
            }
            Action::ReadInterruptions => Outcome::InterruptionsRead(self.cloud.interruptions().await),
            Action::Acknowledge { receipt } => {
                Outcome::Acknowledged(self.write_to_cloud(self.cloud.acknowledge(&receipt)).await)
            }
            Action::CompleteLifecycle(action) => {
                Outcome::LifecycleCompleted(self.write_to_cloud(self.cloud.complete(&action)).await)
            }
            Action::ReportOnOverlay { name, generation, fault } => {
                let result = self.report_on_overlay(&name, generation, fault.as_ref()).await.map_err(text);
                Outcome::OverlayReported { name, result }
            }
        }
    }

    async fn report_on_overlay(
        &self,
        name: &str,
        generation: i64,
        fault: Option<&OverlayFault>,
    ) -> Result<(), ApiError> {
        let path = format!("/apis/karpenter.sh/v1alpha1/nodeoverlays/{name}");
        let turn = self.api.turn(Lane::Background).await;
        let mut overlay: Value = match self.api.get(Lane::Background, &path).await {
            Err(error) if error.is(404) => return Ok(()),
            overlay => overlay?,
        };
        let is_current = overlay["metadata"]["generation"] == generation;
        if is_current && report_on_overlay(&mut overlay, generation, fault, jiff::Timestamp::now().into()) {
            self.mandated(turn)?.write::<IgnoredAny>(Method::PUT, &format!("{path}/status"), &overlay).await?;
        }
        Ok(())
    }

    async fn write_to_cloud(&self, call: impl Future<Output = Result<(), CloudError>>) -> Result<(), CloudError> {
        if self.mandate.holds() { call.await } else { Err(CloudError::new(CloudErrorKind::Transient, NOT_LEADING)) }
    }

    /// Cluster Autoscaler's role may update nodes but not patch them.
    async fn edit_node(&self, name: &str, edit: NodeEdit) -> Result<(), ApiError> {
        let is_soft = matches!(edit, NodeEdit::AddSoftTaint { .. } | NodeEdit::RemoveSoftTaint);
        let (lane, path) = (if is_soft { Lane::Background } else { Lane::Action }, format!("/api/v1/nodes/{name}"));
        let attempt = async || {
            // Waiting between the read and the write would invite a conflict.
            let turn = self.api.turn(lane).await;
            let mut node: Value = self.api.get(lane, &path).await?;
            if apply_edit(&mut node, edit) {
                self.mandated(turn)?.write::<IgnoredAny>(Method::PUT, &path, &node).await?;
            }
            Ok::<_, ApiError>(())
        };
        let mut conflicts = 0;
        loop {
            match attempt().await {
                Err(error) if error.is(409) && conflicts < MOST_CONFLICTS => conflicts += 1,
                Err(error) if error.is(404) => return Ok(()),
                Err(error) if is_soft => {
                    tracing::debug!("cannot change the soft taint of node {name}: {error}");
                    return Err(error);
                }
                result => return result,
            }
        }
    }

    async fn read_node(&self, name: &str) -> Result<Option<(Box<Node>, Vec<Pod>)>, ApiError> {
        let json = match self.api.get_raw(Lane::Action, &format!("/api/v1/nodes/{name}")).await {
            Err(error) if error.is(404) => return Ok(None),
            body => whole(body?).await?,
        };
        let Some(Object::Node(node)) = decode(Kind::Node, json.as_ref()).map_err(ApiError::other)?.object else {
            return Ok(None);
        };
        let on_node = format!("spec.nodeName%3D{name},{UNFINISHED_PODS}");
        let objects = self.list(Kind::Pod, "/api/v1/pods", &on_node, |object| match object {
            Object::Pod(pod) => Some(pod),
            _ => None,
        });
        Ok(Some((node, objects.await?)))
    }

    async fn list_instances(&self) -> Result<Vec<Name>, ApiError> {
        let instance = |object| match object {
            Object::Node(node) => Some(node.instance),
            _ => None,
        };
        self.list(Kind::Node, "/api/v1/nodes", "", instance).await
    }

    async fn list<T>(
        &self,
        kind: Kind,
        path: &str,
        filter: &str,
        pick: impl Fn(Object) -> Option<T>,
    ) -> Result<Vec<T>, ApiError> {
        let (mut listing, mut picked) = (self.api.list(path, filter), Vec::new());
        while let Some(items) = listing.next().await? {
            for json in items {
                picked.extend(decode(kind, json).map_err(ApiError::other)?.object.and_then(&pick));
            }
        }
        Ok(picked)
    }

    async fn evict(&self, pod: &PodRef, grace: Duration) -> Result<(), ApiError> {
        let (namespace, name) = (pod.key.namespace.to_string(), pod.key.name.to_string());
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
        let eviction = Eviction {
            metadata: ObjectMeta { name: Some(name), namespace: Some(namespace), ..ObjectMeta::default() },
            delete_options: Some(DeleteOptions {
                grace_period_seconds: Some(grace.as_secs() as i64),
                // A StatefulSet's replacement has the same name.
                preconditions: Some(Preconditions { uid: Some(pod.uid.to_string()), resource_version: None }),
                ..DeleteOptions::default()
            }),
        };
        let turn = self.api.turn(Lane::Action).await;
        match self.mandated(turn)?.write::<IgnoredAny>(Method::POST, &path, &eviction).await {
            Err(error) if !(error.is(404) || error.is(409) && error.message.contains("UID")) => Err(error),
            _ => Ok(()),
        }
    }

    fn mandated<'a>(&self, turn: Turn<'a>) -> Result<Turn<'a>, ApiError> {
        self.mandate.holds().then_some(turn).ok_or(ApiError { status: None, message: NOT_LEADING.into() })
    }
}
