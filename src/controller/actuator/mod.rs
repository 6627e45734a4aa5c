//! Carries out the planner's actions, one attempt each.

mod deletion_costs;
mod surge_pods;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use k8s_openapi::api::policy::v1::Eviction;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, ObjectMeta, Preconditions};
use serde::de::IgnoredAny;
use serde_json::Value;
use tideline_cloudprovider::{
    Capabilities, CloudError, CloudProvider, LaunchRequest, NodeGroup, NodeMetadata, ResizeRequest, TerminationRequest,
};
use tideline_core::decode::{Editable, apply_edit, apply_status, decode};
use tideline_core::model::{Key, Kind, Name, Node, Object, Pod, UNFINISHED_PODS};
use tideline_core::planner::{Action, GroupsReply, NodeEdit, Outcome, PodRef, Status, SurgeEdit};

use super::lease::LeaseGuard;
use crate::client::{Api, ApiError, Listing, RequestClass};

/// An update is retried after this many conflicts at most.
const MAX_CONFLICTS: u32 = 8;
const NOT_LEADING: &str = "the Lease may have expired";

/// Makes the calls to the API server, the cloud and Prometheus. It checks the Lease before every write.
#[derive(Clone)]
pub struct Actuator {
    pub api: Api,
    pub cloud: Arc<dyn CloudProvider>,
    pub provider: Arc<Capabilities>,
    pub lease_guard: LeaseGuard,
    pub prometheus: Option<Arc<tideline_prometheus::Client>>,
}

