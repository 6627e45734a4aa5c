use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use aws_sdk_autoscaling::types::AutoScalingGroup;
use tideline_cloudprovider::{
    CapacityType, CloudError, CloudErrorKind, CloudProvider, GroupTemplate, LaunchFailure, LifecycleAction, NodeGroup,
    Price, QueueMessage,
};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use crate::api::{Api, Environment};
use crate::cloud_config::CloudConfig;
use crate::lookups::Lookups;
use crate::selection::Selection;
use crate::tags::GroupTags;
use crate::{AwsConfig, activities, events, group, lock, template};

/// A read waits for lookups while their answers keep arriving this close together...
const LONGEST_SILENCE: Duration = Duration::from_secs(3);
/// ...and no longer than this in all. They carry on in the background, for the next read to find.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// Long enough for the follow-up questions of many groups to gather into one batch.
const LOOKUP_ROUND: Duration = Duration::from_millis(40);

/// Auto Scaling groups as node groups. Needs a Tokio runtime, on which it looks up templates in the background.
pub struct AwsProvider {
    api: Arc<Api>,
    selection: Selection,
    lookups: Lookups,
    /// The last template of each group that has been read, by name.
    templates: Mutex<HashMap<String, Option<Arc<GroupTemplate>>>>,
    /// Named groups that have been reported as missing.
    missing: Mutex<BTreeSet<String>>,
    queue: Option<String>,
    queue_url: OnceCell<String>,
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

