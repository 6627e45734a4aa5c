//! The [`CloudProvider`] for AWS, which puts the API calls, the lookups and the templates together.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use aws_sdk_autoscaling::types::AutoScalingGroup;
use tideline_cloudprovider::{
    Capabilities, CapacityType, CloudError, CloudErrorKind, CloudProvider, FailedLaunches, GroupDetails, GroupTemplate,
    Launch, LaunchFailure, LaunchRequest, LifecycleAction, NodeGroup, Price, QueueMessage,
};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use crate::api::{Api, Environment, is_temporary};
use crate::cloud_config::CloudConfig;
use crate::lookups::{Lookups, NodegroupRef};
use crate::selection::Selection;
use crate::short_names::{self, ManagedGroups};
use crate::tags::GroupTags;
use crate::{AwsConfig, OwnCluster, activities, details, events, group, launch, lock, template};

/// A read stops waiting for lookups when none has made progress for this long.
const LOOKUP_PROGRESS_TIMEOUT: Duration = Duration::from_secs(3);
/// A read waits no longer than this for lookups. They carry on in the background, for the next read to find.
const MAX_LOOKUP_WAIT: Duration = Duration::from_secs(10);
/// How often a waiting read checks its lookups. It is long enough for the follow-up questions of many groups to gather
/// into one batch.
const LOOKUP_POLL_INTERVAL: Duration = Duration::from_millis(40);
/// A group that one listing lacks may be in the next, so what is known of it is kept this long.
const UNLISTED_GROUP_LIFETIME: Duration = Duration::from_mins(30);
/// AWS gives fewer instance types a low placement score, whatever their supply.
const MIN_TYPES_FOR_A_SCORE: usize = 3;

/// Presents Auto Scaling groups as node groups. It needs a Tokio runtime, on which it looks up templates in the
/// background.
pub struct AwsProvider {
    api: Arc<Api>,
    selection: Selection,
    own_cluster: OwnCluster,
    /// The names in `--nodes` that the last listing would not take for short names, with why.
    refused_names: Mutex<BTreeMap<String, String>>,
    lookups: Lookups,
    /// What the last read showed of each group, by the group's name.
    last_reads: Mutex<HashMap<String, LastRead>>,
    /// The warnings about missing and incomplete groups that have been logged, and still hold.
    warnings: Mutex<BTreeSet<String>>,
    /// The groups for which EKS did not say whether it is upgrading them. Each is warned about once.
    unanswered_by_eks: Mutex<BTreeSet<String>>,
    /// The name or URL of the interruption queue.
    queue: Option<String>,
    queue_url: OnceCell<String>,
}

/// What is remembered of a group from one read to the next.
struct LastRead {
    at: Instant,
    template: Option<Arc<GroupTemplate>>,
    details: GroupDetails,
    nodegroup: Option<NodegroupRef>,
}

/// The groups of one read. They are keyed by name because pages can overlap while groups come and go.
#[derive(Default)]
struct Listing {
    groups: BTreeMap<String, AutoScalingGroup>,
    /// The groups that are left out, and a field that each lacks.
    incomplete: BTreeMap<String, &'static str>,
}

impl Listing {
    fn add(&mut self, groups: Vec<AutoScalingGroup>, selection: &Selection) {
        for asg in groups {
            let name = group::name(&asg).to_owned();
            if let Some(field) = group::missing_field(&asg) {
                self.incomplete.insert(name, field);
            } else if selection.includes(&asg) {
                self.groups.insert(name, asg);
            }
        }
        self.incomplete.retain(|name, _| !self.groups.contains_key(name));
    }

    fn has(&self, name: &str) -> bool {
        self.groups.contains_key(name) || self.incomplete.contains_key(name)
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        self.incomplete.iter().map(|(name, field)| {
            format!(
                "AWS described group {name:?} without {field}, so that description is ignored; \
                 if this lasts, check what stands between Tideline and AWS"
            )
        })
    }
}

impl AwsProvider {
    /// Checks the configuration and finds the region. Calls no AWS API, so an outage cannot keep it from starting.
    pub async fn connect(config: AwsConfig) -> Result<Self, CloudError> {
        let cloud_config = load_cloud_config(&config)?;
        let environment = Environment::of_process().await.map_err(misconfigured)?;
        Self::new(config, &cloud_config, &environment)
    }

    /// For tests: sends every call to `endpoint`, with made-up keys, whatever the environment says.
    #[doc(hidden)]
    pub fn connect_to(config: AwsConfig, endpoint: &str, region: &str) -> Result<Self, CloudError> {
        let cloud_config = load_cloud_config(&config)?;
        Self::new(config, &cloud_config, &Environment::fixed(endpoint, region))
    }

    /// Lets [`AwsConfig::named_groups`] name this cluster's managed node groups by their short names.
    pub fn serving(self, own_cluster: OwnCluster) -> Self {
        Self { own_cluster, ..self }
    }

