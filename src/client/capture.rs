//! Reads a cluster and its cloud once, for the commands and for `/snapshotz`. Nothing is written to either.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tideline_cloudprovider::{CapacityType, Check, CloudProvider, InstanceState, NodeGroup};
use tideline_core::model::{Kind, RESOURCES, Resource, SAVED_STATE_KEY};
use tideline_input::capture::{Autoscaler, Capture, SnapshotWriter, Stored, object_from_server};
use tideline_input::flags::Invocation;
use tideline_input::settings::{Provider, Settings};
use tokio::sync::mpsc::Sender;

use super::controllers_groups::ControllersGroups;
use super::published::Published;
use super::trust::{has_trusted_autoscaler, review_candidates};
use super::{Api, ApiError, Listing};
use crate::cloud;

const NO_GROUPS: &str = "no autoscaler is known here whose flags name any; give --nodes, or \
    --node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/CLUSTER, or \
    --namespace if one runs outside kube-system";

/// Without credentials or a region, the cloud's library may search for a long time. Where the controller's copy of the
/// groups would do, the cloud has this long to answer one call.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

/// Where a command takes the node groups from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GroupSource {
    CloudOnly,
    /// The cloud, or else the copy that the running controller publishes.
    CloudFirst,
    /// That copy while it is fresh, which takes no credentials and no time.
    ControllerFirst,
}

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
    /// The results of the provider's own checks. They are made only for [`GroupSource::CloudOnly`].
    pub provider_checks: Vec<Check>,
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
            provider_checks: Vec::new(),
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
pub async fn read(command_line: &Invocation, source: GroupSource) -> Result<LiveCapture> {
    let mut access = Access::open(command_line).await?;
    let mut capture = Capture::default();
    list(&mut capture, Resource::of(Kind::Pod), &command_line.settings, &mut access).await?;
    review_candidates(&mut capture, &access.api, command_line).await;
    let mut invocation = capture.adopt_flags(command_line);
    let controllers_groups = |published: Option<Published>| match published {
        Some(published) if source != GroupSource::CloudOnly => ControllersGroups::of(&published, command_line),
        _ => Ok(None),
    };
    if !invocation.settings.cloud.filters_groups()
        && capture.autoscaler.as_ref().is_none_or(|_| !invocation.settings.cloud.names_groups())
        && let Ok(Some(copy)) = controllers_groups(read_status(&invocation.settings, &access.api).await)
    {
        invocation = copy.adopt_flags(command_line, &mut capture.notes);
    }
    let settings = &invocation.settings;
    for resource in RESOURCES.iter().filter(|resource| resource.kind != Kind::Pod) {
        if access.reads(resource, settings) {
            list(&mut capture, resource, settings, &mut access).await?;
        }
    }
    // The status is read last, so that it knows of the nodes that have just been listed.
    let published = read_status(settings, &access.api).await;
    capture.saved_state = saved_state(published.as_ref());
    let copy = controllers_groups(published);
    access.cloud_error = add_groups(&mut capture, settings, &mut access, copy, source).await.err();
    capture.at = jiff::Timestamp::now().into();
    let invocation = capture.add_files(invocation)?;
    Ok(LiveCapture { capture, invocation, access })
}

