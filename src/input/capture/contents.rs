//! What a capture holds, and the planner's view of the cluster that is built from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use tideline_cloudprovider::{Blocker, GroupDetails, LaunchFailure, NodeGroup, Price};
use tideline_core::decode::decode;
use tideline_core::model::{
    Cluster, Control, ControlEntry, Key, Kind, Name, Object, Outage, Pod, Request, Resource, Scalable, Time,
};
use tideline_core::planner::settings::PlannerSettings;

use super::autoscaler::Autoscaler;
use super::installation::Installation;
use super::pod_autoscalers::PodAutoscalers;
use super::stored::Stored;
use crate::files::scheduler_config::SchedulerConfig;

/// The cluster and its node groups at one moment. `plan`, `explain`, `doctor` and `snapshot` all work on one.
#[derive(Default)]
pub struct Capture {
    /// When the cluster was read.
    pub at: Time,
    /// Each object is pruned, and is one line of JSON.
    pub objects: BTreeMap<(Kind, Key), Box<RawValue>>,
    pub pod_autoscalers: PodAutoscalers,
    pub groups: Vec<NodeGroup>,
    pub cloud: CloudFacts,
    /// What Prometheus has answered to the query of each signal. A signal without an answer has the running
    /// controller's last reading.
    pub signals: BTreeMap<String, Result<f64, String>>,
    /// The pod templates of the workloads without pods that reservations and CapacityBuffers name, by namespace and
    /// workload. They are read only from a live cluster.
    pub pod_templates: BTreeMap<(Name, Scalable), PodTemplateRead>,
    /// The saved state of the Tideline that runs in the cluster.
    pub saved_state: Option<String>,
    pub scheduler: SchedulerConfig,
    /// The autoscaler that runs in the cluster.
    pub autoscaler: Option<Autoscaler>,
    /// The Deployment of that autoscaler.
    pub installation: Option<Installation>,
    /// The pods and workloads that look like an autoscaler. [`Self::adopt_flags`] chooses one, and empties the list.
    pub candidates: Vec<Autoscaler>,
    /// The names of the groups that exist but are not managed.
    pub other_groups: Vec<String>,
    /// The names in `--nodes` that were not taken for short names, each with the reason and the fix.
    pub refused_names: BTreeMap<String, String>,
    /// The optional kinds that the API server failed to list.
    pub failed_kinds: Vec<Kind>,
    /// These tell the user what was assumed or left out.
    pub notes: Vec<String>,
}

/// The pod that a workload would create. It is `None` if there is no such workload.
pub type PodTemplateRead = Result<Option<Box<Pod>>, String>;

/// The cloud's answers to what the planner may ask, other than the groups themselves.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CloudFacts {
    pub on_demand_prices: Vec<Price>,
    pub spot_prices: Vec<Price>,
    /// The key is the group's name.
    pub launch_failures: BTreeMap<String, LaunchFailure>,
    /// The groups in which an instance refresh is running.
    pub refreshing_groups: BTreeSet<String>,
    /// The key is the group's name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub details: BTreeMap<String, GroupDetails>,
    /// The groups that exist and could not be read, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unreadable_groups: BTreeMap<String, Blocker>,
    /// The provider's GPU label. Without it, that of `--cloud-provider` applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_label: Option<String>,
}

impl Capture {
    /// Builds the view of the cluster that a controller with these settings would have.
    pub fn cluster(&self, settings: &PlannerSettings) -> Cluster {
        let mut options = settings.cluster_options();
        if let Some(label) = &self.cloud.gpu_label {
            Arc::make_mut(&mut options.provider).gpu_label.clone_from(label);
        }
        let mut cluster = Cluster::new(options);
        cluster.profile = self.scheduler.profile.clone();
        for ((kind, _), json) in &self.objects {
            if settings.watches(*kind)
                && let Ok(object) = decode(*kind, json.get().as_bytes())
            {
                object.apply(&mut cluster);
            }
        }
        for kind in &self.failed_kinds {
            cluster.outages.set(*kind, Some(Outage::NeverListed));
        }
        cluster
    }

    /// Fails if a kind could not be listed. A snapshot cannot record that, and would show a cluster without such
    /// objects.
    pub fn require_every_kind(&self) -> Result<()> {
        let Some(kind) = self.failed_kinds.first() else { return Ok(()) };
        bail!("the API server failed to list {}, so a snapshot would be wrong", Resource::of(*kind).plural)
    }

    /// The objects of one kind, ordered by key.
    pub fn all(&self, kind: Kind) -> impl Iterator<Item = (&Key, &RawValue)> {
        let from_first = self.objects.range((kind, Key::default())..);
        from_first.take_while(move |((other, _), _)| *other == kind).map(|((_, key), json)| (key, &**json))
    }

    /// Whether a scan may ask for the pod template of a workload.
    pub fn has_reservations_or_buffers(&self) -> bool {
        let is_a_reservation =
            |entry: &ControlEntry| matches!(entry, ControlEntry::Valid(Control { request: Request::Reserve(_), .. }));
        let has_a_reservation = |json: &RawValue| {
            let object = decode(Kind::Controls, json.get().as_bytes()).ok().and_then(|decoded| decoded.object);
            matches!(object, Some(Object::Controls(entries)) if entries.values().any(is_a_reservation))
        };
        self.has_any(Kind::CapacityBuffer) || self.all(Kind::Controls).any(|(_, json)| has_a_reservation(json))
    }

    pub(super) fn has_any(&self, kind: Kind) -> bool {
        self.all(kind).next().is_some()
    }

    /// Returns one object as a JSON tree, or null if there is none.
    pub fn object(&self, kind: Kind, key: &Key) -> Value {
        self.objects
            .get(&(kind, key.clone()))
            .and_then(|json| serde_json::from_str(json.get()).ok())
            .unwrap_or_default()
    }

    /// Adds an object, or replaces the one of the same kind and key.
    pub fn put(&mut self, Stored { json, decoded }: Stored) {
        self.objects.insert((decoded.kind, decoded.key), json);
    }
}