    fn new(config: AwsConfig, cloud_config: &CloudConfig, environment: &Environment) -> Result<Self, CloudError> {
        Ok(Self {
            selection: Selection::new(&config),
            own_cluster: OwnCluster::default(),
            refused_names: Mutex::default(),
            lookups: Lookups::new(config.static_instance_list),
            api: Arc::new(Api::new(environment, cloud_config, config.on_call).map_err(misconfigured)?),
            last_reads: Mutex::default(),
            warnings: Mutex::default(),
            unanswered_by_eks: Mutex::default(),
            queue: config.interruption_queue,
            queue_url: OnceCell::new(),
        })
    }

    async fn queue_url(&self) -> Result<&str, CloudError> {
        match self.queue.as_deref() {
            None => Err(misconfigured("there is no --interruption-queue".into())),
            Some(url) if url.contains("://") => Ok(url),
            Some(name) => Ok(self.queue_url.get_or_try_init(|| self.api.queue_url(name)).await?),
        }
    }

    /// Adds the groups that `--nodes` names, by their full or their short names.
    async fn list_named(&self, listing: &mut Listing) -> Result<(), CloudError> {
        let selection = &self.selection;
        let names = || selection.named.keys().map(String::as_str);
        let mut wanted = BTreeSet::from_iter(names().flat_map(|name| [name.to_owned(), selection.full_name(name)]));
        wanted.retain(|name| !listing.groups.contains_key(name));
        listing.add(self.api.groups_by_name(&Vec::from_iter(wanted.iter().map(String::as_str))).await?, selection);

        let mut unknown = Vec::new();
        for name in names() {
            // One reply may leave a group out, so a name that was an Auto Scaling group's lately keeps that meaning.
            if listing.has(name) || lock(&self.last_reads).contains_key(name) {
                selection.take_literally(name);
            } else if !listing.has(&selection.full_name(name)) {
                unknown.push(name);
            }
        }
        let mut refused = BTreeMap::new();
        if !unknown.is_empty() {
            let groups = self.api.groups_by_filter(short_names::filters()).await?;
            refused = self.take_as_short_names(unknown, &ManagedGroups::among(&groups)).await;
            // The other groups of this reply are not this listing's business, even if they are incomplete.
            let named = groups.into_iter().filter(|asg| selection.named_group(group::name(asg)).is_some());
            listing.add(named.collect(), selection);
        }
        listing.groups.retain(|_, asg| selection.includes(asg));
        refused.retain(|name, _| !listing.has(&selection.full_name(name)));
        *lock(&self.refused_names) = refused;
        Ok(())
    }

    /// Finds out which cluster this is, and looks the names up among its groups. Returns those that are refused.
    async fn take_as_short_names(&self, mut names: Vec<&str>, managed: &ManagedGroups<'_>) -> BTreeMap<String, String> {
        names.retain(|name| managed.has(name));
        let instances = match &self.own_cluster.sample_nodes {
            Some(sample_nodes) if !names.is_empty() => sample_nodes().await,
            _ => Ok(Vec::new()),
        };
        match instances {
            Ok(instances) => {
                let cluster = managed.own_cluster(&instances, self.own_cluster.name.as_deref());
                self.selection.take_as_short_names(&names, managed, cluster)
            }
            Err(error) => {
                let why = |name: &str| {
                    format!(
                        "--nodes names {name:?}, and the nodes that would show which cluster's group that is cannot be \
                         listed: {error}; if this lasts, give the Auto Scaling group's name"
                    )
                };
                names.into_iter().map(|name| (name.to_owned(), why(name))).collect()
            }
        }
    }

    /// Logs each problem of a full listing once. A problem is logged again only if it goes away and comes back.
    fn report(&self, listing: &Listing) {
        let mut refused = self.refused_names();
        let is_missing = |name: &&String| !listing.has(&self.selection.full_name(name));
        let missing = self.selection.named.keys().filter(is_missing).map(|name| {
            let region = &self.api.region;
            refused.remove(name).unwrap_or_else(|| {
                format!(
                    "--nodes names {name:?}, but {region} has no such Auto Scaling group or managed node group; \
                     check the name and region"
                )
            })
        });
        let warnings: BTreeSet<_> = missing.chain(listing.warnings()).collect();
        self.warn_once(warnings.iter().cloned());
        *lock(&self.warnings) = warnings;
    }

    fn warn_once(&self, warnings: impl Iterator<Item = String>) {
        let mut logged = lock(&self.warnings);
        for warning in warnings.filter(|warning| logged.insert(warning.clone())) {
            tracing::warn!("{warning}");
        }
    }