    fn new(config: AwsConfig, cloud_config: &CloudConfig, environment: &Environment) -> Result<Self, CloudError> {
        Ok(Self {
            selection: Selection::new(&config),
            lookups: Lookups::new(config.static_instance_list),
            api: Arc::new(Api::new(environment, cloud_config, config.on_call).map_err(misconfigured)?),
            templates: Mutex::default(),
            missing: Mutex::default(),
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

    /// By name, and once each: pages can overlap while groups come and go.
    fn ours(&self, groups: Vec<AutoScalingGroup>) -> BTreeMap<String, AutoScalingGroup> {
        let ours = groups.into_iter().filter(|asg| self.selection.includes(asg));
        ours.map(|asg| (group::name(&asg).to_owned(), asg)).collect()
    }

    fn report_missing(&self, found: &BTreeMap<String, AutoScalingGroup>) {
        let missing: BTreeSet<_> = self.selection.named.keys().filter(|n| !found.contains_key(*n)).cloned().collect();
        let mut reported = lock(&self.missing);
        for name in missing.difference(&reported) {
            let region = &self.api.region;
            tracing::warn!(
                "--nodes names {name:?}, but {region} has no such Auto Scaling group; check the name and region"
            );
        }
        *reported = missing;
    }

    /// Converts the groups, giving those that `worth_waiting` picks a little time for their lookups.
    async fn convert(
        &self,
        groups: &BTreeMap<String, AutoScalingGroup>,
        worth_waiting: impl Fn(&str) -> bool,
    ) -> Vec<NodeGroup> {
        let started = Instant::now();
        let mut unsettled: Vec<_> = groups.values().map(|asg| (asg, GroupTags::parse(group::tags(asg)))).collect();
        let mut converted = BTreeMap::new();
        loop {
            unsettled.retain(|(asg, tags)| {
                let (group, pending) = self.convert_now(asg, tags);
                converted.insert(group::name(asg), group);
                pending && worth_waiting(group::name(asg))
            });
            self.lookups.fetch_queued(&self.api);
            let hopeful = self.lookups.made_progress_within(LONGEST_SILENCE) && started.elapsed() < LONGEST_WAIT;
            if unsettled.is_empty() || !hopeful {
                break;
            }
            sleep(LOOKUP_ROUND).await;
        }
        lock(&self.templates).extend(converted.values().map(|group| (group.name.clone(), group.template.clone())));
        converted.into_values().collect()
    }

    /// The group as it is known at this moment, and whether more is expected.
    fn convert_now(&self, asg: &AutoScalingGroup, tags: &GroupTags) -> (NodeGroup, bool) {
        let name = group::name(asg);
        let previous = lock(&self.templates).get(name).cloned().flatten();
        convert(asg, tags, (&self.selection, &self.lookups), &self.api.region, previous.as_ref())
    }
}

/// Also returns whether a lookup is still expected.
pub(crate) fn convert(
    asg: &AutoScalingGroup,
    tags: &GroupTags,
    (selection, lookups): (&Selection, &Lookups),
    region: &str,
    previous: Option<&Arc<GroupTemplate>>,
) -> (NodeGroup, bool) {
    let (mut group, pending) = group::read(asg, selection.named.get(group::name(asg)), lookups);
    let built = template::build(asg, tags, region, lookups, previous);
    group.template = built.template;
    template::terms::apply(&mut group, asg, lookups);
    group.overrides = tags.overrides.clone();
    group.warnings.extend(tags.warnings.iter().cloned().chain(built.warnings));
    (group, pending || built.pending)
}

#[async_trait::async_trait]
impl CloudProvider for AwsProvider {
    async fn groups(&self) -> Result<Vec<NodeGroup>, CloudError> {
        let mut found = match self.selection.filters() {
            Some(filters) => self.ours(self.api.groups_by_filter(filters).await?),
            None => BTreeMap::new(),
        };
        let named = self.selection.named.keys().filter(|name| !found.contains_key(*name));
        let named: Vec<&str> = named.map(String::as_str).collect();
        found.extend(self.ours(self.api.groups_by_name(&named).await?));
        self.report_missing(&found);

        let groups = self.convert(&found, |_| true).await;
        lock(&self.templates).retain(|name, _| found.contains_key(name));
        self.lookups.forget_unused();
        Ok(groups)
    }

    async fn groups_named(&self, names: &[String]) -> Result<Vec<NodeGroup>, CloudError> {
        let names: BTreeSet<&str> = names.iter().map(String::as_str).collect();
        let mut found = self.ours(self.api.groups_by_name(&Vec::from_iter(names.iter().copied())).await?);
        found.retain(|name, _| names.contains(name.as_str()));
        Ok(self.convert(&found, |name| !lock(&self.templates).contains_key(name)).await)
    }

    async fn launch_failure(&self, group: &str) -> Result<Option<LaunchFailure>, CloudError> {
        let (activities, now) = self.api.recent_activities(group).await?;
        Ok(activities::standing_failure(&activities, now))
    }

    async fn set_desired(&self, group: &str, desired: u32) -> Result<(), CloudError> {
        let too_large =
            |_| CloudError::new(CloudErrorKind::Rejected, format!("AWS takes no capacity as large as {desired}"));
        self.api.set_desired(group, i32::try_from(desired).map_err(too_large)?).await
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

    async fn is_refreshing(&self, group: &str) -> Result<bool, CloudError> {
        self.api.is_refreshing(group).await
    }

    async fn interruptions(&self) -> Result<Vec<QueueMessage>, CloudError> {
        let messages = self.api.receive(self.queue_url().await?).await?;
        let read = |message: aws_sdk_sqs::types::Message| {
            let interruptions =
                events::read(message.body().unwrap_or_default(), SystemTime::now()).unwrap_or_else(|error| {
                    let id = message.message_id().unwrap_or_default();
                    tracing::warn!("message {id:?} on the interruption queue is dropped, as it is not JSON: {error}");
                    Vec::new()
                });
            Some(QueueMessage { receipt: message.receipt_handle?, interruptions })
        };
        Ok(messages.into_iter().filter_map(read).collect())
    }

    async fn acknowledge(&self, receipt: &str) -> Result<(), CloudError> {
        self.api.delete_message(self.queue_url().await?, receipt).await
    }

    async fn complete(&self, action: &LifecycleAction) -> Result<(), CloudError> {
        self.api.complete(action).await
    }
}

fn load_cloud_config(config: &AwsConfig) -> Result<CloudConfig, CloudError> {
    let loaded = config.cloud_config.as_deref().map(CloudConfig::load).transpose();
    loaded.map(Option::unwrap_or_default).map_err(misconfigured)
}

fn misconfigured(problem: String) -> CloudError {
    CloudError::new(CloudErrorKind::Rejected, problem)
}