/// Adds the groups from the cloud or from the controller's copy, or says why neither can be had.
async fn add_groups(
    capture: &mut Capture,
    settings: &Settings,
    access: &mut Access,
    copy: Result<Option<ControllersGroups>>,
    source: GroupSource,
) -> Result<(), String> {
    let has_fresh_copy = copy.as_ref().is_ok_and(|copy| copy.as_ref().is_some_and(ControllersGroups::is_fresh));
    let mut cloud_error = None;
    if !has_fresh_copy || source != GroupSource::ControllerFirst {
        match read_cloud(capture, settings, access, has_fresh_copy.then_some(FIRST_ANSWER_TIMEOUT)).await {
            Ok(_) if has_fresh_copy && capture.groups.is_empty() => {
                cloud_error = Some(match settings.cloud.provider {
                    Provider::Aws => "your AWS account and region have none of them".into(),
                    _ => format!("{} has none of them", settings.planner.provider.words.cloud),
                });
            }
            Ok(cloud) => {
                if source == GroupSource::CloudOnly {
                    access.provider_checks = cloud.checks().await;
                }
                return Ok(());
            }
            Err(error) => cloud_error = Some(format!("{error:#}")),
        }
    }
    match copy {
        Ok(Some(copy)) => {
            copy.add_to(capture, settings.planner.provider.words.cloud, cloud_error);
            Ok(())
        }
        Ok(None) => Err(cloud_error.unwrap_or_default()),
        Err(why) => Err(format!("{}; nor can the controller's copy be used: {why:#}", cloud_error.unwrap_or_default())),
    }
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
    header.saved_state = saved_state(read_status(settings, api).await.as_ref());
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

/// The commands can do without the status ConfigMap, so an error only means that there is none.
async fn read_status(settings: &Settings, api: &Api) -> Option<Published> {
    Published::read(api, &settings.controller).await.ok()
}

fn saved_state(published: Option<&Published>) -> Option<String> {
    published?.text(SAVED_STATE_KEY).map(Into::into)
}

/// Fails after `first_answer_timeout`, if there is one, unless a call has succeeded by then.
async fn read_cloud(
    capture: &mut Capture,
    settings: &Settings,
    access: &mut Access,
    first_answer_timeout: Option<Duration>,
) -> Result<Arc<dyn CloudProvider>> {
    ensure!(settings.cloud.names_groups(), NO_GROUPS);
    let calls = Arc::new(CloudCalls::default());
    let observed = Arc::clone(&calls);
    let on_call = move |call: &str, status: &str, _| {
        observed.has_succeeded.fetch_or(status == "success", Ordering::Relaxed);
        if status.starts_with("AccessDenied") || status == "UnauthorizedOperation" {
            observed.denied.lock().unwrap_or_else(PoisonError::into_inner).insert(call.to_owned());
        }
    };
    let api = access.api.clone();
    let mut reading = std::pin::pin!(async {
        let (cloud, warnings) = cloud::connect(settings, &api, Arc::new(on_call)).await?;
        capture.notes.extend(warnings);
        read_groups(capture, &*cloud, settings).await.map(|()| cloud)
    });
    let result = match tokio::time::timeout(first_answer_timeout.unwrap_or(Duration::MAX), &mut reading).await {
        Ok(result) => result,
        Err(_) if calls.has_succeeded.load(Ordering::Relaxed) => reading.await,
        Err(_) => bail!(
            "{} did not answer within {} s",
            settings.planner.provider.words.cloud,
            first_answer_timeout.unwrap_or_default().as_secs()
        ),
    };
    access.denied_calls = calls.denied.lock().unwrap_or_else(PoisonError::into_inner).clone();
    result
}

/// What has become of the calls to the cloud so far.
#[derive(Default)]
struct CloudCalls {
    has_succeeded: AtomicBool,
    denied: Mutex<BTreeSet<String>>,
}

async fn read_groups(capture: &mut Capture, cloud: &dyn CloudProvider, settings: &Settings) -> Result<()> {
    capture.groups = cloud.groups().await?;
    capture.cloud.unreadable_groups = cloud.unreadable_groups();
    capture.cloud.gpu_label = Some(cloud.capabilities().await?.gpu_label);
    capture.refused_names = cloud.refused_names();
    capture.cloud.details =
        capture.groups.iter().map(|group| (group.name.clone(), cloud.details(&group.name))).collect();
    read_activity(capture, cloud, settings).await;
    if settings.planner.ahead.spot_risk {
        try_a_placement_score(&capture.groups, cloud).await;
    }
    if settings.planner.pricing.asks_the_cloud {
        read_prices(capture, cloud).await;
        read_capacity_types(capture, cloud).await;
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

/// Shows whether that call is allowed. The scores themselves are the controller's, from its saved state.
async fn try_a_placement_score(groups: &[NodeGroup], cloud: &dyn CloudProvider) {
    for group in groups.iter().filter(|group| group.spot.percent > 0) {
        // For a group that has no score, the provider makes no call.
        if cloud.placement_score(&group.name).await != Ok(None) {
            return;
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

/// Asks which instances are Spot, in the groups that have both kinds. Without an answer, their prices are a blend.
async fn read_capacity_types(capture: &mut Capture, cloud: &dyn CloudProvider) {
    let is_mixed = |group: &&NodeGroup| ![0.0, 1.0].contains(&group.spot.on_average(active_units(group)));
    for group in capture.groups.iter().filter(is_mixed) {
        let instances = Vec::from_iter(group.instances.iter().map(|instance| instance.id.clone()));
        let Ok(capacity_types) = cloud.capacity_types(&instances).await else { return };
        capture.cloud.details.entry(group.name.clone()).or_default().capacity_types = capacity_types;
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