    /// Converts the groups to node groups, and remembers the result. It waits a little for the pending lookups of the
    /// groups that `worth_waiting` picks.
    async fn convert(
        &self,
        groups: &BTreeMap<String, AutoScalingGroup>,
        worth_waiting: impl Fn(&str) -> bool,
    ) -> Vec<NodeGroup> {
        let started = Instant::now();
        let mut waiting: Vec<_> = groups.values().map(|asg| (asg, GroupTags::parse(group::tags(asg)))).collect();
        let mut converted = BTreeMap::new();
        loop {
            waiting.retain(|(asg, tags)| {
                let (group, pending) = self.convert_now(asg, tags);
                converted.insert(group::name(asg), (group, details::read(asg, tags), NodegroupRef::new(tags)));
                pending && worth_waiting(group::name(asg))
            });
            self.lookups.fetch_queued(&self.api);
            let may_keep_waiting =
                self.lookups.made_progress_within(LOOKUP_PROGRESS_TIMEOUT) && started.elapsed() < MAX_LOOKUP_WAIT;
            if waiting.is_empty() || !may_keep_waiting {
                break;
            }
            sleep(LOOKUP_POLL_INTERVAL).await;
        }
        let mut last_reads = lock(&self.last_reads);
        let remember = |(group, details, nodegroup): (NodeGroup, _, _)| {
            let read = LastRead { at: Instant::now(), template: group.template.clone(), details, nodegroup };
            last_reads.insert(group.name.clone(), read);
            group
        };
        converted.into_values().map(remember).collect()
    }

    /// Converts a group with what is known at this moment. Also returns whether a lookup is still pending.
    fn convert_now(&self, asg: &AutoScalingGroup, tags: &GroupTags) -> (NodeGroup, bool) {
        let name = group::name(asg);
        let previous = lock(&self.last_reads).get(name).and_then(|read| read.template.clone());
        convert(asg, tags, &self.selection, &self.lookups, &self.api.region, previous.as_ref())
    }

    /// Whether EKS is replacing the group's nodes. The answer is no if the call is denied, or EKS knows no such group.
    async fn is_updating(&self, group: &str) -> Result<bool, CloudError> {
        let nodegroup = lock(&self.last_reads).get(group).and_then(|read| read.nodegroup.clone());
        let Some(nodegroup) = nodegroup else { return Ok(false) };
        match nodegroup.is_updating(&self.api).await {
            Err(error) if is_temporary(error.kind) => {
                let first_time = lock(&self.unanswered_by_eks).insert(group.to_owned());
                if first_time {
                    tracing::warn!(
                        "no node of group {group:?} is replaced until EKS says whether it is upgrading the group: \
                         {error}; if this lasts, check that EKS can be reached from the cluster"
                    );
                }
                Err(error)
            }
            outcome => {
                lock(&self.unanswered_by_eks).remove(group);
                Ok(outcome.unwrap_or(false))
            }
        }
    }
}

/// Converts an Auto Scaling group to a node group. Also returns whether a lookup is still pending.
///
/// `previous` is the template from the group's last read.
pub(crate) fn convert(
    asg: &AutoScalingGroup,
    tags: &GroupTags,
    selection: &Selection,
    lookups: &Lookups,
    region: &str,
    previous: Option<&Arc<GroupTemplate>>,
) -> (NodeGroup, bool) {
    let (mut group, pending) = group::read(asg, selection.named_group(group::name(asg)), lookups);
    let built = template::build(asg, tags, region, lookups, previous);
    group.template = built.template;
    template::spot_and_drift::apply(&mut group, asg, lookups);
    group.overrides = tags.overrides.clone();
    group.warnings.extend(tags.warnings.iter().cloned().chain(built.warnings));
    (group, pending || built.pending)
}

#[async_trait::async_trait]
impl CloudProvider for AwsProvider {
    async fn capabilities(&self) -> Result<Capabilities, CloudError> {
        Ok(tideline_machines::aws_capabilities())
    }

    async fn groups(&self) -> Result<Vec<NodeGroup>, CloudError> {
        let mut listing = Listing::default();
        if let Some(filters) = self.selection.filters() {
            listing.add(self.api.groups_by_filter(filters).await?, &self.selection);
        }
        self.list_named(&mut listing).await?;
        self.report(&listing);

        let groups = self.convert(&listing.groups, |_| true).await;
        lock(&self.last_reads).retain(|_, read| read.at.elapsed() < UNLISTED_GROUP_LIFETIME);
        self.lookups.forget_unused();
        Ok(groups)
    }

    async fn groups_named(&self, names: &[String]) -> Result<Vec<NodeGroup>, CloudError> {
        let names: BTreeSet<&str> = names.iter().map(String::as_str).collect();
        let mut listing = Listing::default();
        listing.add(self.api.groups_by_name(&Vec::from_iter(names.iter().copied())).await?, &self.selection);
        listing.groups.retain(|name, _| names.contains(name.as_str()));
        self.warn_once(listing.warnings());
        Ok(self.convert(&listing.groups, |name| !lock(&self.last_reads).contains_key(name)).await)
    }

