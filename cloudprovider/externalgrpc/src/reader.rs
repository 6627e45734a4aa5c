//! Reads the groups from the server. Each takes several calls, and one that fails costs only its own group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::StreamExt;
use tideline_cloudprovider::{
    Blocker, CloudError, CloudErrorKind, FailureCause, GroupDetails, GroupOverrides, GroupTemplate, HourlyPrice,
    Instance, InstanceState, LastReads, LaunchFailure, NodeGroup,
};

use crate::client::{Client, cut, next_hour};
use crate::messages::{self, Empty, GroupId, InstanceError, InstanceStatus, kubernetes};
use crate::{options, template};

const GROUPS_AT_ONCE: usize = 8;
/// The planner simulates every node that a group is asked for.
const MAX_SIZE: i32 = 100_000;
/// A `Refresh` may make the server read its whole cloud, so frequent reads by name share one.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(5);
const PRICE_LIFETIME: Duration = Duration::from_hours(1);
/// An instance that is still listed this long after its deletion is taken to have stayed.
const MAX_DELETION_TIME: Duration = Duration::from_mins(15);
const ZERO_OR_MAX: &str = "the server asks for zero-or-max scaling, which Tideline does not do";

pub(crate) struct Reader {
    pub client: Client,
    pub last_reads: LastReads,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// When the server was last told to refresh, unless a write has been made since.
    refreshed_at: Option<Instant>,
    settings: BTreeMap<String, Settings>,
    /// When each instance's deletion was accepted, by group. Many servers go on listing such an instance as running.
    deleted: BTreeMap<String, BTreeMap<String, Instant>>,
}

/// What the optional calls have said of a group. Only a listing asks again, and a failed call leaves the last answer.
#[derive(Clone, Default)]
struct Settings {
    template: Option<Arc<GroupTemplate>>,
    overrides: GroupOverrides,
    is_zero_or_max: bool,
    /// The options have been read, or the server has none.
    has_options: bool,
    price: Option<HourlyPrice>,
    priced_at: Option<Instant>,
    warnings: Vec<String>,
}

impl Reader {
    pub fn new(client: Client) -> Self {
        Self { client, last_reads: LastReads::default(), memory: Mutex::default() }
    }

    /// Reads the named groups, or all. Fails if none of them can be read.
    pub async fn read(&self, names: Option<&[String]>) -> Result<Vec<NodeGroup>, CloudError> {
        let is_refreshed = self.memory().refreshed_at.is_some_and(|time| time.elapsed() < MIN_REFRESH_INTERVAL);
        if names.is_none() || !is_refreshed {
            self.client.refresh().await?;
            self.memory().refreshed_at = Some(Instant::now());
        }
        let messages::Groups { groups } = self.client.read("NodeGroups", Empty {}).await?;
        if groups.iter().any(|group| group.id.is_empty()) {
            let message = format!("the server at {} lists a group without an id", self.client.config.address);
            return Err(CloudError::new(CloudErrorKind::Rejected, message));
        }
        let mut listed = BTreeMap::from_iter(groups.into_iter().map(|group| (group.id.clone(), group)));
        self.memory().settings.retain(|name, _| listed.contains_key(name));
        listed.retain(|name, _| names.is_none_or(|names| names.contains(name)));

        let reads = listed
            .into_iter()
            .map(|(name, group)| async move { (name, self.read_group(group, names.is_none()).await) });
        let reads: Vec<_> = futures::stream::iter(reads).buffered(GROUPS_AT_ONCE).collect().await;
        if let [(_, Err(first)), ..] = &reads[..]
            && names.is_none()
            && reads.iter().all(|(_, read)| read.is_err())
        {
            return Err(first.clone());
        }
        let mut groups = Vec::new();
        let mut unreadable = BTreeMap::new();
        for (name, read) in reads {
            match read {
                Ok(group) => groups.push(group),
                Err(error) => {
                    _ = unreadable.insert(name, Blocker::new(error.message, "see the log of the provider's server"))
                }
            }
        }
        Ok(self.last_reads.record(names, groups, unreadable))
    }