impl Actuator {
    /// Carries out one action, and returns its outcome for the planner.
    pub async fn perform(self, action: Action) -> Outcome {
        let message = |error: ApiError| error.message;
        match action {
            Action::ReadGroups(read) => {
                let result = match &read.names {
                    Some(names) => self.cloud.groups_named(names).await,
                    None => self.cloud.groups().await,
                };
                let with_details = |groups: Vec<NodeGroup>| {
                    let details = groups.iter().map(|group| (group.name.clone(), self.cloud.details(&group.name)));
                    GroupsReply { details: details.collect(), groups, unreadable: self.cloud.unreadable_groups() }
                };
                Outcome::GroupsRead(read, result.map(with_details))
            }
            Action::ReadLaunchFailure { group } => {
                Outcome::LaunchFailureRead { result: self.cloud.failed_launches(&group).await, group }
            }
            Action::SetDesired { group, from, desired } => {
                let request = ResizeRequest::new(group.as_str(), from, desired);
                Outcome::DesiredSet { group, result: self.write_to_cloud(self.cloud.resize(&request)).await }
            }
            Action::Launch { group, zone, instances } => {
                let request = LaunchRequest::new(group.as_str(), zone.as_str(), instances);
                Outcome::Launched { group, result: self.write_to_cloud(self.cloud.launch(&request)).await }
            }
            Action::Terminate { group, instance, node, decrement } => {
                let mut request = TerminationRequest::new(group.as_str(), instance.as_str());
                request.decrement = decrement;
                Outcome::Terminated { group, result: self.terminate(request, node).await }
            }
            Action::AbandonTerminations { group } => {
                let result = self.write_to_cloud(self.cloud.abandon_terminations(&group)).await;
                Outcome::TerminationsAbandoned { group, result }
            }
            Action::Protect { group, instances } => {
                let instances = Vec::from_iter(instances.iter().map(Name::to_string));
                Outcome::Protected { result: self.write_to_cloud(self.cloud.protect(&group, &instances)).await, group }
            }
            Action::EditNode { node, edit } => {
                Outcome::NodeEdited { result: self.edit_node(&node, edit).await.map_err(message), node, edit }
            }
            Action::ReadNode { node } => {
                let began = Instant::now();
                let mut pods_requested_at = None;
                let result = self.read_node(&node, &mut pods_requested_at).await.map_err(message);
                Outcome::NodeRead {
                    node,
                    result,
                    queued: pods_requested_at.map_or(Duration::ZERO, |sent| sent - began),
                }
            }
            Action::ListNodes => Outcome::NodesListed(self.list_instances().await.map_err(message)),
            Action::Evict { node, pod, grace } => {
                Outcome::Evicted { node, pod: pod.uid, result: self.evict(&pod, grace).await.map_err(message) }
            }
            Action::CreateSurgePod { node, pod, replica_set, name } => Outcome::SurgePodCreated {
                node,
                pod: pod.uid,
                result: self.create_surge_pod(&pod, replica_set, &name).await,
            },
            Action::EditSurgePod { pod, edit } => {
                let result = self.edit_surge_pod(&pod, edit).await;
                if edit == SurgeEdit::Release
                    && let Err(error) = &result
                    && !error.is(404)
                {
                    tracing::warn!("cannot clean up surge pod {}, and will keep trying: {error}", pod.key);
                }
                Outcome::SurgePodEdited { pod, edit, result: result.map_err(message) }
            }
            Action::SetDeletionCost { pod, cost } => {
                Outcome::DeletionCostSet { result: self.set_deletion_cost(&pod, cost).await, pod }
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
            Action::WriteStatus { kind, key, status } => Outcome::StatusWritten {
                result: self.write_status(kind, &key, &status).await.map_err(message),
                kind,
                key,
            },
            Action::ReadTemplate { namespace, workload } => {
                let result = self.api.pod_template(&namespace, &workload).await.map_err(message);
                Outcome::TemplateRead { namespace, workload, result }
            }
            Action::ReadSignal { index, query } => Outcome::SignalRead { index, result: self.read_signal(query).await },
            Action::ReadPlacementScore { group } => {
                Outcome::PlacementScoreRead { result: self.cloud.placement_score(&group).await, group }
            }
        }
    }

    async fn read_signal(&self, query: String) -> Result<f64, String> {
        let prometheus = self.prometheus.clone().ok_or("there is no --prometheus-url to read it from")?;
        let read = tokio::task::spawn_blocking(move || prometheus.read_signal(&query));
        read.await.unwrap_or_else(|error| Err(format!("its read has failed: {error}")))
    }

    /// The model keeps no annotations, so the node is read for a provider that needs them.
    async fn terminate(&self, mut request: TerminationRequest, node: Option<Name>) -> Result<(), CloudError> {
        #[derive(serde::Deserialize)]
        struct WithMetadata {
            metadata: NodeMetadata,
        }
        if let Some(node) = node.filter(|_| self.provider.terminates_by_node) {
            let read = self.api.get::<WithMetadata>(RequestClass::Action, &format!("/api/v1/nodes/{node}")).await;
            let unreadable = |error| CloudError::transient(format!("cannot read node {node}: {error}"));
            request.node = Some(read.map_err(unreadable)?.metadata);
        }
        self.write_to_cloud(self.cloud.terminate_instance(&request)).await
    }

    async fn write_status(&self, kind: Kind, key: &Key, status: &Status) -> Result<(), ApiError> {
        // A job waits for the answer to its request.
        let class = if kind == Kind::ProvisioningRequest { RequestClass::Action } else { RequestClass::Background };
        let path = self.api.served(kind).path_of(key);
        let edit = |object: &mut Value| apply_status(object, status, jiff::Timestamp::now().into());
        self.update(class, &path, "/status", edit).await
    }

    async fn write_to_cloud<T>(&self, call: impl Future<Output = Result<T, CloudError>>) -> Result<T, CloudError> {
        if self.lease_guard.holds() { call.await } else { Err(CloudError::transient(NOT_LEADING)) }
    }

    /// Reads and replaces the node, as Cluster Autoscaler's role may update nodes but not patch them.
    async fn edit_node(&self, name: &str, edit: NodeEdit) -> Result<(), ApiError> {
        let is_soft =
            matches!(edit, NodeEdit::AddSoftTaint { .. } | NodeEdit::RemoveSoftTaint | NodeEdit::SetExitTaints(_));
        let class = if is_soft { RequestClass::Background } else { RequestClass::Action };
        let result = self.update(class, &format!("/api/v1/nodes/{name}"), "", |node| apply_edit(node, edit)).await;
        if is_soft && let Err(error) = &result {
            tracing::debug!("cannot change the soft taints of node {name}: {error}");
        }
        result
    }

    /// Reads the object, and writes it or its `subresource` if the edit changes anything. An object that is gone counts
    /// as updated.
    async fn update(
        &self,
        class: RequestClass,
        path: &str,
        subresource: &str,
        edit: impl Fn(&mut Value) -> bool,
    ) -> Result<(), ApiError> {
        let mut conflicts = 0;
        let holds_lease = || self.lease_guard.holds();
        let unparsed_fields: &[&str] = if subresource == "/status" { &["spec"] } else { &[] };
        loop {
            // Waiting between the read and the write would invite a conflict.
            let permit = self.api.permit(class).await.only_while(&holds_lease);
            let Some(json) = self.api.get_if_exists(class, path).await? else { return Ok(()) };
            let mut editable = Editable::parse(json.as_ref(), unparsed_fields).map_err(ApiError::other)?;
            if !edit(&mut editable.object) {
                return Ok(());
            }
            match permit.write::<IgnoredAny>(Method::PUT, &format!("{path}{subresource}"), &editable).await {
                Err(error) if error.is(409) && conflicts < MAX_CONFLICTS => conflicts += 1,
                // For a subresource, 404 may mean that the kind does not have it, rather than that the object is gone.
                Err(error) if error.is(404) && subresource.is_empty() => return Ok(()),
                written => return written.map(drop),
            }
        }
    }

    /// Reads a node and its unfinished pods afresh. `pods_requested_at` is set even if the listing fails.
    async fn read_node(
        &self,
        name: &str,
        pods_requested_at: &mut Option<Instant>,
    ) -> Result<Option<(Box<Node>, Vec<Pod>)>, ApiError> {
        let Some(json) = self.api.get_if_exists(RequestClass::Action, &format!("/api/v1/nodes/{name}")).await? else {
            return Ok(None);
        };
        let Some(Object::Node(node)) = decode(Kind::Node, json.as_ref()).map_err(ApiError::other)?.object else {
            return Ok(None);
        };
        let on_node = format!("spec.nodeName={name},{UNFINISHED_PODS}");
        let mut listing = self.api.list("/api/v1/pods", &on_node);
        let pods = read_all(&mut listing, Kind::Pod, |object| match object {
            Object::Pod(pod) => Some(pod),
            _ => None,
        });
        let pods = pods.await;
        *pods_requested_at = listing.first_sent();
        Ok(Some((node, pods?)))
    }

    /// Lists the nodes afresh, and returns the instance of each.
    async fn list_instances(&self) -> Result<Vec<Name>, ApiError> {
        let instance = |object| match object {
            Object::Node(node) => Some(node.instance_by(self.provider.matching)),
            _ => None,
        };
        read_all(&mut self.api.list("/api/v1/nodes", "").only_for_decoding(Kind::Node), Kind::Node, instance).await
    }

    async fn evict(&self, pod: &PodRef, grace: Duration) -> Result<(), ApiError> {
        let namespace = pod.key.namespace.to_string();
        let name = pod.key.name.to_string();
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
        let holds_lease = || self.lease_guard.holds();
        let permit = self.api.permit(RequestClass::Eviction).await.only_while(&holds_lease);
        match permit.write::<IgnoredAny>(Method::POST, &path, &eviction).await {
            // The pod is gone, or another has taken its name. Only the message tells a failed precondition on the UID
            // from other conflicts. If its wording changes, the eviction counts as refused, which is safe.
            Err(error) if error.is(404) || (error.is(409) && error.message.contains("UID")) => Ok(()),
            evicted => evicted.map(drop),
        }
    }
}

/// Reads a listing to its end, and keeps what `pick` takes from each object.
async fn read_all<T>(
    listing: &mut Listing,
    kind: Kind,
    pick: impl Fn(Object) -> Option<T>,
) -> Result<Vec<T>, ApiError> {
    let mut picked = Vec::new();
    while let Some(items) = listing.next().await? {
        for json in items {
            picked.extend(decode(kind, json).map_err(ApiError::other)?.object.and_then(&pick));
        }
    }
    Ok(picked)
}