    async fn launch_failure(&self, group: &str) -> Result<Option<LaunchFailure>, CloudError> {
        Ok(self.failed_launches(group).await?.map(|failures| failures.latest))
    }

    async fn failed_launches(&self, group: &str) -> Result<Option<FailedLaunches>, CloudError> {
        let (activities, now) = self.api.recent_activities(group).await?;
        Ok(activities::current_failure(&activities, now))
    }

    fn details(&self, group: &str) -> GroupDetails {
        lock(&self.last_reads).get(group).map(|read| read.details.clone()).unwrap_or_default()
    }

    fn refused_names(&self) -> BTreeMap<String, String> {
        lock(&self.refused_names).clone()
    }

    async fn protect(&self, group: &str, instances: &[String]) -> Result<(), CloudError> {
        self.api.protect(group, instances).await
    }

    async fn set_desired(&self, group: &str, desired: u32) -> Result<(), CloudError> {
        self.api.set_desired(group, capacity(desired)?).await
    }

    async fn launch(&self, request: &LaunchRequest) -> Result<Launch, CloudError> {
        Ok(launch::read(&self.api.launch(&request.group, &request.zone, capacity(request.instances)?).await?))
    }

    async fn placement_score(&self, group: &str) -> Result<Option<u8>, CloudError> {
        let template = lock(&self.last_reads).get(group).and_then(|read| read.template.clone());
        let machines = template.iter().flat_map(|template| &template.machines);
        let types = BTreeSet::from_iter(machines.map(|machine| machine.instance_type.clone()));
        if types.len() < MIN_TYPES_FOR_A_SCORE {
            return Ok(None);
        }
        let score = self.api.spot_placement_score(Vec::from_iter(types)).await?;
        Ok(score.and_then(|score| u8::try_from(score).ok()))
    }

    async fn terminate(&self, instance: &str, decrement: bool) -> Result<(), CloudError> {
        self.api.terminate(instance, decrement).await
    }

    async fn prices(&self, capacity_type: CapacityType, instance_types: &[String]) -> Result<Vec<Price>, CloudError> {
        match capacity_type {
            CapacityType::OnDemand => self.api.on_demand_prices(instance_types).await,
            CapacityType::Spot => self.api.spot_prices(instance_types).await,
        }
    }

    async fn capacity_types(&self, instances: &[String]) -> Result<BTreeMap<String, CapacityType>, CloudError> {
        self.api.capacity_types(instances).await
    }

    async fn is_refreshing(&self, group: &str) -> Result<bool, CloudError> {
        match tokio::join!(self.api.is_refreshing(group), self.is_updating(group)) {
            (Ok(true), _) | (_, Ok(true)) => Ok(true),
            // The caller carries on after a denial, so a denial from Auto Scaling must not hide that EKS gave no
            // answer.
            (_, Err(error)) => Err(error),
            (refreshing, Ok(false)) => refreshing,
        }
    }

    async fn interruptions(&self) -> Result<Vec<QueueMessage>, CloudError> {
        let messages = self.api.receive(self.queue_url().await?).await?;
        Ok(messages.into_iter().filter_map(queue_message).collect())
    }

    async fn acknowledge(&self, receipt: &str) -> Result<(), CloudError> {
        self.api.delete_message(self.queue_url().await?, receipt).await
    }

    async fn complete(&self, action: &LifecycleAction) -> Result<(), CloudError> {
        self.api.complete(action).await
    }
}

/// Returns `None` for a message without a receipt, which could not be acknowledged.
fn queue_message(message: aws_sdk_sqs::types::Message) -> Option<QueueMessage> {
    let body = message.body().unwrap_or_default();
    let interruptions = events::read(body, SystemTime::now()).unwrap_or_else(|error| {
        let id = message.message_id().unwrap_or_default();
        tracing::warn!("message {id:?} on the interruption queue is dropped, as it is not JSON: {error}");
        Vec::new()
    });
    Some(QueueMessage { receipt: message.receipt_handle?, interruptions })
}

fn capacity(units: u32) -> Result<i32, CloudError> {
    let too_large = |_| CloudError::new(CloudErrorKind::Rejected, format!("AWS takes no capacity as large as {units}"));
    i32::try_from(units).map_err(too_large)
}

fn load_cloud_config(config: &AwsConfig) -> Result<CloudConfig, CloudError> {
    let loaded = config.cloud_config.as_deref().map(CloudConfig::load).transpose();
    loaded.map(Option::unwrap_or_default).map_err(misconfigured)
}

fn misconfigured(problem: String) -> CloudError {
    CloudError::new(CloudErrorKind::Rejected, problem)
}
