//! Reads a cluster and its cloud once, for the commands and for `/snapshotz`. Nothing is written to either.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tideline_cloudprovider::{CapacityType, CloudProvider, InstanceState, NodeGroup};
use tideline_core::model::{Kind, RESOURCES, Resource, SAVED_STATE_KEY};
use tideline_input::capture::{Autoscaler, Capture, SnapshotWriter, Stored, object_from_server};
use tideline_input::flags::Invocation;
use tideline_input::settings::Settings;
use tokio::sync::mpsc::Sender;

use super::trust::{has_trusted_autoscaler, review_candidates};
use super::{Api, ApiError, Listing, RequestClass};
use crate::cloud;

const NO_GROUPS: &str = "no autoscaler is known here whose flags name any; give --nodes, or \
    --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/CLUSTER, or \
    --namespace if one runs outside kube-system";

/// What [`read`] returns.
pub struct LiveCapture {
    pub capture: Capture,
    /// The command line, together with the flags of the autoscaler that runs in the cluster.
    pub invocation: Invocation,
    pub access: Access,
}

/// The connection that a capture is read through, and what could not be read.
pub struct Access {
    pub api: Api,
    /// The namespace of the kubeconfig's context.
    pub namespace: String,
    pub unreadable: Vec<(&'static Resource, ApiError)>,
    /// The kinds that are read on demand, and that no object has needed so far.
    not_yet_needed: Vec<Kind>,
    pub cloud_error: Option<String>,
    /// The names of the cloud's calls that were denied.
    pub denied_calls: BTreeSet<String>,
}

impl Access {
    async fn open(invocation: &Invocation) -> Result<Self> {
        let (api, namespace) = Api::connect_for_a_command(invocation).await?;
        Ok(Self::new(api, namespace))
    }

    fn new(api: Api, namespace: String) -> Self {
        let not_yet_needed =
            RESOURCES.iter().filter(|resource| resource.on_demand).map(|resource| resource.kind).collect();
        Self {
            api,
            namespace,
            unreadable: Vec::new(),
            not_yet_needed,
            cloud_error: None,
            denied_calls: BTreeSet::new(),
        }
    }

    /// Whether the controller would watch it in this cluster, as far as that has been read.
    pub fn reads(&self, resource: &Resource, settings: &Settings) -> bool {
        settings.planner.watches(resource.kind) && !self.not_yet_needed.contains(&resource.kind)
    }

    fn list(&self, resource: &Resource, settings: &Settings) -> Listing {
        self.api.list_kind(resource, &settings.controller.namespace)
    }