    /// Makes the next read begin with a `Refresh`.
    pub fn note_write(&self) {
        self.memory().refreshed_at = None;
    }

    pub fn note_deletion(&self, group: &str, instance: &str) {
        self.memory().deleted.entry(group.into()).or_default().insert(instance.into(), Instant::now());
    }

    /// Lists a group's instances, with those that we have deleted as being deleted.
    pub async fn instances(&self, group: &str) -> Result<Vec<messages::Instance>, CloudError> {
        let mut instances = self.client.instances(group).await?;
        let mut ids = BTreeSet::new();
        if let Some(wrong) = instances.iter().find(|instance| instance.id.is_empty() || !ids.insert(&instance.id)) {
            let what = if wrong.id.is_empty() {
                "an instance without an id".into()
            } else {
                format!("instance {} twice", cut(&wrong.id))
            };
            return Err(wrong_answer(group, &what));
        }
        let mut memory = self.memory();
        let Some(deleted) = memory.deleted.get_mut(group) else { return Ok(instances) };
        deleted.retain(|id, at| {
            let Some(instance) = instances.iter_mut().find(|instance| instance.id == *id) else { return false };
            // A server with a fixed pool of machines uses their ids again.
            let has_failed = instance.status.as_ref().is_some_and(|status| status.error.is_some());
            let is_new =
                instance.state() == InstanceStatus::CREATING && !has_failed && at.elapsed() > MIN_REFRESH_INTERVAL;
            if is_new || at.elapsed() > MAX_DELETION_TIME {
                return false;
            }
            instance.status.get_or_insert_default().state = InstanceStatus::DELETING;
            true
        });
        Ok(instances)
    }

    async fn read_group(
        &self,
        group: messages::Group,
        is_listing: bool,
    ) -> Result<(NodeGroup, GroupDetails), CloudError> {
        let messages::Group { id: name, min_size, max_size } = group;
        let max_size = max_size.min(MAX_SIZE);
        if !(0..=max_size).contains(&min_size) {
            return Err(wrong_answer(&name, &format!("a minimum size of {min_size} and a maximum of {max_size}")));
        }
        let known = self.memory().settings.get(&name).cloned();
        let settings = match known {
            Some(known) if !is_listing && known.has_options => known,
            known => self.read_settings(&name, known.unwrap_or_default()).await,
        };
        let size = self.client.target_size(&name).await?;
        let instances = self.instances(&name).await?;
        // An empty reply reads as a size of 0, and the next raise would then be for all the instances again.
        let running = instances.iter().filter(|instance| instance.state() == InstanceStatus::RUNNING).count();
        if !(0..=MAX_SIZE).contains(&size) || (size == 0 && running > 0) {
            return Err(wrong_answer(&name, &format!("a target size of {size}, with {running} instances running")));
        }

        let mut details = GroupDetails::default();
        details.price_per_hour = settings.price;
        details.failed_instances.extend(instances.iter().filter_map(|it| Some((it.id.clone(), launch_failure(it)?))));
        if settings.is_zero_or_max {
            details.scale_down_blocker = Some(Blocker::new(ZERO_OR_MAX, "resize the group yourself"));
        } else if !settings.has_options {
            details.scale_down_blocker =
                Some(Blocker::new("its options cannot be read", "see the log of the provider's server"));
        }
        let machines = settings.template.iter().flat_map(|template| &template.machines);
        let instance_type = machines.map(|machine| machine.instance_type.as_str()).next().unwrap_or_default();
        let instance = |instance: messages::Instance| {
            let is_deleting = instance.state() == InstanceStatus::DELETING;
            Instance::new(
                instance.id,
                instance_type,
                if is_deleting { InstanceState::Terminating } else { InstanceState::Active },
            )
        };
        let group = NodeGroup {
            name,
            min: min_size as u32,
            max: max_size as u32,
            cloud_min: min_size as u32,
            desired: size as u32,
            instances: instances.into_iter().map(instance).collect(),
            template: settings.template,
            overrides: settings.overrides,
            cannot_launch: settings.is_zero_or_max.then(|| ZERO_OR_MAX.into()),
            warnings: settings.warnings,
            ..NodeGroup::default()
        };
        Ok((group, details))
    }

    async fn read_settings(&self, group: &str, before: Settings) -> Settings {
        let mut settings = Settings { warnings: Vec::new(), ..before };
        if let Err(error) = self.read_template(group, &mut settings).await {
            settings
                .warnings
                .push(format!("its template node cannot be used, as {error}; see the log of the provider's server"));
        }
        if let Err(error) = self.read_options(group, &mut settings).await {
            settings
                .warnings
                .push(format!("its options cannot be read, as {error}; see the log of the provider's server"));
        }
        self.memory().settings.insert(group.into(), settings.clone());
        settings
    }

    async fn read_template(&self, group: &str, settings: &mut Settings) -> Result<(), String> {
        let reply = self.client.read_optional("NodeGroupTemplateNodeInfo", GroupId { id: group.into() }).await;
        let reply = reply.map_err(|error| error.message)?.unwrap_or_default();
        let Some(node) = template::decode(&reply)? else {
            settings.template = Some(Arc::new(template::unknown()));
            return Ok(());
        };
        let template = template::predict(group, &node)?;
        let has_changed = settings.template.as_ref().is_none_or(|known| known.revision != template.revision);
        settings.template = Some(Arc::new(template));
        if has_changed || settings.priced_at.is_none_or(|time| time.elapsed() > PRICE_LIFETIME) {
            match self.price_of(node).await {
                Ok(price) => (settings.price, settings.priced_at) = (price, Some(Instant::now())),
                Err(error) => {
                    settings.warnings.push(format!("its price cannot be read, as {error}; give it one with an overlay"))
                }
            }
        }
        Ok(())
    }

    async fn price_of(&self, node: kubernetes::Node) -> Result<Option<HourlyPrice>, CloudError> {
        let kubernetes::Metadata { name, labels, annotations } = node.metadata;
        let node = Some(messages::Node { provider_id: node.spec.provider_id, name, labels, annotations });
        let [start, end] = next_hour();
        let request = messages::NodePriceRequest { node, old_start: start, old_end: end, start, end };
        let reply = self.client.read_optional("PricingNodePrice", request).await?;
        Ok(reply.and_then(|messages::Price { price }| price.try_into().ok()))
    }

    async fn read_options(&self, group: &str, settings: &mut Settings) -> Result<(), CloudError> {
        let defaults = &self.client.config.default_options;
        let request = messages::OptionsRequest { id: group.into(), defaults: Some(options::to_wire(defaults)) };
        let reply: Option<messages::OptionsReply> = self.client.read_optional("NodeGroupGetOptions", request).await?;
        let given = reply.and_then(|reply| reply.options).unwrap_or_else(|| options::to_wire(defaults));
        settings.overrides = options::from_wire(&given, defaults, &mut settings.warnings);
        settings.is_zero_or_max = given.zero_or_max;
        settings.has_options = true;
        if given.zero_or_max {
            settings.warnings.push(format!("it is left as it is, as {ZERO_OR_MAX}; resize the group yourself"));
        }
        Ok(())
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn wrong_answer(group: &str, what: &str) -> CloudError {
    CloudError::new(CloudErrorKind::Rejected, format!("the server gives group {} {what}", cut(group)))
}

/// As in Cluster Autoscaler, an error counts only if it has a code, and only while the instance is being created.
fn launch_failure(instance: &messages::Instance) -> Option<LaunchFailure> {
    let status = instance.status.as_ref().filter(|status| status.state == InstanceStatus::CREATING)?;
    let InstanceError { code, message, class } = status.error.as_ref().filter(|error| !error.code.is_empty())?;
    Some(LaunchFailure {
        id: instance.id.clone(),
        age: Duration::ZERO,
        cause: if *class == InstanceError::OUT_OF_RESOURCES { FailureCause::NoCapacity } else { FailureCause::Other },
        message: cut(&format!("{code}: {message}")),
    })
}