    /// Fails if what is missing would make a decision wrong.
    pub fn require_complete(&self, capture: &mut Capture) -> Result<()> {
        for (resource, error) in &self.unreadable {
            let Some(loss) = resource.loss_if_denied else { bail!("cannot list {}: {error}", resource.plural) };
            capture.notes.push(format!("cannot list {}, so {loss}: {error}", resource.plural));
        }
        if let Some(error) = &self.cloud_error {
            bail!("cannot read the node groups: {error}");
        }
        Ok(())
    }
}

/// Reads everything. Pods come first, as the running autoscaler's flags decide what else is needed.
pub async fn read(invocation: &Invocation) -> Result<LiveCapture> {
    let mut access = Access::open(invocation).await?;
    let mut capture = Capture::default();
    list(&mut capture, Resource::of(Kind::Pod), &invocation.settings, &mut access).await?;
    review_candidates(&mut capture, &access.api, invocation).await;
    let invocation = capture.adopt_flags(invocation);
    let settings = &invocation.settings;
    for resource in RESOURCES.iter().filter(|resource| resource.kind != Kind::Pod) {
        if access.reads(resource, settings) {
            list(&mut capture, resource, settings, &mut access).await?;
        }
    }
    read_saved_state(&mut capture, settings, &access.api).await;

    let denied = Arc::new(Mutex::new(BTreeSet::new()));
    access.cloud_error = read_cloud(&mut capture, settings, &access.api, Arc::clone(&denied))
        .await
        .err()
        .map(|error| format!("{error:#}"));
    access.denied_calls = denied.lock().unwrap_or_else(PoisonError::into_inner).clone();
    capture.at = jiff::Timestamp::now().into();
    let invocation = capture.add_files(invocation)?;
    Ok(LiveCapture { capture, invocation, access })
}

/// Sends a snapshot chunk by chunk, and holds only one chunk at a time.
pub async fn stream(
    invocation: &Invocation,
    api: &Api,
    cloud: &dyn CloudProvider,
    chunks: Sender<Vec<u8>>,
) -> Result<()> {
    let settings = &invocation.settings;
    let mut access = Access::new(api.clone(), String::new());
    let mut header = Capture { at: jiff::Timestamp::now().into(), ..Capture::default() };
    read_groups(&mut header, cloud, settings).await.context("cannot read the node groups")?;
    read_saved_state(&mut header, settings, api).await;
    let with_files = header.add_files(invocation.clone())?;
    let mut writer = SnapshotWriter::begin(&header, &with_files, Vec::new())?;
    for resource in &RESOURCES {
        let mut listing = access.list(resource, settings);
        let mut chunk = Capture::default();
        while access.reads(resource, settings)
            && read_next_chunk(&mut chunk, resource, &mut listing, &mut access).await?
        {
            writer.add(&std::mem::take(&mut chunk))?;
            chunks.send(std::mem::take(&mut writer.out)).await.ok().context("its reader has gone")?;
        }
        chunk.require_every_kind()?;
    }
    access.require_complete(&mut header)?;
    writer.add(&header)?;
    chunks.send(writer.end()?).await.ok().context("its reader has gone")
}

/// Returns the invocation with the running autoscaler's flags, and the notes that say so. A dry run that names no
/// groups needs this.
pub async fn borrow_flags(invocation: &Invocation) -> Result<(Invocation, Vec<String>)> {
    let api = Access::open(invocation).await?.api;
    let mut capture = Capture::default();
    let (path, filter) = Resource::of(Kind::Pod).query("");
    let mut listing = api.list(&path, &filter);
    while !has_trusted_autoscaler(&capture, invocation)
        && let Some(items) = listing.next().await.context("cannot list pods")?
    {
        capture
            .candidates
            .extend(items.into_iter().filter_map(|pod| Autoscaler::candidate_in(&object_from_server(pod))));
    }
    review_candidates(&mut capture, &api, invocation).await;
    let invocation = capture.adopt_flags(invocation);
    ensure!(invocation.settings.cloud.names_groups(), "there is no group to scale: {NO_GROUPS}");
    Ok((invocation, capture.notes))
}

async fn list(
    capture: &mut Capture,
    resource: &'static Resource,
    settings: &Settings,
    access: &mut Access,
) -> Result<()> {
    let mut listing = access.list(resource, settings);
    while read_next_chunk(capture, resource, &mut listing, access).await? {}
    Ok(())
}

/// Adds some more objects to the capture. Returns false at the end, or if the kind cannot be read.
async fn read_next_chunk(
    capture: &mut Capture,
    resource: &'static Resource,
    listing: &mut Listing,
    access: &mut Access,
) -> Result<bool> {
    let items = match listing.next().await {
        Ok(Some(items)) => items,
        Ok(None) => return Ok(false),
        Err(error) if error.is(403) || error.is(404) => {
            access.unreadable.push((resource, error));
            return Ok(false);
        }
        Err(error) if resource.loss_if_denied.is_some() => {
            capture
                .notes
                .push(format!("cannot list {}, so the decisions that need them wait: {error}", resource.plural));
            capture.failed_kinds.push(resource.kind);
            return Ok(false);
        }
        Err(error) => bail!("cannot list {} in the cluster; check the kubeconfig: {error}", resource.plural),
    };
    for json in items {
        let object = object_from_server(json);
        if resource.kind == Kind::Pod {
            capture.candidates.extend(Autoscaler::candidate_in(&object));
        }
        let stored = match Stored::new(resource.kind, &object) {
            Ok(stored) => stored,
            Err(error) => {
                capture.notes.push(format!("cannot decode one of the {}: {error}", resource.plural));
                continue;
            }
        };
        access.not_yet_needed.retain(|kind| !stored.decoded.calls_for(*kind));
        capture.notes.extend(stored.problem().map(|problem| format!("cannot decode {problem}")));
        capture.put(stored);
    }
    Ok(true)
}

async fn read_saved_state(capture: &mut Capture, settings: &Settings, api: &Api) {
    if let Some(name) = &settings.controller.status_config_map {
        let path = format!("/api/v1/namespaces/{}/configmaps/{name}", settings.controller.namespace);
        let status = api.get::<Value>(RequestClass::Action, &path).await.unwrap_or_default();
        capture.saved_state = status["data"][SAVED_STATE_KEY].as_str().map(Into::into);
    }
}

async fn read_cloud(
    capture: &mut Capture,
    settings: &Settings,
    api: &Api,
    denied: Arc<Mutex<BTreeSet<String>>>,
) -> Result<()> {
    ensure!(settings.cloud.names_groups(), NO_GROUPS);
    let on_call = move |call: &str, status: &str, _| {
        if status.starts_with("AccessDenied") || status == "UnauthorizedOperation" {
            denied.lock().unwrap_or_else(PoisonError::into_inner).insert(call.to_owned());
        }
    };
    let cloud = cloud::connect(&settings.cloud, api.node_sampler(), Arc::new(on_call)).await?;
    read_groups(capture, &*cloud, settings).await
}

async fn read_groups(capture: &mut Capture, cloud: &dyn CloudProvider, settings: &Settings) -> Result<()> {
    capture.groups = cloud.groups().await?;
    capture.refused_names = cloud.refused_names();
    capture.cloud.details =
        capture.groups.iter().map(|group| (group.name.clone(), cloud.details(&group.name))).collect();
    read_activity(capture, cloud, settings).await;
    if settings.planner.pricing.asks_the_cloud {
        read_prices(capture, cloud).await;
    }
    Ok(())
}

/// Reads the groups' launch failures and instance refreshes. The first group's failures are read in any case, which
/// shows whether that call is allowed.
async fn read_activity(capture: &mut Capture, cloud: &dyn CloudProvider, settings: &Settings) {
    let recycles = settings.planner.recycling.drifted
        || settings.planner.recycling.max_age.is_some()
        || settings.planner.consolidation.is_some()
        || capture.all(Kind::Node).any(|(_, node)| node.get().contains(tideline_core::model::keys::REPLACE));
    for (group_index, group) in capture.groups.iter().enumerate() {
        let is_short = active_units(group) < group.desired;
        if (group_index == 0 || is_short)
            && let Ok(Some(failure)) = cloud.launch_failure(&group.name).await
            && is_short
        {
            capture.cloud.launch_failures.insert(group.name.clone(), failure);
        }
        if recycles && cloud.is_refreshing(&group.name).await == Ok(true) {
            capture.cloud.refreshing_groups.insert(group.name.clone());
        }
    }
}

async fn read_prices(capture: &mut Capture, cloud: &dyn CloudProvider) {
    let machines = capture.groups.iter().flat_map(|group| &group.template).flat_map(|template| &template.machines);
    let instances = capture.groups.iter().flat_map(|group| &group.instances);
    let types = machines.map(|machine| &machine.instance_type).chain(instances.map(|instance| &instance.instance_type));
    let types = BTreeSet::from_iter(types.filter(|name| !name.is_empty()));
    let types = Vec::from_iter(types.into_iter().cloned());
    let mut lists = vec![(CapacityType::OnDemand, &mut capture.cloud.on_demand_prices)];
    if capture.groups.iter().any(|group| group.spot.percent > 0) {
        lists.push((CapacityType::Spot, &mut capture.cloud.spot_prices));
    }
    for (capacity_type, list) in lists {
        match cloud.prices(capacity_type, &types).await {
            Ok(prices) => *list = prices,
            Err(error) => capture.notes.push(format!("cannot read {} prices: {error}", capacity_type.name())),
        }
    }
}

fn active_units(group: &NodeGroup) -> u32 {
    group
        .instances
        .iter()
        .filter(|instance| instance.state == InstanceState::Active)
        .map(|instance| instance.weight)
        .sum()
}
